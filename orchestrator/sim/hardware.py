"""The traits of a platform's machines, from hardware.yaml."""

from functools import cache
from importlib.resources import files

import yaml

from orchestrator.spec.fabric import Frozen


class Hardware(Frozen):
    sockets: int
    cores_per_socket: int
    kernel: str
    nic_model: str
    nic_part_id: int
    nic_firmware: str
    nic_board_id: str
    nic_pcie_gts: int
    nic_pcie_width: int
    host_memory_gbps: float
    """What all of a node's NICs together can read from host memory, and likewise write to it."""
    latency_us: float
    """A small RDMA write over a direct cable, one way."""
    data_direct: bool
    """The NIC has a DMA function beside the GPU. Its network function reaches the GPU only through the CPU."""
    peermem: bool
    """nvidia_peermem is loaded."""
    gpu_model: str
    """Used where the fabric names no model."""
    gpu_memory_mib: int
    gpu_pcie_gts: int
    unified_memory: bool
    """The GPU has no memory of its own, and uses the system's."""
    display_card: str | None
    """A second kind of GPU, which takes CUDA device 0."""
    c2c_gbytes_s: tuple[float, float] | None
    """Host to GPU and GPU to host, where a chip-to-chip link carries these instead of PCIe."""
    nvlink_gbytes_s: float | None
    """GPU to GPU, where NVLink carries that instead of PCIe."""


@cache
def hardware_of(*platforms: str) -> Hardware:
    """Of the first of these that is known: a user's own platform is made of the same machines as its base."""
    traits = yaml.safe_load(files("orchestrator.sim").joinpath("hardware.yaml").read_text(encoding="utf-8"))
    return Hardware(**traits["default"] | next((traits[name] for name in platforms if name in traits), {}))
