"""The whole simulated fabric: machines, cabled and configured as designed."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address, ip_interface, ip_network

from orchestrator.lists import grouped
from orchestrator.sim.built import Built
from orchestrator.sim.clock import ModelClock
from orchestrator.sim.hosts import Host, InstalledSoftware, SimGpu, stable_uuid
from orchestrator.sim.network import Network
from orchestrator.sim.pci import PciTree
from orchestrator.sim.ports import DEFAULT_PKEY, FULL_MEMBER, Interface, RailPort, Segment, Transceiver, Vlan, vlan_name
from orchestrator.sim.state import Stateful
from orchestrator.sim.switches import SwitchRoce, wire
from orchestrator.sim.traffic import Traffic
from orchestrator.sim.versions import GpuVersions, HostVersions
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.machine import Machine, Nic, RdmaDevice, Socket
from orchestrator.topology.ip import LINK_PREFIX, Address, Cidr, Subnet, with_prefix
from orchestrator.topology.model import Node, Port

_FIRST_TABLE = 1000


@dataclass(frozen=True)
class Lease:
    address: Cidr
    gateway: Address | None = None


def leases(fabric: Fabric) -> dict[Port, Lease]:
    if not fabric.addressed:
        return {}
    fabric = fabric.as_designed
    found: dict[Port, Lease] = {}
    every = (port for network in fabric.topology.networks for port in network)
    for subnet, ports in grouped((fabric.topology.subnet(port), port) for port in every).items():
        if fabric.routed == "leaf":
            found |= _by_leaf(fabric, subnet, ports)
        elif fabric.routed == "link":
            found |= _by_link(subnet, ports)
        else:
            found |= {port: Lease(_nth(subnet, n, subnet.prefixlen)) for n, port in enumerate(ports, 1)}
    return found


def _nth(subnet: Subnet, offset: int, prefix: int) -> Cidr:
    return with_prefix(subnet.network_address + offset, prefix)


def _by_link(subnet: Subnet, ports: list[Port]) -> dict[Port, Lease]:
    """A subnet of two for each, or a /64 where there is room."""
    roomy = subnet.version == 6 and subnet.prefixlen + (len(ports) - 1).bit_length() <= LINK_PREFIX[6]
    bits = LINK_PREFIX[6] if roomy else 1
    own = (_nth(subnet, (n << bits) + roomy, subnet.max_prefixlen - bits) for n in range(len(ports)))
    return {port: Lease(address, address.ip + 1) for port, address in zip(ports, own, strict=True)}


def _by_leaf(fabric: Fabric, subnet: Subnet, ports: list[Port]) -> dict[Port, Lease]:
    """Each leaf has an equal block, and keeps its last address for itself."""
    places = [(port.index, fabric.topology.leaf(port)) for port in ports]
    sizes = Counter(places)
    blocks = {place: n for n, place in enumerate(sizes)}
    roomy = min(LINK_PREFIX[subnet.version], subnet.max_prefixlen - (max(sizes.values()) + 2).bit_length())
    prefix = max(subnet.prefixlen + (len(blocks) - 1).bit_length(), roomy)
    size, taken, found = 2 ** (subnet.max_prefixlen - prefix), Counter[object](), {}
    for port, place in zip(ports, places, strict=True):
        taken[place] += 1
        start = blocks[place] * size
        found[port] = Lease(_nth(subnet, start + taken[place], prefix), subnet[start + size - 2])
    return found


MANAGEMENT = ip_network("198.18.0.0/16")
"""Reserved for benchmarking, so no real inventory uses it for a rail. Its first address is the control host."""
DOCKER = ip_interface("172.17.0.1/16")
_NO_DEVICE = RdmaDevice(name="none", use="rail", gbps=1, linked=False)
_NO_CARD = Socket(Nic(devices=(_NO_DEVICE,)), _NO_DEVICE, 1)
"""Where a cable ends that the machine has no port for."""


@lru_cache(maxsize=65536)
def _address(text: str) -> Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


class World(Stateful):
    def __init__(self, fabric: Built, programs: Mapping[str, str], seed: int, noise: float) -> None:
        self.fabric = fabric
        self.clock = ModelClock()
        self.network = Network(self.clock)
        self.traffic = Traffic(self.clock)
        self.launches: dict[str, object] = {}
        """MPI jobs that wait for their daemons, by job id."""
        self._seed, self._noise = seed, noise
        self._draws: Counter[str] = Counter()
        self._management = Segment(switched=True)
        self._segments: dict[tuple[Port, Address | None], Segment] = {}
        self._leases = leases(fabric)
        self.nvlink_domains = {node.name: each for each in fabric.topology.nvlink_domains for node in each.nodes}
        self._numbers = {node.name: number for number, node in enumerate(fabric.nodes)}
        self.switches = wire(fabric.topology, fabric.as_designed.topology)
        for switch in self.switches.values():
            pfc = frozenset(fabric.roce.pfc or ())
            switch.roce = SwitchRoce(bool(pfc), pfc, trusts_dscp=fabric.roce.trust != "pcp")
        self.hosts = {node.name: self._host(index, node, programs) for index, node in enumerate(fabric.nodes)}
        self._names = {name: self.hosts[node.name] for node in fabric.nodes for name in (node.host, node.name)}

    def rng(self, subject: str) -> random.Random:
        """Fresh randomness for one measurement. It does not depend on the order in which others were made."""
        self._draws[subject] += 1
        return random.Random(f"{self._seed}/{subject}/{self._draws[subject]}")

    def jitter(self, rng: random.Random) -> float:
        return max(0.01, rng.gauss(1.0, self._noise))

    def resolve(self, name: str) -> Address | None:
        if name in self._names:
            return MANAGEMENT[self._names[name].index + 2]
        return _address(name)

    def _host(self, index: int, node: Node, programs: Mapping[str, str]) -> Host:
        fabric, machine = self.fabric, self.fabric.machine_of(node)
        host = _unpack(machine, node, index, programs)
        host.rails_kept_apart = fabric.shared_subnet
        uplink = Interface(host, "eno1", 2, self._management, managed=True)
        self._plug_in(uplink, with_prefix(MANAGEMENT[index + 2], MANAGEMENT.prefixlen))

        cabled = fabric.cabled(node)
        for design, socket in zip(node.ports, cabled, strict=True):
            host.ports.append(self._rail_port(host, design, socket or _NO_CARD))
        in_use = {socket.key for socket in cabled if socket}
        for socket in machine.sockets:
            if socket.key not in in_use:
                self.add_port(host, socket)
        for port in host.ports:
            if fabric.halves and machine.halves:
                port.halves = [host.ports[half.index] for half in fabric.siblings(port.design)]
                port.transceiver = port.halves[0].transceiver
            if port.socket.device.virtual_of is not None:
                port.uplinks = [each for each in host.other_ports if each.function is port.function and each.name]
                for each in port.uplinks:
                    each.serves = port
        _pair(host)

        bridge = Interface(host, "docker0", _next_index(host), Segment(switched=True), carrier=False)
        self._plug_in(bridge, DOCKER)
        return host

    def add_port(self, host: Host, socket: Socket) -> None:
        """One that no rail's cable is in. If it has a link, that is to a network of its own."""
        device = socket.device
        port = _port(host, socket, Port(node=host.name, rail=len(self.fabric.subnets)), Segment(switched=True))
        # A rail that is split further than the design says has its other planes cabled all the same.
        cabled = host.machine.planes > self.fabric.planes if device.use == "rail" else device.use != "spare"
        port.plugged = device.linked and cabled and (bool(port.name) or device.use == "smi")
        port.carrier = port.plugged and (port.admin_up or port.infiniband)
        if port.name:
            host.interfaces[port.name] = port.segment.members[host] = port
        host.other_ports.append(port)

    def _rail_port(self, host: Host, design: Port, socket: Socket) -> RailPort:
        fabric, device, lease = self.fabric, socket.device, self._leases.get(design)
        port = _port(host, socket, design, self._segment(design, lease))
        near, far = fabric.topology.link(design).ends
        port.switch, port.switch_port = self.switches.get(far.device), far.number or 0
        # Both ends of a cable between two nodes carry the same serial number.
        first = near.ports[design.index - fabric.topology.plug(design).index]
        port.transceiver = Transceiver(f"MT2540{self._numbers[first.node]:04X}{first.index:02X}")
        port.segment.members[host] = port
        if socket is _NO_CARD:
            port.device, port.top_speed_gbps = "", fabric.link_gbps or 1
            return port
        if port.infiniband and (wanted := fabric.infiniband):
            port.ib_mtu = wanted.rdma_mtu
            if wanted.pkey != DEFAULT_PKEY:
                # The manager leaves every port a limited member of the default partition, so that it can reach them.
                port.pkeys = (DEFAULT_PKEY, FULL_MEMBER | wanted.pkey)
                port.name += f".{port.pkeys[1]:04x}"
        port.name = fabric.netdevs.get(design.name, port.name)
        if lease or not port.infiniband:
            host.interfaces[port.name] = port
        if lease and device.configured:
            port.mtu = device.mtu or fabric.mtu
            port.trust, port.tos = fabric.roce.trust or "pcp", fabric.roce.tos or 0
            port.pfc = frozenset(fabric.roce.pfc or ())
            if vlan := fabric.vlan(design):
                port.vlan = Vlan(vlan_name(port.name, vlan), vlan, port.mtu)
            if vrf := fabric.vrf(design):
                port.vrf = vrf
                host.vrfs.setdefault(vrf, _FIRST_TABLE + design.index)
            self._plug_in(port, lease.address)
            if lease.gateway and lease.address.network != fabric.topology.subnet(design):
                port.gateways[fabric.topology.subnet(design)] = lease.gateway
        return port

    def _segment(self, design: Port, lease: Lease | None) -> Segment:
        gateway = lease.gateway if lease else None
        topology = self.fabric.topology
        key = topology.network(design)[0], gateway
        if key not in self._segments:
            routed = lease.address.network if lease and gateway else None
            self._segments[key] = Segment(
                not topology.link(design).between_nodes, gateway=gateway, subnet=routed, vlan=self.fabric.vlan(design)
            )
        return self._segments[key]

    def _plug_in(self, interface: Interface, address: Cidr) -> None:
        interface.host.interfaces[interface.name] = interface.segment.members[interface.host] = interface
        self.network.add_address(interface, address)


def _unpack(machine: Machine, node: Node, index: int, programs: Mapping[str, str]) -> Host:
    """A node with its software, its PCI tree and its GPUs."""
    installed, tree = machine.software, PciTree()
    major, minor, patch = map(int, installed.nccl.split("."))
    software = InstalledSoftware(dict(programs), installed.peermem, memlock_bytes=installed.memlock_bytes)
    software.dmabuf, software.nccl_version = installed.dmabuf, (major, minor, patch)
    host = Host(node.name, index, node.user or "nvidia", machine, tree, software)
    own = host.state(HostVersions)
    own.kernel, own.gpu_driver, own.nic_driver = installed.kernel, installed.gpu_driver, installed.nic_driver
    for card in machine.gpus:
        uuid = f"GPU-{stable_uuid(host.name, len(host.compute_gpus) if card.compute else card.pci)}"
        host.gpus.append(SimGpu(card.name, uuid, tree.add(card, "gpu"), card.memory_mib, card, card.compute))
        host.gpus[-1].state(GpuVersions).vbios = card.vbios
    for nic in (nic for nic in machine.nics if nic.dma):
        gpu = next(gpu for gpu in machine.gpus if gpu.pci[:2] == nic.dma[:2])
        tree.add_dma_function(tree.add(nic, "nic"), nic.dma, gpu)
    return host


def _next_index(host: Host) -> int:
    return 3 + len(host.ports) + sum(bool(port.name) for port in host.other_ports) + ("docker0" in host.interfaces)


def _port(host: Host, socket: Socket, design: Port, segment: Segment) -> RailPort:
    """As it comes from the box. One without a cage has no interface, and so no name."""
    nic, device, number = socket
    # A software device is on no tree, and nothing but the host's memory limits it.
    card = host.tree.add(nic, "nic") if nic.pci else PciTree().add(nic, "nic", [f"ffff:{_next_index(host):02x}:00.0"])
    name, function = "", device.function
    if number in device.cages:
        cage = device.cages.index(number)
        # Each uplink of a card in switchdev mode is a PCI function of its own.
        function += cage * (device.use == "representors")
        slot = f"P{card.domain}" * bool(card.domain) + f"p{card.bus}s{card.slot}"
        slot += f"f{function}" * (len({each.function for each in nic.devices}) > 1)
        usual = (
            f"ib{slot}" + f"d{cage}" * bool(cage) if device.layer == "infiniband" else f"en{slot}np{function + cage}"
        )
        name = device.netdevs[cage] if cage < len(device.netdevs) else usual
    port = RailPort(
        host,
        name,
        _next_index(host),
        segment,
        mtu=device.mtu or (2044 if device.layer == "infiniband" else 1500),
        admin_up=device.up,
        speed_gbps=device.gbps,
        design=design,
        socket=socket,
        switch=None,
        switch_port=0,
        rail=design.rail,
        device=device.name,
        number=number,
        function=card,
        function_number=function,
        transceiver=Transceiver(f"MT2311{host.index:04X}{_next_index(host):02X}"),
        infiniband=device.layer == "infiniband",
        width=device.width,
        top_speed_gbps=device.gbps,
        retrain_s=host.machine.retrain_s,
        plugged=device.linked,
        trust="pcp",
        pfc=frozenset(),
        tos=0,
    )
    port.halves = [port]
    return port


def _pair(host: Host) -> None:
    """Give each rail the GPU that its DMA function reaches, or else the next of those beside its card."""
    served: Counter[SimGpu] = Counter()
    by_rail: dict[int, SimGpu] = {}
    for port in host.ports if host.compute_gpus else ():
        if port.rail not in by_rail:
            card = host.tree.dma_functions.get(port.function, port.function)
            by_rail[port.rail] = min(
                host.compute_gpus,
                key=lambda gpu: (
                    not gpu.function.shares_switch(card),
                    gpu.function.numa_node != card.numa_node,
                    served[gpu],
                ),
            )
            served[by_rail[port.rail]] += 1
        port.gpu = by_rail[port.rail]
