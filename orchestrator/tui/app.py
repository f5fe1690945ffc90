"""The dashboard: it takes a feed's events on a timer, and answers keys."""

import asyncio
import functools
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.widget import Widget

from orchestrator.launch.errors import EXIT, Refusal, as_refusal
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch
from orchestrator.record import causes
from orchestrator.record.run import Record, RunStarted
from orchestrator.store.runs import Run, Runs
from orchestrator.tui import dialogs, layout, render
from orchestrator.tui.board import Board, Feed, LiveFeed, StoredFeed
from orchestrator.tui.dialogs import ChoiceDialog, DashboardPrompter, PageScreen, PromptRelay
from orchestrator.tui.panes import Bar, Figures, Findings, Pane, Results, Steps
from orchestrator.tui.wiring import Cables, Grid, Switches
from orchestrator.views.terminal import text

_TICK_S = 0.05
_REDRAW_S = 0.25
_EVENTS_S = 0.01
"""How long events are taken for at a stretch. A key waits that long at most."""
_DIGEST_PAUSE_S = 1
_KEY_S = 0.06


class Dashboard(App[None]):
    CSS_PATH = "dashboard.tcss"
    TITLE = "railcheck"
    AUTO_FOCUS = "Steps"
    ALLOW_IN_MAXIMIZED_VIEW = "#heading, #notes, #keys"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open"),
        Binding("escape", "step_back"),
        Binding("z", "zoom"),
        Binding("p", "problems"),
        Binding("r", "rerun"),
        Binding("b", "baseline"),
        Binding("question_mark", "help"),
        Binding("q", "ask_to_quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, feed: Feed, request: Request, questions: DashboardPrompter) -> None:
        """`request` is what a second run starts from."""
        super().__init__()
        self.animation_level = "none"
        self.feed, self._request, self._questions = feed, request, questions
        self.board: Board | None = None
        self.only_problems = self.leaving = False
        self.figures, self.steps, self.results, self.findings = Figures(), Steps(), Results(), Findings()
        self.grid, self.cables, self.switches = Grid(), Cables(), Switches()
        self._sources: list[Pane[Any]] = [self.figures, self.steps, self.cables, self.grid, self.switches]
        """The panes whose cursor chooses the results."""
        self._source: Pane[Any] = self.steps
        self._map = Container(self.cables, self.grid, self.switches, id="map")
        self._top, self._live = Horizontal(self.steps, self._map, id="top"), Bar(id="live")
        self._arranged: object = None
        self._heading, self._notes, self._keys = Bar(id="heading"), Bar(id="notes"), Bar(id="keys")
        self._relay = PromptRelay(self, questions)
        self._digesting = self._stale = False
        self._drawn_s = 0.0
        self._doing = ""

    def compose(self) -> ComposeResult:
        yield self._heading
        yield self._notes
        yield self.figures
        yield self._live
        yield self._top
        yield self.results
        yield self.findings
        yield self._keys

    def on_mount(self) -> None:
        self.feed.start()
        self.set_interval(_TICK_S, self._tick)

    @property
    def interrupted(self) -> bool:
        """Whether leaving cut a run of its own short."""
        record = self.feed.record
        cut_short = bool(record and any(finding.cause == causes.INTERRUPTED for finding in record.findings))
        return cut_short and isinstance(self.feed, LiveFeed)

    def leave(self) -> None:
        """Also from a signal handler. The dashboard stays up until the nodes are clean."""
        self.leaving = True
        self.feed.stop()

    def _tick(self) -> None:
        feed, ended = self.feed, not self.feed.busy
        if ended and self.leaving:
            self.exit()
            return
        self._stale |= bool(feed.events) or not ended
        self._take_events()
        # Python counts what is made less what is freed, so young objects can pile up into one long collection.
        gc.collect(1)
        if ended and feed.error and not feed.events:
            self._feed_failed(feed.error)
        self._relay.poll()
        if self.board and self.board.undigested and not self._digesting:
            self._digesting = True
            self._digest(self.board)
        if self._stale and time.monotonic() - self._drawn_s > _REDRAW_S:
            self._draw()

    def _take_events(self) -> None:
        feed, until_s = self.feed, time.monotonic() + _EVENTS_S
        while feed.events and time.monotonic() < until_s:
            event, self._stale = feed.events.popleft(), True
            if isinstance(event, RunStarted):
                self._begin(Board(event.record, feed))
            elif self.board:
                self.board.apply(event)

    def _begin(self, board: Board) -> None:
        self.board, self._doing = board, ""
        for pane in (*self._sources, self.findings):
            pane.touched = False
        self.grid.fit_to(board.feed.fabric)

    def _feed_failed(self, error: Exception) -> None:
        """A second run that was refused leaves the first on show. Anything else ends the dashboard."""
        refusal = as_refusal(error)
        if refusal and self.board and self.board.feed is not self.feed:
            self.feed, self._doing, self._stale = self.board.feed, "", True
            self._notify("Not started", str(refusal))
        else:
            self.exit()

    @work
    async def _digest(self, board: Board) -> None:
        board.undigested = False
        if not board.record.finished:
            began_s = time.monotonic()
            made = await asyncio.to_thread(board.digester())
            if not board.record.finished:
                board.take(made)
                # It shares the interpreter with the keys, so a large run's is made less often.
                await asyncio.sleep(max(_DIGEST_PAUSE_S, 10 * (time.monotonic() - began_s)))
        self._digesting = False

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            self.feed.give_way(_KEY_S)
        await super().on_event(event)

    def on_moved(self) -> None:
        self._draw()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _draw(self) -> None:
        if not (board := self.board):
            return
        self._stale, self._drawn_s = False, time.monotonic()
        self._source = next((pane for pane in self._sources if pane.has_focus), self._source)
        for source in self._sources:
            source.leads = source is self._source
        self._arrange(board)
        self.figures.update(board)
        for pane in (self.steps, self.cables, self.grid, self.switches):
            if pane.display:
                pane.update(board, self.only_problems)
        self.results.update(board, self._source.scope, self.only_problems)
        self.findings.update(board)
        self._live.show(Text() if board.record.finished else render.live(board, self.size.width))
        activity = "STOPPING" if self.leaving else "RUNNING" if isinstance(self.feed, LiveFeed) else "FOLLOWING"
        self._heading.show(render.heading(board, activity, self.size.width))
        self._notes.show(render.notes(board, self.size.width))
        stopping = self.leaving and isinstance(self.feed, LiveFeed)
        doing = "Stopping, and cleaning up the nodes…" if stopping else self._doing
        self._keys.show(text(doing, "bold") if doing else render.keys(board, self.only_problems))

    def _arrange(self, board: Board) -> None:
        """Laying the screen out is slow, so nothing is set unless something has changed."""
        exploring = self._source.touched or self._source is not self.steps
        wanted = layout.Wanted(
            self.size.width,
            self.size.height,
            grid_width=self.grid.width_within(layout.most_for_grid(board, self.size.width)),
            finding_rows=self.findings.rows_of_first(board, self.size.width),
            results=exploring and not self.findings.has_focus,
            switches_first={self.switches: True, self.grid: False}.get(self._source),
        )
        sizes, zoomed = layout.sizes(board, wanted), self.screen_stack[0].maximized
        if (sizes, zoomed) == self._arranged:
            return
        self._arranged = sizes, zoomed
        self._map.styles.width = sizes.map_width
        self._map.set_class(sizes.side_by_side, "wide")
        heights: dict[Widget, int] = {
            self.figures: sizes.figures,
            self._top: sizes.top,
            self.cables: sizes.cables,
            self.grid: sizes.grid,
            self.switches: sizes.switches,
            self.results: sizes.results,
            self.findings: sizes.findings,
        }
        for widget, height in heights.items():
            widget.display, widget.styles.height = bool(height), "1fr" if widget is zoomed else height
        self.grid.styles.width = wanted.grid_width if sizes.side_by_side and zoomed is not self.grid else "1fr"

    def _notify(self, title: str, message: str) -> None:
        self.push_screen(ChoiceDialog(title, [message], {}))

    def action_open(self) -> None:
        if not (board := self.board):
            return
        run = Run(self._request.runs_dir / board.record.run_id)
        if self.results.has_focus and (result := self.results.selected):
            self.push_screen(
                PageScreen("Evidence", functools.partial(render.result_page, run, board.snapshot(), result))
            )
        elif self.findings.has_focus and (finding := self.findings.selected):
            first_result = board.result(finding.results[0]) if finding.results else None
            content = functools.partial(render.finding_page, run, board.snapshot(), finding, first_result)
            self.push_screen(PageScreen("Finding", content))
        elif self._source.has_focus:
            self._source.touched = True
            self.screen.minimize()
            self._draw()
            self.results.focus()

    def action_step_back(self) -> None:
        if self.results.has_focus:
            self._source.focus()
        else:
            for pane in self._sources:
                pane.touched = False
            self.steps.focus()
        self._draw()

    def action_zoom(self) -> None:
        if self.screen.maximized:
            self.screen.minimize()
        elif self.focused:
            self.screen.maximize(self.focused, container=False)
        self._draw()

    def action_problems(self) -> None:
        self.only_problems = not self.only_problems
        self._draw()

    def action_help(self) -> None:
        self.push_screen(
            PageScreen("Help", functools.partial(render.help_page, self.board.notes if self.board else []))
        )

    def _ended(self) -> Record | None:
        """The record on show, if it is final and nothing else is under way."""
        if self.board and self.board.record.finished and not (self.feed.busy or self._doing or self.leaving):
            return self.board.record
        self._notify("Not yet", self._doing or "The run has not ended.")
        return None

    @work
    async def action_rerun(self) -> None:
        record = self._ended()
        if not record or not (request := await dialogs.rerun_request(self.push_screen_wait, self._request, record)):
            return
        self._doing = "Starting the run…"
        self._draw()
        try:
            feed = await asyncio.to_thread(lambda: LiveFeed(Launch(request, self._questions)))
        except Refusal as refusal:
            self._doing = ""
            self._notify("Not started", str(refusal))
        else:
            if not self.leaving:
                self.feed = feed
                feed.start()
        self._draw()

    @work
    async def action_baseline(self) -> None:
        if not (record := self._ended()):
            return
        self._doing = "Saving a baseline…"
        self._draw()
        try:
            await dialogs.save_baseline(self.push_screen_wait, self._request, record)
        except Refusal as refusal:
            self._notify("Not saved", str(refusal))
        self._doing = ""
        self._draw()

    @work
    async def action_ask_to_quit(self) -> None:
        if isinstance(self.feed, LiveFeed) and self.feed.busy and not self.leaving:
            body = ["The nodes are cleaned up, and what has been measured is saved."]
            if not await self.push_screen_wait(
                ChoiceDialog("Stop the run?", body, {"y": "stop and quit"}, "let it run")
            ):
                return
        self.leave()

    async def action_quit(self) -> None:
        self.leave()


_SWITCH_INTERVAL_S = 0.0002


def for_new_run(request: Request) -> Dashboard:
    """Bad input is refused here, before the screen is taken."""
    questions = DashboardPrompter()
    return Dashboard(LiveFeed(Launch(request, questions)), request, questions)


def for_stored_run(name: str, places: Request) -> Dashboard:
    return Dashboard(StoredFeed(Runs(places.runs_dir).find(name)), places, DashboardPrompter())


@contextmanager
def responsive() -> Iterator[None]:
    """Keeps a busy run's thread from holding up the keys."""
    interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
    # The screen's thread waits this long for the interpreter after each of its many system calls.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection stops every thread while it walks all the results. docs/benchmarks.md gives the pauses.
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
