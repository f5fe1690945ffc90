"""Questions for the user, and passwords that many nodes share."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from orchestrator.transport.base import Prompter

SSH_VARIABLE = "RAILCHECK_SSH_PASSWORD"
SUDO_VARIABLE = "RAILCHECK_SUDO_PASSWORD"
SWITCH_VARIABLE = "RAILCHECK_SWITCH_PASSWORD"


class PromptQueue:
    """Puts one question at a time to the prompter. Without one, every question is declined."""

    def __init__(self, prompter: Prompter | None) -> None:
        self._prompter = prompter
        self._lock = asyncio.Lock()
        self._asked: dict[str, asyncio.Task[str]] = {}

    @property
    def possible(self) -> bool:
        return self._prompter is not None

    async def confirm(self, question: str) -> bool:
        async with self._lock:
            return self._prompter is not None and await self._prompter.confirm(question)

    async def secret(self, question: str) -> str:
        async with self._lock:
            return await self._prompter.secret(question) if self._prompter else ""

    async def secret_once(self, question: str) -> str:
        """The question stays up for the other nodes even if the one that raised it goes away."""
        if question not in self._asked:
            self._asked[question] = asyncio.create_task(self.secret(question))
        return await asyncio.shield(self._asked[question])

    def close(self) -> None:
        for task in self._asked.values():
            task.cancel()


class NoPassword(Exception):
    """There is no password worth trying. The message says why."""


class Password:
    """Until a node has accepted it, one node tries it at a time, and a refusal is final.

    Accounts are often shared between nodes, so a slip tried on all of them would lock the user out.
    """

    def __init__(self, variable: str, question: str, questions: PromptQueue, configured: str | None = None) -> None:
        self.variable = variable
        self._given = os.environ.get(variable) or configured
        self._question = question
        self._questions = questions
        self._trial = asyncio.Lock()
        self._proven = False
        self._refused_by: str | None = None

    @property
    def obtainable(self) -> bool:
        return bool(self._given) or self._questions.possible

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[str]:
        """Call `accepted` or `refused` before leaving, if the outcome is known."""
        text = self._given or await self._questions.secret_once(self._question)
        if not text:
            raise NoPassword(f"a password is required: set {self.variable}, or type it when asked on a terminal")
        if "\n" in text:
            raise NoPassword(f"the password has a line break in it: check {self.variable}")
        async with self._trial:
            if not self._proven:
                if self._refused_by:
                    raise NoPassword(f"{self._refused_by} refused the password, so it was not tried again")
                yield text
                return
        yield text

    def accepted(self) -> None:
        self._proven = True

    def refused(self, where: str) -> None:
        self._refused_by = where
