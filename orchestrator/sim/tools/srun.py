"""srun, as a step of a job that salloc holds."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Exit, Process, forever
from orchestrator.sim.programs import installed
from orchestrator.sim.tools import mpi_job
from orchestrator.sim.tools.mpi_ranks import Start
from orchestrator.sim.tools.slurm import in_slurm_order, long_options, named_hosts
from orchestrator.sim.tools.slurm_state import Controller, Job, Slurmd, has_slurm

_OPTIONS = (
    "jobid mpi ntasks nodelist nodes ntasks-per-node distribution gres time overlap kill-on-bad-exit cpu-bind export"
    " input"
)


@installed("srun", where=has_slurm)
async def srun(process: Process, args: list[str]) -> None:
    site = process.world.fabric.slurm
    flags, command = long_options(process, args, _OPTIONS, site.srun if site else ())
    if not (command and {"jobid", "nodelist", "ntasks", "overlap"} <= flags.keys()):
        process.not_modelled(args)
    if not (job := process.world.state(Controller).jobs.get(flags["jobid"])):
        process.fail(f"srun: error: Unable to confirm allocation for job {flags['jobid']}: Invalid job id specified")
    plugin = flags.get("mpi", "none")
    if plugin not in ("pmix", "pmix_v4", "pmi2", "none"):
        process.fail(f"srun: error: Invalid MPI type '{plugin}', --mpi=list for acceptable types")
    counts = _layout(process, job, flags)
    if not plugin.startswith("pmix"):
        lines = ('The application appears to have been direct launched using "srun",', "but OMPI was not built with")
        process.fail(*mpi_job.boxed(lines[0], f"{lines[1]} SLURM's PMI support and therefore cannot", "execute."))
    if not all(host.reachable for host in counts):
        await forever()
    starts = _starts(process, counts, command, with_gpus="gres" in flags or not job.has_gpus)
    step = asyncio.create_task(mpi_job.run(process, starts, mpi_job.mca_of(starts[0].env)))
    revoked = asyncio.create_task(job.ended.wait())
    try:
        await asyncio.wait([step, revoked], return_when=asyncio.FIRST_COMPLETED)
        if not step.done():
            process.fail("srun: Job step aborted: Waiting up to 32 seconds for job step to finish.", status=143)
        try:
            step.result()
        except Exit as end:
            if end.status:
                process.warn(f"srun: error: {starts[0].host.name}: task 0: Exited with exit code {end.status}")
            raise
    finally:
        revoked.cancel()
        step.cancel()
        await asyncio.gather(step, revoked, return_exceptions=True)


def _layout(process: Process, job: Job, flags: dict[str, str]) -> dict[Host, int]:
    """How many tasks each node has, in the order of their ranks."""
    asked = named_hosts(process, flags["nodelist"])
    counts = (
        Counter(asked)
        if flags.get("distribution") == "arbitrary"
        else dict.fromkeys(in_slurm_order(asked), int(flags.get("ntasks-per-node", 1)))
    )
    if any(host.state(Slurmd).job is not job for host in counts) or sum(counts.values()) != int(flags["ntasks"]):
        process.fail(
            f"srun: error: Unable to create step for job {job.id}: Requested node configuration is not available"
        )
    return counts


def _starts(process: Process, counts: dict[Host, int], command: list[str], *, with_gpus: bool) -> list[Start]:
    # The script that picks a node's own words from its arguments is read once, and not by every node.
    at = next((n for n, word in enumerate(command) if word.startswith("head=$1 tail=$2 ")), len(command))
    head, tail, *entries = command[at + 2 :] or ["", ""]
    before, after = mpi_job.words_of(head, process.env), mpi_job.words_of(tail, process.env)
    rows = [entry.partition("|") for entry in entries]
    own = {
        key: words for keys, _, text in rows for words in [mpi_job.words_of(text, process.env)] for key in keys.split()
    }
    starts: list[Start] = []

    def script(env: Mapping[str, str], args: list[str]) -> list[str] | None:
        key = f"{env['SLURMD_NODENAME']}:{len(starts)}"
        if entries and key not in own:
            process.fail(f"ranks are not placed as asked: {key}")
        return [*before, *own[key], *after] if entries else None

    def absent(word: str) -> NoReturn:
        process.fail(f"slurmstepd: error: execve(): {word}: No such file or directory", status=2)

    for host, count in counts.items():
        slurmd = replace(process, host=host, env=process.env | {"SLURMD_NODENAME": host.name})
        start = mpi_job.start(process, slurmd, {}, command[: at + 1], script, absent)
        # The step's cgroup hides the GPUs that it did not ask for.
        starts += [start if with_gpus else replace(start, env={**start.env, "CUDA_VISIBLE_DEVICES": ""})] * count
    return starts


@installed("sleep")
async def sleep(process: Process, args: list[str]) -> None:
    """What keeps a connection watched beside a step."""
    if args != ["infinity"]:
        process.not_modelled(args)
    await forever()
