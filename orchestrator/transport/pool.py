"""The shells of one node: starts them, as the user or through sudo, and keeps a few for the next batch."""

import asyncio
from collections.abc import Sequence

from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.passwords import NoPassword, Password
from orchestrator.transport.session import Connector, NotStarted, PasswordRefused, Session

RUNS_AT_ONCE = 8
IDLE_S = 15.0
_IDLE_KEPT = 2
# As sudo and sudo-rs word it.
_WANTS_PASSWORD = ("password is required", "authentication is required")


class NoRoot(Exception):
    """sudo refused. The message says why."""


class Pool:
    def __init__(self, node: str, connector: Connector, search: Sequence[str], sudo_password: Password) -> None:
        self._node = node
        self._connector = connector
        self._search = search
        self._sudo_password = sudo_password
        self._sessions: list[Session] = []
        self._idle: dict[bool, dict[Session, asyncio.TimerHandle]] = {False: {}, True: {}}
        self._sudo_turn = asyncio.Lock()
        self._sudo_wants_password = False
        self._no_root: str | None = None
        self.runs = asyncio.Semaphore(RUNS_AT_ONCE)
        self.user_is_root = False
        self.failure: NodeUnavailable | None = None

    async def take(self, *, root: bool) -> Session:
        """Raises `NoRoot` or `NodeUnavailable`."""
        if self.failure:
            raise self.failure
        idle = self._idle[root and not self.user_is_root]
        while idle:
            session, expiry = idle.popitem()
            expiry.cancel()
            if session.usable:
                return session
            session.hang_up()
        if not root:
            return await self._start(root=False)
        async with self._sudo_turn:
            if self._no_root is None:
                try:
                    return await self._start_as_root()
                except (NoRoot, NoPassword) as refusal:
                    self._no_root = str(refusal)
            raise NoRoot(self._no_root)

    def give_back(self, session: Session, *, root: bool) -> None:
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
    def _expire(session: Session, idle: dict[Session, asyncio.TimerHandle]) -> None:
        del idle[session]
        session.hang_up()

    async def _start_as_root(self) -> Session:
        if not self._sudo_wants_password:
            try:
                return await self._start(root=True)
            except NoRoot as refusal:
                if not any(words in str(refusal) for words in _WANTS_PASSWORD):
                    raise
                self._sudo_wants_password = True
        async with self._sudo_password.attempt() as password:
            session = await self._start(root=True, password=password)
            self._sudo_password.accepted()
            return session

    async def _start(self, *, root: bool, password: str | None = None) -> Session:
        session = Session()
        self._sessions = [*(other for other in self._sessions if not other.ended), session]
        try:
            await session.start(self._connector, self._node, self._search, root=root, password=password)
        except NotStarted as error:
            reason = str(error)
            # With passwd_tries=1, sudo gives up instead of asking again.
            if isinstance(error, PasswordRefused) or "incorrect password" in reason:
                self._sudo_password.refused(self._node)
            if root and session.reached_sudo:
                raise NoRoot(reason) from None
            raise NodeUnavailable(
                self._node,
                "login-refused",
                f"{self._node} accepted the login but did not start a shell: {reason}",
                "Check that the account may run commands over ssh, that its start-up files do not wait for input,"
                " and that the node has /bin/sh, awk, grep, setsid and GNU coreutils.",
            ) from None
        self.user_is_root = session.logged_in_as_root
        return session
