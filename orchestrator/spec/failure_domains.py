"""What a design loses with one of its switches."""

from dataclasses import dataclass

from orchestrator.spec.fabric import Fabric, Port
from orchestrator.spec.switches import Leaf


@dataclass(frozen=True)
class FailureDomain:
    switch: str
    ports: frozenset[Port] = frozenset()
    """The ports that lose their link: a leaf's."""
    leaves: tuple[Leaf, ...] = ()
    """The leaves that lose uplinks: those under a spine."""
    uplink_share: float = 0
    """The share of its uplinks that each of them loses."""

    def severs(self, fabric: Fabric, one: Port, other: Port) -> bool:
        """Whether no path is left between two ports of a lane."""
        if one in self.ports or other in self.ports:
            return True
        return self.uplink_share == 1 and self.narrows(fabric, one, other)

    def narrows(self, fabric: Fabric, one: Port, other: Port) -> bool:
        """Whether some or all of the paths between two ports of a lane went through this spine."""
        leaf = fabric.leaf(one)
        return leaf is not None and leaf is not fabric.leaf(other) and self.switch in leaf.spines


def failure_domain(fabric: Fabric, switch: str) -> FailureDomain | None:
    """None if the design has no leaf or spine of that name."""
    if leaf := next((leaf for leaf in fabric.leaves if leaf.name == switch), None):
        return FailureDomain(switch, ports=frozenset(leaf.ports))
    below = tuple(leaf for leaf in fabric.leaves if switch in leaf.spines)
    return FailureDomain(switch, leaves=below, uplink_share=1 / len(below[0].spines)) if below else None
