"""iproute2's ip."""

import json
from dataclasses import dataclass
from ipaddress import ip_interface
from typing import Any

from orchestrator.sim import sysfs
from orchestrator.sim.hosts import Host
from orchestrator.sim.network import StaticArp, gateway, route
from orchestrator.sim.ports import Interface, RailPort, Vlan
from orchestrator.sim.process import SBIN, Process, installed
from orchestrator.sim.world import MANAGEMENT
from orchestrator.topology.ip import Address, Cidr

MLX5_MTUS = range(68, 9979)
IPOIB_MTUS = range(68, 4093)
"""In datagram mode, the only one that ConnectX-4 and later offer by default."""
_FOREVER = {"valid_life_time": 4294967295, "preferred_life_time": 4294967295}
_LOOPBACK = {
    "ifindex": 1,
    "ifname": "lo",
    "flags": ["LOOPBACK", "UP", "LOWER_UP"],
    "mtu": 65536,
    "qdisc": "noqueue",
    "operstate": "UNKNOWN",
    "group": "default",
    "txqlen": 1000,
    "link_type": "loopback",
    "address": "00:00:00:00:00:00",
    "broadcast": "00:00:00:00:00:00",
    "addr_info": [
        {"family": "inet", "local": "127.0.0.1", "prefixlen": 8, "scope": "host", "label": "lo", **_FOREVER},
        {"family": "inet6", "local": "::1", "prefixlen": 128, "scope": "host", **_FOREVER},
    ],
}


@installed("ip", directory=SBIN)
async def ip(process: Process, args: list[str]) -> None:
    match args:
        case ["-j", "addr" | "address", "show"] | ["-d", "-j", "addr" | "address", "show"]:
            process.say(_listing(process.host, details="-d" in args))
        case ["-j", "route", "get", target]:
            _route_get(process, _address(process, target).ip, None)
        case ["-j", "route", "get", target, "from", source, *rest] if rest[::2] in ([], ["vrf"]):
            vrf = rest[-1] if rest else None
            if vrf and vrf not in process.host.vrfs:
                process.fail(f'Error: argument "{vrf}" is wrong: Invalid VRF', status=255)
            _route_get(process, _address(process, target).ip, _address(process, source).ip, vrf)
        case ["-j", "-4" | "-6" as family, "route", "show", "table", "all", "dev", name]:
            interface = _device(process, name)
            own = _routes(interface, int(family[1])) if name == interface.ip_name else []
            _print(process, own + _link_local_routes(interface) * (family == "-6"))
        case ["route", *words] | ["-4" | "-6", "route", *words]:
            _change_route(process, words)
        case _ if "neigh" in args[:3]:
            _neigh(process, args)
        case ["link", "set", "dev", name, *settings] if settings:
            _set_link(process, name, settings)
        case ["link", "add" | "del", *words]:
            _change_device(process, args[1], words)
            sysfs.forget(process.host)
        case ["addr" | "address", action, address, "dev", name] | ["-6", "addr", action, address, "dev", name]:
            _change_address(process, action, _address(process, address), name)
        case _:
            process.not_modelled(args)


def _neigh(process: Process, args: list[str]) -> None:
    interfaces = process.host.interfaces.values()
    match args:
        case ["-j", "-6", "neigh", "show"]:
            _print(process, [row | {"dev": each.name} for each in interfaces for row in _neighbours(each)])
        case ["-j", "-6", "neigh", "show", "dev", name]:
            _print(process, _neighbours(_device(process, name)))
        case ["-j", "neigh", "show", "dev", name, "nud", "permanent"]:
            entries = _device(process, name).state(StaticArp).macs.items()
            _print(process, [{"dst": target, "lladdr": mac, "state": ["PERMANENT"]} for target, mac in entries])
        case ["neigh", "replace", target, "lladdr", mac, "dev", name, "nud", "permanent"]:
            _need_root(process)
            _device(process, name).state(StaticArp).macs[target] = mac
        case _:
            process.not_modelled(args)


def _json(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _print(process: Process, document: object) -> None:
    process.say(_json(document))


@dataclass
class _ListingCache:
    """A node's last answer, and all that it depended on. The question comes around every benchmark."""

    state: object = None
    text: str = ""


def _listing(host: Host, *, details: bool) -> str:
    last, interfaces = host.state(_ListingCache), host.interfaces.values()
    state: list[object] = [
        (i, i.ip_up, i.admin_up, i.running, i.link_local_ready, i.mtu, i.ip_mtu, i.ip_name, i.vrf, *i.addresses)
        for i in interfaces
    ]
    state += (pair for each in interfaces for pair in each.tentative.items())
    state += (details, *host.vrfs)
    if state != last.state:
        vlans = (_describe_vlan(each, each.vlan) for each in interfaces if each.vlan)
        rows = [_LOOPBACK, *map(_describe, interfaces), *vlans, *map(_describe_vrf, host.vrfs.items())]
        shown = [row if details else {key: value for key, value in row.items() if key != "linkinfo"} for row in rows]
        last.state, last.text = state, _json(shown)
    return last.text


def _device(process: Process, name: str) -> Interface:
    """For a VLAN, its parent."""
    host = process.host
    return host.interfaces.get(name) or host.addressable(name) or process.fail(f'Cannot find device "{name}"')


def _address(process: Process, text: str) -> Cidr:
    try:
        return ip_interface(text)
    except ValueError:
        process.fail(f'Error: any valid prefix is expected rather than "{text}".')


def _need_root(process: Process) -> None:
    if not process.root:
        process.fail("RTNETLINK answers: Operation not permitted", status=2)


def _ipoib(interface: Interface) -> bool:
    return isinstance(interface, RailPort) and interface.infiniband


def _describe_address(interface: Interface, own: Cidr) -> dict[str, object]:
    row: dict[str, object] = {"family": "inet", "local": str(own.ip), "prefixlen": own.network.prefixlen}
    if own.version == 4:
        return row | {"scope": "global", "label": interface.ip_name}
    flags = {
        "temporary": interface.advertised.get(own),
        "dynamic": own in interface.advertised,
        "dadfailed": interface.tentative.get(own),
        "tentative": own in interface.tentative,
    }
    return row | {"family": "inet6", "scope": "global"} | {name: True for name, on in flags.items() if on}


def _describe(interface: Interface, vlan: Vlan | None = None) -> dict[str, Any]:
    device, flags = vlan or interface, ["BROADCAST", "MULTICAST"]
    up, holds = interface.ip_up if vlan else interface.admin_up, vlan is interface.vlan
    if up:
        flags = [*flags, "UP", "LOWER_UP"] if interface.running else ["NO-CARRIER", *flags, "UP"]
    addresses = [_describe_address(interface, own) for own in interface.addresses if holds]
    if up and interface.running and not interface.ipv6_disabled:
        addresses.append({"family": "inet6", "local": interface.link_local, "prefixlen": 64, "scope": "link"})
        if not interface.link_local_ready:
            addresses[-1]["tentative"] = True
    table = interface.host.vrfs.get(interface.vrf or "") if holds else None
    member = {"master": interface.vrf, "linkinfo": {"info_slave_kind": "vrf", "info_slave_data": {"table": table}}}
    return {
        "ifindex": interface.index,
        "ifname": device.name,
        "flags": flags,
        "mtu": device.mtu,
        "qdisc": "mq",
        "operstate": "UP" if up and interface.running else "DOWN",
        "group": "default",
        "txqlen": 1000,
        "link_type": "infiniband" if _ipoib(interface) else "ether",
        "address": interface.hardware_address,
        "broadcast": interface.broadcast_address,
        **(member if table else {}),
        "addr_info": [address | _FOREVER for address in addresses],
    }


def _describe_vlan(parent: Interface, vlan: Vlan) -> dict[str, Any]:
    row = _describe(parent, vlan)
    kind = {"info_kind": "vlan", "info_data": {"protocol": "802.1Q", "id": vlan.id, "flags": ["REORDER_HDR"]}}
    own = {"ifindex": parent.vlan_index, "link": parent.name, "qdisc": "noqueue"}
    return row | own | {"linkinfo": kind | row.get("linkinfo", {})}


def _describe_vrf(vrf: tuple[str, int]) -> dict[str, Any]:
    name, table = vrf
    return {
        "ifindex": 2000 + table,
        "ifname": name,
        "flags": ["NOARP", "MASTER", "UP", "LOWER_UP"],
        "mtu": 65575,
        "qdisc": "noqueue",
        "operstate": "UP",
        "link_type": "ether",
        "linkinfo": {"info_kind": "vrf", "info_data": {"table": table}},
        "addr_info": [],
    }


def _neighbours(interface: Interface) -> list[dict[str, object]]:
    return [{"dst": other.link_local, "lladdr": other.mac, "state": ["STALE"]} for other in interface.neighbours]


def _routes(interface: Interface, version: int) -> list[dict[str, object]]:
    table = {"table": str(interface.host.vrfs[interface.vrf])} if interface.vrf else {}
    addresses = [own for own in interface.addresses if own.version == version]
    local: dict[str, object] = {"type": "local", "table": "local", "protocol": "kernel", "scope": "host", "flags": []}
    own_routes = [local | table | {"dst": str(own.ip), "prefsrc": str(own.ip)} for own in addresses]
    if not interface.ip_up:
        return own_routes
    static = ((net, hop) for net, hop in interface.gateways.items() if net.version == version)
    rows: list[dict[str, object]] = [{"dst": str(net), "gateway": str(hop)} for net, hop in static]
    if interface is interface.host.management and version == MANAGEMENT.version:
        rows.append({"dst": "default", "gateway": str(MANAGEMENT[-2])})
    for own in addresses:
        rows.append({"dst": str(own.network), "protocol": "kernel", "scope": "link", "prefsrc": str(own.ip)})
    return [row | table | {"flags": [] if interface.running else ["linkdown"]} for row in rows] + own_routes


def _link_local_routes(interface: Interface) -> list[dict[str, object]]:
    row = {"dst": "fe80::/64", "protocol": "kernel", "metric": 256, "flags": [], "pref": "medium"}
    return [row] if interface.running else []


def _change_route(process: Process, words: list[str]) -> None:
    """Only a route through a gateway, in its interface's own table, is modelled."""
    settings = dict(zip(words[::2], words[1::2], strict=False))
    action = words[0] if words else ""
    if action not in ("add", "replace", "del") or settings.keys() - {"table", "vrf"} != {action, "via", "dev"}:
        process.not_modelled(["route", *words])
    subnet, hop = _address(process, settings[action]).network, _address(process, settings["via"]).ip
    interface = _device(process, settings["dev"])
    table = settings.get("table") or process.host.vrfs.get(settings.get("vrf", ""))
    if str(table) != str(process.host.vrfs.get(interface.vrf or "")):
        process.not_modelled(["route", *words])
    _need_root(process)
    if action == "del":
        if interface.gateways.get(subnet) != hop:
            process.fail("RTNETLINK answers: No such process", status=2)
        del interface.gateways[subnet]
        return
    if not (interface.ip_up and any(hop in own.network for own in interface.addresses)):
        process.fail("Error: Nexthop has invalid gateway.", status=2)
    if action == "add" and subnet in interface.gateways:
        process.fail("RTNETLINK answers: File exists", status=2)
    interface.gateways[subnet] = hop


def _route_get(process: Process, target: Address, source: Address | None, vrf: str | None = None) -> None:
    host = process.host
    way = route(host, target, source, vrf)
    if not way or (source and not host.holder(source)):
        process.fail("RTNETLINK answers: Network is unreachable", status=2)
    answer: dict[str, object] = {"dst": str(target), "dev": way.interface.ip_name}
    answer["from" if source else "prefsrc"] = str(way.source)
    answer |= {"flags": [], "uid": 0 if process.root else 1000, "cache": []}
    if host.holder(target):
        answer = {"type": "local"} | answer | {"dev": "lo", "cache": ["local"]}
    elif not way.connected:
        answer["gateway"] = str(gateway(way.interface, target) or MANAGEMENT[-2])
    elif source and host.rails_kept_apart and isinstance(way.interface, RailPort):
        answer["table"] = str(100 + way.interface.design.index)
    _print(process, [answer])


def _change_device(process: Process, action: str, words: list[str]) -> None:
    host, network = process.host, process.world.network
    _need_root(process)
    name = words[words.index("name") + 1] if "name" in words[:-1] else ""
    if name in host.vrfs or name in host.interfaces or host.addressable(name):
        process.fail("RTNETLINK answers: File exists", status=2)
    match action, words:
        case "add", ["name", _, "up", "type", "vrf", "table", table]:
            host.vrfs[name] = int(table)
        case "add", ["link", parent, "name", _, "mtu", mtu, "up", "type", "vlan", "id", vlan]:
            interface = _device(process, parent)
            if interface.vlan or interface.addresses or interface.vrf:
                process.not_modelled(["link", action, *words])
            if not interface.admin_up:
                process.fail("RTNETLINK answers: Network is down", status=2)
            if int(mtu) > interface.mtu:
                process.fail("RTNETLINK answers: Invalid argument", status=2)
            interface.vlan = Vlan(name, int(vlan), int(mtu))
        case "del", ["dev", vrf] if vrf in host.vrfs:
            for member in (each for each in host.interfaces.values() if each.vrf == vrf):
                network.set_vrf(member, None)
            del host.vrfs[vrf]
        case "del", ["dev", vlan] if (interface := _device(process, vlan)).name != vlan:
            network.flush_addresses(interface)
            interface.vlan = interface.vrf = None
        case _:
            process.not_modelled(["link", action, *words])


def _set_link(process: Process, name: str, settings: list[str]) -> None:
    interface, network = _device(process, name), process.world.network
    vlan = interface.vlan if name != interface.name else None
    _need_root(process)
    words = iter(settings)
    for word in words:
        if word in ("up", "down") and vlan:
            vlan.admin_up = word == "up"
            if word == "down":
                network.switch_ip_off(interface)
        elif word in ("up", "down"):
            network.set_admin(interface, word == "up")
        elif word in ("master", "nomaster") and name == interface.ip_name:
            vrf = next(words, "") if word == "master" else None
            if vrf is not None and vrf not in process.host.vrfs:
                process.fail(f'Error: argument "{vrf}" is wrong: Device does not exist', status=255)
            network.set_vrf(interface, vrf)
        elif word == "mtu":
            mtu = next(words, "")
            if not mtu.isdecimal():
                process.fail(f'Error: argument "{mtu}" is wrong: Invalid "mtu" value', status=255)
            if int(mtu) not in (IPOIB_MTUS if _ipoib(interface) else MLX5_MTUS):
                bound = "less than device minimum" if int(mtu) < MLX5_MTUS.start else "greater than device maximum"
                process.fail(f"Error: mtu {bound}.", status=2)
            if vlan and int(mtu) > interface.mtu:
                process.fail("RTNETLINK answers: Numerical result out of range", status=2)
            (vlan or interface).mtu = int(mtu)
            if interface.vlan:
                interface.vlan.mtu = interface.ip_mtu
        else:
            process.not_modelled(["link", "set", "dev", interface.name, *settings])


def _change_address(process: Process, action: str, address: Cidr, name: str) -> None:
    interface, network = _device(process, name), process.world.network
    if action not in ("add", "replace", "del") or name != interface.ip_name:
        process.not_modelled(["addr", action, str(address), "dev", name])
    _need_root(process)
    if action == "del":
        if address not in interface.addresses:
            process.fail(f"Error: ipv{address.version}: Address not found.", status=2)
        network.remove_address(interface, address)
    elif address in interface.addresses:
        if action == "add":
            process.fail(f"Error: ipv{address.version}: Address already assigned.", status=2)
    elif address.version == 6 and interface.ipv6_disabled:
        process.fail("RTNETLINK answers: Permission denied", status=2)
    else:
        network.add_address(interface, address)
        if address.version == 6:
            interface.tentative[address] = False
            network.detect_duplicates(interface)
