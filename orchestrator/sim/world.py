"""The whole simulated fabric, cabled and configured as designed."""

import random
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from orchestrator.sim.addresses import Lease, leases
from orchestrator.sim.clock import Clock
from orchestrator.sim.hardware import hardware_of
from orchestrator.sim.hosts import Gpu, Host, stable_uuid
from orchestrator.sim.network import Network
from orchestrator.sim.pci import FULL_WIDTH, PAYLOAD_SHARE, Device, build_tree
from orchestrator.sim.ports import DEFAULT_PKEY, FULL_MEMBER, Interface, Module, RailPort, Segment
from orchestrator.sim.software import Software
from orchestrator.sim.state import Stateful
from orchestrator.sim.switches import Switch
from orchestrator.sim.traffic import Traffic
from orchestrator.spec.fabric import Fabric, Node, Port

MANAGEMENT = IPv4Network("198.18.0.0/16")
"""Reserved for benchmarking, so no real inventory uses it for a rail. Its first address is the control host."""
DOCKER = IPv4Interface("172.17.0.1/16")
DISPLAY_CARD_MIB = 16311


@lru_cache(maxsize=65536)
def _address(text: str) -> IPv4Address | None:
    try:
        return IPv4Address(text)
    except ValueError:
        return None


class World(Stateful):
    def __init__(self, fabric: Fabric, programs: Mapping[str, str], seed: int, noise: float) -> None:
        self.fabric = fabric
        self.hardware = hardware_of(fabric.platform, *fabric.bases)
        self.clock = Clock()
        self.network = Network(self.clock)
        self.traffic = Traffic(self.clock)
        self.launches: dict[str, object] = {}
        """MPI jobs that wait for their daemons, by job id."""
        self._seed, self._noise = seed, noise
        self._draws: Counter[str] = Counter()
        self._management = Segment(switched=True)
        self._segments: dict[tuple[int, IPv4Address | None], Segment] = {}
        self._leases = leases(fabric)
        self.switches = {leaf.name: Switch(leaf) for leaf in fabric.leaves}
        self._sockets = {
            port: (self.switches[leaf.name], number // (fabric.planes if fabric.halves else 1) + 1)
            for leaf in fabric.leaves
            for number, port in enumerate(leaf.ports)
        }
        self.hosts = {node.name: self._host(index, node, programs) for index, node in enumerate(fabric.nodes)}
        self._names = {name: self.hosts[node.name] for node in fabric.nodes for name in (node.host, node.name)}

    def dice(self, subject: str) -> random.Random:
        """Fresh randomness for one measurement. It does not depend on the order in which others were made."""
        self._draws[subject] += 1
        return random.Random(f"{self._seed}/{subject}/{self._draws[subject]}")

    def jitter(self, dice: random.Random) -> float:
        return max(0.01, dice.gauss(1.0, self._noise))

    def resolve(self, name: str) -> IPv4Address | None:
        if name in self._names:
            return MANAGEMENT[self._names[name].index + 2]
        return _address(name)

    def _host(self, index: int, node: Node, programs: Mapping[str, str]) -> Host:
        fabric, hardware = self.fabric, self.hardware
        # Planes are functions of one card, and so are the ports of one device. Halves each have a PCIe link.
        firsts = [port if fabric.halves else fabric.siblings(port)[0] for port in node.ports]
        cards = list(dict.fromkeys(port.device for port in firsts))
        nic_gts = hardware.nic_pcie_gts
        if nic_gts * FULL_WIDTH * PAYLOAD_SHARE < fabric.speed_gbps:
            nic_gts *= 2  # nobody sells a NIC whose slot cannot feed one port
        tree = build_tree(hardware, len(cards), fabric.gpus.count, nic_gts)
        host = Host(node.name, index, node.user or "nvidia", hardware, tree, Software(dict(programs), hardware.peermem))
        host.rails_kept_apart = fabric.shared_subnet
        uplink = Interface(host, "eno1", 2, self._management, managed=True)
        self._plug_in(uplink, IPv4Interface((MANAGEMENT[index + 2], MANAGEMENT.prefixlen)))
        for design, first in zip(node.ports, firsts, strict=True):
            function = 0 if design.device == first.device else design.lane - first.lane
            host.ports.append(self._port(host, design, tree.nics[cards.index(first.device)], function))
        for port in host.ports:
            port.halves = [host.ports[half.lane] for half in fabric.siblings(port.design)] if fabric.halves else [port]
            port.module = port.halves[0].module
        bridge = Interface(host, "docker0", 3 + len(node.ports), Segment(switched=True), carrier=False)
        self._plug_in(bridge, DOCKER)
        self._install_gpus(host)
        return host

    def _port(self, host: Host, design: Port, card: Device, function: int) -> RailPort:
        fabric, lease = self.fabric, self._leases.get(design)
        switch, switch_port = self._sockets.get(design, (None, 0))
        slot = f"P{card.domain}p{card.bus}s0" + (f"f{function}" if function else "")
        # Both ends of a direct cable carry the same serial number.
        serial = f"MT2540{0 if fabric.direct else host.index:04X}{design.lane:02X}"
        port = RailPort(
            host,
            f"ib{design.lane}" if fabric.infiniband else f"en{slot}np{design.number - 1}",
            3 + design.lane,
            self._segment(design, lease),
            mtu=fabric.mtu,
            design=design,
            switch=switch,
            switch_port=switch_port,
            rail=design.rail,
            device=design.device,
            number=design.number,
            function=card,
            function_number=function,
            module=Module(serial),
            top_speed_gbps=fabric.link_gbps,
            trust=fabric.roce.trust or "pcp",
            pfc=frozenset(fabric.roce.pfc or ()),
            tos=fabric.roce.tos or 0,
        )
        if wanted := fabric.infiniband:
            port.infiniband, port.width, port.ib_mtu = True, wanted.width, wanted.rdma_mtu
            if wanted.pkey != DEFAULT_PKEY:
                # The manager leaves every port a limited member of the default partition, so that it can reach them.
                port.pkeys = (DEFAULT_PKEY, FULL_MEMBER | wanted.pkey)
                port.name += f".{port.pkeys[1]:04x}"
        port.segment.members[host] = port
        if lease:
            self._plug_in(port, lease.address)
            if lease.gateway and lease.address.network != fabric.subnet(design):
                port.gateways[fabric.subnet(design)] = lease.gateway
        return port

    def _segment(self, design: Port, lease: Lease | None) -> Segment:
        gateway = lease.gateway if lease else None
        if (design.lane, gateway) not in self._segments:
            routed = lease.address.network if lease and gateway else None
            self._segments[design.lane, gateway] = Segment(not self.fabric.direct, gateway=gateway, subnet=routed)
        return self._segments[design.lane, gateway]

    def _plug_in(self, interface: Interface, address: IPv4Interface) -> None:
        interface.host.interfaces[interface.name] = interface.segment.members[interface.host] = interface
        self.network.add_address(interface, address)

    def _install_gpus(self, host: Host) -> None:
        hardware = self.hardware
        model = (self.fabric.gpus.model or hardware.gpu_model).removeprefix("NVIDIA ")
        if hardware.display_card and host.tree.gpus:
            slot, uuid = host.tree.alone("gpu", 0, 32), f"GPU-{stable_uuid(host.name, 'display')}"
            host.gpus.append(Gpu(f"NVIDIA {hardware.display_card}", uuid, slot, DISPLAY_CARD_MIB, compute=False))
        for n, slot in enumerate(host.tree.gpus):
            host.gpus.append(Gpu(f"NVIDIA {model}", f"GPU-{stable_uuid(host.name, n)}", slot, hardware.gpu_memory_mib))
