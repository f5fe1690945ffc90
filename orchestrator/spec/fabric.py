"""The fabric as designed: an inventory laid over its platform, with nothing left to look up."""

from collections.abc import Collection
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from orchestrator.frozen import Frozen
from orchestrator.spec.kubernetes import Kubernetes
from orchestrator.spec.secrets import Secret
from orchestrator.spec.slurm import Slurm
from orchestrator.topology import wiring
from orchestrator.topology.ip import Subnet
from orchestrator.topology.model import Node, Port, Topology
from orchestrator.topology.wiring import Cable, Switching

Declinable = Literal[
    "ber",
    "burn-in",
    "dcgm",
    "drill",
    "kernel-log",
    "matrix",
    "schedule-columns",
    "serials",
    "storage",
    "storage-target",
    "switch-trust",
    "switches",
    "wiring",
]

DECLINABLE: dict[Declinable, str] = {
    "ber": "bit error rates",
    "dcgm": "the tests that DCGM is not there to run, or skips",
    "burn-in": "loading the GPUs in the soak",
    "drill": "failure drills",
    "kernel-log": "Xid errors in the kernel log",
    "matrix": "an approved version matrix",
    "schedule-columns": "unknown columns of the cable schedule",
    "serials": "cable serials",
    "storage": "the storage test",
    "storage-target": "a target rate for storage",
    "switch-trust": "whether a switch trusts DSCP, where it leaves that to its default",
    "switches": "switches that cannot be read",
    "wiring": "where cables lead",
}


SshLibrary = Literal["asyncssh", "openssh", "fabric"]


class Ssh(Frozen):
    """How to log in. Whatever is left out comes from the user's ssh config."""

    config: Path | None = None
    key: Path | None = None
    known_hosts: Path | None = None
    transport: SshLibrary = "asyncssh"


SwitchOs = Literal["cumulus", "eos", "sonic"]


class SwitchLogin(Frozen):
    """How Ethernet switches are reached."""

    os: SwitchOs
    ssh: Ssh = Ssh()
    user: str | None = None
    port: int | None = None
    hosts: dict[str, str] = {}
    """By name, for those that SSH does not find by it."""

    def host(self, name: str) -> Node:
        return Node(name=name, host=self.hosts.get(name, name), user=self.user, ssh_port=self.port)


Runtime = Literal["docker", "podman", "apptainer", "pyxis"]


class Tools(Frozen):
    """Where programs are on the nodes, and how benchmarks are started."""

    paths: dict[str, str] = {}
    """A program's name to its full path."""
    search: tuple[str, ...] = ()
    """Directories to search before the login PATH."""
    env: dict[str, str] = {}
    """Extra environment for the benchmarks."""
    prefix: tuple[str, ...] = ()
    """Words put before the GPU benchmarks."""
    image: str | None = None
    """A container image that has benchmarks."""
    runtime: Runtime = "docker"


class Roce(Frozen):
    """Quality of service that the design asks for. None leaves a setting unchecked and untouched."""

    trust: Literal["dscp", "pcp"] | None = None
    pfc: tuple[int, ...] | None = None
    """The priorities with flow control on."""
    tos: int | None = None


class Infiniband(Frozen):
    """What the design asks of an InfiniBand port."""

    width: int = 4
    pkey: int = 0x7FFF
    """The partition, without its membership bit."""
    rdma_mtu: int = 4096
    service_level: int = 0


GpuDirect = Literal["data-direct", "dmabuf", "peermem"]


class PcieLink(Frozen):
    generation: int
    width: int

    def __str__(self) -> str:
        return f"Gen{self.generation} x{self.width}"


class Gpus(Frozen):
    count: int = 0
    """Compute GPUs in each node."""
    model: str | None = None
    """Text in the name of a compute GPU, which tells it from a display card."""
    gpudirect: tuple[GpuDirect, ...] = ()
    """The ways a NIC may reach GPU memory, best first. Empty where the platform has none."""
    acs: Literal["off", "data-direct", "any"] = "any"
    """The PCIe access-control rule between GPU and NIC."""
    pcie: PcieLink | None = None
    """The least that every link between a GPU and its CPU should be."""
    nvlinks: int = 0
    """Of each GPU."""
    nvlink_gbytes_s: float = 0
    """Of one link, one way, as nvidia-smi gives it."""
    nvlink_nodes: int = 1
    """How many nodes share a whole NVLink domain."""


class Quantity(Frozen):
    value: float
    unit: Literal["%", "Gb/s", "GB/s", "us"]

    def __str__(self) -> str:
        return f"{self.value:g}%" if self.unit == "%" else f"{self.value:g} {self.unit}"


Collective = Literal["all_reduce", "all_gather", "broadcast", "sendrecv", "alltoall"]
Algorithm = Literal["ring", "sharp"]
Medium = Literal["node", "nvlink", "rails"]
"""What a collective runs over."""
"""With `sharp`, NVLink or InfiniBand switches do the sums of an all-reduce."""


class Scale(Frozen):
    """The shape of a job, as far as what healthy hardware gives depends on it."""

    collective: str
    nodes: int
    rails: int
    gpus_per_node: int | None = None
    """None where the job has all of each node's GPUs."""
    algorithm: Algorithm | None = None


class LimitCase(Frozen):
    """What takes the place of a limit's figures for some jobs."""

    collective: str | None = None
    from_nodes: int = 1
    from_rails: int = 0
    gpus_per_node: int | None = None
    algorithm: Algorithm | None = None
    min: Quantity | None = None
    healthy: Quantity | None = None
    source: str | None = None
    provisional: bool = False
    """Nothing is known of such jobs."""

    def covers(self, scale: Scale) -> bool:
        alike = self.gpus_per_node == scale.gpus_per_node and self.algorithm in (None, scale.algorithm)
        large = scale.nodes >= self.from_nodes and scale.rails >= self.from_rails
        return alike and large and self.collective in (None, scale.collective)


class LimitSpec(Frozen):
    """A limit as written. A share in % is of a reference that the check works out, such as line rate."""

    min: Quantity | None = None
    max: Quantity | None = None
    source: str
    """Where the figure comes from."""
    provisional: bool = False
    """No measurement on such hardware stands behind it."""
    healthy: Quantity | None = None
    """The worst figure that healthy hardware is known to give."""
    cases: tuple[LimitCase, ...] = ()
    """Later ones win."""

    def at(self, scale: Scale) -> "LimitSpec":
        """The figures for one job. Those of whole nodes are only a guess for a job on some of each node's GPUs."""
        cases = [case for case in self.cases if case.covers(scale)]
        own = {key: value for case in cases for key in ("min", "healthy", "source") if (value := getattr(case, key))}
        unknown = scale.gpus_per_node and (self.healthy or self.cases) and not cases
        if unknown or any(case.provisional for case in cases):
            own |= {"healthy": None, "provisional": True}
        return self.model_copy(update=own)


class Figure(Frozen):
    value: float
    unit: str | None
    """None for a number of events."""

    def __str__(self) -> str:
        return f"{self.value:g}{'' if self.unit in (None, '%') else ' '}{self.unit or ''}"


class Waiver(Frozen):
    """A known failure that is accepted for a time."""

    part: str
    """NODE, NODE:railN (with all its planes), NODE:railN.P, NODE:gpuN, SWITCH or LEAF:uplinks."""
    check: str
    cause: str | None = None
    """Without one, it covers the first that the check finds on the part."""
    down_to: Figure | None = None
    """The worst figure that it covers. Without one, a loss of about half."""
    reason: str
    expires: date
    """The last day on which it holds."""


class NodePlatform(Frozen):
    """What a node with a platform of its own has in place of the fabric's."""

    platform: str
    bases: tuple[str, ...]
    gpus: Gpus
    nic_pcie: PcieLink | None
    limits: dict[str, LimitSpec]


class Omitted(Frozen):
    """A node that is not contacted. It keeps its address, its switch ports and its place in every group."""

    node: Node
    position: int
    """Among all of the inventory's nodes."""
    absent: bool = True
    """Otherwise it is there, and this run was for other nodes."""


class Fabric(Frozen):
    name: str
    platform: str
    bases: tuple[str, ...] = ()
    """The platforms that it inherits from, nearest first."""
    playbook: str
    """The platform's acceptance playbook: a shipped name or a path."""
    nodes: tuple[Node, ...]
    """Those that are tested."""
    omitted: tuple[Omitted, ...] = ()
    selected: tuple[str, ...] = ()
    """The nodes that `--nodes` names, if any. The other `nodes` are then only their partners."""
    platforms: dict[str, NodePlatform] = {}
    """Those that nodes have of their own, by name."""
    subnets: tuple[Subnet | None, ...] = ()
    """One for each port of a node. None on InfiniBand without IPoIB. Where routed, it holds all the small ones."""
    vrfs: tuple[str | None, ...] = ()
    vlans: tuple[int | None, ...] = ()
    """Like `subnets`, or empty where no port has one."""
    routed: Literal["leaf", "link"] | None = None
    """What has a subnet of its own, where the rails are routed."""
    infiniband: Infiniband | None = None
    """None on Ethernet."""
    planes: int = 1
    """How many ports each rail is split into. They run together, and their sum is the rail's rate."""
    halves: bool = False
    """The planes are PCIe functions of one port: they share its cable and switch, and each reports its whole speed."""
    cages: tuple[str, ...] = ()
    """The labels of a rail NIC's cages, by PCI function. Empty once the ports have been given theirs on the nodes."""
    switching: Switching | None = None
    switch_login: SwitchLogin | None = None
    """None where the switches are not logged in to."""
    cables: tuple[Cable, ...] = ()
    """Those of a ring or mesh. Each has subnets of its own, and `subnets` is then only the first node's."""
    nodes_per_unit: int = 4
    nodes_per_rack: int | None = None
    shared_subnet: bool = False
    """Rails may share a subnet, and the nodes keep them apart with ARP settings and source routing."""
    speed_gbps: float = 0
    """Of a whole rail."""
    nic_pcie: PcieLink | None = None
    """The least that the link of a rail's NIC, or of each half of it, should be."""
    mtu: int = 9000
    roce: Roce = Roce()
    gpus: Gpus = Gpus()
    nccl_env: dict[str, str] = {}
    limits: dict[str, LimitSpec] = {}
    """By `CHECK`, or by `CHECK.METRIC` where a check has several."""
    settings: dict[str, dict[str, Any]] = {}
    """By check, what its steps use where their own `with` is silent."""
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    ssh: Ssh = Ssh()
    tools: Tools = Tools()
    waivers: tuple[Waiver, ...] = ()
    declined: tuple[Declinable, ...] = ()
    """What a run may pass without."""
    secrets: SkipJsonSchema[dict[str, Secret]] = Field({}, exclude=True)
    """By the mark that stands for each in `tools`, `nccl_env` and `slurm`. They are never stored."""

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return tuple(port for node in self.nodes for port in node.ports)

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def topology(self) -> Topology:
        if self.omitted:
            return self.as_designed.topology.only(self._by_name)
        nodes, design = self.nodes, self.switching
        leaf_groups = wiring.groups(nodes, "leaf", design.nodes_per_leaf if design else len(nodes))
        if design and design.wiring:
            links, leaves = wiring.as_stated(nodes, design, self.subnets, halves=self.halves)
        elif design:
            links, leaves = wiring.fat_tree(leaf_groups, design, self.subnets, halves=self.halves)
        elif self.cables:
            links, leaves = wiring.node_to_node(nodes, self.cables, halves=self.halves)
        elif len(nodes) == 2:
            links, leaves = wiring.back_to_back(nodes[0], nodes[1], self.subnets, halves=self.halves)
        else:
            links, leaves = wiring.switch_per_rail(nodes, self.subnets, halves=self.halves)
        return Topology(
            nodes,
            links,
            leaves,
            racks=wiring.groups(nodes, "rack", self.nodes_per_rack),
            units=wiring.groups(nodes, "unit", self.nodes_per_unit),
            nvlink_domains=wiring.groups(nodes, "nvlink_domain", self.gpus.nvlink_nodes),
            leaf_groups=leaf_groups,
        )

    @property
    def as_designed(self) -> "Fabric":
        """With the omitted nodes back in their places."""
        return self._restored if self.omitted else self

    @cached_property
    def _restored(self) -> "Fabric":
        nodes = list(self.nodes)
        for each in self.omitted:
            nodes.insert(each.position, each.node)
        return self.having(nodes=tuple(nodes), omitted=())

    @property
    def pending(self) -> Slurm | Kubernetes | None:
        """Whichever has yet to be asked for the nodes. Until then they are stand-ins."""
        scheduler = self.slurm or self.kubernetes
        return scheduler if scheduler and scheduler.stand_ins else None

    @property
    def absent(self) -> tuple[str, ...]:
        return tuple(each.node.name for each in self.omitted if each.absent)

    def keeping(self, names: Collection[str], absent: Collection[str] | None = None) -> "Fabric":
        """With all other nodes omitted. Unless told otherwise, those that were absent stay so."""
        nodes, absent = self.as_designed.nodes, set(self.absent if absent is None else absent)
        omitted = (
            Omitted(node=node, position=position, absent=node.name in absent)
            for position, node in enumerate(nodes)
            if node.name not in names
        )
        return self.having(nodes=tuple(node for node in nodes if node.name in names), omitted=tuple(omitted))

    def selecting(self, chosen: Collection[str], partners: Collection[str]) -> "Fabric":
        kept = self.keeping({*chosen, *partners})
        return kept.having(selected=tuple(node.name for node in kept.nodes if node.name in chosen))

    @property
    def unselected(self) -> "Fabric":
        """With every node that is not absent."""
        return self.keeping({node.name for node in self.as_designed.nodes} - set(self.absent)).having(selected=())

    @cached_property
    def partners(self) -> tuple[str, ...]:
        """The nodes that are measured only for the sake of the selected ones, and are never changed."""
        return tuple(node.name for node in self.nodes if self.selected and node.name not in self.selected)

    @property
    def rails(self) -> int:
        return len(self.subnets) // self.planes

    @property
    def addressed(self) -> bool:
        """Whether the rails carry IP. Either every port has a subnet, or none has."""
        return any(self.subnets)

    @cached_property
    def ip_version(self) -> int:
        """All rails have the same."""
        return next((subnet.version for subnet in self.subnets if subnet), 4)

    def vrf(self, port: Port) -> str | None:
        return self.vrfs[port.index] if port.index < len(self.vrfs) else None

    def vlan(self, port: Port) -> int | None:
        return self.vlans[port.index] if port.index < len(self.vlans) else None

    @cached_property
    def tcp_on_rails(self) -> bool:
        """Whether benchmarks can set up over the rails. Otherwise they do over the management network.

        Only root can start a program in a VRF. perftest before 23.07 and most builds of Open MPI connect only by IPv4.
        """
        return self.addressed and self.ip_version == 4 and not self.vrfs

    @property
    def service_level(self) -> int:
        """On RoCE it becomes the priority in the VLAN tag, which is all that a port that trusts PCP goes by."""
        if self.infiniband:
            return self.infiniband.service_level
        return min(self.roce.pfc) if self.vlans and self.roce.trust == "pcp" and self.roce.pfc else 0

    @property
    def port_gbps(self) -> float:
        """A port's share of its rail's line rate."""
        return self.speed_gbps / self.planes

    @property
    def cables_share_pcie(self) -> bool:
        """In a ring of nodes with halves, the same PCIe links feed every cage, and fill only one at a time."""
        return self.halves and self.rails > 1 and self.topology.meshed

    @property
    def link_gbps(self) -> float:
        """The speed at which a port should train."""
        return self.speed_gbps if self.halves else self.port_gbps

    @cached_property
    def _by_platform(self) -> "dict[str | None, Fabric]":
        return {name: self.having(**dict(own), platforms={}) for name, own in self.platforms.items()}

    def design_of(self, node: str) -> "Fabric":
        """The fabric with the GPUs, PCIe links and limits of this node's platform."""
        return self._by_platform.get(self.node(node).platform, self) if self.platforms else self

    def node(self, name: str) -> Node:
        return self._by_name[name]

    def host(self, name: str) -> Node:
        """A node, or Slurm's login host."""
        login = self.slurm.login if self.slurm else None
        return login if login and login.name == name and name not in self._by_name else self.node(name)

    @property
    def switch_hosts(self) -> tuple[Node, ...]:
        return tuple(map(self.switch_login.host, self.topology.switches)) if self.switch_login else ()

    def siblings(self, port: Port) -> tuple[Port, ...]:
        """All the planes of this port's rail on its node."""
        return self.node(port.node).ports[port.rail * self.planes : (port.rail + 1) * self.planes]

    def limit(self, check: str, metric: str | None = None) -> LimitSpec | None:
        return self.limits.get(f"{check}.{metric}") or self.limits.get(check)
