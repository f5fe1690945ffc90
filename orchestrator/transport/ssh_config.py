"""Where a login goes, and with what settings. OpenSSH works that out, through `ssh -G`."""

import os
import re
import socket
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.spec.fabric import Ssh

TIMEOUT_S = 20
_MOST_HOPS = 16
_TOKENS = "CdhiLlnpru"
_FREE_TEXT = ("user", "hostname", "hostkeyalias", "proxycommand")
_JUMP = re.compile(r"(?:ssh://)?(?:([^,]*)@)?(\[[^]]+]|[^:,/]+)(?::(\d+))?")
Target = tuple[str, str | None, int | None]
"""A host as `ssh` is given it, with the user and port that outrank the config."""


@dataclass(frozen=True)
class Hop:
    """One SSH server: a node, or a jump host on the way to it. Hops are equal when they can share a connection."""

    target: Target
    via: "Hop | None"
    is_jump: bool
    settings: dict[str, list[str]] = field(compare=False)

    def __getitem__(self, setting: str) -> str:
        """Empty where it is unset or off."""
        value = next(iter(self.settings[setting]), "")
        return "" if value in ("none", "no", "false") and setting not in _FREE_TEXT else value

    def __str__(self) -> str:
        return f"{self['user']}@{self['hostname']}" + (f" port {self['port']}" if self["port"] != "22" else "")

    @property
    def timeout_s(self) -> int:
        return int(self["connecttimeout"] or 0) or TIMEOUT_S

    @property
    def family(self) -> socket.AddressFamily:
        return {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(self["addressfamily"], socket.AF_UNSPEC)

    @property
    def key_name(self) -> str:
        """Its name in known_hosts."""
        host = self["hostname"] if self["port"] == "22" else f"[{self['hostname']}]:{self['port']}"
        return (self["hostkeyalias"] or host).lower()

    def expand(self, text: str) -> str:
        tokens = dict(zip(_TOKENS, self["remotecommand"].split("|"), strict=True))
        tokens |= {"k": self["hostkeyalias"] or self.target[0], "%": "%"}
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(self, setting: str) -> list[Path]:
        names = (self.expand(re.sub("^~/", "%d/", name)) for name in self.settings[setting] if name != "none")
        return [Path(os.path.expandvars(name)).expanduser() for name in names]


class SshConfig:
    sudo_password: str | None = None

    def __init__(self, ssh: Ssh) -> None:
        self.ssh = ssh
        self._jumps: dict[str, Hop | None] = {}

    def resolve(self, target: Target, via: Hop | None = None, depth: int = 0) -> Hop:
        """It blocks, and raises `ValueError` or `OSError` for a config that cannot be used."""
        if depth > _MOST_HOPS:
            raise ValueError(f"ProxyJump goes round in a circle through {target[0]}")
        settings: dict[str, list[str]] = defaultdict(list)
        for name, _, value in (line.partition(" ") for line in self.dump(target, self.ssh.config).splitlines()):
            # Files share a line, unquoted.
            settings[name] += re.split(r" (?=[/~_]|\w:)", value) if name.endswith("knownhostsfile") else [value]
        if self.ssh.known_hosts:
            settings["userknownhostsfile"] = [str(self.ssh.known_hosts).replace("%", "%%")]
        if self.ssh.key:
            settings["identityfile"][: 0 if depth else None] = [str(self.ssh.key).replace("%", "%%")]
            settings["identitiesonly"][:0] = [] if depth else ["yes"]
        hop = Hop(target, via, depth > 0, settings)
        if via is None and (jumps := hop.expand(hop["proxyjump"])):
            if jumps not in self._jumps:
                for user, host, port in _JUMP.findall(jumps):
                    via = self.resolve((host.strip("[]"), user or None, int(port) if port else None), via, depth + 1)
                self._jumps[jumps] = via
            via = self._jumps[jumps]
        return Hop(target, via, depth > 0, settings)

    def dump(self, target: Target, file: Path | None) -> str:
        # ssh leaves the tokens in some settings as they are, but fills in those of RemoteCommand.
        argv = ssh_argv(target, file, "-GT", "-oRemoteCommand=%" + "|%".join(_TOKENS))
        done = subprocess.run(argv, input=b"", capture_output=True, timeout=TIMEOUT_S)
        if done.returncode:
            raise ValueError(" ".join(done.stderr.decode(errors="replace").split()).rstrip("."))
        return os.fsdecode(done.stdout)

    def secret(self, hop: Hop, name: str) -> str | None:
        """A password or passphrase, which an ssh config cannot hold and Fabric's can."""
        return None


def ssh_argv(target: Target, file: Path | None, *options: str) -> list[str]:
    named = zip(("-F", "-l", "-p"), (file, *target[1:]), strict=True)
    return ["ssh", *options, *(f"{flag}{value}" for flag, value in named if value), "--", target[0]]


def quoted(*values: object) -> str:
    """As the arguments of one setting."""
    return " ".join('"' + re.sub(r'["\\]', r"\\\g<0>", str(value)) + '"' for value in values)
