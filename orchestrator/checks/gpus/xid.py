"""What each Xid and SXid means for a GPU, after NVIDIA's Xid catalogue."""

from collections.abc import Sequence
from typing import Literal

from orchestrator.record import causes
from orchestrator.record.results import Problem, Status, fault
from parsers.kernel_log import OFF_THE_BUS, Xid

Weight = Literal["fail", "warn"]

RECOVERY_CHANGED = 154
_NVLINK_5 = range(144, 151)
OF_NVLINK = frozenset((74, 136, 155, *_NVLINK_5))
# The catalogue's first step is a reset, a restart or a look at the hardware, or they are uncorrected memory errors.
_SERIOUS = frozenset(
    (46, 48, 54, 62, 64, 74, OFF_THE_BUS, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158, 167, 169, 171, 172)
)
# The GPU carries on, but its memory, its link to the CPU or its power smoothing is wearing.
_WEAR = frozenset((63, 92, 94, 121, 157, 160, 161, 164, 165))
_LAST_KNOWN = 172

RESET = "Reset it with `sudo nvidia-smi -r`, or restart the node."
TO_THE_VENDOR = "If it happens again, send the output of `sudo nvidia-bug-report.sh` to the vendor."


def weight(xid: Xid) -> Weight | None:
    """None for one that an application caused, or that the catalogue says to ignore."""
    if xid.of_switch or xid.code in _NVLINK_5:
        return "fail" if xid.fatal else None
    if xid.code == RECOVERY_CHANGED:
        return None if xid.recovery == "None" else "fail" if xid.recovery else "warn"
    return "fail" if xid.code in _SERIOUS else "warn" if xid.code in _WEAR or xid.code > _LAST_KNOWN else None


def since_reset(xids: Sequence[Xid]) -> Sequence[Xid]:
    """Of one GPU's lines, those after the driver last said that it needs no recovery."""
    return xids[max((n + 1 for n, xid in enumerate(xids) if xid.recovery == "None"), default=0) :]


def telling(xids: Sequence[Xid]) -> Xid | None:
    """The first of the worst. An Xid 154 only follows another."""
    counting = (xid for xid in xids if weight(xid))
    return min(
        counting,
        key=lambda xid: (weight(xid) != "fail", xid.code != OFF_THE_BUS, xid.code == RECOVERY_CHANGED),
        default=None,
    )


def problem(part: str, xid: Xid, when: str, at_most: Status = "fail") -> Problem:
    status: Status = at_most if weight(xid) == "fail" else "warn"
    logged = f"{'SXid' if xid.of_switch else 'Xid'} {xid.code}{when and ' '}{when}: {xid.message[:120]}."
    if xid.of_switch:
        summary = f"{part} has an NVSwitch ({xid.slot}) that logged {logged}"
        return fault(causes.SXID, [part], summary, f"Restart the node. {TO_THE_VENDOR}", status)
    if xid.code == OFF_THE_BUS:
        remedy = "Power-cycle the node, and check that GPU's power and seating."
    else:
        remedy = RESET if weight(xid) == "fail" else "The GPU carries on."
    where = "" if part == xid.slot else f" ({xid.slot})"
    return fault(causes.XID, [part], f"{part}{where} logged {logged}", f"{remedy} {TO_THE_VENDOR}", status)
