"""The nvlink check: each GPU's links, its domain's fabric state and IMEX, and copies between the nodes."""

import asyncio
import functools
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from orchestrator.checks.base import Benchmark, Context, Requires, about, passed, tested
from orchestrator.checks.gpus import gpu_readiness
from orchestrator.checks.gpus.nvbandwidth import Copies, matrix_of
from orchestrator.checks.nccl.validity import not_launched
from orchestrator.diagnosis import limits
from orchestrator.diagnosis.collectives import BETWEEN_NODES, Names, across_domain, bisection_s
from orchestrator.diagnosis.peers import PEER_LOSS_PERCENT, PeerLoss
from orchestrator.diagnosis.rounds import Group, Parallel, Procedure, Round, testable
from orchestrator.lists import grouped
from orchestrator.probes import gpus, mpi, nvbandwidth
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.gpus import ComputeGpu
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Limit, Problem, Result, amount, fault
from orchestrator.spec.fabric import Fabric, Gpus
from orchestrator.spec.playbook import LimitShape
from orchestrator.topology.model import Node
from parsers.nvidia_smi import GpuFabric, GpuLinks, ImexDomain

Partition = tuple[str, str]
"""A cluster UUID and a clique. The default clique has the same number in every rack."""

_UNFINISHED = re.compile(r"not started|in progress|not supported", re.IGNORECASE)
# NVML's words for the errors that registration ends in.
_REFUSED = re.compile(r"error|fail|insufficient|time ?out|not (?:ready|supported|found)|invalid", re.IGNORECASE)
_ID = re.compile(r"[0-9A-Fa-fx-]{1,80}")
_IMEX_CELLS = {"C", "I", "N", "R", "D", "A", "!V!", "!M!", "!A!"}
_RESTART_IMEX = "Start nvidia-imex there, with the driver version and the nodes_config.cfg of the other nodes."


def _broken(nodes: Sequence[str], summary: str, remedy: str) -> Problem:
    return fault(causes.NVLINK_DOMAIN_BROKEN, nodes, summary, remedy, undecided=len(nodes) > 1, blocks=("collective",))


def _left_to_copies(metric: str, why: str) -> Result:
    return Result(metric=metric, status="skipped", reason=f"{why}, so the copies between nodes decide")


def unregistered(gpu: GpuFabric) -> bool:
    return bool(_UNFINISHED.fullmatch(gpu.state or "") or _REFUSED.search(gpu.status or ""))


def partition(node: str, states: Sequence[GpuFabric]) -> Partition | None:
    """The one that all the node's GPUs have joined. None where nvidia-smi does not say, which the copies then show."""
    for number, own in enumerate(states):
        no_cluster = own.cluster_uuid is not None and not own.cluster_uuid.strip("0-")
        if unregistered(own) or no_cluster:
            seen = f"state {own.state or 'N/A'}, status {own.status or 'N/A'}, cluster {own.cluster_uuid or 'N/A'}"
            remedy = "Check the fabric manager on the rack's NVLink switches, then restart this node."
            raise Obstacle(_broken([node], f"{node} GPU {number} has not joined the NVLink fabric: {seen}.", remedy))
    joined = list(dict.fromkeys((own.cluster_uuid or "", own.clique or "") for own in states))
    if not all(_ID.fullmatch(each) for ids in joined for each in ids):
        return None
    if len(joined) > 1:
        summary = f"The GPUs of {node} are in different NVLink partitions: {' and '.join(map(_called, joined[:2]))}."
        raise Obstacle(_broken([node], summary, "Put them in one partition on the NVLink switches, and restart it."))
    return joined[0]


def _called(joined: Partition) -> str:
    return f"clique {joined[1]} of cluster {joined[0]}"


def judge_partitions(found: Mapping[str, Partition | None]) -> dict[str, Result]:
    """The partition that most nodes are in is the domain."""
    joined = {node: own for node, own in found.items() if own}
    unknown = _left_to_copies("domain", "nvidia-smi does not name its NVLink partition")
    unnamed = {node: unknown for node in found if node not in joined}
    if not joined:
        return unnamed
    (usual, most), *others = Counter(joined.values()).most_common(2)
    remedy = (
        "Put the nodes in one partition on the NVLink switches, and restart those that moved. If the clusters differ, "
        "check the nodes' `rack` in the inventory, or their order."
    )
    if others and others[0][1] == most:
        summary = (
            f"These nodes should share one NVLink domain, and are in {_called(usual)} and {_called(others[0][0])}."
        )
        return unnamed | dict.fromkeys(joined, Result.of("domain", _broken(list(joined), summary, remedy)))

    def judge(node: str, own: Partition) -> Result:
        if own == usual:
            return passed("domain", f"{_called(own)}, with {most - 1} other nodes")
        summary = f"{node} is in {_called(own)}, and {most} nodes of its NVLink domain are in {_called(usual)}."
        return Result.of("domain", _broken([node], summary, remedy))

    return unnamed | {node: judge(node, own) for node, own in joined.items()}


def judge_domains(planned: Mapping[str, str], found: Mapping[str, Partition | None]) -> dict[str, Result]:
    """The inventory's domains, which `planned` has by node, against the partitions that the GPUs report."""
    members = grouped((planned[node], (node, own)) for node, own in found.items())
    results = {node: result for domain in members.values() for node, result in judge_partitions(dict(domain)).items()}
    usual = {planned[node]: own for node, own in found.items() if own and results[node].status == "pass"}
    sizes = Counter(planned[node] for node in found if results[node].status == "pass")
    # Of several domains in one partition, the largest is taken to be right.
    owners = {usual[name]: name for name, _ in reversed(sizes.most_common())}
    for node, own in found.items():
        if own and (owner := owners.get(own, planned[node])) != planned[node]:
            summary = f"The inventory has {node} in {planned[node]}, and its GPUs are in {owner}: {_called(own)}."
            remedy = "Correct its `rack` or `nvlink_domain` in the inventory or, if those are right, its partition."
            problem = _broken([node], summary, remedy)
            # A whole domain that is part of another has nothing wrong with it, but their NVLinks would go untested.
            whole = {"status": "error", "shared": planned[node]} if results[node].status == "pass" else {}
            results[node] = Result.of("domain", problem.model_copy(update=whole))
    return results


def judge_imex(views: Mapping[str, ImexDomain | Answer], size: int) -> dict[str, Result]:
    """`views` has what each node's service says, or its refusal to. `size` is the domain's, by design."""
    nodes = list(views)
    seen = {node: view for node, view in views.items() if isinstance(view, ImexDomain)}
    if views and not seen:
        # A site may turn the command service off, so silence everywhere does not show that IMEX is down.
        summary = f"nvidia-imex-ctl reached the IMEX service on none of these {len(nodes)} nodes."
        remedy = "Start nvidia-imex on each, with IMEX_CMD_ENABLED=1 in its configuration."
        problem = fault(causes.TOOL_FAILED, nodes, summary, remedy, "error")
        return dict.fromkeys(nodes, Result.of("imex", problem))
    reach = {node: _reach(view) for node, view in seen.items()}

    def judge(node: str, view: ImexDomain | Answer) -> Result:
        if isinstance(view, Answer) and any(reach[other] == len(seen[other].nodes) >= size for other in seen):
            return _left_to_copies("imex", "its IMEX service does not answer this login, and the others reach it")
        if isinstance(view, ImexDomain) and not _IMEX_CELLS.issuperset(c for row in view.connections for c in row):
            return _left_to_copies("imex", "nvidia-imex-ctl shows a state of connection that railcheck does not know")
        if isinstance(view, Answer):
            why = f"does not answer: {view.error_text}"
        elif len(view.nodes) < size:
            why = f"lists {len(view.nodes)} nodes, and its domain has {size}"
        elif reach[node] < max(reach.values()) or reach[node] < min(2, len(seen)):
            why = f"is connected to {max(reach[node] - 1, 0)} of its {size - 1} peers"
            why += ", as the driver versions differ" if any("!V!" in row for row in view.connections) else ""
        else:
            return passed("imex", f"connected to {reach[node] - 1} peers")
        return Result.of("imex", _broken([node], f"The IMEX service on {node} {why}.", _RESTART_IMEX))

    return {node: judge(node, view) for node, view in views.items()}


def _reach(view: ImexDomain) -> int:
    """How many nodes a service is connected to, itself included.

    Older drivers do not mark its own row. One that is cut off learns no other row, so the fullest is taken.
    """
    rows = view.connections if view.own is None else [view.connections[view.own]]
    return max(row.count("C") for row in rows)


REMEDY = "Read `dmesg` for Xid errors and `nvidia-smi nvlink -e`, then restart the node. If it stays so, reseat it."
TEST = "multinode_device_to_device_memcpy_read_ce"


async def copies(context: Context, name: str, nodes: Names) -> list[Result]:
    session = context.nodes.session()
    try:
        found = dict(zip(nodes, await asyncio.gather(*(gpus.idle(session, node) for node in nodes)), strict=True))
        answer = await nvbandwidth.launch_across(session, found, TEST)
        if not answer.output.ok and (why := not_launched(answer, nodes, nvbandwidth.TOOL)):
            raise why
        log = nvbandwidth.read_across(answer, found, TEST)
    except Obstacle as obstacle:
        return [about(Group(name, nodes), Result.of(BETWEEN_NODES, obstacle.problem), session)]
    every = [gpu for own in found.values() for gpu in own]
    floor, matrix = (
        gpu_readiness.nvlink_limit(context.fabric, Nvlink.name),
        matrix_of(log, TEST, len(every), len(every)),
    )
    cells = Copies(BETWEEN_NODES, TEST, every, matrix, lambda *_: floor, REMEDY)
    return [result.having(evidence=(answer.evidence,)) for result in cells.judge()]


T = TypeVar("T")

# One link speed is given as 26.562 by nvidia-smi, and as 26.6 by people.
_ROUNDING = 0.99


def judge_links(design: Gpus, gpu: ComputeGpu, links: GpuLinks) -> Problem | None:
    active = links.active_gbytes_s
    slow = {number: speed for number, speed in active.items() if speed < _ROUNDING * design.nvlink_gbytes_s}
    if (up := len(active) + len(links.asleep)) < design.nvlinks:
        which = f": link {', '.join(map(str, links.inactive))} inactive" if links.inactive else ""
        cause, summary = causes.NVLINK_DOWN, f"{gpu} has {up} of its {design.nvlinks} NVLinks up{which}."
    elif slow:
        least, designed = amount(min(slow.values()), "GB/s"), amount(design.nvlink_gbytes_s, "GB/s")
        cause, summary = causes.NVLINK_SLOW, f"{gpu} has {len(slow)} NVLinks at as little as {least}, not {designed}."
    else:
        return None
    return fault(cause, (gpu.name,), summary, REMEDY, blocks=("nvlink",))


class Nvlink(Benchmark):
    """Every GPU has the design's number of NVLinks, at its speed.

    Where NVLink joins nodes (`gpus: {nvlink_nodes: ...}`), each domain's GPUs must also have joined one fabric
    partition that no other domain is in, and its IMEX services must be connected. Multi-node nvbandwidth then copies
    between every pair of GPUs on the nodes that passed. A share is of one GPU's NVLinks together.
    """

    name = "nvlink"
    traits = ("nvlink",)
    limit_shape = LimitShape("min", "GB/s")
    uses_rails = False
    uses_gpus = True

    peer_loss_percent: PeerLoss = PEER_LOSS_PERCENT

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (None if fabric.gpus.nvlinks else "the design has no NVLink")

    def requires(self, fabric: Fabric) -> Requires:
        across = (gpus.IMEX_TOOL, *gpu_readiness.on_host(fabric, nvbandwidth.TOOL), *mpi.tools(fabric))
        return Requires(tools=("nvidia-smi",), partly=across if _spans_nodes(fabric) else ())

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        between = gpu_readiness.nvlink_limit(fabric, self.name) if _spans_nodes(fabric) else None
        return limits.known(**{BETWEEN_NODES: between})

    def estimate_s(self, fabric: Fabric) -> float:
        return 30 if _spans_nodes(fabric) else 1

    def hang_s(self, fabric: Fabric) -> float:
        trays = min(fabric.gpus.nvlink_nodes, len(fabric.nodes))
        return bisection_s(trays, lambda nodes: nvbandwidth.deadline_across_s(nodes * fabric.gpus.count))

    def procedure(self, context: Context) -> Procedure[None]:
        """Each stage has the nodes that passed the one before."""
        nodes, held = testable(context, "links", context.fabric.nodes)
        yield from held
        for metric in ("links", *(["domain"] if _spans_nodes(context.fabric) else [])):
            nodes = yield from _passing(nodes, metric)
        fit, domains = {node.name for node in nodes}, context.fabric.topology.nvlink_domains
        members = {each.name: [n for n in each.nodes if n.name in fit] for each in domains if len(each.nodes) > 1}
        yield Parallel([self._domain(context, name, own) for name, own in members.items()])

    def _domain(self, context: Context, name: str, nodes: Sequence[Node]) -> Procedure[None]:
        nodes = yield from _passing(nodes, "imex")
        members = tuple(node.name for node in nodes)
        if context.fabric.addressed:  # MPI meets over the first rail.
            free, held = testable(context, BETWEEN_NODES, (Group(node.name, (node.ports[0].name,)) for node in nodes))
            members = tuple(each.name for each in free)
            yield from held
        yield from across_domain(Group(name, members), self.peer_loss_percent, REMEDY)

    async def measure(self, context: Context, subjects: Sequence[Any], metric: str) -> list[Result]:
        if metric == "links":
            return await tested(context, metric, subjects, _links)
        domains = context.fabric.topology.nvlink_domains
        if metric == "domain":
            planned = {node.name: domain.name for domain in domains for node in domain.nodes}
            return await _compared(context, metric, subjects, _partition, functools.partial(judge_domains, planned))
        if metric == "imex":
            size = next((len(each.nodes) for each in domains if subjects and subjects[0] in each.nodes), 0)
            judge = functools.partial(judge_imex, size=size)
            return await _compared(context, metric, subjects, gpus.imex, judge)
        (members,) = subjects
        return await copies(context, members.name, members.parts)


def _passing(nodes: Sequence[Node], metric: str) -> Procedure[list[Node]]:
    results = yield Round(nodes, "", metric, record=True)
    unfit = {result.subject for result in results if result.status not in ("pass", "skipped")}
    return [node for node in nodes if node.name not in unfit]


def _spans_nodes(fabric: Fabric) -> bool:
    return fabric.gpus.nvlink_nodes > 1


async def _links(session: Session, node: Node) -> list[Result]:
    """One result for the node, or one for each GPU that is at fault."""
    design, found = session.fabric.design_of(node.name).gpus, await gpus.compute(session, node.name)
    links = await gpus.nvlinks(session, node.name, found)
    if problems := [problem for pair in zip(found, links, strict=True) if (problem := judge_links(design, *pair))]:
        return [Result.of("links", problem) for problem in problems]
    speeds = [speed for own in links for speed in own.active_gbytes_s.values()]
    state = f"at {amount(min(speeds), 'GB/s')}" if speeds else "asleep, whose speed only copies show"
    return [passed("links", f"{len(found)} GPUs with {design.nvlinks} NVLinks {state}")]


async def _partition(session: Session, node: str) -> Partition | None:
    states = await gpus.fabric_states(session, node, await gpus.compute(session, node))
    return partition(node, states)


async def _compared(
    context: Context,
    metric: str,
    nodes: Sequence[Node],
    read: Callable[[Session, str], Awaitable[T]],
    judge: Callable[[dict[str, T]], dict[str, Result]],
) -> list[Result]:
    """Read every node, and judge each in the light of the others."""
    sessions = {node.name: context.nodes.session() for node in nodes}
    answers = await asyncio.gather(*(attempt(read(session, name)) for name, session in sessions.items()))
    found = dict(zip(sessions, answers, strict=True))
    results = judge({name: own for name, own in found.items() if not isinstance(own, Obstacle)})
    results |= {name: Result.of(metric, own.problem) for name, own in found.items() if isinstance(own, Obstacle)}
    return [about(node, results[node.name], sessions[node.name]) for node in nodes]
