"""The measurements of runs as a pandas table, and the baseline that is made from one."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import pandas as pd

from orchestrator.record.measurements import Key, is_benchmark, keys
from orchestrator.record.run import Facts, Record
from orchestrator.store.baseline import Baseline, Measurement
from orchestrator.store.files import StoreError

KEY = list(Key._fields)


def of_runs(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each key of each benchmark result."""
    rows = [
        (
            *key,
            result.unit,
            result.value,
            result.status,
            result.waiver is not None,
            result.carried_from or record.run_id,
            record.started,
        )
        for record in records
        for step, result in record.results()
        if is_benchmark(result)
        for key in keys(step.check, result)
    ]
    table = pd.DataFrame(rows, columns=[*KEY, "unit", "value", "status", "waived", "run_id", "time"])
    # A result that a resumed run carried over is still one sample.
    return table.drop_duplicates([*KEY, "run_id", "value"])


def objections(records: Sequence[Record]) -> list[str]:
    """Why these runs should not become a baseline."""
    return [
        f"run {record.run_id} {objection}"
        for record in records
        for objection in (
            {"fail": "failed", "incomplete": "was incomplete"}.get(record.verdict),
            record.narrowed and f"was narrowed to steps {record.narrowed}",
        )
        if objection
    ]


def make_baseline(records: Sequence[Record], *, saved_by: str = "", why: str = "") -> Baseline:
    """An unsaved baseline. Its configuration is as last seen, and a waived failure is no part of it."""
    records = sorted(records, key=lambda record: record.started)
    last = records[-1]
    if len({(record.fabric, record.simulated) for record in records}) > 1:
        raise StoreError("not-comparable", "These runs are of different fabrics, or some are simulated and some real.")
    table = of_runs(records)
    table = table[~table["waived"].astype(bool) & (table["value"] > 0)]
    if table.empty:
        raise StoreError("not-comparable", "These runs hold no measurement of bandwidth or latency.")
    summary = table.groupby([*KEY, "unit"])["value"].agg(mean="mean", spread="std", samples=tuple).round(6)
    entries = summary.astype(object).where(summary.notna(), None).reset_index().to_dict("records")
    configuration: Facts = {}
    for part, facts in (pair for record in records for pair in record.facts.items()):
        configuration.setdefault(part, {}).update(facts)
    return Baseline(
        fabric=last.fabric,
        version=0,
        simulated=last.simulated,
        platform=last.platform,
        saved=datetime.now(UTC).replace(microsecond=0),
        saved_by=saved_by,
        why=why,
        marks=tuple(objections(records)),
        runs=tuple(sorted({*table["run_id"], *(record.run_id for record in records)})),
        railcheck_version=version("railcheck"),
        configuration=configuration,
        counters=last.counters,
        measurements=tuple(map(Measurement.model_validate, entries)),
    )
