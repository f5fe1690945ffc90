"""nvidia-smi's CSV queries, and the GPUs' part of its topology matrix."""

from orchestrator.sim.model import Gpu
from orchestrator.sim.process import Process
from orchestrator.sim.programs import has_gpus, installed
from orchestrator.sim.sysfs import DRIVER_VERSION, current_speed_gts

TENANT_PID = 31337
_GENERATIONS = {2.5: 1, 16: 4, 32: 5, 64: 6}
_UNITS = {"memory": " MiB", "utilization": " %"}
_NOT_CSV = "\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help."


def bus_id(gpu: Gpu) -> str:
    """With the eight-digit domain and the upper case that NVIDIA's tools use."""
    return f"0000{gpu.function.address.upper()}"


def _gpu_fields(process: Process, index: int, gpu: Gpu) -> dict[str, object]:
    function = gpu.function
    return {
        "index": index,
        "count": len(process.host.gpus),
        **dict.fromkeys(("name", "gpu_name"), gpu.name),
        **dict.fromkeys(("uuid", "gpu_uuid"), gpu.uuid),
        **dict.fromkeys(("pci.bus_id", "gpu_bus_id"), bus_id(gpu)),
        "driver_version": DRIVER_VERSION,
        "compute_mode": "Default",
        "memory.total": gpu.memory_mib,
        "memory.used": gpu.tenant_mib,
        "memory.free": gpu.free_mib,
        "utilization.gpu": 0 if gpu.idle else 100,
        "temperature.gpu": 34 if gpu.idle else 61,
        "pcie.link.gen.current": _GENERATIONS[current_speed_gts(process.host, function)],
        "pcie.link.gen.max": _GENERATIONS[function.speed_gts],
        "pcie.link.width.current": function.width,
        "pcie.link.width.max": 16,
    }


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

    def path(one: Gpu, other: Gpu) -> str:
        if one is other:
            return " X "
        return "NV18" if process.host.hardware.nvlink_gbytes_s and one.compute and other.compute else "SYS"

    names = [f"GPU{index}" for index in range(len(gpus))]
    process.say("\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]))
    for name, gpu in zip(names, gpus, strict=True):
        process.say(
            "\t".join([name, *(path(gpu, other) for other in gpus), f"0-{process.host.cores - 1}", "0", "", "N/A"])
        )
    process.say("", "Legend:", "", "  X    = Self")


@installed("nvidia-smi", where=has_gpus)
async def nvidia_smi(process: Process, args: list[str]) -> None:
    if args == ["topo", "-m"]:
        _topology(process)
        return
    flags = {name: value.split(",") for name, _, value in (word.partition("=") for word in args)}
    style = flags.pop("--format", [])
    if list(flags) not in (["--query-gpu"], ["--query-compute-apps"]):
        process.not_modelled(args)
    if "csv" not in style:
        process.quit(_NOT_CSV, status=2)
    [(query, names)] = flags.items()
    describe = _gpu_fields if query == "--query-gpu" else _app_fields
    # It counts by PCI address, which is not CUDA's order.
    gpus = sorted(process.host.gpus, key=bus_id)
    for name in names:
        if name not in describe(process, 0, gpus[0]):
            process.quit(f'Field "{name}" is not a valid field to query.', "", status=2)
    units = [next((unit for word, unit in _UNITS.items() if word in name), "") for name in names]
    if "noheader" not in style:
        process.say(", ".join(f"{n} [{unit.strip()}]" if unit else n for n, unit in zip(names, units, strict=True)))
    for index, gpu in enumerate(gpus):
        if describe is _gpu_fields or gpu.tenant_mib:
            fields = describe(process, index, gpu)
            cells = (f"{fields[n]}{unit * ('nounits' not in style)}" for n, unit in zip(names, units, strict=True))
            process.say(", ".join(cells))
