"""Runs one nccl-tests program on a set of nodes, pointed at exactly the planned rails."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.probes import endpoints, gpus, host, image, mpi, rdma
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.gpus import ComputeGpu
from orchestrator.probes.nodes import RunState, Session, cached
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.record.run import fit_for_a_job
from orchestrator.spec.fabric import Infiniband, Medium
from orchestrator.topology import ip
from orchestrator.topology.model import Node, Port
from parsers import nccl_debug, nccl_tests
from parsers.text import NotThisTool

# The log goes to standard error, where its lines cannot land in the middle of a row. The subsystems are named in
# case /etc/nccl.conf leaves out the one that shows the transport.
_QUIET = {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": "/dev/stderr"}
_LOGGING = _QUIET | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV"}
_TUNING = _LOGGING | {"NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,TUNING"}
_GID_INDEX, _MULTI_NODE_NVLINK = "NCCL_IB_GID_INDEX", "NCCL_MNNVL_ENABLE"
# For a node whose ports lead to different peers, as NVIDIA's playbook for three Sparks sets them.
_SUBNET_AWARE = {"NCCL_IB_SUBNET_AWARE_ROUTING": "1", "NCCL_IB_MERGE_NICS": "0", "NCCL_NET_PLUGIN": "none"}
_CONTAINER_START_S = 120
_FINDS_GID_FROM = (2, 21)
_REQUIRED = RunState(set[str])
"""The variables that the NCCL on these nodes has turned out to need."""
_SPEAKER = re.compile(r"(\S{1,255}):(\d{1,10}):\d{1,10} ")
# In words of four bytes. On RoCE they count only RDMA, so TCP over the same port does not move them.
_RDMA_COUNTERS = ("port_xmit_data", "port_rcv_data")


@dataclass(frozen=True)
class NcclMember:
    node: Node
    full_hostname: str
    gpus: Sequence[ComputeGpu]
    env: dict[str, str]
    """The environment of the test, apart from its logging."""

    @property
    def hostname(self) -> str:
        """As NCCL prints it."""
        return self.full_hostname.partition(".")[0]

    @property
    def job_env(self) -> dict[str, str]:
        """What a real job should be given."""
        return {name: value for name, value in self.env.items() if fit_for_a_job(name)}


@dataclass(frozen=True)
class NcclLaunch:
    members: Sequence[NcclMember]
    over: Medium
    collective: str
    options: Sequence[str]
    deadline_s: float
    logged: Collection[str]
    """The nodes that log how they connect. The others only warn."""
    own_choice: bool = False
    """NCCL picks the algorithm and the media, and the first node logs what it picked."""

    def env(self, member: NcclMember) -> dict[str, str]:
        if self.own_choice and member is self.members[0]:
            return member.env | _TUNING
        return member.env | (_LOGGING if member.node.name in self.logged else _QUIET)


@dataclass(frozen=True)
class NcclRun:
    launch: NcclLaunch
    answer: Answer
    log: nccl_tests.NcclTestsLog | None
    """None where nccl-tests printed nothing of its own."""
    said: dict[str, nccl_debug.HostLog]
    """What NCCL logged, by node."""
    rdma_bytes: dict[Port, int]
    """What each port sent and received. One that has no counter is absent."""

    @property
    def members(self) -> Sequence[NcclMember]:
        return self.launch.members

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(member.node.name for member in self.members)

    @property
    def tool(self) -> str:
        return program(self.launch.collective)

    @property
    def versions(self) -> dict[str, str]:
        """Of NCCL, by node. The table gives that of the first rank."""
        first = self.log.runs[0].nccl_version if self.log and len(self.log.runs) == 1 else None
        logged = {name: said.nccl_version for name, said in self.said.items() if said.nccl_version}
        return ({self.nodes[0]: first} if first else {}) | logged

    def unreadable(self, why: str) -> Obstacle:
        return job_wide(self.answer.unreadable(why, self.tool), self.nodes)


def job_wide(obstacle: Obstacle, nodes: Sequence[str]) -> Obstacle:
    """An obstacle in a launcher's answer, which may be the doing of any node of the job."""
    return Obstacle(obstacle.problem.model_copy(update={"parts": tuple(nodes), "undecided": len(nodes) > 1}))


def program(collective: str) -> str:
    return f"{collective}_perf"


@cached
async def _hostname(session: Session, node: str) -> str:
    return (await host.identity(session, node)).hostname


async def member(session: Session, node: Node, over: Medium, *, own_choice: bool = False) -> NcclMember:
    fabric = session.fabric
    found, name = await gpus.idle(session, node.name), await _hostname(session, node.name)
    env = fabric.tools.env | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in found)}
    if over == "node":
        return NcclMember(node, name, found, env | fabric.nccl_env)
    env |= await _network_env(session, node) | fabric.nccl_env
    if own_choice and over == "rails":
        # In-network SHARP is off unless it is asked for. Where the fabric has none, NCCL carries on without.
        return NcclMember(node, name, found, ({"NCCL_COLLNET_ENABLE": "1"} if fabric.infiniband else {}) | env)
    if fabric.gpus.nvlink_nodes > 1:
        # Given the choice NCCL takes NVLink, and the NICs go untested.
        env[_MULTI_NODE_NVLINK] = "1" if over == "nvlink" else "0"
    # On two nodes a tree all-reduce shows more than the network carries, and can hide a slow NIC.
    return NcclMember(node, name, found, env | ({"NCCL_ALGO": "Ring"} if over == "rails" else {}))


def _first_port_index(node: Node) -> int:
    """A job's node may have been given only some of its ports."""
    return node.ports[0].index if node.ports else 0


async def _network_env(session: Session, node: Node) -> dict[str, str]:
    fabric = session.fabric
    env = {"NCCL_SOCKET_IFNAME": f"={await mpi.interface(session, node.name, _first_port_index(node))}"}
    if node.ports:
        # A leading = makes a list exact: without it, mlx5_1 also selects mlx5_10.
        env["NCCL_IB_HCA"] = "=" + ",".join(f"{port.device}:{port.number}" for port in node.ports)
    if fabric.service_level:
        env["NCCL_IB_SL"] = str(fabric.service_level)
    if fabric.infiniband:
        if fabric.infiniband.pkey != Infiniband().pkey:
            env["NCCL_IB_PKEY"] = await _one_index(session, node)
        return env
    subnets = [subnet for own in fabric.cables or (fabric,) for subnet in own.subnets if subnet]
    if fabric.topology.meshed and len({port.rail for port in node.ports}) > 1:
        env |= _SUBNET_AWARE
        if fabric.ip_version == 4:
            # NCCL compares addresses by one prefix length, whatever the interfaces' own. For IPv6 that is always 64.
            env["NCCL_IB_SUBNET_PREFIX_LEN"] = str(max(subnet.prefixlen for subnet in subnets))
    if fabric.ip_version == 6:
        env["NCCL_IB_ADDR_FAMILY"] = "AF_INET6"
    if fabric.ip_version == 6 or fabric.vlans:
        # It takes a port's first GID of the family, which may be another VLAN's, or from a router's advertisement.
        env["NCCL_IB_ADDR_RANGE"] = str(ip.covering(subnets))
    if fabric.roce.tos is not None:
        env["NCCL_IB_TC"] = str(fabric.roce.tos)
    if _GID_INDEX in _REQUIRED.of(session.nodes):
        env[_GID_INDEX] = await _one_index(session, node)
    return env


async def _one_index(session: Session, node: Node) -> str:
    """Of the design's partition on InfiniBand, and otherwise of the GID. NCCL takes one for all rails."""
    indexes = []
    for endpoint in (await endpoints.of_node(session, node.name, node.ports)).values():
        if isinstance(endpoint, Obstacle):
            raise endpoint
        indexes.append(endpoint.pkey_index if session.fabric.infiniband else endpoint.gid_index)
    if len(set(indexes)) == 1:
        return str(indexes[0])
    cause, what, remedy = (
        causes.GID_WRONG_TYPE,
        "GID",
        "Install NCCL 2.21 or later, which finds each port's GID itself.",
    )
    if session.fabric.infiniband:
        cause, what, remedy = causes.IB_SM_OR_PKEY, "partition", "Give all of this node's ports the same partitions."
    summary = f"This NCCL takes one {what} index for all rails, and {node.name} has them at {indexes}."
    raise Obstacle(fault(cause, (node.name,), summary, remedy, "error"))


@cached
async def _mpi_build(session: Session, node: str, tool: str) -> str:
    """NVIDIA's images have each program twice, and only the one that ends in _mpi can join other nodes."""
    tools, other = session.fabric.tools, f"{tool}_mpi"
    if tool in tools.paths:
        return tool
    if contained := await image.holding(session, node, tool):
        return other if other in contained.programs else tool
    if tools.prefix:
        command = await mpi.alone(session, node, (other, "--help"), tools.env, _CONTAINER_START_S)
        return other if (await session.ask(node, command)).output.ok else tool
    found = await host.locate(session, node, tool, other)
    return other if tool in found and found.get(other) == f"{found[tool]}_mpi" else tool


async def run(session: Session, launch: NcclLaunch) -> NcclRun:
    members, tool, options = launch.members, program(launch.collective), (*launch.options, "-g")
    if launch.over == "node":
        node, env = members[0].node.name, launch.env(members[0])
        command = await mpi.alone(session, node, (tool, *options, str(len(members[0].gpus))), env, launch.deadline_s)
        return _read(launch, await session.ask(node, command, together=True), {})
    builds = await asyncio.gather(*(_mpi_build(session, m.node.name, tool) for m in members))
    ranks = [
        mpi.Ranks(
            m.node.name,
            len(m.gpus),
            (build, *options, "1"),
            launch.env(m),
            _first_port_index(m.node),
        )
        for m, build in zip(members, builds, strict=True)
    ]
    before = await _rdma_bytes(session, members)
    answer = await mpi.launch(session, ranks, launch.deadline_s)
    after = await _rdma_bytes(session, members)
    done = _read(launch, answer, {port: after[port] - count for port, count in before.items() if port in after})
    if (
        session.fabric.infiniband
        or launch.over != "rails"
        or _GID_INDEX in members[0].env
        or not _needs_gid_index(done)
    ):
        return done
    # An index can move, so it is only given to an NCCL that would take slot 0. Only a run shows NCCL's version.
    _REQUIRED.of(session.nodes).add(_GID_INDEX)
    members = await asyncio.gather(
        *(member(session, m.node, launch.over, own_choice=launch.own_choice) for m in members)
    )
    return await run(session, replace(launch, members=members))


async def _rdma_bytes(session: Session, members: Sequence[NcclMember]) -> dict[Port, int]:
    async def of_node(node: Node) -> dict[Port, int]:
        paths = {port: [f"{rdma.port_dir(port)}/counters/{name}" for name in _RDMA_COUNTERS] for port in node.ports}
        found = await host.read(session, node.name, *(path for own in paths.values() for path in own)) if paths else {}
        counts = {port: [found.get(path, "") for path in own] for port, own in paths.items()}
        return {port: 4 * sum(map(int, own)) for port, own in counts.items() if all(map(str.isdecimal, own))}

    return {
        port: count for own in await asyncio.gather(*(of_node(m.node) for m in members)) for port, count in own.items()
    }


def _needs_gid_index(done: NcclRun) -> bool:
    return any(tuple(map(int, version.split(".")[:2])) < _FINDS_GID_FROM for version in done.versions.values())


def _read(launch: NcclLaunch, answer: Answer, rdma_bytes: dict[Port, int]) -> NcclRun:
    log, errors = None, (line for line in answer.output.stderr.splitlines(keepends=True) if " NCCL INFO " not in line)
    with suppress(NotThisTool):
        log = nccl_tests.parse(
            f"{answer.output.stdout}\n{complaints}" if (complaints := "".join(errors)) else answer.output.stdout
        )
    own_lines = "".join(line for line in answer.combined.splitlines(keepends=True) if "NCCL " in line)
    return NcclRun(launch, answer, log, _said(launch.members, own_lines, log), rdma_bytes)


def _said(
    members: Sequence[NcclMember], text: str, log: nccl_tests.NcclTestsLog | None
) -> dict[str, nccl_debug.HostLog]:
    """Nodes made from one image share a hostname, and are told apart by the processes in the list of ranks."""
    namesakes = Counter(member.hostname for member in members)
    owners = [member for member in members for _ in member.gpus]
    ranks = log.runs[0].devices if log and len(log.runs) == 1 else ()
    by_process: dict[tuple[str, str], list[NcclMember]] = defaultdict(list)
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


def _hosts(text: str) -> dict[str, nccl_debug.HostLog]:
    try:
        return nccl_debug.parse(text).hosts
    except NotThisTool:
        return {}
