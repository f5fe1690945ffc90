"""Files under /proc."""

import re

from parsers.errors import NotThisTool
from parsers.lines import INTEGER, first

_SOCKET = re.compile(r"\s*+\d++: [0-9A-F]++:(?P<near>[0-9A-F]{4}) [0-9A-F]++:(?P<far>[0-9A-F]{4}) (?P<state>\w\w) ")
_LISTEN, _SYN_SENT = "0A", "02"


def parse_memlock(content: str) -> int | None:
    """From /proc/PID/limits: the soft limit on locked memory in bytes, or None for unlimited."""
    limit = first(rf"^Max locked memory\s++(unlimited|{INTEGER})\s", content.split("\n"))
    if limit is None:
        raise NotThisTool("/proc/self/limits")
    return None if limit == "unlimited" else int(limit)


def parse_listening(content: str) -> frozenset[int]:
    """From /proc/net/tcp, tcp6 or both: the ports in the LISTEN state."""
    return _ports(content, _LISTEN, "near")


def parse_connecting(content: str) -> frozenset[int]:
    """From /proc/net/tcp: the far ports of connections that still wait for their first answer."""
    return _ports(content, _SYN_SENT, "far")


def _ports(content: str, state: str, end: str) -> frozenset[int]:
    if "local_address" not in content:
        raise NotThisTool("/proc/net/tcp")
    sockets = (found for line in content.split("\n") if (found := _SOCKET.match(line)))
    return frozenset(int(socket[end], 16) for socket in sockets if socket["state"] == state)
