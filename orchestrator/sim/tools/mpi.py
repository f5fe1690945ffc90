"""Open MPI 4's mpirun and its daemon. The nodes have no keys for each other, so only a relay can start a daemon."""

import asyncio
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import PurePosixPath

from orchestrator.sim.model import Host
from orchestrator.sim.process import Exit, Process, forever
from orchestrator.sim.programs import has_gpus, installed
from orchestrator.sim.tools.mpi_options import Request, boxed, read_request, start
from orchestrator.sim.tools.nccl import job
from orchestrator.sim.world import DOCKER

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


def _addresses(host: Host, mca: dict[str, str], layer: str) -> list[IPv4Address]:
    """The addresses that a layer may use. Its lists hold interface names and subnets."""

    def listed(setting: str, name: str, address: IPv4Address) -> bool:
        entries = setting.split(",")
        try:
            return name in entries or any(address in IPv4Network(e, strict=False) for e in entries if "/" in e)
        except ValueError:
            return False

    include, exclude = mca.get(f"{layer}_tcp_if_include"), mca.get(f"{layer}_tcp_if_exclude", "lo")
    everything = [(each.name, own.ip) for own, each in host.routes if each.admin_up]
    everything.append(("lo", IPv4Address("127.0.0.1")))
    return [ip for name, ip in everything if (listed(include, name, ip) if include else not listed(exclude, name, ip))]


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
    launch = _Launch(process.host, _addresses(process.host, request.mca, "oob"), len(remote))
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
    starts = [start(process, parents.get(slot.host, process), slot) for slot in request.slots]
    if any(each.program in each.host.software.hanging for each in starts):
        await forever()
    try:
        if all(each.host.software.nccl_tests_mpi for each in starts):
            await _join_ranks(process, request, list(dict.fromkeys(each.host for each in starts)))
            await job.run(process, starts)
        else:
            await _run_apart(process, starts)
    except Exit as end:
        if end.status:
            cause = "mpirun detected that one or more processes exited with non-zero status, thus causing"
            process.warn(*boxed("Primary job  terminated normally, but 1 process returned", "a non-zero exit code."))
            process.warn(*boxed(cause, "the job to be terminated.", f"  Exit code:    {end.status}"))
        raise


async def _run_apart(process: Process, starts: list[job.Start]) -> None:
    """Processes built without MPI know nothing of each other."""
    for ending in await asyncio.gather(*(job.run(process, [each]) for each in starts), return_exceptions=True):
        if ending:
            raise ending


async def _join_ranks(process: Process, request: Request, hosts: list[Host]) -> None:
    """MPI's own TCP connections, which come before any output of the benchmark."""
    for host, peer in zip(hosts, [*hosts[1:], hosts[0]], strict=True) if len(hosts) > 1 else ():
        addresses = [DOCKER.ip] if peer.software.mpi_forced_to_docker else _addresses(peer, request.mca, "btl")
        if not addresses:
            process.fail(
                *boxed("At least one pair of MPI processes are unable to reach each other for MPI", "communications.")
            )
        # Every node has docker0's address and the loopback one, so a rank that dials either reaches itself.
        if any(address == DOCKER.ip or address.is_loopback for address in addresses):
            warning = (
                "WARNING: Open MPI accepted a TCP connection from what appears to be a",
                "another Open MPI process but cannot find a corresponding process",
                "entry for that peer.",
            )
            process.warn(*boxed(*warning, "", f"  Local host: {host.name}", f"  PID:        {next(host.pids)}"))
            await forever()
        for address in addresses:
            if process.world.network.connect(host, address) is not peer:
                process.warn(f"[{host.name}][btl_tcp_endpoint.c] connect() to {address} failed: No route to host (113)")
                await forever()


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
