"""The files as they are written. A key that a file leaves out is absent from its model's `model_fields_set`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, SkipValidation

from orchestrator.spec import values as v
from orchestrator.spec.document import FORMAT
from orchestrator.spec.fabric import Frozen, GpuDirect, SshLibrary

MAX_RAILS = 64
MAX_STEPS = 1000
STEP_KEYS = ("number", "check")
WAIVER_KEYS = ("part", "check", "reason", "expires")

Priority = Annotated[int, Field(ge=0, le=7)]
StepNumber = Annotated[int, Field(ge=0, le=9999)]


def _short_for(key: str, full: Any, short: Any = str) -> BeforeValidator:
    """Let a lone value stand for a mapping with that one key."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=short | full
    )


def _one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(v.listed, json_schema_input_type=item | list[item])


def _or_none(kind: Any) -> BeforeValidator:
    return BeforeValidator(v.unset_by_none, json_schema_input_type=kind | Literal["none"])


def _requiring(*keys: str) -> ConfigDict:
    """The loader asks for these keys itself, so that a mapping which lacks one is still checked for the rest."""
    return ConfigDict(json_schema_extra={"required": list(keys)})


class File(Frozen):
    format: int = Field(FORMAT, ge=FORMAT, le=FORMAT, description="The version of the file format.")


class RailEntry(Frozen):
    """One rail. What it leaves out comes from the platform's rail in the same position."""

    device: v.DeviceName | None = Field(None, description="The RDMA device: mlx5_0, or mlx5_0:2 for its second port.")
    subnet: v.Subnet | None = Field(None, description="The rail's IPv4 subnet, such as 192.168.100.0/24.")
    label: v.Prose | None = Field(None, description="What is printed beside the cage, such as QSFP0.")


class RoceEntry(Frozen):
    """Quality of service. `none` leaves a setting unchecked and untouched."""

    trust: Annotated[Literal["dscp", "pcp"] | None, BeforeValidator(v.lower), _or_none(Literal["dscp", "pcp"])] = Field(
        None, description="The header field from which the NIC takes a packet's priority."
    )
    pfc: Annotated[tuple[Priority, ...] | None, BeforeValidator(v.listed), _or_none(Priority | list[Priority])] = Field(
        None, description="The priorities with flow control on; [] requires it to be off."
    )
    tos: Annotated[Annotated[int, Field(ge=0, le=255)] | None, _or_none(int)] = Field(
        None, description="The type-of-service byte of RoCE traffic."
    )


class GpusEntry(Frozen):
    count: int = Field(0, ge=0, le=64, description="Compute GPUs in each node.")
    model: Annotated[v.Prose | None, _or_none(str)] = Field(
        None, description="Text in the name of a compute GPU, which tells it from a display card."
    )
    gpudirect: Annotated[tuple[Annotated[GpuDirect, BeforeValidator(v.lower)], ...], _one_or_more(GpuDirect)] = Field(
        (), description="The ways a NIC may reach GPU memory, best first; [] where there is none."
    )
    acs: Annotated[Literal["off", "data-direct", "any"], BeforeValidator(v.lower)] = Field(
        "any", description="The PCIe access-control rule between GPU and NIC."
    )


class NcclEntry(Frozen):
    env: v.Environment = Field({}, description="Environment variables for the NCCL tests.")


class ToolsEntry(Frozen):
    paths: dict[v.Name, v.RemotePath] = Field({}, description="A program's name to its full path on the nodes.")
    search: Annotated[tuple[v.SearchDirectory, ...], _one_or_more(str)] = Field(
        (), description="Directories to search before the login PATH."
    )
    env: v.Environment = Field({}, description="Environment variables for the benchmarks.")
    prefix: v.Command = Field((), description="Words put before the GPU benchmarks, to run them in a container.")


class LimitEntry(Frozen):
    min: str | None = Field(None, description="The floor: a share such as 90%, or a quantity with its unit.")
    max: str | None = Field(None, description="The ceiling: a quantity with its unit.")
    source: v.Prose | None = Field(None, description="Where the figure comes from. Default: this file's name.")
    provisional: bool = Field(False, description="No measurement on such hardware stands behind the figure.")


class DesignFile(File):
    """The keys that inventories and platforms share."""

    rails: tuple[Annotated[RailEntry, _short_for("device", RailEntry)], ...] = Field(
        (), max_length=MAX_RAILS, description="rail0, rail1 and so on; [] for none."
    )
    speed: v.SpeedGbps | None = Field(None, description="The line rate of every rail, such as 400 Gb/s.")
    mtu: int = Field(9000, ge=576, le=65520, description="The MTU of every rail's interface.")
    shared_subnet: bool = Field(False, description="Whether rails may be in one and the same subnet.")
    roce: Annotated[RoceEntry | None, _or_none(RoceEntry)] = Field(RoceEntry(), description="Quality of service.")
    gpus: Annotated[GpusEntry, _short_for("count", GpusEntry, int)] = Field(
        GpusEntry(), description="The GPUs of each node, or just their number."
    )
    nccl: NcclEntry = Field(NcclEntry(), description="Settings for NCCL.")
    tools: ToolsEntry = Field(ToolsEntry(), description="Where programs are, and how benchmarks are started.")
    # Which keys an entry may have depends on its check, so the entries are validated against the catalog.
    limits: dict[str, SkipValidation[LimitEntry | dict[str, LimitEntry | str | bool]]] = Field(
        {}, description="By check: one limit, a limit for each of its metrics, or both."
    )


class PlatformFile(DesignFile):
    """A kind of hardware: its rails, GPUs and limits."""

    description: v.Prose | None = Field(None, description="What hardware this is.")
    base: v.Verbatim | None = Field(None, description="The platform to inherit from: a shipped name or a path.")
    playbook: v.Verbatim | None = Field(None, description="The acceptance playbook: a shipped name or a path.")


class NodeEntry(Frozen):
    name: str = Field(description="The node's name, or a host range; USER@NAME also gives the user.")
    host: str | None = Field(None, description="Where SSH connects, or a range as long as name's. Default: the name.")
    user: v.User | None = Field(None, description="The SSH user.")
    port: v.TcpPort | None = Field(None, description="The SSH port.")
    devices: Annotated[tuple[v.DeviceName, ...] | None, _one_or_more(str)] = Field(
        None, description="This node's RDMA devices, one for each rail."
    )


class SshEntry(Frozen):
    """How to log in. What is left out comes from the ssh config. Paths are relative to the inventory."""

    user: v.User | None = Field(None, description="The user on every node that names none.")
    port: v.TcpPort | None = Field(None, description="The port on every node that names none.")
    config: v.Verbatim | None = Field(None, description="An ssh config file to use instead of the user's own.")
    key: v.Verbatim | None = Field(None, description="A private key file.")
    known_hosts: v.Verbatim | None = Field(None, description="A known_hosts file; it need not exist yet.")
    transport: SshLibrary | None = Field(None, description="The SSH library; fabric also reads Fabric's own settings.")


class WaiverEntry(Frozen):
    model_config = _requiring(*WAIVER_KEYS)

    part: str | None = Field(None, description="NODE, NODE:railN or NODE:gpuN.")
    check: v.Keyword | None = Field(None, description="The check whose failure on that part is accepted.")
    reason: v.Prose | None = Field(None, description="Why it is accepted.")
    expires: v.Date | None = Field(None, description="The last day on which the waiver holds, such as 2027-02-01.")


class InventoryFile(DesignFile):
    """The nodes of one fabric, and where it differs from its platform."""

    model_config = _requiring("nodes")

    name: v.Name | None = Field(None, description="The fabric's name. Default: the file's name without its ending.")
    platform: v.Verbatim = Field("generic", description="A shipped platform, or the path of a platform file.")
    ssh: SshEntry = Field(SshEntry(), description="How to log in.")
    nodes: Annotated[tuple[Annotated[NodeEntry, _short_for("name", NodeEntry)], ...], _one_or_more(str | NodeEntry)] = (
        Field((), description="The nodes, in the order in which they get addresses.")
    )
    waivers: tuple[WaiverEntry, ...] = Field((), description="Known failures that are accepted until a date.")


class StepEntry(Frozen):
    model_config = _requiring(*STEP_KEYS)

    number: StepNumber | None = Field(None, description="The step's number. Steps run in order of number.")
    title: v.Prose | None = Field(None, description="What the step shows. Default: the check's name.")
    check: v.Keyword | None = Field(None, description="The check to run.")
    needs: Annotated[tuple[StepNumber, ...], _one_or_more(StepNumber)] = Field(
        (), description="Earlier steps that have to pass first."
    )
    settings: dict[str, Any] = Field({}, alias="with", description="The check's settings.")


class PlaybookFile(File):
    """Numbered steps, each of which runs one check."""

    model_config = _requiring("steps")

    name: v.Prose | None = Field(None, description="The playbook's name. Default: the file's name without its ending.")
    description: v.Prose | None = Field(None, description="What the playbook is for.")
    unattended: bool | None = Field(None, description="Never change a node and never prompt.")
    time_limit: v.DurationS | None = Field(None, description="Stop the run after this long, such as `30 min`.")
    steps: tuple[StepEntry, ...] = Field((), max_length=MAX_STEPS, description="The steps.")
