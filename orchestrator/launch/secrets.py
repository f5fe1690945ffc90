"""Gives real nodes the secrets that a fabric holds marks for, and takes them out of what comes back."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.secrets import Secret, distinctive, holds_mark
from orchestrator.transport.base import Serving, Transport
from orchestrator.transport.requests import Command, Output, Request, Server


def with_secrets(transport: Transport, fabric: Fabric, playbook: Playbook | None = None) -> Transport:
    secrets = fabric.secrets | (playbook.secrets if playbook else {})
    if not secrets:
        return transport
    return _SecretsTransport(
        transport, secrets, fabric.model_dump_json() + (playbook.model_dump_json() if playbook else "")
    )


def _replacing(table: Mapping[str, str]) -> Callable[[str], str]:
    """In one pass, so that nothing which was put in is replaced in its turn."""
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda found: table[found[0]], text)


def _in_context(secret: Secret) -> str:
    return rf"{re.escape(secret.value)}(?<={re.escape(secret.before + secret.value)})(?!\w)"


def _off_the_command_line(command: Command) -> Command:
    """Any user of a node can read a process's words, but not its environment."""
    settings = takewhile(lambda word: "=" in word and not word.startswith("-"), command.argv[1:])
    hidden = [word for word in settings if holds_mark(word)] if command.argv[0] == "env" else []
    env = {**command.env, **dict(word.split("=", 1) for word in hidden)}
    return replace(command, argv=tuple(word for word in command.argv if word not in hidden), env=env)


class _SecretsTransport:
    """Most hidden values are no secret, and one may be a host name or a device that the tools' output has to keep.

    So a text is left in place once it is seen to be public: in the design, in railcheck's own commands, or in what a
    node answered to a request that held no secret. After its `NAME=` or its option, a value is always replaced.
    """

    def __init__(self, transport: Transport, by_mark: Mapping[str, Secret], public: str) -> None:
        self._transport, secrets = transport, by_mark.items()
        self._reveal = _replacing({mark: secret.value for mark, secret in secrets})
        self._alone = {text: mark for mark, secret in secrets for text in distinctive(secret.value)}
        self._marks = self._alone | {secret.value: mark for mark, secret in secrets}
        longest_first = sorted(by_mark.values(), key=lambda secret: -len(secret.value))
        self._contexts = re.compile("|".join(map(_in_context, longest_first)))
        self._compile()
        self._seen_in_public(public)

    def _compile(self) -> None:
        alone = map(re.escape, sorted(self._alone, key=len, reverse=True))
        self._pattern = re.compile("|".join((self._contexts.pattern, *alone)))

    def _seen_in_public(self, text: str) -> None:
        if any(each in text for each in self._alone):
            text = self._contexts.sub("", text)
            self._alone = {each: mark for each, mark in self._alone.items() if each not in text}
            self._compile()

    def _hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._marks[found[0]], text)

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        revealed = [self._revealed(each) if isinstance(each, Command) else each for each in requests]
        relay = None if on_line is None else lambda line: on_line(self._hide(line))
        outputs = await self._transport.run(node, revealed, together=together, on_line=relay)
        for request, output in zip(requests, outputs, strict=False):
            if not holds_mark(str(request)):
                self._seen_in_public(output.stdout)
        return self._hidden(outputs)

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        revealed = [Server(self._revealed(server.command), server.port) for server in servers]
        async with self._transport.serve(node, revealed) as serving:
            yield _RedactedServing(serving, self._hidden)

    async def close(self) -> None:
        await self._transport.close()

    def _revealed(self, command: Command) -> Command:
        self._seen_in_public(str(command))
        command = _off_the_command_line(command)
        env = {name: self._reveal(value) for name, value in command.env.items()}
        return replace(command, argv=tuple(map(self._reveal, command.argv)), env=env)

    def _hidden(self, outputs: list[Output]) -> list[Output]:
        return [replace(each, stdout=self._hide(each.stdout), stderr=self._hide(each.stderr)) for each in outputs]


@dataclass(frozen=True)
class _RedactedServing:
    serving: Serving
    hidden: Callable[[list[Output]], list[Output]]

    @property
    def listening(self) -> Sequence[bool]:
        return self.serving.listening

    async def finish(self, grace_s: float) -> list[Output]:
        return self.hidden(await self.serving.finish(grace_s))
