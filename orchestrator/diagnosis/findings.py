"""Merges the problems that results show into findings, and gives the verdict and the nodes to drain."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.diagnosis import wear
from orchestrator.diagnosis.in_use import overdue
from orchestrator.diagnosis.limits import NO_BLAME, settling
from orchestrator.diagnosis.switch_faults import Reach, switch_ends
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Finding, Problem, Result, Status, Suspect, node_of, severity, within, worst
from orchestrator.record.run import BaselineUse, Record, Setting, StepRecord, Verdict
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part


@dataclass(frozen=True)
class Alarm:
    """One problem, and where in the run it was seen."""

    result: Result
    check: str
    traits: frozenset[str]
    problem: Problem


@dataclass(frozen=True)
class Place:
    parts: tuple[str, ...]
    suspects: tuple[Suspect, ...] = ()


def alarms_of(step: StepRecord, results: Iterable[Result]) -> list[Alarm]:
    return [Alarm(result, step.check, frozenset(step.traits), result.problem) for result in results if result.problem]


def _keys(alarm: Alarm) -> list[tuple[str, str]]:
    """The planes of a rail count as one part."""
    problem, cause = alarm.problem, alarm.problem.cause
    wholes = [node_of(part) if cause.node_wide else within(part)[-2:][0] for part in problem.parts]
    names = [""] if cause.fabric_wide else [*wholes, *([f":{problem.shared}"] if problem.shared else [])]
    return [(problem.cause, name) for name in names]


def clustered(alarms: Iterable[Alarm]) -> list[list[Alarm]]:
    """Group the alarms of one cause that share a part, directly or through each other."""
    clusters: list[list[Alarm]] = []
    owner: dict[tuple[str, str], int] = {}
    for alarm in alarms:
        keys = _keys(alarm)
        met = sorted({owner[key] for key in keys if key in owner}) or [len(clusters)]
        if met[0] == len(clusters):
            clusters.append([])
        for other in met[1:]:
            clusters[met[0]] += clusters[other]
            owner.update({key: met[0] for moved in clusters[other] for key in _keys(moved)})
            clusters[other] = []
        clusters[met[0]].append(alarm)
        owner.update(dict.fromkeys(keys, met[0]))
    return [group for group in clusters if group]


def in_order(parts: Iterable[str]) -> tuple[str, ...]:
    """As people count: node2 before node10."""
    return tuple(sorted(set(parts), key=lambda part: (re.sub(r"\d+", lambda n: n[0].zfill(12), part), part)))


def locate(alarms: Sequence[Alarm]) -> Place:
    """The parts at fault and, where the evidence cannot decide between them, the suspects in order."""
    problems = [alarm.problem for alarm in alarms]
    certain = {part for problem in problems if not problem.undecided for part in problem.parts}
    open_cases = {frozenset(p.parts) for p in problems if p.undecided and certain.isdisjoint(p.parts)}
    mentions = Counter(part for case in open_cases for part in case)
    # A part that all the failed paths share, each with a different partner, is the one at fault.
    common = [part for part, count in mentions.items() if count == len(open_cases)]
    candidates = sorted(in_order(common or mentions), key=lambda part: -mentions[part])
    test = "it still fails with another cable, or with another partner where there is one"
    suspects = [Suspect(cause=problems[0].cause, parts=(part,), test=test) for part in candidates]
    return Place(in_order((*certain, *candidates)), tuple(suspects) if len(candidates) > 1 else ())


Explained = tuple[list[Alarm], list[Alarm]]
"""The alarms of one cause, and the symptoms that it accounts for."""
# Limits leave different room, so one fault misses them by different amounts.
_SLACK = 0.06


def folded(groups: Sequence[Explained]) -> list[Explained]:
    """Low figures join the finding on a part that they all went through, if that part has lost as much."""
    places = {n: _SlowPart(alarms) for n, (alarms, _) in enumerate(groups) if all(map(_is_low, alarms))}
    kept = {n: (alarms, list(symptoms)) for n, (alarms, symptoms) in enumerate(groups)}
    closer: list[int] = []

    def owner(alarm: Alarm) -> int | None:
        return next((n for n in closer if places[n].accounts_for(alarm)), None)

    for n in sorted(places, key=lambda n: places[n].vagueness):
        alarms = groups[n][0]
        owners = [owner(alarm) for alarm in alarms]
        if None in owners or not alarms[0].problem.cause.symptom:
            closer.append(n)
        else:
            _move(kept, n, owners)
    # Where faults account for every miss of a guessed limit, it is not the limit that is in doubt.
    for n, (alarms, _) in enumerate(groups):
        if alarms[0].problem.cause == causes.LIMIT_UNSETTLED and None not in (
            found := [owner(alarm) for alarm in alarms]
        ):
            _move(kept, n, found)
    return list(kept.values())


def _move(kept: dict[int, Explained], n: int, owners: Sequence[int | None]) -> None:
    """Each alarm to its owner, and the symptoms with the first."""
    alarms, symptoms = kept.pop(n)
    for owner, alarm in (*zip(owners, alarms, strict=True), *((owners[0], each) for each in symptoms)):
        assert owner is not None
        kept[owner][1].append(alarm)


def _is_low(alarm: Alarm) -> bool:
    return alarm.problem.status == "fail" and alarm.result.value is not None and alarm.result.unit in ("Gb/s", "GB/s")


def _loss(alarm: Alarm) -> float:
    result = alarm.result
    against_baseline = (each.loss for each in result.comparisons if each.against == "baseline")
    return next(against_baseline, result.limit.miss(result.value or 0) if result.limit else 0)


class _SlowPart:
    def __init__(self, alarms: Sequence[Alarm]) -> None:
        parts = locate(alarms).parts
        self._loss, self._parts = max(map(_loss, alarms)), set(parts)
        # Of a collective, a GPU is the weakest link, and so are uplinks that its ports' own flows found slow.
        self._in_collectives = {node_of(part) for part in parts if Part(part).kind == "gpu"}
        for result in (alarm.result for alarm in alarms):
            if set(parts).isdisjoint(whole for part in result.parts for whole in within(part)):
                on_the_leaf = result.parameters.get("hop") == "switch" or len(result.parts) == 1
                (self._parts if on_the_leaf else self._in_collectives).update(result.parts)

        # No path that they slow has stayed on one leaf, and they are no leaf's uplinks.
        spines = (
            self._parts == set(parts)
            and bool(self._in_collectives)
            and all(Part(part).kind == "device" for part in parts)
        )
        self._planes = {Part(part).plane for part in self._in_collectives} if spines else set()
        # A collective can name no less than a node.
        collective = all("collective" in alarm.traits for alarm in alarms)
        # A large loss can account for a small one on the same parts, and not the reverse.
        self.vagueness = (collective, 0 if spines else len(parts), -(self._loss // _SLACK), -len(alarms))

    def accounts_for(self, alarm: Alarm) -> bool:
        used = {whole for part in alarm.result.parts for whole in within(part)}
        through = not used.isdisjoint(self._parts)
        if "collective" in alarm.traits:
            through |= not used.isdisjoint(self._in_collectives)
        elif all(Part(part).kind == "uplinks" for part in alarm.problem.parts):
            through |= Part(alarm.result.parts[0]).plane in self._planes
        return through and _loss(alarm) <= self._loss + _SLACK


_ITEMS_SHOWN = 8
_CHANGES_SHOWN = 3
_DEEDS: dict[Setting, str] = {
    "managed": "take the ports from NetworkManager",
    "state": "bring them up",
    "mtu": "set the MTU",
    "vlan": "create VLANs",
    "vrf": "put them in VRFs",
    "address": "add addresses",
    "trust": "set priority trust",
    "pfc": "set PFC",
    "tos": "set the RoCE ToS",
}


def diagnose(record: Record) -> list[Finding]:
    alarms = [alarm for step in record.steps for alarm in alarms_of(step, step.results)]
    # At night a busy node is a finding only once it is overdue.
    alarms = [alarm for alarm in alarms if not (record.excuse_s and alarm.result.in_use)]
    in_switches, alarms = clustered(filter(_in_a_switch, alarms)), [a for a in alarms if not _in_a_switch(a)]
    known = clustered(alarm for alarm in alarms if not alarm.problem.cause.symptom)
    symptoms = [alarm for alarm in alarms if alarm.problem.cause.symptom]
    groups, left = _share_out(known, symptoms, _explains)
    left = _without_early_collectives(groups, left)
    # A figure that came and went, or that is only somewhat low, belongs to any symptom that stayed on the same part.
    lasting = clustered(alarm for alarm in left if not alarm.problem.cause.slight)
    more, left = _share_out(lasting, [alarm for alarm in left if alarm.problem.cause.slight], _fails)
    # Figures that are all somewhat low are close to their floor, so noise takes some under it.
    low = clustered(alarm for alarm in left if alarm.problem.cause == causes.BELOW_HEALTHY)
    lows, left = _share_out(
        low, [alarm for alarm in left if alarm.problem.cause != causes.BELOW_HEALTHY], lambda *_: True
    )
    groups += [*more, *lows, *((cluster, []) for cluster in clustered(left))]
    groups = list(_widespread_as_one(record, _behind_switches(record, in_switches, _with_consequences(folded(groups)))))
    return sorted((_finding(record, *group) for group in groups), key=lambda finding: severity(finding.status))


def _in_a_switch(alarm: Alarm) -> bool:
    """A fault of a switch or an uplink, as the switches show it."""
    problem = alarm.problem
    own = "switches" in alarm.traits and not any(Part(part).is_port for part in problem.parts)
    return own and problem.cause.explains is None and problem.status != "error"


def _behind_switches(record: Record, faults: Sequence[list[Alarm]], groups: Sequence[Explained]) -> list[Explained]:
    """A finding of the nodes' joins a fault in the switches, if all that it rests on went through such a fault."""
    if not faults:
        return list(groups)
    reach, joined, left = Reach(record), [(cluster, list[Alarm]()) for cluster in faults], list[Explained]()
    failing = [({a.problem for a in cluster if a.problem.status == "fail"}, own) for cluster, own in joined]

    def owner(alarm: Alarm) -> list[Alarm] | None:
        return next((own for found, own in failing if any(reach.accounts_for(p, alarm.result) for p in found)), None)

    for cluster, symptoms in groups:
        owners = [own for own in map(owner, cluster) if own is not None]
        if len(owners) < len(cluster):
            left.append((cluster, symptoms))
        else:
            owners[0].extend((*cluster, *symptoms))
    # The finding quotes the first, and one that blames a node's port would mislead.
    for _, own in joined:
        own.sort(
            key=lambda alarm: not set(map(node_of, alarm.problem.parts)).isdisjoint(map(node_of, alarm.result.parts))
        )
    return [*joined, *left]


def _with_consequences(groups: Sequence[Explained]) -> list[Explained]:
    """One fault shows in several ways: an ECC error is also an Xid, and a lost GPU also stops tools."""
    kept = {n: (alarms, list(symptoms)) for n, (alarms, symptoms) in enumerate(groups)}
    leads = {n: alarms[0].problem.cause.leads_to for n, (alarms, _) in kept.items()}
    # Whatever leads to a cause also leads to all that this does, so the longest lists are those of first causes.
    for n in sorted(filter(leads.get, leads), key=lambda n: -len(leads[n])):
        failed = [alarm for alarm in groups[n][0] if alarm.problem.status == "fail" or alarm.result.waiver]
        around = {whole for alarm in failed for part in alarm.problem.parts for whole in within(part)}
        for other, (alarms, _) in list(kept.items()) if n in kept else ():
            if alarms[0].problem.cause in leads[n] and all(_lies_in(alarm, around) for alarm in alarms):
                _move(kept, other, [n] * len(alarms))
    return list(kept.values())


def _lies_in(alarm: Alarm, parts: set[str]) -> bool:
    problem, tested = alarm.problem, set(map(node_of, alarm.result.parts))
    if alarm.result.is_path and tested.isdisjoint(map(node_of, problem.parts)):  # A switch, as a path sees it.
        return not parts.isdisjoint(tested)
    return not parts.isdisjoint(problem.parts) if problem.undecided else parts.issuperset(problem.parts)


def _without_early_collectives(groups: Sequence[Explained], symptoms: list[Alarm]) -> list[Alarm]:
    """Where NCCL runs before the full load, it meets the switches' faults first, and would blame nodes for them."""

    def in_switch(alarm: Alarm) -> bool:
        return set(map(node_of, alarm.problem.parts)).isdisjoint(map(node_of, alarm.result.parts))

    def over_rails(alarm: Alarm) -> bool:
        return alarm.result.value is not None and any(Part(part).is_port for part in alarm.result.parts)

    for cluster, own in groups:
        loaded = (s for s in cluster if "uplinks" in s.traits and s.problem.status == "fail" and in_switch(s))
        if first := min((alarm.result.step for alarm in loaded), default=0):
            early = {
                id(alarm)
                for alarm in symptoms
                if "collective" in alarm.traits and alarm.result.step < first and over_rails(alarm)
            }
            own += [alarm for alarm in symptoms if id(alarm) in early]
            symptoms = [alarm for alarm in symptoms if id(alarm) not in early]
    return symptoms


def _widespread_as_one(record: Record, groups: Sequence[Explained]) -> Iterator[Explained]:
    """What most nodes show, each by itself, comes from their image or the inventory. So does a low figure on all."""
    nodes = {node_of(r.subject) for _, r in record.results() if r.parts == (r.subject,)}
    nodes -= {"switches", *(switch.name for switch in record.switches)}
    # By what they show, and the number of nodes that may show it and still have a finding each.
    alike: dict[tuple[object, int], list[Explained]] = defaultdict(list)
    for number, group in enumerate(groups):
        lead = min(group[0], key=lambda alarm: severity(alarm.problem.status)).problem
        own = {node_of(part) for alarm in group[0] for part in alarm.problem.parts}
        if lead.cause.symptom and lead.status != "error":
            whole = nodes.issuperset(
                node_of(part) if Part(part).kind == "gpu" else part for part in locate(group[0]).parts
            )
            alike[(lead.cause, lead.status, group[0][0].check) if whole else number, len(nodes) - 1].append(group)
        else:
            # Two groups whose tools failed may have done so for different reasons.
            of_nodes = own <= nodes and (len(own) == 1 or (lead.status == "fail" and nodes.issuperset(lead.parts)))
            alike[(lead.cause, lead.status) if of_nodes else number, len(nodes) // 2].append(group)
    for (_, most), some in alike.items():
        showing = {node_of(part) for cluster, _ in some if len(some) > 1 for part in locate(cluster).parts}
        if len(showing) > max(most, 1):
            yield [alarm for cluster, _ in some for alarm in cluster], [alarm for _, own in some for alarm in own]
        else:
            yield from some


def _share_out(
    clusters: Sequence[list[Alarm]], symptoms: Iterable[Alarm], explains: Callable[[Sequence[Alarm], Alarm], bool]
) -> tuple[list[tuple[list[Alarm], list[Alarm]]], list[Alarm]]:
    """Each cluster with the symptoms that it accounts for, and those that none does."""
    places = [_CausePlace(cluster) for cluster in clusters]
    groups, left = [(cluster, list[Alarm]()) for cluster in clusters], list[Alarm]()
    for alarm in symptoms:
        used = _used(alarm)
        owners = (
            own
            for (cluster, own), at in zip(groups, places, strict=True)
            if at.meets(used, alarm) and explains(cluster, alarm)
        )
        next(owners, left).append(alarm)
    return groups, left


def _fails(cluster: Sequence[Alarm], symptom: Alarm) -> bool:
    return any(alarm.problem.status == "fail" for alarm in cluster)


def _used(symptom: Alarm) -> set[str]:
    """The parts that a symptom may lie in, and those that hold them."""
    blamed = set(symptom.problem.parts)
    # A tool that fails is put down to its node, and a collective to all its nodes. The result knows the ports.
    tested = [part for part in symptom.result.parts if not blamed.isdisjoint(within(part))]
    if symptom.problem.status == "error":
        tested = list(symptom.result.parts)
    elif symptom.problem.cause == causes.MARGINAL or all(Part(part).kind == "uplinks" for part in blamed):
        tested += [part for suspect in symptom.problem.suspects for part in suspect.parts]
    return {whole for part in (*blamed, *tested) for whole in within(part)}


class _CausePlace:
    """Where a cause is."""

    def __init__(self, cluster: Sequence[Alarm]) -> None:
        self._parts = set(locate(cluster).parts)
        self._gpu_nodes = {node_of(part) for part in self._parts if Part(part).kind == "gpu"}
        self._rails = {within(part)[-2:][0] for part in self._parts}
        # What is wrong with a switch shows on the ports that the cause was seen on.
        self._parts |= {alarm.result.subject for alarm in cluster if alarm.result.parts == (alarm.result.subject,)}

    def meets(self, used: set[str], symptom: Alarm) -> bool:
        """Whether the test that showed a symptom was using it."""
        on_gpus = "gpudirect" in symptom.traits and not used.isdisjoint(self._gpu_nodes)
        return on_gpus or not (used.isdisjoint(self._parts) and self._rails.isdisjoint(symptom.problem.parts))


def _explains(cluster: Sequence[Alarm], symptom: Alarm) -> bool:
    cause = cluster[0].problem.cause
    if symptom.problem.cause == causes.LIMIT_UNSETTLED and not cause.proves_a_loss:
        return False
    slowed = {part for alarm in cluster for port, _ in alarm.problem.ceilings_gbps for part in within(port)}
    known = all(alarm.problem.ceilings_gbps for alarm in cluster) and symptom.result.is_path
    if known and slowed.isdisjoint(symptom.result.parts):
        return False
    # What only costs speed accounts for a low figure, even as a warning, but never for a dead path or a failed tool.
    if cause.explains:
        return not symptom.traits.isdisjoint(cause.explains) and symptom.result.value is not None
    if all(alarm.problem.status == "warn" for alarm in cluster):
        # A waived fault is still there, and accounts for a miss that a quiet retest cleared.
        waived = any(alarm.result.waiver for alarm in cluster)
        return waived and cause.explains is None and symptom.problem.cause == causes.MARGINAL
    return cause.explains is None or (cause.stops_tools and symptom.problem.status == "error")


def _finding(record: Record, cluster: Sequence[Alarm], symptoms: Sequence[Alarm]) -> Finding:
    cluster = sorted(cluster, key=lambda alarm: severity(alarm.problem.status))
    lead, place = cluster[0].problem, locate(cluster)
    worst_ones = [alarm.problem for alarm in cluster if alarm.problem.status == lead.status]
    itemised = (lead.cause.itemised or _in_a_switch(cluster[0])) and cluster[0].result.limit is None
    summary = _some((problem.summary for problem in worst_ones), _ITEMS_SHOWN if itemised else 1)
    summary += [] if "switches" in cluster[0].traits else switch_ends(record, lead, place.parts)
    # A fault that accounts for a figure under a guessed limit is the evidence that the limit lacked.
    statuses: list[Status] = [
        "fail" if alarm.problem.cause == causes.LIMIT_UNSETTLED else alarm.problem.status for alarm in symptoms
    ]
    shown = (alarm.problem.summary for alarm, status in zip(symptoms, statuses, strict=True) if status != "error")
    said = {sentence for text in summary for sentence in _sentences(text)}
    summary += [sentence for sentence in _sentences(next(shown, "")) if sentence not in said]
    remedies = [problem.next for problem in worst_ones[:_ITEMS_SHOWN]] if itemised else [lead.next]
    if lead.cause == causes.LIMIT_UNSETTLED:
        summary.append(NO_BLAME)
        remedies = [settling(result for _, result in record.results())]
    return Finding(
        cause=lead.cause,
        status=worst([*(alarm.problem.status for alarm in cluster), *statuses]),
        parts=place.parts,
        summary=" ".join(summary),
        next=" ".join([*_once_each(remedies), *_changes_for(record, lead.cause, place.parts)]),
        suspects=_suspects(lead, place),
        results=tuple(alarm.result.id for alarm in (*cluster, *symptoms)),
    )


def _suspects(lead: Problem, place: Place) -> tuple[Suspect, ...]:
    """The lead's own, unless other results have since cleared some of its parts."""
    stale = lead.undecided and not set(lead.parts) <= set(place.parts)
    return place.suspects if stale else lead.suspects or place.suspects


def _some(sentences: Iterable[str], most: int) -> list[str]:
    distinct = list(dict.fromkeys(sentences))
    if (more := len(distinct) - most) <= 0:
        return distinct
    return [*distinct[:most], f"{more} more results are like it." if more > 1 else "One more result is like it."]


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", text) if text else []


def _once_each(remedies: Sequence[str]) -> list[str]:
    """A sentence that several remedies share is said once, where it last occurs."""
    sentences = [sentence for remedy in remedies for sentence in _sentences(remedy)]
    return list(dict.fromkeys(reversed(sentences)))[::-1]


def _changes_for(record: Record, cause: Cause, parts: Sequence[str]) -> list[str]:
    ports = set(parts) if cause.applied else set()
    changes = [change for change in record.pending_changes if change.port.name in ports]
    if len(changes) <= _CHANGES_SHOWN:
        return [f"That would do this: {'; '.join(map(str, changes))}."] if changes else []
    made = {change.setting for change in changes if not change.refused}
    deeds = [deed for setting, deed in _DEEDS.items() if setting in made]
    deeds += ["refuse some changes"] if any(change.refused for change in changes) else []
    return [f"That would {', '.join(deeds)}; `railcheck show {record.run_id}` lists all {len(changes)} changes."]


# Beyond the two ends of a path, the evidence is too weak to take nodes out of service for.
_MOST_SUSPECTS = 2


def drain_list(fabric: Fabric, findings: Sequence[Finding]) -> list[str]:
    """The nodes that hold a failed part or hang on a failed leaf. A finding on the whole fabric adds none."""
    nodes_of = {node.name: {node.name} for node in fabric.nodes}
    with_leaves = nodes_of | {leaf.name: {port.node for port in leaf.ports} for leaf in fabric.topology.leaves}
    drained: set[str] = set()
    for finding in findings:
        wholes, cause = {node_of(part) for part in finding.parts}, finding.cause
        # What is wrong with a leaf concerns its nodes only if it costs their traffic something.
        costly = cause.symptom or cause.explains is None
        # Uplinks are mended on the switch, and its nodes are sound.
        held = (node_of(part) if node_of(part) in nodes_of else part for part in finding.parts)
        nodes = {name for whole in held for name in (with_leaves if costly else nodes_of).get(whole, ())}
        vague = finding.suspects and len(wholes) > _MOST_SUSPECTS
        broken = finding.status == "fail" if cause.drains is None else cause.drains
        if broken and not vague and len(nodes) < len(fabric.nodes):
            drained |= nodes
    return [node.name for node in fabric.nodes if node.name in drained]


Stop = Literal["interrupted", "time-limit", "unfinished"]
"""Why a run did not reach its end."""

_STOPS: dict[Stop, tuple[str, str]] = {
    "interrupted": ("The run was interrupted.", "Run again."),
    "time-limit": ("The run reached its time limit.", "Find the slow step, or raise the playbook's `time_limit`."),
    "unfinished": ("The run has not finished: it is still going, or it was killed.", "Wait for it, or run again."),
}


def conclude(record: Record, stopped: Stop | None = None) -> tuple[Verdict, list[Finding]]:
    findings = [*(_beside_changes(record, finding) for finding in diagnose(record)), *_expired_waivers(record)]
    findings += [*overdue(record), *_many_stalls(record, findings), *wear.findings(record, findings)]
    findings = list(_with_inventory_advice(record, findings))
    if stopped:
        summary, remedy = _STOPS[stopped]
        undo = f" `railcheck revert {record.run_id}` undoes what it changed." if record.apply else ""
        findings.append(_run_finding(causes.named(stopped), "error", (), summary, remedy + undo))
    elif record.baseline:
        findings += _coverage(record, record.baseline)
    statuses = {step.status for step in record.steps} | {finding.status for finding in findings}
    tested = any(step.status in ("pass", "warn") for step in record.steps) or any(d.last for d in record.deferred)
    verdict: Verdict = "incomplete"
    if "fail" in statuses and stopped in (None, "time-limit"):
        verdict = "fail"
    elif tested and not statuses & {"error", "blocked"}:
        verdict = "pass"
    elif not any(finding.status in ("error", "blocked") for finding in findings):
        findings.append(_nothing_measured(record))
    findings = [finding.having(command=_command(record, finding)) for finding in findings]
    return verdict, sorted(findings, key=lambda finding: severity(finding.status))


def _command(record: Record, finding: Finding) -> str | None:
    """The run that follows the fix. A warning needs none, unless --apply is the fix."""
    if record.replay_of:  # It cannot be resumed.
        return None
    mendable = finding.cause.applied and any(c.port.name in finding.parts for c in record.pending_changes)
    if finding.cause in (causes.NOT_COMPARABLE, causes.INTERNAL_ERROR) or (finding.status == "warn" and not mendable):
        return None
    asked = record.invocation
    words = ["railcheck", "run", "--resume", record.run_id]
    if asked and asked.unattended and mendable:
        # That playbook may not change a node, so the platform's own has to.
        words = ["railcheck", "run", "-i", asked.inventory, *(["--sim"] if record.simulated else [])]
    # Ports that a failure kept from being set up still need it.
    words += ["--apply"] if record.apply or mendable else []
    words += ["--accept-new-host-keys"] if finding.cause == causes.HOST_KEY_UNKNOWN else []
    words += ["--allow-drills"] if asked and asked.allow_drills else []
    steps = dict.fromkeys(result.partition(".")[0] for result in finding.results if finding.cause == causes.UNCONFIRMED)
    words += [word for step in steps for word in ("--confirm", step)]
    words += ["--persist"] if asked and asked.persist else []
    words += ["--runs-dir", asked.runs_dir] if asked and asked.runs_dir else []
    return shlex.join(words)


def _run_finding(cause: Cause, status: Status, parts: tuple[str, ...], summary: str, remedy: str) -> Finding:
    return Finding(cause=cause, status=status, parts=parts, summary=summary, next=remedy)


def _nothing_measured(record: Record) -> Finding:
    """For a run that is incomplete, though no result says whose fault that is."""
    for step, result in record.results():
        if result.status in ("blocked", "error"):
            summary = f"Step {step.number} could not test {result.subject}: {result.reason.rstrip('.')}."
            remedy = "Run again. If it stays so, read that step's evidence."
            return _run_finding(causes.NOTHING_MEASURED, "error", result.parts, summary, remedy)
    remedy = "Choose steps that this fabric has the parts for; `railcheck plan` lists them."
    return _run_finding(causes.NOTHING_MEASURED, "error", (), "Every step of this run was skipped.", remedy)


def _beside_changes(record: Record, finding: Finding) -> Finding:
    nodes = {node_of(part) for part in finding.parts}
    changes = record.baseline.config_changes if record.baseline else ()
    near = [c for c in changes if node_of(c.part) in nodes or any(node_of(part) in nodes for part in c.also)]
    # Only the first few are shown.
    near.sort(key=lambda c: not (c.replaced and not {c.part, *c.also}.isdisjoint(finding.parts)))
    return finding.having(config_changes=tuple(map(str, near)))


def _with_inventory_advice(record: Record, findings: list[Finding]) -> Iterator[Finding]:
    """The line that declines what was not measured, and why a finding fails though its cause is waived."""
    results = {result.id: result for _, result in record.results() if result.problem}
    names = {key: name for key, result in results.items() if result.problem and (name := result.problem.declinable)}
    line = f"`decline: [{', '.join(sorted({*record.declined, *names.values()}))}]`"
    for finding in findings:
        own, more = [results[key] for key in finding.results if key in results], ""
        if finding.status == "error" and any(result.id in names for result in own):
            more = f" To accept the run without what it did not measure, add this to the inventory: {line}."
        elif finding.status == "fail" and own and own[0].waiver:
            steps = ", ".join(dict.fromkeys(str(r.step) for r in own if r.status != "warn"))
            more = f" The waiver does not cover what step {steps} found."
        elif finding.cause == causes.PACKET_LOSS and any(stall.repeated for stall in record.stalls):
            more = " But first run again: a stall cut this run's traffic off in mid-flow, which also does this."
        if finding.parts and all(Part(part).device in record.partners for part in finding.parts):
            more += " That node is only a partner here, and a later run avoids one that has failed."
        yield finding.having(next=finding.next + more)


_MANY_STALLS = 3


def _many_stalls(record: Record, findings: Sequence[Finding]) -> Iterator[Finding]:
    counts = Counter(node for stall in record.stalls for node in stall.nodes)
    given_up = any(finding.cause == causes.KEEPS_STALLING for finding in findings)
    if not given_up and (nodes := in_order(node for node, count in counts.items() if count >= _MANY_STALLS)):
        summary = f"{nodes[0]} was cut off by {counts[nodes[0]]} stalls. What they cut off was repeated."
        yield _run_finding(causes.KEEPS_STALLING, "warn", nodes, summary, causes.AGAINST_STALLS)


def _expired_waivers(record: Record) -> Iterator[Finding]:
    for waiver in (waiver for waiver in record.waivers if waiver.expires < record.started.date()):
        summary = f"The waiver of {waiver.check} on {waiver.part} ended on {waiver.expires}."
        yield _run_finding(
            causes.WAIVER_EXPIRED, "warn", (waiver.part,), summary, "Remove it from the inventory, or renew it."
        )


def _coverage(record: Record, use: BaselineUse) -> Iterator[Finding]:
    """Where the run and its baseline do not cover the same things."""
    baseline, renew = f"baseline {use.version}", "If that is intended, accept the fabric again and save a new baseline."
    if use.missing:
        summary = f"These parts are in {baseline}, and not in this run."
        yield _run_finding(causes.BASELINE_MISSING, "warn", use.missing, summary, renew)
    # Where nothing could be measured, the finding that says why is the one to read.
    held_up = record.deferred or any(step.status in ("fail", "error", "blocked") for step in record.steps)
    explained = not use.uncompared and held_up
    if not use.compared and not explained:
        summary = f"Nothing in this run has the same part and parameters as anything in {baseline}."
        remedy = (
            f"Give the steps the `with` that `railcheck baseline show {use.version}` lists, or save a new baseline."
        )
        yield _run_finding(causes.NOT_COMPARABLE, "error", (), summary, remedy)
    elif use.uncompared and (use.new or not record.nodes):  # A few nodes form other groups than all of them.
        why = "these new parts are compared with like ones" if use.new else "the steps or parameters are new"
        summary = f"{use.uncompared} of the measurements have no figure of their own in {baseline}: {why}."
        yield _run_finding(causes.BASELINE_NEW, "warn", use.new, summary, renew)
