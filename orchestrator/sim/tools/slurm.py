"""Slurm 22.05's sinfo, salloc, squeue and scancel, for a cluster of one partition."""

import asyncio
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Process
from orchestrator.sim.programs import installed
from orchestrator.sim.tools.slurm_state import DEFAULT_PARTITION, Controller, Job, Slurmd, has_slurm
from orchestrator.spec.names import MAX_NODES, expand_nodes
from orchestrator.spec.slurm import Slurm, by_number, hostlist

_LOOP = re.compile(r"while :; do (squeue .*); sleep (\d+); done")
_SALLOC = "job-name partition nodelist nodes mem time time-min immediate account qos reservation exclusive no-kill gres"


def _site(process: Process) -> Slurm:
    """The cluster is set up as its inventory says."""
    return process.world.fabric.slurm or Slurm()


def _partition(process: Process) -> str:
    return _site(process).partition or DEFAULT_PARTITION


def long_options(process: Process, args: list[str], known: str, own: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The leading `--name=value` words, and the command after them. The site's `own` are taken as right."""
    count = next((n for n, word in enumerate(args) if not word.startswith("-")), len(args))
    flags = dict(word.removeprefix("--").partition("=")[::2] for word in args[:count] if word not in own)
    for name in flags.keys() - known.split():
        process.fail(f"{process.program}: unrecognized option '--{name}'", status=255)
    return flags, args[count:]


def named_hosts(process: Process, nodelist: str) -> list[Host]:
    names = [name for _, name in expand_nodes(nodelist, MAX_NODES)]
    if not process.world.hosts.keys() >= set(names):
        process.fail(f"{process.program}: error: Job submit/allocate failed: Invalid node name specified")
    return [process.world.hosts[name] for name in names]


def in_slurm_order(hosts: Iterable[Host]) -> list[Host]:
    return sorted(set(hosts), key=lambda host: by_number(host.name))


def _state(process: Process, host: Host) -> str:
    own = host.state(Slurmd)
    if own.job:
        return "allocated"
    return "reserved" if own.state == "idle" and _site(process).reservation else own.state


def _formatted(process: Process, form: str, fields: Mapping[str, object]) -> str:
    return re.sub(r"%(.)", lambda m: str(fields[m[1]]) if m[1] in fields else process.not_modelled([form]), form)


@installed("sinfo", where=has_slurm)
async def sinfo(process: Process, args: list[str]) -> None:
    flags, partition = dict(process.options(args, "hNap:o:")[0]), _partition(process)
    if not {"-h", "-N", "-o"} <= flags.keys():
        process.not_modelled(args)
    if {"-a", "-p"} <= flags.keys():
        process.fail("sinfo: error: Conflicting options, -a and -p, specified. Please choose one or the other.")
    gpus = process.world.fabric.gpus.count
    for host in in_slurm_order(process.world.hosts.values()) if flags.get("-p", partition) == partition else ():
        fields = {"N": host.name, "P": f"{partition}*", "T": _state(process, host), "E": host.state(Slurmd).reason}
        process.say(_formatted(process, flags["-o"], fields | {"G": f"gpu:{gpus}(S:0-1)" if gpus else "(null)"}))


@installed("squeue", where=has_slurm)
async def squeue(process: Process, args: list[str]) -> None:
    flags = dict(process.options(args, "hst:j:w:o:")[0])
    if not {"-h", "-j", "-o"} <= flags.keys():
        process.not_modelled(args)
    if not (job := process.world.state(Controller).jobs.get(flags["-j"])):
        process.fail("slurm_load_jobs error: Invalid job id specified")
    # A simulated step never outlives its srun, so there are none to list.
    if "-s" not in flags:
        process.say(_formatted(process, flags["-o"], {"i": job.id, "T": "RUNNING", "N": job.hostlist}))


@installed("scancel", where=has_slurm)
async def scancel(process: Process, args: list[str]) -> None:
    controller = process.world.state(Controller)
    for word in process.options(args, "Q", ("quiet", "signal="))[1]:
        if job := controller.jobs.get(word):
            controller.end(job)


@installed("salloc", where=has_slurm)
async def salloc(process: Process, args: list[str]) -> None:
    flags, command = long_options(process, args, _SALLOC, _site(process).salloc)
    loop = _LOOP.fullmatch(command[-1]) if command[:-1] == ["sh", "-c"] else None
    if not (loop and {"nodelist", "time", "immediate", "exclusive"} <= flags.keys()):
        process.not_modelled(args)
    job, controller = await _allocate(process, flags), process.world.state(Controller)
    process.warn(f"salloc: Granted job allocation {job.id}")
    lives_s = [own for host in job.hosts if (own := host.state(Slurmd).revoked_after_s)]
    limit_s = 60 * int(flags["time"])
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(min([limit_s, *lives_s])):
                while not job.ended.is_set():
                    await squeue(process, shlex.split(loop[1].replace("$SLURM_JOB_ID", job.id))[1:])
                    with suppress(TimeoutError):
                        await asyncio.wait_for(job.ended.wait(), int(loop[2]))
        if not (lives_s or job.ended.is_set()):
            process.warn(f"salloc: Job {job.id} has exceeded its time limit and its allocation has been revoked.")
        else:
            process.warn(f"salloc: Job allocation {job.id} has been revoked.")
        process.fail("Terminated", status=1)
    finally:
        controller.end(job)


async def _allocate(process: Process, flags: dict[str, str]) -> Job:
    if flags.get("partition", _partition(process)) != _partition(process):
        process.fail("salloc: error: Job submit/allocate failed: Invalid partition name specified")
    hosts = in_slurm_order(named_hosts(process, flags["nodelist"]))
    for own in (host.state(Slurmd) for host in hosts):
        own.state = "allocated" if own.snatched else own.state
    if any(host.state(Slurmd).job or host.state(Slurmd).state != "idle" for host in hosts):
        queued = next(process.world.state(Controller).ids)
        process.warn(
            f"salloc: Pending job allocation {queued}", f"salloc: job {queued} queued and waiting for resources"
        )
        await process.world.clock.sleep(float(flags["immediate"] or 1))
        process.fail("salloc: error: Unable to allocate resources: Connection timed out")
    controller = process.world.state(Controller)
    job = Job(str(next(controller.ids)), hosts, hostlist(host.name for host in hosts), "gres" in flags)
    controller.jobs[job.id] = job
    for host in hosts:
        host.state(Slurmd).job = job
    return job
