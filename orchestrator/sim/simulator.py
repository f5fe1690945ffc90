"""The transport: requests in, tool output out."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrator.sim import files
from orchestrator.sim.faults import inject
from orchestrator.sim.faults.kind import Fault
from orchestrator.sim.model import Host
from orchestrator.sim.process import Exit, Process
from orchestrator.sim.sysfs import build_root
from orchestrator.sim.tools import TOOLS, installed_programs
from orchestrator.sim.world import MANAGEMENT, World
from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import NodeUnavailable, Serving
from orchestrator.transport.requests import Command, Ending, Locate, Output, Read, Request, Resolve, Server, Write

ROUND_TRIP_S = 0.02
_NO_ROOT = Output(stderr="sudo: a password is required\n", exit_status=None, ending="no-root")


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


@dataclass
class _Job:
    """A command that has been started."""

    process: Process
    task: asyncio.Task[Output]

    async def result(self) -> Output:
        await asyncio.wait([self.task])
        return Output(exit_status=None, ending="stopped") if self.task.cancelled() else self.task.result()


async def _stop(tasks: Sequence[asyncio.Task[Output]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)


@dataclass
class _Servers:
    jobs: list[_Job]
    listening: Sequence[bool] = ()

    async def finish(self, grace_s: float) -> list[Output]:
        tasks = [job.task for job in self.jobs]
        if tasks:
            await asyncio.wait(tasks, timeout=grace_s)
        await _stop(tasks)
        return [await job.result() for job in self.jobs]


class Simulator:
    """A fabric that starts as designed, but for its faults. Its state lasts as long as this object."""

    def __init__(self, fabric: Fabric, faults: Sequence[Fault] = (), seed: int = 0, *, noise: float = 0.002) -> None:
        self._world = World(fabric, installed_programs(fabric), seed, noise)
        inject(self._world, faults)
        self._roots: dict[Host, files.Entry] = {}
        self._running: dict[asyncio.Task[Output], None] = {}

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        host = await self._log_in(node)
        answers: list[_Job | Output] = []
        try:
            for request in requests:
                if isinstance(request, Command):
                    answers.append(job := self._start(host, request, on_line))
                    if not together:
                        await job.result()
                else:
                    answers.append(self._look(host, request, on_line))
            return [answer if isinstance(answer, Output) else await answer.result() for answer in answers]
        finally:
            await _stop([answer.task for answer in answers if isinstance(answer, _Job)])

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        host = await self._log_in(node)
        serving = _Servers([self._start(host, server.command, None) for server in servers])
        try:
            for job, server in zip(serving.jobs, servers, strict=True):
                await job.process.listening.wait()
                if job.process.port != server.port:
                    await job.result()
            serving.listening = [job.process.port == s.port for job, s in zip(serving.jobs, servers, strict=True)]
            yield serving
        finally:
            await _stop([job.task for job in serving.jobs])

    async def close(self) -> None:
        await _stop(list(self._running))

    async def _log_in(self, node: str) -> Host:
        host = self._world.hosts[node]
        self._world.clock.catch_up()
        await self._world.clock.sleep(ROUND_TRIP_S)
        if not (host.reachable and host.management.carrier and host.management.addresses):
            summary = f"Cannot connect to {node}: no route to host."
            raise NodeUnavailable(node, "node-unreachable", summary, f"Check that {node} is on, then try: ssh {node}")
        return host

    def _process(self, host: Host, *, sudo: bool, on_line: Callable[[str], None] | None) -> Process:
        # sudo clears the environment that sshd made.
        env = {} if sudo else {"SSH_CONNECTION": f"{MANAGEMENT[1]} 52144 {MANAGEMENT[host.index + 2]} 22"}
        return Process(self._world, host, TOOLS, sudo or host.user == "root", env, next(host.pids), on_line)

    def _look(
        self, host: Host, request: Read | Resolve | Locate | Write, on_line: Callable[[str], None] | None
    ) -> Output:
        sudo = isinstance(request, Write) or (isinstance(request, Read) and request.sudo)
        if sudo and not host.sudo:
            return _NO_ROOT
        if host not in self._roots:
            self._roots[host] = build_root(self._world, host)
        root, process = self._roots[host], self._process(host, sudo=sudo, on_line=on_line)
        match request:
            case Read(patterns):
                process.say(*(line for each in patterns for line in files.read(root, each, as_root=process.root)))
            case Resolve(patterns):
                process.say(*(f"{path}\t{real}" for each in patterns for path, real, _ in files.find(root, each)))
            case Locate(names):
                found = {name: process.find(name) for name in names}
                process.say(*(f"{name}\t{host.software.programs[each]}" for name, each in found.items() if each))
            case Write(path, text):
                directory, _, name = path.rpartition("/")
                if directory not in host.files:
                    return Output(stderr=f"sh: cannot create {path}: Directory nonexistent\n", exit_status=2)
                host.files[directory][name] = text
        return Output(_text(process.stdout))

    def _start(self, host: Host, command: Command, on_line: Callable[[str], None] | None) -> _Job:
        process = self._process(host, sudo=command.sudo, on_line=on_line)
        process.env |= command.env
        task = asyncio.create_task(self._execute(process, command))
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        task.add_done_callback(lambda _: process.listening.set())
        return _Job(process, task)

    async def _execute(self, process: Process, command: Command) -> Output:
        if command.sudo and not process.host.sudo:
            return _NO_ROOT
        word, *args = process.unwrap(command.argv)
        program = process.find(word)
        if not program:
            return Output(stderr=f"{word}: command not found\n", exit_status=None, ending="missing")
        clock = self._world.clock
        started_s = clock.catch_up()
        status: int | None = None
        ending: Ending = "exited"
        try:
            async with asyncio.timeout(command.deadline_s):
                await process.become(program, args)
            status = 0
        except Exit as end:
            status = end.status
        except TimeoutError:
            ending = "deadline"
        except asyncio.CancelledError:
            ending = "stopped"
        stdout = "" if status is None and process.buffered else _text(process.stdout)
        return Output(stdout, _text(process.stderr), status, ending, clock.catch_up() - started_s)
