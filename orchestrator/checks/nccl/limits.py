"""What bus bandwidth to expect of a collective, and which of its figures is compared with that."""

import asyncio
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.diagnosis import limits
from orchestrator.diagnosis.collectives import crowding
from orchestrator.probes import gpus, pci
from orchestrator.probes.nccl import NcclMember
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Limit, amount
from orchestrator.spec.fabric import Algorithm, Fabric, Medium, Scale
from orchestrator.topology.model import Node
from parsers.nccl_tests import NcclRow

CHECK = "nccl"
NVLINK_METRICS = ("nvlink", "nvlink_all_reduce")
RING_METRIC = "ring"
SMALLEST_JUDGED_MIB = 256
# What NCCL's own tuner allows for a step of a ring, in a node and across the network (src/graph/tuning.cc).
_INNER_STEP_US, _NETWORK_STEP_US = 3.4, 14.0
_NEGLIGIBLE_LATENCY_SHARE = 0.02


@dataclass(frozen=True)
class Ceiling:
    """The bus bandwidth that perfect hardware would give."""

    gbytes_s: float
    basis: str
    nvlink: bool = False
    every_rail: bool = False
    """A healthy job of this shape sends over all of a node's rails."""

    def lowered(self, share: float, why: str) -> "Ceiling":
        return replace(self, gbytes_s=self.gbytes_s * share, basis=f"{self.basis}, {why}") if share < 1 else self


def judged_rows(rows: Sequence[NcclRow], least_mib: int = SMALLEST_JUDGED_MIB) -> list[NcclRow]:
    """The two largest sizes. The average line blends in sizes that only show latency."""
    # A size is rounded down to a whole number of elements per rank.
    large = [row for row in rows if row.size_bytes > 0.99 * least_mib * 2**20]
    return sorted(large, key=lambda row: row.size_bytes)[-2:]


def busbw(rows: Sequence[NcclRow]) -> float:
    return round(statistics.fmean(row.out_of_place.busbw_gbytes_s for row in rows), 3)


def limit(
    fabric: Fabric,
    collective: str,
    ceiling: Ceiling | None,
    nodes: int,
    ranks: int,
    sizes_bytes: Sequence[int],
    algorithm: Algorithm | None = None,
) -> Limit | None:
    """The floor for the mean of these sizes. Without a ceiling, only a limit in GB/s applies.

    The algorithm is by default that of a run: a ring over the rails, and over NVLink what the inventory allows.
    """
    own_gpus = ranks // nodes if ranks // nodes < fabric.gpus.count else None
    algorithm = algorithm or (nvlink_algorithm(fabric.nccl_env, ranks) if ceiling and ceiling.nvlink else "ring")
    scale = Scale(collective=collective, nodes=nodes, rails=_rails(fabric), gpus_per_node=own_gpus, algorithm=algorithm)
    if ceiling is None:
        return limits.derive(fabric, CHECK, collective, scale=scale)
    special = (f"nvlink_{collective}", "nvlink") if ceiling.nvlink else (RING_METRIC,) * _round_a_ring(fabric, nodes)
    own = (name for name in special if f"{CHECK}.{name}" in fabric.limits)
    across = 1 if ceiling.nvlink else nodes
    share = statistics.fmean(_after_latency(ceiling, collective, across, ranks, size) for size in sizes_bytes)
    if share < 1 - _NEGLIGIBLE_LATENCY_SHARE:
        ceiling = ceiling.lowered(share, f"less {1 - share:.0%} for latency")
    basis = f"{amount(ceiling.gbytes_s, 'GB/s')}, {ceiling.basis}"
    return limits.derive(fabric, CHECK, next(own, collective), ceiling.gbytes_s, basis, scale)


def nvlink_algorithm(env: Mapping[str, str], ranks: int) -> Algorithm:
    """NCCL takes NVLink SHARP unless one of its settings rules that out. Four GPUs give no more with it."""
    wanted = env.get("NCCL_ALGO", "nvls").lower()
    allowed = env.get("NCCL_NVLS_ENABLE") != "0" and ("nvls" in wanted) != ("^" in wanted)
    return "sharp" if allowed and ranks > 4 else "ring"


def _after_latency(ceiling: Ceiling, collective: str, nodes: int, ranks: int, size_bytes: int) -> float:
    """A ring takes a step for each rank, so a thousand ranks cannot fill the rails with a message that eight can."""
    laps = 2 if collective == "all_reduce" else 1
    steps_us = (nodes - 1) * _NETWORK_STEP_US + (ranks - nodes) * _INNER_STEP_US
    latency_us = _NETWORK_STEP_US if collective == "sendrecv" else laps * steps_us
    on_bus = 1 if collective in ("broadcast", "sendrecv") else laps * (ranks - 1) / ranks
    transfer_us = size_bytes * on_bus / ceiling.gbytes_s / 1e3
    return transfer_us / (transfer_us + latency_us)


def of_rails(fabric: Fabric, collective: str, nodes: int, gpus_per_node: int) -> Ceiling:
    """The bus bandwidth at which a ring, or a direct exchange, fills the rails. Planes and halves add up to a rail."""
    # NCCL leaves alone the NICs of the GPUs that a job does not have.
    used = max(1, _rails(fabric) * gpus_per_node // max(fabric.gpus.count, gpus_per_node))
    rails, ranks = float(used), nodes * gpus_per_node
    if collective == "sendrecv":
        # One GPU in each node sends across the network, on its own share of the rails, and on at least one.
        rails = max(1, rails / gpus_per_node)
    elif collective == "alltoall":
        # Bus bandwidth counts all that a rank sends, and only the part for other nodes takes the network.
        rails *= (ranks - 1) / (ranks - gpus_per_node) / gpus_per_node
    basis = f"the most that {used} x {amount(fabric.speed_gbps, 'Gb/s')} give {nodes} x {gpus_per_node} GPUs"
    # Round a ring, NCCL's routing may put all of a cable's channels on one of its halves.
    every_rail = (collective != "sendrecv" or gpus_per_node == 1) and not _round_a_ring(fabric, nodes)
    return Ceiling(rails * fabric.speed_gbps / 8, basis, every_rail=every_rail)


def _rails(fabric: Fabric) -> int:
    """Those that lead from a job's node to the next."""
    return 1 if fabric.topology.meshed else fabric.rails


def _round_a_ring(fabric: Fabric, nodes: int) -> bool:
    return fabric.topology.meshed and nodes > 2


def of_nvlink(fabric: Fabric) -> Ceiling | None:
    links, speed = fabric.gpus.nvlinks, fabric.gpus.nvlink_gbytes_s
    return Ceiling(links * speed, f"{links} NVLinks x {amount(speed, 'GB/s')}", nvlink=True) if links * speed else None


def across_leaves(
    fabric: Fabric, ceiling: Ceiling, collective: str, nodes: Sequence[Node], busy: Counter[object]
) -> Ceiling:
    """What the declared oversubscription leaves of a ceiling. `busy` is the crowding of all jobs that run at once."""
    design, own = fabric.switching, crowding(fabric, nodes)
    if design is None or len(own) == 1:
        return ceiling

    def leaving(inside: int) -> float:
        """The share of its nodes' traffic that leaves a leaf or a pod. A ring leaves it once."""
        return (len(nodes) - inside) / (len(nodes) - 1) if collective == "alltoall" else 1 / inside

    demand = max(busy[leaf] * leaving(inside) for leaf, inside in own.items())
    shares = [design.nodes_per_leaf / design.oversubscription / demand]
    for pod in fabric.topology.pods:
        leaves = [leaf for leaf in fabric.topology.leaves if leaf.pod is pod]
        if 0 < (inside := sum(own[leaf] for leaf in leaves)) < len(nodes):
            rails = len({port.index for leaf in leaves for port in leaf.ports})
            sent_gbps = sum(busy[leaf] for leaf in leaves) * leaving(inside) * rails * fabric.port_gbps
            shares.append(pod.capacity_gbps / sent_gbps)
    return ceiling.lowered(min(shares), f"over {design.oversubscription:g}:1 uplinks")


async def expected(session: Session, members: Sequence[NcclMember], over: Medium, collective: str) -> Ceiling | None:
    """Across nodes the rails set the ceiling, unless the GPUs' own links are narrower."""
    fabric, count = session.fabric, session.fabric.gpus.count
    if over != "rails":
        return await _nvlink(session, members) or _across_pcie(await _pcie(session, members))
    rails = of_rails(fabric, collective, len(members), count)
    # With Data Direct, the NIC does not reach the GPU by the link that sysfs shows for it.
    if "data-direct" in fabric.gpus.gpudirect or not (link := await _pcie(session, members)):
        return rails
    if count > 1 and not await _nvlink(session, members):
        if link.rate_gbps / 16 < rails.gbytes_s:
            return _across_pcie(link)
        return replace(rails, every_rail=rails.every_rail and link.rate_gbps >= _rails(fabric) * fabric.speed_gbps)
    # A GPU is expected to fill one rail whatever its link: some show a slow PCIe link that carries no data.
    fed = count * max(link.rate_gbps / fabric.speed_gbps, 1) / _rails(fabric)
    if fed >= 1:
        return rails
    return Ceiling(rails.gbytes_s * fed, f"the most that {count} x PCIe {link} feed into {fabric.rails} rails")


async def _nvlink(session: Session, members: Sequence[NcclMember]) -> Ceiling | None:
    """Where the design is silent, the best node sets what is expected, so that one with a fault cannot lower it."""
    if designed := of_nvlink(session.fabric):
        return designed
    found = await asyncio.gather(*(gpus.nvlink_gbytes_s(session, m.node.name) for m in members))
    return Ceiling(max(found), "the NVLinks between the GPUs", nvlink=True) if any(found) else None


async def _pcie(session: Session, members: Sequence[NcclMember]) -> pci.PciLink | None:
    """The design's link. Without one, what the slowest GPU's link is built for, on the node where that is most."""
    if designed := pci.designed(session.fabric.gpus.pcie):
        return designed

    async def slowest(member: NcclMember) -> pci.PciLink | None:
        survey = await gpus.located(session, member.node.name)
        return pci.slowest(hop.possible for gpu in member.gpus for hop in survey.of_address(gpu.address).hops)

    links = await asyncio.gather(*map(slowest, members))
    return max(filter(None, links), key=lambda link: link.rate_gbps, default=None)


def _across_pcie(link: pci.PciLink | None) -> Ceiling | None:
    """Across sockets, or through host memory, each byte crosses PCIe twice."""
    return Ceiling(link.rate_gbps / 16, f"half of PCIe {link} between the GPUs") if link else None
