"""The transport for any connection that can start `sh` on a node."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from orchestrator.transport import script
from orchestrator.transport.answer import Answer
from orchestrator.transport.base import NodeUnavailable, Serving
from orchestrator.transport.passwords import SUDO_VARIABLE, Password, Questions
from orchestrator.transport.pool import NoRoot, Pool
from orchestrator.transport.requests import Output, Request, Server
from orchestrator.transport.session import Connector, Session

BACKSTOP_S = 2 * script.GRACE_S + 7.0
"""How long after a deadline the control host stops waiting for the node to enforce it."""
LISTEN_TIMEOUT_S = 30.0

OnLine = Callable[[str], None] | None


class ShellTransport:
    def __init__(
        self, connector: Connector, search: Sequence[str], questions: Questions, sudo_password: str | None = None
    ) -> None:
        self._connector = connector
        self._search = search
        self._questions = questions
        self._sudo_password = Password(SUDO_VARIABLE, "Password for sudo on the nodes", questions, sudo_password)
        self._pools: dict[str, Pool] = {}

    async def run(
        self, node: str, requests: Sequence[Request], *, together: bool = False, on_line: OnLine = None
    ) -> list[Output]:
        with self._pool(node) as pool:
            async with pool.runs:
                if together:
                    parts = [_Part(pool, requests, places, on_line) for places in _by_privilege(pool, requests)]
                    async with _started(parts):
                        await _all(part.complete() for part in parts)
                    return _in_order(parts)
                outputs: list[Output] = []
                while len(outputs) < len(requests):
                    places = range(len(outputs), len(requests))
                    _, alike = next(groupby(places, lambda place: _needs_sudo(pool, requests[place])))
                    part = _Part(pool, requests, list(alike), on_line, in_turn=True)
                    async with _started([part]):
                        await part.complete()
                    outputs += part.outputs().values()
                return outputs

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        """Servers take no turn among the runs, which may be what they are waiting for."""
        commands = [server.command for server in servers]
        with self._pool(node) as pool:
            parts = [
                _Part(pool, commands, places, ports=[servers[place].port for place in places])
                for places in _by_privilege(pool, commands)
            ]
            async with _started(parts):
                await _all(part.await_listeners() for part in parts)
                listening = {port for part in parts for port in part.answer.listening}
                yield _Servers(parts, [server.port in listening for server in servers])

    async def close(self) -> None:
        self._questions.close()
        try:
            await asyncio.gather(*(pool.close() for pool in self._pools.values()))
        finally:
            await self._connector.close()

    @contextmanager
    def _pool(self, node: str) -> Iterator[Pool]:
        if node not in self._pools:
            self._pools[node] = Pool(node, self._connector, self._search, self._sudo_password)
        pool = self._pools[node]
        try:
            yield pool
        except NodeUnavailable as failure:
            # The body of `serve` may fail over another node.
            if failure.node == node:
                pool.failure = failure
            raise


class _Part:
    """The requests of a batch that go to one shell: those that need root, or those that do not."""

    def __init__(
        self,
        pool: Pool,
        batch: Sequence[Request],
        places: Sequence[int],
        on_line: OnLine = None,
        *,
        in_turn: bool = False,
        ports: Sequence[int] = (),
    ) -> None:
        self._pool = pool
        self._places = places
        self._ports = ports
        self._requests = [batch[place] for place in places]
        self._root = _needs_sudo(pool, self._requests[0])
        self._together = not in_turn and len(places) > 1
        self._in_turn = in_turn
        self._script = script.batch(
            self._requests, together=self._together, live=bool(on_line), ports=ports, watched=in_turn
        )
        self._session: Session | None = None
        self._refusal: str | None = None
        self._overran = False
        self._waited_s = 0.0
        # The first survey comes with the batch, and tells the sockets of others from ours.
        self._surveys_asked = 1 if ports else 0
        self.answer = Answer(self._requests, together=self._together, on_line=on_line)

    async def prepare(self) -> None:
        try:
            self._session = await self._pool.take(root=self._root)
        except NoRoot as refusal:
            self._refusal = str(refusal)

    def launch(self) -> None:
        if self._session:
            self._session.submit(self._script, self.answer)

    async def complete(self) -> None:
        """Wait for the whole answer, for as long as the deadline of what is running allows."""
        while self._session and not (self.answer.complete or self._session.ended or self._overran):
            await self._await_progress(self._session)

    async def _await_progress(self, session: Session) -> None:
        answer, begun, since = self.answer, self.answer.begun, time.monotonic()
        running = self._requests if self._together else [self._requests[begun - 1]]
        patience_s = max(map(script.deadline_s, running))
        patience_s += 0 if self._in_turn and script.is_look(running[0]) else BACKSTOP_S
        progress = await session.wait(lambda: answer.complete or answer.begun > begun, patience_s)
        self._overran = not (progress or session.ended)
        self._waited_s = time.monotonic() - since

    async def await_listeners(self) -> None:
        session, answer = self._session, self.answer
        give_up_at = time.monotonic() + LISTEN_TIMEOUT_S

        def settled() -> bool:
            return all(port in answer.listening or answer.ended(i) for i, port in enumerate(self._ports))

        pause_s = 0.01
        while session and not session.ended and not settled() and time.monotonic() < give_up_at:
            if answer.surveys == self._surveys_asked:
                session.send(script.survey(self._ports))
                self._surveys_asked += 1
            pause_s = min(pause_s * 1.5, 0.25)
            await session.wait(settled, pause_s)

    async def finish(self, grace_s: float) -> None:
        if self._session:
            await self._session.wait(lambda: self.answer.complete, grace_s)
        await self.release()

    async def release(self) -> None:
        session, self._session = self._session, None
        if session is None:
            return
        # After a stop the shell may be on its way out, or an unkillable tool may still hold its output.
        quiet = self.answer.complete and self.answer.surveys == self._surveys_asked and self.answer.undisturbed
        if quiet and session.usable:
            self._pool.give_back(session, root=self._root)
        else:
            await session.stop()

    def outputs(self) -> dict[int, Output]:
        """By place in the batch. Requests that were still to have their turn when the shell ended are left out."""
        if self._refusal is not None:
            return dict.fromkeys(self._places, Output(stderr=self._refusal, exit_status=None, ending="no-root"))
        return {place: self._output(i) for i, place in enumerate(self._places[: self.answer.begun])}

    def _output(self, index: int) -> Output:
        output = self.answer.output(index)
        if output.ending != "stopped":
            return output
        ending = "deadline" if self._overran else output.ending
        return replace(output, ending=ending, duration_s=output.duration_s or self._waited_s)


class _Servers:
    def __init__(self, parts: Sequence[_Part], listening: Sequence[bool]) -> None:
        self._parts = parts
        self.listening = listening

    async def finish(self, grace_s: float) -> list[Output]:
        await _all(part.finish(grace_s) for part in self._parts)
        return _in_order(self._parts)


@asynccontextmanager
async def _started(parts: Sequence[_Part]) -> AsyncIterator[None]:
    """No part starts before all can, since sudo may have to wait for its password."""
    try:
        for part in parts:
            await part.prepare()
        for part in parts:
            part.launch()
        yield
    finally:
        await asyncio.gather(*(part.release() for part in parts))


async def _all(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Like a task group, but a failure is raised as itself."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _needs_sudo(pool: Pool, request: Request) -> bool:
    return script.needs_root(request) and not pool.user_is_root


def _by_privilege(pool: Pool, requests: Sequence[Request]) -> list[list[int]]:
    """Root comes first, so that no other shell stands idle while a password is typed."""
    groups = [[i for i, request in enumerate(requests) if _needs_sudo(pool, request) == root] for root in (True, False)]
    return [places for places in groups if places]


def _in_order(parts: Sequence[_Part]) -> list[Output]:
    outputs = {place: output for part in parts for place, output in part.outputs().items()}
    return [outputs[place] for place in sorted(outputs)]
