"""Which nodes to keep jobs off until the findings have been seen to. It is advice: railcheck never drains."""

from collections.abc import Sequence

from orchestrator.diagnosis.causes import CAUSES
from orchestrator.record.results import Finding, node_of
from orchestrator.spec.fabric import Fabric

# Nothing was measured, but a job would fare no better.
_UNUSABLE = ("node-unreachable", "tool-hangs")
# The cure is `--apply`, or an edit of the inventory.
_NOT_SET_UP = ("unconfigured", "hca-set-differs")
# Beyond the two ends of a path, the evidence is too weak to take nodes out of service for.
_MOST_SUSPECTS = 2


def drain_list(fabric: Fabric, findings: Sequence[Finding]) -> list[str]:
    """The nodes that hold a failed part or hang on a failed leaf. A finding on the whole fabric adds none."""
    nodes_of = {node.name: {node.name} for node in fabric.nodes}
    with_leaves = nodes_of | {leaf.name: {port.node for port in leaf.ports} for leaf in fabric.leaves}
    drained: set[str] = set()
    for finding in findings:
        wholes = {node_of(part) for part in finding.parts}
        # What is wrong with a leaf concerns its nodes only if it costs their traffic something.
        costly = CAUSES[finding.cause].symptom or CAUSES[finding.cause].explains is None
        nodes = {name for whole in wholes for name in (with_leaves if costly else nodes_of).get(whole, ())}
        vague = finding.suspects and len(wholes) > _MOST_SUSPECTS
        broken = finding.cause in _UNUSABLE or (finding.status == "fail" and finding.cause not in _NOT_SET_UP)
        if broken and not vague and len(nodes) < len(fabric.nodes):
            drained |= nodes
    return [node.name for node in fabric.nodes if node.name in drained]
