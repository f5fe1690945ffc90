"""What the full-screen pages say."""

from rich.text import Text

from orchestrator.record.results import Finding, Result
from orchestrator.record.run import Record
from orchestrator.store.runs import Run
from orchestrator.tui import lines
from orchestrator.views import results, runs, terminal
from orchestrator.views.terminal import Lines, text

_KEYS = {
    "tab": "go to the next pane; arrows, PgUp, PgDn, Home and End move in it",
    "enter": "open a step or cell; on a result or finding, its raw output",
    "esc": "go back, and follow the running step again",
    "z": "give the pane the whole screen, or put it back",
    "p": "show only problems, or everything",
    "r": "run again what failed, after a fix; what still holds is kept",
    "b": "save this run as a baseline",
    "q": "stop the run, clean up the nodes and quit; Ctrl-C does not ask first",
}
_BAR = "━━━━━━|━◆·]  ━ measured, | floor or ceiling, ◆ baseline, ] line rate"


def help_page(notes: list[str]) -> Lines:
    yield terminal.grid((text(key, "bold cyan"), meaning) for key, meaning in _KEYS.items())
    yield Text()
    yield Text(_BAR)
    yield Text()
    yield from lines.legend()
    yield Text("The grid's first column (n) is the node itself, with its GPUs. A dot heads a rail's next plane.")
    yield from (text(note, "yellow") for note in notes)


def result_page(run: Run, record: Record, result: Result) -> Lines:
    yield from results.result_detail(record, result, run.evidence(set(result.evidence)))


def finding_page(run: Run, record: Record, finding: Finding, telling: Result | None) -> Lines:
    yield from runs.finding_detail(record, finding)
    if telling:
        yield Text()
        yield from result_page(run, record, telling)
