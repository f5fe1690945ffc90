"""Open MPI 4's mpirun and its daemon. The nodes have no keys for each other, so only a relay can start a daemon."""

import asyncio
import re
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import PurePosixPath
from typing import NoReturn

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Exit, Process, forever, has_gpus, installed
from orchestrator.sim.tools.shell import split_settings
from orchestrator.sim.world import DOCKER


@dataclass(frozen=True)
class Start:
    """One process of the job."""

    host: Host
    env: Mapping[str, str]
    program: str
    args: list[str]


Job = Callable[[Process, list[Start]], Awaitable[None]]
"""Plays all the ranks, in rank order, and prints through the launcher's process."""

JOBS: dict[str, Job] = {}


def parallel(*names: str) -> Callable[[Job], Job]:
    """Make a function what a launcher runs for the programs of these names."""

    def register(job: Job) -> Job:
        JOBS.update(dict.fromkeys(names, job))
        return job

    return register


RULE = "-" * 74


def boxed(*lines: str) -> tuple[str, ...]:
    return (RULE, *lines, RULE)


def mca_of(env: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix("OMPI_MCA_"): value for name, value in env.items() if name.startswith("OMPI_MCA_")}


def addresses_of(host: Host, mca: Mapping[str, str], layer: str) -> list[IPv4Address]:
    """The addresses that a layer may use. Its lists hold interface names and subnets."""

    def listed(setting: str, name: str, address: IPv4Address) -> bool:
        entries = setting.split(",")
        try:
            return name in entries or any(address in IPv4Network(e, strict=False) for e in entries if "/" in e)
        except ValueError:
            return False

    include, exclude = mca.get(f"{layer}_tcp_if_include"), mca.get(f"{layer}_tcp_if_exclude", "lo")
    everything = [(each.ip_name, own.ip) for own, each in host.routes if each.ip_up and isinstance(own.ip, IPv4Address)]
    everything.append(("lo", IPv4Address("127.0.0.1")))
    return [ip for name, ip in everything if (listed(include, name, ip) if include else not listed(exclude, name, ip))]


def start(
    launcher: Process,
    parent: Process,
    env: Mapping[str, str],
    argv: Sequence[str],
    script: Callable[[Mapping[str, str], list[str]], list[str] | None],
    absent: Callable[[str], NoReturn],
) -> Start:
    """Follow env, taskset, sh and the site's prefix to the benchmark. `parent` is the launcher's daemon on that node.

    `script` gives the command that `sh` would become, if it knows the script. `absent` is for the outermost program.
    """
    env, words, wrapper = {**parent.env, **env}, list(argv), None
    while True:
        word, *args = parent.unwrap(words)
        if not (program := parent.find(word)):
            if not wrapper:
                absent(word)
            launcher.fail(f"{wrapper}: '{word}': No such file or directory", status=127)
        if program in JOBS:
            return Start(parent.host, env, program, args)
        if program == "env":
            if args[:1] == ["-u"] and args[1:]:
                env, args = {name: value for name, value in env.items() if name != args[1]}, args[2:]
            settings, words = split_settings(args)
            env |= settings
        elif program == "sh" and args[2:3] == ["railcheck-export"]:
            env |= split_settings([env[name] for name in re.findall(r'"\$(\w+)"', args[1])])[0]
            words = args[3:]
        else:
            words = args[2:] if program == "taskset" else (program == "sh" and script(env, args)) or []
        if not words:
            launcher.not_modelled(argv)
        wrapper = program


def words_of(text: str, env: Mapping[str, str]) -> list[str]:
    """shlex is slow, and few commands have quotes."""
    if not re.search(r"""['"\\]""", text):
        return text.split()
    return [env.get(word[1:], "") if f'"{word}"' in text and word[:1] == "$" else word for word in shlex.split(text)]


def from_variable(env: Mapping[str, str], args: list[str]) -> list[str] | None:
    """A script that runs the command in a variable."""
    named = re.fullmatch(r'-c eval "exec \$(\w+)"', " ".join(args))
    return words_of(env.get(named[1], ""), env) if named else None


async def run(process: Process, starts: list[Start], mca: Mapping[str, str]) -> None:
    if any(each.program in each.host.software.hanging for each in starts):
        await forever()
    await _join_ranks(process, mca, list(dict.fromkeys(each.host for each in starts)))
    await JOBS[starts[0].program](process, starts)


async def _join_ranks(process: Process, mca: Mapping[str, str], hosts: list[Host]) -> None:
    """MPI's own TCP connections, which come before any output of the benchmark."""
    for host, peer in zip(hosts, [*hosts[1:], hosts[0]], strict=True) if len(hosts) > 1 else ():
        addresses = [DOCKER.ip] if peer.software.mpi_forced_to_docker else addresses_of(peer, mca, "btl")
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


_SWITCHES = {"--allow-run-as-root", "--leave-session-attached"}
_VALUES = {"-np": 1, "-n": 1, "-H": 1, "--host": 1, "-x": 1, "--bind-to": 1, "--mca": 2, "-mca": 2}


@dataclass(frozen=True)
class Slots:
    """Processes that run one command on one host."""

    host: str
    count: int
    env: dict[str, str]
    argv: list[str]


@dataclass
class MpirunArguments:
    slots: list[Slots] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    mca: dict[str, str] = field(default_factory=dict)


def read_arguments(process: Process, args: list[str]) -> MpirunArguments:
    request = MpirunArguments()
    contexts: list[list[str]] = [[]]
    for word in args:
        if word == ":":
            contexts.append([])
        else:
            contexts[-1].append(word)
    for words in contexts:
        _read_context(process, request, words)
    request.mca = mca_of(process.env) | request.mca
    return request


def _read_context(process: Process, request: MpirunArguments, words: list[str]) -> None:
    """One part between colons. Its -x reaches its own processes only."""
    flags: dict[str, str] = {}
    env: dict[str, str] = {}
    while words and words[0].startswith("-"):
        flag, count = words[0], _VALUES.get(words[0], 0)
        values, words = words[1 : count + 1], words[count + 1 :]
        if len(values) < count or not (count or flag in _SWITCHES):
            process.not_modelled([flag])
        if not count:
            request.switches.add(flag)
        elif count == 2:
            if values[0] in request.mca:
                process.fail(*boxed("The following MCA parameter has been listed multiple times", f"  {values[0]}"))
            request.mca[values[0]] = values[1]
        elif flag == "-x":
            name, equals, value = values[0].partition("=")
            env[name] = value if equals else process.env.get(name, "")
        else:
            flags[{"-n": "-np", "--host": "-H"}.get(flag, flag)] = values[0]
    if not words:
        process.fail(*boxed("mpirun could not find anything to do."))
    request.slots += [Slots(host, count, env, words) for host, count in Counter(_placement(process, flags)).items()]


def _placement(process: Process, flags: dict[str, str]) -> list[str]:
    here = f"{process.host.name}:{process.host.cores}"
    hosts = [(entry.partition(":")[0], entry.partition(":")[2] or "1") for entry in flags.get("-H", here).split(",")]
    wanted = flags.get("-np", "0")
    if not all(text.isdecimal() for text in (wanted, *(slots for _, slots in hosts))):
        process.not_modelled([word for pair in flags.items() for word in pair])
    places = [name for name, slots in hosts for _ in range(int(slots))]
    if int(wanted) > len(places):
        process.fail(*boxed(f"There are not enough slots available in the system to satisfy the {wanted}", "slots"))
    return places[: int(wanted) or None]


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
    request, world = read_arguments(process, args), process.world
    if process.root and "--allow-run-as-root" not in request.switches:
        process.fail(*boxed("mpirun has detected an attempt to run as root."))
    if {"btl_tcp_if_include", "btl_tcp_if_exclude"} <= request.mca.keys():
        process.fail(*boxed("Two mutually-exclusive MCA variables were specified."))
    names = dict.fromkeys(slot.host for slot in request.slots)
    remote = [name for name in names if not ((address := world.resolve(name)) and process.host.holder(address))]
    launch = _Launch(process.host, addresses_of(process.host, request.mca, "oob"), len(remote))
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


def _ask_for_daemons(
    process: Process, request: MpirunArguments, launch: _Launch, job_id: str, remote: list[str]
) -> None:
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


async def _run(process: Process, request: MpirunArguments, launch: _Launch, job_id: str, remote: list[str]) -> None:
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
        await run(process, starts, request.mca)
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

    return start(mpirun, parent, slots.env, slots.argv, from_variable, absent)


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
