"""Links that train, addresses that come and go, and where an IPv4 packet ends up."""

from collections import defaultdict
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface

from orchestrator.sim.clock import Clock
from orchestrator.sim.model import Host, Interface, RailPort

TRAINING_S = 3.0
ADDRESS_DETECTION_S = 1.5


@dataclass(frozen=True)
class Route:
    interface: Interface
    source: IPv4Address
    connected: bool = True
    """False for the default route."""


def route(host: Host, target: IPv4Address, source: IPv4Address | None = None) -> Route | None:
    matches = [(own, interface) for own, interface in host.routes if interface.admin_up and target in own.network]
    if source and host.rails_kept_apart:
        matches = [match for match in matches if match[0].ip == source] or matches
    if matches:
        own, interface = max(matches, key=lambda match: match[0].network.prefixlen)
        return Route(interface, source or own.ip)
    uplink = host.management
    return Route(uplink, source or uplink.addresses[0].ip, False) if uplink.admin_up and uplink.addresses else None


def _cable_ends(interface: Interface) -> list[Interface]:
    far_end = interface.far_end
    return [interface, far_end] if far_end else [interface]


def _can_link(interface: Interface) -> bool:
    return all(
        end.admin_up and (not isinstance(end, RailPort) or (end.plugged and not end.overheated))
        for end in _cable_ends(interface)
    )


class Network:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._holders: defaultdict[IPv4Address, list[Interface]] = defaultdict(list)

    def power_on(self, port: RailPort) -> None:
        """Put a port in the state that its cable allowed long before anybody logged in."""
        port.carrier = port.link_local_ready = _can_link(port)
        port.speed_gbps = min(end.top_speed_gbps for end in _cable_ends(port) if isinstance(end, RailPort))
        self.restart_dhcp(port)

    def set_admin(self, interface: Interface, up: bool) -> None:
        if interface.admin_up == up:
            return
        interface.admin_up = up
        if up:
            self._clock.after(TRAINING_S, lambda: self._retrain(interface))
        else:
            self._retrain(interface)

    def _retrain(self, interface: Interface) -> None:
        carrier, now_s = _can_link(interface), self._clock.now_s
        for end in _cable_ends(interface):
            if end.carrier == carrier:
                continue
            if isinstance(end, RailPort):
                end.linked_before_s, end.linked_since_s = end.linked_s(now_s), now_s
            end.carrier, end.link_local_ready = carrier, False
            end.counts["link_downs"] += not carrier
            end.neighbours.clear()
            self._detect_duplicates(end)

    def _detect_duplicates(self, interface: Interface) -> None:
        def finish() -> None:
            interface.link_local_ready = interface.carrier

        self._clock.after(ADDRESS_DETECTION_S, finish)

    def add_address(self, interface: Interface, address: IPv4Interface) -> None:
        interface.addresses.append(address)
        interface.host.routes.append((address, interface))
        self._holders[address.ip].append(interface)
        self.restart_dhcp(interface)

    def remove_address(self, interface: Interface, address: IPv4Interface) -> None:
        interface.addresses.remove(address)
        interface.host.routes.remove((address, interface))
        self._holders[address.ip].remove(interface)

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

    def holder(self, address: IPv4Address) -> Interface | None:
        return next(iter(self._holders[address]), None)

    def arp(self, egress: Interface, target: IPv4Address) -> Interface | None:
        """The interface that answers. Linux answers for any of its addresses on whichever port hears the question."""
        if not egress.carrier:
            return None
        for holder in self._holders[target]:
            hearer = egress.segment.members.get(holder.host)
            if hearer and hearer.carrier and (hearer is holder or not holder.host.rails_kept_apart):
                return hearer
        return None

    def answer_arrives(self, hearer: Interface, asked: IPv4Address, asker: IPv4Address) -> Interface | None:
        """Where the answer comes in. It follows the answering node's routes, not the way that the question took."""
        back = route(hearer.host, asker, asked)
        return self.arp(back.interface, asker) if back else None

    def connect(self, host: Host, target: IPv4Address, source: IPv4Address | None = None) -> Host | None:
        """The node that a TCP connection reaches."""
        if host.holder(target):
            return host
        out = route(host, target, source)
        hearer = self.arp(out.interface, target) if out else None
        if out and hearer and not hearer.host.firewalled and self.answer_arrives(hearer, target, out.source):
            return hearer.host
        return None
