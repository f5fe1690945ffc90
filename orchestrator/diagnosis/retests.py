"""The procedure for paths: which to measure again, and with whom, until each failure is confirmed and has a part."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice

from orchestrator.diagnosis import limits, schedule, tomography
from orchestrator.diagnosis.limits import is_unsettled, unsettled
from orchestrator.diagnosis.peers import Peers
from orchestrator.diagnosis.rounds import (
    Known,
    Path,
    Procedure,
    Round,
    marginal,
    measured,
    missed,
    not_for_baseline,
    round_name,
    second_attempt,
)
from orchestrator.diagnosis.schedule import Paths
from orchestrator.diagnosis.tomography import FEW_LEAVES, IN_NODE, Culprit, Seen
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, Suspect, amount, within
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Leaf, Port

_SWITCH_SAMPLES = 2
# Any one path out of a leaf may take a bad uplink or spine, so a port that is alone there is given several.
_PARTNERS_ACROSS = 4
Pair = tuple[Port, Port]


def witnesses(
    fabric: Fabric, seen: Sequence[Seen], culprits: Sequence[Culprit], wanted: Callable[[Culprit], bool]
) -> list[Pair]:
    """A part of a node gets a new partner that is known to be good. A switch has a few of its own paths repeated."""
    partners = _Partners(fabric, seen, culprits)
    pairs: list[Pair] = []
    for culprit in filter(wanted, culprits):
        failures = [seen[n] for n in sorted(culprit.failures)]
        own = list(_with_good_partners(culprit, failures, partners)) if culprit.kind in IN_NODE else []
        pairs += own or partners.samples(failures)
        pairs += _between_other_leaves(fabric, seen, culprit) if culprit.kind == "spines" else ()
    return list(dict.fromkeys(pairs))


def bystanders(fabric: Fabric, seen: Sequence[Seen], culprits: Sequence[Culprit]) -> list[Pair]:
    """A good partner for each port that has only sent to a faulty part of a node, or only received from one."""
    partners = _Partners(fabric, seen, culprits)
    sound = {(path[role], role) for path in seen if path.ok for role in (0, 1)}
    ends = (
        (port, role)
        for culprit in culprits
        if culprit.kind in IN_NODE
        for n in sorted(culprit.failures)
        for role, port in enumerate(seen[n][:2])
        if (port, role) not in sound and set(culprit.parts).isdisjoint(within(port.name))
    )
    return [pair for port, role in dict.fromkeys(ends) for pair in partners.pair(port, role)]


def _between_other_leaves(fabric: Fabric, seen: Sequence[Seen], spines: Culprit) -> Iterator[Pair]:
    """Among a few leaves, the uplinks of two can be in every path that was tried. So the rest have to meet as well."""
    ports: dict[tuple[int, Leaf], dict[Port, None]] = defaultdict(dict)
    for port in (port for path in seen if path.ok for port in path[:2]):
        if (leaf := fabric.topology.leaf(port)) and leaf.spines == spines.parts:
            ports[port.index, leaf][port] = None
    if len({leaf for _, leaf in ports}) > 3 * FEW_LEAVES:
        return
    failed = {frozenset(map(fabric.topology.leaf, seen[n][:2])) for n in spines.failures}
    for ((network, one), ours), ((other_network, other), theirs) in combinations(ports.items(), 2):
        if network == other_network and frozenset((one, other)) not in failed:
            for pair in islice(zip(ours, theirs, strict=False), _PARTNERS_ACROSS // 2):
                yield from (pair, pair[::-1])


def _with_good_partners(culprit: Culprit, failures: Sequence[Seen], partners: "_Partners") -> Iterator[Pair]:
    """For each candidate, in each role in which it failed."""
    ends = {
        (part, role): port
        for path in failures
        for role, port in enumerate(path[:2])
        for part in within(port.name)
        if part in culprit.parts
    }
    for (_, role), port in ends.items():
        for _ in range(1 if partners.near(port) else _PARTNERS_ACROSS):
            yield from partners.pair(port, role)


class _Partners:
    """Hands out the least used nodes first, so that the retests fit in few rounds."""

    def __init__(self, fabric: Fabric, seen: Sequence[Seen], culprits: Sequence[Culprit]) -> None:
        self._fabric = fabric
        self._tried = {path[:2] for path in seen}
        self._uses: dict[str, int] = defaultdict(int)
        doubtful = {part for culprit in culprits for part in culprit.parts}
        self._good: dict[tuple[int, int], dict[Port, None]] = defaultdict(dict)
        for path in seen:
            for role, port in enumerate(path[:2]):
                if path.ok and doubtful.isdisjoint(within(port.name)):
                    self._good[port.index, role][port] = None

    def near(self, port: Port) -> bool:
        """Whether it has a good neighbour on its leaf."""
        leaf = self._fabric.topology.leaf(port)
        others = (other for other in (leaf.ports if leaf else ()) if other != port)
        return any(other in self._good[port.index, way] for other in others for way in (0, 1))

    def pair(self, port: Port, role: int) -> Iterator[Pair]:
        """With a partner on its own leaf if one is there, so that no uplink is in the way. There may be none at all."""
        leaf = self._fabric.topology.leaf(port)

        def cost(other: Port) -> tuple[bool, bool, int]:
            tried = ((other, port) if role else (port, other)) in self._tried
            return self._fabric.topology.leaf(other) is not leaf, tried, self._uses[other.node]

        # Among three nodes, the only other good port may have passed in this same role.
        others = ([other for other in self._good[port.index, way] if other != port] for way in (1 - role, role))
        if partner := min(next(filter(None, others), []), key=cost, default=None):
            self._use(port, partner)
            self._tried.add(pair := (partner, port) if role else (port, partner))
            yield pair

    def samples(self, failures: Sequence[Seen]) -> Iterator[Pair]:
        left = [(path.source, path.target) for path in failures]
        for _ in range(min(_SWITCH_SAMPLES, len(left))):
            left.remove(pair := min(left, key=lambda pair: sum(self._uses[port.node] for port in pair)))
            self._use(*pair)
            yield pair

    def _use(self, *ports: Port) -> None:
        for port in ports:
            self._uses[port.node] += 1


# So far below what the uplinks carry that flows are unlikely to be in each other's way.
_QUIET_UPLINK_SHARE = 0.25
_COMES_AND_GOES = "It is slow only at times, or only beside other traffic. See what `load` says, and run again."


@dataclass
class PathRetests:
    """Asks for a step's paths, then for retests until each failure is confirmed and can be put down to a part.

    A retest is quiet: a node has one partner, and the uplinks little to do. What passes it is loaded again.
    """

    known: Known
    whole_nodes: bool = False
    """A retest loads every rail of its nodes, and not just one."""
    crowding_expected: bool = False
    """A path is sound that is slow only beside its node's other rails, as where they share host memory."""
    noisy: bool = True
    """Otherwise the test is quick, has had its own second try, and is not repeated."""
    peer_loss_percent: int | None = None
    """For a bandwidth that healthy paths share closely."""
    what: str = "Bandwidth"
    """The figure, in words."""
    _results: dict[Path, Result] = field(default_factory=dict)
    _quiet: set[Path] = field(default_factory=set)
    _crowded: set[str] = field(default_factory=set)

    def run(self, rounds: Iterable[Paths]) -> Procedure[dict[Path, Result]]:
        """Gives each path's conclusion, for the caller to build on and to yield."""
        leaf, rounds = self.known.fabric.topology.leaf, list(rounds)
        # Only a port on a switch has other partners to be retested with.
        switched = any(leaf(path.source) for paths in rounds for path in paths)
        for paths in rounds:
            name = round_name(*(path.name for path in paths)) if self.noisy else ""
            results = yield Round(paths, name, record=True, retry="all" if self.noisy and not switched else None)
            by_subject = {result.subject: result for result in results}
            self._results |= {path: by_subject[path.name] for path in paths}
        self._results = yield from self._among_peers(self._results, "first")
        if self.noisy and switched and not self.whole_nodes:
            yield from self._retest(self._stand_ins())
        if switched and any(result.status == "fail" for result in self._results.values()):
            self._crowded = _crowded_nodes(self._results)
            misses = {path: result for path, result in self._results.items() if missed(result)}
            if self.crowding_expected:
                # With more room they may meet a guessed floor, and leave nothing to settle.
                alike = [path for path, result in self._weighed().items() if result is not self._results[path]]
                yield from self._clear_with_more_room(dict.fromkeys(alike))
            yield from self._witness(lambda culprit: True)
            if self.noisy:
                yield from self._repeat_unconfirmed()
            yield from self._witness(lambda culprit: len(culprit.parts) > 1 and culprit.kind in IN_NODE)
            yield from self._look_behind_waivers()
            if self.noisy:
                yield from self._repeat_under_load(rounds, misses)
        return self._weighed()

    def _weighed(self) -> dict[Path, Result]:
        """Paths that miss a guessed limit as their peers do point to no part."""
        weighed = unsettled(self.known.step.check, list(self._results.values()))
        return dict(zip(self._results, weighed, strict=True))

    @functools.cached_property
    def _peers(self) -> Peers[Path] | None:
        fabric = self.known.fabric
        if self.peer_loss_percent is None:
            return None
        return Peers[Path](
            self.peer_loss_percent,
            "like paths",
            # Where the design lets a path have less than its port's rate, it may still get more than that.
            lambda path, result: (
                None
                if result.limit and result.limit.reference != fabric.port_gbps
                # From host memory, the rate is set by the servers' CPUs and PCIe as much as by their ports.
                else result.parameters.get("memory") != "host"
                or (fabric.node(path.source.node).platform, fabric.node(path.target.node).platform)
            ),
            lambda path, result: limits.judge_path(fabric, path, result, result.limit, self.what),
            self._take_again,
            (lambda path: (path.source.node, path.target.node, path.source.rail)) if fabric.halves else None,
        )

    def _among_peers(self, results: dict[Path, Result], name: str) -> Procedure[dict[Path, Result]]:
        return (yield from self._peers.compared(results, name)) if self._peers else results

    def _take_again(self, paths: Sequence[Path], name: str) -> Procedure[dict[Path, Result]]:
        fabric, results = self.known.fabric, dict[Path, Result]()
        claim = schedule.own_nodes if self.whole_nodes or self.crowding_expected else schedule.own_ends(fabric)
        rounds = schedule.pack(fabric, self._together(paths), claim)
        for number, together in enumerate(rounds):
            results |= yield from measured(together, round_name(name, str(number)))
        return results

    def _culprits(self) -> tuple[list[Seen], list[Culprit]]:
        """Of the failures only: running a tool that hangs again would cost another timeout."""
        fabric = self.known.fabric
        self._results = self._weighed()
        telling = [r for r in self._results.values() if r.status != "error" or is_unsettled(r)]
        _, seen = tomography.observations(fabric, telling)
        return seen, tomography.explain(fabric, seen)

    def _witness(self, wanted: Callable[[Culprit], bool]) -> Procedure[None]:
        seen, culprits = self._culprits()
        pairs = witnesses(self.known.fabric, seen, culprits, wanted)
        yield from self._retest(Path(*pair) for pair in pairs)

    def _look_behind_waivers(self) -> Procedure[None]:
        """A faulty port hides the faults of its partners. If it is waived, no later run will be without it."""
        fabric = self.known.fabric
        if any(waiver.check == self.known.step.check for waiver in fabric.waivers):
            yield from self._retest(Path(*pair) for pair in bystanders(fabric, *self._culprits()))

    def _stand_ins(self) -> Iterator[Path]:
        """A port that had a waived partner was not asked for its full rate, so it gets a sound one too."""
        known, fabric = self.known, self.known.fabric
        for path in [path for path in self._results if known.waived_share(path) < 1]:
            network = fabric.topology.network(path.source)
            for end, others in (
                (path.source, (Path(path.source, port) for port in network if port != path.source)),
                (path.target, (Path(port, path.target) for port in network if port != path.target)),
            ):
                nearest = sorted(others, key=lambda other: bool(schedule.ways(fabric, other)))
                sound = (each for each in nearest if known.waived_share(each) == 1 and not known.blocker(each))
                yield from islice(sound, 1 if known.waived_share(end) == 1 else 0)

    def _repeat_unconfirmed(self) -> Procedure[None]:
        """A culprit that did not fail its quiet retest accounts for nothing, so each of its paths has to be asked."""
        seen, culprits = self._culprits()
        doubtful: dict[Path, Culprit] = {}
        for culprit in culprits:
            paths = [Path(*seen[n][:2]) for n in sorted(culprit.failures)]
            if not (culprit.always and self._quiet.intersection(paths)):
                doubtful |= {path: culprit for path in paths if self._results[path].value is not None}
        if self.crowding_expected:
            # More room in the nodes leaves the uplinks as full as they were.
            below = (path for path, culprit in doubtful.items() if culprit.kind not in ("uplinks", "spines"))
            yield from self._clear_with_more_room(dict.fromkeys(path for path in below if path not in self._quiet))
        yield from self._retest(doubtful)

    def _repeat_under_load(self, rounds: Sequence[Paths], misses: Mapping[Path, Result]) -> Procedure[None]:
        """A miss that a quiet retest cleared was noise only if its own round, taken again, clears it too."""
        fabric, again = self.known.fabric, dict[Path, Result]()
        problems = {path: problem for path in misses if (problem := self._results[path].problem)}
        cleared = {path for path, problem in problems.items() if problem.cause == causes.MARGINAL}
        if loads := self.known.checks_with("full-load"):  # It decides how far a waiver of its own goes.
            waived = {waiver.part for waiver in fabric.waivers if waiver.check in loads}
            cleared = {path for path in cleared if waived.isdisjoint(_crossed(fabric, path))}
        for paths in (paths for paths in rounds if not cleared.isdisjoint(paths)):
            name = round_name("loaded", *(path.name for path in paths))
            again |= yield from self._among_peers((yield from measured(paths, name)), name)
        sound = [path for path, result in self._results.items() if result.status in ("pass", "warn")]
        low = {path for path in sound if path in again and missed(again[path])}
        # Flows are hashed anew each time, so it may be another one that meets the same slow uplink.
        ways = {way for path in low for way in schedule.ways(fabric, path)}
        lasting = {path for path in cleared if path in low or not ways.isdisjoint(schedule.ways(fabric, path))}
        if not lasting:
            return
        slow_paths = lasting | low
        seen = [each._replace(ok=each.ok and Path(*each[:2]) not in slow_paths) for each in self._culprits()[0]]
        for culprit in tomography.explain(fabric, seen):
            for path in filter(lasting.__contains__, (Path(*seen[n][:2]) for n in sorted(culprit.failures))):
                self._results[path] = _only_under_load(
                    fabric, path, misses[path], self._results[path], again[path], culprit
                )

    def _clear_with_more_room(self, paths: Collection[Path]) -> Procedure[None]:
        """Quiet retests of one node's paths take a round each. What passes at half the crowding needs none."""
        bundles = schedule.by_rail(each for path in paths for each in self._companions(path))
        for together in schedule.pack(self.known.fabric, bundles, schedule.half_the_rails):
            results = yield from measured(together, round_name("more room", *(path.name for path in together)))
            for path, result in results.items():
                if result.status == "pass" and path in paths:
                    self._results[path] = self._second_attempt(path, self._results[path], result)
                    self._quiet.add(path)

    def _retest(self, paths: Iterable[Path]) -> Procedure[None]:
        bundles = self._together(path for path in paths if path not in self._quiet)
        for together in schedule.pack(self.known.fabric, bundles, schedule.own_nodes, _QUIET_UPLINK_SHARE):
            name = round_name(f"retest after {len(self._quiet)}", *(path.name for path in together))
            results = yield from measured(together, name)
            if self.noisy and (newly_slow := [path for path in results if self._newly_slow(path, results[path])]):
                again = yield from measured(together, name)
                results |= {path: self._with_retry(path, results[path], again[path]) for path in newly_slow}
            for path, result in (yield from self._among_peers(results, name)).items():
                first = self._results.get(path)
                if first is None:
                    own_round = {"round": name if self.noisy else None}
                    self._results[path] = not_for_baseline(result).model_copy(update=own_round)
                elif first.value is not None and (result.attempts or "fail" in (first.status, result.status)):
                    self._results[path] = self._second_attempt(path, first, result)
            self._quiet.update(together)

    def _newly_slow(self, path: Path, result: Result) -> bool:
        """It passed before, so this is its only low sample."""
        return path in self._results and self._results[path].status == "pass" and missed(result)

    def _together(self, paths: Iterable[Path]) -> list[list[Path]]:
        wanted = [each for path in paths for each in self._companions(path)]
        return schedule.by_nodes(self.known.fabric, wanted) if self.whole_nodes else schedule.by_rail(wanted)

    def _companions(self, path: Path) -> list[Path]:
        """What shared a cable or a PCIe link with it in the first place does so again."""
        fabric = self.known.fabric
        sources = fabric.node(path.source.node).ports if self.whole_nodes else fabric.siblings(path.source)
        targets = fabric.node(path.target.node).ports
        paths = [Path(source, fabric.topology.far_end(source) or targets[source.index]) for source in sources]
        return [each for each in paths if not self.known.blocker(each)]

    def _second_attempt(self, path: Path, first: Result, second: Result) -> Result:
        if first.status != "fail":
            return second.having(id=first.id, round=first.round, parameters=first.parameters)
        both = self._with_retry(path, first, second)
        if second.status != "pass" or not both.problem:
            return both
        if self.crowding_expected and not self._crowded.isdisjoint(schedule.own_nodes(path)):
            reason = f"{amount(first.value or 0, first.unit)} beside all its node's other rails; this is with more room"
            return both.having(status="pass", problem=None, reason=reason)
        remedy = both.problem.next if marginal(first) else _COMES_AND_GOES
        return both.amended(next=remedy)

    def _with_retry(self, path: Path, first: Result, second: Result) -> Result:
        both = not_for_baseline(second_attempt(first, second))
        suspects = uplink_suspects(self.known.fabric, path, "the load check")
        return both.amended(suspects=suspects) if second.status == "pass" else both


def uplink_suspects(fabric: Fabric, path: Path, test: str) -> tuple[Suspect, ...]:
    """For a miss that a second attempt cleared, which may have taken other uplinks."""
    leaves = [leaf for leaf, _ in schedule.ways(fabric, path)]
    above = dict.fromkeys([*((leaf.uplinks_name,) for leaf in leaves), *(leaf.spines for leaf in leaves)])
    return tuple(Suspect(cause=causes.SLOW_UPLINK, parts=parts, test=test) for parts in above)


def _crossed(fabric: Fabric, path: Path) -> set[str]:
    return {name for leaf, _ in schedule.ways(fabric, path) for name in (leaf.name, leaf.uplinks_name, *leaf.spines)}


def _only_under_load(
    fabric: Fabric, path: Path, first: Result, quiet: Result, again: Result, culprit: Culprit
) -> Result:
    """It blocks nothing, so that `load` can say what ails the uplinks."""
    assert first.problem and quiet.problem
    parts, crossed = culprit.parts, tuple(leaf.uplinks_name for leaf, _ in schedule.ways(fabric, path))
    if crossed and culprit.kind not in ("uplinks", "leaf", "spines"):
        parts = crossed
    where = "the uplinks that are up, and their counters" if crossed else "what the paths of a round share"
    problem = Problem(
        status="fail",
        cause=causes.BELOW_LIMIT,
        parts=parts,
        summary=f"{first.problem.summary} It passed at {amount(quiet.value or 0, quiet.unit)} while the fabric was "
        "quiet, and the loss came back with the load.",
        next=f"Look at {where}. The `load` and `all-rails` checks can say more.",
        suspects=tuple(sorted(quiet.problem.suspects, key=lambda suspect: suspect.parts[0] not in parts)),
        undecided=len(parts) > 1,
        blocks=(),
    )
    attempts = (*quiet.attempts, *([] if again.value is None else [again.value]))
    evidence = (*quiet.evidence, *again.evidence)
    return first.having(attempts=attempts, evidence=evidence).showing(problem)


def _crowded_nodes(results: dict[Path, Result]) -> set[str]:
    """The nodes that were slow on several rails in one round."""
    rails = defaultdict(set)
    for path, result in results.items():
        for end in (path.source, path.target) if result.status == "fail" else ():
            rails[end.node, result.round].add(end.rail)
    return {node for (node, _), slow in rails.items() if len(slow) > 1}
