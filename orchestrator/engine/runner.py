"""Takes a plan through its steps, writing everything down as it happens."""

import asyncio
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain

from orchestrator.checks.gpus.health import LAST_GPU_READINGS, GpuHealth
from orchestrator.checks.nodes.idle import Idle
from orchestrator.checks.ports.counters import LAST_READINGS, Counters
from orchestrator.diagnosis.findings import Stop, conclude, drain_list
from orchestrator.diagnosis.in_use import DAY_S, History
from orchestrator.diagnosis.steps import Blocks, concluded
from orchestrator.engine import changes, rails
from orchestrator.engine.allocation import REPLAY_KEY, Allocation, RecordedAllocation
from orchestrator.engine.plan import Plan, PlannedStep
from orchestrator.engine.regression import Regression
from orchestrator.engine.replay import RecordedStalls, Recording, step_keys
from orchestrator.engine.resume import ReplayedResumeCache, ResumeCache, ResumedRun
from orchestrator.engine.stalls import Stalls
from orchestrator.engine.step import BusyNodes, StepContext, StepLog, run_check
from orchestrator.probes.nodes import Nodes, unavailable
from orchestrator.probes.replay_key import scope
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.gauges import Forecast
from orchestrator.record.results import Result, fault, within, worst
from orchestrator.record.run import (
    BaselineCompared,
    Event,
    ForecastsMade,
    Invocation,
    Record,
    RunFinished,
    RunStarted,
    Simulation,
    StepFinished,
    StepRecord,
    StepStarted,
)
from orchestrator.store import latest, recent
from orchestrator.store.baselines import Baseline
from orchestrator.store.measured import Measured
from orchestrator.store.runs import Run, Runs
from orchestrator.transport.base import Transport

# Beyond what can be excused, only to say how long it has been.
_LOOK_FURTHER_S = 30 * DAY_S


class Runner:
    def __init__(
        self,
        plan: Plan,
        transport: Transport,
        run: Run,
        listener: Callable[[Event], None] | None = None,
        simulation: Simulation | None = None,
        baseline: Baseline | None = None,
        *,
        earlier: ResumedRun | None = None,
        invocation: Invocation | None = None,
        rotation: int = 0,
    ) -> None:
        self._recording = recording = transport if isinstance(transport, Recording) else None
        self._keys = step_keys(plan.playbook.steps)
        self._regression = Regression(baseline) if baseline else None
        self._plan, self._run, self._listener = plan, run, listener
        self._slurm: Allocation | RecordedAllocation | None = None
        self._not_held: list[Result] = []
        transport = self._stalls = RecordedStalls(recording) if recording else Stalls(transport, self._emit)
        if recording and recording.has(REPLAY_KEY):
            self._slurm = RecordedAllocation(recording)
        elif plan.fabric.slurm and plan.checks and not recording:
            self._slurm = Allocation(plan, plan.fabric.slurm, transport)
            transport = self._slurm.guard
        self._nodes = Nodes(plan.fabric, transport, run.add_evidence, batched=not recording)
        self._blocks = Blocks()
        self._busy = BusyNodes()
        self._unproven: list[Result] = []
        """What finding the rails gave."""
        self._unreported: list[Result] = []
        self._begun = False
        self._record = Record(
            run_id=run.id,
            simulated=simulation is not None,
            simulation=simulation,
            fabric=plan.fabric.name,
            platform=plan.fabric.platform,
            playbook=plan.playbook.name,
            railcheck_version=version("railcheck"),
            narrowed=plan.narrowed,
            nodes=plan.fabric.selected,
            partners=plan.fabric.partners,
            absent=plan.fabric.absent,
            apply=plan.apply and not recording,
            invocation=invocation,
            resumed_from=earlier.record.run_id if earlier else None,
            replay_of=recording.record.run_id if recording else None,
            rotation=recording.record.rotation if recording else earlier.record.rotation if earlier else rotation,
            waivers=plan.fabric.waivers,
            excuse_s=recording.record.excuse_s if recording else _excuse_s(plan),
            started=datetime.now(UTC),
            steps=[StepRecord(**dict(planned.step), traits=planned.check.traits) for planned in plan.steps],
        )
        if recording:
            self._record.last_readings, self._record.stalls = recording.record.last_readings, recording.record.stalls
        elif any(isinstance(check, Counters) for check in plan.checks):
            self._record.last_readings = latest.last_readings(
                run, plan.fabric, simulated=bool(simulation), unattended=plan.playbook.unattended, resumed=bool(earlier)
            )
        LAST_READINGS.of(self._nodes).update(self._record.last_readings)
        if recording:
            self._record.last_gpu_readings = recording.record.last_gpu_readings
        elif any(isinstance(check, GpuHealth) for check in plan.checks):
            self._record.last_gpu_readings = latest.last_gpu_readings(
                run, plan.fabric, simulated=bool(simulation), unattended=plan.playbook.unattended, resumed=bool(earlier)
            )
        LAST_GPU_READINGS.of(self._nodes).update(self._record.last_gpu_readings)
        self._history = _history(self._record, run, plan, recording)
        self._earlier = earlier
        self._resumed: ResumeCache | None = None

    async def run(self) -> Record:
        """Run to the end. Cancelling it cleans up the nodes, and still gives and saves the record."""
        clock = asyncio.get_running_loop().time
        began = clock()
        stopped: Stop | None = None
        self._emit(RunStarted(record=self._record.model_copy(deep=True)))
        try:
            async with asyncio.timeout(self._plan.playbook.time_limit_s):
                if self._slurm:
                    await self._slurm.take(self._nodes.session())
                await self._find_rails()
                for planned in self._plan.in_turn():
                    await self._step(planned)
        except TimeoutError:
            stopped = "time-limit"
        except asyncio.CancelledError:
            stopped = "interrupted"
        finally:
            await self._clean_up()
        if self._regression:
            chosen = [planned.step.number for planned in self._plan.steps if planned.chosen]
            self._emit(BaselineCompared(baseline=self._regression.summary(self._record, chosen)))
        if (forecasts := self._forecasts(stopped)) is not None:
            self._emit(ForecastsMade(forecasts=forecasts))
        verdict, findings = conclude(self._record, stopped)
        drain, duration_s = tuple(drain_list(self._plan.fabric, findings)), round(clock() - began, 3)
        ending = RunFinished(verdict=verdict, findings=tuple(findings), drain=drain, duration_s=duration_s)
        self._emit(ending.having(not_persisted=changes.not_persisted(self._record)))
        self._run.save(self._record)
        return self._record

    def _forecasts(self, stopped: Stop | None) -> tuple[Forecast, ...] | None:
        """A replay gives those of its run, since the history has moved on."""
        if self._recording:
            return self._recording.record.forecasts
        if stopped or self._record.narrowed:
            return None
        return recent.forecasts(Runs(self._run.directory.parent), self._record, self._plan.fabric)

    async def _find_rails(self) -> None:
        with scope(rails.REPLAY_KEY):
            found = await rails.find(self._nodes)
        self._plan, self._nodes.fabric = self._plan.on(found.fabric), found.fabric
        self._run.save_fabric(found.fabric)
        self._unproven = self._unreported = found.problems
        if self._recording and self._recording.record.resumed_from:
            self._resumed = ReplayedResumeCache(self._recording, found.fabric, self._record)
        elif self._earlier and not self._regression:  # A baseline can show a smaller loss than a short round can.
            self._resumed = ResumeCache(self._earlier, found.fabric, self._record)

    async def _clean_up(self) -> None:
        """An interruption that comes after the last step has nothing left to stop, and must not cost the record."""

        async def close() -> None:
            try:
                await self._stalls.end()
            finally:
                await self._nodes.close()

        closing = asyncio.ensure_future(close())
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing

    def _emit(self, event: Event) -> None:
        event.apply(self._record)
        self._run.add_event(event)
        if self._listener:
            self._listener(event)

    async def _step(self, planned: PlannedStep) -> None:
        clock, number = asyncio.get_running_loop().time, planned.step.number
        context = StepContext(
            fabric=self._plan.fabric,
            step=planned.step,
            rotation=self._record.rotation,
            nodes=self._nodes,
            checks=self._plan.checks,
            apply=self._plan.apply,
            persist=self._plan.persist,
            operator=self._plan.operator,
            journal=(lambda action, change: None) if self._recording else self._run.journal,
            planned=planned,
            blocks=self._blocks,
            record=self._record,
            stalls=self._stalls,
        )
        self._stalls.step = number
        began, log = clock(), StepLog(context, self._emit)
        self._emit(StepStarted(step=number))
        if planned.skip:
            skipped = Result(subject="all", metric=planned.check.name, status="skipped", reason=planned.skip)
            log.add(*self._plan.gaps(planned) or [skipped])
            await self._begin(log, changed=False)
        else:
            await self._measure(log)
        baseline = self._regression.version if self._regression else None
        benchmark = planned.check.limit_shape is not None
        log.allow_for_jobs()
        log.results = concluded(context.waivers, log.results, baseline, benchmark=benchmark)
        if self._recording and benchmark:
            log.results = self._recording.unconfirmed(self._keys[number], log.results)
        log.block()
        deferred = tuple(log.excuse(self._history))
        log.publish()
        status = worst(result.status for result in log.results)
        self._emit(StepFinished(step=number, status=status, duration_s=round(clock() - began, 3), deferred=deferred))

    async def _measure(self, log: StepLog) -> None:
        context, planned = log.context, log.context.planned
        key = self._keys[planned.step.number]
        self._report_slurm(log, "")
        given = len(log.results)
        self._hold_unproven(planned.step.number)
        try:
            await self._prepare(log)
            if planned.unfit:
                summary = f"The schedule does not fit the rails that were found. {planned.unfit}"
                log.add(_of_all(context, causes.SCHEDULE_UNFIT, summary, "Correct the schedule.", blocks=()))
            else:
                with scope(key):
                    await run_check(log, self._resumed, self._regression)
                with scope(f"idle after {key}"):
                    await self._busy.explain_loss(log)
                if context.persist and context.apply and not self._recording:
                    with scope(f"persistence of {key}"):
                        await changes.persist(log)
        except asyncio.CancelledError:
            log.publish()
            raise
        except Exception as error:
            # The record cannot be written. A timeout is an OSError too, but a check's own.
            if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                raise
            # A defect in one check must not cost the others, nor pass.
            log.add(_own_fault(context, causes.INTERNAL_ERROR, _describe(error)))
        if len(log.results) == given:
            log.add(_own_fault(context, causes.NOTHING_MEASURED, "it gave no result"))
        log.add(*self._plan.gaps(planned))
        self._report_unproven(log)
        self._report_missed(log)
        self._report_slurm(log, key)

    async def _prepare(self, log: StepLog) -> None:
        context = log.context
        name, changed = self._keys[context.step.number], False
        with scope(f"idle before {name}"):
            await self._busy.hold_back(log)
        if context.planned.check.desired(context.fabric, persist=context.persist):
            with scope(f"changes of {name}"):
                if not context.apply:
                    await changes.list_changes(log)
                elif self._recording:
                    log.add(*self._recording.failed_changes(name))
                    log.block()
                else:
                    changed = await changes.make_changes(log)
        await self._begin(log, changed=changed)

    async def _begin(self, log: StepLog, *, changed: bool) -> None:
        """A change can bounce a link, which must not then count as a flap."""
        context, planned = log.context, log.context.planned
        again = f"begin again in {self._keys[planned.step.number]}"
        if self._recording and self._recording.has(again):
            name = again
        elif changed or (
            not self._begun and not planned.skip and (planned.check.uses_rails or planned.check.uses_gpus)
        ):
            name = again if self._begun else "begin"
        else:
            return
        self._begun = True
        with scope(name):
            for seen in chain(*await asyncio.gather(*(other.begin(context) for other in context.checks))):
                log.add(seen)

    def _hold_unproven(self, step: int) -> None:
        """A port that is not proven to be a rail blocks every step, whatever that step needs."""
        for result in self._unproven:
            self._blocks.add(step, result.having(status="blocked", problem=None, reason=rails.reason(result)))

    def _report_unproven(self, log: StepLog) -> None:
        """Each once, in the first step that it stands in the way of."""
        held = {part for each in log.results if each.status == "blocked" and not each.problem for part in each.parts}
        due = [result for result in self._unreported if any(held.intersection(within(port)) for port in result.parts)]
        self._unreported = [result for result in self._unreported if result not in due]
        log.add(*due)

    def _report_slurm(self, log: StepLog, finished_key: str) -> None:
        """A node that is not held is reported once, and blocks every step, whatever that step needs."""
        if self._slurm:
            self._not_held += log.record(self._slurm.news(finished_key))
            for result in self._not_held:
                self._blocks.add(log.context.step.number, result.having(problem=None))

    def _report_missed(self, log: StepLog) -> None:
        """A check can do without some answers on a real node. That a recording lacks one must not go unseen."""
        name = self._keys[log.context.step.number]
        by_key = self._recording.missed.items() if self._recording else ()
        missed = next((errors[0] for where, errors in by_key if where.partition("/")[0] == name), None)
        if missed and not any(result.problem and result.problem.cause == causes.NOT_RECORDED for result in log.results):
            result = Result.of(log.context.planned.check.name, unavailable(missed).nonblocking())
            log.add(result.having(subject=missed.node, parts=(missed.node,)))


def _excuse_s(plan: Plan) -> float | None:
    """Nobody accepts a fabric, or asks for some nodes by name, to hear that they were busy."""
    if not plan.playbook.unattended or plan.fabric.selected or any(each.step.layer for each in plan.steps):
        return None
    own = next((check for check in plan.checks if isinstance(check, Idle)), None)
    return (own or Idle.model_validate(plan.fabric.settings.get(Idle.name, {}))).excuse_days * DAY_S or None


def _history(record: Record, run: Run, plan: Plan, recording: Recording | None) -> History:
    """A replay knows what its recording knew."""
    if recording or not record.excuse_s:
        deferred = recording.record.deferred if recording else ()
        known = {(each.test, part): each.last for each in deferred for part in each.parts}
        return lambda test, part: known.get((test, part))
    return Measured(
        run, plan.fabric, record.started, record.excuse_s + _LOOK_FURTHER_S, simulated=record.simulated
    ).last


def _of_all(context: StepContext, cause: Cause, summary: str, remedy: str, **more: object) -> Result:
    nodes = (node.name for node in context.fabric.nodes)
    return Result.of(context.step.check, fault(cause, nodes, summary, remedy, "error", **more)).having(subject="all")


def _describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} in {place.name}, line {place.lineno}"


def _own_fault(context: StepContext, cause: Cause, what: str) -> Result:
    step, package = context.step, type(context.planned.check).__module__.partition(".")[0]
    where = "railcheck itself" if package == "orchestrator" else f"the plug-in {package}"
    summary = f"Step {step.number} ({step.check}) failed in {where}: {what}."
    return _of_all(context, cause, summary, "Report this, with the run's directory.")
