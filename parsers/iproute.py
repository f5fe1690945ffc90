"""The JSON forms of iproute2's `ip`. JSON that was cut off is not JSON, and is refused."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, Literal, TypeVar

from parsers.text import NotThisTool

T = TypeVar("T")
Entry = dict[str, Any]

_FAMILIES: dict[str, Literal[4, 6]] = {"inet": 4, "inet6": 6}
# Each key with the word that `ip route add` takes it by, in the order in which it is given.
_WORDS = {"from": "from", "gateway": "via", "table": "table", "protocol": "proto", "scope": "scope"}
_WORDS |= {"prefsrc": "src", "metric": "metric", "pref": "pref"}
_READ_ELSEWHERE = {"type", "dst", "dev", "flags", "metrics"}


@dataclass(frozen=True)
class IpAddress:
    cidr: str
    family: Literal[4, 6]
    scope: str
    tentative: bool
    dynamic: bool
    temporary: bool = False
    """A privacy address, which the kernel replaces every so often."""
    duplicate: bool = False
    """Another host answered for it, so it stays tentative."""


@dataclass(frozen=True)
class IpInterface:
    name: str
    mac: str | None
    mtu: int
    up: bool
    """Administratively up, with or without a carrier."""
    carrier: bool
    master: str | None
    parent: str | None
    addresses: tuple[IpAddress, ...]
    kind: str | None = None
    """Such as vlan, vrf or bridge. Only `ip -d` gives this and what follows."""
    vlan: int | None = None
    vrf: str | None = None
    """The one that it is in. A VRF's own device is in itself."""
    table: int | None = None
    """Of a VRF's own device."""


@dataclass(frozen=True)
class TableRoute:
    words: tuple[str, ...]
    """As `ip route add` takes them, but for the device."""
    protocol: str
    """Who made it. `boot` is what a plain `ip route add` gives."""
    unsaid: tuple[str, ...]
    """The keys that `words` leave out, such as `nexthops` or `encap`."""
    gateway: IPv4Address | IPv6Address | None = None


@dataclass(frozen=True)
class IpNeighbour:
    address: str
    mac: str | None


def parse_addresses(text: str) -> tuple[IpInterface, ...]:
    """Read `ip -j addr show`, with or without -d."""
    return _entries(text, "ip -j addr show", _interface)


def parse_route(text: str) -> str:
    """The interface, from `ip -j route get ADDRESS`. Where there is no route, ip prints no JSON or an empty list."""
    routes = _entries(text, "ip -j route get", lambda entry: _typed(entry["dev"], str))
    if not routes:
        raise NotThisTool("ip -j route get")
    return routes[0]


def parse_table(text: str) -> tuple[TableRoute, ...]:
    """Read `ip -j route show table all dev NAME`, so that each route can be added again."""
    return _entries(text, "ip -j route show", _table_route)


def parse_neighbours(text: str) -> tuple[IpNeighbour, ...]:
    """Read `ip -j neigh show`."""
    return _entries(text, "ip -j neigh show", _neighbour)


def _entries(text: str, tool: str, read: Callable[[Entry], T]) -> tuple[T, ...]:
    try:
        # Older releases leave an empty object for each entry that a filter dropped.
        return tuple(read(entry) for entry in _typed(json.loads(text), list) if _typed(entry, dict))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise NotThisTool(tool) from error


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}")
    return value


def _optional(entry: Entry, key: str) -> str | None:
    return None if entry.get(key) is None else _typed(entry[key], str)


def _interface(entry: Entry) -> IpInterface:
    flags = _typed(entry["flags"], list)
    addresses = [info for info in entry.get("addr_info", []) if _typed(info, dict).get("family") in _FAMILIES]
    link = _typed(entry.get("linkinfo", {}), dict)
    kind = _optional(link, "info_kind")
    master = _optional(entry, "master") if link.get("info_slave_kind") == "vrf" else None
    return IpInterface(
        name=_typed(entry["ifname"], str),
        mac=_optional(entry, "address"),
        mtu=_typed(entry["mtu"], int),
        up="UP" in flags,
        carrier="LOWER_UP" in flags,
        master=_optional(entry, "master"),
        parent=_optional(entry, "link"),
        addresses=tuple(_address(info) for info in addresses),
        kind=kind,
        vlan=_typed(link["info_data"]["id"], int) if kind == "vlan" else None,
        vrf=entry["ifname"] if kind == "vrf" else master,
        table=_typed(link["info_data"]["table"], int) if kind == "vrf" else None,
    )


def _address(info: Entry) -> IpAddress:
    return IpAddress(
        cidr=f"{_typed(info['local'], str)}/{_typed(info['prefixlen'], int)}",
        family=_FAMILIES[info["family"]],
        scope=_typed(info["scope"], str),
        tentative=bool(info.get("tentative")),
        dynamic=bool(info.get("dynamic")),
        temporary=bool(info.get("temporary")),
        duplicate=bool(info.get("dadfailed")),
    )


def _table_route(entry: Entry) -> TableRoute:
    words = [*([entry["type"]] if "type" in entry else []), entry["dst"]]
    words += [word for key, name in _WORDS.items() if key in entry for word in (name, entry[key])]
    metrics = {name: value for group in entry.get("metrics", ()) for name, value in _typed(group, dict).items()}
    words += [word for name in ("mtu", "advmss") if name in metrics for word in (name, metrics.pop(name))]
    words += ["onlink"] if "onlink" in entry.get("flags", ()) else []
    unsaid = sorted((entry.keys() - _WORDS.keys() - _READ_ELSEWHERE) | metrics.keys())
    gateway = ip_address(entry["gateway"]) if "gateway" in entry else None
    return TableRoute(tuple(map(str, words)), str(entry.get("protocol", "boot")), tuple(unsaid), gateway)


def _neighbour(entry: Entry) -> IpNeighbour:
    return IpNeighbour(_typed(entry["dst"], str), _optional(entry, "lladdr"))
