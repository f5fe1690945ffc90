"""ibv_devinfo, with or without -v."""

import re
from dataclasses import dataclass

from parsers.errors import NotThisTool
from parsers.lines import INTEGER, complaint, first, first_int, sections, split

_REFUSAL = (
    r"^(?:No IB devices found|IB device '.{0,100}' wasn't found|Failed to get IB devices list"
    r"|Failed to (?:open device|query (?:device|port)))"
)
_LAST_LINE = re.compile(r"link_layer:\s++(?:Ethernet|InfiniBand)")


@dataclass(frozen=True)
class Port:
    number: int
    state: str
    """As in sysfs: ACTIVE, DOWN, INIT, ARMED."""
    active_mtu: int | None
    max_mtu: int | None
    link_layer: str | None


@dataclass(frozen=True)
class Device:
    name: str
    firmware: str | None
    board_id: str | None
    ports: tuple[Port, ...]


@dataclass(frozen=True)
class DeviceList:
    devices: tuple[Device, ...]
    error: str | None


def parse(text: str) -> DeviceList:
    lines = split(text)
    blocks = sections(r"hca_id:\s*+\S", lines.trusted(_LAST_LINE))
    devices = tuple(_device(block) for block in blocks)
    refusal = complaint(_REFUSAL, lines.all)
    if not (devices or refusal):
        raise NotThisTool("ibv_devinfo")
    unfinished = next(
        (
            f"the output for {device.name} ends before its last port"
            for device, block in zip(devices, blocks, strict=True)
            if not device.ports or len(device.ports) < len(sections("port:", block)) or not device.ports[-1].link_layer
        ),
        None,
    )
    return DeviceList(devices, refusal or unfinished)


def _device(block: list[str]) -> Device:
    return Device(
        name=block[0].partition(":")[2].strip(),
        firmware=first(r"^fw_ver:\s*+(\S+)", block),
        board_id=first(r"^board_id:\s*+(\S+)", block),
        ports=tuple(port for lines in sections("port:", block) if (port := _port(lines))),
    )


def _port(lines: list[str]) -> Port | None:
    number = first_int(rf"^port:\s*+({INTEGER})$", lines)
    state = first(r"^state:\s*+PORT_(\w+)", lines)
    if number is None or state is None:
        return None
    return Port(
        number=number,
        state=state,
        active_mtu=first_int(rf"^active_mtu:\s*+({INTEGER}) ", lines),
        max_mtu=first_int(rf"^max_mtu:\s*+({INTEGER}) ", lines),
        link_layer=first(r"^link_layer:\s*+(\w+)", lines),
    )
