"""dmesg, and the script that keeps only its Xid lines."""

from dataclasses import dataclass, field

from orchestrator.sim.process import Process, installed

UP_S = 86400.0
"""How long a node has been up when it is first contacted."""


@dataclass
class KernelRing:
    lines: list[tuple[float, str]] = field(
        default_factory=lambda: [(0.0, "Linux version"), (21.5, "NVRM: loading NVIDIA UNIX Open Kernel Module")]
    )
    """Each with its seconds since the kernel started."""
    restricted: bool = True
    """kernel.dmesg_restrict, which Ubuntu and Debian set."""


@installed("dmesg")
async def dmesg(process: Process, args: list[str]) -> None:
    if args:
        process.not_modelled(args)
    ring = process.host.state(KernelRing)
    if ring.restricted and not process.root:
        process.fail("dmesg: read kernel buffer failed: Operation not permitted")
    process.say(*(f"[{time_s:12.6f}] {text}" for time_s, text in ring.lines))


async def xid_lines(process: Process, program: str) -> None:
    await process.exec([program], "railcheck-xid: 1: {}: not found")
    lines, process.stdout = process.stdout, []
    times = [line[: line.index("]") + 1] for line in lines]
    process.say(*times[:1], *(line for line in lines if "Xid (" in line), *times[-1:] or ["[0.0]"], "end")
