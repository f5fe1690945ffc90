"""Virtual time: an event loop that skips its waits, and the model's own timeline on top of any loop."""

import asyncio
import heapq
import itertools
import selectors
import time
from collections.abc import Callable
from typing import Any


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, pace: float) -> None:
        super().__init__()
        self.pace = pace
        self.now_s = 0.0
        self.threads: set[asyncio.Future[Any]] = set()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not timeout:
            return super().select(timeout)
        # Work in a thread takes real time, and would miss every deadline if the clock ran ahead of it.
        pace = 1.0 if self.threads else self.pace
        started_s = time.monotonic()
        events = super().select(timeout * pace)
        if not events:
            self.now_s += timeout
        elif pace:
            self.now_s += min(timeout, (time.monotonic() - started_s) / pace)
        return events


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, pace: float) -> None:
        self._skipping = _SkippingSelector(pace)
        self.idle_until_s = 0.0
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.now_s

    def call_soon(self, *call: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        # One turn of the loop can take seconds, and this is called all through it.
        if self.idle_until_s:
            rest_s, self.idle_until_s = self.idle_until_s - time.monotonic(), 0
            time.sleep(max(rest_s, 0))
        return super().call_soon(*call, context=context)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future: asyncio.Future[Any] = super().run_in_executor(executor, func, *args)
        self._skipping.threads.add(future)
        future.add_done_callback(self._skipping.threads.discard)
        return future


def virtual_loop(pace: float = 0.0) -> asyncio.AbstractEventLoop:
    """A loop whose time jumps ahead when it is idle. `pace` is real seconds per virtual second."""
    return _VirtualLoop(pace)


def give_way(loop: asyncio.AbstractEventLoop, seconds: float) -> None:
    """From any thread: leave the interpreter to others for so long. Virtual time stands still; a real loop goes on."""
    if isinstance(loop, _VirtualLoop):
        loop.idle_until_s = time.monotonic() + seconds


class ModelClock:
    """Seconds since the fabric was first contacted. It carries on where it stopped when the event loop changes."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._offset_s = 0.0
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._alarms: dict[float, _Alarm] = {}
        self._alarms_set: tuple[asyncio.AbstractEventLoop, float] | None = None

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        """Change the model later. Unlike a timer of the loop, this outlives the loop and keeps none awake."""
        heapq.heappush(self._due, (self.now_s + delay_s, next(self._order), action))

    def catch_up(self) -> float:
        """Bring the model to the running loop's present."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._offset_s = loop, self.now_s - loop.time()
        present_s = loop.time() + self._offset_s
        while self._due and self._due[0][0] <= present_s:
            self.now_s, _, action = heapq.heappop(self._due)
            action()
        self.now_s = present_s
        return present_s

    async def sleep(self, seconds: float) -> None:
        alarm = self._alarm(seconds)
        woken: asyncio.Future[None] = asyncio.Future(loop=self._loop)
        alarm.sleepers.append(woken)
        await woken

    def deadline(self, seconds: float) -> "Deadline":
        """Cancel the current task after so long, unless that is dropped first."""
        return Deadline(self._alarm(seconds), asyncio.current_task(self._loop))

    def _alarm(self, delay_s: float) -> "_Alarm":
        """A round starts thousands of programs in one instant. Those that wait equally long share a timer."""
        loop = asyncio.get_running_loop()
        if self._alarms_set != (loop, now_s := loop.time()):
            self._alarms_set, self._alarms = (loop, now_s), {}
            self.catch_up()
        alarm = self._alarms.get(delay_s)
        if alarm is None or alarm.rung:
            alarm = self._alarms[delay_s] = _Alarm(self)
            loop.call_later(delay_s, alarm.ring)
        return alarm


class _Alarm:
    def __init__(self, clock: ModelClock) -> None:
        self._clock = clock
        self.sleepers: list[asyncio.Future[None]] = []
        self.deadlines: dict[Deadline, asyncio.Task[Any]] = {}
        self.rung = False

    def ring(self) -> None:
        self._clock.catch_up()
        self.rung = True
        for woken in self.sleepers:
            if not woken.done():
                woken.set_result(None)
        for task in self.deadlines.values():
            task.cancel()


class Deadline:
    def __init__(self, alarm: _Alarm, task: asyncio.Task[Any] | None) -> None:
        assert task
        self._alarm, self._task, self._cancelled_before = alarm, task, task.cancelling()
        alarm.deadlines[self] = task

    def passed(self) -> bool:
        """Whether the deadline alone has cancelled the task, which may then go on."""
        return self._alarm.rung and self._task.uncancel() <= self._cancelled_before

    def drop(self) -> None:
        del self._alarm.deadlines[self]
