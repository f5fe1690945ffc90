"""Writes down what was asked of a node and what came of it, with all that a replay needs."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Sequence

from orchestrator.probes import scenes
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.record.results import Evidence, Problem, Status
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.requests import Output, Request


def unavailable(error: NodeUnavailable) -> Problem:
    status: Status = "blocked" if error.cause in ("node-busy", "node-out-of-service") else "error"
    return Problem(status=status, cause=error.cause, parts=(error.node,), summary=error.summary, next=error.remedy)


class Log:
    def __init__(self, keep: Callable[[Evidence], None]) -> None:
        self.keep = keep
        self.ids = itertools.count(1)
        self._began_s: float | None = None

    def now_s(self) -> float:
        """Since the first request."""
        now_s = asyncio.get_running_loop().time()
        if self._began_s is None:
            self._began_s = now_s
        return round(now_s - self._began_s, 3)

    def add(self, evidence: Evidence) -> int:
        number = next(self.ids)
        self.keep(evidence.model_copy(update={"id": number, "ended_s": self.now_s()}))
        return number


class Exchange:
    """Requests that are on their way to one node. As a context, it notes that no answer came, which is evidence too."""

    def __init__(self, log: Log, node: str, requests: Sequence[Request]) -> None:
        self._asked = dict.fromkeys(requests, 1)
        if len(self._asked) < len(requests):
            self._asked = Counter(requests)
        self.distinct = list(self._asked)
        self.lines: list[str] = []
        """What has been printed so far, where somebody is reading along."""
        self.listening: Sequence[bool | None] = [None] * len(self.distinct)
        self._log, self._node = log, node
        self._scene, self._sent_s = scenes.current(), log.now_s()
        self._over = False

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NodeUnavailable):
            raise Obstacle(problem := unavailable(error), self._unanswered(problem)) from error
        if isinstance(error, asyncio.CancelledError):
            self._unanswered(None)

    def answered(self, outputs: Sequence[Output]) -> list[Answer]:
        self._over = True
        ended_s, answers = self._log.now_s(), []
        for (request, asked), listening, output in zip(self._asked.items(), self.listening, outputs, strict=True):
            evidence = Evidence(
                id=next(self._log.ids),
                node=self._node,
                command=str(request),
                exit_status=output.exit_status,
                ending=output.ending,
                duration_s=round(output.duration_s, 3),
                stdout=output.stdout,
                stderr=output.stderr,
                truncated=output.truncated,
                scene=self._scene,
                asked=asked,
                ended_s=ended_s,
                listening=listening,
            )
            self._log.keep(evidence)
            answers.append(Answer(self._node, request, output, evidence.id))
        return answers

    def _unanswered(self, unavailable: Problem | None) -> list[int]:
        """The node was not there, or else railcheck stopped waiting."""
        over, self._over, ids = self._over, True, []
        for (request, asked), listening in () if over else zip(self._asked.items(), self.listening, strict=True):
            evidence = Evidence(
                id=0,
                node=self._node,
                command=str(request),
                exit_status=None,
                ending="unavailable" if unavailable else "abandoned",
                duration_s=round(self._log.now_s() - self._sent_s, 3),
                stdout="".join(line.removesuffix("\n") + "\n" for line in self.lines),
                stderr="",
                scene=self._scene,
                asked=asked,
                listening=listening,
                unavailable=unavailable,
            )
            ids.append(self._log.add(evidence))
        return ids
