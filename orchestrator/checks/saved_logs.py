"""Judges a log that someone saved, by the setting that the log shows. It cannot prove what a run proves of validity."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from orchestrator.checks.base import passed
from orchestrator.checks.endurance.burn_in import judge_burnt
from orchestrator.checks.gpus import diag, gpu_readiness, health, nvbandwidth, nvlink, xid
from orchestrator.checks.nccl import check as nccl
from orchestrator.checks.nccl import limits as nccl_limits
from orchestrator.checks.perftest.benchmarks import GpuDirectBandwidth, WriteBandwidth, WriteLatency
from orchestrator.diagnosis import limits
from orchestrator.diagnosis.collectives import BETWEEN_NODES
from orchestrator.diagnosis.limits import NO_BLAME, below_healthy, settling, unsettled
from orchestrator.lists import grouped
from orchestrator.probes import rdma
from orchestrator.record.results import Limit, Result, Status
from orchestrator.spec.fabric import Algorithm, Fabric, Gpus
from parsers import dcgm, nccl_debug, nccl_tests, perftest
from parsers.gpu_burn import BurnLog
from parsers.kernel_log import KernelLog
from parsers.nvbandwidth import NvbandwidthLog
from parsers.nvidia_smi import GpuList
from parsers.perftest import _NO_RULE
from parsers.text import NotThisTool

JUDGED = ("perftest-bw", "perftest-lat", "nccl-tests", "nvbandwidth")
OF_HEALTH = ("dcgmi-diag", "gpu-burn", "kernel-log", "nvidia-smi-xml")
"""These are judged with no design."""
# Below this, a write's time is mostly overhead. Above the other, it is mostly transfer.
_BANDWIDTH_FROM_BYTES = 16384
_LATENCY_UP_TO_BYTES = 64
# A healthy H100 carries 284 of 400 Gb/s on one queue pair (NVIDIA/nccl issue 2409). Runs use four.
_QUEUE_PAIRS, _ONE_QUEUE_PAIR_SHARE = 4, 0.7
_NCCL_SETTING = re.compile(r"\b(NCCL_(?:ALGO|NVLS_ENABLE|MNNVL_ENABLE))(?: set by environment to |=[\"']?)([\w^,]+)")


def can_judge(log: object, error: str | None) -> bool:
    """Each of perftest's rows is a whole measurement, so those of a table without its closing rule still count."""
    return error is None or (isinstance(log, perftest.PerftestLog) and error == _NO_RULE)


def judge(fabric: Fabric, text: str, log: object, collective: str | None) -> list[Result]:
    """`log` is what the tool's parser made of `text`."""
    if isinstance(log, nccl_tests.NcclTestsLog):
        env = fabric.nccl_env | dict(_NCCL_SETTING.findall(text))
        runs = [_nccl(fabric, f"run {n}", run, run.collective or collective, env) for n, run in enumerate(log.runs, 1)]
        return _compared(nccl.Nccl.name, [*_sockets(text), *runs])
    if isinstance(log, NvbandwidthLog):
        none = _unjudged("copy", "it holds none of the tests with a limit")
        return _compared(nvbandwidth.Nvbandwidth.name, list(_nvbandwidth(fabric, log)) or [none])
    assert isinstance(log, perftest.PerftestLog)
    latency = any(isinstance(row, perftest.LatencyRow) for row in log.rows)
    return _compared("perftest", [_latency(fabric, log)] if latency else list(_bandwidth(fabric, log)))


def judge_health(log: object) -> list[Result]:
    """The logs that need no limits. Any other gives nothing."""
    match log:
        case dcgm.DiagLog():
            return _diagnosis(log)
        case KernelLog():
            return list(_xids(log)) or [passed(health.XID, "none").having(subject="log")]
        case GpuList():
            return list(_gpus(log)) or [_unjudged("gpus", "it lists none")]
        case BurnLog():
            burnt = {f"gpu{gpu.index}": gpu for gpu in log.gpus}
            sound = passed("burn", "no wrong result")
            return [sound.showing(judge_burnt(name, gpu)).having(subject=name) for name, gpu in burnt.items()]
    return []


def _xids(log: KernelLog) -> Iterator[Result]:
    """GPUs go by their PCI addresses."""
    for slot, own in grouped((each.slot, each) for each in log.xids).items():
        telling = xid.telling(xid.since_reset(own))
        harmless = passed(health.XID, "none that is a fault and has not been cleared")
        yield harmless.showing(xid.problem(slot, telling, "") if telling else None).having(subject=slot)


def _gpus(log: GpuList) -> Iterator[Result]:
    """One reading shows what is wrong now, and no growth."""
    for gpu in log.gpus:
        name = f"gpu{gpu.index}"
        results = [each for each in health.judge_gpu(name, gpu, health.Growth()) if each.status != "skipped"]
        results += [Result.of("recovery", problem)] if (problem := health.judge_recovery(name, gpu)) else []
        yield from (result.having(subject=name) for result in results)
    if (joined := health.judge_fabric(Gpus(), "the node", log.gpus)).problem:
        yield joined.having(subject="node")


def _diagnosis(log: dcgm.DiagLog) -> list[Result]:
    """GPUs go by DCGM's ids, and the log does not say which tests were asked for."""
    numbers = sorted({outcome.gpu for outcome in log.outcomes if outcome.gpu is not None})
    subjects: dict[str, int | None] = {f"gpu{number}": number for number in numbers} or {"node": None}
    return [
        result.having(subject=name)
        for name, number in subjects.items()
        for result in diag.judge_outcomes(name, [each for each in log.outcomes if each.gpu in (None, number)])
    ]


def _compared(tool: str, results: list[Result]) -> list[Result]:
    """As a run would, compare the figures with each other and with those of healthy hardware."""
    results = [below_healthy(tool, result) for result in unsettled(tool, results)]
    advice = f"{NO_BLAME} {settling(results)}"
    return [result.amended(next=advice) if limits.is_unsettled(result) else result for result in results]


def _unjudged(metric: str, reason: str, subject: str = "log", status: Status = "error") -> Result:
    return Result(subject=subject, metric=metric, status=status, reason=reason)


def _judged(subject: str, metric: str, value: float, unit: str, limit: Limit | None) -> Result:
    if limit is None:
        return _unjudged(metric, "no limit applies: a share of a PCIe link needs the node; give one in GB/s", subject)
    measured = Result(subject=subject, metric=metric, status="pass", value=value, unit=unit)
    return limits.judge(measured, limit, (), f"The {metric} figure is", "`railcheck run` can find the part at fault.")


def _bandwidth(fabric: Fabric, log: perftest.BandwidthLog) -> Iterator[Result]:
    wanted = rdma.mtu_for(fabric.mtu)
    if log.mtu_bytes and log.mtu_bytes < wanted:
        yield _unjudged(
            "rdma mtu", f"it ran at {log.mtu_bytes}, and MTU {fabric.mtu} should give {wanted}", status="warn"
        )
    by_size: dict[int, list[float]] = defaultdict(list)
    for row in (row for row in log.rows if row.size_bytes >= _BANDWIDTH_FROM_BYTES):
        by_size[row.size_bytes].append(row.average_gbps)
    if not by_size or log.bidirectional is None:
        lack = (
            "the banner that says if it ran one way" if by_size else f"a size of {_BANDWIDTH_FROM_BYTES} bytes or more"
        )
        yield _unjudged("bandwidth", f"it lacks {lack}")
        return
    value, size = max((statistics.fmean(values), size) for size, values in by_size.items())
    value /= 2 if log.bidirectional else 1
    # One perftest uses one device, which is one half or one plane of a rail that is split.
    check = GpuDirectBandwidth if log.gpu_memory else WriteBandwidth
    limit = limits.of_port(fabric, limits.of_line_rate(fabric, check.name, ""))
    subject = f"{size} bytes, {'GPU' if log.gpu_memory else 'host'} memory" + (
        ", each way" if log.bidirectional else ""
    )
    few = (log.queue_pairs or _QUEUE_PAIRS) < _QUEUE_PAIRS and value >= _ONE_QUEUE_PAIR_SHARE * fabric.port_gbps
    if few and limit and limit.miss(value):
        why = f"{value:.4g} Gb/s may be all that so few queue pairs carry; run it with -q {_QUEUE_PAIRS}"
        yield _unjudged("bandwidth", why, subject)
    else:
        yield _judged(subject, "bandwidth", value, "Gb/s", limit)


def _latency(fabric: Fabric, log: perftest.LatencyLog) -> Result:
    row = min(log.rows, key=lambda row: row.size_bytes)
    if row.size_bytes > _LATENCY_UP_TO_BYTES or not row.average_us:
        return _unjudged("latency", f"it has no average for a size of {_LATENCY_UP_TO_BYTES} bytes or less")
    if log.verb == "read":
        return _unjudged("latency", "a read takes a whole round trip, and the limit is for one way")
    limit = limits.derive(fabric, WriteLatency.name, "")
    # Healthy figures are from host memory, on a direct cable.
    if log.gpu_memory or fabric.topology.leaves:
        limit = limits.floor_only(limit)
    return _judged(f"{row.size_bytes} bytes", "latency", row.average_us, "us", limit)


def _sockets(text: str) -> list[Result]:
    """A log that was taken with NCCL_DEBUG=INFO also says which network each host used."""
    try:
        hosts = nccl_debug.parse(text).hosts
    except NotThisTool:
        return []
    on_tcp = [name for name, host in hosts.items() if "Socket" in host.networks]
    return [_unjudged("network", "NCCL used TCP sockets, not RDMA", name, "fail") for name in on_tcp]


def _gpus_per_node(run: nccl_tests.NcclTestRun) -> int | None:
    """None where the nodes differ, or the list of ranks does not show it."""
    if not run.ranks:
        return None
    per_host = set(Counter(device.host for device in run.devices).values())
    if len(run.devices) == run.ranks:
        return per_host.pop() if len(per_host) == 1 else None
    # People cut the middle out of a long list. The last rank has the last GPU of its node.
    count = run.devices[-1].device + 1
    fits = run.ranks % count == 0 and all(device.device == device.rank % count for device in run.devices)
    return count if fits and max(per_host) <= count else None


def _nccl(
    fabric: Fabric, subject: str, run: nccl_tests.NcclTestRun, name: str | None, env: Mapping[str, str]
) -> Result:
    def unjudged(why: str) -> Result:
        return _unjudged(name or "busbw", why, subject)

    # Reduce-scatter moves the same bytes as all-gather, the other way round.
    collective = "all_gather" if name == "reduce_scatter" else name
    if not name or not collective or collective not in nccl.COLLECTIVES:
        return unjudged(f"{name} has no limit" if name else "it does not name its collective; give --collective")
    if not (run.ranks and (gpus := _gpus_per_node(run))):
        return unjudged("its list of ranks does not show how many nodes it had, each with the same number of GPUs")
    if not (rows := nccl_limits.judged_rows(run.rows)):
        return unjudged(f"it has no size of {nccl_limits.SMALLEST_JUDGED_MIB} MiB or more")
    nodes, value, ceiling = run.ranks // gpus, nccl_limits.busbw(rows), nccl_limits.of_nvlink(fabric)
    # Within one domain NCCL takes NVLink unless it is told not to.
    domain = 1 if env.get("NCCL_MNNVL_ENABLE") == "0" else fabric.gpus.nvlink_nodes
    algorithm: Algorithm = nccl_limits.nvlink_algorithm(env, run.ranks)
    if not (ceiling and run.ranks > 1 and nodes <= domain):
        if nodes < 2:
            return unjudged("it does not list ranks on two hosts or more, so it did not test the network")
        if not fabric.subnets:
            return unjudged("the limit follows from the rails, and this design has none; give an inventory with -i")
        ceiling = nccl_limits.of_rails(fabric, collective, nodes, gpus)
        # A ring cannot show more than the rails carry.
        algorithm = "sharp" if collective == "all_reduce" and gpus > 1 and value > ceiling.gbytes_s else "ring"
        if algorithm == "sharp" and nodes == 2:
            return unjudged(
                "it shows more than the rails carry, as a tree on two nodes does; run it with NCCL_ALGO=Ring"
            )
        if collective == "all_reduce" and env.get("NCCL_ALGO", "").lower() in ("tree", "nvlstree"):
            return unjudged("it was made to use a tree, which fills only part of the rails; run it with NCCL_ALGO=Ring")
    sizes_bytes = [row.size_bytes for row in rows]
    limit = nccl_limits.limit(fabric, collective, ceiling, nodes, run.ranks, sizes_bytes, algorithm)
    result = _judged(f"{subject}, {nodes} x {gpus} GPUs", name, value, "GB/s", limit)
    return result.having(parameters={"nodes": nodes, "ranks": run.ranks})


def _nvbandwidth(fabric: Fabric, log: NvbandwidthLog) -> Iterator[Result]:
    known = {test: (metric, nvbandwidth.limit(fabric, metric)) for metric, test in nvbandwidth.TESTS.items()}
    known[nvlink.TEST] = BETWEEN_NODES, gpu_readiness.nvlink_limit(fabric, nvlink.Nvlink.name)
    for test in (test for test in log.tests if test.name in known):
        metric, limit = known[test.name or ""]
        if test.status != "passed":
            yield _unjudged(metric, f"the test's status is {test.status}")
            continue
        peers = "host" not in metric
        for row, cells in enumerate(test.matrix):
            for column, value in enumerate(cells):
                subject = f"gpu{row}->gpu{column}" if peers else f"gpu{column}"
                if peers and row == column:
                    continue
                if value is None:
                    yield _unjudged(metric, "it has no figure", subject)
                else:
                    yield _judged(subject, metric, value, "GB/s", limit)
    yield from _absent_tests(fabric, log)


def _absent_tests(fabric: Fabric, log: NvbandwidthLog) -> Iterator[Result]:
    """Those that may have been cut off, or waived without a name. Any others were not asked for."""
    names = {test.name for test in log.tests}
    gpus = max((len(row) for test in log.tests for row in test.matrix), default=len(log.gpus))
    for metric, test in nvbandwidth.TESTS.items():
        peers = "host" not in metric
        if test in names or nvlink.TEST in names or (peers and gpus < 2):
            continue
        if not log.finished:
            yield _unjudged(metric, f"it ends without {test} and without its closing NOTE")
        elif peers and None in names and fabric.gpus.nvlinks:
            yield _unjudged(metric, "a test was waived, as it is where GPUs lack peer access")
