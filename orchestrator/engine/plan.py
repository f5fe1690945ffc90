"""What a run is going to do, and the arithmetic of the fabric's design. Working that out contacts nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from orchestrator.checks.base import Check, Operator
from orchestrator.checks.catalog import CATALOG, CHECKS
from orchestrator.checks.gpus.topology import Topology
from orchestrator.diagnosis.steps import declining
from orchestrator.record.plan import DesignSummary, LeafSummary, Outline, OutlineStep, SpineSummary
from orchestrator.record.results import Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.load import load_playbook
from orchestrator.spec.playbook import Playbook, Step, select
from orchestrator.spec.problems import BadValue, SpecError
from orchestrator.spec.slurm import hostlist
from orchestrator.spec.steps import complete
from orchestrator.topology.model import Leaf


def design_sums(fabric: Fabric) -> DesignSummary:
    """Of the whole design, whichever nodes are tested."""
    fabric = fabric.as_designed
    topology = fabric.topology
    return DesignSummary(
        gpus=len(fabric.nodes) * fabric.gpus.count,
        units=len(topology.units),
        racks=len(topology.racks) or None,
        nvlink_domains=len(topology.nvlink_domains) if fabric.gpus.nvlink_nodes > 1 else None,
        node_cables=len(topology.links),
        uplink_cables=sum(leaf.uplinks for leaf in topology.leaves),
        cores=topology.cores,
        core_cables=sum(len(pod.uplinks) for pod in topology.pods),
        leaves=tuple(_leaf(fabric, leaf) for leaf in topology.leaves),
        spines=tuple(_spine(fabric, name) for name in topology.spines),
    )


def _leaf(fabric: Fabric, leaf: Leaf) -> LeafSummary:
    downlinks = leaf.downlinks
    rails = tuple(dict.fromkeys(port.rail_name for port in leaf.ports))
    return LeafSummary(
        name=leaf.name,
        nodes=hostlist(dict.fromkeys(port.node for port in leaf.ports)),
        lanes=rails,
        node_share=len(rails) / len(fabric.subnets),
        downlinks=downlinks,
        downlink_gbps=downlinks * fabric.link_gbps,
        uplinks=leaf.uplinks,
        uplink_gbps=leaf.capacity_gbps,
        oversubscription=downlinks * fabric.link_gbps / leaf.capacity_gbps if leaf.uplinks else None,
        ports_used=downlinks + leaf.uplinks,
        ports=fabric.switching.leaf_ports if fabric.switching else None,
    )


def _spine(fabric: Fabric, name: str) -> SpineSummary:
    design, lost = fabric.switching, fabric.topology.failure_domain(name)
    assert design and lost, "a spine belongs to a design"
    cables = {leaf: leaf.per_spine[name] for leaf in lost.leaves}
    left = [(leaf.downlinks, (leaf.uplinks - own) * leaf.uplink_gbps) for leaf, own in cables.items()]
    ratios = [downlinks * fabric.link_gbps / gbps for downlinks, gbps in left if gbps]
    to_cores = sum(link.part.device == name for pod in fabric.topology.pods for link in pod.uplinks)
    return SpineSummary(
        name=name,
        leaves=len(cables),
        links_per_leaf=max(cables.values()),
        ports_used=sum(cables.values()) + to_cores,
        ports=design.spine_ports,
        uplink_share=lost.uplink_share,
        oversubscription_without=max(ratios) if len(ratios) == len(left) else None,
    )


Prepare = Callable[[Check, Fabric], Check]


def _prepared(check: Check, fabric: Fabric) -> Check:
    return check.prepared(fabric)


@dataclass(frozen=True)
class PlannedStep:
    step: Step
    check: Check
    needs: frozenset[int]
    """The steps that it needs, and those that they need."""
    chosen: bool
    skip: str | None
    unfit: str | None = None
    """Why the files that its settings name do not fit the rails that were found."""


@dataclass(frozen=True)
class Plan:
    fabric: Fabric
    playbook: Playbook
    steps: tuple[PlannedStep, ...]
    narrowed: str | None
    apply: bool
    persist: bool
    operator: Operator = field(default_factory=Operator)
    prepare: Prepare = _prepared

    @property
    def checks(self) -> list[Check]:
        return [planned.check for planned in self.steps if not planned.skip]

    def in_turn(self) -> list[PlannedStep]:
        """By number. But a waived `topology` or optional benchmark goes early, since it scales the others' limits."""
        order, waived = list(self.steps), {waiver.check for waiver in self.fabric.waivers}
        movable = [
            each
            for each in order
            if isinstance(each.check, Topology)
            or (each.step.number in self.playbook.optional and each.check.limit_shape)
        ]
        early = {n for each in movable if each.step.check in waived for n in (each.step.number, *each.needs)}
        for planned in (each for each in movable if each.step.number in early and each.needs):
            order.remove(planned)
            order.insert(1 + max(n for n, each in enumerate(order) if each.step.number in planned.needs), planned)
        return order

    def gaps(self, planned: PlannedStep) -> list[Result]:
        """What a step that was asked for is known beforehand not to measure."""
        if not planned.chosen or (planned.check.uses_rails and not self.fabric.subnets):
            return []
        found = planned.check.gaps(self.fabric, handover=planned.step.layer is not None and not self.narrowed)
        covered = {metric for check in self.checks for metric in check.covers(self.fabric)}
        found = [result for result in found if result.problem or result.untested or not planned.skip]
        return [declining(self.fabric, result) for result in found if result.metric not in covered]

    def on(self, found: Fabric) -> "Plan":
        """For the devices that were found. A schedule may call ports by their names, so it is read again."""

        def again(planned: PlannedStep) -> PlannedStep:
            try:
                return planned if planned.skip else replace(planned, check=self.prepare(planned.check, found))
            except SpecError as error:
                return replace(planned, unfit=str(error))

        return replace(self, fabric=found, steps=tuple(map(again, self.steps)))


def make_plan(
    fabric: Fabric,
    playbook: Playbook,
    steps: str | None = None,
    *,
    apply: bool = False,
    persist: bool = False,
    prepare: Prepare = _prepared,
) -> Plan:
    """`prepare` stands in for a check's own reading of the files that its settings name. Raises SpecError."""
    playbook, checks = _fitted(fabric, playbook)
    everything = {step.number for step in playbook.steps}
    chosen = everything if steps is None else select(playbook, steps)
    planned: dict[int, PlannedStep] = {}
    for written in playbook.steps:
        check = checks[written.number]
        step = written.having(settings=check.model_dump(mode="json", by_alias=True))
        needs = frozenset(step.needs).union(*(planned[number].needs for number in step.needs))
        skip = check.absent(fabric) if step.number in chosen else "not among the steps asked for"
        if not skip:
            try:
                check = prepare(check, fabric)
            except BadValue as bad:
                raise SpecError([playbook.problem(step, bad)]) from None
        planned[step.number] = PlannedStep(step, check, needs, step.number in chosen, skip)
    playbook = playbook.having(steps=tuple(each.step for each in planned.values()))
    narrowed = None if chosen == everything else steps
    if fabric.selected:
        narrowed = narrowed or f"{min(everything)}-{max(everything)}"
    return Plan(fabric, playbook, tuple(planned.values()), narrowed, apply, persist, prepare=prepare)


def _fitted(fabric: Fabric, playbook: Playbook) -> tuple[Playbook, dict[int, Check]]:
    """The playbook without the optional steps that add nothing on this fabric, and each step's check."""
    accepted = load_playbook(fabric.playbook, CATALOG).steps if playbook.like_acceptance else ()
    # What belongs to one program of the site's is no default for another.
    inherited = {step.check: step.settings for step in reversed(accepted) if not step.settings.keys() & {"run", "env"}}
    steps: list[Step] = []
    checks: dict[int, Check] = {}
    stands_for: dict[int, tuple[int, ...]] = {}
    for step in playbook.steps:
        defaults = fabric.settings.get(step.check, {}) | inherited.get(step.check, {})
        check = complete(CHECKS[step.check], playbook, step, defaults)
        needs = tuple(dict.fromkeys(number for need in step.needs for number in stands_for.get(need, (need,))))
        # A step that cannot run may still have to say what goes untested for that.
        pointless = check.absent(fabric) and not any(gap.untested for gap in check.gaps(fabric, handover=False))
        if step.number in playbook.optional and (pointless or (steps and check == checks[steps[-1].number])):
            stands_for[step.number] = needs
        else:
            steps.append(step.having(needs=needs))
            checks[step.number] = check
    return playbook.having(steps=tuple(steps)), checks


def outline(plan: Plan) -> Outline:
    steps = tuple(_outlined(plan, planned) for planned in plan.steps)
    return Outline(
        fabric=plan.fabric,
        design=design_sums(plan.fabric),
        playbook=plan.playbook.name,
        narrowed=plan.narrowed,
        steps=steps,
        estimate_s=sum(step.estimate_s for step in steps),
    )


def _outlined(plan: Plan, planned: PlannedStep) -> OutlineStep:
    fabric, check, gaps = plan.fabric, planned.check, plan.gaps(planned)
    problems = [gap.problem for gap in gaps if gap.problem]
    step = OutlineStep(
        **planned.step.model_dump(include={"number", "title", "check", "needs"}),
        not_covered=tuple(f"{p.summary} {p.next} Or add {p.declinable} to `decline`." for p in problems),
        declined=tuple(gap.declined for gap in gaps if gap.declined),
        untested=tuple(gap.reason for gap in gaps if gap.untested),
    )
    if planned.skip:
        return step.having(skipped=planned.skip)
    return step.having(
        settings=planned.step.settings,
        unit=check.limit_shape.unit if check.limit_shape else check.unit,
        limits=check.limits(fabric),
        changes=tuple(check.desired(fabric, persist=plan.persist)),
        estimate_s=float(check.estimate_s(fabric)),
    )
