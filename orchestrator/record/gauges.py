"""The figures that show a part wearing out, and the warning that their course over many runs gives."""

from collections.abc import Iterable
from datetime import date
from typing import Literal, NamedTuple

from orchestrator.frozen import Frozen

Metric = Literal["raw BER", "light", "temperature", "corrected rows", "uncorrected rows"]
UNITS: dict[Metric, str] = {
    "raw BER": "BER",
    "light": "dBm",
    "temperature": "C",
    "corrected rows": "rows",
    "uncorrected rows": "rows",
}
# Provisional: about a twentieth of what RS(544,514) can repair.
RAW_BER_WARNING = 1e-5
NO_ERRORS = 1e-15
"""Stands for a BER of zero on a log scale."""
_DARK_DBM = -25
ROWS_IN_A_BANK = 8
"""NVIDIA's limit on the rows remapped for uncorrectable errors. A GPU does not say which banks its rows are in."""


class Signal(Frozen):
    """One end of a cable whose link is up. None is what it did not say, and the alarms are its transceiver's own."""

    serial: str | None = None
    temperature_c: float | None = None
    temperature_alarm_c: float | None = None
    light_dbm: float | None = None
    """Received, on its weakest lane."""
    light_alarm_dbm: float | None = None
    raw_ber: float | None = None
    bit_errors: int | None = None
    bits: float | None = None
    """Both before FEC, and since the counters were cleared."""
    link_downs: int | None = None


def lit(lanes_dbm: Iterable[float]) -> list[float]:
    """A module that is split over several ports gives all its lanes, and those of an unused port are dark."""
    return [dbm for dbm in lanes_dbm if dbm > _DARK_DBM]


class Gauge(NamedTuple):
    """One figure of one run, with all that its series needs."""

    part: str
    end: str
    """The switch whose end of the cable it is, or the plane behind a virtual function. Empty for the part's own."""
    metric: Metric
    value: float
    limit: float | None
    piece: str = ""
    """The transceiver's serial or the GPU's UUID, where that was read."""
    training: str = ""
    """It changes when the link has been down, or its node has restarted."""
    peers: float | None = None
    """The median temperature of like transceivers in the same run."""
    bit_errors: int | None = None
    bits: float | None = None

    @property
    def series(self) -> "Series":
        return self.part, self.end, self.metric


Series = tuple[str, str, Metric]


def figure(value: float, unit: str) -> str:
    if unit == "BER":
        return f"{value:.0e}".replace("e-0", "e-") if value else "0"
    return f"{round(value, 1) + 0:g} {'row' if (value, unit) == (1, 'rows') else unit}"


_OPENINGS: dict[Metric, tuple[str, str]] = {
    "raw BER": ("has ever more bit errors corrected", "has many bit errors corrected"),
    "light": ("receives ever less light", "receives too little light"),
    "temperature": ("runs ever hotter than like transceivers", "runs too hot"),
    "corrected rows": ("keeps remapping rows of memory for correctable errors",) * 2,
    "uncorrected rows": ("keeps remapping rows of memory for uncorrectable errors",) * 2,
}


class Forecast(Frozen):
    """A gauge that is heading for its limit, or has passed it."""

    part: str
    end: str
    metric: Metric
    limit: float | None
    due: date | None
    """When it reaches the limit at its present rate. None where it has passed it, or has none."""
    points: tuple[tuple[date, float], ...]
    """The evidence, oldest first. A cable's figures are medians of a few runs."""
    cable: tuple[str, ...] = ()
    """The nodes' ports on the same cable."""

    @property
    def series(self) -> Series:
        return self.part, self.end, self.metric

    @property
    def of_gpu(self) -> bool:
        return UNITS[self.metric] == "rows"

    def __str__(self) -> str:
        unit = UNITS[self.metric]
        who = f"The cable of {self.part}, at {self.end}," if self.end else self.part
        course = ", ".join(f"{figure(value, unit)} on {day}" for day, value in self.points)
        return f"{who} {_OPENINGS[self.metric][self.due is None]}: {course}. {self._outlook()}"

    def _outlook(self) -> str:
        if self.limit is None:
            return "NVIDIA sets no limit on these."
        limit = figure(self.limit, UNITS[self.metric])
        if self.of_gpu:
            when = f"could be so around {self.due}" if self.due else "could be so now"
            return f"Remapping fails once one bank has {limit}, which {when}."
        bound = f"the limit of {limit}" if self.metric == "raw BER" else f"its alarm at {limit}"
        return f"At this rate it reaches {bound} around {self.due}." if self.due else f"That is past {bound}."
