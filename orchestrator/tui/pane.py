"""A list with a cursor. It draws only the rows that are in view, however many there are."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar, Generic, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from orchestrator.tui.board import Board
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

    def header(self, width: int) -> list[Text]:
        return []

    def entry(self, item: Item, width: int) -> list[Text]:
        raise NotImplementedError

    def looks(self, item: Item) -> object:
        """All that its entry depends on. While this stays equal, the entry is not drawn again."""
        return item

    def marked(self, row: Text) -> Text:
        """The first row of the entry under the cursor, while this pane has the focus."""
        return Text(row.plain.ljust(self.size.width - 2), "reverse")

    def show(self, board: Board, items: Sequence[Item], caption: str, empty: str) -> None:
        held, self.board, self.items = self.selected, board, items
        self._caption, self._empty = caption, empty
        self.cursor = max(min(self.cursor, len(items) - 1), 0)
        if self.touched and self.selected is not held:
            self.cursor = next((index for index, item in enumerate(items) if item is held), self.cursor)
        self.draw()

    def draw(self) -> None:
        width = self.size.width - 2
        if width <= 0:
            return
        above = self.header(width) if self.items else [text(self._empty, "dim")]
        rows = [self._strip(" ", row) for row in above]
        owners: list[int | None] = [None] * len(rows)
        for index, entry in self._in_view(width, max(self.size.height - len(rows), 1)).items():
            rows += entry
            owners += [index] * len(entry)
        more = len(set(owners) - {None}) < len(self.items)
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
        item, here = self.items[index], index == self.cursor
        key = (width, here, here and self.has_focus, self.looks(item))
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
