"""An inventory's `topology` or `links`: the cables between nodes, and a subnet for each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from orchestrator.spec.design import ONE_FAMILY, Design, divide
from orchestrator.spec.document import Document, Where
from orchestrator.spec.names import MAX_NODES, expand_nodes
from orchestrator.spec.problems import BadValue, quoted, unknown
from orchestrator.spec.schema import MAX_LINKS, InventoryFile, LinkEntry, RailEntry
from orchestrator.spec.slurm import hostlist
from orchestrator.topology import ip, wiring
from orchestrator.topology.parts import Part
from orchestrator.topology.wiring import Cable

MOST_CAGES = 32
# NCCL tells IPv6 cables apart by the first 64 bits of their addresses.
_SMALLEST_PREFIX = {4: 30, 6: 64}
_END = re.compile(r"(.+):rail([0-9]{1,9})", re.IGNORECASE)
_EXAMPLE = "[spark-a:rail0, spark-b:rail1]"
_OF_SWITCHES = ("switches", "topology_conf", "routed", "shared_subnet")


def key(document: Document) -> str | None:
    """The key by which the inventory cables its nodes to each other, if it does."""
    return next((name for name in ("links", "topology") if document.has(name) or not document.intact(name)), None)


def read_cables(file: InventoryFile, document: Document) -> list[Cable]:
    """Without their subnets. Empty if anything is wrong with them, or with the nodes."""
    if not (where := key(document)) or not all(map(document.intact, ("nodes", "links", "topology"))):
        return []
    try:
        names = [name for entry in file.nodes for _, name in expand_nodes(entry.name, MAX_NODES)]
    except BadValue:
        return []  # Reading the nodes reports it.
    with document.reporting(where):
        if file.topology and document.has("links"):
            raise BadValue("there are both `topology` and `links`", "Keep one of them")
        if file.slurm:
            raise BadValue("Slurm may grant only some of these nodes, whose cables need all", "Remove `slurm`")
        if other := next((name for name in _OF_SWITCHES if getattr(file, name)), None):
            raise BadValue(f"`{other}` is for nodes on switches, and these are cabled to each other", "Remove one key")
        if any(entry.leaf for entry in file.nodes):
            raise BadValue("a node has a `leaf`, and these nodes are cabled to each other", "Remove `leaf`")
        if not names or len({name.lower() for name in names}) < len(names):
            return []
        if not file.topology:
            return _listed(file.links, names, document)
        if len(names) < 3:
            cause = f"a {file.topology} takes three nodes or more, and there are only {len(names)}"
            raise BadValue(cause, "Remove `topology`: two nodes are taken to have like cages joined")
        if file.topology == "mesh" and len(names) > MOST_CAGES + 1:
            raise BadValue(f"a mesh of {len(names)} nodes takes {len(names) - 1} cages on each", "Remove `topology`")
        if len(names) > MAX_LINKS:
            raise BadValue(f"a ring may have at most {MAX_LINKS} nodes", "Remove `topology`")
        return wiring.ring(names) if file.topology == "ring" else wiring.mesh(names)
    return []


def _listed(entries: Sequence[LinkEntry], names: Sequence[str], document: Document) -> list[Cable]:
    if not entries:
        raise BadValue("`links` is empty", f"List the cables, each like {_EXAMPLE}, or remove it")
    known, first_in, cables = {name.lower(): name for name in names}, dict[Part, int](), []
    for index, entry in enumerate(entries):
        with document.reporting("links", index):
            if len(entry.ends) != 2:
                raise BadValue(f"a link has two ends, and this has {len(entry.ends)}", f"Write it like {_EXAMPLE}")
            one, other = (_end(text, known) for text in entry.ends)
            if one.device == other.device:
                raise BadValue(f"both ends are on {one.device}", "A link joins two nodes")
            for end in (one, other):
                if first_in.setdefault(end, index) != index:
                    first = document.line(("links", first_in[end]))
                    raise BadValue(f"{end} has two cables, the first on line {first}", "List each cable once")
            cables.append(Cable(ends=(one, other)))
    if len(cables) < len(entries):
        return []
    rails = range(cage_count(cables))
    if empty := [part for name in names for rail in rails if (part := Part.rail(name, rail)) not in first_in]:
        cause = f"no link has {', '.join(empty[:4])}" + f" or {len(empty) - 4} more" * (len(empty) > 4)
        raise BadValue(cause, "Every node needs the same number of cables, in its cages from rail0 up")
    if apart := set(names) - reached(names[0], cables):
        cause = f"no cables lead from {names[0]} to {hostlist(sorted(apart))}"
        raise BadValue(cause, "Give each group of nodes an inventory of its own")
    return cables


def _end(text: str, names: dict[str, str]) -> Part:
    if not (match := _END.fullmatch(text)) or int(match[2]) >= MOST_CAGES:
        raise BadValue(f"{quoted(text)} is not a node's cage", f"Write NODE:railN for cage N, like {_EXAMPLE}")
    if match[1].lower() not in names:
        raise unknown("node", match[1], names.values())
    return Part.rail(names[match[1].lower()], int(match[2]))


def cage_count(cables: Sequence[Cable]) -> int:
    return 1 + max(end.number or 0 for cable in cables for end in cable.ends)


def reached(start: str, cables: Sequence[Cable]) -> set[str]:
    """The nodes that cables lead to from this one, by way of others or not."""
    pairs, found = [{end.device for end in cable.ends} for cable in cables], {start}
    while more := {name for pair in pairs if pair & found for name in pair} - found:
        found |= more
    return found


def with_cables(file: InventoryFile, design: Design, cables: Sequence[Cable], document: Document) -> Design:
    """The design with a rail for each cage that has a cable, and a subnet for each cable and half."""
    if not (cables and (where := key(document)) and all(map(design.intact, ("rails", "planes", "subnet")))):
        return design
    fabric, count, has = design.fabric, cage_count(cables), len(design.rails)
    with document.reporting(where):
        if fabric.infiniband:
            cause = "InfiniBand without a switch is supported only for two nodes with like cages joined"
            raise BadValue(cause, f"Remove `{where}`, or set the ports and `link_layer` to ethernet")
        if fabric.routed or fabric.shared_subnet:
            cause = f"the platform {fabric.platform} has routed rails or a shared subnet, and each cable needs its own"
            raise BadValue(cause, "Set `routed: none` and `shared_subnet: false`")
        takes = f"each node is to have {count} {'cable' if count == 1 else 'cables'}"
        if count > len(fabric.cages) > 0 and count > has:
            cause = f"{takes}, and a {fabric.platform} has {len(fabric.cages)} cages"
            raise BadValue(cause, "Use `topology: ring`, or a switch")
        if has > count or (has < count and document.has("rails")):
            raise BadValue(f"{takes}, and the number of its rails is {has}", f"Set `rails: {count}`, or list so many")
        if any(rail.subnet for rail in file.rails):
            cause = "a rail has a subnet, and here each cable has its own"
            raise BadValue(cause, "Give one `subnet` for all the cables to divide, or one to each of `links`")
        if addressed := _addressed(file, design, cables, document):
            first = {end: cable.subnets for cable in addressed for end in cable.ends}
            node = addressed[0].ends[0].device
            subnets = tuple(subnet for rail in range(count) for subnet in first[Part.rail(node, rail)])
            rails = (*design.rails, *(RailEntry(),) * (count - has))
            return replace(design, rails=rails).having(cables=tuple(addressed), subnets=subnets)
    return design


def _addressed(file: InventoryFile, design: Design, cables: Sequence[Cable], document: Document) -> list[Cable]:
    planes, stated = design.fabric.planes, dict[int, tuple[ip.Subnet, ...]]()
    for index, entry in enumerate(file.links):
        with document.reporting("links", index, "subnet"):
            stated |= {index: _of_link(entry.subnet, planes)} if entry.subnet else {}
    taken = [(index, subnet) for index, own in stated.items() for subnet in own]
    for (first, earlier), (index, subnet) in combinations(taken, 2):
        where: Where = ("links", index, "subnet")
        if subnet.overlaps(earlier) and document.intact(*where):
            with document.reporting(*where):
                cause = f"the subnet {subnet} overlaps {earlier}, on line {document.line(('links', first))}"
                raise BadValue(cause, "Give each cable, and each half of it, a subnet of its own")
    if not document.intact("links"):
        return []
    spare = _spare(file, design, len(cables) * planes)
    free = (subnet for subnet in spare if not any(subnet.overlaps(other) for _, other in taken))
    found = [stated.get(n) or tuple(islice(free, planes)) for n in range(len(cables))]
    if any(len(own) < planes for own in found):
        raise BadValue("the subnet has no room left for the links that name none", "Give a larger `subnet`")
    if len({subnet.version for own in found for subnet in own}) > 1:
        raise BadValue("some cables have IPv4 subnets, and some IPv6", ONE_FAMILY)
    return [cable.having(subnets=own) for cable, own in zip(cables, found, strict=True)]


def _of_link(written: tuple[ip.Subnet, ...], planes: int) -> tuple[ip.Subnet, ...]:
    if len(written) not in (1, planes):
        cause = f"the number of subnets is {len(written)}, and that of planes is {planes}"
        raise BadValue(cause, "Give one for each plane, or one for them to divide")
    own = divide(written[0], planes, 1) if len(written) < planes else written
    smallest = _SMALLEST_PREFIX[written[0].version]
    if not own or any(subnet.prefixlen > _SMALLEST_PREFIX[subnet.version] for subnet in own):
        raise BadValue("the subnet is too small", f"Give each cable, and each half of it, a /{smallest} or more")
    return own


def _spare(file: InventoryFile, design: Design, count: int) -> Iterator[ip.Subnet]:
    """Pieces of the inventory's `subnet`, or else /24s or /64s upwards from the platform's first."""
    if file.subnet:
        bits, smallest = (count - 1).bit_length(), _SMALLEST_PREFIX[file.subnet.version]
        if (prefix := max(ip.LINK_PREFIX[file.subnet.version], file.subnet.prefixlen + bits)) > smallest:
            cause = f"the subnet {file.subnet} cannot be divided into the {count} that the cables need"
            raise BadValue(cause, f"Make it a /{smallest - bits} or larger")
        yield from file.subnet.subnets(new_prefix=prefix)
    elif first := next((subnet for rail in design.rails for subnet in rail.subnet), None):
        usual = ip.LINK_PREFIX[first.version]
        block = first.supernet(new_prefix=min(first.prefixlen, usual - 8))
        yield from (each for each in block.subnets(new_prefix=usual) if int(each[-1]) >= int(first[0]))
    else:
        raise BadValue("the cables have no subnets", "Add one for them to divide, like `subnet: 192.168.96.0/20`")
