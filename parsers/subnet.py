"""A whole InfiniBand subnet, as iblinkinfo, ibnetdiscover, ibqueryerrors and sminfo print it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from parsers.switch import Neighbor, PortCounters, Switch, SwitchPort
from parsers.text import INTEGER, NotThisTool, first, first_int, matching_line, split

# A managed switch describes itself as MF0;HOSTNAME:MODEL/U1.
_MANAGED = re.compile(r"MF\d+;([^:]+):")
# An unmanaged one gives its chip and maker, as do all the others of its kind.
_UNMANAGED = re.compile(r"Mellanox Technologies$")
_AGGREGATION_NODE = "Mellanox Technologies Aggregation Node"
_LANE_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
# iblinkinfo gives the signalling rate.
_LANE_GBPS |= {
    "2.5": 2.5,
    "5.0": 5,
    "10.0": 10,
    "14.0625": 14,
    "25.78125": 25,
    "53.125": 50,
    "106.25": 100,
    "212.5": 200,
}


def switch_name(description: str) -> str | None:
    if managed := _MANAGED.match(description):
        return managed[1]
    return None if _UNMANAGED.search(description) else description or None


@dataclass(frozen=True)
class Socket:
    """One port of a switch or an adapter."""

    guid: str
    """A switch's, or an adapter port's own, in 16 hex digits."""
    number: int
    is_switch: bool
    description: str
    lid: int | None = None
    far: tuple[str, int] | None = None
    """The GUID and number at the other end of its cable."""
    up: bool = False
    """It carries data, as far as the tool says."""
    enabled: bool | None = None
    lanes: int | None = None
    speed_gbps: float | None = None


@dataclass(frozen=True)
class Subnet:
    sockets: tuple[Socket, ...]
    error: str | None


_GUID, _NUMBER = r"[0-9a-f]{16}", r"[0-9]{1,5}"
_LINK_ROW = re.compile(
    rf'0x(?P<guid>{_GUID}) "(?P<text>.{{0,300}}?)" ++(?P<lid>{_NUMBER}) ++(?P<port>{_NUMBER})\[[ 0-9]{{0,3}}\] '
    r"==\((?P<rate>[^/]{0,80}?) *+(?P<state>[A-Za-z]{1,20})/ *+(?P<physical>[^)]{1,40})\)[^=]{0,40}==> ++"
    rf'(?:0x(?P<far>{_GUID}) ++{_NUMBER} ++(?P<far_port>{_NUMBER})\[.*+|\[ *+\] "" \( *+\)|"Port not available")'
)
_PORTS_ROW = re.compile(
    rf"(?P<kind>SW|CA|RT) ++(?P<lid>{_NUMBER}) ++(?P<port>{_NUMBER}) 0x(?P<guid>{_GUID}) (?P<rate>\S++ \S++) ++"
    rf"(?:- \w\w ++{_NUMBER} ++(?P<far_port>{_NUMBER}) 0x(?P<far>{_GUID}) \( )?'(?P<text>.{{0,300}}?)'(?: - '.*' \))?"
)
_NODE = re.compile(rf'(Switch|Ca|Rt)\s++{_NUMBER} "[SHR]-({_GUID})"\s++# "(.{{0,300}})"(?:.*? lid ({_NUMBER}))?.*+')
_NODE_PORT = re.compile(
    rf"\[(?P<port>{_NUMBER})\](?:\[ext \d++\])?(?:\((?P<guid>[0-9a-f]{{1,16}})\))?\s++"
    rf'"[SHR]-(?P<node>{_GUID})"\[(?P<far_port>{_NUMBER})\](?:\[ext \d++\])? ?(?:\((?P<far>[0-9a-f]{{1,16}})\))?\s++'
    rf'#.*" lid {_NUMBER} (?P<rate>\S++).*+'
)
_RATE = re.compile(r" *+([0-9]{1,2})[xX] *+([\w.]++)?")


def parse_links(text: str) -> Subnet:
    """From `iblinkinfo -l`, `ibnetdiscover` or `ibnetdiscover -p`. Each lists a link from both of its ends."""
    lines = split(text).all
    sockets = [*_of_iblinkinfo(lines), *_of_ports_report(lines), *_of_topology_file(lines)]
    if not sockets:
        raise NotThisTool("ibnetdiscover or iblinkinfo -l")
    far = {(each.guid, each.number): each.far for each in sockets}
    odd = next((each for each in sockets if each.far and far.get(each.far) != (each.guid, each.number)), None)
    if odd:
        return Subnet(tuple(sockets), f"the far end of port {odd.number} of 0x{odd.guid} is missing, so it is cut off")
    return Subnet(tuple(sockets), "it lists a port twice" if len(far) < len(sockets) else None)


def _socket(row: re.Match[str], guid: str, description: str, lid: str | None, far: str | None) -> Socket:
    """The width and speed of a port without a link mean nothing."""
    socket = Socket(guid.zfill(16), int(row["port"]), False, description.strip(), int(lid) if lid else None)
    if not far:
        return socket
    rate = _RATE.match(row["rate"])
    lanes, lane_gbps = (int(rate[1]), _LANE_GBPS.get(rate[2])) if rate else (None, None)
    speed_gbps = lanes * lane_gbps if lanes and lane_gbps else None
    return replace(socket, far=(far.zfill(16), int(row["far_port"])), up=True, lanes=lanes, speed_gbps=speed_gbps)


def _of_iblinkinfo(lines: Iterable[str]) -> Iterator[Socket]:
    rows = list(filter(None, map(_LINK_ROW.fullmatch, lines)))
    # Each port of an adapter has a GUID of its own.
    ports = Counter(guid for guid, _ in {(row["guid"], row["port"]) for row in rows})
    for row in rows:
        yield replace(
            _socket(row, row["guid"], row["text"], row["lid"], row["far"]),
            is_switch=ports[row["guid"]] > 1,
            up=row["state"] == "Active",
            enabled=row["physical"] != "Disabled",
        )


def _of_ports_report(lines: Iterable[str]) -> Iterator[Socket]:
    for row in filter(None, map(_PORTS_ROW.fullmatch, lines)):
        if int(row["port"]):
            socket = _socket(row, row["guid"], row["text"], row["lid"], row["far"])
            yield replace(socket, is_switch=row["kind"] == "SW")


def _of_topology_file(lines: Iterable[str]) -> Iterator[Socket]:
    node = None
    for line in lines:
        node = _NODE.fullmatch(line) or node
        if node and (row := _NODE_PORT.fullmatch(line)):
            socket = _socket(row, row["guid"] or node[2], node[3], node[4], row["far"] or row["node"])
            yield replace(socket, is_switch=node[1] == "Switch")


def switches(sockets: Sequence[Socket], counters: Mapping[tuple[str, int], PortCounters]) -> tuple[Switch, ...]:
    """One that has no name, or the same as another, is called by its GUID. SHARP's inner ports are left out."""
    own = {each.guid: switch_name(each.description) for each in sockets if each.is_switch}
    uses = Counter(name.lower() for name in own.values() if name)
    names = {guid: name if name and uses[name.lower()] == 1 else f"0x{guid}" for guid, name in own.items()}
    described = {each.guid: each.description for each in sockets}
    ports: dict[str, list[SwitchPort]] = {guid: [] for guid in names}
    for each in sorted((each for each in sockets if each.is_switch), key=lambda each: each.number):
        guid, number = each.far or ("", 0)
        if described.get(guid) != _AGGREGATION_NODE:
            far = Neighbor(names.get(guid) or described.get(guid, ""), str(number), guid, guid in names)
            port = SwitchPort(
                name=str(each.number),
                up=each.up,
                enabled=each.enabled,
                speed_gbps=each.speed_gbps,
                lanes=each.lanes,
                neighbor=far if each.far else None,
                counters=counters.get((each.guid, each.number), PortCounters()),
            )
            ports[each.guid].append(port)
    return tuple(Switch(name=names[guid], ports=tuple(own), id=guid) for guid, own in ports.items())


# Only these show damage on the port's own cable. PortRcvRemotePhysicalErrors are another cable's, and PortXmitWait
# is congestion.
_DAMAGE = ("SymbolErrorCounter", "LinkErrorRecoveryCounter", "PortRcvErrors", "LocalLinkIntegrityErrors")
_DOWNS, _DISCARDS, _SENT, _RECEIVED = "LinkDownedCounter", "PortXmitDiscards", "PortXmitData", "PortRcvData"
# The original counters stop at their largest value.
_BITS = dict(zip((*_DAMAGE, _DOWNS, _DISCARDS, _SENT, _RECEIVED), (16, 8, 16, 4, 8, 16, 32, 32), strict=True))
_BYTES_PER_WORD = 4
_COUNTS_ROW = re.compile(rf"GUID 0x([0-9a-f]{{1,16}}) port ({_NUMBER}):(.*+)")
_COUNT = re.compile(rf"\[(\w{{1,60}}) == ({INTEGER})( \([^)]{{1,30}}\))?\]")
_FAILED = re.compile(rf"(\w++) query failed on .*, Lid ({_NUMBER}) .*?port ({_NUMBER})$")
_ALL_PORTS = 255


@dataclass(frozen=True)
class Counts:
    values: Mapping[tuple[str, int], Mapping[str, int]]
    """By GUID and port. The error report leaves out whatever is zero."""
    saturated: frozenset[tuple[str, int, str]]
    failed: frozenset[tuple[int, int | None]]
    """The LID and port of what did not answer. None is the whole switch."""
    nodes: int | None
    error: str | None


def parse_ibqueryerrors(text: str) -> Counts:
    """Takes both output streams. It exits 0 when it has checked nothing, so only its summary shows that it ran."""
    lines = split(text).all
    nodes = first_int(rf"^## Summary: ({INTEGER}) nodes checked", lines)
    refusal = matching_line(r"^Query SA failed|iberror: |^discover failed|^Failed to ", lines)
    values: dict[tuple[str, int], dict[str, int]] = {}
    saturated = set()
    for row in filter(None, map(_COUNTS_ROW.fullmatch, lines)):
        port = row[1].zfill(16), int(row[2])
        for name, digits, scaled in _COUNT.findall(row[3]):
            values.setdefault(port, {})[name] = int(digits)
            # An error counter has a scaled figure beside it only where it is 64 bits wide.
            if int(digits) + 1 == 2 ** _BITS.get(name, 64) and (not scaled or name in (_SENT, _RECEIVED)):
                saturated.add((*port, name))
    if nodes is None and not (values or refusal):
        raise NotThisTool("ibqueryerrors")
    failures = list(filter(None, map(_FAILED.search, lines)))
    failed = {(int(f[2]), None if f[1] == "classportinfo" or int(f[3]) == _ALL_PORTS else int(f[3])) for f in failures}
    error = refusal
    if not matching_line("^## Suppressed:", lines):
        error = error or "it ended before its summary"
    elif (first_int(rf"^## ++({INTEGER}) PMA query failures", lines) or 0) > len(failures):
        error = error or "some switches did not answer"
    return Counts(values, frozenset(saturated), frozenset(failed), nodes, error)


def port_counters(socket: Socket, errors: Counts, data: Counts) -> PortCounters:
    """Empty unless both were read."""
    port = socket.guid, socket.number
    words, counts = data.values.get(port, {}), errors.values.get(port, {})
    unanswered = any((socket.lid, own) in each.failed for each in (errors, data) for own in (socket.number, None))
    if unanswered or not words.keys() >= {_SENT, _RECEIVED}:
        return PortCounters()
    stuck = frozenset(name for name in _BITS if any((*port, name) in each.saturated for each in (errors, data)))
    return PortCounters(
        rx_bytes=None if _RECEIVED in stuck else words[_RECEIVED] * _BYTES_PER_WORD,
        tx_bytes=None if _SENT in stuck else words[_SENT] * _BYTES_PER_WORD,
        errors={name: counts.get(name, 0) for name in _DAMAGE},
        discards=counts.get(_DISCARDS, 0),
        link_changes=counts.get(_DOWNS, 0),
        waits=counts.get("PortXmitWait", 0),
        saturated=stuck,
    )


def parse_sminfo(text: str) -> bool:
    """Whether a master subnet manager answered. An error begins with the path by which the program was started."""
    lines = split(text).all
    state = first(r"^sminfo: sm lid \d++ .* state \d++ (SMINFO_(?:NOTACT|DISCOVER|STANDBY|MASTER))$", lines)
    if not (state or matching_line(r"sminfo: iberror: failed: query$", lines)):
        raise NotThisTool("sminfo")
    return state == "SMINFO_MASTER"
