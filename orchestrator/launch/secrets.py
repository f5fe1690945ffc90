"""Gives real nodes the secrets that a fabric holds marks for, and takes them out of what comes back."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from orchestrator.spec.secrets import Secret
from orchestrator.transport.base import Serving, Transport
from orchestrator.transport.requests import Command, Output, Request, Server

# Anything shorter, or a number, may well be in a tool's output by chance.
_TELLING_CHARACTERS = 8


def with_secrets(transport: Transport, secrets: Mapping[str, Secret]) -> Transport:
    return _Revealing(transport, secrets) if secrets else transport


def _replacing(table: Mapping[str, str]) -> Callable[[str], str]:
    """In one pass, so that nothing which was put in is replaced in its turn."""
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda found: table[found[0]], text)


def _as_printed(mark: str, secret: Secret) -> tuple[str, str]:
    """The text that gives the secret away, and what is kept instead."""
    telling = len(secret.value) >= _TELLING_CHARACTERS and not secret.value.isdecimal()
    before = "" if telling else f"{secret.name}="
    return before + secret.value, before + mark


class _Revealing:
    def __init__(self, transport: Transport, secrets: Mapping[str, Secret]) -> None:
        self._transport = transport
        self._reveal = _replacing({mark: secret.value for mark, secret in secrets.items()})
        self._hide = _replacing(dict(_as_printed(mark, secret) for mark, secret in secrets.items()))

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
        return self._hidden(await self._transport.run(node, revealed, together=together, on_line=relay))

    @asynccontextmanager
    async def serve(self, node: str, servers: Sequence[Server]) -> AsyncIterator[Serving]:
        revealed = [Server(self._revealed(server.command), server.port) for server in servers]
        async with self._transport.serve(node, revealed) as serving:
            yield _Servers(serving, self._hidden)

    async def close(self) -> None:
        await self._transport.close()

    def _revealed(self, command: Command) -> Command:
        env = {name: self._reveal(value) for name, value in command.env.items()}
        return replace(command, argv=tuple(map(self._reveal, command.argv)), env=env)

    def _hidden(self, outputs: list[Output]) -> list[Output]:
        return [replace(each, stdout=self._hide(each.stdout), stderr=self._hide(each.stderr)) for each in outputs]


@dataclass(frozen=True)
class _Servers:
    serving: Serving
    hidden: Callable[[list[Output]], list[Output]]

    @property
    def listening(self) -> Sequence[bool]:
        return self.serving.listening

    async def finish(self, grace_s: float) -> list[Output]:
        return self.hidden(await self.serving.finish(grace_s))
