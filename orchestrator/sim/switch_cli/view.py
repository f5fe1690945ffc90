"""What every simulated command line knows of its switch: names, versions, ports and neighbours."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from orchestrator.sim import serials, switch_ports
from orchestrator.sim.hosts import stable_uuid
from orchestrator.sim.network import Lldpd, SwitchIdentity
from orchestrator.sim.switch_ports import PortState
from orchestrator.sim.switches import SimEnd, Switch
from orchestrator.sim.world import World
from orchestrator.transport.requests import Output

CHARGED_PORTS = 128
"""A command takes as long as on a full switch, however few ports the design cables."""
LANES = 4
_SONIC_NAME = re.compile(r"Ethernet\d+")
_OTHER_SPELLINGS = {
    "eos": {"5.14.0": "4.34.2F", "5.13.1": "4.33.1F"},
    "sonic": {"5.14.0": "202505.12", "5.13.1": "202411.31"},
}
_MODELS = {"cumulus": "SN5600", "eos": "DCS-7060X6-64PE", "sonic": "Mellanox-SN5600-O128"}
_DESCRIPTIONS = {
    "cumulus": "Cumulus Linux version {} running on Nvidia {}",
    "eos": "Arista Networks EOS version {} running on an Arista Networks {}",
    "sonic": "SONiC Software Version: SONiC.{} - HwSku: {} - Distribution: Debian 12.11 - Kernel: 6.1.0-29-2-amd64",
}


class Announcement(NamedTuple):
    """What a device says by LLDP."""

    chassis: str
    name: str
    system: str
    port_type: str
    """mac, ifname or local."""
    port: str
    port_description: str


@dataclass
class _Labels:
    """Of the world: the names that the inventory gives ports, by switch and number."""

    stated: dict[tuple[str, int | None], str | None] = field(default_factory=dict)


def system_of(world: World) -> str:
    return world.fabric.switch_login.os if world.fabric.switch_login else "cumulus"


def host_name(switch: Switch) -> str:
    return switch.state(SwitchIdentity).name or switch.name


def chassis_id(switch: Switch) -> bytes:
    return b"\x02" + stable_uuid("switch", switch.name).bytes[:5]


def version(world: World, switch: Switch) -> str:
    own = switch.state(SwitchIdentity).version
    return _OTHER_SPELLINGS.get(system_of(world), {}).get(own, own)


def _label(world: World, switch: Switch, number: int) -> str:
    stated = world.state(_Labels).stated
    if not stated:
        design = world.fabric.as_designed.topology
        stated |= {
            (end.device, end.number): end.label for link in (*design.links, *design.uplinks()) for end in link.ends
        }
    label = stated.get((switch.name, number)) or ""
    return "" if label.isdecimal() else label


def port_name(world: World, switch: Switch, number: int) -> str:
    if (label := _label(world, switch, number)) and (system_of(world) != "sonic" or _SONIC_NAME.fullmatch(label)):
        return label
    names = {"cumulus": f"swp{number}", "eos": f"Ethernet{number}/1", "sonic": f"Ethernet{LANES * (number - 1)}"}
    return names[system_of(world)]


def alias(world: World, switch: Switch, number: int) -> str:
    label = _label(world, switch, number)
    return label if label and not _SONIC_NAME.fullmatch(label) else f"etp{number}"


def announcement(world: World, switch: Switch, number: int) -> Announcement:
    """SONiC gives a port's alias as its id."""
    system, name = system_of(world), port_name(world, switch, number)
    description = _DESCRIPTIONS[system].format(version(world, switch), _MODELS[system])
    port = ("local", alias(world, switch, number)) if system == "sonic" else ("ifname", name)
    return Announcement(chassis_id(switch).hex(":"), host_name(switch), description, *port, name)


@dataclass
class View:
    world: World
    switch: Switch

    @property
    def version(self) -> str:
        return version(self.world, self.switch)

    @property
    def model(self) -> str:
        return _MODELS[system_of(self.world)]

    @property
    def serial(self) -> str:
        return f"MT2412X{serials.number(5, self.switch.name)}"

    @cached_property
    def ports(self) -> dict[str, PortState]:
        found = switch_ports.ports(self.world, self.switch)
        return {port_name(self.world, self.switch, port.number): port for port in found}

    def heard(self, port: PortState) -> Announcement | None:
        far = port.far
        if not port.up:
            return None
        if isinstance(far, SimEnd):
            return announcement(self.world, far.switch, far.number)
        if not far.host.state(Lldpd).running:
            return None
        return Announcement(far.host.management.mac, far.host.name, "Ubuntu 24.04 LTS Linux", "mac", far.mac, far.name)


def printed(answer: object, seconds: float, per_port_s: float = 0) -> Output:
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return Output(text, duration_s=seconds + per_port_s * CHARGED_PORTS)


def not_modelled(line: str) -> Output:
    return Output(stderr=f"simulator: not modelled: {line}\n", exit_status=2)


VTYSH = "vtysh -c 'show bgp vrf all summary json'"


def vtysh(view: View, root: bool) -> Output:
    if not root:
        return Output(stderr="Exiting: failed to connect to any daemons.\n", exit_status=1)
    peers = {
        name: {
            "state": "Established" if port.bgp_established else "Active" if port.up else "Idle",
            "peerState": "OK",
            "connectionsDropped": port.link_downs,
            "idType": "interface",
        }
        for name, port in view.ports.items()
        if port.bgp_established is not None
    }
    return printed({"default": {"ipv4Unicast": {"peers": peers, "totalPeers": len(peers)}}} if peers else {}, 0.5)
