"""A paramiko channel that reports to the event loop and never blocks it."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import paramiko

from orchestrator.transport.answer import STDERR, STDOUT, Stream
from orchestrator.transport.connections import lost
from orchestrator.transport.session import Receiver
from orchestrator.transport.via_fabric.link import FAILURES, Link
from orchestrator.transport.via_fabric.threads import spawn, tell

_CHUNK_BYTES = 65536
_SETTLE_S = 0.25


class ThreadedChannel:
    def __init__(self, node: str, link: Link, channel: paramiko.Channel, receiver: Receiver) -> None:
        self._node = node
        self._link = link
        self._channel = channel
        self._receiver = receiver
        self._loop = asyncio.get_running_loop()
        self._outbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._stderr_read = threading.Event()
        for work in (self._write, self._read_stderr, self._read_to_the_end):
            spawn(work)

    def write(self, data: bytes) -> None:
        self._outbox.put(partial(self._channel.sendall, data))

    def write_eof(self) -> None:
        self._outbox.put(self._channel.shutdown_write)

    def close(self) -> None:
        self._outbox.put(None)

    def _write(self) -> None:
        # The reader is the one to report a failure.
        with suppress(*FAILURES):
            for send in iter(self._outbox.get, None):
                send()
            self._channel.close()

    def _read_stderr(self) -> None:
        self._read(STDERR, self._channel.recv_stderr)
        self._stderr_read.set()

    def _read_to_the_end(self) -> None:
        self._read(STDOUT, self._channel.recv)
        self._stderr_read.wait()
        if self._channel.recv_exit_status() < 0:
            # paramiko closes a dead connection's channels a moment before it calls the connection dead.
            self._link.transport.join(_SETTLE_S)
        failure = lost(self._node, self._link.failure) if self._link.is_closed() else None
        tell(self._loop, self._receiver.closed, failure)

    def _read(self, stream: Stream, receive: Callable[[int], bytes]) -> None:
        with suppress(*FAILURES):
            while data := receive(_CHUNK_BYTES):
                taken = threading.Event()
                tell(self._loop, self._receiver.received, stream, data)
                tell(self._loop, taken.set)
                # A flood must wait on the node, not in the loop's queue.
                while not (taken.wait(1) or self._loop.is_closed()):
                    continue
