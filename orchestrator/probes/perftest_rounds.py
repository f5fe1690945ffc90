"""Runs a round of perftest: every server first, then all the clients at once."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from orchestrator.probes import host
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Servers, Session
from orchestrator.probes.perftest_ends import Ends, Test
from orchestrator.spec.fabric import Port
from orchestrator.transport.requests import Command, Server

# Time to connect and register memory, which on a GPU can take several seconds.
_SET_UP_S = 25
# Servers outlast the wait for another node's server that never listens, and for a look at counters that hangs.
_SERVER_PATIENCE_S = 90
_SERVER_GRACE_S = 5


@dataclass(eq=False)
class Run:
    """What both ends of one path said. Nothing here has been judged."""

    test: Test
    source: Port
    target: Port
    sender: Ends
    receiver: Ends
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
    def target_address(self) -> str:
        return self.receiver.address[self.target.lane]

    def session(self) -> Session:
        """One that cites all that was seen of this path."""
        own = [answer.evidence for answer in (self.server, self.client) if answer]
        own += self.lost.evidence if self.lost else ()
        return Session(self.sender.session.nodes, self.sender.session.evidence + self.receiver.session.evidence + own)


async def run(nodes: Nodes, test: Test, paths: Sequence[tuple[Port, Port]]) -> list[Run]:
    """Run from each source to its target, all at the same time. One that fails does not disturb the others."""
    names = dict.fromkeys(port.node for path in paths for port in path)
    ends = {node: Ends(nodes.session(), test, node) for node in names}
    runs = [Run(test, source, target, ends[source.node], ends[target.node]) for source, target in paths]
    for each in runs:
        each.sender.ports[each.source] = each.receiver.ports[each.target] = None
        each.receiver.receives = True
    await asyncio.gather(*(end.prepare() for end in ends.values()))
    receiving: dict[Ends, list[Run]] = defaultdict(list)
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
        await asyncio.gather(*(end.look_before() for end in busy))
        sending: dict[Ends, list[Run]] = defaultdict(list)
        for end, group in receiving.items():
            for each, listens in zip(group, up.serving.listening, strict=True) if (up := servers[end]) else ():
                if listens and not each.obstacle:
                    sending[each.sender].append(each)
        await _call(sending, test)
        await asyncio.gather(*(_finish(end, receiving.get(end, ()), servers.get(end)) for end in busy))
    return runs


def _command(each: Run, end: Ends, port: Port, *target: str, extra_s: float = 0) -> Command:
    argv = (*end.argv[port.lane], "-p", str(each.tcp_port), *target)
    return Command(argv, each.test.seconds + _SET_UP_S + extra_s, end.session.fabric.tools.env)


async def _serve(stack: AsyncExitStack, end: Ends, group: Sequence[Run]) -> Servers | None:
    for each in group:
        each.tcp_port = end.free_tcp_port(each.target)
    servers = [Server(_command(each, end, each.target, extra_s=_SERVER_PATIENCE_S), each.tcp_port) for each in group]
    try:
        return await stack.enter_async_context(end.session.nodes.serve(end.node, servers))
    except Obstacle as obstacle:
        end.give_up(obstacle)
        return None


async def _call(sending: dict[Ends, list[Run]], test: Test) -> None:
    clients = {asyncio.create_task(_clients(end, group)): group for end, group in sending.items()}
    try:
        if clients:
            _, late = await asyncio.wait(clients, timeout=test.seconds + _SET_UP_S / 2)
            await asyncio.gather(*(_watch(each) for task, group in clients.items() if task in late for each in group))
        await asyncio.gather(*clients)
    finally:
        if running := [task for task in clients if task.cancel()]:
            await asyncio.wait(running)


async def _clients(end: Ends, group: Sequence[Run]) -> None:
    commands = [_command(each, end, each.source, each.target_address) for each in group]
    answers = await attempt(end.session.nodes.run(end.node, commands, together=True))
    for place, each in enumerate(group):
        if isinstance(answers, Obstacle):
            each.lost = answers
        else:
            each.client = answers[place]


async def _watch(each: Run) -> None:
    """A firewall that drops packets and a tool that hangs are equally silent. Only live sockets tell them apart."""
    with suppress(Obstacle):
        connecting, listening = await asyncio.gather(
            host.connecting_ports(each.sender.session, each.source.node),
            host.listening_ports(each.receiver.session, each.target.node),
        )
        each.unanswered, each.never_called = each.tcp_port in connecting, each.tcp_port in listening


async def _finish(end: Ends, group: Sequence[Run], servers: Servers | None) -> None:
    if servers:
        answers = await attempt(servers.finish(_SERVER_GRACE_S))
        for place, each in enumerate(group):
            if isinstance(answers, Obstacle):
                each.lost = answers
            else:
                each.server = answers[place]
    await end.look_after()
