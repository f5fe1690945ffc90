"""Cables in the wrong place, and nodes that cannot say where theirs are."""

from orchestrator.sim.faults.kind import NODE, UPLINK, Fault, Site, SwitchSite, needs, require, simulates
from orchestrator.sim.network import Lldpd, swap_plugs
from orchestrator.sim.switches import swap_upper_plugs
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part


def _plugs(fabric: Fabric, part: str) -> list[Port]:
    """One port for each cable of NODE:railN or NODE:railN.P."""
    ports = [port for port in fabric.ports if part in (port.name, f"{port.node}:rail{port.rail}")]
    return [fabric.siblings(port)[0] for port in ports[:1]] if fabric.halves else ports


def _pairs(fabric: Fabric, own: list[Port], value: str | None) -> list[tuple[Port, Port]]:
    if value is None:
        same_network, leaf = fabric.topology.network(own[0]), fabric.topology.leaf(own[0])
        others = [port for port in same_network if port.node != own[0].node]
        require(others, "it takes two nodes")
        node = fabric.node(next((port for port in others if fabric.topology.leaf(port) is not leaf), others[0]).node)
        return [(port, node.ports[port.index]) for port in own]
    theirs = _plugs(fabric, value)
    require(theirs, f"there is no port {value!r}; write it as NODE:railN")
    require(len(theirs) == len(own), "name one plane on both sides, or on neither")
    require(theirs != own, "a cable cannot be swapped with itself")
    return list(zip(own, theirs, strict=True))


def _other_uplink(fabric: Fabric, part: str, value: str | None) -> str:
    ends = {link.part: [end.device for end in link.ends] for link in fabric.topology.uplinks()}
    if value is None:
        leaf, spine = ends[Part(part)]
        beside = {above for below, above in ends.values() if below == leaf} - {spine}
        value = next((other for other, (below, above) in ends.items() if below != leaf and above in beside), None)
        require(value, "it takes two leaves under two spines, or name the other uplink")
    require(value in ends, f"there is no uplink {value!r}; write it as LEAF:uplinkN")
    require(value != part, "a cable cannot be swapped with itself")
    return str(value)


def _swap_uplinks(site: SwitchSite) -> None:
    for cable in site.uplinks or ():
        other = Part(_other_uplink(site.world.fabric, cable.part, site.value))
        swap_upper_plugs(cable, next(each for each in site.world.switches[other.device].uplinks if each.part == other))


def _check_swap(fault: Fault, fabric: Fabric) -> None:
    if fault.uplink is not None:
        _other_uplink(fabric, fault.part, fault.value)
        return
    own = _plugs(fabric, fault.part)
    require(fabric.topology.meshed or fabric.topology.leaf(own[0]), "two nodes are cabled directly; use rails-crossed")
    _pairs(fabric, own, fault.value)


@simulates(
    "cables-swapped@gpu01:rail0=gpu09:rail0",
    ("NODE:railN", *UPLINK),
    _check_swap,
    value="the other port (default: the same rail of a node on another leaf, or else on this one), or the "
    "uplink whose plug in a spine has changed places with this one's (default: another leaf's, to another spine)",
    on_uplink=_swap_uplinks,
)
def _swap(site: Site) -> None:
    """Two cables have changed places. Within one leaf and rail, only a schedule's ports or serials show it."""
    fabric, hosts = site.world.fabric, site.world.hosts
    own = _plugs(fabric, site.ports[0].design.name) if fabric.halves else [port.design for port in site.ports]
    for pair in _pairs(fabric, own, site.value):
        swap_plugs(*(hosts[port.node].ports[port.index] for port in pair))


@simulates("lldp-silent@gpu01", NODE, needs(lambda fabric: not fabric.infiniband, "InfiniBand has no LLDP"))
def _stop_lldpd(site: Site) -> None:
    """lldpd is not running, so the node cannot say which switches it is on."""
    site.host.state(Lldpd).running = False
