"""Keeping a port's address, MTU, VLAN and VRF over a restart, beside whatever the site has written.

netplan merges the definitions that have one id. Of two ids for one interface only one takes effect, and the other's
routes are lost. So railcheck adds to the site's definition under the site's id, or else writes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from ipaddress import ip_interface
from typing import Any

import yaml

from orchestrator.probes import host, netplan, network
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.netplan import Definition, NetplanDevice
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Problem
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface
from parsers.netconfig import parse_netplan

_HEADING = "# Written by `railcheck run --apply --persist`; `railcheck revert` removes it.\n"
_ETHERNET_MTU, _IPOIB_MTU = 1500, 2044


@dataclass(frozen=True)
class Declined:
    why: str
    missing: Problem | None = None
    """Where the reason is that the node has no netplan."""


@dataclass(frozen=True)
class Setup:
    """What a port is to have at boot."""

    parent: IpInterface
    holder: IpInterface
    """Of the address: `parent`, or a VLAN on it."""
    address: str
    table: int | None
    """Of its VRF."""


Sections = dict[str, dict[str, dict[str, Any]]]
"""Keys by section, and then by id."""


def path(netdev: str) -> str:
    """One file per port, so that each can be undone alone."""
    return f"/etc/netplan/90-railcheck-{netdev}.yaml"


async def read(session: Session, node: str, netdev: str) -> str | None:
    text = (await host.read(session, node, path(netdev), sudo=True)).get(path(netdev))
    return None if text is None else f"{text}\n"


async def wanted(session: Session, port: Port, setup: Setup, own: str | None) -> str | Declined | None:
    """The text that railcheck's file should have in place of `own`. That is `own` itself where nothing is lacking."""
    everything = await attempt(netplan.definitions(session, port.node))
    if isinstance(everything, Obstacle):
        problem = everything.problem
        return Declined(problem.summary.rstrip("."), problem if problem.cause == causes.TOOL_MISSING else None)
    entry = setup.parent
    device = await netplan.device(session, port.node, entry.name)
    found = [definition for definition in everything if _matches(definition, entry, device)]
    if not found and (why := await _kept_elsewhere(session, port, entry, device)):
        return Declined(why)
    if any("activation-mode" in definition.keys for definition in found):
        return Declined("its netplan definition has an `activation-mode`, so it stays down at boot")
    tagged = setup.holder.vlan and not _vlan_of(everything, found, setup.holder)
    if tagged and (why := await _vlan_kept_elsewhere(session, port, setup.holder)):
        return Declined(why)
    if found and not any(_sections(session, port, setup, definition, everything) for definition in found):
        return own
    if len(found) > 1:
        return Declined(f"netplan has several definitions of it: {', '.join(each.id for each in found)}")
    if found and not _of_one_interface(found[0]):
        return Declined(f"its netplan definition, {found[0].id}, may match other interfaces too")
    definition = found[0] if found else Definition(entry.name, {}, None, (), None)
    if not found and any(other.id == entry.name for other in everything):
        return Declined(f"the netplan definition called {entry.name} matches another interface")
    sections = _merged(_written(own), _sections(session, port, setup, definition, everything))
    # A VLAN or VRF can name only an id that this file or an earlier one has.
    keys = sections.setdefault("ethernets", {}).setdefault(definition.id, {})
    if not found:
        keys |= {"dhcp4": False, "optional": True}
    if device.infiniband_mode and "infiniband-mode" not in definition.keys:
        keys["infiniband-mode"] = device.infiniband_mode  # Without it, NetworkManager gets an Ethernet profile.
    return _HEADING + yaml.safe_dump({"network": {"version": 2, **dict(sorted(sections.items()))}}, sort_keys=False)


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
    if vlan := setup.holder.vlan:
        known = _vlan_of(everything, [parent], setup.holder)
        holder = known or Definition(setup.holder.name, {}, None, (), None, "vlans")
        parent_mtu = max(parent.mtu or _ETHERNET_MTU, fabric.mtu)
        if parent_mtu != (parent.mtu or _ETHERNET_MTU):
            sections["ethernets"] = {parent.id: {"mtu": parent_mtu}}
        # A VLAN that states no MTU takes its parent's.
        keys = _lacking(session, replace(holder, mtu=holder.mtu or parent_mtu), setup)
        keys = keys if known else {"id": vlan, "link": parent.id, "mtu": fabric.mtu} | keys
    else:
        keys = _lacking(session, holder, setup)
    if keys:
        sections[holder.section] = {holder.id: keys}
    if vrf := fabric.vrf(port):
        stated = next((each.keys for each in everything if (each.section, each.id) == ("vrfs", vrf)), {})
        if holder.id not in stated.get("interfaces", ()):
            table = int(stated["table"]) if "table" in stated else setup.table
            sections["vrfs"] = {vrf: {"table": table, "interfaces": [holder.id]}}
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


async def _kept_elsewhere(session: Session, port: Port, entry: IpInterface, device: NetplanDevice) -> str | None:
    if (entry.master and not entry.vrf) or (entry.parent and not entry.vlan):
        return f"it belongs to {entry.master or entry.parent}, and netplan has no definition of it"
    if device.networkd_file and "-netplan-" not in device.networkd_file:
        return f"{device.networkd_file} configures it"
    profiled = await network.manager_state(session, port.node, entry.name) == "connected"
    return "a NetworkManager profile outside netplan configures it" if profiled else None


async def _vlan_kept_elsewhere(session: Session, port: Port, entry: IpInterface) -> str | None:
    if entry.name not in await network.interfaces(session, port.node):
        return None
    return await _kept_elsewhere(session, port, entry, await netplan.device(session, port.node, entry.name))


def _lacking(session: Session, definition: Definition, setup: Setup) -> dict[str, Any]:
    fabric, address, dhcp = session.fabric, setup.address, f"dhcp{session.fabric.ip_version}"
    keys: dict[str, Any] = {}
    if not network.mtu_suits(fabric, definition.mtu or (_IPOIB_MTU if fabric.infiniband else _ETHERNET_MTU)):
        keys["mtu"] = fabric.mtu
    leases = [each.cidr for each in setup.holder.addresses if each.family == fabric.ip_version and each.dynamic]
    asks_dhcp = definition.keys.get(dhcp) == "true"
    # A router's advertisement gives an IPv6 address with no key at all.
    leased = address in leases and (asks_dhcp or fabric.ip_version == 6)
    if ip_interface(address) not in map(ip_interface, definition.addresses) and not leased:
        keys["addresses"] = [address]
        if asks_dhcp and not leases:
            keys[dhcp] = False  # NetworkManager would drop the address each time that it gives up on DHCP.
    return keys


def _merged(sections: Sections, more: Sections) -> Sections:
    for section, definitions in more.items():
        for name, keys in definitions.items():
            sections.setdefault(section, {}).setdefault(name, {}).update(keys)
    return sections


def _written(own: str | None) -> Sections:
    try:
        stated = yaml.safe_load(own or "")["network"]
        sections = (section for section in ("ethernets", "vlans", "vrfs") if section in stated)
        return {section: {name: dict(keys) for name, keys in stated[section].items()} for section in sections}
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        return {}


async def objection(session: Session, node: str, text: str) -> str | None:
    """Why a file that has just been written must not stay."""
    merged = await attempt(netplan.definitions(session, node))
    if isinstance(merged, Obstacle):
        return merged.problem.summary.rstrip(".")
    for own in parse_netplan(text):
        found = next((each for each in merged if each.id == own.id), None)
        if not found and not own.keys:  # netplan does not print a definition that says nothing.
            continue
        if not found or own.mtu not in (None, found.mtu) or not set(own.addresses) <= set(found.addresses):
            return "a later netplan file overrides it"
    return None
