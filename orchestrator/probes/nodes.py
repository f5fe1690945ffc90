"""The nodes as probes see them: requests are batched, and every answer is kept as evidence."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from orchestrator.probes import scenes
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.log import Exchange, Log
from orchestrator.record.results import Evidence, Problem
from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import NodeUnavailable, Serving, Transport
from orchestrator.transport.requests import Command, Request, Server

T = TypeVar("T")

# Long enough for every port's coroutine to ask, and too short to notice beside an SSH round trip.
_GATHER_S = 0.002


def unavailable(error: NodeUnavailable) -> Problem:
    return Problem(status="error", cause=error.cause, parts=(error.node,), summary=error.summary, next=error.remedy)


@dataclass
class _Batch:
    requests: list[Request]
    """As they were asked, so some can be there several times."""
    sent: asyncio.Task[list[Answer]]


class Nodes:
    """Checks are written one port at a time. What they ask of a node in the same instant travels as one batch."""

    def __init__(
        self, fabric: Fabric, transport: Transport, keep: Callable[[Evidence], None], *, batched: bool = True
    ) -> None:
        self.fabric = fabric
        self.memory: dict[tuple[str, str], Any] = {}
        """What was learned earlier in this run, by part and name."""
        self.learning: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._transport = transport
        self._batched = batched
        self._log = Log(keep)
        self._open: dict[tuple[str, bool, str], _Batch] = {}
        self._sending: set[asyncio.Task[list[Answer]]] = set()

    def session(self) -> "Session":
        return Session(self)

    async def ask(self, node: str, request: Request, *, together: bool) -> Answer:
        if not self._batched:
            return (await self.run(node, [request], together=together))[0]
        key = (node, together, scenes.current())
        if key not in self._open:
            self._open[key] = _Batch([], task := asyncio.create_task(self._send(key)))
            self._sending.add(task)
            task.add_done_callback(self._sent)
        batch = self._open[key]
        batch.requests.append(request)
        return next(answer for answer in await asyncio.shield(batch.sent) if answer.request == request)

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Answer]:
        """One answer for each distinct request."""
        exchange = self._log.exchange(node, requests)

        def relay(line: str) -> None:
            exchange.lines.append(line)
            if on_line:
                on_line(line)

        with _witnessed(exchange):
            return exchange.answered(
                await self._transport.run(
                    node, exchange.distinct, together=together, on_line=relay if on_line else None
                )
            )

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator["Servers"]:
        exchange = self._log.exchange(node, [server.command for server in servers])
        with _witnessed(exchange):
            async with self._transport.serve(node, servers) as serving:
                exchange.listening = serving.listening
                yield Servers(serving, exchange)

    def adopt(self, evidence: Evidence) -> int:
        """Keep another run's evidence as part of this one's, under a new id."""
        return self._log.add(evidence)

    async def close(self) -> None:
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        await self._transport.close()

    async def _send(self, key: tuple[str, bool, str]) -> list[Answer]:
        await asyncio.sleep(_GATHER_S)
        return await self.run(key[0], self._open.pop(key).requests, together=key[1])

    def _sent(self, task: asyncio.Task[list[Answer]]) -> None:
        self._sending.discard(task)
        if not task.cancelled():
            task.exception()  # Whoever asked gets it. If they were all cancelled, asyncio must not log it as lost.


@contextmanager
def _witnessed(exchange: Exchange) -> Iterator[None]:
    """That no answer came is evidence too."""
    try:
        yield
    except NodeUnavailable as error:
        exchange.unanswered(unavailable(error))
        raise Obstacle(unavailable(error)) from error
    except asyncio.CancelledError:
        exchange.unanswered(None)
        raise


@dataclass(frozen=True)
class Servers:
    serving: Serving
    _exchange: Exchange

    async def finish(self, grace_s: float) -> list[Answer]:
        with _witnessed(self._exchange):
            return self._exchange.answered(await self.serving.finish(grace_s))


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
