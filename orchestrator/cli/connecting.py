"""What a command adds to running on nodes: signals, and prompts on its terminal."""

import asyncio
import signal
import sys
import warnings
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from orchestrator.cli.prompts import TerminalPrompter
from orchestrator.launch.errors import Refusal
from orchestrator.launch.transports import Work

T = TypeVar("T")

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def prompter(pause: Callable[[], AbstractContextManager[None]] = nullcontext) -> TerminalPrompter | None:
    """`pause` clears the terminal for a prompt."""
    return TerminalPrompter(pause) if sys.stdin and sys.stdin.isatty() else None


@contextmanager
def signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Calls `stop` in place of dying. The list gets the exit status for each signal that came."""
    caught: list[int] = []

    def handle(number: int, _: object) -> None:
        caught.append(128 + number)
        # Work that is cancelled before it has begun is no news to whoever asked for that.
        warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
        stop()

    # A signal that we were told to ignore, as by nohup, stays ignored.
    before = {n: signal.signal(n, handle) for n in _SIGNALS if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def finish(coroutine: Coroutine[Any, Any, T], *, virtual_time: bool) -> T:
    work = Work[T](virtual_time=virtual_time)
    with signals(work.stop) as caught:
        try:
            return work.finish(coroutine)
        except asyncio.CancelledError:
            raise Refusal("interrupted", "Interrupted.", caught[0]) from None
