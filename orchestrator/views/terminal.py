"""The pieces that terminal text is made of. Nothing here is ever read as markup."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from orchestrator.views import words

Lines = Iterator[RenderableType]

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "error": "magenta", "incomplete": "magenta"}
_PIPE_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with status 1, which here means that the fabric is wrong."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def console(*, stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _PIPE_WIDTH
    return made


def show(lines: Iterable[RenderableType], *, stderr: bool = False) -> None:
    """Plain lines are left for the terminal to fold, so that a command in one can be copied whole."""
    out = console(stderr=stderr)
    for line in lines:
        with out.capture() as captured:
            out.print(line, soft_wrap=isinstance(line, Text))
        out.file.write("".join(f"{row.rstrip(' ')}\n" for row in captured.get().splitlines()))
    out.file.flush()


def text(content: str, style: str = "") -> Text:
    return Text(words.printable(content), style)


def status(word: str) -> Text:
    return Text(word.upper(), _STYLES.get(word, "dim"))


def grid(rows: Iterable[Sequence[RenderableType | str]], *, indent: int = 0) -> RenderableType:
    """Aligned columns, of which only the last is folded."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        while len(table.columns) < len(row):
            table.add_column(no_wrap=len(table.columns) < len(row) - 1, overflow="fold")
        table.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return Padding(table, (0, 0, 0, indent), expand=False)


def indented(content: str) -> RenderableType:
    return Padding(text(content), (0, 0, 0, 6), expand=False)
