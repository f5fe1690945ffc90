"""A node's compute GPUs, which of them belongs to each rail, and their NVLinks."""

import asyncio
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.probes import host, pci
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.nodes import RunState, Session, cached
from orchestrator.record import causes
from orchestrator.record.results import Status, fault
from orchestrator.spec.fabric import Fabric, Gpus
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command
from parsers import nvidia_smi

# Without persistence mode, nvidia-smi first has to start every GPU.
_QUERY_S = 90
_DISPLAY_CARD = re.compile(r"GeForce|Quadro|RTX|NVS|\bT\d{3,4}\b", re.IGNORECASE)
_DESKTOP_PROGRAM = re.compile(
    r"(?:\S*/)?(?:Xorg|Xwayland|gnome-shell|gnome-remote-desktop-daemon|kwin_\w+|plasmashell|cosmic-comp|mutter\S*"
    r"|nxnode\.bin|dcvagent|sunshine|rustdesk)(?: |$)"
)
_DESKTOP_MIB = 1024
_NO_PEER_ACCESS = ("CNS", "GNS", "TNS", "NS")


@dataclass(frozen=True)
class ComputeGpu:
    """GPUs are numbered in order of PCI address. CUDA's own order differs, and may start with the display card."""

    node: str
    number: int
    uuid: str
    model: str
    address: str
    driver: str | None
    free_mib: int | None
    """None where the GPU shares the host's memory."""
    vbios: str | None = None
    geforce: bool = False
    """NVIDIA's driver gives these cards no GPUDirect RDMA, and no peer access over PCIe."""

    @property
    def name(self) -> str:
        return f"{self.node}:gpu{self.number}"

    def __str__(self) -> str:
        return f"{self.node} GPU {self.number} ({self.address})"


async def query(session: Session, node: str) -> list[nvidia_smi.SmiGpu]:
    """Every GPU of the node as it is now, in order of PCI address. That takes seconds, and up to 45 kB a GPU."""
    answer = _none_lost(await session.ask(node, Command(("nvidia-smi", "-q", "-x"), _QUERY_S)))
    found = answer.parsed(nvidia_smi.parse_gpus)
    if found.error:
        raise answer.unreadable(found.error)
    gpus = sorted(found.gpus, key=lambda gpu: gpu.bus_id)
    _last_query.update((gpus, answer.evidence), session, node)
    return gpus


@cached
async def _last_query(session: Session, node: str) -> tuple[list[nvidia_smi.SmiGpu], int]:
    return await query(session, node), session.evidence[-1]


async def listed(session: Session, node: str) -> list[nvidia_smi.SmiGpu]:
    """Every GPU of the node as it was when last queried, in order of PCI address."""
    gpus, evidence = await _last_query(session, node)
    if evidence not in session.evidence:
        session.evidence.append(evidence)
    return gpus


def _miscounted(status: Status, node: str, summary: str, remedy: str) -> Obstacle:
    return Obstacle(fault(causes.GPU_COUNT, (node,), summary, remedy, status))


def _none_lost(answer: Answer) -> Answer:
    if lost := nvidia_smi.lost_gpus(answer.combined):
        summary = f"{answer.node} has lost GPU {', '.join(lost)}: the driver can no longer reach it."
        remedy = "Look for Xid 79 in `dmesg`, and power-cycle the node. If it comes back, check its power and seating."
        raise _miscounted("fail", answer.node, summary, remedy)
    return answer


def chosen(design: Gpus, node: str, every: Sequence[nvidia_smi.SmiGpu]) -> list[nvidia_smi.SmiGpu]:
    """The GPUs that the design means. Too few is a failure, and a name that we do not know is not."""
    model = design.model or ""
    matching = [gpu for gpu in every if model.lower() in gpu.name.lower()]
    if len(matching) > design.count:  # A display card has less memory than those that compute.
        most_mib = max(gpu.memory_total_mib or 0 for gpu in matching)
        largest = {gpu.name for gpu in matching if (gpu.memory_total_mib or 0) == most_mib}
        matching = [gpu for gpu in matching if gpu.name in largest]
    if len(matching) == design.count:
        return matching
    seen = ", ".join(f"{count} x {name}" for name, count in Counter(gpu.name for gpu in every).items()) or "none"
    summary = f"{node} should have {design.count} x {model or 'GPU'}, and has: {seen}."
    cards_compute = not model or _DISPLAY_CARD.search(model)
    possible = [gpu for gpu in every if gpu in matching or cards_compute or not _DISPLAY_CARD.search(gpu.name)]
    if len(possible) < design.count:
        raise _miscounted("fail", node, summary, "Look for a missing GPU in `lspci`, and for Xid errors in `dmesg`.")
    remedy = "If these are the right GPUs, say so with `gpus: {count: ..., model: ...}` in the inventory."
    raise _miscounted("error", node, summary, remedy)


async def compute(session: Session, node: str, *, fresh: bool = False) -> list[ComputeGpu]:
    """The GPUs that the inventory means, provided that they are all there. `fresh` queries them again."""
    try:
        every = await (query if fresh else listed)(session, node)
    except Obstacle as obstacle:
        # With no GPU on the bus the driver does not load, and nvidia-smi fails.
        if obstacle.problem.cause != causes.TOOL_FAILED or await pci.gpu_count(session, node):
            raise
        every = []
    return [
        ComputeGpu(node, n, g.uuid, g.name, g.bus_id, g.driver, g.memory_free_mib, g.vbios, _geforce(g))
        for n, g in enumerate(chosen(session.fabric.design_of(node).gpus, node, every))
    ]


def _geforce(gpu: nvidia_smi.SmiGpu) -> bool:
    return gpu.brand in ("GeForce", "Titan") or "GeForce" in gpu.name


async def without_peer_access(session: Session, gpus: Sequence[ComputeGpu]) -> set[frozenset[ComputeGpu]]:
    """The pairs of one node's GPUs that by design cannot reach each other's memory. Any other pair should."""
    pairs = list(itertools.combinations([gpu for gpu in gpus if gpu.geforce], 2))
    if not pairs or session.fabric.design_of(gpus[0].node).gpus.nvlinks:
        return set()
    index = {gpu.uuid: gpu.index for gpu in await listed(session, gpus[0].node)}
    access = (await session.run(gpus[0].node, "nvidia-smi", "topo", "-p2p", "w")).parsed(nvidia_smi.parse_peer_access)
    return {frozenset((a, b)) for a, b in pairs if access.get((index[a.uuid], index[b.uuid])) in _NO_PEER_ACCESS}


async def idle(session: Session, node: str) -> list[ComputeGpu]:
    """The compute GPUs, provided that nobody is using any of them."""
    await unused(session, node)
    return await compute(session, node)


def of_desktop(process: nvidia_smi.SmiProcess, kind: str | None) -> bool:
    """Compositors, remote desktops and browsers hold a compute context too. They draw, and take little memory."""
    small = process.used_memory_mib is not None and process.used_memory_mib < _DESKTOP_MIB
    return bool(_DESKTOP_PROGRAM.match(process.name or "")) or (small and "G" in (kind or ""))


_OUR_LOAD = RunState(set[str])


@contextmanager
def under_our_load(session: Session, node: str) -> Iterator[None]:
    """Meanwhile the node's GPUs count as unused. A process's name or pid would not show whose it is from a pod."""
    (loaded := _OUR_LOAD.of(session.nodes)).add(node)
    try:
        yield
    finally:
        loaded.discard(node)


async def unused(session: Session, node: str) -> None:
    """Raises an obstacle if somebody's job is on one of the compute GPUs.

    This is asked before every benchmark, so it takes the short list. Types and free memory are in the long query,
    which is repeated only when the processes have changed.
    """
    if node in _OUR_LOAD.of(session.nodes):
        return
    gpus = await compute(session, node)
    apps = f"--query-compute-apps={','.join(nvidia_smi.PROCESS_FIELDS)}"
    answer = _none_lost(await session.run(node, "nvidia-smi", apps, "--format=csv,noheader,nounits"))
    running = answer.parsed(nvidia_smi.parse_processes)
    if running.error:
        raise answer.unreadable(running.error)
    every = await listed(session, node)
    if {p.pid for p in running.processes} != {p.pid for gpu in every for p in gpu.processes if p.type != "G"}:
        every = await query(session, node)
    kinds = {process.pid: process.type for gpu in every for process in gpu.processes}
    jobs = [process for process in running.processes if not of_desktop(process, kinds.get(process.pid))]
    busy = {gpu: process for gpu in gpus for process in jobs if process.gpu_uuid == gpu.uuid}
    if not busy:
        return
    users = ", ".join(f"GPU {gpu.number} by {process.name} (pid {process.pid})" for gpu, process in busy.items())
    summary = f"{node} is in use, and was left alone: {users}."
    remedy = "Run again when that job has ended."
    raise Obstacle(fault(causes.GPU_BUSY, tuple(gpu.name for gpu in busy), summary, remedy, "blocked"))


def short_of_memory(gpu: ComputeGpu) -> Obstacle:
    """For a GPU that no job is using. Linux can keep its page cache in the memory of one that is coherent."""
    free = "too little memory" if gpu.free_mib is None else f"only {gpu.free_mib} MiB"
    summary = f"{gpu} has {free} free, though no job is using it."
    remedy = "Drop the page cache with `sync; echo 1 | sudo tee /proc/sys/vm/drop_caches`. If that frees none, restart."
    return Obstacle(fault(causes.GPU_MEMORY_HELD, (gpu.name,), summary, remedy, "error"))


def pair(nics: Sequence[pci.PciLocation], gpus: Sequence[pci.PciLocation]) -> list[int]:
    """For each NIC, the nearest GPU: under the same switch, else on the same NUMA node. Ties are shared out."""
    taken: list[int] = []
    for nic in nics:
        ranks = [
            (-nic.shared_with(gpu), gpu.numa_node != nic.numa_node, taken.count(index))
            for index, gpu in enumerate(gpus)
        ]
        taken.append(ranks.index(min(ranks)))
    return taken


def paired_by_rdma_topo(fabric: Fabric) -> bool:
    return fabric.gpus.count > 1 and "data-direct" in fabric.gpus.gpudirect


async def by_port(session: Session, survey: pci.PciSurvey, gpus: Sequence[ComputeGpu]) -> dict[Port, ComputeGpu]:
    """The planes of a rail are one NIC, and have one GPU. A NIC that cannot be found has none.

    With Data Direct a NIC reaches only the GPU beside its DMA function, which is elsewhere on the PCI tree.
    """
    fabric, node = session.fabric, survey.node
    firsts = [port for port in fabric.node(node).ports if not port.plane and pci.port_link(port) in survey.places]
    nics = [survey.of_port(port) for port in firsts]
    if nics and paired_by_rdma_topo(fabric):
        pairs = await pci.data_direct_pairs(session, node)
        reached = {slot: gpu for slot, each in pairs.items() for gpu in gpus if gpu.address == each.gpu}
        own = [reached.get(nic.address.rpartition(".")[0]) for nic in nics]
    else:
        own = [gpus[index] for index in pair(nics, [survey.of_address(gpu.address) for gpu in gpus])]
    return {port: gpu for first, gpu in zip(firsts, own, strict=True) if gpu for port in fabric.siblings(first)}


async def surveyed(session: Session, node: str, gpus: Sequence[ComputeGpu]) -> pci.PciSurvey:
    """Where these GPUs and the node's NICs sit, and how their links have trained."""
    survey = await pci.survey(session, node, [gpu.address for gpu in gpus], session.fabric.node(node).ports)
    if gpus:
        located.update(survey, session, node)
    return survey


@cached
async def located(session: Session, node: str) -> pci.PciSurvey:
    """Where the node's GPUs and NICs sit, and what their links are built for. How they trained may be out of date."""
    return await surveyed(session, node, await compute(session, node))


@cached
async def _paired(session: Session, node: str) -> dict[Port, ComputeGpu]:
    survey, gpus = await asyncio.gather(located(session, node), compute(session, node))
    return await by_port(session, survey, gpus)


async def of_port(session: Session, port: Port) -> ComputeGpu:
    paired = await _paired(session, port.node)
    if port not in paired:
        raise host.unreadable(port.node, f"The GPU of {pci.port_link(port)}")
    return paired[port]


@dataclass(frozen=True)
class GpuDriver:
    dmabuf: bool
    """Only the open kernel modules can export GPU memory as a DMA-BUF."""
    peermem: bool


async def driver(session: Session, node: str) -> GpuDriver:
    version, modules = "/proc/driver/nvidia/version", ("nvidia_peermem", "nv_peer_mem")
    # Every loaded driver has a version. Read last, it shows that a module which is not listed is really absent.
    found = await host.read(session, node, *(f"/sys/module/{name}/initstate" for name in modules), version)
    return GpuDriver(
        dmabuf="Open Kernel Module" in host.content(found, node, version), peermem="live" in found.values()
    )


IMEX_TOOL = "nvidia-imex-ctl"
_BOND = re.compile(r"NV[0-9]{1,4}")
# A tool that crashed, was killed or printed nothing has said nothing about the service.
_BY_SIGNAL = range(129, 160)


async def nvlinks(session: Session, node: str, gpus: Sequence[ComputeGpu]) -> list[nvidia_smi.GpuLinks]:
    """In the order of `gpus`. nvidia-smi names those that are down, so silence is no answer."""
    answer = await session.run(node, "nvidia-smi", "nvlink", "-s")
    found = (
        answer.parsed(nvidia_smi.parse_nvlinks)
        if answer.text().strip()
        else nvidia_smi.NvlinkStatus((), whole=True, error=None)
    )
    if found.error and not found.whole:
        raise answer.unreadable(found.error)
    by_uuid = {own.uuid: own for own in found.gpus if own.active_gbytes_s or own.inactive or own.asleep or found.error}
    if silent := [gpu for gpu in gpus if gpu.uuid not in by_uuid]:
        raise answer.unreadable(f"it lists no NVLink, up or down, for GPU {silent[0].number}, as if that had none")
    return [by_uuid[gpu.uuid] for gpu in gpus]


async def fabric_states(session: Session, node: str, gpus: Sequence[ComputeGpu]) -> list[nvidia_smi.GpuFabric]:
    """In the order of `gpus`, and asked afresh: a GPU joins some time after the node has started."""
    by_uuid = {own.uuid: own.fabric for own in await query(session, node)}
    if any(gpu.uuid not in by_uuid for gpu in gpus):
        raise host.unreadable(node, "The fabric state of one GPU")
    return [by_uuid[gpu.uuid] for gpu in gpus]


async def imex(session: Session, node: str) -> nvidia_smi.ImexDomain | Answer:
    """The domain as this node sees it, or the tool's refusal where the service does not answer."""
    answer = (await session.run(node, IMEX_TOOL, "-N")).ran()
    if answer.output.exit_status in _BY_SIGNAL or not answer.combined.strip():
        raise answer.unreadable(answer.error_text)
    if "Node #" not in answer.output.stdout and not answer.output.ok:
        return answer
    domain = answer.parsed(nvidia_smi.parse_imex, answer.output.stdout)
    if domain.error:
        raise answer.unreadable(domain.error)
    return domain


@cached
async def nvlink_gbytes_s(session: Session, node: str) -> float:
    """What NVLink carries one way between any two of the node's GPUs. 0 unless it joins them all."""
    gpus, answer = await compute(session, node), await session.run(node, "nvidia-smi", "topo", "-m")
    topology = answer.parsed(nvidia_smi.parse_topology)
    if topology.error:
        raise answer.unreadable(topology.error)
    bonds = [[int(path[2:]) for path in gpu.paths.values() if _BOND.fullmatch(path)] for gpu in topology.gpus]
    joined = [own for own in bonds if own and len(own) >= len(gpus) - 1]
    if len(joined) < len(gpus):
        return 0
    speeds = [speed for own in await nvlinks(session, node, gpus) for speed in own.active_gbytes_s.values()]
    return max(map(min, joined)) * max(speeds, default=0)
