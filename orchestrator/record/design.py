"""The arithmetic of a switched design, as `plan` gives it."""

from pydantic import Field

from orchestrator.spec.fabric import Frozen


class LeafSums(Frozen):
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


class SpineSums(Frozen):
    name: str
    leaves: int
    links_per_leaf: int
    ports_used: int
    ports: int | None
    uplink_share: float = Field(description="The share of its uplinks that each of those leaves loses with this spine.")
    oversubscription_without: float | None = Field(
        description="Of the fullest leaf, once this spine is lost. Null where the leaves are then cut off."
    )


class DesignSums(Frozen):
    gpus: int
    units: int
    racks: int | None
    nvlink_domains: int | None = Field(description="Null unless a domain spans several nodes.")
    node_cables: int = Field(description="A plane counts as a cable, and two halves of one port as one.")
    uplink_cables: int
    leaves: tuple[LeafSums, ...]
    spines: tuple[SpineSums, ...]
