"""`rdma_topo check`, from rdma-core's kernel-boot directory.

It exits 0 when every check is OK, and 100 after a FAIL line or an `E:` line. It prints no closing line, so only its
exit status shows that it finished. The first release stops at its first FAIL.
"""

import re
from dataclasses import dataclass

from parsers.errors import NotThisTool
from parsers.lines import complaint, split

_RESULT = re.compile(r"(OK|FAIL)\s++(\S.*)")
_NO_TOPOLOGY = r"^E: No (?:ConnectX DMA Direct functions|supported topology) detected"
_REFUSAL = (
    rf"{_NO_TOPOLOGY}|^E: (?:Unexpected topology|Need access to the PCI VPD|Cannot read sysfs|Missing required sysfs)"
    r"|^ValueError: CX DMA function"
)


@dataclass(frozen=True)
class Check:
    """A FAIL line is a result, not an `error`: that is for a check that could not run, as without root."""

    passed: tuple[str, ...]
    failed: tuple[str, ...]
    no_topology: bool
    """It found no Data Direct function, or other layout that it knows how to check."""
    error: str | None


def parse_check(text: str) -> Check:
    lines = split(text)
    results = [found for line in lines.whole if (found := _RESULT.fullmatch(line))]
    refusal = complaint(_REFUSAL, lines.all)
    if not (results or refusal):
        raise NotThisTool("rdma_topo check")
    crash = complaint(r"^E: |^\w{1,40}Error: ", lines.all)
    return Check(
        passed=tuple(found[2] for found in results if found[1] == "OK"),
        failed=tuple(found[2] for found in results if found[1] == "FAIL"),
        no_topology=bool(complaint(_NO_TOPOLOGY, lines.all)),
        error=refusal or crash or ("the last line has no end, and is left out" if lines.tail else None),
    )
