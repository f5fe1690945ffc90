"""Procedures for jobs on groups of GPUs: which groups run, and how a failed one is bisected to the nodes at fault."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.diagnosis import limits
from orchestrator.diagnosis.limits import below_peers, misses_a_guess, proven, typical
from orchestrator.diagnosis.peers import PEER_LOSS_PERCENT, Peers, Retake, Usual
from orchestrator.diagnosis.rounds import (
    Group,
    Known,
    Parallel,
    Procedure,
    Round,
    blocked,
    measured,
    of_subject,
    round_name,
    side_by_side,
)
from orchestrator.lists import some
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, Suspect, node_of
from orchestrator.spec.fabric import Fabric, Medium
from orchestrator.topology.model import Node

ScopeName = Literal["node", "domain", "unit", "all"]


@dataclass(frozen=True)
class Job:
    """Nodes that run a collective together."""

    name: str
    nodes: tuple[Node, ...]
    over: Medium
    timed: bool = True
    """Otherwise its nodes have only some of their ports, and it only shows that NCCL works over those."""
    retest: bool = False
    """It is part of a job that failed. Its nodes log how they connect, and a guessed floor does not judge it."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)

    @property
    def group(self) -> Group:
        ports = (port.name for node in self.nodes for port in node.ports) if self.over == "rails" else ()
        return Group(self.name, (*self.names, *ports))

    def without(self, names: Collection[str]) -> "Job":
        return replace(self, nodes=tuple(node for node in self.nodes if node.name not in names))


Scope = Sequence[Job]
"""Jobs that share no node, and so run side by side."""


def networked(fabric: Fabric) -> bool:
    return len(fabric.nodes) > 1 and bool(fabric.subnets)


def by_name(fabric: Fabric, wanted: Collection[ScopeName]) -> list[Scope]:
    """A scope that has nothing to test, or that would repeat a larger one, is left out."""
    scopes: list[Scope] = []
    if "node" in wanted:
        # A lone GPU has no peer in its node, and pairs are the smallest groups that can be compared.
        scopes.append(of_size(fabric, 1) if fabric.gpus.count > 1 else of_size(fabric, 2, "pair"))
    if "domain" in wanted:
        domains = fabric.topology.nvlink_domains
        scopes.append([Job(domain.name, domain.nodes, "nvlink") for domain in domains if len(domain.nodes) > 1])
    if "unit" in wanted and any(len(unit.nodes) > 1 for unit in fabric.topology.units):
        scopes.append(_over_rails(fabric, {unit.name: unit.nodes for unit in fabric.topology.units}))
    if "all" in wanted:
        scopes.append(of_size(fabric, len(fabric.nodes)))
    distinct = {tuple((job.names, job.over) for job in scope): scope for scope in scopes if scope}
    return list(distinct.values())


def of_size(fabric: Fabric, size: int, called: str = "group") -> Scope:
    """So many nodes at a time."""
    if size == 1:
        return [Job(node.name, (node,), "node") for node in fabric.nodes if fabric.gpus.count > 1]
    starts = range(0, len(fabric.nodes), size)
    return _over_rails(fabric, {f"{called}{n}": fabric.nodes[at : at + size] for n, at in enumerate(starts)})


def _over_rails(fabric: Fabric, groups: dict[str, tuple[Node, ...]]) -> Scope:
    """A node that is alone in its group joins the group before, or else the one after."""
    jobs: list[Job] = []
    for name, nodes in groups.items() if networked(fabric) else ():
        if jobs and 1 in (len(nodes), len(jobs[-1].nodes)):
            jobs[-1] = replace(jobs[-1], nodes=jobs[-1].nodes + nodes)
        else:
            jobs.append(Job(name, nodes, "rails"))
    return [replace(jobs[0], name="all")] if len(jobs) == 1 else jobs


def crowding(fabric: Fabric, nodes: Sequence[Node]) -> Counter[object]:
    """How many of these nodes are on each leaf of the first rail. The other rails' leaves are filled alike."""
    return Counter(fabric.topology.leaf(node.ports[0]) for node in nodes if node.ports)


# Jobs for the nodes that a bad port or switch keeps out of every scope over the rails.
#


# Few enough for every node to log how it connects.
_JOB_NODES = 4


def stranded_jobs(known: Known, stranded: Collection[str], unfit: Collection[str]) -> list[Job]:
    """For the nodes that a bad port or switch keeps out of every scope over the rails.

    Without them, one bad switch would hide whatever is wrong with NCCL's own set-up until the next run. Each stays on
    one leaf of every rail that all its nodes can use, so it needs no uplink and no spine.
    """
    fabric = known.fabric
    rails: dict[str, set[int]] = {}
    by_leaf: dict[object, list[Node]] = defaultdict(list)
    for node in fabric.nodes:
        own = set(range(fabric.rails)) - {port.rail for port in node.ports if known.blocker(port)}
        if own and node.name not in unfit and (leaf := fabric.topology.leaf(node.ports[0])):
            rails[node.name] = own
            by_leaf[leaf].append(node)
    found = []
    for group in (group for nodes in by_leaf.values() for group in _groups(nodes, stranded)):
        if shared := set.intersection(*(rails[node.name] for node in group)):
            nodes = (n.having(ports=tuple(p for p in n.ports if p.rail in shared)) for n in group)
            name = f"{group[0].name} to {group[-1].name} on rails {','.join(map(str, sorted(shared)))}"
            found.append(Job(name, tuple(nodes), "rails", timed=False))
    return found


def _groups(neighbours: Sequence[Node], stranded: Collection[str]) -> Iterator[Sequence[Node]]:
    """A node that is stranded alone gets a neighbour for company, and one that is left over joins the last group."""
    nodes = [node for node in neighbours if node.name in stranded]
    if len(nodes) == 1:
        nodes += [node for node in neighbours if node.name not in stranded][:1]
    for start in range(0, len(nodes) - 1, _JOB_NODES):
        yield nodes[start:] if len(nodes) - start == _JOB_NODES + 1 else nodes[start : start + _JOB_NODES]


Names = tuple[str, ...]
Trial = Callable[[Sequence[Names]], Procedure[Sequence[Result]]]
"""Asks for the failed test on each of these groups, side by side."""

_SMALLEST_HALVED = 4
# Each round may cost a timeout. With few good nodes, the suspects that are left stay suspects.
_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Blame:
    nodes: Names
    problem: Problem
    retest: Result | None = None
    """The smaller test that showed it, if it took one."""


def _nodes_of(problem: Problem) -> Names:
    return tuple(dict.fromkeys(map(node_of, problem.parts)))


def _told(group: Names, problem: Problem) -> bool:
    """Whether the failure itself says which nodes are at fault."""
    return len(group) == 1 or not (problem.undecided or len(_nodes_of(problem)) >= len(group))


def _within(problem: Problem, nodes: Names, more: str, *, undecided: bool) -> Problem:
    """The problem, put down to these nodes alone."""
    named = set(nodes)
    parts = tuple(part for part in problem.parts if node_of(part) in named) or nodes
    suspects = tuple(suspect.having(parts=parts) for suspect in problem.suspects)
    summary = f"{problem.summary} {more}"
    return problem.having(parts=parts, summary=summary, suspects=suspects, undecided=undecided)


@dataclass
class _Search:
    trial: Trial
    good: list[str]
    position: Mapping[str, int]
    blames: list[Blame] = field(default_factory=list)
    together: list[Names] = field(default_factory=list)
    """The groups that fail though their parts do not."""
    small: list[Names] = field(default_factory=list)

    def _run(self, groups: Sequence[Names]) -> Procedure[dict[Names, Result]]:
        """The groups that failed. The nodes of the others are good from now on."""
        results = dict(zip(groups, (yield from self.trial(groups)), strict=True))
        failed = {group: result for group, result in results.items() if result.problem and result.status != "warn"}
        passed = [node for group in results if group not in failed for node in group]
        self.good = list(dict.fromkeys([*self.good, *passed]))
        return failed

    def _settled(self, group: Names, result: Result) -> bool:
        if result.problem and _told(group, result.problem):
            self.blames.append(Blame(_nodes_of(result.problem), result.problem, result))
            return True
        return False

    def halve(self, groups: Sequence[Names]) -> Procedure[None]:
        while groups:
            self.small += [group for group in groups if len(group) < _SMALLEST_HALVED]
            halves = {g: (g[: len(g) // 2], g[len(g) // 2 :]) for g in groups if len(g) >= _SMALLEST_HALVED}
            failed = (yield from self._run([half for both in halves.values() for half in both])) if halves else {}
            self.together += [group for group, both in halves.items() if failed.keys().isdisjoint(both)]
            groups = [half for half, result in failed.items() if not self._settled(half, result)]

    @property
    def _blamed(self) -> set[str]:
        return {node for blame in self.blames for node in blame.nodes}

    def find_a_good_pair(self, nodes: Sequence[str]) -> Procedure[None]:
        """Where nothing has passed, try these nodes in pairs that they have not yet been in, the suspects last."""
        suspects = {node for group in self.small for node in group}
        tried = set(map(frozenset, self.small))
        for _ in range(_MOST_ROUNDS if suspects else 0):
            blamed = self._blamed
            free, pairs = sorted((node for node in nodes if node not in blamed), key=suspects.__contains__), []
            while free and not self.good:
                node = free.pop(0)
                if partner := next((other for other in free if frozenset((node, other)) not in tried), None):
                    free.remove(partner)
                    pairs.append((node, partner))
            if not pairs:
                return
            tried.update(map(frozenset, pairs))
            for pair, result in (yield from self._run(pairs)).items():
                self._settled(pair, result)

    def pair_with_good(self) -> Procedure[None]:
        """The nearest partner is the likeliest to be on the same leaves."""
        for _ in range(_MOST_ROUNDS):
            free, cleared = list(self.good), {*self.good, *self._blamed}
            pairs: list[Names] = []
            for node in [node for group in self.small for node in group if node not in cleared][: len(free)]:
                distances = [abs(self.position[other] - self.position[node]) for other in free]
                pairs.append((node, free.pop(distances.index(min(distances)))))
            if not pairs:
                break
            for (node, partner), result in (yield from self._run(pairs)).items():
                if result.problem and not self._settled((node, partner), result):
                    more = f"That was {node} paired with {partner}, which passes with other nodes."
                    self.blames.append(Blame((node,), _within(result.problem, (node,), more, undecided=False), result))
        good = set(self.good)
        self.together += [group for group in self.small if good.issuperset(group)]

    def conclude(self, job: Names, problem: Problem) -> list[Blame]:
        own = set(job)
        blames = [blame for blame in self.blames if not own.isdisjoint(blame.nodes)]
        named = {node for blame in blames for node in blame.nodes}
        if len(blames) > 1 and named >= own and len({blame.problem.cause for blame in blames}) == 1:
            more = "Each of its nodes fails with other partners too, so look at what they share."
            return [Blame(job, _within(problem, job, more, undecided=False))]
        if together := tuple(node for group in self.together if group[0] in own for node in group):
            more = (
                f"In smaller groups {some(together, 4)} all pass, so no one node is at fault: it lies in what joins "
                "them, such as their switches' uplinks, or it comes and goes."
            )
            blames.append(Blame(together, _within(problem, together, more, undecided=False)))
        cleared = {*named, *self.good}
        left = tuple(node for group in self.small if group[0] in own for node in group if node not in cleared)
        if left and len(left) < len(job):
            more = f"It was narrowed to {some(left, 4)}, and there were too few good partners to go further."
            blames.append(Blame(left, _within(problem, left, more, undecided=True)))
        return blames or [Blame(job, problem)]


def bisect(
    failed: Mapping[Names, Problem], good: Sequence[str], order: Sequence[str], trial: Trial
) -> Procedure[dict[Names, list[Blame]]]:
    """For each failed job, what is to blame. `good` nodes have passed the same test, and `order` is the design's."""
    search = _Search(trial, list(good), {name: position for position, name in enumerate(order)})
    told = {job for job, problem in failed.items() if _told(job, problem)}
    search.blames += [Blame(_nodes_of(problem), problem) for job, problem in failed.items() if job in told]
    yield from search.halve([job for job in failed if job not in told])
    yield from search.find_a_good_pair([node for job in failed for node in job])
    yield from search.pair_with_good()
    return {job: search.conclude(job, problem) for job, problem in failed.items()}


def bisection_s(nodes: int, deadline_s: Callable[[int], float]) -> float:
    """How long a hung job takes to narrow to one node. `deadline_s` is that of a launch on so many nodes."""
    halves = (math.ceil(nodes / 2**cuts) for cuts in range(nodes.bit_length()))
    return sum(map(deadline_s, halves)) + _MOST_ROUNDS * deadline_s(2) if nodes > 1 else 0


# A failure hides those behind it, so the rest of its job runs again: this often, for each collective and scope.
_RERUNS = 3
_SMALL_GROUP_NODES = 5
# What a ring over several rails may lose by being a node or two longer than its peers.
_SIZE_LOSS_PERCENT = 3
_EXCHANGES = ("alltoall", "sendrecv")
# The only public exchange between NVLink domains reaches 47% of its rails, where others nearly fill them.
_BETWEEN_RACKS_SHARE = 0.45
_PEERS = {"node": "the other nodes", "nvlink": "the other NVLink domains", "rails": "the other groups like it"}
READY, VERSION, ENVIRONMENT = "ready", "version", "environment"
"""What a round can ask for beside a collective: the nodes that cannot take part, a skew of the versions seen so far,
and the settings that these jobs passed under."""


@dataclass
class Collectives:
    """Takes the scopes in turn, narrows what fails, and leaves it out of what follows."""

    known: Known
    peer_loss_percent: int
    collectives: Sequence[str]
    left_out: dict[str, str] = field(default_factory=dict)
    """By node, why it takes part in no further scope."""
    _told: set[str] = field(default_factory=set)
    _stranded: set[str] = field(default_factory=set)
    _retested: dict[Hashable, float] = field(default_factory=lambda: defaultdict(float))
    """By collective and way, the best share of their ceiling that retests side by side have typically reached."""

    def run(self, scopes: Sequence[Scope]) -> Procedure[list[Job]]:
        """Gives the last scope's jobs that ran every collective."""
        jobs: list[Job] = []
        for scope in scopes:
            jobs = yield from self._ready(scope, last=scope is scopes[-1])
            yield from self._collective(self._without_waived(jobs), self.collectives[0], ())
            jobs = [rest for job in jobs if _runnable(rest := job.without(self.left_out))]
            for position, collective in enumerate(self.collectives):
                jobs = yield from self._collective(jobs, collective, self.collectives[position + 1 :])
            yield from self._compare_versions(scopes)
        if partial := stranded_jobs(self.known, self._stranded, self.left_out):
            yield from self._collective(partial, self.collectives[0], ())
            yield from self._compare_versions(scopes)
        yield Round([job.without(self.left_out) for job in jobs if job.over == "rails"], "", ENVIRONMENT)
        return jobs

    def _without_waived(self, jobs: Sequence[Job]) -> list[Job]:
        """A job runs at the pace of a waived part, which would hide a slow node beside it."""

        def slowed(job: Job) -> list[str]:
            alone = (replace(job, nodes=(node,)) for node in job.nodes)
            return [own.names[0] for own in alone if self.known.waived_share(own.group) < 1]

        rests = (replace(job.without(slow), name=f"{job.name} (unwaived)") for job in jobs if (slow := slowed(job)))
        return [job for job in rests if _runnable(job)]

    def _ready(self, scope: Scope, *, last: bool) -> Procedure[list[Job]]:
        """The jobs without the nodes that cannot take part. Each of those is reported once."""
        over, metric, absent = scope[0].over, self.collectives[0], set[str]()
        alone = [Job(node.name, (node,), over) for job in scope for node in job.nodes]
        # MPI introduces the ranks of any job between nodes over the rails, if they carry IP.
        needs = "rails" if over == "nvlink" and self.known.fabric.addressed else over
        for job in alone:
            if reason := self.left_out.get(job.name) or self.known.blocker(replace(job, over=needs).group):
                absent.add(job.name)
                self._stranded.update([job.name] if over == "rails" else [])
                if job.name not in self._told:
                    yield blocked(job.group, metric, reason)
        if over != "node":
            # A node that is busy would otherwise cost its whole job a round.
            for result in (yield Round([job for job in alone if job.name not in absent], "", READY, record=True)):
                absent.add(result.subject)
                self.left_out[result.subject] = result.reason
        self._told |= absent
        jobs = [job.without(absent) for job in scope]
        for job in jobs:
            if len(job.nodes) == 1 and over != "node" and (last or over == "nvlink"):
                yield blocked(job.group, metric, "no other node is ready")
        return [job for job in jobs if _runnable(job)]

    def _collective(self, jobs: Sequence[Job], collective: str, following: Sequence[str]) -> Procedure[list[Job]]:
        """Run it on these jobs, and return those that go on to the next collective."""
        going_on: list[Job] = []
        good: list[str] = []
        for _ in range(1 + _RERUNS):
            if not jobs:
                break
            name = round_name(collective, jobs[0].over, *(word for job in jobs for word in (job.name, *job.names)))
            first = yield Round(jobs, name, collective, record=True, retry="measured")
            by_floor = dict(zip(jobs, first, strict=True))
            results = yield from self._among_peers(by_floor, collective, name)
            failed = {job: result for job, result in results.items() if result.status not in ("pass", "warn")}
            # A job that misses a guessed floor as its peers do is not at fault. With no peer, it is searched for one.
            doubtful = {job for job, result in failed.items() if misses_a_guess(result)}
            failed = {job: result for job, result in failed.items() if job not in doubtful or len(jobs) == 1}
            good += [node for job in jobs if job not in failed for node in job.names]
            # Near the floor, noise would pick the smaller groups that fail.
            alike = len(failed) == len(jobs) and all(map(_at_floor, failed.values()))
            share = _share_reached(results.values(), fewest=1 if alike else 2)
            if alike and len(jobs) > 1:
                blames = {job.names: [_shared_by_all(job, result)] for job, result in failed.items()}
            else:
                blames = yield from self._narrow(failed, good, share)
            # Likewise one that is slower only than groups of another shape.
            doubtful |= {job for job in failed if below_peers(failed[job]) and self._unlike(job, jobs)}
            for job in [job for job in failed if job in doubtful and not _singled_out(job, blames.get(job.names, []))]:
                if below_peers(failed.pop(job)):
                    results[job] = by_floor[job]
            # Each has been compared with its like, and groups of its size need not be that.
            for result in (result for job, result in results.items() if job not in failed):
                yield from limits.unsettled(self.known.step.check, [result])
            going_on += [job for job in jobs if job not in failed]
            jobs = []
            for job, result in failed.items():
                rest = job.without((yield from self._blame(job, result, blames.get(job.names, []))))
                if _runnable(rest) and len(rest.nodes) < len(job.nodes):
                    jobs.append(replace(rest, name=f"{job.name} (rest)"))
                elif 0 < len(rest.nodes) < len(job.nodes):
                    # The partner of a waived node must not pass without the other collectives.
                    going_on += [job] if self.left_out.keys().isdisjoint(job.names) else []
                elif result.value is not None:
                    going_on.append(job)
                else:  # Each launch would run into the same thing, and a hang costs minutes.
                    yield from (blocked(job.group, later, f"{collective} could not be measured") for later in following)
        for job in jobs:
            yield blocked(job.group, collective, f"{1 + _RERUNS} launches in a row failed, each on other nodes")
        return going_on

    def _unlike(self, job: Job, jobs: Sequence[Job]) -> bool:
        """Whether no other group has its size and as many leaves. Only nodes of one GPU are compared even so."""
        fabric = self.known.fabric
        shapes = Counter((len(each.nodes), len(crowding(fabric, each.nodes))) for each in jobs)
        return fabric.gpus.count == 1 and shapes[len(job.nodes), len(crowding(fabric, job.nodes))] == 1

    def _among_peers(self, results: dict[Job, Result], collective: str, name: str) -> Procedure[dict[Job, Result]]:
        def retake(doubtful: Sequence[Job], again: str) -> Procedure[dict[Job, Result]]:
            # Jobs over the rails share the uplinks, so the conditions are the same only with all of them.
            jobs = [j for j, r in results.items() if j in doubtful or (j.over == "rails" and r.value is not None)]
            return measured(jobs, round_name(again), collective)

        kind = functools.partial(_job_kind, self.known.fabric)
        shapes = {(kind(job, result), len(job.nodes)) for job, result in results.items() if result.value is not None}
        unequal = len(shapes) > len({own for own, _ in shapes})
        peers = self._peers(next(iter(results)), kind, retake, unequal=unequal)
        # A job on a waived part is compared with what the waiver leaves of the others' rate.
        for job, result in results.items():
            shape, share = own = kind(job, result)
            like = [r.value for j, r in results.items() if r.value and kind(j, r) == (shape, 1)] if share < 1 else ()
            peers.usual |= {own: Usual(typical(like) * share * limits.WAIVER_ROOM)} if like else {}
        return peers.compared(results, name)

    def _retest(self, jobs: Sequence[Job], collective: str, usual_share: float, name: str) -> Procedure[list[Result]]:
        """Smaller groups have no peers of their own, and are compared with the share of their ceiling that others got.

        That takes the place of a guessed floor, which could not tell a slow group from the rest.
        """
        figures, kind = (yield from measured(jobs, name, collective)), (collective, jobs[0].over)
        spanning = [job for job in jobs if _between_racks(self.known.fabric, job, collective)]
        best = self._retested[kind] = max(self._retested[kind], usual_share, _share_reached(figures.values()))
        across = self._retested[kind, "racks"] = max(
            self._retested[kind, "racks"], _share_reached(figures[job] for job in spanning)
        )

        def judged(results: dict[Job, Result]) -> dict[Job, Result]:
            return {job: judge_job(job, r) if guessed(r) and not best else r for job, r in results.items()}

        def retake(doubtful: Sequence[Job], again: str) -> Procedure[dict[Job, Result]]:
            return judged((yield from measured(doubtful, round_name(again), collective)))

        unequal = not usual_share and len({len(job.nodes) for job in jobs}) > 1
        peers = self._peers(jobs[0], lambda job, _: job, retake, unequal=unequal)
        for job, result in figures.items():
            share = best if guessed(result) else usual_share
            if job in spanning:
                share = min(share, max(across, share * _BETWEEN_RACKS_SHARE))
            peers.usual[job] = Usual(share * ((result.limit and result.limit.reference) or 0))
        return list((yield from peers.compared(judged(figures), name)).values())

    def _peers(
        self, job: Job, kind: Callable[[Job, Result], Hashable], retake: Retake[Job], *, unequal: bool
    ) -> Peers[Job]:
        more = _SIZE_LOSS_PERCENT if unequal and self.known.fabric.gpus.count > 1 else 0
        return Peers(self.peer_loss_percent + more, _PEERS[job.over], kind, judge_job, retake)

    def _narrow(self, failed: dict[Job, Result], good: list[str], share: float) -> Procedure[dict[Names, list[Blame]]]:
        """A job that stayed in after an earlier collective failed has been narrowed as far as it can be."""
        fresh = {job: result for job, result in failed.items() if not self.left_out.keys() >= set(job.names)}
        # Only a node of the same NVLink domain can be a partner, or of a stranded job only one with the same rails.
        apart = [{job: result} for job, result in fresh.items() if job.over == "nvlink" or not job.timed]
        searches = [self._bisect(own, [], share) for own in apart] or [self._bisect(fresh, good, share)]
        return {job: blames for found in (yield Parallel(searches)) for job, blames in found.items()}

    def _bisect(self, failed: dict[Job, Result], good: list[str], share: float) -> Procedure[dict[Names, list[Blame]]]:
        if not failed:
            return {}
        fabric, (first, result) = self.known.fabric, next(iter(failed.items()))
        nodes = {node.name: node for node in (fabric.nodes if first.timed else first.nodes)}
        numbers = itertools.count(1)

        def trial(groups: Sequence[Names]) -> Procedure[list[Result]]:
            jobs = [
                replace(first, name=_called(names), nodes=tuple(nodes[n] for n in names), retest=True)
                for names in groups
            ]
            return self._retest(jobs, result.metric, share, f"{result.round}/{first.name}/retest {next(numbers)}")

        problems = {job.names: own.problem for job, own in failed.items() if own.problem and _divisible(own)}
        return (yield from bisect(problems, good, list(nodes), trial))

    def _blame(self, job: Job, result: Result, blames: Sequence[Blame]) -> Procedure[set[str]]:
        """Put the job's failure down to these nodes, and leave them out of the larger scopes."""
        guilty = {name for blame in blames for name in blame.nodes} if blames else set(job.names)
        yield proven(result).showing(blames[0].problem) if blames else result
        for blame in blames:
            if blame.retest or blame is not blames[0]:
                own = proven(blame.retest or result).showing(blame.problem)
                parts = tuple(part for part in own.parts if node_of(part) in blame.nodes)
                yield own.having(id="", parts=parts, parameters={}, round=None)
        waived = {waiver.part for waiver in self.known.fabric.waivers if waiver.check == self.known.step.check}
        for name in guilty - (waived if result.value is not None else set()):
            self.left_out.setdefault(name, f"{result.metric} did not pass on {job.name}")
        return guilty

    def _compare_versions(self, scopes: Sequence[Scope]) -> Procedure[None]:
        """Groups that are each of one version pass by themselves, and a job that mixed them might only hang."""
        for skew in (yield Round((), "", VERSION)):
            if scopes[-1][0].over != "node" and not self.left_out.keys() >= set(skew.parts):
                yield skew
                self.left_out |= dict.fromkeys(skew.parts, "its NCCL version differs")


def _runnable(job: Job) -> bool:
    return len(job.nodes) >= (1 if job.over == "node" else 2)


def _called(names: Names) -> str:
    return " with ".join(names) if len(names) == 2 else f"{names[0]} to {names[-1]}"


def _divisible(result: Result) -> bool:
    """A missing limit or recording is the same for any group."""
    return not (result.problem and result.problem.cause in (causes.NO_LIMIT, causes.NOT_RECORDED))


def _singled_out(job: Job, blames: Sequence[Blame]) -> bool:
    """Whether smaller groups showed some of its nodes to be slower than the others."""
    slow = {name for blame in blames if blame.retest or blame.problem.undecided for name in blame.nodes}
    return 0 < len(slow) < len(job.nodes)


def judge_job(job: Job, result: Result) -> Result:
    if result.value is None or (result.limit and not result.limit.miss(result.value)):
        return result
    below = {"node": "nvbandwidth", "nvlink": "nvlink", "rails": "gpudirect-bw"}[job.over]
    suspects = [
        Suspect(cause=causes.NCCL_RELEASE_REGRESSION, parts=job.names, test=f"topology and {below} pass everywhere"),
        Suspect(cause=causes.BELOW_LIMIT, parts=job.names, test=f"topology or {below} fails on one part"),
    ]
    remedy = (
        "If the bandwidth steps passed, the links are sound: look at GPU clocks with `nvidia-smi -q`, try another "
        "NCCL release, and tune `nccl: {env}`."
    )
    where = {"node": f" inside {job.name}", "nvlink": " over NVLink", "rails": ""}[job.over]
    what = f"NCCL {result.metric} bus bandwidth{where} is"
    return limits.judge(result, result.limit, job.names, what, remedy, suspects)


def _at_floor(result: Result) -> bool:
    """It fails by a known floor, and by less than a part may lose beside its peers."""
    if not (result.value and result.limit and result.problem) or result.limit.provisional or below_peers(result):
        return False
    return result.problem.cause == causes.BELOW_LIMIT and result.limit.miss(result.value) < PEER_LOSS_PERCENT / 100


def _shared_by_all(job: Job, result: Result) -> Blame:
    assert result.problem
    more = "Every group loses alike, so look at what they share."
    return Blame(job.names, _within(result.problem, job.names, more, undecided=False).having(shared="everywhere"))


def _share_reached(results: Iterable[Result], fewest: int = 2) -> float:
    """Of its ceiling, what a healthy job reached. A job alone says nothing of what is usual."""
    shares = [r.value / r.limit.reference for r in results if r.value and r.limit and r.limit.reference]
    return typical(shares) if len(shares) >= fewest else 0


def _job_kind(fabric: Fabric, job: Job, result: Result) -> tuple[Hashable, float]:
    """What groups must share to be alike. A ring's rate falls slowly with their size, and an exchange's quickly."""
    count = len(job.nodes)
    nodes = count if result.metric in _EXCHANGES else count > _SMALL_GROUP_NODES and count.bit_length()
    # The odd one of small nodes has no other test of its own, and is blamed only if pairs then single it out.
    crossing = fabric.gpus.count > 1 and len(crowding(fabric, job.nodes)) > 1
    between_racks = _between_racks(fabric, job, result.metric)
    waived_share = result.limit.waived_share if result.limit else 1
    way = (round(((result.limit and result.limit.reference) or 0) / waived_share, 2), crossing, between_racks)
    return (nodes, *map(result.parameters.get, ("size_bytes", "platform")), job.over == "rails" and way), waived_share


def _between_racks(fabric: Fabric, job: Job, collective: str) -> bool:
    domains = fabric.topology.nvlink_domains if collective in _EXCHANGES and fabric.gpus.nvlink_nodes > 1 else ()
    names = set(job.names)
    return sum(any(node.name in names for node in domain.nodes) for domain in domains) > 1


def guessed(result: Result) -> bool:
    """Its floor is a provisional share of a ceiling."""
    return bool(result.limit and result.limit.provisional and result.limit.reference)


_GpuMetric = tuple[str, str]
"""A GPU and a metric."""
# Two towers may differ in their memory, and nothing says which of them is as it should be.
_FEWEST_FOR_HOST_COPIES = 4
BETWEEN_NODES = "between_nodes"


def inside_nodes(
    nodes: Sequence[str], loss_percent: int, remedies: Mapping[str, str], over_nvlink: Collection[str]
) -> Procedure[None]:
    """Each node is a round of its own, so that a miss costs the others no repeat."""

    def again(few: Collection[str], word: str) -> Procedure[list[Result]]:
        return side_by_side(Round([node], round_name(word, node)) for node in few)

    rounds = (Round([node], round_name(node), record=True, retry="all", inside_node=True) for node in nodes)
    first = yield from side_by_side(rounds)
    yield from _gpus_among_peers("first", first, again, loss_percent, remedies, over_nvlink)


def across_domain(domain: Group, loss_percent: int, remedy: str) -> Procedure[None]:
    """A node that stops the job is found and left out, and the others are still measured."""
    numbers, nodes = itertools.count(1), domain.parts

    def job(members: Names, name: str) -> Round:
        return Round([Group(domain.name, members)], name, BETWEEN_NODES)

    def trial(groups: Sequence[Names]) -> Procedure[list[Result]]:
        name = f"{domain.name}/retest {next(numbers)}"
        found = yield Parallel([side_by_side([job(group, f"{name}/{n}")]) for n, group in enumerate(groups)])
        # Only whether the job runs is being asked.
        return [own[0] if _stopped(own) else Result(metric=BETWEEN_NODES, status="pass") for own in found]

    def again(_: Collection[str], word: str) -> Procedure[list[Result]]:
        return side_by_side([job(nodes, round_name(word))])

    while len(nodes) > 1:
        results = yield replace(job(nodes, round_name(domain.name, *nodes)), record=True, retry="all")
        if not (_stopped(results) and results[0].problem):
            remedies = {BETWEEN_NODES: remedy}
            yield from _gpus_among_peers(domain.name, results, again, loss_percent, remedies, remedies)
            return
        blames = (yield from bisect({nodes: results[0].problem}, [], nodes, trial))[nodes]
        yield results[0].showing(blames[0].problem).having(parts=blames[0].nodes)
        for blame in blames:
            if blame.retest or blame is not blames[0]:
                own = Result.of(BETWEEN_NODES, blame.problem).having(evidence=(blame.retest or results[0]).evidence)
                yield of_subject(Group(blame.nodes[0], blame.nodes), own)
        nodes = tuple(node for node in nodes if not any(node in blame.nodes for blame in blames))
    yield from (blocked(Group(node, (node,)), BETWEEN_NODES, "no other node is ready") for node in nodes)


def _stopped(results: Sequence[Result]) -> bool:
    """A job that ran has a result for each GPU."""
    return len(results) == 1


def _gpus_among_peers(
    name: str,
    results: Sequence[Result],
    again: Callable[[Collection[str], str], Procedure[Sequence[Result]]],
    loss_percent: int,
    remedies: Mapping[str, str],
    over_nvlink: Collection[str],
) -> Procedure[None]:
    """`again` asks for some nodes once more. `remedies` has one for each metric that is to be compared."""
    first = _by_gpu(results)
    counts = Counter(metric for _, metric in first)

    def kind(key: _GpuMetric, result: Result) -> Hashable:
        """Host copies are alike only on a known board. Links that are faster than the design have another floor."""
        limit, metric = result.limit, key[1]
        known = metric in over_nvlink or (limit and limit.healthy and counts[metric] >= _FEWEST_FOR_HOST_COPIES)
        return (
            (metric, limit and limit.min, result.parameters.get("platform")) if known and metric in remedies else None
        )

    def judge(key: _GpuMetric, result: Result) -> Result:
        gpu, metric = key
        copies = "Copies over NVLink" if metric in over_nvlink else f"{metric.replace('_', ' ').capitalize()} copies"
        judged = limits.judge(result, result.limit, [gpu], f"{copies} of {gpu} run at", remedies[metric])
        return judged.amended(shared=node_of(gpu))

    def retake(keys: Sequence[_GpuMetric], word: str) -> Procedure[dict[_GpuMetric, Result]]:
        fresh = yield from again(dict.fromkeys(node_of(gpu) for gpu, _ in keys), word)
        # What stopped the tool is one result, for all the GPUs of its nodes.
        stopped = {node: result for result in fresh if result.value is None for node in result.parts}
        return {key: stopped[node_of(key[0])] for key in keys if node_of(key[0]) in stopped} | _by_gpu(fresh)

    yield from (yield from Peers(loss_percent, "like GPUs", kind, judge, retake).compared(first, name)).values()


def _by_gpu(results: Iterable[Result]) -> dict[_GpuMetric, Result]:
    return {(result.subject, result.metric): result for result in results}
