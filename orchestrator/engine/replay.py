"""A transport that answers from a recorded run's evidence, so that it can be judged again.

An answer is found by replay key, node and exact request. It is given as often as it was asked for when it was
recorded, and at the same time on the run's clock.
"""

import asyncio
import re
import shlex
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import cast

from orchestrator.diagnosis.limits import is_unsettled
from orchestrator.diagnosis.rounds import missed, one_low_sample
from orchestrator.engine.stalls import Attempt, Stalls, T
from orchestrator.probes import replay_key
from orchestrator.record import causes
from orchestrator.record.results import Evidence, Problem, Result, fault
from orchestrator.record.run import PERSIST
from orchestrator.spec.playbook import Playbook, Step
from orchestrator.store.runs import Run
from orchestrator.transport.base import AccessCause, NodeUnavailable, Serving
from orchestrator.transport.requests import Ending, Locate, Output, Request, Server

# A check that waits this long between two looks wants to see what has changed.
_PAUSE_S = 0.25
# Whoever gave up on a request in the recorded run does so again well within this.
_GIVE_UP_S = 60
_SHOWN_CHARS = 120
# After a stall, Slurm holds the same nodes under another job.
_JOB = re.compile(r"(--jobid=|squeue -h -s -j )\d+")
_THROWN_AWAY = ContextVar("thrown away", default=False)


def step_keys(steps: Sequence[Step]) -> dict[int, str]:
    """By number. A step is known as the nth of its check, so that renumbering a playbook loses nothing."""
    checks = [step.check for step in steps]
    return {step.number: f"{step.check} {checks[: n + 1].count(step.check)}" for n, step in enumerate(steps)}


class Recording:
    def __init__(self, run: Run) -> None:
        self.stored = run
        self.record = run.record()
        self.fabric = run.fabric()
        self._damaged = bool(run.missing_evidence(self.record))
        self.missed: dict[str, list[NodeUnavailable]] = defaultdict(list)
        """By replay key, what was asked for and is not there."""
        self._left: dict[tuple[str, str], dict[str, deque[Evidence]]] = defaultdict(lambda: defaultdict(deque))
        self._searches: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._by_key: dict[str, list[Evidence]] = defaultdict(list)
        for entry in run.evidence():
            self._left[entry.node, _JOB.sub("", entry.command)][entry.scene].extend([entry] * entry.asked)
            self._by_key[entry.scene].append(entry)
            if entry.command.startswith(str(Locate(()))):
                self._searches[entry.node, entry.scene].append(entry.command)
        self._fresh: dict[tuple[str, str, str], Evidence] = {}
        self._waiting = 0
        self._answered_s = 0.0

    def playbook(self) -> Playbook:
        steps = (Step(**step.model_dump(include=set(Step.model_fields))) for step in self.record.steps)
        return Playbook(name=self.record.playbook, steps=tuple(steps))

    def has(self, key: str) -> bool:
        return key in self._by_key

    def entries(self, key: str) -> list[Evidence]:
        return self._by_key.get(key, [])

    def failed_changes(self, key: str) -> list[Result]:
        """The changes that a step could not make. They are not tried again, so they stand."""
        return [result.having(evidence=()) for result in self._results(key) if result.metric in ("change", PERSIST)]

    def unconfirmed(self, key: str, results: Sequence[Result]) -> list[Result]:
        """A step's results. One low figure that the recorded run had no reason to measure again blames no part."""
        if not any(where.partition("/")[0].rpartition(" of ")[2] == key for where in self.missed):
            return list(results)
        failed = {(each.subject, each.metric) for each in self._results(key) if each.status == "fail" or each.waiver}

        def problem(result: Result) -> Problem | None:
            stands = result.status == "fail" and (result.subject, result.metric) in failed
            if stands or not (one_low_sample(result) and result.problem) or is_unsettled(result):
                return None
            why = f" Run {self.record.run_id} holds no retest that could settle it." if missed(result) else ""
            remedy = "Run with these limits on the fabric itself."
            return fault(causes.NOT_RECORDED, result.parts, result.problem.summary + why, remedy, "error").nonblocking()

        return [result.showing(problem(result)) for result in results]

    def _results(self, key: str) -> list[Result]:
        numbers = [number for number, name in step_keys(self.playbook().steps).items() if name == key]
        return [result for number in numbers for result in self.record.step(number).results]

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        if together and not on_line:
            entries = [self._take(node, str(request), measures=True) for request in requests]
            # A benchmark is watched for how long it takes, so a wait that came before it must not be added.
            longest_s = max((entry.duration_s for entry in entries), default=0)
            return [await self._answer(entry, 0 if place else longest_s) for place, entry in enumerate(entries)]
        outputs = []
        for request in requests:
            entry = self._take(node, self._as_recorded(node, request), measures=on_line is not None)
            if on_line:
                for line in entry.stdout.split("\n"):
                    on_line(line)
            outputs.append(await self._answer(entry, entry.duration_s if together else entry.ended_s))
        return outputs

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        entries = [self._take(node, str(server.command), measures=True) for server in servers]
        for entry in entries:
            if entry.listening is None:  # The node was lost before they were started.
                await self._answer(entry, entry.ended_s)
        yield _Servers(self, entries)

    async def close(self) -> None:
        """Nothing was started."""

    def _as_recorded(self, node: str, request: Request) -> str:
        """Fewer steps need fewer programs, and a search for more of them answers that too."""
        searches = self._searches[node, replay_key.current()]
        if not isinstance(request, Locate) or str(request) in searches:
            return str(request)
        return next((text for text in searches if set(request.names) <= set(shlex.split(text)[2:])), str(request))

    def _take(self, node: str, command: str, *, measures: bool) -> Evidence:
        """A measurement is given only where and as often as it was taken. Two attempts are never one answer."""
        key, by_key = replay_key.current(), self._left.get((node, _JOB.sub("", command)), {})
        if measures or (not self._waiting and asyncio.get_running_loop().time() - self._answered_s > _PAUSE_S):
            self._fresh.clear()
        left = by_key.get(key)
        if left is None and not measures and self.has(key) and replay_key.is_cached():
            # A fact that is learned once in a run, by whichever step comes to need it first.
            left = next((deque([each[0]]) for each in by_key.values() if each), None)
        # Today's checks may look more often than the recorded ones did, with nothing happening in between.
        entry = left.popleft() if left else self._fresh.get((key, node, command))
        if entry is None:
            raise self._missing(node, command)
        if not measures:
            self._fresh[key, node, command] = entry
        return entry

    async def _answer(self, entry: Evidence, longest_s: float) -> Output:
        clock = asyncio.get_running_loop().time
        self._waiting += 1
        try:
            await asyncio.sleep(min(entry.ended_s - clock(), longest_s))
            if entry.ending == "abandoned":
                await asyncio.sleep(_GIVE_UP_S)
                raise self._missing(entry.node, entry.command)
        finally:
            self._waiting -= 1
            self._answered_s = clock()
        if lost := entry.unavailable:
            raise NodeUnavailable(entry.node, cast(AccessCause, lost.cause), lost.summary, lost.next)
        ending = cast(Ending, entry.ending)
        return Output(entry.stdout, entry.stderr, entry.exit_status, ending, entry.duration_s, entry.truncated)

    def _missing(self, node: str, command: str) -> NodeUnavailable:
        shown = command if len(command) <= _SHOWN_CHARS else f"{command[:_SHOWN_CHARS]}..."
        summary = f"Run {self.record.run_id} has no answer from {node} to `{shown}` at this point."
        remedy = "Record a new run with this inventory and playbook."
        if self._damaged:
            remedy = (
                f"Evidence is missing from {self.stored.directory}: restore its evidence.jsonl, or record a new run."
            )
        elif self.record.resumed_from:
            remedy += f" For a step that was carried over, replay {self.record.resumed_from} instead."
        error = NodeUnavailable(node, "not-recorded", summary, remedy)
        if not _THROWN_AWAY.get():
            self.missed[replay_key.current()].append(error)
        return error


class RecordedStalls(Stalls):
    """What a stall cut off is taken as far as it got, since the checks remember what they learned in it."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._until_s = {name: stall.ended_s for stall in recording.record.stalls for name in stall.repeated}

    async def _attempt(self, attempt: Attempt, work: Callable[[], Awaitable[T]]) -> T:
        if attempt.name not in self._until_s:
            return await work()
        attempt.alarm.reschedule(self._until_s[attempt.name])
        token = _THROWN_AWAY.set(True)
        try:
            await work()
            return await asyncio.Future[T]()
        finally:
            attempt.void = True
            _THROWN_AWAY.reset(token)

    @asynccontextmanager
    async def _asking(self, node: str) -> AsyncIterator[None]:
        async with super()._asking(node):
            try:
                yield
            except NodeUnavailable as error:
                if error.cause == causes.NOT_RECORDED and _THROWN_AWAY.get():
                    await asyncio.Future()
                raise


@dataclass(frozen=True)
class _Servers:
    recording: Recording
    entries: Sequence[Evidence]

    @property
    def listening(self) -> Sequence[bool]:
        return [bool(entry.listening) for entry in self.entries]

    async def finish(self, grace_s: float) -> list[Output]:
        return [await self.recording._answer(entry, entry.ended_s) for entry in self.entries]
