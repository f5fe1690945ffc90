"""Shells through any program on the control host that runs a command on a node, such as ssh, kubectl or sh."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.shell import Channel, Receiver
from orchestrator.transport.supervisor import STDERR, STDOUT

_STDERR_KEPT_BYTES = 4000


class ProgramConnector(ABC):
    """One process for each shell."""

    def __init__(self) -> None:
        self._running: set[_Process] = set()

    @abstractmethod
    async def argv(self, node: str, command: str) -> Sequence[str]:
        """What runs this line of shell on the node, with no terminal. Raises `NodeUnavailable`."""

    @abstractmethod
    def failure(self, node: str, exit_status: int, stderr: str) -> NodeUnavailable | None:
        """How the program lost or never reached the node. None where it is the command that ended."""

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        argv, process = await self.argv(node, command), _Process(self, node, receiver)
        try:
            # In a session of its own, so that Ctrl-C leaves it to us to stop the node's tools in order.
            await asyncio.get_running_loop().subprocess_exec(lambda: process, *argv, start_new_session=True)
        except OSError as error:
            summary = f"{argv[0]} could not be started for {node}: {error.strerror}."
            raise NodeUnavailable(node, "node-unreachable", summary, f"Install {argv[0]} on this host.") from None
        self._running.add(process)
        process.ended.add_done_callback(lambda _: self._running.discard(process))
        return process

    async def close(self) -> None:
        for process in self._running:
            process.close()
        await asyncio.gather(*(asyncio.shield(process.ended) for process in self._running))


class _Process(asyncio.SubprocessProtocol):
    def __init__(self, connector: ProgramConnector, node: str, receiver: Receiver) -> None:
        self._connector, self._node, self._receiver = connector, node, receiver
        self._stderr = b""
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        stdin = transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        self._transport, self._stdin = transport, stdin

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT_BYTES:]
        self._receiver.received(STDERR if fd == 2 else STDOUT, data)

    def connection_lost(self, exc: Exception | None) -> None:
        status = self._transport.get_returncode() or 0
        self._receiver.closed(self._connector.failure(self._node, status, self._stderr.decode(errors="replace")))
        self.close()
        self.ended.set_result(None)

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def write_eof(self) -> None:
        self._stdin.close()

    def exit_status(self) -> int | None:
        return self._transport.get_returncode()

    def close(self) -> None:
        # A program that has become root cannot be signalled, and ends when its input does.
        with suppress(PermissionError):
            self._transport.close()
