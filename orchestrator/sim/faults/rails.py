"""Faults of cables, ports and addressing."""

from ipaddress import IPv4Interface

from orchestrator.sim.faults.kind import PATH, PORT, Fault, Kind, Site, amount, on_ports, remaining_share, require
from orchestrator.sim.model import RailPort
from orchestrator.spec.fabric import Fabric

STANDARD_MTU = 1500
DHCP_TIMEOUT_S = 45.0
"""NetworkManager's default."""


def _speed_gbps(text: str | None, fabric: Fabric) -> float:
    return amount(text, fabric.speed_gbps / 2, "G Gb/s Gbps", below=fabric.speed_gbps)


def _path_mtu(text: str | None, fabric: Fabric) -> int:
    mtu = int(amount(text, STANDARD_MTU, below=fabric.mtu))
    require(mtu < fabric.mtu, f"the design's MTU is only {fabric.mtu}")
    return mtu


def _wipe_after_s(text: str | None) -> float:
    return amount(text, 15, "s")


def _needs_jumbo(fault: Fault, fabric: Fabric) -> None:
    _path_mtu(None, fabric)


def _needs_two_rails(fault: Fault, fabric: Fabric) -> None:
    require(len(fabric.subnets) > 1, "it takes two rails")


def _next_port(port: RailPort) -> RailPort:
    return port.host.ports[(port.rail + 1) % len(port.host.ports)]


def _cross(site: Site) -> None:
    one, other = site.ports[0], _next_port(site.ports[0])
    one.segment, other.segment = other.segment, one.segment
    one.segment.members[site.host], other.segment.members[site.host] = one, other


def _standard_mtu_on_rail(site: Site) -> None:
    for host in site.world.hosts.values():
        for port in site.ports:
            host.ports[port.rail].mtu = STANDARD_MTU


def _share_subnets(site: Site) -> None:
    if site.host.rails_kept_apart:
        site.host.rails_kept_apart = False
        return
    for port in site.ports:
        subnet = site.world.fabric.subnet(_next_port(port).design)
        site.world.network.add_address(port, IPv4Interface((subnet[-2 - site.host.index], subnet.prefixlen)))
        site.host.routes.insert(0, site.host.routes.pop())


def _unconfigure(site: Site) -> None:
    for port in site.ports:
        port.admin_up, port.mtu = False, STANDARD_MTU
        port.managed, port.dhcp_timeout_s = True, DHCP_TIMEOUT_S
        port.trust, port.pfc, port.tos = "pcp", frozenset(), 0
        site.world.network.flush_addresses(port)


KINDS = (
    Kind("link-down", PATH, "The cable is out of its cage.", "link-down@station-a:rail1", on_ports(plugged=False)),
    Kind(
        "wrong-link-speed",
        PATH,
        "The link trains below the design's speed.",
        "wrong-link-speed@station-a:rail1=200G",
        lambda site: on_ports(top_speed_gbps=_speed_gbps(site.value, site.world.fabric))(site),
        "a speed in Gb/s (default: half)",
        lambda fault, fabric: _speed_gbps(fault.value, fabric),
    ),
    Kind(
        "rails-crossed",
        PORT,
        "Two plugs are swapped at one node: the first two, or this rail's and the next.",
        "rails-crossed@station-b",
        _cross,
        check=_needs_two_rails,
    ),
    Kind(
        "module-overheat",
        PORT,
        "The module is too hot and has shut its link down.",
        "module-overheat@station-b:rail0",
        on_ports(overheated=True),
    ),
    Kind(
        "link-flap",
        PATH,
        "The link drops for an instant every few seconds, and looks up whenever it is asked.",
        "link-flap@station-a:rail0",
        on_ports(flapping=True),
    ),
    Kind(
        "dirty-optic-ber",
        PORT,
        "The port receives errors that FEC cannot repair, whatever the load.",
        "dirty-optic-ber@station-b:rail1",
        on_ports(dirty=True),
    ),
    Kind(
        "slow-path",
        PATH,
        "The port sends slower, and nothing else shows.",
        "slow-path@station-a:rail0=25%",
        lambda site: on_ports(send_share=remaining_share(site.value))(site),
        "how much slower, in % (default: 25)",
        lambda fault, fabric: remaining_share(fault.value),
    ),
    Kind(
        "mtu-host-mismatch",
        PORT,
        "This end has MTU 1500.",
        "mtu-host-mismatch@station-b:rail0",
        on_ports(mtu=STANDARD_MTU),
        check=_needs_jumbo,
    ),
    Kind(
        "mtu-1500-everywhere",
        PORT,
        "Every node has MTU 1500 on this rail.",
        "mtu-1500-everywhere@station-a:rail0",
        _standard_mtu_on_rail,
        check=_needs_jumbo,
    ),
    Kind(
        "mtu-switch-blackhole",
        PATH,
        "Something on the port's path silently drops large frames.",
        "mtu-switch-blackhole@station-a:rail1",
        lambda site: on_ports(path_mtu=_path_mtu(site.value, site.world.fabric))(site),
        "the MTU that still passes (default: 1500)",
        lambda fault, fabric: _path_mtu(fault.value, fabric),
    ),
    Kind(
        "address-wiped",
        PORT,
        "NetworkManager is trying DHCP on the port, and removes its address each time it gives up.",
        "address-wiped@station-b:rail1",
        lambda site: on_ports(managed=True, dhcp_timeout_s=_wipe_after_s(site.value))(site),
        "the seconds that an address lasts (default: 15)",
        lambda fault, fabric: _wipe_after_s(fault.value),
    ),
    Kind(
        "same-subnet-arp-flux",
        PORT,
        "The port also has an address in the next rail's subnet, and takes that rail's route.",
        "same-subnet-arp-flux@station-a:rail0",
        _share_subnets,
        check=_needs_two_rails,
    ),
    Kind(
        "gid-index-drift",
        PORT,
        "The RoCE v2 GID is not at index 3, and moves after each benchmark. The fabric is sound.",
        "gid-index-drift@station-a:rail0",
        on_ports(first_ipv4_gid=4, gids_drift=True),
    ),
    Kind(
        "unconfigured",
        PORT,
        "Fresh from the box: ports down and left to NetworkManager, MTU 1500, no address, no RoCE settings.",
        "unconfigured@station-b",
        _unconfigure,
    ),
)
