"""The state of the simulated machines and their GPUs."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address, IPv4Interface

from orchestrator.sim import pci
from orchestrator.sim.hardware import Hardware
from orchestrator.sim.ports import Interface, RailPort
from orchestrator.sim.software import Software
from orchestrator.sim.state import Stateful


def stable_uuid(*names: object) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, "/".join(map(str, names)))


@dataclass(eq=False)
class Gpu(Stateful):
    name: str
    uuid: str
    function: pci.Device
    memory_mib: int
    compute: bool = True
    """False for a display card."""
    tenant_mib: int = 0
    """Memory held by somebody else's job."""
    benchmarks: int = 0

    @property
    def free_mib(self) -> int:
        return self.memory_mib - self.tenant_mib - 512

    @property
    def idle(self) -> bool:
        return not (self.tenant_mib or self.benchmarks)


@dataclass(eq=False, repr=False)
class Host(Stateful):
    name: str
    index: int
    user: str
    hardware: Hardware
    tree: pci.Tree
    software: Software
    interfaces: dict[str, Interface] = field(default_factory=dict)
    ports: list[RailPort] = field(default_factory=list)
    """One per lane."""
    storage_ports: list[RailPort] = field(default_factory=list)
    """RDMA ports that are on no rail."""
    gpus: list[Gpu] = field(default_factory=list)
    """In CUDA's order."""
    routes: list[tuple[IPv4Interface, Interface]] = field(default_factory=list)
    """Connected routes. Of two for one subnet, the first wins."""
    rails_kept_apart: bool = False
    """ARP answers only on the port that holds the address, and routing goes by source address."""
    reachable: bool = True
    sudo: bool = True
    firewalled: bool = False
    iommu_groups_split: bool = False
    listeners: dict[int, object] = field(default_factory=dict)
    """By TCP port, whatever the server wants its client to find."""
    files: dict[str, dict[str, str]] = field(default_factory=lambda: {"/etc/netplan": {}, "/tmp": {}})
    """What was written, by directory and name."""
    pids: Iterator[int] = field(default_factory=lambda: itertools.count(41000))
    _table: RouteTable | None = None

    @cached_property
    def management(self) -> Interface:
        return next(iter(self.interfaces.values()))

    @property
    def compute_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.compute]

    @cached_property
    def cores(self) -> int:
        return (max((device.numa_node for device in self.tree.devices), default=0) + 1) * self.hardware.cores_per_socket

    def rdma_ports(self, device: str) -> dict[int, RailPort]:
        return {port.number: port for port in (*self.ports, *self.storage_ports) if port.device == device}

    def holder(self, address: IPv4Address) -> Interface | None:
        return self.table.holders.get(int(address))

    @property
    def table(self) -> RouteTable:
        if self._table is None or self._table.routes != self.routes:
            self._table = RouteTable(list(self.routes))
        return self._table


class RouteTable:
    """A host's connected routes as numbers, which are many times quicker to search than `ipaddress` objects."""

    def __init__(self, routes: list[tuple[IPv4Interface, Interface]]) -> None:
        self.routes = routes
        self.holders = {int(own): interface for own, interface in reversed(routes)}
        self.subnets = [(int(own.netmask), int(own.network.network_address), own.ip, via) for own, via in routes]
