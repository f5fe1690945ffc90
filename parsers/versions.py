"""Versions out of `ldd`, a library's file name, nvidia-smi and a switch's description of itself."""

import re
from dataclasses import dataclass

from parsers.errors import NotThisTool

GPU_FIELDS = ("pci.bus_id", "name", "driver_version", "vbios_version")

_LINKED = re.compile(r"^\s*(\S+) => (/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
_NCCL = re.compile(r"/libnccl\.so\.(\d+\.\d+\.\d+)$")
# The ABI's two numbers come before the release.
_VERBS = re.compile(r"/libibverbs\.so\.\d+\.\d+\.(\d+\.\d+)$")
_BUS_ID = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", re.IGNORECASE)
_NAMED_VERSION = re.compile(r"\bversion:?\s+(?:SONiC\.|v)?([\w.()+-]{0,40}\d[\w.()+-]{0,40})", re.IGNORECASE)
_DOTTED = re.compile(r"(?<!\d)\d{1,9}\.\d[\w.()+-]{0,40}")


@dataclass(frozen=True)
class GpuVersions:
    bus_id: str
    name: str
    driver: str | None
    vbios: str | None


def parse_ldd(text: str) -> dict[str, str]:
    """The path of each library that was found, by the name that the program asks for."""
    return dict(_LINKED.findall(text))


def nccl_release(path: str) -> str | None:
    return found[1] if (found := _NCCL.search(path)) else None


def rdma_core_release(path: str) -> str | None:
    return found[1] if (found := _VERBS.search(path)) else None


def parse_gpus(text: str) -> list[GpuVersions]:
    """A query of GPU_FIELDS without a header. A version is None where there is an excuse such as [N/A]."""
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines() if line]
    if not rows or not all(len(row) == len(GPU_FIELDS) and _BUS_ID.fullmatch(row[0]) for row in rows):
        raise NotThisTool("nvidia-smi")
    return [
        GpuVersions(row[0].lower(), row[1], *(cell if cell[:1].isalnum() else None for cell in row[2:])) for row in rows
    ]


def switch_version(description: str) -> str | None:
    """LLDP's system description is free text: this is what follows "version", or else its first dotted number."""
    if named := _NAMED_VERSION.search(description):
        return named[1].rstrip(".")
    return dotted[0].rstrip(".") if (dotted := _DOTTED.search(description)) else None
