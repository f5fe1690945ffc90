"""A node's clock, held against the control host's timer."""

import asyncio
import re
from dataclasses import dataclass

from orchestrator.probes.nodes import Session

_NOW = re.compile(r"[0-9]{1,12}\.[0-9]{9}\n")


@dataclass(frozen=True)
class Lead:
    """Bounds on how far a clock is ahead of the timer. The timer's zero is arbitrary, so only differences count."""

    least_s: float
    most_s: float

    @property
    def width_s(self) -> float:
        return self.most_s - self.least_s


async def lead(session: Session, node: str) -> Lead:
    """The node reads its clock at some instant of the round trip, and nothing shows which."""
    timer = asyncio.get_running_loop().time
    asked_s = timer()
    answer = await session.run(node, "date", "+%s.%N")
    answered_s = timer()
    if not _NOW.fullmatch(answer.text()):
        raise answer.unreadable("it did not print the time in seconds and nanoseconds")
    now_s = float(answer.text())
    return Lead(now_s - answered_s, now_s - asked_s)
