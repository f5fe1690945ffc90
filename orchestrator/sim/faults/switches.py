"""Faults of leaves, spines and flow control."""

import math

from orchestrator.sim.faults.kind import (
    PATH,
    UPLINK,
    Fault,
    PartForm,
    Site,
    SwitchSite,
    amount,
    needs,
    one_of,
    reads,
    require,
    simulates,
    simulates_in_switch,
)
from orchestrator.sim.traffic import Congestion
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Leaf

_TOTAL = 100
_UPLINKS: tuple[PartForm, ...] = ("SWITCH:uplinks", "SWITCH")
_ANY_SWITCH: tuple[PartForm, ...] = ("SWITCH", "SPINE")
_ETHERNET = needs(lambda fabric: not fabric.infiniband, "it takes Ethernet switches")
_ROCE_SETTINGS: dict[str, dict[str, object]] = {
    "lossy": {"lossless": False, "pfc": frozenset()},
    "priority": {"pfc": frozenset({5})},
    "trust": {"trusts_dscp": False},
}


def _loss(text: str | None, default: float, *, total: bool = False) -> float:
    percent = amount(text, default, "%", below=math.inf if total else _TOTAL)
    require(percent <= _TOTAL, f"no more than {_TOTAL}% can be lost")
    return percent / _TOTAL


def _missing(text: str | None, uplinks: int) -> int:
    return min(math.ceil(_loss(text, 50) * uplinks), uplinks - 1)


def _several_uplinks(fault: Fault, fabric: Fabric) -> None:
    _loss(fault.value, 50)
    require(fabric.switching and fabric.switching.uplinks > 1, "it takes leaves with two uplinks or more")


def _leaf(fault: Fault, fabric: Fabric) -> Leaf:
    _several_uplinks(fault, fabric)
    return next(leaf for leaf in fabric.topology.leaves if leaf.name == fault.switch)


def _too_few_left(fault: Fault, fabric: Fabric) -> None:
    leaf = _leaf(fault, fabric)
    left_gbps = (leaf.uplinks - _missing(fault.value, leaf.uplinks)) * leaf.uplink_gbps
    require(left_gbps < len(leaf.ports) * fabric.port_gbps, "the uplinks that are left would still carry all its ports")


def _several_flows(fault: Fault, fabric: Fabric) -> None:
    require(len(_leaf(fault, fabric).ports) > 1, "a leaf's only flow has nothing to collide with")


def _lossy_switch(site: SwitchSite) -> None:
    site.switch.state(Congestion).loss = _loss(site.value, 80)


def _switched_ethernet(fault: Fault, fabric: Fabric) -> None:
    _loss(fault.value, 80)
    require(not fabric.infiniband, "InfiniBand has flow control of its own")
    require(len(fabric.nodes) > 2, "it takes two senders and a receiver")


@simulates_in_switch(
    "bad-leaf-spine@leaf0=40%",
    ("SWITCH", "SWITCH:uplinks", "SPINE"),
    reads(lambda text: _loss(text, 40, total=True)),
    value="how much slower, in %; 100 drops everything (default: 40)",
)
def _slow(site: SwitchSite) -> None:
    """Everything that crosses this leaf, its uplinks or this spine is slower. Every link stays up."""
    share = 1 - _loss(site.value, 40, total=True)
    if site.uplinks is None:
        site.switch.share = share
    for uplink in site.uplinks or ():
        uplink.share = share


@simulates_in_switch(
    "slow-uplink@leaf0:uplinks", (*_UPLINKS, *UPLINK), _several_uplinks, value="how much slower, in % (default: 50)"
)
def _slow_one_uplink(site: SwitchSite) -> None:
    """One of the leaf's uplinks is slow, and so is whichever flow is hashed onto it."""
    (site.uplinks or site.switch.uplinks)[-1].share = 1 - _loss(site.value, 50)


@simulates_in_switch(
    "oversubscription@leaf0:uplinks",
    _UPLINKS,
    _too_few_left,
    value="the share of them that is missing, in % (default: 50)",
)
def _lose_uplinks(site: SwitchSite) -> None:
    """Some of the leaf's uplinks are missing, and routing goes round them."""
    uplinks = site.switch.uplinks
    for uplink in uplinks[: _missing(site.value, len(uplinks))]:
        uplink.plugged = False


@simulates_in_switch(
    "ecmp-collision@leaf0:uplinks", _UPLINKS, _several_flows, value="what such a flow loses, in % (default: 50)"
)
def _collide(site: SwitchSite) -> None:
    """The leaf hashes poorly: under load, some flows with few queue pairs land on one uplink."""
    site.switch.collision_loss = _loss(site.value, 50)


@simulates(
    "pfc-ecn-mismatch@leaf0",
    PATH,
    _switched_ethernet,
    value="what they lose together, in % (default: 80)",
    in_switch=_lossy_switch,
)
def _lossy_ports(site: Site) -> None:
    """RoCE traffic is outside the lossless class, so several senders into one port collapse."""
    for port in site.ports:
        port.pfc = frozenset()
        port.state(Congestion).loss = _loss(site.value, 80)


@simulates_in_switch("switch-down@spine0", ("SPINE",))
def _power_off(site: SwitchSite) -> None:
    """The spine has no power: its links are down, and it does not answer."""
    site.switch.powered = False
    site.set_cables(plugged=False)


@simulates_in_switch("switch-unreachable@leaf0", _ANY_SWITCH)
def _cut_management(site: SwitchSite) -> None:
    """The switch forwards traffic, but answers no login and no query in band."""
    site.switch.managed = False


@simulates_in_switch("bgp-down@leaf0:uplink0", UPLINK, _ETHERNET)
def _drop_session(site: SwitchSite) -> None:
    """The link is up and its BGP session is not, so routing goes round it."""
    site.set_cables(routed=False)


@simulates_in_switch("fec-mismatch@leaf0:uplink0", UPLINK, _ETHERNET)
def _turn_fec_off(site: SwitchSite) -> None:
    """FEC is off at the leaf's end and on at the spine's, so the link has light and does not come up."""
    site.set_own_ends(fec="off")


@simulates_in_switch(
    "wrong-roce-mode@leaf0=lossy",
    _ANY_SWITCH,
    _ETHERNET,
    needs(lambda fabric: fabric.roce.pfc and fabric.roce.trust == "dscp", "the design must have PFC and trust DSCP"),
    one_of(*_ROCE_SETTINGS),
    value="`lossy` (the default), `priority` for PFC on another priority, or `trust` for PCP in place of DSCP",
)
def _misconfigure(site: SwitchSite) -> None:
    """The switch's RoCE settings are not the hosts'. On a leaf, several senders into one port then collapse."""
    vars(site.switch.roce).update(_ROCE_SETTINGS[site.value or "lossy"])
    site.switch.state(Congestion).loss = _loss(None, 80)
