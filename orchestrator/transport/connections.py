"""Keeps the connections to nodes and jump hosts, whichever library makes them."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Generic

import asyncssh

from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import THIS_MACHINE
from orchestrator.transport import local
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.login import C, Library, LoginFailed, Logins, why
from orchestrator.transport.passwords import Questions
from orchestrator.transport.route import Hop, Routes
from orchestrator.transport.session import Channel, Receiver

_OPEN_TIMEOUT_S = 60.0
_LOGOUT_TIMEOUT_S = 2.0


class Connections(Generic[C]):
    def __init__(
        self, library: Library[C], routes: Routes, fabric: Fabric, questions: Questions, accept_new_host_keys: bool
    ) -> None:
        login = fabric.slurm and fabric.slurm.login
        self._hosts = {node.name: node for node in (*([login] if login else []), *fabric.nodes)}
        self._here = login.name if login and self._hosts[login.name] is login and login.host == THIS_MACHINE else None
        self._library = library
        self._routes = routes
        self._logins = Logins(library, routes, fabric.ssh, questions, accept_new_host_keys=accept_new_host_keys)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._nodes: dict[str, list[asyncio.Task[C]]] = defaultdict(list)
        self._lost: dict[str, NodeUnavailable] = {}
        self._jumps: dict[Hop, asyncio.Task[C]] = {}

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        """sshd allows a connection only so many sessions, so one more is made when all are full."""
        if node == self._here:
            return await local.start(command, receiver)
        async with self._turns[node]:
            if node in self._lost:  # Whoever waited for this turn must not wait for a timeout too.
                raise self._lost[node]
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
        connections = [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
        for connection in connections:
            connection.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOGOUT_TIMEOUT_S):
                await asyncio.gather(*(connection.wait_closed() for connection in connections))
        await self._logins.close()

    async def _start(self, node: str, connection: C, command: str, receiver: Receiver) -> Channel:
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_S):
                return await self._library.start(node, connection, command, receiver)
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.ChannelOpenError) and not connection.is_closed():
                raise
            self._lost[node] = lost(node, error)
            raise self._lost[node] from None

    async def _log_in(self, node: str) -> C:
        try:
            return await self._connect(self._routes.to(self._hosts[node]))
        except LoginFailed as failure:
            raise NodeUnavailable(node, failure.cause, failure.summary, failure.remedy) from None
        except (ValueError, OSError) as error:
            raise NodeUnavailable(
                node,
                "node-unreachable",
                f"The SSH settings for {node} cannot be used: {error}.",
                "Correct your ssh config, or name another as ssh.config in the inventory.",
            ) from None

    async def _connect(self, hop: Hop) -> C:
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


def lost(node: str, error: Exception | None) -> NodeUnavailable:
    reason = why(error) if error else ""
    return NodeUnavailable(
        node,
        "node-unreachable",
        f"The connection to {node} was lost" + (f": {reason}." if reason else "."),
        "Check that the node is still up and that its management network works, then run again.",
    )
