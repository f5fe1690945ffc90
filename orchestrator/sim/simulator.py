"""The transport: requests in, tool output out."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from orchestrator.sim import boot, files, switch_cli, sysfs
from orchestrator.sim.built import build
from orchestrator.sim.faults import inject
from orchestrator.sim.faults.kind import Fault
from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Exit, Process, installed_programs
from orchestrator.sim.tools import site
from orchestrator.sim.tools.slurm import login_host
from orchestrator.sim.world import MANAGEMENT, World
from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import NodeUnavailable, Serving
from orchestrator.transport.requests import (
    Command,
    Ending,
    Locate,
    Output,
    Read,
    RemoteGrep,
    Request,
    Resolve,
    Server,
    Show,
    Write,
)
from orchestrator.transport.shell import LISTEN_TIMEOUT_S, OnLine, gather_or_cancel

T = TypeVar("T")

ROUND_TRIP_S = 0.02
_SURVEY_S = 0.25
_NO_ROOT = Output(stderr="sudo: a password is required\n", exit_status=None, ending="no-root")


def _text(lines: Sequence[str]) -> str:
    return "\n".join(lines) + "\n" if lines else ""


def _output(task: asyncio.Task[Output]) -> Output:
    return Output(exit_status=None, ending="stopped") if task.cancelled() else task.result()


@cache
def _connection(index: int) -> str:
    return f"{MANAGEMENT[1]} 52144 {MANAGEMENT[index + 2]} 22"


async def _stop(tasks: Sequence[asyncio.Task[T]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)


@dataclass
class _SimServing:
    tasks: list[asyncio.Task[Output]]
    listening: Sequence[bool]

    async def finish(self, grace_s: float) -> list[Output]:
        if running := [task for task in self.tasks if not task.done()]:
            await asyncio.wait(running, timeout=grace_s)
        await _stop(running)
        return list(map(_output, self.tasks))


class Simulator:
    """A fabric that starts as designed, but for its faults. Its state lasts as long as this object."""

    def __init__(self, fabric: Fabric, faults: Sequence[Fault] = (), seed: int = 0, *, noise: float = 0.002) -> None:
        """`fabric` comes from `build`, or is a design for which a stand-in will do."""
        built = build(fabric)
        self._world = World(built, installed_programs(built), seed, noise)
        inject(self._world, faults)
        self._running: dict[asyncio.Task[Any], None] = {}

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: OnLine = None,
    ) -> list[Output]:
        if shows := [request for request in requests if isinstance(request, Show)]:
            return await gather_or_cancel(switch_cli.show(self._world, node, show) for show in shows)
        host = await self._log_in(node)
        if not together:
            return await self._in_turn(host, requests, on_line)
        tasks = [self._start(self._answer(host, request, on_line)) for request in requests]
        await self._complete(tasks)
        return list(map(_output, tasks))

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        host = await self._log_in(node)
        processes = [self._process(host, server.command, None) for server in servers]
        tasks = [self._start(self._execute(p, server.command)) for p, server in zip(processes, servers, strict=True)]
        try:
            pause_s, waited_s = 0.0, -max((server.command.start_s for server in servers), default=0.0)
            while True:
                await asyncio.sleep(pause_s)
                listening = [process.port == server.port for process, server in zip(processes, servers, strict=True)]
                settled = all(listens or task.done() for listens, task in zip(listening, tasks, strict=True))
                if settled or (waited_s := waited_s + pause_s) >= LISTEN_TIMEOUT_S:
                    break
                pause_s = _SURVEY_S
            yield _SimServing(tasks, listening)
        finally:
            await self._end(tasks)

    async def restart(self, *nodes: str) -> None:
        """Returns once they are back, with only what their files give their rails."""
        await asyncio.gather(*(boot.restart(self._world, self._world.hosts[node]) for node in nodes))

    async def close(self) -> None:
        await _stop(list(self._running))

    async def _log_in(self, node: str) -> Host:
        await self._world.clock.sleep(ROUND_TRIP_S)
        host = self._world.hosts.get(node)
        if host is None:
            return login_host(self._world)
        uplink = host.management
        if not (host.reachable and uplink.carrier and uplink.addresses):
            summary = f"Cannot connect to {node}: no route to host."
            raise NodeUnavailable(node, "node-unreachable", summary, f"Check that {node} is on, then try: ssh {node}")
        return host

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running[task] = None
        return task

    async def _complete(self, tasks: Sequence[asyncio.Task[T]]) -> None:
        try:
            for task in tasks:
                if not task.done():
                    await asyncio.wait([task])
                if not task.cancelled():
                    task.result()
        finally:
            await self._end(tasks)

    async def _end(self, tasks: Sequence[asyncio.Task[T]]) -> None:
        for task in tasks:
            del self._running[task]
        await _stop(tasks)

    async def _in_turn(self, host: Host, requests: Sequence[Request], on_line: OnLine) -> list[Output]:
        """In the caller's own task, which `close` therefore cancels. Most batches never wait."""
        caller, snapshot, outputs = asyncio.current_task(), None, []
        assert caller
        self._running[caller] = None
        try:
            for request in requests:
                if isinstance(request, (Read, Resolve)):
                    snapshot = snapshot or sysfs.snapshot(self._world, host)
                    output = self._file_request(host, request, on_line, snapshot)
                else:
                    snapshot, output = None, await self._answer(host, request, on_line)
                if output.ending == "stopped":
                    raise asyncio.CancelledError
                outputs.append(output)
        finally:
            del self._running[caller]
        return outputs

    async def _answer(self, host: Host, request: Request, on_line: OnLine) -> Output:
        if isinstance(request, RemoteGrep):
            return await self._remote_grep(host, request)
        if isinstance(request, Command):
            return await self._execute(self._process(host, request, on_line), request)
        return self._file_request(host, request, on_line, sysfs.snapshot(self._world, host))

    def _process(self, host: Host, command: Command, on_line: OnLine) -> Process:
        # sudo clears the environment that sshd made.
        env = {**command.env} if command.sudo else {"SSH_CONNECTION": _connection(host.index), **command.env}
        return Process(self._world, host, command.sudo or host.user == "root", env, next(host.pids), on_line)

    def _file_request(
        self, host: Host, request: Read | Resolve | Locate | Write, on_line: OnLine, snapshot: files.FileSnapshot
    ) -> Output:
        sudo = isinstance(request, Write) or (isinstance(request, Read) and request.sudo)
        if sudo and not host.sudo:
            return _NO_ROOT
        process = Process(self._world, host, sudo or host.user == "root", {}, next(host.pids), on_line)
        match request:
            case Read(patterns):
                process.say(*snapshot.read(patterns, as_root=process.root))
            case Resolve(patterns):
                process.say(*(f"{path}\t{real}" for each in patterns for path, real, _ in snapshot.find(each)))
            case Locate(names):
                found = {name: process.find(name) for name in names}
                process.say(*(f"{name}\t{host.software.programs[each]}" for name, each in found.items() if each))
            case Write(path, text):
                directory, _, name = path.rpartition("/")
                if directory not in host.files:
                    return Output(stderr=f"sh: cannot create {path}: Directory nonexistent\n", exit_status=2)
                host.files[directory][name] = text
        return Output(_text(process.stdout))

    async def _remote_grep(self, host: Host, grep: RemoteGrep) -> Output:
        if grep.sudo and not host.sudo:
            return _NO_ROOT
        shell = self._process(host, grep, None)

        async def script(program: str) -> None:
            child = self._process(host, grep, None)
            child.grep_word, child.stderr = grep.word, shell.stderr
            for subject, command in grep.commands.items():
                with suppress(Exit):
                    await child.become(program, list(command.argv[1:]))
                shell.stdout += grep.filtered(subject, "\n".join(child.stdout)).splitlines()
                child.stdout.clear()

        program = shell.find(next(iter(grep.commands.values())).argv[0])
        return await self._supervise(shell, script(program), grep.deadline_s) if program else Output(exit_status=127)

    async def _execute(self, process: Process, command: Command) -> Output:
        if command.sudo and not process.host.sudo:
            return _NO_ROOT
        word, *args = process.unwrap(command.argv)
        program = process.find(word)
        if not program:
            return Output(stderr=f"{word}: command not found\n", exit_status=None, ending="missing")
        work = site.answer(process, program, command.simulated) if command.simulated else process.become(program, args)
        return await self._supervise(process, work, command.deadline_s)

    async def _supervise(self, process: Process, work: Awaitable[None], deadline_s: float) -> Output:
        clock = self._world.clock
        status: int | None = None
        ending: Ending = "exited"
        deadline, started_s = clock.deadline(deadline_s), clock.now_s
        try:
            await work
            status = 0
        except Exit as end:
            status = end.status
        except asyncio.CancelledError:
            ending = "deadline" if deadline.passed() else "stopped"
        finally:
            deadline.drop()
        stdout = "" if status is None and process.buffered else _text(process.stdout)
        return Output(stdout, _text(process.stderr), status, ending, clock.catch_up() - started_s)
