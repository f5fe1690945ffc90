"""`lspci -vvv`, with or without -D, and `rdma_topo check` and `rdma_topo topo --json` from rdma-core."""

import json
import re
from dataclasses import dataclass

from parsers.text import DECIMAL, INTEGER, NotThisTool, first, first_float, first_int, matching_line, sections, split

_DEVICE = r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7] \S"
_LAST_LINES = ("Kernel driver in use: ", "Kernel modules: ", "lspci: ")


@dataclass(frozen=True)
class LspciLink:
    speed_gts: float | None
    width: int | None


@dataclass(frozen=True)
class LspciDevice:
    address: str
    """As printed, so with its domain only under -D."""
    name: str
    link_capability: LspciLink | None
    link_status: LspciLink | None
    downgraded: bool
    """lspci says so of the link's speed or width. An idle GPU lowers its speed by itself."""
    acs_control: dict[str, bool] | None
    """By lspci's names: SrcValid, ReqRedir, CmpltRedir and the rest. None without the capability, or without root."""
    access_denied: bool
    numa_node: int | None
    secondary_bus: int | None
    subordinate_bus: int | None
    """A bridge leads to the buses from `secondary_bus` to this one."""


@dataclass(frozen=True)
class Lspci:
    devices: tuple[LspciDevice, ...]
    error: str | None


def parse_lspci(text: str) -> Lspci:
    lines = split(text)
    devices = tuple(_device(block) for block in sections(_DEVICE, lines.whole))
    if not devices:
        raise NotThisTool("lspci")
    cut = lines.tail and not lines.tail.startswith(_LAST_LINES)
    return Lspci(devices, f"the output stops in the middle of a line, after {devices[-1].address}" if cut else None)


def _device(block: list[str]) -> LspciDevice:
    address, _, name = block[0].partition(" ")
    status = first(r"^LnkSta:(.*)", block)
    acs = first(r"^ACSCtl:(.*)", block)
    secondary, subordinate = (
        first(rf"^Bus: .{{0,60}}{end}=([0-9a-f]{{2}}),", block) for end in ("secondary", "subordinate")
    )
    return LspciDevice(
        address=address,
        name=name,
        link_capability=_link(first(r"^LnkCap:(.*)", block)),
        link_status=_link(status),
        downgraded="(downgraded)" in (status or ""),
        acs_control=None if acs is None else {flag[:-1]: flag[-1] == "+" for flag in acs.split() if flag[-1] in "+-"},
        access_denied=any("<access denied>" in line for line in block),
        numa_node=first_int(rf"^NUMA node: ({INTEGER})$", block),
        secondary_bus=int(secondary, 16) if secondary else None,
        subordinate_bus=int(subordinate, 16) if subordinate else None,
    )


def _link(line: str | None) -> LspciLink | None:
    if line is None:
        return None
    return LspciLink(first_float(rf"Speed ({DECIMAL}) ?GT/s", [line]), first_int(rf"Width x({INTEGER})", [line]))


_VPD_FIELD = re.compile(r"^([0-9a-f:.]{12,16}):\s++\[([PS]N)\] [\w ]{1,30}: (.{0,1020})\n", re.MULTILINE)


def parse_grepped_vpd(text: str) -> dict[str, dict[str, str]]:
    """From `ADDRESS:LINE` of `lspci -vv`: by address, the PN and SN of its vital product data, without padding."""
    found: dict[str, dict[str, str]] = {}
    for address, keyword, value in _VPD_FIELD.findall(text):
        found.setdefault(address, {}).setdefault(keyword, value.replace("\\x00", "").strip())
    return found


_RESULT = re.compile(r"(OK|FAIL)\s++(\S.*)")
_NO_TOPOLOGY = r"^E: No (?:ConnectX DMA Direct functions|supported topology) detected"
_REFUSAL = (
    rf"{_NO_TOPOLOGY}|^E: (?:Unexpected topology|Need access to the PCI VPD|Cannot read sysfs|Missing required sysfs)"
    r"|^ValueError: CX DMA function"
)


@dataclass(frozen=True)
class TopoCheck:
    """A FAIL line is a result, not an `error`: that is for a check that could not run, as without root."""

    passed: tuple[str, ...]
    failed: tuple[str, ...]
    no_topology: bool
    """It found no Data Direct function, or other layout that it knows how to check."""
    error: str | None


def parse_topo_check(text: str) -> TopoCheck:
    """`check` exits 0 when every check is OK, and 100 after a FAIL line or an `E:` line.

    It prints no closing line, so only its exit status shows that it finished. The first release stops at a FAIL.
    """
    lines = split(text)
    results = [found for line in lines.whole if (found := _RESULT.fullmatch(line))]
    refusal = matching_line(_REFUSAL, lines.all)
    if not (results or refusal):
        raise NotThisTool("rdma_topo check")
    crash = matching_line(r"^E: |^\w{1,40}Error: ", lines.all)
    return TopoCheck(
        passed=tuple(found[2] for found in results if found[1] == "OK"),
        failed=tuple(found[2] for found in results if found[1] == "FAIL"),
        no_topology=bool(matching_line(_NO_TOPOLOGY, lines.all)),
        error=refusal or crash or ("the last line has no end, and is left out" if lines.tail else None),
    )


@dataclass(frozen=True)
class DataDirectPair:
    """The PCI addresses of a NIC's first function, its DMA function, and the GPU that this reaches."""

    nic: str
    dma: str
    gpu: str


def parse_topo_pairs(text: str) -> list[DataDirectPair]:
    """Only a machine with Data Direct has any."""
    try:
        listed = [each for each in json.loads(text) if each.get("rdma_dma_bdf")]
        return [
            DataDirectPair(*(each[f"{key}_bdf"].lower() for key in ("rdma_nic_pf", "rdma_dma", "gpu")))
            for each in listed
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NotThisTool("rdma_topo topo --json") from None
