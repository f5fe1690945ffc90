"""What every way of logging in shares: trust in host keys, questions, retries, and the connections that result."""

import asyncio
import os
import random
import re
import shlex
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from orchestrator.spec.fabric import Fabric, SwitchLogin
from orchestrator.transport.base import AccessCause, NodeUnavailable
from orchestrator.transport.passwords import SSH_VARIABLE, SWITCH_VARIABLE, NoPassword, Password, PromptQueue
from orchestrator.transport.shell import START_TIMEOUT_S, Channel, Connector, Receiver
from orchestrator.transport.ssh_config import Hop, SshConfig, Target

USE_OPENSSH = "Set `ssh: {transport: openssh}` in the inventory (for `init`, --ssh-transport openssh)."
KEEPALIVE_S = 2
KEEPALIVES_MISSED = 4
ANSWER_S = 30
"""For a server that has begun to answer, and may be waiting for a directory or a telephone."""
_PENDING_PER_SERVER = 8
"""By default, sshd starts to drop logins once ten are pending."""
_PENDING_IN_ALL = 64
# Not "One-time password", which must be asked for each login.
_PASSWORD_PROMPT = re.compile(r"(?i)(^|'s |\) |ldap )password( for \S+)?:")
# As ssh, asyncssh and the system word them.
_REFUSED = re.compile(r"Permission denied (for|\()|Too many authentication failures")
_DROPPED = re.compile(r"(?i)connection (lost|reset|closed|abort)|broken pipe")


class Connection(Connector, Protocol):
    """A login to one server. It fails with `OSError`."""

    def is_closed(self) -> bool: ...


C = TypeVar("C", bound=Connection)
_Key = tuple[str, str]
"""A name in known_hosts, and a fingerprint."""


class Attempt:
    """One try at logging in to one server."""

    def __init__(self, hop: Hop, password: Password, questions: PromptQueue, admits: Callable[[_Key], bool]) -> None:
        self.hop, self.password, self._questions, self._admits = hop, password, questions, admits
        self.cleanup = AsyncExitStack()
        self.clock = asyncio.timeout(hop.timeout_s)
        self.problems: list[str] = []
        self.unknown_key: _Key | None = None
        self.sent_password = self.sent_secret = self.sent_key = self.waited = False

    def admits(self, key: _Key) -> bool:
        """Whether to trust a server that has no key on record."""
        self.unknown_key = None if self._admits(key) else key
        return not self.unknown_key

    async def answer(self, prompt: str, instructions: str = "", *, shared: bool = True) -> str | None:
        """The password is asked once for all nodes, and anything else for each login."""
        text = None
        with self._clock_stopped():
            if not (shared and _PASSWORD_PROMPT.search(prompt)):
                words = "".join(c if c.isprintable() else " " for c in f"{instructions} {prompt}").strip(" :")
                if not (text := await self._questions.secret(f"{self.hop} asks: {words}") or None):
                    self.problems.append(f"nobody answered `{words}`")
            elif not self.sent_password:
                try:
                    text = await self.cleanup.enter_async_context(self.password.attempt())
                    self.sent_password = True
                except NoPassword as reason:
                    self.problems.append(str(reason))
        self.sent_secret |= bool(text)
        return text

    async def passphrase(self, file: object, given: str | None = None) -> str:
        with self._clock_stopped():
            text = given or await self._questions.secret_once(f"Passphrase for {file}")
        reason = "the passphrase was wrong, or the key is not accepted" if text else "add it to your agent with ssh-add"
        self.problems.append(f"{file} is encrypted ({reason})")
        return text

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """The time that a person takes, or another node's trial of the password, is not this server's."""
        began = time.monotonic()
        self.allow(None)
        yield
        self.waited |= time.monotonic() - began > 10
        self.allow(max(self.hop.timeout_s, ANSWER_S))

    def allow(self, seconds: float | None) -> None:
        # A clock that has run out, or whose login is over, cannot be set.
        with suppress(RuntimeError):
            self.clock.reschedule(seconds and asyncio.get_running_loop().time() + seconds)


Dial = Callable[[Attempt, C | None], Awaitable[C]]
"""Logs in to one server, through the connection to its jump host if it has one."""


class WentSilent(OSError):
    """A connection that has no keepalive turned out to be dead. A login of our own can take its place."""


class Logins(Generic[C]):
    """A `Connector`. It remembers a refused key or login, and dials again after any other failure."""

    def __init__(
        self,
        dial: Dial[C],
        config: SshConfig,
        to: Fabric | SwitchLogin,
        questions: PromptQueue,
        accept_new_host_keys: bool,
    ) -> None:
        self._host, self._switches = to.host, isinstance(to, SwitchLogin)
        self._dial, self._config, self._questions, self._accept_new = dial, config, questions, accept_new_host_keys
        self._logins: dict[Hop | tuple[str, int], asyncio.Task[C]] = {}
        self._sessions: Counter[C] = Counter()
        self._passwords: dict[str, Password] = {}
        self._confirmed: set[_Key] = set()
        self._confirming = asyncio.Lock()
        self._pending = asyncio.Semaphore(_PENDING_IN_ALL)
        self._pending_at: dict[object, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_PENDING_PER_SERVER))

    async def open(self, node: str, command: str, receiver: Receiver, full: int = 0) -> Channel:
        """sshd allows a connection only so many sessions, so one more is made when all are full."""
        host = self._host(node)
        try:
            connection = await self._shared((node, full), (host.host, host.user, host.ssh_port))
        except NodeUnavailable as failure:
            raise NodeUnavailable(node, failure.cause, failure.summary, failure.remedy) from None
        self._sessions[connection] += 1
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                return await connection.open(node, command, receiver)
        except WentSilent:
            return await self.open(node, command, receiver, full)
        except OSError as error:
            if isinstance(error, TimeoutError) or connection.is_closed():
                await connection.close()
                raise connection_lost(node, error) from None
            self._sessions[connection] -= 1
            if not self._sessions[connection]:
                summary = f"{node} accepted the login but refused to run a command: {error}."
                remedy = "Check MaxSessions in its sshd_config, and that the account may run commands."
                raise NodeUnavailable(node, "login-refused", summary, remedy) from None
        return await self.open(node, command, receiver, full + 1)

    async def close(self) -> None:
        for login in self._logins.values():
            login.cancel()
        outcomes = await asyncio.gather(*self._logins.values(), return_exceptions=True)
        connections = {*self._sessions, *(each for each in outcomes if not isinstance(each, BaseException))}
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*(connection.close() for connection in connections))

    async def _shared(self, key: Hop | tuple[str, int], to: Hop | Target) -> C:
        login = self._logins.get(key)
        if login is None or (login.done() and _is_gone(login)):
            login = self._logins[key] = asyncio.create_task(self._log_in(to))
        return await asyncio.shield(login)

    async def _log_in(self, to: Hop | Target) -> C:
        try:
            hop = to if isinstance(to, Hop) else await asyncio.to_thread(self._config.resolve, to)
        except (ValueError, OSError, subprocess.TimeoutExpired) as reason:
            remedy = "Correct your ssh config, or name another as ssh.config in the inventory."
            raise failed("node-unreachable", f"The SSH settings cannot be used: {reason}.", remedy) from None
        try:
            tunnel = await self._shared(hop.via, hop.via) if hop.via else None
        except NodeUnavailable as failure:
            summary = f"{hop.target[0]} lies behind the jump host {hop.via and hop.via.target[0]}. {failure.summary}"
            raise failed(failure.cause, summary, failure.remedy) from None
        # Proxy commands usually all lead through one server, which only they know.
        server = None if hop["proxycommand"] and not hop.via else (hop.via, hop["hostname"], hop["port"])
        pause_s, left_s = 0.2, float(hop.timeout_s)
        while True:
            async with self._pending_at[server]:
                await self._pending.acquire()
                began, attempt = time.monotonic(), self._attempt(hop)
                try:
                    return await self._try(attempt, tunnel)
                except OSError as caught:
                    error = caught
            if isinstance(error, WentSilent):
                return await self._log_in(hop)
            if attempt.unknown_key:
                await self._confirm(hop, attempt.unknown_key)
                continue
            left_s -= 0 if attempt.waited else time.monotonic() - began
            # A drop cannot have meant a refusal if nothing was offered, or if the server tired of waiting.
            harmless = not attempt.sent_secret and (attempt.waited or not attempt.sent_key)
            if not (left_s > 0 and harmless and _DROPPED.search(_reason(error))) or _REFUSED.search(str(error)):
                raise self._explain(attempt, error)
            await asyncio.sleep(slept_s := min(random.uniform(0.5, 1.5) * pause_s, left_s))
            pause_s, left_s = 2 * pause_s, left_s - slept_s

    def _attempt(self, hop: Hop) -> Attempt:
        question = f"SSH password for {hop}" if hop.is_jump else f"SSH password for {hop['user']} on the nodes"
        password = Password(SSH_VARIABLE, question, self._questions, self._config.secret(hop, "password"))
        if self._switches and not hop.is_jump:  # They are never sent the nodes' password.
            question = f"SSH password for {hop['user']} on the switches"
            password = Password(SWITCH_VARIABLE, question, self._questions)
        password = self._passwords.setdefault(question, password)
        any_new = self._accept_new or hop["stricthostkeychecking"] in ("", "accept-new")
        return Attempt(hop, password, self._questions, lambda key: any_new or key in self._confirmed)

    async def _try(self, attempt: Attempt, tunnel: C | None) -> C:
        async with attempt.cleanup, attempt.clock:
            # After a second it makes room for the next, so that many dead nodes cost one timeout between them.
            turn = attempt.cleanup.enter_context(ExitStack())
            turn.callback(self._pending.release)
            asyncio.get_running_loop().call_later(1, turn.close)
            try:
                connection = await self._dial(attempt, tunnel)
            except OSError as error:
                if attempt.sent_password and _REFUSED.search(str(error)):
                    attempt.password.refused(attempt.hop.target[0])
                    attempt.problems.insert(0, "the password was refused")
                raise
            if attempt.sent_password:
                attempt.password.accepted()
            return connection

    async def _confirm(self, hop: Hop, key: _Key) -> None:
        name, fingerprint = key
        host = f"{hop.target[0]} at {name}" if name == hop.key_name != hop.target[0] else name
        async with self._confirming:
            question = f"{host} is new, and its host key is {fingerprint}. Trust it?"
            if key not in self._confirmed and not await self._questions.confirm(question):
                remedy = "Compare it with the host's own, then confirm it on a terminal or use --accept-new-host-keys."
                summary = f"The host key of {name} is not known: {fingerprint}."
                raise failed("host-key-unknown", summary, remedy + (self._or_openssh(hop) * bool(hop["controlpath"])))
            self._confirmed.add(key)

    def _explain(self, attempt: Attempt, error: OSError) -> NodeUnavailable:
        hop, reason = attempt.hop, _reason(error) or f"no answer within {attempt.hop.timeout_s} s"
        if _REFUSED.search(reason):
            problems = attempt.problems + ["too many keys were offered"] * ("Too many" in reason)
            return failed(
                "login-refused",
                f"{hop} refused the login: {'; '.join(dict.fromkeys(problems)) or 'it accepts none of your keys'}.",
                "Check the user name, then install your key with ssh-copy-id, name the right one as"
                f" {'switches.' * self._switches}ssh.key in the inventory, or give the password in"
                f" {attempt.password.variable}.{self._or_openssh(hop)}",
            )
        check = "its sshd's MaxStartups is not dropping logins" if _DROPPED.search(reason) else "the host is up"
        remedy = f"Check that {check}, and that its name and port are right.{self._or_openssh(hop)}"
        return failed("node-unreachable", f"Could not connect to {hop}: {reason}.", remedy)

    def _or_openssh(self, hop: Hop) -> str:
        advice = f" If `ssh {hop.target[0]}` logs in, it uses what only ssh can, such as a ControlMaster. {USE_OPENSSH}"
        return "" if self._config.ssh.transport == "openssh" else advice


def _is_gone(login: asyncio.Task[C]) -> bool:
    error = login.exception()
    return error.cause == "node-unreachable" if isinstance(error, NodeUnavailable) else login.result().is_closed()


def _reason(error: BaseException) -> str:
    """asyncio words every failure to connect alike, whatever the system said."""
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno and error.errno > 0 else str(error)


def failed(cause: AccessCause, summary: str, remedy: str) -> NodeUnavailable:
    """`Logins` names the node, since a jump host's failure is that of many."""
    return NodeUnavailable("", cause, summary, remedy)


def host_key_changed(hop: Hop, fingerprint: str, file: object) -> NodeUnavailable:
    removal = shlex.join(["ssh-keygen", "-f", str(file), "-R", hop.key_name])
    remedy = f"If the host was reinstalled, remove the old key with: {removal}. If not, another machine is answering."
    return failed("host-key-changed", f"The host key of {hop.key_name} has changed to {fingerprint}.", remedy)


def host_key_revoked(hop: Hop) -> NodeUnavailable:
    return failed("host-key-changed", f"The host key of {hop.key_name} is revoked.", "Have the host given a new one.")


def connection_lost(node: str, error: BaseException | None) -> NodeUnavailable:
    reason = _reason(error) if error else ""
    summary = f"The connection to {node} was lost" + (f": {reason}." if reason else ".")
    remedy = "Check that it is still up and that its management network works, then run again."
    return NodeUnavailable(node, "node-unreachable", summary, remedy)
