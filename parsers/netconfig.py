"""What configures a node's interfaces: netplan's YAML, and NetworkManager's nmcli."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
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
