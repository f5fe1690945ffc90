"""The design in a sentence, and versions and serial numbers as tables."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.record.results import amount
from orchestrator.record.run import Facts
from orchestrator.record.versions import readings
from orchestrator.spec.fabric import Fabric


def design(fabric: Fabric) -> str:
    said = [f"Nodes: {len(fabric.nodes)}", f"GPUs in each: {fabric.gpus.count}"]
    rails = [f"{fabric.rails} \N{MULTIPLICATION SIGN} {amount(fabric.speed_gbps, 'Gb/s')}"]
    rails += [f"each in {fabric.planes} {'PCIe halves' if fabric.halves else 'planes'}"] if fabric.planes > 1 else []
    rails += ["InfiniBand" if fabric.infiniband else f"RoCE, MTU {fabric.mtu}"]
    rails += [f"routed by {fabric.routed}"] if fabric.routed else []
    said.append(f"Rails: {', '.join(rails) if fabric.rails else 'none'}")
    if fabric.switching:
        said.append(f"Leaves: {len(fabric.leaves)}")
    if fabric.switching and fabric.spines:
        said.append(f"Spines: {len(fabric.spines)}, oversubscription at most {fabric.switching.oversubscription:g}:1")
    return ". ".join(said) + "."


@dataclass(frozen=True)
class Version:
    """One version of one item, and the parts that have it."""

    label: str
    kind: str
    version: str
    parts: list[str]


def versions(facts: Facts) -> list[Version]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for reading in readings(facts):
        groups[reading.item.label, reading.kind or "", reading.version].append(reading.part)
    return [Version(*key, parts) for key, parts in groups.items()]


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
