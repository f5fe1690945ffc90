"""Writes down what was asked of a node and what came of it, with all that a replay needs."""

import asyncio
import itertools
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

    def add(self, evidence: Evidence) -> int:
        number = next(self._ids)
        self._keep(evidence.model_copy(update={"id": number, "ended_s": self.now_s()}))
        return number


class Exchange:
    """Requests that are on their way to one node."""

    def __init__(self, log: Log, node: str, requests: Sequence[Request]) -> None:
        self.distinct = [request for n, request in enumerate(requests) if requests.index(request) == n]
        self.lines: list[str] = []
        """What has been printed so far, where somebody is reading along."""
        self.listening: Sequence[bool | None] = [None] * len(self.distinct)
        self._log, self._node, self._requests = log, node, requests
        self._scene, self._sent_s = scenes.current(), log.now_s()
        self._over = False

    def answered(self, outputs: Sequence[Output]) -> list[Answer]:
        self._over = True
        return [
            Answer(
                self._node, request, output, self._add(n, **vars(output) | {"duration_s": round(output.duration_s, 3)})
            )
            for n, (request, output) in enumerate(zip(self.distinct, outputs, strict=True))
        ]

    def unanswered(self, unavailable: Problem | None) -> None:
        """The node was not there, or else railcheck stopped waiting."""
        over, self._over = self._over, True
        for index in range(0 if over else len(self.distinct)):
            self._add(
                index,
                exit_status=None,
                ending="unavailable" if unavailable else "abandoned",
                duration_s=round(self._log.now_s() - self._sent_s, 3),
                stdout="".join(line.removesuffix("\n") + "\n" for line in self.lines),
                stderr="",
                unavailable=unavailable,
            )

    def _add(self, index: int, **outcome: Any) -> int:
        request = self.distinct[index]
        return self._log.add(
            Evidence(
                id=0,
                node=self._node,
                command=str(request),
                scene=self._scene,
                asked=self._requests.count(request),
                listening=self.listening[index],
                **outcome,
            )
        )
