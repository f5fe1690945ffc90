"""Compares measurements and configuration with a baseline's."""

from collections.abc import Sequence
from typing import Literal

from orchestrator.record.measurements import Direction, Key, keys, loss
from orchestrator.record.results import Comparison, Result, node_of
from orchestrator.record.run import BOOT, ConfigChange, Facts
from orchestrator.spec.fabric import Frozen
from orchestrator.store import frames, noise
from orchestrator.store.baseline import Baseline
from orchestrator.store.files import StoreError
from orchestrator.store.noise import Noise

Counters = dict[str, dict[str, int]]


class Reference:
    """A baseline, ready to be asked about one result at a time."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._by_key = {measurement.key: measurement for measurement in baseline.measurements}
        self._noise = noise.pooled(frames.of_baseline(baseline))
        self._parts = {key.part for key in self._by_key}
        self._kinds = {key._replace(part="") for key in self._by_key}

    def lacking(self, check: str, result: Result) -> list[str]:
        """The result's parts that the baseline has no measurement of: none at all, or none such as others have."""
        absent = (key for key in keys(check, result) if key not in self._by_key)
        return [key.part for key in absent if key.part not in self._parts or key._replace(part="") in self._kinds]

    def has_gap_for(self, check: str, result: Result) -> bool:
        """Whether the baseline knows these parts and this kind of measurement, though not the two together."""
        return all(
            (key.part in self._parts or key.part in self.baseline.configuration)
            and key._replace(part="") in self._kinds
            for key in keys(check, result)
        )

    def compare(self, check: str, result: Result, count: int, fresh: Sequence[float] = ()) -> Comparison | None:
        """Take the result's value as a mean of `count` samples. `fresh` ones also say how noisy tonight is."""
        known = [self._by_key.get(key) for key in keys(check, result)]
        if result.value is None or not all(known):
            return None
        # A path is as good as the worse of its two ports.
        worse = max(filter(None, known), key=lambda entry: loss(entry.mean, 1, result.unit))
        spread = self._noise.get(noise.pool(worse.key), Noise())
        spread = spread.with_samples(fresh) if fresh else spread
        return Comparison(
            against="baseline",
            expected=worse.mean,
            loss=round(loss(result.value, worse.mean, result.unit), 6),
            tolerance=round(spread.tolerance(result.unit, count, len(worse.samples)), 6),
        )


def config_changes(baseline: Baseline, facts: Facts, counters: Counters) -> list[ConfigChange]:
    """What differs, of all that both sides know. Error counters are there where they grew."""
    changes = [
        ConfigChange(part=part, name=name, before=before[name], after=value)
        for part, now in facts.items()
        if (before := baseline.configuration.get(part))
        for name, value in now.items()
        if before.get(name, value) != value
    ]
    restarted = {change.part for change in changes if change.name == BOOT}
    for part, totals in counters.items():
        pairs = {name: (then, totals[name]) for name, then in baseline.counters.get(part, {}).items() if name in totals}
        # After a restart they count from zero, and hold the flaps of coming up.
        if node_of(part) in restarted:
            continue
        if any(after < then for then, after in pairs.values()):
            changes.append(ConfigChange(part=part, name="error counters", before="counting", after="cleared"))
        else:
            grown = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
            changes += [ConfigChange(part=part, name=n, before=str(a), after=str(b)) for n, (a, b) in grown.items()]
    return sorted(changes, key=lambda change: (change.part, change.name))


class Difference(Frozen):
    part: str
    check: str
    metric: str
    direction: Direction
    parameters: str
    unit: str
    state: Literal["regressed", "improved", "same", "missing", "new"]
    before: float | None = None
    after: float | None = None
    loss: float | None = None
    tolerance: float | None = None


def differences(old: Baseline, new: Baseline) -> list[Difference]:
    if old.simulated != new.simulated:
        raise StoreError("not-comparable", "One of these is simulated and the other real, so they are not compared.")
    tables = frames.of_baseline(old), frames.of_baseline(new)
    pools = noise.pooled(*tables)
    both = tables[0].merge(
        tables[1], on=[*frames.KEY, "unit"], how="outer", suffixes=("_old", "_new"), indicator="side"
    )
    found = []
    for row in both.to_dict("records"):
        key, unit = Key(*(row[name] for name in frames.KEY)), row["unit"]
        if row["side"] == "left_only":
            figures = {"state": "missing", "before": row["mean_old"]}
        elif row["side"] == "right_only":
            figures = {"state": "new", "after": row["mean_new"]}
        else:
            lost = round(loss(row["mean_new"], row["mean_old"], unit), 6)
            tolerance = round(
                pools.get(noise.pool(key), Noise()).tolerance(unit, row["count_new"], row["count_old"]), 6
            )
            state = "regressed" if lost > tolerance else "improved" if -lost > tolerance else "same"
            figures = {
                "state": state,
                "before": row["mean_old"],
                "after": row["mean_new"],
                "loss": lost,
                "tolerance": tolerance,
            }
        found.append(Difference.model_validate({**key._asdict(), "unit": unit, **figures}))
    return found
