"""Holds a log that someone saved against a design's limits. It cannot prove what a run proves about validity."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.checks import limits
from orchestrator.checks.gpus import nvbandwidth
from orchestrator.checks.nccl import check as nccl
from orchestrator.checks.nccl import limits as nccl_limits
from orchestrator.probes import rdma
from orchestrator.record.results import Limit, Result, Status
from orchestrator.spec.fabric import Fabric
from parsers import nccl_debug, nccl_tests, perftest
from parsers.errors import NotThisTool
from parsers.nvbandwidth import Log as NvbandwidthLog

JUDGED = ("perftest-bw", "perftest-lat", "nccl-tests", "nvbandwidth")
# Below this, a write's time is mostly overhead. Above the other, it is mostly transfer.
_BANDWIDTH_FROM_BYTES = 16384
_LATENCY_UP_TO_BYTES = 64


def judge(fabric: Fabric, text: str, log: object, collective: str | None) -> list[Result]:
    """`log` is what the tool's parser made of `text`."""
    if isinstance(log, nccl_tests.Log):
        runs = [_nccl(fabric, f"run {n}", run, run.collective or collective) for n, run in enumerate(log.runs, 1)]
        return [*_sockets(text), *runs]
    if isinstance(log, NvbandwidthLog):
        return list(_nvbandwidth(fabric, log)) or [
            _not("error", "log", "copy", "it holds none of the tests with a limit")
        ]
    assert isinstance(log, perftest.Log)
    latency = any(isinstance(row, perftest.LatencyRow) for row in log.rows)
    return [_latency(fabric, log)] if latency else list(_bandwidth(fabric, log))


def _not(status: Status, subject: str, metric: str, reason: str) -> Result:
    return Result(subject=subject, metric=metric, status=status, reason=reason)


def _held(subject: str, metric: str, value: float, unit: str, limit: Limit | None) -> Result:
    if limit is None:
        return _not(
            "error", subject, metric, "no limit applies: a share of a PCIe link needs the node; give one in GB/s"
        )
    status: Status = "fail" if limit.miss(value) else "pass"
    return Result(subject=subject, metric=metric, status=status, value=value, unit=unit, limit=limit)


def _bandwidth(fabric: Fabric, log: perftest.BandwidthLog) -> Iterator[Result]:
    wanted = rdma.mtu_for(fabric.mtu)
    if log.mtu_bytes and log.mtu_bytes < wanted:
        yield _not("fail", "log", "rdma mtu", f"it ran at {log.mtu_bytes}, and MTU {fabric.mtu} should give {wanted}")
    by_size: dict[int, list[float]] = defaultdict(list)
    for row in (row for row in log.rows if row.size_bytes >= _BANDWIDTH_FROM_BYTES):
        by_size[row.size_bytes].append(row.average_gbps)
    if not by_size or log.bidirectional is None:
        lack = (
            "the banner that says if it ran one way" if by_size else f"a size of {_BANDWIDTH_FROM_BYTES} bytes or more"
        )
        yield _not("error", "log", "bandwidth", f"it lacks {lack}")
        return
    value, size = max((statistics.fmean(values), size) for size, values in by_size.items())
    check = "gpudirect-bw" if log.gpu_memory else "write-bw"
    subject = f"{size} bytes, {'GPU' if log.gpu_memory else 'host'} memory" + (
        ", each way" if log.bidirectional else ""
    )
    yield _held(
        subject, "bandwidth", value / (2 if log.bidirectional else 1), "Gb/s", limits.of_line_rate(fabric, check, "")
    )


def _latency(fabric: Fabric, log: perftest.LatencyLog) -> Result:
    row = min(log.rows, key=lambda row: row.size_bytes)
    if row.size_bytes > _LATENCY_UP_TO_BYTES or not row.average_us:
        return _not("error", "log", "latency", f"it has no average for a size of {_LATENCY_UP_TO_BYTES} bytes or less")
    if log.verb == "read":
        return _not("error", "log", "latency", "a read takes a whole round trip, and the limit is for one way")
    return _held(f"{row.size_bytes} bytes", "latency", row.average_us, "us", limits.derive(fabric, "write-lat", ""))


def _sockets(text: str) -> list[Result]:
    """A log that was taken with NCCL_DEBUG=INFO also says which network each host used."""
    try:
        hosts = nccl_debug.parse(text).hosts
    except NotThisTool:
        return []
    on_tcp = [name for name, host in hosts.items() if "Socket" in host.networks]
    return [_not("fail", name, "network", "NCCL used TCP sockets, not RDMA") for name in on_tcp]


def _nccl(fabric: Fabric, subject: str, run: nccl_tests.Run, collective: str | None) -> Result:
    hosts, ranks = len({device.host for device in run.devices}), run.ranks or 0
    rows, ceiling = nccl_limits.judged_rows(run.rows), nccl_limits.of_nvlink(fabric)
    # Within one domain NCCL takes NVLink unless it is told not to, and a log without INFO lines does not say which.
    over_nvlink = ceiling and ranks > 1 and hosts <= fabric.gpus.nvlink_nodes
    if collective not in nccl.COLLECTIVES:
        why = f"{collective} has no limit" if collective else "it does not name its collective; give --collective"
    elif not over_nvlink and (not ranks or hosts < 2):
        why = "it does not list ranks on two hosts or more, so it did not test the network"
    elif not over_nvlink and not fabric.subnets:
        why = "the limit follows from the rails, and this design has none; give an inventory with -i"
    elif not rows:
        why = f"it has no size of {nccl_limits.SMALLEST_JUDGED_MIB} MiB or more"
    else:
        value = nccl_limits.busbw(rows)
        ceiling = ceiling if over_nvlink else nccl_limits.of_rails(fabric, collective, hosts, ranks // hosts)
        may_be_tree = not over_nvlink and collective == "all_reduce" and hosts == 2 and ranks > hosts
        if not (may_be_tree and ceiling and value > ceiling.gbytes_s):
            limit = nccl_limits.limit(fabric, collective, ceiling, hosts, ranks, [row.size_bytes for row in rows])
            return _held(subject, collective, value, "GB/s", limit)
        why = "it shows more than the rails carry, as a tree on two nodes does; run it with NCCL_ALGO=Ring"
    return _not("error", subject, collective or "busbw", why)


def _nvbandwidth(fabric: Fabric, log: NvbandwidthLog) -> Iterator[Result]:
    metrics = {test: metric for metric, test in nvbandwidth.TESTS.items()}
    for test in log.tests:
        metric = metrics.get(test.name or "")
        if metric and test.status != "passed":
            yield _not("error", "log", metric, f"the test's status is {test.status}")
        elif metric:
            peers = metric == "device_to_device"
            for row, cells in enumerate(test.matrix):
                for column, value in enumerate(cells):
                    subject = f"gpu{row}->gpu{column}" if peers else f"gpu{column}"
                    if peers and row == column:
                        continue
                    if value is None:
                        yield _not("error", subject, metric, "it has no figure")
                    else:
                        yield _held(subject, metric, value, "GB/s", nvbandwidth.limit(fabric, metric))
