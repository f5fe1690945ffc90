"""Where the dashboard's events come from. Each source has a thread, which never waits for the screen."""

import threading
from collections import deque
from contextlib import suppress

from orchestrator.checks.catalog import CATALOG
from orchestrator.engine.plan import Plan, make_plan, outline
from orchestrator.launch.run import Launch
from orchestrator.record.events import Event, RunFinished, RunStarted
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.load import load_playbook
from orchestrator.spec.problems import SpecError
from orchestrator.store.runs import Run

_POLL_S = 0.2


class Feed:
    def __init__(self, fabric: Fabric, plan: Plan | None, pace: float = 0) -> None:
        self.fabric = fabric
        self.pace = pace
        self.estimates_s = {step.number: step.estimate_s for step in outline(plan).steps} if plan else {}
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


class Running(Feed):
    """A run that this dashboard starts."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.plan.fabric, launch.plan, launch.request.pace)
        self._launch = launch

    def stop(self) -> None:
        self._launch.stop()

    def _produce(self) -> Record:
        return self._launch.run(self.events.append)


class Following(Feed):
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
