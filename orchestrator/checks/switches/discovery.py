"""Which switch of an InfiniBand subnet is which of the design, and which others carry the nodes' traffic. No I/O.

An inventory may have no `switches`, or only counts, and the subnet any shape. Unstated names such as leaf1 mean nothing
there, and only break a tie.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from orchestrator.checks.switches.matching import Found
from orchestrator.lists import grouped
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.names import safe_name
from orchestrator.topology.model import Leaf, Port
from orchestrator.topology.wiring import joined_sets
from parsers.switch import Switch

Cabled = Mapping[str, Counter[str]]
"""By switch, how many working cables it has to each other one."""


def identify(fabric: Fabric, switches: Iterable[Switch], adapters: Mapping[str, Port]) -> Found:
    """A switch is known by its name where the design states that, and a leaf otherwise by the nodes that are on it."""
    topology, by_name = fabric.topology, {switch.name.lower(): switch for switch in switches}
    plugs = {
        adapters[guid]: (own, port.name)
        for own, switch in by_name.items()
        for port in switch.ports
        if port.neighbor and (guid := port.neighbor.id or "") in adapters
    }
    cabled = {own: Counter(_far_switches(switch)) for own, switch in by_name.items()}
    names = _by_name_or_nodes(fabric, by_name, plugs)
    designed = {leaf.name: leaf for leaf in topology.leaves}
    leaves = {own: designed[name] for own, name in names.items() if name in designed}
    # Without a design, a rail may span several switches.
    holding = {own: None for own, _ in plugs.values() if not fabric.switching} | leaves
    spines = _spines(by_name, cabled, holding, {own for own in names if names[own] not in topology.spines})
    names |= _spine_names(cabled, leaves, spines, names)
    pods = joined_sets({far for far in cabled[own] if far in spines} for own in holding)
    pod = {own: number for number, joined in enumerate(pods) for own in joined}
    cores = [own for own, far in cabled.items() if len({pod[each] for each in far if each in pod}) > 1]
    tiers = dict.fromkeys(cores, 2) | dict.fromkeys(spines, 1) | dict.fromkeys(holding, 0)
    # Each rail may have spines of its own. One that is in pieces, with no core to join them, is cabled wrongly.
    rails = grouped(
        (leaf.ports[0].index, pod[far]) for own, leaf in leaves.items() for far in cabled[own] if far in pod
    )
    in_pieces = not cores and any(len(set(own)) > 1 for own in rails.values())
    otherwise = not in_pieces and _built_otherwise(fabric, cabled, leaves, pod, names)
    names |= _own_names(fabric, {own: by_name[own] for own in tiers if own not in names})
    found = Found(
        {name: by_name[own] for own, name in names.items()},
        names,
        {port: (names[own], number) for port, (own, number) in plugs.items() if own in names},
        {names[own]: tier for own, tier in sorted(tiers.items(), key=lambda item: item[1])},
        otherwise,
    )
    # Without a design, rails may also share a switch, which then stands for that of each.
    shared = ((topology.leaf(port), own) for port, (own, _) in plugs.items() if not fabric.switching)
    return replace(found, switches={leaf.name: by_name[own] for leaf, own in shared if leaf} | dict(found.switches))


def _far_switches(switch: Switch) -> list[str]:
    return [far.device.lower() for port in switch.ports if port.up and (far := port.neighbor) and far.is_switch]


def _by_name_or_nodes(
    fabric: Fabric, by_name: Mapping[str, Switch], plugs: Mapping[Port, tuple[str, str]]
) -> dict[str, str]:
    whole, design = fabric.as_designed.topology, fabric.switching
    votes = Counter((own, leaf.name) for port, (own, _) in plugs.items() if (leaf := fabric.topology.leaf(port)))
    known_as = {f"0x{switch.id}": own for own, switch in by_name.items()} | {own: own for own in by_name}
    named = whole.switches if design and design.spine_names else [leaf.name for leaf in whole.leaves]
    alike = [(known_as[name.lower()], name) for name in named if name.lower() in known_as]
    # Where half of a leaf's cables are astray, its name decides.
    by_nodes = sorted(votes, key=lambda pair: (-votes[pair], pair not in alike))
    names: dict[str, str] = {}
    for own, name in (*alike, *by_nodes) if design and design.leaf_names else (*by_nodes, *alike):
        if own not in names and name not in names.values():
            names[own] = name
    return names


def _spines(by_name: Mapping[str, Switch], cabled: Cabled, leaves: Collection[str], others: set[str]) -> list[str]:
    """The leaves' neighbours, those with most cables to them first. Spines are not cabled to each other."""
    spines: list[str] = []
    for own, _ in sum((cabled[leaf] for leaf in leaves), Counter[str]()).most_common():
        has_hosts = any(port.neighbor and not port.neighbor.is_switch for port in by_name[own].ports)
        leads_on = len(cabled[own]) > 1 or not has_hosts
        if leads_on and own not in leaves and own not in others and cabled[own].keys().isdisjoint(spines):
            spines.append(own)
    return spines


def _spine_names(
    cabled: Cabled, leaves: Mapping[str, Leaf], spines: Iterable[str], names: Mapping[str, str]
) -> dict[str, str]:
    """A spine is one of the plane or pod that most of its cables come from."""

    def plane(spine: str) -> tuple[str, ...]:
        under = Counter(leaves[own].spines for own in cabled[spine].elements() if own in leaves)
        return max(under, key=under.__getitem__, default=())

    found: dict[str, str] = {}
    for designed, seen in grouped((plane(spine), spine) for spine in spines if spine not in names).items():
        free = [name for name in designed if name not in names.values()]
        chosen = seen[: len(free)]
        found |= {name: name for name in free if name in chosen}
        found |= zip((own for own in chosen if own not in free), (n for n in free if n not in chosen), strict=False)
    return found


def _built_otherwise(
    fabric: Fabric, cabled: Cabled, leaves: Mapping[str, Leaf], pod: Mapping[str, int], names: Mapping[str, str]
) -> bool:
    """Whether the leaves are in pods, or all spread their uplinks over more spines than the inventory counts."""
    if not fabric.switching or fabric.switching.wiring:
        return False
    above = {own: [far for far in cabled[own].elements() if far in pod] for own in leaves if leaves[own].uplinks}
    above = {own: far for own, far in above.items() if far}
    pods = grouped((leaves[own].spines, pod[far[0]]) for own, far in above.items())
    spread = [sum(each in names for each in far) < min(leaves[own].uplinks, len(far)) for own, far in above.items()]
    return any(len(set(own)) > 1 for own in pods.values()) or (any(spread) and all(spread))


def _own_names(fabric: Fabric, switches: Mapping[str, Switch]) -> dict[str, str]:
    """A GUID stands in for one that is in use, or that could not be a part's."""
    whole = fabric.as_designed
    taken = {name.lower() for name in (*whole.topology.switches, *(node.name for node in whole.nodes))}
    usable = {own for own, switch in switches.items() if own not in taken and safe_name(switch.name) == switch.name}
    return {own: switch.name if own in usable else f"0x{switch.id}" for own, switch in switches.items()}
