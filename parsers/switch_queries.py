"""What the Ethernet switches' operating systems share: a table of commands, whose answers add up to a `Switch`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from parsers.switch import Neighbor, PortCounters, Roce, Switch, SwitchPort, Topic, Transceiver
from parsers.text import DECIMAL, NotThisTool

T = TypeVar("T")
Fields = dict[str, Any]

_DARK_DBM = -30
_MAC = re.compile(r"(?i)(?:[0-9a-f]{2}:){5}[0-9a-f]{2}|(?:[0-9a-f]{4}\.){2}[0-9a-f]{4}")
_SWITCH_SYSTEM = re.compile("Cumulus Linux|Arista Networks|SONiC")
_BREAKOUT = re.compile(r"[s/]\d+$")


@dataclass(frozen=True)
class Facts:
    """What one command says."""

    ports: Mapping[str, Fields] = field(default_factory=dict)
    """By port: fields of `SwitchPort`, `PortCounters` and `Transceiver`."""
    switch: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class Query:
    command: str
    parse: Callable[[str], Facts]
    topics: tuple[Topic, ...] = ()
    """What is lost if it fails. An operating system's first query lists the ports, and everything is."""
    counts: bool = False
    """It has counters."""
    sudo: bool = False
    means_none: tuple[str, ...] = ()
    """Complaints that say that the switch runs no BGP."""
    for_one_port: "Callable[[str], Query] | None" = None
    """The slow way, for a release that lacks the command."""

    def read(self, output: str) -> Facts:
        try:
            return self.parse(output)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise NotThisTool(self.command) from error


def assemble(name: str, listing: Facts, others: Iterable[Facts], unread: Mapping[Topic, str]) -> Switch:
    """`listing` says which ports there are."""
    answers = [listing, *others]
    known = _by_port(answers)
    ports = tuple(_port(each, known) for each in sorted(listing.ports, key=_natural))
    # Where RoCE is set port by port, one that is left out has no PFC, and the switch's setting is that of most.
    if any(port.roce for port in ports):
        ports = tuple(replace(port, roce=port.roce or Roce(lossless=False)) for port in ports)
    usual = Counter(port.roce for port in ports if port.up and port.roce).most_common(1)
    own = {key: value for facts in answers for key, value in facts.switch.items()}
    return Switch(name, ports, **{"roce": usual[0][0] if usual else None, **own}, unread=unread)


def counters(answers: Iterable[Facts]) -> dict[str, PortCounters]:
    return {name: _picked(PortCounters, known) for name, known in _by_port(answers).items()}


def _by_port(answers: Iterable[Facts]) -> dict[str, Fields]:
    known: dict[str, Fields] = defaultdict(lambda: {"errors": {}})
    for name, said in (each for facts in answers for each in facts.ports.items()):
        errors = known[name]["errors"] | _given(said.get("errors", {}))
        known[name] |= _given(said) | {"errors": errors}
    return dict(known)


def _port(name: str, known: Mapping[str, Fields]) -> SwitchPort:
    own = known[name]
    module = _picked(Transceiver, known.get(_BREAKOUT.sub("", name), {}) | own)
    if own["up"]:
        # A module lists all its lanes. One with no light at all is not part of a link that is up.
        module = replace(module, rx_power_dbm=tuple(dbm for dbm in module.rx_power_dbm if dbm > _DARK_DBM))
    nested = {"counters": _picked(PortCounters, own), "transceiver": None if module == Transceiver() else module}
    return _picked(SwitchPort, own | nested | {"name": name} | ({} if own["up"] else {"speed_gbps": None}))


def _picked(kind: Callable[..., T], known: Fields) -> T:
    return kind(**{each.name: known[each.name] for each in fields(kind) if each.name in known})  # type: ignore[arg-type]


def _given(said: Fields) -> Fields:
    return {key: value for key, value in said.items() if value is not None}


def _natural(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", name)))


def document(output: str) -> Any:
    """The JSON in a command's output. A login's start-up files may have printed something before it."""
    start = re.search(r"(?m)^[{\[]", output)
    return json.loads(output[start.start() if start else 0 :])


def named(entries: Mapping[str, T], pattern: str) -> Iterator[tuple[str, T]]:
    """The entries of front-panel ports."""
    found = [(name, entry) for name, entry in entries.items() if re.fullmatch(pattern, name)]
    if not found:
        raise ValueError("no ports")
    return iter(found)


def anywhere(value: object, key: str) -> Iterator[Any]:
    """Every value of this key, however deep it lies."""
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield from [inner] if name == key else anywhere(inner, key)


def word(value: object) -> str | None:
    """None where the switch has none to give."""
    if not (value is None or isinstance(value, str)):
        raise TypeError(value)
    return None if value is None or value.strip() in ("", "-", "N/A", "n/a") else value.strip()


def count(value: object) -> int | None:
    digits = str(value) if isinstance(value, int) else word(value)
    if digits and not re.fullmatch(r"[0-9,]{1,27}", digits):
        raise ValueError(value)
    return None if digits is None else int(digits.replace(",", ""))


def total(values: Iterable[object]) -> int | None:
    counts = [each for each in map(count, values) if each is not None]
    return sum(counts) if counts else None


def measured(value: object, unit: str) -> float | None:
    """From text such as `0.86 mW / -0.64 dBm`. No light at all is given as -40 dBm, the least that modules report."""
    found = re.search(rf"(-?{DECIMAL}|-inf) ?{unit}", word(value) or "")
    return found and max(float(found[1]), -40)


def speed_gbps(value: object) -> float | None:
    found = re.fullmatch(rf"({DECIMAL})([MG])", word(value) or "")
    return found and float(found[1]) / (1000 if found[2] == "M" else 1)


def fec(value: object) -> str | None:
    """None for `auto`, which does not say what the link has settled on."""
    modes = {"rs": "rs|reedsolomon", "baser": "baser|fc|firecode", "off": "off|none|disabled"}
    return next((mode for mode, names in modes.items() if re.match(names, (word(value) or "").lower())), None)


def priorities(value: object) -> frozenset[int]:
    listed = str(value) if isinstance(value, int) else word(value)
    return frozenset(map(int, listed.split(","))) if listed else frozenset()


def neighbor(device: object, port_id: object, description: object, system: object = None) -> Neighbor | None:
    """A host's lldpd gives its port's MAC address as the id, and its name as the description."""
    name, port = word(device) or "", (word(port_id) or "").strip('"')
    is_switch = True if _SWITCH_SYSTEM.search(word(system) or "") else None
    if _MAC.fullmatch(port):
        return Neighbor(name, word(description) or port, re.sub("[:.]", "", port).lower(), bool(is_switch))
    return Neighbor(name, port, None, is_switch) if name or port else None


def present(heard: Iterable[tuple[Neighbor | None, float]]) -> Neighbor | None:
    """Of a port's neighbours, each with when it was heard of. None where that does not tell them apart.

    A moved cable's former one stays listed for minutes. A NIC's firmware may announce itself too, without a name.
    """
    ranks = {each: (bool(each.device), time_s) for each, time_s in heard if each}
    best = [each for each, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None
