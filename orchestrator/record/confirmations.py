"""A person's word for something that no node can show."""

from datetime import datetime
from typing import Literal

from orchestrator.spec.fabric import Frozen


class Confirmation(Frozen):
    by: str
    at: datetime
    through: Literal["prompt", "--confirm"]

    def __str__(self) -> str:
        how = "at a prompt" if self.through == "prompt" else "with --confirm"
        return f"confirmed by {self.by} on {self.at:%Y-%m-%d at %H:%M:%S %Z}, {how}"
