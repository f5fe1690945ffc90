"""The simulated switches."""

from dataclasses import dataclass

from orchestrator.sim.state import Stateful
from orchestrator.spec.switches import Leaf


@dataclass(eq=False)
class Switch(Stateful):
    design: Leaf

    @property
    def name(self) -> str:
        return self.design.name
