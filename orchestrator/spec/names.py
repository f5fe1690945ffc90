"""Names that are safe in a part's name, a command's arguments and a local path, and host ranges."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv6Address
from itertools import product
from math import prod

from orchestrator.spec.problems import BadValue, SpecError, quoted

MAX_NODES = 20_000
MAX_NAME_CHARACTERS = 100

_NAME = re.compile(r"\w([\w.-]*[\w-])?", re.ASCII)
_HOST = re.compile(r"\w[\w.-]{0,253}", re.ASCII)
_USER = re.compile(r"\w[\w.@-]{0,99}", re.ASCII)
_SPAN = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_PATTERN = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")


def check_name(text: str, kind: str = "name") -> str:
    if len(text) > MAX_NAME_CHARACTERS or not _NAME.fullmatch(text):
        raise BadValue(
            f"{quoted(text)} cannot be a {kind}",
            f"Use up to {MAX_NAME_CHARACTERS} ASCII letters, digits, '_', '-' and '.', with no '-' or '.' first",
        )
    return text


def safe_name(text: str) -> str:
    """The nearest thing to a file's name that passes check_name."""
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[:MAX_NAME_CHARACTERS].strip(".-") or "unnamed"


def check_user(text: str) -> str:
    if not _USER.fullmatch(text):
        raise BadValue(f"{quoted(text)} cannot be a user name", "Use ASCII letters, digits, '_', '-', '.' and '@'")
    return text


def _ipv6_address(text: str) -> str | None:
    address = text.removeprefix("[").removesuffix("]")
    with suppress(ValueError):
        if _NAME.fullmatch(IPv6Address(address).scope_id or "none"):
            return address
    return None


def spans(text: str) -> list[tuple[range, int]]:
    """The numbers of `1-5,08`, each run with the width to which it is padded."""
    found = []
    for piece in text.split(","):
        match = _SPAN.fullmatch(piece)
        if not match:
            raise BadValue(f"{quoted(text)} is not a list of numbers and ranges", "Write it like 1-5,8")
        first, last = match[1], match[2] or match[1]
        if int(first) > int(last):
            raise BadValue(f"the range {first}-{last} runs backwards", f"Write {last}-{first}")
        found.append((range(int(first), int(last) + 1), len(first)))
    return found


def _expand(text: str, room: int, excess: str = f"takes the fabric past {MAX_NODES:,} nodes") -> list[str]:
    """Slurm's host list, in the order written. Names are counted before any is made.

    Not ClusterShell's NodeSet, which sorts and drops repeats: the order places the nodes, and a repeat is an error.
    It also refuses `n[01-100]`, as does its RangeSet.
    """
    names: list[str] = []
    for pattern in _PATTERN.findall(text) or [""]:
        pieces = _BRACKETS.split(pattern.strip())
        literals, groups = pieces[::2], [spans(group) for group in pieces[1::2]]
        if len(groups) + sum(map(len, literals)) > 255:
            raise BadValue(f"{quoted(pattern)} is too long for a host's name", "Shorten it")
        if len(names) + prod(sum(len(run) for run, _ in group) for group in groups) > room:
            raise BadValue(f"{quoted(text)} {excess}", "Check the range")
        choices = [[str(number).zfill(width) for run, width in group for number in run] for group in groups]
        names += (literals[0] + "".join(map(str.__add__, numbers, literals[1:])) for numbers in product(*choices))
    return names


def expand_nodes(text: str, room: int) -> list[tuple[str | None, str]]:
    """The user, if given, and the name of each node in `[USER@]NAME`. There is room for so many more nodes."""
    if _ipv6_address(text.rpartition("@")[2]):
        raise BadValue(
            f"the IPv6 address {quoted(text)} cannot be a node's name",
            "Give the node a name and a host in the inventory: {name: node-a, host: 'ADDRESS'}",
        )
    nodes = []
    for word in _expand(text, room):
        user, at, name = word.rpartition("@")
        if re.fullmatch(r"[\w.-]+:\d+", name):
            raise BadValue(f"{quoted(name)} cannot be a node's name", "Give the SSH port apart: {name: NAME, port: N}")
        nodes.append((check_user(user) if at else None, check_name(name, "node's name")))
    return nodes


def expand_names(text: str, kind: str, most: int) -> list[str]:
    """A range of devices or switches, written as one of hosts is."""
    return _expand(text, most, f"is more than {most:,} {kind}")


def expand_addresses(text: str) -> list[str]:
    """The hosts that a node's `host` stands for."""
    if address := _ipv6_address(text):
        return [address]
    hosts = _expand(text, MAX_NODES)
    for host in hosts:
        if not (_HOST.fullmatch(host) or _ipv6_address(host) == host):
            remedy = "Give a host name, an ssh alias or an IP address; `user` and `port` have keys of their own"
            raise BadValue(f"{quoted(host)} cannot be a host", remedy)
    return hosts


def expand_hosts(words: Iterable[str]) -> list[str]:
    """Each `[USER@]NAME` that the words of a command line stand for, in the order written."""
    hosts: dict[str, str] = {}
    problems = []
    for word in words:
        try:
            for user, name in expand_nodes(word, MAX_NODES - len(hosts)):
                if name.lower() in hosts:
                    raise BadValue(f"duplicate node {quoted(name)}", "Name each node once")
                hosts[name.lower()] = f"{user}@{name}" if user else name
        except BadValue as bad:
            problems.append(bad.on_command_line())
    if problems:
        raise SpecError(problems)
    return list(hosts.values())


def is_this_machine(host: str) -> bool:
    """By its hostname. One of the two may lack the domain."""
    host, own = host.lower(), socket.gethostname().lower()
    return host in (own, own.partition(".")[0]) or own == host.partition(".")[0]
