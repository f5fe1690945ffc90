"""A node's PCIe tree."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from orchestrator.sim.hardware import Hardware

Role = Literal["root", "upstream", "downstream", "nic", "dma", "gpu"]

FULL_WIDTH = 16
PAYLOAD_SHARE = 0.82
"""What is left of the transfer rate after line coding and packet headers."""

ACS_ISOLATED = 0b0011101
"""The kernel's default: source validation, both redirects and upstream forwarding."""


@dataclass(eq=False)
class Device:
    domain: int
    bus: int
    slot: int
    role: Role
    parent: Device | None
    numa_node: int
    speed_gts: int
    width: int = FULL_WIDTH
    full_width: int = FULL_WIDTH
    """What its link is built for."""
    acs: int = 0
    """The ACS control register, on root and downstream ports."""
    acs_needed: str | None = None
    """The bits that Data Direct needs there, highest first, with x for either."""

    @cached_property
    def address(self) -> str:
        return f"{self.domain:04x}:{self.bus:02x}:{self.slot:02x}.0"

    @cached_property
    def chain(self) -> list[Device]:
        """From the root port down to this device."""
        return [*self.parent.chain, self] if self.parent else [self]

    @cached_property
    def path(self) -> str:
        chain = self.chain
        return f"/sys/devices/pci{self.domain:04x}:{chain[0].bus:02x}/" + "/".join(hop.address for hop in chain)

    @property
    def payload_gbps(self) -> float:
        return self.speed_gts * self.width * PAYLOAD_SHARE

    @property
    def redirected(self) -> bool:
        """A bridge above sends this device's peer-to-peer traffic up through the CPU."""
        return "downstream" in [bridge.role for bridge in self.chain if bridge.acs == ACS_ISOLATED]


@dataclass
class Tree:
    devices: list[Device] = field(default_factory=list)
    nics: list[Device] = field(default_factory=list)
    gpus: list[Device] = field(default_factory=list)
    dma_functions: dict[Device, Device] = field(default_factory=dict)
    """By GPU, where the machine has Data Direct."""
    _last_bus: Counter[int] = field(default_factory=Counter)
    _next_domain: int = 0

    def root_port(self, numa_node: int, speed_gts: int) -> Device:
        self.devices.append(Device(self._next_domain, 0, 0, "root", None, numa_node, speed_gts))
        self._next_domain += 1
        return self.devices[-1]

    def attach(self, parent: Device, role: Role, speed_gts: int) -> Device:
        """Put a device on the bus below a bridge. The two train their link together."""
        if role == "downstream":
            siblings = sum(device.parent is parent for device in self.devices)
            self._last_bus[parent.domain] += not siblings
            bus, slot = parent.bus + 1, 2 * siblings
        else:
            self._last_bus[parent.domain] += 1
            bus, slot = self._last_bus[parent.domain], 0
            parent.speed_gts = speed_gts
        self.devices.append(Device(parent.domain, bus, slot, role, parent, parent.numa_node, speed_gts))
        return self.devices[-1]

    def behind(self, switch: Device, role: Role, speed_gts: int) -> Device:
        return self.attach(self.attach(switch, "downstream", speed_gts), role, speed_gts)

    def alone(self, role: Role, numa_node: int, speed_gts: int) -> Device:
        return self.attach(self.root_port(numa_node, speed_gts), role, speed_gts)

    def move(self, device: Device, numa_node: int) -> None:
        """Reseat a card in a slot of its own."""
        root = device.parent = self.root_port(numa_node, device.speed_gts)
        device.domain, device.bus, device.numa_node = root.domain, 1, numa_node
        for stale in ("address", "chain", "path"):
            vars(device).pop(stale, None)
        root.width, root.full_width = device.width, device.full_width


def build_tree(hardware: Hardware, nics: int, gpus: int, nic_gts: int) -> Tree:
    """GPUs and NICs share switches evenly. Where GPUs are joined to the CPU chip to chip, or either is alone, not."""
    tree = Tree()
    gpu_gts = hardware.gpu_pcie_gts
    if nics and gpus and not hardware.c2c_gbytes_s:
        count = min(nics, gpus)
        switches = [tree.alone("upstream", n * hardware.sockets // count, gpu_gts) for n in range(count)]
        tree.gpus = [tree.behind(switches[n * count // gpus], "gpu", gpu_gts) for n in range(gpus)]
        tree.nics = [tree.behind(switches[n * count // nics], "nic", nic_gts) for n in range(nics)]
        return tree
    tree.nics = [tree.alone("nic", n * hardware.sockets // nics, nic_gts) for n in range(nics)]
    for nic in tree.nics:
        for end in nic.chain:
            end.width = end.full_width = hardware.nic_pcie_width
    for n in range(gpus):
        numa_node = n * hardware.sockets // gpus
        direct = hardware.data_direct
        tree.gpus.append(
            _data_direct_gpu(tree, numa_node, gpu_gts) if direct else tree.alone("gpu", numa_node, gpu_gts)
        )
    return tree


def _data_direct_gpu(tree: Tree, numa_node: int, speed_gts: int) -> Device:
    """The NIC's own switch holds its DMA function and, behind a second switch, the GPU."""
    switch = tree.alone("upstream", numa_node, speed_gts)
    dma = tree.behind(switch, "dma", speed_gts)
    gpu = tree.behind(tree.behind(switch, "upstream", speed_gts), "gpu", speed_gts)
    for bridge, needed in ((gpu.chain[0], "xx111x0"), (dma.chain[2], "xx110x1"), (gpu.chain[2], "xx101x1")):
        bridge.acs_needed, bridge.acs = needed, int(needed.replace("x", "0"), 2)
    tree.dma_functions[gpu] = dma
    return gpu
