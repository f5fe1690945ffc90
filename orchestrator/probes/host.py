"""Facts about a node as a whole: its files, programs, identity, sockets and clock."""

import asyncio
import math
import re
from dataclasses import dataclass
from functools import partial

from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session, cached
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.transport.requests import Locate, Read, Resolve
from parsers import procfs

_KERNEL = "/proc/sys/kernel"
_LAST = f"{_KERNEL}/osrelease"
SOCKETS = Read(("/proc/net/tcp", "/proc/net/tcp6"))
# Provisional: NCCL is known to fail at 8 MiB, and its makers ask for no limit at all.
MEMLOCK_MIB = 1024


async def read(session: Session, node: str, *patterns: str, sudo: bool = False) -> dict[str, str]:
    """The content of each file that could be read, by path."""
    return (await session.ask(node, Read(patterns, sudo=sudo))).parsed(procfs.parse_files)


async def read_whole(session: Session, node: str, *patterns: str) -> dict[str, str]:
    """For where a file that is absent is a fault. A last file that every node has shows that the answer was not cut."""
    found = dict(await read(session, node, *patterns, _LAST))
    if not found.pop(_LAST, None):
        raise unreadable(node, patterns[0])
    return found


async def resolve(session: Session, node: str, *patterns: str) -> dict[str, str]:
    return (await session.ask(node, Resolve(patterns))).parsed(procfs.parse_files)


async def resolve_whole(session: Session, node: str, *patterns: str) -> dict[str, str]:
    """As `read_whole` is to `read`."""
    found = dict(await resolve(session, node, *patterns, _LAST))
    if not found.pop(_LAST, None):
        raise unreadable(node, patterns[0])
    return found


def unreadable(node: str, path: str) -> Obstacle:
    summary = f"{path} could not be read on {node}."
    remedy = "Check that this login sees the host's own /proc and /sys, not a container's."
    return Obstacle(fault(causes.TOOL_FAILED, (node,), summary, remedy, "error"))


def content(found: dict[str, str], node: str, path: str) -> str:
    """One file out of what `read` found, where nothing can be judged without it."""
    if not found.get(path):
        raise unreadable(node, path)
    return found[path]


@dataclass(frozen=True)
class HostIdentity:
    hostname: str
    kernel: str
    boot_id: str


async def identity(session: Session, node: str) -> HostIdentity:
    paths = [f"{_KERNEL}/hostname", f"{_KERNEL}/osrelease", f"{_KERNEL}/random/boot_id"]
    found = await read(session, node, *paths)
    return HostIdentity(*(content(found, node, path) for path in paths))


MachineId = tuple[str, str]


@cached
async def machine_id(session: Session, node: str) -> MachineId:
    """What tells one machine from another: its boot and its network stack. Clones share a name and a machine id."""
    link = "/proc/self/ns/net"
    who, found = await asyncio.gather(identity(session, node), resolve(session, node, link))
    return who.boot_id, found.get(link, "").rpartition("/")[2]


@cached
async def is_root(session: Session, node: str) -> bool:
    return (await session.run(node, "id", "-u")).text().strip() == "0"


async def locate(session: Session, node: str, *tools: str) -> dict[str, str]:
    """The path of each of these tools that the node has."""
    found = (await session.ask(node, Locate(tuple(map(session.program, tools))))).parsed(procfs.parse_files)
    paths = {tool: found[session.program(tool)] for tool in tools if session.program(tool) in found}
    if others := [f"{tool}_mpi" for tool in tools if session.program(tool).endswith("_perf") and tool not in paths]:
        paths = with_mpi_builds(paths | await locate(session, node, *others))
    return {tool: paths[tool] for tool in tools if tool in paths}


def with_mpi_builds(paths: dict[str, str]) -> dict[str, str]:
    """A build of nccl-tests whose name ends in _mpi also serves where the plain one is absent."""
    return {tool.removesuffix("_mpi"): path for tool, path in paths.items()} | paths


async def memlock_bytes(session: Session, node: str) -> int | None:
    """The locked-memory limit of a non-interactive login, which is what the benchmarks get. None is unlimited."""
    path = "/proc/self/limits"
    answer = await session.ask(node, Read((path,)))
    return answer.parsed(procfs.parse_memlock, content(answer.parsed(procfs.parse_files), node, path))


@cached
async def lockable_bytes(session: Session, node: str) -> float:
    limit_bytes, root = await asyncio.gather(memlock_bytes(session, node), is_root(session, node))
    # It is the capability IPC_LOCK that frees root from the limit, and a pod may lack it.
    pods = session.fabric.kubernetes
    return math.inf if (root and (not pods or pods.locks_memory)) or limit_bytes is None else limit_bytes


async def listening_ports(session: Session, node: str) -> frozenset[int]:
    answer = await session.ask(node, SOCKETS)
    tables = answer.parsed(procfs.parse_files).values()
    return frozenset(port for table in tables for port in answer.parsed(procfs.parse_listening, table))


async def ssh_connections(session: Session, node: str) -> list[tuple[str, str]]:
    """The far and the near address of each one, in or out, that uses the usual port."""
    answer, parse = await session.ask(node, SOCKETS), partial(procfs.parse_connections, port=22)
    return [ends for table in answer.parsed(procfs.parse_files).values() for ends in answer.parsed(parse, table)]


async def connecting_ports(session: Session, node: str) -> frozenset[int]:
    """The far ports of the connections that the node has asked for and had no answer to."""
    answer = await session.ask(node, SOCKETS)
    tables = answer.parsed(procfs.parse_files).values()
    return frozenset(port for table in tables for port in answer.parsed(procfs.parse_connecting, table))


_NOW = re.compile(r"[0-9]{1,12}\.[0-9]{9}\n")


@dataclass(frozen=True)
class ClockOffset:
    """Bounds on how far a clock is ahead of the timer. The timer's zero is arbitrary, so only differences count."""

    least_s: float
    most_s: float

    @property
    def width_s(self) -> float:
        return self.most_s - self.least_s


async def clock_offset(session: Session, node: str) -> ClockOffset:
    """The node reads its clock at some instant of the round trip, and nothing shows which."""
    timer = asyncio.get_running_loop().time
    asked_s = timer()
    answer = await session.run(node, "date", "+%s.%N")
    answered_s = timer()
    if not _NOW.fullmatch(answer.text()):
        raise answer.unreadable("it did not print the time in seconds and nanoseconds")
    now_s = float(answer.text())
    return ClockOffset(now_s - answered_s, now_s - asked_s)
