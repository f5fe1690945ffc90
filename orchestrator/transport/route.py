"""Where a login goes and what the user's ssh config says about it."""

import getpass
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from asyncssh.config import SSHClientConfig

from orchestrator.spec.fabric import Node, Ssh

_MOST_HOPS = 16


@dataclass(frozen=True)
class Hop:
    """One SSH server: a node, or a jump host on the way to it. Hops are equal when they can share a connection."""

    alias: str
    """The name to look up in the ssh config."""
    host: str
    port: int
    user: str
    via: "Hop | None"
    is_jump: bool

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" + (f" port {self.port}" if self.port != 22 else "")


class Routes:
    def __init__(self, ssh: Ssh) -> None:
        default = Path("~/.ssh/config").expanduser()
        self.config_files = [ssh.config] if ssh.config else [default] if default.is_file() else []
        self._configs: dict[Hop, SSHClientConfig] = {}

    def to(self, node: Node) -> Hop:
        """Raises `ValueError` or `OSError` for a config that cannot be used."""
        return self._hop(node.host, node.user, node.ssh_port, via=None, depth=0)

    def text(self, hop: Hop, option: str) -> str | None:
        return cast("str | None", self._configs[hop].get(option))

    def flag(self, hop: Hop, option: str) -> bool:
        return bool(self._configs[hop].get(option))

    def seconds(self, hop: Hop, option: str) -> int | None:
        return cast("int | None", self._configs[hop].get(option))

    def paths(self, hop: Hop, option: str, default: tuple[str, ...] = ()) -> list[Path]:
        tokens = {"d": str(Path.home()), "h": hop.host, "n": hop.alias, "p": str(hop.port), "r": hop.user}
        tokens |= {"u": getpass.getuser(), "k": self.text(hop, "HostKeyAlias") or hop.alias}
        names = cast("list[str]", self._configs[hop].get(option, default))
        return [Path(re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), n)).expanduser() for n in names]

    def agent(self, hop: Hop) -> str | None:
        """The agent's socket. Empty leaves the choice to the platform, and None means no agent."""
        path = self._configs[hop].get("IdentityAgent", "SSH_AUTH_SOCK")
        if not isinstance(path, str):
            return None
        if path == "SSH_AUTH_SOCK" or path.startswith("$"):
            return os.environ.get(path.removeprefix("$"), "")
        return str(Path(path).expanduser())

    def _hop(self, alias: str, user: str | None, port: int | None, *, via: Hop | None, depth: int) -> Hop:
        if depth > _MOST_HOPS:
            raise ValueError(f"ProxyJump goes round in a circle through {alias}")
        local_user = getpass.getuser()
        config = self._load(local_user, user, alias, port, final=False)
        if config.has_match_final():
            config = self._load(local_user, user, alias, port, final=True)
        if via is None and (jumps := config.get("ProxyJump")):
            for jump in str(jumps).split(","):
                via = self._hop(*_parse_jump(jump.strip()), via=via, depth=depth + 1)
        hop = Hop(
            alias=alias,
            host=str(config.get("Hostname", alias)),
            port=cast("int", config.get("Port", 22)),
            user=str(config.get("User", local_user)),
            via=via,
            is_jump=depth > 0,
        )
        self._configs[hop] = config
        return hop

    def _load(self, local_user: str, user: str | None, alias: str, port: int | None, *, final: bool) -> SSHClientConfig:
        config = SSHClientConfig.load(
            None, self.config_files, False, False, final, local_user, user or (), alias, port or ()
        )
        return cast("SSHClientConfig", config)


def _parse_jump(jump: str) -> tuple[str, str | None, int | None]:
    """`[ssh://][user@]host[:port]`, with an IPv6 address in brackets."""
    address = urlsplit(jump if "://" in jump else f"ssh://{jump}")
    # `hostname` would be in lower case, and Host patterns tell cases apart.
    host = re.sub(r":\d+$", "", address.netloc.rpartition("@")[2]).strip("[]")
    return host, address.username, address.port
