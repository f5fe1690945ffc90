"""What a fault is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from orchestrator.sim.built import Built
from orchestrator.sim.hosts import Host, SimGpu
from orchestrator.sim.ports import RailPort
from orchestrator.sim.switches import SimUplink, Switch
from orchestrator.sim.world import World

PartForm = Literal["NODE", "NODE:railN", "NODE:gpuN", "SWITCH", "SWITCH:uplinks", "SWITCH:uplinkN", "SPINE"]
NODE: tuple[PartForm, ...] = ("NODE",)
PORT: tuple[PartForm, ...] = ("NODE:railN", "NODE")
GPU: tuple[PartForm, ...] = ("NODE:gpuN", "NODE")
PATH: tuple[PartForm, ...] = (*PORT, "SWITCH")
UPLINK: tuple[PartForm, ...] = ("SWITCH:uplinkN",)


class FaultError(ValueError):
    """A fault that is misspelt, or that this fabric cannot have."""


@dataclass(frozen=True)
class Fault:
    """One fault in one place."""

    kind: str
    part: str
    node: str | None
    rail: int | None = None
    gpu: int | None = None
    value: str | None = None
    plane: int | None = None
    switch: str | None = None
    """A leaf or a spine, in place of a node."""
    uplink: int | None = None

    @property
    def on_uplinks(self) -> bool:
        return self.part == f"{self.switch}:uplinks"

    def __str__(self) -> str:
        return f"{self.kind}@{self.part}" + (f"={self.value}" if self.value else "")


@dataclass(frozen=True)
class Site:
    """The pieces of one node that a fault touches."""

    world: World
    host: Host
    ports: list[RailPort]
    gpus: list[SimGpu]
    value: str | None
    whole: bool = False
    """The fault names the node itself."""

    def set_ports(self, **state: object) -> None:
        for port in self.ports:
            vars(port).update(state)

    def set_cables(self, **state: object) -> None:
        """What befalls a cable befalls both halves behind it."""
        for half in (half for port in self.ports for half in port.halves):
            vars(half).update(state)


@dataclass(frozen=True)
class SwitchSite:
    """The pieces of one switch that a fault touches."""

    world: World
    switch: Switch
    uplinks: list[SimUplink] | None
    """For a spine, all its cables. None where the fault is in a leaf itself."""
    value: str | None
    form: PartForm

    def set_cables(self, **state: object) -> None:
        for cable in self.uplinks or ():
            vars(cable).update(state)

    def set_own_ends(self, **state: object) -> None:
        for end in (end for cable in self.uplinks or () for end in (cable.lower, cable.upper)):
            if end.switch is self.switch:
                vars(end).update(state)


Check = Callable[[Fault, Built], object]
"""Raises FaultError for a value or a fabric that does not suit."""


@dataclass(frozen=True)
class FaultType:
    example: str
    parts: tuple[PartForm, ...]
    description: str
    checks: tuple[Check, ...]
    value: str | None
    """What may follow `=`, in words. None where nothing may."""
    apply: Callable[[Site], None]
    in_switch: Callable[[SwitchSite], None] | None
    """Without it, a fault in a switch is that fault on each of its ports."""
    on_uplink: Callable[[SwitchSite], None] | None = None
    """For a kind that is otherwise a fault of nodes' cables."""

    @property
    def id(self) -> str:
        return self.example.partition("@")[0]


def simulates(
    example: str,
    parts: tuple[PartForm, ...],
    *checks: Check,
    value: str | None = None,
    in_switch: Callable[[SwitchSite], None] | None = None,
    on_uplink: Callable[[SwitchSite], None] | None = None,
) -> Callable[[Callable[[Site], None]], FaultType]:
    """Make a function the kind of fault that the example names. Its docstring is the entry in the manual."""
    return lambda apply: FaultType(example, parts, apply.__doc__ or "", checks, value, apply, in_switch, on_uplink)


def simulates_in_switch(
    example: str, parts: tuple[PartForm, ...], *checks: Check, value: str | None = None
) -> Callable[[Callable[[SwitchSite], None]], FaultType]:
    """The same, for a kind that no node can have."""
    return lambda apply: FaultType(example, parts, apply.__doc__ or "", checks, value, lambda _: None, apply)


def needs(holds: Callable[[Built], object], otherwise: str) -> Check:
    return lambda _, fabric: require(holds(fabric), otherwise)


def reads(parse: Callable[[str | None], object]) -> Check:
    return lambda fault, _: parse(fault.value)


def one_of(*values: str) -> Check:
    choice = " or ".join(values)
    return reads(lambda text: require(text in (None, *values), f"the value must be {choice}, not {text!r}"))


def amount(text: str | None, default: float, units: str = "", *, below: float = float("inf")) -> float:
    """A positive number, with or without one of the space-separated `units`."""
    if text is None:
        return default
    digits = min((text.removesuffix(unit) for unit in units.split()), key=len, default=text)
    try:
        number = float(digits)
    except ValueError:
        number = 0
    if not 0 < number < below:
        bound = f" and below {below:g}" if below < float("inf") else ""
        raise FaultError(f"the value must be a number above 0{bound}, not {text!r}")
    return number


def require(condition: object, reason: str) -> None:
    if not condition:
        raise FaultError(reason)


SLOWER = "how much slower, in % (default: 25)"


def remaining_share(text: str | None) -> float:
    return 1 - amount(text, 25, "%", below=100) / 100
