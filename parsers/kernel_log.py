"""NVIDIA's Xid and SXid lines in a kernel log, as dmesg or journalctl prints it."""

import re
from dataclasses import dataclass

from parsers.text import NotThisTool, visible

_SLOT = r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?"
_XID = re.compile(rf"(NVRM: |S)Xid \((?:PCI:)?{_SLOT}\): ([0-9]{{1,6}}),(.{{0,400}})", re.IGNORECASE)
# The driver says this without an Xid if the GPU is gone before it has been started.
_OFF_THE_BUS = re.compile(rf"NVRM: GPU {_SLOT}: (GPU has fallen off the bus)", re.IGNORECASE)
_PROCESS = re.compile(r"pid=[^,]{0,20}, name=.{0,16}?,")
_SEVERITY = re.compile(r"\b(Non-?)?fatal\b", re.IGNORECASE)
_RECOVERY = re.compile(r"recovery action changed from .{1,60} to 0x[0-9a-f]{1,8} \(([^()]{1,60})\)")
UPTIME = re.compile(r"(?:<[0-9]{1,3}>)?\[ {0,8}([0-9]{1,9}\.[0-9]{1,9})\]")
_OTHER_STAMP = re.compile(r"\[\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}\]|.{0,100}? kernel: ")
OFF_THE_BUS = 79
_LONGEST_PREFIX = 100


@dataclass(frozen=True)
class Xid:
    time_s: float | None
    """Since the kernel started. None where the log gives a date, or no time."""
    slot: str
    """A PCI address without its function: "0000:9b:00"."""
    code: int
    of_switch: bool
    """An NVSwitch's SXid, whose codes are its own."""
    fatal: bool | None
    """NVLink's and NVSwitch's lines say which they are."""
    recovery: str | None
    """What the driver has come to ask for, in an Xid 154. "None" is its word for nothing."""
    message: str


@dataclass(frozen=True)
class KernelLog:
    xids: tuple[Xid, ...]
    first_s: float | None
    last_s: float | None
    """The times of the oldest and the newest line of any kind."""
    error: str | None


def parse(text: str) -> KernelLog:
    xids, times, stamped, error = [], [], False, None
    for line in visible(text).splitlines():
        # Not `split`, which would take the time for a launcher's prefix.
        uptime = UPTIME.search(line, 0, _LONGEST_PREFIX)
        time_s = float(uptime[1]) if uptime else None
        times += [] if time_s is None else [time_s]
        stamped = stamped or bool(uptime or _OTHER_STAMP.match(line))
        if found := _XID.search(line):
            xids.append(_xid(time_s, found))
        elif found := _OFF_THE_BUS.search(line):
            xids.append(Xid(time_s, _slot(found[1], found[2]), OFF_THE_BUS, False, None, None, found[3]))
        elif "Xid (" in line:
            error = "one Xid line cannot be read"
    if not (xids or stamped or error):
        raise NotThisTool("dmesg")
    return KernelLog(tuple(xids), times[0] if times else None, max(times, default=None), error)


def _slot(domain: str, rest: str) -> str:
    return f"{int(domain, 16):04x}:{rest.lower()}"


def _xid(time_s: float | None, found: re.Match[str]) -> Xid:
    # Whoever runs a program chooses its name, which must not be taken for the driver's words.
    message = " ".join(_PROCESS.sub("", found[5], count=1).split()).rstrip(".")
    severity, recovery = _SEVERITY.search(message), _RECOVERY.search(message)
    fatal = not severity[1] if severity else None
    of_switch = found[1].upper() == "S"
    return Xid(time_s, _slot(found[2], found[3]), int(found[4]), of_switch, fatal, recovery and recovery[1], message)
