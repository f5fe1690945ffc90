"""What each node of a job runs, and the network on which MPI introduces its ranks, whichever launcher starts them."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from orchestrator.probes import host, login, network, rdma
from orchestrator.probes.answers import Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.spec.secrets import holds_mark
from orchestrator.transport.requests import Command

NOT_FOUND = 127


@dataclass(frozen=True)
class Ranks:
    """What one node runs."""

    node: str
    count: int
    argv: tuple[str, ...]
    env: Mapping[str, str]
    lane: int = 0
    """Whose addresses the job's TCP uses, where the rails carry IP. It is the same on all of a job's nodes."""


async def rank_command(session: Session, node: str, argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """The words that start a program with its environment, inside the site's container if there is one."""
    prefix = session.fabric.tools.prefix
    outermost = prefix[0] if prefix else argv[0]
    found = await host.locate(session, node, outermost)
    if outermost not in found:
        raise Obstacle(tool_missing(node, outermost))
    # By its full path, since mpirun puts its own directory first in PATH, and srun brings another node's PATH.
    program = session.program(argv[0]) if prefix else found[outermost]
    return (*prefix, "env", *map("=".join, env.items()), program, *argv[1:])


@dataclass(frozen=True)
class Quoted:
    """Each member's command, word by word as sh reads it, and the variables that those words refer to."""

    commands: Sequence[Sequence[str]]
    env: Mapping[str, str]

    @classmethod
    def of(cls, commands: Sequence[Sequence[str]]) -> "Quoted":
        """A mark is replaced on the way to the node, by text that no quoting done here could have allowed for."""
        names: dict[str, str] = {}

        def quoted(word: str) -> str:
            if holds_mark(word):
                name = names.setdefault(word, f"RAILCHECK_WORD_{len(names)}")
                return f'"${name}"'
            return shlex.quote(word)

        return cls([list(map(quoted, command)) for command in commands], {name: word for word, name in names.items()})


async def interface(session: Session, node: str, lane: int) -> str:
    """The interface for a job's TCP: that lane's or, where the rails carry no IP, the management network's."""
    if session.fabric.addressed:
        return await rdma.netdev(session, session.fabric.node(node).ports[lane])
    own, found = await asyncio.gather(login.address(session, node), network.interfaces(session, node))
    holders = (name for name, entry in found.items() if any(held.ip == own for held in network.ipv4(entry)))
    if not (name := next(holders, None)):
        raise host.unreadable(node, f"The interface of {own}")
    return name


async def address(session: Session, node: str, lane: int) -> IPv4Address:
    """The node's address on that interface."""
    if session.fabric.addressed:
        return await network.address(session, session.fabric.node(node).ports[lane])
    return await login.address(session, node)


async def tcp_network(session: Session, members: Sequence[Ranks]) -> str:
    """Those interfaces as Open MPI takes them. A subnet that other rails share would take them in too."""
    if session.fabric.addressed and not session.fabric.shared_subnet:
        return str(session.fabric.subnets[members[0].lane])
    return ",".join(dict.fromkeys(await asyncio.gather(*(interface(session, m.node, m.lane) for m in members))))


async def find_unstartable(session: Session, members: Sequence[Ranks]) -> None:
    """A launcher does not say where a library, or a program inside a container, was missing. Each node is asked."""

    async def ask(member: Ranks) -> tuple[str, str] | None:
        argv = await rank_command(session, member.node, (member.argv[0], "--help"), member.env)
        answer = await session.ask(member.node, Command(argv), together=True)
        return (member.node, answer.complaint) if answer.output.exit_status == NOT_FOUND else None

    if failed := dict(filter(None, await asyncio.gather(*map(ask, members)))):
        tool, first = members[0].argv[0], next(iter(failed))
        update = {"parts": tuple(failed), "summary": f"{tool} cannot start on {first}: {failed[first]}."}
        raise Obstacle(tool_missing(first, tool).model_copy(update=update))
