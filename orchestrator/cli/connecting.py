"""Choosing a transport, and running work on it until it ends or a signal comes."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from orchestrator.cli.output import Refusal
from orchestrator.cli.prompts import TerminalPrompter
from orchestrator.record.run import Simulation
from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import Transport

T = TypeVar("T")

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def simulated(fabric: Fabric, simulation: Simulation) -> Transport:
    from orchestrator import sim

    try:
        return sim.Simulator(fabric, [sim.parse_fault(text, fabric) for text in simulation.faults], simulation.seed)
    except sim.FaultError as error:
        raise Refusal("bad-fault", str(error)) from error


def over_ssh(
    fabric: Fabric, accept_new_host_keys: bool, pause: Callable[[], AbstractContextManager[None]] | None = nullcontext
) -> Transport:
    """`pause` clears the terminal for a prompt; None means that nothing is ever asked."""
    from orchestrator.transport.ssh import SshTransport

    prompter = TerminalPrompter(pause) if pause and sys.stdin and sys.stdin.isatty() else None
    return SshTransport(fabric, accept_new_host_keys=accept_new_host_keys, prompter=prompter)


def finish(work: Coroutine[Any, Any, T], *, virtual_time: bool) -> tuple[T, int | None]:
    """The work's value, and the exit status for a signal if one cancelled it. The work is left to clean up."""
    from orchestrator.sim.clock import virtual_loop

    caught: list[int] = []
    with asyncio.Runner(loop_factory=virtual_loop if virtual_time else None) as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def stop(number: int, _: object) -> None:
            # A second Ctrl-C must not cut the clean-up short.
            if not caught:
                loop.call_soon_threadsafe(task.cancel)
            caught.append(128 + number)

        # A signal that we were told to ignore, as by nohup, stays ignored.
        before = {n: signal.signal(n, stop) for n in _SIGNALS if signal.getsignal(n) is not signal.SIG_IGN}
        try:
            return loop.run_until_complete(task), caught[0] if caught else None
        except asyncio.CancelledError:
            raise Refusal("interrupted", "Interrupted.", caught[0]) from None
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
