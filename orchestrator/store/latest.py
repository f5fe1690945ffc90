"""What the most recent runs say: the latest record of each kind, and each port's last judged counters."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from orchestrator.record import identity
from orchestrator.record.causes import UNFINISHED
from orchestrator.record.results import Finding, within
from orchestrator.record.run import BETWEEN_RUNS, BOOT, LastGpuReading, LastReading, Record
from orchestrator.spec.fabric import Fabric
from orchestrator.store import files
from orchestrator.store.files import StoreError
from orchestrator.store.runs import JournalEntry, Run, Runs
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part

Unused = Literal["unfinished", "damaged"]
_Version = tuple[Run, int, int]
"""A run, with the time and the size of its record."""


class RunKind(NamedTuple):
    """Runs of one kind replace each other. Runs of different kinds never do."""

    fabric: str
    playbook: str
    simulated: bool
    narrowed: bool

    @classmethod
    def of(cls, record: Record) -> "RunKind":
        return cls(record.fabric, record.playbook, record.simulated, record.narrowed is not None)


class LatestRuns:
    """Of an older run it reads one line, once. `on_damage` hears once of each record that cannot be read."""

    def __init__(self, runs: Runs, on_damage: Callable[[StoreError], None] = lambda _: None) -> None:
        self.runs, self._on_damage = runs, on_damage
        self._kinds: dict[Run, RunKind] = {}
        self._read: dict[_Version, Record | Unused] = {}
        self._replays: set[Run] = set()

    def scan(self, unstored: RunKind | None = None) -> tuple[list[Record], Counter[tuple[RunKind | None, Unused]]]:
        """The records, and how many later runs gave none. The kind is None for a run that does not even say that.

        A record is replaced by an incomplete one if a later run was killed, refused or not stored, as one of `unstored`
        just was.
        """
        known, self._kinds = self._kinds, {}
        earlier, self._read = self._read, {}
        found: dict[RunKind, Record] = {}
        unused: Counter[tuple[RunKind | None, Unused]] = Counter()
        lost = {unstored: datetime.now(UTC)} if unstored else {}

        def followed(kind: RunKind) -> bool:
            return kind in found or kind._replace(narrowed=False) in found

        for run in reversed(self.runs.all()):
            if run in self._replays:
                continue
            kind = known.get(run)
            if kind is None and (announced := run.announced()):
                if announced.replay_of:  # It measured nothing, and says nothing of the fabric as it is now.
                    self._replays.add(run)
                    continue
                kind = RunKind.of(announced)
            if kind is None or not followed(kind):
                outcome = self._outcome(run, earlier)
                if isinstance(outcome, Record):
                    kind = RunKind.of(outcome)
                    found.setdefault(kind, outcome)
                else:
                    unused[kind, outcome] += 1
                    if kind and (killed := run.killed_at()):
                        lost.setdefault(kind, killed)
            if kind:
                self._kinds[run] = kind
        for kind, record in found.items():
            if when := unstored_at(self.runs, kind) or lost.get(kind):
                found[kind] = _unstored(record, when)
        return list(found.values()), unused

    def _outcome(self, run: Run, earlier: dict[_Version, Record | Unused]) -> Record | Unused:
        try:
            stat = run.record_file.stat()
            version = run, stat.st_mtime_ns, stat.st_size
            self._read[version] = earlier.get(version) or self._finished(run)
        except FileNotFoundError:
            return "unfinished"
        except OSError:  # Not remembered: permissions and mounts come right without the file changing.
            return "damaged"
        return self._read[version]

    def _finished(self, run: Run) -> Record | Unused:
        try:
            record = run.record()
        except StoreError as error:
            self._on_damage(error)
            return "damaged"
        return record if record.finished else "unfinished"


def note_outcome(runs: Runs, kind: RunKind, *, stored: bool) -> None:
    """Keep word of a run that was refused or not stored, until the next one is. An empty file fits on a full disk."""
    with suppress(OSError):
        if stored:
            _marker(runs, kind).unlink(missing_ok=True)
        else:
            _marker(runs, kind).touch()


def unstored_at(runs: Runs, kind: RunKind) -> datetime | None:
    with suppress(OSError):
        return datetime.fromtimestamp(_marker(runs, kind).stat().st_mtime, UTC)
    return None


def _marker(runs: Runs, kind: RunKind) -> Path:
    return runs.directory / f".unstored-{hashlib.sha256(json.dumps(kind).encode()).hexdigest()[:16]}"


def _unstored(earlier: Record, when: datetime) -> Record:
    """Stands for a later run of that kind, of which nothing is known."""
    finding = Finding(cause=UNFINISHED, status="error", parts=(), summary="The run left no record.", next="")
    same = earlier.model_dump(include={*RunKind._fields, "platform", "railcheck_version", "waivers"})
    return Record(**same, run_id="", started=when, finished=when, steps=[], findings=[finding])


# A port that stays down is in none of them, and a large fabric's record takes a second to read.
_RUNS_SEARCHED = 10


def last_readings(
    run: Run, fabric: Fabric, *, simulated: bool, unattended: bool, resumed: bool
) -> dict[str, LastReading]:
    """By port. A run that was cut short or narrowed is passed over, or it would swallow what it never judged."""
    now, found = datetime.now(UTC), dict[str, LastReading]()
    older = [each for each in reversed(Runs(run.directory.parent).all()) if each.id < run.id]
    changed, failed = set[str](), set[str]()
    left = _RUNS_SEARCHED
    for record in _records(older, fabric, simulated):
        failed.update(_to_be_repaired(record, resumed))
        ended = record.finished or record.started
        changed.update(port for each in older for port in _journalled(each, ended, fabric, simulated))
        for step in reversed(record.steps):
            if "link-loss" in step.traits:
                changed.update(part for result in step.results if result.status != "skipped" for part in result.parts)
            judged = {r.subject for r in step.results if r.metric == "flaps" and r.value is not None}
            for port in fabric.ports if "counters" in step.traits else ():
                if port.name in judged and port.name not in found:
                    around = _around(fabric, port)
                    found[port.name] = LastReading(
                        run_id=record.run_id,
                        age_s=round((now - ended).total_seconds()),
                        boot=record.facts.get(port.node, {}).get(BOOT),
                        counters=record.counters.get(port.name, {}),
                        changed=not around.isdisjoint(changed),
                        repaired=not around.isdisjoint(failed),
                        strict=unattended,
                        serials=identity.serials(record.facts.get(port.name, {})),
                    )
        left -= any("counters" in step.traits and step.status != "skipped" for step in record.steps)
        if len(found) == len(fabric.ports) or not left:
            break
    return found


def last_gpu_readings(
    run: Run, fabric: Fabric, *, simulated: bool, unattended: bool, resumed: bool
) -> dict[str, LastGpuReading]:
    """By GPU, from the latest run that judged it."""
    now, found, failed = datetime.now(UTC), dict[str, LastGpuReading](), set[str]()
    wanted = {Part.gpu(node.name, n) for node in fabric.nodes for n in range(fabric.design_of(node.name).gpus.count)}
    older = [each for each in reversed(Runs(run.directory.parent).all()) if each.id < run.id]
    for record in islice(_records(older, fabric, simulated), _RUNS_SEARCHED):
        failed.update(_to_be_repaired(record, resumed))
        age_s = round((now - (record.finished or record.started)).total_seconds())
        for part, totals in record.gpus.items():
            if part in wanted and part not in found:
                repaired = not failed.isdisjoint(within(part))
                found[part] = LastGpuReading(
                    run_id=record.run_id, age_s=age_s, totals=totals, repaired=repaired, strict=unattended
                )
        if len(found) == len(wanted):
            break
    return found


def _to_be_repaired(record: Record, resumed: bool) -> Iterator[str]:
    metrics = {result.id: result.metric for _, result in record.results()}
    for finding in (finding for finding in record.findings if finding.status == "fail"):
        # A link that flaps every day has to fail every night, unless a resumed run says that it was seen to.
        if resumed or not all(metrics.get(each, "").endswith(BETWEEN_RUNS) for each in finding.results):
            yield from finding.parts


def _records(runs: list[Run], fabric: Fabric, simulated: bool) -> Iterator[Record]:
    """Of this fabric, on these hosts. A run that cannot be read must not stand in the way of the next."""
    hosts = {node.name: (node.host, node.ssh_port) for node in fabric.nodes}
    for run in runs:
        with suppress(StoreError, OSError):
            if (then := run.fabric()).name != fabric.name:
                continue
            record = run.record()
            if record.simulated == simulated and not record.replay_of:
                moved = {node.name for node in then.nodes if hosts.get(node.name) != (node.host, node.ssh_port)}
                kept = {part: own for part, own in record.counters.items() if moved.isdisjoint(within(part))}
                yield record.model_copy(update={"counters": kept})


def _journalled(run: Run, after: datetime, fabric: Fabric, simulated: bool) -> set[str]:
    """The ports in a run's journal, if that was added to since: `revert` leaves no other trace."""
    journal = run.directory / "changes.jsonl"
    with suppress(StoreError, OSError):
        if files.stored(journal).stat().st_mtime > after.timestamp() and any(_records([run], fabric, simulated)):
            return {entry.change.port.name for entry in files.read_lines(journal, TypeAdapter(JournalEntry))}
    return set()


def _around(fabric: Fabric, port: Port) -> set[str]:
    """The parts that cannot be worked on without this port's link feeling it."""
    ends = (half for end in fabric.topology.cable(port) for half in fabric.siblings(end))
    leaf = fabric.topology.leaf(port)
    return {whole for end in ends for whole in within(end.name)} | ({leaf.name} if leaf else set())
