"""For work that outlasts a node's restart. A transport never tries a failed node again, so that takes a new one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress

from orchestrator.transport.base import AccessCause, NodeUnavailable, Prompter, Serving, Transport
from orchestrator.transport.requests import Command, Output, Request, Server

RETRY_S = 3.0

Connect = Callable[[Prompter | None], Transport]


class _Recalling:
    """Gives a new transport what was typed for the one before. Asked twice, it takes the answer to have been wrong."""

    def __init__(self, prompter: Prompter, secrets: dict[str, str]) -> None:
        self._prompter, self._secrets = prompter, secrets
        self._asked: set[str] = set()

    async def confirm(self, question: str) -> bool:
        return await self._prompter.confirm(question)

    async def secret(self, question: str) -> str:
        if question in self._asked or question not in self._secrets:
            self._secrets[question] = await self._prompter.secret(question)
        self._asked.add(question)
        return self._secrets[question]


class Reconnecting:
    """A lost node fails at once, and is tried in the background, so that waiting for it holds up no other.

    One that refused the login, or whose host key is not trusted, is left alone: trying again could lock the account.
    """

    def __init__(self, connect: Connect, prompter: Prompter | None = None) -> None:
        secrets: dict[str, str] = {}
        self._connect: Callable[[], Transport] = lambda: connect(_Recalling(prompter, secrets) if prompter else None)
        self._first = self._connect()
        self._open = [self._first]
        self._via: dict[str, Transport] = defaultdict(lambda: self._first)
        # Not the exceptions themselves, whose tracebacks grow each time that they are raised.
        self._failed: dict[str, tuple[AccessCause, str, str]] = {}
        self._mending: asyncio.Task[None] | None = None

    @property
    def given_up(self) -> set[str]:
        return {node for node, (cause, *_) in self._failed.items() if cause != "node-unreachable"}

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        if node in self._failed:
            raise NodeUnavailable(node, *self._failed[node])
        transport = self._via[node]
        try:
            return await transport.run(node, requests, together=together, on_line=on_line)
        except NodeUnavailable as error:
            if transport is self._via[node]:
                self._note(error)
            raise

    def serve(self, node: str, servers: Sequence[Server]) -> AbstractAsyncContextManager[Serving]:
        return self._via[node].serve(node, servers)

    async def close(self) -> None:
        try:
            if self._mending:
                self._mending.cancel()
                with suppress(asyncio.CancelledError):
                    await self._mending
        finally:
            await asyncio.gather(*(transport.close() for transport in self._open))

    def _note(self, error: NodeUnavailable) -> None:
        self._failed[error.node] = (error.cause, error.summary, error.remedy)
        self._mending = self._mending or asyncio.create_task(self._mend())

    async def _mend(self) -> None:
        while True:
            await asyncio.sleep(RETRY_S)
            if lost := self._failed.keys() - self.given_up:
                self._open.append(fresh := self._connect())
                await asyncio.gather(*(self._try(fresh, node) for node in lost))
                for idle in [each for each in self._open[1:] if each not in self._via.values()]:
                    await idle.close()
                    self._open.remove(idle)

    async def _try(self, transport: Transport, node: str) -> None:
        try:
            await transport.run(node, [Command(("uname",))])
        except NodeUnavailable as error:
            self._note(error)
        else:
            self._via[node] = transport
            del self._failed[node]
