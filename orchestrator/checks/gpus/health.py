"""The `gpu-health` check: what went wrong in a GPU during the run and since the last one, and what is wrong now."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.checks.base import Check, Context, GpuReading, Observation, Requires, about, passed
from orchestrator.checks.gpus import nvlink, xid
from orchestrator.checks.gpus.xid import RESET, TO_THE_VENDOR
from orchestrator.diagnosis.rounds import testable
from orchestrator.lists import grouped
from orchestrator.probes import gpu_health
from orchestrator.probes.answers import RUN_BY_HAND, Obstacle, attempt
from orchestrator.probes.gpu_health import Sample
from orchestrator.probes.nodes import RunState
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, Status, amount, fault, node_of
from orchestrator.record.run import BETWEEN_RUNS, GpuTotals, LastGpuReading
from orchestrator.spec.fabric import Fabric, Gpus
from orchestrator.topology.model import Node
from parsers.kernel_log import OFF_THE_BUS, KernelLog, Xid
from parsers.nvidia_smi import SmiGpu

XID, ECC, ROWS, SLOWDOWN, PCIE, NVLINK, FABRIC = (
    *("xid", "ecc", "row remapping", "slowdown"),
    *("pcie replays", "nvlink errors", "fabric manager"),
)
DURING = "during the run"
# DCGM's health watch has these two.
_REPLAYS_A_MINUTE, _CRC_ERRORS_A_SECOND = 8, 100
# Provisional. Healthy GB200s show up to 7 s of software thermal slowdown, and none by the hardware.
_HARDWARE_SLOWDOWN_S, _SOFTWARE_SLOWDOWN_S, _SOFTWARE_SLOWDOWN_SHARE = 1, 10, 0.01
# No GPU's limit is near this, even with its memory 30 C hotter.
_COOL_C = 50
_COOL_IT = "Check its heat sink or cold plate, the node's fans or coolant, and the temperature at the inlet."
_SLOWDOWNS = {
    "power_brake": ("the power brake", "Check the node's power supplies and their feeds, and the BMC's event log."),
    "hw_thermal": ("hardware thermal slowdown", _COOL_IT),
    "sw_thermal": ("software thermal slowdown", _COOL_IT),
}
_RETURN_IT = "Run NVIDIA's field diagnostic on it, and return it to the vendor."

LAST_GPU_READINGS = RunState(dict[str, LastGpuReading])
_FIRST_SAMPLES = RunState(dict[str, Sample | Obstacle])
_JUDGED_TO = RunState(dict[str, Sample])
"""The samples that an earlier `gpu-health` step of this run ended with."""


@dataclass(frozen=True)
class Growth:
    """Of one GPU's counters. One that was cleared has no growth that can be known."""

    counts: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0
    when: str = DURING

    @classmethod
    def between(cls, then: Mapping[str, int], now: Mapping[str, int], seconds: float, when: str = DURING) -> "Growth":
        # Each is a sum over the links that answered.
        same_links = then.get("nvlink_counters") == now.get("nvlink_counters")
        names = (name for name in now if name in then and (same_links or not name.startswith("nvlink")))
        return cls({name: now[name] - then[name] for name in names if now[name] >= then[name]}, seconds, when)

    def __getitem__(self, name: str) -> int:
        return self.counts.get(name, 0)


def of_part(part: str, result: Result) -> Result:
    return result.having(subject=part, parts=(part,))


def _lacks(metric: str, what: str) -> Result:
    return Result(metric=metric, status="skipped", reason=f"the GPU does not report {what}")


def _wrong(metric: str, cause: Cause, part: str, what: str, remedy: str, status: Status = "fail") -> Result:
    return Result.of(metric, fault(cause, [part], f"{part} {what}.", remedy, status))


def _errors(count: int, kind: str) -> str:
    return f"{count} {kind} error{'s' * (count != 1)}"


def judge_ecc(part: str, gpu: SmiGpu, growth: Growth) -> Result:
    """The volatile count starts from zero at a reset, and the other lasts for the GPU's life."""
    counters, remedy = gpu.health.counters, f"{RESET} {TO_THE_VENDOR}"
    if "sram_threshold_exceeded" in gpu.health.flags:
        what = "has had more uncorrected errors in its SRAM than NVIDIA allows"
        return _wrong(ECC, causes.ECC_UNCORRECTED, part, what, _RETURN_IT)
    if new := max(growth["ecc_uncorrected"], growth["ecc_uncorrected_volatile"]):
        return _wrong(ECC, causes.ECC_UNCORRECTED, part, f"had {_errors(new, 'uncorrected ECC')} {growth.when}", remedy)
    if count := counters.get("ecc_uncorrected_volatile"):
        what = f"has had {_errors(count, 'uncorrected ECC')}, and no reset since"
        return _wrong(ECC, causes.ECC_UNCORRECTED, part, what, remedy)
    return _lacks(ECC, "ECC errors, or has ECC off") if count is None else passed(ECC, "no uncorrected error")


def judge_rows(part: str, gpu: SmiGpu, growth: Growth) -> Result:
    flags = gpu.health.flags
    if "remap_failed" in flags or "unrepairable" in flags:
        return _wrong(ROWS, causes.ROW_REMAP_FAILED, part, "has bad memory that it could not remap", _RETURN_IT)
    if "repair_pending" in flags:
        what = "has a repair of its memory that takes effect at the next reset"
        return _wrong(ROWS, causes.GPU_NEEDS_RESET, part, what, RESET, "warn")
    known = "rows_remapped_uncorrected" in gpu.health.counters
    return passed(ROWS, "none failed or pending") if known else _lacks(ROWS, "remapped rows")


def _follows_power_cap(growth: Growth) -> bool:
    """Some healthy GPUs count the same microseconds under both, GB200s among them."""
    return math.isclose(growth["sw_thermal_us"], growth["sw_power_cap_us"], rel_tol=0.005)


def judge_slowdown(part: str, gpu: SmiGpu, growth: Growth) -> Result:
    """The software power cap is left out: it is how a healthy GPU under load keeps to its power limit."""
    health = gpu.health
    # A desktop's card, and a GPU that shares the host's memory and its cooler, are built to run into their limit.
    by_design = health.target_c is not None or gpu.memory_total_mib is None
    for name, (words, remedy) in _SLOWDOWNS.items():
        soft, slowed_s = name == "sw_thermal", growth[f"{name}_us"] / 1e6
        most_s = max(_SOFTWARE_SLOWDOWN_S, _SOFTWARE_SLOWDOWN_SHARE * growth.seconds) if soft else _HARDWARE_SLOWDOWN_S
        status: Status = "warn" if soft and by_design else "fail"
        cool = health.temperature_c is not None and health.temperature_c < _COOL_C
        false_alarm = soft and (cool or (by_design and "idle" in health.flags))
        active = name in health.flags and not false_alarm
        if slowed_s > most_s:
            what = f"was throttled by {words} for {amount(slowed_s, 's')} {growth.when}"
            if soft and not active and _follows_power_cap(growth):
                status, what = "warn", f"{what}, just as long as by its power cap, so it may not have been hot"
        elif active:
            figures = [amount(n, unit) for n, unit in ((health.temperature_c, "C"), (health.clock_mhz, "MHz")) if n]
            what = f"is throttled by {words}" + (f", at {' and '.join(figures)}" if figures else "")
        else:
            continue
        return _wrong(SLOWDOWN, causes.GPU_THROTTLED, part, what, remedy, status)
    if not health.reports_slowdown:
        return _lacks(SLOWDOWN, "why its clocks are low")
    return passed(SLOWDOWN, f"none {growth.when}" if "hw_thermal_us" in growth.counts else "none when it was read")


def judge_pcie(part: str, gpu: SmiGpu, growth: Growth) -> Result:
    if "pcie_replays" not in growth.counts:
        return _lacks(PCIE, "PCIe replays")
    if (count := growth["pcie_replays"]) <= _REPLAYS_A_MINUTE * max(growth.seconds / 60, 1):
        return passed(PCIE, f"at most {_REPLAYS_A_MINUTE} a minute")
    what = f"sent {count} PCIe packets again {growth.when}, which is more than {_REPLAYS_A_MINUTE} a minute"
    return _wrong(PCIE, causes.PCIE_REPLAYS, part, what, "Reseat the GPU and its riser or cable.", "warn")


def judge_nvlinks(part: str, gpu: SmiGpu, growth: Growth) -> Result:
    if "nvlink_errors" not in growth.counts:
        return _lacks(NVLINK, "NVLink errors")
    if count := growth["nvlink_errors"]:
        what = f"had {_errors(count, 'NVLink')} {growth.when} that a retry did not mend"
        return _wrong(NVLINK, causes.NVLINK_ERRORS, part, what, nvlink.REMEDY)
    damaged = growth["nvlink_crc_errors"]
    if count := growth["nvlink_retries"] + damaged * (damaged > _CRC_ERRORS_A_SECOND * max(growth.seconds, 1)):
        what = f"recovered from {_errors(count, 'NVLink')} {growth.when}"
        return _wrong(NVLINK, causes.NVLINK_ERRORS, part, what, nvlink.REMEDY, "warn")
    return passed(NVLINK, f"none {growth.when}")


def judge_gpu(part: str, gpu: SmiGpu, growth: Growth) -> list[Result]:
    """All that nvidia-smi's query shows of one GPU, but for the recovery that the driver asks for."""
    results = [judge(part, gpu, growth) for judge in (judge_ecc, judge_rows, judge_slowdown, judge_pcie)]
    if unread := gpu.health.unread:
        summary = f"nvidia-smi gives no value for {', '.join(unread[:3])} of {part}."
        problem = fault(causes.TOOL_FAILED, [node_of(part)], summary, RUN_BY_HAND, "error")
        return [*(result for result in results if result.problem), Result.of(ECC, problem)]
    return results


def judge_recovery(part: str, gpu: SmiGpu) -> Problem | None:
    if not gpu.health.needs_recovery:
        return None
    summary = f'{part} is not fit for use: its driver asks for "{gpu.health.recovery}".'
    return fault(causes.GPU_NEEDS_RESET, [part], summary, f"{RESET} {TO_THE_VENDOR}")


def judge_fabric(design: Gpus, node: str, gpus: Sequence[SmiGpu], *, service_failed: bool = False) -> Result:
    """A GPU behind NVSwitches registers with the fabric manager, and CUDA does not start on it until it has."""
    if not any(gpu.fabric.state for gpu in gpus):
        return _lacks(FABRIC, "a fabric state, as one without NVSwitches does not")
    remedy = "Start nvidia-fabricmanager, in the driver's own version, and read /var/log/fabricmanager.log."
    if design.nvlink_nodes > 1:
        try:
            nvlink.partition(node, [gpu.fabric for gpu in gpus])
        except Obstacle as obstacle:
            return Result.of(FABRIC, obstacle.problem)
    elif outside := [gpu.fabric for gpu in gpus if nvlink.unregistered(gpu.fabric)]:
        seen = f"state {outside[0].state or 'N/A'}, status {outside[0].status or 'N/A'}"
        what = f"has {len(outside)} GPUs that Fabric Manager has not registered: {seen}"
        return _wrong(FABRIC, causes.FABRIC_MANAGER_DOWN, node, what, remedy)
    if service_failed:
        what = "has its GPUs registered, but its Fabric Manager has since failed"
        return _wrong(FABRIC, causes.FABRIC_MANAGER_DOWN, node, what, remedy, "warn")
    return passed(FABRIC, "every GPU is registered")


def _xids_by_part(sample: Sample, slots: Mapping[str, str | None]) -> dict[str, list[Xid]]:
    """An NVSwitch's lines are its node's, and so are those of a GPU whose number is not known."""
    xids = () if isinstance(sample.log, Obstacle) else sample.log.xids
    owners = ((sample.node if each.of_switch else slots.get(each.slot, sample.node), each) for each in xids)
    return grouped((part, each) for part, each in owners if part)


def _after(xids: Iterable[Xid], time_s: float | None) -> list[Xid]:
    return [each for each in xids if time_s is None or (each.time_s or 0) > time_s]


def _without_echoes(found: Mapping[str, tuple[Xid | None, Problem]]) -> dict[str, Problem]:
    """When one GPU fails, its neighbours lose their NVLinks to it, and the driver may ask to restart them all."""

    def rank(cause: Xid | None) -> int:
        if cause is None or cause.code == xid.RECOVERY_CHANGED:
            return 3
        return 0 if cause.code == OFF_THE_BUS else 2 if cause.of_switch or cause.code in xid.OF_NVLINK else 1

    first = min((rank(cause) for cause, problem in found.values() if problem.status == "fail"), default=3)
    echo = {0: 2, 1: 3, 2: 3}.get(first, 4)
    return {part: problem for part, (cause, problem) in found.items() if rank(cause) < echo}


def _unread_log(before: Sample, after: Sample) -> Problem | None:
    for log in (after.log, before.log):
        if isinstance(log, Obstacle):
            summary = f"{log.problem.summary} The kernel log was not read for Xid errors."
            return log.problem.having(summary=summary, declinable="kernel-log").nonblocking()
    assert isinstance(before.log, KernelLog) and isinstance(after.log, KernelLog)
    end_s = before.log.last_s
    if before.boot != after.boot or not end_s or (after.log.first_s or 0) <= end_s <= (after.log.last_s or 0):
        return None
    summary = f"The kernel log of {after.node} wrapped or was cleared during the run, so an Xid may have been lost."
    remedy = "Stop whatever floods `dmesg` there, or boot with a larger `log_buf_len`."
    return fault(causes.KERNEL_LOG_LOST, [after.node], summary, remedy, "error", declinable="kernel-log")


def judge_xids(before: Sample, after: Sample, when: str) -> Iterator[Result]:
    """An Xid from before the first sample counts here only if it has left the GPU lost, hung or waiting for a reset."""
    gpus, slots = {} if isinstance(after.gpus, Obstacle) else after.gpus, {**after.slots, **before.slots}
    lines, found = _xids_by_part(after, slots), dict[str, tuple[Xid | None, Problem]]()
    dead = isinstance(after.gpus, Obstacle) and after.gpus.problem.cause in (causes.GPU_COUNT, causes.TOOL_HANGS)
    for part in dict.fromkeys([*gpus, *lines]):
        own, recovery = lines.get(part, []), judge_recovery(part, gpus[part]) if part in gpus else None
        if before.boot != after.boot:
            new = own
        else:
            new = [] if isinstance(before.log, Obstacle) else _after(own, before.log.last_s)
        latest, lasting = xid.telling(new), xid.telling(xid.since_reset(own))
        if latest and xid.weight(latest) == "fail":
            found[part] = latest, xid.problem(part, latest, when)
        elif lasting and xid.weight(lasting) == "fail" and (recovery or dead):
            found[part] = lasting, xid.problem(part, lasting, "earlier, and has not recovered")
        elif recovery:
            found[part] = None, recovery
        elif latest:
            found[part] = latest, xid.problem(part, latest, when)
    yield from (of_part(part, Result.of(XID, problem)) for part, problem in _without_echoes(found).items())
    if unread := _unread_log(before, after):
        yield of_part(after.node, Result.of(XID, unread))
    else:
        yield from (of_part(part, passed(XID, f"none that is a fault {when}")) for part in gpus if part not in found)


def judge_run(design: Gpus, before: Sample, after: Sample, when: str = DURING) -> Iterator[Result]:
    """What happened between two samples, and what is wrong at the second. Each result has its subject."""
    node = after.node
    yield from judge_xids(before, after, when)
    if before.boot != after.boot:
        remedy = "Find out why from `journalctl -b -1` there, then run again."
        yield of_part(node, _wrong(ECC, causes.COUNTERS_RESET, node, "restarted during the run", remedy, "error"))
    readings = ((ECC, after.gpus), (ECC, before.gpus), (NVLINK, after.nvlinks), (NVLINK, before.nvlinks))
    if unread := next((Result.of(name, each.problem) for name, each in readings if isinstance(each, Obstacle)), None):
        yield of_part(node, unread)
    for part, gpu in () if isinstance(after.gpus, Obstacle) else after.gpus.items():
        then, now = before.counters(part), after.counters(part)
        growth = Growth.between(then, now, after.time_s - before.time_s, when)
        results = judge_gpu(part, gpu, growth)
        if design.nvlinks and not unread and then.get("nvlink_counters") != now.get("nvlink_counters"):
            what = "has other NVLink counters than before, so their growth is unknown"
            results.append(_wrong(NVLINK, causes.TOOL_FAILED, part, what, nvlink.REMEDY, "error"))
        elif design.nvlinks:
            results.append(judge_nvlinks(part, gpu, growth))
        yield from (of_part(part, result) for result in results if result.problem or not unread)


def judge_earlier(first: Sample, last: Mapping[str, LastGpuReading]) -> Iterator[Result]:
    """From the last run to this one's first sample. `last` has this node's GPUs, and is empty before its first run."""
    if isinstance(first.gpus, Obstacle):
        return
    newest = min(last.values(), key=lambda reading: reading.age_s, default=None)
    results, lines = list[Result](), _xids_by_part(first, first.slots)
    for part, gpu in first.gpus.items():
        if (then := last.get(part)) and then.totals.uuid == gpu.uuid and not then.repaired:
            results += (of_part(part, result) for result in _judge_totals(part, gpu, first, then))
    found = dict[str, tuple[Xid | None, Problem]]()
    for part, own in lines.items():
        then, state = last.get(part, newest), first.gpus.get(part)
        if not (then and (then.totals.boot != first.boot or then.totals.kernel_log_s is not None)):
            # With no time to go by, it is the driver's word that shows whether a reset has cleared them.
            if not (state and state.health.recovery) and (old := xid.telling(xid.since_reset(own))):
                found[part] = old, xid.problem(part, old, "before the run", "warn")
        elif not then.repaired:
            new = _after(own, then.totals.kernel_log_s if then.totals.boot == first.boot else None)
            if old := xid.telling(xid.since_reset(new)):
                found[part] = old, xid.problem(part, old, f"since run {then.run_id}", "fail" if then.strict else "warn")
    results += (of_part(part, Result.of(XID, problem)) for part, problem in _without_echoes(found).items())
    if newest and isinstance(first.log, KernelLog) and not found:
        end_s = newest.totals.kernel_log_s
        whole = newest.totals.boot == first.boot and end_s is not None and (first.log.first_s or 0) <= end_s
        reason = f"none since run {newest.run_id}" + ("" if whole else ", as far back as the log goes")
        results.append(of_part(first.node, passed(XID, reason)))
    yield from (result.having(metric=f"{result.metric} {BETWEEN_RUNS}") for result in results)


def _judge_totals(part: str, gpu: SmiGpu, first: Sample, last: LastGpuReading) -> Iterator[Result]:
    """These only warn, and leave out what the GPU's present state shows."""
    then = last.totals.counters
    if last.totals.boot != first.boot:  # The others have started again, and hold whatever a start brings with it.
        then = {name: count for name, count in then.items() if name == "ecc_uncorrected"}
    growth = Growth.between(then, first.counters(part), last.age_s, f"since run {last.run_id}")
    for judge in (judge_ecc, judge_slowdown, judge_pcie, judge_nvlinks):
        if (result := judge(part, gpu, growth)).problem and not judge(part, gpu, Growth()).problem:
            yield result.amended(status="warn")


def _by_node(node: str, results: Iterable[Result]) -> Iterator[Result]:
    """Each problem with its own GPU, and one result for all the GPUs that have none."""
    for (_, status, reason), alike in grouped(((r.metric, r.status, r.reason), r) for r in results).items():
        if alike[0].problem:
            yield from alike
        else:
            count = f"{len(alike)} GPUs: " if len(alike) > 1 and status == "pass" else ""
            yield of_part(node, alike[0].having(reason=count + reason))


def _totals(sample: Sample) -> Iterator[GpuReading]:
    log_s = None if isinstance(sample.log, Obstacle) else sample.log.last_s
    for part, gpu in () if isinstance(sample.gpus, Obstacle) else sample.gpus.items():
        totals = GpuTotals(uuid=gpu.uuid, boot=sample.boot, kernel_log_s=log_s, counters=sample.counters(part))
        yield GpuReading(part, totals)


class GpuHealth(Check):
    """Xid and SXid errors, uncorrected ECC, row remapping, slowdown, PCIe replays, NVLink errors and Fabric Manager.

    It compares a reading from before the load with one from now, and with the last run's. The kernel log takes sudo
    where `dmesg` is restricted. `decline: [kernel-log]` does without.
    """

    name = "gpu-health"
    metric = XID
    uses_rails = False
    uses_gpus = True

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("nvidia-smi",))

    def estimate_s(self, fabric: Fabric) -> float:
        return 3

    async def begin(self, context: Context) -> Sequence[Observation]:
        """Only the first time: a change to a port excuses nothing in a GPU."""
        firsts = _FIRST_SAMPLES.of(context.nodes)
        names = [node.name for node in context.fabric.nodes if node.name not in firsts]
        taken = (attempt(gpu_health.sample(context.nodes.session(), name, fresh=False)) for name in names)
        firsts.update(zip(names, await asyncio.gather(*taken), strict=True))
        # If a GPU's first run is cut short, these let the next one see what happened in it.
        totals = (each for name in names if isinstance(first := firsts[name], Sample) for each in _totals(first))
        return [each for each in totals if each.part not in LAST_GPU_READINGS.of(context.nodes)]

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        free, held = testable(context, XID, context.fabric.nodes)
        for seen in (held, *await asyncio.gather(*(self._node(context, node) for node in free))):
            for observation in seen:
                yield observation

    async def _node(self, context: Context, node: Node) -> Sequence[Observation]:
        session, design = context.nodes.session(), context.fabric.design_of(node.name).gpus
        first, judged_to = _FIRST_SAMPLES.of(context.nodes)[node.name], _JUDGED_TO.of(context.nodes)
        before = judged_to.get(node.name, first)
        after = await attempt(gpu_health.sample(session, node.name))
        if isinstance(after, Obstacle):
            return [about(node, Result.of(XID, after.problem), session)]
        if isinstance(before, Obstacle):
            return [about(node, Result.of(XID, before.problem), session)]
        results = list(judge_run(design, before, after))
        if before is first:
            stored = LAST_GPU_READINGS.of(context.nodes)
            results += judge_earlier(before, {part: stored[part] for part in before.slots.values() if part in stored})
        if design.nvlinks and not isinstance(after.gpus, Obstacle):
            gpus = list(after.gpus.values())
            local = design.nvlink_nodes == 1 and any(gpu.fabric.state for gpu in gpus)
            failed = local and await attempt(gpu_health.fabric_manager_failed(session, node.name)) is True
            results.append(of_part(node.name, judge_fabric(design, node.name, gpus, service_failed=failed)))
        judged_to[node.name], evidence = after, tuple(sorted({*before.evidence, *session.evidence}))
        return [*_totals(after), *(result.having(evidence=evidence) for result in _by_node(node.name, results))]
