"""How the screen is shared out. On a small one the figures and the findings come first."""

from typing import NamedTuple

from orchestrator.tui.board import Board
from orchestrator.tui.render import NOTES_SHOWN

_LIVE_ROWS = 2
_CABLE_ROWS = 3
_LEAST_TOP, _LEAST_RESULTS, _SMALL_FINDINGS = 7, 5, 7
_TALL_ROWS = 30
_WIDE_COLUMNS, _LEAST_STEPS_COLUMNS, _MAP_COLUMNS = 130, 40, range(40, 56)


class Wanted(NamedTuple):
    width: int
    height: int
    grid_width: int
    finding_rows: int
    """Of the first few."""
    results: bool
    """The user has asked for some."""
    switches_first: bool | None
    """Where there is room for the nodes or the switches, but not both. None leaves it to the findings."""


class Sizes(NamedTuple):
    """Rows, with each pane's title. A pane of none is hidden."""

    figures: int
    top: int
    cables: int
    grid: int
    switches: int
    results: int
    findings: int
    map_width: int
    side_by_side: bool


def most_for_grid(board: Board, width: int) -> int:
    return width // 3 if board.digest.switches and width >= _WIDE_COLUMNS else width // 2 + 2


def sizes(board: Board, wanted: Wanted) -> Sizes:
    digest, topology, running = board.digest, board.feed.fabric.topology, not board.record.finished
    room = wanted.height - 2 - min(len(board.notes), NOTES_SHOWN) - _LIVE_ROWS * running
    tall = room >= _TALL_ROWS
    results = _LEAST_RESULTS if tall or wanted.results else 0
    findings = min(1 + wanted.finding_rows, room // 4 if tall else _SMALL_FINDINGS)
    findings = 0 if not digest.findings else 2 if results and not tall else findings
    least_top = _LEAST_TOP + 3 * wanted.results
    figures = min(len(digest.headlines) + 1, max(room - results - findings - least_top, 3)) if digest.headlines else 0
    top = max(room - figures - results - findings, 3)
    pictured = len(topology.links) * _CABLE_ROWS if topology.switchless else len(topology.nodes) + 1
    if results:
        spare = max(top - max(len(board.record.steps), pictured + len(digest.switches)) - 2, top // 6)
        top, results = top - spare, results + spare

    width = min(max(wanted.width // 3, _MAP_COLUMNS[0]), _MAP_COLUMNS[-1])
    if topology.switchless:
        return Sizes(figures, top, top, 0, 0, results, findings, width, False)
    if not digest.switches:
        return Sizes(figures, top, 0, top, 0, results, findings, wanted.grid_width, False)
    if wanted.width >= max(_WIDE_COLUMNS, _LEAST_STEPS_COLUMNS + wanted.grid_width + width):
        return Sizes(figures, top, 0, top, top, results, findings, wanted.grid_width + width, True)
    switches = _switch_rows(board, wanted, top)
    return Sizes(figures, top, 0, top - switches, switches, results, findings, max(wanted.grid_width, width), False)


def _switch_rows(board: Board, wanted: Wanted, top: int) -> int:
    """Whichever does not come first has what is left, and at least its title."""
    names = {each.switch.name for each in board.digest.switches}
    first = wanted.switches_first
    if first is None:
        first = next(iter(board.blamed_devices), None) in names
    left = top - len(board.feed.fabric.nodes) - 2
    return max(left, min(top - 1, len(names) + 3) if first else 1)
