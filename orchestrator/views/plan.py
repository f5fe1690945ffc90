"""`plan` as terminal text: the fabric as designed, its arithmetic, and the steps."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from orchestrator.lists import grouped
from orchestrator.record.plan import DesignSummary, LeafSummary, Outline, SpineSummary
from orchestrator.record.results import amount
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.units import ratio_text
from orchestrator.topology.model import Group
from orchestrator.views import ranges, words
from orchestrator.views.terminal import Lines, grid, indented, text
from orchestrator.views.words import count

_LEAVES_LISTED = 32
_COLUMN_CHARACTERS = 40


def plan(outline: Outline) -> Lines:
    fabric = outline.fabric
    yield text(f"{outline.playbook} on {fabric.name} ({fabric.platform})", "bold")
    if outline.narrowed:
        yield text(words.narrowed(outline.narrowed, fabric.selected, fabric.partners), "yellow")
    if declined := {*fabric.declined, *(name for step in outline.steps for name in step.declined)}:
        yield text(words.declined(sorted(declined)), "yellow")
    yield from map(text, _nodes(fabric, outline.design))
    yield from map(text, _rails(fabric))
    if outline.design.leaves:
        yield Text()
        yield from _switches(fabric, outline.design)
    yield Text()
    first_cited: dict[str, int] = {}
    for step in outline.steps:
        needs = f", needs {', '.join(map(str, step.needs))}" if step.needs else ""
        cost = f"skipped: {step.skipped}" if step.skipped else f"about {words.duration(step.estimate_s)}"
        yield Text.assemble(f"{step.number:>2}    ", text(step.title, "bold"), text(f" ({step.check}{needs}), {cost}"))
        yield from (indented(f"{name}: {limit.describe(step.unit)}") for name, limit in step.limits.items())
        sources = dict.fromkeys(limit.source for limit in step.limits.values() if limit.source != "the design")
        for source in sources:
            first = first_cited.setdefault(source, step.number)
            yield text(f"      source: {source if first == step.number else f'as in step {first}'}", "dim")
        yield from (indented(f"--apply leaves each port {change}") for change in step.changes)
        yield from (text(f"      NOT COVERED: {gap}", "yellow") for gap in step.not_covered)
        yield from (text(f"      UNTESTED: {gap}", "yellow") for gap in step.untested)
    yield Text()
    yield text(f"About {words.duration(outline.estimate_s)} in all. No node was contacted.")


def _sizes(groups: Sequence[Group]) -> str:
    fewest, most = (pick(len(group.nodes) for group in groups) for pick in (min, max))
    return str(most) if fewest == most else f"{fewest} to {most}"


def _nodes(fabric: Fabric, sums: DesignSummary) -> Iterator[str]:
    names = ranges.brief([node.name for node in fabric.nodes])
    yield f"Nodes: {len(fabric.nodes)} ({names}); GPUs in each: {fabric.gpus.count}"
    for name in fabric.platforms:
        if own := [node.name for node in fabric.nodes if node.platform == name]:
            yield f"Of these, {name}: {ranges.brief(own)}"
    if fabric.absent:
        yield words.absent(fabric.absent)
    whole = fabric.as_designed.topology
    groups = [
        (sums.units > 1, "unit", whole.units),
        (sums.racks, "rack", whole.racks),
        (sums.nvlink_domains, "NVLink domain", whole.nvlink_domains),
    ]
    if said := [f"{count(len(each), kind)} of {_sizes(each)} nodes" for shown, kind, each in groups if shown]:
        yield f"In all: {', '.join([count(sums.gpus, 'GPU'), *said] if sums.gpus else said)}"
    if fabric.slurm:
        yield "Slurm: only idle nodes are tested, inside an exclusive allocation."
    if fabric.tools.image:
        yield f"Image: benchmarks run in {fabric.tools.image} under {fabric.tools.runtime}, where it holds them."
    if pods := fabric.kubernetes:
        kind = f"{'a privileged' if pods.privileged else 'a'} pod of {pods.image} in {pods.namespace}"
        network = "the node's network" if pods.host_network else "a network of its own"
        yield f"Kubernetes: each free node gets {kind}, on {network}."
    if fabric.pending:
        source, key = ("partition", "slurm") if fabric.slurm else ("selector", "kubernetes")
        advice = "" if fabric.pending.count else f" Set {key}.count to the real number."
        yield (
            f"The {source}'s nodes are looked up when a run starts; "
            f"this plan is for {len(fabric.nodes)} stand-ins.{advice}"
        )


def _rails(fabric: Fabric) -> Iterator[str]:
    if not fabric.ports:
        return
    speed = amount(fabric.speed_gbps, "Gb/s")
    if fabric.planes > 1:
        speed += f" in {fabric.planes} {'PCIe halves of one port' if fabric.halves else 'planes'}"
    layer = "RoCE"
    if wanted := fabric.infiniband:
        layer = f"InfiniBand {wanted.width}x, partition 0x{wanted.pkey:04x}, RDMA MTU {wanted.rdma_mtu}"
        layer += f", service level {wanted.service_level}" if wanted.service_level else ""
        layer += ", IPoIB" if fabric.addressed else ", no IPoIB"
    traits = [speed, layer, *([f"MTU {fabric.mtu}"] if fabric.addressed else [])]
    if fabric.routed:
        traits.append(f"routed with a subnet for each {fabric.routed}")
    if fabric.addressed and not fabric.tcp_on_rails:
        traits.append("benchmarks set up over the management network")
    if fabric.topology.switchless:
        traits.append("cabled directly")
    yield f"Rails: {', '.join(traits)}"
    having = grouped((tuple(map(words.device, node.ports)), node.name) for node in fabric.nodes)
    usual, *others = sorted(having.values(), key=len, reverse=True)
    ports, by_rail = fabric.node(usual[0]).ports, fabric.addressed and not fabric.cables
    for first in ports[:: fabric.planes]:
        planes = fabric.siblings(first)
        subnets = dict.fromkeys(str(fabric.topology.subnet(port)) for port in planes if by_rail)
        devices = " ".join(map(words.device, planes)) if first.device else "found on each node"
        places = (
            f"{name} {' '.join(map(str, dict.fromkeys(map(of, planes))))}"
            for name, of in (("VLAN", fabric.vlan), ("VRF", fabric.vrf))
            if of(first)
        )
        yield f"  rail{first.rail}: {', '.join(filter(None, (devices, ' '.join(subnets), *places)))}"
    if others:
        yield f"  Devices of their own: {ranges.brief([name for names in others for name in names])}"
    if fabric.cables:
        yield "Links:"
        yield from (f"  {' to '.join(cable.ends)}, {' '.join(map(str, cable.subnets))}" for cable in fabric.cables)


def _switches(fabric: Fabric, sums: DesignSummary) -> Lines:
    cables = f"{count(sums.node_cables, 'cable')} to nodes"
    if not (design := fabric.switching):
        each = "rail" if fabric.halves or fabric.planes == 1 else "plane of a rail"
        yield text(f"Switches: no design is given, so one is assumed for each {each}; {cables}", "bold")
    elif sums.spines:
        counts = f"{count(len(sums.leaves), 'leaf', 'leaves')} and {count(len(sums.spines), 'spine')}"
        accepted = f"oversubscription up to {ratio_text(design.oversubscription)} is accepted"
        cores = f"; {count(sums.core_cables, 'cable')} to {count(len(sums.cores), 'core')}" if sums.cores else ""
        yield text(f"Switches: {counts}; {cables} and {sums.uplink_cables:,} to spines{cores}; {accepted}", "bold")
    else:
        yield text(f"Switches: {count(len(sums.leaves), 'leaf', 'leaves')} and no spine; {cables}", "bold")
    if login := fabric.switch_login:
        names = ranges.fold([each.name for each in fabric.switch_hosts])
        yield text(f"  Read over SSH ({login.os}{f', as {login.user}' if login.user else ''}): {names}")
    alike = grouped((_leaf_line(leaf), leaf.name) for leaf in sums.leaves)
    alike |= grouped((_spine_line(spine), spine.name) for spine in sums.spines)
    yield grid(((_names(names), said) for said, names in alike.items()), indent=2)
    yield text("What a switch takes with it:", "bold")
    losing = grouped((_spine_loss(spine), spine.name) for spine in sums.spines)
    spines = [(_names(names), f"each: {said}" if len(names) > 1 else said) for said, names in losing.items()]
    yield grid([*_leaf_losses(sums.leaves), *spines], indent=2)


def _names(names: Sequence[str]) -> str:
    """Short enough for a column."""
    short = ranges.ranged(names)
    return short if len(short) <= _COLUMN_CHARACTERS or len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def _ports(used: int, has: int | None) -> str:
    return f"{used} of {has} ports" if has else count(used, "port")


def _leaf_line(leaf: LeafSummary) -> str:
    down = f"{leaf.downlinks} x {amount(leaf.downlink_gbps / leaf.downlinks, 'Gb/s')} down"
    if leaf.oversubscription is None:
        return f"{_ports(leaf.ports_used, leaf.ports)}: {down}"
    up = f"{leaf.uplinks} x {amount(leaf.uplink_gbps / leaf.uplinks, 'Gb/s')} up"
    return f"{_ports(leaf.ports_used, leaf.ports)}: {down} over {up} = {ratio_text(leaf.oversubscription)}"


def _spine_line(spine: SpineSummary) -> str:
    leaves = count(spine.leaves, "leaf", "leaves")
    most = "up to " * (spine.ports_used < spine.links_per_leaf * spine.leaves)
    return f"{_ports(spine.ports_used, spine.ports)}: {most}{spine.links_per_leaf} for each of {leaves}"


def _leaf_losses(leaves: Sequence[LeafSummary]) -> Iterator[tuple[str, str]]:
    """Leaves that serve the same nodes, one rail or plane each, share a line."""
    rows = grouped(((leaf.nodes, "" if len(leaf.lanes) == 1 else leaf.name), leaf) for leaf in leaves)
    for first, *others in list(rows.values())[:_LEAVES_LISTED]:
        rails = ", ".join(ranges.fold_ports(name for leaf in (first, *others) for name in leaf.lanes))
        what = f"each: one of {rails}" if others else rails
        share = f"{amount(100 * first.node_share, '%')} of their bandwidth"
        yield _names([leaf.name for leaf in (first, *others)]), f"{what} on {first.nodes}, {share}"
    if len(rows) > _LEAVES_LISTED:
        yield "...", "`--json` lists every leaf"


def _spine_loss(spine: SpineSummary) -> str:
    leaves = count(spine.leaves, "leaf", "leaves")
    if spine.oversubscription_without is None:
        return f"every path between its {leaves}"
    share = amount(100 * spine.uplink_share, "%")
    return f"{share} of the uplinks of {leaves}; every path survives, at {ratio_text(spine.oversubscription_without)}"
