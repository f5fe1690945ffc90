"""The asyncssh transport."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import asyncssh
from asyncssh import SSHClientChannel, SSHClientConnection, SSHKey, SSHKeyPair

from orchestrator.transport import login
from orchestrator.transport.keys import AUTHORITIES, REVOKED, Keys, methods, proxy_command, proxy_socket
from orchestrator.transport.login import KEEPALIVE_S, KEEPALIVES_MISSED, Attempt, Dial
from orchestrator.transport.shell import Channel, Receiver
from orchestrator.transport.ssh_config import SshConfig
from orchestrator.transport.supervisor import STDERR, STDOUT

_ALGORITHMS = {
    "kex_algs": "kexalgorithms",
    "encryption_algs": "ciphers",
    "mac_algs": "macs",
    "pubkey_signature_algs": "pubkeyacceptedalgorithms",
}


def dialler(config: SshConfig) -> Dial["_Login"]:
    return partial(_dial, Keys(config))


@cache
def _has(option: str, name: str) -> bool:
    """asyncssh refuses a whole list for one name that it lacks."""
    with suppress(ValueError):
        return bool(asyncssh.SSHClientConnectionOptions(config=None, client_keys=None, **{option: [name]}))
    return False


async def _dial(keys: Keys, attempt: Attempt, tunnel: "_Login | None", certificates: bool = True) -> "_Login":
    hop, client = attempt.hop, _Login(keys, attempt)
    lists = {option: hop[setting].split(",") for option, setting in _ALGORITHMS.items() if hop[setting]}
    lists["server_host_key_algs"] = [name for name in keys.algorithms(hop) if certificates or "-cert-" not in name]
    # With asyncssh, ChaCha20 costs several times as much for each small packet.
    lists["encryption_algs"].sort(key=lambda name: "gcm" not in name)
    algorithms: dict[str, Any] = {option: [name for name in lists[option] if _has(option, name)] for option in lists}
    # Windows has no shell for it, and cannot give a program a socket for its input.
    proxy = proxy_command(hop) if sys.platform == "win32" else None
    try:
        await asyncssh.connect(
            hop["hostname"],
            int(hop["port"]),
            username=hop["user"],
            config=None,
            tunnel=tunnel.connection if tunnel else None,
            proxy_command=proxy or None,
            sock=None if proxy else proxy_socket(hop, client.held),
            family=hop.family,
            local_addr=(hop["bindaddress"], 0) if hop["bindaddress"] else (),
            client_factory=lambda: client,
            # Told the trusted keys, asyncssh would offer only their kinds, and never see a key that has changed.
            known_hosts=([], [], list(keys.known(hop, REVOKED))),
            host_key_alias=hop["hostkeyalias"] or None,
            client_keys=None,
            preferred_auth=methods(hop),
            login_timeout=0,
            keepalive_interval=KEEPALIVE_S,
            keepalive_count_max=KEEPALIVES_MISSED,
            utf8_decode_errors="replace",
            **algorithms,
        )
    except (asyncssh.Error, ValueError) as error:
        if isinstance(error, asyncssh.HostKeyNotVerifiable) and not attempt.unknown_key:
            if "revoked" in error.reason:
                raise login.host_key_revoked(hop) from None
            if certificates:  # As with ssh, a certificate that vouches for nothing leaves the plain key.
                return await _dial(keys, attempt, tunnel, certificates=False)
        raise OSError(str(error)) from None
    return client


class _Login(asyncssh.SSHClient):
    def __init__(self, keys: Keys, attempt: Attempt) -> None:
        self._keys, self._attempt, self._offers, self._challenged = keys, attempt, keys.offers(attempt), False
        self.held = ExitStack()

    def connection_made(self, conn: SSHClientConnection) -> None:
        self.connection, self.is_closed = conn, conn.is_closed

    def connection_lost(self, exc: Exception | None) -> None:
        self.held.close()

    def validate_host_public_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        return self._keys.trusts(self._attempt, key)

    def validate_host_ca_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        return key in self._keys.known(self._attempt.hop, AUTHORITIES)

    async def public_key_auth_requested(self) -> SSHKeyPair | None:
        offer = await anext(self._offers, None)
        self._attempt.sent_key |= bool(offer)
        return offer.pair if offer else None

    async def password_auth_requested(self) -> str | None:
        return await self._attempt.answer("Password:")

    def kbdint_auth_requested(self) -> str | None:
        again, self._challenged = self._challenged, True
        return None if again or not self._attempt.password.obtainable else ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = [text for prompt, _ in prompts if (text := await self._attempt.answer(prompt, instructions))]
        return answers if len(answers) == len(prompts) else None

    async def open(self, node: str, command: str, receiver: Receiver) -> Channel:
        channel, env = _Channel(node, receiver, self.connection), self._attempt.hop.settings["setenv"]
        try:
            await self.connection.create_session(lambda: channel, command, request_pty=False, env=env, encoding=None)
        except asyncssh.Error as error:
            raise OSError(error.reason) from None
        return channel

    async def close(self) -> None:
        self.connection.close()
        await self.connection.wait_closed()


class _Channel(asyncssh.SSHClientSession[bytes]):
    def __init__(self, node: str, receiver: Receiver, connection: SSHClientConnection) -> None:
        self._node, self._receiver, self._connection, self._started = node, receiver, connection, False

    def connection_made(self, chan: SSHClientChannel[bytes]) -> None:
        self._channel, self.write_eof, self.close = chan, chan.write_eof, chan.close
        self.exit_status = chan.get_exit_status

    def session_started(self) -> None:
        self._started = True

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._receiver.received(STDOUT if datatype is None else STDERR, data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._started:
            lost = exc or self._connection.is_closed()
            self._receiver.closed(login.connection_lost(self._node, exc) if lost else None)

    def write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)
