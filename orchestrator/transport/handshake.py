"""Answers a server during one attempt to log in, and remembers how far that got."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, nullcontext

import asyncssh
from asyncssh import SSHKey, SSHKeyPair

from orchestrator.transport.host_keys import Trust
from orchestrator.transport.identities import Identities
from orchestrator.transport.passwords import NoPassword, Password, Questions
from orchestrator.transport.route import Hop

# Not "One-time password", which must be asked for each login.
_PASSWORD_PROMPT = re.compile(r"(^|'s |\) |ldap )password( for \S+)?:", re.IGNORECASE)
_LONG_WAIT_S = 10


class Handshake(asyncssh.SSHClient):
    def __init__(
        self, hop: Hop, trust: Trust, identities: Identities, password: Password, questions: Questions, accept_new: bool
    ) -> None:
        self.hop = hop
        self.trust = trust
        self.problems: list[str] = []
        self.strange_key: SSHKey | None = None
        self.sent_password = False
        self.waited_s = 0.0
        self.cleanup = AsyncExitStack()
        self.clock: asyncio.Timeout | None = None
        self._offers = identities.offers(hop, self.problems)
        self._password = password
        self._questions = questions
        self._accept_new = accept_new
        self._challenged = False
        self._offered = False
        self._sent_secret = False

    @property
    def repeatable(self) -> bool:
        """A dropped connection cannot have meant a refusal: nothing was offered, or the server tired of waiting."""
        return not self._sent_secret and (not self._offered or self.waited_s > _LONG_WAIT_S)

    def validate_host_public_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        if key in (self.trust.keys or self.trust.portless_keys):
            return True
        self.strange_key = key
        return self._accept_new and not self.trust.keys

    def validate_host_ca_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        return key in self.trust.authorities

    async def public_key_auth_requested(self) -> Sequence[SSHKeyPair] | None:
        # With nobody to ask, a long wait here is an agent that hangs.
        with self._off_the_clock() if self._questions.possible else nullcontext():
            async for pairs in self._offers:
                if pairs:
                    self._offered = True
                    return pairs
        return None

    async def password_auth_requested(self) -> str | None:
        if self.sent_password:
            return None
        try:
            with self._off_the_clock():
                text = await self.cleanup.enter_async_context(self._password.attempt())
        except NoPassword as reason:
            self.problems.append(str(reason))
            return None
        self.sent_password = self._sent_secret = True
        return text

    def kbdint_auth_requested(self) -> str | None:
        again, self._challenged = self._challenged, True
        return None if again or not self._password.obtainable else ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = []
        for prompt, _ in prompts:
            if _PASSWORD_PROMPT.search(prompt):
                answer = await self.password_auth_requested()
            else:
                words = "".join(c if c.isprintable() else " " for c in f"{instructions} {prompt}").strip(" :")
                with self._off_the_clock():
                    answer = await self._questions.secret(f"{self.hop} asks: {words}")
            if not answer:
                return None
            self._sent_secret = True
            answers.append(answer)
        return answers

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """The time that a person takes, or another node's trial of the password, is not this server's."""
        now = asyncio.get_running_loop().time
        since, due = now(), self.clock.when() if self.clock else None
        self._set_clock(None)
        try:
            yield
        finally:
            self.waited_s += now() - since
            self._set_clock(due and due + now() - since)

    def _set_clock(self, due: float | None) -> None:
        if self.clock and not self.clock.expired():
            self.clock.reschedule(due)
