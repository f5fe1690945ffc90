"""Carries a run's questions to the dashboard's thread, and the answers back."""

import asyncio
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from textual.app import App

from orchestrator.tui.dialogs import Choice, Dialog, Entry


@dataclass(frozen=True)
class Question:
    text: str
    secret: bool
    answer: Future[str] = field(default_factory=Future)
    """Empty declines. It is cancelled when the run no longer waits for it."""

    def dialog(self) -> Dialog:
        if self.secret:
            return Entry("Password", [self.text], secret=True)
        return Choice("Question", [self.text], {"y": "yes"}, back="no")

    def reply(self, answer: str | None) -> None:
        # The run may have stopped waiting at this very moment.
        with suppress(InvalidStateError):
            self.answer.set_result(answer or "")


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


class Relay:
    """Puts the questions on the screen one at a time, and takes down one that the run no longer waits for."""

    def __init__(self, app: App[None], questions: Questions) -> None:
        self._app, self._questions = app, questions
        self._asked: tuple[Question, Dialog] | None = None

    def attend(self) -> None:
        if self._asked:
            question, dialog = self._asked
            if question.answer.done() and self._app.screen is dialog:
                self._app.pop_screen()
            if dialog not in self._app.screen_stack:
                self._asked = None
        elif self._questions.waiting:
            question = self._questions.waiting.popleft()
            self._asked = question, (dialog := question.dialog())
            self._app.push_screen(dialog, question.reply)
