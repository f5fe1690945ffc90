"""The dashboard's data: a feed of a run's events, and its own copy of the run, indexed for drawing."""

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.checks.catalog import CATALOG
from orchestrator.engine.plan import Plan, make_plan, outline
from orchestrator.launch.run import Launch
from orchestrator.record.results import Finding, Result, Status, node_of, severity
from orchestrator.record.run import (
    Event,
    Record,
    ResultRevised,
    ResultTaken,
    RunFinished,
    RunStarted,
    StallBegan,
    StallEnded,
    StepFinished,
    StepRecord,
    StepStarted,
    ThroughputSeen,
)
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.load import load_playbook
from orchestrator.spec.problems import SpecError
from orchestrator.store.runs import Run
from orchestrator.topology.model import Node
from orchestrator.topology.parts import Part
from orchestrator.tui.digest import Digest, digest
from orchestrator.views import runs, words
from orchestrator.views.headline import left_out

_POLL_S = 0.2


class Feed:
    def __init__(self, fabric: Fabric, plan: Plan | None, pace: float = 0) -> None:
        self.fabric = fabric
        self.pace = pace
        steps = outline(plan).steps if plan else ()
        self.estimates_s = {step.number: step.estimate_s for step in steps}
        self.idle_steps = {step.number for step in steps if step.skipped}
        self.events: deque[Event] = deque()
        self.record: Record | None = None
        self.error: Exception | None = None
        """Once it has ended, there is either a record or an error."""
        self._thread = threading.Thread(target=self._work, name="feed")

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        raise NotImplementedError

    def give_way(self, seconds: float) -> None:
        """Lets the screen have the interpreter, where that disturbs no measurement."""

    def close(self) -> None:
        """Stops it, and waits until the nodes are clean."""
        self.stop()
        if self.busy:
            self._thread.join()

    def _produce(self) -> Record:
        raise NotImplementedError

    def _work(self) -> None:
        try:
            self.record = self._produce()
        except Exception as error:  # The thread that shows the run reports it.
            self.error = error


class LiveFeed(Feed):
    """A run that this dashboard starts."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.plan.fabric, launch.plan, launch.request.pace)
        self._launch = launch

    def stop(self) -> None:
        self._launch.stop()

    def give_way(self, seconds: float) -> None:
        self._launch.give_way(seconds)

    def _produce(self) -> Record:
        return self._launch.run(self.events.append)


class StoredFeed(Feed):
    """A stored run: finished, or going on in another terminal. Stopping this leaves that run alone."""

    def __init__(self, run: Run) -> None:
        self._run, self._stopped = run, threading.Event()
        self._first, fabric, plan = run.record(), run.fabric(), None
        if not self._first.finished and (asked := self._first.invocation):
            # Without its playbook, a run only lacks the time that is left.
            with suppress(SpecError):
                plan = make_plan(fabric, load_playbook(asked.playbook or fabric.playbook, CATALOG), asked.steps)
        super().__init__(fabric, plan)

    def stop(self) -> None:
        self._stopped.set()

    def _produce(self) -> Record:
        if self._first.finished:
            self.events.append(RunStarted(record=self._first))
            return self._first
        for event in self._run.follow(lambda: not self._stopped.wait(_POLL_S)):
            self.events.append(event)
            if isinstance(event, RunFinished):
                break
        return self._run.record()


Scope = int | str
"""A step by its number, or a cell of the grid by its part."""

BLAMED = ("fail", "error", "warn")
PROBLEMS = (*BLAMED, "blocked", "involved")
_ROUNDS_KEPT = 200


def _port_cells(fabric: Fabric) -> dict[str, tuple[str, ...]]:
    """A rail that is split stands for its planes, and shows what they show."""
    rails = {port: str(Part.rail(port.node, port.rail)) for port in fabric.ports}
    whole = {rail: (rail, *(plane.name for plane in fabric.siblings(port))) for port, rail in rails.items()}
    return whole | {port.name: tuple({port.name, rail}) for port, rail in rails.items()}


def _statuses(blamed: dict[str, Finding]) -> dict[str, Status]:
    return {cell: finding.status for cell, finding in blamed.items()}


def cells(node: Node) -> list[str]:
    return [node.name, *(port.name for port in node.ports)]


class Board:
    def __init__(self, record: Record, feed: Feed) -> None:
        self.record, self.feed = record, feed
        self.running: int | None = None
        self.last_event = self._step_began = record.started
        self.undigested = False
        """Results have come since the digest was made."""
        self.rounds: deque[ThroughputSeen] = deque(maxlen=_ROUNDS_KEPT)
        """Those of the latest step that measured a rate."""
        self._paths: dict[tuple[str, ...], dict[str, Result]] = defaultdict(dict)
        self._results: dict[Scope, dict[Status, dict[str, Result]]] = defaultdict(lambda: defaultdict(dict))
        self._step_rows: dict[int, tuple[str, str]] = {}
        self._rows: dict[str, tuple[str, ...]] = {}
        self._blamed: dict[str, Finding] = {}
        self._port_cells = _port_cells(feed.fabric)
        for step, result in record.results():
            self._add(step.number, result)
        self.take(self.digester()())
        self.notes = words.caveats(record)

    def apply(self, event: Event) -> None:
        if isinstance(event, ResultRevised):
            before = self.record.step(event.step).results[event.result.position]
            for scope in self._scopes(event.step, before):
                del self._results[scope][before.status][before.id]
        event.apply(self.record)
        self.last_event = event.time
        match event:
            case ResultTaken() | ResultRevised():
                self._add(event.step, event.result)
                self.undigested |= bool(event.result.problem or event.result.parameters)
            case ThroughputSeen():
                if self.rounds and self.rounds[-1].step != event.step:
                    self.rounds.clear()
                self.rounds.append(event)
            case StepStarted():
                self.running, self._step_began = event.step, event.time
            case StallBegan():
                self.notes = [*self.notes, words.waiting(event.summary)]
            case StallEnded():
                self.notes = words.caveats(self.record)
            case StepFinished() | RunFinished():
                self.running, self.notes, self.undigested = None, words.caveats(self.record), True
        if isinstance(event, RunFinished):
            self.take(self.digester()())

    def _add(self, step: int, result: Result) -> None:
        for scope in self._scopes(step, result):
            self._results[scope][result.status][result.id] = result
        for part in result.parts:
            self._rows.pop(node_of(part), None)
        if result.value is not None and result.unit == "Gb/s" and result.is_path:
            self._paths[result.parts][result.id] = result

    def digester(self) -> Callable[[], Digest]:
        """Of the run as it is now, for any thread to call."""
        return functools.partial(digest, self.snapshot(), self.feed.fabric, self.feed.idle_steps, self.running)

    def take(self, made: Digest) -> None:
        self.digest = made
        self.blamed_devices = dict.fromkeys(node_of(part) for each in made.findings for part in each.parts)
        """The nodes and switches that findings name, or name a part of. The worst first."""
        mildest_first = sorted(made.marks.items(), key=lambda mark: -severity(mark[1].status))
        blamed = {scope: finding for part, finding in mildest_first for scope in self._scopes_of(part)}
        if _statuses(blamed) != _statuses(self._blamed):
            self._rows = {}
        self._blamed = blamed

    def gbps(self, source: str, target: str) -> float | None:
        """The best from one port to another, since some tests share a host between cables. A failure comes first."""
        results = self._paths.get((source, target), {}).values()
        failed = [result.value or 0 for result in results if result.status == "fail"]
        return min(failed) if failed else max((result.value or 0 for result in results), default=None)

    def finding_on(self, cell: str) -> Finding | None:
        return self._blamed.get(cell)

    def _scopes_of(self, part: str) -> tuple[str, ...]:
        """Whatever is not a port goes with its node or switch."""
        return self._port_cells.get(part) or (node_of(part),)

    def _scopes(self, step: int, result: Result) -> set[Scope]:
        return {step, *(scope for part in result.parts for scope in self._scopes_of(part))}

    def snapshot(self) -> Record:
        """A record that another thread can read while this one grows."""
        steps = [step.model_copy(update={"results": list(step.results)}) for step in self.record.steps]
        return self.record.model_copy(update={"steps": steps, "pending_changes": list(self.record.pending_changes)})

    def results(self, scope: Scope, *, only_problems: bool = False) -> list[Result]:
        """The worst first."""
        found: list[Result] = []
        for status in sorted(self._results[scope], key=severity):
            if status in PROBLEMS or not only_problems:
                found += self._results[scope][status].values()
        return found

    def result(self, result_id: str) -> Result:
        number, _, position = result_id.partition(".")
        return self.record.step(int(number)).results[int(position) - 1]

    def row_states(self, node: Node) -> tuple[str, ...]:
        if node.name not in self._rows:
            self._rows[node.name] = tuple(map(self.cell_state, cells(node)))
        return self._rows[node.name]

    def cell_state(self, part: str) -> str:
        """Only a finding fails a part. The good end of a bad path is merely `involved`."""
        if finding := self._blamed.get(part):
            return finding.status
        results = self._results[part]
        if any(results[status] for status in ("fail", "error", "warn")):
            return "involved"
        if results["pass"]:
            return "partial" if results["blocked"] or any(map(left_out, results["skipped"].values())) else "pass"
        return "blocked" if results["blocked"] else "skipped" if results["skipped"] else "waiting"

    def step_state(self, step: StepRecord) -> str:
        if step.number == self.running:
            return "running"
        return step.status if step.results or self.record.finished else "waiting"

    def step_row(self, step: StepRecord) -> tuple[str, str]:
        """The state to show, and its results in a few words."""
        if (state := self.step_state(step)) in ("running", "waiting"):
            tally = sorted(self._results[step.number].items(), key=lambda item: severity(item[0]))
            return state, ", ".join(f"{len(results)} {status}" for status, results in tally if results)
        if step.number not in self._step_rows:
            self._step_rows[step.number] = runs.coverage(step), words.headline(step)
        return self._step_rows[step.number]

    def elapsed_s(self, step: StepRecord) -> float:
        """On the fabric's clock."""
        if step.number != self.running:
            return step.duration_s
        real_s = max((datetime.now(UTC) - self._step_began).total_seconds(), 0)
        # A simulator that cannot keep its pace would seem to be far ahead.
        return min(real_s / self.feed.pace, self.feed.estimates_s[step.number]) if self.feed.pace else real_s

    def left_s(self, step: StepRecord) -> float:
        if self.step_state(step) not in ("running", "waiting"):
            return 0
        return max(self.feed.estimates_s.get(step.number, 0) - self.elapsed_s(step), 0)
