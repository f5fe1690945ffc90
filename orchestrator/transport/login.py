"""Logs in to one SSH server through either library, and explains a failure."""

import asyncio
import os
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Generic, Protocol, TypeVar

import asyncssh
from asyncssh import SSHKey

from orchestrator.spec.fabric import Ssh
from orchestrator.transport.base import AccessCause
from orchestrator.transport.handshake import Handshake
from orchestrator.transport.host_keys import HostKeys, Trust, describe
from orchestrator.transport.identities import Identities
from orchestrator.transport.passwords import SSH_VARIABLE, Password, Questions
from orchestrator.transport.route import Hop, Routes
from orchestrator.transport.session import Channel, Receiver

KEEPALIVE_S = 2
KEEPALIVES_MISSED = 4
_FIRST_PAUSE_S = 0.2
_PENDING_PER_SERVER = 8
"""By default, sshd starts to drop logins once ten are pending."""
_PENDING_IN_ALL = 64
_TURN_S = 1.0
"""A login that takes longer makes room for the next, so that many dead nodes cost one timeout between them."""


class LoginFailed(Exception):
    def __init__(self, cause: AccessCause, summary: str, remedy: str) -> None:
        super().__init__(summary)
        self.cause: AccessCause = cause
        self.summary = summary
        self.remedy = remedy


class Connection(Protocol):
    def is_closed(self) -> bool: ...

    def close(self) -> None: ...

    async def wait_closed(self) -> None: ...


C = TypeVar("C", bound=Connection)


class Library(Protocol[C]):
    """An SSH library. Whichever it is, it fails with `OSError` or with asyncssh's errors."""

    async def dial(self, client: Handshake, tunnel: C | None) -> C:
        """Make one attempt to log in. `client` judges the host key and supplies the credentials."""

    async def start(self, node: str, connection: C, command: str, receiver: Receiver) -> Channel: ...


class Logins(Generic[C]):
    def __init__(
        self, library: Library[C], routes: Routes, ssh: Ssh, questions: Questions, *, accept_new_host_keys: bool
    ) -> None:
        self._library = library
        self._routes = routes
        self._questions = questions
        self._accept_new = accept_new_host_keys
        self._host_keys = HostKeys(routes, ssh.known_hosts)
        self._identities = Identities(routes, ssh.key, questions)
        self._passwords: dict[str, Password] = {}
        self._enrolling = asyncio.Lock()
        self._pending = asyncio.Semaphore(_PENDING_IN_ALL)
        self._pending_at: dict[object, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_PENDING_PER_SERVER))

    async def connect(self, hop: Hop, tunnel: C | None) -> C:
        """A server that drops logins is tried again, ever less often, for the connect timeout. Raises `LoginFailed`."""
        # Proxy commands usually all lead through one server, which only they know.
        server = None if self._routes.proxy_command(hop) else (hop.via, hop.host, hop.port)
        pause_s, left_s = _FIRST_PAUSE_S, self._routes.timeout_s(hop)
        while True:
            async with self._pending_at[server], self._turn():
                began = time.monotonic()
                trust = self._host_keys.trust(hop)
                password = self._password(hop)
                client = Handshake(hop, trust, self._identities, password, self._questions, self._accept_new)
                try:
                    return await self._attempt(client, password, tunnel)
                except (asyncssh.Error, OSError) as caught:
                    error = caught
            if isinstance(error, asyncssh.HostKeyNotVerifiable):
                await self._enrol(client, error)
                continue
            # The wait for a turn, or for a person, is not this server's.
            left_s -= time.monotonic() - began - client.waited_s
            if not (left_s > 0 and _dropped(error) and client.repeatable):
                raise self._explain(client, error)
            await asyncio.sleep(slept_s := min(random.uniform(0.5, 1.5) * pause_s, left_s))
            pause_s, left_s = 2 * pause_s, left_s - slept_s

    async def close(self) -> None:
        await self._identities.close()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        await self._pending.acquire()
        with ExitStack() as turn:
            turn.callback(self._pending.release)
            overdue = asyncio.get_running_loop().call_later(_TURN_S, turn.close)
            turn.callback(overdue.cancel)
            yield

    async def _attempt(self, client: Handshake, password: Password, tunnel: C | None) -> C:
        hop = client.hop
        async with client.cleanup:
            try:
                async with asyncio.timeout(self._routes.timeout_s(hop)) as client.clock:
                    connection = await self._library.dial(client, tunnel)
            except asyncssh.Error as error:
                if client.sent_password and not _dropped(error):
                    password.refused(hop.alias)
                raise
            finally:
                client.clock = None
            if client.sent_password:
                password.accepted()
        if client.strange_key:
            try:
                self._record(hop, client.strange_key)
            except LoginFailed:
                connection.close()
                raise
        return connection

    async def _enrol(self, client: Handshake, error: asyncssh.HostKeyNotVerifiable) -> None:
        """Return only if the user vouches for a key that was unknown."""
        hop, key = client.hop, client.strange_key
        if key is None:
            raise LoginFailed(
                "host-key-changed",
                f"The host key of {client.trust.name} cannot be trusted: {error.reason}.",
                "Ask whoever runs the host for a valid key or certificate.",
            )
        async with self._enrolling:
            trust = self._host_keys.trust(hop)
            if key in trust.keys:
                return
            if trust.keys:
                raise _changed(trust, key)
            host = hop.alias if hop.alias == trust.name else f"{hop.alias} at {trust.name}"
            if not await self._questions.confirm(f"{host} is new, and its host key is {describe(key)}. Trust it?"):
                raise LoginFailed(
                    "host-key-unknown",
                    f"The host key of {trust.name} is not known: {describe(key)}.",
                    "Compare the fingerprint with the host's own, then confirm it on a terminal"
                    " or run with --accept-new-host-keys.",
                )
            self._record(hop, key)

    def _record(self, hop: Hop, key: SSHKey) -> None:
        # Another login may have recorded a key under this name meanwhile.
        trust = self._host_keys.trust(hop)
        if key in trust.keys:
            return
        if trust.keys:
            raise _changed(trust, key)
        try:
            self._host_keys.record(trust, key)
        except OSError as error:
            raise LoginFailed(
                "host-key-unknown",
                f"The host key of {trust.name} could not be saved: {error}.",
                "Make that file writable, or name another as ssh.known_hosts in the inventory.",
            ) from None

    def _explain(self, client: Handshake, error: Exception) -> LoginFailed:
        hop = client.hop
        crowded = "too many authentication failures" in str(error).lower()
        if isinstance(error, asyncssh.PermissionDenied) or crowded:
            problems = [*(["the password was refused"] if client.sent_password else []), *client.problems]
            if crowded:
                problems.append("too many keys were offered")
            return LoginFailed(
                "login-refused",
                f"{hop} refused the login: {'; '.join(dict.fromkeys(problems)) or 'it accepts none of your keys'}.",
                f"Check the user name, then install your key with ssh-copy-id, name the right one as ssh.key"
                f" in the inventory, or give the password in {SSH_VARIABLE}.",
            )
        reason = (
            f"no answer within {self._routes.timeout_s(hop):g} s" if isinstance(error, TimeoutError) else why(error)
        )
        check = "its sshd's MaxStartups is not dropping logins" if _dropped(error) else "the host is up"
        return LoginFailed(
            "node-unreachable",
            f"Could not connect to {hop}: {reason}.",
            f"Check that {check}, that its name and port are right, and that `ssh {hop.alias}` works from here.",
        )

    def _password(self, hop: Hop) -> Password:
        question = f"SSH password for {hop}" if hop.is_jump else f"SSH password for {hop.user} on the nodes"
        password = Password(SSH_VARIABLE, question, self._questions, self._routes.defaults(hop).password)
        return self._passwords.setdefault(question, password)


def why(error: BaseException) -> str:
    """asyncio words every failure to connect alike, whatever the system said."""
    if isinstance(error, ConnectionError | TimeoutError) or type(error) is OSError:
        return os.strerror(error.errno) if error.errno else str(error)
    return str(error)


def _dropped(error: Exception) -> bool:
    return isinstance(error, asyncssh.ConnectionLost | ConnectionResetError | ConnectionAbortedError | BrokenPipeError)


def _changed(trust: Trust, key: SSHKey) -> LoginFailed:
    return LoginFailed(
        "host-key-changed",
        f"The host key of {trust.name} has changed to {describe(key)}.",
        f"If the host was reinstalled, remove the old key with: {trust.removal}. If not, another machine is answering.",
    )
