"""What a command adds to running on nodes: prompts on its terminal, and a clean stop at a signal."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from orchestrator.cli import signals
from orchestrator.cli.prompts import TerminalPrompter
from orchestrator.launch.errors import interrupted
from orchestrator.launch.transports import Work

T = TypeVar("T")


def prompter(pause: Callable[[], AbstractContextManager[None]] = nullcontext) -> TerminalPrompter | None:
    """`pause` clears the terminal for a prompt."""
    return TerminalPrompter(pause) if sys.stdin and sys.stdin.isatty() else None


def finish(coroutine: Coroutine[Any, Any, T], *, virtual_time: bool) -> T:
    work = Work[T](virtual_time=virtual_time)
    with signals.caught_by(work.stop) as caught:
        try:
            return work.finish(coroutine)
        except asyncio.CancelledError:
            raise interrupted(caught[0]) from None
