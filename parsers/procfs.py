"""Files under /proc."""

import re

from parsers.errors import NotThisTool
from parsers.lines import INTEGER, first

_LISTENER = re.compile(r"\s*+\d++: [0-9A-F]++:([0-9A-F]{4}) [0-9A-F]++:[0-9A-F]{4} 0A ")


def parse_memlock(content: str) -> int | None:
    """From /proc/PID/limits: the soft limit on locked memory in bytes, or None for unlimited."""
    limit = first(rf"^Max locked memory\s++(unlimited|{INTEGER})\s", content.split("\n"))
    if limit is None:
        raise NotThisTool("/proc/self/limits")
    return None if limit == "unlimited" else int(limit)


def parse_listening(content: str) -> frozenset[int]:
    """From /proc/net/tcp, tcp6 or both: the ports in the LISTEN state."""
    if "local_address" not in content:
        raise NotThisTool("/proc/net/tcp")
    return frozenset(int(found[1], 16) for line in content.split("\n") if (found := _LISTENER.match(line)))
