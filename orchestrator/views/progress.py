"""A run's progress on standard error: live on a terminal, and plain lines in a pipe."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from orchestrator.record.events import Event, RunStarted, StepFinished, StepStarted
from orchestrator.record.run import Record
from orchestrator.views import terminal, words


class Progress:
    def __init__(self) -> None:
        self._console = terminal.console(stderr=True)
        self._record: Record | None = None
        self._current = 0
        self._since = time.monotonic()
        self._spinner = Spinner("line")
        # Summing up a step takes a pass over its results, and the screen is drawn several times a second.
        self._rows: dict[int, tuple[str, Text, str, str]] = {}

    def __enter__(self) -> "Progress":
        # A new one each time: one that is started again first erases as many lines as it last drew.
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, get_renderable=self._render)
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Give the terminal to a prompt."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._record = event.record.model_copy(deep=True)
        assert self._record is not None
        event.apply(self._record)
        if isinstance(event, StepStarted):
            self._rows = {s.number: terminal.step_row(s) for s in self._record.steps if s.number < event.step}
            self._current, self._since = event.step, time.monotonic()
        if isinstance(event, StepFinished) and not self._console.is_terminal:
            step = self._record.step(event.step)
            mark = ("replayed " if self._record.replay_of else "") + ("simulated " if self._record.simulated else "")
            line = words.printable(f"{mark}step {step.number} {step.check}: {step.status}")
            print(line, file=self._console.file, flush=True)

    def _render(self) -> RenderableType:
        if self._record is None:
            return Text()
        rows: list[tuple[str, RenderableType, str, str]] = []
        for step in self._record.steps:
            if row := self._rows.get(step.number):
                rows.append(row)
            elif step.number == self._current:
                so_far = f"{words.duration(time.monotonic() - self._since)}, {len(step.results)} results"
                rows.append((f"{step.number:>2}", self._spinner.render(time.monotonic()), step.title, so_far))
            else:
                rows.append((f"{step.number:>2}", "", step.title, ""))
        return Group(*terminal.heading(self._record), Text(), terminal.grid(rows))
