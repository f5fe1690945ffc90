"""The transport for any connection that can start `sh` on a node: its shells, their heartbeats and their batches."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Protocol, TypeVar

from orchestrator.transport import supervisor
from orchestrator.transport.base import NodeUnavailable, Serving
from orchestrator.transport.passwords import SUDO_VARIABLE, NoPassword, Password, PromptQueue
from orchestrator.transport.requests import Command, Output, Request, Server, Show, needs_root
from orchestrator.transport.supervisor import STDERR, STDOUT, BatchOutput, ControlRecord, Splitter, Stream

T = TypeVar("T")

HEARTBEAT_S = 1.0
START_TIMEOUT_S = 60.0
"""For the login shell's start-up files and sudo, either of which may wait on a directory server."""
STOP_TIMEOUT_S = supervisor.GRACE_S + 4.0
_NOISE_KEPT_BYTES = 2000
_QUIET_BEATS = 3
"""A shell that is at work and has said nothing for so long is asked for an echo. Not every connector has keepalives."""


class Receiver(Protocol):
    """Told, on the event loop, what happens on a channel."""

    def received(self, stream: Stream, data: bytes) -> None: ...

    def closed(self, failure: NodeUnavailable | None) -> None:
        """The command's output has ended, or with a failure, the whole connection has."""


class Channel(Protocol):
    """The input of a command on a node. No method blocks, or fails on a channel that has closed."""

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None:
        """Not to a command that is about to end. paramiko may send it too late, and sshd then drops the connection."""

    def close(self) -> None: ...

    def exit_status(self) -> int | None:
        """Once it has closed."""


class Connector(Protocol):
    """All that differs between SSH libraries."""

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        """Start a command with no terminal, however many others are running. Raises `NodeUnavailable`."""

    async def close(self) -> None: ...


class CutOff(NodeUnavailable):
    """A node that had answered lost touch with us, and is stopping its tools. The next request logs in again."""

    def __init__(self, node: str, summary: str) -> None:
        remedy = "Check that the node is still up and that its management network works, then run again."
        super().__init__(node, "node-unreachable", summary, remedy)


def _too_late(beat_at: float) -> bool:
    """After a late heartbeat the watchdog may have struck, though no news of it has come yet."""
    return time.monotonic() - beat_at > supervisor.SILENCE_S - HEARTBEAT_S


class NotStarted(Exception):
    """The shell did not come up. The message is the node's own reason."""


class PasswordRefused(NotStarted):
    """sudo asked a second time."""


class Shell:
    """Runs one batch at a time. It is kept between batches, since a login shell and sudo cost more than most tools."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._id = secrets.token_hex(8)
        self._channel: Channel | None = None
        self._splitters = _splitters(self._id)
        self._records: list[ControlRecord] = []
        self._noise = {STDOUT: b"", STDERR: b""}
        self._answer: BatchOutput | None = None
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._beat_at = 0.0
        self._quiet_beats = 0
        self._stopping = False
        self.ended = False

    @property
    def login(self) -> tuple[str, str]:
        """The id of the user who logged in, and that of the node's boot."""
        _, user, boot = next(record for record in self._records if record[0] == "user")
        return user, boot

    @property
    def reached_sudo(self) -> bool:
        """The login shell did its part, and what came next never got as far as a shell."""
        return bool(self._records) and ["ready"] not in self._records

    @property
    def usable(self) -> bool:
        return not (self.ended or self._stopping or _too_late(self._beat_at))

    async def start(
        self, connector: Connector, search: Sequence[str], *, root: bool, password: str | None = None
    ) -> None:
        self._channel = await connector.open(self._node, supervisor.LOGIN_COMMAND, self)
        try:
            self.send(supervisor.login_script(self._id, search, root=root, with_password=password is not None))
            await self._expect(lambda: ["ready"] in self._records or ["password"] in self._records)
            if ["ready"] not in self._records:
                self.send(f"{password}\n")
                await self._expect(lambda: ["ready"] in self._records or self._records.count(["password"]) > 1)
                if ["ready"] not in self._records:
                    raise PasswordRefused("sudo refused the password")
            mark = secrets.token_hex(16)
            self._splitters = _splitters(mark)
            self._beat_at = time.monotonic()
            self._beat(supervisor.supervisor_script(self._id, mark))
            await self._expect(lambda: ["supervising"] in self._records)
        except BaseException:
            self.closed(None)
            raise

    def submit(self, batch: str, answer: BatchOutput) -> None:
        self._answer, self._quiet_beats = answer, 0
        # A heartbeat that is nearly due goes along, and saves a packet of its own.
        if time.monotonic() - self._beat_at > HEARTBEAT_S / 4:
            self._beat(batch)
        else:
            self.send(batch)

    def send(self, text: str) -> None:
        if self._channel and not (self._stopping or self.ended):
            self._channel.write(text.encode(errors="surrogateescape"))

    async def wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        """Wait for the condition, the session's end or the timeout, and return the condition."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (condition() or self.ended or self._failure):
                    await self._changed.wait()
        if self._failure:
            raise self._failure
        return condition()

    def hang_up(self) -> None:
        """Have the node stop whatever runs. What it prints meanwhile is still collected."""
        if self._channel and not (self._stopping or self.ended):
            if self._answer and self._answer.complete and self._answer.undisturbed:
                self.send(supervisor.QUIT)
            else:
                self._channel.write_eof()
            asyncio.get_running_loop().call_later(STOP_TIMEOUT_S, self.closed, None)
        self._stopping = True

    async def stop(self) -> None:
        self.hang_up()
        while self._channel and not self.ended:
            await self._changed.wait()

    def received(self, stream: Stream, data: bytes) -> None:
        for item in self._splitters[stream].feed(data):
            if self._answer:
                try:
                    self._answer.feed(stream, item)
                except Exception as error:
                    # It comes from the caller's `on_line`, and belongs to the caller rather than the SSH library.
                    self._failure = self._failure or error
            elif isinstance(item, bytes):
                self._noise[stream] = (self._noise[stream] + item)[-_NOISE_KEPT_BYTES:]
            else:
                self._records.append(item)
                # Only what follows can explain a later failure.
                self._noise[stream] = b""
        self._quiet_beats = 0
        if self._answer and self._answer.cut_short and not self._stopping:
            self.closed(None)
        self._wake()

    def closed(self, failure: NodeUnavailable | None) -> None:
        if self.ended:
            return
        self.ended = True
        if not (failure or self._stopping) and ["supervising"] in self._records:
            failure = CutOff(self._node, f"{self._node} lost touch with railcheck, and stopped its tools.")
        self._failure = self._failure or failure
        if self._channel:
            self._channel.close()
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _expect(self, condition: Callable[[], bool]) -> None:
        if await self.wait(condition, START_TIMEOUT_S):
            return
        if not self.ended:
            raise NotStarted(f"no answer within {START_TIMEOUT_S:g} s")
        said = (self._noise[STDERR].strip() or self._noise[STDOUT].strip()).decode(errors="replace")
        raise NotStarted(" ".join(said.split()) or "the shell ended without a word")

    def _beat(self, orders: str = "") -> None:
        if self.ended or self._stopping:
            return
        if self._heartbeat:
            self._heartbeat.cancel()
        self._quiet_beats += bool(self._answer and not self._answer.complete)
        if _too_late(self._beat_at) or self._quiet_beats >= _QUIET_BEATS + 2 * supervisor.SILENCE_S:
            self.closed(CutOff(self._node, f"The connection to {self._node} was lost: it stopped answering."))
            return
        self._beat_at = time.monotonic()
        self.send(orders + supervisor.HEARTBEAT + supervisor.ECHO * (self._quiet_beats == _QUIET_BEATS))
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_S, self._beat)


def _splitters(mark: str) -> dict[Stream, Splitter]:
    return {STDOUT: Splitter(mark), STDERR: Splitter(mark)}


RUNS_AT_ONCE = 8
IDLE_S = 15.0
_IDLE_KEPT = 2
# As sudo and sudo-rs word it.
WANTS_PASSWORD = ("password is required", "authentication is required")


class NoRoot(Exception):
    """sudo refused. The message says why."""


class ShellPool:
    def __init__(self, node: str, connector: Connector, search: Sequence[str], sudo_password: Password) -> None:
        self._node = node
        self._connector = connector
        self._search = search
        self._sudo_password = sudo_password
        self._sessions: list[Shell] = []
        self._idle: dict[bool, dict[Shell, asyncio.TimerHandle]] = {False: {}, True: {}}
        self._sudo_lock = asyncio.Lock()
        self._sudo_wants_password = False
        self._no_root: str | None = None
        self.runs = asyncio.Semaphore(RUNS_AT_ONCE)
        self.user_is_root = False
        self.boot: str | None = None
        """None until the node has answered."""
        self.failure: NodeUnavailable | None = None

    async def take(self, *, root: bool) -> Shell:
        """Raises `NoRoot` or `NodeUnavailable`."""
        if self.failure:
            raise self.failure
        idle = self._idle[root and not self.user_is_root]
        while idle:
            # The oldest, so that a node which needs two shells only in every other round keeps both.
            idle.pop(session := next(iter(idle))).cancel()
            if session.usable:
                return session
            session.hang_up()
        if not root:
            return await self._start(root=False)
        async with self._sudo_lock:
            if self._no_root is None:
                try:
                    return await self._start_as_root()
                except (NoRoot, NoPassword) as refusal:
                    self._no_root = str(refusal)
            raise NoRoot(self._no_root)

    def release(self, session: Shell, *, root: bool) -> None:
        idle = self._idle[root and not self.user_is_root]
        if len(idle) < _IDLE_KEPT:
            idle[session] = asyncio.get_running_loop().call_later(IDLE_S, self._expire, session, idle)
        else:
            session.hang_up()

    async def close(self) -> None:
        self.failure = self.failure or NodeUnavailable(
            self._node, "node-unreachable", f"The connection to {self._node} has been closed.", "Run again."
        )
        await asyncio.gather(*(session.stop() for session in self._sessions))

    @staticmethod
    def _expire(session: Shell, idle: dict[Shell, asyncio.TimerHandle]) -> None:
        del idle[session]
        session.hang_up()

    async def _start_as_root(self) -> Shell:
        if not self._sudo_wants_password:
            try:
                return await self._start(root=True)
            except NoRoot as refusal:
                if not any(words in str(refusal) for words in WANTS_PASSWORD):
                    raise
                self._sudo_wants_password = True
        async with self._sudo_password.attempt() as password:
            session = await self._start(root=True, password=password)
            self._sudo_password.accepted()
            return session

    async def _start(self, *, root: bool, password: str | None = None) -> Shell:
        session = Shell(self._node)
        self._sessions = [*(other for other in self._sessions if not other.ended), session]
        try:
            await session.start(self._connector, self._search, root=root, password=password)
        except NotStarted as error:
            reason = str(error)
            # With passwd_tries=1, sudo gives up instead of asking again.
            if isinstance(error, PasswordRefused) or "incorrect password" in reason:
                self._sudo_password.refused(self._node)
            if root and session.reached_sudo:
                raise NoRoot(reason) from None
            if self.boot is not None:
                raise CutOff(self._node, f"{self._node} no longer starts a shell: {reason.rstrip('.')}.") from None
            raise NodeUnavailable(
                self._node,
                "login-refused",
                f"{self._node} accepted the login but did not start a shell: {reason}",
                "Check that the account may run commands over ssh, that its start-up files do not wait for input,"
                " and that the node has /bin/sh, awk, grep, setsid and GNU coreutils.",
            ) from None
        user, boot = session.login
        if self.boot not in (None, boot):
            session.hang_up()
            remedy = "Find out why from `journalctl -b -1` there, then run again. It has lost what --apply had set."
            self.failure = NodeUnavailable(self._node, "node-unreachable", f"{self._node} has restarted.", remedy)
            raise self.failure
        self.user_is_root, self.boot = user == "0", boot
        return session


BACKSTOP_S = 2 * supervisor.GRACE_S + 7.0
"""How long after a deadline the control host stops waiting for the node to enforce it."""
LISTEN_TIMEOUT_S = 30.0

OnLine = Callable[[str], None] | None


class ShowRunner(Protocol):
    async def show(self, switch: str, requests: Sequence[Show]) -> list[Output]: ...

    async def close(self) -> None: ...


class ShellTransport:
    def __init__(
        self, connector: Connector, search: Sequence[str], questions: PromptQueue, sudo_password: str | None = None
    ) -> None:
        self._connector = connector
        self._search = search
        self.questions = questions
        self._sudo_password = Password(SUDO_VARIABLE, "Password for sudo on the nodes", questions, sudo_password)
        self._pools: dict[str, ShellPool] = {}
        self.own_connectors: dict[str, Connector] = {}
        """By node, for those that are not reached like the rest."""
        self.switches: ShowRunner | None = None
        self._ticker: asyncio.TimerHandle | None = None
        self._ticked_at = 0.0
        self._pause: str | None = None
        """In words, one of this process that no request has been told of."""

    async def run(
        self, node: str, requests: Sequence[Request], *, together: bool = False, on_line: OnLine = None
    ) -> list[Output]:
        if shows := [request for request in requests if isinstance(request, Show)]:
            assert self.switches, "only switches with an `os` are read"
            return await self.switches.show(node, shows)
        with self._pool(node) as pool:
            async with pool.runs:
                if together:
                    parts = [_SubBatch(pool, requests, places, on_line) for places in _by_privilege(pool, requests)]
                    async with _started(parts):
                        await gather_or_cancel(part.complete() for part in parts)
                    return _in_order(parts)
                outputs: list[Output] = []
                while len(outputs) < len(requests):
                    places = range(len(outputs), len(requests))
                    _, alike = next(groupby(places, lambda place: _needs_sudo(pool, requests[place])))
                    part = _SubBatch(pool, requests, list(alike), on_line, in_turn=True)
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
                _SubBatch(pool, commands, places, ports=[servers[place].port for place in places])
                for places in _by_privilege(pool, commands)
            ]
            async with _started(parts):
                await gather_or_cancel(part.await_listeners() for part in parts)
                listening = {port for part in parts for port in part.answer.listening}
                yield _ShellServing(parts, [server.port in listening for server in servers], partial(self._pool, node))

    async def close(self) -> None:
        self.questions.close()
        if self._ticker:
            self._ticker.cancel()
        try:
            await asyncio.gather(*(pool.close() for pool in self._pools.values()))
        finally:
            held = (self._connector, self.switches, *self.own_connectors.values())
            await asyncio.gather(*(each.close() for each in held if each))

    @contextmanager
    def _pool(self, node: str) -> Iterator[ShellPool]:
        if node not in self._pools:
            connector = self.own_connectors.get(node, self._connector)
            self._pools[node] = ShellPool(node, connector, self._search, self._sudo_password)
        pool = self._pools[node]
        if pool.failure:
            raise pool.failure
        if not self._ticker or _too_late(self._ticked_at):
            self._tick()
        try:
            # Whoever asks may be timing something.
            if self._pause and pool.boot is not None:
                raise CutOff(node, self._pause)
            yield pool
        except NodeUnavailable as failure:
            # The body of `serve` may fail over another node.
            if failure.node != node:
                raise
            if pool.failure or pool.boot is None or failure.cause != "node-unreachable":
                pool.failure = failure
                raise
            summary, self._pause = self._pause or failure.summary, None
            raise CutOff(node, summary) from None

    def _tick(self) -> None:
        if self._ticker:
            self._ticker.cancel()
            if _too_late(self._ticked_at):
                self._pause = f"railcheck itself stood still for about {time.monotonic() - self._ticked_at:.0f} s."
        self._ticked_at = time.monotonic()
        self._ticker = asyncio.get_running_loop().call_later(HEARTBEAT_S, self._tick)


class _SubBatch:
    """The requests of a batch that go to one shell: those that need root, or those that do not."""

    def __init__(
        self,
        pool: ShellPool,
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
        self._script = supervisor.batch_script(
            self._requests, together=self._together, live=bool(on_line), ports=ports, watched=in_turn
        )
        self._session: Shell | None = None
        self._refusal: str | None = None
        self._overran = False
        self._waited_s = 0.0
        # The first survey comes with the batch, and tells the sockets of others from ours.
        self._surveys_asked = 1 if ports else 0
        self.answer = BatchOutput(self._requests, together=self._together, on_line=on_line)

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

    async def _await_progress(self, session: Shell) -> None:
        answer, begun, since = self.answer, self.answer.begun, time.monotonic()
        running = self._requests if self._together else [self._requests[begun - 1]]
        timeout_s = max(map(supervisor.deadline_s, running))
        timeout_s += 0 if self._in_turn and supervisor.is_quick(running[0]) else BACKSTOP_S
        progress = await session.wait(lambda: answer.complete or answer.begun > begun, timeout_s)
        self._overran = not (progress or session.ended)
        self._waited_s = time.monotonic() - since

    async def await_listeners(self) -> None:
        session, answer = self._session, self.answer
        start_s = max(request.start_s for request in self._requests if isinstance(request, Command))
        give_up_at = time.monotonic() + start_s + LISTEN_TIMEOUT_S

        def settled() -> bool:
            return all(port in answer.listening or answer.ended(i) for i, port in enumerate(self._ports))

        pause_s = 0.01
        while session and not session.ended and not settled() and time.monotonic() < give_up_at:
            if answer.surveys == self._surveys_asked:
                self._survey(session)
            pause_s = min(pause_s * 1.5, 0.25)
            await session.wait(settled, pause_s)

    def _survey(self, session: Shell) -> None:
        session.send(supervisor.listeners_script(self._ports))
        self._surveys_asked += 1

    async def finish(self, grace_s: float) -> None:
        session, answer = self._session, self.answer
        if session and not await session.wait(lambda: answer.complete, grace_s):
            # An outage is as silent as a server that waits, and goes unnoticed once we have hung up.
            self._survey(session)
            await session.wait(lambda: answer.complete or answer.surveys == self._surveys_asked, BACKSTOP_S)
        if session := self.release():
            await session.stop()

    def release(self) -> Shell | None:
        """Gives the shell if it has been told to stop. No cancellation can come before that."""
        session, self._session = self._session, None
        if session is None:
            return None
        # After a stop the shell may be on its way out, or an unkillable tool may still hold its output.
        quiet = self.answer.complete and self.answer.surveys == self._surveys_asked and self.answer.undisturbed
        if quiet and session.usable:
            self._pool.release(session, root=self._root)
            return None
        session.hang_up()
        return session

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


@dataclass(frozen=True)
class _ShellServing:
    parts: Sequence[_SubBatch]
    listening: Sequence[bool]
    pool: Callable[[], AbstractContextManager[ShellPool]]

    async def finish(self, grace_s: float) -> list[Output]:
        with self.pool():
            await gather_or_cancel(part.finish(grace_s) for part in self.parts)
        return _in_order(self.parts)


@asynccontextmanager
async def _started(parts: Sequence[_SubBatch]) -> AsyncIterator[None]:
    """No part starts before all can, since sudo may have to wait for its password."""
    try:
        for part in parts:
            await part.prepare()
        for part in parts:
            part.launch()
        yield
    finally:
        for session in [session for part in parts if (session := part.release())]:
            await session.stop()


async def gather_or_cancel(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like a task group, but a failure is raised as itself."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _needs_sudo(pool: ShellPool, request: Request) -> bool:
    return needs_root(request) and not pool.user_is_root


def _by_privilege(pool: ShellPool, requests: Sequence[Request]) -> list[list[int]]:
    """Root comes first, so that no other shell stands idle while a password is typed."""
    groups = [[i for i, request in enumerate(requests) if _needs_sudo(pool, request) == root] for root in (True, False)]
    return [places for places in groups if places]


def _in_order(parts: Sequence[_SubBatch]) -> list[Output]:
    outputs = {place: output for part in parts for place, output in part.outputs().items()}
    return [outputs[place] for place in sorted(outputs)]
