"""Writes an inventory's `switches` for the cables that were seen, and says which of them look wrong. No I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil

from orchestrator.lists import grouped, some
from orchestrator.spec import membership, switch_wiring
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.problems import BadValue
from orchestrator.spec.schema import SwitchesEntry
from orchestrator.spec.slurm import by_number, hostlist
from orchestrator.topology import wiring
from orchestrator.topology.parts import Part
from orchestrator.topology.wiring import Patch, Switching
from parsers.switch import Switch, SwitchPort

_NUMBER = re.compile(r"(0x[0-9a-f]{16}|[0-9]{1,9})")
_LINE_CHARACTERS = 100
_NAMED = 8
_UNSEEN = "unseen-leaf"

Places = Mapping[Part, tuple[str, str | None]]
"""By a node's cage, its switch and port."""


@dataclass(frozen=True)
class SeenWiring:
    fabric: Fabric
    """The nodes with their rails, and no design of switches."""
    switches: Sequence[Switch]
    """Those that were read. Their names, and their neighbours', can stand in an inventory."""
    places: Places
    doubts: Sequence[str] = ()


@dataclass(frozen=True)
class DraftedWiring:
    lines: Sequence[str]
    """Under `switches`. None where the cables cannot be described."""
    irregular: Sequence[str]


def draft_wiring(seen: SeenWiring) -> DraftedWiring:
    """A regular fat tree takes the short form."""
    if not seen.places:
        return DraftedWiring((), seen.doubts)
    fabric = seen.fabric
    down, odd = _to_nodes(switch_wiring.cages(fabric), seen.places)
    up, left_out = _between_switches(seen.switches, {each.switch for each in down})
    ports = {
        (s.name, name): port for s in seen.switches for port in s.ports for name in (port.name, port.alias) if name
    }
    speeds, slow = zip(*(_speed(own, ports) for own in (down, up)), strict=True)
    odd += [*_out_of_line(down), *_uneven(up, {leaf for leaf, _ in seen.places.values()})]
    up += _of_unseen_leaves(down, up, {leaf for leaf, _ in seen.places.values()})
    irregular = [*seen.doubts, *odd, *slow[0], *slow[1], *left_out]
    keys = {"uplink_speed": f"{speeds[1]:g} Gb/s"} if speeds[1] not in (None, fabric.link_gbps) else {}
    try:
        wired = switch_wiring.wired(fabric, [*down, *up], SwitchesEntry().having(uplink_speed=speeds[1]))
    except BadValue as bad:
        return DraftedWiring((), [*irregular, f"The switches are left out, since {bad.cause}"])
    ratio, worst = max(switch_wiring.oversubscribed(wired), default=(0, ""))
    if ratio > 1:
        keys["oversubscription"] = f'"{ceil(round(ratio * 100, 6)) / 100:g}:1"  # as seen: {worst}'
    counts = None if odd else _as_counts(fabric, wired)
    lines = [f"{key}: {value}" for key, value in ((counts or {}) | keys).items()]
    return DraftedWiring(lines if counts else [*lines, "wiring:", *_listed([*down, *up])], irregular)


def _to_nodes(cages: Sequence[Part], places: Places) -> tuple[list[Patch], list[str]]:
    """A cable that was not seen is put where those of like nodes are: leaving it out would hide the fault."""
    by_node = grouped((cage.device, cage) for cage in cages)
    leaves = {node: tuple(places.get(cage, ("",))[0] for cage in own) for node, own in by_node.items()}
    counted, seen_rails = Counter(leaves.values()), {cage.piece for cage in places}
    usual = sorted(filter(any, counted), key=lambda own: (not all(own), -counted[own]))
    patches, said, beside = [], [], usual[0]
    unseen: dict[object, str] = {}
    guesses = defaultdict[tuple[str, str], list[str]](list)
    for node, own in by_node.items():
        has = set(filter(None, leaves[node]))
        beside = like = next((each for each in usual if has and 2 * len(has & set(each)) >= len(has)), beside)
        for cage, leaf, meant in zip(own, leaves[node], like, strict=True):
            if leaf:
                patches.append(Patch(leaf, places[cage][1], cage))
                said += [f"{cage} is on {leaf}, where like nodes have it on {meant}"] * (meant not in ("", leaf))
            elif cage.piece in seen_rails:
                meant = meant or unseen.setdefault((like, cage.piece), f"{_UNSEEN}{len(unseen) + 1}")
                patches.append(Patch(meant, None, cage))
                guesses[cage.piece, meant].append(node)
    said += (
        f"{hostlist(nodes)}:{piece} was seen on no switch, so {leaf} is a guess"
        for (piece, leaf), nodes in guesses.items()
    )
    order = list(leaves)
    strays = [
        node
        for before, node, after in zip(order, order[1:], order[2:], strict=False)
        if leaves[before] == leaves[after] and set(leaves[node]).isdisjoint(("", *leaves[before]))
    ]
    if 0 < len(strays) <= len(order) / 3:
        said.append(f"The nodes before and after {some(strays, _NAMED)} are together on other leaves")
    return patches, said


def _between_switches(switches: Sequence[Switch], leaves: set[str]) -> tuple[list[Patch], list[str]]:
    """A switch beyond the spines is a core if it joins two pods. Any other is the leaf of nodes that are not listed."""
    cables = [
        Patch(
            switch.name,
            port.alias or port.name,
            Part(far.device),
            far.port if switch_wiring.PORT.fullmatch(far.port) else None,
        )
        for switch in switches
        for port in switch.ports
        if (far := port.neighbor) and far.is_switch
    ]
    uplinks = [each for each in cables if each.switch in leaves and each.far not in leaves]
    pods = wiring.joined_sets(map(set, grouped((each.switch, str(each.far)) for each in uplinks).values()))
    pod_of = {spine: number for number, pod in enumerate(pods) for spine in pod}
    beyond = [each for each in cables if each.switch in pod_of and each.far not in leaves and each.far not in pod_of]
    hosts = {each.name: sum(bool(p.neighbor and not p.neighbor.is_switch) for p in each.ports) for each in switches}
    cores = {
        name
        for name, own in grouped((each.far, pod_of[each.switch]) for each in beyond).items()
        if len(set(own)) > 1 and hosts.get(name, 0) < len(own) / 2
    }
    said = [
        f"{each.switch} port {each.port} is cabled to {each.far} port {each.far_port}, in its own tier, and is left out"
        for each in cables
        for tier in (leaves, pod_of)
        if each.switch in tier and each.far in tier and (each.switch, each.port or "") < (each.far, each.far_port or "")
    ]
    if others := sorted({each.far for each in beyond} - cores, key=by_number):
        said.append(f"Left out, as they have none of these nodes and join no pods: {some(others, _NAMED)}")
    return [*uplinks, *(each for each in beyond if each.far in cores)], said


def _of_unseen_leaves(down: Sequence[Patch], up: Sequence[Patch], leaves: set[str]) -> list[Patch]:
    """A leaf that is off or missing is given the uplinks of another on its rail."""
    above = grouped((each.switch, each.far) for each in up)
    rails = {each.switch: each.far.piece for each in down}
    patches: list[Patch] = []
    for leaf in (leaf for leaf in rails if leaf not in leaves):
        spines = max((Counter(above[other]) for other in rails if rails[other] == rails[leaf]), key=Counter.total)
        for turn in range(max(spines.values(), default=0)):
            patches += (Patch(leaf, None, spine) for spine, cables in spines.items() if cables > turn)
    return patches


def _speed(patches: Sequence[Patch], ports: Mapping[tuple[str, str], SwitchPort]) -> tuple[float | None, list[str]]:
    """That of most of these cables, and the ones that differ."""
    rates = {each: port for each in patches if (port := ports.get((each.switch, each.port or ""))) and port.speed_gbps}
    counted = Counter(port.speed_gbps or 0 for port in rates.values())
    usual = max(counted, key=lambda gbps: (counted[gbps], gbps), default=None)
    return usual, [
        f"{each.switch} port {each.port}, to {each.far}, runs at {port.speed_gbps:g} Gb/s"
        f"{f' on {port.lanes}X' if port.lanes else ''}, and most such links at {usual:g}"
        for each, port in rates.items()
        if port.speed_gbps != usual
    ]


def _out_of_line(down: Sequence[Patch]) -> Iterator[str]:
    by_node = grouped((each.far.device, each.port) for each in down if each.port)
    differing = [node for node, own in by_node.items() if len(set(own)) > 1]
    if differing and 2 * len(differing) <= len(by_node):
        yield f"Most nodes are in the same port of each of their leaves, and these are not: {hostlist(differing)}"


def _uneven(up: Sequence[Patch], leaves: set[str]) -> Iterator[str]:
    """Compares each leaf with the others under its spines, and each spine with those under its cores."""
    above = grouped((each.switch, each) for each in up)
    if above and (alone := sorted(leaves - above.keys(), key=by_number)):
        yield f"No uplink was seen on {some(alone, _NAMED)}"
    for tier in wiring.joined_sets({each.far for each in own} for own in above.values()):
        peers = {name: Counter(str(each.far) for each in own) for name, own in above.items() if own[0].far in tier}
        counted = {far: Counter(own[far] for own in peers.values()) for far in sorted(tier, key=by_number)}
        usual = {far: max(own, key=lambda n: (own[n], n)) for far, own in counted.items()}
        sockets = Counter((each.port, each.far) for name in peers for each in above[name])
        meant = {port: far for (port, far), count in sockets.items() if 2 * count > len(peers)}
        for name in sorted(peers, key=by_number):
            if odd := [f"{peers[name][far]} of {n} to {far}" for far, n in usual.items() if peers[name][far] != n]:
                yield f"{name} has other cables than its peers: {', '.join(odd)}"
            elif moved := [each.port or "" for each in above[name] if meant.get(each.port, each.far) != each.far]:
                yield f"Ports {some(moved, _NAMED)} of {name} lead to other switches than those of its peers"


def _as_counts(fabric: Fabric, wired: Fabric) -> dict[str, str] | None:
    """The short form, if it gives every node the same leaves and every leaf the same spines."""
    design, real = wired.switching, wired.topology
    assert design
    pods = sorted(real.pods, key=lambda pod: next(leaf.ports[0].index for leaf in real.leaves if leaf.pod is pod))
    planes = 1 if fabric.halves else fabric.planes
    if real.cores or len(pods) not in (0, planes) or design.rails_per_leaf > fabric.rails:
        return None
    counts = Switching(
        **design.model_dump(include={"nodes_per_leaf", "rails_per_leaf", "uplinks"}),
        spines=design.spines // planes,
        spine_names=tuple(spine for pod in pods for spine in pod.spines),
    )
    try:
        short = fabric.having(switching=counts, nodes=membership.assign(fabric.having(switching=counts), ()))
    except BadValue:
        return None
    same = {(frozenset(leaf.ports), frozenset(leaf.per_spine.items())): leaf.name for leaf in real.leaves}
    names = [same.get((frozenset(leaf.ports), frozenset(leaf.per_spine.items()))) for leaf in short.topology.leaves]
    if not all(names) or counts.uplinks % (counts.spines or 1):
        return None
    keys = counts.model_dump(include={"nodes_per_leaf", "rails_per_leaf", "uplinks", "spines"}, exclude_defaults=True)
    for key, own in (("leaf_names", list(filter(None, names))), ("spine_names", counts.spine_names)):
        keys |= {key: _written(_ranged(own))} if own else {}
    return {key: str(value) for key, value in keys.items()}


def _listed(patches: Sequence[Patch]) -> Iterator[str]:
    by_switch = grouped((each.switch, each) for each in patches)
    for name in sorted(by_switch, key=lambda name: (not by_switch[name][0].far.is_port, by_number(name))):
        yield f"  {name}:"
        stated = sorted((each for each in by_switch[name] if each.port), key=lambda each: by_number(each.port or ""))
        for _, alike in groupby(stated, lambda each: each.far.is_port):
            yield from _rows(list(alike))
        if unseen := [each.far for each in by_switch[name] if not each.port]:
            yield f"    {switch_wiring.ANY_PORT}: {_written(_ranged(unseen))}"


def _rows(patches: Sequence[Patch]) -> Iterator[str]:
    ends = _ranged(f"{each.far}:{each.far_port}" if each.far_port else each.far for each in patches)
    ports = re.sub(r'^"\[([0-9,-]+)\]"$', r"\1", _written(_ranged(each.port or "" for each in patches)))
    row = f"    {ports}: {_written(ends)}"
    if len(row) <= _LINE_CHARACTERS or len(patches) == 1:
        yield row
    else:
        half = sum(count for _, count in ends[: len(ends) // 2]) or len(patches) // 2
        yield from (*_rows(patches[:half]), *_rows(patches[half:]))


def _written(ranges: Iterable[tuple[str, int]]) -> str:
    """In quotes where YAML would see a list, or a key."""
    text = ", ".join(text for text, _ in ranges)
    return f'"{text}"' if re.search(r"^\[|:$", text) else text


def _ranged(words: Iterable[str]) -> list[tuple[str, int]]:
    """Ranges that multiply out to these words in this order, each with the number of its words."""
    pieces = [(_NUMBER.split(word), 1) for word in words]
    for place in reversed(range(1, max(len(own) for own, _ in pieces), 2)):

        def around(piece: tuple[list[str], int], place: int = place) -> object:
            own = piece[0]
            return (own[:place], own[place + 1 :]) if own[place:] and own[place].isdecimal() else object()

        runs = [list(run) for _, run in groupby(pieces, around)]
        pieces = [
            ([*first[:place], hostlist(own[place] for own, _ in run), *first[place + 1 :]], count * len(run))
            if run[1:]
            else run[0]
            for run in runs
            for first, count in run[:1]
        ]
    return [("".join(own), count) for own, count in pieces]
