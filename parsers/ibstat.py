"""ibstat, for all devices or for one."""

import re
from dataclasses import dataclass

from parsers.errors import NotThisTool
from parsers.lines import DECIMAL, INTEGER, complaint, first, first_float, first_int, sections, split

_DEVICE = r"CA '[^']{1,100}'$"
_PORT = rf"Port {INTEGER}:$"
_LAST_LINE = re.compile(r"Link layer: (?:Ethernet|InfiniBand)")


@dataclass(frozen=True)
class Port:
    number: int
    state: str | None
    """Down, Initializing, Armed or Active."""
    physical_state: str | None
    rate_gbps: float | None
    """A port that is down still shows one."""
    lid: int | None
    sm_lid: int | None
    guid: str | None
    link_layer: str | None


@dataclass(frozen=True)
class Device:
    name: str
    model: str | None
    firmware: str | None
    ports: tuple[Port, ...]


@dataclass(frozen=True)
class DeviceList:
    devices: tuple[Device, ...]
    error: str | None


def parse(text: str) -> DeviceList:
    lines = split(text)
    blocks = sections(_DEVICE, lines.trusted(_LAST_LINE))
    panic = complaint(r"^ibpanic: ", lines.all)
    if not (blocks or panic):
        raise NotThisTool("ibstat")
    devices = tuple(_device(block) for block in blocks)
    unfinished = next(
        (
            f"the output for {device.name} ends before its last port"
            for device, block in zip(devices, blocks, strict=True)
            if sum(bool(port.link_layer) for port in device.ports)
            < (first_int(rf"^Number of ports: ({INTEGER})$", block) or 1)
        ),
        None,
    )
    return DeviceList(devices, panic or unfinished)


def _device(block: list[str]) -> Device:
    return Device(
        name=block[0].split("'")[1],
        model=first(r"^CA type: (\S+)", block),
        firmware=first(r"^Firmware version: (\S+)", block),
        ports=tuple(_port(lines) for lines in sections(_PORT, block)),
    )


def _port(lines: list[str]) -> Port:
    return Port(
        number=int(lines[0].removeprefix("Port ").removesuffix(":")),
        state=first(r"^State: (\w+)", lines),
        physical_state=first(r"^Physical state: (\w+)", lines),
        rate_gbps=first_float(rf"^Rate: ({DECIMAL})", lines),
        lid=first_int(rf"^Base lid: ({INTEGER})$", lines),
        sm_lid=first_int(rf"^SM lid: ({INTEGER})$", lines),
        guid=first(r"^Port GUID: (0x[0-9a-f]{16})$", lines),
        link_layer=first(r"^Link layer: (\w+)", lines),
    )
