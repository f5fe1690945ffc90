"""A night on a fleet in use: what the jobs account for, and which of the tests that they put off can wait."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.deferrals import Deferral, LastMeasured, name_of, parts_tested
from orchestrator.record.results import Finding, Result, amount, node_of, within
from orchestrator.record.run import Record, StepRecord
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import by_number, hostlist
from orchestrator.topology.model import Leaf
from orchestrator.topology.parts import Part

IDLE = "idle"
"""The check, and the metric of any look at whether a node is in use."""
DAY_S = 86400
History = Callable[[str, str], LastMeasured | None]
"""By test and part."""
CONGESTION = "A job's traffic does that."
_SHOWN = 3


def shared_leaves(fabric: Fabric, record: Record) -> set[Leaf]:
    """Those whose uplinks may carry a job: it has nodes on several leaves, or sends to a peer that is not known.

    Uplinks that have no idle node on one side cannot be tested either.
    """
    busy, topology, shared = set(record.in_use), fabric.topology, set[Leaf]()
    sends = len(busy) == 1 and any(
        r.metric == IDLE and r.problem and r.problem.cause == causes.NODE_BUSY for _, r in record.results()
    )
    for network in topology.networks if busy else ():
        leaves = {leaf for port in network if port.node in busy and (leaf := topology.leaf(port)) and leaf.uplinks}
        shared |= leaves if sends or len(leaves) > 1 else set()
        own = {leaf for leaf in map(topology.leaf, network) if leaf and leaf.uplinks}
        idle = own & {topology.leaf(port) for port in network if port.node not in busy}
        if len(own) > 1:
            shared |= own - idle if len(idle) > 1 else own
        # Between pods, it also takes what all of their leaves share.
        if len(pods := {leaf.pod for leaf in leaves}) > 1:
            shared |= {leaf for port in network if (leaf := topology.leaf(port)) and leaf.pod in pods}
    return shared


@dataclass
class Beside:
    """One step's results, in the light of the jobs that the run has found."""

    fabric: Fabric
    record: Record
    step: StepRecord
    shared: Collection[Leaf]

    def as_measured(self, result: Result) -> Result:
        """A miss over shared uplinks is not retested, which would load them more and settle nothing."""
        if not (_is_miss(result) and self._crossed(result)):
            return result
        # A collective that has passed goes on to the next, and a path that has would clear its ports.
        return _unproven(result).having(status="pass" if "collective" in self.step.traits else "skipped")

    def without_blame(self, results: Sequence[Result]) -> list[Result]:
        """What a job's own traffic can cause is no fault. Flaps, damaged data and dead paths still are."""
        misses = [r for r in results if _is_miss(r) or (r.in_use and r.evidence and not r.problem)]
        crossing = {result.id: leaves for result in misses if (leaves := self._crossed(result))}
        if "collective" in self.step.traits and any(result.problem for result in misses if result.id in crossing):
            # The verdicts on single nodes that followed from those jobs.
            derived = (r for r in misses if r.round is None and any(Part(part).is_port for part in r.parts))
            crossing = dict.fromkeys((r.id for r in derived), next(iter(crossing.values()))) | crossing
        proven = {end for result in results if result.status == "pass" and result.value for end in _ends(result)}
        figures = {(result.subject, result.metric) for result in results if result.value}

        def judged(result: Result) -> Result:
            if leaves := crossing.get(result.id):
                own = (part for part, role in _ends(result) if (part, role) not in proven)
                unproven = _unproven(result) if result.problem else result
                return unproven.having(status="skipped", parts=(*own, *_above(leaves)))
            # The sum of such paths, from a node that also has a sum inside its leaf.
            if crossing and result.status == "blocked" and (result.subject, result.metric) in figures:
                return result if result.parts else set_aside(result, result.reason)
            if self._congestion(result):
                return set_aside(result, f"{result.reason} {CONGESTION}")
            return result

        return list(map(judged, results))

    def _crossed(self, result: Result) -> list[Leaf]:
        by_network = grouped(place for part in result.parts for place in self._places.get(part, ()))
        taken = (leaf for leaves in by_network.values() if len(set(leaves)) > 1 for leaf in leaves)
        return [leaf for leaf in dict.fromkeys(taken) if leaf in self.shared]

    @cached_property
    def _places(self) -> dict[str, list[tuple[int, Leaf]]]:
        """By port and by rail."""
        leaves = self.fabric.topology.leaves
        return grouped((name, (p.index, leaf)) for leaf in leaves for p in leaf.ports for name in within(p.name)[:-1])

    def _congestion(self, result: Result) -> bool:
        """Drops on a busy port or a shared uplink."""
        if not (result.problem and result.problem.cause == causes.PACKET_LOSS and result.status == "warn"):
            return False
        used = {*self.record.in_use, *(name for leaf in self.shared for name in (leaf.name, *leaf.above))}
        return not used.isdisjoint(map(node_of, result.parts))

    def settled(self, results: Sequence[Result], history: History) -> tuple[list[Result], list[Deferral]]:
        """What jobs kept from being measured is skipped where that can wait, and otherwise blocked."""
        test = name_of(self.step.check, self.step.title, self.step.settings)
        # That a node is in use is itself no test.
        put_off = (r for r in results if r.in_use and r.metric != IDLE and self.step.check != IDLE)
        parts = dict.fromkeys(part for result in put_off for part in parts_tested(result))
        alike = grouped(((history(test, part), self._ages(part)), part) for part in parts)
        deferrals = [
            Deferral(test=test, parts=tuple(own), last=last, ages=ages, excused=self._can_wait(last, ages=ages))
            for (last, ages), own in alike.items()
        ]
        due = {part for each in deferrals if not each.excused for part in each.parts}
        return [
            result.having(status="skipped" if due.isdisjoint(parts_tested(result)) else "blocked")
            if result.in_use
            else result
            for result in results
        ], deferrals

    def _can_wait(self, last: LastMeasured | None, *, ages: bool) -> bool:
        if last and not last.passed:
            return False
        return not ages or bool(last and last.age_s <= (self.record.excuse_s or 0))

    def _ages(self, part: str) -> bool:
        """Uplinks may never be free of jobs, nor a leaf have enough idle nodes to crowd a port that is tested alone."""
        crowds = "uplinks" in self.step.traits and any(
            "rail-bandwidth" in step.traits and "uplinks" not in step.traits for step in self.record.steps
        )
        return node_of(part) in self._nodes and not crowds

    @cached_property
    def _nodes(self) -> set[str]:
        return {node.name for node in self.fabric.nodes}


def _is_miss(result: Result) -> bool:
    return bool(result.problem and result.value is not None and result.unit in ("Gb/s", "GB/s", "us"))


def _unproven(miss: Result) -> Result:
    why = f"{amount(miss.value or 0, miss.unit)} over uplinks that jobs use, which proves nothing"
    return set_aside(miss, why).having(in_use=True)


def _ends(result: Result) -> list[tuple[str, int]]:
    """That a port sends well does not show that it receives well."""
    return [(part, place if result.is_path else 0) for place, part in enumerate(result.parts)]


def _above(leaves: Iterable[Leaf]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for leaf in leaves for name in (leaf.uplinks_name, *leaf.above)))


def set_aside(result: Result, why: str) -> Result:
    kept = result.model_dump(include={"id", "subject", "metric", "parts", "evidence", "round"})
    return Result(**kept, status="skipped", reason=why)


def overdue(record: Record) -> Iterator[Finding]:
    """For what was put off and cannot wait. It is one finding, as the jobs are its one cause."""
    if not (due := [each for each in record.deferred if not each.excused]):
        return
    seen = [r for _, r in record.results() if r.in_use and r.problem and r.problem.cause in causes.IN_USE]
    # A node is as overdue as its worst test.
    due.sort(key=lambda each: (each.last.passed, -each.last.age_s) if each.last else (True, -float("inf")))
    worst = {node_of(part): each for each in reversed(due) for part in each.parts}
    wholes = sorted(worst, key=by_number)
    reasons = grouped((_why(record, worst[name]), name) for name in sorted(wholes, key=lambda n: due.index(worst[n])))
    seen.sort(key=lambda result: worst.keys().isdisjoint(map(node_of, result.parts)))
    said = [f"{hostlist(names)} could not be tested, and {why}." for why, names in reasons.items()]
    more = [f"{len(said) - _SHOWN} more are like that."] if len(said) > _SHOWN else []
    found = [result.problem for result in seen if result.problem]
    remedy = found[0].next if found else "Run again while the nodes are idle."
    if all(each.last and each.last.passed for each in due):
        remedy += " To wait longer, raise `excuse_days` of `idle` under `settings` in the inventory."
    yield Finding(
        cause=found[0].cause if found else causes.NODE_BUSY,
        status="blocked",
        parts=tuple(wholes),
        summary=" ".join([*said[:_SHOWN], *more, *(problem.summary for problem in found[:1])]),
        next=remedy,
        results=tuple(dict.fromkeys(r.id for r in (*seen, *(r for _, r in record.results() if _held(r))))),
    )


def _held(result: Result) -> bool:
    return result.in_use and result.status == "blocked"


def _why(record: Record, due: Deferral) -> str:
    if not due.last:
        return f"no recent run has measured {due.test} there"
    if not due.last.passed:
        return f"{due.test} last failed there, in run {due.last.run_id}"
    days, most = due.last.age_s / DAY_S, (record.excuse_s or 0) / DAY_S
    return f"{due.test} has gone unmeasured there for {days:.1f} days, where {most:g} are allowed"
