"""A matrix that approves exactly what one run found."""

from collections import defaultdict
from collections.abc import Iterable

import yaml
from pydantic import ValidationError

from orchestrator.checks.firmware.matrix import Matrix
from orchestrator.record.run import Record
from orchestrator.record.versions import ITEMS, Item, Reading, readings
from orchestrator.spec.fabric import Fabric

Entry = str | list[str] | dict[str, str | list[str]]


def draft(record: Record, fabric: Fabric) -> tuple[str, list[str]]:
    """The file's text, and the keys that it leaves out because the run did not see them on every part."""
    seen: dict[Item, list[Reading]] = defaultdict(list)
    for reading in readings(record.facts):
        seen[reading.item].append(reading)
    entries = {item.key: _entry(own) for item, own in seen.items() if _everywhere(item, record, fabric)}
    entries = {key: entry for key, entry in entries.items() if _readable(key, entry)}
    left_out = [item.key for item in ITEMS if item.key not in entries]
    origin = f"{'the SIMULATED ' if record.simulated else ''}run {record.run_id} of {record.fabric}"
    heading = f"# The versions that {origin} found. Check them against your vendor's list.\n"
    if left_out:
        heading += f"# Not seen on every part, and so not judged: {', '.join(left_out)}.\n"
    return heading + yaml.safe_dump(entries, sort_keys=False), left_out


def _everywhere(item: Item, record: Record, fabric: Fabric) -> bool:
    nodes = len(fabric.nodes)
    expected = {"node": nodes, "gpu": nodes * fabric.gpus.count}.get(item.of, len(fabric.ports))
    return sum(item.fact in own for own in record.facts.values()) == expected


def _one_or_list(versions: Iterable[str]) -> str | list[str]:
    distinct = sorted(set(versions))
    return distinct[0] if len(distinct) == 1 else distinct


def _entry(seen: list[Reading]) -> Entry:
    kinds = sorted({reading.kind or "" for reading in seen})
    if not all(kinds):
        return _one_or_list(reading.version for reading in seen)
    return {kind: _one_or_list(reading.version for reading in seen if reading.kind == kind) for kind in kinds}


def _readable(key: str, entry: Entry) -> bool:
    """A node can report text that is no version."""
    try:
        Matrix.model_validate({key: entry})
    except ValidationError:
        return False
    return True
