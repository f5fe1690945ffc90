"""An inventory's switches, and the ways in which such a design can contradict itself."""

from orchestrator.spec.design import Design
from orchestrator.spec.document import Document
from orchestrator.spec.files import InventoryFile
from orchestrator.spec.switches import Switching


def with_switches(file: InventoryFile, design: Design, document: Document) -> Design:
    if (entry := file.switches) is None:
        return design
    fabric = design.fabric
    switching = Switching(
        **entry.model_dump(exclude={"nodes_per_leaf", "uplink_speed"}),
        nodes_per_leaf=entry.nodes_per_leaf or len(fabric.nodes) or 1,
        uplink_gbps=(entry.uplink_speed or fabric.link_gbps) if entry.uplinks else 0,
    )
    return design.having(switching=switching)
