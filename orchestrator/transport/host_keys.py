"""Decides whether a server's key is the one on record, and records new keys in known_hosts."""

import base64
import hmac
import secrets
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asyncssh import SSHKey, SSHKnownHosts
from asyncssh.connection import _select_host_key_algs
from asyncssh.public_key import get_default_certificate_algs, get_default_public_key_algs

from orchestrator.transport.route import Hop, Routes

_USER_FILES = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_GLOBAL_FILES = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")


@dataclass(frozen=True)
class Trust:
    """What the known_hosts files say about one server."""

    name: str
    keys: list[SSHKey]
    authorities: list[SSHKey]
    revoked: list[SSHKey]
    portless_keys: list[SSHKey]
    """On record for the host without its port. As with ssh, they can vouch for a key but not against one."""
    file: Path | None
    """Where its key is, or else where a new one would go."""
    allowed: str | None
    """HostKeyAlgorithms in the ssh config."""

    @property
    def algorithms(self) -> list[str]:
        """The kinds on record first, so that a server with several keys shows the one that can be checked."""
        certificates = get_default_certificate_algs() if self.authorities else []
        recorded = [name for key in self.keys or self.portless_keys for name in key.sig_algorithms]
        usable = get_default_public_key_algs()
        ordered = [*certificates, *sorted(usable, key=lambda name: (name not in recorded, name != b"ssh-ed25519"))]
        return [name.decode() for name in _select_host_key_algs((), self.allowed or (), ordered)]

    @property
    def removal(self) -> str:
        return shlex.join(["ssh-keygen", "-f", str(self.file), "-R", self.name])


class HostKeys:
    """Reads each file once."""

    def __init__(self, routes: Routes, known_hosts: Path | None) -> None:
        self._routes = routes
        self._known_hosts = known_hosts
        self._files: dict[Path | None, SSHKnownHosts] = {None: SSHKnownHosts()}

    def trust(self, hop: Hop) -> Trust:
        own = [self._known_hosts] if self._known_hosts else self._routes.paths(hop, "UserKnownHostsFile", _USER_FILES)
        files = [*own, *self._routes.paths(hop, "GlobalKnownHostsFile", _GLOBAL_FILES), None]
        alias = self._routes.text(hop, "HostKeyAlias")
        host = (alias or hop.host).lower()
        name = host if alias or hop.port == 22 else f"[{host}]:{hop.port}"
        exact = {file: self._read(file).match(name, "", None) for file in files}
        portless = [self._read(file).match(host, "", None) for file in files if name != host]
        matches = [*exact.values(), *portless]
        return Trust(
            name=name,
            keys=[key for match in exact.values() for key in match[0]],
            authorities=[key for match in matches for key in match[1]],
            revoked=[key for match in matches for key in match[2]],
            portless_keys=[key for match in portless for key in match[0]],
            file=next((file for file, match in exact.items() if match[0]), own[0] if own else None),
            allowed=self._routes.text(hop, "HostKeyAlgorithms"),
        )

    def record(self, trust: Trust, key: SSHKey) -> None:
        """Raises `OSError`."""
        public = " ".join(key.export_public_key().decode().split()[:2])
        if trust.file:
            trust.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with trust.file.open("a+b") as file:
                file.seek(0)
                before = file.read()
                # A file that hides its host names goes on hiding them.
                name = _hashed(trust.name) if b"\n|1|" in b"\n" + before else trust.name
                separator = "\n" if before and not before.endswith(b"\n") else ""
                file.write(f"{separator}{name} {public}\n".encode())
        self._read(trust.file).load(f"{trust.name} {public}")

    def _read(self, file: Path | None) -> SSHKnownHosts:
        if file and file not in self._files:
            known = SSHKnownHosts()
            with suppress(FileNotFoundError):
                for line in file.read_text(encoding="utf-8", errors="replace").splitlines():
                    # ssh passes over a damaged line too.
                    with suppress(ValueError):
                        known.load(line)
            self._files[file] = known
        return self._files[file]


def describe(key: SSHKey) -> str:
    return f"{key.get_algorithm()} {key.get_fingerprint()}"


def _hashed(name: str) -> str:
    salt = secrets.token_bytes(20)
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
