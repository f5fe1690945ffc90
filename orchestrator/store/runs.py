"""One directory per run, added to as the run goes."""

import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from orchestrator.diagnosis.findings import conclude
from orchestrator.frozen import Frozen
from orchestrator.record.gauges import Gauge
from orchestrator.record.results import Evidence
from orchestrator.record.run import FORMAT, Change, Event, Record, RunStarted
from orchestrator.spec.fabric import Fabric
from orchestrator.store import files, index
from orchestrator.store.files import StoreError

_FABRIC, _RECORD = "fabric.json", "record.json"
_EVENTS, _EVIDENCE, _JOURNAL = "events.jsonl", "evidence.jsonl", "changes.jsonl"
_INDEX = "index.jsonl.gz"
_COMPRESS_OVER_BYTES = 2 << 20
_EVIDENCE_AT_ONCE, _LONG_CHARS = 64, 100_000
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
_EVIDENCE_ID = re.compile(rb'\{"id":(\d{1,20}),')
_FIRST_EVENT = TypeAdapter(RunStarted)


class JournalEntry(Frozen):
    action: Literal["making", "undone"]
    change: Change


@dataclass(frozen=True)
class Run:
    directory: Path
    _open: dict[str, files.Appender] = field(default_factory=dict, init=False, repr=False, compare=False)
    _unwritten: list[Evidence] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def id(self) -> str:
        return self.directory.name

    def add_event(self, event: Event) -> None:
        self._write_evidence()
        self._appender(_EVENTS).add(event)

    def add_evidence(self, evidence: Evidence) -> None:
        """It is on disk before any event can cite it. Until then it may wait for more, which is cheaper."""
        self._unwritten.append(evidence)
        if len(self._unwritten) >= _EVIDENCE_AT_ONCE or len(evidence.stdout) + len(evidence.stderr) > _LONG_CHARS:
            self._write_evidence()

    def _write_evidence(self) -> None:
        if self._unwritten:
            entries, self._unwritten[:] = tuple(self._unwritten), ()
            self._appender(_EVIDENCE).add(*entries)

    def _appender(self, name: str) -> files.Appender:
        if name not in self._open:
            self._open[name] = files.Appender(self.directory / name)
        return self._open[name]

    def journal(self, action: Literal["making", "undone"], change: Change) -> None:
        files.append_durably(self.directory / _JOURNAL, JournalEntry(action=action, change=change))

    def reopen_journal(self) -> None:
        """Before adding to the journal of a run that may have been killed as it wrote."""
        files.drop_torn_line(self.directory / _JOURNAL)

    def save_fabric(self, fabric: Fabric) -> None:
        self._replace(_FABRIC, fabric)

    def save(self, record: Record) -> None:
        self._write_evidence()
        self._replace(_RECORD, record)
        while self._open:
            self._open.popitem()[1].close()
        for path in (self.directory / name for name in (_RECORD, _EVENTS, _EVIDENCE)):
            # The run is whole by now. A full disk only leaves it larger.
            with suppress(OSError):
                if path.stat().st_size > _COMPRESS_OVER_BYTES:
                    files.compress(path)
        self._write_index(record, self._source_bytes())

    @property
    def record_file(self) -> Path:
        """It is written last and at once, so a run without one is going on or was killed."""
        return files.stored(self.directory / _RECORD)

    def record_sha256(self) -> str | None:
        """Of the bytes as they were written, so that neither gzip nor a later release's model changes it."""
        return files.sha256(self.directory / _RECORD) if self.record_file.exists() else None

    def _source_bytes(self) -> int:
        """Of the file that `record` reads."""
        sources = self.record_file, files.stored(self.directory / _EVENTS)
        return next((path.stat().st_size for path in sources if path.exists()), 0)

    def _write_index(self, record: Record, source_bytes: int) -> bytes:
        content = index.encode(record, source_bytes)
        with suppress(OSError):  # Whoever may only read the run does without.
            files.replace(self.directory / _INDEX, content, files.mode_within(self.directory))
        return content

    def _indexed(
        self, what: Literal["entry", "gauges", "rows"], part: str | None = None, *, keep: bool = True
    ) -> index.Contents:
        """An index that is missing, stale or damaged is made again. Without `keep`, only in memory."""
        source_bytes = self._source_bytes()
        with suppress(OSError, TypeError, *files.DAMAGE):
            found = index.decode((self.directory / _INDEX).read_bytes(), what, part)
            if found.entry.source_bytes == source_bytes:
                return found
        make = self._write_index if keep else index.encode
        return index.decode(make(self.record(), source_bytes), what, part)

    @property
    def has_index(self) -> bool:
        return (self.directory / _INDEX).exists()

    def entry(self, *, keep: bool = True) -> index.Entry:
        return self._indexed("entry", keep=keep).entry

    def rows(self, part: str | None = None) -> list[index.Row]:
        """Its values of one part, of everything in one node, or of all."""
        return self._indexed("rows", part).rows

    def gauges(self, part: str | None = None) -> list[Gauge]:
        return self._indexed("gauges", part).gauges

    @property
    def in_progress(self) -> bool:
        """As far as can be told."""
        return (self.directory / _EVENTS).exists() and not (self.record_file.exists() or self.killed_at())

    def killed_at(self) -> datetime | None:
        """The time of its last event, if its process has gone and left no record."""
        events = files.stored(self.directory / _EVENTS)
        with suppress(OSError):
            if files.abandoned(events) and not self.record_file.exists():
                return datetime.fromtimestamp(events.stat().st_mtime, UTC)
        return None

    def _replace(self, name: str, content: BaseModel) -> None:
        text = content.model_dump_json(indent=1) + "\n"
        files.replace(self.directory / name, text, files.mode_within(self.directory))

    @property
    def empty(self) -> bool:
        """It did not get as far as its first event."""
        try:
            if self.record_file.exists() or self.has_journal:
                return False
            return not any(files.whole_lines(self.directory / _EVENTS))
        except (StoreError, OSError):
            return False

    def _readable(self, name: str) -> Path:
        """One of its files. The first event gives the format of them all, and is there even if the run was killed."""
        path = self.directory / _EVENTS
        # Damage is reported by whatever needs the events.
        with suppress(OSError, KeyError, TypeError, RecursionError, *files.DAMAGE), files.opened(path) as events:
            files.refuse_newer(self.directory, json.loads(events.readline())["record"], FORMAT)
        return self.directory / name

    def fabric(self) -> Fabric:
        """The design as it was for this run, whatever has since become of the inventory."""
        return files.read(self._readable(_FABRIC), Fabric, FORMAT)

    def may_be_of(self, fabric: str) -> bool:
        """Damage is reported by whatever needs the design."""
        path = self.directory / _FABRIC
        with suppress(OSError, KeyError, TypeError, RecursionError, *files.DAMAGE), files.opened(path) as file:
            return bool(json.load(file)["name"] == fabric)
        return True

    def record(self) -> Record:
        """The record. For a run that crashed or is still going, that is what its events say so far."""
        if self.record_file.exists():
            return _with_traits(files.read(self.directory / _RECORD, Record, FORMAT))
        events = list(files.read_lines(self._readable(_EVENTS), TypeAdapter[Event](Event)))
        if not events or not isinstance(events[0], RunStarted):
            raise StoreError("damaged-file", f"{self.directory} holds no record and no events.")
        record = _with_traits(events[0].record)
        for event in events:
            event.apply(record)
        if record.finished is None:
            record.verdict, record.findings = conclude(record, "unfinished")
        return record

    def announced(self) -> Record | None:
        """The record as the run began, if that can be read. It is one short line."""
        with suppress(StoreError, OSError):
            for event in files.read_lines(self.directory / _EVENTS, _FIRST_EVENT):
                return event.record
        return None

    def follow(self, wait: Callable[[], bool]) -> Iterator[Event]:
        """Its events, also those still to be written. At the end of them, `wait` says whether to look again."""
        return files.follow_lines(self._readable(_EVENTS), TypeAdapter[Event](Event), wait)

    def evidence(self, ids: Collection[int] | None = None, *, or_of: Collection[str] = ()) -> list[Evidence]:
        """`or_of` are nodes, all of whose evidence is wanted too."""
        numbers = None if ids is None else set(ids)
        nodes = tuple(f'"node":{json.dumps(node, ensure_ascii=False)},'.encode() for node in or_of)

        def wanted(line: bytes) -> bool:
            # A cluster's evidence is a hundred megabytes, and one result cites a few lines of it.
            if numbers is None or not (found := _EVIDENCE_ID.match(line)):
                return True
            return int(found[1]) in numbers or line.startswith(nodes, found.end())

        entries = files.read_lines(self._readable(_EVIDENCE), TypeAdapter(Evidence), wanted)
        return [entry for entry in entries if numbers is None or entry.id in numbers or entry.node in or_of]

    def missing_evidence(self, record: Record) -> set[int]:
        """The ids that its results cite and its evidence lacks."""
        cited = {number for _, result in record.results() for number in result.evidence}
        for line in files.whole_lines(self.directory / _EVIDENCE):
            if found := _EVIDENCE_ID.match(line):
                cited.discard(int(found[1]))
            else:  # Another program has rewritten the file.
                return cited - {entry.id for entry in self.evidence(cited)}
        return cited

    def remove(self) -> None:
        # Renamed first, so that half a run is never taken for a whole one.
        shutil.rmtree(self.directory.rename(self.directory.with_name(f".{self.id}.removed")))

    @property
    def has_journal(self) -> bool:
        return files.stored(self.directory / _JOURNAL).exists()

    def count_in_place(self) -> int | None:
        """None where the journal cannot be read."""
        try:
            return len(self.changes_in_place())
        except (StoreError, OSError):
            return None

    def changes_in_place(self) -> list[Change]:
        """What this run set out to change and has not been undone, oldest first."""
        if not self.has_journal:
            return []
        lines: dict[Change, list[int]] = defaultdict(list)
        for line, entry in enumerate(files.read_lines(self._readable(_JOURNAL), TypeAdapter(JournalEntry))):
            if entry.action == "making":
                lines[entry.change].append(line)
            else:
                del lines[entry.change][:1]
        by_line = {line: change for change, own in lines.items() for line in own}
        return [by_line[line] for line in sorted(by_line)]


@dataclass(frozen=True)
class Runs:
    directory: Path
    fabric: str | None = None
    """If given, other fabrics' runs are passed over."""

    def create(self, fabric: Fabric) -> Run:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        while True:
            # The suffix is the fraction of the second, so ids sort in the order in which the runs began.
            now = datetime.now(UTC)
            directory = self.directory / f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 0x10000 // 10**6:04x}"
            try:
                files.make_private_directory(directory)
            except FileExistsError:
                continue
            run = Run(directory)
            try:
                run.save_fabric(fabric)
            except OSError:
                directory.rmdir()
                raise
            return run

    def all(self) -> list[Run]:
        """Oldest first."""
        # A directory that may not be read is an error, and not one without runs.
        paths = sorted(self.directory.iterdir()) if self.directory.is_dir() else []
        runs = (Run(path) for path in paths if _RUN_ID.fullmatch(path.name))
        return [run for run in runs if self.fabric is None or run.may_be_of(self.fabric)]

    def entries(self, on_damage: Callable[[Exception], None] = lambda _: None) -> Iterator[tuple[Run, index.Entry]]:
        """Oldest first. A damaged run does not hide the others."""
        for run in self.all():
            try:
                yield run, run.entry()
            except (StoreError, OSError) as error:
                on_damage(error)

    def next_rotation(self) -> int:
        """One more than the latest run's. A run that cannot be read must not stand in the way of the next."""
        for run in reversed(self.all()):
            if first := run.announced():
                return first.rotation + 1
        return 0

    @property
    def _of(self) -> str:
        return f" of {self.fabric}" if self.fabric else ""

    def find(self, name: str) -> Run:
        runs = self.all()
        if name == "latest":
            found = [*islice((run for run in reversed(runs) if not run.empty), 1), *runs[-1:]]
        else:
            found = [run for run in runs if run.id == name]
        if not found:
            which = "no runs" if name == "latest" else f"no run {name!r}"
            raise StoreError("no-such-run", f"{self.directory} has {which}{self._of}. `railcheck runs` lists them.")
        return found[0]

    def prunable(self, before: datetime, keep: int) -> list[Run]:
        """The runs begun before then, but for the latest `keep`, any still going and any that `revert` needs.

        Runs that came to nothing, simulations, replays and other fabrics' runs never take a finished run's place.
        """
        runs = self.all()
        kept = {*runs[max(len(runs) - keep, 0) :], *_latest_finished(runs, keep)}
        old = (run for run in runs if run not in kept and run.id < f"{before:%Y%m%d-%H%M%S}")
        return [run for run in old if run.count_in_place() == 0 and not run.in_progress]

    def to_revert(self, name: str) -> Run:
        """`latest` is the latest run with changes still in place."""
        if name != "latest":
            return self.find(name)
        run = next((run for run in reversed(self.all()) if run.changes_in_place()), None)
        if run is None:
            raise StoreError("no-such-run", f"No run{self._of} in {self.directory} has changes still in place.")
        return run


def _latest_finished(runs: Sequence[Run], count: int) -> Iterator[Run]:
    """So many of each fabric."""
    taken: Counter[tuple[str, bool, bool]] = Counter()
    for run in reversed(runs):
        with suppress(StoreError, OSError):
            entry = run.entry()
            kind = entry.fabric, entry.simulated, bool(entry.replay_of)
            if taken[kind] < count and entry.finished:
                taken[kind] += 1
                yield run


def _with_traits(record: Record) -> Record:
    """The first release stored none."""
    for step in (step for step in record.steps if "traits" not in step.model_fields_set):
        from orchestrator.checks.catalog import CHECKS

        step.traits = CHECKS[step.check].traits if step.check in CHECKS else ()
    return record
