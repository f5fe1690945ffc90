"""The nodes as probes see them: requests are batched, and every answer is kept as evidence."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.record.results import Evidence, Problem
from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import NodeUnavailable, Serving, Transport
from orchestrator.transport.requests import Command, Output, Request, Server

T = TypeVar("T")

# Long enough for every port's coroutine to ask, and too short to notice beside an SSH round trip.
_GATHER_S = 0.002


def _unavailable(error: NodeUnavailable) -> Obstacle:
    return Obstacle(
        Problem(status="error", cause=error.cause, parts=(error.node,), summary=error.summary, next=error.remedy)
    )


@dataclass
class _Batch:
    requests: list[Request]
    sent: asyncio.Task[list[Answer]]


class Nodes:
    """Checks are written one port at a time. What they ask of a node in the same instant travels as one batch."""

    def __init__(self, fabric: Fabric, transport: Transport, keep: Callable[[Evidence], None]) -> None:
        self.fabric = fabric
        self.memory: dict[tuple[str, str], Any] = {}
        """What was learned earlier in this run, by part and name."""
        self.learning: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._transport = transport
        self._keep = keep
        self._ids = itertools.count(1)
        self._open: dict[tuple[str, bool], _Batch] = {}
        self._sending: set[asyncio.Task[list[Answer]]] = set()

    def session(self) -> "Session":
        return Session(self)

    async def ask(self, node: str, request: Request, *, together: bool) -> Answer:
        key = (node, together)
        if key not in self._open:
            self._open[key] = _Batch([], task := asyncio.create_task(self._send(key)))
            self._sending.add(task)
            task.add_done_callback(self._sent)
        batch = self._open[key]
        if request not in batch.requests:
            batch.requests.append(request)
        return (await asyncio.shield(batch.sent))[batch.requests.index(request)]

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Answer]:
        try:
            outputs = await self._transport.run(node, requests, together=together, on_line=on_line)
        except NodeUnavailable as error:
            raise _unavailable(error) from error
        return self._answers(node, requests, outputs)

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator["Servers"]:
        try:
            async with self._transport.serve(node, servers) as serving:
                yield Servers(serving, lambda outputs: self._answers(node, [s.command for s in servers], outputs))
        except NodeUnavailable as error:
            raise _unavailable(error) from error

    def adopt(self, evidence: Evidence) -> int:
        """Keep another run's evidence as part of this one's, under a new id."""
        adopted = evidence.model_copy(update={"id": next(self._ids)})
        self._keep(adopted)
        return adopted.id

    async def close(self) -> None:
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        await self._transport.close()

    async def _send(self, key: tuple[str, bool]) -> list[Answer]:
        await asyncio.sleep(_GATHER_S)
        return await self.run(key[0], self._open.pop(key).requests, together=key[1])

    def _sent(self, task: asyncio.Task[list[Answer]]) -> None:
        self._sending.discard(task)
        if not task.cancelled():
            task.exception()  # Whoever asked gets it. If they were all cancelled, asyncio must not log it as lost.

    def _answers(self, node: str, requests: Sequence[Request], outputs: Sequence[Output]) -> list[Answer]:
        answers = [Answer(node, *pair, next(self._ids)) for pair in zip(requests, outputs, strict=True)]
        for answer in answers:
            output = answer.output
            self._keep(
                Evidence(
                    id=answer.evidence,
                    node=node,
                    command=str(answer.request),
                    exit_status=output.exit_status,
                    ending=output.ending,
                    duration_s=round(output.duration_s, 3),
                    stdout=output.stdout,
                    stderr=output.stderr,
                )
            )
        return answers


@dataclass(frozen=True)
class Servers:
    serving: Serving
    _as_answers: Callable[[Sequence[Output]], list[Answer]]

    async def finish(self, grace_s: float) -> list[Answer]:
        return self._as_answers(await self.serving.finish(grace_s))


@dataclass
class Session:
    """One result's dealings with the nodes. It remembers which evidence they produced."""

    nodes: Nodes
    evidence: list[int] = field(default_factory=list)

    @property
    def fabric(self) -> Fabric:
        return self.nodes.fabric

    def program(self, tool: str) -> str:
        return self.fabric.tools.paths.get(tool, tool)

    async def ask(self, node: str, request: Request, *, together: bool = False) -> Answer:
        """`together` is for requests that take a while, which then run side by side."""
        if isinstance(request, Command):
            request = replace(request, argv=(self.program(request.argv[0]), *request.argv[1:]))
        return self.cite(await self.nodes.ask(node, request, together=together))

    async def run(self, node: str, *argv: str, sudo: bool = False) -> Answer:
        return await self.ask(node, Command(argv, sudo=sudo))

    def cite(self, answer: Answer) -> Answer:
        self.evidence.append(answer.evidence)
        return answer

    async def once(self, part: str, name: str, learn: Callable[[], Awaitable[T]]) -> T:
        """A fact that does not change during a run. Whoever asks first learns it for all."""
        if (part, name) not in self.nodes.memory:
            async with self.nodes.learning[part, name]:
                if (part, name) not in self.nodes.memory:
                    self.nodes.memory[part, name] = await learn()
        known: T = self.nodes.memory[part, name]
        return known
