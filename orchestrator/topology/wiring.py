"""Each kind of wiring, as a function that lays the cables. A new kind is a new function here."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.topology.ip import Subnet
from orchestrator.topology.model import End, Group, Leaf, Link, Node, Pod
from orchestrator.topology.parts import Part

GroupKind = Literal["rack", "unit", "leaf", "nvlink_domain"]
Subnets = Sequence[Subnet | None]
"""One for each port of a node."""


class Patch(NamedTuple):
    """One cable that a design states, from a switch to a node or to the tier above."""

    switch: str
    port: str | None
    """As the switch calls it. None where any will do."""
    far: Part
    """A node's cage, or a switch."""
    far_port: str | None = None


class Switching(Frozen):
    """Rail-optimised leaves under spines. Each plane has leaves and spines of its own."""

    nodes_per_leaf: int
    rails_per_leaf: int = 1
    uplinks: int = 0
    """Of each leaf, spread evenly over its plane's spines."""
    uplink_gbps: float = 0
    spines: int = 0
    """In each plane."""
    oversubscription: float = 1
    """The most downlink over uplink that the owner accepts."""
    leaf_ports: int | None = None
    spine_ports: int | None = None
    """How many ports such a switch has, where the design says."""
    leaf_names: tuple[str, ...] = ()
    spine_names: tuple[str, ...] = ()
    """As the switches call themselves, in the order of their numbers. Left out, they are leafN and spineN."""
    wiring: tuple[Patch, ...] = ()
    """Every cable, where they are stated. The figures above are then those of the fullest leaf."""


class Cable(Frozen):
    """Between two nodes, as an inventory's `topology` or `links` has it."""

    ends: tuple[Part, Part]
    """Each is NODE:railN."""
    subnets: tuple[Subnet | None, ...] = ()
    """One for each plane or half."""


class Wiring(NamedTuple):
    links: tuple[Link, ...]
    leaves: tuple[Leaf, ...] = ()


def groups(nodes: Sequence[Node], kind: GroupKind, size: int | None) -> tuple[Group, ...]:
    """By the nodes' labels of this kind. Where there are none, so many nodes at a time."""
    labels: list[str | None] = [getattr(node, kind) for node in nodes]
    if size and not any(labels):
        labels = [str(position // size) for position in range(len(nodes))]
    members = grouped((label, node) for node, label in zip(nodes, labels, strict=True) if label)
    word = kind.removeprefix("nvlink_")
    return tuple(
        Group(word + label if label.isdecimal() else label, label, tuple(own)) for label, own in members.items()
    )


def cages(node: Node, *, halves: bool) -> list[End]:
    """Where the node takes cables: one for each port, or for each rail whose ports are halves."""
    by_cage = grouped((port.rail if halves else port.index, port) for port in node.ports)
    return [End(node.name, tuple(ports)) for ports in by_cage.values()]


def cable(near: End, far: End, subnets: Iterable[Subnet | None]) -> Link:
    """From a node's cage. `subnets` has one for each of its halves."""
    return Link(cage_part(near), (near, far), tuple(subnets))


def cage_part(cage: End) -> Part:
    first = cage.ports[0]
    return first.part if len(cage.ports) == 1 else Part.rail(first.node, first.rail)


def back_to_back(one: Node, other: Node, subnets: Subnets, *, halves: bool) -> Wiring:
    """Like cages are joined."""
    pairs = zip(cages(one, halves=halves), cages(other, halves=halves), strict=False)
    return Wiring(tuple(cable(near, far, _of_rail(near, subnets)) for near, far in pairs))


def ring(names: Sequence[str]) -> list[Cable]:
    """Cage 0 to the next node's cage 1."""
    return _circulant(names, 2)


def mesh(names: Sequence[str]) -> list[Cable]:
    """Cage 0 to the next node's last cage, cage 1 to the last but one of the node after that, and so on."""
    return _circulant(names, len(names) - 1)


def _circulant(names: Sequence[str], count: int) -> list[Cable]:
    """By node and then by cage, which gives three Sparks their subnets in the order of NVIDIA's playbook."""
    cables = []
    for place, name in enumerate(names):
        for cage in range(count):
            far = (place + (cage + 1 if 2 * cage < count else cage - count)) % len(names)
            if far > place:
                cables.append(Cable(ends=(Part.rail(name, cage), Part.rail(names[far], count - 1 - cage))))
    return cables


def node_to_node(nodes: Sequence[Node], cables: Iterable[Cable], *, halves: bool) -> Wiring:
    """Planes that are not halves have a cable each, to the same plane of the far rail."""
    by_rail: dict[Part, list[End]] = defaultdict(list)
    for end in (end for node in nodes for end in cages(node, halves=halves)):
        by_rail[Part.rail(end.device, end.ports[0].rail)].append(end)
    return Wiring(
        tuple(
            cable(near, far, each.subnets[_plane(near) :][: len(near.ports)])
            for each in cables
            for near, far in zip(by_rail[each.ends[0]], by_rail[each.ends[1]], strict=True)
        )
    )


def switch_per_rail(nodes: Sequence[Node], subnets: Subnets, *, halves: bool) -> Wiring:
    by_rail = zip(*(cages(node, halves=halves) for node in nodes), strict=False)
    return _on_leaves({f"switch{_rail_number(ends[0])}": ends for ends in by_rail}.items(), subnets, None)


def fat_tree(leaf_groups: Sequence[Group], design: Switching, subnets: Subnets, *, halves: bool) -> Wiring:
    """The leaves go by plane, then group of nodes, then rail."""
    if all(group.label in design.leaf_names for group in leaf_groups):
        leaf_groups = sorted(leaf_groups, key=lambda group: design.leaf_names.index(group.label))
    places: dict[tuple[int, int, int], list[End]] = defaultdict(list)
    for number, group in enumerate(leaf_groups):
        for end in (end for node in group.nodes for end in cages(node, halves=halves)):
            places[_plane(end), number, end.ports[0].rail // design.rails_per_leaf].append(end)
    named = []
    for number, (place, ends) in enumerate(sorted(places.items())):
        label = leaf_groups[place[1]].label
        if design.leaf_names or label.isdecimal():
            name = _name("leaf", number, design.leaf_names)
        else:
            name = label if len(places) == len(leaf_groups) else f"{label}-rail{_rail_number(ends[0])}"
        named.append((name, ends))
    return _on_leaves(named, subnets, design)


def as_stated(nodes: Sequence[Node], design: Switching, subnets: Subnets, *, halves: bool) -> Wiring:
    """A switch with nodes is a leaf, one that a leaf lists is a spine, and one that a spine lists is a core."""
    caged = {cage_part(end): end for node in nodes for end in cages(node, halves=halves)}
    down, up = defaultdict[str, list[Link]](list), defaultdict[str, list[Link]](list)
    for patch, near, far in sorted(_patched(design.wiring), key=lambda each: each[1].number or 0):
        if far:
            part = Part.uplink(patch.switch, len(up[patch.switch]))
            up[patch.switch].append(Link(part, (near, far), gbps=design.uplink_gbps))
        else:
            down[patch.switch].append(cable(caged[patch.far], near, _of_rail(caged[patch.far], subnets)))
    pods: dict[str, Pod] = {}
    for joined in joined_sets({link.ends[1].device for link in up[name]} for name in design.leaf_names):
        spines = tuple(name for name in design.spine_names if name in joined)
        pods |= dict.fromkeys(spines, Pod(spines, tuple(link for name in spines for link in up[name])))

    def leaf(name: str) -> Leaf:
        ports, own = tuple(port for link in down[name] for port in link.ports), tuple(up[name])
        if not own:
            return Leaf(name, ports, len(down[name]))
        pod = pods[own[0].ends[1].device]
        return Leaf(name, ports, len(down[name]), len(own), design.uplink_gbps, pod.spines, stated=own, pod=pod)

    links = tuple(link for name in design.leaf_names for link in down[name])
    return Wiring(links, tuple(map(leaf, design.leaf_names)))


def joined_sets(sets: Iterable[set[str]]) -> list[set[str]]:
    """Those that overlap become one."""
    found: list[set[str]] = []
    for own in filter(None, sets):
        found = [*(each for each in found if not each & own), own.union(*(each for each in found if each & own))]
    return found


def _patched(patches: Sequence[Patch]) -> Iterator[tuple[Patch, End, End | None]]:
    """With their ends on switches. Ports that are not stated are numbered after those that are."""
    named = [(each.switch, each.port) for each in patches] + [(each.far, each.far_port) for each in patches]
    stated = grouped((switch, label) for switch, label in named if label)
    numbers = {switch: _port_numbers(labels) for switch, labels in stated.items()}
    last = Counter({switch: max(own.values()) for switch, own in numbers.items()})

    def end(switch: str, label: str | None) -> End:
        last[switch] += not label
        return End(switch, number=numbers[switch][label] if label else last[switch], label=label)

    # Nodes first, as in a design that states no ports.
    for each in sorted(patches, key=lambda each: not each.far.is_port):
        yield each, end(each.switch, each.port), None if each.far.is_port else end(str(each.far), each.far_port)


def _port_numbers(labels: Sequence[str]) -> dict[str, int]:
    """swp7 is port 7. Where one number does not tell them apart, as with breakouts, they are counted."""
    digits = {label: tuple(map(int, re.findall(r"[0-9]+", label))) for label in labels}
    if len({own for own in digits.values() if len(own) == 1 and own[0]}) == len(digits):
        return {label: own[0] for label, own in digits.items()}
    return {label: number for number, label in enumerate(sorted(digits, key=digits.__getitem__), 1)}


def _on_leaves(named: Iterable[tuple[str, Sequence[End]]], subnets: Subnets, design: Switching | None) -> Wiring:
    """The nth cable of a leaf goes to its port n, from 1."""
    links: list[Link] = []
    leaves, in_plane = [], Counter[int]()
    for name, ends in named:
        links += (cable(end, End(name, number=n), _of_rail(end, subnets)) for n, end in enumerate(ends, 1))
        ports = tuple(port for end in ends for port in end.ports)
        if design is None:
            leaves.append(Leaf(name, ports, len(ends)))
        else:
            first = _plane(ends[0]) * design.spines
            spines = tuple(_name("spine", first + n, design.spine_names) for n in range(design.spines))
            leaves.append(Leaf(name, ports, len(ends), design.uplinks, design.uplink_gbps, spines, in_plane[first]))
            in_plane[first] += 1
    return Wiring(tuple(links), tuple(leaves))


def _of_rail(end: End, subnets: Subnets) -> Subnets:
    return subnets[end.ports[0].index : end.ports[-1].index + 1]


def _plane(end: End) -> int:
    return end.ports[0].plane or 0


def _rail_number(end: End) -> str:
    port = end.ports[0]
    return str(port.rail) if port.plane is None or len(end.ports) > 1 else f"{port.rail}.{port.plane}"


def _name(kind: str, number: int, names: Sequence[str]) -> str:
    return names[number] if number < len(names) else f"{kind}{number}"
