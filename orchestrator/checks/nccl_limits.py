"""What bus bandwidth to expect of a collective, and which of its figures is held against that."""

import asyncio
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.checks import limits
from orchestrator.probes import nccl, pci
from orchestrator.probes.nccl import Member
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Limit, amount
from orchestrator.spec.fabric import Fabric
from parsers.nccl_table import Row

CHECK = "nccl"
SMALLEST_JUDGED_MIB = 256


@dataclass(frozen=True)
class Expected:
    limit: Limit | None
    every_rail: bool
    """A healthy job of this shape sends over all of a node's rails."""


def large_size_busbw(rows: Sequence[Row]) -> float | None:
    """The mean of the two largest sizes, out of place. The average line blends in sizes that only show latency."""
    # A size is rounded down to a whole number of elements per rank.
    large = [row for row in rows if row.size_bytes > 0.99 * SMALLEST_JUDGED_MIB * 2**20]
    largest = sorted(large, key=lambda row: row.size_bytes)[-2:]
    return round(statistics.fmean(row.out_of_place.busbw_gbytes_s for row in largest), 3) if largest else None


def ceiling_gbytes_s(fabric: Fabric, collective: str, nodes: int, gpus_per_node: int) -> float:
    """The bus bandwidth at which a ring, or a direct exchange, fills the rails."""
    rail_rate, rails, ranks = fabric.speed_gbps / 8, len(fabric.subnets), nodes * gpus_per_node
    if collective == "sendrecv":
        # One GPU in each node sends across the network, on its own share of the rails, and on at least one.
        return rail_rate * max(1, rails / gpus_per_node)
    if collective == "alltoall":
        # Bus bandwidth counts all that a rank sends, and only the part for other nodes takes the network.
        return rail_rate * rails / gpus_per_node * (ranks - 1) / (ranks - gpus_per_node)
    return rail_rate * rails


def network_limit(fabric: Fabric, collective: str, nodes: int, gpus_per_node: int) -> Limit | None:
    rails = f"{len(fabric.subnets)} x {amount(fabric.speed_gbps, 'Gb/s')}"
    ceiling = ceiling_gbytes_s(fabric, collective, nodes, gpus_per_node)
    return _limit(fabric, collective, ceiling, f"the most that {rails} give {nodes} x {gpus_per_node} GPUs")


async def expected(session: Session, members: Sequence[Member], collective: str) -> Expected:
    """The rails set the ceiling, unless the GPUs' own links are narrower."""
    fabric = session.fabric
    gpus, rails = fabric.gpus.count, len(fabric.subnets)
    if len(members) == 1:
        return Expected(_across_pcie(fabric, collective, await _pcie(session, members)), every_rail=False)
    ceiling = ceiling_gbytes_s(fabric, collective, len(members), gpus)
    by_rails = Expected(network_limit(fabric, collective, len(members), gpus), collective != "sendrecv" or gpus == 1)
    # With Data Direct, the NIC does not reach the GPU by the link that sysfs shows for it.
    if "data-direct" in fabric.gpus.gpudirect or not (link := await _pcie(session, members)):
        return by_rails
    # The best node sets what is expected, so that one with a fault cannot lower the limit.
    if gpus > 1 and not any(await asyncio.gather(*(nccl.joined_by_nvlink(session, m) for m in members))):
        if link.rate_gbps / 16 < ceiling:
            return Expected(_across_pcie(fabric, collective, link), every_rail=False)
        return Expected(by_rails.limit, by_rails.every_rail and link.rate_gbps >= rails * fabric.speed_gbps)
    # A GPU is expected to fill one rail whatever its link: some show a slow PCIe link that carries no data.
    fed = gpus * max(link.rate_gbps / fabric.speed_gbps, 1) / rails
    if fed >= 1:
        return by_rails
    basis = f"the most that {gpus} x PCIe {link} feed into {rails} rails"
    return Expected(_limit(fabric, collective, ceiling * fed, basis), every_rail=False)


async def _pcie(session: Session, members: Sequence[Member]) -> pci.Link | None:
    """What the slowest GPU's link is built for, on the node where that is most."""

    async def slowest(member: Member) -> pci.Link | None:
        return pci.slowest(await asyncio.gather(*(pci.best_link(session, g.node, g.address) for g in member.gpus)))

    links = await asyncio.gather(*map(slowest, members))
    return max(filter(None, links), key=lambda link: link.rate_gbps, default=None)


def _across_pcie(fabric: Fabric, collective: str, link: pci.Link | None) -> Limit | None:
    """Across sockets, or through host memory, each byte crosses PCIe twice."""
    if link is None:
        return limits.derive(fabric, CHECK, collective)
    return _limit(fabric, collective, link.rate_gbps / 16, f"half of PCIe {link} between the GPUs")


def _limit(fabric: Fabric, collective: str, ceiling: float, basis: str) -> Limit | None:
    return limits.derive(fabric, CHECK, collective, ceiling, f"{amount(ceiling, 'GB/s')}, {basis}")
