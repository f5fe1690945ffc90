"""nmcli and netplan, and what the two give an interface at boot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import yaml

from orchestrator.sim.hosts import Host, stable_uuid
from orchestrator.sim.ports import Interface
from orchestrator.sim.process import SBIN, Process, installed

NETPLAN_DIRECTORY = "/etc/netplan"
_DEVICE_STATES = "/run/NetworkManager/devices"
_ETHERNET = "802-3-ethernet"
_DEFAULTS = {
    "connection.autoconnect": "yes",
    "connection.autoconnect-priority": "0",
    "connection.timestamp": "0",
    f"{_ETHERNET}.mtu": "auto",
    "infiniband.mtu": "auto",
    "ipv4.method": "auto",
    "ipv6.method": "auto",
}

Profile = dict[str, str]


@dataclass
class Profiles:
    """Those that NetworkManager has on disk."""

    by_uuid: dict[str, Profile] = field(default_factory=dict)


@dataclass
class Activation:
    uuid: str | None = None
    """Of the profile that the interface was started with."""


@dataclass
class Config:
    """What a port is given at boot."""

    mtu: int | None = None
    vlan: tuple[str, int] | None = None
    vlan_mtu: int | None = None
    vrf: tuple[str, int] | None = None
    addresses: list[str] = field(default_factory=list)
    routes: list[tuple[str, str]] = field(default_factory=list)


def _state(interface: Interface) -> str:
    if not interface.managed:
        return "unmanaged"
    if not interface.running:
        return "unavailable"
    if interface.dhcp_timeout_s is not None:
        return "connecting (getting IP configuration)"
    if interface is interface.host.management or interface.state(Activation).uuid:
        return "connected"
    return "connected (externally)" if interface.addresses else "disconnected"


@installed("nmcli")
async def nmcli(process: Process, args: list[str]) -> None:
    host, interfaces = process.host, process.host.interfaces
    if args[0] != "-t" and not process.root:
        process.fail("Error: org.freedesktop.NetworkManager.network-control request failed: not authorized")
    match args:
        case ["-t", "-f", "DEVICE,STATE", "device", "status"]:
            process.say(*(f"{name}:{_state(each)}" for name, each in interfaces.items()), "lo:connected (externally)")
        case ["device", "set", name, "managed", "yes" | "no" as managed]:
            interface = interfaces.get(name) or process.fail(f"Error: Device '{name}' not found.", status=10)
            interface.managed = managed == "yes"
            host.files[_DEVICE_STATES][str(interface.index)] = f"[device]\nmanaged={str(interface.managed).lower()}\n"
            if not interface.managed:
                _deactivate(process, interface)
            process.world.network.restart_dhcp(interface)
        case _:
            _connection(process, args)


def _connection(process: Process, args: list[str]) -> None:
    host, interfaces = process.host, process.host.interfaces
    match args:
        case ["-t", "-f", "UUID,TYPE,DEVICE,FILENAME", "connection", "show"]:
            active = {each.state(Activation).uuid: name for name, each in interfaces.items() if each.running}
            for uuid, own in host.state(Profiles).by_uuid.items():
                file = f"/etc/NetworkManager/system-connections/{own['connection.id']}.nmconnection".replace(":", r"\:")
                process.say(f"{uuid}:{own['connection.type']}:{active.get(uuid, '')}:{file}")
        case ["-t", "-f", fields, "connection", "show", *names] if names:
            shown = (_named(process, *pair) for pair in zip(names[::2], names[1::2], strict=True))
            process.say("\n\n".join(_properties(profile, fields.split(",")) for profile in shown))
        case ["connection", "add", *words]:
            uuid = str(stable_uuid(host.name, process.pid))
            _store(process, _DEFAULTS | {"connection.uuid": uuid}, words)
        case ["connection", "modify", kind, name, *words]:
            _store(process, _named(process, kind, name), words)
        case ["connection", "delete", kind, name]:
            del host.state(Profiles).by_uuid[uuid := _named(process, kind, name)["connection.uuid"]]
            for interface in (each for each in interfaces.values() if each.state(Activation).uuid == uuid):
                _deactivate(process, interface)
        case ["connection", "load", *_]:
            pass
        case _:
            process.not_modelled(args)


def _deactivate(process: Process, interface: Interface) -> None:
    if interface.state(Activation).uuid:
        interface.state(Activation).uuid = None
        process.world.network.flush_addresses(interface)


def _named(process: Process, kind: str, name: str) -> Profile:
    found = (each for each in process.host.state(Profiles).by_uuid.values() if each[f"connection.{kind}"] == name)
    return next(found, None) or process.fail(f"Error: {name} - no such connection profile.", status=10)


def _properties(profile: Profile, fields: list[str]) -> str:
    kind = profile["connection.type"]
    groups = ("connection", "ipv4", "ipv6", kind, _ETHERNET if kind == "vlan" else kind)
    return "\n".join(f"{key}:{profile.get(key, '')}" for key in fields if key.partition(".")[0] in groups)


def _store(process: Process, old: Profile, words: list[str]) -> None:
    new = old | dict(zip(words[::2], words[1::2], strict=True))
    for family in ("ipv4", "ipv6"):
        method, key = new[f"{family}.method"], f"{family}.addresses"
        if method in ("disabled", "link-local") and new.get(key):
            why = f"{key}: this property is not allowed for 'method={method}'"
            process.fail(f"Error: Failed to modify connection '{new['connection.id']}': {why}")
    process.host.state(Profiles).by_uuid[new["connection.uuid"]] = new


def _merged(base: Any, more: Any) -> Any:
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: _merged(base.get(key), value) for key, value in more.items()}
    return base + [each for each in more if each not in base] if isinstance(base, list) else more


def _network(host: Host, trial: Mapping[str, str]) -> dict[str, Any]:
    """netplan's files as one. Raises ValueError with its complaint."""
    settings: dict[str, Any] = {"network": {"version": 2}}
    files = {**host.files.get("/lib/netplan", {}), **host.files[NETPLAN_DIRECTORY], **trial}
    for name in sorted(name for name in files if name.endswith(".yaml")):
        try:
            document = yaml.safe_load(files[name]) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"{NETPLAN_DIRECTORY}/{name}: Invalid YAML: {error}") from error
        if not isinstance(document, dict) or document.keys() - {"network"}:
            raise ValueError(f"{NETPLAN_DIRECTORY}/{name}:1:1: Error in network definition: expected the key 'network'")
        settings = _merged(settings, document)
    return dict(settings["network"])


def _read(process: Process, trial: Mapping[str, str]) -> dict[str, Any]:
    if not process.root:
        process.fail(f"ERROR: cannot open {NETPLAN_DIRECTORY}: Permission denied")
    try:
        return _network(process.host, trial)
    except ValueError as error:
        process.fail(str(error))


@installed("netplan", directory=SBIN)
async def netplan(process: Process, args: list[str]) -> None:
    if args not in (["generate"], ["get"]):
        process.not_modelled(args)
    network = _read(process, {})
    if args == ["get"]:
        process.say(*yaml.safe_dump({"network": network}, sort_keys=False).splitlines())


async def wired_definitions(process: Process, args: list[str]) -> None:
    """The script that prints the `ethernets`, `vlans` and `vrfs` without their passwords, and may try one more file."""
    program, *trial = args
    await process.exec([program, "generate"], "railcheck-netplan: 1: {}: not found")
    network = _read(process, {trial[0]: trial[1]} if trial else {})
    wired = {section: network[section] for section in ("ethernets", "vlans", "vrfs") if network.get(section)}
    for keys in (keys for section in wired.values() for keys in section.values()):
        keys.pop("auth", None)
        if passed := keys.pop("networkmanager", {}).get("passthrough"):
            shown = ("connection.autoconnect", "ipv4.method", "ipv6.method")
            keys["networkmanager"] = {"passthrough": {key: passed[key] for key in shown if key in passed}}
    process.say(*(yaml.safe_dump(wired, sort_keys=False).splitlines() if wired else ()), "# end")


def start(host: Host, port: Interface, dhcp_timeout_s: float) -> Config | None:
    """Hand the port to whichever of the two has it at boot. NetworkManager tries DHCP where it has no profile."""
    programs = host.software.programs
    host.files[_DEVICE_STATES].pop(str(port.index), None)
    port.managed, port.dhcp_timeout_s, port.state(Activation).uuid = "nmcli" in programs, None, None
    config = _by_netplan(host, port) if "netplan" in programs and "/run/systemd/system" in host.files else None
    config = config or (_by_profiles(host, port) if port.managed else None)
    if config is None and port.managed:
        port.dhcp_timeout_s = dhcp_timeout_s
    return config


def _by_netplan(host: Host, port: Interface) -> Config | None:
    def matches(name: str, keys: Mapping[str, Any]) -> bool:
        own = {"name": port.name, "macaddress": port.mac}
        match = keys.get("match", {"name": name})
        return keys.get("set-name") == port.name or all(fnmatchcase(own[k].lower(), match[k].lower()) for k in match)

    network = _network(host, {})
    name, keys = next((each for each in network.get("ethernets", {}).items() if matches(*each)), ("", None))
    if keys is None:
        return None
    config = Config(keys.get("mtu"))
    for vlan, own in [each for each in network.get("vlans", {}).items() if each[1]["link"] == name][:1]:
        name, keys, config.vlan, config.vlan_mtu = vlan, own, (vlan, own["id"]), own.get("mtu")
    vrfs = network.get("vrfs", {}).items()
    config.vrf = next(((vrf, own["table"]) for vrf, own in vrfs if name in own["interfaces"]), None)
    config.addresses = keys.get("addresses", [])
    config.routes = [(route["to"], route["via"]) for route in keys.get("routes", ())]
    return config


def _by_profiles(host: Host, port: Interface) -> Config | None:
    def first(key: str, value: str) -> Profile | None:
        started = (each for each in host.state(Profiles).by_uuid.values() if each["connection.autoconnect"] == "yes")
        own = (each for each in started if each.get(key) == value)
        return max(own, key=lambda each: int(each["connection.autoconnect-priority"]), default=None)

    def mtu(profile: Profile) -> int | None:
        stated = profile["infiniband.mtu" if profile["connection.type"] == "infiniband" else f"{_ETHERNET}.mtu"]
        return None if stated == "auto" else int(stated)

    def listed(name: str) -> list[str]:
        return [each for family in "46" for each in holder.get(f"ipv{family}.{name}", "").split(", ") if each]

    parent = first("connection.interface-name", port.name)
    if parent is None or parent["ipv4.method"] == "auto":
        return None
    port.state(Activation).uuid = parent["connection.uuid"]
    config, holder = Config(mtu(parent)), first("vlan.parent", port.name) or parent
    if holder is not parent:
        config.vlan, config.vlan_mtu = (holder["connection.interface-name"], int(holder["vlan.id"])), mtu(holder)
    if vrf := first("connection.interface-name", holder.get("connection.master", "")):
        config.vrf = vrf["connection.interface-name"], int(vrf["vrf.table"])
    config.addresses = listed("addresses")
    config.routes = [(words[0], words[1]) for words in map(str.split, listed("routes"))]
    return config
