"""Work on the nodes, which may outlast the call that asked for it."""

import threading
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar, cast

from orchestrator.launch.errors import Refusal
from orchestrator.launch.run import Launch
from orchestrator.launch.transports import Cancellable, Frontend
from orchestrator.record.run import Event, Record, RunStarted

T = TypeVar("T")
R = TypeVar("R")


class _Job(NamedTuple):
    name: Hashable
    """A run's id, or else the arguments of the call."""
    stop: Callable[[], None]
    ended: Future[Any]


class Background:
    """One job at a time, since two on one fabric would disturb each other. Any thread may call it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._lock = threading.Lock()
        self._job: _Job | None = None
        self._closed = False

    def _require_free(self) -> None:
        if (job := self._job) and not job.ended.done():
            message = f"Run {job.name} is still going. Wait for it with `status`, or `stop` it."
            raise Refusal("run-in-progress", message if isinstance(job.name, str) else "Another call is at the nodes.")

    def start(self, launch: Launch) -> Record:
        """Returns the record as it begins. What keeps the run from beginning, such as a lock, is raised here."""
        begun: Future[Record] = Future()

        def listen(event: Event) -> None:
            if isinstance(event, RunStarted):
                begun.set_result(event.record)

        with self._lock:
            self._require_free()
            ended = self._thread.submit(launch.run, listen)
            wait([begun, ended], return_when=FIRST_COMPLETED)
            record = (begun if begun.done() else ended).result()
            self._job = _Job(record.run_id, launch.stop, ended)
        return record

    def call(self, asked: Hashable, work: Callable[[Frontend], T], seconds: float) -> T:
        """Work that takes longer goes on, and the same call gets its result."""
        begun: list[Cancellable[Any]] = []

        def finish(coroutine: Coroutine[Any, Any, R], *, virtual_time: bool) -> R:
            begun.append(piece := Cancellable[R](virtual_time=virtual_time))
            if self._closed:
                piece.stop()
            return piece.finish(coroutine)

        def stop() -> None:
            for piece in begun:
                piece.stop()

        with self._lock:
            if not (job := self._job) or job.name != asked:
                self._require_free()
                job = self._job = _Job(asked, stop, self._thread.submit(work, Frontend(finish)))
        if not wait([job.ended], seconds).done:
            raise Refusal("run-in-progress", "This is still going. Make the same call again for its result.")
        with self._lock:
            self._job = None if self._job is job else self._job
        return cast(T, job.ended.result())

    def wait(self, run_id: str, seconds: float) -> None:
        """Raises what ended the run, if that left it without a record."""
        if (job := self._job) and job.name == run_id and wait([job.ended], seconds).done:
            job.ended.result()

    def stop(self, run_id: str) -> bool:
        """Whether it is the run that was started here."""
        if (job := self._job) and job.name == run_id:
            job.stop()
            return True
        return False

    def close(self) -> None:
        """Returns once the nodes are cleaned up and the record is saved. Nothing starts after this."""
        with self._lock:
            self._closed = True
            if self._job:
                self._job.stop()
            self._thread.shutdown()
