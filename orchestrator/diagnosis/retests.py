"""Which paths to run next, to confirm a culprit or to tell it from its rivals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from orchestrator.diagnosis.tomography import IN_NODE, Culprit, Seen
from orchestrator.record.results import within
from orchestrator.spec.fabric import Fabric, Port

_SWITCH_SAMPLES = 2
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
    return list(dict.fromkeys(pairs))


def _with_good_partners(culprit: Culprit, failures: Sequence[Seen], partners: "_Partners") -> Iterator[Pair]:
    """One path for each candidate, in each role in which it failed."""
    ends = {
        (part, role): port
        for path in failures
        for role, port in enumerate(path[:2])
        for part in within(port.name)
        if part in culprit.parts
    }
    for (_, role), port in ends.items():
        if partner := partners.of(port, role):
            yield (partner, port) if role else (port, partner)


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
                    self._good[port.lane, role][port] = None

    def of(self, port: Port, role: int) -> Port | None:
        """On its own leaf if one is there, so that no uplink is in the way."""
        leaf = self._fabric.leaf(port)

        def cost(other: Port) -> tuple[bool, bool, int]:
            tried = ((other, port) if role else (port, other)) in self._tried
            return self._fabric.leaf(other) is not leaf, tried, self._uses[other.node]

        partner = min(self._good[port.lane, 1 - role], key=cost, default=None)
        if partner:
            self._use(port, partner)
        return partner

    def samples(self, failures: Sequence[Seen]) -> Iterator[Pair]:
        left = [(path.source, path.target) for path in failures]
        for _ in range(min(_SWITCH_SAMPLES, len(left))):
            left.remove(pair := min(left, key=lambda pair: sum(self._uses[port.node] for port in pair)))
            self._use(*pair)
            yield pair

    def _use(self, *ports: Port) -> None:
        for port in ports:
            self._uses[port.node] += 1
