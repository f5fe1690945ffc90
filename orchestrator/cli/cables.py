"""`cables`."""

import asyncio
import contextlib
import math
from pathlib import Path

from orchestrator.checks.cabling.check import Cabling
from orchestrator.cli import interactive, output, process
from orchestrator.cli.process import ignoring_broken_pipe
from orchestrator.engine.plan import Plan
from orchestrator.launch import cabling, transports
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import Request
from orchestrator.launch.run import fabric_for, plan_for
from orchestrator.spec.fabric import Fabric
from orchestrator.store import files
from orchestrator.views import cables as view
from orchestrator.views import terminal


def cables(
    request: Request,
    *,
    watch: bool,
    until_right: bool,
    timeout_s: float | None,
    as_json: bool,
    as_csv: bool,
    to: Path | None,
) -> int:
    if as_csv and (watch or as_json):
        raise Refusal("bad-usage", "--csv goes with neither --watch nor --json.")
    if to and not as_csv:
        raise Refusal("bad-usage", "--output is for the cable schedule. Add --csv.")
    if not watch and (until_right or timeout_s is not None or request.sim or request.accept_new_host_keys):
        raise Refusal("bad-usage", "--until-right, --timeout, --sim and --accept-new-host-keys need --watch.")
    if (request.faults or request.machine) and not request.sim:
        raise Refusal("bad-usage", "--machine and --fault are for the simulator. Add --watch --sim.")
    if timeout_s is not None and not 0 < timeout_s < math.inf:
        raise Refusal("bad-usage", "--timeout takes a number of seconds above 0.")
    if as_csv:
        # An installer's schedule is not read, since the export is what a bad one is corrected from.
        return _export(cabling.cabled(fabric_for(request)), to)
    plan = plan_for(request)
    cabling.cabled(plan.fabric)
    if watch:
        return _watch(request, plan, until_right, timeout_s, as_json)
    document = cabling.as_planned(plan)
    output.answer(document, view.plan(document), as_json=as_json)
    return 0


def _export(fabric: Fabric, to: Path | None) -> int:
    text = view.sheet_csv(fabric)
    if to is None:
        output.as_file(text)
        return 0
    output.require_writable(to)
    if (schedule := fabric.settings.get(Cabling.name, {}).get("schedule")) and to.resolve() == Path(schedule).resolve():
        raise Refusal("bad-usage", f"{to} is the schedule that the inventory names. Write to another file.")
    files.replace(to, text)
    with ignoring_broken_pipe():
        terminal.show([terminal.text(f"Wrote {to}: {len(text.splitlines()) - 1} cables.")])
    return 0


def _watch(request: Request, plan: Plan, until_right: bool, timeout_s: float | None, as_json: bool) -> int:
    watch = cabling.watch(request, plan, interactive.prompter(lambda: display.paused()))
    display: view.Display = view.Display(watch.last, stderr=as_json)
    work = transports.Cancellable[None](virtual_time=request.sim, pace=1)
    # Ctrl-C is the usual way out, so the exit status is still that of the last poll.
    with process.on_signal(work.stop), ignoring_broken_pipe(), display, contextlib.suppress(asyncio.CancelledError):
        work.finish(watch.run(display, until_right=until_right, timeout_s=timeout_s))
    if as_json:
        output.answer(watch.last, (), as_json=True)
    return EXIT[watch.last.verdict or "incomplete"]
