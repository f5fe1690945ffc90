"""All that a node says about the health of its GPUs at one time: nvidia-smi's counters, and the kernel's Xid lines."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.probes import gpus, host
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session
from orchestrator.topology.parts import Part
from orchestrator.transport.requests import Command
from parsers import kernel_log, nvidia_smi
from parsers.kernel_log import KernelLog
from parsers.nvidia_smi import SmiGpu

# The rest of the log is other people's business, and stays on the node. The times of its two ends show what it covers,
# by the log's own clock, which drifts from the uptime.
_XID_LINES = r"""log=$("$1") || exit
printf '%s\n' "$log" | awk '
match($0, /^\[ *[0-9]+\.[0-9]+\]/) { time = substr($0, 1, RLENGTH); if (!lines++) print time }
/NVRM: Xid|SXid \(|NVRM: GPU .*fallen off the bus/
END { print (lines || NR > 1 || length($0) ? time : "[0.0]"); print "end" }'"""
_END = "\nend\n"
_DRIVER = "/sys/bus/pci/drivers/nvidia"
_3D_CONTROLLER = "0x0302"
_NEEDS_ROOT = RunState(set[str])


@dataclass(frozen=True)
class Sample:
    node: str
    boot: str
    time_s: float
    gpus: Mapping[str, SmiGpu] | Obstacle
    """The compute GPUs, by part."""
    slots: Mapping[str, str | None]
    """By PCI address without its function, the part that a GPU is. None for a display card."""
    log: KernelLog | Obstacle
    nvlinks: Mapping[str, Mapping[str, int]] | Obstacle = field(default_factory=dict)
    """Each GPU's error counters, by UUID."""
    evidence: tuple[int, ...] = ()

    def counters(self, part: str) -> dict[str, int]:
        if isinstance(self.gpus, Obstacle) or not (gpu := self.gpus.get(part)):
            return {}
        return {**gpu.health.counters, **({} if isinstance(self.nvlinks, Obstacle) else self.nvlinks.get(gpu.uuid, {}))}


async def sample(session: Session, node: str, *, fresh: bool = True) -> Sample:
    """Without `fresh`, the run's last query of the GPUs will do. The log comes last, to hold any Xid of the query."""
    boot, found = (await host.identity(session, node)).boot_id, await attempt(by_part(session, node, fresh=fresh))
    nvlinks: Mapping[str, Mapping[str, int]] | Obstacle = {}
    if isinstance(found, Obstacle):
        slots = await _slots_on_the_bus(session, node)
    else:
        slots = dict.fromkeys(_slot(gpu.bus_id) for gpu in await gpus.listed(session, node))
        slots |= {_slot(gpu.bus_id): part for part, gpu in found.items()}
        if session.fabric.design_of(node).gpus.nvlinks:
            nvlinks = await attempt(_nvlink_errors(session, node, found))
    log = await attempt(xid_lines(session, node))
    return Sample(node, boot, asyncio.get_running_loop().time(), found, slots, log, nvlinks, tuple(session.evidence))


async def by_part(session: Session, node: str, *, fresh: bool = True) -> dict[str, SmiGpu]:
    compute = await gpus.compute(session, node, fresh=fresh)
    every = {gpu.uuid: gpu for gpu in await gpus.listed(session, node)}
    return {gpu.name: every[gpu.uuid] for gpu in compute}


def _slot(address: str) -> str:
    return address.rpartition(".")[0]


async def _slots_on_the_bus(session: Session, node: str) -> dict[str, str | None]:
    """A GPU that nvidia-smi has lost stays bound to the driver. A display card is told by its PCI class."""
    found = await attempt(host.read_whole(session, node, f"{_DRIVER}/*:*/class"))
    classes = {} if isinstance(found, Obstacle) else {_slot(path.split("/")[-2]): kind for path, kind in found.items()}
    for compute in (list(classes), [slot for slot, kind in classes.items() if kind.startswith(_3D_CONTROLLER)]):
        if len(compute) == session.fabric.design_of(node).gpus.count:
            return dict.fromkeys(classes) | {slot: Part.gpu(node, n) for n, slot in enumerate(sorted(compute))}
    return {}


async def _nvlink_errors(session: Session, node: str, found: Mapping[str, SmiGpu]) -> dict[str, dict[str, int]]:
    answer = await session.run(node, "nvidia-smi", "nvlink", "-e")
    errors = answer.parsed(nvidia_smi.parse_nvlink_errors)
    if errors.error or any(gpu.uuid not in errors.gpus for gpu in found.values()):
        raise answer.unreadable(errors.error or "it does not list the NVLinks of every GPU")
    return errors.gpus


async def xid_lines(session: Session, node: str) -> KernelLog:
    """Most distributions keep the log for root. An inventory that declines it is not asked for sudo."""
    restricted = _NEEDS_ROOT.of(session.nodes)

    async def ask() -> Answer:
        argv = ("sh", "-c", _XID_LINES, "railcheck-xid", session.program("dmesg"))
        return (await session.ask(node, Command(argv, sudo=node in restricted))).ran("dmesg")

    answer = await ask()
    if not (answer.output.ok or node in restricted or "kernel-log" in session.fabric.declined):
        restricted.add(node)
        answer = await ask()
    if not answer.output.ok:
        raise answer.unreadable(answer.error_text, "dmesg")
    if not answer.output.stdout.endswith(_END):
        raise answer.unreadable("its answer is cut short", "dmesg")
    log, lines = answer.parsed(kernel_log.parse, tool="dmesg"), answer.output.stdout.removesuffix(_END).split("\n")
    if log.error or not (kernel_log.UPTIME.match(lines[0]) and kernel_log.UPTIME.match(lines[-1])):
        raise answer.unreadable(log.error or "its lines do not say when they were written", "dmesg")
    return log


async def fabric_manager_failed(session: Session, node: str) -> bool:
    """Only systemd's own word counts: the service may also run in a container, or on a virtual machine's host."""
    answer = await session.run(node, "systemctl", "is-failed", "nvidia-fabricmanager")
    return answer.output.ok and answer.output.stdout.strip() == "failed"
