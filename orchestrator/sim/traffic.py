"""RDMA flows, and how they share the links and ceilings that they cross."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.sim.clock import Clock
from orchestrator.sim.model import Gpu, RailPort

WIRE_OVERHEAD_BYTES = 82
"""Per RoCE v2 packet: preamble, gap, Ethernet, FCS, IPv4, UDP, BTH and ICRC."""
COUNTED_OVERHEAD_BYTES = 62
"""The same without preamble and gap, which no counter sees."""

ACS_REDIRECT_SHARE = 0.4
OTHER_SOCKET_SHARE = 0.5
OTHER_SWITCH_SHARE = 0.75


@dataclass(frozen=True)
class Endpoint:
    """A port, and the memory behind it."""

    port: RailPort
    gpu: Gpu | None = None
    data_direct: bool = False

    def ceilings_gbps(self, direction: str, payload_share: float) -> dict[Hashable, float]:
        port, hardware = self.port, self.port.host.hardware
        ceilings: dict[Hashable, float] = {
            (port, direction): port.speed_gbps * payload_share,
            (port.function, direction): port.function.payload_gbps,
        }
        if self.gpu:
            ceilings[self.gpu, direction] = self.gpu.function.payload_gbps
        if not self.gpu or (hardware.data_direct and not self.data_direct):
            ceilings[port.host, direction] = hardware.host_memory_gbps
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
        return 1.0 if self.port.host.hardware.data_direct or nic.domain == gpu.domain else OTHER_SWITCH_SHARE


@dataclass(eq=False)
class Flow:
    source: Endpoint
    sink: Endpoint
    packet_bytes: int
    tos: int = 0
    demand_gbps: float = float("inf")
    rate_gbps: float = 0.0
    moved_bytes: float = 0.0
    settled_s: float = 0.0
    ceilings_gbps: dict[Hashable, float] = field(init=False)

    def __post_init__(self) -> None:
        share = self.packet_bytes / (self.packet_bytes + WIRE_OVERHEAD_BYTES)
        self.ceilings_gbps = self.source.ceilings_gbps("tx", share) | self.sink.ceilings_gbps("rx", share)

    @property
    def share(self) -> float:
        return self.source.port.send_share * min(self.source.peer_to_peer_share, self.sink.peer_to_peer_share)

    def count(self, payload_bytes: float) -> None:
        """Move both ports' counters."""
        packets = round(payload_bytes / self.packet_bytes)
        wire_bytes = packets * (self.packet_bytes + COUNTED_OVERHEAD_BYTES)
        for port, direction in ((self.source.port, "tx"), (self.sink.port, "rx")):
            priority = self.tos >> 5 if port.trust == "dscp" else 0
            for name in ("rdma", f"prio{priority}"):
                port.counts[f"{direction}_{name}_packets"] += packets
                port.counts[f"{direction}_{name}_bytes"] += wire_bytes


class Traffic:
    """Each ceiling is split evenly among its flows, and a flow runs at its smallest part."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._users: defaultdict[Hashable, list[Flow]] = defaultdict(list)

    @contextmanager
    def carrying(self, flows: Sequence[Flow]) -> Iterator[None]:
        ceilings = [(ceiling, flow) for flow in flows for ceiling in flow.ceilings_gbps]
        for ceiling, flow in ceilings:
            self._users[ceiling].append(flow)
        self._share_again(flows)
        try:
            yield
        finally:
            for ceiling, flow in ceilings:
                self._users[ceiling].remove(flow)
            for flow in flows:
                self.settle(flow)
            self._share_again(flows)

    def settle(self, flow: Flow) -> float:
        """Account for a flow up to now, and return all the payload that it has moved."""
        now_s = self._clock.catch_up()
        if payload_bytes := flow.rate_gbps * 1e9 / 8 * (now_s - flow.settled_s):
            flow.count(payload_bytes)
            flow.moved_bytes += payload_bytes
        flow.settled_s = now_s
        return flow.moved_bytes

    def settle_port(self, port: RailPort) -> None:
        for flow in (*self._users[port, "tx"], *self._users[port, "rx"]):
            self.settle(flow)

    def _share_again(self, changed: Sequence[Flow]) -> None:
        ceilings = dict.fromkeys(ceiling for flow in changed for ceiling in flow.ceilings_gbps)
        for flow in dict.fromkeys(flow for ceiling in ceilings for flow in self._users[ceiling]):
            self.settle(flow)
            part_gbps = min(gbps / len(self._users[ceiling]) for ceiling, gbps in flow.ceilings_gbps.items())
            flow.rate_gbps = min(part_gbps * flow.share, flow.demand_gbps)
