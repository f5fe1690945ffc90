"""One step's view of the run: what the checks know as `Context`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from orchestrator.checks.base import Check, Subject, parts_of
from orchestrator.engine.blocking import Blocks
from orchestrator.engine.plan import Plan, PlannedStep
from orchestrator.probes.nodes import Nodes
from orchestrator.record.events import CountersSeen, Event, FactsSeen, NcclProved, ResultTaken
from orchestrator.record.results import Result
from orchestrator.spec.fabric import Fabric


@dataclass
class StepContext:
    plan: Plan
    planned: PlannedStep
    nodes: Nodes
    blocks: Blocks
    emit: Callable[[Event], None]
    results: list[Result] = field(default_factory=list)

    @property
    def fabric(self) -> Fabric:
        return self.plan.fabric

    @property
    def checks(self) -> Sequence[Check]:
        return self.plan.checks

    @property
    def apply(self) -> bool:
        return self.plan.apply

    @property
    def persist(self) -> bool:
        return self.plan.persist

    def blocker(self, subject: Subject) -> str | None:
        # The step's own number is there for its changes: a port that could not be set up is not then judged.
        steps = self.planned.needs | {self.planned.step.number}
        return self.blocks.reason(parts_of(subject), steps, self.planned.check.name)

    def report(self, *results: Result) -> None:
        number = self.planned.step.number
        for result in results:
            self.results.append(result.model_copy(update={"id": f"{number}.{len(self.results) + 1}"}))
            self.emit(ResultTaken(step=number, result=self.results[-1]))

    def block_on_results(self) -> None:
        """From now on, what did not pass in this step stands in the way of whatever needs it."""
        for result in self.results:
            self.blocks.add(self.planned.step.number, result)

    def note(self, part: str, facts: dict[str, str]) -> None:
        if facts:
            self.emit(FactsSeen(part=part, facts=facts))

    def totals(self, part: str, counters: dict[str, int]) -> None:
        self.emit(CountersSeen(part=part, counters=counters))

    def proved(self, nccl_env: dict[str, dict[str, str]]) -> None:
        self.emit(NcclProved(env=nccl_env))
