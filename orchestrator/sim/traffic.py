"""RDMA flows, and how they share the links and ceilings that they cross."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from orchestrator.sim.clock import ModelClock
from orchestrator.sim.hosts import SimGpu
from orchestrator.sim.ports import RailPort
from orchestrator.sim.switches import Hop, SimUplink, Switch, route

WIRE_OVERHEAD_BYTES = 82
"""Per RoCE v2 packet: preamble, gap, Ethernet, FCS, IPv4, UDP, BTH and ICRC."""
INFINIBAND_OVERHEAD_BYTES = 26
COUNTED_OVERHEAD_BYTES = 62
"""For RoCE, without preamble and gap, which no counter sees."""

ACS_REDIRECT_SHARE = 0.4
OTHER_SOCKET_SHARE = 0.5
OTHER_SWITCH_SHARE = 0.75
_MARKED_SHARE = 0.02
_INSTANT_S = 1e-7


class FlowEnd(NamedTuple):
    """A port, and the memory behind it."""

    port: RailPort
    gpu: SimGpu | None = None
    data_direct: bool = False

    def ceilings_gbps(self, direction: str, payload_share: float) -> dict[Hashable, float]:
        port, machine = self.port, self.port.host.machine
        ceilings: dict[Hashable, float] = {
            (port, direction): port.speed_gbps * payload_share,
            (port.function, direction): port.function.payload_gbps,
        }
        if len(port.halves) > 1:
            ceilings[port.halves[0], "cage", direction] = ceilings[port, direction]
        if self.gpu and (self.data_direct or not machine.c2c_gbytes_s):
            ceilings[self.gpu, direction] = self.gpu.function.payload_gbps
        if self.gpu and self.gpu.clock_share < 1:
            ceilings[self.gpu, port, direction] = ceilings[port, direction] * self.gpu.clock_share
        if not self.gpu or (machine.data_direct and not self.data_direct):
            ceilings[port.host, direction] = machine.host_memory_gbps
        return ceilings

    @property
    def peer_to_peer_share(self) -> float:
        """What is left of the rate after the way from NIC to GPU."""
        if not self.gpu:
            return 1.0
        nic, gpu = self.port.function, self.gpu.function
        if gpu.redirected:
            return ACS_REDIRECT_SHARE
        if nic.numa_node != gpu.numa_node:
            return OTHER_SOCKET_SHARE
        return 1.0 if self.port.host.machine.c2c_gbytes_s or nic.shares_switch(gpu) else OTHER_SWITCH_SHARE


@dataclass
class Congestion:
    """A port's, or a switch's for all its ports."""

    loss: float = 0.0
    """What each of several flows into one port loses, where they are not in a lossless class."""


Users = Mapping[Hashable, Sized]


@dataclass(eq=False, kw_only=True)
class SharedLoad:
    """Anything that takes its part of some ceilings."""

    ceilings_gbps: dict[Hashable, float] = field(default_factory=dict)
    rate_gbps: float = 0.0
    moved_bytes: float = 0.0
    settled_s: float = 0.0

    def start(self, users: Users) -> None:
        """Choose a way, given what else is being carried."""

    def possible_gbps(self, users: Users) -> float:
        return min([gbps / len(users[ceiling]) for ceiling, gbps in self.ceilings_gbps.items()])

    def count(self, payload_bytes: float) -> None:
        """Move the counters that see it."""

    def advance(self, now_s: float) -> None:
        if payload_bytes := self.rate_gbps * 1e9 / 8 * (now_s - self.settled_s):
            self.count(payload_bytes)
            self.moved_bytes += payload_bytes
        self.settled_s = now_s


@dataclass(eq=False)
class RdmaFlow(SharedLoad):
    """RDMA from one port to another."""

    source: FlowEnd
    sink: FlowEnd
    packet_bytes: int
    tos: int = 0
    demand_gbps: float = float("inf")
    queue_pairs: int = 1
    service_level: int = 0

    def __post_init__(self) -> None:
        out, into = self.source.port, self.sink.port
        overhead_bytes = INFINIBAND_OVERHEAD_BYTES if out.infiniband else WIRE_OVERHEAD_BYTES + out.more_header_bytes
        self._payload_share = self.packet_bytes / (self.packet_bytes + overhead_bytes)
        self.ceilings_gbps = self.source.ceilings_gbps("tx", self._payload_share)
        self.ceilings_gbps |= self.sink.ceilings_gbps("rx", self._payload_share)
        self._share = min(self.source.peer_to_peer_share, self.sink.peer_to_peer_share)
        self._uplink_share = 1.0
        # What is left of its rate while another flow uses the same ceiling.
        self._crowded_shares: dict[Hashable, float] = {}
        self._hops: list[Hop] = []
        self._ways: tuple[tuple[Switch, str], ...] = ()
        if not (out.switch and into.switch):
            return
        self._share *= min(out.switch.share, into.switch.share)
        if loss := max(into.state(Congestion).loss, into.switch.state(Congestion).loss):
            self._crowded_shares[into, "rx"] = 1 - loss
        if out.switch is not into.switch:
            self._ways = ((out.switch, "up"), (into.switch, "down"))
            self.ceilings_gbps |= dict.fromkeys(self._ways, float("inf"))
            self._crowded_shares |= {way: way[0].draw_collision(self.queue_pairs) for way in self._ways}
        if out.switch.design.pod is not into.switch.design.pod:
            pods = ((switch.design.pod, way) for switch, way in self._ways)
            self.ceilings_gbps |= {(pod, way): pod.capacity_gbps * self._payload_share for pod, way in pods if pod}

    def start(self, users: Users) -> None:
        if self._ways:
            self._hops = route(self._ways[0][0], self._ways[1][0], lambda hop: len(users.get(hop, ())))
            self.ceilings_gbps |= dict.fromkeys(self._hops, float("inf"))
            self._uplink_share = min((cable.left for cable, _ in self._hops), default=1.0)

    def possible_gbps(self, users: Users) -> float:
        out = self.source.port
        if not (out.carrier and self.sink.port.carrier):
            return 0.0
        pools_gbps = [way[0].pool_gbps * self._payload_share / len(users[way]) for way in self._ways]
        # A slow port loses nothing while the uplinks hold it lower still.
        rate_gbps = min([super().possible_gbps(users) * out.send_share, *pools_gbps]) * self._share * self._uplink_share
        for ceiling, share in self._crowded_shares.items():
            rate_gbps *= share if len(users[ceiling]) > 1 else 1
        return min(rate_gbps, self.demand_gbps)

    def count(self, payload_bytes: float) -> None:
        """Move the counters of both ports, and of the uplinks between them."""
        packets = round(payload_bytes / self.packet_bytes)
        wire_bytes = packets * (self.packet_bytes + COUNTED_OVERHEAD_BYTES)
        for port, direction in ((self.source.port, "tx"), (self.sink.port, "rx")):
            counts, tagged = port.counts, self.service_level & 7 if port.vlan else 0
            for packets_name, bytes_name in _counter_names(
                direction, self.tos >> 5 if port.trust == "dscp" else tagged
            ):
                counts[packets_name] += packets
                counts[bytes_name] += wire_bytes
        for cable, way in self._hops:
            counts = cable.sender(way).counts
            counts["tx_bytes"] += wire_bytes
            # The queue builds where the flow is held back, and that is where packets are marked.
            if self._uplink_share < 1 and cable.left == self._uplink_share:
                counts["ecn_marks"] += round(packets * _MARKED_SHARE)
            # Without credits from the spine, the leaf before it waits.
            if way == "up" and any(each.left == self._uplink_share < 1 for each, on in self._hops if on == "down"):
                counts["waits"] += round(packets * _MARKED_SHARE)


@cache
def _counter_names(direction: str, priority: int) -> list[tuple[str, str]]:
    return [(f"{direction}_{name}_packets", f"{direction}_{name}_bytes") for name in ("rdma", f"prio{priority}")]


class Traffic:
    """Each ceiling is split evenly among its loads, and a load runs at its smallest part."""

    def __init__(self, clock: ModelClock) -> None:
        self._clock = clock
        self._users: defaultdict[Hashable, dict[SharedLoad, None]] = defaultdict(dict)
        self._changed: dict[Hashable, object] = {}
        """The ceilings whose loads have had wrong rates since `_changed_s`."""
        self._changed_s = 0.0

    @contextmanager
    def carrying(self, loads: Sequence[SharedLoad], *, lazily: bool = False) -> Iterator[None]:
        """`lazily` leaves the rates unset until time moves on, since a round starts hundreds in one instant."""
        self._clock.catch_up()
        for load in loads:
            load.start(self._users)
            self._note(load.ceilings_gbps)
            for ceiling in load.ceilings_gbps:
                self._users[ceiling][load] = None
        if not lazily:
            self._share_again()
        try:
            yield
        finally:
            now_s = self._clock.catch_up()
            for load in loads:
                load.advance(now_s)
                self._note(load.ceilings_gbps)
                for ceiling in load.ceilings_gbps:
                    del self._users[ceiling][load]

    def refresh(self, part: RailPort | Switch) -> None:
        """A port's carrier or `send_share` has just changed, or a switch's uplinks. Safe in a timer of the clock."""
        self._note({(part, direction): None for direction in ("tx", "rx", "up", "down")})

    def settle(self, load: SharedLoad) -> float:
        """Account for a load up to now, and return all the payload that it has moved."""
        load.advance(self._clock.catch_up())
        return load.moved_bytes

    def settle_port(self, port: RailPort | SimUplink) -> None:
        for direction in ("tx", "rx") if isinstance(port, RailPort) else ("up", "down"):
            for load in self._users.get((port, direction), ()):
                self.settle(load)

    def _note(self, ceilings: Mapping[Hashable, object]) -> None:
        """Their loads get new rates as soon as time moves on, before anything later can change the model."""
        if not self._changed:
            self._changed_s = self._clock.now_s
            self._clock.after(_INSTANT_S, self._share_again)
        self._changed.update(ceilings)

    def _share_again(self) -> None:
        for load in {load: None for ceiling in self._changed for load in self._users[ceiling]}:
            load.advance(self._changed_s)
            load.rate_gbps = load.possible_gbps(self._users)
        self._changed = {}
