"""A run's index: all that lists and trends need of it, so that a year of runs is read without a year of records.

It is JSON lines under gzip: the `Entry`, an object with each part's gauges, and then an array with each part's rows.
Each of the three is a gzip member, so that its checksum is tested without unpacking those after it.
It is derived, and may be deleted.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from orchestrator.diagnosis import wear
from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.record.deferrals import Coverage, Deferral, coverage
from orchestrator.record.figures import Figure, figures
from orchestrator.record.gauges import Forecast, Gauge
from orchestrator.record.results import Direction, Status, keys, node_of
from orchestrator.record.run import Record, Verdict


class Entry(Frozen):
    """A run in a few kilobytes. Its fields are named as the record's."""

    version: Literal[4] = 4
    """An index of any other is made again."""
    source_bytes: int
    """The size of the file that it was made from, by which a stale one is told."""
    run_id: str
    fabric: str
    playbook: str
    simulated: bool
    replay_of: str | None
    narrowed: str | None
    apply: bool
    started: datetime
    finished: datetime | None
    verdict: Verdict
    made_changes: bool
    causes: tuple[str, ...]
    figures: tuple[Figure, ...]
    coverage: tuple[Coverage, ...]
    put_off: tuple[str, ...]
    still_failed: tuple[Deferral, ...]
    """What it put off that had last failed. Each night hands that on, so that neither time nor `prune` clears it."""
    forecasts: tuple[Forecast, ...] | None

    @classmethod
    def of(cls, record: Record, source_bytes: int) -> Self:
        own = {
            "source_bytes": source_bytes,
            "made_changes": bool(record.changes),
            "causes": tuple(dict.fromkeys(finding.cause for finding in record.findings)),
            "figures": figures(record),
            "coverage": coverage(record.steps),
            "still_failed": tuple(each for each in record.deferred if each.last and not each.last.passed),
        }
        same = cls.model_fields.keys() - {"version", *own}
        return cls.model_validate({name: getattr(record, name) for name in same} | own)


class Row(NamedTuple):
    """One value of one part. It begins with the fields of a `Key`; only a benchmark has parameters."""

    part: str
    check: str
    metric: str
    direction: Direction
    parameters: str
    unit: str | None
    value: float
    status: Status
    waived: bool
    run_id: str
    """The run that measured it."""


def rows(record: Record) -> Iterator[Row]:
    for step, result in record.results():
        if result.value is not None:
            seen = result.unit, result.value, result.status, bool(result.waiver), result.carried_from or record.run_id
            yield from (Row(*key, *seen) for key in keys(step.check, result))


def encode(record: Record, source_bytes: int) -> bytes:
    by_part = grouped((row.part, row[1:]) for row in rows(record))
    gauges = ({part: own} for part, own in grouped((each.part, each[1:]) for each in wear.gauges(record)).items())
    members = (
        [Entry.of(record, source_bytes).model_dump_json()],
        map(json.dumps, gauges),
        map(json.dumps, by_part.items()),
    )
    return b"".join(gzip.compress("\n".join([*lines, ""]).encode(), 6, mtime=0) for lines in members)


class Contents(NamedTuple):
    entry: Entry
    rows: list[Row]
    gauges: list[Gauge]


def unpacked(data: bytes) -> Iterator[bytes]:
    """Member by member. To ask for one that is not there is an error."""
    while True:
        member = zlib.decompressobj(16 + zlib.MAX_WBITS)
        content = member.decompress(data)
        if not member.eof:
            raise EOFError("the index is cut short")
        yield content
        data = member.unused_data


def decode(data: bytes, what: Literal["entry", "gauges", "rows"], part: str | None) -> Contents:
    """The entry, and `what`. `part` may be a node, for everything in it; None is every part."""
    members = unpacked(data)
    found = Contents(Entry.model_validate_json(next(members)), [], [])
    # A line opens with its part, so the others are passed over unparsed.
    name = json.dumps(part or "").removesuffix('"').encode()

    def parsed(member: bytes) -> Iterator[Any]:
        return (json.loads(line) for line in member.split(b"\n") if line.startswith(name, 1))

    if what == "gauges":
        for own, gauges in (pair for line in parsed(next(members)) for pair in line.items()):
            found.gauges.extend(Gauge(own, *each) for each in gauges if part in (None, own, node_of(own)))
    elif what == "rows":
        next(members)
        for own, rows in parsed(next(members)):
            found.rows.extend(Row(own, *each) for each in rows if part in (None, own, node_of(own)))
    return found
