"""Compares measurements and configuration with a baseline's, allowing for noise and outliers."""

import math
import statistics
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from orchestrator.lists import grouped
from orchestrator.record import identity
from orchestrator.record.results import Comparison, Key, Result, keys, loss, node_of
from orchestrator.record.run import BOOT, ConfigChange, Facts
from orchestrator.store.baselines import Baseline, Measured, Measurement
from orchestrator.store.files import StoreError
from orchestrator.topology.parts import Part

# Standard errors. A night has dozens of measurements, and the spread behind each is itself only an estimate.
_CONFIDENCE = 3.7
# A few runs can agree by luck, and one shows no spread at all. So the estimate starts from this much noise, given
# the weight of this many samples.
_PRIOR_NOISE, _PRIOR_SAMPLES = 0.01, 8
# A smaller loss is not worth waking anyone for, however certain. Latency moves with the core that a process lands on.
_LOSS_THRESHOLDS = {"us": 0.10}
_DEFAULT_LOSS_THRESHOLD = 0.02
_LUCK_SIGMAS = 5

FLEET_PEERS = 8
# Healthy ports differ more from each other than from themselves.
_FLEET_LOSS_THRESHOLD = 0.05
_SIGMAS_PER_MEDIAN_DEVIATION = 1.4826


@dataclass(frozen=True)
class Noise:
    squares: float = 0.0
    """The sum of the squared relative deviations."""
    freedom: int = 0

    def with_samples(self, samples: Sequence[float]) -> "Noise":
        mean = statistics.fmean(samples)
        squares = sum((sample / mean - 1) ** 2 for sample in samples) if mean else 0
        return Noise(self.squares + squares, self.freedom + len(samples) - 1)

    @property
    def sigma(self) -> float:
        return math.sqrt((self.squares + _PRIOR_SAMPLES * _PRIOR_NOISE**2) / (self.freedom + _PRIOR_SAMPLES))

    def tolerance(self, unit: str | None, count: int, other_count: int) -> float:
        """For the difference between a mean of `count` samples and one of `other_count`."""
        error = self.sigma * math.sqrt(1 / count + 1 / other_count)
        return max(_CONFIDENCE * error, _LOSS_THRESHOLDS.get(unit or "", _DEFAULT_LOSS_THRESHOLD))


def noise_pool(key: Key) -> str:
    """Like paths share their noise. Other measurements are too few each, and share it within their check."""
    return f"{key.check} {key.metric} {key.parameters}" if key.direction else key.check


def pooled_noise(*baselines: Baseline) -> dict[str, Noise]:
    """By pool. A path is in a baseline twice, and counts once."""
    pools: dict[str, Noise] = {}
    for measurement in (each for baseline in baselines for each in baseline.measurements):
        if measurement.direction != "receive":
            name = noise_pool(measurement.key)
            pools[name] = pools.get(name, Noise()).with_samples(measurement.samples)
    return pools


def tolerance_between_parts(means: Sequence[float]) -> float:
    """The loss that the differences between these like parts account for in one more of them."""
    median = statistics.median(means)
    return _CONFIDENCE * _SIGMAS_PER_MEDIAN_DEVIATION * statistics.median(abs(mean / median - 1) for mean in means)


def fleet_tolerance(values: Sequence[float], unit: str | None) -> tuple[float, float] | None:
    """The median of like measurements and the loss that their scatter accounts for, if there are enough of them."""
    median = statistics.median(values)
    if len(values) < FLEET_PEERS or median <= 0:
        return None
    return median, max(tolerance_between_parts(values), _FLEET_LOSS_THRESHOLD, _LOSS_THRESHOLDS.get(unit or "", 0))


# Standard deviations. A run's median over like measurements is steadier than one sample.
_SAMPLE_SIGMAS, _RUN_SIGMAS = 4.5, 3
# Healthy runs differ by up to this much, and a baseline has to remember that.
_OUTLIER_THRESHOLDS = {"us": 0.15}
_DEFAULT_OUTLIER_THRESHOLD = 0.04


class Sample(NamedTuple):
    key: Key
    unit: str
    run: Hashable
    value: float


def find_outliers(samples: Sequence[Sample]) -> dict[Sample, float]:
    """Each outlier, with the median of its measurement. Every measurement keeps at least one sample."""
    pools = grouped(((noise_pool(sample.key), sample.unit), sample) for sample in samples)
    return {sample: median for (_, unit), pool in pools.items() for sample, median in _in_pool(pool, unit)}


def _in_pool(pool: Sequence[Sample], unit: str) -> Iterator[tuple[Sample, float]]:
    measured = grouped((sample.key, sample) for sample in pool)
    by_key = {key: own for key, own in measured.items() if len({sample.run for sample in own}) > 1}
    # Where the runs are split evenly the better half is believed: faults only make things slower.
    middle = statistics.median_low if unit == "us" else statistics.median_high
    medians = {key: middle(sample.value for sample in own) for key, own in by_key.items()}
    losses = {sample: loss(sample.value, medians[key], unit) for key, own in by_key.items() for sample in own}
    by_run = grouped((sample.run, lost) for sample, lost in losses.items())
    sigma, least = _sigma(by_key, by_run), _OUTLIER_THRESHOLDS.get(unit, _DEFAULT_OUTLIER_THRESHOLD)
    odd = {run for run, own in by_run.items() if abs(statistics.median(own)) > max(least, _RUN_SIGMAS * sigma)}
    for sample, lost in losses.items():
        if abs(lost) > (least / 2 if sample.run in odd else max(least, _SAMPLE_SIGMAS * sigma)):
            yield sample, medians[sample.key]


def _sigma(by_key: Mapping[Key, Sequence[Sample]], losses_by_run: Mapping[Hashable, Sequence[float]]) -> float:
    """The noise of the half of the runs that agree best, which the outliers cannot inflate."""
    ranked = sorted(losses_by_run, key=lambda run: statistics.fmean(lost**2 for lost in losses_by_run[run]))
    trusted, spread = set(ranked[: (len(ranked) + 1) // 2]), Noise()
    for key, own in by_key.items():
        if key.direction != "receive" and (values := [sample.value for sample in own if sample.run in trusted]):
            spread = spread.with_samples(values)
    return spread.sigma


def without_outliers(baseline: Baseline) -> Baseline:
    """One that was saved with its outliers, without them. Its samples are in the order of its runs."""
    if baseline.outliers is not None:
        return baseline
    samples = [
        [Sample(each.key, each.unit, place, value) for place, value in enumerate(each.samples)]
        for each in baseline.measurements
    ]
    outliers = find_outliers([sample for own in samples for sample in own]) if len(baseline.runs) > 1 else {}
    kept = ([sample.value for sample in own if sample not in outliers] for own in samples)
    measurements = (
        each if len(values) == len(each.samples) else Measurement.of(each.key, each.unit, values)
        for each, values in zip(baseline.measurements, kept, strict=True)
    )
    return baseline.model_copy(update={"measurements": tuple(measurements)})


Counters = dict[str, dict[str, int]]


class _Expected(NamedTuple):
    mean: float
    samples: int
    least_tolerance: float = 0


def _without_luck(alike: Sequence[Measurement], noise: Noise) -> dict[Key, float]:
    """Of thousands of figures from a few runs, some are too good to be met again. They count as their like's median.

    One that noise cannot account for stands. A single run shows its noise only in how its like parts differ.
    """
    means = [each.mean for each in alike]
    if len(alike) < FLEET_PEERS or (median := statistics.median(means)) <= 0:
        return {}
    sigma = noise.sigma if noise.freedom else max(noise.sigma, tolerance_between_parts(means) / _CONFIDENCE)
    return {
        each.key: median
        for each in alike
        if 0 < -loss(each.mean, median, each.unit) < _LUCK_SIGMAS * sigma / math.sqrt(len(each.samples))
    }


def _on_any_node(key: Key) -> Key:
    """Rails and GPUs can differ by their place in a node."""
    return key._replace(part=Part(key.part).piece)


def _typical(alike: Sequence[Measurement]) -> _Expected:
    means = [each.mean for each in alike]
    return _Expected(statistics.median(means), min(len(each.samples) for each in alike), tolerance_between_parts(means))


class Reference:
    """A baseline, ready to be asked about one result at a time."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline = without_outliers(baseline)
        self._by_key = {measurement.key: measurement for measurement in baseline.measurements}
        self._noise = pooled_noise(baseline)
        self._parts = {key.part for key in self._by_key}
        self._kinds = grouped((key._replace(part=""), measurement) for key, measurement in self._by_key.items())
        self._lucky: dict[Key, float] = {}
        for kind, like in self._kinds.items():
            self._lucky |= _without_luck(like, self._noise.get(noise_pool(kind), Noise()))
        alike = grouped((_on_any_node(key), measurement) for key, measurement in self._by_key.items())
        self._typical = {key: _typical(each) for key, each in alike.items()}

    def has(self, check: str, result: Result) -> bool:
        """Whether the result's own parts were measured in this way."""
        return all(key in self._by_key for key in keys(check, result))

    def lacking(self, check: str, result: Result) -> list[str]:
        """The result's parts that the baseline has no measurement of: none at all, or none such as others have."""
        absent = (key for key in keys(check, result) if key not in self._by_key)
        return [key.part for key in absent if key.part not in self._parts or key._replace(part="") in self._kinds]

    def knows(self, part: str) -> bool:
        return part in self._parts or part in self.baseline.configuration

    def has_the_kind(self, check: str, result: Result) -> bool:
        """Whether any part was measured in this way."""
        return all(key._replace(part="") in self._kinds for key in keys(check, result))

    def compare(self, check: str, result: Result, count: int, fresh: Sequence[float] = ()) -> Comparison | None:
        """Take the result's value as a mean of `count` samples. `fresh` ones also say how noisy tonight is."""
        own = keys(check, result)
        known = [expected for key in own if (expected := self._expected(key, result))]
        if result.value is None or len(known) < len(own):
            return None
        # A path is as good as the worse of its two ports.
        worse = max(known, key=lambda expected: loss(expected.mean, 1, result.unit))
        spread = self._noise.get(noise_pool(own[0]), Noise())
        spread = spread.with_samples(fresh) if fresh else spread
        tolerance = max(spread.tolerance(result.unit, count, worse.samples), *(each.least_tolerance for each in known))
        return Comparison(
            against="baseline",
            expected=worse.mean,
            loss=round(loss(result.value, worse.mean, result.unit), 6),
            tolerance=round(tolerance, 6),
        )

    def _expected(self, key: Key, result: Result) -> _Expected | None:
        """A new or replaced node, or a part of one, has to be as good as its like were. A new group has no like."""
        if own := self._by_key.get(key):
            return _Expected(self._lucky.get(key, own.mean), len(own.samples))
        return self._typical.get(_on_any_node(key)) if node_of(key.part) in map(node_of, result.parts) else None


def config_changes(baseline: Baseline, facts: Facts, counters: Counters) -> list[ConfigChange]:
    """What differs, of all that both sides know, replaced parts first. Error counters are there where they grew."""
    new = grouped(identity.swaps(baseline.configuration, facts))
    changes = [
        ConfigChange(part=part, name=name, before=before[name], after=value)
        for part, now in facts.items()
        if (before := baseline.configuration.get(part))
        for name, value in now.items()
        if before.get(name, value) != value and identity.UNKNOWN not in (value, before[name])
    ]
    restarted = {change.part for change in changes if change.name == BOOT}
    changes = [change for change in changes if not any(change.name in each.facts for each in new.get(change.part, ()))]
    for part, totals in counters.items():
        pairs = {name: (then, totals[name]) for name, then in baseline.counters.get(part, {}).items() if name in totals}
        # After a restart they count from zero, and hold the flaps of coming up.
        if node_of(part) in restarted or part in new:
            continue
        if any(after < then for then, after in pairs.values()):
            changes.append(ConfigChange(part=part, name="error counters", before="counting", after="cleared"))
        else:
            grown = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
            changes += [ConfigChange(part=part, name=n, before=str(a), after=str(b)) for n, (a, b) in grown.items()]
    changes.sort(key=lambda change: (change.part, change.name))
    return [*identity.replacements(baseline.configuration, facts), *changes]


class Difference(Measured):
    state: Literal["regressed", "improved", "same", "missing", "new", "untested"]
    """`untested` is what jobs kept a night from measuring."""
    before: float | None = None
    after: float | None = None
    loss: float | None = None
    tolerance: float | None = None


def differences(old: Baseline, new: Baseline) -> list[Difference]:
    if old.simulated != new.simulated:
        raise StoreError("not-comparable", "One of these is simulated and the other real, so they are not compared.")
    old, new = without_outliers(old), without_outliers(new)
    pools = pooled_noise(old, new)
    before, after = ({(each.key, each.unit): each for each in side.measurements} for side in (old, new))
    found = []
    for key, unit in sorted(before.keys() | after.keys()):
        was, now = before.get((key, unit)), after.get((key, unit))
        figures: dict[str, object] = {"state": "missing" if was else "new"}
        if was and now:
            lost, spread = round(loss(now.mean, was.mean, unit), 6), pools.get(noise_pool(key), Noise())
            tolerance = round(spread.tolerance(unit, len(now.samples), len(was.samples)), 6)
            state = "regressed" if lost > tolerance else "improved" if -lost > tolerance else "same"
            figures = {"state": state, "loss": lost, "tolerance": tolerance}
        means = {"before": was and was.mean, "after": now and now.mean}
        found.append(Difference.model_validate({**key._asdict(), "unit": unit, **means, **figures}))
    return found
