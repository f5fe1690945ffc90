"""The switches and their cables as a run found them, for findings and for pictures."""

from orchestrator.frozen import Frozen
from orchestrator.record.gauges import Signal


class SeenSwitch(Frozen):
    name: str
    """In the design, and so in parts."""
    tier: int
    """0 for a leaf, 1 for a spine and 2 for a core."""
    read: bool
    called: str
    """What it calls itself, where that is known."""
    version: str | None = None
    model: str | None = None
    serial: str | None = None
    ports: tuple[str, ...] = ()
    """The nodes' ports that the design puts on it."""
    above: tuple[str, ...] = ()
    """The switches that the design joins its uplinks to."""


class SeenEnd(Frozen):
    """A switch's end of a cable. The counts are over the run, and None is what was not read."""

    switch: str
    called: str
    port: str | None = None
    serial: str | None = None
    tx_bytes: int | None = None
    rx_bytes: int | None = None
    errors: int | None = None
    pauses: int | None = None
    """Sent and received."""
    ecn_marks: int | None = None
    signal: Signal | None = None

    def __str__(self) -> str:
        port = f" port {self.port}" if self.port else ""
        return self.called + port + (f" (serial {self.serial})" if self.serial else "")


class SeenCable(Frozen):
    part: str
    """SWITCH:uplinkN, or a node's port. The `switch` step's result with this subject has its status."""
    ends: tuple[SeenEnd, ...]
    """The lower one first. A node's cable has only its leaf's."""
    up: bool | None
    speed_gbps: float | None = None
    loaded: bool | None = None
    """Whether it carried test traffic."""
