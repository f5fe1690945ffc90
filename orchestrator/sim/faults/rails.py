"""Faults of cables and links."""

from orchestrator.sim.faults.kind import (
    PATH,
    PORT,
    SLOWER,
    UPLINK,
    Fault,
    Site,
    SwitchSite,
    amount,
    needs,
    reads,
    remaining_share,
    require,
    simulates,
)
from orchestrator.sim.network import swap_plugs
from orchestrator.sim.ports import RailPort
from orchestrator.sim.switch_ports import SwitchSide
from orchestrator.spec.fabric import Fabric

_TWO_CABLES = needs(
    lambda fabric: (fabric.rails if fabric.halves else len(fabric.topology.networks)) > 1,
    "it takes two rails, each with a cable",
)


def next_port(port: RailPort) -> RailPort:
    """The same plane of the next rail, or the next plane where there is one rail."""
    ports = port.host.ports
    same_plane = [other for other in ports if other.design.plane == port.design.plane]
    ring = same_plane if len(same_plane) > 1 else ports
    return ring[(ring.index(port) + 1) % len(ring)]


def _trained(text: str | None, fabric: Fabric, design_gbps: float) -> dict[str, float]:
    if not (text and text.upper().endswith("X")):
        return {"top_speed_gbps": amount(text, design_gbps / 2, "G Gb/s Gbps", below=design_gbps)}
    designed = fabric.infiniband.width if fabric.infiniband else 0
    require(designed, "only InfiniBand has a width")
    width = max(1, int(amount(text, 0, "X x", below=designed)))
    return {"top_speed_gbps": design_gbps * width / designed, "width": width}


def _check_speed(fault: Fault, fabric: Fabric) -> None:
    on_uplink = fault.uplink is not None
    _trained(fault.value, fabric, fabric.topology.leaves[0].uplink_gbps if on_uplink else fabric.link_gbps)


def _train_uplink_low(site: SwitchSite) -> None:
    for cable in site.uplinks or ():
        trained = _trained(site.value, site.world.fabric, cable.design_gbps)
        cable.speed_gbps, cable.width = trained["top_speed_gbps"], int(trained.get("width", cable.width))


def _dirt(text: str | None) -> str:
    require(text in (None, "repaired", "far"), f"the value must be repaired or far, not {text!r}")
    return "marginal" if text == "repaired" else "dirty"


def _check_dirt(fault: Fault, fabric: Fabric) -> None:
    _dirt(fault.value)
    require(fault.value != "far" or fabric.topology.leaves, "no switch is at the far end: name the other node's port")


def _soil_uplink(site: SwitchSite) -> None:
    for cable in site.uplinks or ():
        (cable.upper if site.value == "far" else cable.lower).signal = _dirt(site.value)


def _flap_uplink(site: SwitchSite) -> None:
    site.set_cables(**({"link_downs": int(amount(site.value, 1))} if site.value else {"flapping": True}))


@simulates("link-down@station-a:rail1", (*PATH, *UPLINK), on_uplink=lambda site: site.set_cables(plugged=False))
def _unplug(site: Site) -> None:
    """The cable is out of its cage."""
    site.set_cables(plugged=False)


@simulates(
    "wrong-link-speed@station-a:rail1=200G",
    (*PATH, *UPLINK),
    _check_speed,
    value="a speed in Gb/s (default: half), or an InfiniBand width such as 2X",
    on_uplink=_train_uplink_low,
)
def _train_low(site: Site) -> None:
    """The link trains below the design's speed."""
    site.set_cables(**_trained(site.value, site.world.fabric, site.world.fabric.link_gbps))


@simulates("rails-crossed@station-b", PORT, _TWO_CABLES)
def _cross(site: Site) -> None:
    """Two plugs are swapped at one node: the first two, or this rail's and the next."""
    fabric = site.world.fabric
    plugs = [port for port in site.ports if port.rail == site.ports[0].rail]
    for port in plugs if fabric.rails > 1 and not fabric.halves else plugs[:1]:
        swap_plugs(port, next_port(port))


@simulates("module-overheat@station-b:rail0", PORT)
def _overheat(site: Site) -> None:
    """The transceiver is too hot and has shut its link down."""
    site.set_cables(overheated=True)


@simulates(
    "link-flap@station-a:rail0",
    (*PATH, *UPLINK),
    reads(lambda text: amount(text, 1)),
    value="a number of times that it dropped before the run, to be steady since",
    on_uplink=_flap_uplink,
)
def _flap(site: Site) -> None:
    """The link drops for an instant every few seconds, and looks up whenever it is asked."""
    site.set_cables(**({"earlier_flaps": int(amount(site.value, 1))} if site.value else {"flapping": True}))


@simulates(
    "dirty-optic-ber@station-b:rail1",
    (*PORT, *UPLINK),
    _check_dirt,
    value="`repaired`, for a bad signal that FEC still repairs; `far`, for errors that only the switch at the far end "
    "receives",
    on_uplink=_soil_uplink,
)
def _soil(site: Site) -> None:
    """The port receives errors that FEC cannot repair, whatever the load."""
    if site.value == "far":
        for port in site.ports:
            port.halves[0].state(SwitchSide).signal = "dirty"
    else:
        site.set_cables(**{_dirt(site.value): True})


@simulates("slow-path@station-a:rail0=25%", PATH, reads(remaining_share), value=SLOWER)
def _slow(site: Site) -> None:
    """The port sends slower, and nothing else shows."""
    site.set_ports(send_share=remaining_share(site.value))
