"""Puts each of a step's problems down to the part of the design that it is in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from orchestrator.diagnosis import tomography
from orchestrator.diagnosis.causes import CAUSES
from orchestrator.diagnosis.tomography import Culprit, Seen
from orchestrator.record.results import Problem, Result, Suspect, node_of
from orchestrator.spec.fabric import Fabric, Port

_PLAIN_LOSS = ("below-limit", "no-path", "packet-loss")
_EVERYWHERE = "Every port shows this, so look first at what they share: design, cable type, switches."
_TESTS = {
    "uplinks": "its uplinks show errors, drops or a low speed on the switch",
    "spines": "the loss goes away with this spine out of service",
}


def narrowed(fabric: Fabric, results: Sequence[Result]) -> list[Result]:
    """Those of the results whose problem can be placed better than the result alone allows."""
    troubled = {result.metric for result in results if result.problem}
    if fabric.direct or not troubled:
        return []
    by_metric: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.metric in troubled:
            by_metric[result.metric].append(result)
    ports = {port.name: port for port in fabric.ports}
    return [new for like in by_metric.values() for new in (*_paths(fabric, like), *_ports(fabric, ports, like))]


def observations(fabric: Fabric, results: Sequence[Result]) -> tuple[list[Result], list[Seen]]:
    """The results that say whether a path works, and what they say. One whose cause is known says nothing."""
    ports = {port.name: port for port in fabric.ports}
    telling = [
        result
        for result in results
        if result.subject == "->".join(result.parts)
        and len(result.parts) == 2
        and all(part in ports for part in result.parts)
        and (_open(result) or result.status in ("pass", "warn"))
    ]
    return telling, [Seen(ports[r.parts[0]], ports[r.parts[1]], ok=not _open(r)) for r in telling]


def _open(result: Result) -> bool:
    problem = result.problem
    return bool(problem and problem.undecided and set(map(node_of, problem.parts)) == set(map(node_of, result.parts)))


def _with(result: Result, **changes: Any) -> Result:
    assert result.problem
    return result.model_copy(update={"problem": result.problem.model_copy(update=changes)})


def _paths(fabric: Fabric, results: Sequence[Result]) -> Iterator[Result]:
    telling, seen = observations(fabric, results)
    if not seen or all(path.ok for path in seen):
        return
    if not any(path.ok for path in seen) and len({path.source.node for path in seen}) > 2:
        yield from map(_everywhere, telling)
        return
    for culprit in tomography.explain(fabric, seen):
        for result in (telling[n] for n in sorted(culprit.failures) if culprit.kind != "path"):
            assert result.problem
            in_node = culprit.kind in ("port", "rail", "node")
            yield _with(result, **(_in_node if in_node else _in_switch)(result.problem, culprit))


def _everywhere(result: Result) -> Result:
    assert result.problem
    return _with(result, undecided=False, suspects=(), shared="everywhere", next=f"{_EVERYWHERE} {result.problem.next}")


def _in_node(problem: Problem, culprit: Culprit) -> dict[str, Any]:
    # A tool that fails is put down to a node, whichever of its ports it was using.
    of_nodes = all(part == node_of(part) for part in problem.parts)
    parts = tuple(map(node_of, culprit.parts)) if of_nodes else culprit.parts
    suspects = tuple(suspect.model_copy(update={"parts": parts}) for suspect in problem.suspects)
    if culprit.or_else:
        tests = {parts: "it also fails on another switch", culprit.or_else: "another port on it fails too"}
        suspects = tuple(Suspect(cause=problem.cause, parts=where, test=test) for where, test in tests.items())
    changes: dict[str, Any] = {"parts": parts, "undecided": len(parts) > 1, "suspects": suspects}
    if len(parts) == 1 and not culprit.or_else:
        changes["summary"] = f"{problem.summary} It is {parts[0]} that fails: its partners pass with others."
    if culprit.kind == "node" and len(parts) == 1 and problem.cause in _PLAIN_LOSS:
        changes["next"] = f"Every rail of {parts[0]} shows this, so look at the host first: `dmesg`, power and cooling."
    return changes


def _in_switch(problem: Problem, culprit: Culprit) -> dict[str, Any]:
    parts, count = culprit.parts, len(culprit.failures)
    where = "the spines" if culprit.kind == "spines" else " and ".join(parts)
    paths = f"All {count} paths through {where} show it" if culprit.always else f"The paths that fail all cross {where}"
    look = f"Read the port counters, speeds and log of {where} on the switch."
    if culprit.kind != "leaf":
        look += f" Hosts cannot tell one {'spine' if culprit.kind == 'spines' else 'uplink'} from another."
    # Uplinks that pass some paths are still of use, and the load check can say what ails them.
    sometimes = culprit.kind != "leaf" and not culprit.always
    renamed = problem.cause in _PLAIN_LOSS and not sometimes
    cause = "bad-leaf-spine" if renamed else problem.cause
    test = _TESTS.get(culprit.kind, "its ports show errors or drops")
    return {
        "cause": cause,
        "parts": parts,
        "summary": f"{paths}. {problem.summary}",
        "next": look if CAUSES[problem.cause].symptom else f"{look} {problem.next}",
        "undecided": len(parts) > 1,
        "suspects": tuple(Suspect(cause=cause, parts=(part,), test=test) for part in parts if len(parts) > 1),
        "blocks": () if sometimes else problem.blocks,
    }


def _ports(fabric: Fabric, ports: dict[str, Port], results: Sequence[Result]) -> Iterator[Result]:
    """What every tested port of a leaf shows is in the leaf. What every port of a node shows is one finding."""
    tested = {ports[r.subject]: r for r in results if r.subject in ports and r.status not in ("blocked", "skipped")}
    if len({port.node for port in tested}) > 2 and _alike(list(tested.values()), in_switch=True):
        yield from (_everywhere(r) for r in tested.values() if r.problem and r.problem.shared != "everywhere")
        return
    for group in _grouped(tested, fabric.leaf):
        leaf, shown = fabric.leaf(group[0]), [tested[port] for port in group]
        # Two ports that fail together say little, unless the leaf has no others.
        nodes = len({port.node for port in group})
        if leaf and (nodes > 2 or (nodes == 2 and len(group) == len(leaf.ports))) and _alike(shown, in_switch=True):
            yield from (_on_leaf(tested.pop(port), leaf.name) for port in group)
    for group in _grouped(tested, lambda port: port.node):
        if len(group) > 1 and _alike([tested[port] for port in group]):
            yield from (_with(tested[port], shared=port.node) for port in group)


def _grouped(ports: dict[Port, Result], key: Callable[[Port], Hashable]) -> list[list[Port]]:
    groups: dict[Hashable, list[Port]] = defaultdict(list)
    for port in ports:
        groups[key(port)].append(port)
    return list(groups.values())


def _alike(results: Sequence[Result], *, in_switch: bool = False) -> bool:
    """They all have one cause, and each is still about its own port."""
    causes = {r.problem.cause if r.problem and r.subject in r.problem.parts else None for r in results}
    return len(causes) == 1 and (cause := causes.pop()) is not None and (CAUSES[cause].in_switch or not in_switch)


def _on_leaf(result: Result, leaf: str) -> Result:
    assert result.problem
    remedy, then = f"Every port on {leaf} shows this: look at that switch.", result.problem.next
    remedy += "" if CAUSES[result.problem.cause].symptom else f" Then, port by port: {then[0].lower()}{then[1:]}"
    return _with(result, parts=(leaf,), undecided=False, suspects=(), next=remedy)
