"""Runs one nccl-tests program on a set of nodes, pointed at exactly the planned rails."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from orchestrator.probes import counters, gpus, host, mpi, network, rdma
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.gpus import Gpu
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.spec.fabric import Node
from orchestrator.transport.requests import Command
from parsers import nccl_debug, nccl_tests, nvidia_smi
from parsers.errors import NotThisTool

# The log goes to standard error, where its lines cannot land in the middle of a row. The subsystems are named in
# case /etc/nccl.conf leaves out the one that shows the transport.
_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV", "NCCL_DEBUG_FILE": "/dev/stderr"}
_GID_INDEX = "NCCL_IB_GID_INDEX"
_FINDS_GID_FROM = (2, 21)
_OLD_NCCL = ("", "NCCL needs a GID index")
_SPEAKER = re.compile(r"(\S{1,255}):(\d{1,10}):\d{1,10} ")


@dataclass(frozen=True)
class Member:
    node: Node
    full_hostname: str
    gpus: Sequence[Gpu]
    env: dict[str, str]
    """The environment of the test, apart from its logging."""
    address: IPv4Address | None

    @property
    def hostname(self) -> str:
        """As NCCL prints it."""
        return self.full_hostname.partition(".")[0]


@dataclass(frozen=True)
class Run:
    members: Sequence[Member]
    answer: Answer
    log: nccl_tests.Log | None
    """None where nccl-tests printed nothing of its own."""
    said: dict[str, nccl_debug.Host]
    """What NCCL logged, by node."""
    wire_bytes: dict[str, int | None]
    """By port: the bytes that it sent and received, or None where it has no counter."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(member.node.name for member in self.members)


def program(collective: str) -> str:
    return f"{collective}_perf"


async def member(session: Session, node: Node, *, networked: bool) -> Member:
    fabric = session.fabric
    found, identity = await asyncio.gather(gpus.idle(session, node.name), host.identity(session, node.name))
    env = fabric.tools.env | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in found)}
    if not networked:
        return Member(node, identity.hostname, found, env | fabric.nccl_env, None)
    addresses = await asyncio.gather(*(network.address(session, port) for port in node.ports))
    # A leading = makes a list exact: without it, mlx5_1 also selects mlx5_10.
    env["NCCL_IB_HCA"] = "=" + ",".join(f"{port.device}:{port.number}" for port in node.ports)
    env["NCCL_SOCKET_IFNAME"] = f"={await rdma.netdev(session, node.ports[0])}"
    if fabric.roce.tos is not None:
        env["NCCL_IB_TC"] = str(fabric.roce.tos)
    if _OLD_NCCL in session.nodes.memory:
        env[_GID_INDEX] = str(await _gid_index(session, node, addresses))
    # On two nodes a tree all-reduce shows more than the network carries, and can hide a slow NIC.
    return Member(node, identity.hostname, found, env | fabric.nccl_env | {"NCCL_ALGO": "Ring"}, addresses[0])


async def _gid_index(session: Session, node: Node, addresses: Sequence[IPv4Address]) -> int:
    indexes = await asyncio.gather(*(rdma.gid_index(session, *own) for own in zip(node.ports, addresses, strict=True)))
    if len(set(indexes)) > 1:
        raise Obstacle(
            Problem(
                status="error",
                cause="gid-wrong-type",
                parts=(node.name,),
                summary=f"This NCCL takes one GID index for all rails, and {node.name} has them at {indexes}.",
                next="Install NCCL 2.21 or later, which finds each port's GID itself.",
            )
        )
    return indexes[0]


async def joined_by_nvlink(session: Session, member: Member) -> bool:
    """Whether each of the member's GPUs has NVLink to all the others."""
    node = member.node.name

    async def learn() -> bool:
        answer = await session.run(node, "nvidia-smi", "topo", "-m")
        topology = answer.parsed(nvidia_smi.parse_topology)
        if topology.error:
            raise answer.unreadable(topology.error)
        peers = [sum(path.startswith("NV") for path in gpu.paths.values()) for gpu in topology.gpus]
        return sum(count >= len(member.gpus) - 1 for count in peers) >= len(member.gpus)

    return await session.once(node, "nvlink", learn)


async def _first_rail(session: Session, members: Sequence[Member]) -> str:
    """How to name rail 0 to MPI. A subnet that other rails share would take them in too."""
    if not session.fabric.shared_subnet:
        return str(session.fabric.subnets[0])
    return ",".join(dict.fromkeys([await rdma.netdev(session, member.node.ports[0]) for member in members]))


async def run(
    session: Session, members: Sequence[Member], collective: str, options: Sequence[str], deadline_s: float
) -> Run:
    argv = (program(collective), *options, "-g")
    if len(members) == 1:
        node, env = members[0].node.name, members[0].env | _LOGGING
        words = await mpi.rank_command(session, node, (*argv, str(len(members[0].gpus))), env)
        return _read(members, await session.ask(node, Command(words, deadline_s), together=True), {})
    ports = [port for member in members for port in member.node.ports]
    ranks = [
        mpi.Ranks(m.node.name, m.address, len(m.gpus), (*argv, "1"), m.env | _LOGGING) for m in members if m.address
    ]
    before = await asyncio.gather(*(counters.read(session, port) for port in ports))
    answer = await mpi.launch(session, ranks, await _first_rail(session, members), deadline_s)
    after = await asyncio.gather(*(counters.read(session, port) for port in ports))
    moved = {port.name: _both_ways(*pair) for port, *pair in zip(ports, before, after, strict=True)}
    done = _read(members, answer, moved)
    if _GID_INDEX in members[0].env or _OLD_NCCL in session.nodes.memory or not _needs_gid_index(done):
        return done
    # An index can move, so it is only given to an NCCL that would take slot 0. Only a run shows NCCL's version.
    session.nodes.memory[_OLD_NCCL] = True
    members = await asyncio.gather(*(member(session, m.node, networked=True) for m in members))
    return await run(session, members, collective, options, deadline_s)


def _needs_gid_index(done: Run) -> bool:
    versions = [said.nccl_version for said in done.said.values() if said.nccl_version]
    return any(tuple(map(int, version.split(".")[:2])) < _FINDS_GID_FROM for version in versions)


def _read(members: Sequence[Member], answer: Answer, wire_bytes: dict[str, int | None]) -> Run:
    log = None
    with suppress(NotThisTool):
        log = nccl_tests.parse(answer.everything)
    return Run(members, answer, log, _said(members, answer.everything, log), wire_bytes)


def _said(members: Sequence[Member], text: str, log: nccl_tests.Log | None) -> dict[str, nccl_debug.Host]:
    """Nodes made from one image share a hostname, and are told apart by the processes in the list of ranks."""
    namesakes = Counter(member.hostname for member in members)
    owners = [member for member in members for _ in member.gpus]
    ranks = log.runs[0].devices if log and len(log.runs) == 1 else ()
    by_process: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for owner, rank in zip(owners, ranks, strict=False):
        by_process[rank.host, str(rank.pid)].append(owner)
    own_lines: dict[str, str] = defaultdict(str)
    for line in text.splitlines(keepends=True) if len(namesakes) < len(members) else ():
        if speaker := _SPEAKER.search(line):
            for owner in by_process[speaker[1], speaker[2]]:
                own_lines[owner.node.name] += line
    everyone = _hosts(text)
    found = {
        m.node.name: (_hosts(own_lines[m.node.name]) if namesakes[m.hostname] > 1 and ranks else everyone).get(
            m.hostname
        )
        for m in members
    }
    return {name: said for name, said in found.items() if said}


def _hosts(text: str) -> dict[str, nccl_debug.Host]:
    try:
        return nccl_debug.parse(text).hosts
    except NotThisTool:
        return {}


def _both_ways(before: counters.Counters, after: counters.Counters) -> int | None:
    sent, received = counters.bytes_moved(before, after, "sent"), counters.bytes_moved(before, after, "received")
    return None if sent is None or received is None else sent + received
