"""Where cables lead, links that train, addresses that come and go, and where a packet ends up."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from orchestrator.sim import switches
from orchestrator.sim.clock import ModelClock
from orchestrator.sim.hosts import Host
from orchestrator.sim.ports import FULL_MEMBER, RDMA_MTUS, ROCE_HEADERS_BYTES, Interface, RailPort
from orchestrator.topology.ip import Address, Cidr, host_bits

ADDRESS_DETECTION_S = 1.5
_NETMASK = itemgetter(0)


@dataclass
class _Training:
    unfinished: int = 0
    """Training starts over each time that an end asks for it."""


class KernelRoute(NamedTuple):
    interface: Interface
    source: Address
    connected: bool = True
    """False for one through a gateway."""


def route(host: Host, target: Address, source: Address | None = None, vrf: str | None = None) -> KernelRoute | None:
    # Each match is a netmask, the interface's own address, the interface, and whether the target is on its link.
    number = int(target)
    matches = [(mask, own, via, True) for mask, net, own, via in host.table.subnets if number & mask == net]
    for via in host.interfaces.values():
        if via.gateways:
            matches += [
                (-1 << host_bits(net), via.configured[0].ip, via, False) for net in via.gateways if target in net
            ]
    matches = [match for match in matches if match[2].ip_up]
    # What a VRF's table has no route for is looked up in the main one.
    matches = [match for match in matches if match[2].vrf == vrf] or [match for match in matches if not match[2].vrf]
    if source and host.rails_kept_apart:
        matches = [match for match in matches if match[1] == source] or matches
    if matches:
        _, own, interface, connected = max(matches, key=_NETMASK)
        return KernelRoute(interface, source or own, connected)
    uplink = host.management
    if uplink.addresses and uplink.addresses[0].version != target.version:
        return None
    return (
        KernelRoute(uplink, source or uplink.addresses[0].ip, False) if uplink.admin_up and uplink.addresses else None
    )


def gateway(interface: Interface, target: Address) -> Address | None:
    """The next hop of what must leave by this interface. With no route, the kernel looks for the target on the link."""
    if not interface.gateways or any(target in own.network for own in interface.addresses):
        return None
    return next((hop for subnet, hop in interface.gateways.items() if target in subnet), None)


def largest_packet(source: Interface, target: Interface) -> int:
    """The largest IP packet that the cables and switches between two interfaces carry."""
    largest = min(source.path_mtu, target.path_mtu)
    if isinstance(source, RailPort) and isinstance(target, RailPort):
        pair = " ".join(sorted((source.mac, target.mac)))
        return min(largest, switches.largest_packet(source.switch, target.switch, pair))
    return largest


def _admitted(interface: Interface) -> bool:
    """Whether its frames have the tag that its switch port takes."""
    return interface.ip_up and (not interface.segment.switched or interface.tag == interface.segment.vlan)


def _cage(interface: Interface) -> list[Interface]:
    return list(interface.halves) if isinstance(interface, RailPort) else [interface]


def _cable_ends(interface: Interface) -> list[Interface]:
    far_end = interface.far_end
    return _cage(interface) + (_cage(far_end) if far_end else [])


def _can_link(interface: Interface) -> bool:
    if interface.state(_Training).unfinished:
        return False
    if not isinstance(interface, RailPort):
        return interface.admin_up
    ends = [end for end in _cable_ends(interface) if isinstance(end, RailPort)]
    if not all(end.plugged and not (end.overheated or end.wrong_layer) for end in ends):
        return False
    far_end = interface.far_end
    # A cage stays lit while any function behind it is up.
    lit = far_end is None or any(half.admin_up for half in _cage(far_end))
    return interface.infiniband or (interface.admin_up and lit)


def _in_partition(one: RailPort, other: RailPort, indexes: tuple[int, int]) -> bool:
    """The keys must be the same, and two limited members may not talk to each other."""
    own, theirs = (dict(enumerate(port.pkeys)).get(n, 0) for port, n in zip((one, other), indexes, strict=True))
    return bool(own & ~FULL_MEMBER and own | FULL_MEMBER == theirs | FULL_MEMBER and (own | theirs) & FULL_MEMBER)


def _one_subnet(one: RailPort, other: RailPort) -> bool:
    """Whether cables join two InfiniBand ports."""
    if not (one.switch and other.switch):
        return one.far_end is other
    return one.switch is other.switch or not set(one.switch.design.above).isdisjoint(other.switch.design.above)


@dataclass
class StaticArp:
    macs: dict[str, str] = field(default_factory=dict)
    """By IP address."""


class Network:
    def __init__(self, clock: ModelClock) -> None:
        self._clock = clock
        self._holders: defaultdict[int, list[Interface]] = defaultdict(list)

    def power_on(self, port: RailPort) -> None:
        """Put a port in the state that its cable allowed long before anybody logged in."""
        port.carrier = _can_link(port)
        port.link_local_ready = port.carrier and not port.ipv6_disabled
        ends = [end for end in _cable_ends(port) if isinstance(end, RailPort)]
        port.speed_gbps, port.width = min(end.top_speed_gbps for end in ends), min(end.width for end in ends)
        port.has_manager, port.ib_mtu = all(end.has_manager for end in ends), min(end.ib_mtu for end in ends)
        self.restart_dhcp(port)

    def set_admin(self, interface: Interface, up: bool) -> None:
        if interface.admin_up == up:
            return
        interface.admin_up = up
        if up:
            self._train([end for end in _cable_ends(interface) if not end.carrier])
        else:
            self.switch_ip_off(interface)
            self.retrain(interface)

    def switch_ip_off(self, interface: Interface) -> None:
        """Linux keeps the IPv4 addresses, and their own routes return with the link. Nothing else does."""
        interface.gateways.clear()
        interface.state(StaticArp).macs.clear()
        for address in [own for own in interface.addresses if own.version == 6]:
            self.remove_address(interface, address)

    def set_vrf(self, interface: Interface, vrf: str | None) -> None:
        """The kernel switches the interface off and on, to empty its caches."""
        if interface.vrf != vrf and interface.ip_up:
            self.switch_ip_off(interface)
            if not interface.vlan:
                self.bounce(interface)
        interface.vrf = vrf

    def bounce(self, interface: Interface) -> None:
        """The driver switches the cage off and on. Both ends lose the link, and keep their addresses and routes."""
        self._train(_cable_ends(interface))

    def _train(self, ends: list[Interface]) -> None:
        def count(more: int) -> None:
            for end in ends:
                end.state(_Training).unfinished += more
            self.retrain(ends[0])

        if ends:
            count(1)
            self._clock.after(max(end.retrain_s for end in _cable_ends(ends[0])), lambda: count(-1))

    def retrain(self, interface: Interface) -> None:
        """Bring the link to the state that its cable and its ends now allow."""
        now_s = self._clock.now_s
        for end in _cable_ends(interface):
            carrier = _can_link(end)
            if end.carrier == carrier:
                continue
            if isinstance(end, RailPort):
                end.linked_before_s, end.linked_since_s = end.linked_s(now_s), now_s
            end.carrier, end.link_local_ready = carrier, False
            end.counts["link_downs"] += not carrier
            end.neighbours.clear()
            self.detect_duplicates(end)

    def detect_duplicates(self, interface: Interface) -> None:
        def finish() -> None:
            interface.link_local_ready = interface.carrier and not interface.ipv6_disabled
            for own in [own for own, failed in interface.tentative.items() if interface.running and not failed]:
                if self.arp(interface, own.ip):
                    interface.tentative[own] = True
                else:
                    del interface.tentative[own]

        self._clock.after(ADDRESS_DETECTION_S, finish)

    def add_address(self, interface: Interface, address: Cidr) -> None:
        interface.addresses.append(address)
        interface.host.routes.append((address, interface))
        self._holders[int(address)].append(interface)
        self.restart_dhcp(interface)

    def remove_address(self, interface: Interface, address: Cidr) -> None:
        interface.addresses.remove(address)
        interface.tentative.pop(address, None)
        interface.host.routes.remove((address, interface))
        self._holders[int(address)].remove(interface)
        if not interface.addresses:
            interface.gateways.clear()

    def flush_addresses(self, interface: Interface) -> None:
        for address in list(interface.addresses):
            self.remove_address(interface, address)

    def restart_dhcp(self, interface: Interface) -> None:
        """NetworkManager clears a port's addresses when its wait for a lease runs out."""
        interface.dhcp_attempt += 1
        attempt = interface.dhcp_attempt

        def give_up() -> None:
            if interface.dhcp_attempt == attempt:
                self.flush_addresses(interface)

        if interface.managed and interface.dhcp_timeout_s is not None:
            self._clock.after(interface.dhcp_timeout_s, give_up)

    def holder(self, address: Address) -> Interface | None:
        return next(iter(self._holders[int(address)]), None)

    def arp(self, egress: Interface, target: Address) -> Interface | None:
        """The interface that answers. Linux answers for any of its addresses on whichever port hears the question."""
        if not (egress.running and _admitted(egress)):
            return None
        for holder in self._holders[int(target)]:
            hearer = egress.segment.members.get(holder.host)
            if not (hearer and hearer.running and hearer.tag == egress.tag and hearer.ip_up):
                continue
            if target.version == 6:  # Neighbour discovery answers only for the port's own.
                if hearer is holder and holder.answers_for(target):
                    return hearer
            elif hearer is holder or (hearer.vrf == holder.vrf and not holder.host.rails_kept_apart):
                return hearer
        return None

    def deliver(self, egress: Interface, target: Address) -> Interface | None:
        """Where a small packet that leaves by this interface comes in: on the link, or through the leaves' gateways."""
        hearer = None
        if not egress.gateways or (hop := gateway(egress, target)) is None:
            hearer = self.arp(egress, target)
        elif egress.running and _admitted(egress) and hop == egress.segment.gateway:
            holders = (each for each in self._holders[int(target)] if each.running and _admitted(each))
            hearer = next((each for each in holders if each.segment.subnet and target in each.segment.subnet), None)
        if not (hearer and largest_packet(egress, hearer)):
            return None
        if isinstance(egress, RailPort) and isinstance(hearer, RailPort) and egress.infiniband:
            # IPoIB runs in the last partition that the port was given.
            return hearer if _in_partition(egress, hearer, (len(egress.pkeys) - 1, len(hearer.pkeys) - 1)) else None
        return hearer

    def answer_arrives(self, hearer: Interface, asked: Address, asker: Address) -> Interface | None:
        """Where the answer comes in. It follows the answering node's routes, not the way that the question took."""
        back = route(hearer.host, asker, asked, hearer.vrf)
        return self.deliver(back.interface, asker) if back else None

    def connect(self, host: Host, target: Address, source: Address | None = None) -> Host | None:
        """The node that a TCP connection reaches."""
        if host.holder(target):
            return host
        out = route(host, target, source)
        hearer = self.deliver(out.interface, target) if out else None
        # A socket outside a VRF hears nothing that comes in by one.
        if (
            out
            and hearer
            and not (hearer.host.firewalled or hearer.vrf)
            and self.answer_arrives(hearer, target, out.source)
        ):
            return hearer.host
        return None

    def rdma_mtu(self, source: RailPort, target: RailPort, pkey_indexes: tuple[int, int] = (0, 0)) -> int:
        """The largest RDMA MTU that works between two ports, or 0 where RDMA does not get there and back.

        RoCE goes between the ports' configured addresses.
        """
        if not (source.active and target.active and source.infiniband == target.infiniband):
            return 0
        if source.infiniband:
            joined = _one_subnet(source, target) and _in_partition(source, target, pkey_indexes)
        else:
            joined = all(
                far.configured and self.deliver(near, far.configured[0].ip) is far
                for near, far in ((source, target), (target, source))
            )
        room = min(source.rdma_mtu, target.rdma_mtu, largest_packet(source, target) - ROCE_HEADERS_BYTES)
        return max((size for size in RDMA_MTUS if size <= room), default=0) if joined else 0


@dataclass
class SwitchIdentity:
    """Of a switch."""

    name: str | None = None
    """Its host name, where that is not its name in the design."""
    version: str = "5.14.0"


@dataclass
class Lldpd:
    """Of a node."""

    running: bool = True


def swap_plugs(one: RailPort, other: RailPort) -> None:
    """Pull two plugs from their nodes' cages, and put each in the other's."""
    for first, second in zip(one.halves or [one], other.halves or [other], strict=True):
        for port in (first, second):
            others = [each for each in port.segment.members.values() if each is not port]
            port.segment.members.clear()
            for each in others:
                _join(each)
        first.segment, second.segment = second.segment, first.segment
        first.switch, second.switch = second.switch, first.switch
        first.switch_port, second.switch_port = second.switch_port, first.switch_port
        first.transceiver, second.transceiver = second.transceiver, first.transceiver
        for port in (first, second):
            _join(port)


def _join(port: Interface) -> None:
    members = port.segment.members
    if members.setdefault(port.host, port) is not port and not port.segment.switched:
        members[port] = port
