"""Versions and serial numbers as tables."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.record.run import Facts


@dataclass(frozen=True)
class FactTable:
    """What all the parts of a kind share is said once, so that the one that differs stands out."""

    title: str
    parts: Facts
    shared: dict[str, str]
    columns: list[str]


def tables(facts: Facts) -> list[FactTable]:
    kinds: dict[str, Facts] = defaultdict(dict)
    for part in sorted(facts):
        within = part.partition(":")[2]
        kinds["GPUs" if within.startswith("gpu") else "Ports" if within else "Nodes"][part] = facts[part]
    return [_table(title, kinds[title]) for title in ("Nodes", "Ports", "GPUs") if title in kinds]


def _table(title: str, parts: Facts) -> FactTable:
    names = dict.fromkeys(name for own in parts.values() for name in own)
    first = next(iter(parts.values()))
    shared = {name: value for name, value in first.items() if all(own.get(name) == value for own in parts.values())}
    return FactTable(title, parts, shared, [name for name in names if name not in shared])
