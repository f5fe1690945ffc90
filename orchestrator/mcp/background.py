"""Runs that go on in a thread while the server answers other calls."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from orchestrator.launch.errors import Refusal
from orchestrator.launch.run import Launch
from orchestrator.record.events import Event, RunStarted
from orchestrator.record.run import Record


class _Job(NamedTuple):
    run_id: str
    launch: Launch
    ended: Future[Record]


class Background:
    """One run at a time, since two on one fabric would measure each other. Any thread may call it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._lock = threading.Lock()
        self._job: _Job | None = None

    def start(self, launch: Launch) -> Record:
        """Returns the record as it begins. What keeps the run from beginning, such as a lock, is raised here."""
        begun: Future[Record] = Future()

        def listen(event: Event) -> None:
            if isinstance(event, RunStarted):
                begun.set_result(event.record)

        with self._lock:
            if (job := self._job) and not job.ended.done():
                message = f"Run {job.run_id} is still going. Wait for it with `status`, or `stop` it."
                raise Refusal("run-in-progress", message)
            ended = self._thread.submit(launch.run, listen)
            wait([begun, ended], return_when=FIRST_COMPLETED)
            record = (begun if begun.done() else ended).result()
            self._job = _Job(record.run_id, launch, ended)
        return record

    def wait(self, run_id: str, seconds: float) -> None:
        """Raises what ended the run, if that left it without a record."""
        if (job := self._job) and job.run_id == run_id and wait([job.ended], seconds).done:
            job.ended.result()

    def stop(self, run_id: str) -> bool:
        """Whether it is the run that was started here."""
        if (job := self._job) and job.run_id == run_id:
            job.launch.stop()
            return True
        return False

    def close(self) -> None:
        """Returns once the nodes are cleaned up and the record is saved. No run starts after this."""
        with self._lock:
            if self._job:
                self._job.launch.stop()
            self._thread.shutdown()
