"""Which paths a step tests, in which rounds, and what each of them can then expect."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from orchestrator.diagnosis import rounds
from orchestrator.diagnosis.rounds import Group, Known, Path, S, of_subject, testable
from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.results import Result, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import hostlist
from orchestrator.topology.model import Leaf, Port

T = TypeVar("T")


def by_leaf(fabric: Fabric, ports: Sequence[Port]) -> dict[Leaf | None, list[Port]]:
    return grouped((fabric.topology.leaf(port), port) for port in ports)


def shuffled(items: Sequence[T], turn: int) -> list[T]:
    """Walecki's zigzag. As a circle, any n-1 turns in a row make every two items neighbours, in both orders."""
    circle = len(items) - 1
    if circle < 2:
        return list(items)
    return [*(items[(turn + (step + 1) // 2 * (1 if step % 2 else -1)) % circle] for step in range(circle)), items[-1]]


def ring(ports: Sequence[Port], turn: int) -> list[Path]:
    """Each port sends to the next. From three ports on it has two partners, which tells a bad port from them."""
    order = shuffled(ports, turn)
    return [Path(port, order[(n + 1) % len(order)]) for n, port in enumerate(order)] if len(order) > 1 else []


def shift(leaves: Sequence[Sequence[Port]], turn: int) -> list[Path]:
    """Each port sends once and receives once, to the next leaf and from the one before, as far as their sizes allow.

    From three leaves on each has two partners, which tells bad uplinks from theirs.
    """
    order = [
        ports[(n + turn * k) % len(ports)] for k, ports in enumerate(shuffled(leaves, turn)) for n in range(len(ports))
    ]
    stride = max(map(len, leaves))
    cycles = math.gcd(len(order), stride)
    # Every other cycle starts one leaf later, so that a round has half of a leaf sending and the other half receiving.
    places = [first + (step + first) * stride for first in range(cycles) for step in range(len(order) // cycles)]
    return [Path(order[place % len(order)], order[(place + stride) % len(order)]) for place in places]


def across(leaves: Sequence[Sequence[Port]], turn: int) -> list[Path]:
    """Every port sends to another leaf, and receives from one."""
    if len(leaves) < 2:
        return []
    largest = max(leaves, key=len)
    others = [port for ports in leaves if ports is not largest for port in ports]
    if len(largest) <= len(others):
        return shift(leaves, turn)
    outward = [Path(port, others[(n + turn) % len(others)]) for n, port in enumerate(largest)]
    return outward + [Path(others[(n + turn + 1) % len(others)], port) for n, port in enumerate(largest)]


def tournament(ports: Sequence[Port]) -> list[list[Path]]:
    """Every pair in both directions, in the fewest rounds that use no port twice."""
    seats: list[Port | None] = [*ports, *([None] if len(ports) % 2 else [])]
    rounds = []
    for _ in range(len(seats) - 1):
        pairs = [(a, b) for a, b in zip(seats[: len(seats) // 2], reversed(seats), strict=False) if a and b]
        # Alternate pairs are turned round, so that a leaf's uplinks carry as much one way as the other.
        there = [Path(a, b) if n % 2 else Path(b, a) for n, (a, b) in enumerate(pairs)]
        rounds += [there, [Path(path.target, path.source) for path in there]]
        seats = [seats[0], seats[-1], *seats[1:-1]]
    return [paths for paths in rounds if paths]


def fan_in(ports: Sequence[Port], senders: int, turn: int) -> list[list[Path]]:
    """Each port receives from the next few."""
    order = shuffled(ports, turn)
    return [
        [Path(order[(n + 1 + k) % len(order)], port) for k in range(min(senders, len(order) - 1))]
        for n, port in enumerate(order)
    ]


Paths = list[Path]
Claim = Callable[[Path], Iterable[Hashable]]
"""What a path needs to itself."""
Way = tuple[Leaf, str]


def own_ports(path: Path) -> Iterable[Hashable]:
    return path.source, path.target


def own_nodes(path: Path) -> Iterable[Hashable]:
    return path.source.node, path.target.node


def own_ends(fabric: Fabric) -> Claim:
    """On switches the rails run side by side. Nodes on one cable have the time to take one rail after the other."""
    return lambda path: own_nodes(path) if fabric.topology.far_end(path.source) else own_ports(path)


def own_directions(path: Path) -> Iterable[Hashable]:
    return (path.source, "out"), (path.target, "in")


def half_the_rails(path: Path) -> Iterable[Hashable]:
    """A node sends on only one of every two rails, and likewise receives."""
    pair = path.source.rail // 2
    return *own_ports(path), (path.source.node, "out", pair), (path.target.node, "in", pair)


def by_rail(paths: Iterable[Path]) -> list[list[Path]]:
    """The planes of a rail between two nodes, which always run together."""
    return bundles(paths, lambda path: (path.source.node, path.target.node, path.source.rail))


def by_nodes(fabric: Fabric, paths: Iterable[Path]) -> list[list[Path]]:
    """What a node sends on all its rails at once: to one partner, or in a ring or mesh to all its neighbours."""
    return bundles(paths, lambda path: (path.source.node, fabric.topology.meshed or path.target.node))


def bundles(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    return list(grouped((key(path), path) for path in dict.fromkeys(paths)).values())


def ways(fabric: Fabric, path: Path) -> tuple[Way, ...]:
    """The uplinks that a path takes."""
    up, down = fabric.topology.leaf(path.source), fabric.topology.leaf(path.target)
    return ((up, "up"), (down, "down")) if up and down and up is not down else ()


def capacities(fabric: Fabric, path: Path) -> dict[Hashable, float]:
    """What a path shares with others between its leaves, and the Gb/s that each such thing has to carry."""
    if not (taken := ways(fabric, path)):
        return {}
    above = fabric.topology.bottlenecks(taken[0][0], taken[1][0])
    return above | {way: accepted_gbps(fabric, way[0]) for way in taken}


def pack(fabric: Fabric, together: Iterable[Sequence[Path]], claim: Claim, uplink_share: float = 1) -> list[Paths]:
    """Put each bundle in the first round where its claims are free and its leaves' uplinks have room."""
    rounds: list[tuple[Paths, set[Hashable], Counter[Hashable]]] = []
    for bundle in together:
        claims = {thing for path in bundle for thing in claim(path)}
        shared = [capacities(fabric, path) for path in bundle]
        flows = Counter(way for own in shared for way in own)
        room = {way: uplink_share * gbps / fabric.port_gbps for own in shared for way, gbps in own.items()}
        for paths, claimed, used in rounds:
            if claims.isdisjoint(claimed) and all(not used[w] or used[w] + flows[w] <= room[w] for w in flows):
                paths.extend(bundle)
                claimed.update(claims)
                used.update(flows)
                break
        else:
            rounds.append((list(bundle), claims, flows))
    return [paths for paths, _, _ in rounds]


def accepted_gbps(fabric: Fabric, leaf: Leaf) -> float:
    """What a leaf's uplinks have to carry: a full leaf's downlinks, at the oversubscription that the owner accepts."""
    design = fabric.switching
    assert design, "without a design there are no uplinks"
    rails = min(design.rails_per_leaf, fabric.rails)
    return min(leaf.capacity_gbps, design.nodes_per_leaf * rails * fabric.link_gbps / design.oversubscription)


def expected_gbps(fabric: Fabric, paths: Sequence[Path]) -> dict[Path, float]:
    """What each path of a round can get under the design: its port's rate, or its part of what it shares."""
    if fabric.cables_share_pcie:
        links = {
            path: [(end.node, end.plane, way) for way, end in enumerate((path.source, path.target))] for path in paths
        }
        users = Counter(link for own in links.values() for link in own)
        return {path: fabric.port_gbps / max(users[link] for link in own) for path, own in links.items()}
    taken = {path: capacities(fabric, path) for path in paths}
    flows = Counter(way for own in taken.values() for way in own)
    return {path: min([fabric.port_gbps, *(own[way] / flows[way] for way in own)]) for path, own in taken.items()}


Pairs = Literal["rotating", "all"]
# Flows each way through a leaf's uplinks, and the chance that none of them takes any one uplink.
_FEWEST_FLOWS, _MISS_CHANCE = 8, 0.01


@dataclass(frozen=True)
class Field:
    """What a step can test."""

    fabric: Fabric
    networks: Sequence[Sequence[Port]]
    cut_off: Collection[Leaf] = ()
    """The leaves whose uplinks cannot be used."""
    turn: int = 0
    left_out: Sequence[Result] = ()
    """A result for each subject that it cannot test."""

    @classmethod
    def whole(cls, fabric: Fabric) -> "Field":
        return cls(fabric, fabric.topology.networks)

    def leaves(self, network: Sequence[Port]) -> tuple[list[list[Port]], list[list[Port]]]:
        """A network's ports by leaf: of the leaves that can reach each other, and of those that are on their own."""
        groups = by_leaf(self.fabric, network)
        joined = [ports for leaf, ports in groups.items() if leaf not in self.cut_off]
        if len(joined) < 2:
            return [], list(groups.values())
        return joined, [ports for leaf, ports in groups.items() if leaf in self.cut_off]


def field(known: Known, metric: str, ports: Collection[Port] | None = None, *, crowding: bool = False) -> Field:
    """Of all the ports, or of these, without those that are blocked or have nobody to send to.

    Traffic keeps off the uplinks that jobs use. A port that is alone on its leaf may take them with its one flow,
    unless the step is `crowding`.
    """
    fabric, left_out = known.fabric, list[Result]()

    def free(subjects: Iterable[S]) -> list[S]:
        usable, held = testable(known, metric, subjects)
        left_out.extend(held)
        return usable

    def usable(network: Sequence[Port]) -> list[Port]:
        own = [port for port in network if ports is None or port in ports]
        if fabric.topology.far_end(network[0]):  # Neither end of a cable can be tested without the other.
            return own if free(ring(own, 0)) else []
        return free(own)

    uplinks = {Group(leaf.uplinks_name, (leaf.uplinks_name,)): leaf for leaf in fabric.topology.leaves if leaf.uplinks}
    cut_off = set(uplinks.values()) - {uplinks[group] for group in free(uplinks)}
    networks = list(map(usable, fabric.topology.networks))
    if shared := set(known.shared_leaves()) - cut_off:
        needed = (leaf for own in networks if not crowding for leaf in _for_lone_ports(fabric, own, cut_off, shared))
        spared = shared - set(needed)
        left_out += (_left_to_jobs(leaf, metric) for leaf in fabric.topology.leaves if leaf in spared)
        cut_off |= spared
    found = Field(fabric, networks, cut_off, known.rotation)
    alone = {group[0] for network in found.networks for group in found.leaves(network)[1] if len(group) == 1}
    left_out += (of_subject(port, _no_partner(fabric, port, metric)) for port in fabric.ports if port in alone)
    return replace(
        found, networks=[[p for p in network if p not in alone] for network in found.networks], left_out=left_out
    )


def _for_lone_ports(fabric: Fabric, ports: Sequence[Port], down: set[Leaf], shared: set[Leaf]) -> list[Leaf]:
    """The leaves that have one port left, and another for it to meet if none is free."""
    sizes = {leaf: len(own) for leaf, own in by_leaf(fabric, ports).items() if leaf and leaf not in down}
    joined = [leaf for leaf, size in sizes.items() if size == 1 or leaf not in shared]
    if len(joined) == 1 and sizes[joined[0]] == 1:
        joined += sorted((leaf for leaf in sizes if leaf not in joined), key=sizes.__getitem__)[:1]
    return joined


def _left_to_jobs(leaf: Leaf, metric: str) -> Result:
    uplinks = Group(leaf.uplinks_name, (leaf.uplinks_name, *leaf.above))
    return of_subject(uplinks, Result(metric=metric, status="skipped", reason="jobs use them", in_use=True))


def _no_partner(fabric: Fabric, port: Port, metric: str) -> Result:
    if len(fabric.nodes) > 1:
        return Result(metric=metric, status="blocked", reason="every other port that it can reach is blocked")
    summary = f"{port.node} is the only node, so no traffic can be sent over its rails."
    remedy = "Add the node at the far end to the inventory, or set `rails: []` to test this one by itself."
    problem = fault(causes.NO_PARTNER, (port.node,), summary, remedy, "error")
    return Result.of(metric, problem)


def pairwise(field: Field, pairs: Pairs = "rotating") -> list[Paths]:
    """Disjoint pairs that have every port send and receive, both inside its leaf and across the spines."""
    fabric = field.fabric
    if pairs == "all":
        return _all_pairs(field)
    inside, crossing = [], []
    for network in field.networks:
        joined, apart = field.leaves(network)
        inside += [path for ports in (*joined, *apart) for path in ring(ports, field.turn)]
        crossing += across(joined, field.turn)
    return [paths for stage in (inside, crossing) for paths in pack(fabric, by_rail(stage), own_ends(fabric))]


def _all_pairs(field: Field) -> list[Paths]:
    groups = []
    for network in field.networks:
        joined, apart = field.leaves(network)
        groups += [[port for ports in joined for port in ports], *apart]
    stages = itertools.zip_longest(*map(tournament, groups), fillvalue=[])
    together = (by_rail(itertools.chain(*stage)) for stage in stages)
    return [paths for bundles in together for paths in pack(field.fabric, bundles, own_ends(field.fabric))]


def node_by_node(field: Field) -> list[Paths]:
    """Every node sends on all its rails at once, and receives on them. Only a node alone on its leaf leaves it."""
    paths = []
    for network in field.networks:
        joined, apart = field.leaves(network)
        paths += [path for ports in (*joined, *apart) for path in ring(ports, field.turn)]
        if alone := {ports[0] for ports in joined if len(ports) == 1}:
            company = [ports[:2] for ports in joined]
            paths += [path for path in across(company, 0) if {path.source, path.target} & alone]
    return pack(field.fabric, by_nodes(field.fabric, paths), own_nodes)


def full_load(field: Field, rails_at_once: int | None = None) -> list[Paths]:
    """Every port sends and receives at once, across the spines where there are any."""
    paths = []
    for network in field.networks:
        joined, apart = field.leaves(network)
        paths += shift(joined, field.turn) if joined else []
        paths += [path for ports in apart for path in ring(ports, field.turn)]
    return bundles(paths, lambda path: path.source.rail // (rails_at_once or field.fabric.rails))


def load_rounds(field: Field, rails_at_once: int) -> list[Paths]:
    """A full load. Oversubscribed leaves set a part-filled one's pace in it, and then send only a few flows."""
    fabric, full = field.fabric, full_load(field, rails_at_once)
    ports = by_leaf(fabric, [port for network in field.networks for own in field.leaves(network)[0] for port in own])
    accepted = {leaf: accepted_gbps(fabric, leaf) for leaf in ports if leaf}
    most, carried = max(map(len, ports.values()), default=0), Counter[Way]()
    if not (part_filled := [leaf for leaf in accepted if len(ports[leaf]) < most]):
        return full
    for paths in full:
        for path, gbps in expected_gbps(fabric, paths).items():
            carried.update(dict.fromkeys(ways(fabric, path), gbps))
    small = {
        leaf
        for leaf in part_filled
        if min(carried[leaf, "up"], carried[leaf, "down"])
        < 0.99 * min(accepted[leaf], len(ports[leaf]) * fabric.port_gbps)
    }

    def senders(leaf: Leaf, own: list[Port]) -> list[Port]:
        share = accepted[leaf] / (len(ports[leaf]) * fabric.port_gbps)
        return own if leaf in small else own[: max(1, int(share * len(own)))]

    networks = [
        [port for leaf, own in leaves.items() if leaf in accepted for port in senders(leaf, own)]
        for leaves in (by_leaf(fabric, network) for network in field.networks)
        if not small.isdisjoint(leaves)
    ]
    trimmed = full_load(replace(field, networks=networks), rails_at_once)
    return full if trimmed == full else full + trimmed


def inside_leaves(field: Field) -> Field:
    """The ports that a load would send across the spines, kept to their own leaves."""
    networks = [
        [port for ports in field.leaves(network)[0] if len(ports) > 1 for port in ports] for network in field.networks
    ]
    return Field(field.fabric, networks, field.fabric.topology.leaves)


def loads_needed(field: Field) -> int:
    """How many full loads it takes to try the uplinks. A leaf with few ports leaves some idle, and hashes few flows."""
    flows = Counter(
        field.fabric.topology.leaf(port)
        for network in field.networks
        for ports in field.leaves(network)[0]
        for port in ports
    )
    needed = 1.0
    for leaf, count in flows.items():
        idle = 1 - count / leaf.uplinks if leaf and leaf.uplinks else 0
        needed = max(needed, _FEWEST_FLOWS / count, math.log(_MISS_CHANCE, idle**2) if idle > 0 else 1)
    return min(math.ceil(needed), _FEWEST_FLOWS)


def everything_at_once(known: Known, metric: str, *, filling_ports: bool, faulty: Collection[str]) -> Field:
    """Traffic keeps off uplinks that have a known fault, which would only be found again under another name.

    Oversubscribed uplinks leave the ports room to spare, so `filling_ports` then stays inside all the leaves.
    """
    found, design = field(known, metric, crowding=True), known.fabric.switching
    all_inside = filling_ports and design and design.oversubscription > 1
    avoided = {
        leaf
        for leaf in found.fabric.topology.leaves
        if any(part in faulty for part in (leaf.uplinks_name, *leaf.above))
    }
    apart, networks = set(found.cut_off), list[Sequence[Port]]()
    for network in found.networks:
        leaves = by_leaf(found.fabric, network)
        # A port that is alone on its leaf needs the spines, and somebody across them.
        if not (crossing := [ports[0] for ports in leaves.values() if len(ports) == 1]):
            apart |= {leaf for leaf in leaves if leaf and (all_inside or leaf in avoided)}
        elif all_inside:
            lenders = [leaf for leaf, ports in leaves.items() if len(ports) > 1 and leaf not in found.cut_off]
            if len(crossing) == 1 and lenders:
                lent = leaves[min(lenders, key=avoided.__contains__)]
                crossing += lent[-1:] if len(lent) > 2 else lent
            networks += [crossing, *([port for port in ports if port not in crossing] for ports in leaves.values())]
            continue
        networks.append(network)
    if names := [leaf.name for leaf in found.fabric.topology.leaves if leaf in avoided & apart]:
        reason = f"Step {known.step.number} keeps off the uplinks of {hostlist(names)}, which have a known fault."
        found = replace(found, left_out=[*found.left_out, rounds.untested(metric, reason)])
    return replace(found, networks=networks, cut_off=apart)


def idle_uplinks(fabric: Fabric) -> list[Result]:
    """The uplinks that a full load cannot fill, because too few ports can send across the spines."""
    paths = [path for together in full_load(Field.whole(fabric)) for path in together]
    flows = Counter(leaf for path in paths for leaf, way in ways(fabric, path) if way == "up")
    leaves: dict[tuple[int, int], list[str]] = {}
    for leaf in (leaf for leaf in fabric.topology.leaves if leaf.uplinks):
        if (idle := leaf.uplinks - math.ceil(flows[leaf] * fabric.port_gbps / leaf.uplink_gbps)) > 0:
            leaves.setdefault((idle, leaf.uplinks), []).append(leaf.name)
    return [
        rounds.untested(
            "idle uplinks",
            f"{idle} of {uplinks} uplinks of {hostlist(names)} cannot be loaded, as too few ports send across the "
            "spines. Up to that many could be missing unseen.",
        )
        for (idle, uplinks), names in leaves.items()
    ]


def many_to_one(field: Field, senders: int) -> list[Paths]:
    """Every port receives from several at once, inside its leaf where that has enough ports."""
    paths = []
    for network in field.networks:
        joined, apart = field.leaves(network)
        groups = [group for ports in apart for group in fan_in(ports, senders, field.turn)]
        for n, ports in enumerate(joined):
            # A leaf with fewer than three ports borrows senders from the next.
            others = [port for other in (*joined[n + 1 :], *joined[:n]) for port in other] if len(ports) < 3 else []
            circle = [*ports, *others[: max(0, 3 - len(ports))]]
            groups += [group for group in fan_in(circle, senders, field.turn) if group and group[0].target in ports]
        paths += [path for group in groups if len(group) > 1 for path in group]
    together = bundles(paths, lambda path: (path.target.node, path.target.rail))
    return pack(field.fabric, together, own_directions)


def one_rail_at_a_time(rounds: Iterable[Paths]) -> list[Paths]:
    """Host memory can seldom feed every rail."""
    return [rail for paths in rounds for rail in bundles(paths, lambda path: path.target.rail)]
