"""The whole simulated fabric, cabled and configured as designed."""

import random
from collections import Counter
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from orchestrator.sim.clock import Clock
from orchestrator.sim.hardware import hardware_of
from orchestrator.sim.model import Gpu, Host, Interface, RailPort, Segment, Software, stable_uuid
from orchestrator.sim.network import Network
from orchestrator.sim.pci import FULL_WIDTH, PAYLOAD_SHARE, build_tree
from orchestrator.sim.state import Stateful
from orchestrator.sim.switches import Switch
from orchestrator.sim.traffic import Traffic
from orchestrator.spec.fabric import Fabric, Node

MANAGEMENT = IPv4Network("198.18.0.0/16")
"""Reserved for benchmarking, so no real inventory uses it for a rail. Its first address is the control host."""
DOCKER = IPv4Interface("172.17.0.1/16")
DISPLAY_CARD_MIB = 16311


class World(Stateful):
    def __init__(self, fabric: Fabric, programs: Mapping[str, str], seed: int, noise: float) -> None:
        self.fabric = fabric
        self.hardware = hardware_of(fabric.platform)
        self.clock = Clock()
        self.network = Network(self.clock)
        self.traffic = Traffic(self.clock)
        self.launches: dict[str, object] = {}
        """MPI jobs that wait for their daemons, by job id."""
        self._seed, self._noise = seed, noise
        self._draws: Counter[str] = Counter()
        self._management = Segment(switched=True)
        self._rails = [Segment(switched=not fabric.direct) for _ in fabric.subnets]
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
        try:
            return IPv4Address(name)
        except ValueError:
            return None

    def _host(self, index: int, node: Node, programs: Mapping[str, str]) -> Host:
        fabric, hardware = self.fabric, self.hardware
        devices = list(dict.fromkeys(port.device for port in node.ports))
        nic_gts = hardware.nic_pcie_gts
        if nic_gts * FULL_WIDTH * PAYLOAD_SHARE < fabric.speed_gbps:
            nic_gts *= 2  # nobody sells a NIC whose slot cannot feed one port
        tree = build_tree(hardware, len(devices), fabric.gpus.count, nic_gts)
        host = Host(node.name, index, node.user or "nvidia", hardware, tree, Software(dict(programs), hardware.peermem))
        host.rails_kept_apart = fabric.shared_subnet
        uplink = Interface(host, "eno1", 2, self._management, managed=True)
        self._plug_in(uplink, IPv4Interface((MANAGEMENT[index + 2], MANAGEMENT.prefixlen)))
        for design in node.ports:
            function = tree.nics[devices.index(design.device)]
            switch, switch_port = self._sockets.get(design, (None, 0))
            port = RailPort(
                host,
                f"enP{function.domain}p{function.bus}s0np{design.number - 1}",
                3 + design.lane,
                self._rails[design.lane],
                mtu=fabric.mtu,
                design=design,
                switch=switch,
                switch_port=switch_port,
                rail=design.rail,
                device=design.device,
                number=design.number,
                function=function,
                top_speed_gbps=fabric.link_gbps,
                trust=fabric.roce.trust or "pcp",
                pfc=frozenset(fabric.roce.pfc or ()),
                tos=fabric.roce.tos or 0,
            )
            subnet = fabric.subnet(design)
            taken = fabric.subnets[: design.lane].count(subnet) * len(fabric.nodes)
            self._plug_in(port, IPv4Interface((subnet[taken + index + 1], subnet.prefixlen)))
            host.ports.append(port)
        bridge = Interface(host, "docker0", 3 + len(node.ports), Segment(switched=True), carrier=False)
        self._plug_in(bridge, DOCKER)
        self._install_gpus(host)
        return host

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
