"""The cable schedule: where each cable should go, by the design or by an installer's file."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

from orchestrator.record.run import Facts
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port

_FACTS = ("scheduled to", "scheduled port", "scheduled serial", "unknown schedule column")
_UPLINK_FACTS = ("scheduled from", "scheduled from port", *_FACTS)
UPLINK_ROW = "schedule:uplink"


@dataclass(frozen=True)
class Wanted:
    """Where one cable should go. What is None was not stated, and is not judged."""

    switch: str
    """On a direct cable, the far `NODE:railN`."""
    port: str | None = None
    serial: str | None = None
    unknown_column: str | None = None
    """The title of a column that was not understood, and may hold the port or the serial that the row lacks."""

    def facts(self) -> dict[str, str]:
        return {name: value for name, value in zip(_FACTS, astuple(self), strict=True) if value}


Schedule = Mapping[Port, Wanted]
"""By `plug`."""


@dataclass(frozen=True)
class WantedUplink:
    """An installer's row for a cable between two switches. It may have either end first."""

    lower: str
    lower_port: str
    upper: str
    upper_port: str | None = None
    serial: str | None = None
    unknown_column: str | None = None
    """The title of one that may hold its missing port."""

    def turned(self) -> "WantedUplink":
        ends = self.upper, self.upper_port or "", self.lower, self.lower_port or None
        return WantedUplink(*ends, self.serial, self.unknown_column)

    def __str__(self) -> str:
        ends = (self.lower, self.lower_port), (self.upper, self.upper_port)
        return " to ".join(f"{name or '?'} port {port or '?'}" for name, port in ends)

    def facts(self) -> dict[str, str]:
        return {name: value for name, value in zip(_UPLINK_FACTS, astuple(self), strict=True) if value}


UplinkSchedule = tuple[WantedUplink, ...]


def recalled_uplinks(facts: Facts) -> UplinkSchedule:
    rows = ([own.get(name) for name in _UPLINK_FACTS] for part, own in facts.items() if part.startswith(UPLINK_ROW))
    return tuple(WantedUplink(lower or "", port or "", upper or "", *rest) for lower, port, upper, *rest in rows)


def partner(fabric: Fabric, port: Port) -> Port:
    """The far end of a cable that joins two nodes."""
    far = fabric.topology.far_end(port)
    assert far, "it is not on a switch"
    return far


def cage_name(fabric: Fabric, port: Port) -> str:
    return f"rail{port.rail}" if fabric.halves else port.rail_name


def designed(fabric: Fabric) -> Schedule:
    """A design says which leaf. Unless it states the port, the installer chooses that."""
    topology = fabric.topology
    plugs = (port for leaf in topology.leaves for port in leaf.ports if topology.plug(port) is port)
    return {port: Wanted((end := topology.link(port).ends[1]).device, end.label) for port in plugs}


def is_named(fabric: Fabric, schedule: Schedule) -> bool:
    """Whether its switches have the names that they give themselves, instead of those that railcheck made up."""
    if fabric.switching and fabric.switching.leaf_names:
        return True
    return not {wanted.switch for wanted in schedule.values()} <= {leaf.name for leaf in fabric.topology.leaves}


def recalled(fabric: Fabric, facts: Facts) -> Schedule | None:
    """The installer's schedule as a run kept it, if that covers this fabric."""
    kept = {port: [facts.get(port.name, {}).get(name) for name in _FACTS] for port in fabric.topology.plugs}
    schedule = {port: Wanted(switch, *rest) for port, (switch, *rest) in kept.items() if switch}
    return schedule if len(schedule) == len(kept) else None
