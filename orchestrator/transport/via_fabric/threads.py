"""Between the event loop and paramiko, whose every call may block."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def spawn(work: Callable[..., object], *args: object) -> None:
    """Not in asyncio's executor, which has few threads and waits for them at exit."""
    threading.Thread(target=work, args=args, daemon=True).start()


def tell(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """A thread may outlive the loop, and then nobody is left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def in_thread(work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    """Cancelling abandons the work; closing its connection ends it."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[object], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def run() -> None:
        try:
            tell(loop, settle, future.set_result, work(*args))
        except Exception as error:
            tell(loop, settle, future.set_exception, error)

    spawn(run)
    return future
