"""A run as planned, for people and programs to read before it starts."""

from typing import Any

from pydantic import Field

from orchestrator.frozen import Frozen
from orchestrator.record.results import Limit
from orchestrator.spec.fabric import Declinable, Fabric


class LeafSummary(Frozen):
    name: str
    nodes: str = Field(description="As a host range. They lose `lanes` with this leaf.")
    lanes: tuple[str, ...] = Field(description="Such as rail0, or rail0.1 for one plane.")
    node_share: float = Field(description="The share of each of those nodes' bandwidth that goes through this leaf.")
    downlinks: int
    downlink_gbps: float = Field(description="Of all of them together, each way. So is `uplink_gbps`.")
    uplinks: int
    uplink_gbps: float
    oversubscription: float | None = Field(description="Downlink over uplink. Null without uplinks.")
    ports_used: int
    ports: int | None = Field(description="How many the switch has, where the design says.")


class SpineSummary(Frozen):
    name: str
    leaves: int
    links_per_leaf: int = Field(description="The most, where leaves differ. So is `uplink_share`.")
    ports_used: int
    ports: int | None
    uplink_share: float = Field(description="The share of its uplinks that each of those leaves loses with this spine.")
    oversubscription_without: float | None = Field(
        description="Of the fullest leaf, once this spine is lost. Null where the leaves are then cut off."
    )


class DesignSummary(Frozen):
    gpus: int
    units: int
    racks: int | None
    nvlink_domains: int | None = Field(description="Null unless a domain spans several nodes.")
    node_cables: int = Field(description="A plane counts as a cable, and two halves of one port as one.")
    uplink_cables: int
    leaves: tuple[LeafSummary, ...]
    spines: tuple[SpineSummary, ...]
    cores: tuple[str, ...] = Field((), description="The switches above the spines.")
    core_cables: int = 0


class OutlineStep(Frozen):
    number: int
    title: str
    check: str
    needs: tuple[int, ...]
    skipped: str | None = None
    settings: dict[str, Any] = {}
    unit: str | None = None
    limits: dict[str, Limit] = {}
    """By metric. One that is a share of something on the node, such as a PCIe link, is not known yet."""
    changes: tuple[str, ...] = ()
    """The state that `--apply` brings every port to."""
    estimate_s: float = 0
    not_covered: tuple[str, ...] = ()
    """What will leave the run incomplete, each with its remedy."""
    declined: tuple[Declinable, ...] = ()
    untested: tuple[str, ...] = ()
    """What the design does not let this step measure."""


class Outline(Frozen):
    fabric: Fabric
    design: DesignSummary
    playbook: str
    narrowed: str | None
    steps: tuple[OutlineStep, ...]
    estimate_s: float
