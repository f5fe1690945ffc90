"""Judges what storage and the fabric gave, alone and together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.checks.base import Group, Path, about
from orchestrator.probes.fio import DIRECTIONS, Direction, Files
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Limit, Problem, Result, Status, amount, node_of

_MOST_RETESTED = 8
_SEPARATE = (
    "See with `ip route get` or the client's own settings which port reaches the storage servers, and give storage "
    "a network of its own. Where it has one, look for a PCIe switch or an uplink that both use."
)


@dataclass
class NodeFigures:
    """In GB/s, alone and under the fabric's load."""

    session: Session
    files: Files
    alone: dict[Direction, float] = field(default_factory=dict)
    loaded: dict[Direction, float] = field(default_factory=dict)
    solo: dict[Direction, float] = field(default_factory=dict)
    """With no other node at work. Only a suspect has one, and the peer that it is held against."""
    problem: Problem | None = None


@dataclass(frozen=True)
class PathFigures:
    path: Path
    alone: Result
    loaded: Mapping[Direction, Result]


def _median(nodes: Sequence[NodeFigures], direction: Direction) -> NodeFigures:
    return sorted(nodes, key=lambda figures: figures.alone[direction])[len(nodes) // 2]


def to_retest(everyone: Sequence[NodeFigures], direction: Direction, of_peers: float) -> list[NodeFigures]:
    """The median node and the slowest under it. Busy servers share unevenly, so each has to run by itself."""
    nodes = sorted((each for each in everyone if not each.problem), key=lambda each: each.alone[direction])
    slow = [each for each in nodes if each.alone[direction] < of_peers * nodes[len(nodes) // 2].alone[direction]]
    return [_median(nodes, direction), *slow[:_MOST_RETESTED]] if slow else []


def _problem(status: Status, cause: str, parts: Sequence[str], summary: str, remedy: str) -> Problem:
    return Problem(status=status, cause=cause, parts=tuple(parts), summary=summary, next=remedy, blocks=())


def _kept(metric: str, alone: float, loaded: float, unit: str, limit: Limit) -> Result:
    reason = f"{amount(loaded, unit)} together, {amount(alone, unit)} alone"
    value = round(100 * loaded / alone, 3)
    return Result(metric=metric, status="pass", value=value, unit="%", limit=limit, reason=reason)


def _fabric(figures: PathFigures, limit: Limit) -> Result:
    path, takes = figures.path, (figures.alone, *figures.loaded.values())
    evidence = {"evidence": tuple(number for take in takes for number in take.evidence)}
    if broken := next((take for take in takes if take.problem), None):
        return broken.model_copy(update={"metric": "fabric kept"})
    direction = min(figures.loaded, key=lambda each: figures.loaded[each].value or 0)
    result = _kept("fabric kept", figures.alone.value or 1, figures.loaded[direction].value or 0, "Gb/s", limit)
    if limit.miss(result.value or 0):
        # What a node writes leaves by the sender's port, and what it reads comes in by the receiver's.
        ends: dict[Direction, str] = {"write": path.source.name, "read": path.target.name}
        least_gbps = (figures.alone.value or 0) * (limit.min or 0) / 100
        ports = [ends[each] for each, take in figures.loaded.items() if (take.value or 0) < least_gbps]
        summary = (
            f"While the nodes {direction} storage, RDMA from {path.source} to {path.target} keeps "
            f"{amount(result.value or 0, '%')} of its rate ({result.reason}); the limit is {limit.describe('%')}."
        )
        result = result.showing(
            _problem("fail", "storage-shares-fabric", ports or [ends[direction]], summary, _SEPARATE)
        )
    return about(path, result.model_copy(update=evidence))


def _rate(figures: NodeFigures, direction: Direction, peer: NodeFigures, of_peers: float) -> Result:
    node, solo = figures.files.node, direction in figures.solo and direction in peer.solo and figures is not peer
    own, usual = ((each.solo if solo else each.alone)[direction] for each in (figures, peer))
    result = Result(metric=direction, status="pass", value=own, unit="GB/s")
    if solo:
        basis = f"{of_peers:.0%} of what {peer.files.node} gets by itself"
        limit = Limit(min=round(of_peers * usual, 6), basis=basis, source="this run", provisional=True)
        reason = f"by itself; beside the other nodes, {amount(figures.alone[direction], 'GB/s')}"
        result = result.model_copy(update={"limit": limit, "reason": reason})
    if own >= of_peers * usual:
        return result
    summary = f"{node} can {direction} {amount(own, 'GB/s')}, and {peer.files.node} {amount(usual, 'GB/s')}"
    summary += ", each by itself." if solo else "."
    remedy = "Compare that node's storage links and mount options with the others'."
    return result.showing(_problem("fail" if solo else "warn", "slow-storage", [node], summary, remedy))


def _node(figures: NodeFigures, direction: Direction, rate: Result, limit: Limit, ports: list[str]) -> list[Result]:
    """`ports` are those of its own that the fabric's losses point to."""
    node, alone = figures.files.node, figures.alone[direction]
    results = [rate]
    if direction in figures.loaded:
        kept = _kept(f"{direction} kept", alone, figures.loaded[direction], "GB/s", limit)
        summary = (
            f"Under fabric load, {node} keeps {amount(kept.value or 0, '%')} of its {direction} rate ({kept.reason}); "
            f"the limit is {limit.describe('%')}."
        )
        lost = _problem("fail", "storage-shares-fabric", ports or [node], summary, _SEPARATE)
        results.append(kept.showing(lost if limit.miss(kept.value or 0) else None))
    return [about(Group(node, (node,)), result, figures.session) for result in results]


def _total(metric: str, gbytes_s: float, required: Limit | None, everyone: bool, blamed: Problem) -> Result:
    """`blamed` is the problem that a miss would be, with a summary that can follow the miss's own."""
    result = Result(metric=metric, status="pass", value=round(gbytes_s, 6), unit="GB/s", limit=required)
    said = f"The {metric} of the nodes is {amount(gbytes_s, 'GB/s')}"
    if required is None:
        summary = f"{said}, but nothing says how much the jobs need."
        remedy = "Give `jobs`, `per_job` and `concurrency` under `settings: {storage: ...}` in the inventory."
        return result.showing(_problem("warn", "no-limit", blamed.parts, summary, remedy))
    if not required.miss(gbytes_s):
        return result
    if not everyone:
        return Result(metric=metric, status="blocked", reason="not every node was measured")
    summary = f"{said}; the jobs need {required.describe('GB/s')}. {blamed.summary}"
    return result.showing(blamed.model_copy(update={"summary": summary}))


def _totals(
    nodes: Sequence[NodeFigures], direction: Direction, each: Sequence[Result], required: Limit | None, everyone: bool
) -> Iterator[Result]:
    """`each` are the nodes' own results, which say who is to blame for a sum that falls short."""
    group = Group("all", tuple(figures.files.node for figures in nodes))
    evidence = tuple(number for figures in nodes for number in figures.session.evidence)

    def blame(metric: str, otherwise: Problem) -> Problem:
        problems = [result.problem for result in each if result.problem and result.metric == metric]
        parts = tuple(part for problem in problems for part in problem.parts)
        return problems[0].model_copy(update={"status": "fail", "parts": parts}) if problems else otherwise

    remedy = "Look at the storage servers and their network, or try more `streams`."
    slow = blame(direction, _problem("fail", "slow-storage", group.parts, "No node stands out.", remedy))
    alone = _total(f"{direction} total", sum(each.alone[direction] for each in nodes), required, everyone, slow)
    yield about(group, alone.model_copy(update={"evidence": evidence}))
    if required and all(direction in figures.loaded for figures in nodes):
        blamed = slow if alone.problem else blame(f"{direction} kept", slow)
        gbytes_s = sum(figures.loaded[direction] for figures in nodes)
        loaded = _total(f"{direction} total under fabric load", gbytes_s, required, everyone, blamed)
        yield about(group, loaded.model_copy(update={"evidence": evidence}))


def judge(
    nodes: Sequence[NodeFigures],
    paths: Sequence[PathFigures],
    node_count: int,
    kept: Limit,
    of_peers: float,
    required: Mapping[Direction, Limit | None],
) -> list[Result]:
    results = [
        about(Group(each.files.node, (each.files.node,)), Result.of("storage", each.problem), each.session)
        for each in nodes
        if each.problem
    ]
    if not (measured := [figures for figures in nodes if not figures.problem]):
        return results
    fabric = [_fabric(figures, kept) for figures in paths]
    shared: dict[str, list[str]] = {}
    for result in fabric:
        if result.problem and result.value is not None:
            for port in result.problem.parts:
                shared.setdefault(node_of(port), []).append(port)
    for direction in DIRECTIONS:
        retested = [figures for figures in measured if direction in figures.solo]
        peer = max(retested, key=lambda figures: figures.alone[direction]) if retested else _median(measured, direction)
        each: list[Result] = []
        for one in measured:
            each += _node(one, direction, _rate(one, direction, peer, of_peers), kept, shared.get(one.files.node, []))
        results += [*each, *_totals(measured, direction, each, required[direction], len(measured) == node_count)]
    return [*results, *fabric]
