"""Keeping a port's address, MTU, routes, VLAN and VRF over a restart, beside whatever the site has written.

netplan merges the definitions that have one id. Of two ids for one interface only one takes effect, and the other's
routes are lost. So railcheck adds to the site's definition under the site's id, or else writes nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from ipaddress import ip_interface
from typing import Any
from urllib.parse import quote

import yaml

from orchestrator.changes.boot import HEADING, Setup, declined, leases, left_to
from orchestrator.probes import netplan, network
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.netplan import Definition, NetplanDevice
from orchestrator.probes.nodes import Session
from orchestrator.spec.design import DEFAULT_MTU, IPOIB_MTU
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface
from parsers.netconfig import parse_netplan

_DHCP = ("dhcp4", "dhcp6")

Sections = dict[str, dict[str, dict[str, Any]]]
"""Keys by section, and then by id."""


def path(netdev: str) -> str:
    """One file per port, so that each can be undone alone."""
    return f"/etc/netplan/90-railcheck-{netdev}.yaml"


async def definitions(session: Session, port: Port, *trial: str) -> list[Definition]:
    found = await attempt(netplan.definitions(session, port.node, *trial))
    if isinstance(found, Obstacle):
        raise declined(port, found.problem.summary.rstrip("."), found.problem.next)
    return found


def matching(everything: Sequence[Definition], entry: IpInterface, device: NetplanDevice) -> list[Definition]:
    return [definition for definition in everything if _matches(definition, entry, device)]


async def wanted(
    session: Session, port: Port, setup: Setup, everything: Sequence[Definition], device: NetplanDevice, own: str | None
) -> str | None:
    """The text that railcheck's file should have in place of `own`, which netplan has tried. None if nothing lacks."""
    entry, found = setup.parent, matching(everything, setup.parent, device)
    if not found and entry.parent:
        raise declined(port, f"it belongs to {entry.parent}, and netplan has no definition of it")
    if any("activation-mode" in definition.keys for definition in found):
        raise declined(port, "its netplan definition has an `activation-mode`, so it stays down at boot")
    if setup.holder.vlan and not _vlan_of(everything, found, setup.holder):
        await _refuse_others_vlan(session, port, setup.holder)
    if found and not any(_sections(session, port, setup, definition, everything) for definition in found):
        return None
    if len(found) > 1:
        raise declined(port, f"netplan has several definitions of it: {', '.join(each.id for each in found)}")
    if found and not _of_one_interface(found[0]):
        raise declined(port, f"its netplan definition, {found[0].id}, may match other interfaces too")
    # netplan would start systemd-networkd for this port alone, and some versions then hold up every boot.
    by_manager = not device.networkd_runs and await network.manager_states(session, port.node)
    fresh = {"dhcp4": False, "optional": True, **({"renderer": "NetworkManager"} if by_manager else {})}
    definition = found[0] if found else Definition(entry.name, fresh, None, (), None)
    if not found and any(other.id == entry.name for other in everything):
        raise declined(port, f"the netplan definition called {entry.name} matches another interface")
    sections = _merged(_written(own), _sections(session, port, setup, definition, everything))
    # A VLAN or VRF can name only an id that this file or an earlier one has.
    keys = sections.setdefault("ethernets", {}).setdefault(definition.id, {})
    if not found:
        keys |= fresh
    if device.infiniband_mode and "infiniband-mode" not in definition.keys:
        keys["infiniband-mode"] = device.infiniband_mode  # Without it, NetworkManager gets an Ethernet profile.
    text, merged = await _tried(session, port, entry.name, sections)
    if _overridden(text, merged, minds_dhcp=not device.networkd_file):
        raise declined(port, f"a later netplan file overrides {path(entry.name)}")
    return text


async def _tried(session: Session, port: Port, netdev: str, sections: Sections) -> tuple[str, list[Definition]]:
    """A file that netplan takes, and what it then has."""
    text = HEADING + yaml.safe_dump({"network": {"version": 2, **dict(sorted(sections.items()))}}, sort_keys=False)
    try:
        return text, await definitions(session, port, path(netdev).rpartition("/")[2], text)
    except Obstacle:
        # netplan 0.106 does not know the key on a VRF.
        if not any(keys.pop("optional", False) for keys in sections.get("vrfs", {}).values()):
            raise
    return await _tried(session, port, netdev, sections)


def _vlan_of(everything: Sequence[Definition], parents: Sequence[Definition], entry: IpInterface) -> Definition | None:
    links = [(parent.id, str(entry.vlan)) for parent in parents]
    vlans = (each for each in everything if each.section == "vlans")
    return next((each for each in vlans if (each.keys.get("link"), each.keys.get("id")) in links), None)


def _sections(
    session: Session, port: Port, setup: Setup, parent: Definition, everything: Sequence[Definition]
) -> Sections:
    """What netplan lacks."""
    fabric, holder = session.fabric, parent
    sections: Sections = {}
    renderer = {key: value for key, value in parent.keys.items() if key == "renderer"}
    if vlan := setup.holder.vlan:
        known = _vlan_of(everything, [parent], setup.holder)
        holder = known or Definition(setup.holder.name, {}, None, (), None, "vlans")
        parent_mtu = max(parent.mtu or DEFAULT_MTU, fabric.mtu)
        if parent_mtu != (parent.mtu or DEFAULT_MTU):
            sections["ethernets"] = {parent.id: {"mtu": parent_mtu}}
        # A VLAN that states no MTU takes its parent's.
        keys = _lacking(session, replace(holder, mtu=holder.mtu or parent_mtu), setup)
        keys = keys if known else {"id": vlan, "link": parent.id, "mtu": fabric.mtu, "optional": True} | renderer | keys
    else:
        keys = _lacking(session, holder, setup)
    if keys:
        sections[holder.section] = {holder.id: keys}
    if vrf := fabric.vrf(port):
        stated = next((each.keys for each in everything if (each.section, each.id) == ("vrfs", vrf)), {})
        if holder.id not in stated.get("interfaces", ()):
            table = int(stated["table"]) if "table" in stated else setup.table
            # Every boot would otherwise wait for a link-local address, which systemd-networkd gives no VRF.
            fresh = {} if stated else {"optional": True, **renderer}
            sections["vrfs"] = {vrf: {"table": table, "interfaces": [holder.id], **fresh}}
            sections.setdefault(holder.section, {}).setdefault(holder.id, {})
    return sections


def _matches(definition: Definition, entry: IpInterface, device: NetplanDevice) -> bool:
    if definition.section != "ethernets":
        return False
    if definition.match is None:
        return definition.id == entry.name
    if definition.keys.get("set-name") == entry.name:
        return True
    own = {"name": entry.name, "macaddress": entry.mac or "", "driver": device.driver}
    return all(
        any(fnmatchcase(own[key], pattern.lower() if key == "macaddress" else pattern) for pattern in patterns)
        for key, patterns in definition.match.items()
        if own.get(key)
    )


def _of_one_interface(definition: Definition) -> bool:
    match = definition.match
    if match is None or "set-name" in definition.keys or "macaddress" in match:
        return True
    return "name" in match and set("*?[").isdisjoint(match["name"][0])


async def _refuse_others_vlan(session: Session, port: Port, entry: IpInterface) -> None:
    file = (await netplan.device(session, port.node, entry.name)).networkd_file
    if file and "-netplan-" not in file:
        raise left_to(port, file)
    if await network.manager_state(session, port.node, entry.name) == "connected":
        raise left_to(port, "a NetworkManager profile outside netplan")


def _lacking(session: Session, definition: Definition, setup: Setup) -> dict[str, Any]:
    fabric, address, dhcp = session.fabric, setup.address, f"dhcp{session.fabric.ip_version}"
    keys: dict[str, Any] = {}
    if not network.mtu_suits(fabric, definition.mtu or (IPOIB_MTU if fabric.infiniband else DEFAULT_MTU)):
        keys["mtu"] = fabric.mtu
    held = leases(setup.holder, fabric.ip_version)
    asks_dhcp = definition.keys.get(dhcp) == "true"
    # A router's advertisement gives an IPv6 address with no key at all.
    leased = address in held and (asks_dhcp or fabric.ip_version == 6)
    if ip_interface(address) not in map(ip_interface, definition.addresses) and not leased:
        keys["addresses"] = [address]
    if asks_dhcp and not held:
        keys[dhcp] = False  # NetworkManager would drop the address each time that it gives up on DHCP.
    table = str(setup.table)
    stated = [(r.get("to"), r.get("via")) for r in definition.keys.get("routes", ()) if r.get("table", table) == table]
    if routes := [{"to": to, "via": via} for to, via in setup.routes if (to, via) not in stated]:
        keys["routes"] = routes
    # Ubuntu keeps NetworkManager's profiles in netplan, and what these pass through wins over netplan's own keys.
    passed = (definition.keys.get("networkmanager") or {}).get("passthrough") or {}
    needs = {"connection.autoconnect": "true", **({} if held else {f"ipv{fabric.ip_version}.method": "manual"})}
    if through := {key: value for key, value in needs.items() if passed.get(key, value) not in (value, "shared")}:
        keys["networkmanager"] = {"passthrough": through}
    return keys


def _merged(own: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    for key, value in more.items():
        if isinstance(value, dict):
            own[key] = _merged(own.get(key) or {}, value)
        elif key == "routes":
            own[key] = list({route.get("to"): route for route in (*own.get(key, ()), *value)}.values())
        else:
            own[key] = value
    return own


def _written(own: str | None) -> Sections:
    try:
        stated = yaml.safe_load(own or "")["network"]
        sections = (section for section in ("ethernets", "vlans", "vrfs") if section in stated)
        return {section: {name: dict(keys) for name, keys in stated[section].items()} for section in sections}
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        return {}


def _overridden(text: str, merged: Sequence[Definition], *, minds_dhcp: bool) -> bool:
    for own in parse_netplan(text):
        found = next((each for each in merged if each.id == own.id), None)
        if not found and not own.keys:  # netplan does not print a definition that says nothing.
            continue
        if not found or own.mtu not in (None, found.mtu) or not set(own.addresses) <= set(found.addresses):
            return True
        if minds_dhcp and any((own.keys.get(key), found.keys.get(key)) == ("false", "true") for key in _DHCP):
            return True
    return False


async def withdraw(session: Session, node: str, text: str) -> None:
    """Take away what was generated from a file that has gone. `netplan apply` would disturb every interface."""
    await session.run(node, "netplan", "generate", sudo=True)
    if await network.manager_states(session, node):
        generated = "/run/NetworkManager/system-connections/netplan-{}.nmconnection"
        files = (generated.format(quote(each.id, safe="")) for each in parse_netplan(text))
        await session.run(node, "nmcli", "connection", "load", *files, sudo=True)
