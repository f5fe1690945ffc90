"""What every pane does; those that list figures, steps, results and findings; and the bars around them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.record.results import Finding, Result, node_of
from orchestrator.record.run import StepRecord
from orchestrator.topology.parts import Part
from orchestrator.tui import render
from orchestrator.tui.board import PROBLEMS, Board, Scope
from orchestrator.views.headline import Headline
from orchestrator.views.runs import FIGURES
from orchestrator.views.terminal import text

Item = TypeVar("Item")

_FAR = 10**9


class Moved(Message):
    """The cursor of a pane, or the focus, has moved."""


class Pane(Widget, Generic[Item], can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", f"move(-{_FAR})", show=False),
        Binding("end", f"move({_FAR})", show=False),
    ]
    ALLOW_SELECT = False
    board: Board

    def __init__(self) -> None:
        super().__init__()
        self.items: Sequence[Item] = ()
        self.cursor = 0
        self.touched = False
        """Whether the cursor is the user's, or still follows the run."""
        self.leads = True
        """Whether its cursor is of any consequence, and so is shown."""
        self._rows: list[Strip] = []
        self._drawn: dict[int, tuple[object, list[Strip]]] = {}
        self._owners: list[int | None] = []
        self._top = 0
        self._caption = self._empty = self._shown_title = ""

    @cached_property
    def _base_style(self) -> Style:
        return self.rich_style

    @property
    def selected(self) -> Item | None:
        return self.items[self.cursor] if self.items else None

    @property
    def scope(self) -> Scope | None:
        """Whose results the cursor asks for."""
        return None

    def same(self, one: Item, other: Item) -> bool:
        """Whether the cursor should stay with an item that has taken another's place."""
        return one is other

    def follow(self, items: Sequence[Item], wanted: Iterable[int]) -> None:
        """Until the user takes the cursor, it is on the first of these."""
        if not self.touched:
            self.items, self.cursor = items, next(iter(wanted), 0)

    def header(self, width: int) -> list[Text]:
        return []

    def entry(self, item: Item, width: int) -> list[Text]:
        raise NotImplementedError

    def cache_key(self, item: Item) -> object:
        """All that its entry depends on. While this stays equal, the entry is not drawn again."""
        return item

    def marked(self, row: Text) -> Text:
        """The first row of the entry under the cursor, while this pane has the focus."""
        return Text(row.plain.ljust(self.size.width - 2), "reverse")

    def show(self, board: Board, items: Sequence[Item], caption: str, empty: str) -> None:
        held, self.board, self.items = self.selected, board, items
        self._caption, self._empty = caption, empty
        self.cursor = max(min(self.cursor, len(items) - 1), 0)
        if self.touched and held is not None and self.selected is not held:
            self.cursor = next((index for index, item in enumerate(items) if self.same(item, held)), self.cursor)
        self.draw()

    def draw(self) -> None:
        width = self.size.width - 2
        if width <= 0 or not self.display:
            return
        above = self.header(width) if self.items else [text(self._empty, "dim")]
        rows = [self._strip(" ", row) for row in above]
        owners: list[int | None] = [None] * len(rows)
        for index, entry in self._in_view(width, max(self.size.height - len(rows), 1)).items():
            rows += entry
            owners += [index] * len(entry)
        more = self.size.height and len(set(owners) - {None}) < len(self.items)
        title = self._caption + (f" ({self.cursor + 1} of {len(self.items)})" if more else "")
        if title != self._shown_title:
            self._shown_title, self.border_title = title, text(title)
        if changed := [y for y, (new, old) in enumerate(zip_longest(rows, self._rows)) if new != old]:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))
        self._rows, self._owners = rows, owners

    def _in_view(self, width: int, height: int) -> dict[int, list[Strip]]:
        self._top = max(min(self._top, self.cursor, len(self.items) - height), self.cursor - height + 1, 0)
        entries: dict[int, list[Strip]] = {}
        for index in range(self._top, len(self.items)):
            if index > self.cursor and sum(map(len, entries.values())) >= height:
                break
            entries[index] = self._strips(index, width)
            while index == self.cursor and len(entries) > 1 and sum(map(len, entries.values())) > height:
                del entries[min(entries)]
        self._drawn = {index: self._drawn[index] for index in entries}
        return entries

    def _strips(self, index: int, width: int) -> list[Strip]:
        item, here = self.items[index], self.leads and index == self.cursor
        key = (width, here, here and self.has_focus, self.cache_key(item))
        if index not in self._drawn or self._drawn[index][0] != key:
            first, *rest = self.entry(item, width)
            first = self.marked(first) if here and self.has_focus else first
            strips = [self._strip("▸" if here else " ", first), *(self._strip(" ", row) for row in rest)]
            self._drawn[index] = key, strips
        return self._drawn[index][1]

    def _strip(self, margin: str, row: Text) -> Strip:
        segments = Text.assemble(margin, row).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self._base_style).simplify()

    def render_line(self, y: int) -> Strip:
        return self._rows[y] if y < len(self._rows) else Strip.blank(self.size.width, self._base_style)

    def action_move(self, by: int) -> None:
        self.cursor, self.touched = max(min(self.cursor + by, len(self.items) - 1), 0), True
        self.draw()
        self.post_message(Moved())

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(len(set(self._owners)) - 1, 1))

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self.post_message(Moved())

    def on_resize(self) -> None:
        self.draw()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at and at.y < len(self._owners) and (index := self._owners[at.y]) is not None:
            self.action_move(index - self.cursor)


_SAMPLED = 60


class Bar(Static):
    def show(self, content: Text) -> None:
        """Laying the screen out again is the slowest thing that a tick can do."""
        if content != self.content:
            self.styles.height = len(content.plain.splitlines())
            self.update(content, layout=False)


class Figures(Pane[Headline]):
    @property
    def scope(self) -> int | None:
        return self.selected.step if self.selected else None

    def update(self, board: Board) -> None:
        leading = board.digest.headlines
        self._title_width = max((cell_len(each.title) for each in leading), default=0)
        self.follow(leading, (n for n, each in enumerate(leading) if each.state == "fail"))
        self.show(board, leading, FIGURES, "")

    def same(self, one: Headline, other: Headline) -> bool:
        return one.title == other.title

    def cache_key(self, item: Headline) -> object:
        return item, self._title_width, self.board.record.finished

    def entry(self, item: Headline, width: int) -> list[Text]:
        return [render.figure_row(item, self._title_width, width, final=bool(self.board.record.finished))]


class Steps(Pane[StepRecord]):
    @property
    def scope(self) -> int | None:
        return self.selected.number if self.selected else None

    def update(self, board: Board, only_problems: bool) -> None:
        steps = [s for s in board.record.steps if not only_problems or board.step_state(s) in (*PROBLEMS, "running")]
        self.follow(steps, _default_steps(board, steps))
        self.show(board, steps, "Steps", "No step has a problem.")

    def cache_key(self, item: StepRecord) -> object:
        board = self.board
        return board, item.number, round(board.elapsed_s(item)), board.step_row(item)

    def entry(self, item: StepRecord, width: int) -> list[Text]:
        return [render.step_row(self.board, item, width)]


def _default_steps(board: Board, steps: Sequence[StepRecord]) -> Iterator[int]:
    """The running step. At the end, the first of the worst, or else the one that gave the first figure."""
    states = [board.step_state(step) for step in steps]
    wanted = ("running", *(PROBLEMS if board.record.finished else ()))
    yield from (states.index(state) for state in wanted if state in states)
    for headline in board.digest.headlines if board.record.finished else ():
        yield from (index for index, step in enumerate(steps) if step.number == headline.step)
    yield max(len(states) - states.count("waiting") - 1, 0)


class Results(Pane[Result]):
    _of: Scope | None = None

    def update(self, board: Board, scope: Scope | None, only_problems: bool) -> None:
        if scope != self._of:
            self._of, self.cursor, self.touched = scope, 0, False
        results = [] if scope is None else board.results(scope, only_problems=only_problems)
        self._subject_width = max((cell_len(render.subject(result)) for result in results[:_SAMPLED]), default=0)
        self._metric_width = max((cell_len(result.metric) for result in results[:_SAMPLED]), default=0)
        empty = "No problem here." if only_problems else "Nothing yet."
        self.show(board, results, "Results" if scope is None else f"Results of {_scope_title(board, scope)}", empty)

    def cache_key(self, item: Result) -> object:
        return item, self._subject_width, self._metric_width

    def entry(self, item: Result, width: int) -> list[Text]:
        subject_width, metric_width = min(self._subject_width, width // 3 + 1), min(self._metric_width, width // 5)
        return [render.result_row(item, subject_width, metric_width, width)]


def _scope_title(board: Board, scope: Scope) -> str:
    if isinstance(scope, int):
        return f"step {scope}: {board.record.step(scope).title}"
    fabric = board.feed.fabric
    port = (
        next((p for p in fabric.node(node_of(scope)).ports if p.name == scope), None) if Part(scope).is_port else None
    )
    leaf = fabric.topology.leaf(port) if port else None
    if port and not port.device:
        port = port.having(device=board.record.facts.get(scope, {}).get("device", ""))
    return scope + (f": {port}" if port else "") + (f", on {leaf.name}" if leaf else "")


class Findings(Pane[Finding]):
    _measured: tuple[object, int] = None, 0

    def rows_of_first(self, board: Board, width: int) -> int:
        first = board.digest.findings[:3]
        if self._measured[0] != (first, width):
            self._measured = (first, width), sum(len(self.entry(each, width - 2)) for each in first)
        return self._measured[1]

    def update(self, board: Board) -> None:
        self.show(board, board.digest.findings, "Findings" if board.record.finished else "Findings so far", "None.")

    def same(self, one: Finding, other: Finding) -> bool:
        return (one.cause, one.parts) == (other.cause, other.parts)

    def entry(self, item: Finding, width: int) -> list[Text]:
        heading = render.finding_heading(item)
        heading.truncate(width, overflow="ellipsis")
        remedy = Text.assemble(("Next: ", "bold"), text(item.next))
        # However long the summary, the next action stays in view.
        return [heading, *self._folded(text(item.summary), width, 2), *self._folded(remedy, width, 3)]

    def _folded(self, paragraph: Text, width: int, most: int) -> list[Text]:
        rows = list(paragraph.wrap(self.app.console, max(width - 4, 1)))
        if len(rows) > most:
            rows[most - 1].append("…")
        return [Text("  ") + row for row in rows[:most]]
