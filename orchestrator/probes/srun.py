"""Launches a job with srun, as a step of the allocation that the run holds."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, takewhile

from orchestrator.probes import open_mpi, ranks, slurm
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.probes.ranks import Ranks
from orchestrator.record.results import Problem
from orchestrator.spec.slurm import Slurm, hostlist
from orchestrator.transport.requests import Command

# srun gives every node the same words. After what all commands begin and end with, each word is `NODE:RANK...|WORDS`.
# Its first rank is part of a node's key because results are put down to nodes by rank.
OWN_LINE = (
    "head=$1 tail=$2 key=$SLURMD_NODENAME:$((SLURM_PROCID - SLURM_LOCALID)); shift 2;"
    ' for own; do case " ${own%%|*} " in *" $key "*) eval "exec $head ${own#*|} $tail";; esac; done;'
    ' echo "ranks are not placed as asked: $key" >&2; exit 1'
)
_SPARE_S = 10
# srun may end the step before Open MPI explains itself, which leaves only its PMIx client's error.
_NO_PLUGIN = re.compile(
    r"MPI type|plugin for mpi/|mpi context|not built with SLURM's PMI|OPAL ERROR: Unreachable in file \w+_client\.c",
    re.IGNORECASE,
)


async def launch(
    session: Session, settings: Slurm, members: Sequence[Ranks], quoted: ranks.Quoted, deadline_s: float
) -> Answer:
    grant, names = slurm.granted(session), [member.node for member in members]
    library = open_mpi.library_settings(await ranks.tcp_network(session, members))
    argv = (
        session.program("srun"),
        *(f"--jobid={grant.job}", f"--mpi={settings.mpi}", *_placement(members, grant.nodes), *grant.gres),
        # The time limit is for ranks that outlive srun's node.
        f"--time={math.ceil(deadline_s / 60) + 1}",
        *("--overlap", "--kill-on-bad-exit=1", "--cpu-bind=none", "--export=ALL", "--input=none", *settings.srun),
        *open_mpi.WITHOUT_SITE_SETTINGS,
        *(f"OMPI_MCA_{name}={value}" for name, value in library.items()),
        *("sh", "-c", OWN_LINE, "sh", *table(members, quoted.commands)),
    )
    try:
        answer = await _watched(session, names, Command(argv, deadline_s, {**session.fabric.tools.env, **quoted.env}))
    except Obstacle as obstacle:
        await _stop_orphans(session, grant.job, [name for name in names if name not in obstacle.problem.parts])
        raise
    if not answer.output.ok:
        _explain(settings, answer, names)
    return answer


def a_rank_ended_with(answer: Answer, status: int) -> bool:
    """srun's own status is the highest of its ranks', and so that of the ones which it killed afterwards."""
    return bool(re.search(rf"(?m)^srun: error: .*: Exited with exit code {status}$", answer.output.stderr))


async def _watched(session: Session, names: Sequence[str], srun: Command) -> Answer:
    """srun waits for a dead node until Slurm gives it up, minutes later. Our own connection knows within seconds."""

    async def lost(node: str) -> Obstacle | None:
        ended = await attempt(session.nodes.run(node, [Command(("sleep", "infinity"), srun.deadline_s + _SPARE_S)]))
        return ended if isinstance(ended, Obstacle) else None

    job = asyncio.create_task(session.alone(names[0], srun))
    watchers = [asyncio.create_task(lost(node)) for node in names[1:]]
    try:
        await asyncio.wait([job, *watchers], return_when=asyncio.FIRST_COMPLETED)
        if obstacle := next((w.result() for w in watchers if w.done() and w.result()), None):
            raise obstacle
        return await job
    finally:
        for task in (job, *watchers):
            task.cancel()
        await asyncio.gather(job, *watchers, return_exceptions=True)


def _placement(members: Sequence[Ranks], order: Sequence[str]) -> tuple[str, ...]:
    names, total = [member.node for member in members], sum(member.count for member in members)
    if names == list(filter(set(names).__contains__, order)) and len({member.count for member in members}) == 1:
        each = (f"--nodes={len(names)}", f"--ntasks-per-node={members[0].count}", "--distribution=block")
        return (f"--ntasks={total}", f"--nodelist={hostlist(names)}", *each)
    # Otherwise Slurm would number the ranks in its own order of the nodes.
    by_rank = ",".join(member.node for member in members for _ in range(member.count))
    return (f"--ntasks={total}", f"--nodelist={by_rank}", "--distribution=arbitrary")


def table(members: Sequence[Ranks], commands: Sequence[Sequence[str]]) -> list[str]:
    """Every node receives all of it, so what the quoted commands share is written once."""
    head = _shared(commands)
    tail = _shared([command[len(head) :][::-1] for command in commands])[::-1]
    keys: dict[str, list[str]] = defaultdict(list)
    first_ranks = accumulate((member.count for member in members), initial=0)
    for member, command, rank in zip(members, commands, first_ranks, strict=False):
        keys[" ".join(command[len(head) : len(command) - len(tail)])].append(f"{member.node}:{rank}")
    return [" ".join(head), " ".join(tail), *(f"{' '.join(nodes)}|{own}" for own, nodes in keys.items())]


def _shared(commands: Sequence[Sequence[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*commands, strict=False))]


async def _stop_orphans(session: Session, job: str, others: Sequence[str]) -> None:
    """With one of its nodes gone, a step may not end, and its ranks would keep their GPUs through the next test."""
    for node in others[:1]:
        listed = await attempt(session.run(node, "squeue", "-h", "-s", "-j", job, "-w", node, "-o", "%i"))
        if not isinstance(listed, Obstacle) and (steps := re.findall(rf"(?m)^{job}\.\d+$", listed.output.stdout)):
            await attempt(slurm.cancel(session, node, "--signal=KILL", *steps))


def _explain(settings: Slurm, answer: Answer, names: Sequence[str]) -> None:
    """Raise what is srun's own trouble. What the ranks printed is for the caller to judge."""
    if answer.output.ending == "missing":
        answer.ran("srun")
    if _NO_PLUGIN.search(answer.output.stderr):
        summary = f"srun --mpi={settings.mpi} cannot start this MPI: {slurm.complaint(answer)}."
        remedy = "Set `slurm: {mpi: ...}` to one that `srun --mpi=list` shows and that your Open MPI was built with."
    elif "Unable to create step" in answer.output.stderr or "srun: unrecognized option" in answer.output.stderr:
        summary = f"Slurm did not start the job: {slurm.complaint(answer)}."
        remedy = "Run the command in the evidence by hand, and check `slurm: {srun: ...}` in the inventory."
    else:
        return
    raise Obstacle(Problem(status="error", cause="launch-refused", parts=tuple(names), summary=summary, next=remedy))
