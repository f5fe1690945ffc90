"""Faults of addresses, routes and MTUs."""

from ipaddress import ip_interface, ip_network

from orchestrator.sim.faults.kind import PATH, PORT, Site, amount, needs, reads, require, simulates
from orchestrator.sim.faults.rails import next_port
from orchestrator.sim.ports import Vlan, vlan_name
from orchestrator.sim.world import MANAGEMENT
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import with_prefix

STANDARD_MTU = 1500
DHCP_TIMEOUT_S = 45.0
"""NetworkManager's default."""


def _path_mtu(text: str | None, fabric: Fabric) -> int:
    mtu = int(amount(text, STANDARD_MTU, below=fabric.mtu))
    require(mtu < fabric.mtu, f"the design's MTU is only {fabric.mtu}")
    return mtu


def _wipe_after_s(text: str | None) -> float:
    return amount(text, 15, "s")


_IP = needs(lambda fabric: fabric.addressed, "these InfiniBand rails carry no IP")
_ETHERNET = needs(lambda fabric: not fabric.infiniband, "it takes Ethernet, and these rails are InfiniBand")
_IPV6 = needs(lambda fabric: fabric.ip_version == 6, "these rails are not IPv6")
_IPV4 = needs(lambda fabric: fabric.ip_version == 4 and not fabric.vrfs, "it takes IPv4 rails in no VRF")
_TWO_RAILS = needs(lambda fabric: len(fabric.topology.networks) > 1, "it takes two rails")
_ROUTED = needs(lambda fabric: fabric.routed, "these rails are not routed")
_SEVERAL_SUBNETS = needs(
    lambda fabric: fabric.routed == "link" or len(set(map(fabric.topology.leaf, fabric.topology.networks[0]))) > 1,
    "each rail has one leaf, so no port needs a route",
)


@simulates("mtu-host-mismatch@station-b:rail0", PORT, _IP, lambda _, fabric: _path_mtu(None, fabric))
def _standard_mtu(site: Site) -> None:
    """This end has MTU 1500."""
    site.set_ports(mtu=STANDARD_MTU)


@simulates("mtu-1500-everywhere@station-a:rail0", PORT, *_standard_mtu.checks)
def _standard_mtu_on_rail(site: Site) -> None:
    """Every node has MTU 1500 on this rail."""
    for port in site.ports:
        for other in site.world.fabric.topology.network(port.design):
            site.world.hosts[other.node].ports[other.index].mtu = STANDARD_MTU


@simulates(
    "mtu-switch-blackhole@station-a:rail1",
    (*PATH, "SWITCH:uplinkN", "SPINE"),
    _ETHERNET,
    lambda fault, fabric: _path_mtu(fault.value, fabric),
    value="the MTU that still passes (default: 1500)",
    on_uplink=lambda site: site.set_own_ends(mtu=_path_mtu(site.value, site.world.fabric)),
)
def _drop_large_frames(site: Site) -> None:
    """Something on the port's path silently drops large frames."""
    site.set_cables(path_mtu=_path_mtu(site.value, site.world.fabric))


@simulates(
    "address-wiped@station-b:rail1",
    PORT,
    _IP,
    reads(_wipe_after_s),
    value="the seconds that an address lasts (default: 15)",
)
def _wipe(site: Site) -> None:
    """NetworkManager is trying DHCP on the port, and removes its address each time it gives up."""
    site.set_ports(managed=True, dhcp_timeout_s=_wipe_after_s(site.value))


@simulates("same-subnet-arp-flux@station-a:rail0", PORT, _IP, _IPV4, _TWO_RAILS)
def _share_subnets(site: Site) -> None:
    """The port also has an address in the next rail's subnet, and takes that rail's route."""
    if site.host.rails_kept_apart:
        site.host.rails_kept_apart = False
        return
    for port in site.ports:
        subnet = site.world.fabric.topology.subnet(next_port(port).design)
        site.world.network.add_address(port, with_prefix(subnet[-2 - site.host.index], subnet.prefixlen))
        site.host.routes.insert(0, site.host.routes.pop())


@simulates("gid-index-drift@station-a:rail0", PORT, _ETHERNET)
def _drift(site: Site) -> None:
    """The RoCE v2 GID is not at index 3, and moves after each benchmark. The fabric is healthy."""
    site.set_ports(first_gid=4, gids_drift=True)


@simulates("unconfigured@station-b", PORT, _IP)
def _unconfigure(site: Site) -> None:
    """Fresh from the box: ports down and left to NetworkManager, MTU 1500, no address, no RoCE settings."""
    site.set_ports(admin_up=False, mtu=STANDARD_MTU, managed=True, dhcp_timeout_s=DHCP_TIMEOUT_S, tos=0)
    for port in site.ports:
        # Whoever made a virtual function has set up its physical one.
        if not port.physical_function:
            port.trust, port.pfc = "pcp", frozenset()
        site.world.network.flush_addresses(port)
        port.vlan = port.vrf = None
    _drop_empty_vrfs(site)


def _drop_empty_vrfs(site: Site) -> None:
    used = {port.vrf for port in site.host.ports}
    site.host.vrfs = {name: table for name, table in site.host.vrfs.items() if name in used}


@simulates("wrong-vrf@station-a:rail0", PORT, _IP)
def _other_vrf(site: Site) -> None:
    """The port is left out of its rail's VRF. Where the rail has none, it is in one."""
    for port in site.ports:
        port.vrf = None if port.vrf else "storage"
    site.host.vrfs["storage"] = 10
    _drop_empty_vrfs(site)


@simulates("wrong-vlan@station-a:rail0", PORT, _IP, _ETHERNET)
def _other_vlan(site: Site) -> None:
    """The port has its address on the VLAN after its rail's."""
    for port in site.ports:
        vlan = (port.tag or 1) % 4094 + 1
        port.vlan = Vlan(vlan_name(port.name, vlan), vlan, port.mtu)


@simulates("gid-wrong-type@station-a:rail0", PORT, _ETHERNET)
def _lose_gids(site: Site) -> None:
    """The port has its address, and no GID for it."""
    site.set_ports(gids_lost=True)


@simulates("duplicate-address@station-b:rail0", PORT, _IP, needs(lambda fabric: not fabric.routed, "rails are routed"))
def _duplicate(site: Site) -> None:
    """The port has the address of another on its rail."""
    network = site.world.network
    for port in site.ports:
        for own in [own for each in port.segment.members.values() if each is not port for own in each.addresses][:1]:
            network.flush_addresses(port)
            network.add_address(port, own)
            port.tentative |= {own: True} if own.version == 6 else {}


@simulates("ipv6-disabled@tray1:rail0", PORT, _IPV6)
def _disable_ipv6(site: Site) -> None:
    """disable_ipv6 is set for the port."""
    site.set_ports(ipv6_disabled=True, link_local_ready=False)
    for port in site.ports:
        site.world.network.flush_addresses(port)


@simulates("router-advertisement@tray1:rail0", PORT, _IPV6, _ETHERNET)
def _advertise(site: Site) -> None:
    """The port has made itself two more addresses in another prefix, whose GIDs come first. The fabric is healthy."""
    network = site.world.network
    for port in site.ports:
        own, routes, prefix = list(port.addresses), dict(port.gateways), f"2001:db8:{port.index:x}:"
        port.advertised = {ip_interface(f"{prefix}:{site.host.index:x}:{n}/64"): n == 2 for n in (1, 2)}
        network.flush_addresses(port)
        for address in (*port.advertised, *own):
            network.add_address(port, address)
        port.gateways = routes


@simulates("route-missing@gpu01:rail0", PORT, _ROUTED, _SEVERAL_SUBNETS)
def _lose_routes(site: Site) -> None:
    """A routed port has its address, but no route to the rest of its rail."""
    for port in site.ports:
        port.gateways.clear()


@simulates("ssh-on-rail@station-a:rail0", PORT, _IP, _IPV4)
def _route_login(site: Site) -> None:
    """The way back to the control host leads through this port, or the node's first. It is only a warning."""
    port = site.ports[0]
    if port.addresses:
        port.gateways[ip_network(MANAGEMENT[1])] = port.segment.gateway or port.addresses[0].network[-2]
