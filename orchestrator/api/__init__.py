"""railcheck from Python. The names in `__all__` are kept from release to release; no other module's are."""

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.launch.errors import Refusal, as_refusal, internal_error
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch
from orchestrator.record.results import Finding, Result
from orchestrator.record.run import Event, Record, StepRecord

# On Windows, Ctrl-C cannot break into a wait that has no timeout.
_WAKE_S = 0.2


def run(
    inventory: str | Path | None,
    playbook: str | Path | None = None,
    *,
    steps: str | int | None = None,
    nodes: str | Sequence[str] | None = None,
    apply: bool = False,
    persist: bool = False,
    allow_drills: bool = False,
    confirm: Sequence[int] = (),
    operator: str | None = None,
    sim: bool = False,
    machine: str | Path | None = None,
    faults: Sequence[str] = (),
    seed: int | None = None,
    resume: str | None = None,
    notify: bool | None = None,
    replay: str | Path | None = None,
    baseline: str | int | None = None,
    accept_new_host_keys: bool = False,
    runs_dir: str | Path = "runs",
    baselines_dir: str | Path = "baselines",
    on_event: Callable[[Event], object] | None = None,
    fabric_config: object = None,
) -> Record:
    """Take a fabric through a playbook, as `railcheck run` does, and return the record whatever its verdict.

    It never prompts or prints, and raises `Refusal` if the run cannot be made. `on_event` is called in the caller's
    thread. What that raises, like KeyboardInterrupt, propagates once the nodes are clean and the record is saved.
    """
    with _only_refusals():
        request = Request(
            inventory=None if inventory is None else Path(inventory),
            playbook=_name_or_path(playbook),
            steps=None if steps is None else str(steps),
            nodes=nodes if nodes is None or isinstance(nodes, str) else ",".join(nodes),
            apply=apply,
            persist=persist,
            allow_drills=allow_drills,
            confirm=tuple(confirm),
            operator=operator,
            sim=sim,
            machine=_name_or_path(machine),
            faults=(faults,) if isinstance(faults, str) else tuple(faults),
            seed=seed,
            resume=resume,
            notify=notify,
            replay=_name_or_path(replay),
            baseline=None if baseline is None else str(baseline),
            accept_new_host_keys=accept_new_host_keys,
            runs_dir=Path(runs_dir),
            baselines_dir=Path(baselines_dir),
            fabric_config=fabric_config,
        )
        launch = Launch(request)
    ended = _in_own_thread(launch, on_event)
    with _only_refusals():
        return ended.result()


def _name_or_path(value: str | Path | None) -> str | None:
    """A `Path` is never taken for the name of a shipped file or of a run."""
    return str(value.absolute()) if isinstance(value, Path) else value


@contextmanager
def _only_refusals() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise as_refusal(error) or internal_error(error) from error


def _in_own_thread(launch: Launch, on_event: Callable[[Event], object] | None) -> futures.Future[Record]:
    """There, neither the caller's event loop, nor its signals, nor a slow `on_event` can get in the run's way."""
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    with futures.ThreadPoolExecutor(1, "railcheck") as pool:
        work = pool.submit(launch.run, events.put)
        try:
            work.add_done_callback(lambda _: events.put(None))
            for event in _until_none(events):
                if on_event:
                    on_event(event)
        finally:
            while not work.done():
                # A second Ctrl-C must not leave benchmarks running.
                with suppress(KeyboardInterrupt):
                    launch.stop()
                    futures.wait([work], _WAKE_S)
    return work


def _until_none(events: queue.SimpleQueue[Event | None]) -> Iterator[Event]:
    while True:
        try:
            event = events.get(timeout=_WAKE_S)
        except queue.Empty:
            continue
        if event is None:
            return
        yield event


__all__ = ["Event", "Finding", "Record", "Refusal", "Result", "StepRecord", "run"]
