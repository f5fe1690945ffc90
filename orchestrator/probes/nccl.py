"""Runs one nccl-tests program on a set of nodes, pointed at exactly the planned rails."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from orchestrator.probes import counters, gpus, host, mpi, network, rdma
from orchestrator.probes.answers import Answer
from orchestrator.probes.gpus import Gpu
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Node
from orchestrator.transport.requests import Command

# The log goes to standard error, where its lines cannot land in the middle of a row.
_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "/dev/stderr"}


@dataclass(frozen=True)
class Member:
    node: Node
    full_hostname: str
    gpus: Sequence[Gpu]
    env: dict[str, str]
    """What a job needs to use this node as it was tested."""
    address: IPv4Address | None

    @property
    def hostname(self) -> str:
        """As NCCL prints it."""
        return self.full_hostname.partition(".")[0]


@dataclass(frozen=True)
class Run:
    answer: Answer
    wire_bytes: dict[str, int | None]
    """By port: the bytes that it sent and received, or None where it has no counter."""


def program(collective: str) -> str:
    return f"{collective}_perf"


async def member(session: Session, node: Node, *, networked: bool) -> Member:
    fabric = session.fabric
    found, identity = await asyncio.gather(gpus.idle(session, node.name), host.identity(session, node.name))
    env = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in found)}
    address = None
    if networked:
        address, *_ = await asyncio.gather(*(network.address(session, port) for port in node.ports))
        # A leading = makes a list exact: without it, mlx5_1 also selects mlx5_10. No GID index is set, since it can
        # move, and NCCL from 2.21 finds it.
        env["NCCL_IB_HCA"] = "=" + ",".join(f"{port.device}:{port.number}" for port in node.ports)
        env["NCCL_SOCKET_IFNAME"] = f"={await rdma.netdev(session, node.ports[0])}"
        if fabric.roce.tos is not None:
            env["NCCL_IB_TC"] = str(fabric.roce.tos)
    return Member(node, identity.hostname, found, env | fabric.nccl_env, address)


async def run(
    session: Session, members: Sequence[Member], collective: str, options: Sequence[str], deadline_s: float
) -> Run:
    tools = session.fabric.tools

    def argv(member: Member, gpus_per_process: int) -> tuple[str, ...]:
        # On two nodes a tree all-reduce shows more than the network carries, and can hide a slow NIC.
        honest = {"NCCL_ALGO": "Ring"} if len(members) > 1 else {}
        env = {**tools.env, **member.env, **honest, **_LOGGING}
        binary = session.program(program(collective))
        return (*tools.prefix, "env", *map("=".join, env.items()), binary, *options, "-g", str(gpus_per_process))

    if len(members) == 1:
        command = Command(argv(members[0], len(members[0].gpus)), deadline_s)
        return Run(await session.ask(members[0].node.name, command, together=True), {})
    ports = [port for member in members for port in member.node.ports]
    ranks = [mpi.Ranks(m.node.name, m.address, len(m.gpus), argv(m, 1)) for m in members if m.address]
    before = await asyncio.gather(*(counters.read(session, port) for port in ports))
    answer = await mpi.launch(session, ranks, session.fabric.subnets[0], deadline_s)
    after = await asyncio.gather(*(counters.read(session, port) for port in ports))
    return Run(answer, {port.name: _both_ways(*pair) for port, *pair in zip(ports, before, after, strict=True)})


def _both_ways(before: counters.Counters, after: counters.Counters) -> int | None:
    sent, received = counters.bytes_moved(before, after, "sent"), counters.bytes_moved(before, after, "received")
    return None if sent is None or received is None else sent + received
