"""What a terminal adds to work on nodes: prompts that do not stop the heartbeats, and a clean stop at a signal."""

import asyncio
import getpass
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from orchestrator.cli import output, process
from orchestrator.launch.errors import interrupted
from orchestrator.launch.transports import Cancellable, Frontend
from orchestrator.views.words import printable


class TerminalPrompter:
    def __init__(self, pause: Callable[[], AbstractContextManager[None]]) -> None:
        self._pause = pause
        self._turn = asyncio.Lock()

    async def confirm(self, question: str) -> bool:
        def ask() -> str:
            print(f"{printable(question, lines=True)} [y/N] ", end="", file=sys.stderr, flush=True)
            # Not input(): a thread left inside sys.stdin makes Python abort as it exits.
            return os.read(sys.stdin.fileno(), 100).decode(errors="replace")

        return (await self._answer(ask)).strip().lower() in ("y", "yes")

    async def secret(self, question: str) -> str:
        return await self._answer(lambda: getpass.getpass(f"{printable(question).rstrip(': ')}: "))

    async def _answer(self, ask: Callable[[], str]) -> str:
        loop = asyncio.get_running_loop()
        answers: asyncio.Queue[str] = asyncio.Queue()

        def work() -> None:
            answer = ""
            with suppress(EOFError, OSError, UnicodeError):
                answer = ask()
            loop.call_soon_threadsafe(answers.put_nowait, answer)

        async with self._turn:
            with self._pause(), _terminal_restored():
                # A daemon thread, so that Ctrl-C at a prompt does not then wait for Enter.
                threading.Thread(target=work, daemon=True).start()
                return await answers.get()


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """An abandoned password prompt would leave the terminal without echo."""
    if sys.platform == "win32":
        yield
    else:
        import termios

        before = termios.tcgetattr(sys.stdin)
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


T = TypeVar("T")


def prompter(pause: Callable[[], AbstractContextManager[None]] = nullcontext) -> TerminalPrompter | None:
    """`pause` clears the terminal for a prompt."""
    return TerminalPrompter(pause) if sys.stdin and sys.stdin.isatty() else None


def run_interruptibly(coroutine: Coroutine[Any, Any, T], *, virtual_time: bool) -> T:
    work = Cancellable[T](virtual_time=virtual_time)
    with process.on_signal(work.stop) as caught:
        try:
            return work.finish(coroutine)
        except asyncio.CancelledError:
            raise interrupted(caught[0]) from None


def frontend() -> Frontend:
    return Frontend(run_interruptibly, prompter(), output.note)
