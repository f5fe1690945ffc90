"""What earlier steps mean for a step, as blocks and waivers, and what its own results come to."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.diagnosis import findings
from orchestrator.diagnosis.findings import Alarm
from orchestrator.diagnosis.limits import WAIVER_ROOM, below_healthy, below_peers, unsettled
from orchestrator.diagnosis.tomography import narrowed
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, amount, node_of, within
from orchestrator.record.run import Record, StepRecord
from orchestrator.spec.fabric import Fabric, Waiver
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part


@dataclass(frozen=True)
class Block:
    step: int
    tags: tuple[str, ...] | None
    reason: str
    in_use: bool = False
    """It is a job, and no fault."""


_PERFTEST = frozenset(("gpu-perftest", "tool:ib_write_bw", "tool:ib_write_lat"))


class Blocks:
    def __init__(self) -> None:
        self._by_part: dict[str, dict[tuple[int, tuple[str, ...] | None], Block]] = defaultdict(dict)

    def add(self, step: int, result: Result, held_by: Block | None = None) -> None:
        """`held_by` is what kept a blocked result from being measured."""
        if result.status not in ("fail", "error", "blocked"):
            return
        if problem := result.problem:
            reason = f"step {step} found {problem.cause} on {', '.join(problem.parts[:4])}"
            block = Block(step, problem.blocks, reason, result.in_use)
        elif held_by and held_by.tags and _PERFTEST.issuperset(held_by.tags):
            # That says nothing against the rails, and NCCL has programs of its own.
            return
        else:
            block = Block(step, None, result.reason, result.in_use)
        # A tool that failed is put down to its node, but stands in the way only of the parts that it was testing.
        parts = (problem and problem.parts) or result.parts
        if problem and problem.cause.of_tool:
            blamed = set(parts)
            parts = tuple(part for part in result.parts if node_of(part) in blamed) or result.parts or parts
        for part in parts:
            # Every GPU benchmark takes a node's GPUs together.
            self._by_part[node_of(part) if Part(part).kind == "gpu" else part].setdefault((step, block.tags), block)

    def first(self, parts: Iterable[str], steps: Collection[int], tags: frozenset[str]) -> Block | None:
        """The earliest thing in these steps that blocks a check with these tags, on these parts or what holds them."""
        if not self._by_part:
            return None
        blocks = [
            block
            for part in parts
            for name in within(part)
            for block in self._by_part.get(name, {}).values()
            if block.step in steps and (block.tags is None or not tags.isdisjoint(block.tags))
        ]
        return min(blocks, key=lambda block: block.step, default=None)


_NVLINK_COPIES = ("between_nodes", "device_to_device")
# For a waiver without `down_to`. A floor lies about a tenth under what healthy hardware gives.
_HALF, _HALF_OF_HEALTHY = 0.5, 0.45
# The same, for flaps and errors: as many as a replugged cable gives.
_FEW = 2


@dataclass(frozen=True)
class _Granted:
    """A fault that an earlier step found, and a waiver covered."""

    waiver: Waiver
    problem: Problem
    parts: tuple[str, ...]
    share: float
    """What it leaves of those parts' rate in the step at hand."""


@dataclass
class Waivers:
    """The waivers as they bear on one step.

    A waiver turns one failure into a warning: a cause, on a part, down to a figure, and the symptoms that it explains.
    It never turns something unmeasured into one.
    """

    fabric: Fabric
    record: Record
    step: StepRecord

    @cached_property
    def _granted(self) -> list[_Granted]:
        earlier = (step for step in self.record.steps if step is not self.step and self.fabric.waivers)
        return [
            self._grant(waiver, problem, result)
            for step in earlier
            for result in step.results
            if (waiver := result.waiver) and (problem := result.problem) and waiver.check == step.check
        ]

    def _grant(self, waiver: Waiver, problem: Problem, result: Result) -> _Granted:
        share, ceilings = self._share_left(waiver, problem, result), dict(problem.ceilings_gbps)
        if not (ceilings and "rail-bandwidth" in self.step.traits):
            return _Granted(waiver, problem, problem.parts, share)
        return _Granted(waiver, problem, tuple(ceilings), max(share, min(ceilings.values()) / self.fabric.port_gbps))

    def _share_left(self, waiver: Waiver, problem: Problem, result: Result) -> float:
        """As measured, so that a second fault still shows. Until then, as the waiver allows."""
        cause, traits, limit = problem.cause, set(self.step.traits), result.limit
        slows_rails = (cause.explains is None or cause.symptom) and result.unit in ("Gb/s", None)
        copies = cause.symptom and result.metric in _NVLINK_COPIES and "nvlink" in traits
        slowed = (slows_rails and "rail-bandwidth" in traits) or copies or traits.intersection(cause.explains or ())
        if self.step.check == waiver.check or not slowed:
            return 1
        if result.value and limit and limit.min:
            return min(1, result.value * limit.waived_share / (limit.healthy or limit.reference or limit.min))
        if waiver.down_to and waiver.down_to.unit in ("%", "Gb/s"):
            return min(1, waiver.down_to.value / (100 if waiver.down_to.unit == "%" else self.fabric.speed_gbps))
        # Once a step has measured what the fault costs, the next needs no more room than that.
        seen = [
            symptom.value * WAIVER_ROOM / symptom.limit.min
            for _, symptom in self.record.results()
            if symptom.waiver == waiver and symptom.value and symptom.limit and symptom.limit.min
        ]
        return min(max(_HALF, min(seen, default=0)), WAIVER_ROOM) if cause.explains else 1

    @cached_property
    def _ports(self) -> dict[str, Port]:
        return {port.name: port for port in self.fabric.ports}

    def share(self, parts: Sequence[str]) -> float:
        """What waived faults leave of the rate of a test on these parts. It runs at the pace of the slowest."""
        return min((granted.share for granted in self._slowing(parts)), default=1)

    def _slowing(self, parts: Sequence[str]) -> list[_Granted]:
        if not (slow := [granted for granted in self._granted if granted.share < 1]):
            return []
        used = {whole for part in parts for whole in within(part)}
        ports = [self._ports[part] for part in parts if part in self._ports]
        leaves = {(port.index, leaf) for port in ports if (leaf := self.fabric.topology.leaf(port))}
        for index, leaf in leaves:
            crossing = any(index == same and other is not leaf for same, other in leaves)
            used |= {leaf.name, *((leaf.uplinks_name, *leaf.above) if crossing else ())}
        # A test that names no GPU may have used any of its nodes'.
        any_gpu = not any(Part(part).kind == "gpu" for part in parts)

        def uses(part: str) -> bool:
            return part in used or (any_gpu and Part(part).kind == "gpu" and node_of(part) in used)

        return [granted for granted in slow if any(map(uses, granted.parts))]

    def review(self, results: Sequence[Result], *, benchmark: bool) -> Iterator[Result]:
        """The step's results that waivers cover, as warnings, and those that one on their part fails to cover."""
        today = self.record.started.date()
        own = [w for w in self.fabric.waivers if w.check == self.step.check and today <= w.expires]
        if not (own or self._granted):
            return
        # A warning that explains later failures needs a waiver as much as they do.
        alarms = [
            alarm
            for alarm in findings.alarms_of(self.step, results)
            if alarm.problem.status == "fail" or (alarm.problem.status == "warn" and alarm.problem.cause.explains)
        ]
        taken: dict[tuple[Waiver, str], str] = {}
        for cluster in findings.clustered(alarms):
            located, seen_on = set(findings.locate(cluster).parts), {p for s in cluster for p in s.result.parts}
            for alarm in cluster:
                parts = alarm.problem.parts
                parts = tuple(located.intersection(parts)) or parts if alarm.problem.undecided else parts
                measured = alarm.result.value is not None or not benchmark or alarm.problem.cause.read_off
                if measured and (revised := self._explained(alarm, parts)):
                    yield revised
                    continue
                refusals: dict[Waiver, str | None] = {}
                for waiver in (w for w in own if any(self._names(w, part, seen_on) for part in parts)):
                    refusals[waiver] = _refusal(waiver, alarm) if measured else "nothing was measured"
                    if not (refusals[waiver] or waiver.cause):
                        first = taken.setdefault((waiver, alarm.result.subject), alarm.problem.cause)
                        refusals[waiver] = None if first == alarm.problem.cause else f"it already covers {first}"
                good = [waiver for waiver, why in refusals.items() if why is None]
                left = [part for part in parts if not any(self._names(w, part, seen_on) for w in good)]
                if good and not left:
                    yield _warning(alarm.result, alarm.problem, good[0])
                elif refusals and alarm.problem.status == "fail":
                    waiver, why = (good[0], f"it may lie in {left[0]}") if good else next(iter(refusals.items()))
                    remedy = f"{alarm.problem.next} The waiver on {waiver.part} does not cover this: {why}."
                    yield alarm.result.amended(next=remedy)

    def _names(self, waiver: Waiver, part: str, seen_on: Collection[str]) -> bool:
        """A waiver reaches along a cable only for a fault that its own end shows too."""
        ends = self.fabric.topology.cable(self._ports[part]) if part in self._ports else ()
        names = (part, *(end.name for end in ends if end.name in seen_on))
        return any(waiver.part in within(name) for name in names)

    def _explained(self, alarm: Alarm, parts: Sequence[str]) -> Result | None:
        """The result as a warning, where a fault that was waived in an earlier step accounts for all of it."""
        result, problem = alarm.result, alarm.problem
        if not problem.cause.symptom:
            for again in (granted for granted in self._granted if granted.problem.cause == problem.cause):
                same = parts and all(any(Part(part).overlaps(its) for its in again.problem.parts) for part in parts)
                if same and result.value is not None and not _refusal(again.waiver, alarm):
                    return _warning(result, problem, again.waiver)
        elif slowing := self._slowing(result.parts):
            granted = min(slowing, key=lambda each: each.share)
            if _within_share(result, granted.share):
                symptom = granted.problem.having(summary=problem.summary)
                return result.showing(symptom).having(waiver=granted.waiver)
        return None


def _within_share(result: Result, share: float) -> bool:
    """Whether a figure is as good as this share of all that it missed. What was scaled already is not scaled again."""
    limit, value = result.limit, result.value
    if not (value and limit and limit.min):
        return False
    scaled = limit.waived_share < 1
    expected = [comparison.expected for comparison in result.comparisons if comparison.regressed]
    if limit.miss(value) and (scaled or value < limit.min * share):
        return False
    if scaled and any(figure * WAIVER_ROOM <= (limit.reference or limit.min) for figure in expected):
        return False
    return bool(limit.miss(value) or expected) and all(value >= figure * share * WAIVER_ROOM for figure in expected)


def _refusal(waiver: Waiver, alarm: Alarm) -> str | None:
    """Why a waiver on the right part does not cover this, if it does not."""
    cause, result = alarm.problem.cause, alarm.result
    # Routing goes round an uplink that is down.
    never = cause.waivable == "never" and not all(Part(part).kind == "uplink" for part in alarm.problem.parts or [""])
    if never or ("cables" in alarm.traits and result.metric == "speed" and result.value is None):
        return "nothing can be measured through a part that is down"
    if waiver.cause and waiver.cause != cause:
        return f"it is for {waiver.cause}, and step {result.step} found {cause}"
    if not waiver.cause and cause.waivable == "by name":
        return f"it would have to have `cause: {cause}`"
    if result.value is None or (worst := _worst_accepted(waiver, result)) is None:
        return None
    ceiling = result.limit and result.limit.min is None
    if result.value <= worst if ceiling else result.value >= worst:
        return None
    return f"it goes as far as {amount(worst, result.unit)}" + ("" if waiver.down_to else ", having no `down_to`")


def _worst_accepted(waiver: Waiver, result: Result) -> float | None:
    limit, figure = result.limit, waiver.down_to
    if figure and figure.unit == result.unit:
        return figure.value
    if limit is None:
        return None
    if limit.min is None:
        if limit.max:
            return max(limit.max, limit.healthy or 0) / (figure.value / 100 if figure and figure.unit == "%" else _HALF)
        return 100 * _HALF if result.unit == "%" else _FEW
    if figure and figure.unit == "%":
        return (limit.reference or limit.min) / limit.waived_share * figure.value / 100
    return max(_HALF * limit.min, _HALF_OF_HEALTHY * (limit.healthy or 0)) / limit.waived_share


def _warning(result: Result, problem: Problem, waiver: Waiver) -> Result:
    remedy = f"Waived until {waiver.expires}: {waiver.reason.rstrip('.')}. {problem.next}"
    return result.showing(problem.having(status="warn", next=remedy)).having(waiver=waiver)


def declining(fabric: Fabric, result: Result) -> Result:
    """The result as skipped, where it could not be measured and the inventory declines that."""
    if not (result.problem and result.problem.declinable in fabric.declined):
        return result
    return result.having(status="skipped", problem=None, declined=result.problem.declinable)


def concluded(waivers: Waivers, results: Sequence[Result], baseline: int | None, *, benchmark: bool) -> list[Result]:
    """What a step's results come to, all together. A waiver covers a part, so each problem has to be located first."""
    fabric, step = waivers.fabric, waivers.step
    weighed = unsettled(step.check, [declining(fabric, result) for result in results])
    now = {result.id: below_healthy(step.check, result) for result in narrowed(fabric, weighed)}
    if baseline is not None:
        now |= {result.id: result for result in _new_losses(step, list(now.values()), baseline)}
    now |= {result.id: result for result in waivers.review(list(now.values()), benchmark=benchmark)}
    return list(now.values())


def _new_losses(step: StepRecord, results: Sequence[Result], baseline: int) -> Iterator[Result]:
    """What meets its floor and fails beside its peers is a regression, if the baseline has it otherwise."""
    for cluster in findings.clustered(s for s in findings.alarms_of(step, results) if s.problem.status == "fail"):
        worse = [c for alarm in cluster for c in alarm.result.comparisons if c.against == "baseline" and c.regressed]
        for alarm in cluster if worse and all(below_peers(alarm.result) for alarm in cluster) else ():
            since = f"It is {statistics.median(c.loss for c in worse):.1%} worse than baseline {baseline}."
            yield alarm.result.amended(cause=causes.REGRESSION, summary=f"{alarm.problem.summary} {since}")
