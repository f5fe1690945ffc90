"""The person behind a run, and what they have agreed to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.record.results import Result
from orchestrator.transport.base import Prompter


@dataclass(frozen=True)
class Operator:
    allows_drills: bool = False
    confirmed: frozenset[int] = frozenset()
    """The steps named by `--confirm`."""
    prompter: Prompter | None = None
    """None where nobody is at a terminal."""
    name: str = ""
    answered: Mapping[int, Result] = field(default_factory=dict)
    """By step, the confirmations given in the run that this one resumes or replays."""
