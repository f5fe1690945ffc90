import asyncio
import itertools
import shlex
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv4Interface

from orchestrator.changes import pending
from orchestrator.checks.base import Check, Context, Requires, each, guarded, passed
from orchestrator.probes import network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.changes import Change
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Fabric, Port
from parsers.iproute import Interface

_DEFAULT_MTU = 1500


def wrong_mtu(fabric: Fabric, port: Port, mtu: int, cause: str = "mtu-host-mismatch") -> Problem | None:
    if mtu == fabric.mtu:
        return None
    return Problem(
        status="fail",
        cause=cause,
        parts=(port.name,),
        summary=f"{port} has MTU {mtu}; the design is {fabric.mtu}.",
        next=network.APPLY,
    )


def judge_mtu(fabric: Fabric, port: Port, mtu: int, *, addressed: bool, rail_mtus: set[int]) -> Result:
    cause = "mtu-1500-everywhere" if rail_mtus == {_DEFAULT_MTU} else "mtu-host-mismatch"
    return passed("mtu", str(mtu)).showing(wrong_mtu(fabric, port, mtu, cause if addressed else "unconfigured"))


def judge_address(fabric: Fabric, port: Port, held: IPv4Interface, holders: list[Port], manager: str) -> Result:
    """`holders` are all the ports with this address, and `manager` is NetworkManager's state for this one."""
    result, subnet = passed("address", str(held)), fabric.subnet(port)
    if len(holders) > 1:
        return result.showing(
            Problem(
                status="fail",
                cause="duplicate-address",
                parts=tuple(holder.name for holder in holders),
                summary=f"{' and '.join(map(str, holders))} have the same address, {held.ip}.",
                next="Remove it from all but one with `ip addr del`, then run again with --apply.",
            )
        )
    if manager.startswith(("connecting", "disconnected")):
        cause, summary = "address-wiped", f"NetworkManager is {manager} on {port}, and may remove {held} at any time."
        remedy = "Run again with --apply, which takes the port from it."
    elif held.network != subnet:
        cause, summary = "wrong-route", f"{port} has {held}, where the rail is {subnet}."
        remedy = "Correct the prefix length on the node, or the subnet in the inventory."
    else:
        return result
    return result.showing(Problem(status="warn", cause=cause, parts=(port.name,), summary=summary, next=remedy))


def judge_route(
    fabric: Fabric,
    port: Port,
    peer: IPv4Address,
    used: str | None,
    netdevs: Mapping[Port, str],
    interfaces: Mapping[str, Interface],
) -> Result:
    """`netdevs` names the interface of each of the node's ports. Traffic for `peer` would leave by `used`."""
    subnet, own = fabric.subnet(port), netdevs[port]
    rivals = {
        name: address
        for name, entry in interfaces.items()
        for address in network.ipv4(entry)
        if name != own and entry.up and address.ip in subnet
    }
    if used == own and (fabric.shared_subnet or not rivals):
        return passed("route", f"{peer} by {own}")
    route = f"traffic for {peer} " + (f"leaves by {used}" if used else "has no route")
    if rivals and not fabric.shared_subnet:
        cause = "same-subnet-arp-flux"
        name, stray = next(iter(rivals.items()))
        summary = f"On {port.node}, {name} has {stray}, in the subnet of {own} (rail{port.rail}), and {route}."
        remedy = f"Run `sudo ip addr del {stray} dev {shlex.quote(name)}` there, so that the rail has its own subnet."
    else:
        cause = "same-subnet-arp-flux" if rivals else "wrong-route"
        summary = f"On {port.node}, {route}; it should leave by {own}."
        remedy = f"Read `ip route show table all` and `ip rule` there, and route this port's traffic by {own}."
    others = [other.name for other, name in netdevs.items() if name in rivals]
    problem = Problem(status="fail", cause=cause, parts=(port.name, *others), summary=summary, next=remedy)
    return Result.of("route", problem)


def judge_arp(port: Port, settings: Mapping[str, int]) -> Result:
    shown = ", ".join(f"{name} {value}" for name, value in settings.items())
    if all(settings.values()):
        return passed("arp", shown)
    problem = Problem(
        status="fail",
        cause="same-subnet-arp-flux",
        parts=(port.name,),
        summary=f"{port} shares its subnet and answers ARP for the node's other ports ({shown}).",
        next="Set net.ipv4.conf.all.arp_ignore and arp_announce to 1 or 2 there.",
    )
    return Result.of("arp", problem)


class Addressing(Check):
    """Each port has an address in its rail's subnet and the design's MTU, and the route to its peer leaves by it."""

    name = "addressing"

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip",))

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        return [
            f"at MTU {fabric.mtu}, with an address in its rail's subnet: the one it has, else the nth for the nth node",
            *(["with both written to /etc/netplan/90-railcheck-NETDEV.yaml"] if persist else []),
        ]

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        return await pending.addressing(session, port, persist=context.persist)

    async def run(self, context: Context) -> None:
        fabric, looker = context.fabric, context.nodes.session()
        found = await asyncio.gather(*(attempt(network.interface(looker, port)) for port in fabric.ports))
        rail_mtus: list[set[int]] = [set() for _ in fabric.subnets]
        holders: dict[IPv4Address, list[Port]] = {}
        for port, seen in zip(fabric.ports, found, strict=True):
            if not isinstance(seen, Obstacle):
                rail_mtus[port.rail].add(seen.mtu)
                if address := network.held_address(looker, port, seen):
                    holders.setdefault(address.ip, []).append(port)

        async def test(session: Session, port: Port) -> list[Result]:
            entry = await network.interface(session, port)
            held = network.held_address(session, port, entry)
            context.note(port.name, {"mtu": str(entry.mtu), **({"address": str(held)} if held else {})})
            mtu = judge_mtu(fabric, port, entry.mtu, addressed=bool(held), rail_mtus=rail_mtus[port.rail])
            if held is None:
                return [Result.of("address", network.address_lacking(session, port)), mtu]
            manager, route = await asyncio.gather(
                network.manager_state(session, port.node, entry.name), guarded("route", _route(session, port, held))
            )
            results = [judge_address(fabric, port, held, holders.get(held.ip, [port]), manager), mtu, route]
            if fabric.shared_subnet:
                results.append(judge_arp(port, await network.arp_settings(session, port.node, entry.name)))
            return results

        await each(context, "address", fabric.ports, test)


async def _route(session: Session, port: Port, held: IPv4Interface) -> Result:
    fabric, subnet = session.fabric, session.fabric.subnet(port)
    planned = await pending.planned_addresses(session, subnet)
    peers = (planned[node.ports[port.lane]] for node in fabric.nodes if node.name != port.node)
    peer = next(address for address in itertools.chain(peers, subnet.hosts()) if address != held.ip)
    used, interfaces = await asyncio.gather(
        network.route_netdev(session, port.node, str(peer), str(held.ip)), network.interfaces(session, port.node)
    )
    if used is None:
        await network.address(session, port)  # An address that has just gone takes its route along.
    ports = fabric.node(port.node).ports
    names = await asyncio.gather(*(attempt(rdma.netdev(session, other)) for other in ports))
    netdevs = {other: name for other, name in zip(ports, names, strict=True) if isinstance(name, str)}
    return judge_route(fabric, port, peer, used, netdevs, interfaces)
