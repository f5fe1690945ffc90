"""The user's keys, from the agent and from files. Each is loaded once, however many nodes there are."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path

import asyncssh
from asyncssh import SSHAgentClient, SSHKeyPair

from orchestrator.transport.passwords import Questions
from orchestrator.transport.route import Hop, Routes


class Identities:
    def __init__(self, routes: Routes, key: Path | None, questions: Questions) -> None:
        self._routes = routes
        self._key = key
        self._questions = questions
        self._agents: dict[str, SSHAgentClient] = {}
        self._loaded: dict[tuple[Path, tuple[Path, ...], str | None], Sequence[SSHKeyPair] | ValueError | OSError] = {}
        self._loading = asyncio.Lock()

    async def offers(self, hop: Hop, problems: list[str]) -> AsyncIterator[Sequence[SSHKeyPair]]:
        """Keys in the order to try them: a passphrase is asked only once all else has failed.

        Why a key file could not be used is added to `problems`.
        """
        files = self._routes.key_files(hop)
        only_named = self._routes.flag(hop, "IdentitiesOnly")
        if self._key:
            files = [self._key, *files] if hop.is_jump else [self._key]
            only_named |= not hop.is_jump
        files = [file for file in files if file == self._key or file.exists()]
        certificates = tuple(file for file in self._routes.paths(hop, "CertificateFile") if file.exists())
        public = {file: _public_halves(file) for file in files}
        held = await self._agent_keys(hop)
        named = [pair for pair in held if any(pair.public_data in halves for halves in public.values())]
        yield named
        locked = []
        for file in files:
            pairs = await self._load(file, certificates, None)
            if not isinstance(pairs, Exception):
                yield [pair for pair in pairs if all(pair.public_data != other.public_data for other in named)]
            elif "Passphrase" not in str(pairs):
                problems.append(f"{file} could not be used ({pairs})")
            elif not any(pair.public_data in public[file] for pair in named):
                locked.append(file)
        if not only_named:
            yield [pair for pair in held if pair not in named]
        for file in locked:
            passphrase = self._routes.defaults(hop).passphrase or await self._questions.secret_once(
                f"Passphrase for {file}"
            )
            pairs = await self._load(file, certificates, passphrase or None)
            if isinstance(pairs, Exception):
                reason = "the passphrase was wrong" if passphrase else "add it to your agent with ssh-add"
                problems.append(f"{file} is encrypted ({reason})")
            else:
                yield pairs

    async def close(self) -> None:
        for agent in self._agents.values():
            agent.close()
            await agent.wait_closed()

    async def _agent_keys(self, hop: Hop) -> Sequence[SSHKeyPair]:
        path = self._routes.agent(hop)
        if path is None:
            return []
        if path not in self._agents:
            self._agents[path] = SSHAgentClient(path)
        try:
            return await self._agents[path].get_keys()
        except ValueError:
            # No agent answers there, which ssh passes over too.
            return []

    async def _load(
        self, file: Path, certificates: tuple[Path, ...], passphrase: str | None
    ) -> Sequence[SSHKeyPair] | ValueError | OSError:
        entry = (file, certificates, passphrase)
        async with self._loading:
            if entry not in self._loaded:
                try:
                    # Unlocking is slow on purpose, and heartbeats must go on meanwhile.
                    self._loaded[entry] = await asyncio.to_thread(
                        asyncssh.load_keypairs, [file], passphrase, certificates
                    )
                except (ValueError, OSError) as error:
                    self._loaded[entry] = error
        return self._loaded[entry]


def _public_halves(file: Path) -> set[bytes]:
    halves = set()
    for candidate in (f"{file}.pub", file):
        with suppress(ValueError, OSError):
            halves.add(asyncssh.read_public_key(candidate).public_data)
            break
    with suppress(ValueError, OSError):
        halves.add(asyncssh.read_certificate(f"{file}-cert.pub").public_data)
    return halves
