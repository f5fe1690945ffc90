"""nvidia-smi's CSV queries, its NVLink status, and the GPUs' part of its topology matrix."""

from functools import cache
from uuid import UUID

from orchestrator.sim import versions
from orchestrator.sim.hosts import Gpu
from orchestrator.sim.process import Process
from orchestrator.sim.programs import has_gpus, installed
from orchestrator.sim.sysfs import current_speed_gts
from orchestrator.sim.tools import nvlink

TENANT_PID = 31337
_GENERATIONS = {2.5: 1, 16: 4, 32: 5, 64: 6}
_UNITS = {"memory": " MiB", "utilization": " %"}
_UNKNOWN = "[N/A]"
_NOT_CSV = "\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help."


def bus_id(gpu: Gpu) -> str:
    """With the eight-digit domain and the upper case that NVIDIA's tools use."""
    return f"0000{gpu.function.address.upper()}"


def _gpu_fields(process: Process, index: int, gpu: Gpu) -> dict[str, object]:
    host, function = process.host, gpu.function
    memory = {"memory.total": gpu.memory_mib, "memory.used": gpu.tenant_mib, "memory.free": gpu.free_mib}
    return {
        "index": index,
        "count": len(process.host.gpus),
        **dict.fromkeys(("name", "gpu_name"), gpu.name),
        **dict.fromkeys(("uuid", "gpu_uuid"), gpu.uuid),
        **dict.fromkeys(("pci.bus_id", "gpu_bus_id"), bus_id(gpu)),
        "driver_version": host.state(versions.HostVersions).gpu_driver,
        "vbios_version": gpu.state(versions.GpuVersions).vbios,
        "compute_mode": "Default",
        **(dict.fromkeys(memory, _UNKNOWN) if host.hardware.unified_memory else memory),
        "utilization.gpu": 0 if gpu.idle else 100,
        "temperature.gpu": 34 if gpu.idle else 61,
        "pcie.link.gen.current": _GENERATIONS[current_speed_gts(process.host, function)],
        "pcie.link.gen.max": _GENERATIONS[function.speed_gts],
        "pcie.link.width.current": function.width,
        "pcie.link.width.max": function.full_width,
    }


def _fabric_fields(process: Process, index: int, gpu: Gpu) -> dict[str, object]:
    names = ("fabric.state", "fabric.status", "fabric.clusterUuid", "fabric.cliqueId")
    values: tuple[object, ...] = (_UNKNOWN,) * 4
    if joined := nvlink.partition(process.world, process.host):
        values = ("Completed", "Success", *joined)
    elif process.world.fabric.gpus.nvlink_nodes > 1:
        values = ("In Progress", _UNKNOWN, UUID(int=0), 0)
    return _gpu_fields(process, index, gpu) | dict(zip(names, values, strict=True))


def _app_fields(process: Process, index: int, gpu: Gpu) -> dict[str, object]:
    return {
        "pid": TENANT_PID + index,
        **dict.fromkeys(("name", "process_name"), "/usr/bin/python3"),
        **dict.fromkeys(("used_memory", "used_gpu_memory"), gpu.tenant_mib),
        "gpu_name": gpu.name,
        "gpu_uuid": gpu.uuid,
        "gpu_bus_id": bus_id(gpu),
    }


def _topology(process: Process) -> None:
    gpus = sorted(process.host.gpus, key=bus_id)
    active = {gpu: sum(map(bool, nvlink.link_speeds(process.world, process.host, gpu))) for gpu in gpus}

    def path(one: Gpu, other: Gpu) -> str:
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
        if speeds := nvlink.link_speeds(process.world, process.host, gpu):
            process.say(f"GPU {index}: {gpu.name} (UUID: {gpu.uuid})")
        if any(speeds):
            process.say(*(f"\t Link {n}: {f'{s:.5g} GB/s' if s else '<inactive>'}" for n, s in enumerate(speeds)))
        elif speeds:
            process.say("NVML: Unable to retrieve NVLink information as all links are inActive")


@cache
def _unit(field: str) -> str:
    return next((unit for word, unit in _UNITS.items() if word in field), "")


@installed("nvidia-smi", where=has_gpus)
async def nvidia_smi(process: Process, args: list[str]) -> None:
    if report := {"topo -m": _topology, "nvlink -s": _links}.get(" ".join(args)):
        report(process)
        return
    flags = {name: value.split(",") for name, _, value in (word.partition("=") for word in args)}
    style = flags.pop("--format", [])
    if list(flags) not in (["--query-gpu"], ["--query-compute-apps"]):
        process.not_modelled(args)
    if "csv" not in style:
        process.quit(_NOT_CSV, status=2)
    [(query, names)] = flags.items()
    of_gpus = _fabric_fields if any(name.startswith("fabric.") for name in names) else _gpu_fields
    describe = of_gpus if query == "--query-gpu" else _app_fields
    # It counts by PCI address, which is not CUDA's order.
    gpus = sorted(process.host.gpus, key=bus_id)
    known = describe(process, 0, gpus[0])
    for name in names:
        if name not in known:
            process.quit(f'Field "{name}" is not a valid field to query.', "", status=2)
    units = list(map(_unit, names))
    if "noheader" not in style:
        process.say(", ".join(f"{n} [{unit.strip()}]" if unit else n for n, unit in zip(names, units, strict=True)))
    shown = [unit * ("nounits" not in style) for unit in units]
    for index, gpu in enumerate(gpus):
        if describe is of_gpus or gpu.tenant_mib:
            fields = describe(process, index, gpu)
            cells = [f"{fields[n]}{unit * (fields[n] != _UNKNOWN)}" for n, unit in zip(names, shown, strict=True)]
            process.say(", ".join(cells))
