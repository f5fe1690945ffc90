"""`plan`, `run` and `demo`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cli import interactive, output, process
from orchestrator.engine.plan import outline
from orchestrator.launch.errors import EXIT
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch, plan_for, repeated, voids_verdict
from orchestrator.record.run import Event, Record
from orchestrator.store import files, notices
from orchestrator.store.latest import LatestRuns, RunKind
from orchestrator.store.runs import Runs
from orchestrator.views import plan as plan_view
from orchestrator.views import words
from orchestrator.views.progress import Progress
from orchestrator.views.runs import run_summary
from orchestrator.views.summary import summarise


@dataclass(frozen=True, kw_only=True)
class Views:
    """How a run is to be shown."""

    as_json: bool = False
    summary: bool = False
    events: bool = False
    tui: bool = False
    junit: Path | None = None
    prom: Path | None = None


def plan(request: Request, as_json: bool) -> int:
    planned = outline(plan_for(request))
    output.answer(planned, plan_view.plan(planned), as_json=as_json)
    return 0


def run(request: Request, views: Views) -> int:
    output.require_one(as_json=views.as_json or views.summary, events=views.events, tui=views.tui)
    for path in filter(None, (views.junit, views.prom)):
        output.require_writable(path)
    _no_verdict(views.junit, "The run has not finished: it is still going, or it was killed.")
    launch = None
    try:
        if views.tui:
            from orchestrator.cli import dashboard

            record, exit_status = dashboard.run(request)
        else:
            progress = Progress()
            launch = Launch(request, interactive.prompter(progress.paused), may_ask_now=True)
            with contextlib.suppress(OSError):
                _write_metrics(views.prom, request, starting=None if request.replay else launch.kind)
            record, exit_status = _run_in_lines(launch, progress, views)
    except Exception as error:
        _no_verdict(views.junit, str(error))
        if views.prom:
            kind = launch.kind if launch else RunKind.of(first) if (first := repeated(request)) else None
            with contextlib.suppress(OSError):
                _write_metrics(views.prom, request, kind if voids_verdict(request, error) else None)
        raise
    if (delivery := record.notification) and (delivery.sent or delivery.error):
        output.note(words.delivery(delivery))
    try:
        _write_junit(views.junit, record)
    finally:
        _write_metrics(views.prom, request)
    if views.summary:
        output.answer(summarise(record, request.runs_dir), (), as_json=True)
    elif not views.events:
        output.answer(record, run_summary(record), as_json=views.as_json)
    return exit_status


def _run_in_lines(launch: Launch, progress: Progress, views: Views) -> tuple[Record, int]:
    if (pods := launch.plan.fabric.kubernetes) and not (launch.request.sim or launch.request.replay or views.events):
        output.note(words.starting_pods(pods))
    if launch.untried_hook:
        output.note("notify: a simulated run tells nobody, unless you add --notify.")
    with process.on_signal(launch.stop) as caught, contextlib.nullcontext() if views.events else progress:
        record = launch.run(_print_event if views.events else progress)
    return record, caught[0] if caught else EXIT[record.verdict]


def _print_event(event: Event) -> None:
    with process.ignoring_broken_pipe():
        print(event.model_dump_json(ensure_ascii=True), flush=True)


def _no_verdict(path: Path | None, why: str) -> None:
    if path:
        from orchestrator.views.reports import junit

        with contextlib.suppress(OSError):
            _replace_or_remove(path, junit.without_verdict(why))


def _write_junit(path: Path | None, record: Record) -> None:
    if path:
        from orchestrator.views.reports import junit

        _replace_or_remove(path, junit.render(record))


def _write_metrics(
    path: Path | None, request: Request, unstored: RunKind | None = None, starting: RunKind | None = None
) -> None:
    if path:
        from orchestrator.views import metrics

        # The latest run of each kind, so that a narrowed or simulated run does not wipe out the nightly's failure.
        latest, _ = LatestRuns(runs := Runs(request.runs_dir), output.note).scan(unstored)
        _replace_or_remove(path, metrics.render(latest, starting, notices.ledgers(runs)))


def _replace_or_remove(path: Path, text: str) -> None:
    """No file is better than one with an earlier run's verdict."""
    try:
        files.replace(path, text)
    except OSError:
        path.resolve().unlink(missing_ok=True)
        raise
