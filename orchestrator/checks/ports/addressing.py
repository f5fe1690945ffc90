"""The `addressing` check."""

import asyncio
import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.changes import pending, persistent
from orchestrator.checks.base import Check, Collect, Context, Facts, Observation, Requires, judged, passed, per_node
from orchestrator.probes import network
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, fault
from orchestrator.record.run import Change
from orchestrator.spec.design import DEFAULT_MTU
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address, Cidr, Subnet, host_bits, within
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface

Peers = dict[Subnet, list[Address]]
"""The addresses on one rail or plane, by the subnet that each is in."""

_TWO_HOSTS_BITS = 2
_CONFLICTS = (
    causes.SUBNET_OVERLAP,
    causes.SAME_SUBNET_ARP_FLUX,
    causes.WRONG_VLAN,
    causes.WRONG_VRF,
    causes.IPV6_DISABLED,
)


@dataclass(frozen=True)
class RouteReading:
    """Traffic for `peer` would leave by `used`."""

    peer: Address
    used: str | None
    netdevs: Mapping[Port, str]
    """The interface of each of the node's ports."""
    interfaces: Mapping[str, IpInterface]


@dataclass(frozen=True)
class AddressReading:
    mtu: int
    rail_mtus: set[int]
    held: Cidr | None
    unusable: Problem | None = None
    """Why it has no address, or cannot use it. The rest is then not read."""
    holders: Sequence[Port] = ()
    """All the ports with this address."""
    manager: str = network.UNMANAGED
    route: RouteReading | Obstacle | None = None
    arp: Mapping[str, int] | None = None


def judge_route(fabric: Fabric, port: Port, route: RouteReading) -> Result:
    peer, used, netdevs, interfaces = route.peer, route.used, route.netdevs, route.interfaces
    subnet, own = fabric.topology.subnet(port), netdevs[port]
    rivals = {
        name: address
        for name, entry in interfaces.items()
        if name != own and entry.up and entry.vrf == fabric.vrf(port)
        for address in network.cidrs(entry)
        if address in subnet
    }
    if used == own and (fabric.shared_subnet or not rivals):
        return passed("route", f"{peer} by {own}")
    goes = f"traffic for {peer} " + (f"leaves by {used}" if used else "has no route")
    shared = None
    if rivals and not fabric.shared_subnet:
        cause = causes.SAME_SUBNET_ARP_FLUX
        name, stray = next(iter(rivals.items()))
        summary = f"On {port.node}, {name} has {stray}, in the subnet of {own} ({port.rail_name}), and {goes}."
        shared, remedy = (
            ("rails", network.SHARE_OR_PART) if name in netdevs.values() else (name, network.ANOTHER_SUBNET)
        )
    elif fabric.routed and (not rivals or used not in rivals):
        cause, summary, rivals = causes.ROUTE_MISSING, f"On {port.node}, {goes}; it should leave by {own}.", {}
        command = f"ip route add {subnet} via {gateway(subnet, interfaces[own]) or 'GATEWAY'} dev {shlex.quote(own)}"
        command += f" vrf {vrf}" if (vrf := fabric.vrf(port)) else ""
        remedy = f"Run `sudo {command}` there, and add it to the node's network configuration. --apply sets no routes."
    else:
        cause = causes.SAME_SUBNET_ARP_FLUX if rivals else causes.WRONG_ROUTE
        summary = f"On {port.node}, {goes}; it should leave by {own}."
        remedy = f"Read `ip route show table all` and `ip rule` there, and route this port's traffic by {own}."
    others = [other.name for other, name in netdevs.items() if name in rivals]
    return Result.of("route", fault(cause, (port.name, *others), summary, remedy, shared=shared))


def gateway(subnet: Subnet, entry: IpInterface) -> Address | None:
    """Only a subnet of two says which address is the switch's."""
    for own in network.cidrs(entry):
        if own in subnet and host_bits(own.network) <= _TWO_HOSTS_BITS:
            return next((other for other in own.network.hosts() if other != own.ip), None)
    return None


def route_targets(fabric: Fabric, held: Cidr, peers: Peers) -> list[Address]:
    """Whom to ask the route to. On routed rails, the subnets at both ends stand for those between them."""
    if fabric.routed:
        ends = (next((net for net in way if net != held.network), None) for way in (iter(peers), reversed(peers)))
        if far := list(dict.fromkeys(peers[net][0] for net in ends if net)):
            return far
    near = itertools.chain(itertools.chain.from_iterable(peers.values()), held.network.hosts(), [held.ip + 1])
    return [next(address for address in near if address != held.ip)]


async def _route(session: Session, port: Port, held: Cidr, peers: Peers) -> RouteReading:
    own, netdevs = await network.rail_netdev(session, port), await network.rail_netdevs(session, port.node)
    for peer in route_targets(session.fabric, held, peers):
        used, interfaces = await asyncio.gather(
            network.route_netdev(session, port.node, str(peer), str(held.ip), session.fabric.vrf(port)),
            network.interfaces(session, port.node),
        )
        if used != own:
            await network.address(session, port)  # An address that has just gone takes its route along.
            break
    return RouteReading(peer, used, netdevs, interfaces)


def wrong_mtu(fabric: Fabric, port: Port, mtu: int, cause: Cause = causes.MTU_HOST_MISMATCH) -> Problem | None:
    if network.mtu_suits(fabric, mtu):
        return None
    summary = f"{port} has MTU {mtu}; the design is {fabric.mtu}."
    return fault(cause, [port], summary, network.APPLY)


def judge_mtu(fabric: Fabric, port: Port, mtu: int, *, addressed: bool, rail_mtus: set[int]) -> Result:
    cause = causes.MTU_1500_EVERYWHERE if rail_mtus == {DEFAULT_MTU} else causes.MTU_HOST_MISMATCH
    return passed("mtu", str(mtu)).showing(wrong_mtu(fabric, port, mtu, cause if addressed else causes.UNCONFIGURED))


def _duplicate(holders: Sequence[Port], held: Cidr) -> Problem:
    who = [*map(str, holders), *["another host on its link"] * (len(holders) == 1)]
    summary = f"{' and '.join(who)} have the same address, {held.ip}."
    remedy = "Give each port an address of its own, in the network configuration of its node."
    return fault(causes.DUPLICATE_ADDRESS, holders, summary, remedy)


def judge_address(fabric: Fabric, port: Port, held: Cidr, holders: Sequence[Port], manager: str) -> Result:
    """`holders` are all the ports with this address, and `manager` is NetworkManager's state for this one."""
    result, subnet = passed("address", str(held)), fabric.topology.subnet(port)
    if len(holders) > 1:
        return result.showing(_duplicate(holders, held))
    if manager.startswith(("connecting", "disconnected")):
        cause = causes.ADDRESS_WIPED
        summary = f"NetworkManager is {manager} on {port}, and may remove {held} at any time."
        remedy = network.OWN_PROFILE if fabric.routed else "Run again with --apply, which takes the port from it."
    elif not (within(held.network, subnet) if fabric.routed else held.network == subnet):
        cause, summary = causes.WRONG_ROUTE, f"{port} has {held}, where the rail is {subnet}."
        remedy = "Correct the prefix length on the node, or the subnet in the inventory."
    else:
        return result
    return result.showing(fault(cause, [port], summary, remedy, "warn"))


def _shares_arp(fabric: Fabric, port: Port) -> bool:
    """Linux answers ARP for any address in the same VRF. Neighbour discovery answers only for the port's own."""
    alone = fabric.vrfs.count(fabric.vrf(port)) == 1
    return fabric.shared_subnet and fabric.ip_version == 4 and not alone


def judge_arp(port: Port, settings: Mapping[str, int]) -> Result:
    shown = ", ".join(f"{name} {value}" for name, value in settings.items())
    if all(settings.values()):
        return passed("arp", shown)
    summary = f"{port} shares its subnet and answers ARP for the node's other ports ({shown})."
    remedy = "Set net.ipv4.conf.all.arp_ignore and arp_announce to 1 or 2 there."
    return Result.of("arp", fault(causes.SAME_SUBNET_ARP_FLUX, [port], summary, remedy))


class Addressing(Check):
    """Each port has an address in its rail's subnet and the design's MTU, and the route to its peers leaves by it.

    The address is on the rail's VLAN and in its VRF, where it has those.
    On routed rails that includes the peers in other subnets. InfiniBand is checked only where IPoIB is planned.
    """

    name = "addressing"
    metric = "address"

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (None if fabric.addressed else "the inventory plans no IPoIB subnets")

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip",))

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        mtu = f"at MTU {fabric.mtu}{' or more' if fabric.infiniband else ''}"
        kept = ["with its address, MTU and routes in netplan or NetworkManager, for the next boot"] * persist
        if fabric.routed:
            return [f"{mtu}; addresses and routes are checked, and never set", *kept]
        return [
            *([pending.describe_link(fabric)] if fabric.infiniband else []),
            *(["with its rail's VLAN interface"] if fabric.vlans else []),
            *(["in its rail's VRF; joining one takes the link down until it has retrained"] if fabric.vrfs else []),
            f"{mtu}, with an address in its rail's subnet: the one it has, else the nth for the nth node",
            *kept,
        ]

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        ipoib = await pending.link(session, port) if context.fabric.infiniband else []
        return ipoib + await pending.addressing(session, port)

    async def persistence(self, session: Session, port: Port) -> list[Change]:
        return await persistent.addressing(session, port)

    def subjects(self, fabric: Fabric) -> Sequence[Port]:
        return fabric.ports

    async def collector(self, context: Context) -> Collect[AddressReading]:
        fabric = context.fabric
        interfaces, managers = await asyncio.gather(
            per_node(context, network.rail_interfaces), per_node(context, network.manager_states)
        )
        # Both are by the first port of a network.
        mtus, peers = defaultdict[Port, set[int]](set), defaultdict[Port, Peers](dict)
        network_of = fabric.topology.network
        holders: dict[tuple[str | None, Address], list[Port]] = {}
        for port, entry in (pair for entries in interfaces.read().values() for pair in entries.items()):
            mtus[network_of(port)[0]].add(entry.mtu)
            if held := network.held_address(context.nodes.session(), port, entry):
                holders.setdefault((fabric.vrf(port), held.ip), []).append(port)
                peers[network_of(port)[0]].setdefault(held.network, []).append(held.ip)

        async def collect(session: Session, port: Port) -> AddressReading:
            entry = interfaces.of(session, port.node).get(port) or await network.find_rail_interface(session, port)
            held = network.held_address(session, port, entry) if entry else None
            mtu = (entry or await network.interface(session, port)).mtu
            reading = partial(AddressReading, mtu, mtus[network_of(port)[0]], held)
            plain = held and entry and entry.master == fabric.vrf(port)
            if not plain and (problem := await network.misplaced(session, port)):
                return reading(problem)
            if not (entry and held):
                return reading(await network.subnet_conflict(session, port) or network.address_lacking(session, port))
            if not entry.up:
                return reading(_switched_off(port))
            others = holders.get((fabric.vrf(port), held.ip), [port])
            if network.is_duplicate(entry, held):
                return reading(_duplicate(others, held))
            manager = managers.of(session, port.node).get(entry.name, network.UNMANAGED)
            return reading(
                holders=others,
                # NetworkManager makes up a DHCP profile only for an Ethernet port itself.
                manager=network.UNMANAGED if entry.vlan and manager == "disconnected" else manager,
                route=await attempt(_route(session, port, held, peers[network_of(port)[0]])),
                arp=await network.arp_settings(session, port.node, entry.name) if _shares_arp(fabric, port) else None,
            )

        return collect

    def judge(self, fabric: Fabric, port: Port, seen: AddressReading) -> Iterator[Observation]:
        yield Facts(port.name, {"mtu": str(seen.mtu), **({"address": str(seen.held)} if seen.held else {})})
        if seen.unusable:
            yield Result.of("address", seen.unusable)
        elif seen.held:
            yield judge_address(fabric, port, seen.held, seen.holders, seen.manager)
        # Where its subnet is taken, --apply leaves the port alone, and the MTU is no finding of its own.
        if not (seen.unusable and seen.unusable.cause in _CONFLICTS):
            yield judge_mtu(fabric, port, seen.mtu, addressed=bool(seen.held), rail_mtus=seen.rail_mtus)
        if seen.route:
            yield judged("route", seen.route, partial(judge_route, fabric, port))
        if seen.arp is not None:
            yield judge_arp(port, seen.arp)


def _switched_off(port: Port) -> Problem:
    summary = f"The interface of {port} has not been brought up."
    return fault(causes.UNCONFIGURED, [port], summary, network.APPLY)
