"""Merges the problems that results show into findings, and gives the verdict."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from orchestrator.diagnosis import locating
from orchestrator.diagnosis.causes import CAUSES
from orchestrator.diagnosis.locating import Sign
from orchestrator.record.changes import Setting
from orchestrator.record.results import Finding, node_of, severity, worst
from orchestrator.record.run import Record

_ITEMS_SHOWN = 8
_CHANGES_SHOWN = 3
# These are mended by --apply, so their finding says what it would do.
APPLIED = ("unconfigured", "mtu-host-mismatch", "mtu-1500-everywhere", "pfc-ecn-mismatch", "address-wiped")
_DEEDS: dict[Setting, str] = {
    "managed": "take the ports from NetworkManager",
    "state": "bring them up",
    "mtu": "set the MTU",
    "address": "add addresses",
    "trust": "set priority trust",
    "pfc": "set PFC",
    "tos": "set the RoCE ToS",
    "netplan": "write netplan files",
}
_GPU_CHECKS = ("gpudirect-bw", "all-rails", "nccl")


def diagnose(record: Record) -> list[Finding]:
    signs = [sign for step in record.steps for sign in locating.signs_of(step)]
    causes = locating.cluster(sign for sign in signs if not CAUSES[sign.problem.cause].symptom)
    places = [set(locating.locate(cluster).parts) for cluster in causes]
    explained: dict[int, list[Sign]] = defaultdict(list)
    unexplained: list[Sign] = []
    for sign in (sign for sign in signs if CAUSES[sign.problem.cause].symptom):
        owners = (n for n, cluster in enumerate(causes) if _meets(places[n], sign) and _explains(cluster, sign))
        (unexplained if (owner := next(owners, None)) is None else explained[owner]).append(sign)
    findings = [
        *(_finding(record, cluster, explained[index]) for index, cluster in enumerate(causes)),
        *(_finding(record, cluster, []) for cluster in locating.cluster(unexplained)),
    ]
    return sorted(findings, key=lambda finding: severity(finding.status))


def _meets(parts: Collection[str], symptom: Sign) -> bool:
    """Whether the test that showed a symptom was using one of these parts."""
    used = set(symptom.problem.parts)
    # A tool that fails is put down to its node, and a collective to all its nodes. The result knows the ports.
    if all(part == node_of(part) for part in used):
        used.update(symptom.result.parts)
    nodes = {node_of(part) for part in used}
    if any(name in parts for name in used | nodes):
        return True
    return symptom.check in _GPU_CHECKS and any(":gpu" in part and node_of(part) in nodes for part in parts)


def _explains(cluster: Sequence[Sign], symptom: Sign) -> bool:
    cause = CAUSES[cluster[0].problem.cause]
    # What only costs speed accounts for a low figure, even as a warning, but never for a dead path or a failed tool.
    if cause.explains:
        return symptom.check in cause.explains and symptom.result.value is not None
    if all(sign.problem.status == "warn" for sign in cluster):
        return False
    return cause.explains is None or (cause.stops_tools and symptom.problem.status == "error")


def _finding(record: Record, cluster: Sequence[Sign], symptoms: Sequence[Sign]) -> Finding:
    cluster = sorted(cluster, key=lambda sign: severity(sign.problem.status))
    lead, place = cluster[0].problem, locating.locate(cluster)
    worst_ones = [sign.problem for sign in cluster if sign.problem.status == lead.status]
    itemised = CAUSES[lead.cause].itemised
    summary = _some((problem.summary for problem in worst_ones), _ITEMS_SHOWN if itemised else 1)
    summary += [sign.problem.summary for sign in symptoms if sign.problem.status != "error"][:1]
    remedies = [problem.next for problem in worst_ones[:_ITEMS_SHOWN]] if itemised else [lead.next]
    parts, shared = place.parts, {sign.shared for sign in cluster} - {None}
    if "all" in shared:
        remedies.insert(0, "Every port shows this, so look first at what they share: design, cable type, switches.")
    elif shared:
        parts = locating.in_order(f"switch{rail}" for rail in shared)
        remedies = [f"Every port on {' and '.join(parts)} shows this, and another rail does not: look at that switch."]
        remedies += [] if CAUSES[lead.cause].symptom else [f"Then, port by port: {lead.next[0].lower()}{lead.next[1:]}"]
    return Finding(
        cause=lead.cause,
        status=worst(sign.problem.status for sign in (*cluster, *symptoms)),
        parts=parts,
        summary=" ".join(summary),
        next=" ".join([*_once_each(remedies), *_changes_for(record, lead.cause, place.parts)]),
        suspects=lead.suspects or place.suspects,
        results=tuple(sign.result.id for sign in (*cluster, *symptoms)),
    )


def _some(sentences: Iterable[str], most: int) -> list[str]:
    distinct = list(dict.fromkeys(sentences))
    if (more := len(distinct) - most) <= 0:
        return distinct
    return [*distinct[:most], f"{more} more results are like it." if more > 1 else "One more result is like it."]


def _once_each(remedies: Sequence[str]) -> list[str]:
    """A sentence that several remedies share is said once, where it last occurs."""
    sentences = [sentence for remedy in remedies for sentence in re.split(r"(?<=\.) (?=[A-Z])", remedy)]
    return list(dict.fromkeys(reversed(sentences)))[::-1]


def _changes_for(record: Record, cause: str, parts: Sequence[str]) -> list[str]:
    ports = set(parts) if cause in APPLIED else set()
    changes = [change for change in record.pending_changes if change.port.name in ports]
    if len(changes) <= _CHANGES_SHOWN:
        return [f"That would do this: {'; '.join(map(str, changes))}."] if changes else []
    made = {change.setting for change in changes if not change.refused}
    deeds = [deed for setting, deed in _DEEDS.items() if setting in made]
    deeds += ["refuse some changes"] if any(change.refused for change in changes) else []
    return [f"That would {', '.join(deeds)}; `railcheck show {record.run_id}` lists all {len(changes)} changes."]
