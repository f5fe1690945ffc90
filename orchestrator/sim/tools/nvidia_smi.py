"""nvidia-smi's XML query, its list of processes, NVLink's status and errors, and its topology matrices' GPUs."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple
from uuid import UUID
from xml.sax.saxutils import escape

from orchestrator.sim import serials, versions
from orchestrator.sim.hosts import SimGpu
from orchestrator.sim.process import Process, has_gpus, installed
from orchestrator.sim.tools import cuda
from orchestrator.spec.machine import Machine

TENANT_PID, _DESKTOP_PID = 31337, 2100
_LIST_PROCESSES = "--query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv,noheader,nounits"


class GpuClient(NamedTuple):
    """A process that has a context on a GPU."""

    pid: int
    type: str
    name: str
    used_mib: int


@dataclass
class GpuHealth:
    clients: list[GpuClient] = field(default_factory=list)
    """Beside the machine's own desktop, and any job."""
    lost: bool = False
    """It has fallen off the bus."""
    needs_reset: bool = False
    uncorrected: int = 0
    """ECC errors in its DRAM."""
    remap_pending: bool = False
    remap_failed: bool = False
    slowdown: Literal["brake", "hot"] | None = None
    """The second holds only under load."""
    slowed_s: float = 0


def has_ecc(machine: Machine) -> bool:
    return not machine.unified_memory and machine.peer_access


def bus_id(gpu: SimGpu) -> str:
    """With the eight-digit domain and the upper case that NVIDIA's tools use."""
    return f"0000{gpu.function.address.upper()}"


def _branch(process: Process) -> int:
    return int(process.host.state(versions.HostVersions).gpu_driver.partition(".")[0])


def _clients(index: int, gpu: SimGpu) -> list[GpuClient]:
    job = [GpuClient(TENANT_PID + index, "C", "/usr/bin/python3", gpu.tenant_mib)] if gpu.tenant_mib else []
    listed = enumerate(gpu.card.processes, _DESKTOP_PID + 100 * index)
    desktop = [GpuClient(pid, "C+G", each.name, each.memory_mib) for pid, each in listed]
    return [*desktop, *gpu.state(GpuHealth).clients, *job]


def _reachable(process: Process) -> list[tuple[int, SimGpu]]:
    """By index, which follows the PCI address and not CUDA's order. Older drivers give up at a lost GPU."""
    gpus = list(enumerate(sorted(process.host.gpus, key=bus_id)))
    for index, gpu in gpus:
        if gpu.state(GpuHealth).lost:
            words, address = "Unable to determine the device handle for GPU", gpu.function.address.upper()
            if _branch(process) < 560:
                process.quit(f"{words}{address}: Unknown Error", status=255)
            process.say(f"{words}{index}: {address}: Unknown Error")
    if not (left := [(index, gpu) for index, gpu in gpus if not gpu.state(GpuHealth).lost]):
        process.quit("No devices were found", status=6)
    return left


def _fabric(process: Process, gpu: SimGpu) -> dict[str, object]:
    values: tuple[object, ...] = ("N/A",) * 4
    if joined := cuda.partition(process.world, process.host):
        values = ("Completed", "Success", joined[1], joined[0])
    elif process.world.fabric.gpus.nvlink_nodes > 1:
        values = ("In Progress", "N/A", 0, UUID(int=0))
    elif cuda.link_speeds(process.host, gpu):
        values = ("Completed", "Success", 0, UUID(int=0))
    tags = ("state", "status", "cliqueId", "clusterUuid")
    return dict(zip(tags[: 2 if _branch(process) <= 535 else 4], values, strict=False))


def _health(process: Process, gpu: SimGpu) -> dict[str, object]:
    """A busy GPU sits at its power cap. A GeForce card and a Spark have neither ECC nor spare rows."""
    own, branch, busy = gpu.state(GpuHealth), _branch(process), not gpu.idle
    hot, brake, word = own.slowdown == "hot", own.slowdown == "brake", "event" if branch >= 535 else "throttle"
    active = {
        "gpu_idle": not busy,
        "sw_power_cap": busy,
        "hw_slowdown": brake or (hot and busy),
        "hw_thermal_slowdown": hot and busy,
        "hw_power_brake_slowdown": brake,
        "sw_thermal_slowdown": hot and busy,
    }
    spent = {"sw_therm_slowdown": hot, "hw_therm_slowdown": hot, "hw_power_brake": brake}
    ecc, yes = gpu.compute and has_ecc(process.host.machine), ("No", "Yes")
    errors = {"dram_correctable": 0 if ecc else "N/A", "dram_uncorrectable": own.uncorrected if ecc else "N/A"}
    rows = {"corr": 0, "unc": own.uncorrected, "pending": yes[own.remap_pending], "failure": yes[own.remap_failed]}
    counters = "clocks_event_reasons_counters"
    return {
        "gpu_reset_status": {"reset_required": yes[own.needs_reset]} if branch < 570 else [],
        "gpu_recovery_action": ("Reset" if own.needs_reset else "None") if branch >= 570 else [],
        f"clocks_{word}_reasons": {
            f"clocks_{word}_reason_{name}": "Active" if holds else "Not Active" for name, holds in active.items()
        },
        counters: {f"{counters}_{name}": f"{own.slowed_s * 1e6 * counts:.0f} us" for name, counts in spent.items()}
        if branch >= 570
        else [],
        "utilization": {"gpu_util": f"{100 * (gpu.benchmarks > gpu.transfers or bool(gpu.tenant_mib))} %"},
        "ecc_errors": {"volatile": errors, "aggregate": errors},
        "remapped_rows": {f"remapped_row_{name}": value for name, value in rows.items()} if ecc else "N/A",
        "temperature": {
            "gpu_temp": f"{(92 if hot else 68) if busy else 33} C",
            "gpu_target_temperature": "83 C" if "RTX" in gpu.name else "N/A",
        },
        "clocks": {"sm_clock": f"{1830 * gpu.clock_share if busy else 345:.0f} MHz"},
    }


def _elements(fields: dict[str, object], depth: int) -> list[str]:
    """A list stands for an element that is repeated."""
    lines, indent = [], "\t" * depth
    for tag, content in fields.items():
        for each in content if isinstance(content, list) else [content]:
            if isinstance(each, dict):
                lines += [f"{indent}<{tag}>", *_elements(each, depth + 1), f"{indent}</{tag}>"]
            else:
                lines.append(f"{indent}<{tag}>{escape(str(each))}</{tag}>")
    return lines


def _xml(process: Process) -> None:
    """A few of the real tool's hundreds of elements, in its order."""
    branch, version = _branch(process), process.host.state(versions.HostVersions).gpu_driver
    gpus, schema = _reachable(process), 11 if branch < 535 else 12 if branch < 580 else 13
    head: dict[str, object] = {"driver_version": version}
    if branch >= 610:
        notice = "[Deprecated; will be removed in CUDA 14.0. Use KMD Version instead]"
        head = {"driver_version": f"{version} {notice}", "kmd_version": version}
    process.say('<?xml version="1.0" ?>', f'<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v{schema}.dtd">')
    process.say("<nvidia_smi_log>", *_elements(head | {"attached_gpus": len(process.host.gpus)}, 1))
    for index, gpu in gpus:
        clients, unified = _clients(index, gpu), process.host.machine.unified_memory
        used_mib = sum(client.used_mib for client in clients)
        memory = {
            "total": gpu.memory_mib,
            "used": used_mib + gpu.cache_mib,
            "free": gpu.free_mib + gpu.tenant_mib - used_mib,
        }
        running = [
            {"pid": each.pid, "type": each.type, "process_name": each.name, "used_memory": f"{each.used_mib} MiB"}
            for each in clients
        ]
        fields: dict[str, object] = {
            "product_name": gpu.name,
            "product_brand": "GeForce" if "GeForce" in gpu.name else "NVIDIA RTX" if "RTX" in gpu.name else "NVIDIA",
            "serial": (serial := serials.of_gpu(process.host, gpu)),
            "uuid": gpu.uuid,
            "vbios_version": gpu.state(versions.GpuVersions).vbios,
            "board_id": hex(gpu.function.domain << 16 | gpu.function.bus << 8),
            "board_part_number": "N/A" if serial == "N/A" else "SIM-BOARD-01",
            "gpu_part_number": "SIM-GPU-A1",
            **({"platformInfo": {"module_id": index + 1}} if branch >= 570 else {"gpu_module_id": index + 1}),
            "pci": {"pci_bus_id": bus_id(gpu), "replay_counter": 0},
            "fb_memory_usage": {tag: "N/A" if unified else f"{mib} MiB" for tag, mib in memory.items()},
            **_health(process, gpu),
            "fabric": _fabric(process, gpu) if branch >= 525 else [],
            "processes": {"process_info": running},
        }
        process.say(f'\t<gpu id="{bus_id(gpu)}">', *_elements(fields, 2), "\t</gpu>", "")
    process.say("</nvidia_smi_log>")


def _peer_access(process: Process) -> None:
    gpus = _reachable(process)

    def status(one: SimGpu, other: SimGpu) -> str:
        if one is other or cuda.peer_access(process.host, one, other):
            return "X" if one is other else "OK"
        return "GNS" if "GeForce" in one.name + other.name else "NS"

    process.say("\t".join([" ", *(f"GPU{index}" for index, _ in gpus), ""]))
    for index, gpu in gpus:
        process.say("\t".join([f" GPU{index}", *(status(gpu, other) for _, other in gpus), ""]))
    process.say("", "Legend:", "", "  X    = Self", "  OK   = Status Ok", "  GNS  = GPU not supported")


def _topology(process: Process) -> None:
    gpus = sorted(process.host.gpus, key=bus_id)
    active = {gpu: sum(map(bool, cuda.link_speeds(process.host, gpu))) for gpu in gpus}

    def path(one: SimGpu, other: SimGpu) -> str:
        if one is other:
            return " X "
        return f"NV{bonded}" if (bonded := min(active[one], active[other])) else "SYS"

    names = [f"GPU{index}" for index in range(len(gpus))]
    process.say("\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]))
    for name, gpu in zip(names, gpus, strict=True):
        process.say(
            "\t".join([name, *(path(gpu, other) for other in gpus), f"0-{process.host.cores - 1}", "0", "", "N/A"])
        )
    process.say("", "Legend:", "", "  X    = Self")


def _links(process: Process) -> None:
    for index, gpu in enumerate(sorted(process.host.gpus, key=bus_id)):
        if speeds := cuda.link_speeds(process.host, gpu):
            process.say(f"GPU {index}: {gpu.name} (UUID: {gpu.uuid})")
        elif _branch(process) >= 595:
            process.say(f"GPU {index}: {gpu.name} (UUID: {gpu.uuid})", "Device does not have or support Nvlink")
        if any(speeds):
            process.say(*(f"\t Link {n}: {f'{s:.5g} GB/s' if s else '<inactive>'}" for n, s in enumerate(speeds)))
        elif speeds:
            process.say("NVML: Unable to retrieve NVLink information as all links are inActive")


@cache
def _clean_links(links: tuple[int, ...], fifth_generation: bool) -> str:
    """Some of the counters of each link that is up."""
    old, new = ("Replay Errors", "Recovery Errors", "CRC Errors"), ("Link recovery failed events", "Symbol Errors")
    return "\n".join("".join(f"\t Link {n}: {name}: 0\n" for name in (new if fifth_generation else old)) for n in links)


def _link_errors(process: Process) -> None:
    for index, gpu in _reachable(process):
        if speeds := cuda.link_speeds(process.host, gpu):
            up = tuple(number for number, speed in enumerate(speeds) if speed)
            process.say(f"GPU {index}: {gpu.name} (UUID: {gpu.uuid})", _clean_links(up, max(speeds) > 40))


def _processes(process: Process) -> None:
    for index, gpu in _reachable(process):
        computing = (each for each in _clients(index, gpu) if each.type != "G")
        process.say(*(f"{gpu.uuid}, {each.pid}, {each.name}, {each.used_mib}" for each in computing))


@installed("nvidia-smi", where=has_gpus)
async def nvidia_smi(process: Process, args: list[str]) -> None:
    reports = {"-q -x": _xml, "topo -m": _topology, "topo -p2p w": _peer_access, "nvlink -s": _links}
    reports["nvlink -e"] = _link_errors
    report = _processes if " ".join(args) == _LIST_PROCESSES else reports.get(" ".join(args))
    (report or process.not_modelled(args))(process)
