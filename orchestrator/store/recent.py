"""The latest runs' gauges, read through their indexes, and the forecasts that they give."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple, Self

from orchestrator.diagnosis import wear
from orchestrator.record.gauges import Forecast, Gauge
from orchestrator.record.results import node_of
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.store.files import StoreError
from orchestrator.store.index import Entry
from orchestrator.store.runs import Run, Runs

# The runs of one afternoon show no trend, and would push the nights out.
_APART, _OLDEST = timedelta(hours=12), timedelta(days=180)


class Night(NamedTuple):
    run: Run
    started: datetime
    forecasts: tuple[Forecast, ...] | None
    """None for a run that was narrowed or stopped, or that read no gauge."""

    @classmethod
    def of(cls, run: Run, entry: Entry) -> Self:
        return cls(run, entry.started, entry.forecasts)


def window(newest_first: Iterable[Night]) -> list[Night]:
    """Those that a forecast rests on, oldest first. It takes no more than it needs."""
    kept = list[Night]()
    for night in newest_first:
        if len(kept) == wear.READINGS or (kept and kept[0].started - night.started > _OLDEST):
            break
        if night.forecasts is not None and (not kept or kept[-1].started - night.started >= _APART):
            kept.append(night)
    return kept[::-1]


def _earlier(runs: Runs, record: Record) -> Iterator[Night]:
    """A run that cannot be read must not stand in the way of the next."""
    for run in (run for run in reversed(runs.all()) if run.id < record.run_id):
        with suppress(StoreError, OSError):
            # The first release read no gauges, and indexing a year of its runs would hold up the night.
            if not run.has_index and "forecasts" not in getattr(run.announced(), "model_fields_set", ()):
                continue
            entry = run.entry()
            if (entry.fabric, entry.simulated, entry.replay_of) == (record.fabric, record.simulated, None):
                yield Night.of(run, entry)


def forecasts(runs: Runs, record: Record, fabric: Fabric) -> tuple[Forecast, ...] | None:
    """For a whole run that is about to end. A part that it could not read keeps its warning."""
    if not (tonight := wear.gauges(record)):
        return None
    last = next((night.forecasts for night in _earlier(runs, record) if night.forecasts is not None), ())
    own = Night(Run(runs.directory / record.run_id), record.started, ())
    *nights, _ = window(chain([own], _earlier(runs, record)))
    devices = {*(node.name for node in fabric.nodes), *fabric.topology.switches}
    read = [(night.started, _gauges(night.run, devices)) for night in nights]
    found = wear.forecasts((*read, (record.started, tonight)), {each.series for each in last})
    cables = {port.name: tuple(end.name for end in fabric.topology.cable(port)) for port in fabric.ports}
    return tuple(each.having(cable=cables.get(each.part, ())) for each in found)


def _gauges(run: Run, devices: set[str]) -> Iterator[Gauge]:
    with suppress(StoreError, OSError):
        yield from (gauge for gauge in run.gauges() if node_of(gauge.part) in devices)
