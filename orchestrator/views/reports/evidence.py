"""Chooses the raw output that the page carries, which for a large fabric cannot be all of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest

from orchestrator.record.results import Evidence, Result
from orchestrator.record.run import Record, StepRecord
from orchestrator.views.reports.outcomes import worst_first

Loader = Callable[[Collection[int]], Iterable[Evidence]]

PASSED_CHARACTERS = 2_000_000
# Room for hundreds of failed paths. It is there so that a browser still opens the page of a fabric that failed whole.
NOT_PASSED_CHARACTERS = 20_000_000
_COMMAND_MARKUP = 200
_LINK_MARKUP = 30


@dataclass
class Exhibit:
    """The results of one step that rest on the same commands."""

    step: StepRecord
    results: list[Result]
    commands: list[Evidence] = field(default_factory=list)
    elsewhere: list[int] = field(default_factory=list)
    """Commands that another exhibit shows."""

    @property
    def cited(self) -> tuple[int, ...]:
        return self.results[0].evidence

    @property
    def left_out(self) -> int:
        return len(self.cited) - len(self.commands) - len(self.elsewhere)

    @property
    def firsts(self) -> set[int]:
        """The commands that do not repeat an earlier one on the same node."""
        return set({(entry.node, entry.command): entry.id for entry in reversed(self.commands)}.values())

    @property
    def passed(self) -> bool:
        return all(result.status in ("pass", "skipped") for result in self.results)


@dataclass(frozen=True)
class Selection:
    exhibits: list[Exhibit]
    """What did not pass comes first."""
    shown: int
    passed_left_out: int
    not_passed_left_out: int


def select(record: Record, load: Loader) -> Selection:
    by_step = [_exhibits(step) for step in record.steps]
    # Taking the steps in turn gives each its share of the room.
    in_turn = [exhibit for exhibit in chain.from_iterable(zip_longest(*by_step)) if exhibit]
    leads = {finding.results[0] for finding in record.findings if finding.results}
    poor = sorted((e for e in in_turn if not e.passed), key=lambda e: leads.isdisjoint(r.id for r in e.results))
    good = [exhibit for exhibit in in_turn if exhibit.passed]
    poor_ids, good_ids = (dict.fromkeys(chain.from_iterable(e.cited for e in group)) for group in (poor, good))
    wanted = {
        *islice(poor_ids, NOT_PASSED_CHARACTERS // _COMMAND_MARKUP),
        *islice(good_ids, PASSED_CHARACTERS // _COMMAND_MARKUP),
    }
    entries = {entry.id: entry for entry in load(wanted)}
    shown: set[int] = set()
    _fill(poor, entries, shown, NOT_PASSED_CHARACTERS)
    _fill(good, entries, shown, PASSED_CHARACTERS)
    kept = [exhibit for exhibit in chain.from_iterable(by_step) if exhibit.commands or exhibit.elsewhere]
    return Selection(
        exhibits=sorted(kept, key=lambda exhibit: exhibit.passed),
        shown=len(shown),
        passed_left_out=len(good_ids.keys() - poor_ids.keys() - shown),
        not_passed_left_out=len(poor_ids.keys() - shown),
    )


def _exhibits(step: StepRecord) -> list[Exhibit]:
    exhibits: dict[tuple[int, ...], Exhibit] = {}
    for result in worst_first(result for result in step.results if result.evidence):
        exhibits.setdefault(result.evidence, Exhibit(step, [])).results.append(result)
    return list(exhibits.values())


def _fill(exhibits: Iterable[Exhibit], entries: dict[int, Evidence], shown: set[int], room: int) -> None:
    """An output is shown whole or not at all."""
    for exhibit in exhibits:
        for entry in (entries[number] for number in exhibit.cited if number in entries):
            size = _COMMAND_MARKUP + len(entry.command) + len(entry.stdout) + len(entry.stderr)
            cost = _LINK_MARKUP if entry.id in shown else size
            if cost > room:
                continue
            room -= cost
            if entry.id in shown:
                exhibit.elsewhere.append(entry.id)
            else:
                exhibit.commands.append(entry)
                shown.add(entry.id)
