"""Runs perftest between ports: servers first, then all the clients at once."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address

from orchestrator.probes import counters, host, network, pci
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Servers, Session
from orchestrator.spec.fabric import Port
from orchestrator.transport.requests import Command, Server
from parsers import perftest

_FIRST_TCP_PORT = 18515
# Time to connect and register memory, which on a GPU can take several seconds.
_SET_UP_S = 25
_SERVER_GRACE_S = 5
# An ACK timeout of about a second, near what NCCL uses. With perftest's own 67 ms, a host that stalls looks like loss.
_QP_TIMEOUT = "18"
_BIND = "--bind_source_ip"


@dataclass(frozen=True)
class Job:
    session: Session
    tool: str
    source: Port
    target: Port
    options: tuple[str, ...]
    seconds: float
    source_memory: tuple[str, ...] = ()
    target_memory: tuple[str, ...] = ()
    """The options that put each end's buffer on a GPU."""


@dataclass(frozen=True)
class Run:
    """What both ends said. Nothing here has been judged."""

    job: Job
    target_address: IPv4Address
    tcp_port: int
    server: Answer
    client: Answer | None
    """None if the server never listened."""
    unanswered: bool = False
    """The client's TCP connection got no reply at all."""
    sent_bytes: int | None = None
    received_bytes: int | None = None


@dataclass(frozen=True)
class _End:
    argv: tuple[str, ...]
    address: IPv4Address
    counters: counters.Counters


@dataclass(frozen=True)
class _Ready:
    job: Job
    source: _End
    target: _End
    tcp_port: int

    def command(self, end: _End, *target: str, extra_s: float = 0) -> Command:
        return Command(
            (*end.argv, "-p", str(self.tcp_port), *target),
            deadline_s=self.job.seconds + _SET_UP_S + extra_s,
            env=self.job.session.fabric.tools.env,
        )


async def version(session: Session, node: str, tool: str) -> str:
    answer = await session.run(node, tool, "--version")
    return answer.parsed(perftest.parse_version, answer.ran().everything)


async def flags(session: Session, node: str, tool: str) -> frozenset[str]:
    """The options of the build that GPU benchmarks would use. It lists only those that were compiled in."""

    async def learn() -> frozenset[str]:
        answer = await session.run(node, *session.fabric.tools.prefix, session.program(tool), "--help")
        return answer.parsed(perftest.parse_flags, answer.ran(tool).everything, tool)

    return await session.once(node, f"{tool} flags", learn)


async def run(jobs: Sequence[Job]) -> list[Run | Obstacle]:
    """Run the jobs at the same time. One that fails does not disturb the others."""
    prepared = await asyncio.gather(*(attempt(_prepare(job)) for job in jobs))
    by_target: dict[str, list[_Ready]] = defaultdict(list)
    for ready in prepared:
        if isinstance(ready, _Ready):
            by_target[ready.job.target.node].append(ready)
    async with AsyncExitStack() as stack:
        # Every server listens before any client starts, so that the loads overlap.
        started = await asyncio.gather(*(attempt(_serve(stack, group)) for group in by_target.values()))
        finished = await asyncio.gather(*map(_finish, by_target.values(), started))
    runs = {
        id(ready): outcome
        for group, outcomes in zip(by_target.values(), finished, strict=True)
        for ready, outcome in zip(group, outcomes, strict=True)
    }
    results = [ready if isinstance(ready, Obstacle) else runs[id(ready)] for ready in prepared]
    # While a server that hangs is waited for, the others can run out of time before their clients start.
    late = [
        n for n, r in enumerate(results) if isinstance(r, Run) and r.client and r.server.output.ending == "deadline"
    ]
    if 0 < len(late) < len(jobs):
        for index, again in zip(late, await run([jobs[index] for index in late]), strict=True):
            results[index] = again
    return results


async def _prepare(job: Job) -> _Ready:
    source, target, taken = await asyncio.gather(
        _end(job, job.source, job.source_memory),
        _end(job, job.target, job.target_memory),
        host.listening_ports(job.session, job.target.node),
    )
    # Each rail has its own series of ports. One that is taken may be a stray server's, which must not get our client.
    series = itertools.count(_FIRST_TCP_PORT + job.target.lane, len(job.session.fabric.subnets))
    return _Ready(job, source, target, next(port for port in series if port not in taken))


async def _end(job: Job, port: Port, memory: tuple[str, ...]) -> _End:
    session = job.session
    address, cpus, before = await asyncio.gather(
        network.address(session, port), pci.local_cpus(session, port), counters.read(session, port)
    )
    gid_index = await network.gid_index(session, port, address)
    tos = session.fabric.roce.tos
    # On a shared subnet routing goes by source address, and a connection without one would take the first rail.
    bound = session.fabric.shared_subnet and _BIND in await flags(session, port.node, job.tool)
    argv = (
        *(("taskset", "-c", cpus) if cpus else ()),
        *(session.fabric.tools.prefix if memory else ()),
        *(session.program(job.tool), "-d", port.device, "-i", str(port.number), "-x", str(gid_index)),
        *("-F", "-u", _QP_TIMEOUT),
        *(() if tos is None else (f"--tclass={tos}",)),
        *((f"{_BIND}={address}",) if bound else ()),
        *job.options,
        *memory,
    )
    return _End(argv, address, before)


async def _serve(stack: AsyncExitStack, group: Sequence[_Ready]) -> Servers:
    servers = [Server(ready.command(ready.target, extra_s=_SET_UP_S), ready.tcp_port) for ready in group]
    job = group[0].job
    return await stack.enter_async_context(job.session.nodes.serve(job.target.node, servers))


async def _finish(group: Sequence[_Ready], servers: Servers | Obstacle) -> list[Run | Obstacle]:
    if isinstance(servers, Obstacle):
        return [servers] * len(group)
    clients = await asyncio.gather(*map(attempt, map(_client, group, servers.serving.listening)))
    answers = await attempt(servers.finish(_SERVER_GRACE_S))
    if isinstance(answers, Obstacle):
        return [answers] * len(group)
    return await asyncio.gather(*map(attempt, map(_collect, group, answers, clients)))


async def _client(ready: _Ready, listening: bool) -> tuple[Answer | None, bool]:
    if not listening:
        return None, False
    session, node = ready.job.session, ready.job.source.node
    command = ready.command(ready.source, str(ready.target.address))
    client = asyncio.ensure_future(session.ask(node, command, together=True))
    try:
        # A firewall that drops packets and a tool that hangs are equally silent. Only a live socket tells them apart.
        done, _ = await asyncio.wait([client], timeout=ready.job.seconds + _SET_UP_S / 2)
        unanswered = not done and ready.tcp_port in await host.connecting_ports(session, node)
        return await client, unanswered
    finally:
        client.cancel()


async def _collect(ready: _Ready, server: Answer, client: tuple[Answer | None, bool] | Obstacle) -> Run:
    job = ready.job
    job.session.cite(server)
    if isinstance(client, Obstacle):
        raise client
    (source, _), (target, _) = await asyncio.gather(
        # An address that went meanwhile explains whatever perftest said, and spoils any figure that it gave.
        *(
            asyncio.gather(counters.read(job.session, port), network.address(job.session, port))
            for port in (job.source, job.target)
        )
    )
    return Run(
        job,
        ready.target.address,
        ready.tcp_port,
        server,
        *client,
        sent_bytes=counters.bytes_moved(ready.source.counters, source, "sent"),
        received_bytes=counters.bytes_moved(ready.target.counters, target, "received"),
    )
