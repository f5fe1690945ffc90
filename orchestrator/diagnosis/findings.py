"""Merges the problems that results show into findings, and gives the verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.diagnosis.causes import CAUSES
from orchestrator.record.changes import Change
from orchestrator.record.results import Finding, Problem, Suspect, node_of, severity, touch, worst
from orchestrator.record.run import Record, Verdict

_SUMMARIES_SHOWN = 3
_CHANGES_SHOWN = 12
# These are mended by --apply, so their finding says what it would do.
_APPLIED = ("unconfigured", "mtu-host-mismatch", "mtu-1500-everywhere", "pfc-ecn-mismatch", "address-wiped")


@dataclass(frozen=True)
class Sign:
    """One problem, and where in the run it was seen."""

    result: str
    check: str
    subject: str
    problem: Problem


def diagnose(record: Record) -> list[Finding]:
    signs = [Sign(r.id, step.check, r.subject, r.problem) for step, r in record.results() if r.problem]
    causes = _cluster(sign for sign in signs if not CAUSES[sign.problem.cause].symptom)
    explained: dict[int, list[Sign]] = defaultdict(list)
    unexplained: list[Sign] = []
    for sign in (sign for sign in signs if CAUSES[sign.problem.cause].symptom):
        owner = next((index for index, cluster in enumerate(causes) if _explains(cluster, sign)), None)
        (unexplained if owner is None else explained[owner]).append(sign)
    findings = [
        *(_finding(record, cluster, explained[index]) for index, cluster in enumerate(causes)),
        *(_finding(record, cluster, []) for cluster in _cluster(unexplained)),
    ]
    return sorted(findings, key=lambda finding: severity(finding.status))


def conclude(record: Record, stopped: str | None = None) -> tuple[Verdict, list[Finding]]:
    """The verdict and its findings. `stopped` says why the run did not reach its end, if it did not."""
    findings = diagnose(record)
    statuses = {step.status for step in record.steps} | {finding.status for finding in findings}
    if stopped:
        undo = f" `railcheck revert {record.run_id}` undoes what it changed." if record.apply else ""
        return "incomplete", [*findings, _unmeasured("interrupted", stopped, f"Run again.{undo}")]
    if "fail" in statuses:
        return "fail", findings
    if statuses & {"pass", "warn"} and not statuses & {"error", "blocked"}:
        return "pass", findings
    if not any(finding.status in ("error", "blocked") for finding in findings):
        remedy = "Read the reasons with `railcheck show`, and choose steps that this fabric has the parts for."
        findings.append(_unmeasured("nothing-measured", "Steps of this run measured nothing.", remedy))
    return "incomplete", findings


def _unmeasured(cause: str, summary: str, remedy: str) -> Finding:
    return Finding(cause=cause, status="error", parts=(), summary=summary, next=remedy)


def _explains(cluster: Sequence[Sign], symptom: Sign) -> bool:
    cause, problem = CAUSES[cluster[0].problem.cause], symptom.problem
    if cause.explains is not None and symptom.check not in cause.explains:
        return False
    # A part that is merely slow does not make a tool fail or hang, unless the tool was using it.
    if problem.status == "error" and not problem.undecided:
        return False
    # Any warning could be made to explain a failure. Only those that are known to cost bandwidth may.
    if cause.explains is None and all(sign.problem.status == "warn" for sign in cluster):
        return False
    parts = {part for sign in cluster for part in sign.problem.parts}
    if symptom.check in ("gpudirect-bw", "all-rails"):
        parts |= {node_of(part) for part in parts if ":gpu" in part}
    return any(touch(part, other) for part in parts for other in problem.parts)


def _cluster(signs: Iterable[Sign]) -> list[list[Sign]]:
    """Group the signs of one cause that share a part, directly or through each other."""
    clusters: list[list[Sign]] = []
    owner: dict[tuple[str, str], int] = {}
    for sign in signs:
        cause = sign.problem.cause
        keys = [(cause, "")] if CAUSES[cause].fabric_wide else [(cause, part) for part in sign.problem.parts]
        met = sorted({owner[key] for key in keys if key in owner}) or [len(clusters)]
        if met[0] == len(clusters):
            clusters.append([])
        for other in met[1:]:
            clusters[met[0]] += clusters[other]
            clusters[other] = []
            owner.update({key: met[0] for key, index in owner.items() if index == other})
        clusters[met[0]].append(sign)
        owner.update(dict.fromkeys(keys, met[0]))
    return [cluster for cluster in clusters if cluster]


def _finding(record: Record, cluster: Sequence[Sign], symptoms: Sequence[Sign]) -> Finding:
    cluster = sorted(cluster, key=lambda sign: severity(sign.problem.status))
    lead = cluster[0].problem
    parts, suspects = _locate([sign.problem for sign in cluster])
    worst_first = [sign.problem.summary for sign in cluster if sign.problem.status == lead.status]
    remedies = dict.fromkeys(sign.problem.next for sign in cluster) if lead.cause == "tool-missing" else [lead.next]
    changes = _changes_for(record, lead.cause, parts)
    return Finding(
        cause=lead.cause,
        status=worst(sign.problem.status for sign in (*cluster, *symptoms)),
        parts=parts,
        summary=" ".join([*_some(worst_first, _SUMMARIES_SHOWN), *(s.problem.summary for s in symptoms[:1])]),
        next=" ".join([*remedies, *changes]),
        suspects=lead.suspects or suspects,
        results=tuple(sign.result for sign in (*cluster, *symptoms)),
    )


def _some(sentences: Iterable[str], most: int) -> list[str]:
    distinct = list(dict.fromkeys(sentences))
    return distinct[:most] + ([f"And {len(distinct) - most} more."] if len(distinct) > most else [])


def _locate(problems: Sequence[Problem]) -> tuple[tuple[str, ...], tuple[Suspect, ...]]:
    """The parts at fault and, where the evidence cannot decide between them, the suspects in order."""
    certain = dict.fromkeys(part for problem in problems if not problem.undecided for part in problem.parts)
    open_cases = {frozenset(p.parts): p for p in problems if p.undecided and not certain.keys() & set(p.parts)}
    mentions = Counter(part for problem in open_cases.values() for part in problem.parts)
    # A part that all the failed paths share, each with a different partner, is the one at fault.
    common = [part for part, count in mentions.items() if count == len(open_cases)]
    candidates = common or [part for part, _ in mentions.most_common()]
    test = "test it against a partner that passed"
    suspects = [Suspect(cause=problems[0].cause, parts=(part,), test=test) for part in candidates]
    return (*certain, *candidates), tuple(suspects) if len(candidates) > 1 else ()


def _changes_for(record: Record, cause: str, parts: Sequence[str]) -> list[str]:
    if cause not in _APPLIED:
        return []
    changes: list[Change] = [change for change in record.pending_changes if change.port.name in parts]
    listed = [str(change) for change in changes[:_CHANGES_SHOWN]]
    if len(changes) > _CHANGES_SHOWN:
        listed.append(f"and {len(changes) - _CHANGES_SHOWN} more, which `railcheck show {record.run_id}` lists")
    return [f"That would do this: {'; '.join(listed)}."] if listed else []
