"""The state of the simulated machines, their software and their GPUs."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.sim import pci
from orchestrator.sim.ports import Interface, RailPort
from orchestrator.sim.state import Stateful
from orchestrator.spec.machine import Gpu as GpuCard
from orchestrator.spec.machine import Machine
from orchestrator.topology.ip import Address, Cidr, host_bits


@dataclass
class InstalledSoftware:
    """What is installed on a node, and how well."""

    programs: dict[str, str]
    """Name to path."""
    peermem: bool
    hanging: set[str] = field(default_factory=set)
    memlock_bytes: int | None = None
    dmabuf: bool = True
    perftest_cuda: bool = True
    nccl_version: tuple[int, int, int] = (2, 28, 7)
    nccl_verbs: bool = True
    """NCCL can load the RDMA libraries."""
    nccl_data_direct: bool = True
    """The libmlx5 that NCCL loads has the Data Direct calls."""
    nccl_tests_mpi: bool = True
    nccl_share: float = 1.0
    nccl_corrupts: bool = False
    mpi_forced_to_docker: bool = False
    has_image: bool = True
    image_lacks: frozenset[str] = frozenset()
    """The node then has these programs itself."""
    runtime_ready: bool = True
    """This user may start containers, and give them GPUs."""


def stable_uuid(*names: object) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, "/".join(map(str, names)))


@dataclass(eq=False)
class SimGpu(Stateful):
    name: str
    uuid: str
    function: pci.PciDevice
    memory_mib: int
    card: GpuCard
    compute: bool = True
    """False for a display card."""
    tenant_mib: int = 0
    """Memory held by somebody else's job."""
    cache_mib: int = 0
    """Memory that no process holds, such as the page cache in a coherent GPU."""
    benchmarks: int = 0
    transfers: int = 0
    """Those of them that only lend its memory to a NIC, and run no kernel."""
    clock_share: float = 1.0
    """What a slowdown leaves of its clocks."""

    @property
    def free_mib(self) -> int:
        return self.memory_mib - self.tenant_mib - self.cache_mib - 512

    @property
    def idle(self) -> bool:
        return not (self.tenant_mib or self.benchmarks)


def _fresh_files() -> dict[str, dict[str, str]]:
    """Ubuntu's NetworkManager brings a netplan file that hands it every interface."""
    empty = ("/etc/netplan", "/etc/systemd/system", "/run/systemd/system", "/run/NetworkManager/devices", "/tmp")
    everything = {"00-network-manager-all.yaml": "network: {version: 2, renderer: NetworkManager}\n"}
    return {directory: {} for directory in empty} | {"/lib/netplan": everything}


@dataclass(eq=False, repr=False)
class Host(Stateful):
    name: str
    index: int
    user: str
    machine: Machine
    tree: pci.PciTree
    software: InstalledSoftware
    interfaces: dict[str, Interface] = field(default_factory=dict)
    ports: list[RailPort] = field(default_factory=list)
    """One per rail, or per plane of a rail."""
    other_ports: list[RailPort] = field(default_factory=list)
    """RDMA ports that are on no rail."""
    gpus: list[SimGpu] = field(default_factory=list)
    """In CUDA's order."""
    routes: list[tuple[Cidr, Interface]] = field(default_factory=list)
    """Connected routes. Of two for one subnet, the first wins."""
    vrfs: dict[str, int] = field(default_factory=dict)
    """Each one's table."""
    rails_kept_apart: bool = False
    """ARP answers only on the port that holds the address, and routing goes by source address."""
    reachable: bool = True
    boots: int = 0
    """Since it was first contacted."""
    sudo: bool = True
    firewalled: bool = False
    iommu_groups_split: bool = False
    listeners: dict[int, object] = field(default_factory=dict)
    """By TCP port, whatever the server wants its client to find."""
    files: dict[str, dict[str, str]] = field(default_factory=_fresh_files)
    """What was written, by directory and name."""
    pids: Iterator[int] = field(default_factory=lambda: itertools.count(41000))
    _table: RouteTable | None = None

    @cached_property
    def management(self) -> Interface:
        return next(iter(self.interfaces.values()))

    @property
    def compute_gpus(self) -> list[SimGpu]:
        return [gpu for gpu in self.gpus if gpu.compute]

    @property
    def sockets(self) -> int:
        return max([0, *(device.numa_node for device in self.tree.devices)]) + 1

    @cached_property
    def cores(self) -> int:
        return self.sockets * self.machine.cores_per_socket

    @cached_property
    def rdma_devices(self) -> dict[str, dict[int, RailPort]]:
        """By name and port number. Faults that rename or remove devices are planted before this is first read."""
        devices: dict[str, dict[int, RailPort]] = {}
        for port in sorted((*self.ports, *self.other_ports), key=lambda port: (port.pci_address, port.number)):
            if port.device:
                devices.setdefault(port.device, {})[port.number] = port
        return devices

    def rdma_ports(self, device: str) -> dict[int, RailPort]:
        """Those that a verbs program can open."""
        return {number: port for number, port in self.rdma_devices.get(device, {}).items() if port.verbs}

    def addressable(self, name: str) -> Interface | None:
        """The interface whose addresses are on the device of this name."""
        return next((each for each in self.interfaces.values() if each.ip_name == name), None)

    def holder(self, address: Address) -> Interface | None:
        return self.table.holders.get(int(address))

    @property
    def table(self) -> RouteTable:
        if self._table is None or self._table.routes != self.routes:
            self._table = RouteTable(list(self.routes))
        return self._table


class RouteTable:
    """A host's connected routes as numbers, which are many times quicker to search than `ipaddress` objects."""

    def __init__(self, routes: list[tuple[Cidr, Interface]]) -> None:
        self.routes = routes
        self.holders = {int(own): interface for own, interface in reversed(routes)}
        # A negative mask keeps every higher bit, so that no IPv6 address matches an IPv4 route.
        self.subnets = [
            (-1 << host_bits(own.network), int(own.network.network_address), own.ip, via) for own, via in routes
        ]
