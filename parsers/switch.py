"""What a switch says of itself, in one shape for every operating system. None is what it did not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Topic = Literal[
    "version",
    "hostname",
    "model",
    "neighbors",
    "counters",
    "flaps",
    "pauses",
    "ecn",
    "fec",
    "roce",
    "transceivers",
    "ber",
    "bgp",
]


@dataclass(frozen=True)
class Neighbor:
    """The far end of a cable, by LLDP or InfiniBand discovery."""

    device: str
    """The name that it gives itself. An InfiniBand adapter's may say nothing of its host."""
    port: str
    id: str | None = None
    """A MAC address or a port GUID, in lower-case hex digits alone."""
    is_switch: bool | None = None


@dataclass(frozen=True)
class PortCounters:
    """Totals since whenever the switch last cleared them."""

    rx_bytes: int | None = None
    tx_bytes: int | None = None
    errors: Mapping[str, int] = field(default_factory=dict)
    """Damage that arrived and that FEC did not repair, by the switch's name for each counter."""
    discards: int | None = None
    link_changes: int | None = None
    rx_pauses: int | None = None
    tx_pauses: int | None = None
    ecn_marks: int | None = None
    waits: int | None = None
    """InfiniBand's PortXmitWait: ticks in which it had data to send and no credit. It stops when it is full."""
    saturated: frozenset[str] = frozenset()
    """The counters that have stopped at their largest value, and so can show nothing new."""


@dataclass(frozen=True)
class Transceiver:
    serial: str | None = None
    temperature_c: float | None = None
    rx_power_dbm: tuple[float, ...] = ()
    """Of each lane. A copper cable has none."""
    rx_low_alarm_dbm: float | None = None
    high_alarm_c: float | None = None


@dataclass(frozen=True)
class Roce:
    lossless: bool | None = None
    pfc_priorities: frozenset[int] | None = None
    trusts_dscp: bool | None = None
    ecn: bool | None = None


@dataclass(frozen=True)
class SwitchPort:
    name: str
    """As the switch calls it: swp1s0, Ethernet1/1, or an InfiniBand port's number."""
    up: bool
    enabled: bool | None = None
    speed_gbps: float | None = None
    lanes: int | None = None
    mtu: int | None = None
    fec: str | None = None
    neighbor: Neighbor | None = None
    counters: PortCounters = field(default_factory=PortCounters)
    transceiver: Transceiver | None = None
    raw_ber: float | None = None
    effective_ber: float | None = None
    roce: Roce | None = None
    """Where it is set port by port."""
    alias: str | None = None
    """SONiC's other name for it, which is the one that its neighbour hears."""


@dataclass(frozen=True)
class BgpSession:
    peer: str
    """An address, or the port of an unnumbered session."""
    state: str
    drops: int | None = None
    port: str | None = None
    """The port of an unnumbered session."""

    @property
    def established(self) -> bool:
        return self.state.lower() == "established"


@dataclass(frozen=True)
class Switch:
    name: str
    ports: tuple[SwitchPort, ...]
    """Its front-panel ports, in their natural order."""
    id: str | None = None
    """An InfiniBand switch's GUID."""
    version: str | None = None
    model: str | None = None
    serial: str | None = None
    roce: Roce | None = None
    bgp: tuple[BgpSession, ...] | None = None
    hostname: str | None = None
    unread: Mapping[Topic, str] = field(default_factory=dict)
    """What could not be read, and why."""

    def port(self, name: str) -> SwitchPort | None:
        """By its name or its alias."""
        return next((port for port in self.ports if name in (port.name, port.alias)), None)
