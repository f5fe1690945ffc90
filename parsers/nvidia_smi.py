"""nvidia-smi's `-q -x`, process list, `topo`, `nvlink -s` and `-e`, and `nvidia-imex-ctl -N`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.sax.saxutils import escape, unescape

from parsers.text import DECIMAL, INTEGER, NotThisTool, matching_line, sections, split

PROCESS_FIELDS = ("gpu_uuid", "pid", "process_name", "used_memory")

_REFUSAL = (
    r"^(?:NVIDIA-SMI (?:has failed|couldn't find)|Failed to initialize NVML|No devices were found"
    r"|Unable to determine the device handle|Field \".{0,100}\" is not a valid field|Failed to run topology matrix)"
)
_BUS_ID = re.compile(r"([0-9A-Fa-f]{4,8}):([0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])")
_COUNT = re.compile(rf"({INTEGER})(?: (?:MiB|MHz|us|C|%))?")
_LOST = re.compile(r"Unable to determine the device handle for (?i:gpu)(.{0,40}?): (?:Unknown Error|GPU is lost)")
_ROOT, _ROOT_END = "<nvidia_smi_log>", "</nvidia_smi_log>"
_PROCESS_NAME = re.compile(r"(?<=<process_name>).{0,8192}?(?=</process_name>)")
_NO_VALUE = re.compile(r"N/A|\[.*|Unknown Error|GPU is lost|GPU requires reset|Insufficient Permissions|")
_VERSION = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,6}){1,3}")
_CUT = "the last line has no end, and is left out"
_TOPOLOGY_HEADER = re.compile(r"GPU0(?:\s++(?!X\b)\S|$)")
_PATH = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C|N/A")
_NIC_NAME = re.compile(r"(NIC\d++): (\S+)")


@dataclass(frozen=True)
class SmiProcess:
    gpu_uuid: str
    pid: int | None
    name: str | None
    used_memory_mib: int | None
    type: str | None = None
    """C for compute, G for graphics, M for MPS, or a sum such as C+G. The CSV list does not give it."""


@dataclass(frozen=True)
class GpuFabric:
    """A GPU's registration with the NVLink fabric manager. Driver 535 gives no cluster or clique."""

    state: str | None
    status: str | None
    cluster_uuid: str | None
    clique: str | None


@dataclass(frozen=True)
class SmiHealth:
    counters: dict[str, int]
    """Those that the GPU has. ECC's and the rows' last for its life, but for the volatile one, which a reset clears."""
    flags: tuple[str, ...]
    """The names in `_FLAGS` that hold."""
    reports_slowdown: bool
    recovery: str | None
    """What the driver asks for, such as Reset. "None" is its word for nothing, and an old driver has no word."""
    temperature_c: int | None
    target_c: int | None
    """Only a card with a fan of its own has one."""
    clock_mhz: int | None
    busy_percent: int | None
    unread: tuple[str, ...]
    """The fields of ECC, remapping and slowdown that hold neither a value nor N/A."""

    @property
    def needs_recovery(self) -> bool:
        return bool(_RECOVERY.search(self.recovery or ""))


@dataclass(frozen=True)
class GpuLabel:
    """What a return form asks for. The module is its socket, as the baseboard's maker numbers them."""

    serial: str | None
    board_part: str | None
    gpu_part: str | None
    board_id: str | None
    module_id: str | None


@dataclass(frozen=True)
class SmiGpu:
    """A field is None where the driver lacks it, or gave an excuse such as N/A."""

    index: int
    uuid: str
    name: str
    bus_id: str
    """As in sysfs: "0000:1b:00.0"."""
    memory_total_mib: int | None
    memory_free_mib: int | None
    driver: str | None
    vbios: str | None
    brand: str | None
    fabric: GpuFabric
    processes: tuple[SmiProcess, ...]
    health: SmiHealth
    label: GpuLabel


@dataclass(frozen=True)
class GpuList:
    gpus: tuple[SmiGpu, ...]
    error: str | None


@dataclass(frozen=True)
class ProcessList:
    processes: tuple[SmiProcess, ...]
    error: str | None


@dataclass(frozen=True)
class TopologyGpu:
    name: str
    paths: dict[str, str]
    """By the name of each other GPU and each NIC: NV18, PIX, PXB, PHB, NODE or SYS."""
    cpu_affinity: str | None
    numa_affinity: str | None


@dataclass(frozen=True)
class TopoMatrix:
    gpus: tuple[TopologyGpu, ...]
    nics: dict[str, str | None]
    """From each NIC's column name to its RDMA device, or None where the legend is missing."""
    error: str | None


def parse_gpus(text: str) -> GpuList:
    """Read `-q -x`."""
    text = "\n".join(lines := split(text).all)
    start, end = text.find(_ROOT), text.rfind(_ROOT_END)
    if start < 0:
        if refusal := matching_line(_REFUSAL, lines):
            return GpuList((), refusal)
        raise NotThisTool("nvidia-smi -q -x")
    # Starting at the root leaves out the DTD, and any entities with it. A process's name may come unescaped.
    document = _PROCESS_NAME.sub(lambda name: escape(unescape(name[0])), text[start : end + len(_ROOT_END)])
    try:
        root = ElementTree.fromstring(document)
    except (ElementTree.ParseError, ValueError):
        return GpuList((), "its XML is cut short or damaged")
    # From 610 the kernel module's version has a tag of its own, and the old one carries a notice.
    version = _VERSION.match(_text(root, "kmd_version") or _text(root, "driver_version") or "")
    found = [_gpu(index, element, version and version[0]) for index, element in enumerate(root.findall("gpu"))]
    return GpuList(tuple(filter(None, found)), None if all(found) else "one GPU has no name, UUID or PCI address")


def lost_gpus(text: str) -> list[str]:
    """The PCI address, or else the index, of each GPU that any query says the driver can no longer reach."""
    return list(dict.fromkeys(_address(_BUS_ID.search(named)) or named.strip() for named in _LOST.findall(text)))


def _text(element: ElementTree.Element, path: str) -> str | None:
    return _known(element.findtext(path, ""))


def _known(text: str) -> str | None:
    return None if _NO_VALUE.fullmatch(text.strip()) else text.strip()


def _count(text: str | None) -> int | None:
    found = _COUNT.fullmatch(text or "")
    return int(found[1]) if found else None


def _address(bus_id: re.Match[str] | None) -> str | None:
    return f"{int(bus_id[1], 16):04x}:{bus_id[2].lower()}" if bus_id else None


def _gpu(index: int, gpu: ElementTree.Element, driver: str | None) -> SmiGpu | None:
    uuid, name, address = _text(gpu, "uuid"), _text(gpu, "product_name"), _address(_BUS_ID.fullmatch(gpu.get("id", "")))
    if not (uuid and name and address):
        return None
    return SmiGpu(
        index=index,
        uuid=uuid,
        name=name,
        bus_id=address,
        memory_total_mib=_count(_text(gpu, "fb_memory_usage/total")),
        memory_free_mib=_count(_text(gpu, "fb_memory_usage/free")),
        driver=driver,
        vbios=_text(gpu, "vbios_version"),
        brand=_text(gpu, "product_brand"),
        fabric=GpuFabric(*(_text(gpu, f"fabric/{tag}") for tag in ("state", "status", "clusterUuid", "cliqueId"))),
        processes=tuple(_process(uuid, element) for element in gpu.findall("processes/process_info")),
        health=_health(gpu),
        label=GpuLabel(
            serial=_text(gpu, "serial"),
            board_part=_text(gpu, "board_part_number"),
            gpu_part=_text(gpu, "gpu_part_number"),
            board_id=_text(gpu, "board_id"),
            module_id=_text(gpu, "platformInfo/module_id") or _text(gpu, "gpu_module_id"),
        ),
    )


_SLOWED = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
_UNCORRECTED = ("sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded", "dram_uncorrectable")
_CORRECTED = ("sram_correctable", "dram_correctable", "single_bit/total")
# Each is the sum of the fields that this driver and this GPU have.
_COUNTERS = {
    "ecc_corrected": [f"ecc_errors/aggregate/{tag}" for tag in _CORRECTED],
    "ecc_uncorrected": [f"ecc_errors/aggregate/{tag}" for tag in (*_UNCORRECTED, "double_bit/total")],
    "ecc_uncorrected_volatile": [f"ecc_errors/volatile/{tag}" for tag in (*_UNCORRECTED, "double_bit/total")],
    "rows_remapped_corrected": ["remapped_rows/remapped_row_corr"],
    "rows_remapped_uncorrected": ["remapped_rows/remapped_row_unc"],
    "sw_power_cap_us": [f"{_SLOWED}sw_power_cap"],
    "sw_thermal_us": [f"{_SLOWED}sw_therm_slowdown"],
    "hw_thermal_us": [f"{_SLOWED}hw_therm_slowdown"],
    "power_brake_us": [f"{_SLOWED}hw_power_brake"],
}


def _reason(name: str) -> list[str]:
    """Driver 535 renamed them."""
    return [f"clocks_{word}_reasons/clocks_{word}_reason_{name}" for word in ("event", "throttle")]


_FLAGS = {
    "idle": _reason("gpu_idle"),
    "hw_thermal": _reason("hw_thermal_slowdown"),
    "sw_thermal": _reason("sw_thermal_slowdown"),
    "power_brake": _reason("hw_power_brake_slowdown"),
    "sram_threshold_exceeded": ["ecc_errors/aggregate/sram_threshold_exceeded"],
    "unrepairable": ["ecc_errors/unrepairable_memory"],
    "remap_failed": ["remapped_rows/remapped_row_failure"],
    "repair_pending": [
        *("remapped_rows/remapped_row_pending", "retired_pages/pending_retirement"),
        *("ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"),
    ],
}
_HOLDS = {"Active": True, "Yes": True, "Not Active": False, "No": False}
_LACKED = re.compile(r"\[?(?:N/A|Not Supported)\]?|.*deprecated")
_NEEDS_RESET = "GPU requires reset"
_RECOVERY = re.compile("reset|reboot|drain|recover", re.IGNORECASE)


def _leaves(element: ElementTree.Element, path: str = "") -> Iterator[tuple[str, str]]:
    for child in element:
        if not len(child):
            yield path + child.tag, (child.text or "").strip()
        elif child.tag not in ("supported_clocks", "processes"):
            yield from _leaves(child, f"{path}{child.tag}/")


def _health(gpu: ElementTree.Element) -> SmiHealth:
    fields, unread = dict(_leaves(gpu)), list[str]()

    def values(paths: list[str], read: Callable[[str], int | None]) -> list[int]:
        found = {path: read(fields[path]) for path in paths if not _LACKED.fullmatch(fields.get(path, "N/A"))}
        unread.extend(path.rpartition("/")[2] for path, value in found.items() if value is None)
        return [value for value in found.values() if value is not None]

    counters = {name: sum(own) for name, paths in _COUNTERS.items() if (own := values(paths, _count))}
    if (replays := _count(fields.get("pci/replay_counter"))) is not None:
        counters["pcie_replays"] = replays
    flags = {name: values(paths, _HOLDS.get) for name, paths in _FLAGS.items()}
    before_570 = {"Yes": "Reset", "No": "None"}.get(fields.get("gpu_reset_status/reset_required", ""))
    recovery = (
        "Reset" if _NEEDS_RESET in fields.values() else _known(fields.get("gpu_recovery_action", "")) or before_570
    )
    return SmiHealth(
        counters=counters,
        flags=tuple(name for name, own in flags.items() if any(own)),
        reports_slowdown=bool(flags["hw_thermal"] or flags["sw_thermal"]),
        recovery=recovery,
        temperature_c=_count(fields.get("temperature/gpu_temp")),
        target_c=_count(fields.get("temperature/gpu_target_temperature")),
        clock_mhz=_count(fields.get("clocks/sm_clock")),
        busy_percent=_count(fields.get("utilization/gpu_util")),
        unread=tuple(unread),
    )


def _process(uuid: str, element: ElementTree.Element) -> SmiProcess:
    pid, name, used, kind = (_text(element, tag) for tag in ("pid", "process_name", "used_memory", "type"))
    return SmiProcess(uuid, _count(pid), name, _count(used), kind)


def parse_processes(text: str) -> ProcessList:
    """Read `--query-compute-apps=PROCESS_FIELDS`. Idle GPUs print nothing, so here empty text is an answer."""
    lines = split(text)
    rows = [cells for line in lines.whole if len(cells := line.split(",")) >= len(PROCESS_FIELDS)]
    rows = [cells for cells in rows if cells[0] != PROCESS_FIELDS[0]]
    # Nothing is quoted, so surplus commas belong to the name.
    processes = tuple(
        SmiProcess(uuid, _count(pid.strip()), _known(",".join(name)), _count(used.strip()))
        for uuid, pid, *name, used in rows
        if uuid.startswith(("GPU-", "MIG-"))
    )
    if text.strip() and not (processes or matching_line(rf"{_REFUSAL}|^GPU-|^No running processes", lines.all)):
        raise NotThisTool("nvidia-smi --query-compute-apps")
    error = matching_line(_REFUSAL, lines.all) or (_CUT if lines.tail else None)
    return ProcessList(processes, error or ("one line cannot be read" if len(processes) < len(rows) else None))


def parse_peer_access(text: str) -> dict[tuple[int, int], str]:
    """Read `topo -p2p`: by the indexes of two GPUs, OK or a word for why not, such as CNS or GNS."""
    rows = [cells for line in split(text).whole if (cells := line.split()) and re.fullmatch(r"GPU\d{1,4}", cells[0])]
    if not rows:
        raise NotThisTool("nvidia-smi topo -p2p")
    columns = [int(name[3:]) for name in rows[0] if re.fullmatch(r"GPU\d{1,4}", name)]
    return {
        (int(name[3:]), column): cell
        for name, *cells in rows[1:]
        for column, cell in zip(columns, cells, strict=False)
        if cell != "X"
    }


def parse_topology(text: str) -> TopoMatrix:
    lines = split(text)
    start = next((n for n, line in enumerate(lines.whole) if _TOPOLOGY_HEADER.match(line) and "CPU" in line), None)
    if start is None:
        refusal = matching_line(_REFUSAL, lines.all)
        if refusal is None:
            raise NotThisTool("nvidia-smi topo -m")
        return TopoMatrix((), {}, refusal)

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
    return TopoMatrix(
        gpus=tuple(_topology_gpu(name, list(columns), rows[name], has_numa) for name in gpu_names if name in rows),
        nics=nics,
        error=f"the output lacks {missing[0]}" if missing else None,
    )


def _topology_gpu(name: str, columns: list[str], cells: list[str], has_numa: bool) -> TopologyGpu:
    cpus, numa, *_ = (*(None if cell == "N/A" else cell for cell in cells[len(columns) :]), None, None)
    paths = {column: cell for column, cell in zip(columns, cells, strict=False) if column != name}
    return TopologyGpu(name, paths, cpus, numa if has_numa else None)


_NVLINK_GPU = re.compile(r"GPU ([0-9]{1,4}): .{1,200} \(UUID: (\S{1,80})\)")
_NVLINK = re.compile(rf"Link ([0-9]{{1,3}}): (?:({DECIMAL}) GB/s|<?((?i:inactive|sleep))>?)")
_IMEX_NODE = re.compile(r"Node #[0-9]{1,4}\s++([-*]) (\S++)(?: \*)?\s++- (\w++)")
_IMEX_ROW = re.compile(r"[0-9]{1,4}(?:\s++!?[A-Z]!?)++")


@dataclass(frozen=True)
class GpuLinks:
    index: int
    uuid: str
    active_gbytes_s: dict[int, float]
    """By link number. Empty where all are inactive, and where the GPU has none."""
    inactive: tuple[int, ...]
    asleep: tuple[int, ...] = ()
    """Up, and saving power. They give no speed."""


@dataclass(frozen=True)
class NvlinkStatus:
    gpus: tuple[GpuLinks, ...]
    whole: bool
    error: str | None
    """Why it is not whole or else, as nvidia-smi itself calls that a failure, that a GPU has no active link."""


@dataclass(frozen=True)
class ImexDomain:
    """The domain as one node's service sees it."""

    nodes: tuple[tuple[str, str], ...]
    """The address of each, and its status, such as READY."""
    own: int | None
    """The position of the node that was asked, where the driver marks it."""
    connections: tuple[tuple[str, ...], ...]
    """From each node to each: C where connected, !V! where versions differ, and so on."""
    error: str | None


def parse_nvlinks(text: str) -> NvlinkStatus:
    lines = split(text)
    gpus = []
    for heading, *rest in sections(_NVLINK_GPU.pattern, lines.trusted(re.compile(r".*(?:GB/s|>|[Aa]ctive)"))):
        gpu, links = _NVLINK_GPU.match(heading), [found for line in rest if (found := _NVLINK.fullmatch(line))]
        assert gpu
        active = {int(link[1]): float(link[2]) for link in links if link[2]}
        inactive, asleep = (
            tuple(int(link[1]) for link in links if (link[3] or "").lower() == word) for word in ("inactive", "sleep")
        )
        gpus.append(GpuLinks(int(gpu[1]), gpu[2], active, inactive, asleep))
    refusal = matching_line(_REFUSAL, lines.all)
    if not (gpus or refusal):
        raise NotThisTool("nvidia-smi nvlink -s")
    cut = lines.tail and not (_NVLINK.fullmatch(lines.tail) or lines.tail.lower().endswith("inactive"))
    unknown = matching_line("^Link ", (line for line in lines.whole if not _NVLINK.fullmatch(line)))
    damage = refusal or (unknown and f"it says {unknown!r}") or ("the last line has no end" if cut else None)
    return NvlinkStatus(tuple(gpus), not damage, damage or matching_line("^NVML: Unable to retrieve NVLink", lines.all))


# NVLink 5 has counters of its own. Its FEC histogram and its retried blocks grow on a healthy link.
_NVLINK_COUNTERS = {
    **dict.fromkeys(("recovery errors", "link recovery failed events", "symbol errors"), "nvlink_errors"),
    **dict.fromkeys(("malformed packet errors", "local link integrity errors", "rx errors"), "nvlink_errors"),
    **dict.fromkeys(("replay errors", "link recovery successful events", "buffer overrun errors"), "nvlink_retries"),
    **dict.fromkeys(("effective errors", "rx general errors", "rx remote errors"), "nvlink_retries"),
    **dict.fromkeys(("crc errors", "crc flit errors", "crc data errors"), "nvlink_crc_errors"),
}
_SOME_COUNTER = re.compile(r"Errors: [0-9]", re.IGNORECASE)
_NVLINK_COUNTER = re.compile(rf": ({'|'.join(_NVLINK_COUNTERS)}): (.*)")


@dataclass(frozen=True)
class NvlinkErrors:
    gpus: dict[str, dict[str, int]]
    """By UUID, sums over its links, and how many `nvlink_counters` went into them. Empty for a GPU that has none."""
    error: str | None


def parse_nvlink_errors(text: str) -> NvlinkErrors:
    """Read `nvlink -e`."""
    _, *pieces = _NVLINK_GPU.split(text)
    refusal = matching_line(_REFUSAL, text[:4096].splitlines())
    if not (pieces or refusal):
        raise NotThisTool("nvidia-smi nvlink -e")
    gpus, error = dict[str, dict[str, int]](), refusal or (None if text.endswith("\n") else "the last line has no end")
    for uuid, lines in zip(pieces[1::3], pieces[2::3], strict=True):
        own = gpus[uuid] = {}
        for (name, value), times in Counter(_NVLINK_COUNTER.findall(lines.lower())).items():
            if (count := _count(value.strip())) is not None:
                own[_NVLINK_COUNTERS[name]] = own.get(_NVLINK_COUNTERS[name], 0) + count * times
                own["nvlink_counters"] = own.get("nvlink_counters", 0) + times
            elif not _LACKED.fullmatch(value.strip().upper()):
                error = error or f"it gives {value[:40]!r} for {name}"
        if not own and _SOME_COUNTER.search(lines):
            error = error or "none of its counters has a known name"
    return NvlinkErrors(gpus, error)


def parse_imex(text: str) -> ImexDomain:
    """`Domain State` is left aside: some drivers omit it, and it says UP of a domain that versions have split."""
    lines = split(text).whole
    listed = [found for line in lines if (found := _IMEX_NODE.match(line))]
    nodes = tuple((found[2], found[3]) for found in listed)
    if not nodes:
        raise NotThisTool("nvidia-imex-ctl -N")
    rows = tuple(tuple(line.split()[1:]) for line in lines if _IMEX_ROW.fullmatch(line))
    whole = {len(rows), *map(len, rows)} == {len(nodes)}
    own = next((position for position, found in enumerate(listed) if found[1] == "*"), None)
    return ImexDomain(nodes, own, rows, None if whole else "its table of connections is not whole")
