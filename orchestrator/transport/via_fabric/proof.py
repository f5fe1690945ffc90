"""Has the server prove who it is, then proves who the user is. Every decision is the `Handshake`'s."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import asyncssh
import paramiko
from asyncssh import SSHKeyPair
from asyncssh.agent import SSHAgentKeyPair
from asyncssh.public_key import CERT_TYPE_HOST, SSHOpenSSHCertificate, decode_ssh_certificate, decode_ssh_public_key

from orchestrator.transport.handshake import Handshake
from orchestrator.transport.via_fabric.link import Link

T = TypeVar("T")


def verify_host(client: Handshake, shown: paramiko.PKey, name: str) -> None:
    """`name` is what a certificate must be made out to. Raises `asyncssh.HostKeyNotVerifiable`."""
    trust = client.trust
    try:
        key = decode_ssh_public_key(shown.asbytes())
        if key in trust.revoked:
            raise ValueError("Host key is revoked")
        if shown.public_blob:
            certificate = decode_ssh_certificate(shown.public_blob.key_blob)
            if not isinstance(certificate, SSHOpenSSHCertificate) or certificate.key != key:
                raise ValueError("Host certificate is not for this key")
            if certificate.signing_key in trust.revoked:
                raise ValueError("Host CA key is revoked")
            if certificate.signing_key in trust.authorities:
                certificate.validate(CERT_TYPE_HOST, name)
                return
        if not client.validate_host_public_key(name, "", client.hop.port, key):
            raise ValueError("Host key is not trusted")
    except ValueError as error:
        raise asyncssh.HostKeyNotVerifiable(str(error)) from None


class Authentication:
    def __init__(self, link: Link, client: Handshake, own_key: paramiko.PKey | None) -> None:
        self._link = link
        self._client = client
        self._keys: list[object] = [own_key] if own_key else []
        self._loop = asyncio.get_running_loop()
        self._methods: Sequence[str] = ()
        self._errand: Future[Any] | None = None
        self._declined = False

    async def run(self) -> None:
        """Raises `asyncssh.PermissionDenied` once nothing is left to try."""
        transport, client = self._link.transport, self._client
        try:
            await self._try(transport.auth_none)
            while not transport.is_authenticated():
                if "publickey" in self._methods and (key := await self._next_key()):
                    await self._try(transport.auth_publickey, key)
                elif "keyboard-interactive" in self._methods and client.kbdint_auth_requested() is not None:
                    await self._try(transport.auth_interactive, self._answer)
                elif "password" in self._methods and (password := await client.password_auth_requested()):
                    await self._try(lambda user: transport.auth_password(user, password, fallback=False))
                else:
                    raise asyncssh.PermissionDenied("Permission denied")
        except asyncssh.Error:
            if self._declined:
                raise asyncssh.PermissionDenied("Permission denied") from None
            raise
        finally:
            if self._errand:
                self._errand.cancel()

    async def _next_key(self) -> object:
        if not self._keys:
            pairs = await self._client.public_key_auth_requested() or ()
            self._keys = [_Signer(pair, self._on_loop) for pair in pairs]
        return self._keys.pop(0) if self._keys else None

    async def _try(self, method: Callable[..., list[str]], *args: object) -> None:
        def attempt() -> Sequence[str]:
            try:
                return method(self._client.hop.user, *args)
            except paramiko.BadAuthenticationType as refusal:
                return list(refusal.allowed_types)
            except paramiko.AuthenticationException:
                if self._link.is_closed():
                    raise
                return self._methods

        self._methods = await self._link.do(attempt)

    def _answer(self, title: str, instructions: str, prompts: Sequence[tuple[str, bool]]) -> list[str]:
        answers = self._on_loop(self._client.kbdint_challenge_received(title, instructions, "", prompts))
        if answers is None:
            # Any answer would count as a failed attempt against the account, so hang up instead.
            self._declined = True
            raise paramiko.SSHException("declined")
        return answers

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        if self._link.is_closed():
            work.close()
            raise paramiko.SSHException("abandoned")
        self._errand = errand = asyncio.run_coroutine_threadsafe(work, self._loop)
        return errand.result()


class _Signer:
    """One of the user's keys, from a file or the agent, in the shape that paramiko signs with."""

    def __init__(self, pair: SSHKeyPair, on_loop: Callable[[Coroutine[Any, Any, bytes]], bytes]) -> None:
        self._pair = pair
        self._on_loop = on_loop
        self.public_blob = paramiko.PublicBlob(paramiko.Message(pair.public_data).get_text(), pair.public_data)

    def sign_ssh_data(self, data: bytes, algorithm: str) -> bytes:
        return self._on_loop(self._sign(data, algorithm))

    async def _sign(self, data: bytes, algorithm: str) -> bytes:
        self._pair.set_sig_algorithm(algorithm.encode())
        if not isinstance(self._pair, SSHAgentKeyPair):
            return self._pair.sign(data)
        with suppress(ValueError):
            return await self._pair.sign_async(data)
        # The agent declined. The server refuses an empty signature, and the next key has its turn.
        return b""
