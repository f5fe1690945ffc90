"""`ip -j route show table all dev NAME`, read so that a route can be added again."""

import json
from dataclasses import dataclass
from typing import Any

from parsers.errors import NotThisTool

# Each key with the word that `ip route add` takes it by, in the order in which it is given.
_WORDS = {"from": "from", "gateway": "via", "table": "table", "protocol": "proto", "scope": "scope"}
_WORDS |= {"prefsrc": "src", "metric": "metric", "pref": "pref"}
_READ_ELSEWHERE = {"type", "dst", "dev", "flags", "metrics"}


@dataclass(frozen=True)
class Route:
    words: tuple[str, ...]
    """As `ip route add` takes them, but for the device."""
    protocol: str
    """Who made it. `boot` is what a plain `ip route add` gives."""
    unsaid: tuple[str, ...]
    """The keys that `words` leave out, such as `nexthops` or `encap`."""


def parse(text: str) -> tuple[Route, ...]:
    try:
        return tuple(_route(entry) for entry in json.loads(text)[:] if entry)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotThisTool("ip -j route show") from error


def _route(entry: dict[str, Any]) -> Route:
    words = [*([entry["type"]] if "type" in entry else []), entry["dst"]]
    words += [word for key, name in _WORDS.items() if key in entry for word in (name, entry[key])]
    metrics = {name: value for group in entry.get("metrics", ()) for name, value in group.items()}
    words += [word for name in ("mtu", "advmss") if name in metrics for word in (name, metrics.pop(name))]
    words += ["onlink"] if "onlink" in entry.get("flags", ()) else []
    unsaid = sorted((entry.keys() - _WORDS.keys() - _READ_ELSEWHERE) | metrics.keys())
    return Route(tuple(map(str, words)), str(entry.get("protocol", "boot")), tuple(unsaid))
