"""Holds a fabric's idle nodes in Slurm for as long as a run lasts, and keeps every request away from the others."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import cast

from orchestrator.engine.plan import Plan
from orchestrator.engine.replay import Recording, step_keys
from orchestrator.probes import replay_key, slurm
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.probes.replay_key import scope
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, fault
from orchestrator.spec.slurm import Slurm, hostlist
from orchestrator.transport.base import AccessCause, NodeUnavailable, Serving, Transport
from orchestrator.transport.requests import Output, Request, Server
from orchestrator.transport.shell import CutOff
from parsers.slurm import SlurmJob, SlurmNode, parse_job

_IN_USE = ("allocated", "mixed", "completing", "planned", "reserved", "maint")
_SUFFIXES = {
    "*": "not responding",
    "~": "powered off",
    "#": "powering up",
    "%": "powering down",
    "!": "about to power down",
    "$": "reserved for maintenance",
    "@": "waiting to reboot",
    "^": "rebooting",
    "-": "planned for another job",
    "+": "completing a job",
}
_SHOWN_CHARS = 80


def some(nodes: Sequence[str]) -> str:
    """Short enough for a summary."""
    folded = hostlist(nodes)
    return folded if len(folded) <= _SHOWN_CHARS else f"{nodes[0]} and {len(nodes) - 1} other nodes"


def sort_out(
    settings: Slurm, names: Sequence[str], listed: Sequence[SlurmNode]
) -> tuple[list[SlurmNode], list[Problem]]:
    """The idle nodes, and one problem for each reason that others have."""
    wanted = set(names)
    # A job lies in one partition.
    sizes = Counter((node.partition, node.in_default) for node in listed if node.name in wanted)
    partition = max(sizes, key=lambda key: (sizes[key], key[1]))[0] if sizes else settings.partition
    known = {node.name: node for node in listed if node.partition == partition}
    free_states = ("reserved", "maint") if settings.reservation else ("idle",)
    idle: list[SlurmNode] = []
    others: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        if (node := known.get(name)) and node.state in free_states:
            idle.append(node)
        else:
            others[(node.state, node.reason) if node else ("", "")].append(name)
    return idle, [_problem(settings, partition, *why, nodes) for why, nodes in others.items()]


def _problem(settings: Slurm, partition: str | None, state: str, reason: str, nodes: list[str]) -> Problem:
    base = state.rstrip("".join(_SUFFIXES))
    words = " and ".join([base, *(_SUFFIXES[suffix] for suffix in state[len(base) :])])
    summary = f"Slurm has {some(nodes)} {words}{f' ({reason})' if reason else ''}."
    cause = causes.NODE_OUT_OF_SERVICE
    if not state:
        summary = f"Slurm does not have {some(nodes)}{f' in the partition {partition}' if partition else ''}."
        remedy = "Name each node as `sinfo -N` does, and check `slurm: {partition: ...}` in the inventory."
    elif state == "idle":
        summary = f"Slurm does not have {some(nodes)} in the reservation {settings.reservation}."
        remedy = "See `scontrol show reservation`: it has to be in force, and to hold every node that is to be tested."
    elif state in ("reserved", "maint"):
        cause, remedy = causes.NODE_BUSY, "If the reservation is yours, name it as `slurm: {reservation: ...}`."
    elif base in _IN_USE and not state.endswith("*"):
        cause, remedy = causes.NODE_BUSY, f"Run again when `squeue -w {nodes[0]}` shows no job."
    else:
        remedy = "Have it returned to service, inside a reservation if it is not yet to take jobs; or test it from an "
        remedy += "inventory without `slurm`."
    return fault(cause, tuple(nodes), summary, remedy, "blocked")


REPLAY_KEY = "allocation"
"""Dealings with Slurm itself, which load no node and always pass."""


class Guard:
    def __init__(self, inner: Transport, before_closing: Callable[[], Awaitable[None]]) -> None:
        self._inner = inner
        self._before_closing = before_closing
        self._running: dict[str, dict[asyncio.Timeout, bool]] = defaultdict(dict)
        """By node, what stops each request, and whether it may be begun again."""
        self._held = asyncio.Event()
        self._held.set()
        self.barred: dict[str, Problem] = {}

    @contextmanager
    def between_jobs(self) -> Iterator[None]:
        """Nothing runs on nodes that Slurm may give to others. What is stopped is begun again afterwards."""
        self._held.clear()
        for alarm, repeatable in (each for alarms in self._running.values() for each in alarms.items()):
            if repeatable and not alarm.expired():
                alarm.reschedule(0)
        try:
            yield
        finally:
            self._held.set()

    def bar(self, problem: Problem) -> None:
        """Stop what runs on the problem's nodes, and refuse whatever follows."""
        for node in problem.parts:
            self.barred[node] = problem
            for alarm in self._running.pop(node, ()):
                if not alarm.expired():
                    alarm.reschedule(0)

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        if replay_key.current() == REPLAY_KEY:
            return await self._inner.run(node, requests, together=together, on_line=on_line)
        while True:
            await self._held.wait()
            self._admit(node)
            try:
                async with asyncio.timeout(None) as alarm:
                    self._running[node][alarm] = on_line is None
                    return await self._inner.run(node, requests, together=together, on_line=on_line)
            except TimeoutError:
                if not alarm.expired():
                    raise
            finally:
                self._running[node].pop(alarm, None)

    def serve(self, node: str, servers: Sequence[Server]) -> AbstractAsyncContextManager[Serving]:
        """Servers that are already up load nothing once their clients have been stopped."""
        self._admit(node)
        return self._inner.serve(node, servers)

    async def close(self) -> None:
        try:
            await self._before_closing()
        finally:
            await self._inner.close()

    def _admit(self, node: str) -> None:
        if problem := self.barred.get(node):
            raise NodeUnavailable(node, cast(AccessCause, problem.cause), problem.summary, problem.next)


METRIC = "allocation"
_ATTEMPTS = 3
# For retests, which no estimate includes.
_ESTIMATES = 3
_SPARE_S = 600


def time_limits_s(plan: Plan, settings: Slurm) -> tuple[float, float]:
    """The least that will do, and what is asked for."""
    if settings.time_limit_s:
        return settings.time_limit_s, settings.time_limit_s
    estimate_s = max(1, sum(check.estimate_s(plan.fabric) for check in plan.checks))
    stops_s = plan.playbook.time_limit_s or math.inf
    hangs_s = sum(check.hang_s(plan.fabric) for check in plan.checks)
    return min(estimate_s, stops_s), min(_ESTIMATES * estimate_s + hangs_s, stops_s) + _SPARE_S


class Allocation:
    """The run reaches its nodes through `guard`, in which whatever is not held is barred. Closing it releases them."""

    _session: Session

    def __init__(self, plan: Plan, settings: Slurm, transport: Transport) -> None:
        self.guard = Guard(transport, self._release)
        self._settings = settings
        self._names = [node.name for node in plan.fabric.nodes]
        self._limits_s = time_limits_s(plan, settings)
        self._holder: asyncio.Task[Obstacle] | None = None
        self._head = ""
        self._grant: slurm.Grant | None = None
        self._news: list[Problem] = []

    async def take(self, session: Session) -> None:
        self._session = session
        with scope(REPLAY_KEY):
            if isinstance(refusal := await attempt(self._acquire()), Obstacle):
                self._bar(refusal.problem.having(cause=causes.ALLOCATION_REFUSED, parts=self._ours()))

    def news(self, step_key: str) -> list[Result]:
        """About the nodes that were barred since the last call."""
        problems, self._news = self._news, []
        evidence = tuple(self._session.evidence)
        return [
            Result.of(METRIC, problem).having(subject=some(problem.parts), parts=problem.parts, evidence=evidence)
            for problem in problems
        ]

    def _ours(self) -> tuple[str, ...]:
        return tuple(name for name in self._names if name not in self.guard.barred)

    def _bar(self, problem: Problem) -> None:
        if problem.parts:
            self.guard.bar(problem)
            self._news.append(problem)

    async def _acquire(self) -> None:
        asker = await self._first_to_answer(self._names)
        idle: list[SlurmNode] = []
        problems: list[Problem] = []
        refusal = None
        try:
            # Another job can get a node between the look and the request.
            for _ in range(_ATTEMPTS):
                asked, listed = idle, await slurm.states(self._session, asker, self._settings.partition)
                idle, problems = sort_out(self._settings, self._names, listed)
                if not idle or idle == asked or not (refusal := await self._request(idle)):
                    break
        finally:
            for problem in problems:
                self._bar(problem)
        if refusal and idle:
            raise refusal

    async def _first_to_answer(self, nodes: Sequence[str]) -> str:
        if self._settings.login:
            return self._settings.login.name
        first = await attempt(self._session.run(nodes[0], "true"))
        if not isinstance(first, Obstacle):
            return nodes[0]
        # All at once, so that those which are dead cost one timeout between them.
        for answer in await asyncio.gather(*(attempt(self._session.run(node, "true")) for node in nodes[1:])):
            if not isinstance(answer, Obstacle):
                return answer.node
        hint = "If the nodes admit only users who have a job there, name a login host as `slurm: {login: HOST}`."
        raise Obstacle(first.problem.having(next=f"{first.problem.next} {hint}"))

    async def _request(self, idle: Sequence[SlurmNode]) -> Obstacle | None:
        """Returns once the nodes are held, or with the reason that they are not."""
        self._head = await self._first_to_answer([node.name for node in idle])
        salloc = slurm.request(self._session, self._settings, idle, *self._limits_s)
        settled, gap = asyncio.Event(), ExitStack()

        def seen(job: SlurmJob) -> None:
            if job.state == "RUNNING" and not (self._grant and self._grant.job == job.id):
                self._grant = slurm.Grant.of(job, str(salloc))
                slurm.remember(self._session, self._grant)
                settled.set()
                gap.close()
            if self._grant and self._grant.job == job.id:
                held = set(slurm.names(job) if job.state == "RUNNING" else ())
                why = (
                    f"the job is {job.state.lower()}"
                    if job.state != "RUNNING"
                    else "it has left the job, as a node that is set down does"
                )
                self._lose([node.name for node in idle if node.name not in held], why)

        async def hold() -> Obstacle:
            nonlocal idle, salloc
            # The watchdog stops salloc in a stall, as it must if railcheck is gone.
            while isinstance(ended := await attempt(slurm.hold(self._session, self._head, salloc, seen)), Obstacle):
                if not isinstance(ended.__cause__, CutOff):
                    break
                gap.close()
                gap.enter_context(self.guard.between_jobs())
                if not (back := await self._answering(idle)):
                    break
                idle, self._head = back, back[0].name
                if self._grant:
                    await attempt(slurm.cancel(self._session, self._head, self._grant.job))
                salloc = slurm.request(self._session, self._settings, idle, *self._limits_s)
            if isinstance(ended, Obstacle):
                self._lose([node.name for node in idle], ended.problem.summary)
                return ended
            self._lose([node.name for node in idle], slurm.error_text(ended))
            remedy = (
                "Check `partition`, `account`, `qos`, `reservation` and `time_limit` under `slurm` in the inventory."
            )
            return slurm.refused(ended, "salloc", remedy)

        self._holder = asyncio.create_task(hold())
        self._holder.add_done_callback(lambda _: settled.set())
        self._holder.add_done_callback(lambda _: gap.close())
        await settled.wait()
        return None if self._grant else self._holder.result()

    async def _answering(self, nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
        ours = [node for node in nodes if node.name not in self.guard.barred]
        answers = await asyncio.gather(*(attempt(self._session.run(node.name, "true")) for node in ours))
        return [node for node, answer in zip(ours, answers, strict=True) if not isinstance(answer, Obstacle)]

    def _lose(self, nodes: Sequence[str], why: str) -> None:
        if self._grant and (lost := tuple(node for node in nodes if node not in self.guard.barred)):
            job = self._grant.job
            summary = (
                f"Slurm job {job} no longer holds {some(lost)}, so testing there was stopped: "
                f"{why[:1].lower()}{why[1:].rstrip('.')}."
            )
            remedy = f"`scontrol show job {job}` says why. If time ran out, raise `slurm: {{time_limit: ...}}`."
            self._bar(fault(causes.ALLOCATION_LOST, lost, summary, remedy, "error"))

    async def _release(self) -> None:
        """salloc gives the job back as it is stopped. scancel is for one that could not, or whose host is gone."""
        if self._holder:
            self._holder.cancel()
            await asyncio.wait([self._holder])
        if grant := self._grant:
            with scope(REPLAY_KEY):
                for head in (self._head, *[node for node in grant.nodes if node != self._head][:1]):
                    if not isinstance(await attempt(slurm.cancel(self._session, head, grant.job)), Obstacle):
                        return


class RecordedAllocation:
    """Slurm is not asked again in a replay, so what it decided stands."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        keys = step_keys(recording.playbook().steps)
        self._left = [
            (keys[step.number], result.showing(result.problem).having(evidence=()))
            for step, result in recording.record.results()
            if result.metric == METRIC and result.problem
        ]

    async def take(self, session: Session) -> None:
        for entry in self._recording.entries(REPLAY_KEY):
            jobs = filter(None, map(parse_job, entry.stdout.splitlines()))
            if job := next((job for job in jobs if job.state == "RUNNING"), None):
                slurm.remember(session, slurm.Grant.of(job, entry.command))

    def news(self, step_key: str) -> list[Result]:
        """Before a step, the nodes that were never held. After the one with this key, those that were lost in it."""

        def due(where: str, result: Result) -> bool:
            return where == step_key or bool(result.problem and result.problem.cause != causes.ALLOCATION_LOST)

        results = [result for where, result in self._left if due(where, result)]
        self._left = [entry for entry in self._left if not due(*entry)]
        return results
