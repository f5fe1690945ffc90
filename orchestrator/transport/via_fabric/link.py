"""One Fabric connection: its way to the server, its keepalive and its end."""

import asyncio
import logging
import re
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import asyncssh
import fabric
import paramiko

from orchestrator.transport.login import KEEPALIVE_S, KEEPALIVES_MISSED
from orchestrator.transport.route import Hop
from orchestrator.transport.via_fabric.threads import in_thread

T = TypeVar("T")

FAILURES = (paramiko.SSHException, EOFError, OSError)
_NEVER_S = 86400
"""In place of paramiko's own time limits: the login as a whole has one."""


class _Reasons(logging.Handler):
    """The server's reasons for hanging up or refusing a channel, which paramiko only logs."""

    hung_up: str | None = None
    refused = "no reason was given"

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.match(r"Disconnect \(code \d+\): (.*)", record.getMessage()):
            self.hung_up = match[1]
        elif match := re.match(r"Secsh channel \d+ open FAILED: (.*): ", record.getMessage()):
            self.refused = match[1]


class _Later:
    """As host-key policy and as way to authenticate, it leaves both to be done on the event loop, in that order."""

    def missing_host_key(self, client: object, hostname: str, key: object) -> None:
        """Unlike Fabric's default, this adds the key to nothing."""

    def authenticate(self, transport: object) -> None:
        """Unlike paramiko's default, this sends nothing."""


class Link:
    transport: paramiko.Transport

    def __init__(self) -> None:
        self.failure: Exception | None = None
        self._reasons = _Reasons()
        self._held = ExitStack()
        self._holding = threading.Lock()
        self._closing: asyncio.Future[None] | None = None
        self._abandoned = False
        self._keepalive: asyncio.Task[None] | None = None

    def socket_to(self, hop: Hop, timeout_s: float) -> socket.socket:
        # The login's own clock should be the one to run out.
        direct = socket.create_connection((hop.host, hop.port), timeout_s + 1)
        self._hold(direct.close)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return direct

    def socket_through(self, command: str | list[str]) -> socket.socket:
        """paramiko's own ProxyCommand spins for ever once its command has ended."""
        ours, theirs = socket.socketpair()
        self._hold(ours.close)
        with theirs:
            process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno())
        self._hold(process.wait)
        self._hold(process.terminate)
        return ours

    def channel_through(self, tunnel: "Link", hop: Hop) -> paramiko.Channel:
        channel = tunnel.open_channel("direct-tcpip", (hop.host, hop.port), ("", 0))
        self._hold(channel.close)
        return channel

    def greet(self, hop: Hop, way: object, host_key_algorithms: Sequence[str], options: Mapping[str, Any]) -> None:
        """Exchange keys, and go no further: the server is not yet known to be the right one."""

        def transport_factory(*args: Any, **kwargs: Any) -> paramiko.Transport:
            self.transport = transport = options.get("transport_factory", paramiko.Transport)(*args, **kwargs)
            self._hold(transport.close)
            transport.logger = logging.Logger("paramiko", logging.INFO)
            transport.logger.addHandler(self._reasons)
            transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = _NEVER_S
            security, usable = transport.get_security_options(), transport.preferred_keys
            security.key_types = [name for name in host_key_algorithms if name in usable]
            return transport

        ours = {"sock": way, "transport_factory": transport_factory, "auth_strategy": _Later()}
        # The route is settled, so the configuration must not be applied a second time.
        connection = fabric.Connection(
            hop.host, hop.user, hop.port, fabric.Config(lazy=True), connect_kwargs={**options, **ours}
        )
        connection.client.set_missing_host_key_policy(_Later())
        connection.open()

    def execute(self, command: str) -> paramiko.Channel:
        channel = self.open_channel("session")
        channel.exec_command(command)
        return channel

    def open_channel(self, kind: str, *addresses: tuple[str, int]) -> paramiko.Channel:
        try:
            return self.transport.open_channel(kind, *addresses)
        except FAILURES:
            if self.is_closed():
                raise
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, self._reasons.refused) from None

    async def do(self, work: Callable[..., T], *args: object) -> T:
        """Run a blocking call, and put its failure in the terms that both transports share."""
        try:
            return await in_thread(work, *args)
        except (paramiko.SSHException, EOFError) as error:
            if self._reasons.hung_up:
                raise asyncssh.DisconnectError(asyncssh.DISC_BY_APPLICATION, self._reasons.hung_up) from None
            # paramiko wraps what the socket said, or calls it a failure to authenticate.
            cut = (EOFError, OSError)
            if isinstance(error, (*cut, paramiko.AuthenticationException)) or isinstance(error.__context__, cut):
                raise asyncssh.ConnectionLost("Connection lost") from None
            raise asyncssh.ProtocolError(str(error).rstrip(".")) from None

    def keep_alive(self) -> None:
        """paramiko's own keepalive expects no answer, so it would never notice a black hole."""
        self._keepalive = asyncio.create_task(self._watch())

    def is_closed(self) -> bool:
        return self._abandoned or not self.transport.is_active()

    def close(self) -> None:
        if self._keepalive:
            self._keepalive.cancel()
        self._abandoned = True
        self._closing = self._closing or in_thread(self._release)

    async def wait_closed(self) -> None:
        if self._closing:
            await asyncio.shield(self._closing)

    async def _watch(self) -> None:
        while not self.is_closed():
            await asyncio.sleep(KEEPALIVE_S)
            answer = in_thread(self._ping)
            # Counted, not timed, so that a stall of this process is not blamed on the server.
            for _ in range(KEEPALIVES_MISSED):
                await asyncio.wait([answer], timeout=KEEPALIVE_S)
            if not answer.done():
                self.failure = TimeoutError("the server stopped answering")
                break
        self.close()

    def _ping(self) -> None:
        with suppress(*FAILURES):
            self.transport.global_request("keepalive@openssh.com")

    def _hold(self, release: Callable[[], object]) -> None:
        """An abandoned thread may get hold of something after the link was closed."""
        with self._holding:
            self._held.callback(release)
        if self._abandoned:
            self._release()
            raise ConnectionAbortedError

    def _release(self) -> None:
        with self._holding:
            held = self._held.pop_all()
        with suppress(*FAILURES):
            held.close()
