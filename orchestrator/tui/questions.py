"""Carries a run's questions to the dashboard's thread, and the answers back."""

import asyncio
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Question:
    text: str
    secret: bool
    answer: Future[str] = field(default_factory=Future)
    """Empty declines. It is cancelled when the run no longer waits for it."""


class Questions:
    """A `Prompter`. The run's loop goes on while the person thinks."""

    def __init__(self) -> None:
        self.waiting: deque[Question] = deque()

    async def confirm(self, question: str) -> bool:
        return bool(await self._ask(Question(question, secret=False)))

    async def secret(self, question: str) -> str:
        return await self._ask(Question(question, secret=True))

    async def _ask(self, question: Question) -> str:
        self.waiting.append(question)
        return await asyncio.wrap_future(question.answer)
