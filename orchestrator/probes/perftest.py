"""perftest: what a node's build can do, and a round of it, with every server first and then all the clients."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from orchestrator.probes import counters, endpoints, host, image, network, pci
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Servers, Session, cached
from orchestrator.probes.prefix import wrapped
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command, Server
from parsers import perftest

_GPU_FLAGS = {"--use_cuda_bus_id", "--use_cuda_dmabuf", "--use_data_direct"}


@cached
async def container(session: Session, node: str, tool: str, on_gpu: bool) -> image.Container | None:
    """Where the build to use is in the image. The node's own serves for host memory, and where it can do more."""
    if tool not in image.may_hold(session.fabric):
        return None
    if tool not in await host.locate(session, node, tool) or (
        not on_gpu and await image.lifts_low_memlock(session, node)
    ):
        return await image.holding(session, node, tool)
    if not (on_gpu and (found := await image.holding(session, node, tool))):
        return None
    its, own = await asyncio.gather(_flags(session, node, tool, found), _flags(session, node, tool, None))
    return None if own & _GPU_FLAGS > its & _GPU_FLAGS else found


async def version(session: Session, node: str, tool: str) -> str:
    found = await container(session, node, tool, False)
    command = found.running(Command((found.programs[tool], "--version"))) if found else Command((tool, "--version"))
    answer = await session.ask(node, command)
    return answer.parsed(perftest.parse_version, answer.ran(tool).combined, tool)


@cached
async def flags(session: Session, node: str, tool: str, on_gpu: bool) -> frozenset[str]:
    """The options of the build that benchmarks would use. It lists only those that were compiled in."""
    return await _flags(session, node, tool, await container(session, node, tool, on_gpu))


async def _flags(session: Session, node: str, tool: str, found: image.Container | None) -> frozenset[str]:
    own = Command(wrapped(session.fabric.tools.prefix, {}, session.program(tool), "--help"))
    answer = await session.ask(node, found.running(Command((found.programs[tool], "--help"))) if found else own)
    return answer.parsed(perftest.parse_flags, answer.ran(tool).combined, tool)


T = TypeVar("T")
Words = tuple[str, ...]

_FIRST_TCP_PORT = 18515
# An ACK timeout of about a second, near what NCCL uses. With perftest's own 67 ms, a host that stalls looks like loss.
_QP_TIMEOUT = "18"
_BIND = "--bind_source_ip"


@dataclass(frozen=True)
class GpuBuffer:
    uuid: str
    options: Words


@dataclass(frozen=True)
class PerftestOptions:
    tool: str
    options: Words
    seconds: float
    gpu_options: Callable[[Session, Sequence[Port]], Awaitable[Mapping[int, GpuBuffer]]] | None = None
    """Given ports of one node, how to put each one's buffer on a GPU, by port index. None for host memory."""


_spelt = lru_cache(maxsize=65536)(str)


class PerftestNode:
    """A port that meets an obstacle takes no further part, and its paths have that as their result."""

    def __init__(self, session: Session, test: PerftestOptions, node: str) -> None:
        self.session, self.node = session, node
        self.ports: dict[Port, None] = {}
        self.receives = False
        self.obstacles: dict[Port, Obstacle] = {}
        self.argv: dict[int, Words] = {}
        """By port index, like all that follows."""
        self.address: dict[int, Address] = {}
        self.management: Address | None = None
        """Where its servers are reached over TCP, unless that is at their ports' addresses."""
        self.container: image.Container | None = None
        self._test = test
        self._taken: set[int] = set()
        self._before: dict[int, counters.Counters] = {}
        self._after: dict[int, counters.Counters] = {}

    @property
    def usable(self) -> list[Port]:
        return [port for port in self.ports if port not in self.obstacles] if self.obstacles else list(self.ports)

    def give_up(self, obstacle: Obstacle) -> None:
        self.obstacles = dict.fromkeys(self.ports, obstacle) | self.obstacles
        self.session.evidence += obstacle.evidence

    async def prepare(self) -> None:
        try:
            buffers = await self._test.gpu_options(self.session, self.usable) if self._test.gpu_options else {}
            self.container = await container(self.session, self.node, self._test.tool, bool(buffers))
            cpus, bound = await pci.local_cpus(self.session, self.node), await self._bound(bool(buffers))
            if not self.session.fabric.tcp_on_rails:
                self.management = await network.management_address(self.session, self.node)
            requests = endpoints.prefetch_requests(self.session, self.node, ports := self.usable)
            async with self.session.prefetch(self.node, [*requests, host.SOCKETS] if self.receives else requests):
                found = await endpoints.of_node(self.session, self.node, ports)
                if self.receives:
                    self._taken = set(await host.listening_ports(self.session, self.node))
        except Obstacle as obstacle:
            self.give_up(obstacle)
            return
        test, fabric = self._test, self.session.fabric
        tclass = () if fabric.infiniband or fabric.roce.tos is None else (f"--tclass={fabric.roce.tos}",)
        level = (f"--sl={fabric.service_level}",) if fabric.service_level else ()
        own = fabric.node(self.node).ports
        program = self.container.programs[test.tool] if self.container else self.session.program(test.tool)
        for index, end in self._drop_failed(found).items():
            port, self.address[index] = own[index], end.address
            # The login or the container may select a Station's display card, which hides the other GPU from CUDA.
            gpu = buffers.get(index)
            pinned = ("taskset", "-c", near) if (near := cpus.get(index)) else ()
            self.argv[index] = (
                *(wrapped(fabric.tools.prefix, {"CUDA_VISIBLE_DEVICES": gpu.uuid}, outside=pinned) if gpu else pinned),
                *(program, "-d", port.device, "-i", str(port.number)),
                *(() if end.gid_index is None else ("-x", str(end.gid_index))),
                *(() if end.pkey_index is None else (f"--pkey_index={end.pkey_index}",)),
                *("-F", "-u", _QP_TIMEOUT, *tclass, *level),
                *((f"{_BIND}={end.address}",) if bound else ()),
                *test.options,
                *(gpu.options if gpu else ()),
            )

    def free_tcp_port(self, port: Port) -> int:
        """One series for each rail port. A number in use may be a stray server's, which must not get our client."""
        number = _FIRST_TCP_PORT + port.index
        while number in self._taken:
            number += len(self.session.fabric.subnets)
        self._taken.add(number)
        return number

    async def read_counters_before(self) -> None:
        self._before = await self._read_counters(addresses=False)

    async def read_counters_after(self) -> None:
        # An address that went meanwhile explains whatever perftest said, and spoils any figure that it gave.
        self._after = await self._read_counters(addresses=self.session.fabric.addressed)

    def moved_bytes(self, port: Port, direction: counters.Direction) -> int | None:
        return counters.bytes_on_wire(self._before[port.index], self._after[port.index], direction)

    async def _read_counters(self, *, addresses: bool) -> dict[int, counters.Counters]:
        session, node, counted = self.session, self.node, {}
        if ports := self.usable:
            try:
                first = await counters.traffic_request(session, node, ports)
                async with session.prefetch(node, [first, network.listing(session.fabric)] if addresses else [first]):
                    found = await attempt(counters.traffic(session, node, ports))
                    if addresses:
                        self._drop_failed(await network.addresses(session, node, ports))
                    if isinstance(found, Obstacle):
                        raise found
                    counted = self._drop_failed(found)
            except Obstacle as obstacle:
                self.give_up(obstacle)
        return counted

    def _drop_failed(self, found: Mapping[Port, T | Obstacle]) -> dict[int, T]:
        by_index = {}
        for port, value in found.items():
            if isinstance(value, Obstacle):
                self.obstacles.setdefault(port, value)
            else:
                by_index[port.index] = value
        return by_index

    async def _bound(self, on_gpu: bool) -> bool:
        """On a shared subnet routing goes by source address, and a connection without one would take the first rail."""
        fabric = self.session.fabric
        shared = fabric.shared_subnet and fabric.tcp_on_rails
        return shared and _BIND in await flags(self.session, self.node, self._test.tool, on_gpu)


# Time to connect and register memory, which on a GPU can take several seconds.
_SET_UP_S = 25
# Servers outlast the wait for another node's server that never listens, and for a read of counters that hangs.
_SERVER_EXTRA_S = 90
_SERVER_GRACE_S = 5


@dataclass(eq=False)
class PerftestRun:
    """What both ends of one path said. Nothing here has been judged."""

    test: PerftestOptions
    source: Port
    target: Port
    sender: PerftestNode
    receiver: PerftestNode
    tcp_port: int = 0
    server: Answer | None = None
    client: Answer | None = None
    """None if the server never listened."""
    lost: Obstacle | None = None
    """A node gave no answer."""
    unanswered: bool = False
    """The client's TCP connection got no reply at all."""
    never_called: bool = False
    """The server was still listening long after the client had started."""

    @property
    def obstacle(self) -> Obstacle | None:
        """What kept it from running, or makes what it said worthless."""
        if not (self.sender.obstacles or self.receiver.obstacles):
            return self.lost
        return self.lost or self.sender.obstacles.get(self.source) or self.receiver.obstacles.get(self.target)

    @property
    def target_address(self) -> Address:
        return self.receiver.address[self.target.index]

    @property
    def server_address(self) -> Address:
        return self.receiver.management or self.target_address

    def session(self) -> Session:
        """One that cites all that was seen of this path."""
        own = [answer.evidence for answer in (self.server, self.client) if answer]
        own += self.lost.evidence if self.lost else ()
        return Session(self.sender.session.nodes, self.sender.session.evidence + self.receiver.session.evidence + own)


async def run_round(nodes: Nodes, test: PerftestOptions, paths: Sequence[tuple[Port, Port]]) -> list[PerftestRun]:
    """Run from each source to its target, all at the same time. One that fails does not disturb the others."""
    names = dict.fromkeys(port.node for path in paths for port in path)
    ends = {node: PerftestNode(nodes.session(), test, node) for node in names}
    runs = [PerftestRun(test, source, target, ends[source.node], ends[target.node]) for source, target in paths]
    for each in runs:
        each.sender.ports[each.source] = each.receiver.ports[each.target] = None
        each.receiver.receives = True
    await asyncio.gather(*(end.prepare() for end in ends.values()))
    receiving: dict[PerftestNode, list[PerftestRun]] = defaultdict(list)
    for each in runs:
        if not each.obstacle:
            receiving[each.receiver].append(each)
    async with AsyncExitStack() as stack:
        started = await asyncio.gather(*(_serve(stack, end, group) for end, group in receiving.items()))
        servers = dict(zip(receiving, started, strict=True))
        busy = dict.fromkeys(
            end for group in receiving.values() for each in group for end in (each.sender, each.receiver)
        )
        # Coming after the servers, this leaves a shell open on each node, so that no client has to wait for one.
        await asyncio.gather(*(end.read_counters_before() for end in busy))
        sending: dict[PerftestNode, list[PerftestRun]] = defaultdict(list)
        for end, group in receiving.items():
            for each, listens in zip(group, up.serving.listening, strict=True) if (up := servers[end]) else ():
                if listens and not each.obstacle:
                    sending[each.sender].append(each)
        await _run_clients(sending, test)
        await asyncio.gather(*(_finish(end, receiving.get(end, ()), servers.get(end)) for end in busy))
    return runs


def _command(each: PerftestRun, end: PerftestNode, port: Port, *target: str, extra_s: float = 0) -> Command:
    # This is the family of the TCP connection alone. That of RDMA follows from the GID.
    family = ("--ipv6-addr",) if each.server_address.version == 6 else ()
    argv = (*end.argv[port.index], *family, "-p", str(each.tcp_port), *target)
    command = Command(argv, each.test.seconds + _SET_UP_S + extra_s, end.session.fabric.tools.env)
    return end.container.running(command) if end.container else command


async def _serve(stack: AsyncExitStack, end: PerftestNode, group: Sequence[PerftestRun]) -> Servers | None:
    for each in group:
        each.tcp_port = end.free_tcp_port(each.target)
    servers = [Server(_command(each, end, each.target, extra_s=_SERVER_EXTRA_S), each.tcp_port) for each in group]
    try:
        return await stack.enter_async_context(end.session.nodes.serve(end.node, servers))
    except Obstacle as obstacle:
        end.give_up(obstacle)
        return None


async def _run_clients(sending: dict[PerftestNode, list[PerftestRun]], test: PerftestOptions) -> None:
    clients = {asyncio.create_task(_clients(end, group)): group for end, group in sending.items()}
    try:
        if clients:
            _, late = await asyncio.wait(clients, timeout=test.seconds + _SET_UP_S / 2)
            await asyncio.gather(
                *(_inspect_sockets(each) for task, group in clients.items() if task in late for each in group)
            )
        await asyncio.gather(*clients)
    finally:
        if running := [task for task in clients if task.cancel()]:
            await asyncio.wait(running)


async def _clients(end: PerftestNode, group: Sequence[PerftestRun]) -> None:
    commands = [_command(each, end, each.source, _spelt(each.server_address)) for each in group]
    answers = await attempt(end.session.nodes.run(end.node, commands, together=True))
    for place, each in enumerate(group):
        if isinstance(answers, Obstacle):
            each.lost = answers
        else:
            each.client = answers[place]


async def _inspect_sockets(each: PerftestRun) -> None:
    """A firewall that drops packets and a tool that hangs are equally silent. Only live sockets tell them apart."""
    with suppress(Obstacle):
        connecting, listening = await asyncio.gather(
            host.connecting_ports(each.sender.session, each.source.node),
            host.listening_ports(each.receiver.session, each.target.node),
        )
        each.unanswered, each.never_called = each.tcp_port in connecting, each.tcp_port in listening


async def _finish(end: PerftestNode, group: Sequence[PerftestRun], servers: Servers | None) -> None:
    if servers:
        answers = await attempt(servers.finish(_SERVER_GRACE_S))
        for place, each in enumerate(group):
            if isinstance(answers, Obstacle):
                each.lost = answers
            else:
                each.server = answers[place]
    await end.read_counters_after()
