"""The simulator or SSH, and the event loop that each needs."""

import asyncio
import functools
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from orchestrator.launch.errors import Refusal
from orchestrator.launch.login import login_name
from orchestrator.launch.secrets import with_secrets
from orchestrator.record.run import Simulation
from orchestrator.spec.fabric import Fabric
from orchestrator.transport import choose
from orchestrator.transport.base import BadSettings, Prompter, Transport

T = TypeVar("T")


def simulated(fabric: Fabric, simulation: Simulation) -> Transport:
    from orchestrator import sim

    try:
        return sim.Simulator(fabric, [sim.parse_fault(text, fabric) for text in simulation.faults], simulation.seed)
    except sim.FaultError as error:
        raise Refusal("bad-fault", str(error)) from error


def over_ssh(
    fabric: Fabric, accept_new_host_keys: bool, prompter: Prompter | None, fabric_config: object = None
) -> Transport:
    if not login_name():
        raise Refusal(
            "bad-usage", "This user id has no login name, which SSH needs. Set USER to your name on the nodes."
        )
    try:
        transport = choose.connect(
            fabric, accept_new_host_keys=accept_new_host_keys, prompter=prompter, fabric_config=fabric_config
        )
    except choose.TransportMissing as error:
        raise Refusal("not-installed", str(error)) from error
    except BadSettings as error:
        raise Refusal("bad-input", str(error)) from error
    return with_secrets(transport, fabric.secrets)


class Work(Generic[T]):
    """Runs a coroutine on a loop of its own. Any thread, or a signal handler, may stop it."""

    def __init__(self, *, virtual_time: bool, pace: float = 0) -> None:
        from orchestrator.sim.clock import virtual_loop

        self._loop_factory = functools.partial(virtual_loop, pace) if virtual_time else None
        self._task: asyncio.Task[T] | None = None
        self._stopped = False

    def finish(self, work: Coroutine[Any, Any, T]) -> T:
        with asyncio.Runner(loop_factory=self._loop_factory) as runner:
            loop = runner.get_loop()
            self._task = task = loop.create_task(work)
            if self._stopped:
                loop.call_soon(task.cancel)
            try:
                return loop.run_until_complete(task)
            finally:
                self._task = None

    def stop(self) -> None:
        """Cancels the work once. Asking again must not cut its clean-up short."""
        asked, self._stopped = self._stopped, True
        if not asked and (task := self._task):
            task.get_loop().call_soon_threadsafe(task.cancel)
