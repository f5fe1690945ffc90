"""Host keys and the user's keys, for the SSH libraries. The ssh program sees to its own."""

import asyncio
import base64
import hmac
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import asyncssh
from asyncssh import SSHKey, SSHKeyPair, load_keypairs

from orchestrator.transport.login import ANSWER_S, USE_OPENSSH, Attempt, failed, host_key_changed, host_key_revoked
from orchestrator.transport.ssh_config import Hop, SshConfig

KEYS, AUTHORITIES, REVOKED = range(3)
_METHODS = {"gssapi-with-mic": "gssapi", "publickey": "pubkey", "keyboard-interactive": "kbdinteractive"}


class Offer(NamedTuple):
    pair: SSHKeyPair
    signer: SSHKey | str
    """The private key, or the socket of the agent that holds it."""


class Keys:
    """Reads each file once."""

    def __init__(self, config: SshConfig) -> None:
        self._config = config
        self._known_hosts = cache(_read_known_hosts)
        # Unlocking is slow on purpose, and heartbeats must go on meanwhile.
        self._load = cache(lambda *args: asyncio.create_task(asyncio.to_thread(_file_keys, *args)))

    def known(self, hop: Hop, kind: int, name: str | None = None) -> dict[Any, Path]:
        files = [*hop.paths("userknownhostsfile"), *hop.paths("globalknownhostsfile")]
        names = [name] if name else {hop.key_name, (hop["hostkeyalias"] or hop["hostname"]).lower()}
        return {key: file for file in files for n in names for key in self._known_hosts(file).match(n, "", None)[kind]}

    def algorithms(self, hop: Hop) -> list[str]:
        """The kinds on record first, so that a server with several keys shows one that can be checked."""
        for setting in ("RevokedHostKeys", "ProxyUseFdpass"):
            if hop[setting.lower()]:
                raise failed("login-refused", f"Only ssh itself can follow {setting} for {hop}.", USE_OPENSSH)
        certified = self.known(hop, AUTHORITIES)
        recorded = {key.get_algorithm() for key in self.known(hop, KEYS, hop.key_name) or self.known(hop, KEYS)}
        names = [name for name in hop["hostkeyalgorithms"].split(",") if certified or "-cert-" not in name]
        return sorted(names, key=lambda n: "-cert-" not in n and ("ssh-rsa" if "rsa" in n else n) not in recorded)

    def trusts(self, attempt: Attempt, key: SSHKey) -> bool:
        """A new key that is admitted is recorded. Raises `NodeUnavailable` for one that never can be."""
        hop, fingerprint = attempt.hop, f"{key.get_algorithm()} {key.get_fingerprint()}"
        recorded = self.known(hop, KEYS, hop.key_name)
        if key in self.known(hop, REVOKED):
            raise host_key_revoked(hop)
        # As with ssh, a key that is on record without the port can vouch for this one, but not against it.
        if key in (recorded or self.known(hop, KEYS)):
            return True
        if recorded:
            raise host_key_changed(hop, fingerprint, next(iter(recorded.values())))
        if hop["knownhostscommand"]:
            raise failed("host-key-unknown", f"Only ssh itself can follow KnownHostsCommand for {hop}.", USE_OPENSSH)
        if admitted := attempt.admits((hop.key_name, fingerprint)):
            for file in hop.paths("userknownhostsfile")[:1]:
                self._record(hop, file, " ".join(key.export_public_key().decode().split()[:2]))
        return admitted

    def _record(self, hop: Hop, file: Path, key: str) -> None:
        name, salt = hop.key_name, os.urandom(20)
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            before = b"\n" + (file.read_bytes() if file.exists() else b"")
            if hop["hashknownhosts"] or b"\n|1|" in before:
                name = b"|".join(
                    [b"|1", *map(base64.b64encode, (salt, hmac.digest(salt, name.encode(), "sha1")))]
                ).decode()
            with file.open("a", encoding="utf-8") as end:
                end.write("\n" * (not before.endswith(b"\n")) + f"{name} {key}\n")
        except OSError as error:
            remedy = "Make that file writable, or name another as ssh.known_hosts in the inventory."
            raise failed("host-key-unknown", f"The host key of {hop} could not be saved: {error}.", remedy) from None
        self._known_hosts(file).load(f"{hop.key_name} {key}")

    async def offers(self, attempt: Attempt) -> AsyncIterator[Offer]:
        """The user's keys in the order to try them: a passphrase is asked only once all else has failed."""
        hop, locked = attempt.hop, []
        attempt.allow(max(hop.timeout_s, ANSWER_S))
        held = await _agent_keys(attempt)
        certificates = tuple(hop.paths("certificatefile"))
        for file in dict.fromkeys(hop.paths("identityfile")):
            own = {half: held.pop(half) for half in (_public_halves(file) if held else ()) if half in held}
            try:
                own |= await asyncio.shield(self._load(file, None, certificates)) if file.exists() else {}
            except (ValueError, OSError) as error:
                if "Passphrase" not in str(error):
                    attempt.problems.append(f"{file} could not be used ({error})")
                elif not own:
                    locked.append(file)
            for offer in own.values():
                yield offer
        for offer in () if hop["identitiesonly"] else held.values():
            yield offer
        for file in locked:
            given = self._config.secret(hop, "passphrase") or self._config.secret(hop, "password")
            passphrase = await attempt.passphrase(file, given)
            with suppress(ValueError):
                for offer in (await asyncio.shield(self._load(file, passphrase or None, certificates))).values():
                    yield offer


def methods(hop: Hop) -> list[str]:
    """The ways to authenticate that the config allows, in its order."""
    wanted = hop["preferredauthentications"].split(",") if hop["preferredauthentications"] else [*_METHODS, "password"]
    return [method for method in wanted if hop[f"{_METHODS.get(method, method)}authentication"]]


def proxy_command(hop: Hop) -> str:
    return "" if hop.via else hop.expand(hop["proxycommand"])


def proxy_socket(hop: Hop, held: ExitStack) -> socket.socket | None:
    """Neither library gives a ProxyCommand to a shell. One takes its stderr for data, and the other misses its end."""
    if not (command := proxy_command(hop)):
        return None
    if sys.platform == "win32":
        summary = f"On Windows, only the default transport can follow the ProxyCommand for {hop}."
        raise failed("login-refused", summary, "Remove `ssh.transport` from the inventory, or use ProxyJump.")
    shell = os.environ["SHELL"] if os.environ.get("SHELL", "").endswith("sh") else "/bin/sh"
    # It keeps our terminal, on which it may ask for a password. Ctrl-C must leave us the way to stop the node's tools.
    argv = ["/bin/sh", "-c", 'trap "" INT; exec "$0" -c "exec $1"', shell, command]
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno())
    held.callback(process.terminate)
    return ours


def _read_known_hosts(file: Path) -> asyncssh.SSHKnownHosts:
    """As ssh does, it passes over a missing file and a damaged line."""
    known = asyncssh.SSHKnownHosts()
    with suppress(OSError):
        for line in file.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError):
                known.load(line)
    return known


def _file_keys(file: Path, passphrase: str | None, certificates: Sequence[Path]) -> dict[bytes, Offer]:
    key, signed = asyncssh.read_private_key(file, passphrase), []
    key.set_comment(None)  # paramiko misreads the padding after some.
    for name in (*certificates, Path(f"{file}-cert.pub")):
        with suppress(ValueError, OSError):
            signed.append(asyncssh.read_certificate(name))
    return {pair.public_data: Offer(pair, key) for pair in load_keypairs([key], certlist=signed)}


async def _agent_keys(attempt: Attempt) -> dict[bytes, Offer]:
    [name] = attempt.hop.settings["identityagent"] or ["SSH_AUTH_SOCK"]
    path = name if "/" in name else os.environ.get(name.lstrip("$"), "")
    # As ssh does, it passes over an agent that does not answer.
    with suppress(ValueError):
        if name != "none":
            agent = await attempt.cleanup.enter_async_context(asyncssh.SSHAgentClient(path))
            return {pair.public_data: Offer(pair, path) for pair in await agent.get_keys()}
    return {}


def _public_halves(file: Path) -> list[bytes]:
    halves = []
    for name in (f"{file}.pub", file, f"{file}-cert.pub"):
        with suppress(ValueError, OSError):
            halves.append(
                (asyncssh.read_certificate if "-cert." in str(name) else asyncssh.read_public_key)(name).public_data
            )
    return halves
