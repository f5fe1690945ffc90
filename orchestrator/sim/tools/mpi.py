"""Open MPI 4's mpirun and its daemon. The nodes have no keys for each other, so only a relay can start a daemon."""

import asyncio
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import NoReturn

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Exit, Process
from orchestrator.sim.programs import has_gpus, installed
from orchestrator.sim.tools import mpi_job
from orchestrator.sim.tools.mpi_job import boxed
from orchestrator.sim.tools.mpi_options import Request, Slots, read_request
from orchestrator.sim.tools.mpi_ranks import Start

VERSION = "4.1.6"
TREE_RADIX = 64
"""With tree spawn on, mpirun starts only this many daemons itself."""


@dataclass
class _Launch:
    host: Host
    addresses: list[IPv4Address]
    """Where mpirun listens for its daemons."""
    expected: int
    daemons: dict[int, Process] = field(default_factory=dict)
    complete: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


@installed("mpirun", where=has_gpus)
async def mpirun(process: Process, args: list[str]) -> None:
    if args == ["--version"]:
        process.say(f"mpirun (Open MPI) {VERSION}", "", "Report bugs to http://www.open-mpi.org/community/help/")
        return
    request, world = read_request(process, args), process.world
    if process.root and "--allow-run-as-root" not in request.switches:
        process.fail(*boxed("mpirun has detected an attempt to run as root."))
    if {"btl_tcp_if_include", "btl_tcp_if_exclude"} <= request.mca.keys():
        process.fail(*boxed("Two mutually-exclusive MCA variables were specified."))
    names = dict.fromkeys(slot.host for slot in request.slots)
    remote = [name for name in names if not ((address := world.resolve(name)) and process.host.holder(address))]
    launch = _Launch(process.host, mpi_job.addresses_of(process.host, request.mca, "oob"), len(remote))
    job_id = str((process.host.index + 1 << 20) + process.pid)
    world.launches[job_id] = launch
    running = asyncio.create_task(_run(process, request, launch, job_id, remote))
    running.add_done_callback(lambda _: launch.over.set())
    try:
        await launch.over.wait()
        if not running.done():
            process.fail(*boxed("ORTE has lost communication with a remote daemon."), status=205)
        running.result()
    finally:
        del world.launches[job_id]
        launch.over.set()
        if running.cancel():
            await asyncio.wait([running])


def _ask_for_daemons(process: Process, request: Request, launch: _Launch, job_id: str, remote: list[str]) -> None:
    agent = request.mca.get("plm_rsh_agent", "ssh").split()
    if agent[:1] != ["echo"]:
        failure = boxed("ORTE was unable to reliably start one or more daemons.")
        process.fail(f"{process.host.user}@{remote[0]}: Permission denied (publickey).", *failure, status=255)
    # Called by its full path, as railcheck does, mpirun has its daemons found in the same directory.
    directory = PurePosixPath(process.host.software.programs["mpirun"]).parent
    libraries = f"LD_LIBRARY_PATH={directory.parent}/lib:${{LD_LIBRARY_PATH:-}} ; export LD_LIBRARY_PATH"
    daemon = f"        PATH={directory}:$PATH ; export PATH ; {libraries} ;   {directory}/orted"
    if "--leave-session-attached" not in request.switches:
        daemon += " --daemonize"
    uri = f"{job_id}.0;tcp://{','.join(map(str, launch.addresses))}:48211"
    for number, name in enumerate(remote[: None if request.mca.get("plm_rsh_no_tree_spawn") == "1" else TREE_RADIX], 1):
        settings = {"ess": "env", "ess_base_jobid": job_id, "ess_base_vpid": number, "orte_hnp_uri": uri, **request.mca}
        words = " ".join(f'-mca {key} "{value}"' for key, value in settings.items())
        process.say(f"{' '.join(agent[1:])} {name}  {daemon} {words}")


async def _run(process: Process, request: Request, launch: _Launch, job_id: str, remote: list[str]) -> None:
    if remote:
        _ask_for_daemons(process, request, launch, job_id, remote)
        await launch.complete.wait()
    parents = {name: launch.daemons[number] for number, name in enumerate(remote, 1)}
    starts = [
        each
        for slots in request.slots
        for each in [_start(process, parents.get(slots.host, process), slots)] * slots.count
    ]
    try:
        await mpi_job.run(process, starts, request.mca)
    except Exit as end:
        if end.status:
            cause = "mpirun detected that one or more processes exited with non-zero status, thus causing"
            process.warn(*boxed("Primary job  terminated normally, but 1 process returned", "a non-zero exit code."))
            process.warn(*boxed(cause, "the job to be terminated.", f"  Exit code:    {end.status}"))
        raise


def _start(mpirun: Process, parent: Process, slots: Slots) -> Start:
    def absent(word: str) -> NoReturn:
        lines = ("mpirun was unable to find the specified executable file", f"Node:       {parent.host.name}")
        mpirun.fail(*boxed(*lines, f"Executable: {word}"), status=132)

    return mpi_job.start(mpirun, parent, slots.env, slots.argv, mpi_job.from_variable, absent)


@installed("orted", where=has_gpus)
async def orted(process: Process, args: list[str]) -> None:
    settings = {args[n + 1]: args[n + 2] for n in range(len(args) - 2) if args[n] == "-mca"}
    launch, network = process.world.launches.get(settings.get("ess_base_jobid", "")), process.world.network
    if not isinstance(launch, _Launch) or all(
        network.connect(process.host, a) is not launch.host for a in launch.addresses
    ):
        lines = ("A process or daemon was unable to complete a TCP connection", "to another process:")
        process.fail(*boxed(*lines, f"  Local host:    {process.host.name}"))
    launch.daemons[int(settings["ess_base_vpid"])] = process
    if len(launch.daemons) == launch.expected:
        launch.complete.set()
    if "--daemonize" not in args:
        try:
            await launch.over.wait()
        finally:
            launch.over.set()
