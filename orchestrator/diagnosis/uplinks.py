"""Which uplink is slow though nothing is wrong with its state, from what each carried in a few short loads.

A flow with one queue pair keeps to one uplink at each end, so an uplink that has a flow carries all of that flow. Flows
are hashed anew in each load. A sound uplink is therefore sometimes as busy as the fastest flow, and a slow one never.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.diagnosis import schedule
from orchestrator.diagnosis.rounds import Path
from orchestrator.lists import grouped

# Byte counters are exact, so this is only how much healthy flows differ.
_LOW = 0.96
# The least chance that a sound uplink is low in one load, and how unlikely it has to be that any was so every time.
_LEAST_CHANCE, _NO_COINCIDENCE = 0.1, 1e-4
_SPINE_WITNESSES = 3
# After so many flows, a cable that has always fed the slow one will get no other partner.
_IN_SERIES = 16
_FAR_MORE = 4
# Acknowledgements go the other way, and one for every packet of 4 kB is under this share of a flow.
_ACKNOWLEDGEMENTS = 0.02


def one_flow_each(field: schedule.Field, rails_at_once: int, uplinks: Mapping[str, int], turn: int) -> list[Path]:
    """A load across the spines with no more flows through a leaf than it has uplinks. Two would hide a slow one."""
    fabric = field.fabric
    rounds = schedule.full_load(replace(field, turn=field.turn + turn), rails_at_once)
    paths = rounds[turn % len(rounds)] if rounds else []
    first = turn % (len(paths) or 1)
    chosen, flows = [], Counter[schedule.Way]()
    for path in (*paths[first:], *paths[:first]):
        if (ways := schedule.ways(fabric, path)) and all(flows[way] < uplinks.get(way[0].name, 0) for way in ways):
            flows.update(ways)
            chosen.append(path)
    return chosen


class Sample(NamedTuple):
    """What one uplink carried in one direction, in a load in which it had a flow."""

    cable: str
    upwards: bool
    share: float
    """Of what the fastest flow of that load sent."""
    marks_per_byte: float = 0
    waits_per_byte: float = 0
    """Of its sender, for InfiniBand's credits."""


@dataclass(frozen=True)
class Slow:
    cables: tuple[str, ...]
    """Several are in series on every path that was tried, or are a spine's."""
    share: float
    """The most that they carried."""
    loads: int
    spine: str | None = None
    undecided: bool = False


@dataclass
class Trace:
    ends: Mapping[str, tuple[str, str]]
    """By cable, its lower and its upper switch."""
    _samples: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    sprayed: bool = False
    """Adaptive routing spreads a flow over many uplinks, and then no share says anything of one."""

    def add(self, samples: Collection[Sample], flows: Mapping[str, int]) -> None:
        """`flows` is how many each leaf sent across the spines."""
        loaded = [sample for sample in samples if sample.share > _ACKNOWLEDGEMENTS]
        taken = Counter(self.ends[sample.cable][0] for sample in loaded if sample.upwards)
        self.sprayed |= any(taken[leaf] > count for leaf, count in flows.items())
        for sample in loaded:
            self._samples[sample.cable].append(sample)

    def _low(self) -> dict[str, list[Sample]]:
        """By cable, the samples of the directions in which it has always been low."""
        by_way = grouped((sample[:2], sample) for own in self._samples.values() for sample in own)
        low = (own for own in by_way.values() if all(sample.share < _LOW for sample in own))
        return dict(grouped((sample.cable, sample) for sample in itertools.chain(*low)))

    def settled(self, suspects: Collection[str]) -> bool:
        """Whether more loads would add nothing. `suspects` are the cables that have to have been tried."""
        low, slow = self._low(), self.slow()
        told = (each for each in slow if not each.undecided)
        blamed = {cable for each in told for cable in each.cables} | self._whole_bundles(low)
        if self.sprayed or any((each.spine and not each.undecided) or each.loads >= _IN_SERIES for each in slow):
            return True
        return all(self._samples[cable] for cable in suspects) and low.keys() <= blamed

    def _whole_bundles(self, low: Mapping[str, Sequence[Sample]]) -> set[str]:
        """Where all of a leaf's uplinks are low, the nodes have said all that there is to say."""
        by_leaf = grouped((lower, cable) for cable, (lower, _) in self.ends.items())
        bundles = (own for own in by_leaf.values() if len(own) > 1)
        return {cable for own in bundles if all(len(low.get(each, ())) > 1 for each in own) for cable in own}

    def slow(self) -> list[Slow]:
        if self.sprayed:
            return []
        low = self._low()
        # Flows also collide, and are slow at their other end, so a sound cable is low in some share of the loads.
        others = [each.share < _LOW for cable, own in self._samples.items() if cable not in low for each in own]
        chance = max(_LEAST_CHANCE, (sum(others) + 1) / (len(others) + 2))
        bundled = self._whole_bundles(low)
        proven = {
            cable: own
            for cable, own in low.items()
            if cable not in bundled and chance ** len(own) * 2 * len(self.ends) < _NO_COINCIDENCE
        }
        by_spine = grouped((self.ends[cable][1], cable) for cable in proven)
        found = [each for spine, own in by_spine.items() for each in self._under(spine, own, low)]
        # Through the cores a flow takes four cables, and a slow one makes the others just as slow.
        if {upper for _, upper in self.ends.values()}.isdisjoint(lower for lower, _ in self.ends.values()):
            return found
        return [
            each
            for each in found
            if not any(other.loads > each.loads and abs(other.share - each.share) < 1 - _LOW for other in found)
        ]

    def _under(self, spine: str, proven: Sequence[str], low: Mapping[str, Sequence[Sample]]) -> list[Slow]:
        def slow(*cables: str) -> Slow:
            samples = [sample for cable in cables for sample in low[cable]]
            return Slow(cables, max(sample.share for sample in samples), max(len(low[cable]) for cable in cables))

        tried = [cable for cable, own in self._samples.items() if own and self.ends[cable][1] == spine]
        under = grouped((self.ends[cable][0], cable) for cable in tried)
        if len(tried) >= _SPINE_WITNESSES and low.keys() >= set(tried) and len(under) > 1:
            return [replace(slow(*tried), spine=spine)] if len(proven) >= _SPINE_WITNESSES else []
        suspects = [cable for cable in tried if cable in low]
        # One that is sound the other way was more likely fed by a slow one.
        suspects = [cable for cable in suspects if len(low[cable]) == len(self._samples[cable])] or suspects
        if len(suspects) != 2 or len({self.ends[cable][0] for cable in suspects}) == 1:
            leaf = self.ends[max(suspects, key=lambda cable: len(low[cable]))][0]
            return [slow(cable) for cable in suspects if cable in proven and self.ends[cable][0] == leaf]
        # Every flow of one may have taken the other. Packets are marked where their queue is, and wait before that.
        marked = self._outstanding(suspects, lambda sample: sample.marks_per_byte)
        waiting = self._outstanding(suspects, lambda sample: sample.waits_per_byte * sample.upwards)
        holding = marked or [cable for cable in suspects if waiting and waiting != [cable]]
        if len(holding) == 1:
            return [slow(cable) for cable in holding if cable in proven]
        both = replace(slow(*suspects), spine=spine if len(tried) == 2 else None)
        return [replace(both, undecided=not (holding and both.spine))] if set(suspects) <= set(proven) else []

    def _outstanding(self, cables: Sequence[str], sign: Callable[[Sample], float]) -> list[str]:
        """Those that have far more of it than sound cables, and not far less than each other."""
        sound = [sign(each) for own in self._samples.values() for each in own if each.share >= _LOW]
        most = {cable: max(sign(each) for each in self._samples[cable]) for cable in cables}
        least = max(_FAR_MORE * statistics.median(sound or [math.inf]), max(most.values()) / _FAR_MORE)
        return [cable for cable in cables if most[cable] > least]
