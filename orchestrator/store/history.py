"""The measurements of stored runs as a pandas table, and the baselines, diffs and trends made from it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import pandas as pd

from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.record import identity
from orchestrator.record.results import Key, amount, loss
from orchestrator.record.run import ConfigChange, Facts, Record, Verdict
from orchestrator.spec.slurm import hostlist
from orchestrator.store import comparison, index
from orchestrator.store.baselines import Baseline, BaselineHead, BaselineSeries, Measured, Measurement, Outlier
from orchestrator.store.comparison import Difference, Sample
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Runs

KEY = list(Key._fields)


def measurement_table(runs: Iterable[tuple[datetime, Iterable[index.Row]]]) -> pd.DataFrame:
    """The benchmarks among these runs' rows, each with the time of its run."""
    rows = [(*row, time) for time, own in runs for row in own if row.parameters]
    table = pd.DataFrame(rows, columns=[*index.Row._fields, "time"])
    # A result that a resumed run carried over is still one sample.
    return table.drop_duplicates([*KEY, "run_id", "value"])


def objections(records: Sequence[Record]) -> list[str]:
    """Why these runs should not become a baseline."""
    return [
        f"run {record.run_id} {objection}"
        for record in records
        for objection in (
            {"fail": "failed", "incomplete": "was incomplete"}.get(record.verdict),
            record.narrowed and f"was narrowed to {hostlist(record.nodes) or f'steps {record.narrowed}'}",
            record.verdict == "pass" and record.put_off and f"left {hostlist(record.put_off)} untested for jobs",
        )
        if objection
    ]


def make_baseline(records: Sequence[Record], *, saved_by: str = "", why: str = "") -> Baseline:
    """An unsaved baseline. Its configuration is as last seen, and waived failures and outliers are left out."""
    records = sorted(records, key=lambda record: record.started)
    last = records[-1]
    if len({(record.fabric, record.simulated) for record in records}) > 1:
        raise StoreError("not-comparable", "These runs are of different fabrics, or some are simulated and some real.")
    table = measurement_table((record.started, index.rows(record)) for record in records)
    table = table[~table["waived"].astype(bool) & (table["value"] > 0)]
    if table.empty:
        raise StoreError("not-comparable", "These runs hold no measurement of bandwidth or latency.")
    rows = table[[*KEY, "unit", "run_id", "value"]].itertuples(index=False)
    samples = [Sample(Key(*key), unit, run_id, value) for *key, unit, run_id, value in rows]
    left_out = comparison.find_outliers(samples)
    kept = grouped(((sample.key, sample.unit), sample.value) for sample in samples if sample not in left_out)
    configuration: Facts = {}
    for part, facts in (pair for record in records for pair in identity.facts_of(record).items()):
        configuration[part] = identity.updated(configuration.get(part, {}), facts)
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
        outliers=tuple(_by_run(left_out)),
        measurements=tuple(Measurement.of(key, unit, values) for (key, unit), values in sorted(kept.items())),
    )


def _by_run(medians: Mapping[Sample, float]) -> Iterator[Outlier]:
    for run_id in sorted({str(sample.run) for sample in medians}):
        own = [sample for sample in medians if sample.run == run_id]
        far = max(own, key=lambda sample: abs(sample.value / medians[sample] - 1))
        summary = (
            f"{far.key.check} {far.key.metric} of {far.key.part} was {amount(far.value, far.unit)}, "
            f"{far.value / medians[far] - 1:+.1%} from the runs' median of {amount(medians[far], far.unit)}."
        )
        yield Outlier(run_id=run_id, left_out=len(own), summary=summary)


class Diff(Frozen):
    """`fail` if something has regressed, and `incomplete` if too little can be compared. A run has version 0."""

    verdict: Verdict
    simulated: bool
    old: BaselineHead
    new: BaselineHead
    measurements: tuple[Difference, ...]
    config_changes: tuple[ConfigChange, ...]


def diff_baselines(series: Callable[[], BaselineSeries], runs: Runs, old_name: str, new_name: str) -> Diff:
    """A name is a version, `latest` or a run id. Two runs need no series, so it is asked for only when it is needed."""

    def load(name: str) -> tuple[Baseline, set[str]]:
        """With the checks in which a passing run left parts to jobs, and so also paired and grouped the rest anew."""
        if "-" not in name:
            return series().load(name), set()
        record = runs.find(name).record()
        return make_baseline([record]), {each.test for each in record.deferred if record.verdict == "pass"}

    (old, _), (new, put_off) = load(old_name), load(new_name)
    differences = [
        each.having(state="untested") if each.state == "missing" and each.check in put_off else each
        for each in comparison.differences(old, new)
    ]
    states = {difference.state for difference in differences}
    # A part can be gone from a healthy run by design. From one that did not pass, it may be the very fault.
    unmeasured = states <= {"missing", "new", "untested"} or ("missing" in states and bool(new.marks))
    return Diff(
        verdict="fail" if "regressed" in states else "incomplete" if unmeasured else "pass",
        simulated=new.simulated,
        old=old.head(),
        new=new.head(),
        measurements=tuple(differences),
        config_changes=tuple(comparison.config_changes(old, new.configuration, new.counters)),
    )


_FEWEST_RUNS = 7
_LATEST_RUNS = 60
_DECAY_THRESHOLD = 0.02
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
    return round(float(lost), 6) if lost > _DECAY_THRESHOLD and abs(slope) > _CONFIDENCE * error else None


def history(
    runs: Runs,
    part: str | None,
    fabric: str | None = None,
    *,
    sim: bool = False,
    on_damage: Callable[[Exception], None] = lambda _: None,
) -> History:
    """`part` may be a node, for everything in it. Without `fabric`, it is that of the latest real run."""
    found = [
        (run, entry.fabric, entry.simulated, entry.started)
        for run, entry in runs.entries(on_damage)
        if fabric in (None, entry.fabric) and (entry.simulated or not sim) and not entry.replay_of
    ]
    if not found:
        raise StoreError("no-such-run", f"{runs.directory} has no such runs. `railcheck runs` lists those that it has.")
    # Simulated figures are never mixed with real ones.
    _, fabric, simulated, _ = max(found, key=lambda each: (not each[2], each[3]))
    table = measurement_table((time, run.rows(part)) for run, *kind, time in found if kind == [fabric, simulated])
    if table.empty:
        raise StoreError("no-such-part", f"The runs of {fabric} hold no measurement of {part or 'any part'}.")
    return History(fabric=fabric, simulated=simulated, trends=tuple(_trend(rows) for _, rows in table.groupby(KEY)))


def _trend(rows: pd.DataFrame) -> Trend:
    return Trend.model_validate(
        {
            **rows.iloc[0][list(Measured.model_fields)].to_dict(),
            "points": rows[list(Point.model_fields)].to_dict("records"),
            "decay": decay(rows["value"], rows["unit"].iloc[0]),
        }
    )
