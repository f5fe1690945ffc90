"""Keeping a port's address, MTU, routes, VLAN and VRF over a restart, in NetworkManager's profiles.

An interface has one profile at a time. So railcheck adds to the site's where that works, and otherwise makes its own.
nmcli does the writing: it refuses a profile that is not valid, and knows the format that the node keeps them in.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.changes.boot import Setup, declined, leases
from orchestrator.probes import netplan, network, profiles
from orchestrator.probes.nodes import Session
from orchestrator.probes.profiles import ETHERNET, Profile
from orchestrator.spec.design import DEFAULT_MTU, IPOIB_MTU
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface

_OURS = "railcheck-"
_PRIORITY = 100

Properties = Mapping[str, str]


@dataclass(frozen=True)
class Edit:
    profile: str
    """The name of one of railcheck's, or the UUID of the site's."""
    before: str | None
    after: str
    """Properties and their values, as nmcli's arguments."""
    summary: str


def _spelt(properties: Properties) -> str:
    return shlex.join(word for pair in properties.items() for word in pair)


def _handle(profile: Profile) -> str:
    return profile.name if profile.name.startswith(_OURS) else profile.uuid


async def current(session: Session, node: str, handle: str, like: str) -> str | None:
    """The profile's values of the properties that `like` has."""
    found = next((each for each in await profiles.read(session, node) if _handle(each) == handle), None)
    return _spelt({key: found.properties.get(key, "") for key in shlex.split(like)[::2]}) if found else None


def command(handle: str, value: str | None, *, new: bool) -> tuple[str, ...]:
    """None of these touches the running interface, except that an active profile takes its settings along."""
    which = ("id" if handle.startswith(_OURS) else "uuid", handle)
    if value is None:
        return "nmcli", "connection", "delete", *which
    return "nmcli", "connection", *(("add",) if new else ("modify", *which)), *shlex.split(value)


def working(known: Sequence[Profile], entry: IpInterface, state: str) -> Profile | None:
    """The profile that it starts with, unless that only waits for a DHCP server."""
    found = profiles.at_boot(known, entry)
    return found if found and (found.static or (found.device == entry.name and state == "connected")) else None


async def edits(session: Session, port: Port, setup: Setup) -> list[Edit]:
    fabric, known = session.fabric, await profiles.read(session, port.node)
    states, found = await network.manager_states(session, port.node), []
    if vrf := fabric.vrf(port):
        stated = (each.properties["connection.interface-name"] for each in known if each.starts_at_boot)
        if vrf not in stated:
            keys = {"vrf.table": str(setup.table), "ipv4.method": "disabled", "ipv6.method": "disabled"}
            found.append(_new(port, known, f"{setup.parent.name}-vrf", vrf, {"connection.type": "vrf", **keys}))
    for entry in {each.name: each for each in (setup.parent, setup.holder)}.values():
        first = profiles.at_boot(known, entry)
        site = first if first and first.name.startswith(_OURS) else working(known, entry, states.get(entry.name, ""))
        if site is None:
            keys = await _plain(session, port, entry)
            keys["connection.autoconnect-priority"] = str(max(_PRIORITY, first.priority + 1 if first else 0))
            found.append(_new(port, known, entry.name, entry.name, keys | _lacking(fabric, port, setup, entry, keys)))
        elif more := _lacking(fabric, port, setup, entry, site.properties):
            if not site.of_one_interface:
                raise declined(port, f"its NetworkManager profile, {site.name}, may serve other interfaces too")
            before = _spelt({key: site.properties.get(key, "") for key in more})
            found.append(Edit(_handle(site), before, _spelt(more), f"add to the NetworkManager profile {site.name}"))
    return found


def _new(port: Port, known: Sequence[Profile], suffix: str, interface: str, keys: Properties) -> Edit:
    name = _OURS + suffix
    if any(each.name == name for each in known):
        raise declined(port, f"its NetworkManager profile, {name}, is there and would not be started")
    after = _spelt({**keys, "connection.id": name, "connection.interface-name": interface})
    return Edit(name, None, after, f"create the NetworkManager profile {name}")


async def _plain(session: Session, port: Port, entry: IpInterface) -> dict[str, str]:
    """A profile that brings the interface up, and asks for a lease only where it has one now."""
    keys = {"connection.type": ETHERNET}
    if entry.vlan:
        keys = {"connection.type": "vlan", "vlan.parent": str(entry.parent), "vlan.id": str(entry.vlan)}
    elif partitioning := session.fabric.infiniband:
        mode = (await netplan.device(session, port.node, entry.name)).infiniband_mode or "datagram"
        keys = {"connection.type": "infiniband", "infiniband.transport-mode": mode}
        if entry.parent:
            keys |= {"infiniband.parent": entry.parent, "infiniband.p-key": f"{0x8000 | partitioning.pkey:#x}"}
    without = {4: "disabled", 6: "link-local"}
    return keys | {f"ipv{version}.method": "auto" if leases(entry, version) else without[version] for version in (4, 6)}


def _lacking(fabric: Fabric, port: Port, setup: Setup, entry: IpInterface, has: Properties) -> dict[str, str]:
    keys, family = {}, f"ipv{fabric.ip_version}"
    key = "infiniband.mtu" if fabric.infiniband else f"{ETHERNET}.mtu"
    # A VLAN that states no MTU takes its parent's.
    usual = setup.parent.mtu if entry.vlan else IPOIB_MTU if fabric.infiniband else DEFAULT_MTU
    mtu = int(has[key]) if has.get(key, "").isdecimal() else usual
    if not (network.mtu_suits(fabric, mtu) if entry is setup.holder else mtu >= fabric.mtu):
        keys[key] = str(entry.mtu)
    if entry is not setup.holder:
        return keys
    leased, stated = leases(entry, fabric.ip_version), has.get(f"{family}.addresses", "")
    automatic = has.get(f"{family}.method") in ("auto", "dhcp")
    if setup.address not in stated.split(", ") and not (automatic and setup.address in leased):
        keys[f"{family}.addresses"] = ", ".join(filter(None, (stated, setup.address)))
        # NetworkManager would drop the address each time that it gives up on DHCP.
        if not (automatic and leased) and has.get(f"{family}.method") != "manual":
            keys[f"{family}.method"] = "manual"
    routes = list(filter(None, has.get(f"{family}.routes", "").split(", ")))
    known = {tuple(route.split()[:2]) for route in routes if "table=" not in route or f"table={setup.table}" in route}
    if more := [" ".join(route) for route in setup.routes if route not in known]:
        keys[f"{family}.routes"] = ", ".join(routes + more)
    if (vrf := fabric.vrf(port)) and has.get("connection.slave-type") != "vrf":
        keys |= {"connection.master": vrf, "connection.slave-type": "vrf"}
    return keys
