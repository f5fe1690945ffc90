"""From the paths and ports that fail to the smallest set of parts that accounts for them."""

import heapq
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from orchestrator.diagnosis.limits import is_unsettled
from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, Suspect, node_of, within
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Leaf, Port
from orchestrator.topology.parts import Part

Kind = Literal["port", "rail", "node", "uplinks", "leaf", "spines", "path"]
IN_NODE: tuple[Kind, ...] = ("port", "rail", "node")
_SMALLEST_FIRST: tuple[Kind, ...] = get_args(Kind)
_ROLES = (0, 1)
# A loss that is close to the limit lets a few paths through a bad leaf pass.
_LEAF_PASSES = 0.1
_SPINE_WITNESSES = 3
# Of so few leaves it is credible that each has a fault of its own.
FEW_LEAVES = 3
# However often they have failed, a path may miss a bad spine; and how sure it has to be that not all of some did.
_MISSES_A_SPINE, _ALL_MISS = 0.25, 0.01


class Seen(NamedTuple):
    source: Port
    target: Port
    ok: bool


class Candidate(NamedTuple):
    """A part that could be at fault."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class Culprit:
    kind: Kind
    parts: tuple[str, ...]
    """One part, or several that the paths cannot tell apart."""
    failures: frozenset[int]
    """The positions of the paths that it accounts for."""
    always: bool = True
    """No path that tried it in the same way passed."""
    or_else: tuple[str, ...] = ()
    """A leaf that would account for it as well, since nothing else was tried through it."""


def crossed(fabric: Fabric, path: Seen) -> Iterator[tuple[Candidate, int]]:
    """The leaves and uplinks on a path's way, each with the role of the end that it serves."""
    leaves = fabric.topology.leaf(path.source), fabric.topology.leaf(path.target)
    for role, leaf in enumerate(leaves):
        if leaf:
            yield Candidate(leaf.name, "leaf"), role
        if leaf and leaves[0] is not leaves[1]:
            yield Candidate(leaf.uplinks_name, "uplinks"), role


def explain(fabric: Fabric, seen: Sequence[Seen]) -> list[Culprit]:
    failed = {n for n, path in enumerate(seen) if not path.ok}
    if not failed:
        return []
    in_switches, sometimes = _in_switches(fabric, seen, failed)
    accounts = _in_nodes(fabric, seen, failed) | in_switches
    blamed: dict[int, list[Candidate]] = defaultdict(list)
    for part, failures in accounts.items():
        for n in failures:
            blamed[n].append(part)
    # Uplinks that also carried good paths are a weaker explanation than anything that never did.
    strong = {part: not (part.kind == "uplinks" and part in sometimes) for part in accounts}
    size = {part: _SMALLEST_FIRST.index(part.kind) for part in accounts}
    chosen = min(
        _cover(accounts, blamed, lambda part, gain: (strong[part], gain, -size[part])),
        _cover(accounts, blamed, lambda part, gain: (gain, strong[part], -size[part])),
        key=len,
    )
    culprits = []
    for part in sorted(chosen, key=lambda part: not strong[part]):
        own = frozenset(accounts[part] & failed)
        failed -= own
        alike = (other for other in blamed[min(own)] if (strong[other], size[other]) == (strong[part], size[part]))
        # A path that another culprit accounts for says nothing against the port at its far end.
        telling = own if part.kind in IN_NODE else accounts[part]
        rivals = tuple(other.name for other in alike if accounts[other] >= telling)
        leaves = (p for p in blamed[min(own)] if p.kind == "leaf" != part.kind and accounts[p] == accounts[part])
        culprits.append(Culprit(part.kind, rivals, own, part not in sometimes, tuple(leaf.name for leaf in leaves)))
    for n in sorted(failed):
        culprits.append(Culprit("path", (seen[n].source.name, seen[n].target.name), frozenset([n]), always=False))
    return _in_cores(fabric, seen, list(_in_spines(fabric, seen, culprits)))


def _cover(
    accounts: dict[Candidate, set[int]],
    blamed: dict[int, list[Candidate]],
    merit: Callable[[Candidate, int], tuple[int, ...]],
) -> list[Candidate]:
    """Greedy set cover. A part's merit is told how many of the failures still open it would account for."""
    chosen, left = [], set(blamed)

    def entry(order: int, part: Candidate) -> tuple[list[int], int, Candidate]:
        return [-value for value in merit(part, len(accounts[part] & left))], order, part

    # Merits only fall, so one that has not changed since it was queued is still the best.
    queue = sorted(entry(*each) for each in enumerate(accounts))
    while left and queue:
        _, order, part = queued = heapq.heappop(queue)
        if left.isdisjoint(accounts[part]):
            continue
        if (now := entry(order, part)) == queued:
            chosen.append(part)
            left -= accounts[part]
        else:
            heapq.heappush(queue, now)
    return _needed(chosen, accounts)


def _in_nodes(fabric: Fabric, seen: Sequence[Seen], failed: Collection[int]) -> dict[Candidate, set[int]]:
    """A port that passed as a sender is not what failed as one. A rail or a node fails only on all its ports."""
    sound = {(path[role], role) for path in seen if path.ok for role in _ROLES}
    by_end: dict[tuple[Port, int], set[int]] = defaultdict(set)
    for n in failed:
        for role, port in enumerate(seen[n][:2]):
            if (port, role) not in sound:
                by_end[port, role].add(n)
    accounts: dict[Candidate, set[int]] = defaultdict(set)
    for (port, role), failures in sorted(by_end.items(), key=lambda item: min(item[1])):
        accounts[Candidate(port.name, "port")] |= failures
        if fabric.planes > 1 and all((plane, role) in by_end for plane in fabric.siblings(port)):
            accounts[Candidate(str(Part.rail(port.node, port.rail)), "rail")] |= failures
        ports = fabric.node(port.node).ports
        failing_rails = {other.rail for other in ports if (other, role) in by_end}
        if len(failing_rails) > 1 and not any((other, role) in sound for other in ports):
            accounts[Candidate(port.node, "node")] |= failures
    return accounts


def _in_switches(
    fabric: Fabric, seen: Sequence[Seen], failed: Collection[int]
) -> tuple[dict[Candidate, set[int]], set[Candidate]]:
    """Also those of them that let some paths pass. That does not clear uplinks: a path takes only some of them."""
    passes = Counter(end for path in seen if path.ok for end in crossed(fabric, path))
    by_end: dict[tuple[Candidate, int], set[int]] = defaultdict(set)
    for n in sorted(failed):
        for end in crossed(fabric, seen[n]):
            by_end[end].add(n)
    accounts: dict[Candidate, set[int]] = defaultdict(set)
    sometimes = set()
    for (part, role), failures in by_end.items():
        if part.kind == "uplinks" or passes[part, role] <= _LEAF_PASSES * len(failures):
            accounts[part] |= failures
            if passes[part, role]:
                sometimes.add(part)
    return accounts, sometimes


def _needed(chosen: Sequence[Candidate], accounts: dict[Candidate, set[int]]) -> list[Candidate]:
    """Without the early picks that later ones have made needless."""
    covered = Counter(n for part in chosen for n in accounts[part])
    needed = []
    for part in chosen:
        if all(covered[n] > 1 for n in accounts[part]):
            covered.subtract(accounts[part])
        else:
            needed.append(part)
    return needed


def _spines_cleared(fabric: Fabric, seen: Sequence[Seen], group: Sequence[Culprit], spines: tuple[str, ...]) -> bool:
    """Whether too many paths between the other leaves have passed for the fault to be in what they all share."""
    suspects = {part for culprit in group for part in culprit.parts}
    through, beside = list[bool](), list[bool]()
    for path in seen:
        up, down = fabric.topology.leaf(path.source), fabric.topology.leaf(path.target)
        if up and down and up is not down and up.spines == spines:
            (beside if suspects.isdisjoint((up.uplinks_name, down.uplinks_name)) else through).append(path.ok)
    passing = max(sum(through) / len(through), _MISSES_A_SPINE)
    return len(suspects) <= FEW_LEAVES and passing ** sum(beside) < _ALL_MISS


def _in_spines(fabric: Fabric, seen: Sequence[Seen], culprits: Sequence[Culprit]) -> Iterator[Culprit]:
    """Where it would take the uplinks of half the leaves under the same spines, the spines are the simpler story."""
    spines_of = {leaf.uplinks_name: leaf.spines for leaf in fabric.topology.leaves}
    under = Counter(spines_of.values())
    by_spines: dict[tuple[str, ...], list[Culprit]] = defaultdict(list)
    for culprit in culprits:
        by_spines[spines_of[culprit.parts[0]] if culprit.kind == "uplinks" else ()].append(culprit)
    for spines, group in by_spines.items():
        failures = frozenset(n for culprit in group for n in culprit.failures)
        touched = {fabric.topology.leaf(port) for n in failures for port in seen[n][:2]}
        if (
            spines
            and len(touched) >= max(_SPINE_WITNESSES, 0.75 * under[spines])
            and len(group) >= max(2, under[spines] / 3)
            and not _spines_cleared(fabric, seen, group, spines)
        ):
            always = all(culprit.always for culprit in group)
            yield replace(group[0], kind="spines", parts=spines, failures=failures, always=always)
        else:
            yield from group


def _in_cores(fabric: Fabric, seen: Sequence[Seen], culprits: list[Culprit]) -> list[Culprit]:
    """Where spines, or several leaves' uplinks, fail only on the way to another pod, the cores are suspects."""
    routes = [fabric.topology.route(*path[:2]) for path in seen] if fabric.topology.cores else []
    above = (each for each in culprits if routes and each.kind in ("uplinks", "spines"))
    group = [each for each in above if all(routes[n].pods for n in each.failures)]
    if len(group) < 2 and not any(each.kind == "spines" for each in group):
        return culprits
    named = {part for each in group for part in each.parts}
    leaves = (leaf for leaf in fabric.topology.leaves if not named.isdisjoint((leaf.uplinks_name, *leaf.spines)))
    pods = dict.fromkeys(leaf.pod for leaf in leaves if leaf.pod)
    inside = {route.leaves[0].pod for route, path in zip(routes, seen, strict=True) if path.ok and route.hop == "spine"}
    # A pod's own paths do not try its spines' uplinks, but those of several pods are seldom at fault together.
    spines = (spine for pod in pods if len(pods) == 1 or pod not in inside for spine in pod.spines)
    parts = tuple(dict.fromkeys((*(core for pod in pods for core in pod.cores), *spines)))
    failures = frozenset(n for each in group for n in each.failures)
    merged = Culprit("spines", parts, failures, all(each.always for each in group))
    return [*(each for each in culprits if each not in group), merged]


_FAR_WORSE = 0.8
_EVERYWHERE = "Every port shows this, so look first at what they share: design, cable type, switches."
_EVERY_CABLE = "Every cable shows this, so look first at each node's NIC: its PCIe link, firmware and temperature."
_TESTS = {
    "uplinks": "its uplinks show errors, drops or a low speed on the switch",
    "spines": "the loss goes away with this spine out of service",
}


def narrowed(fabric: Fabric, results: Sequence[Result]) -> list[Result]:
    """A step's results, with each problem put down to the parts that all of them together point to."""
    troubled = {result.metric: None for result in results if result.problem}
    if not troubled:
        return list(results)
    ports = {port.name: port for port in fabric.ports}

    def by_metric(among: Sequence[Result]) -> Iterator[list[Result]]:
        return ([result for result in among if result.metric == metric] for metric in troubled)

    now = _replaced(results, (new for like in by_metric(results) for new in _paths(fabric, like)))
    # A sum that is low because of one of its paths repeats that path's problem, and so follows it.
    moved = {old.problem: new.problem for old, new in zip(results, now, strict=True) if old is not new}
    now = [new.showing(moved.get(new.problem)) if old is new else new for old, new in zip(results, now, strict=True)]
    if fabric.topology.switchless:
        return now
    now = _replaced(now, (new for like in by_metric(now) for new in _ports(fabric, ports, like)))
    return _replaced(now, _nodes(fabric, ports, now))


def _replaced(results: Sequence[Result], changed: Iterable[Result]) -> list[Result]:
    by_key = {(result.id, result.subject): result for result in changed}
    return [by_key.get((result.id, result.subject), result) for result in results]


def observations(fabric: Fabric, results: Sequence[Result]) -> tuple[list[Result], list[Seen]]:
    """The results that say whether a path works, and what they say. One whose cause is known says nothing."""
    ports = {port.name: port for port in fabric.ports}
    telling = [
        result
        for result in results
        if result.is_path
        and all(part in ports for part in result.parts)
        and (_open(result) or result.status in ("pass", "warn") or is_unsettled(result))
        # A pass at the rate of a waived end does not clear the other.
        and not (result.status == "pass" and result.limit and result.limit.waived_share < 1)
    ]
    return telling, [Seen(ports[r.parts[0]], ports[r.parts[1]], ok=not _open(r)) for r in telling]


def _open(result: Result) -> bool:
    problem = result.problem
    return bool(problem and problem.undecided and set(map(node_of, problem.parts)) == set(map(node_of, result.parts)))


def _with(result: Result, **changes: Any) -> Result:
    assert result.problem
    return result.having(problem=result.problem.model_copy(update=changes))


def _paths(fabric: Fabric, results: Sequence[Result]) -> Iterator[Result]:
    telling, seen = observations(fabric, results)
    if not seen or all(path.ok for path in seen):
        return
    if fabric.topology.switchless and not fabric.topology.meshed:
        # Two nodes have no third to tell them apart, but all their cables are not slow each for its own reason.
        by_sender = grouped((path.source.node, (result, path)) for result, path in zip(telling, seen, strict=True))
        for one_way in by_sender.values():
            slow = [(r, r.problem) for r, path in one_way if r.problem and not path.ok and r.unit == "Gb/s"]
            if len(slow) == len(one_way) and len({path.source.rail for _, path in one_way}) > 1:
                yield from (_with(r, shared="everywhere", next=f"{_EVERY_CABLE} {problem.next}") for r, problem in slow)
        return
    if not any(path.ok for path in seen) and len({path.source.node for path in seen}) > 2:
        leaves = {fabric.topology.leaf(port) for path in seen for port in path[:2]}
        yield from (_everywhere(result, leaves) for result in telling)
        return
    culprits = explain(fabric, seen)
    if fabric.topology.meshed:
        # A port has no other partner to tell it from its cable. A node has other neighbours.
        for culprit in (each for each in culprits if each.kind == "node" and len(each.parts) == 1):
            failed = (telling[n] for n in sorted(culprit.failures))
            yield from (_with(result, **_in_node(result.problem, culprit)) for result in failed if result.problem)
        return
    by_spines = {culprit.parts: culprit for culprit in culprits if culprit.kind == "spines"}
    placed = [_or_spines(fabric, telling, seen, culprit, by_spines) for culprit in culprits]
    for culprit in (*placed, *_beneath(fabric, telling, seen, culprits)):
        for n in sorted(culprit.failures) if culprit.kind != "path" else ():
            problem, leaf = telling[n].problem, fabric.topology.leaf(seen[n].source)
            assert problem and leaf
            changes = _in_node(problem, culprit) if culprit.kind in IN_NODE else _in_switch(problem, culprit, leaf)
            yield _with(telling[n], **changes)


def _rates(results: Sequence[Result], culprit: Culprit) -> dict[int, float]:
    return {n: results[n].value or 0 for n in culprit.failures if results[n].unit == "Gb/s"}


def _or_spines(
    fabric: Fabric,
    results: Sequence[Result],
    seen: Sequence[Seen],
    culprit: Culprit,
    by_spines: Mapping[tuple[str, ...], Culprit],
) -> Culprit:
    """A node alone on its leaf has only paths across the spines. No slower than others there, it is not to blame."""
    ends = (port for n in culprit.failures for port in seen[n][:2] if set(culprit.parts) & set(within(port.name)))
    leaves = {leaf for leaf in map(fabric.topology.leaf, ends) if leaf}
    alone = all(len({port.node for port in leaf.ports}) == 1 for leaf in leaves)
    if not (alone and len(above := {leaf.spines for leaf in leaves}) == 1 and (spines := by_spines.get(above.pop()))):
        return culprit
    own, usual = _rates(results, culprit), statistics.median_high(_rates(results, spines).values() or [0])
    alike = usual and len(own) == len(culprit.failures) and min(own.values()) >= _FAR_WORSE * usual
    return replace(spines, failures=culprit.failures) if alike else culprit


def _beneath(
    fabric: Fabric, results: Sequence[Result], seen: Sequence[Seen], culprits: Sequence[Culprit]
) -> list[Culprit]:
    """A slow switch does not account for a port, nor a spine for uplinks, whose paths are far worse than its others."""
    worse: set[int] = set()
    spines = {n for culprit in culprits if culprit.kind == "spines" for n in culprit.failures}
    for culprit in (each for each in culprits if each.kind == "spines" or (each.kind not in IN_NODE and each.always)):
        values = _rates(results, culprit)
        usual = statistics.median_high(values.values() or [0])
        worse |= {n for n, value in values.items() if value < _FAR_WORSE * usual}
    again = explain(fabric, [path._replace(ok=n not in worse) for n, path in enumerate(seen)] if worse else [])
    # One such path cannot say which end is at fault. That is worth telling only where the switch would be let off.
    waived = {waiver.part for waiver in fabric.waivers}
    let_off = {n for each in culprits if any(waived.intersection(within(p)) for p in each.parts) for n in each.failures}
    return [
        culprit
        for culprit in again
        if (len(culprit.parts) == 1 or culprit.failures <= let_off)
        and (culprit.kind in IN_NODE or (culprit.kind == "uplinks" and culprit.failures <= spines))
    ]


def _everywhere(result: Result, leaves: Collection[Leaf | None]) -> Result:
    """`leaves` are those of all that was tested. Where that is one switch, it is the one part that could do this."""
    problem = result.problem
    assert problem
    only = [leaf.name for leaf in leaves if leaf and len(leaves) == 1 and problem.cause.in_switch]
    remedy = f"{_EVERYWHERE} {problem.next}"
    return _with(
        result, parts=tuple(only) or problem.parts, undecided=False, suspects=(), shared="everywhere", next=remedy
    )


def _in_node(problem: Problem, culprit: Culprit) -> dict[str, Any]:
    # A tool that fails is put down to a node, whichever of its ports it was using.
    of_nodes = all(part == node_of(part) for part in problem.parts)
    parts = tuple(map(node_of, culprit.parts)) if of_nodes else culprit.parts
    suspects = tuple(suspect.having(parts=parts) for suspect in problem.suspects)
    if culprit.or_else:
        suspects = _port_or_leaf(problem.cause, parts, culprit.or_else)
    changes: dict[str, Any] = {"parts": parts, "undecided": len(parts) > 1, "suspects": suspects}
    if len(parts) == 1 and not culprit.or_else:
        changes["summary"] = f"{problem.summary} It is {parts[0]} that fails: its partners pass with others."
    if culprit.kind == "node" and len(parts) == 1 and problem.cause.plain_loss:
        changes["next"] = f"Every rail of {parts[0]} shows this, so look at the host first: `dmesg`, power and cooling."
    return changes


def _in_switch(problem: Problem, culprit: Culprit, leaf: Leaf) -> dict[str, Any]:
    """`leaf` is one that the path crossed."""
    parts = culprit.parts
    tier = "the cores" if leaf.pod and parts[0] in leaf.pod.cores else "the spines"
    where = tier if culprit.kind == "spines" else " and ".join(parts)
    paths = f"Every path through {where} shows it" if culprit.always else f"The paths that fail all cross {where}"
    look = f"Read the port counters, speeds and log of {where} on the switch."
    if culprit.kind != "leaf":
        look += f" Hosts cannot tell one {'spine' if culprit.kind == 'spines' else 'uplink'} from another."
    # Uplinks that pass some paths are still of use, and the load check can say what ails them.
    sometimes = culprit.kind != "leaf" and not culprit.always
    renamed = problem.cause.plain_loss and not sometimes
    cause = causes.BAD_LEAF_SPINE if renamed else problem.cause
    test = _TESTS.get(culprit.kind, "its ports show errors or drops")
    suspects = [Suspect(cause=cause, parts=(part,), test=test) for part in parts]
    if sometimes and culprit.kind == "uplinks":
        suspects.append(Suspect(cause=cause, parts=leaf.spines, test="the load check finds other leaves slow too"))
    return {
        "cause": cause,
        "parts": parts,
        "summary": f"{paths}. {problem.summary}",
        "next": look if problem.cause.symptom else f"{look} {problem.next}",
        "undecided": len(parts) > 1,
        "suspects": tuple(suspects) if len(suspects) > 1 else (),
        "blocks": () if sometimes else problem.blocks,
    }


def _ports(fabric: Fabric, ports: dict[str, Port], results: Sequence[Result]) -> Iterator[Result]:
    """What every tested port of a leaf shows is in the leaf. A port that has another trouble has no say."""
    tested = {ports[r.subject]: r for r in results if r.subject in ports}
    sound = {port for port, result in tested.items() if result.status == "pass"}
    by_cause: dict[str, list[Port]] = defaultdict(list)
    for port, result in tested.items():
        if (problem := result.problem) and problem.cause.in_switch and port.name in problem.parts:
            by_cause[problem.cause] += [] if problem.shared == "everywhere" else [port]
    for showing in by_cause.values():
        if not sound and len({port.node for port in showing}) > 2:
            leaves = set(map(fabric.topology.leaf, showing))
            yield from (_everywhere(tested[port], leaves) for port in showing)
            continue
        by_leaf, by_node = defaultdict(list), Counter(port.node for port in showing)
        for port in showing:
            by_leaf[fabric.topology.leaf(port)].append(port)
        for leaf, group in by_leaf.items():
            # Two ports that fail together say little, unless the leaf has no others.
            nodes = len({port.node for port in group})
            if leaf and sound.isdisjoint(leaf.ports) and nodes > (1 if len(group) == len(leaf.ports) else 2):
                yield from (_on_leaf(tested[port], leaf.name) for port in group)
            elif leaf and nodes == 1 and len(group) == len(leaf.ports) == by_node[group[0].node]:
                yield from (_or_on_leaf(tested[port], leaf.name) for port in group)


def _on_leaf(result: Result, leaf: str) -> Result:
    assert result.problem
    remedy, then = f"Every port on {leaf} shows this: look at that switch.", result.problem.next
    remedy += "" if result.problem.cause.symptom else f" Then, port by port: {then[0].lower()}{then[1:]}"
    return _with(result, parts=(leaf,), undecided=False, suspects=(), next=remedy)


def _or_on_leaf(result: Result, leaf: str) -> Result:
    """No other node is on the leaf to clear it."""
    problem = result.problem
    assert problem
    return _with(result, suspects=problem.suspects or _port_or_leaf(problem.cause, problem.parts, (leaf,)))


def _port_or_leaf(cause: Cause, parts: tuple[str, ...], leaves: tuple[str, ...]) -> tuple[Suspect, ...]:
    tests = {parts: "it also fails on another switch", leaves: "another port on it fails too"}
    return tuple(Suspect(cause=cause, parts=where, test=test) for where, test in tests.items())


def _nodes(fabric: Fabric, ports: dict[str, Port], results: Iterable[Result]) -> Iterator[Result]:
    """One cause on most of a node's rails is one finding."""
    shown: dict[tuple[str, str], list[tuple[int, Result]]] = defaultdict(list)
    for result in results:
        if (problem := result.problem) and not problem.shared and problem.parts and problem.parts[0] in ports:
            port = ports[problem.parts[0]]
            if all(node_of(part) == port.node for part in problem.parts):
                shown[problem.cause, port.node].append((port.rail, result))
    for (_, node), group in shown.items():
        if len({rail for rail, _ in group}) > max(1, fabric.rails / 2):
            yield from (_with(result, shared=node) for _, result in group)
