"""nccl-tests: its ranks, how NCCL connects them, how fast they go, and the table that it prints."""

import asyncio
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from ipaddress import ip_network
from itertools import pairwise
from typing import NoReturn

from orchestrator.lists import grouped
from orchestrator.sim.hosts import Host, SimGpu
from orchestrator.sim.ports import Gid, Interface, RailPort
from orchestrator.sim.process import Exit, Process, forever, has_gpus, installed
from orchestrator.sim.switches import crossing_gbps
from orchestrator.sim.tools import cuda
from orchestrator.sim.tools.cuda import peer_copy_gbytes_s, visible_gpus, working
from orchestrator.sim.tools.mpi import Start, parallel
from orchestrator.sim.traffic import FlowEnd, RdmaFlow
from orchestrator.topology.ip import Subnet

CUDA_FAILED, NCCL_FAILED = 2, 3
SYSTEM_ERROR = "unhandled system error (run with NCCL_DEBUG=INFO for details)"
REMOTE_ERROR = "remote process exited or there was a network error"
INVALID_USAGE = "invalid usage (run with NCCL_DEBUG=WARN for details)"


@dataclass(eq=False)
class Rank:
    """One GPU of a job. `console` is the process whose output the control host sees."""

    console: Process
    host: Host
    env: Mapping[str, str]
    pid: int
    ordinal: int
    gpu: SimGpu
    number: int = 0

    @property
    def hostname(self) -> str:
        return self.host.name.partition(".")[0]

    @property
    def version(self) -> int:
        major, minor, patch = self.host.software.nccl_version
        return major * 10000 + minor * 100 + patch

    @property
    def verbose(self) -> bool:
        return self.env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")

    def _log(self, text: str) -> None:
        line = f"{self.hostname}:{self.pid}:{self.pid} [{self.ordinal}] {text}"
        file = self.env.get("NCCL_DEBUG_FILE", "/dev/stdout")
        if file == "/dev/stdout":
            self.console.say(line)
        elif file == "/dev/stderr":
            self.console.warn(line)

    def info(self, text: str) -> None:
        if self.verbose:
            self._log(f"NCCL INFO {text}")

    def _end(self, what: str, status: int) -> NoReturn:
        trace = f" .. {self.hostname} pid {self.pid}: Test failure common.cu:1100"
        self.console.quit(f"{self.hostname}: Test {what}", trace, status=status)

    def fail(self, place: str, warning: str, error: str) -> NoReturn:
        if self.verbose or self.env.get("NCCL_DEBUG", "").upper() == "WARN":
            self._log(f"{place} NCCL WARN {warning}")
        self._end(f"NCCL failure common.cu:401 '{error} / '", NCCL_FAILED)

    def fail_in_cuda(self, error: str) -> NoReturn:
        self._end(f"CUDA failure common.cu:1252 '{error}'", CUDA_FAILED)


@dataclass(eq=False)
class RankGroup:
    """A node's part in a job."""

    host: Host
    ranks: list[Rank]

    @property
    def first(self) -> Rank:
        return self.ranks[0]


PINNED_BYTES = 64 << 20
"""What NCCL has to lock in host memory."""


@dataclass(frozen=True)
class Paths:
    """From each node to the next: a flow per port in use, a pair of TCP interfaces, or nothing over NVLink."""

    flows: list[list[RdmaFlow]]
    sockets: list[tuple[Interface, Interface]]


def selects(setting: str, name: str, port: int | None = None) -> bool:
    """NCCL's lists match by prefix, unless they start with `=`. A `^` before that excludes."""
    exclude, exact = setting.startswith("^"), setting.removeprefix("^").startswith("=")
    entries = [entry.split(":") for entry in setting.removeprefix("^").removeprefix("=").split(",") if entry]
    listed = any(
        (name == prefix if exact else name.startswith(prefix)) and (port is None or rest[:1] in ([], [""], [str(port)]))
        for prefix, *rest in entries
    )
    return not entries or listed != exclude


def _gid(rank: Rank, port: RailPort) -> Gid | None:
    """ncclIbGetGidIndex. Slot 0 is link-local RoCE v1, and is what it takes before 2.21 or where none suits."""
    if (pinned := rank.env.get("NCCL_IB_GID_INDEX", "")).isdecimal():
        return port.gids.get(int(pinned))
    version = 6 if rank.env.get("NCCL_IB_ADDR_FAMILY") == "AF_INET6" else 4
    block = _block(rank.env.get("NCCL_IB_ADDR_RANGE", ""))
    for gid in port.gids.values() if rank.version >= 22100 else ():
        within = not block or block.version != version or gid.address in block
        if gid.version == 2 and gid.address.version == version and within and not gid.value.is_link_local:
            return gid
    return port.gids.get(0)


@cache
def _block(text: str) -> Subnet | None:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        return None


def _bootstrap_interface(member: RankGroup) -> Interface:
    setting = member.first.env.get("NCCL_SOCKET_IFNAME") or "^docker"
    usable = (each for each in member.host.interfaces.values() if each.admin_up and each.addresses)
    chosen = next((each for each in usable if selects(setting, each.ip_name)), None)
    return chosen or member.first.fail("bootstrap.cc:109", "Bootstrap : no socket interface found", INVALID_USAGE)


def _devices(member: RankGroup) -> list[RailPort]:
    env = member.first.env
    if not member.host.software.nccl_verbs or env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET") == "Socket":
        return []
    ports = (port for port in member.host.ports if port.active and not port.hidden_from_nccl)
    return [port for port in ports if selects(env.get("NCCL_IB_HCA", ""), port.device, port.number)]


def _uses_data_direct(rank: Rank) -> bool:
    software = rank.host.software
    possible = rank.host.machine.data_direct and software.dmabuf and software.nccl_data_direct and rank.version >= 22703
    return possible and rank.env.get("NCCL_IB_DATA_DIRECT") != "0"


def _listing(rank: Rank, ports: list[RailPort]) -> list[tuple[str, RailPort]]:
    """NCCL's devices, in its order. Data Direct is a device of its own, which from 2.27.6 hides the plain one."""
    suffixes = [""]
    if _uses_data_direct(rank):
        both = rank.version < 22706 or rank.env.get("NCCL_IB_DATA_DIRECT") == "2"
        suffixes = ["", "_dma"] if both else ["_dma"]
    return [(port.device + suffix, port) for port in ports for suffix in suffixes]


def _announce(rank: Rank, interface: Interface, ports: list[RailPort], network: str) -> None:
    socket = f"{interface.ip_name}:{interface.addresses[0].ip}<0>"
    rank.info(f"Bootstrap: Using {socket}")
    rank.info("NCCL version {}.{}.{}+cuda13.0".format(*rank.host.software.nccl_version))
    if ports:
        for port in ports if _uses_data_direct(rank) else ():
            prefix, gap = "NET/IB: " * (rank.version >= 22706), " " if rank.version >= 22800 else ":"
            rank.info(f"{prefix}Data Direct DMA Interface is detected for device{gap}{port.device}")
        layer = "IB" if ports[0].infiniband else "RoCE"
        listed = " ".join(f"[{n}]{name}:{port.number}/{layer}" for n, (name, port) in enumerate(_listing(rank, ports)))
        rank.info(f"NET/IB : Using {listed} [RO]; OOB {socket}")
    else:
        rank.info("NET/IB : No device found.")
    if network == "Socket":
        rank.info(f"NET/Socket : Using [0]{socket}")
    rank.info(f"Using network {network}")


async def connect(members: list[RankGroup]) -> Paths:
    interfaces = {member: _bootstrap_interface(member) for member in members}
    devices = {member: _devices(member) for member in members}
    indexes = set.intersection(*({port.design.index for port in ports} for ports in devices.values()))
    meshed = members[0].first.console.world.fabric.topology.meshed and all(devices.values())
    for member in members:
        for rank in member.ranks if member.first.verbose else ():
            _announce(rank, interfaces[member], devices[member], "IB" if indexes or meshed else "Socket")
        if not devices[member] and member.first.env.get("NCCL_NET") == "IB":
            member.first.fail("plugin/net.cc:320", "Failed to initialize any NET plugin", INVALID_USAGE)
    hops = list(zip(members, [*members[1:], members[0]], strict=True)) if len(members) > 1 else []
    for sender, receiver in hops:
        await _bootstrap(sender.first, receiver.first, interfaces[receiver])
    cliques = _cliques(members)
    _log_shape(members, multi_node_nvlink=bool(cliques))
    hops = [(sender, receiver) for sender, receiver in hops if not cliques or cliques[sender] != cliques[receiver]]
    if meshed:
        return Paths([_by_number(one, other, devices[one], devices[other]) for one, other in hops], [])
    if not indexes:
        for sender, receiver in hops:
            _log_channel(0, sender.ranks[-1], receiver.first, "NET/Socket/0", "NET/Socket/0")
        return Paths([], [(interfaces[sender], interfaces[receiver]) for sender, receiver in hops])
    near = {member: _near(member) for member in members} if hops else {}
    used = [index for index in sorted(indexes) if all(index in own for own in near.values())] or [min(indexes)]
    ends = {member: [own.get(port_index, member.first) for port_index in used] for member, own in near.items()}
    return Paths(
        [
            [
                _flow(rank, peer, rank.host.ports[index], peer.host.ports[index], devices[sender], devices[receiver])
                for index, rank, peer in zip(used, ends[sender], ends[receiver], strict=True)
            ]
            for sender, receiver in hops
        ],
        [],
    )


def _by_number(sender: RankGroup, receiver: RankGroup, own: list[RailPort], theirs: list[RailPort]) -> list[RdmaFlow]:
    """A channel starts from the device of the same number on both nodes. The sender may change its own to suit the
    receiver's, and then the receiver to suit the sender's (src/transport/net_ib/connect.cc).
    """
    ordered = (sorted(ports, key=lambda port: (port.function.address, port.function_number)) for ports in (own, theirs))
    rank, peer, pairs = sender.first, receiver.first, dict[tuple[RailPort, RailPort], None]()
    for usual, listening in zip(*ordered, strict=False):
        out = _in_subnet_of(rank, listening, usual, own)
        pairs[out, _in_subnet_of(peer, out, listening, theirs)] = None
    for out, back in pairs:
        # The kernel resolves the peer's MAC when a queue pair is connected, before any RDMA packet is sent.
        if out.addresses and back.configured and not rank.console.world.network.deliver(out, back.configured[0].ip):
            error_text = f"Call to ibv_modify_qp failed with 110 Connection timed out, on dev {out.device}:{out.number}"
            rank.fail("misc/ibvwrap.cc:279", error_text, SYSTEM_ERROR)
    near, far = _near(sender), _near(receiver)
    return [
        _flow(near.get(out.design.index, rank), far.get(back.design.index, peer), out, back, own, theirs)
        for out, back in pairs
    ]


def _in_subnet_of(rank: Rank, remote: RailPort, usual: RailPort, ports: list[RailPort]) -> RailPort:
    """ncclIbFindDevBySubnet. A card's ports are merged into one device unless that is off, and all have to match."""
    if rank.version < 23007 or not _setting(rank, "NCCL_IB_SUBNET_AWARE_ROUTING"):
        return usual
    host_bits, merged = (
        32 - (_setting(rank, "NCCL_IB_SUBNET_PREFIX_LEN") or 24),
        rank.env.get("NCCL_IB_MERGE_NICS") != "0",
    )

    def subnet(port: RailPort) -> int | None:
        return next((int(own) >> (host_bits if own.version == 4 else 64) for own in port.configured), None)

    def matches(port: RailPort) -> bool:
        device = [each for each in ports if each is port or (merged and each.function is port.function)]
        return all(subnet(each) == subnet(remote) for each in device)

    return next(filter(matches, (usual, *ports)), usual)


def _cliques(members: list[RankGroup]) -> dict[RankGroup, object]:
    """Each node's NVLink partition, if NCCL is to use NVLink between nodes. One node without any turns that off."""
    world = members[0].first.console.world
    cliques: dict[RankGroup, object] = {member: cuda.partition(world, member.host) for member in members}
    if not all(cliques.values()) or any(member.first.env.get("NCCL_MNNVL_ENABLE") == "0" for member in members):
        return {}
    # Within one node NCCL does not look for it, unless told to.
    for member in members if len(members) > 1 else ():
        if not cuda.shares_memory(member.host):
            size = sum(len(other.ranks) for other in members if cliques[other] == cliques[member])
            warning = f"MNNVL (cliqueSize {size}) is available but not working on this system."
            member.first.fail("mnnvl.cc:74", warning, SYSTEM_ERROR)
    return cliques if len(members) > 1 else {}


async def _bootstrap(rank: Rank, peer: Rank, interface: Interface) -> None:
    address = interface.addresses[0].ip
    if rank.console.world.network.connect(rank.host, address) is not peer.host:
        rank.info(f"socketPollConnect: connect to {address}<50321> returned No route to host, retrying (1/34)")
        await forever()
    if rank.version != peer.version:
        versions = f"rank {peer.number} version {peer.version} rank {rank.number} version {rank.version}"
        rank.fail("init.cc:905", f"Mismatched NCCL version detected : {versions}", INVALID_USAGE)


def _log_shape(members: list[RankGroup], *, multi_node_nvlink: bool) -> None:
    total = sum(len(member.ranks) for member in members)
    for member in members:
        for local, rank in enumerate(member.ranks if member.first.verbose else ()):
            comm = f"comm {0x55D0C0000000 + rank.pid * 16:#x} rank {rank.number}"
            shape = f"nRanks {total} nNodes {len(members)} localRanks {len(member.ranks)} localRank {local}"
            rank.info(f"{comm} {shape} MNNVL {multi_node_nvlink:d}")
            for peer in member.ranks[local + 1 : local + 2]:
                rank.info(f"Channel 00/0 : {_link(rank, peer)} via P2P/CUMEM")
            rank.info(f"ncclCommInitRankConfig {comm} nranks {total} cudaDev {rank.ordinal} - Init COMPLETE")


def _link(sender: Rank, receiver: Rank) -> str:
    return f"{sender.number}[{sender.ordinal}] -> {receiver.number}[{receiver.ordinal}]"


def _log_channel(channel: int, sender: Rank, receiver: Rank, out: str, back: str) -> None:
    sender.info(f"Channel {channel:02}/0 : {_link(sender, receiver)} [send] via {out}")
    receiver.info(f"Channel {channel:02}/0 : {_link(sender, receiver)} [receive] via {back}")


def _near(member: RankGroup) -> dict[int, Rank]:
    """By port index, a rank whose GPU that NIC belongs to. NCCL leaves the NICs of other GPUs alone."""
    ranks = {rank.gpu if rank.gpu.compute else None: rank for rank in reversed(member.ranks)}
    found = {port.design.index: ranks.get(port.gpu) or ranks.get(None) for port in member.host.ports}
    return {port_index: rank for port_index, rank in found.items() if rank}


def _register(rank: Rank, port: RailPort) -> FlowEnd:
    software = rank.host.software
    if software.memlock_bytes and software.memlock_bytes < PINNED_BYTES and not rank.console.root:
        error_text = "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
        rank.fail("misc/ibvwrap.cc:160", error_text, SYSTEM_ERROR)
    exports = rank.gpu.compute and "GeForce" not in rank.gpu.name
    if rank.host.machine.unified_memory or not (exports and (software.peermem or software.dmabuf)):
        rank.info(f"NET/IB : GPU Direct RDMA Disabled for HCA {port.design.index} '{port.device}'")
        return FlowEnd(port)
    if _uses_data_direct(rank) and rank.host.iommu_groups_split:
        error_text = "Call to mlx5dv_reg_dmabuf_mr failed with error Unknown error 524"
        rank.fail("misc/mlx5dvwrap.cc:66", error_text, SYSTEM_ERROR)
    return FlowEnd(port, rank.gpu, _uses_data_direct(rank))


def _via(rank: Rank, end: FlowEnd, ports: list[RailPort]) -> str:
    device = max(number for number, (_, port) in enumerate(_listing(rank, ports)) if port is end.port)
    return f"NET/IB/{device}" + "/GDRDMA" * bool(end.gpu) + "(PCI)" * end.data_direct


def _setting(rank: Rank, name: str) -> int:
    text = rank.env.get(name, "")
    return int(text) if text.isdecimal() else 0


def _flow(
    rank: Rank, peer: Rank, out: RailPort, back: RailPort, own: list[RailPort], theirs: list[RailPort]
) -> RdmaFlow:
    source, sink = _register(rank, out), _register(peer, back)
    if rank.verbose or peer.verbose:
        _log_channel(out.design.index, rank, peer, _via(rank, source, own), _via(peer, sink, theirs))
    roce = () if out.infiniband else ((rank, out), (peer, back))
    for end, port in roce:
        if not (port.addresses and _gid(end, port)):
            error_text = f"Call to ibv_modify_qp failed with 61 No data available, on dev {port.device}:{port.number}"
            end.fail("misc/ibvwrap.cc:279", error_text, SYSTEM_ERROR)
    pkeys = _setting(rank, "NCCL_IB_PKEY"), _setting(peer, "NCCL_IB_PKEY")
    # Unlike perftest, NCCL does not settle on the smaller of two MTUs.
    fits = out.rdma_mtu == back.rdma_mtu == rank.console.world.network.rdma_mtu(out, back, pkeys)
    gids = ((_gid(end, port), port) for end, port in roce)
    if not (fits and all(gid and gid.version == 2 and gid.address == port.configured[0].ip for gid, port in gids)):
        out.counts["retries_exceeded"] += 1
        target = (back.addresses or peer.host.management.addresses)[0].ip
        completion = f"peer {target}<50321> with status=12 opcode=0 len=0 vendor err 129 (Send) hca {out.device}"
        rank.fail("transport/net_ib.cc:2458", f"NET/IB: Got completion from {completion}", REMOTE_ERROR)
    queue_pairs = _setting(rank, "NCCL_IB_QPS_PER_CONNECTION") or 1
    tos, level = _setting(rank, "NCCL_IB_TC") & 0xFF, _setting(rank, "NCCL_IB_SL")
    return RdmaFlow(source, sink, out.rdma_mtu, tos, queue_pairs=queue_pairs, service_level=level)


PAYLOAD_SHARE = 0.98
STAGED_SHARE = 0.4
"""What is left when the data is copied through host memory on its way."""
SOCKET_GBPS = 20.0
PCIE_RING_SHARE = 0.85
LOCAL_COPY_GBYTES_S = 1400.0
RING_STEP_US = 3.4
"""What NCCL's tuner allows for one (src/graph/tuning.cc)."""

# The figures below are fitted to the logs of xxrjun/nccl-tests-cluster (H100), togethercomputer/together-nccl-tests
# (B200) and oracle-quickstart/oci-gpu-quickstarts (GB300).
NVLINK_4_SHARES, NVLINK_5_SHARES = (0.92, 0.70), (0.86, 0.615)
"""Of a copy between two GPUs: the busbw of a ring, and the algbw of NVLink SHARP."""
NVLINK_4_GBYTES_S = 450
UNTUNED_RING_LOSS = 0.21
"""What a very long ring over 400G rails loses with one queue pair to a connection. On four nodes it loses nothing."""
TUNED_RING_EFFICIENCY = 0.99
EXCHANGE_EFFICIENCY = 0.94
"""Of all-to-all on more than two nodes that have several GPUs. Two fill their rails."""
BETWEEN_RACKS_EFFICIENCY = 0.475
NVLS_TREE_SHARE, NVLS_TREE_RACKS_SHARE = 0.977, 0.793
"""Of an all-reduce inside one NVLink domain. Two H100 nodes give 470 of 481 GB/s (NVIDIA/nccl-tests issue 309), and two
GB300 racks 738 of 930."""
PEER_GBYTES_S = {1: 15.3, 2: 25.2, 4: 44.0}
"""What so many channels carry to one peer across the network. More fill any rail."""


@dataclass(frozen=True)
class Collective:
    bus_factor: Callable[[int], float]
    """busbw over algbw, for a number of ranks."""
    efficiency: float
    """Of the wire's payload rate. Calibrated on two Stations; all_gather has no figure, and borrows all_reduce's."""
    reduction: str = "none"
    root: int = -1
    split: bool = False
    """The size is divided among the ranks."""
    checks_in_place: bool = True


COLLECTIVES = {
    "all_reduce_perf": Collective(lambda n: 2 * (n - 1) / n, 0.94, "sum"),
    "all_gather_perf": Collective(lambda n: (n - 1) / n, 0.94, split=True),
    "broadcast_perf": Collective(lambda n: 1, 1.0, root=0),
    "sendrecv_perf": Collective(lambda n: 1, 1.0, "sum", checks_in_place=False),
    "alltoall_perf": Collective(lambda n: (n - 1) / n, 0.818, split=True, checks_in_place=False),
}


@dataclass(frozen=True)
class CollectiveRate:
    algbw_gbytes_s: float
    """For very large sizes."""
    latency_us: float
    wire_share: float
    """The bytes that each node sends to the network for one byte of size."""
    algorithm: str = "RING"


def _node_gbytes_s(paths: Paths) -> float:
    """What the slowest node sends. NCCL deals its data evenly, so the slowest rail paces the others."""
    if paths.sockets:
        return min(SOCKET_GBPS, *(0.94 * end.speed_gbps for ends in paths.sockets for end in ends)) / 8
    flows = [flow for hop in paths.flows for flow in hop]
    staged = 1 if flows[0].source.port.host.machine.unified_memory else STAGED_SHARE
    slowest_gbps = min(flow.rate_gbps * (1 if flow.source.gpu and flow.sink.gpu else staged) for flow in flows)
    return len(paths.flows[0]) * slowest_gbps / 8


def _exchange_gbytes_s(paths: Paths) -> float:
    """What the uplinks let a node send to all the others at once. A ring leaves each leaf only once."""
    nodes, limits_gbps = len(paths.flows), [math.inf]
    for ring in zip(*paths.flows, strict=True):
        for switch, inside in Counter(flow.source.port.switch for flow in ring).items():
            if switch and inside < nodes:
                # The leaf's rails have its uplinks between them.
                rails = len({port.rail for port in switch.design.ports}) * len(ring[0].source.port.halves)
                limits_gbps.append(crossing_gbps(switch) / rails / inside * (nodes - 1) / (nodes - inside))
    return len(paths.flows[0]) * PAYLOAD_SHARE * min(limits_gbps) / 8


def _over_nvlink(member: RankGroup) -> bool:
    return bool(cuda.copy_gbytes_s(member.host, member.first.gpu))


def _inside_gbytes_s(members: list[RankGroup]) -> float:
    rates = [
        peer_copy_gbytes_s(member.host, one.gpu, other.gpu)
        for member in members
        for one, other in pairwise(member.ranks)
    ]
    return min(rates, default=math.inf) * (1 if _over_nvlink(members[0]) else PCIE_RING_SHARE)


def _peer_gbytes_s(members: list[RankGroup], paths: Paths) -> float:
    """ncclTopoComputeP2pChannels in src/graph/paths.cc halves a peer's channels until all peers fit in one round."""
    ranks, member = sum(len(member.ranks) for member in members), members[0]
    channels = 16 if len(member.ranks) == len(member.host.compute_gpus) else 4
    rails_gbytes_s = sum(flow.source.port.speed_gbps for flow in paths.flows[0]) / 8
    per_peer = 2 ** math.ceil(math.log2(max(1, rails_gbytes_s / 14)))
    while per_peer > 1 and per_peer * math.ceil(ranks / 8) > channels:
        per_peer //= 2
    return PEER_GBYTES_S.get(per_peer, math.inf)


def _network_efficiency(program: str, members: list[RankGroup], paths: Paths) -> float:
    member, efficiency = members[0], COLLECTIVES[program].efficiency
    if len(member.ranks) == 1 or not paths.flows or program == "sendrecv_perf":
        return efficiency
    if program == "alltoall_perf":
        racks = {cuda.partition(member.first.console.world, each.host) for each in members} - {None}
        return BETWEEN_RACKS_EFFICIENCY if len(racks) > 1 else EXCHANGE_EFFICIENCY if len(members) > 2 else 1
    flows = paths.flows[0]
    if flows[0].queue_pairs > 1 or sum(flow.source.port.speed_gbps for flow in flows) > 400 * len(member.ranks):
        return TUNED_RING_EFFICIENCY
    return efficiency * (1 - UNTUNED_RING_LOSS * max(0, 1 - 4 / len(members)))


def _nvlink_gbytes_s(copy_gbytes_s: float, member: RankGroup, ranks: int, *, sharp: bool) -> float:
    """With NVLink SHARP the switch does an all-reduce's sums. Four GPUs get no more from it than from a ring."""
    links = cuda.link_speeds(member.host, member.first.gpu)
    ring, in_switch = NVLINK_5_SHARES if sum(links) > 1.2 * NVLINK_4_GBYTES_S else NVLINK_4_SHARES
    return copy_gbytes_s * (in_switch * 2 * (ranks - 1) / ranks if sharp and ranks > 4 else ring)


def collective_rate(program: str, members: list[RankGroup], paths: Paths) -> CollectiveRate:
    collective, first = COLLECTIVES[program], members[0].first
    ranks, local = sum(len(member.ranks) for member in members), max(len(member.ranks) for member in members)
    if ranks == 1:
        return CollectiveRate(LOCAL_COPY_GBYTES_S, 4, 0)
    free_to_choose = program == "all_reduce_perf" and first.env.get("NCCL_ALGO", "").lower() != "ring"
    bus_gbytes_s, networked = _inside_gbytes_s(members), bool(paths.flows or paths.sockets)
    if math.isinf(bus_gbytes_s) and not networked:  # one GPU in each node, and NVLink between them
        bus_gbytes_s = min(cuda.copy_gbytes_s(m.host, m.first.gpu) for m in members)
    # To NCCL an NVLink domain is one node. No simulated node has the plug-in for in-network SHARP.
    domains = len(paths.flows or paths.sockets) if free_to_choose else len(members)
    sharp = free_to_choose and first.env.get("NCCL_NVLS_ENABLE") != "0" and _over_nvlink(members[0]) and domains <= 2
    inside = ranks // 2 if sharp and networked else ranks
    algorithm = "NVLS" + "_TREE" * networked if sharp and inside > 4 else "RING"
    if _over_nvlink(members[0]):
        bus_gbytes_s = _nvlink_gbytes_s(bus_gbytes_s, members[0], inside, sharp=sharp)
    else:
        bus_gbytes_s *= collective.efficiency
    bus_factor, wire_share = collective.bus_factor(ranks), 0.0
    if networked:
        if algorithm == "NVLS_TREE":
            bus_gbytes_s *= NVLS_TREE_SHARE if len(members) == 2 else NVLS_TREE_RACKS_SHARE
        elif local > 1 and _over_nvlink(members[0]) and domains == len(members):
            bus_gbytes_s *= local / (local - 1)  # in each node, one step of a ring takes the network instead
        wire_share, node_gbytes_s = bus_factor, _node_gbytes_s(paths)
        if free_to_choose:
            if domains == 2 and ranks > 2:  # a tree sends each node's sum across just once
                wire_share, algorithm = 1, algorithm.replace("RING", "TREE")
            wire_share /= len(members) // domains  # the rails of all its trays carry a domain's traffic
        elif program == "alltoall_perf":
            wire_share = local * (ranks - local) / ranks
            node_gbytes_s = min(node_gbytes_s, _exchange_gbytes_s(paths)) if paths.flows else node_gbytes_s
        elif program == "sendrecv_perf" and paths.flows and ranks > 2:  # two Stations fill their rails
            node_gbytes_s = min(node_gbytes_s, _peer_gbytes_s(members, paths))
        node_gbytes_s *= _network_efficiency(program, members, paths)
        bus_gbytes_s = min(bus_gbytes_s, node_gbytes_s * bus_factor / wire_share)
    share = min(member.host.software.nccl_share for member in members)
    steps = 0 if networked or program == "sendrecv_perf" else ranks * bus_factor
    latency_us = 10 + 6 * math.log2(ranks) + steps * RING_STEP_US
    return CollectiveRate(bus_gbytes_s * share / bus_factor, latency_us, wire_share, algorithm)


GIB = 1 << 30
STEP_BYTES = 1 << 20
CORRUPT_FROM_BYTES = 1 << 20
HEADER = (
    "#",
    f"#{'out-of-place':>74}{'in-place':>31}          ",
    "#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2 + " ",
    "#        (B)    (elements)                          " + "     (us)  (GB/s)  (GB/s)        " * 2 + " ",
)
_SIZE = re.compile(r"(\d+)([kmg]?)", re.IGNORECASE)


@dataclass(frozen=True)
class Sweep:
    min_bytes: int
    max_bytes: int
    factor: int
    gpus: int
    iterations: int
    warm_ups: int
    check: bool

    @property
    def buffers(self) -> int:
        """Send, receive, and the values to expect."""
        return 3 if self.check else 2

    @property
    def sizes_bytes(self) -> list[int]:
        sizes, size = [], self.min_bytes
        while size <= self.max_bytes:
            sizes.append(size)
            size = size * self.factor if self.factor > 1 and size else size + STEP_BYTES
        return sizes

    def within(self, memory_bytes: int) -> "Sweep":
        """Cut to what fits in the GPU. The tool goes by all of its memory, not by what is free."""
        reserve_bytes = min(-(-memory_bytes // (16 * GIB)), 4) * GIB
        most_bytes = min(self.max_bytes, (memory_bytes - reserve_bytes - GIB) // self.buffers)
        return replace(self, min_bytes=min(self.min_bytes, most_bytes), max_bytes=most_bytes)


def read_sweep(process: Process, program: str, args: list[str]) -> Sweep:
    usage = (f"USAGE: {program} ", "\t[-g,--ngpus <gpus per thread>] ", "\t[-b,--minbytes <min size in bytes>] ")
    if {"-h", "--help"} & set(args):
        process.quit(*usage, status=0)
    flags = dict(zip(args[::2], args[1::2], strict=False))
    if len(args) % 2 or flags.keys() - {"-b", "-e", "-f", "-g", "-n", "-w", "-c"}:
        process.not_modelled(args)

    def size(flag: str, name: str) -> int:
        found = _SIZE.fullmatch(flags.get(flag, "32M")) or process.fail(
            f"invalid size specified for '{name}'", status=255
        )
        return int(found[1]) << 10 * " kmg".index(found[2].lower() or " ")

    def count(flag: str, default: int, least: int = 0) -> int:
        text = flags.get(flag, str(default))
        return int(text) if text.isdecimal() and int(text) >= least else process.not_modelled(args)

    low, high = size("-b", "minbytes"), size("-e", "maxbytes")
    if low > high:
        process.fail(f"invalid sizes for 'minbytes' and 'maxbytes': {low} > {high}", status=255)
    return Sweep(low, high, count("-f", 1), count("-g", 1, 1), count("-n", 20, 1), count("-w", 1), count("-c", 1) > 0)


def preamble(program: str, sweep: Sweep, ranks: list[Rank]) -> list[str]:
    step = f"{sweep.factor}(factor)" if sweep.factor > 1 else f"{STEP_BYTES}(bytes)"
    return [
        f"# nccl-tests version 2.17.6 nccl-headers={ranks[0].version} nccl-library={ranks[0].version}",
        f"# Collective test starting: {program}",
        f"# nThread 1 nGpus {sweep.gpus} minBytes {sweep.min_bytes} maxBytes {sweep.max_bytes} step: {step} "
        f"warmup iters: {sweep.warm_ups} iters: {sweep.iterations} agg iters: 1 validation: {sweep.check:d} graph: 0",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank.number:2} Group  0 Pid {rank.pid:6} on {rank.hostname:>10} device {rank.ordinal:2} "
            f"[{rank.gpu.function.address[:-2]}] {rank.gpu.name}"
            for rank in ranks
        ),
    ]


def _cell(value: float, width: int) -> str:
    """Decimals are dropped as a value grows."""
    for decimals in (2, 1, 0):
        if len(text := f"{value:{width}.{decimals}f}") <= width:
            return text
    return f"{value:{width}.0e}"


def result_table(
    collective: Collective, sweep: Sweep, ranks: list[Rank], pace: CollectiveRate, rng: random.Random
) -> tuple[list[str], int]:
    """Its lines, and how many of its runs had wrong values."""
    world = ranks[0].console.world
    corrupts = sweep.check and any(rank.host.software.nccl_corrupts for rank in ranks)
    shares = len(ranks) if collective.split else 1
    lines, rates, failures = [], [], 0
    for asked_bytes in sweep.sizes_bytes:
        count = asked_bytes // 4 // shares
        size = count * 4 * shares
        row = f"{size:12}  {count:12}  {'float':>8}  {collective.reduction:>6}  {collective.root:6}"
        for checked in (sweep.check, sweep.check and collective.checks_in_place):
            time_us = (pace.latency_us + size / pace.algbw_gbytes_s / 1e3) / world.jitter(rng)
            algbw = size / time_us / 1e3
            rates.append(algbw * collective.bus_factor(len(ranks)))
            wrong = rng.randint(1, 4096) if corrupts and checked and size >= CORRUPT_FROM_BYTES else 0
            failures += bool(wrong)
            row += f"  {_cell(time_us, 7)}  {_cell(algbw, 6)}  {_cell(rates[-1], 6)}  {wrong if checked else 'N/A':>6}"
        lines.append(row)
    lines.append(f"# Out of bounds values : {failures} {'FAILED' if failures else 'OK'}")
    lines.append(f"# Avg bus bandwidth    : {sum(rates) / len(rates):g} ")
    return lines, failures


def _log_choice(rank: Rank, size: int, speed: CollectiveRate) -> None:
    """As src/enqueue.cc words it in each release."""
    if rank.version >= 22400:
        rank.info(f"AllReduce: {size} Bytes -> Algo {speed.algorithm} proto SIMPLE channel{{Lo..Hi}}={{0..15}}")
    elif rank.version >= 22100:
        number = {"TREE": 0, "RING": 1, "NVLS": 4, "NVLS_TREE": 5}[speed.algorithm]
        time_us = size / speed.algbw_gbytes_s / 1e3
        rank.info(f"{'AllReduce: ' * (rank.version >= 22300)}{size} Bytes -> Algo {number} proto 2 time {time_us:f}")


LAUNCH_S = 30.0
CONTEXT_BYTES = 600 << 20
"""GPU memory that CUDA and NCCL take before any buffer."""
_MPI_BUILDS = [f"{name}_mpi" for name in COLLECTIVES]
"""NVIDIA's images have these beside builds without MPI."""


@installed(*_MPI_BUILDS, where=lambda fabric: bool(fabric.tools.image) and has_gpus(fabric))
@installed(*COLLECTIVES, where=has_gpus)
async def singleton(process: Process, args: list[str]) -> None:
    await run(process, [Start(process.host, process.env, process.program, args)])


def _ranks(console: Process, starts: list[Start], gpus_each: int) -> list[Rank]:
    ranks: list[Rank] = []
    taken: Counter[Host] = Counter()
    visible = {host: visible_gpus(host, env) for host, env in {start.host: start.env for start in starts}.items()}
    for start in starts:
        host, gpus, pid = start.host, visible[start.host], next(start.host.pids)
        taken[host] += gpus_each
        if taken[host] > len(gpus):
            console.fail(f"Invalid number of GPUs: {taken[host]} requested but only {len(gpus)} were found.", status=5)
        for ordinal in range(taken[host] - gpus_each, taken[host]):
            ranks.append(Rank(console, host, start.env, pid, ordinal, gpus[ordinal], len(ranks)))
    return ranks


@parallel(*COLLECTIVES, *_MPI_BUILDS)
async def launched(console: Process, starts: list[Start]) -> None:
    """A process that was built without MPI runs by itself, while the others wait for it in MPI_Init."""
    image = console.world.fabric.tools.image
    apart = [s for s in starts if s.program not in _MPI_BUILDS and (image or not s.host.software.nccl_tests_mpi)]
    if not apart:
        await run(console, starts)
        return
    for ending in await asyncio.gather(*(run(console, [start]) for start in apart), return_exceptions=True):
        if ending:
            raise ending
    if len(apart) < len(starts):
        console.fail(
            f'A process on node {apart[0].host.name} exited without calling "init", but others in the job did.'
        )


async def run(console: Process, starts: list[Start]) -> None:
    world, program = console.world, starts[0].program.removesuffix("_mpi")
    asked = read_sweep(console, program, starts[0].args)
    ranks = _ranks(console, starts, asked.gpus)
    members = [RankGroup(host, own) for host, own in grouped((rank.host, rank) for rank in ranks).items()]
    collective = COLLECTIVES[program]
    sweep = asked.within(min(rank.gpu.memory_mib for rank in ranks) << 20)
    ends_s = world.clock.now_s + LAUNCH_S
    console.say(*preamble(program, asked, ranks))
    if sweep != asked:
        console.say("#", f"# Reducing maxBytes to {sweep.max_bytes} due to memory limitation")
    for rank in ranks:
        if sweep.buffers * sweep.max_bytes + CONTEXT_BYTES > rank.gpu.free_mib << 20:
            rank.fail_in_cuda("out of memory")
    with working([rank.gpu for rank in ranks]):
        paths = await connect(members)
        console.say(*HEADER)
        if collective.root == 0:
            # A broadcast runs down a chain: nothing goes back to the root's node.
            paths = Paths(paths.flows[:-1], paths.sockets[:-1])
        elif program == "sendrecv_perf":
            # One pair of GPUs crosses between two nodes, on one GPU's share of the rails.
            share = max(world.fabric.planes, len(members[0].host.ports) // len(members[0].ranks))
            paths = Paths([hop[:share] for hop in paths.flows], paths.sockets)
        flows = [flow for hop in paths.flows for flow in hop]
        all_bytes = 2 * (sweep.iterations + sweep.warm_ups + sweep.check) * sum(sweep.sizes_bytes)
        with world.traffic.carrying(flows):
            speed = collective_rate(program, members, paths)
            if not speed.algbw_gbytes_s:
                await forever()
            for flow in flows:
                flow.demand_gbps = flow.rate_gbps = 8 * speed.algbw_gbytes_s * speed.wire_share / len(paths.flows[0])
            await world.clock.sleep(all_bytes / 1e9 / speed.algbw_gbytes_s)
        for sender, receiver in paths.sockets:
            sender.counts["tx_bytes"] += round(all_bytes * speed.wire_share)
            receiver.counts["rx_bytes"] += round(all_bytes * speed.wire_share)
        await world.clock.sleep(ends_s - world.clock.now_s)
    if program == "all_reduce_perf" and "TUNING" in ranks[0].env.get("NCCL_DEBUG_SUBSYS", ""):
        for size in sweep.sizes_bytes:
            _log_choice(ranks[0], size, speed)
    rng = world.rng(f"{program} {members[0].host.name} {members[-1].host.name}")
    table, wrong = result_table(collective, sweep, ranks, speed, rng)
    console.say(*table, "#", f"# Collective test concluded: {program}", "")
    if wrong:
        raise Exit(1)
