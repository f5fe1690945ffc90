"""Launches a job with Open MPI's mpirun, on nodes that have no keys for each other.

mpirun is told that its remote shell is `echo`. It prints the command that would start its daemon on each other node,
and railcheck runs that command there over its own connection, under the same watchdog as everything else.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from orchestrator.probes import host, open_mpi
from orchestrator.probes.answers import Answer, Obstacle, attempt, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.transport.requests import Command

_MARK = "@@"
_GRACE_S = 5
"""How long mpirun and a daemon each get to notice that the other has ended."""
_NOT_FOUND = 127
_EXPANDED = re.compile(r'[$`"\\\n]')
# An mpirun that waits for a lost daemon has to be killed, and would leave its session directory behind.
_TIDILY = """t=$(mktemp -d) || exit; trap 'rm -rf "$t"' EXIT; trap exit TERM; TMPDIR=$t "$@" & wait $!"""


@dataclass(frozen=True)
class Ranks:
    """What one node runs."""

    node: str
    address: IPv4Address
    count: int
    argv: tuple[str, ...]
    env: Mapping[str, str]


async def rank_command(session: Session, node: str, argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """The words that start a program with its environment, inside the site's container if there is one."""
    prefix = session.fabric.tools.prefix
    outermost = prefix[0] if prefix else argv[0]
    found = await host.locate(session, node, outermost)
    if outermost not in found:
        raise Obstacle(tool_missing(node, outermost))
    # By its full path, since mpirun puts its own directory first in PATH.
    program = session.program(argv[0]) if prefix else found[outermost]
    return (*prefix, "env", *map("=".join, env.items()), program, *argv[1:])


async def launch(session: Session, members: Sequence[Ranks], subnet: IPv4Network | str, deadline_s: float) -> Answer:
    """Run the job from its first node, and return what mpirun printed."""
    mpi, as_root, commands = await asyncio.gather(
        open_mpi.common(session, [member.node for member in members]),
        host.is_root(session, members[0].node),
        asyncio.gather(*(rank_command(session, m.node, m.argv, m.env) for m in members)),
    )
    # One section per node, since device names and GPU ids differ between them.
    sections = [
        word
        for m, command in zip(members, commands, strict=True)
        for word in (
            ":",
            "-np",
            str(m.count),
            "-H",
            f"{m.address}:{m.count}",
            *open_mpi.WITHOUT_SITE_SETTINGS,
            *command,
        )
    ]
    argv = (mpi.path, *mpi.options(f"echo {_MARK}", subnet, as_root=as_root), *sections[1:])
    # mpirun copies its *_MCA_* variables into the daemons' shell text, within double quotes and nothing more.
    env = {k: v for k, v in session.fabric.tools.env.items() if not ("_MCA_" in k and _EXPANDED.search(v))}
    answer = await _relayed(session, members, Command(("sh", "-c", _TIDILY, "sh", *argv), deadline_s, env))
    if answer.output.exit_status == _NOT_FOUND:
        await _find_unstartable(session, members)
    return answer


async def _relayed(session: Session, members: Sequence[Ranks], mpirun: Command) -> Answer:
    waiting = {str(member.address): member.node for member in members[1:]}
    daemons: list[asyncio.Task[None]] = []
    obstacles: list[Obstacle] = []

    async def daemon(node: str, text: str) -> None:
        command = Command(("sh", "-c", text), mpirun.deadline_s + 2 * _GRACE_S, mpirun.env)
        ended = await attempt(session.nodes.run(node, [command]))
        if not isinstance(ended, Obstacle):
            if session.cite(ended[0]).output.ok:
                return
            # A daemon also fails when a rank does, and then mpirun has more to say.
            if ended[0].output.exit_status != _NOT_FOUND and (await asyncio.wait([job], timeout=_GRACE_S))[0]:
                return
            ended = _daemon_failed(ended[0], members[0].node)
        # mpirun would wait for this daemon until its deadline, and say nothing.
        obstacles.append(ended)
        job.cancel()

    def relay(line: str) -> None:
        # Each planned node is started once, before any rank can print, so a rank's output cannot start anything.
        mark, address, text = (*line.rstrip("\n").split(" ", 2), "", "")[:3]
        if mark == _MARK and address in waiting:
            daemons.append(asyncio.create_task(daemon(waiting.pop(address), text)))

    job = asyncio.create_task(session.nodes.run(members[0].node, [mpirun], on_line=relay))
    try:
        await asyncio.wait([job])
        if job.cancelled():
            raise obstacles[0]
        answer = session.cite(job.result()[0])
        if daemons:
            await asyncio.wait(daemons, timeout=_GRACE_S)
        if obstacles and not answer.output.ok:
            raise obstacles[0]
        return answer
    finally:
        for task in (job, *daemons):
            task.cancel()
        await asyncio.gather(job, *daemons, return_exceptions=True)


def _daemon_failed(answer: Answer, launcher: str) -> Obstacle:
    missing = answer.output.exit_status == _NOT_FOUND
    return Obstacle(
        Problem(
            status="error",
            cause="tool-missing" if missing else "tool-failed",
            parts=(answer.node,) if missing else (answer.node, launcher),
            summary=f"Open MPI's daemon failed on {answer.node}: {open_mpi.complaint(answer)}.",
            next=f"Install Open MPI there in the same directory as on {launcher}."
            if missing
            else f"It connects to {launcher} by TCP on rail 0, at any port: let a firewall pass that rail's subnet.",
            undecided=not missing,
        )
    )


async def _find_unstartable(session: Session, members: Sequence[Ranks]) -> None:
    """mpirun does not say where a library, or a program inside a container, was missing. Each node is asked."""

    async def ask(member: Ranks) -> Answer:
        argv = await rank_command(session, member.node, (member.argv[0], "--help"), member.env)
        return await session.ask(member.node, Command(argv), together=True)

    answers = await asyncio.gather(*map(ask, members))
    if failed := [answer for answer in answers if answer.output.exit_status == _NOT_FOUND]:
        tool = members[0].argv[0]
        summary = f"{tool} cannot start on {failed[0].node}: {failed[0].complaint}."
        update = {"parts": tuple(answer.node for answer in failed), "summary": summary}
        raise Obstacle(tool_missing(failed[0].node, tool).model_copy(update=update))
