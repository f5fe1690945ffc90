"""The fabric as designed: an inventory laid over its platform, with nothing left to look up."""

from datetime import date
from functools import cached_property
from ipaddress import IPv4Network
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Port(Frozen):
    """One node's end of one rail."""

    node: str
    rail: int
    device: str
    """The RDMA device, such as mlx5_0."""
    number: int = 1
    """The port number on that device."""
    label: str | None = None
    """What is printed beside the cage, such as QSFP0."""

    @property
    def name(self) -> str:
        return f"{self.node}:rail{self.rail}"

    def __str__(self) -> str:
        return f"{self.node} {self.label} ({self.device})" if self.label else f"{self.node} {self.device}"


class Node(Frozen):
    name: str
    host: str
    user: str | None = None
    ssh_port: int | None = None
    ports: tuple[Port, ...] = ()
    """One per rail, in rail order."""


SshLibrary = Literal["asyncssh", "fabric"]


class Ssh(Frozen):
    """How to log in. Whatever is left out comes from the user's ssh config."""

    config: Path | None = None
    key: Path | None = None
    known_hosts: Path | None = None
    transport: SshLibrary = "asyncssh"


class Tools(Frozen):
    """Where programs are on the nodes, and how benchmarks are started."""

    paths: dict[str, str] = {}
    """A program's name to its full path."""
    search: tuple[str, ...] = ()
    """Directories to search before the login PATH."""
    env: dict[str, str] = {}
    """Extra environment for the benchmarks."""
    prefix: tuple[str, ...] = ()
    """Words put before the GPU benchmarks, to run them in a container."""


class Roce(Frozen):
    """Quality of service that the design asks for. None leaves a setting unchecked and untouched."""

    trust: Literal["dscp", "pcp"] | None = None
    pfc: tuple[int, ...] | None = None
    """The priorities with flow control on."""
    tos: int | None = None


GpuDirect = Literal["data-direct", "dmabuf", "peermem"]


class Gpus(Frozen):
    count: int = 0
    """Compute GPUs in each node."""
    model: str | None = None
    """Text in the name of a compute GPU, which tells it from a display card."""
    gpudirect: tuple[GpuDirect, ...] = ()
    """The ways a NIC may reach GPU memory, best first. Empty where the platform has none."""
    acs: Literal["off", "data-direct", "any"] = "any"
    """The PCIe access-control rule between GPU and NIC."""


class Quantity(Frozen):
    value: float
    unit: Literal["%", "Gb/s", "GB/s", "us"]

    def __str__(self) -> str:
        return f"{self.value:g}%" if self.unit == "%" else f"{self.value:g} {self.unit}"


class LimitSpec(Frozen):
    """A limit as written. A share in % is of a reference that the check works out, such as line rate."""

    min: Quantity | None = None
    max: Quantity | None = None
    source: str
    """Where the figure comes from."""
    provisional: bool = False
    """No measurement on such hardware stands behind it."""


class Waiver(Frozen):
    """A known failure that is accepted for a time."""

    part: str
    """NODE, NODE:railN or NODE:gpuN."""
    check: str
    reason: str
    expires: date
    """The last day on which it holds."""


class Fabric(Frozen):
    name: str
    platform: str
    playbook: str
    """The platform's acceptance playbook: a shipped name or a path."""
    nodes: tuple[Node, ...]
    subnets: tuple[IPv4Network, ...] = ()
    """One per rail, in rail order."""
    shared_subnet: bool = False
    """Rails may share a subnet, and the nodes keep them apart with ARP settings and source routing."""
    speed_gbps: float = 0
    mtu: int = 9000
    roce: Roce = Roce()
    gpus: Gpus = Gpus()
    nccl_env: dict[str, str] = {}
    limits: dict[str, LimitSpec] = {}
    """By `CHECK`, or by `CHECK.METRIC` where a check has several."""
    ssh: Ssh = Ssh()
    tools: Tools = Tools()
    waivers: tuple[Waiver, ...] = ()

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return tuple(port for node in self.nodes for port in node.ports)

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @property
    def direct(self) -> bool:
        """Two nodes are cabled to each other; more share one switch per rail."""
        return len(self.nodes) == 2

    def node(self, name: str) -> Node:
        return self._by_name[name]

    def rail(self, index: int) -> tuple[Port, ...]:
        return tuple(node.ports[index] for node in self.nodes)

    def cable(self, port: Port) -> tuple[Port, ...]:
        """The node ports on this port's cable: both ends when cabled directly, otherwise this one alone."""
        return self.rail(port.rail) if self.direct else (port,)

    def limit(self, check: str, metric: str | None = None) -> LimitSpec | None:
        return self.limits.get(f"{check}.{metric}") or self.limits.get(check)
