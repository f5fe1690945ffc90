"""The `firmware` check."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr

from orchestrator.checks import base
from orchestrator.checks.base import Check, Context, Observation, about, passed
from orchestrator.checks.firmware.matrix import Matrix, load_matrix
from orchestrator.diagnosis.rounds import Group, not_covered, testable, untested
from orchestrator.lists import grouped, some
from orchestrator.probes import versions
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.versions import NotSeen
from orchestrator.record import causes
from orchestrator.record import versions as items
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, fault, node_of
from orchestrator.record.run import Facts
from orchestrator.record.versions import GPU_DRIVER, ITEMS, SWITCH_SOFTWARE, Item, Reading, readings
from orchestrator.spec import values as v
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part

# Other steps meet these too, and one finding is to cover them all.
_NAMED_OBSTACLES = (causes.TOOL_MISSING, causes.TOOL_HANGS, causes.NO_SUDO, causes.NODE_UNREACHABLE)
_NO_MATRIX = "Align the versions or, if the difference is meant, approve both in a matrix."


Deviation = tuple[Item, Problem]
"""One thing that is wrong with one item, on all the parts that have it."""


def _condensed(fabric: Fabric, item: Item, parts: Iterable[str]) -> tuple[str, ...]:
    """A node stands for its ports or GPUs where all of them are meant."""
    if item.of == "switch":
        return tuple(sorted(set(parts)))
    by_node = grouped((node_of(part), part) for part in dict.fromkeys(parts))
    whole = fabric.gpus.count if item.of == "gpu" else len(fabric.nodes[0].ports)
    return tuple(part for node, own in by_node.items() for part in ([node] if len(own) == whole else own))


def unapproved(fabric: Fabric, matrix: Matrix, readings: Iterable[Reading]) -> Iterator[Deviation]:
    groups: dict[tuple[Item, str | None, str], list[Reading]] = defaultdict(list)
    for reading in readings:
        if matrix.asks(reading.item):
            groups[reading.item, reading.kind, reading.version].append(reading)
    for (item, kind, version), alike in groups.items():
        rules = matrix.rules(alike[0])
        if any(rule.allows(version) for rule in rules):
            continue
        parts = _condensed(fabric, item, (reading.part for reading in alike))
        approves = "the matrix approves " + (some([rule.text for rule in rules]) or f"nothing for {kind}")
        if not rules and kind is None:
            summary = f"The {item.label} is {version} on {some(parts)}, whose model was not seen."
            yield item, fault(causes.VERSION_NOT_SEEN, parts, summary, "Read the evidence, and run again.", "error")
            continue
        if rules and item is items.CABLE_FIRMWARE and version == items.NO_FIRMWARE:
            summary = f"The {kind or 'module'} in {some(parts)} reports no firmware version; {approves}."
            remedy = "For passive copper, add `none` to `cable_firmware`. Otherwise install mlxlink or a newer ethtool."
            yield item, fault(causes.VERSION_NOT_SEEN, parts, summary, remedy, "error")
            continue
        deed = "Fit an approved part" if item in (items.NIC_PSID, items.CABLE_PART) else "Install an approved version"
        remedy = f"{deed}, or correct `{item.key}` in the matrix."
        if series := next((rule.text for rule in rules if version.startswith((f"{rule.text}.", f"{rule.text}-"))), ""):
            remedy += f" To approve all of {series}, write {version[: len(series) + 1]}* there."
        summary = f"The {item.label} is {version} on {some(parts)}; {approves}."
        yield item, fault(causes.FIRMWARE_SKEW, parts, summary, remedy)


def _peers(reading: Reading) -> tuple[Item, str | None]:
    """A node's rails may have NICs of several kinds, so a PSID is compared along its rail."""
    return reading.item, Part(reading.part).piece if reading.item is items.NIC_PSID else reading.kind


def unlike_peers(fabric: Fabric, readings: Iterable[Reading], cause: Cause) -> Iterator[Deviation]:
    groups: dict[tuple[Item, str | None, str | None], list[Reading]] = defaultdict(list)
    platforms = {node.name: node.platform for node in fabric.nodes}
    for reading in readings:
        # Each length of cable has its own part number.
        if reading.item is not items.CABLE_PART:
            by_board = reading.item in (items.GPU_VBIOS, items.NIC_PSID)
            groups[*_peers(reading), platforms.get(node_of(reading.part)) if by_board else None].append(reading)
    odd: dict[tuple[Item, str, str], list[str]] = defaultdict(list)
    for (item, *_), peers in groups.items():
        counts = Counter(reading.version for reading in peers).most_common()
        if len(counts) == 1:
            continue
        usual = counts[0][0] if counts[0][1] > counts[1][1] else None
        all_seen = some(sorted(version for version, _ in counts))
        others = f"most have {usual}" if usual else f"there is no majority among {all_seen}"
        for reading in (reading for reading in peers if reading.version != usual):
            odd[item, reading.version, others].append(reading.part)
    for (item, version, others), members in odd.items():
        parts = _condensed(fabric, item, members)
        summary = f"The {item.label} is {version} on {some(parts)}; {others}."
        yield item, fault(cause, parts, summary, _NO_MATRIX, "warn")


def not_seen(matrix: Matrix, gaps: Iterable[NotSeen]) -> Iterator[Deviation]:
    """What is needed and could not be read, with the first of the reasons."""
    groups: dict[Item, list[NotSeen]] = defaultdict(list)
    obstacles: dict[Problem, Item] = {}
    for gap in gaps:
        if gap.obstacle and gap.obstacle.cause in _NAMED_OBSTACLES:
            obstacles.setdefault(gap.obstacle, gap.item)
        else:
            groups[gap.item].append(gap)
    yield from ((item, problem) for problem, item in obstacles.items())
    for item, alike in groups.items():
        parts = tuple(gap.part for gap in alike)
        where = f"{'from' if item.of == 'switch' else 'on'} {some(parts)}"
        summary = f"The {item.label} was not seen {where}: {alike[0].why}."
        remedy = alike[0].remedy + (f" Or take `{item.key}` out of the matrix." if matrix.asks(item) else "")
        yield item, fault(causes.VERSION_NOT_SEEN, parts, summary, remedy, "error")


METRIC = "versions"
_SWITCHES = Group("switches", ())


class Firmware(Check):
    """Firmware, drivers, libraries, cable parts and switch software are in the approved matrix.

    What the matrix leaves out, or everything where there is none, is compared between nodes, and the odd one out is a
    warning. A version that cannot be read is an error if the matrix asks for it or other nodes show it.
    """

    name = "firmware"
    traits = ("versions",)
    uses_rails = False

    matrix: v.LocalFile | None = Field(None, description="The approved matrix. `railcheck matrix RUN` writes one.")
    _approved: Matrix = PrivateAttr(default_factory=Matrix)

    def prepared(self, fabric: Fabric) -> Self:
        ready = self.model_copy()
        if self.matrix:
            ready._approved = load_matrix(Path(self.matrix))
        return ready

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        if handover and not self.matrix:
            remedy = "Name one under `settings: {firmware: {matrix: ...}}`; `railcheck matrix RUN` drafts it."
            return [not_covered("matrix", "There is no approved matrix to compare versions with.", remedy)]
        if fabric.topology.spines and self._approved.asks(SWITCH_SOFTWARE):
            return [untested("spine software", "The spines' software: no node is cabled to a spine.", _SWITCHES.name)]
        return []

    def estimate_s(self, fabric: Fabric) -> float:
        return 5

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        nodes, held = testable(context, METRIC, context.fabric.nodes)
        sessions = {node: context.nodes.session() for node in nodes}
        surveys = await asyncio.gather(*(attempt(versions.survey(sessions[node], node)) for node in nodes))
        answered = [found for found in surveys if not isinstance(found, Obstacle)]
        facts = {part: own for found in answered for part, own in found.facts.items()}
        results = self.compare(context.fabric, facts, (gap for found in answered for gap in found.not_seen))
        seen: list[Observation] = [*held, *(base.Facts(part, own) for part, own in facts.items())]
        for node, found in zip(nodes, surveys, strict=True):
            own_results = [Result.of(METRIC, found.problem)] if isinstance(found, Obstacle) else results[node.name]
            seen += (about(node, result, sessions[node]) for result in own_results)
        witness = next(iter(sessions.values()), None)
        for observation in (*seen, *(about(_SWITCHES, result, witness) for result in results.get(None, ()))):
            yield observation

    def compare(self, fabric: Fabric, facts: Facts, unread: Iterable[NotSeen]) -> dict[str | None, list[Result]]:
        """By node, and under None for the switches."""
        seen, gaps = list(readings(facts)), _unanswered(fabric, facts, unread)
        results: dict[str | None, list[Result]] = defaultdict(list)
        # A part that hides what its peers show could be the odd one out. Not every switch speaks LLDP, though.
        shown = (reading.item for reading in seen if reading.item.of != "switch")
        needed = {GPU_DRIVER, *shown, *filter(self._approved.asks, ITEMS)}
        for item, problem in self.deviations(fabric, seen, [gap for gap in gaps if gap.item in needed]):
            for owner, parts in grouped((_owner(item, part), part) for part in problem.parts).items():
                # A version is no reason not to measure the part.
                results[owner].append(Result.of(item.label, problem.having(parts=tuple(parts), blocks=())))
        for owner, own in grouped((_owner(each.item, each.part), each) for each in seen).items():
            if not results[owner]:
                results[owner].append(passed(METRIC, self._account(own)))
        unneeded = grouped((_owner(gap.item, gap.part), gap) for gap in gaps if gap.item not in needed)
        for owner, missing in unneeded.items():
            results[owner].append(Result(metric="not seen", status="skipped", reason=_reasons(missing)))
        if fabric.topology.spines and not self._approved.asks(SWITCH_SOFTWARE):
            why = "the spines' software not seen: no node is cabled to a spine"
            results[None].append(Result(metric="not seen", status="skipped", reason=why))
        return results

    def deviations(self, fabric: Fabric, seen: Sequence[Reading], gaps: Sequence[NotSeen]) -> Iterator[Deviation]:
        yield from unapproved(fabric, self._approved, seen)
        yield from not_seen(self._approved, gaps)
        left = [reading for reading in seen if not self._approved.asks(reading.item)]
        yield from unlike_peers(fabric, left, causes.VERSION_DIFFERS if self.matrix else causes.FIRMWARE_SKEW)

    def _account(self, seen: Iterable[Reading]) -> str:
        present = {reading.item for reading in seen}
        approved = [item.label for item in ITEMS if item in present and self._approved.asks(item)]
        others = [item.label for item in ITEMS if item in present and not self._approved.asks(item)]
        headings = (("approved", approved), ("not in a matrix, and no odd one out", others))
        return "; ".join(f"{heading}: {', '.join(labels)}" for heading, labels in headings if labels)


def _unanswered(fabric: Fabric, facts: Facts, gaps: Iterable[NotSeen]) -> list[NotSeen]:
    """One port that hears a leaf is enough to know its version."""
    hearing = {part for part, own in facts.items() if SWITCH_SOFTWARE.fact in own}
    heard = (leaf for leaf in fabric.topology.leaves if any(port.name in hearing for port in leaf.ports))
    answered = {port.name for leaf in heard for port in leaf.ports}
    return [gap for gap in gaps if gap.item is not SWITCH_SOFTWARE or gap.part not in answered]


def _owner(item: Item, part: str) -> str | None:
    return None if item.of == "switch" else node_of(part)


def _reasons(gaps: Iterable[NotSeen]) -> str:
    """Each item once, under the first reason given for it."""
    first = {gap.item: gap.why for gap in reversed(list(gaps))}
    labels = grouped((first[item], item.label) for item in ITEMS if item in first)
    return "; ".join(f"{' and '.join(names)} not seen: {why}" for why, names in labels.items())
