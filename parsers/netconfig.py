"""What configures a node's interfaces: netplan's YAML, and NetworkManager's nmcli."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from parsers.text import NotThisTool


@dataclass(frozen=True)
class Definition:
    id: str
    keys: Mapping[str, Any]
    """As written, with every scalar as text."""
    match: Mapping[str, tuple[str, ...]] | None
    """The patterns for each property. Without a match, the id is the interface's name."""
    addresses: tuple[str, ...]
    mtu: int | None
    section: str = "ethernets"


def parse_netplan(text: str) -> list[Definition]:
    """Read a whole file, or only its `ethernets`, `vlans` and `vrfs`."""
    try:
        document = yaml.load(text, yaml.BaseLoader) or {}
        network = document.get("network") or document
        return [
            _definition(section, name, keys or {})
            for section in ("ethernets", "vlans", "vrfs")
            for name, keys in network.get(section, {}).items()
        ]
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise NotThisTool("netplan") from error


def _definition(section: str, name: str, keys: Mapping[str, Any]) -> Definition:
    match = {key: _texts(value) for key, value in keys["match"].items()} if "match" in keys else None
    # An address that has options is a mapping with one key.
    addresses = tuple(address for entry in keys.get("addresses", ()) for address in _texts(entry))
    return Definition(name, keys, match, addresses, int(keys["mtu"]) if "mtu" in keys else None, section)


def _texts(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


_NMCLI_DEVICE = re.compile(
    r"((?:[^\s:\\]|\\.)++):"
    r"((?:unknown|unmanaged|unavailable|disconnected|connecting|connected|deactivating|connection failed)(?: \(.*\))?)"
)


def parse_nmcli_devices(text: str) -> dict[str, str]:
    """Read `nmcli -t -f DEVICE,STATE device status`: each device's state, such as "connected (externally)"."""
    rows = [found for line in text.split("\n")[:-1] if (found := _NMCLI_DEVICE.fullmatch(line.strip()))]
    if not rows:
        raise NotThisTool("nmcli device status")
    return {re.sub(r"\\(.)", r"\1", row[1]): row[2] for row in rows}


@dataclass(frozen=True)
class Profile:
    """One of NetworkManager's."""

    uuid: str
    type: str
    device: str
    """Empty unless it is active."""
    file: str
    properties: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.properties["connection.id"]

    @property
    def priority(self) -> int:
        return int(self.properties["connection.autoconnect-priority"])

    @property
    def last_used(self) -> int:
        return int(self.properties["connection.timestamp"])

    @property
    def starts_at_boot(self) -> bool:
        """Of the files under /run, only netplan's are made again. A user's own profile waits for that user's login."""
        lasts = "/netplan-" in self.file or (self.file and "/run/" not in self.file)
        own = self.properties["connection.permissions"]
        return bool(lasts and not own and self.properties["connection.autoconnect"] == "yes")

    @property
    def static(self) -> bool:
        return "manual" in (self.properties.get("ipv4.method"), self.properties.get("ipv6.method"))

    @property
    def of_one_interface(self) -> bool:
        return any(map(self.properties.get, ("connection.interface-name", "802-3-ethernet.mac-address", "vlan.id")))


_NMCLI_CONNECTION = re.compile(r"([0-9a-f-]{36}):([\w-]++):((?:[^:\\]|\\.)*+):(.*)")
_OF_EVERY_PROFILE = ("id", "interface-name", "autoconnect", "autoconnect-priority", "timestamp", "permissions")


def parse_nmcli_connections(text: str) -> list[Profile]:
    """Read `nmcli -t -f UUID,TYPE,DEVICE,FILENAME connection show`."""
    *lines, cut = text.split("\n")
    rows = [_NMCLI_CONNECTION.fullmatch(line) for line in lines if line]
    if cut or not all(rows):
        raise NotThisTool("nmcli connection show")
    return [Profile(row[1], row[2], re.sub(r"\\(.)", r"\1", row[3]), row[4]) for row in rows if row]


def with_properties(profiles: Sequence[Profile], text: str) -> list[Profile]:
    """Add what `nmcli -t -f PROPERTIES connection show` printed for them. It escapes nothing there."""
    blocks = (dict(line.partition(":")[::2] for line in block.split("\n")) for block in text.split("\n\n"))
    by_uuid = {block.get("connection.uuid"): block for block in blocks}
    found = [replace(each, properties=by_uuid.get(each.uuid, {})) for each in profiles]
    for own in (each.properties for each in found):
        numbers = (own.get(f"connection.{name}", "") for name in ("autoconnect-priority", "timestamp"))
        whole = all(f"connection.{name}" in own for name in _OF_EVERY_PROFILE) and text.endswith("\n")
        if not (whole and all(re.fullmatch(r"-?[0-9]{1,20}", number) for number in numbers)):
            raise NotThisTool("nmcli connection show")
    return found
