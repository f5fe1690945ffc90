"""An inventory's `switches.wiring`: what is in each port of each switch."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice
from math import ceil

from orchestrator.lists import grouped, some
from orchestrator.spec.design import Design
from orchestrator.spec.document import Document
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.names import check_name, expand_names
from orchestrator.spec.problems import BadValue, quoted
from orchestrator.spec.schema import MAX_SWITCH_PORTS, InventoryFile, SwitchesEntry
from orchestrator.spec.slurm import by_number
from orchestrator.topology import wiring
from orchestrator.topology.model import Leaf, Node, Topology
from orchestrator.topology.parts import Part
from orchestrator.topology.wiring import Patch, Switching

ANY_PORT = "any"
MAX_CABLES = 500_000
PORT = re.compile(r"[A-Za-z0-9][\w./:-]{0,39}", re.ASCII)
_WHERE = ("switches", "wiring")
_RESTS_ON = ("nodes", "rails", "planes", "halves", "speed")
_COUNTS = (
    *("nodes_per_leaf", "rails_per_leaf", "uplinks", "spines"),
    *("leaf_ports", "spine_ports", "leaf_names", "spine_names"),
)
_EXAMPLE = "gpu[01-08]:rail0 for nodes, or spine1:[1-2] for ports of a switch"


def is_written(document: Document) -> bool:
    return document.has(*_WHERE) or not document.intact(*_WHERE)


def with_wiring(file: InventoryFile, design: Design, document: Document) -> Design:
    """With no `switching` if anything is wrong with the wiring, or with what it rests on."""
    entry = file.switches
    if not (entry and all(map(design.intact, _RESTS_ON)) and document.intact(*_WHERE)):
        return design
    with document.reporting(*_WHERE):
        if other := next((key for key in _COUNTS if key in entry.model_fields_set), None):
            raise BadValue(f"there are both `wiring` and `{other}`, which follows from it", f"Remove `{other}`")
        if not file.nodes:
            raise BadValue("`wiring` takes nodes that are listed", "List them under `nodes`")
        if any(node.leaf for node in file.nodes):
            raise BadValue("a node has a `leaf`, and `wiring` says where it is cabled", "Remove `leaf`")
        if any(node.leaf for node in design.fabric.nodes):
            raise BadValue("both `topology_conf` and `wiring` give the nodes' leaves", "Keep one of them")
        reader = _Reader(design.fabric)
        for (switch, key), texts in _expanded(entry, document).items():
            with document.reporting(*_WHERE, switch, key):
                reader.add(switch, key, texts, document.line((*_WHERE, switch, key)))
        if document.intact(*_WHERE):
            return replace(design, fabric=wired(design.fabric, reader.patches, entry))
    return design


def _expanded(entry: SwitchesEntry, document: Document) -> dict[tuple[str, str], list[str]]:
    """The far ends of each line. They are all counted before any is read."""
    lines, count = {}, 0
    for switch, rows in entry.wiring.items():
        with document.reporting(*_WHERE, switch):
            if not any(rows.values()):
                raise BadValue(f"{quoted(switch)} has no cables", "List them, or remove it")
        for key, items in rows.items():
            with document.reporting(*_WHERE, switch, key):
                every = (text for item in items for text in expand_names(item, "cables", MAX_SWITCH_PORTS))
                if len(texts := list(islice(every, MAX_SWITCH_PORTS + 1))) > MAX_SWITCH_PORTS:
                    raise BadValue(f"there are more than {MAX_SWITCH_PORTS:,} cables on a line", "Check the ranges")
                lines[switch, key] = texts
                count += len(texts)
            if count > MAX_CABLES:
                raise BadValue(f"there are more than {MAX_CABLES:,} cables", "Check the ranges")
    return lines


def wired(fabric: Fabric, patches: Sequence[Patch], entry: SwitchesEntry) -> Fabric:
    """Raises BadValue unless the cables join the nodes' rails, through leaves, spines and cores."""
    cabled = {each.far for each in patches}
    if loose := [part for part in cages(fabric) if part not in cabled]:
        remedy = f"List every rail of every node, absent or not. Where only the leaf is known, its port is `{ANY_PORT}`"
        raise BadValue(f"no switch has {some(loose)}", remedy)
    fabric = fabric.having(switching=_switching(patches, entry, fabric), nodes=_with_leaves(fabric.nodes, patches))
    _check_joined(fabric.topology)
    return fabric


def cages(fabric: Fabric) -> list[Part]:
    return [wiring.cage_part(end) for node in fabric.nodes for end in wiring.cages(node, halves=fabric.halves)]


class _Reader:
    """Takes the cables a line at a time, and remembers which sockets are in use."""

    def __init__(self, fabric: Fabric) -> None:
        self.patches: list[Patch] = []
        self._cages = {part.lower(): part for part in cages(fabric)}
        self._nodes = {node.name.lower(): node.name for node in fabric.nodes}
        self._spellings: dict[str, str] = {}
        self._lines: dict[str, int | None] = {}

    def add(self, written: str, key: str, texts: Sequence[str], line: int | None) -> None:
        switch = self._switch(written)
        ends = list(map(self._far_end, texts))
        for port, (far, far_port) in zip(_ports(key, len(ends)), ends, strict=True):
            sockets = [f"{name} port {own}" for name, own in ((switch, port), (far, far_port)) if own]
            for socket in (*sockets, *[far] * far.is_port):
                if socket.lower() in self._lines:
                    cause = f"{socket} has two cables, the first on line {self._lines[socket.lower()]}"
                    raise BadValue(cause, "List each cable once, under the switch that is nearer the nodes")
                self._lines[socket.lower()] = line
            self.patches.append(Patch(switch, port, far, far_port))

    def _switch(self, text: str) -> str:
        if check_name(text, "switch's name").lower() in self._nodes:
            raise BadValue(f"{text} is a node", f"List each cable under its switch, like 1-8: {_EXAMPLE}")
        return self._spellings.setdefault(text.lower(), text)

    def _far_end(self, text: str) -> tuple[Part, str | None]:
        device, colon, port = (piece.strip() for piece in text.partition(":"))
        if cage := self._cages.get(f"{device}:{port}".lower()):
            return cage, None
        if node := self._nodes.get(device.lower()):
            own = [part for part in self._cages.values() if part.device == node]
            raise BadValue(
                f"{quoted(text)} is not a node's port", f"Write one of: {some(own, 8)}" if own else "List `rails`"
            )
        if port.lower().startswith("rail"):
            raise BadValue(f"unknown node {quoted(device)}", "Correct its name, or list it under `nodes`")
        return Part(self._switch(device)), _port(port) if colon else None


def _port(text: str) -> str | None:
    if text.lower() == ANY_PORT:
        return None
    if not PORT.fullmatch(text):
        raise BadValue(f"{quoted(text)} cannot be a switch's port", "Write it as the switch does, like 7 or swp7s0")
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _ports(key: str, count: int) -> Sequence[str | None]:
    if key.lower() == ANY_PORT:
        return [None] * count
    ports = expand_names(f"[{key}]" if re.fullmatch(r"[0-9, -]+", key) else key, "ports", MAX_SWITCH_PORTS)
    if len(ports) != count:
        cause = f"the number of ports in {quoted(key)} is {len(ports)}, and that of their far ends is {count}"
        raise BadValue(cause, f"Give one for each, like {_EXAMPLE}")
    return list(map(_port, ports))


def _switching(patches: Sequence[Patch], entry: SwitchesEntry, fabric: Fabric) -> Switching:
    down = grouped((each.switch, each.far) for each in patches if each.far.is_port)
    up = grouped((each.switch, str(each.far)) for each in patches if not each.far.is_port)
    if not down:
        raise BadValue("`wiring` has no cable to a node", "List them, or remove it")
    spines = {name for leaf in down for name in up.get(leaf, ())}
    for switch, above in up.items():
        if switch not in down and switch not in spines:
            remedy = "Check its name, or remove it. A cable is listed under the switch that is nearer the nodes"
            raise BadValue(f"{switch} lists cables, and is neither a leaf with nodes nor a spine of one", remedy)
        if wrong := next((name for name in above if name in down or (switch not in down and name in spines)), None):
            remedy = "Cables go from leaves to spines, and from spines to cores. List each under the lower switch"
            raise BadValue(f"{switch} lists a cable to {wrong}, which is not in the tier above it", remedy)
    nodes_per_leaf = max(len({cage.device for cage in own}) for own in down.values())
    return Switching(
        nodes_per_leaf=nodes_per_leaf,
        rails_per_leaf=ceil(max(map(len, down.values())) / nodes_per_leaf),
        uplinks=max(len(up.get(leaf, ())) for leaf in down),
        uplink_gbps=(entry.uplink_speed or fabric.link_gbps) if spines else 0,
        spines=len(spines),
        oversubscription=entry.oversubscription,
        leaf_names=tuple(down),
        spine_names=tuple(sorted(spines, key=by_number)),
        wiring=tuple(patches),
    )


def _with_leaves(nodes: Sequence[Node], patches: Sequence[Patch]) -> tuple[Node, ...]:
    """Nodes that share all their leaves get one label: the name of the first."""
    cabled = sorted((each for each in patches if each.far.is_port), key=lambda each: each.far.piece)
    leaves = {node: tuple(own) for node, own in grouped((each.far.device, each.switch) for each in cabled).items()}
    labels: dict[tuple[str, ...], str] = {}
    used = Counter[str]()
    for own, _ in Counter(leaves.values()).most_common():
        used[own[0]] += 1
        labels[own] = own[0] if used[own[0]] == 1 else f"{own[0]}+{used[own[0]]}"
    return tuple(node.having(leaf=labels[leaves[node.name]]) for node in nodes)


def _meet(one: Leaf, other: Leaf) -> bool:
    if one.pod and other.pod and one.pod is not other.pod:
        return bool(one.pod.cores & other.pod.cores)
    return bool(one.per_spine & other.per_spine)


def _check_joined(topology: Topology) -> None:
    for network in topology.networks:
        leaves = dict.fromkeys(leaf for leaf in map(topology.leaf, network) if leaf)
        kinds = {frozenset(leaf.per_spine) or leaf: leaf for leaf in leaves}
        for one, other in combinations(kinds.values(), 2):
            if not _meet(one, other):
                cause = f"{one.name} and {other.name} both have {network[0].rail_name}, and no spine or core joins them"
                raise BadValue(cause, "List their uplinks, or correct the rail")


def oversubscribed(fabric: Fabric) -> Iterator[tuple[float, str]]:
    """Downlink over uplink, of each leaf and pod that has uplinks."""
    below: Mapping[object, list[Leaf]] = grouped((leaf.pod, leaf) for leaf in fabric.topology.leaves)
    for leaf in (leaf for leaf in fabric.topology.leaves if leaf.uplinks):
        said = f"{leaf.name} has {leaf.downlinks} cables down and {leaf.uplinks} up"
        yield leaf.downlinks * fabric.link_gbps / leaf.capacity_gbps, said
    for pod in (pod for pod in fabric.topology.pods if pod.uplinks):
        downlinks = sum(leaf.downlinks for leaf in below[pod])
        said = f"the leaves under {some(pod.spines)} have {downlinks} cables down, and {len(pod.uplinks)} go to cores"
        yield downlinks * fabric.link_gbps / pod.capacity_gbps, said
