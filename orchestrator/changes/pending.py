"""What would have to change on a port for it to match the design. Working that out alters nothing."""

import asyncio
import itertools
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv6Address
from typing import cast

from orchestrator.probes import ethtool, network, profiles, qos, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session, cached
from orchestrator.record import causes
from orchestrator.record.results import fault
from orchestrator.record.run import Change, Setting
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address, Subnet, with_prefix
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface

# Far from the numbers that people and routing daemons choose.
_FIRST_TABLE = 479100
_LONGEST_NAME = 15


def assign(subnet: Subnet, held: Sequence[Address | None]) -> list[Address]:
    """An address for each node: the one it holds, else the nth for the nth node, else the next free one."""
    taken = {address for address in held if address}
    chosen = list(held)
    hosts = list(enumerate(itertools.islice(cast(Iterable[Address], subnet.hosts()), 2 * len(held))))
    for index, nth in hosts[: len(held)]:
        if chosen[index] is None and nth not in taken:
            chosen[index] = nth
            taken.add(nth)
    addresses = []
    for index, address in enumerate(chosen):
        address = address or next(host for _, host in (*hosts[index:], *hosts[:index]) if host not in taken)
        taken.add(address)
        addresses.append(address)
    return addresses


@cached
async def planned_addresses(session: Session, subnet: Subnet) -> Mapping[Port, Address]:
    """The address of every port in a subnet. It is settled once, before anything is changed."""
    fabric = session.fabric
    ports, tested = fabric.as_designed.topology.ports_in(subnet), set(fabric.ports)
    looker = session.nodes.session()

    async def held_by(port: Port) -> Address | None:
        entry = await attempt(network.rail_interface(looker, port)) if port in tested else None
        address = None if entry is None or isinstance(entry, Obstacle) else network.held_address(looker, port, entry)
        return address.ip if address else None

    # The nodes that this run leaves out are still on the rails, and their addresses must not be given away.
    others = [each.node.name for each in fabric.omitted if not each.absent]
    held, lists = await asyncio.gather(
        asyncio.gather(*map(held_by, ports)),
        asyncio.gather(*(attempt(network.interfaces(looker, node)) for node in others)),
    )
    for node, entries in zip(others, lists, strict=True):
        if not isinstance(entries, Obstacle):
            theirs = (own.ip for entry in entries.values() for own in network.cidrs(entry) if own.ip in subnet)
            for place, address in zip((n for n, port in enumerate(ports) if port.node == node), theirs, strict=False):
                held[place] = address
    return dict(zip(ports, assign(subnet, held), strict=True))


async def needed(
    session: Session,
    port: Port,
    setting: Setting,
    before: str | None,
    after: str,
    summary: str,
    *,
    routes: bool = False,
    upper: str | None = None,
) -> list[Change]:
    """The one change that is needed, or none. `routes` is for one that gives the node a route to the rail's subnet."""
    if before == after:
        return []
    netdev = await rdma.netdev(session, port)
    subnet, refused = session.fabric.topology.subnet(port), None
    if carrier := await login_at_risk(session, port, netdev, setting):
        refused = f"{carrier} carries this SSH login"
    elif routes and await network.diverts_ssh(session, port.node, subnet):
        refused = f"the rail's subnet, {subnet}, overlaps the network of this SSH login"
    change = Change(port=port, netdev=netdev, setting=setting, before=before, after=after, summary=summary)
    return [change.having(upper=None if upper == netdev else upper, refused=refused)]


async def login_at_risk(session: Session, port: Port, netdev: str, setting: Setting) -> str | None:
    """The interface of an SSH login that changing this setting would disturb. PFC or a VRF takes the cable down."""
    if netdev in await network.carrying_ssh(session, port.node):
        return netdev

    async def carries(end: Port) -> bool:
        return await rdma.netdev(session, end) in await network.carrying_ssh(session, end.node)

    for end in session.fabric.topology.cable(port) if setting in ("pause", "pfc", "vrf") else ():
        if await attempt(carries(end)) is True:
            return f"{end}, on the same cable,"
    return None


def describe_link(fabric: Fabric) -> str:
    if fabric.routed:
        return "up"
    return "up, and not managed by NetworkManager unless it has a working profile"


async def link(session: Session, port: Port) -> list[Change]:
    entry = await network.interface(session, port)
    manager = await network.manager_state(session, port.node, entry.name)
    holder = await network.find_rail_interface(session, port) if session.fabric.vlan(port) else entry
    addressed = bool(holder and network.held_address(session, port, holder))
    # The profile of a VLAN goes with its parent.
    if holder and holder is not entry and await network.manager_state(session, port.node, holder.name) == "connected":
        manager = "connected"
    # A connected port has a working profile, whose addresses would go with it, or NetworkManager only watches it.
    # A routed port is left to it in any case, since railcheck could not give it an address instead.
    settled = manager.startswith("connected") or bool(session.fabric.routed)
    if manager == "unavailable" and not settled:  # It has no link yet, so its profile has had no chance to work.
        known = await attempt(profiles.read(session, port.node))
        waiting = None if isinstance(known, Obstacle) else profiles.at_boot(known, holder or entry)
        settled = bool(waiting and waiting.static)
    release, bring_up = f"take {entry.name} from NetworkManager", f"bring {entry.name} up"
    return [
        *await needed(session, port, "managed", "no" if settled or manager == "unmanaged" else "yes", "no", release),
        *await needed(session, port, "state", "up" if entry.up else "down", "up", bring_up, routes=addressed),
    ]


async def link_local(session: Session, port: Port) -> list[Change]:
    """Without a link-local address a port can neither ask nor tell who is at the far end."""
    entry = await network.interface(session, port)
    if network.link_locals(entry) or not entry.mac:
        return []
    if not await network.makes_no_link_local(session, port.node, entry.name):
        return []
    mac = bytes.fromhex(entry.mac.replace(":", ""))
    address = IPv6Address(b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:6])
    return await needed(session, port, "address", None, f"{address}/64", f"add {address}/64 to {entry.name}")


async def _mtu(session: Session, port: Port, entry: IpInterface, *, at_least: bool = False) -> list[Change]:
    fabric = session.fabric
    mtu = entry.mtu if network.mtu_suits(fabric, entry.mtu) or (at_least and entry.mtu > fabric.mtu) else fabric.mtu
    summary = f"set the MTU of {entry.name} to {mtu}"
    return await needed(session, port, "mtu", str(entry.mtu), str(mtu), summary, upper=entry.name)


async def _vlan(session: Session, port: Port, parent: IpInterface) -> tuple[IpInterface, list[Change]]:
    """The interface that a port which lacks its VLAN would get."""
    vlan, taken = session.fabric.vlan(port), await network.interfaces(session, port.node)
    name = f"{parent.name}.{vlan}"
    name = name if len(name) <= _LONGEST_NAME and name not in taken else f"{port.rail_name}.v{vlan}"
    entry = IpInterface(name, parent.mac, session.fabric.mtu, True, parent.carrier, None, parent.name, (), "vlan", vlan)
    summary = f"create {name}, for VLAN {vlan} on {parent.name}"
    return entry, await needed(session, port, "vlan", None, str(vlan), summary, upper=name)


async def switch_vlan(session: Session, port: Port) -> list[Change]:
    """A switch may pass nothing that is untagged, so the VLAN is needed to find the port's neighbours."""
    if not (session.fabric.vlan(port) and session.fabric.topology.leaf(port)):
        return []
    if await network.find_rail_interface(session, port) or await network.misplaced(session, port):
        return []
    parent = await network.interface(session, port)
    return await _mtu(session, port, parent, at_least=True) + (await _vlan(session, port, parent))[1]


async def vrf_table(session: Session, port: Port) -> int:
    """The one that the port's VRF has, or would be given. Ports that share a VRF arrive at the same."""
    fabric, found = session.fabric, await network.interfaces(session, port.node)
    tables = {name: entry.table for name, entry in found.items() if entry.table}
    first = _FIRST_TABLE + fabric.vrfs.index(fabric.vrf(port))
    free = (table for table in itertools.count(first, len(fabric.vrfs)) if table not in tables.values())
    return tables.get(str(fabric.vrf(port))) or next(free)


async def _vrf(session: Session, port: Port, entry: IpInterface, vrf: str) -> list[Change]:
    device, table = (await network.interfaces(session, port.node)).get(vrf), str(await vrf_table(session, port))
    if device and device.kind != "vrf":
        summary, remedy = f"{port.node} has an interface {vrf} that is no VRF.", "Give the rail another `vrf`."
        raise Obstacle(fault(causes.WRONG_VRF, (port.name,), summary, remedy))
    create = f"create the VRF {vrf}, with table {table}"
    join = f"put {entry.name} in the VRF {vrf}" + " (this takes the link down until it has retrained)" * (
        not entry.vlan
    )
    return [
        *await needed(session, port, "vrf-table", table if device else None, table, create, upper=vrf),
        *await needed(session, port, "vrf", entry.vrf, vrf, join, upper=entry.name),
    ]


async def addressing(session: Session, port: Port) -> list[Change]:
    fabric, subnet, vrf = session.fabric, session.fabric.topology.subnet(port), session.fabric.vrf(port)
    parent = await network.interface(session, port)
    entry = await network.find_rail_interface(session, port) if fabric.vlan(port) else parent
    held = network.held_address(session, port, entry) if entry else None
    if not (held and entry and entry.master == vrf) and (problem := await network.misplaced(session, port)):
        raise Obstacle(problem)
    # A VLAN's MTU cannot be above its parent's, which may serve other VLANs too.
    changes = await _mtu(session, port, parent, at_least=entry is not parent)
    if entry and entry is not parent:
        changes += await _mtu(session, port, entry)
        state, summary = "up" if entry.up or not parent.up else "down", f"bring {entry.name} up"
        changes += await needed(session, port, "state", state, "up", summary, routes=bool(held), upper=entry.name)
    if fabric.routed:
        # Only the switches' configuration says which subnet and gateway are this port's.
        return changes
    # A subnet that would divert the login is refused below, as that.
    problem = None if held else await network.subnet_conflict(session, port)
    if problem and not await network.diverts_ssh(session, port.node, subnet):
        raise Obstacle(problem)
    if not entry:
        entry, creation = await _vlan(session, port, parent)
        changes += creation
    if vrf:
        changes += await _vrf(session, port, entry, vrf)
    address = str(held or with_prefix((await planned_addresses(session, subnet))[port], subnet.prefixlen))
    if not held:
        summary = f"add {address} to {entry.name}"
        changes += await needed(session, port, "address", None, address, summary, routes=True, upper=entry.name)
    return changes


async def roce(session: Session, port: Port, found: qos.PortQos) -> list[Change]:
    """A setting that cannot be read could not be put back either, and is left for the check to report."""
    design, changes = session.fabric.roce, []
    for setting, after in qos.wanted(design).items():
        before = found.settings.get(setting)
        # A virtual function's parent is no rail, and serves other functions too.
        if not isinstance(before, str) or before == after or (found.parent and setting != "tos"):
            continue
        summary = f"set {qos.NAMES[setting]} to {after}"
        if setting == "trust":  # mlnx_qos deletes the map, and gives the default one when the trust is put back.
            for each in found.priorities:
                changes += await _map_dscp(session, port, found, each, qos.default_priority(each))
        if setting == "pfc":  # The driver clears global pause as it sets PFC.
            pause = await ethtool.pause(session, port)
            changes += await needed(session, port, "pause", pause, qos.NO_PAUSE, "switch global pause off")
            summary += " (this takes the link down until it has retrained)"
        changes += await needed(session, port, setting, before, after, summary)
    dscp, lossless = qos.roce_dscp(design), design.pfc or ()
    fixable = found.priorities and design.trust != "pcp" and not found.parent
    if fixable and dscp is not None and found.priorities[dscp] not in lossless:
        usual = qos.default_priority(dscp)
        changes += await _map_dscp(session, port, found, dscp, usual if usual in lossless else min(lossless))
    return changes


async def _map_dscp(session: Session, port: Port, found: qos.PortQos, dscp: int, priority: int) -> list[Change]:
    before, after = f"{dscp},{found.priorities[dscp]}", f"{dscp},{priority}"
    return await needed(session, port, "dscp", before, after, f"map DSCP {dscp} to priority {priority}")
