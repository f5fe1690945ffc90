"""Procedures for the benchmarks that load many ports at once: a node's rails, the whole fabric, and many into one."""

import dataclasses
import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from orchestrator.diagnosis import limits, peers, schedule
from orchestrator.diagnosis.limits import below_peers, misses_a_guess, proven, typical, unsettled
from orchestrator.diagnosis.peers import Peers, below_usual
from orchestrator.diagnosis.retests import PathRetests, uplink_suspects
from orchestrator.diagnosis.rounds import (
    Group,
    Known,
    Path,
    Procedure,
    Round,
    blocked,
    marginal,
    measured,
    missed,
    of_subject,
    round_name,
    second_attempt,
    untested,
)
from orchestrator.diagnosis.tomography import narrowed
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, loss
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part

UNDER_LOAD = "With every link loaded, bandwidth"
TOTAL, RECEIVED = "total", "received"
_COLLAPSED = 0.8
_QOS = "Give the switch port and the NIC the same DSCP, PFC priority and ECN thresholds, and RoCE traffic that class."
Measured = list[tuple[Path, Result]]
_MORE_QUEUE_PAIRS = 4
MOST_QUEUE_PAIRS = 256
# The share of the loss that more queue pairs have to win back, for hashing to be the cause.
_HELPED = 0.5
# Shares of the flows.
_MOST, _HARDLY_ANY = 0.8, 0.01
# Of the loss that fails, for the medians of two whole loads.
_NEARLY = 0.9
# A half that has this much more than the usual share has taken it from the other.
_UNEVEN = 0.015
_AILMENTS = {
    causes.ECMP_COLLISION: (
        "More queue pairs win most of that back, so flows are being hashed onto the same uplink.",
        "Turn on adaptive routing, or hashing on the queue pair, there; or raise NCCL_IB_QPS_PER_CONNECTION.",
    ),
    causes.OVERSUBSCRIPTION: (
        "Every flow there loses alike, and more queue pairs do not help: the uplinks carry less than the design.",
        "Count the uplinks that are up and routed on that switch, or declare the real `oversubscription`.",
    ),
    causes.SLOW_UPLINK: (
        "Only some flows there are slow, others each time, and more queue pairs do not help.",
        "Find the uplink with errors, pauses or a low speed on that switch: hosts cannot tell one from another.",
    ),
}


@dataclasses.dataclass(frozen=True)
class _Spread:
    """What the flows say beside each other."""

    judged: Mapping[str, Result] = dataclasses.field(default_factory=dict)
    """By id, the results that fail for it, and those that noise has put on the wrong side of their floor."""
    undecided: bool = False
    usual: peers.Usual | None = None
    """As a share of what the design gives a flow."""
    least_share: float = 0
    """Under which a flow is low."""


def with_totals(
    retests: PathRetests, rounds: Sequence[schedule.Paths], total: Callable[[Sequence[Path], Sequence[Result]], Result]
) -> Procedure[None]:
    """Each rail, and then each node's `total` of them."""
    results = yield from retests.run(rounds)
    yield from results.values()
    for paths in schedule.by_nodes(retests.known.fabric, results):
        rails = [results[path] for path in paths]
        first, name = [total(paths, rails)], round_name(TOTAL, paths[0].name)
        # A rail that missed has had its second attempt.
        yield Round(paths, name, TOTAL, record=True, retry=None if any(map(missed, rails)) else "all", derived=first)


@dataclasses.dataclass(frozen=True)
class FullLoad:
    """Asks for loads until it can tell noise from a fault, a port from uplinks, and hashing from lost capacity."""

    known: Known
    field: schedule.Field
    from_gpus: bool
    queue_pairs: int
    peer_loss_percent: int

    def run(self) -> Procedure[None]:
        fabric, field, needed = self.known.fabric, self.field, schedule.loads_needed(self.field)
        rails = yield from self._rails_at_once()
        loads: list[Measured] = []
        for _ in range(needed):
            loads.append((yield from _load(field, rails, len(loads))))
        # Where a quiet retest has found uplinks slow, most flows across the spines may be, and are no peers.
        above = {
            *fabric.topology.spines,
            *fabric.topology.cores,
            *(leaf.uplinks_name for leaf in fabric.topology.leaves),
        }
        inside = None if above.isdisjoint(self.known.at_fault()) else (yield from self._inside(rails))
        for turn in range(1, peers.MOST_SAMPLES):
            failed = turn == 1 and any(result.status == "fail" for load in loads for _, result in load)
            if not (failed or self._among_peers(fabric, loads, needed, inside).undecided):
                break
            for _ in range(needed):
                loads.append((yield from _load(field, rails, len(loads))))
        spread = self._among_peers(fabric, loads, needed, inside)
        loads = [[(path, spread.judged.get(result.id, result)) for path, result in load] for load in loads]
        results = list(_unless_noise(fabric, loads))
        if not any(result.status == "fail" for result in results):
            yield from results
            yield from self._beside_inside(rails, None if inside else spread.usual)
            return
        if fabric.topology.spines:
            # The same load inside the leaves clears the ports that only happened to take a bad uplink twice.
            clearing = yield from _load(schedule.inside_leaves(field), rails, len(loads))
            judged = _near_floor(fabric, _shares(fabric, clearing), spread.usual) if spread.usual else {}
            results += [judged.get(result.id, result) for _, result in clearing]
        on_uplinks: dict[tuple[str, ...], list[Result]] = defaultdict(list)
        spines, weighed = {*fabric.topology.spines, *fabric.topology.cores}, unsettled(self.known.step.check, results)
        for result, located in zip(weighed, narrowed(fabric, weighed), strict=True):
            parts = located.problem.parts if located.problem and missed(located) else ()
            if parts and all(Part(part).kind == "uplinks" or part in spines for part in parts):
                on_uplinks[parts].append(located)
            else:
                yield result
        if on_uplinks:
            yield from self._name_causes(schedule.load_rounds(field, rails), on_uplinks, 2 * needed, spread)

    def _among_peers(
        self, fabric: Fabric, loads: Sequence[Measured], needed: int, inside: peers.Usual | None
    ) -> _Spread:
        """Each load hashes its flows anew, so it is a port or a leaf's uplinks that stays slow, and not a path."""
        shares = [(n // needed, *flow) for n, load in enumerate(loads) for flow in _shares(fabric, load)]
        # A limit of its own is how an owner accepts what plain ECMP does to some flows.
        if not shares or self.known.step.check in fabric.limits:
            return _Spread()
        # Uplinks may carry more than the design asks of them, and need not.
        usual = peers.usual((share for *_, share in shares), most=1)
        # One load inside the leaves has few flows, and its luck must not count against those that nearly match it.
        if inside and inside.loss(usual.figure) > self.peer_loss_percent / 100 / 2:
            usual = inside
        elif fabric.halves:
            # Evening out the halves also evens out noise, which has to be known as it is.
            raw = peers.usual(((r.value or 0) / _reference(fabric, r) for _, _, r, _ in shares), most=1)
            usual = raw if raw.noise > usual.noise and raw.figure < usual.figure * (1 + _UNEVEN) else usual
        bar, chance = peers.low_flow(usual, self.peer_loss_percent / 100)
        slow, undecided = peers.slow_flows(
            [
                peers.Flow(turn, _places(fabric, path), usual.loss(share) > bar, chance)
                for turn, path, _, share in shares
            ]
        )
        judged = _near_floor(fabric, (flow[1:] for n, flow in enumerate(shares) if n not in slow), usual)
        for _, path, result, _ in (shares[n] for n in sorted(slow)):
            if result.status == "pass" or misses_a_guess(result):
                own = peers.Usual(usual.figure * _reference(fabric, result))
                judge = functools.partial(_judged, fabric, path)
                judged[result.id] = below_usual(result, own, bar, "like flows", judge)
        # Any other flow under its floor is a failure already.
        doubtful = (judged.get(shares[n][2].id, shares[n][2]) for n in undecided)
        still_open = any(not missed(result) or misses_a_guess(result) for result in doubtful)
        return _Spread(judged, still_open, usual, usual.figure * (1 - bar))

    def _inside(self, rails: int) -> Procedure[peers.Usual | None]:
        """What the same load gives inside the leaves."""
        shares: list[float] = []
        for paths in schedule.full_load(schedule.inside_leaves(self.field), rails):
            results = yield from measured(paths, round_name("inside", paths[0].name))
            shares += (share for *_, share in _shares(self.known.fabric, list(results.items())))
        return peers.usual(shares, most=1) if shares else None

    def _beside_inside(self, rails: int, across: peers.Usual | None) -> Procedure[None]:
        """A loss that all flows across the spines share has no peer among them, and no switch is known to lose less."""
        fabric, failing_loss = self.known.fabric, self.peer_loss_percent / 100
        if not (fabric.topology.spines and across) or across.figure > 1 - failing_loss:
            return
        inside = yield from self._inside(rails)
        if not inside or (lost := inside.loss(across.figure)) < _NEARLY * failing_loss:
            return
        problem = Problem(
            status="warn",
            cause=causes.BELOW_HEALTHY,
            parts=fabric.topology.spines,
            summary=f"With every link loaded, flows across the spines get {lost:.1%} less of what the design gives "
            "them than flows inside the leaves.",
            next="Count the spines that are up, and the uplinks that are up and routed on each leaf. If this figure is "
            "what you expect, give load a limit of your own under `limits`.",
        )
        yield of_subject(Group("spines", fabric.topology.spines), Result.of("across_spines", problem))

    def _rails_at_once(self) -> Procedure[int]:
        """One rail cannot fill uplinks that several share. A load inside the leaves shows what host memory can feed."""
        fabric = self.known.fabric
        if self.from_gpus:
            return fabric.rails
        sharing = min(fabric.switching.rails_per_leaf, fabric.rails) if fabric.switching else 1
        results: list[Result] = []
        for paths in schedule.full_load(schedule.inside_leaves(self.field), sharing) if sharing > 1 else ():
            results += yield Round(paths, round_name("feeding", paths[0].name))
        if results and all(result.status == "pass" for result in results):
            return sharing
        if sharing > 1 and fabric.topology.spines:
            reason = f"The uplinks are loaded by one of their {sharing} rails at a time: host memory cannot feed more."
            yield untested("uplinks", reason)
        return 1

    def _name_causes(
        self,
        rounds: Sequence[schedule.Paths],
        on_uplinks: dict[tuple[str, ...], list[Result]],
        loads: int,
        among_peers: _Spread,
    ) -> Procedure[None]:
        """The figures with more queue pairs are evidence, and not results: they are not what the step asks for."""
        fabric = self.known.fabric
        queue_pairs = min(self.queue_pairs * _MORE_QUEUE_PAIRS, MOST_QUEUE_PAIRS)
        spread: dict[str, list[Result]] = defaultdict(list)
        # As often as before, since a load can miss a slow uplink, which would look like a cure.
        for paths in rounds:
            wider = Round(paths, round_name("spread", paths[0].name), settings={"queue_pairs": queue_pairs})
            for _ in range(loads):
                for path, result in zip(paths, (yield wider), strict=True):
                    for name in _crossed(fabric, path) if result.value else ():
                        spread[name].append(result)
        for parts, slow in on_uplinks.items():
            # Flows that had less to expect could not show it.
            least_gbps = min(_reference(fabric, result) for result in slow)
            again = [result for result in spread[parts[0]] if _reference(fabric, result) >= least_gbps]
            cause = _cause(slow, again, among_peers.least_share)
            seen, remedy = _AILMENTS[cause]
            evidence = max(again, key=_loss).evidence if again else ()
            for result in slow:
                assert result.problem
                # The other leaves were loaded too, which clears the spines.
                rivals = [each for each in result.problem.suspects if len(parts) > 1 and each.parts[0] in parts]
                problem = Problem(
                    status="fail",
                    cause=cause,
                    parts=parts,
                    summary=f"{result.problem.summary} {seen}",
                    next=remedy,
                    suspects=tuple(suspect.having(cause=cause) for suspect in rivals),
                    undecided=result.problem.undecided,
                )
                yield result.having(problem=problem, evidence=result.evidence + evidence)


def _load(field: schedule.Field, rails: int, number: int) -> Procedure[Measured]:
    """Each load has other partners than the one before."""
    flows: Measured = []
    for paths in schedule.load_rounds(dataclasses.replace(field, turn=field.turn + number), rails):
        name = round_name(f"load {number}" if number else "first", *(path.name for path in paths))
        # A baseline holds each port's first figure.
        first = not number and all(path.source != paths[0].source for path, _ in flows)
        results = yield Round(paths, name, record=True, baseline=first)
        flows += zip(paths, results, strict=True)
    return flows


def _places(fabric: Fabric, path: Path) -> tuple[object, ...]:
    return path.source, path.target, *(leaf for leaf, _ in schedule.ways(fabric, path))


def _reference(fabric: Fabric, result: Result) -> float:
    return (result.limit and result.limit.reference) or fabric.port_gbps


def _judged(fabric: Fabric, path: Path, result: Result) -> Result:
    cleared = result.having(status="pass", problem=None, reason="")
    return limits.judge_path(fabric, path, cleared, result.limit, UNDER_LOAD)


def _shares(fabric: Fabric, load: Measured) -> Iterator[tuple[Path, Result, float]]:
    """Of what the design gives each flow. The halves of a port need not split its rate evenly."""
    shares = {path: result.value / _reference(fabric, result) for path, result in load if result.value is not None}
    if fabric.halves:
        usual = typical([statistics.fmean(shares[p] for p in own) for own in schedule.by_rail(shares)] or [0])
        for halves in schedule.by_rail(shares):
            best = max(halves, key=shares.__getitem__)
            if len(halves) > 1 and (spare := shares[best] - usual) > _UNEVEN:
                shares |= {path: shares[path] + (-spare if path == best else spare) for path in halves}
    return ((path, result, shares[path]) for path, result in load if path in shares)


def _near_floor(fabric: Fabric, flows: Iterable[tuple[Path, Result, float]], usual: peers.Usual) -> dict[str, Result]:
    """By id. A flow that is within noise of the usual one is on the same side of the floor."""
    judged, flows = {}, list(flows if usual.noise <= peers.MOST_NOISE else ())
    # The halves of a port have no limit of their own where their sum has met it.
    floors = {_reference(fabric, result): result.limit for _, result, _ in flows if result.limit}
    for path, result, share in flows:
        reference = _reference(fabric, result)
        result = result if result.limit else result.having(limit=floors.get(reference))
        like = dataclasses.replace(usual, figure=usual.figure * reference)
        if result.limit and result.limit.miss(like.figure):
            judge = functools.partial(_judged, fabric, path)
            judged[result.id] = peers.with_its_peers(result, share * reference, like, "like flows", judge)
        elif marginal(result) and peers.within_noise(usual, share):
            judged[result.id] = peers.by_chance(result, "That is within the noise of like flows, which meet it.")
    return judged


def _unless_noise(fabric: Fabric, loads: Sequence[Measured]) -> Iterator[Result]:
    """A miss is a warning where no other load found anything on its ports or its uplinks."""
    places = functools.partial(_places, fabric)
    troubled = [{place for path, r in load if r.status != "pass" for place in places(path)} for load in loads]
    for number, load in enumerate(loads):
        elsewhere = set[object]().union(*troubled[:number], *troubled[number + 1 :])
        sent = {path.source: result for path, result in loads[number - 1]}
        for path, result in load:
            if missed(result) and elsewhere.isdisjoint(places(path)) and path.source in sent:
                again = sent[path.source].having(subject=result.subject, parts=result.parts)
                both, suspects = second_attempt(result, again), uplink_suspects(fabric, path, "it misses again")
                yield both.amended(suspects=suspects) if both.status == "warn" else both
            else:
                yield result


def _crossed(fabric: Fabric, path: Path) -> set[str]:
    return {name for leaf, _ in schedule.ways(fabric, path) for name in (leaf.uplinks_name, *leaf.above)}


def _loss(result: Result) -> float:
    """The share by which a path is under what it could get."""
    reference = result.limit.reference if result.limit else None
    return loss(result.value or 0, reference, result.unit) if reference else 0


def _cause(slow: Sequence[Result], spread: Sequence[Result], least_share: float) -> Cause:
    if spread and any(map(below_peers, slow)):
        # So small a loss is near the noise, and only the share of the flows that show it can tell.
        low = statistics.fmean(1 - _loss(result) < least_share for result in spread)
        if low > _MOST:
            return causes.OVERSUBSCRIPTION
        return causes.SLOW_UPLINK if low > _HARDLY_ANY else causes.ECMP_COLLISION
    if spread and max(map(_loss, spread)) < _HELPED * statistics.median(map(_loss, slow)):
        return causes.ECMP_COLLISION
    return causes.OVERSUBSCRIPTION if all(map(missed, spread)) else causes.SLOW_UPLINK


@dataclasses.dataclass(frozen=True)
class ManyToOne:
    """Asks for each port to be sent to by several, and after a miss by each of those alone."""

    known: Known
    field: schedule.Field
    from_gpus: bool
    peer_loss_percent: int

    def run(self, rounds: Sequence[schedule.Paths]) -> Procedure[None]:
        results: list[Result] = []
        for paths in rounds:
            results += yield Round(
                paths, round_name(*(path.name for path in paths)), RECEIVED, record=True, retry="all"
            )
        flows = [path for paths in rounds for path in paths]
        results = yield from self._among_peers(results, flows)
        covered = {path.target for path in flows}
        for port in (port for network in self.field.networks for port in network if port not in covered):
            yield blocked(port, RECEIVED, "fewer than two ports can send to it")
        if misses := {result.subject: result for result in results if missed(result)}:
            results = yield from self._explain(results, misses, [path for path in flows if path.target.name in misses])
        yield from results

    def _among_peers(self, results: Sequence[Result], flows: Sequence[Path]) -> Procedure[list[Result]]:
        fabric = self.known.fabric
        ports = {path.target.name: path.target for path in flows}

        def rail(name: str) -> tuple[str, int]:
            return ports[name].node, ports[name].rail

        def retake(names: Sequence[str], name: str) -> Procedure[dict[str, Result]]:
            wanted, again = set(map(rail, names)), dict[str, Result]()
            into = schedule.bundles((p for p in flows if rail(p.target.name) in wanted), lambda p: rail(p.target.name))
            rounds = schedule.pack(fabric, into, schedule.own_directions)
            for number, paths in enumerate(rounds if self.from_gpus else schedule.one_rail_at_a_time(rounds)):
                # A flow that gave no figure stands for its receiver.
                again |= {r.parts[-1]: r for r in (yield Round(paths, round_name(name, str(number)), RECEIVED))}
            return again

        def judge(name: str, result: Result) -> Result:
            what = f"With {result.parameters['senders']} senders at once, {ports[name]} receives"
            return limits.judge(result, result.limit, (name,), what, incast_remedy(fabric))

        like = Peers[str](
            self.peer_loss_percent,
            "like ports",
            lambda _, result: None if result.limit and result.limit.reference != fabric.port_gbps else "port",
            judge,
            retake,
            rail if fabric.halves else None,
        )
        compared = yield from like.compared({r.subject: r for r in results if r.subject in ports}, "first")
        return [compared.get(result.subject, result) for result in results]

    def _explain(
        self, results: Sequence[Result], misses: Mapping[str, Result], flows: Sequence[Path]
    ) -> Procedure[list[Result]]:
        """Flow control is to blame only where each sender passes by itself."""
        fabric = self.known.fabric
        # The sum of a port's halves is limited only while they run together.
        flows = [
            Path(source, fabric.node(path.target.node).ports[source.index])
            for path in flows
            for source in fabric.topology.halves(path.source)
        ]
        free = schedule.by_rail(path for path in flows if not self.known.blocker(path))
        retests = PathRetests(self.known, peer_loss_percent=self.peer_loss_percent)
        singly = yield from retests.run(schedule.pack(fabric, free, schedule.own_ports))
        yield from singly.values()
        slow = {
            path.target.name: result.problem
            for path, result in zip(singly, narrowed(fabric, list(singly.values())), strict=True)
            if result.status == "fail" and not _collapsed(misses.get(path.target.name), result)
        }
        # Far less from all its senders than from one is a fault, whatever stands behind the floor.
        alone_gbps = {path.target.name: result.value or 0 for path, result in singly.items()}
        shares = {
            name: (result.value or 0) / alone_gbps[name] for name, result in misses.items() if alone_gbps.get(name)
        }
        # Noise must not pick a few out of ports that have all lost alike.
        usual, alike = statistics.median(shares.values() or [1]), self.peer_loss_percent / 100
        collapsed = {name for name, own in shares.items() if (usual if abs(own - usual) < alike else own) < _COLLAPSED}
        others = [proven(r) if r.subject in collapsed else r for r in results if r.subject not in slow]
        concluded = [misses[name].showing(problem) for name, problem in slow.items() if name in misses]
        others = unsettled(self.known.step.check, others)
        for result, located in zip(others, narrowed(fabric, others), strict=True):
            problem = located.problem if missed(result) and not fabric.infiniband else None
            if problem:
                remedy = problem.next if _QOS in problem.next else f"{problem.next} {_QOS}"
                problem = problem.having(cause=causes.PFC_ECN_MISMATCH, next=remedy)
            concluded.append(result.showing(problem))
        return concluded


def _collapsed(together: Result | None, alone: Result) -> bool:
    """A slow sender does not account for a port that gets far less from all its senders than from that one."""
    if not (together and alone.problem) or any(Part(part).overlaps(together.subject) for part in alone.problem.parts):
        return False
    return (together.value or 0) < _COLLAPSED * (alone.value or 0)


def incast_remedy(fabric: Fabric) -> str:
    return "Read the switch port's discard and wait counters." if fabric.infiniband else _QOS
