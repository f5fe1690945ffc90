"""A run's progress on standard error: live on a terminal, and plain lines in a pipe."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from orchestrator.record.results import amount
from orchestrator.record.run import (
    Event,
    Record,
    RunStarted,
    StallBegan,
    StallEnded,
    StepFinished,
    StepRecord,
    StepStarted,
    ThroughputSeen,
)
from orchestrator.views import runs, terminal, words


class Progress:
    def __init__(self) -> None:
        self._console = terminal.console(stderr=True)
        self._record: Record | None = None
        self._current = 0
        self._since = time.monotonic()
        self._latest = ""
        self._spinner = Spinner("line")
        # Summing up a step takes a pass over its results, and the screen is drawn several times a second.
        self._rows: dict[int, tuple[str, Text, str, str]] = {}
        self._waiting: list[Text] = []
        self._live: Live | None = None

    def __enter__(self) -> "Progress":
        if self._console.is_terminal:
            # A new one each time: one that is started again first erases as many lines as it last drew.
            self._live = Live(console=self._console, transient=True, redirect_stdout=False, get_renderable=self._render)
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Give the terminal to a prompt. One may also come before the run has begun, or where no progress is shown."""
        showing = self._live is not None
        self.__exit__()
        try:
            yield
        finally:
            if showing:
                self.__enter__()

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._record = event.record.model_copy(deep=True)
        assert self._record is not None
        event.apply(self._record)
        if isinstance(event, StepStarted):
            self._current, self._since, self._latest = event.step, time.monotonic(), ""
        elif isinstance(event, ThroughputSeen):
            rates = event.throughput
            self._latest = f"latest {amount(rates.low, rates.unit)}" + " or more" * (rates.count > 1)
        elif isinstance(event, StallBegan | StallEnded):
            note = words.waiting(event.summary) if isinstance(event, StallBegan) else ""
            self._waiting = [terminal.text(note, "yellow")] if note else []
            if not self._console.is_terminal:
                line = words.printable(note or words.stall(self._record.stalls[-1]))
                print(line, file=self._console.file, flush=True)
        elif isinstance(event, StepFinished) and self._console.is_terminal:
            self._rows[event.step] = runs.step_row(self._record.step(event.step))
        elif isinstance(event, StepFinished):
            step = self._record.step(event.step)
            mark = ("replayed " if self._record.replay_of else "") + ("simulated " if self._record.simulated else "")
            line = words.printable(f"{mark}step {step.number} {step.check}: {words.step_state(step)}")
            print(line, file=self._console.file, flush=True)

    def _render(self) -> RenderableType:
        if self._record is None:
            return Text()
        steps, heading = self._record.steps, Group(*runs.heading(self._record), *self._waiting, Text())
        # A long playbook is taller than the terminal, which would cut off the very step that is running.
        room = max(self._console.height - len(self._console.render_lines(heading)) - 1, 1)
        reached = next((index for index, step in enumerate(steps) if step.number == self._current), 0)
        first = max(min(reached - room // 2, len(steps) - room), 0)
        return Group(heading, terminal.grid(map(self._row, steps[first : first + room])))

    def _row(self, step: StepRecord) -> tuple[str, RenderableType, str, str]:
        if step.number in self._rows:
            return self._rows[step.number]
        if step.number != self._current:
            return f"{step.number:>2}", "", step.title, ""
        so_far = f"{words.duration(time.monotonic() - self._since)}, "
        so_far += self._latest or words.count(len(step.results), "result")
        return f"{step.number:>2}", self._spinner.render(time.monotonic()), step.title, so_far
