"""The switches laid out twice: as tiers joined by lines, and as grids with a mark for every cable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from orchestrator.lists import grouped
from orchestrator.views.blame import State, Switch, Uplink, worst_state

WORDS: dict[State, str] = {
    "pass": "good, and carried test traffic",
    "idle": "untested: up, but carried no test traffic",
    "unread": "not read",
    "involved": "affected by a fault of a switch",
    "warn": "has a warning",
    "fail": "named by a finding",
}
WIDEST_TIER = 64
"""Past this, names cannot be read in one row, and the grids stand alone."""
MOST_GRID_CABLES = 10_000
_MARKS_ACROSS, _COLUMNS_ACROSS = 64, 32


@dataclass(frozen=True)
class Bundle:
    """The cables between two switches that are in one state."""

    lower: str
    upper: str
    state: State
    cables: list[Uplink]


@dataclass(frozen=True)
class Tiers:
    rows: list[list[Switch]]
    """The leaves first."""
    places: dict[str, float]
    """Across the picture, from 0 to 1."""
    bundles: list[Bundle]
    """The worst last, so that it is drawn on top."""

    @property
    def levels(self) -> dict[str, int]:
        return {switch.name: level for level, row in enumerate(self.rows) for switch in row}


@dataclass(frozen=True)
class Grid:
    columns: list[Switch]
    rows: list[Switch]
    cells: dict[tuple[str, str], list[Uplink]]


def worst_first(uplinks: Sequence[Uplink]) -> list[Uplink]:
    return sorted(uplinks, key=lambda each: get_args(State).index(each.state))


def tally(uplinks: Sequence[Uplink]) -> dict[State, int]:
    counts = Counter(each.state for each in uplinks)
    return {state: counts[state] for state in WORDS if counts[state]}


def tiers(switches: Sequence[Switch], uplinks: Sequence[Uplink]) -> Tiers | None:
    above = grouped((each.lower, each.upper) for each in uplinks)
    order = {switch.name: place for place, switch in enumerate(switches)}
    rows = [
        # Those under the same spines stand together, so that planes and pods do not cross.
        sorted(row, key=lambda switch: min(map(order.__getitem__, above[switch.name]), default=0))
        for row in grouped((switch.tier, switch) for switch in switches).values()
    ]
    if not uplinks or max(map(len, rows)) > WIDEST_TIER:
        return None
    places = {switch.name: (place + 0.5) / len(row) for row in rows for place, switch in enumerate(row)}
    alike = grouped(((each.lower, each.upper, each.state), each) for each in worst_first(uplinks)[::-1])
    return Tiers(rows, places, [Bundle(*key, cables) for key, cables in alike.items()])


def grids(switches: Sequence[Switch], uplinks: Sequence[Uplink]) -> Iterator[Grid]:
    """One for the switches that have the same ones above them. Of a huge fabric, those with the worst cables."""
    named, own = {switch.name: switch for switch in switches}, grouped((each.lower, each) for each in uplinks)
    kept = {each.lower for each in worst_first(uplinks)[:MOST_GRID_CABLES]}
    pods: list[tuple[set[str], set[str]]] = []
    for name in filter(kept.__contains__, own):
        lower, upper = {name}, {each.upper for each in own[name]}
        for pod in [pod for pod in pods if pod[1] & upper]:
            pods.remove(pod)
            lower, upper = lower | pod[0], upper | pod[1]
        pods.append((lower, upper))
    for lower, upper in sorted(pods, key=lambda pod: worst_state(c.state for n in pod[0] for c in own[n]) == "pass"):
        rows, columns = ([switch for name, switch in named.items() if name in some] for some in (lower, upper))
        cells = dict(grouped(((each.lower, each.upper), each) for row in rows for each in own[row.name]))
        across = min(max(_MARKS_ACROSS // (max(map(len, cells.values())) + 1), 2), _COLUMNS_ACROSS)
        yield from (Grid(columns[start : start + across], rows, cells) for start in range(0, len(columns), across))
