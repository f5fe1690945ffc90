"""Opens the dashboard, and sees to it that no run outlives it."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch
from orchestrator.record.run import Record
from orchestrator.store.runs import Runs
from orchestrator.tui.app import Dashboard
from orchestrator.tui.feeds import Following, Running
from orchestrator.tui.questions import Questions

_SWITCH_INTERVAL_S = 0.0002


def of_run(request: Request) -> Dashboard:
    """Bad input is refused here, before the screen is taken."""
    questions = Questions()
    return Dashboard(Running(Launch(request, questions)), request, questions)


def of_stored(name: str, places: Request) -> Dashboard:
    return Dashboard(Following(Runs(places.runs_dir).find(name)), places, Questions())


@contextmanager
def responsive() -> Iterator[None]:
    """Keeps a busy run's thread from holding up the keys."""
    interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
    # The screen's thread waits this long for the interpreter after each of its many system calls.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection stops every thread while it walks all the results, none of which is garbage.
    gc.set_threshold(*thresholds[:2], 10_000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval_s)
        gc.set_threshold(*thresholds)


def show(dashboard: Dashboard) -> Record:
    """Blocks until the person leaves, and gives the last run's record."""
    try:
        with responsive():
            dashboard.run()
    finally:
        dashboard.leave()
        dashboard.feed.close()
    if dashboard.feed.error:
        raise dashboard.feed.error
    if dashboard.return_code or not dashboard.feed.record:
        message = "The dashboard failed. Its run was stopped and saved; `railcheck runs` lists it."
        raise Refusal("internal-error", message, EXIT["incomplete"])
    return dashboard.feed.record
