"""One supervising shell on a node, over any kind of channel: its start, its heartbeat and its end."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from orchestrator.transport import script
from orchestrator.transport.answer import STDERR, STDOUT, Answer, Record, Splitter, Stream
from orchestrator.transport.base import NodeUnavailable

HEARTBEAT_S = 1.0
START_TIMEOUT_S = 60.0
"""For the login shell's start-up files and sudo, either of which may wait on a directory server."""
STOP_TIMEOUT_S = script.GRACE_S + 4.0
_NOISE_KEPT_BYTES = 2000


class Receiver(Protocol):
    """Told, on the event loop, what happens on a channel."""

    def received(self, stream: Stream, data: bytes) -> None: ...

    def closed(self, failure: NodeUnavailable | None) -> None:
        """The command's output has ended, or with a failure, the whole connection has."""


class Channel(Protocol):
    """The input of a command on a node. No method blocks, or fails on a channel that has closed."""

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None: ...

    def close(self) -> None: ...


class Connector(Protocol):
    """All that differs between SSH libraries."""

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        """Start a command with no terminal, however many others are running. Raises `NodeUnavailable`."""

    async def close(self) -> None: ...


class NotStarted(Exception):
    """The shell did not come up. The message is the node's own reason."""


class PasswordRefused(NotStarted):
    """sudo asked a second time."""


class Session:
    """Runs one batch at a time. It is kept between batches, since a login shell and sudo cost more than most tools."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._channel: Channel | None = None
        self._splitters = _splitters(self._id)
        self._records: list[Record] = []
        self._noise = {STDOUT: b"", STDERR: b""}
        self._answer: Answer | None = None
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._beat_at = 0.0
        self._late = False
        self._stopping = False
        self.ended = False

    @property
    def logged_in_as_root(self) -> bool:
        return ["user", "0"] in self._records

    @property
    def reached_sudo(self) -> bool:
        """The login shell did its part, and what came next never got as far as a shell."""
        return bool(self._records) and ["ready"] not in self._records

    @property
    def usable(self) -> bool:
        """After a late heartbeat the watchdog may have struck, though no news of it has come yet."""
        return not (self.ended or self._stopping or self._late or self._overdue())

    async def start(
        self, connector: Connector, node: str, search: Sequence[str], *, root: bool, password: str | None = None
    ) -> None:
        self._channel = await connector.open(node, script.LOGIN_COMMAND, self)
        try:
            self.send(script.opening(self._id, search, root=root, with_password=password is not None))
            await self._expect(lambda: ["ready"] in self._records or ["password"] in self._records)
            if ["ready"] not in self._records:
                self.send(f"{password}\n")
                await self._expect(lambda: ["ready"] in self._records or self._records.count(["password"]) > 1)
                if ["ready"] not in self._records:
                    raise PasswordRefused("sudo refused the password")
            mark = secrets.token_hex(16)
            self._splitters = _splitters(mark)
            self._beat_at = time.monotonic()
            self._beat(script.supervisor(self._id, mark))
            await self._expect(lambda: ["supervising"] in self._records)
        except BaseException:
            self.closed(None)
            raise

    def submit(self, batch: str, answer: Answer) -> None:
        self._answer = answer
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
        self._wake()

    def closed(self, failure: NodeUnavailable | None) -> None:
        if self.ended:
            return
        self.ended = True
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

    def _overdue(self) -> bool:
        return time.monotonic() - self._beat_at > script.SILENCE_S - HEARTBEAT_S

    def _beat(self, orders: str = "") -> None:
        if self.ended:
            return
        if self._heartbeat:
            self._heartbeat.cancel()
        self._late |= self._overdue()
        self._beat_at = time.monotonic()
        self.send(orders + script.HEARTBEAT)
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_S, self._beat)


def _splitters(mark: str) -> dict[Stream, Splitter]:
    return {STDOUT: Splitter(mark), STDERR: Splitter(mark)}
