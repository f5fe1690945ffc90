"""Limits: from what is written to a bound, from a figure and a bound to a result, and what a provisional one proves."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from orchestrator.diagnosis.rounds import Path, parts_of
from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.results import Limit, Problem, Result, Suspect, amount, fault
from orchestrator.spec.fabric import Fabric, Quantity, Scale
from orchestrator.topology import ip
from orchestrator.topology.model import Node, Port
from orchestrator.topology.parts import Part


def derive(
    fabric: Fabric, check: str, metric: str, reference: float | None = None, of: str = "", scale: Scale | None = None
) -> Limit | None:
    """`reference` is what a share is a share of, and `of` says so in words. None where no limit is set."""
    spec = fabric.limit(check, metric)
    spec = spec.at(scale) if spec and scale else spec
    written = spec and (spec.min or spec.max)
    if not (spec and written and (bound := _figure(written, reference))):
        return None
    return Limit(
        min=bound if spec.min else None,
        max=None if spec.min else bound,
        basis=f"{written} of {of}" if written.unit == "%" else amount(written.value, written.unit),
        source=spec.source,
        provisional=spec.provisional,
        reference=reference,
        healthy=_figure(spec.healthy, reference) if spec.healthy else None,
        key=f"{check}.{metric}" if metric else check,
        written=written,
    )


def _figure(written: Quantity, reference: float | None) -> float | None:
    return written.value if written.unit != "%" else reference and round(reference * written.value / 100, 6)


def floor_only(limit: Limit | None) -> Limit | None:
    """For a setting in which healthy hardware's figure is not known."""
    return limit and limit.having(healthy=None)


def borrowed(limit: Limit | None, key: str) -> Limit | None:
    """One check's floor, for another that has none."""
    return limit and limit.having(healthy=None, key=key)


_LARGEST_PAYLOAD_BYTES, _ROCE_OVERHEAD_BYTES, _VLAN_TAG_BYTES = 4096, 82, 4


def of_line_rate(fabric: Fabric, check: str, metric: str) -> Limit | None:
    """The design's speed is the reference. A link that trained low would pass against its own."""
    limit = derive(fabric, check, metric, fabric.speed_gbps, amount(fabric.speed_gbps, "Gb/s"))
    written = fabric.limit(check, metric)
    if fabric.infiniband or not (written and written.min and written.min.unit == "%"):
        return limit
    # A share of line rate is written for untagged IPv4.
    more_bytes = ip.HEADER_BYTES[fabric.ip_version] - ip.HEADER_BYTES[4] + _VLAN_TAG_BYTES * bool(fabric.vlans)
    frame_bytes = min(_LARGEST_PAYLOAD_BYTES, 1 << fabric.mtu.bit_length() - 1) + _ROCE_OVERHEAD_BYTES
    return part_of(limit, frame_bytes / (frame_bytes + more_bytes), f"less {more_bytes} more bytes of header a packet")


def part_of(limit: Limit | None, share: float, why: str) -> Limit | None:
    """A floor for something that gets only a share of what the limit was written for."""
    if limit is None or limit.min is None or share == 1:
        return limit
    figures = {"min": limit.min, "reference": limit.reference, "healthy": limit.healthy}
    scaled = {name: figure and round(figure * share, 6) for name, figure in figures.items()}
    return limit.model_copy(update={**scaled, "basis": f"{limit.basis}, {why}"})


def of_port(fabric: Fabric, limit: Limit | None) -> Limit | None:
    """Limits are written for a whole rail."""
    return part_of(limit, 1 / fabric.planes, f"over {fabric.planes} {'halves' if fabric.halves else 'planes'}")


def of_expected(fabric: Fabric, limit: Limit | None, gbps: float) -> Limit | None:
    """A port's limit, for a path that the design gives only this much."""
    shared = "its node's PCIe links" if fabric.cables_share_pcie else "the uplinks"
    lower = part_of(limit, gbps / fabric.port_gbps, f"scaled to its {amount(gbps, 'Gb/s')} of {shared}")
    return as_guess(lower) if fabric.cables_share_pcie and gbps < fabric.port_gbps else lower


def as_guess(limit: Limit | None) -> Limit | None:
    """For cables that share PCIe links. Nobody has published how evenly they do."""
    return limit and limit.having(provisional=True, healthy=None)


def known(**limits: Limit | None) -> dict[str, Limit]:
    return {metric: limit for metric, limit in limits.items() if limit}


def judge(
    measured: Result,
    limit: Limit | None,
    parts: Sequence[str],
    what: str,
    remedy: str,
    suspects: Sequence[Suspect] = (),
) -> Result:
    """Compare a value with its limit. `what` starts the sentence that ends with the figure."""
    assert measured.value is not None
    figure = amount(measured.value, measured.unit)
    result = measured.having(limit=limit)
    if limit is None:
        return result.showing(
            Problem(
                status="error",
                cause=causes.NO_LIMIT,
                parts=tuple(parts),
                summary=f"{what} {figure}, but there is no limit to compare it with.",
                next="Give this check a limit, with its unit, under `limits` in the inventory.",
            )
        )
    if not limit.miss(measured.value):
        return result
    summary = f"{what} {figure}; the limit is {limit.describe(measured.unit)}."
    return result.showing(
        fault(causes.BELOW_LIMIT, parts, summary, remedy, suspects=tuple(suspects), undecided=len(parts) > 1)
    )


def judge_path(fabric: Fabric, path: Path, measured: Result, limit: Limit | None, what: str) -> Result:
    """A result that has no figure is left as it is."""
    if measured.value is None:
        return measured
    if limit and not limit.miss(measured.value):
        return measured.having(limit=limit)
    opening = f"{what} from {path.source} to {path.target} is"
    return judge(measured, limit, parts_of(path), opening, swap_test(fabric, path.source))


def swap_test(fabric: Fabric, port: Port) -> str:
    """How to find the bad part of a path from this port, when measuring it cannot."""
    if fabric.topology.far_end(port):
        return "Swap this cable for another and run again: if the fault stays, it is in a NIC or its host."
    return "Give the port another cable, then another switch port. If the fault stays, it is the NIC or its host."


WAIVER_ROOM = 0.93
"""A part does not lose quite the same share in two benchmarks."""


def waived(share: float, limit: Limit | None) -> Limit | None:
    if limit is None or limit.min is None or share >= 1:
        return limit
    lower = part_of(limit, share, f"at the {share:.0%} that a waiver leaves")
    return lower and lower.having(waived_share=share)


LIKE_PEERS = "like peers in this run"
"""The source of a limit that a part's peers set."""
NO_BLAME = "A provisional limit is a guess, and no like part does much better, so none is blamed."
# Under a guessed limit, a part is blamed only if it is this much worse than its like peers.
PEER_LOSS = 0.10
# The limit that is offered leaves this much room for the next run's noise.
_ROOM = 0.05


def typical(figures: Iterable[float]) -> float:
    """The upper quartile, which stays a healthy figure when most are slow."""
    ordered = sorted(figures)
    return ordered[math.ceil(0.75 * (len(ordered) - 1))]


def peer_bar(margins: Sequence[float]) -> float:
    """The margin over a guessed limit under which a part is worse than its peers. Those that meet it count first."""
    return typical([margin for margin in margins if margin >= 1] or margins) * (1 - PEER_LOSS)


def _margin(result: Result) -> float:
    """1 at the limit, and more where the figure is better."""
    assert result.limit and result.value is not None
    if result.limit.min:
        return result.value / result.limit.min
    return (result.limit.max or 0) / result.value if result.value else math.inf


def _guessed(result: Result) -> bool:
    return bool(result.value is not None and result.limit and result.limit.provisional and result.limit.key)


def misses_a_guess(result: Result) -> bool:
    """It fails, and the only evidence is a limit that no such hardware is known to meet."""
    low = result.status == "fail" and result.problem and result.problem.cause == causes.BELOW_LIMIT
    return bool(low and _guessed(result) and 0 < _margin(result) < 1)


def is_unsettled(result: Result) -> bool:
    return bool(result.problem and result.problem.cause == causes.LIMIT_UNSETTLED)


def below_peers(result: Result) -> bool:
    """It fails by its like peers alone."""
    return bool(result.status == "fail" and result.limit and result.limit.source == LIKE_PEERS)


def proven(result: Result) -> Result:
    """For a result that other measurements have shown to be a fault, whatever stands behind its limit."""
    return result.having(limit=result.limit and result.limit.having(provisional=False))


def on_platforms(result: Result, nodes: Iterable[Node]) -> Result:
    """Marks a figure of nodes with platforms of their own, so that it is compared only with its like."""
    platforms = {node.platform or "" for node in nodes}
    if not (any(platforms) and result.parameters):
        return result
    return result.having(
        parameters=result.parameters | {"platform": "mixed" if len(platforms) > 1 else platforms.pop()}
    )


def unsettled(check: str, results: Sequence[Result]) -> list[Result]:
    """The results, with the blame taken off those that miss a guessed limit and are no worse than their like peers."""

    def kind(result: Result) -> object:
        return result.metric, result.limit and result.limit.key, *map(result.parameters.get, ("nodes", "platform"))

    margins = grouped((kind(result), _margin(result)) for result in filter(_guessed, results))
    bars = {own: peer_bar(like) for own, like in margins.items()}

    def problem(result: Result) -> Problem | None:
        if not (result.limit and misses_a_guess(result) and _margin(result) >= bars[kind(result)]):
            return None
        summary = f"{_said(check, result)}, and the limit is {result.limit.describe(result.unit)}."
        remedy = "Ask the vendor what this hardware should give."
        return Problem(status="error", cause=causes.LIMIT_UNSETTLED, parts=(), summary=summary, next=remedy, blocks=())

    return [result.showing(problem(result)) for result in results]


def below_healthy(check: str, result: Result) -> Result:
    """As a warning, if it meets its limit and is clearly worse than any known healthy figure."""
    limit = result.limit
    if not (result.status == "pass" and limit and result.value and (short := limit.shortfall(result.value))):
        return result
    problem = Problem(
        status="warn",
        cause=causes.BELOW_HEALTHY,
        parts=tuple(part for part in result.parts if Part(part).kind == "device") or result.parts,
        summary=f"{_said(check, result)}, {short:.0%} worse than the {amount(limit.healthy or 0, result.unit)} "
        "that healthy hardware gives at worst.",
        next=f"Compare firmware, BIOS and software settings with those of the source: {limit.source}. If this "
        f"figure is what you expect, give {limit.key} a limit of your own under `limits`.",
        shared=check,
    )
    return result.showing(problem)


def _said(check: str, result: Result) -> str:
    return f"{check} {result.metric} of {result.subject} is {amount(result.value or 0, result.unit)}"


def settling(results: Iterable[Result]) -> str:
    """The advice, with the inventory's line under which all but the failures pass."""
    passing = (result for result in results if _guessed(result) and result.status != "fail" and not result.waiver)
    by_key = grouped((result.limit.key, result) for result in passing if result.limit and result.limit.key)
    entries: dict[str, Any] = {}
    for key, own in by_key.items():
        if any(map(is_unsettled, own)):
            check, _, metric = key.partition(".")
            entry = entries.setdefault(check, {})
            (entry.setdefault(metric, {}) if metric else entry).update(_bound(own))
    line = yaml.safe_dump(entries, default_flow_style=True, sort_keys=False, width=math.inf).strip()
    return f"If the vendor expects no more of this hardware, add this to the inventory: `limits: {line}`."


def _bound(results: Sequence[Result]) -> dict[str, str]:
    """The bound that all of these meet, in the unit in which the worst one's limit was written."""
    limit = min(results, key=_margin).limit
    assert limit and limit.written
    unit = limit.written.unit
    own = [(w.value, _margin(r)) for r in results if (w := r.limit and r.limit.written) and w.unit == unit]
    if limit.min:
        word, figure = "min", min(written * margin for written, margin in own) * (1 - _ROOM)
    else:
        word, figure = "max", max(written / margin for written, margin in own) * (1 + _ROOM)
    return {word: str(Quantity(value=float(f"{figure:.3g}"), unit=unit))}
