"""The signals that end a command."""

import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def caught_by(stop: Callable[[], None]) -> Iterator[list[int]]:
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
