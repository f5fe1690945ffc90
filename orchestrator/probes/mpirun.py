"""Launches a job with Open MPI's mpirun, on nodes that have no keys for each other.

mpirun is told that its remote shell is `echo`. It prints the command that would start its daemon on each other node,
and railcheck runs that command there over its own connection, under the same watchdog as everything else.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence

from orchestrator.probes import host, open_mpi, ranks
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.probes.ranks import NOT_FOUND, Ranks
from orchestrator.record.results import Problem
from orchestrator.transport.requests import Command

_MARK = "@@"
_GRACE_S = 5
"""How long mpirun and a daemon each get to notice that the other has ended."""
_EXPANDED = re.compile(r'[$`"\\\n]')
# An mpirun that waits for a lost daemon has to be killed, and would leave its session directory behind.
_TIDILY = """t=$(mktemp -d) || exit; trap 'rm -rf "$t"' EXIT; trap exit TERM; TMPDIR=$t "$@" & wait $!"""
# Device names and GPU ids differ between nodes. Ranks inherit their daemon's environment, so each node is told only its
# own command: a section for each on mpirun's command line would pass the kernel's limit, and be sent to every node.
_LINE = "RAILCHECK_RANK"
_OWN_LINE = ("sh", "-c", f'eval "exec ${_LINE}"')


async def launch(session: Session, members: Sequence[Ranks], quoted: ranks.Quoted, deadline_s: float) -> Answer:
    names = [member.node for member in members]
    mpi, as_root, network, addresses = await asyncio.gather(
        open_mpi.common(session, names),
        host.is_root(session, names[0]),
        ranks.tcp_network(session, members),
        asyncio.gather(*(ranks.address(session, member.node, member.lane) for member in members)),
    )
    slots = ",".join(f"{address}:{member.count}" for address, member in zip(addresses, members, strict=True))
    placement = ("-np", str(sum(member.count for member in members)), "-H", slots)
    options = mpi.options(f"echo {_MARK}", network, as_root=as_root)
    argv = (mpi.path, *options, *placement, *open_mpi.WITHOUT_SITE_SETTINGS, *_OWN_LINE)
    lines = dict(zip(names, map(" ".join, quoted.commands), strict=True))
    # mpirun copies its *_MCA_* variables into the daemons' shell text, within double quotes and nothing more.
    env = {k: v for k, v in session.fabric.tools.env.items() if not ("_MCA_" in k and _EXPANDED.search(v))}
    mpirun = Command(("sh", "-c", _TIDILY, "sh", *argv), deadline_s, {**env, **quoted.env, _LINE: lines[names[0]]})
    return await _relayed(session, dict(zip(map(str, addresses), names, strict=True)), lines, mpirun)


async def _relayed(session: Session, nodes: Mapping[str, str], lines: Mapping[str, str], mpirun: Command) -> Answer:
    """`nodes` is by address, the launcher's first. `lines` is what each node's ranks run."""
    launcher = next(iter(nodes.values()))
    waiting = {address: node for address, node in nodes.items() if node != launcher}
    daemons: list[asyncio.Task[None]] = []
    obstacles: list[Obstacle] = []

    async def daemon(node: str, text: str) -> None:
        command = Command(("sh", "-c", text), mpirun.deadline_s + 2 * _GRACE_S, {**mpirun.env, _LINE: lines[node]})
        ended = await attempt(session.alone(node, command))
        if not isinstance(ended, Obstacle):
            if ended.output.ok:
                return
            # A daemon also fails when a rank does, and then mpirun has more to say.
            if ended.output.exit_status != NOT_FOUND and (await asyncio.wait([job], timeout=_GRACE_S))[0]:
                return
            ended = _daemon_failed(ended, launcher)
        # mpirun would wait for this daemon until its deadline, and say nothing.
        obstacles.append(ended)
        job.cancel()

    def relay(line: str) -> None:
        # Each planned node is started once, before any rank can print, so a rank's output cannot start anything.
        mark, address, text = (*line.rstrip("\n").split(" ", 2), "", "")[:3]
        if mark == _MARK and address in waiting:
            daemons.append(asyncio.create_task(daemon(waiting.pop(address), text)))

    job = asyncio.create_task(session.alone(launcher, mpirun, relay))
    try:
        await asyncio.wait([job])
        if job.cancelled():
            raise obstacles[0]
        answer = job.result()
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
    missing = answer.output.exit_status == NOT_FOUND
    return Obstacle(
        Problem(
            status="error",
            cause="tool-missing" if missing else "tool-failed",
            parts=(answer.node,) if missing else (answer.node, launcher),
            summary=f"Open MPI's daemon failed on {answer.node}: {open_mpi.complaint(answer)}.",
            next=f"Install Open MPI there in the same directory as on {launcher}."
            if missing
            else f"It connects to {launcher} by TCP at any port, on rail 0 if that has IP: let a firewall pass it.",
            undecided=not missing,
        )
    )
