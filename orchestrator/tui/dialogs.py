"""What opens over the panes: pages to read, choices and lines to type."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

from rich.console import Console, Group, RenderableType
from rich.text import Text
from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from orchestrator.launch.errors import Refusal, refusals
from orchestrator.tui.lines import key_hints
from orchestrator.views.terminal import text
from orchestrator.views.words import printable

Content = Callable[[], Iterable[RenderableType]]


class Pager(ScrollView, can_focus=True):
    """Its content is read and folded in a thread, since evidence can run to megabytes."""

    def __init__(self, title: str, content: Content) -> None:
        super().__init__()
        self.border_title = self._caption = title
        self._content, self._folded_to = content, 0
        self.rows: list[Strip] = []

    def on_resize(self) -> None:
        if (width := self.scrollable_content_region.width) != self._folded_to:
            self._folded_to = width
            self._fold(width)

    @work(thread=True)
    def _fold(self, width: int) -> None:
        try:
            with refusals():
                content = Group(*self._content())
        except Refusal as refusal:
            content = Group(text(str(refusal)))
        rows = Strip.from_lines(Console(width=width).render_lines(content, pad=False))
        self.call_later(self._folded, rows, width)

    def _folded(self, rows: list[Strip], width: int) -> None:
        if width == self._folded_to:
            self.rows, self.virtual_size = rows, Size(width, len(rows))
            self._say_where()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._say_where()

    def _say_where(self) -> None:
        """Without colour, the scroll bar cannot be seen."""
        top = self.scroll_offset.y
        last = min(top + self.size.height, len(self.rows))
        self.border_title = f"{self._caption} (lines {top + 1}-{last} of {len(self.rows)})"
        self.refresh()

    def render_line(self, y: int) -> Strip:
        rows, index = self.rows or [Strip(Text("Reading…").render(self.app.console))], self.scroll_offset.y + y
        row = rows[index] if index < len(rows) else Strip([])
        return row.adjust_cell_length(self.size.width).apply_style(self.rich_style)


class Page(ModalScreen[None]):
    AUTO_FOCUS = "Pager"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,enter,question_mark", "dismiss")]

    def __init__(self, title: str, content: Content) -> None:
        super().__init__()
        self._pager = Pager(title, content)

    def compose(self) -> ComposeResult:
        yield self._pager
        yield Static(key_hints({"↑↓ PgUp PgDn": "scroll", "esc": "back"}), classes="keys")


class Dialog(ModalScreen[str | None]):
    """Escape answers None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, title: str, body: Sequence[str]) -> None:
        super().__init__()
        self._heading, self.body = title, printable("\n".join(body), lines=True)

    def controls(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = text(self._heading)
            yield VerticalScroll(Static(Text(self.body)))
            yield from self.controls()


class Choice(Dialog):
    """Answers with the key that was pressed."""

    AUTO_FOCUS = "VerticalScroll"

    def __init__(self, title: str, body: Sequence[str], choices: Mapping[str, str], back: str = "go back") -> None:
        super().__init__(title, body)
        self.choices, self._back = choices, back

    def controls(self) -> ComposeResult:
        yield Static(key_hints({f"{key:<3}": what for key, what in {**self.choices, "esc": self._back}.items()}, "\n"))

    def on_key(self, event: events.Key) -> None:
        if event.key in self.choices:
            event.stop()
            self.dismiss(event.key)


class Entry(Dialog):
    """Answers with the line that was typed."""

    AUTO_FOCUS = "Input"

    def __init__(self, title: str, body: Sequence[str], *, secret: bool = False) -> None:
        super().__init__(title, body)
        self._secret = secret

    def controls(self) -> ComposeResult:
        yield Input(password=self._secret)
        yield Static(key_hints({"enter": "go on", "esc": "cancel"}))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)
