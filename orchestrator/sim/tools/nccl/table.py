"""nccl-tests' command line, and the table that it prints."""

import random
import re
from dataclasses import dataclass, replace

from orchestrator.sim.process import Process
from orchestrator.sim.tools.nccl.ranks import Rank
from orchestrator.sim.tools.nccl.rates import Collective, Pace

GIB = 1 << 30
STEP_BYTES = 1 << 20
CORRUPT_FROM_BYTES = 1 << 20
HEADER = (
    "#",
    f"#{'out-of-place':>74}{'in-place':>31}          ",
    "#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2 + " ",
    "#        (B)    (elements)                          " + "     (us)  (GB/s)  (GB/s)        " * 2 + " ",
)
_SIZE = re.compile(r"(\d+)([kmg]?)", re.IGNORECASE)


@dataclass(frozen=True)
class Sweep:
    min_bytes: int
    max_bytes: int
    factor: int
    gpus: int
    iterations: int
    warm_ups: int
    check: bool

    @property
    def buffers(self) -> int:
        """Send, receive, and the values to expect."""
        return 3 if self.check else 2

    @property
    def sizes_bytes(self) -> list[int]:
        sizes, size = [], self.min_bytes
        while size <= self.max_bytes:
            sizes.append(size)
            size = size * self.factor if self.factor > 1 and size else size + STEP_BYTES
        return sizes

    def within(self, memory_bytes: int) -> "Sweep":
        """Cut to what fits in the GPU. The tool goes by all of its memory, not by what is free."""
        reserve_bytes = min(-(-memory_bytes // (16 * GIB)), 4) * GIB
        most_bytes = min(self.max_bytes, (memory_bytes - reserve_bytes - GIB) // self.buffers)
        return replace(self, min_bytes=min(self.min_bytes, most_bytes), max_bytes=most_bytes)


def read_sweep(process: Process, program: str, args: list[str]) -> Sweep:
    usage = (f"USAGE: {program} ", "\t[-g,--ngpus <gpus per thread>] ", "\t[-b,--minbytes <min size in bytes>] ")
    if {"-h", "--help"} & set(args):
        process.quit(*usage, status=0)
    flags = dict(zip(args[::2], args[1::2], strict=False))
    if len(args) % 2 or flags.keys() - {"-b", "-e", "-f", "-g", "-n", "-w", "-c"}:
        process.not_modelled(args)

    def size(flag: str, name: str) -> int:
        found = _SIZE.fullmatch(flags.get(flag, "32M")) or process.fail(
            f"invalid size specified for '{name}'", status=255
        )
        return int(found[1]) << 10 * " kmg".index(found[2].lower() or " ")

    def count(flag: str, default: int, least: int = 0) -> int:
        text = flags.get(flag, str(default))
        return int(text) if text.isdecimal() and int(text) >= least else process.not_modelled(args)

    low, high = size("-b", "minbytes"), size("-e", "maxbytes")
    if low > high:
        process.fail(f"invalid sizes for 'minbytes' and 'maxbytes': {low} > {high}", status=255)
    return Sweep(low, high, count("-f", 1), count("-g", 1, 1), count("-n", 20, 1), count("-w", 1), count("-c", 1) > 0)


def preamble(program: str, sweep: Sweep, ranks: list[Rank]) -> list[str]:
    step = f"{sweep.factor}(factor)" if sweep.factor > 1 else f"{STEP_BYTES}(bytes)"
    return [
        f"# nccl-tests version 2.17.6 nccl-headers={ranks[0].version} nccl-library={ranks[0].version}",
        f"# Collective test starting: {program}",
        f"# nThread 1 nGpus {sweep.gpus} minBytes {sweep.min_bytes} maxBytes {sweep.max_bytes} step: {step} "
        f"warmup iters: {sweep.warm_ups} iters: {sweep.iterations} agg iters: 1 validation: {sweep.check:d} graph: 0",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank.number:2} Group  0 Pid {rank.pid:6} on {rank.hostname:>10} device {rank.ordinal:2} "
            f"[{rank.gpu.function.address[:-2]}] {rank.gpu.name}"
            for rank in ranks
        ),
    ]


@dataclass(frozen=True)
class Table:
    lines: list[str]
    wrong: int


def _cell(value: float, width: int) -> str:
    """Decimals are dropped as a value grows."""
    for decimals in (2, 1, 0):
        if len(text := f"{value:{width}.{decimals}f}") <= width:
            return text
    return f"{value:{width}.0e}"


def results(collective: Collective, sweep: Sweep, ranks: list[Rank], pace: Pace, dice: random.Random) -> Table:
    world = ranks[0].console.world
    corrupts = sweep.check and any(rank.host.software.nccl_corrupts for rank in ranks)
    shares = len(ranks) if collective.split else 1
    lines, rates, failures = [], [], 0
    for asked_bytes in sweep.sizes_bytes:
        count = asked_bytes // 4 // shares
        size = count * 4 * shares
        row = f"{size:12}  {count:12}  {'float':>8}  {collective.reduction:>6}  {collective.root:6}"
        for checked in (sweep.check, sweep.check and collective.checks_in_place):
            time_us = (pace.latency_us + size / pace.algbw_gbytes_s / 1e3) / world.jitter(dice)
            algbw = size / time_us / 1e3
            rates.append(algbw * collective.bus_factor(len(ranks)))
            wrong = dice.randint(1, 4096) if corrupts and checked and size >= CORRUPT_FROM_BYTES else 0
            failures += bool(wrong)
            row += f"  {_cell(time_us, 7)}  {_cell(algbw, 6)}  {_cell(rates[-1], 6)}  {wrong if checked else 'N/A':>6}"
        lines.append(row)
    lines.append(f"# Out of bounds values : {failures} {'FAILED' if failures else 'OK'}")
    lines.append(f"# Avg bus bandwidth    : {sum(rates) / len(rates):g} ")
    return Table(lines, failures)
