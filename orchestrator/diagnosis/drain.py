"""Which nodes to keep jobs off until the findings have been seen to. It is advice: railcheck never drains."""

from collections.abc import Sequence

from orchestrator.record.results import Finding, node_of
from orchestrator.spec.fabric import Fabric

# Nothing was measured, but a job would fare no better.
_UNUSABLE = ("node-unreachable", "tool-hangs")
# Beyond the two ends of a path, the evidence is too weak to take nodes out of service for.
_MOST_SUSPECTS = 2


def drain_list(fabric: Fabric, findings: Sequence[Finding]) -> list[str]:
    """The nodes that hold a failed part or hang on a failed leaf. A finding on the whole fabric adds none."""
    nodes_of = {node.name: {node.name} for node in fabric.nodes}
    nodes_of |= {leaf.name: {port.node for port in leaf.ports} for leaf in fabric.leaves}
    drained: set[str] = set()
    for finding in findings:
        wholes = {node_of(part) for part in finding.parts}
        nodes = {name for whole in wholes for name in nodes_of.get(whole, ())}
        vague = finding.suspects and len(wholes) > _MOST_SUSPECTS
        if (finding.status == "fail" or finding.cause in _UNUSABLE) and not vague and len(nodes) < len(fabric.nodes):
            drained |= nodes
    return [node.name for node in fabric.nodes if node.name in drained]
