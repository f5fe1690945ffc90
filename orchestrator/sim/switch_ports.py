"""A switch's ports as its own tools would find them now: those to nodes, and those to other switches."""

from dataclasses import dataclass
from typing import Any

from orchestrator.sim import counters
from orchestrator.sim.ports import RailPort
from orchestrator.sim.switches import JUMBO_MTU, SimEnd, SimUplink, Switch
from orchestrator.sim.world import World

EARLIER_BYTES = 7_340_032
"""Routing and LLDP have been talking since the switch started, and go on at `CHATTER_BYTES_PER_S`."""
CHATTER_BYTES_PER_S = 60
BYTES_PER_PAUSE = 10**10
BYTES_PER_ECN_MARK = 10**8
"""A healthy lossless fabric pauses and marks under load."""
DIRTY_EFFECTIVE_BER = 2e-10
LIGHT_DBM = {"clean": 1.2, "marginal": -4.8, "dirty": -5.9}
NO_LIGHT_DBM = -40.0
LOW_ALARM_DBM = -8.9
HIGH_ALARM_C = 80.0


@dataclass
class SwitchSide:
    """Of a node's port: what its leaf receives from it."""

    signal: str = "clean"


@dataclass(frozen=True, kw_only=True)
class PortState:
    number: int
    up: bool
    speed_gbps: float
    """What it trained at, or would."""
    width: int
    mtu: int
    fec: str
    far: RailPort | SimEnd
    """Where its cable leads. A tool sees that only while the link is up."""
    serial: str
    temperature_c: float
    rx_power_dbm: float
    raw_ber: float
    effective_ber: float
    damaged_frames: int
    link_downs: int
    rx_bytes: int
    tx_bytes: int
    pauses: int
    """As many were sent as received."""
    ecn_marks: int
    waits: int = 0
    """For credits, behind a slow cable further on."""
    discards: int = 0
    bgp_established: bool | None = None
    """None where it has no session."""


def ports(world: World, switch: Switch) -> list[PortState]:
    """Those that the design cables, by number."""
    plugs = (port for host in world.hosts.values() for port in host.ports if port.switch is switch)
    found = [_to_node(world, port) for port in plugs if port is port.halves[0]]
    for cable in (*switch.uplinks, *switch.downlinks):
        world.traffic.settle_port(cable)
        ends = (cable.lower, cable.upper) if cable.lower.switch is switch else (cable.upper, cable.lower)
        found.append(_to_switch(world, cable, *ends))
    return sorted(found, key=lambda port: port.number)


def _to_node(world: World, port: RailPort) -> PortState:
    at_cage = counters.ethtool_statistics(world, port, "bytes_phy")
    signal = port.state(SwitchSide).signal
    return PortState(
        number=port.switch_port,
        up=port.carrier,
        speed_gbps=port.speed_gbps,
        width=port.width,
        mtu=min(JUMBO_MTU, port.path_mtu),
        fec="rs",
        far=port,
        serial=port.transceiver.serial,
        link_downs=counters.link_downs(world, port),
        **_signal(world, signal, up=port.carrier),
        **_traffic(world, at_cage["tx_bytes_phy"], at_cage["rx_bytes_phy"], up=port.carrier),
    )


def _to_switch(world: World, cable: SimUplink, near: SimEnd, far: SimEnd) -> PortState:
    flaps = int(world.clock.now_s / counters.FLAP_PERIOD_S) * cable.flapping
    traffic = _traffic(world, far.counts["tx_bytes"], near.counts["tx_bytes"], up=cable.up)
    return PortState(
        number=near.number,
        up=cable.up,
        speed_gbps=cable.speed_gbps,
        width=cable.width,
        mtu=near.mtu,
        fec=near.fec,
        far=far,
        serial=cable.serial,
        link_downs=counters.BRING_UP_FLAPS + cable.link_downs + flaps,
        waits=near.counts["waits"],
        bgp_established=None if world.fabric.infiniband else cable.up and cable.routed,
        **_signal(world, near.signal, up=cable.up, lit=cable.plugged),
        **traffic | {"ecn_marks": traffic["ecn_marks"] + near.counts["ecn_marks"]},
    )


def _signal(world: World, signal: str, *, up: bool, lit: bool = False) -> dict[str, Any]:
    dirty = up and signal == "dirty"
    return {
        "temperature_c": 51.0,
        "rx_power_dbm": LIGHT_DBM[signal] if up or lit else NO_LIGHT_DBM,
        "raw_ber": up * (counters.HEALTHY_RAW_BER if signal == "clean" else counters.DIRTY_RAW_BER),
        "effective_ber": dirty * DIRTY_EFFECTIVE_BER,
        "damaged_frames": dirty * int(world.clock.now_s * counters.DIRTY_FRAMES_PER_S + 1),
    }


def _traffic(world: World, rx_bytes: int, tx_bytes: int, *, up: bool) -> dict[str, Any]:
    chatter_bytes = EARLIER_BYTES + up * int(world.clock.now_s * CHATTER_BYTES_PER_S)
    return {
        "rx_bytes": rx_bytes + chatter_bytes,
        "tx_bytes": tx_bytes + chatter_bytes,
        "pauses": rx_bytes // BYTES_PER_PAUSE,
        "ecn_marks": tx_bytes // BYTES_PER_ECN_MARK,
    }
