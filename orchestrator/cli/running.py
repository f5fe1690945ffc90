"""`plan`, `run` and `demo`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cli import connecting, output, signals, streams
from orchestrator.engine.plan import outline
from orchestrator.launch.errors import EXIT
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch, plan_for
from orchestrator.record.events import Event
from orchestrator.record.run import Record
from orchestrator.store import files
from orchestrator.store.latest import Latest
from orchestrator.store.runs import Runs
from orchestrator.views import design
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
    output.answer(planned, design.plan(planned), as_json=as_json)
    return 0


def run(request: Request, views: Views) -> int:
    output.require_one(as_json=views.as_json or views.summary, events=views.events, tui=views.tui)
    for path in filter(None, (views.junit, views.prom)):
        output.require_writable(path)
    if views.tui:
        from orchestrator.cli import dashboard

        record, exit_status = dashboard.run(request)
    else:
        record, exit_status = _run_in_lines(request, views)
    _write_files(record, request, views)
    if views.summary:
        output.answer(summarise(record, request.runs_dir), (), as_json=True)
    elif not views.events:
        output.answer(record, run_summary(record), as_json=views.as_json)
    return exit_status


def _run_in_lines(request: Request, views: Views) -> tuple[Record, int]:
    progress = Progress()
    launch = Launch(request, connecting.prompter(progress.paused), may_ask_now=True)
    with signals.caught_by(launch.stop) as caught, contextlib.nullcontext() if views.events else progress:
        record = launch.run(_print_event if views.events else progress)
    return record, caught[0] if caught else EXIT[record.verdict]


def _print_event(event: Event) -> None:
    with streams.reader_may_leave():
        print(event.model_dump_json(ensure_ascii=True), flush=True)


def _write_files(record: Record, request: Request, views: Views) -> None:
    if views.junit:
        from orchestrator.views.reports import junit

        files.replace(views.junit, junit.render(record))
    if views.prom:
        from orchestrator.views import metrics

        # The latest run of each kind, so that a narrowed or simulated run does not wipe out the nightly's failure.
        latest, _ = Latest(Runs(request.runs_dir), output.note).look()
        files.replace(views.prom, metrics.render(latest))
