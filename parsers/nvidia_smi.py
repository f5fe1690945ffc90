"""nvidia-smi's CSV queries (`--format=csv,noheader,nounits`) and its `topo -m` matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from parsers.errors import NotThisTool
from parsers.lines import INTEGER, complaint, split

GPU_FIELDS = (
    "index",
    "uuid",
    "name",
    "pci.bus_id",
    "memory.total",
    "memory.free",
    "utilization.gpu",
    "driver_version",
    "pcie.link.width.current",
    "pcie.link.width.max",
)
PROCESS_FIELDS = ("gpu_uuid", "pid", "process_name", "used_memory")

REFUSAL = (
    r"^(?:NVIDIA-SMI (?:has failed|couldn't find)|Failed to initialize NVML|No devices were found"
    r"|Unable to determine the device handle|Field \".{0,100}\" is not a valid field|Failed to run topology matrix)"
)
_BUS_ID = re.compile(r"([0-9A-Fa-f]{4,8}):([0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])")
_COUNT = re.compile(rf"({INTEGER})(?: MiB| %)?")
_CUT = "the last line has no end, and is left out"
_TOPOLOGY_HEADER = re.compile(r"GPU0(?:\s++(?!X\b)\S|$)")
_PATH = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C|N/A")
_NIC_NAME = re.compile(r"(NIC\d++): (\S+)")


@dataclass(frozen=True)
class Gpu:
    """A figure is None where it was not asked for, or where nvidia-smi gave a bracketed excuse such as [N/A]."""

    index: int
    uuid: str
    name: str
    bus_id: str
    """As in sysfs: "0000:1b:00.0"."""
    memory_total_mib: int | None
    memory_free_mib: int | None
    utilization_percent: int | None
    driver: str | None
    pcie_width: int | None
    pcie_max_width: int | None


@dataclass(frozen=True)
class GpuList:
    gpus: tuple[Gpu, ...]
    error: str | None


@dataclass(frozen=True)
class Process:
    gpu_uuid: str
    pid: int | None
    name: str | None
    used_memory_mib: int | None


@dataclass(frozen=True)
class ProcessList:
    processes: tuple[Process, ...]
    error: str | None


@dataclass(frozen=True)
class TopologyGpu:
    name: str
    paths: dict[str, str]
    """By the name of each other GPU and each NIC: NV18, PIX, PXB, PHB, NODE or SYS."""
    cpu_affinity: str | None
    numa_affinity: str | None


@dataclass(frozen=True)
class Topology:
    gpus: tuple[TopologyGpu, ...]
    nics: dict[str, str | None]
    """From each NIC's column name to its RDMA device, or None where the legend is missing."""
    error: str | None


def parse_gpus(text: str, fields: Sequence[str] = GPU_FIELDS) -> GpuList:
    """Read `--query-gpu=FIELDS`. The fields include index, uuid, name and pci.bus_id, in any order."""
    found, error = records(text, fields, free_text="name")
    gpus = tuple(gpu for record in found if (gpu := _gpu(record)))
    if not (gpus or complaint(REFUSAL, split(text).all)):
        raise NotThisTool("nvidia-smi --query-gpu")
    return GpuList(gpus, error or ("the line of one GPU cannot be read" if len(gpus) < len(found) else None))


def parse_processes(text: str) -> ProcessList:
    """Read `--query-compute-apps=PROCESS_FIELDS`. Idle GPUs print nothing, so here empty text is an answer."""
    found, error = records(text, PROCESS_FIELDS, free_text="process_name")
    processes = tuple(
        Process(record["gpu_uuid"], _count(record, "pid"), record.get("process_name"), _count(record, "used_memory"))
        for record in found
        if record.get("gpu_uuid", "").startswith(("GPU-", "MIG-"))
    )
    if text.strip() and not (processes or complaint(rf"{REFUSAL}|^GPU-|^No running processes", split(text).all)):
        raise NotThisTool("nvidia-smi --query-compute-apps")
    return ProcessList(processes, error or ("one line cannot be read" if len(processes) < len(found) else None))


def records(text: str, fields: Sequence[str], free_text: str) -> tuple[list[dict[str, str]], str | None]:
    """Each line's known values by field. Nothing is quoted, so surplus commas belong to the `free_text` field."""
    lines = split(text)
    start, found = fields.index(free_text), []
    for line in lines.whole:
        cells = line.split(",")
        if len(cells) >= len(fields) and cells[0] != fields[0]:
            end = start + 1 + len(cells) - len(fields)
            values = [cell.strip() for cell in (*cells[:start], ",".join(cells[start:end]), *cells[end:])]
            known = zip(fields, values, strict=True)
            found.append({name: value for name, value in known if value != "N/A" and not value.startswith("[")})
    return found, complaint(REFUSAL, lines.all) or (_CUT if lines.tail else None)


def _count(record: dict[str, str], field: str) -> int | None:
    found = _COUNT.fullmatch(record.get(field, ""))
    return int(found[1]) if found else None


def _gpu(record: dict[str, str]) -> Gpu | None:
    index, bus = _count(record, "index"), _BUS_ID.fullmatch(record.get("pci.bus_id", ""))
    if index is None or bus is None or not {"uuid", "name"} <= record.keys():
        return None
    return Gpu(
        index=index,
        uuid=record["uuid"],
        name=record["name"],
        bus_id=f"{int(bus[1], 16):04x}:{bus[2].lower()}",
        memory_total_mib=_count(record, "memory.total"),
        memory_free_mib=_count(record, "memory.free"),
        utilization_percent=_count(record, "utilization.gpu"),
        driver=record.get("driver_version"),
        pcie_width=_count(record, "pcie.link.width.current"),
        pcie_max_width=_count(record, "pcie.link.width.max"),
    )


def parse_topology(text: str) -> Topology:
    lines = split(text)
    start = next((n for n, line in enumerate(lines.whole) if _TOPOLOGY_HEADER.match(line) and "CPU" in line), None)
    if start is None:
        refusal = complaint(REFUSAL, lines.all)
        if refusal is None:
            raise NotThisTool("nvidia-smi topo -m")
        return Topology((), {}, refusal)

    devices, _, affinities = lines.whole[start].partition("CPU")
    columns = dict.fromkeys(devices.split())
    rows: dict[str, list[str]] = {}
    for name, *cells in (line.split() for line in lines.trusted(re.compile(r".*\sN/A"))[start + 1 :] if line):
        if name in columns and len(cells) >= len(columns) and all(map(_PATH.fullmatch, cells[: len(columns)])):
            rows.setdefault(name, cells)
    gpu_names = [name for name in columns if name.startswith("GPU")]
    legend = {found[1]: found[2] for line in lines.whole if (found := _NIC_NAME.fullmatch(line))}
    # Older drivers name the RDMA device in the header, and have no legend.
    nics = {name: legend.get(name) if name.startswith("NIC") else name for name in columns if name[:3] != "GPU"}
    missing = [f"the row of {name}" for name in gpu_names if name not in rows]
    # A last line without its newline completes the legend, though the name in it may have lost a digit.
    listed = {*legend, lines.tail.partition(": ")[0]}
    missing += [f"the legend's line for {name}" for name in nics if name.startswith("NIC") and name not in listed]
    has_numa = "NUMA Affinity" in " ".join(affinities.split())
    return Topology(
        gpus=tuple(_topology_gpu(name, list(columns), rows[name], has_numa) for name in gpu_names if name in rows),
        nics=nics,
        error=f"the output lacks {missing[0]}" if missing else None,
    )


def _topology_gpu(name: str, columns: list[str], cells: list[str], has_numa: bool) -> TopologyGpu:
    cpus, numa, *_ = (*(None if cell == "N/A" else cell for cell in cells[len(columns) :]), None, None)
    paths = {column: cell for column, cell in zip(columns, cells, strict=False) if column != name}
    return TopologyGpu(name, paths, cpus, numa if has_numa else None)
