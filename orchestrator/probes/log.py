"""Writes down what was asked of a node and what came of it, with all that a replay needs."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.probes import scenes
from orchestrator.probes.answers import Answer
from orchestrator.record.results import Evidence, Problem
from orchestrator.transport.requests import Output, Request


class Log:
    def __init__(self, keep: Callable[[Evidence], None]) -> None:
        self._keep = keep
        self._ids = itertools.count(1)
        self._began_s: float | None = None

    def now_s(self) -> float:
        """Since the first request."""
        now_s = asyncio.get_running_loop().time()
        if self._began_s is None:
            self._began_s = now_s
        return round(now_s - self._began_s, 3)

    def exchange(self, node: str, requests: Sequence[Request]) -> "Exchange":
        return Exchange(self, node, requests)

    def write(self, **fields: Any) -> int:
        number = next(self._ids)
        self._keep(Evidence(id=number, **fields))
        return number

    def add(self, evidence: Evidence) -> int:
        number = next(self._ids)
        self._keep(evidence.model_copy(update={"id": number, "ended_s": self.now_s()}))
        return number


class Exchange:
    """Requests that are on their way to one node."""

    def __init__(self, log: Log, node: str, requests: Sequence[Request]) -> None:
        self._asked = Counter(requests)
        self.distinct = list(self._asked)
        self.lines: list[str] = []
        """What has been printed so far, where somebody is reading along."""
        self.listening: Sequence[bool | None] = [None] * len(self.distinct)
        self._log, self._node = log, node
        self._scene, self._sent_s = scenes.current(), log.now_s()
        self._over = False

    def answered(self, outputs: Sequence[Output]) -> list[Answer]:
        numbers = self._write([vars(output) | {"duration_s": round(output.duration_s, 3)} for output in outputs])
        return [Answer(self._node, *each) for each in zip(self.distinct, outputs, numbers, strict=True)]

    def unanswered(self, unavailable: Problem | None) -> None:
        """The node was not there, or else railcheck stopped waiting."""
        if self._over:
            return
        outcome = {
            "exit_status": None,
            "ending": "unavailable" if unavailable else "abandoned",
            "duration_s": round(self._log.now_s() - self._sent_s, 3),
            "stdout": "".join(line.removesuffix("\n") + "\n" for line in self.lines),
            "stderr": "",
            "unavailable": unavailable,
        }
        self._write([outcome] * len(self.distinct))

    def _write(self, outcomes: Sequence[dict[str, Any]]) -> list[int]:
        self._over = True
        shared = {"node": self._node, "scene": self._scene, "ended_s": self._log.now_s()}
        return [
            self._log.write(command=str(request), asked=asked, listening=listening, **shared, **outcome)
            for (request, asked), listening, outcome in zip(self._asked.items(), self.listening, outcomes, strict=True)
        ]
