"""Launches a job with Open MPI's mpirun, on nodes that have no keys for each other.

mpirun is told that its remote shell is `echo`. It prints the command that would start its daemon on each other node,
and railcheck runs that command there over its own connection, under the same watchdog as everything else.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import cast

from orchestrator.probes import host
from orchestrator.probes.answers import Answer, Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.transport.requests import Command

_MARK = "@@"
_DAEMON_GRACE_S = 5


@dataclass(frozen=True)
class Ranks:
    """What one node runs."""

    node: str
    address: IPv4Address
    count: int
    argv: tuple[str, ...]


@dataclass(frozen=True)
class OpenMpi:
    path: str
    version: str

    @property
    def launcher(self) -> str:
        """The name in its settings for starting daemons by remote shell."""
        return "plm_rsh" if int(self.version.partition(".")[0]) < 5 else "plm_ssh"


async def installed(session: Session, node: str) -> OpenMpi:
    async def learn() -> OpenMpi:
        found, answer = await asyncio.gather(
            host.locate(session, node, "mpirun"), session.run(node, "mpirun", "--version")
        )
        if "mpirun" not in found:
            raise Obstacle(tool_missing(node, "mpirun"))
        if version := re.search(r"\((?:Open MPI|OpenRTE)\) (\d{1,2}\.\S+)", answer.text()):
            return OpenMpi(found["mpirun"], version[1])
        raise Obstacle(
            Problem(
                status="error",
                cause="tool-missing",
                parts=(node,),
                summary=f"{found['mpirun']} on {node} is not Open MPI's.",
                next="Install Open MPI, or give its mpirun under `tools: {paths: ...}` in the inventory.",
            )
        )

    return await session.once(node, "mpirun", learn)


def command_line(mpi: OpenMpi, members: Sequence[Ranks], subnet: IPv4Network, *, as_root: bool) -> tuple[str, ...]:
    settings = {
        f"{mpi.launcher}_agent": f"echo {_MARK}",
        f"{mpi.launcher}_no_tree_spawn": "1",
        # MPI only introduces the ranks to each other. Left to choose, it picks docker0 and hangs.
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": str(subnet),
        "oob_tcp_if_include": str(subnet),
    }
    # One section per node, since device names and GPU ids differ between them.
    sections = [(":", "-np", str(m.count), "-H", f"{m.address}:{m.count}", *m.argv) for m in members]
    return (
        mpi.path,
        *(("--allow-run-as-root",) if as_root else ()),
        *("--bind-to", "none", "--leave-session-attached"),
        *(word for setting in settings.items() for word in ("--mca", *setting)),
        *[word for section in sections for word in section][1:],
    )


async def launch(session: Session, members: Sequence[Ranks], subnet: IPv4Network, deadline_s: float) -> Answer:
    """Run the job from its first node, and return what mpirun printed."""
    first, env = members[0].node, session.fabric.tools.env
    mpi, as_root = await asyncio.gather(installed(session, first), host.is_root(session, first))
    waiting = {str(member.address): member.node for member in members[1:]}
    daemons: list[asyncio.Task[None]] = []
    failure: asyncio.Future[Obstacle] = asyncio.get_running_loop().create_future()

    async def daemon(node: str, text: str) -> None:
        try:
            [answer] = await session.nodes.run(node, [Command(("sh", "-c", text), deadline_s + _DAEMON_GRACE_S, env)])
            if session.cite(answer).output.exit_status in (126, 127):
                raise answer.unreadable(answer.complaint, "Open MPI's daemon")
        except Obstacle as obstacle:
            # mpirun would wait for this daemon until its deadline, and say nothing.
            if not failure.done():
                failure.set_result(obstacle)

    def relay(line: str) -> None:
        # Each planned node is started once, before any rank can print, so a rank's output cannot start anything.
        mark, address, text = (*line.rstrip("\n").split(" ", 2), "", "")[:3]
        if mark == _MARK and address in waiting:
            daemons.append(asyncio.create_task(daemon(waiting.pop(address), text)))

    command = Command(command_line(mpi, members, subnet, as_root=as_root), deadline_s, env)
    job = asyncio.create_task(session.nodes.run(first, [command], on_line=relay))
    try:
        await asyncio.wait(cast(list[asyncio.Future[object]], [job, failure]), return_when=asyncio.FIRST_COMPLETED)
        if not job.done():
            raise failure.result()
        answer = session.cite(job.result()[0])
        if daemons:
            await asyncio.wait(daemons, timeout=_DAEMON_GRACE_S)
        return answer
    finally:
        for task in (job, *daemons):
            task.cancel()
        await asyncio.gather(job, *daemons, return_exceptions=True)
