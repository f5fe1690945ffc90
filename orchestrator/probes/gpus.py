"""A node's compute GPUs, and which of them belongs to each rail."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.probes import host, pci
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem
from orchestrator.spec.fabric import Fabric, Port
from parsers import nvidia_smi

CSV = "--format=csv,noheader,nounits"
_LOCATED = "pci"


@dataclass(frozen=True)
class Gpu:
    """GPUs are numbered in order of PCI address. CUDA's own order differs, and may start with the display card."""

    node: str
    number: int
    uuid: str
    model: str
    address: str
    driver: str | None
    free_mib: int | None

    @property
    def name(self) -> str:
        return f"{self.node}:gpu{self.number}"

    def __str__(self) -> str:
        return f"{self.node} GPU {self.number} ({self.address})"


async def listed(session: Session, node: str) -> list[nvidia_smi.Gpu]:
    """Every GPU of the node, in order of PCI address."""
    answer = await session.run(node, "nvidia-smi", f"--query-gpu={','.join(nvidia_smi.GPU_FIELDS)}", CSV)
    found = answer.parsed(nvidia_smi.parse_gpus)
    if found.error:
        raise answer.unreadable(found.error)
    return sorted(found.gpus, key=lambda gpu: gpu.bus_id)


async def compute(session: Session, node: str) -> list[Gpu]:
    """The GPUs that the inventory means, provided that they are all there."""
    design, every = session.fabric.gpus, await listed(session, node)
    matching = [gpu for gpu in every if (design.model or "").lower() in gpu.name.lower()]
    if len(matching) != design.count:
        seen = ", ".join(f"{count} x {name}" for name, count in Counter(g.name for g in every).items()) or "none"
        raise Obstacle(
            Problem(
                status="fail",
                cause="gpu-count",
                parts=(node,),
                summary=f"{node} should have {design.count} x {design.model or 'GPU'}, and has: {seen}.",
                next="Look for a missing GPU in `lspci` and for Xid errors in `dmesg`. To leave out a display card, "
                "name the others with `gpus: {model: ...}` in the inventory.",
            )
        )
    return [Gpu(node, n, g.uuid, g.name, g.bus_id, g.driver, g.memory_free_mib) for n, g in enumerate(matching)]


async def idle(session: Session, node: str) -> list[Gpu]:
    """The compute GPUs, provided that nobody is using any of them. While that is so, their free memory stays."""
    await unused(session, node)
    return await session.once(node, "idle gpus", lambda: compute(session, node))


async def _known(session: Session, node: str) -> list[Gpu]:
    """The compute GPUs, with their free memory as it was when first asked."""
    return await session.once(node, "gpus", lambda: compute(session, node))


async def unused(session: Session, node: str) -> None:
    """Raises an obstacle if somebody is using one of the compute GPUs."""
    gpus = await _known(session, node)
    answer = await session.run(node, "nvidia-smi", f"--query-compute-apps={','.join(nvidia_smi.PROCESS_FIELDS)}", CSV)
    running = answer.parsed(nvidia_smi.parse_processes)
    if running.error:
        raise answer.unreadable(running.error)
    busy = {gpu: process for gpu in gpus for process in running.processes if process.gpu_uuid == gpu.uuid}
    if not busy:
        return
    users = ", ".join(f"GPU {gpu.number} by {process.name} (pid {process.pid})" for gpu, process in busy.items())
    raise Obstacle(
        Problem(
            status="blocked",
            cause="gpu-busy",
            parts=tuple(gpu.name for gpu in busy),
            summary=f"{node} is in use, and was left alone: {users}.",
            next="Run again when that job has ended.",
        )
    )


def pair(nics: Sequence[pci.Place], gpus: Sequence[pci.Place]) -> list[int]:
    """For each NIC, the nearest GPU: under the same switch, else on the same NUMA node. Ties are shared out."""
    chosen: list[int] = []
    for nic in nics:
        ranks = [
            (-nic.shared_with(gpu), gpu.numa_node != nic.numa_node, chosen.count(index))
            for index, gpu in enumerate(gpus)
        ]
        chosen.append(ranks.index(min(ranks)))
    return chosen


def by_port(fabric: Fabric, survey: pci.Survey, gpus: Sequence[Gpu]) -> dict[Port, Gpu]:
    """The planes of a rail are one NIC, and have one GPU. A NIC that cannot be found has none."""
    firsts = [
        port for port in fabric.node(survey.node).ports if not port.plane and pci.port_link(port) in survey.places
    ]
    nearest = pair([survey.of_port(port) for port in firsts], [survey.of_address(gpu.address) for gpu in gpus])
    return {port: gpus[index] for first, index in zip(firsts, nearest, strict=True) for port in fabric.siblings(first)}


async def surveyed(session: Session, node: str, gpus: Sequence[Gpu]) -> pci.Survey:
    """Where these GPUs and the node's NICs sit, and how their links have trained."""
    survey = await pci.survey(session, node, [gpu.address for gpu in gpus], session.fabric.node(node).ports)
    if gpus:
        session.nodes.memory[node, _LOCATED] = survey
    return survey


async def located(session: Session, node: str) -> pci.Survey:
    """Where the node's GPUs and NICs sit, and what their links are built for. How they trained may be out of date."""

    async def learn() -> pci.Survey:
        return await surveyed(session, node, await _known(session, node))

    return await session.once(node, _LOCATED, learn)


async def of_port(session: Session, port: Port) -> Gpu:
    async def learn() -> dict[Port, Gpu]:
        survey, gpus = await asyncio.gather(located(session, port.node), _known(session, port.node))
        return by_port(session.fabric, survey, gpus)

    paired = await session.once(port.node, "gpu of each port", learn)
    if port not in paired:
        raise host.unreadable(port.node, f"The PCI address of {pci.port_link(port)}")
    return paired[port]


@dataclass(frozen=True)
class Driver:
    dmabuf: bool
    """Only the open kernel modules can export GPU memory as a DMA-BUF."""
    peermem: bool


async def driver(session: Session, node: str) -> Driver:
    version, modules = "/proc/driver/nvidia/version", ("nvidia_peermem", "nv_peer_mem")
    # Every loaded driver has a version. Read last, it shows that a module which is not listed is really absent.
    found = await host.read(session, node, *(f"/sys/module/{name}/initstate" for name in modules), version)
    return Driver(dmabuf="Open Kernel Module" in host.content(found, node, version), peermem="live" in found.values())
