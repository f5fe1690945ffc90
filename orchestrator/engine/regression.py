"""Compares a step's figures with the baseline and the fleet, and has suspects measured afresh before saying so."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from orchestrator.diagnosis.rounds import Parallel, Procedure, Round
from orchestrator.lists import grouped
from orchestrator.record import causes, identity
from orchestrator.record.results import (
    Comparison,
    Problem,
    Result,
    amount,
    fault,
    is_benchmark,
    loss,
    node_of,
    parameters_text,
)
from orchestrator.record.run import BaselineUse, Record, StepRecord
from orchestrator.store import comparison
from orchestrator.store.baselines import Baseline
from orchestrator.store.comparison import Reference, config_changes
from orchestrator.topology.parts import Part

RETESTS = 4
# One sample is noisier than the mean that will decide, so a loss is followed up well before it reaches the tolerance.
_SUSPICIOUS_SHARE = 0.6
# Of the tolerance: what three quarters of the fleet must have lost for a loss to be everywhere.
_SHARED = 0.5
_RENEW = "If this is how it should be from now on, accept the fabric again and save a new baseline."

Fleet = tuple[float, float] | None


class Regression:
    def __init__(self, baseline: Baseline) -> None:
        self._reference = Reference(baseline)
        self.version = baseline.version

    def retests(self, check: str, results: Sequence[Result], by_id: Mapping[str, Round]) -> Procedure[None]:
        """Compare each figure, and ask for the round of a suspect several times before concluding."""
        peers = grouped(((result.metric, parameters_text(result)), result) for result in filter(is_benchmark, results))
        suspects: dict[str, list[tuple[Result, Fleet]]] = defaultdict(list)
        decided: dict[str, list[Result]] = defaultdict(list)
        for like in peers.values():
            fleet = comparison.fleet_tolerance([result.value or 0 for result in like], like[0].unit)
            for result in like:
                compared = self._compared(check, result, fleet)
                if compared.status in ("pass", "warn") and _suspicious(compared):
                    suspects[by_id[result.id].name].append((result, fleet))
                else:
                    decided[result.metric].append(compared)
                    yield compared
        # Rounds inside one node do not disturb each other, and one after another they would take all night.
        rounds = {wanted.name: wanted for wanted in by_id.values()}
        inside = {name for name in suspects if rounds[name].inside_node}
        repeats = {name: self._repeat(check, rounds[name], own, decided) for name, own in suspects.items()}
        yield Parallel([repeat for name, repeat in repeats.items() if name in inside])
        for name in (name for name in suspects if name not in inside):
            yield from repeats[name]
        for like in decided.values():
            yield from self._everywhere(check, like)

    def _everywhere(self, check: str, results: Collection[Result]) -> Iterator[Result]:
        """Where all have lost about the tolerance, noise picks those that regress. They are then one finding."""
        rated = [(r, c) for r in results for c in r.comparisons if c.against == "baseline"]
        worse = [c for r, c in rated if r.problem and r.problem.cause == causes.REGRESSION]
        if len(rated) < comparison.FLEET_PEERS or not 0 < len(worse) < len(rated):
            return
        low, usual, _ = statistics.quantiles(c.loss for _, c in rated)
        tolerance = statistics.median(c.tolerance for c in worse)
        if low < _SHARED * tolerance or min(c.loss for c in worse) > usual + tolerance:
            return
        summary = f"{check} {rated[0][0].metric} is {usual:.1%} worse than baseline {self.version} across the fabric."
        remedy = f"Look at what all nodes share, and at what has changed since. {_RENEW}"
        for result, own in rated:
            slight = not result.problem or result.problem.cause.slight or result.problem.cause == causes.REGRESSION
            if slight and abs(own.loss - usual) < tolerance:
                problem = fault(causes.REGRESSION, result.parts, summary, remedy, shared="everywhere", blocks=())
                yield result.showing(problem)

    def _repeat(
        self, check: str, wanted: Round, doubtful: Sequence[tuple[Result, Fleet]], decided: dict[str, list[Result]]
    ) -> Procedure[None]:
        again: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for _ in range(RETESTS):
            for other in (yield wanted):
                again[other.subject, other.metric].append(other)
        for result, fleet in doubtful:
            decided[result.metric].append(self._decide(check, result, again[result.subject, result.metric], fleet))
            yield decided[result.metric][-1]

    def _compared(self, check: str, result: Result, fleet: Fleet, fresh: Sequence[float] = ()) -> Result:
        found = [self._reference.compare(check, result, len(fresh) or RETESTS, fresh)]
        if fleet and result.value is not None:
            lost = round(loss(result.value, fleet[0], result.unit), 6)
            found.append(Comparison(against="fleet", expected=fleet[0], loss=lost, tolerance=round(fleet[1], 6)))
        return result.having(comparisons=tuple(filter(None, found)))

    def _decide(self, check: str, first: Result, fresh: Sequence[Result], fleet: Fleet) -> Result:
        """The first sample is left out of the mean: it was picked for being low."""
        values = [result.value for result in fresh if result.value is not None]
        evidence = (*first.evidence, *(evidence for result in fresh for evidence in result.evidence))
        attempts = (*(first.attempts or [first.value]), *values)
        mean = round(statistics.fmean(values), 6) if values else None
        result = first.having(value=mean, attempts=attempts, evidence=evidence)
        trouble = next((other.problem for other in fresh if other.value is None and other.problem), None)
        if mean is None or (trouble and trouble.status == "fail"):
            return result.showing(trouble or _unconfirmed(first))
        result = self._compared(check, result, fleet, values)
        missed = next((other.problem for other in fresh if other.status == "fail"), None)
        if missed and result.limit and result.limit.miss(mean):
            return result.showing(missed)
        return result.showing(self._problem(check, result, len(values)))

    def _problem(self, check: str, result: Result, count: int) -> Problem | None:
        worse = next((comparison for comparison in result.comparisons if comparison.regressed), None)
        if worse is None:
            return None
        # A part that is unlike its peers and just as it was when it was accepted has not regressed.
        known = self._reference.has(check, result)
        accepted = known and worse.against != "baseline"
        stored = f"{'' if known else 'like parts in '}baseline {self.version}"
        than = stored if worse.against == "baseline" else "the median of its peers"
        return Problem(
            status="warn" if accepted else "fail",
            cause=causes.BELOW_FLEET if accepted else causes.REGRESSION,
            parts=result.parts,
            summary=f"{check} {result.metric} of {result.subject} is {amount(result.value or 0, result.unit)} over "
            f"{count} fresh runs, {worse.loss:.1%} worse than {than} ({amount(worse.expected, result.unit)}); noise "
            f"accounts for {worse.tolerance:.1%}.",
            next=f"See when it began with `railcheck history {result.parts[0]}`. {_RENEW}",
            undecided=len(result.parts) > 1,
            blocks=(),
        )

    def summary(self, record: Record, asked_for: Collection[int]) -> BaselineUse:
        baseline = self._reference.baseline
        measured = [(step, result) for step, result in record.results() if is_benchmark(result)]
        uncompared = [(step, result) for step, result in measured if not self._has_own_figure(step, result)]
        news = [(step.check, result) for step, result in uncompared if not self._explained(record, step, result)]
        # A part that was blocked or could not be measured has a finding of its own.
        touched = {name for _, result in record.results() for name in (result.subject, *result.parts)}
        # A step that was skipped because the inventory has lost its parts is just what has to be noticed.
        chosen = {step.check for step in record.steps if step.results and step.number in asked_for}
        troubled = {part for _, result in record.results() if result.status == "error" for part in result.parts}
        problems = (result.problem for _, result in record.results() if result.problem)
        troubled |= {node_of(part) for each in problems if each.cause == causes.GPU_COUNT for part in each.parts}
        troubled |= {*record.absent, *record.in_use, *record.put_off}
        expected = {
            measurement.part
            for measurement in baseline.measurements
            if measurement.check in chosen and (not record.nodes or Part(measurement.part).device in record.nodes)
        }
        return BaselineUse(
            version=baseline.version,
            marks=baseline.marks,
            compared=len(measured) - len(uncompared),
            uncompared=len(news),
            missing=_hardware({part for part in expected - touched if node_of(part) not in troubled}),
            new=_hardware({part for check, result in news for part in self._reference.lacking(check, result)}),
            config_changes=tuple(config_changes(baseline, identity.facts_of(record), record.counters)),
        )

    def _has_own_figure(self, step: StepRecord, result: Result) -> bool:
        return self._reference.has(step.check, result) and any(c.against == "baseline" for c in result.comparisons)

    def _explained(self, record: Record, step: StepRecord, result: Result) -> bool:
        """Whether a waiver or a fault, and no change of design, is why the baseline has nothing like this result."""
        reference = self._reference
        if result.waiver or not all(map(reference.knows, result.parts)):
            return bool(result.waiver)
        # Round a faulty part or a busy node, the others are paired and grouped otherwise.
        if step.status in ("fail", "error", "blocked") or record.in_use:
            return True
        # A baseline leaves out a waived path, and with it one direction of the sound port at its other end.
        waived = any(each.check == step.check and record.started.date() <= each.expires for each in record.waivers)
        return waived and reference.has_the_kind(step.check, result)


def _hardware(parts: set[str]) -> tuple[str, ...]:
    """The ports and GPUs among the things that are measured."""
    return tuple(sorted(part for part in parts if Part(part).is_port or Part(part).kind == "gpu"))


def _suspicious(result: Result) -> bool:
    return any(comparison.loss > _SUSPICIOUS_SHARE * comparison.tolerance for comparison in result.comparisons)


def _unconfirmed(result: Result) -> Problem:
    summary = f"{result.metric} of {result.subject} looked worse than expected, and could not be measured again."
    return fault(causes.NOTHING_MEASURED, result.parts, summary, "Run again.", "error")
