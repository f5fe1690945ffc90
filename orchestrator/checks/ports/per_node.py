"""A reading that all of a node's ports are judged on, taken once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.checks.base import Context
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session

T = TypeVar("T")


@dataclass(frozen=True)
class Readings(Generic[T]):
    _by_node: dict[str, tuple[T | Obstacle, Session]]

    def of(self, session: Session, node: str) -> T:
        """As if this session had asked for it: it gets the evidence, and the obstacle if there was one."""
        value, reader = self._by_node[node]
        session.evidence += reader.evidence
        if isinstance(value, Obstacle):
            raise Obstacle(value.problem)
        return value

    def __iter__(self) -> Iterator[tuple[str, T]]:
        """The nodes that could be read."""
        return ((node, value) for node, (value, _) in self._by_node.items() if not isinstance(value, Obstacle))


async def per_node(context: Context, read: Callable[[Session, str], Awaitable[T]]) -> Readings[T]:
    """Of every node that is not blocked."""
    sessions = {node.name: context.nodes.session() for node in context.fabric.nodes if not context.blocker(node)}
    values = await asyncio.gather(*(attempt(read(session, node)) for node, session in sessions.items()))
    return Readings(dict(zip(sessions, zip(values, sessions.values(), strict=True), strict=True)))
