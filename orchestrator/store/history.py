"""The baselines, diffs and trends that are made from the measurements of stored runs."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from statistics import linear_regression
from typing import TYPE_CHECKING

from orchestrator.diagnosis import wear
from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.record import identity
from orchestrator.record.gauges import UNITS, Forecast, Gauge
from orchestrator.record.results import Key, amount, loss, within
from orchestrator.record.run import ConfigChange, Facts, Record, Verdict
from orchestrator.spec.slurm import hostlist
from orchestrator.store import comparison, index, recent
from orchestrator.store.baselines import Baseline, BaselineHead, BaselineSeries, Measured, Measurement, Outlier
from orchestrator.store.comparison import Difference, Sample
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Runs

if TYPE_CHECKING:
    import pandas as pd

KEY = list(Key._fields)


def measurement_table(runs: Iterable[tuple[datetime, Iterable[index.Row]]]) -> "pd.DataFrame":
    """The benchmarks among these runs' rows, each with the time of its run."""
    import pandas as pd  # Loading it would take `history` as long as reading a year of runs.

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


# A year of a cluster has a million, and a model takes ten times the memory.
@dataclass(frozen=True, slots=True)
class Point:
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
    forecasts: tuple[Forecast, ...] = ()
    """The cables and GPUs that are wearing out, as the latest whole run found them."""


def decay(values: Iterable[float], unit: str) -> float | None:
    latest = list(values)[-_LATEST_RUNS:]
    if (count := len(latest)) < _FEWEST_RUNS:
        return None
    slope, first = linear_regression(range(count), latest)
    squares = sum((value - first - slope * order) ** 2 for order, value in enumerate(latest))
    error = math.sqrt(squares / (count - 2) / (count * (count**2 - 1) / 12))
    lost = loss(first + slope * (count - 1), first, unit) if first > 0 else 0
    return round(lost, 6) if lost > _DECAY_THRESHOLD and abs(slope) > _CONFIDENCE * error else None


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
        (entry.fabric, entry.simulated, recent.Night.of(run, entry))
        for run, entry in runs.entries(on_damage)
        if fabric in (None, entry.fabric) and (entry.simulated or not sim) and not entry.replay_of
    ]
    if not found:
        raise StoreError("no-such-run", f"{runs.directory} has no such runs. `railcheck runs` lists those that it has.")
    # Simulated figures are never mixed with real ones.
    fabric, simulated, _ = max(found, key=lambda each: (not each[1], each[2].started))
    nights = [night for *kind, night in found if kind == [fabric, simulated]]
    trends = [*_of_benchmarks(nights, part), *(_of_gauges(nights, part) if part else ())]
    warned = next((night.forecasts for night in reversed(nights) if night.forecasts is not None), ())
    forecasts = tuple(
        each for each in warned if not part or any(part in within(own) for own in (each.part, *each.cable))
    )
    if not (trends or forecasts):
        raise StoreError("no-such-part", f"The runs of {fabric} hold no measurement of {part or 'any part'}.")
    return History(fabric=fabric, simulated=simulated, trends=tuple(trends), forecasts=forecasts)


def _of_benchmarks(nights: Iterable[recent.Night], part: str | None) -> Iterator[Trend]:
    courses: dict[tuple[Key, str], list[Point]] = defaultdict(list)
    for night in nights:
        for row in (row for row in night.run.rows(part) if row.parameters):
            point = Point(night.started, sys.intern(row.run_id), row.value, sys.intern(row.status))
            courses[Key._make(row[: len(KEY)]), row.unit or ""].append(point)
    for key, unit in sorted(courses):
        # A result that a resumed run carried over is still one sample.
        samples = grouped(((point.run_id, point.value), point) for point in courses.pop((key, unit)))
        points = tuple(same[0] for same in samples.values())
        yield Trend(**key._asdict(), unit=unit, points=points, decay=decay((each.value for each in points), unit))


def _of_gauges(nights: Sequence[recent.Night], part: str) -> Iterator[Trend]:
    """As far back as a forecast looks."""
    read = ((night, gauge) for night in recent.window(reversed(nights)) for gauge in night.run.gauges(part))
    for (own, end, metric), course in sorted(grouped((each[1].series, each) for each in read).items()):
        values = wear.own_values([gauge for _, gauge in course])
        points = (
            Point(time=night.started, run_id=night.run.id, value=value, status=_standing(night, gauge))
            for (night, gauge), value in zip(course, values, strict=True)
        )
        key = Key(own, "wear", metric, "", f"end={end}" if end else "")
        yield Trend(**key._asdict(), unit=UNITS[metric], points=tuple(points), decay=None)


def _standing(night: recent.Night, gauge: Gauge) -> str:
    return "warn" if any(each.series == gauge.series for each in night.forecasts or ()) else "pass"
