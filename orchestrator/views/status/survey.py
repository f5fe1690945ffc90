"""What the status page knows of the stored runs. It reads each one's index once, and writes nothing."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from orchestrator.lists import grouped
from orchestrator.record.figures import Figure
from orchestrator.record.results import Finding
from orchestrator.record.run import Verdict
from orchestrator.store import notices
from orchestrator.store.files import StoreError
from orchestrator.store.latest import RunKind, unstored_at
from orchestrator.store.runs import Run, Runs
from orchestrator.views import words

State = Verdict | Literal["running", "killed", "no record", "unreadable"]
_Stamp = tuple[Run, int, int]
"""A run, with the time and the size of its record."""


class Night(NamedTuple):
    """A run, in as little memory as will do for years of them."""

    run: Run | None
    """None for one that was refused or not stored."""
    kind: RunKind | None
    started: datetime
    state: State
    replay: bool = False
    causes: tuple[str, ...] = ()
    put_off: int = 0
    ranges: dict[str, tuple[float, float, float, int]] | None = None
    """By `key_of` a figure: its lowest, median and highest value, and how many there were."""


class Detail(NamedTuple):
    findings: list[Finding]
    caveats: list[str]


@dataclass(frozen=True)
class Watched:
    """The whole runs of one playbook on one fabric."""

    kind: RunKind
    nights: list[Night]
    """Those that are over, oldest first."""
    running: Night | None
    unattended: bool
    detail: Detail | None
    """Of the last night."""
    figures: Sequence[Figure]
    """The latest of each, among the last few nights."""
    notify_error: str | None


_NIGHTS_FOR_FIGURES = 14


def key_of(figure: Figure) -> str:
    return sys.intern(repr((figure.check, figure.metric, sorted(figure.parameters.items()))))


class Survey:
    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self._nights: dict[_Stamp, Night] = {}
        self._figures: dict[str, dict[RunKind, Figure]] = {}
        self._details: dict[Run, Detail] = {}
        self._reading = threading.RLock()

    def nights(self) -> list[Night]:
        """Every run, oldest first."""
        with self._reading:
            known, self._nights = self._nights, {}
            return [night for run in self.runs.all() if (night := self._night(run, known))]

    def _night(self, run: Run, known: dict[_Stamp, Night]) -> Night | None:
        try:
            stat = run.record_file.stat()
            stamp = run, stat.st_mtime_ns, stat.st_size
            self._nights[stamp] = known.get(stamp) or self._finished(run)
        except FileNotFoundError:
            first = run.announced()
            state: State = "killed" if run.killed_at() else "running"
            return Night(run, RunKind.of(first), first.started, state, bool(first.replay_of)) if first else None
        except (StoreError, OSError):
            first = run.announced()
            began = first.started if first else datetime.strptime(run.id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
            kind = RunKind.of(first) if first else None
            return Night(run, kind, began, "unreadable", bool(first and first.replay_of))
        return self._nights[stamp]

    def _finished(self, run: Run) -> Night:
        entry = run.entry(keep=False)
        kind = RunKind(entry.fabric, entry.playbook, entry.simulated, entry.narrowed is not None)
        ranges = {}
        for figure in () if entry.replay_of else entry.figures:
            ranges[key := key_of(figure)] = figure.low, figure.median, figure.high, figure.count
            self._figures.setdefault(key, {})[kind] = figure
        replay, put_off = bool(entry.replay_of), len(entry.put_off)
        return Night(run, kind, entry.started, entry.verdict, replay, entry.causes, put_off, ranges)

    def watched(self, nights: Sequence[Night]) -> list[Watched]:
        """Each fabric's unattended playbooks, and whichever ran last. A passing quick look so hides no failed night."""
        whole = grouped((n.kind, n) for n in nights if n.kind and not n.kind.narrowed and not n.replay)
        by_age = sorted(whole, key=lambda kind: whole[kind][-1].started)
        last = {(kind.fabric, kind.simulated): kind for kind in by_age}
        errors = {
            RunKind(of.fabric, of.playbook, of.simulated, bool(of.narrowed)): ledger.error
            for ledger in notices.ledgers(self.runs)
            if (of := ledger.latest)
        }
        with self._reading:
            known, self._details = self._details, {}
            return [
                self._watched(kind, whole[kind], unattended, errors.get(kind), known)
                for kind in by_age
                if (unattended := _unattended(whole[kind])) or kind in last.values()
            ]

    def _watched(
        self, kind: RunKind, own: list[Night], unattended: bool, error: str | None, known: dict[Run, Detail]
    ) -> Watched:
        over = [night for night in own if night.state != "running"]
        if when := unstored_at(self.runs, kind):
            over.append(Night(None, kind, when, "no record"))
        detail = None
        if over and (run := over[-1].run) and over[-1].state != "unreadable":
            with suppress(StoreError, OSError):
                detail = self._details[run] = known.get(run) or _detail(run)
        # The last night may have measured little, and its trends are then wanted most.
        keys = dict.fromkeys(key for night in over[-_NIGHTS_FOR_FIGURES:] for key in night.ranges or ())
        figures = [self._figures[key][kind] for key in keys]
        return Watched(kind, over, own[-1] if own[-1].state == "running" else None, unattended, detail, figures, error)


def _unattended(nights: Sequence[Night]) -> bool:
    first = next(filter(None, (night.run and night.run.announced() for night in reversed(nights))), None)
    return bool(first and first.invocation and first.invocation.unattended)


def _detail(run: Run) -> Detail:
    record = run.record()
    return Detail(words.varied(record.findings), words.caveats(record))
