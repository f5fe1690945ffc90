"""Launches a parallel job: with srun where the inventory has Slurm, and otherwise with mpirun."""

import asyncio
from collections.abc import Sequence

from orchestrator.probes import mpirun, ranks, srun
from orchestrator.probes.answers import Answer
from orchestrator.probes.nodes import Session
from orchestrator.probes.ranks import Ranks, interface, rank_command
from orchestrator.spec.fabric import Fabric

__all__ = ["Ranks", "interface", "launch", "rank_command", "tools"]


def tools(fabric: Fabric) -> tuple[str, ...]:
    """What every node needs for `launch`."""
    return ("srun",) if fabric.slurm else ("mpirun",)


async def launch(session: Session, members: Sequence[Ranks], deadline_s: float) -> Answer:
    """Run the job from its first node, with ranks in the members' order, and return what they all printed.

    Jobs on disjoint nodes may run at once.
    """
    commands = await asyncio.gather(*(rank_command(session, m.node, m.argv, m.env) for m in members))
    quoted = ranks.Quoted.of(commands)
    if settings := session.fabric.slurm:
        answer = await srun.launch(session, settings, members, quoted, deadline_s)
    else:
        answer = await mpirun.launch(session, members, quoted, deadline_s)
    if answer.output.exit_status == ranks.NOT_FOUND or srun.a_rank_ended_with(answer, ranks.NOT_FOUND):
        await ranks.find_unstartable(session, members)
    return answer
