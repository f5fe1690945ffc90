"""What perftest prints when all goes well."""

import random
from functools import lru_cache

from orchestrator.sim.gids import Gid
from orchestrator.sim.tools.perftest_options import RULE, Options

WAITING = ("", "*" * 36, "* Waiting for client to connect... *", "*" * 36)
_SEQUENCES = 251


@lru_cache(maxsize=4096)
def banner(options: Options, device: str, mtu: int, gid_index: int | None) -> str:
    """`gid_index` is None on InfiniBand, where LIDs are used."""
    latency = options.latency
    lines = [
        RULE,
        f"                    RDMA_Write {'Latency' if latency else 'BW'} Test",
        f" Dual-port       : OFF\t\tDevice         : {device}",
        f" Number of qps   : {options.queue_pairs}\t\tTransport type : IB",
        " Connection type : RC\t\tUsing SRQ      : OFF",
        f" PCIe relax order: {'OFF' if latency else 'ON'}\t\tLock-free      : OFF",
        " ibv_wr* API     : ON\t\tUsing DDP      : OFF",
        *([" TX depth        : 1"] if latency else [" TX depth        : 128", " CQ Moderation   : 1"]),
        f" Mtu             : {mtu}[B]",
        f" Link type       : {'IB' if gid_index is None else 'Ethernet'}",
        *([] if gid_index is None else [f" GID index       : {gid_index}"]),
        f" Max inline data : {220 if latency else 0}[B]",
        " rdma_cm QPs\t : OFF",
        " Data ex. method : Ethernet",
        RULE,
    ]
    return "\n".join(lines)


def addresses(lid: int, gid: Gid | None, queue_pairs: int, pid: int) -> str:
    """One end's queue pairs, each described as the local one."""
    own = f" local address: LID {f'{lid:#04x}' if lid else '0000'} "
    gid_line = f"\n GID: {gid.decimal}" if gid else ""
    return own + f"{gid_line}\n{own}".join(_queues(queue_pairs, pid % _SEQUENCES)) + gid_line


@lru_cache(maxsize=1024)
def _queues(count: int, seed: int) -> list[str]:
    return [
        f"QPN {0x129 + n:#06x} PSN {(seed + n + 1) * 7919 % 0xFFFFFF:#08x} RKey 0x184300 "
        f"VAddr {0x7F8CFE000000 + (n << 16):#016x}"
        for n in range(count)
    ]


def header(options: Options) -> str:
    if not options.latency:
        unit = "Gb/sec" if options.gbits else "MiB/sec"
        return f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
    if options.duration_s:
        return " #bytes        #iterations       t_avg[usec]    tps average"
    return (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]"
        "   99% percentile[usec]   99.9% percentile[usec] "
    )


def bandwidth_row(options: Options, rate_gbps: float, measured_s: float) -> str:
    messages_per_s = rate_gbps * 1e9 / 8 / options.size_bytes
    average = rate_gbps if options.gbits else rate_gbps * 1e9 / 8 / 2**20
    iterations = round(messages_per_s * measured_s)
    peak = 0 if options.duration_s or options.iterations > 20000 else average * 1.001
    size, mpps = options.size_bytes, messages_per_s / 1e6
    if rate_gbps < 0.1:
        return f" {size:<7}    {iterations}           {peak:<7.6f}            {average:<7.6f}            {mpps:<7.6f}"
    return f" {size:<7}    {iterations:<10}       {peak:<7.2f}            {average:<7.2f}\t\t     {mpps:<7.6f}"


def latency_row(options: Options, mean_us: float, dice: random.Random) -> str:
    if options.duration_s:
        per_s = 1e6 / (2 * mean_us)
        iterations = round(per_s * options.duration_s / 2)
        return f" {options.size_bytes:<7}       {iterations}            {mean_us:<7.2f}        {per_s:<7.2f}"
    worst_us = mean_us * dice.uniform(1.3, 2.2)
    return (
        f" {options.size_bytes:<7} {options.iterations}          {mean_us * 0.96:<7.2f}        {worst_us:<7.2f}"
        f"      {mean_us * 0.997:<7.2f}  \t       {mean_us:<7.2f}     \t0.00   \t\t{mean_us * 1.08:<7.2f} \t\t"
        f"{worst_us:<7.2f}"
    )
