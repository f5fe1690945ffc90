"""Compares figures with those of like parts. A floor has to suit every healthy machine, and so lets a slow one by."""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from orchestrator.diagnosis.limits import LIKE_PEERS, misses_a_guess
from orchestrator.diagnosis.rounds import Procedure, marginal
from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.results import Limit, Result, amount

# Whether a part is slower than its like peers, given how widely they spread and how noisy one measurement is.
#
# Losses, spreads and noise are shares of the peers' usual figure.


Standing = Literal["alike", "slow", "undecided"]

FEWEST_SAMPLES, MOST_SAMPLES = 3, 8
# Fewer peers than this say little about their spread, and one measurement is then taken to have this much noise.
_ENOUGH_PEERS, _ASSUMED_NOISE = 8, 0.01
# What that, or the peers' spread, counts for beside the noise that repeats show.
_PRIOR_SAMPLES = 4
# In standard errors. A path has to clear the first to be let go, and there are thousands to be blamed by the second.
_TO_CLEAR, _TO_BLAME = 3.3, 5
# In the peers' standard deviations: a part that is nearer to them than this is one of them.
_OUTLIER = 2.5
# Healthy parts differ by up to this share of the loss that fails.
_HEALTHY_SHARE = 0.6
# One sample this far under a part's others is a hiccup of the host.
_HICCUP = 0.10
# A cluster is tight if it spreads less than a slice out of a wider one would, and only this share lies above it.
_TIGHT, _STRAYS = 0.0125, 0.04
_SIGMAS_PER_MEDIAN_DEVIATION = 1.4826
_PAYLOAD_SHARE = 0.98
MOST_NOISE = 0.04
"""Figures that spread more than this do so by hashing or by a fault."""


@dataclass(frozen=True)
class Usual:
    """What the healthy ones among like peers give."""

    figure: float
    spread: float | None = None
    """Their standard deviation, if there are enough of them to tell."""
    count: float = math.inf

    @property
    def noise(self) -> float:
        """Of one measurement, at most."""
        return _ASSUMED_NOISE if self.spread is None else self.spread

    def loss(self, figure: float) -> float:
        return 1 - figure / self.figure if self.figure else 0


def usual(figures: Iterable[float], most: float = math.inf) -> Usual:
    """Of the fastest cluster among them, since three quarters may be slow. A fault leaves its upper half as it is.

    `most` is all that the design asks of them, though they may give more. One that a link does hold to that much
    still spends some of it on headers.
    """
    ordered = sorted(figures)
    if (top := ordered[math.ceil(0.85 * (len(ordered) - 1))]) <= 0:
        return Usual(0)
    # Slow figures nearby would widen the cluster until it held them, so a tight one is tried first.
    middle, spread, cluster = _cluster(ordered, top, widening=False)
    faster = sum(figure > cluster[-1] for figure in ordered)
    if spread > _TIGHT or faster > _STRAYS * len(ordered):
        middle, spread, cluster = _cluster(ordered, middle, widening=True)
    figure = middle if middle <= most else most * _PAYLOAD_SHARE
    return Usual(figure, spread if len(cluster) >= _ENOUGH_PEERS else None, len(cluster))


def _cluster(ordered: Sequence[float], middle: float, *, widening: bool) -> tuple[float, float, list[float]]:
    """The median, the spread and the members of the cluster that is reached from this figure."""
    cluster = [middle]
    for _ in range(6):
        above = statistics.median(figure / middle - 1 for figure in ordered if figure >= middle) if widening else 0
        width = max(_OUTLIER * _ASSUMED_NOISE, 3 * _SIGMAS_PER_MEDIAN_DEVIATION * above)
        cluster = [figure for figure in ordered if figure > 0 and abs(figure / middle - 1) <= width]
        middle = statistics.median_high(cluster)
    return middle, math.sqrt(statistics.fmean((figure / middle - 1) ** 2 for figure in cluster)), cluster


def _steady(samples: Sequence[float]) -> Sequence[float]:
    lowest, *rest = sorted(samples)
    return rest if lowest < (1 - _HICCUP) * statistics.median_high(samples) else samples


def mean(samples: Sequence[float]) -> float:
    return statistics.fmean(_steady(samples))


def noise(peers: Usual, repeated: Iterable[Sequence[float]]) -> float:
    """Of one measurement, from the samples of each part that was measured more than once."""
    squares, freedom = _PRIOR_SAMPLES * peers.noise**2, _PRIOR_SAMPLES
    for samples in map(_steady, repeated):
        if len(samples) > 1 and (own := statistics.fmean(samples)):
            squares += sum((sample / own - 1) ** 2 for sample in samples)
            freedom += len(samples) - 1
    return math.sqrt(squares / freedom)


def _allowed_loss(peers: Usual, failing_loss: float, error: float) -> float:
    """A figure with this standard error that has lost less is better than `failing_loss`, or one of the crowd."""
    return max(failing_loss - _TO_CLEAR * error, 1.5 * error, _OUTLIER * (peers.spread or 0))


def standing(
    samples: Sequence[float], peers: Usual, sample_noise: float, failing_loss: float
) -> tuple[Standing, float]:
    """A sequential test, and the loss up to which it would have let the part go."""
    loss, error = peers.loss(mean(samples)), sample_noise * math.sqrt((1 + 1 / peers.count) / len(samples))
    allowed = _allowed_loss(peers, failing_loss, error)
    if loss <= allowed:
        return "alike", allowed
    proof = max(allowed, _TO_BLAME * error)
    if len(samples) >= MOST_SAMPLES:
        return "slow" if loss > proof else "alike", allowed
    # A few peers say little about the noise until they have all been measured often.
    proof = max(
        proof, _HEALTHY_SHARE * failing_loss + (_TO_BLAME if peers.count < _ENOUGH_PEERS else _TO_CLEAR) * error
    )
    return "slow" if len(samples) >= FEWEST_SAMPLES and loss > proof else "undecided", allowed


class Flow(NamedTuple):
    """One flow of a full load. The next load has other flows, on other uplinks."""

    turn: int
    """Loads that between them try every uplink have the same turn."""
    places: Collection[Hashable]
    """The ports and uplinks that it took."""
    low: bool
    chance: float
    """That noise alone would make it low."""


# Real figures have longer tails than the normal distribution.
_LEAST_CHANCE = 0.003
_NO_COINCIDENCE = 1e-6


def low_flow(peers: Usual, failing_loss: float) -> tuple[float, float]:
    """The loss beyond which one flow of a load counts as low, and the chance of that for a healthy one."""
    bar = max(failing_loss - 2 * peers.noise, _OUTLIER * peers.noise)
    return bar, _LEAST_CHANCE + (statistics.NormalDist(0, peers.noise).cdf(-bar) if peers.noise else 0)


def within_noise(peers: Usual, figure: float) -> bool:
    return peers.spread is not None and peers.loss(figure) < _TO_BLAME * peers.spread


def reach(sample_noise: float) -> float:
    """The share by which noise alone can move one figure among thousands."""
    return _TO_BLAME * min(sample_noise, MOST_NOISE)


def slow_flows(flows: Sequence[Flow]) -> tuple[set[int], set[int]]:
    """The positions of the low flows in places that keep having some, and of those that more loads have to settle."""
    expected: dict[Hashable, float] = defaultdict(float)
    lows: dict[Hashable, set[int]] = defaultdict(set)
    for n, flow in enumerate(flows):
        for place in flow.places:
            expected[place] += flow.chance
            if flow.low:
                lows[place].add(n)
    turns, slow, undecided = len({flow.turn for flow in flows}), set[int](), set[int]()
    # A leaf has every low flow of its ports, and those of noise too. So they go to where they are least likely chance.
    for place in sorted(lows, key=lambda place: _log_chance(len(lows[place]), expected[place])):
        own = lows[place] - slow
        seen_in = len({flows[n].turn for n in own})
        if seen_in >= FEWEST_SAMPLES and _at_least(len(own), expected[place]) < _NO_COINCIDENCE:
            slow |= own
        elif seen_in > turns / 2:
            undecided |= own
    return slow, undecided - slow


def _log_chance(count: int, expected: float) -> float:
    """Of exactly so many rare events."""
    return count * math.log(expected) - expected - math.lgamma(count + 1)


def _at_least(count: int, expected: float) -> float:
    return 1 - sum(math.exp(_log_chance(n, expected)) for n in range(count))


Key = TypeVar("Key")
Retake = Callable[[Sequence[Key], str], Procedure[Mapping[Key, Result]]]
"""Asks for these again, with whatever has to run beside them, in rounds whose names begin with this word."""

PeerLoss = Annotated[
    int,
    Field(ge=1, le=100, description="A part fails that stays this far below its like peers, even above its floor."),
]
PEER_LOSS_PERCENT = 5
# The usual figure of so few is as uncertain as the figure in doubt, so they are all measured again. So are peers
# of which a third are in doubt, since it may be the others that were lucky.
_FEW = 32
_LEAST_SHARE = 0.05
_NOISE = "noise"


def below_usual(
    result: Result, like: Usual, allowed_loss: float, whom: str, judge: Callable[[Result], Result]
) -> Result:
    """A result that is slower than its peers, as a failure. `judge` words it for the limit that it then has."""
    floor, of_peers = result.limit, f"the {amount(like.figure, result.unit)} of {whom}"
    least, basis = round(like.figure * (1 - allowed_loss), 6), f"{allowed_loss:.1%} below {of_peers}"
    if floor and floor.miss(result.value or 0) and not floor.provisional:
        return judge(result)
    limit = Limit(min=least, basis=basis, source=LIKE_PEERS, reference=floor.reference if floor else None)
    limit = limit.having(waived_share=floor.waived_share) if floor else limit
    return judge(result.having(limit=limit))


def with_its_peers(result: Result, figure: float, like: Usual, whom: str, judge: Callable[[Result], Result]) -> Result:
    """Where the usual figure misses a known floor, what noise lifts over it fails too. Else the rest would be named."""
    floor, lifted = result.limit, result.status in ("pass", "warn") and abs(like.loss(figure)) <= reach(like.noise)
    if (
        not (lifted and like.figure and floor and floor.miss(like.figure))
        or floor.provisional
        or floor.waived_share < 1
    ):
        return result
    problem = judge(result.having(value=round(like.figure, 6), status="pass", problem=None)).problem
    assert problem
    own = f"That is the usual figure of {whom}, and this one's {amount(figure, result.unit)} is within their noise."
    return result.showing(problem.having(summary=f"{problem.summary} {own}"))


def by_chance(result: Result, why: str) -> Result:
    """A miss of the floor that noise accounts for, as a warning. All of them are one finding."""
    assert result.problem
    remedy = "There is little to spare beside the noise. Run again later, and look at any part that misses again."
    summary = f"{result.problem.summary} {why}"
    changes = {"status": "warn", "cause": causes.MARGINAL, "suspects": (), "undecided": False, "shared": _NOISE}
    return result.amended(summary=summary, next=remedy, **changes)


@dataclass
class Peers(Generic[Key]):
    """Asks again for what is low beside its peers, until it is shown to be slow or to be like them."""

    loss_percent: int
    whom: str
    """The peers, in words."""
    kind: Callable[[Key, Result], Hashable]
    """The same for like parts. None for a part that has no peers."""
    judge: Callable[[Key, Result], Result]
    """Compares a result with the limit that it carries."""
    retake: Retake[Key]
    whole: Callable[[Key], Hashable] | None = None
    """The same for parts that need not share their rate evenly, and so count by their mean."""
    usual: dict[Hashable, Usual] = field(default_factory=dict)
    """By kind, from the first figures that were compared. Later ones are few, and picked for being suspect."""
    _repeated: dict[Hashable, list[list[float]]] = field(default_factory=lambda: defaultdict(list))

    def compared(self, first: Mapping[Key, Result], name: str) -> Procedure[dict[Key, Result]]:
        """`first` has been compared with its floors. `name` tells these repeats from the step's others."""
        samples = {key: [figure] for key, figure in self._figures(first).items()}
        kinds = {key: kind for key in samples if (kind := self.kind(key, first[key])) is not None}
        comparable = {kind for key, kind in kinds.items() if kind in self.usual or _hardware_speed(first[key])}
        kinds = {key: kind for key, kind in kinds.items() if kind in comparable}
        members: dict[Hashable, list[Key]] = defaultdict(list)
        for key, kind in kinds.items():
            members[kind].append(key)
            self._repeated[kind].append(samples[key])
        new = {kind: keys for kind, keys in members.items() if kind not in self.usual}
        taken, results, slow = {key: [first[key]] for key in kinds}, dict(first), dict[Key, Result]()
        doubtful = [key for key in kinds if _open(first[key]) or _narrow_miss(first[key])]
        for attempt in range(MOST_SAMPLES):
            self.usual |= {kind: usual(mean(samples[key]) for key in keys) for kind, keys in new.items()}
            noises = {kind: noise(self.usual[kind], self._repeated[kind]) for kind in members}
            undecided = []
            for key in doubtful:
                like = self.usual[kinds[key]]
                found, allowed = self._standing(first[key], samples[key], like, noises[kinds[key]])
                if found == "undecided":
                    undecided.append(key)
                elif found == "slow":
                    slow[key] = self._slow(key, taken[key], mean(samples[key]), like, allowed)
                else:
                    results[key] = _alike(taken[key])
            if not undecided:
                break
            in_doubt = Counter(kinds[key] for key in undecided)
            unsure = (
                keys for kind, keys in new.items() if in_doubt[kind] and len(keys) <= max(_FEW, 3 * in_doubt[kind])
            )
            wanted = [*undecided, *(key for keys in unsure for key in keys)]
            again = yield from self.retake(list(dict.fromkeys(wanted)), f"peers {name} {attempt}")
            for key, figure in self._figures(again).items():
                if key in kinds:
                    samples[key].append(figure)
                    taken[key].append(again[key])
            doubtful = [key for key in undecided if key in again and again[key].value is not None]
            for key in undecided:
                if key in again and again[key].value is None:
                    results[key] = _instead(taken[key], again[key]).having(parameters={})
        # The halves of a port have no limit of their own where their sum has met it.
        floors = {kind: first[key].limit for key, kind in kinds.items() if first[key].limit}
        for key in kinds.keys() - slow.keys():
            results[key] = self._as_its_peers(key, results[key], samples[key], kinds[key], floors.get(kinds[key]))
        return results | slow

    def _standing(
        self, first: Result, samples: Sequence[float], like: Usual, sample_noise: float
    ) -> tuple[Standing, float]:
        """A part that is like its peers, and has narrowly missed a floor that they meet, has that test to pass too."""
        found, allowed = standing(samples, like, sample_noise, self.loss_percent / 100)
        if _open(first):
            return found, allowed
        if len(samples) < FEWEST_SAMPLES:
            return "undecided" if _may_be_noise(first, samples[0], like) else "alike", allowed
        if found == "alike" and first.limit and first.limit.min and not first.limit.miss(like.figure):
            found, _ = standing(samples, Usual(first.limit.min), sample_noise, 0)
        return found, allowed

    def _as_its_peers(
        self, key: Key, result: Result, samples: Sequence[float], kind: Hashable, floor: Limit | None
    ) -> Result:
        """What is not shown to be slow, and is within noise of its peers, is on their side of the floor."""
        like, figure, problem = self.usual[kind], mean(samples), result.problem
        if not _open(result) and _narrow_miss(result) and _may_be_noise(result, figure, like):
            return by_chance(result, "Measured again, it is like its peers, which meet it.")
        if problem and problem.cause == causes.MARGINAL and _close_to_floor(result, like):
            result = result.showing(problem.having(shared=_NOISE))
        own = result if result.limit else result.having(limit=floor)
        judged = with_its_peers(own, figure, like, self.whom, functools.partial(self.judge, key))
        return result if judged is own else judged

    def _figures(self, results: Mapping[Key, Result]) -> dict[Key, float]:
        figures = {key: result.value for key, result in results.items() if result.value is not None}
        if not self.whole:
            return figures
        wholes = grouped((self.whole(key), figure) for key, figure in figures.items())
        return {key: statistics.fmean(wholes[self.whole(key)]) for key in figures}

    def _slow(self, key: Key, taken: Sequence[Result], figure: float, like: Usual, allowed_loss: float) -> Result:
        changes = {"value": round(figure, 6), "status": "pass", "problem": None, "reason": ""}
        result = _instead(taken, taken[0]).model_copy(update=changes)
        result = below_usual(result, like, allowed_loss, self.whom, functools.partial(self.judge, key))
        assert result.problem
        summary = f"{result.problem.summary} That is the mean of {len(taken)} runs, {like.loss(figure):.1%} down."
        return result.amended(summary=summary)


def _hardware_speed(result: Result) -> bool:
    """Like parts are known to be close only where hardware sets their rate. Soft-RoCE's follows the host's load."""
    return (result.value or 0) >= _LEAST_SHARE * ((result.limit and result.limit.reference) or 0)


def _open(result: Result) -> bool:
    """It does not fail by a floor that is known to be met."""
    passed = result.status == "pass" or bool(result.problem and result.problem.cause == causes.MARGINAL)
    return passed or misses_a_guess(result)


def _narrow_miss(result: Result) -> bool:
    return marginal(result) and bool(result.problem and result.problem.cause == causes.BELOW_LIMIT)


def _close_to_floor(result: Result, like: Usual) -> bool:
    return bool(result.limit and result.limit.miss(like.figure * (1 - reach(like.noise))))


def _may_be_noise(result: Result, figure: float, like: Usual) -> bool:
    """Its peers meet the floor that it missed, and noise could take any of them this low."""
    assert result.limit
    near = max(like.loss(figure), result.limit.miss(result.value or 0)) <= reach(like.noise)
    return near and not result.limit.miss(like.figure)


def _alike(taken: Sequence[Result]) -> Result:
    """The middle attempt stands for them all, unless the first has something to say about its floor."""
    if len(taken) == 1:
        return taken[0]
    middle = sorted(taken, key=lambda result: result.value or 0)[len(taken) // 2]
    return _instead(taken, taken[0] if taken[0].problem else middle)


def _instead(taken: Sequence[Result], chosen: Result) -> Result:
    """In the place of the first, with the figures and the evidence of all."""
    first = taken[0]
    kept = {name: getattr(first, name) for name in ("id", "round", "parameters")}
    attempts = tuple(figure for result in taken for figure in result.attempts or (result.value,))
    evidence = tuple(dict.fromkeys(number for result in (*taken, chosen) for number in result.evidence))
    return chosen.model_copy(update={**kept, "attempts": attempts, "evidence": evidence, "carried_from": None})
