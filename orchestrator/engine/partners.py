"""Picks the nodes that `run --nodes` tests the chosen ones against."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from math import ceil

from orchestrator.checks.nodes import idle
from orchestrator.checks.ports import link
from orchestrator.engine import allocation, rails
from orchestrator.engine.stalls import Stalls
from orchestrator.probes import network, slurm
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Node, Topology
from orchestrator.topology.parts import Part
from orchestrator.transport.base import Transport

# With two, a bad partner is told from a bad node.
_PARTNERS = 2
_LOOKS = 4


def pick(topology: Topology, chosen: Collection[str], unfit: Collection[str] = ()) -> tuple[str, ...]:
    """The fewest other nodes with which every port of the chosen ones is tested in its leaf and across the spines.

    An unfit node is taken only where a chosen one would otherwise have nobody at all.
    """
    if topology.switchless:
        return tuple(node.name for node in topology.nodes if node.name not in chosen)
    picked: list[str] = []

    def take(nodes: Sequence[Node], wanted: int) -> int:
        """Those of the same platform first, as only they are the chosen nodes' peers."""
        fit = [node for node in nodes if node.name not in chosen and node.name not in unfit]
        fit.sort(key=lambda node: (node.name not in picked, node.platform not in platforms))
        picked.extend(node.name for node in fit[:wanted] if node.name not in picked)
        return len(fit[:wanted])

    def own(nodes: Sequence[Node]) -> int:
        return sum(node.name in chosen for node in nodes)

    platforms = {node.platform for node in topology.nodes if node.name in chosen}
    for domain in topology.nvlink_domains:
        take(domain.nodes, _PARTNERS if own(domain.nodes) else 0)
    across = 0
    for group in topology.leaf_groups:
        if many := own(group.nodes):
            # The uplinks of a leaf that has nobody else are new as well, and it takes as many again to fill them.
            across = max(across, _PARTNERS, 0 if take(group.nodes, _PARTNERS) else many)
    others = [group for group in topology.leaf_groups if not own(group.nodes)]
    each = max(_PARTNERS, ceil(across / min(len(others) or 1, _PARTNERS)))
    for group in others:
        across -= take(group.nodes, each) if across > 0 else 0
    if not picked and len(chosen) == 1:
        picked += [node.name for node in topology.nodes if node.name not in chosen][:_PARTNERS]
    return tuple(node.name for node in topology.nodes if node.name in picked)


async def find(fabric: Fabric, transport: Transport, chosen: Collection[str], blamed: Collection[str]) -> Fabric:
    """The fabric with only the chosen nodes and partners that are idle and up. It reads, and loads nothing."""
    nodes = Nodes(fabric, Stalls(transport), lambda evidence: None)
    unfit, seen = {*blamed, *_waived(fabric)}, set[str]()
    try:
        if fabric.slurm:
            # A node may admit nobody who has no job there.
            unfit |= await _not_idle(nodes.session(), chosen)
        for _ in range(0 if fabric.slurm else _LOOKS):
            if not (new := set(pick(fabric.topology, chosen, unfit)) - seen - unfit):
                break
            seen |= new
            unfit |= await _unfit(nodes, fabric, new)
    finally:
        await nodes.close()
    return fabric.selecting(chosen, pick(fabric.topology, chosen, unfit))


def _waived(fabric: Fabric) -> Iterator[str]:
    return (Part(waiver.part).device for waiver in fabric.waivers)


async def _not_idle(session: Session, chosen: Collection[str]) -> set[str]:
    settings, names = session.fabric.slurm, [node.name for node in session.fabric.nodes]
    assert settings
    asker = settings.login.name if settings.login else next(name for name in names if name in chosen)
    listed = await attempt(slurm.states(session, asker, settings.partition))
    if isinstance(listed, Obstacle):  # The run asks again, and reports that.
        return set()
    return set(names) - {node.name for node in allocation.sort_out(settings, names, listed)[0]}


async def _unfit(nodes: Nodes, fabric: Fabric, names: Collection[str]) -> set[str]:
    if fabric.topology.switchless:  # The cables decide.
        return set()
    nodes.fabric = fabric.keeping(names)
    found = await rails.find(nodes)
    nodes.fabric, unproven = found.fabric, {result.subject for result in found.problems}
    left = [node for node in found.fabric.nodes if node.name not in unproven]
    ready = await asyncio.gather(*(attempt(_ready(nodes.session(), node)) for node in left))
    return unproven | {node.name for node, answer in zip(left, ready, strict=True) if answer is not True}


async def _ready(session: Session, node: Node) -> bool:
    fabric = session.fabric
    for state in await asyncio.gather(*(link.read(session, port) for port in node.ports)):
        if link.judge_speed(fabric, state, None).status != "pass":
            return False
    for port in node.ports if fabric.addressed else ():
        entry = await network.rail_interface(session, port)
        if not (network.held_address(session, port, entry) and network.mtu_suits(fabric, entry.mtu)):
            return False
    return not await idle.in_use(session, node)
