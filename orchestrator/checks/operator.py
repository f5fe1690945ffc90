"""The person behind a run, and what they have agreed to."""

from dataclasses import dataclass

from orchestrator.transport.base import Prompter


@dataclass(frozen=True)
class Operator:
    allows_drills: bool = False
    confirmed: frozenset[int] = frozenset()
    """The steps named by `--confirm`."""
    prompter: Prompter | None = None
    """None where nobody is at a terminal."""
