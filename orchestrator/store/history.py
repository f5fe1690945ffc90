"""Each measurement's course over the stored runs."""

import math
from collections.abc import Sequence
from datetime import datetime

import pandas as pd

from orchestrator.record.measurements import loss
from orchestrator.record.results import node_of
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Frozen
from orchestrator.store import frames
from orchestrator.store.baseline import Measured

_FEWEST_RUNS = 7
_LATEST_RUNS = 60
_SMALLEST_DECAY = 0.02
# Standard errors of the slope. It is high because a fabric has hundreds of trends, and most are flat.
_CONFIDENCE = 5


class Point(Frozen):
    time: datetime
    run_id: str
    value: float
    status: str


class Trend(Measured):
    points: tuple[Point, ...]
    decay: float | None
    """The share lost along a line through the latest runs, where that is more than noise explains."""


class History(Frozen):
    """One fabric's trends."""

    fabric: str
    simulated: bool
    trends: tuple[Trend, ...]


def decay(values: "pd.Series[float]", unit: str) -> float | None:
    values = values.tail(_LATEST_RUNS).reset_index(drop=True)
    if len(values) < _FEWEST_RUNS:
        return None
    order = pd.Series(values.index, dtype=float)
    slope = values.cov(order) / order.var()
    line = values.mean() + slope * (order - order.mean())
    error = math.sqrt(((values - line) ** 2).sum() / (len(values) - 2) / ((order - order.mean()) ** 2).sum())
    lost = loss(line.iloc[-1], line.iloc[0], unit) if line.iloc[0] > 0 else 0
    return round(float(lost), 6) if lost > _SMALLEST_DECAY and abs(slope) > _CONFIDENCE * error else None


def trends(records: Sequence[Record], part: str | None) -> list[Trend]:
    """`part` may be a node, for everything in it. The records are those of one fabric, oldest first."""
    table = frames.of_runs(records)
    if part:
        names = table["part"].str.split("->")
        table = table[[any(part in (name, node_of(name)) for name in ends) for ends in names]]
    return [
        Trend.model_validate(
            {
                **rows.iloc[0][list(Measured.model_fields)].to_dict(),
                "points": rows[list(Point.model_fields)].to_dict("records"),
                "decay": decay(rows["value"], rows["unit"].iloc[0]),
            }
        )
        for _, rows in table.groupby(frames.KEY)
    ]
