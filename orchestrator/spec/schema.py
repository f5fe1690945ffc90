"""The files as they are written. A key that a file leaves out is absent from its `model_fields_set`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, SkipValidation

from orchestrator.frozen import Frozen
from orchestrator.spec import values as v
from orchestrator.spec.document import FORMAT
from orchestrator.spec.fabric import Algorithm, Collective, Declinable, GpuDirect, Runtime, SshLibrary, SwitchOs
from orchestrator.spec.kubernetes import check_namespace, check_selector
from orchestrator.spec.names import MAX_NODES, expand_nodes
from orchestrator.spec.notify import NotifyKey
from orchestrator.spec.problems import BadValue, quoted
from orchestrator.spec.slurm import THIS_MACHINE, Slurm
from orchestrator.topology.model import Node


def short_for(key: str, full: Any, short: Any = str) -> BeforeValidator:
    """Let a lone value stand for a mapping with that one key."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=short | full
    )


def one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(v.listed, json_schema_input_type=item | list[item])


def or_none(kind: Any) -> BeforeValidator:
    return BeforeValidator(v.unset_by_none, json_schema_input_type=kind | Literal["none"])


def requiring(*keys: str) -> ConfigDict:
    """The loader asks for these keys itself, so that a mapping which lacks one is still checked for the rest."""
    return ConfigDict(json_schema_extra={"required": list(keys)})


MAX_SWITCH_PORTS = 4096
MAX_LINKS = 1024

Priority = Annotated[int, Field(ge=0, le=7)]
NodeCount = Annotated[int, Field(ge=1, le=MAX_NODES)]
SwitchPorts = Annotated[int, Field(ge=1, le=MAX_SWITCH_PORTS)]


class RailEntry(Frozen):
    """One rail. What it leaves out comes from the platform's rail in the same position."""

    device: v.Devices = Field(
        (), description="mlx5_0, or mlx5_0:2 for its second port; one for each plane. Default: found on each node."
    )
    subnet: Annotated[tuple[v.Subnet, ...], one_or_more(str)] = Field(
        (), description="The rail's subnet, such as 192.168.100.0/24 or fd02::/64. Planes divide it, or list one each."
    )
    vrf: Annotated[tuple[v.Vrf, ...], one_or_more(str)] = Field(
        (), description="The VRF that its interface is in. Planes share it, or list one each."
    )
    vlan: Annotated[tuple[v.Vlan, ...], one_or_more(int)] = Field(
        (), description="The VLAN with which nodes tag its traffic. Planes share it, or list one each."
    )
    label: v.Prose | None = Field(None, description="What is printed beside the cage, such as QSFP0.")


class LinkEntry(Frozen):
    """One cable between two nodes."""

    ends: tuple[str, ...] = Field(description="Its two cages, like [spark-a:rail0, spark-b:rail1]. railN is cage N.")
    subnet: Annotated[tuple[v.Subnet, ...], one_or_more(str)] = Field(
        (), description="Its subnet. Planes divide it, or list one each. Default: a piece of `subnet`."
    )


def _just_ends(value: object) -> object:
    if isinstance(value, str):
        raise BadValue(f"{quoted(value)} is not a pair of cages", "Write a link like [spark-a:rail0, spark-b:rail1]")
    return {"ends": value} if isinstance(value, list) else value


class RoceEntry(Frozen):
    """Quality of service. `none` leaves a setting unchecked and untouched."""

    trust: Annotated[Literal["dscp", "pcp"] | None, BeforeValidator(v.lower), or_none(Literal["dscp", "pcp"])] = Field(
        None, description="The header field from which the NIC takes a packet's priority."
    )
    pfc: Annotated[tuple[Priority, ...] | None, BeforeValidator(v.listed), or_none(Priority | list[Priority])] = Field(
        None, description="The priorities with flow control on; [] requires it to be off."
    )
    tos: Annotated[Annotated[int, Field(ge=0, le=255)] | None, or_none(int)] = Field(
        None, description="The type-of-service byte of RoCE traffic."
    )


class InfinibandEntry(Frozen):
    width: v.LinkWidth = Field(4, description="The lanes on which a port should train, such as 4 or 4x.")
    pkey: v.Pkey = Field(0x7FFF, description="The partition of which every port is a full member. Default: 0x7fff.")
    rdma_mtu: v.RdmaMtu = Field(4096, description="The MTU that the subnet manager should give every port.")
    service_level: int = Field(
        0, ge=0, le=15, description="The service level that perftest and NCCL send at. Default: 0."
    )


class SshEntry(Frozen):
    """How to log in. What is left out comes from the ssh config. Paths are relative to the inventory."""

    user: v.User | None = Field(None, description="The user, where a node names none.")
    port: v.TcpPort | None = Field(None, description="The port, where a node names none.")
    config: v.Verbatim | None = Field(None, description="An ssh config file to use instead of the user's own.")
    key: v.Verbatim | None = Field(None, description="A private key file.")
    known_hosts: v.Verbatim | None = Field(None, description="A known_hosts file; it need not exist yet.")
    transport: Annotated[SshLibrary | None, BeforeValidator(v.lower)] = Field(
        None, description="openssh runs your own ssh; fabric reads Fabric's settings."
    )


class SwitchesEntry(Frozen):
    """Rail-optimised leaves under spines. Nodes that state no leaf fill them in the inventory's order."""

    nodes_per_leaf: NodeCount | None = Field(None, description="The nodes on one leaf. Default: all of them.")
    rails_per_leaf: int = Field(1, ge=1, description="How many of a node's rails go to the same leaf.")
    uplinks: int = Field(0, ge=0, le=MAX_SWITCH_PORTS, description="The links from each leaf to the spines.")
    uplink_speed: v.SpeedGbps | None = Field(None, description="Of one uplink. Default: that of a node's port.")
    spines: int = Field(0, ge=0, le=MAX_SWITCH_PORTS, description="The spines in each plane.")
    oversubscription: v.Ratio = Field(
        1, description="The most downlink over uplink that is accepted: 2:1, 2 or non-blocking."
    )
    leaf_ports: SwitchPorts | None = Field(None, description="The links that a leaf can take, breakouts counted.")
    spine_ports: SwitchPorts | None = Field(None, description="The links that a spine can take, breakouts counted.")
    leaf_names: v.SwitchNames = Field(
        (), description="As the leaves call themselves: by plane, then group of nodes, then rail. Ranges work."
    )
    spine_names: v.SwitchNames = Field((), description="As the spines call themselves, plane by plane. Ranges work.")
    wiring: dict[str, dict[str, Annotated[tuple[str, ...], one_or_more(str)]]] = Field(
        {}, description="In place of the counts and names: by switch and port, the node's rail or the switch above."
    )
    os: Annotated[SwitchOs | None, BeforeValidator(v.lower)] = Field(
        None, description="What Ethernet switches run. With it, they are logged in to and read."
    )
    ssh: SshEntry = Field(
        SshEntry(), description="How to log in to them. Default: the nodes' `ssh`, but for user and port."
    )
    hosts: dict[str, str] = Field(
        {}, description="A switch's name to its address, where SSH cannot find it by name. Ranges work."
    )


Options = Annotated[tuple[v.Verbatim, ...], BeforeValidator(v.listed, json_schema_input_type=str | list[str])]


class SlurmEntry(Frozen):
    """Test only the nodes that Slurm has idle, inside an allocation."""

    partition: v.Name | None = Field(None, description="The partition. Without `nodes`, all of its nodes are taken.")
    login: v.Verbatim | None = Field(
        None,
        description="The [USER@]HOST on which Slurm is asked; localhost needs no SSH. Default: the first of `nodes` "
        "that answers, or else localhost.",
    )
    count: int | None = Field(None, ge=1, le=MAX_NODES, description="How many nodes the partition should have.")
    account: v.Name | None = Field(None, description="The account to charge.")
    qos: v.Name | None = Field(None, description="The quality of service to ask for.")
    reservation: v.Name | None = Field(None, description="The reservation that holds the nodes.")
    time_limit: v.DurationS | None = Field(
        None, description="Of the allocation, such as `2 h`. Default: three times the plan's estimate, and a margin."
    )
    mpi: v.Name = Field("pmix", description="srun's --mpi: one of those that `srun --mpi=list` shows.")
    salloc: Options = Field((), description="More options for salloc, such as --constraint=h100.")
    srun: Options = Field((), description="More options for srun, such as --container-image=IMAGE.")

    def read(self, user: str | None, ssh_port: int | None, *, listed: bool, stand_ins: bool) -> Slurm:
        """`user` and `ssh_port` are the inventory's. `listed` says that it has `nodes`. Raises `BadValue`."""
        if not (listed or self.partition):
            raise BadValue("`slurm` has no nodes to take", "Give it a `partition`, or list `nodes: gpu[001-032]`")
        if listed and self.count:
            raise BadValue("`count` is for nodes that come from a partition", "Remove it, or remove `nodes`")
        for option in (*self.salloc, *self.srun):
            if not option.startswith("-") or (option.startswith("--") and " " in option.partition("=")[0]):
                raise BadValue(
                    "an item of `salloc` or `srun` is not one option", "List each on its own, like --constraint=h100"
                )
        login = None
        if written := self.login or (None if listed else THIS_MACHINE):
            (own_user, name), *others = expand_nodes(written, MAX_NODES)
            if others:
                raise BadValue(f"{quoted(written)} is more than one login host", "Name one of them")
            login = Node(name=name, host=name, user=own_user or user, ssh_port=ssh_port)
        same = self.model_dump(exclude={"login", "time_limit"})
        return Slurm(**same, login=login, time_limit_s=self.time_limit, stand_ins=stand_ins)


class KubernetesEntry(Frozen):
    """Test the nodes from one pod on each, through kubectl."""

    model_config = requiring("namespace", "image")

    namespace: Annotated[str, v.from_text(check_namespace)] | None = Field(None, description="Where the pods go.")
    image: v.Verbatim | None = Field(None, description="The pods' image, which has the tools.")
    selector: Annotated[str, v.from_text(check_selector)] | None = Field(
        None, description="The nodes' labels, as for kubectl. Without `nodes`, all that match are taken."
    )
    count: NodeCount | None = Field(None, description="How many nodes the selector should match.")
    context: v.Verbatim | None = Field(None, description="kubectl's context. Default: the current one.")
    pod: v.Verbatim | None = Field(None, description="The path of a Pod's manifest, with what is to differ.")
    start_timeout: v.DurationS = Field(600, description="How long a pod may take to pull and start. Default: 10 min.")


MAX_RAILS = 64
MAX_STEPS = 1000
STEP_KEYS = ("number", "check")
WAIVER_KEYS = ("part", "check", "reason", "expires")

Planes = Annotated[int, Field(ge=1, le=8)]
StepNumber = Annotated[int, Field(ge=0, le=9999)]


class File(Frozen):
    format: int = Field(FORMAT, ge=FORMAT, le=FORMAT, description="The version of the file format.")


class GpusEntry(Frozen):
    count: int = Field(0, ge=0, le=64, description="Compute GPUs in each node.")
    model: Annotated[v.Prose | None, or_none(str)] = Field(
        None, description="Text in the name of a compute GPU, which tells it from a display card."
    )
    gpudirect: Annotated[tuple[Annotated[GpuDirect, BeforeValidator(v.lower)], ...], one_or_more(GpuDirect)] = Field(
        (), description="The ways a NIC may reach GPU memory, best first; [] where there is none."
    )
    acs: Annotated[Literal["off", "data-direct", "any"], BeforeValidator(v.lower)] = Field(
        "any", description="The PCIe access-control rule between GPU and NIC."
    )
    pcie: Annotated[v.Pcie | None, or_none(str)] = Field(
        None, description="The least that every link between a GPU and its CPU should be, such as Gen5 x16."
    )
    nvlinks: int = Field(0, ge=0, le=128, description="The NVLinks of each GPU.")
    nvlink_speed: v.RateGbytesS | None = Field(None, description="Of one NVLink, one way, such as 50 GB/s.")
    nvlink_nodes: NodeCount = Field(1, description="How many nodes share a whole NVLink domain.")


class NcclEntry(Frozen):
    env: v.Environment = Field({}, description="Environment variables for the NCCL tests.")


class ToolsEntry(Frozen):
    paths: dict[v.Name, v.ProgramPath] = Field({}, description="A program's name to its full path on the nodes.")
    search: Annotated[tuple[v.SearchDirectory, ...], one_or_more(str)] = Field(
        (), description="Directories to search before the login PATH."
    )
    env: v.Environment = Field({}, description="Environment variables for the benchmarks.")
    prefix: v.Command = Field((), description="Words put before the GPU benchmarks, such as a site's launcher.")
    image: v.Image | None = Field(None, description="A container image with the benchmarks: its name, or its file.")
    runtime: Annotated[Runtime, BeforeValidator(v.lower)] = Field("docker", description="What runs the image.")


class LimitCaseEntry(Frozen):
    collective: Collective | None = Field(None, description="It holds for this collective. Default: for any.")
    from_nodes: NodeCount = Field(1, description="It holds for jobs of this many nodes or more.")
    from_rails: int = Field(0, ge=0, le=64, description="It holds for nodes with this many rails or more.")
    gpus_per_node: int | None = Field(None, ge=1, le=64, description="It holds for jobs on only so many of the GPUs.")
    algorithm: Algorithm | None = Field(None, description="It holds for this algorithm. Default: for any.")
    min: str | None = Field(None, description="The floor for such jobs.")
    healthy: str | None = Field(None, description="The lowest figure that healthy hardware gives in such jobs.")
    source: v.Prose | None = Field(None, description="Where these figures come from.")
    provisional: bool = Field(False, description="No measurement of such jobs stands behind the floor.")


class LimitEntry(Frozen):
    min: str | None = Field(None, description="The floor: a share such as 90%, or a quantity with its unit.")
    max: str | None = Field(None, description="The ceiling: a quantity with its unit.")
    healthy: str | None = Field(None, description="The worst figure that healthy hardware is known to give.")
    cases: tuple[LimitCaseEntry, ...] = Field((), description="Other figures for some NCCL jobs. Later ones win.")
    source: v.Prose | None = Field(None, description="Where the figure comes from. Default: this file's name.")
    provisional: bool = Field(False, description="No measurement on such hardware stands behind the figure.")


def _so_many_rails(value: object) -> object:
    if not (isinstance(value, str) and value.isdecimal()):
        return value
    if len(value) > 2 or int(value) > MAX_RAILS:
        raise BadValue(f"there are more than {MAX_RAILS} rails", "Correct their number")
    return [{}] * int(value)


class DesignFile(File):
    """The keys that inventories and platforms share."""

    rails: Annotated[
        tuple[Annotated[RailEntry, short_for("device", RailEntry)], ...],
        BeforeValidator(_so_many_rails, json_schema_input_type=int | list[str | RailEntry]),
    ] = Field((), max_length=MAX_RAILS, description="rail0, rail1 and so on, or just their number; [] for none.")
    cages: Annotated[tuple[v.Prose, ...], one_or_more(str)] = Field(
        (), description="What is printed beside each cage of a rail's NIC, in the order of its PCI functions."
    )
    speed: v.SpeedGbps | None = Field(None, description="The line rate of every rail, such as 400 Gb/s.")
    nic_pcie: Annotated[v.Pcie | None, or_none(str)] = Field(
        None, description="The least that the PCIe link of a rail's NIC, or of each half, should be, such as Gen5 x16."
    )
    link_layer: Annotated[Literal["ethernet", "roce", "infiniband"] | None, BeforeValidator(v.lower)] = Field(
        None, description="ethernet (or roce) or infiniband. On InfiniBand, subnets are optional and mean IPoIB."
    )
    infiniband: InfinibandEntry = Field(InfinibandEntry(), description="What an InfiniBand port should show.")
    planes: Planes = Field(1, description="How many ports each rail is split into.")
    halves: bool = Field(False, description="The planes are PCIe functions of one port, and share its cable.")
    split_devices: dict[Planes, v.Devices] = Field(
        {}, description="For a number of planes, the devices that the rails then have: by rail, then by plane."
    )
    subnet: v.Subnet | None = Field(
        None, description="One IPv4 or IPv6 subnet, divided among the rails that name none."
    )
    routed: Annotated[Literal["leaf", "link"] | None, BeforeValidator(v.lower), or_none(Literal["leaf", "link"])] = (
        Field(None, description="What has a subnet of its own, within its rail's, where the rails are routed.")
    )
    nodes_per_unit: NodeCount = Field(4, description="The nodes in a scalable unit.")
    nodes_per_rack: NodeCount | None = Field(None, description="The nodes in a rack.")
    mtu: int = Field(9000, ge=576, le=65520, description="The MTU of every rail's interface.")
    shared_subnet: bool = Field(False, description="Whether rails may be in one and the same subnet.")
    roce: Annotated[RoceEntry | None, or_none(RoceEntry)] = Field(RoceEntry(), description="Quality of service.")
    gpus: Annotated[GpusEntry, short_for("count", GpusEntry, int)] = Field(
        GpusEntry(), description="The GPUs of each node, or just their number."
    )
    nccl: NcclEntry = Field(NcclEntry(), description="Settings for NCCL.")
    tools: ToolsEntry = Field(ToolsEntry(), description="Where programs are, and how benchmarks are started.")
    # Which keys an entry may have depends on its check, so the entries are validated against the catalog.
    limits: dict[str, SkipValidation[LimitEntry | dict[str, LimitEntry | tuple[LimitCaseEntry, ...] | str | bool]]] = (
        Field({}, description="By check: one limit, a limit for each of its metrics, or both.")
    )
    settings: dict[str, dict[str, Any]] = Field(
        {}, description="By check: the settings that its steps use where their own `with` is silent."
    )


class PlatformFile(DesignFile):
    """A kind of hardware: its rails, GPUs and limits."""

    description: v.Prose | None = Field(None, description="What hardware this is.")
    base: v.Verbatim | None = Field(None, description="The platform to inherit from: a shipped name or a path.")
    playbook: v.Verbatim | None = Field(None, description="The acceptance playbook: a shipped name or a path.")
    switched_playbook: v.Verbatim | None = Field(
        None,
        description="The one for nodes on switches, where that differs. A file's own `playbook` cancels its base's.",
    )


class NodeEntry(Frozen):
    name: str = Field(description="The node's name, or a host range; USER@NAME also gives the user.")
    host: str | None = Field(None, description="Where SSH connects, or a range as long as name's. Default: the name.")
    user: v.User | None = Field(None, description="The SSH user.")
    port: v.TcpPort | None = Field(None, description="The SSH port.")
    local: bool = Field(False, description="railcheck runs on this node, with no SSH. With `host`, only on that one.")
    devices: v.Devices | None = Field(None, description="This node's RDMA devices: by rail, then by plane.")
    rack: v.Name | None = Field(
        None, description="Its rack. Where NVLink joins nodes, it begins a domain, unit and leaf."
    )
    unit: v.Name | None = Field(None, description="Its scalable unit.")
    leaf: v.Name | None = Field(None, description="Its leaf. Nodes with the same one share all their leaves.")
    nvlink_domain: v.Name | None = Field(None, description="Its NVLink domain, where that is not its rack.")
    absent: bool = Field(
        False, description="It is out of the fabric for now: it keeps its place, and is not contacted."
    )
    platform: v.Verbatim | None = Field(None, description="Its own platform, whose rails are like the fabric's.")


class WaiverEntry(Frozen):
    model_config = requiring(*WAIVER_KEYS)

    part: str | None = Field(
        None, description="NODE, NODE:railN, NODE:railN.P, NODE:gpuN, SWITCH, LEAF:uplinks or LEAF:uplinkN."
    )
    check: v.Keyword | None = Field(None, description="The check whose failure on that part is accepted.")
    cause: v.Keyword | None = Field(None, description="The cause that is accepted, such as wrong-link-speed.")
    down_to: v.Verbatim | None = Field(
        None, description="The worst figure that is accepted: 200 Gb/s, 70%, or a number of events. Default: half."
    )
    reason: v.Prose | None = Field(None, description="Why it is accepted.")
    expires: v.Date | None = Field(None, description="The last day on which the waiver holds, such as 2027-02-01.")


class InventoryFile(DesignFile):
    """The nodes of one fabric, and where it differs from its platform."""

    model_config = ConfigDict(
        json_schema_extra={"anyOf": [{"required": [key]} for key in ("nodes", "slurm", "kubernetes")]}
    )

    name: v.Name | None = Field(None, description="The fabric's name. Default: the file's name without its ending.")
    platform: v.Verbatim = Field("generic", description="A shipped platform, or the path of a platform file.")
    ssh: SshEntry = Field(SshEntry(), description="How to log in.")
    nodes: Annotated[tuple[Annotated[NodeEntry, short_for("name", NodeEntry)], ...], one_or_more(str | NodeEntry)] = (
        Field((), max_length=MAX_NODES, description="The nodes, in the order in which they get addresses.")
    )
    switches: SwitchesEntry | None = Field(None, description="The leaves and spines. Default: one switch a rail.")
    topology: Annotated[Literal["ring", "mesh"] | None, BeforeValidator(v.lower)] = Field(
        None, description="No switch: `ring` joins cage 0 to the next node's cage 1, and `mesh` every two nodes."
    )
    links: tuple[Annotated[LinkEntry, BeforeValidator(_just_ends, list[str] | LinkEntry)], ...] = Field(
        (), max_length=MAX_LINKS, description="No switch: the cables between the nodes, in place of `topology`."
    )
    topology_conf: v.Verbatim | None = Field(
        None, description="The path of Slurm's topology.conf, which gives nodes their leaves or NVLink domains."
    )
    slurm: Annotated[SlurmEntry | None, short_for("partition", SlurmEntry)] = Field(
        None, description="Take the nodes from Slurm. With a partition, `nodes` is optional."
    )
    kubernetes: KubernetesEntry | None = Field(
        None, description="Reach the nodes through pods. With a selector, `nodes` is optional."
    )
    notify: NotifyKey = Field(None, description="Who is told when an unattended run's verdict or faults change.")
    waivers: tuple[WaiverEntry, ...] = Field((), description="Known failures that are accepted until a date.")
    decline: Annotated[tuple[Annotated[Declinable, BeforeValidator(v.lower)], ...], one_or_more(Declinable)] = Field(
        (), description="What a run may pass without. Whatever of it can be measured still is."
    )


class StepEntry(Frozen):
    model_config = requiring(*STEP_KEYS)

    number: StepNumber | None = Field(None, description="The step's number. Steps run in order of number.")
    title: v.Prose | None = Field(None, description="What the step shows. Default: the check's name.")
    check: v.Keyword | None = Field(None, description="The check to run.")
    needs: Annotated[tuple[StepNumber, ...], one_or_more(StepNumber)] = Field(
        (), description="Earlier steps that have to pass first."
    )
    layer: int | None = Field(
        None, ge=1, le=8, description="Which of the eight layers of a hand-over it belongs to, for the report."
    )
    optional: bool | None = Field(
        None, description="Leave the step out where the design has nothing for it, or it would repeat the one before."
    )
    settings: dict[str, Any] = Field({}, alias="with", description="The check's settings.")


class PlaybookFile(File):
    """Numbered steps, each of which runs one check."""

    model_config = requiring("steps")

    name: v.Prose | None = Field(None, description="The playbook's name. Default: the file's name without its ending.")
    description: v.Prose | None = Field(None, description="What the playbook is for.")
    unattended: bool | None = Field(None, description="Never change a node and never prompt.")
    like_acceptance: bool | None = Field(
        None, description="Give each check the `with` that it has in the fabric's acceptance playbook."
    )
    time_limit: v.DurationS | None = Field(None, description="Stop the run after this long, such as `30 min`.")
    steps: tuple[StepEntry, ...] = Field((), max_length=MAX_STEPS, description="The steps.")
