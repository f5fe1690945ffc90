"""The simulator or SSH, and the event loop that each needs."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from orchestrator.launch.errors import Refusal
from orchestrator.launch.request import Request, login_name
from orchestrator.launch.secrets import with_secrets
from orchestrator.record.run import Change, Simulation
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.shipped import is_path
from orchestrator.transport import choose
from orchestrator.transport.base import BadSettings, Prompter, Transport

T = TypeVar("T")


class Finish(Protocol):
    def __call__(self, coroutine: Coroutine[Any, Any, T], *, virtual_time: bool) -> T:
        """Run work on nodes to its end, in a way that whoever asked for it can stop."""


class Frontend(NamedTuple):
    """What a terminal, or a server, lends to work on nodes other than a run."""

    finish: Finish
    prompter: Prompter | None = None
    note: Callable[[object], None] = lambda _: None


def refuse_without_simulator(request: Request) -> None:
    if not request.sim and (request.faults or request.seed is not None or request.pace or request.machine):
        raise Refusal("bad-usage", "--machine, --fault, --seed and --pace are for the simulator. Add --sim.")


def simulation_of(request: Request) -> Simulation:
    machine = request.machine and (
        str(Path(request.machine).absolute()) if is_path(request.machine) else request.machine
    )
    return Simulation(faults=tuple(request.faults), seed=request.seed or 0, machine=machine)


def simulated(
    fabric: Fabric, simulation: Simulation, changes: Sequence[Change] = (), programs: Sequence[str] = ()
) -> Transport:
    """The interfaces are named as in `changes`, which a run on these nodes made. `programs` are those that it needs."""
    from orchestrator import sim
    from orchestrator.spec.machine import load_machine

    built = sim.build(fabric, None if simulation.machine is None else load_machine(simulation.machine))
    built = built.having(netdevs={change.port.name: change.netdev for change in changes}, programs=tuple(programs))
    try:
        return sim.Simulator(built, [sim.parse_fault(text, built) for text in simulation.faults], simulation.seed)
    except sim.FaultError as error:
        raise Refusal("bad-fault", str(error)) from error


def simulated_unconfigured(fabric: Fabric, platform: Fabric, request: Request) -> Transport:
    """Simulated nodes that have no inventory yet. Where no machine is chosen, they are the platform's stand-in."""
    from orchestrator import sim
    from orchestrator.sim.built import stand_in, usual_machine
    from orchestrator.spec.machine import load_machine

    if request.machine is not None:
        machine = load_machine(request.machine)
    else:
        machine = stand_in(platform) if platform.rails else usual_machine(platform)
    return simulated(sim.build(sim.unconfigured(fabric, machine), machine), simulation_of(request))


def over_ssh(
    fabric: Fabric,
    accept_new_host_keys: bool,
    prompter: Prompter | None,
    fabric_config: object = None,
    playbook: Playbook | None = None,
) -> Transport:
    if not (login_name() or fabric.kubernetes or (fabric.nodes and all(node.local for node in fabric.nodes))):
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
    return with_secrets(transport, fabric, playbook)


class Cancellable(Generic[T]):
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

    def give_way(self, seconds: float) -> None:
        from orchestrator.sim.clock import give_way

        if task := self._task:
            give_way(task.get_loop(), seconds)

    def stop(self) -> None:
        """Cancels the work once. Asking again must not cut its clean-up short."""
        asked, self._stopped = self._stopped, True
        if not asked and (task := self._task):
            task.get_loop().call_soon_threadsafe(task.cancel)
