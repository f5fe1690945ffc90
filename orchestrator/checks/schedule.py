"""Which paths are tested, and which of them at the same time."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.checks.base import Context, Path, about, unblocked
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Fabric, Port

Round = list[Path]


def ring(ports: Sequence[Port]) -> list[Round]:
    """Each port sends to the next and receives from the one before, in rounds that use no port twice.

    With three ports or more, each has two partners, so a bad port is the one that its failed paths share.
    """
    if len(ports) < 2:
        return []
    paths = [Path(port, ports[(index + 1) % len(ports)]) for index, port in enumerate(ports)]
    odd_one = [[paths.pop()]] if len(paths) % 2 else []
    return [paths[0::2], paths[1::2], *odd_one]


def count(fabric: Fabric, *, side_by_side: bool) -> int:
    """The number of rounds on a healthy fabric."""
    return len(ring(fabric.lanes[0])) * (1 if side_by_side else len(fabric.subnets))


def rounds(context: Context, metric: str, *, side_by_side: bool) -> list[Round]:
    """Rounds that cover every port that can be tested, in both directions. The other ports are reported."""
    per_rail = [
        _rail_rounds(context, metric, context.fabric.lanes[rail]) for rail in range(len(context.fabric.subnets))
    ]
    if not side_by_side:
        return [paths for rail in per_rail for paths in rail]
    longest = max(map(len, per_rail))
    return [[path for rail in per_rail if index < len(rail) for path in rail[index]] for index in range(longest)]


def _rail_rounds(context: Context, metric: str, ports: Sequence[Port]) -> list[Round]:
    if context.fabric.direct:
        return [free for paths in ring(ports) if (free := unblocked(context, metric, paths))]
    free_ports = unblocked(context, metric, ports)
    if len(ports) == 1 and free_ports:
        context.report(about(ports[0], Result.of(metric, _alone(ports[0]))))
    elif len(free_ports) == 1:
        reason = "every other port on its rail is blocked"
        context.report(about(free_ports[0], Result(metric=metric, status="blocked", reason=reason)))
    return ring(free_ports)


def cross_checks(failed: Sequence[Path], tested: Sequence[Path]) -> list[Round]:
    """Rounds that give each end of a failed path another partner, where no other failed path shows which is at fault.

    A port that is slow in one direction fails on just one path of a ring.
    """
    mentions = Counter(port for path in failed for port in (path.source, path.target))
    planned: list[Round] = []
    for rail in sorted({path.source.rail for path in failed}):
        sound = [path.source for path in tested if path.source.rail == rail and path.source not in mentions]
        alone = [p for p in failed if p.source.rail == rail and mentions[p.source] == mentions[p.target] == 1]
        for start in range(0, len(alone) if sound else 0, len(sound) or 1):
            pairs = list(zip(alone[start:], sound, strict=False))
            planned.append([Path(path.source, partner) for path, partner in pairs])
            planned.append([Path(partner, path.target) for path, partner in pairs])
    return planned


def _alone(port: Port) -> Problem:
    return Problem(
        status="error",
        cause="no-partner",
        parts=(port.node,),
        summary=f"{port.node} is the only node, so no traffic can be sent over its rails.",
        next="Add the node at the far end to the inventory, or set `rails: []` to test this one by itself.",
    )
