"""Interfaces, addresses and routes: of the rails, and of the network that the SSH login came in by."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address, ip_interface

from orchestrator.probes import host, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session, cached
from orchestrator.record import causes
from orchestrator.record.results import Problem, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address, Cidr, Subnet
from orchestrator.topology.model import Port
from orchestrator.transport.requests import Command
from parsers import iproute, netconfig
from parsers.iproute import IpAddress, IpInterface

_BRIEF = Command(("ip", "-j", "addr", "show"))
_DETAILED = Command(("ip", "-d", "-j", "addr", "show"))
APPLY = "Run again with --apply."
UNMANAGED = "unmanaged"
OWN_PROFILE = "Give it a profile for the port, with the address and route of your plan."


# A node is asked around every benchmark, and nearly always says what it said before.
@lru_cache(maxsize=2048)
def _by_name(text: str) -> Mapping[str, IpInterface]:
    return {entry.name: entry for entry in iproute.parse_addresses(text)}


_with_prefix = lru_cache(maxsize=65536)(ip_interface)
SEEN_ADDRESSES = RunState(dict[str, Cidr])
"""By port, the last address that it was seen to have."""
_PARSED = RunState(dict[str, tuple[Mapping[str, IpInterface], dict[int, Address]]])


def listing(fabric: Fabric) -> Command:
    """Only the details tell VLANs and VRFs, and they double the size of the answer."""
    return _DETAILED if fabric.vrfs or fabric.vlans else _BRIEF


async def interfaces(session: Session, node: str) -> Mapping[str, IpInterface]:
    return (await session.ask(node, listing(session.fabric))).parsed(_by_name)


async def detailed_interfaces(session: Session, node: str) -> Mapping[str, IpInterface]:
    return (await session.ask(node, _DETAILED)).parsed(_by_name)


async def interface(session: Session, port: Port) -> IpInterface:
    """The port's own, which has its link."""
    name = await rdma.netdev(session, port)
    found = await interfaces(session, port.node)
    if name not in found:
        raise host.unreadable(port.node, f"The interface {name}")
    return found[name]


def vlans_on(parent: str, found: Mapping[str, IpInterface]) -> list[IpInterface]:
    return [entry for entry in found.values() if entry.vlan is not None and entry.parent == parent]


def addressable(fabric: Fabric, port: Port, netdev: str, found: Mapping[str, IpInterface]) -> IpInterface | None:
    """The interface that is to hold the port's address: `netdev`, or the design's VLAN on it."""
    if (vlan := fabric.vlan(port)) is None:
        return found.get(netdev)
    return next((entry for entry in vlans_on(netdev, found) if entry.vlan == vlan), None)


async def find_rail_interface(session: Session, port: Port) -> IpInterface | None:
    """The one that is to hold its address. None where that is a VLAN that is not there."""
    entry = await interface(session, port)
    if session.fabric.vlan(port) is None:
        return entry
    return addressable(session.fabric, port, entry.name, await interfaces(session, port.node))


async def rail_interface(session: Session, port: Port) -> IpInterface:
    if entry := await find_rail_interface(session, port):
        return entry
    raise Obstacle(await misplaced(session, port) or address_lacking(session, port))


async def rail_netdev(session: Session, port: Port) -> str:
    tagged = session.fabric.vlan(port)
    return (await rail_interface(session, port)).name if tagged else await rdma.netdev(session, port)


async def rail_netdevs(session: Session, node: str) -> Mapping[Port, str]:
    if not session.fabric.vlans:
        return await rdma.netdevs(session, node)
    return {port: entry.name for port, entry in (await rail_interfaces(session, node)).items()}


async def rail_interfaces(session: Session, node: str) -> dict[Port, IpInterface]:
    """Of each of the node's ports that has one."""
    return _of_rails(session.fabric, await rdma.netdevs(session, node), await interfaces(session, node))


def _of_rails(fabric: Fabric, names: Mapping[Port, str], found: Mapping[str, IpInterface]) -> dict[Port, IpInterface]:
    return {port: entry for port, name in names.items() if (entry := addressable(fabric, port, name, found))}


def mtu_suits(fabric: Fabric, mtu: int) -> bool:
    """IPoIB learns each path's MTU from the subnet manager, so more than the design's does no harm there."""
    return mtu >= fabric.mtu if fabric.infiniband else mtu == fabric.mtu


def cidrs(entry: IpInterface) -> list[Cidr]:
    """Its addresses that others can use, the best first: what was configured, then what was leased or made up."""
    usable = (each for each in entry.addresses if not each.temporary and (each.family, each.scope) != (6, "link"))
    ranked = sorted(usable, key=lambda each: (each.family, each.family == 6 and each.dynamic, each.duplicate))
    return [_with_prefix(address.cidr) for address in ranked]


def is_duplicate(entry: IpInterface, held: Cidr) -> bool:
    return any(each.duplicate and _with_prefix(each.cidr) == held for each in entry.addresses)


def detecting_duplicates(entry: IpInterface) -> bool:
    """An IPv6 address cannot be used for a second or two after it is added, or after its link is first up."""
    return any(address.tentative and not address.duplicate for address in entry.addresses)


def link_locals(entry: IpInterface) -> list[IpAddress]:
    return [address for address in entry.addresses if address.family == 6 and address.scope == "link"]


def held_address(session: Session, port: Port, entry: IpInterface) -> Cidr | None:
    """The port's address in its rail's subnet. Noting that it had one lets a later loss be told from a lack."""
    held = next((address for address in cidrs(entry) if address in session.fabric.topology.subnet(port)), None)
    if held:
        SEEN_ADDRESSES.of(session.nodes)[port.name] = held
    return held


def _place(vlan: int | None, vrf: str | None) -> str:
    return f" on VLAN {vlan}" * bool(vlan) + f" in the VRF {vrf}" * bool(vrf)


async def misplaced(session: Session, port: Port) -> Problem | None:
    """How the node has set the port up on another VLAN or in another VRF than the design's, or without IPv6.

    A port that has not been set up at all is not misplaced.
    """
    fabric, netdev = session.fabric, await rdma.netdev(session, port)
    found, vlan, vrf = await interfaces(session, port.node), fabric.vlan(port), fabric.vrf(port)
    if any(each.parent == netdev or (each.name == netdev and each.master) for each in found.values()):
        found = await detailed_interfaces(session, port.node)
    entry, subnet = addressable(fabric, port, netdev, found), fabric.topology.subnet(port)
    stack = (each for each in (entry, found.get(netdev), *vlans_on(netdev, found)) if each)
    holder, held = next(((each, own) for each in stack for own in cidrs(each) if own in subnet), (None, None))
    if holder and holder is not entry:
        has, wanted = (f"on VLAN {each}" if each else "untagged" for each in (holder.vlan, vlan))
        summary = f"{port} has {held} {has} ({holder.name}); the design has it {wanted}."
        remedy = "Move the address in the node's network configuration, or correct the rail's `vlan` in the inventory."
        return fault(causes.WRONG_VLAN, (port.name,), summary, remedy)
    # Joining a VRF would cost the interface its routes and its IPv6 addresses.
    in_use = entry and (entry.master or any(not (a.dynamic or a.scope == "link") for a in entry.addresses))
    if entry and entry.vrf != vrf and (holder or in_use):
        has, wanted = (f"the VRF {each}" if each else "no VRF" for each in (entry.vrf, vrf))
        summary = f"{port} has {entry.name} in {has}; the design has it in {wanted}."
        remedy = "Move the interface in the node's network configuration, or correct the rail's `vrf` in the inventory."
        return fault(causes.WRONG_VRF, (port.name,), summary, remedy)
    if fabric.ip_version == 6 and not (entry and any(each.family == 6 for each in entry.addresses)):
        scope = entry.name if entry else "default"
        path = f"/proc/sys/net/ipv6/conf/{scope}/disable_ipv6"
        if (value := (await host.read_whole(session, port.node, path)).get(path)) != "0":
            setting = shlex.quote(f"net/ipv6/conf/{scope}/disable_ipv6=0")
            remedy = f"Run `sudo sysctl -w {setting}` there, and see that nothing in /etc/sysctl.d sets it again."
            remedy = remedy if value else "Take ipv6.disable=1 off the kernel's command line, and reboot."
            return fault(causes.IPV6_DISABLED, (port.name,), f"{port} has IPv6 switched off.", remedy)
    return None


def address_lacking(session: Session, port: Port) -> Problem:
    fabric = session.fabric
    if earlier := SEEN_ADDRESSES.of(session.nodes).get(port.name):
        fix = (
            "Run again with --apply, which takes the port from it, and add --persist to keep the address over a reboot."
        )
        summary = f"{port} had the address {earlier} earlier in this run, and has lost it."
        remedy = f"NetworkManager usually does this. {OWN_PROFILE if fabric.routed else fix}"
        return fault(causes.ADDRESS_WIPED, (port.name,), summary, remedy)
    place = _place(fabric.vlan(port), fabric.vrf(port))
    summary = f"{port} has no address in {fabric.topology.subnet(port)}{place}."
    if fabric.routed:
        remedy = (
            f"Give it its address and a route to {fabric.topology.subnet(port)} from your address plan. "
            "--apply cannot: only the switches' configuration says which subnet and gateway are this port's."
        )
        return fault(causes.ADDRESS_MISSING, (port.name,), summary, remedy)
    return fault(causes.UNCONFIGURED, (port.name,), summary, APPLY)


async def address(session: Session, port: Port) -> Address:
    """The port's address on its rail, as of now."""
    held = held_address(session, port, await rail_interface(session, port))
    if held is None:
        raise Obstacle(address_lacking(session, port))
    return held.ip


async def last_address(session: Session, port: Port) -> Address:
    """For a port that may be switched off, and then has no IPv6 address."""
    seen = SEEN_ADDRESSES.of(session.nodes).get(port.name)
    return seen.ip if seen else await address(session, port)


async def addresses(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, Address | Obstacle]:
    """The same for several ports of one node, with one request."""
    names, entries = await rdma.netdevs(session, node), await interfaces(session, node)
    listed, by_index = _PARSED.of(session.nodes).get(node, (None, {}))
    if listed is not entries:
        own_entries = _of_rails(session.fabric, names, entries)
        held = {port: held_address(session, port, entry) for port, entry in own_entries.items()}
        by_index = {port.index: own.ip for port, own in held.items() if own}
        _PARSED.of(session.nodes)[node] = entries, by_index
    # Asking for the port alone says what is wrong with it.
    return {port: by_index.get(port.index) or await attempt(address(session, port)) for port in ports}


async def gid_index(session: Session, port: Port, held: Address) -> int:
    """The GID of an address that the port had a moment ago. If both have gone since, the address is the cause."""
    names = await rail_netdevs(session, port.node)
    if (index := (await rdma.gid_indexes(session, port.node, {port: held}, names)).get(port)) is None:
        raise Obstacle(rdma.gid_lacking(port, await address(session, port)))
    return index


async def route_netdev(session: Session, node: str, target: str, source: str, vrf: str | None) -> str | None:
    """The interface that traffic would leave by, or None where there is no route."""
    argv = ("ip", "-j", "route", "get", target, "from", source, *(("vrf", vrf) if vrf else ()))
    answer = (await session.run(node, *argv)).ran()
    if "unreachable" in answer.output.stderr or "No route" in answer.output.stderr:
        return None
    return answer.parsed(iproute.parse_route)


async def routed_gateway(session: Session, port: Port) -> Address | None:
    """The next hop of the port's routes, if they have just one."""
    family, netdev = f"-{session.fabric.ip_version}", await rail_netdev(session, port)
    answer = await session.run(port.node, "ip", "-j", family, "route", "show", "table", "all", "dev", netdev)
    hops = {route.gateway for route in answer.parsed(iproute.parse_table) if route.gateway}
    return hops.pop() if len(hops) == 1 else None


async def neighbours(session: Session, node: str, netdev: str) -> dict[str, str]:
    """The MAC of each IPv6 neighbour on one interface, by address."""
    answer = await session.run(node, "ip", "-j", "-6", "neigh", "show", "dev", netdev)
    return {entry.address: entry.mac for entry in answer.parsed(iproute.parse_neighbours) if entry.mac}


async def arp_settings(session: Session, node: str, netdev: str) -> dict[str, int]:
    """The values in force, which are the larger of the interface's own and those for all interfaces."""
    names = ("arp_ignore", "arp_announce")
    paths = [f"/proc/sys/net/ipv4/conf/{scope}/{name}" for scope in ("all", netdev) for name in names]
    found = await host.read_whole(session, node, *paths)
    return {
        name: max((int(text) for path, text in found.items() if path.endswith(name) and text.isdecimal()), default=0)
        for name in names
    }


async def makes_no_link_local(session: Session, node: str, netdev: str) -> bool:
    """IPv6 is on, but the kernel was told not to give this interface an address, as NetworkManager leaves it."""
    base = f"/proc/sys/net/ipv6/conf/{netdev}"
    found = await host.read(session, node, f"{base}/disable_ipv6", f"{base}/addr_gen_mode")
    return (found.get(f"{base}/disable_ipv6"), found.get(f"{base}/addr_gen_mode")) == ("0", "1")


async def manager_states(session: Session, node: str) -> Mapping[str, str]:
    """NetworkManager's state for each interface; none where it is not installed or not running."""
    answer = await session.run(node, "nmcli", "-t", "-f", "DEVICE,STATE", "device", "status")
    not_running = 8
    if answer.output.ending == "missing" or answer.output.exit_status == not_running:
        return {}
    if "Could not create NMClient" in answer.output.stderr:
        return {}
    return answer.parsed(netconfig.parse_nmcli_devices)


async def manager_state(session: Session, node: str, netdev: str) -> str:
    return (await manager_states(session, node)).get(netdev, UNMANAGED)


@cached
async def _login(session: Session, node: str) -> tuple[str, str]:
    """The addresses of this login's client and server."""
    answer = await session.run(node, "printenv", "SSH_CONNECTION")
    words = [word.partition("%")[0] for word in answer.text().split()]
    if len(words) != 4:
        raise answer.unreadable("SSH_CONNECTION does not say which interface carries this login")
    return words[0], words[2]


@cached
async def _logins(session: Session, node: str) -> list[tuple[str, str]]:
    """The far and the near address of each login that the run depends on.

    A local node has railcheck's logins to the others, which may go through a jump host, and its user's own.
    """
    if not session.fabric.node(node).local:
        return [await _login(session, node)]
    names, looker = [each.name for each in session.fabric.nodes], session.nodes.session()
    told, connected, found = await asyncio.gather(
        asyncio.gather(*(attempt(_login(looker, name)) for name in names)),
        host.ssh_connections(session, node),
        interfaces(session, node),
    )
    known = {name: ends for name, ends in zip(names, told, strict=True) if not isinstance(ends, Obstacle)}
    logins = [*(ends[::-1] for name, ends in known.items() if name != node), *filter(None, [known.get(node)])]
    held = {address.cidr.partition("/")[0] for entry in found.values() for address in entry.addresses}
    return [(far, near) for far, near in dict.fromkeys([*logins, *connected]) if near in held and far not in held]


async def diverts_ssh(session: Session, node: str, subnet: Subnet) -> bool:
    """Whether a new route to this subnet could take the login's packets, or those for its gateway."""
    logins, names, found = await asyncio.gather(
        _logins(session, node), carrying_ssh(session, node), interfaces(session, node)
    )
    own = [address.network for name in names & found.keys() for address in cidrs(found[name])]
    return any(ip_address(far) in subnet for far, _ in logins) or any(map(subnet.overlaps, own))


@cached
async def carrying_ssh(session: Session, node: str) -> frozenset[str]:
    """The interfaces that this login depends on, with those under them where it is a bond, bridge or VLAN."""
    logins, found = await asyncio.gather(_logins(session, node), interfaces(session, node))
    own = tuple(f"{near}/" for _, near in logins)
    names = {name for name, entry in found.items() if any(a.cidr.startswith(own) for a in entry.addresses)}
    if any(found[name].master for name in names):
        found = await detailed_interfaces(session, node)
    vrfs = {address.cidr.partition("/")[0]: entry.vrf for entry in found.values() for address in entry.addresses}
    routes = (
        route_netdev(session, node, far, near, vrfs.get(near)) for far, near in logins if not near.startswith("fe80")
    )
    names.update(filter(None, await asyncio.gather(*routes)))
    while (
        under := {
            name
            for name, entry in found.items()
            if entry.master in names or any(found[upper].parent == name for upper in names & found.keys())
        }
        - names
    ):
        names |= under
    return frozenset(names)


@cached
async def management_address(session: Session, node: str) -> Address:
    """An address by which the other nodes can reach this one without the rails."""
    logins, found = await asyncio.gather(_logins(session, node), interfaces(session, node))
    nears = {near for _, near in logins}
    if any(":" in near for near in nears):  # The node's only IPv4 address may then be on a bridge for containers.
        found = await detailed_interfaces(session, node)
    rails = (await rail_netdevs(session, node)).values() if session.fabric.addressed else ()
    ranked = []
    for entry in (entry for entry in found.values() if entry.carrier):
        held = [own.ip for own in cidrs(entry) if not (own.is_loopback or own.is_link_local)]
        elsewhere = nears.isdisjoint(map(str, held))
        # The login's own, unless that came through a tunnel to loopback. More tools can connect by IPv4 than by IPv6.
        for own in held if not (elsewhere and (entry.master or entry.name in rails)) else ():
            ranked.append(((elsewhere and entry.kind == "bridge", own.version, elsewhere, str(own) not in nears), own))
    if not ranked:
        raise host.unreadable(node, "An address on the management network")
    return min(ranked, key=lambda each: each[0])[1]


ANOTHER_SUBNET = (
    "Give the rails a block that the site does not use, with `subnet` in the inventory. Unless they are routed, "
    "--apply then gives their ports addresses in it."
)
SHARE_OR_PART = (
    "If the rails are meant to share it, give each that `subnet` under `rails` in the inventory, and set "
    "`shared_subnet: true`. If not, give each port its own rail's subnet in the node's network configuration."
)


async def subnet_conflict(session: Session, port: Port) -> Problem | None:
    """Why a port that has no address in its rail's subnet should not be given one."""
    fabric, subnet = session.fabric, session.fabric.topology.subnet(port)
    rails, every = await rail_netdevs(session, port.node), await interfaces(session, port.node)
    every = {name: entry for name, entry in every.items() if entry.vrf == fabric.vrf(port)}
    for name, entry in every.items():
        for address in cidrs(entry) if entry.up and name not in rails.values() else ():
            if address.network.overlaps(subnet) and not (fabric.shared_subnet and address.network == subnet):
                summary = f"The subnet of {port.rail_name}, {subnet}, overlaps {address} of {name} on {port.node}."
                return fault(causes.SUBNET_OVERLAP, (port.name,), summary, ANOTHER_SUBNET, "error")
    held = {each: cidrs(every[name]) for each, name in rails.items() if name in every}
    for other in (other for other in held if other != port):
        theirs = fabric.topology.subnet(other)
        if all(any(address in theirs for address in held.get(each, ())) for each in (port, other)):
            summary = f"On {port.node}, {other.rail_name} and {port.rail_name} are both in {theirs}."
            return fault(causes.SAME_SUBNET_ARP_FLUX, (other.name, port.name), summary, SHARE_OR_PART, shared="rails")
    return None
