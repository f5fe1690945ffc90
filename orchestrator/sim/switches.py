"""The simulated switches, the cables between them, and what they do to the traffic that crosses them.

A leaf's working uplinks are one pool. Each flow also takes one of them at each end, and is slow if either is.
"""

from __future__ import annotations

import random
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, KeysView
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.sim.state import Stateful
from orchestrator.topology.model import Leaf, Topology
from orchestrator.topology.parts import Part

# Up to so many queue pairs, a flow that collides loses the whole of a switch's `collision_loss`.
_FEW_QUEUE_PAIRS = 8
_COLLIDING_SHARE = 0.4
JUMBO_MTU = 9216
_ANY_SIZE = 65535

Direction = Literal["up", "down"]


@dataclass(eq=False, repr=False)
class SimEnd:
    """A switch's port that has an uplink in it."""

    switch: Switch
    number: int
    mtu: int = JUMBO_MTU
    fec: str = "rs"
    signal: str = "clean"
    """Of what it receives: clean, dirty, or marginal where FEC still repairs it."""
    counts: Counter[str] = field(default_factory=Counter)
    """tx_bytes and ecn_marks."""


@dataclass(eq=False, repr=False)
class SimUplink:
    """A cable from a switch to one of the tier above."""

    part: Part
    lower: SimEnd
    upper: SimEnd
    design_gbps: float
    speed_gbps: float
    serial: str
    width: int = 4
    plugged: bool = True
    routed: bool = True
    """False while its BGP session is down."""
    flapping: bool = False
    link_downs: int = 0
    share: float = 1.0
    """What is left of its rate, for a reason that no state shows. At 0, routing goes round it."""

    @property
    def spine(self) -> str:
        return self.upper.switch.name

    @property
    def up(self) -> bool:
        return self.plugged and self.lower.fec == self.upper.fec

    @property
    def left(self) -> float:
        """The share of the design's rate that it carries."""
        return self.share * self.speed_gbps / self.design_gbps if self.routed and self.up else 0

    @property
    def mtu(self) -> int:
        return min(self.lower.mtu, self.upper.mtu)

    def sender(self, direction: Direction) -> SimEnd:
        return self.lower if direction == "up" else self.upper


@dataclass
class SwitchRoce:
    lossless: bool = True
    pfc: frozenset[int] = frozenset({3})
    trusts_dscp: bool = True
    ecn: bool = True


@dataclass(eq=False, repr=False)
class Switch(Stateful):
    design: Leaf
    """A spine's has only its name."""
    share: float = 1.0
    """What is left of the rate of everything that crosses it."""
    collision_loss: float = 0.0
    """What a flow loses when a poor hash puts it on an uplink that another is using."""
    powered: bool = True
    managed: bool = True
    """It answers logins, or management packets in band."""
    roce: SwitchRoce = field(default_factory=SwitchRoce)
    uplinks: list[SimUplink] = field(default_factory=list)
    downlinks: list[SimUplink] = field(default_factory=list)
    """The uplinks of the switches below it."""
    working: list[SimUplink] = field(default_factory=list)
    """The uplinks that routing uses."""
    _by_spine: dict[Switch, list[SimUplink]] = field(default_factory=dict)
    uneven: bool = False
    """It matters which uplink a flow takes."""
    _rng: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self._rng = random.Random(self.name)

    @property
    def name(self) -> str:
        return self.design.name

    @property
    def pool_gbps(self) -> float:
        return len(self.working) * self.design.uplink_gbps

    @property
    def above(self) -> KeysView[Switch]:
        return self._by_spine.keys()

    def reroute(self) -> None:
        """After a change to its uplinks."""
        self.working, self._by_spine = [uplink for uplink in self.uplinks if uplink.left], {}
        for uplink in self.working:
            self._by_spine.setdefault(uplink.upper.switch, []).append(uplink)
        self.uneven = any(uplink.left < 1 for uplink in self.working)

    def draw_collision(self, queue_pairs: int) -> float:
        """The share that is left to the next flow whenever it is not alone. More queue pairs spread better."""
        unlucky = self.collision_loss and self._rng.random() < _COLLIDING_SHARE
        return 1 - self.collision_loss * min(1, _FEW_QUEUE_PAIRS / queue_pairs) if unlucky else 1.0

    def hashed(self, uplinks: list[SimUplink]) -> list[SimUplink]:
        """In the order in which a new flow tries them."""
        first = self._rng.randrange(len(uplinks))
        return uplinks[first:] + uplinks[:first]

    def uplinks_to(self, spine: Switch) -> list[SimUplink]:
        return self._by_spine.get(spine, [])


def wire(topology: Topology, designed: Topology) -> dict[str, Switch]:
    """Every switch by name, leaves first. Those of nodes that a run leaves out are there all the same."""
    leaves = {leaf.name: leaf for leaf in (*designed.leaves, *topology.leaves)}
    switches = {name: Switch(leaf) for name, leaf in leaves.items()}
    for number, link in enumerate(designed.uplinks()):
        for end in link.ends:
            if end.device not in switches:
                switches[end.device] = Switch(Leaf(end.device, (), 0))
        lower, upper = (SimEnd(switches[end.device], end.number or 0) for end in link.ends)
        gbps = lower.switch.design.uplink_gbps or designed.leaves[0].uplink_gbps
        cable = SimUplink(link.part, lower, upper, gbps, gbps, f"MT2541{number:06X}")
        lower.switch.uplinks.append(cable)
        upper.switch.downlinks.append(cable)
    for switch in switches.values():
        switch.reroute()
    return switches


def swap_upper_plugs(one: SimUplink, other: SimUplink) -> None:
    for cable, rival in ((one, other), (other, one)):
        cable.upper.switch.downlinks.remove(cable)
        rival.upper.switch.downlinks.append(cable)
    one.upper, other.upper = other.upper, one.upper


Hop = tuple[SimUplink, Direction]


def route(source: Switch, target: Switch, flows: Callable[[Hop], int]) -> list[Hop]:
    """The cables that a new flow takes: the least busy two that meet in one switch, or else that lead on upwards."""
    if not (source.working and target.working):
        return []
    ways: list[tuple[Switch, Direction]] = [(source, "up"), (target, "down")]
    (near, out), (far, back) = ways[::-1] if target.uneven and not source.uneven else ways
    best: tuple[tuple[int, int], list[Hop]] | None = None
    onward: dict[Switch, Hop] = {}
    for cable in near.hashed(near.working):
        spine = cable.upper.switch
        if spine not in onward:
            if not (reaching := far.uplinks_to(spine)):
                continue
            onward[spine] = _least_busy(((each, back) for each in far.hashed(reaching)), flows)
        busy = flows((cable, out)), flows(onward[spine])
        if best is None or busy < best[0]:
            best = busy, [(cable, out), onward[spine]]
        if busy == (0, 0):
            break
    if best:
        return best[1]
    up, down = (_least_busy(((each, way) for each in own.hashed(own.working)), flows) for own, way in ways)
    return [up, down, *route(up[0].upper.switch, down[0].upper.switch, flows)]


def _least_busy(hops: Iterable[Hop], flows: Callable[[Hop], int]) -> Hop:
    busy = []
    for hop in hops:
        if not flows(hop):
            return hop
        busy.append(hop)
    return min(busy, key=flows)


def crossing_gbps(switch: Switch) -> float:
    """What its uplinks really carry between them, each way."""
    return sum(uplink.left for uplink in switch.working) * switch.design.uplink_gbps


def hops(source: Switch | None, target: Switch | None) -> int:
    """How many switches a packet crosses."""
    if source is None or target is None or source is target:
        return int(source is not None)
    return 3 if source.design.pod is target.design.pod else 5


def _meet(one: Switch, other: Switch) -> bool:
    """In some switch above them. No route goes down and then up again."""
    own, theirs = one.above, other.above
    return not own.isdisjoint(theirs) or any(not a.above.isdisjoint(b.above) for a in own for b in theirs)


def largest_packet(source: Switch | None, target: Switch | None, pair: str) -> int:
    """What gets from a port on one of these switches to a port on the other. A pair keeps to its hash."""
    if source is None or target is None:
        return _ANY_SIZE
    if not (source.share and target.share and (source is target or _meet(source, target))):
        return 0
    if source is target:
        return _ANY_SIZE
    hashed = zlib.crc32(pair.encode())
    return min(each.working[hashed % len(each.working)].mtu for each in (source, target))
