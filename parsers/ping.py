"""ping from iputils; BusyBox and BSD summaries read too."""

import re
from dataclasses import dataclass

from parsers.text import DECIMAL, INTEGER, NUMBER, NotThisTool, first_float, first_int, matching_line, split

_SUMMARY = re.compile(rf"({INTEGER}) packets transmitted, ({INTEGER}) (?:packets )?received,.{{0,100}}% packet loss")
_REPLY = re.compile(r"\d{1,5} bytes from (?:\S{1,300} \((\S{1,100})\)|(\S{1,100}))[:,] (?:icmp_)?[sr]eq=")
_TOO_LONG = r"(?i)^(?:\S{0,40}ping6?: )?(?:local error|sendmsg|sendto): message too long"
_UNREACHABLE = r"(?i)^From .{1,400} unreachable|^(?:\S{0,40}ping6?|connect): .{0,40}(?:is unreachable|No route to host)"
_REFUSAL = r"^(?:\S{0,40}/)?ping6?: (?![Ww][Aa][Rr][Nn])|^connect: Network is unreachable"


@dataclass(frozen=True)
class Ping:
    """The counts are None without a summary. Some loss is a measurement; no reply at all is an `error`."""

    transmitted: int | None
    received: int | None
    duplicates: int
    loss_percent: float | None
    rtt_average_ms: float | None
    responders: tuple[str, ...]
    too_long: bool
    """This host refused to send a packet of that size. `local_mtu` is its limit, where ping names it."""
    local_mtu: int | None
    path_mtu: int | None
    unreachable: bool
    error: str | None


def parse(text: str) -> Ping:
    lines = split(text)
    summary = next((found for line in lines.all if (found := _SUMMARY.match(line))), None)
    responders = [(found[1] or found[2]).partition("%")[0] for line in lines.all if (found := _REPLY.match(line))]
    refusal = matching_line(_REFUSAL, lines.all)
    if not (summary or responders or refusal or matching_line(r"^PING6?[ (]\S.{0,600} bytes", lines.all)):
        raise NotThisTool("ping")

    totals = [summary[0]] if summary else []
    received = int(summary[2]) if summary else None
    path_mtu = rf"^From .{{1,400}} (?:Frag needed and DF set \(mtu = |Packet too big: mtu=)({INTEGER})"
    reason = refusal or matching_line(_UNREACHABLE, lines.all) or matching_line(path_mtu, lines.all)
    rtt = first_float(rf"^(?:rtt|round-trip) min/avg/max\S{{0,10}} = {DECIMAL}/({DECIMAL})/", lines.all)
    timed = any(_REPLY.match(line) and " time" in line for line in lines.whole)
    return Ping(
        transmitted=int(summary[1]) if summary else None,
        received=received,
        duplicates=first_int(rf"[ +]({INTEGER}) duplicates", totals) or 0,
        loss_percent=first_float(rf" ({NUMBER})% packet loss", totals),
        rtt_average_ms=rtt,
        responders=tuple(dict.fromkeys(responders)),
        too_long=bool(matching_line(_TOO_LONG, lines.all)),
        local_mtu=first_int(rf"(?i)message too long, mtu(?:=|: )({INTEGER})", lines.whole),
        path_mtu=first_int(path_mtu, lines.whole),
        unreachable=bool(matching_line(_UNREACHABLE, lines.all)),
        error=_error(received, reason)
        or ("the log ends before its round-trip times" if timed and rtt is None else None),
    )


def _error(received: int | None, reason: str | None) -> str | None:
    if received is None:
        return reason or "the log ends before ping's summary"
    if received == 0:
        return f"no reply ({reason})" if reason else "no reply"
    return None
