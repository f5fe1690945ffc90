"""The asyncssh transport."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import asyncssh
from asyncssh import SSHClientChannel, SSHClientConnection

from orchestrator.spec.fabric import Fabric
from orchestrator.transport.answer import STDERR, STDOUT
from orchestrator.transport.base import NodeUnavailable, Prompter
from orchestrator.transport.login import LoginFailed, Logins, why
from orchestrator.transport.passwords import Questions
from orchestrator.transport.route import Hop, Routes
from orchestrator.transport.session import Channel, Receiver
from orchestrator.transport.shell import ShellTransport

_OPEN_TIMEOUT_S = 60.0
_LOGOUT_TIMEOUT_S = 2.0


class SshTransport(ShellTransport):
    """Without a prompter it never asks: an unknown host key or a missing password is then a failure."""

    def __init__(self, fabric: Fabric, *, accept_new_host_keys: bool = False, prompter: Prompter | None = None) -> None:
        questions = Questions(prompter)
        super().__init__(_Connector(fabric, questions, accept_new_host_keys), fabric.tools.search, questions)


class _Channel(asyncssh.SSHClientSession[bytes]):
    _channel: SSHClientChannel[bytes]

    def __init__(self, node: str, receiver: Receiver, connection_closed: Callable[[], bool]) -> None:
        self._node = node
        self._receiver = receiver
        self._connection_closed = connection_closed
        self._started = False

    def connection_made(self, chan: SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def session_started(self) -> None:
        self._started = True

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._receiver.received(STDOUT if datatype is None else STDERR, data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._started:
            self._receiver.closed(_lost(self._node, exc) if exc or self._connection_closed() else None)

    def write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)

    def write_eof(self) -> None:
        self._channel.write_eof()

    def close(self) -> None:
        self._channel.close()


class _Connector:
    def __init__(self, fabric: Fabric, questions: Questions, accept_new_host_keys: bool) -> None:
        self._fabric = fabric
        self._routes = Routes(fabric.ssh)
        self._logins = Logins(self._routes, fabric.ssh, questions, accept_new_host_keys=accept_new_host_keys)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._nodes: dict[str, list[asyncio.Task[SSHClientConnection]]] = defaultdict(list)
        self._jumps: dict[Hop, asyncio.Task[SSHClientConnection]] = {}

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        """sshd allows a connection only so many sessions, so one more is made when all are full."""
        async with self._turns[node]:
            for login in self._nodes[node]:
                with suppress(asyncssh.ChannelOpenError):
                    return await self._start(node, await asyncio.shield(login), command, receiver)
            login = asyncio.create_task(self._log_in(node))
            self._nodes[node].append(login)
            try:
                return await self._start(node, await asyncio.shield(login), command, receiver)
            except asyncssh.ChannelOpenError as error:
                raise NodeUnavailable(
                    node,
                    "login-refused",
                    f"{node} accepted the login but refused to run a command: {error.reason}.",
                    "Check MaxSessions in its sshd_config, and that the account may run commands.",
                ) from None

    async def close(self) -> None:
        logins = [*(login for logins in self._nodes.values() for login in logins), *reversed(self._jumps.values())]
        for login in logins:
            login.cancel()
        outcomes = await asyncio.gather(*logins, return_exceptions=True)
        connections = [outcome for outcome in outcomes if isinstance(outcome, SSHClientConnection)]
        for connection in connections:
            connection.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOGOUT_TIMEOUT_S):
                await asyncio.gather(*(connection.wait_closed() for connection in connections))
        await self._logins.close()

    async def _start(self, node: str, connection: SSHClientConnection, command: str, receiver: Receiver) -> Channel:
        channel = _Channel(node, receiver, connection.is_closed)
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_S):
                await connection.create_session(
                    lambda: channel, command, request_pty=False, x11_forwarding=False, send_env=[], encoding=None
                )
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.ChannelOpenError) and not connection.is_closed():
                raise
            raise _lost(node, error) from None
        return channel

    async def _log_in(self, node: str) -> SSHClientConnection:
        try:
            return await self._connect(self._routes.to(self._fabric.node(node)))
        except LoginFailed as failure:
            raise NodeUnavailable(node, failure.cause, failure.summary, failure.remedy) from None
        except (ValueError, OSError) as error:
            raise NodeUnavailable(
                node,
                "node-unreachable",
                f"The SSH settings for {node} cannot be used: {error}.",
                "Correct your ssh config, or name another as ssh.config in the inventory.",
            ) from None

    async def _connect(self, hop: Hop) -> SSHClientConnection:
        if hop.via is None:
            return await self._logins.connect(hop, None)
        if hop.via not in self._jumps:
            self._jumps[hop.via] = asyncio.create_task(self._connect(hop.via))
        try:
            tunnel = await asyncio.shield(self._jumps[hop.via])
        except LoginFailed as failure:
            summary = f"{hop.alias} lies behind the jump host {hop.via.alias}. {failure.summary}"
            raise LoginFailed(failure.cause, summary, failure.remedy) from None
        return await self._logins.connect(hop, tunnel)


def _lost(node: str, error: Exception | None) -> NodeUnavailable:
    reason = why(error) if error else ""
    return NodeUnavailable(
        node,
        "node-unreachable",
        f"The connection to {node} was lost" + (f": {reason}." if reason else "."),
        "Check that the node is still up and that its management network works, then run again.",
    )
