"""The `counters` check: error counters during the run and since the last one, and bit error rates."""

import asyncio
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal

from pydantic import Field

from orchestrator.checks.base import (
    Check,
    Collect,
    Context,
    Facts,
    Observation,
    Requires,
    Signals,
    Totals,
    judged,
    passed,
    per_node,
)
from orchestrator.diagnosis import rounds
from orchestrator.diagnosis.limits import swap_test
from orchestrator.probes import counters, host, mlxlink, network, pci
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.mlxlink import NoSignal
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes, identity
from orchestrator.record.causes import Cause
from orchestrator.record.gauges import RAW_BER_WARNING, Signal, lit
from orchestrator.record.results import Limit, Problem, Result, Status, fault, severity
from orchestrator.record.run import BETWEEN_RUNS, LastReading
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port
from parsers.mlxlink import MlxlinkReport

BerMode = Literal["try", "require", "skip"]

BER: Final = "ber"
CLEAN = "Clean and reseat the cable at both ends. If errors go on, replace it."
# The firmware's advice is common on healthy links, so Oracle's health checks heed it only above this raw rate.
_ADVICE_COUNTS_ABOVE = 1e-7
_BAD_SIGNAL = frozenset((15, 17, 42, 48, 49, 52, 70))
# What InfiniBand allows once errors have been repaired.
MOST_UNREPAIRED = 1e-12
# NVIDIA's bring-up procedure judges a rate only after this long. Before, one burst outweighs it.
_SETTLED_MINUTES = 125
_MEND = f"{CLEAN} Then clear the port's history with `sudo mlxlink -d DEVICE --pc`."


def judge_ber(fabric: Fabric, port: Port, planes: Sequence[MlxlinkReport | Obstacle], mode: BerMode = "try") -> Result:
    return min((_judge_plane(fabric, port, each, mode) for each in planes), key=lambda result: severity(result.status))


def _judge_plane(fabric: Fabric, port: Port, report: MlxlinkReport | Obstacle, mode: BerMode) -> Result:
    """Rates are since the counters were cleared. If the link went down, they may be another cable's."""
    if isinstance(report, Obstacle):
        return ber_unread(BER, report, mode)
    if (raw := report.raw_physical_ber) is None:
        # A link that is down has none, and is a finding of its own.
        return ber_unread(BER, (Obstacle if report.state in ("Active", None) else NoSignal)(_not_given(port)), mode)
    unrepaired = report.unrepaired_ber
    seen = f"raw BER {rate_text(raw)}" + ("" if unrepaired is None else f", {rate_text(unrepaired)} after repair")

    def showing(status: Status, summary: str) -> Result:
        return Result.of(BER, fault(causes.DIRTY_OPTIC_BER, fabric.topology.cable(port), summary, _MEND, status))

    if raw > _ADVICE_COUNTS_ABOVE and report.status_opcode in _BAD_SIGNAL:
        advice = (report.recommendation or "bad signal").rstrip(".")
        return showing("fail", f'{port} has {seen}, and mlxlink says "{advice}".')
    damages = (unrepaired or 0) > MOST_UNREPAIRED
    # On Ethernet, an older mlxlink does not say whether the link went down.
    if damages and (minutes := report.minutes_since_clear or 0) >= _SETTLED_MINUTES and report.link_downs == 0:
        allowed = rate_text(MOST_UNREPAIRED)
        return showing("fail", f"{port} has had {seen}, over {minutes:.0f} min; the limit after repair is {allowed}.")
    if raw > RAW_BER_WARNING or damages:
        return showing("warn", f"{port} has had {seen}, since its counters were last cleared.")
    return passed(BER, seen)


def signal(report: MlxlinkReport | Obstacle, gbps: float) -> Signal:
    """A link that is down has none: its transceiver is dark, and cools."""
    if isinstance(report, Obstacle) or report.raw_physical_ber is None:
        return Signal()
    module, rate, errors = report.module, report.raw_physical_ber, report.raw_errors
    bits = (report.minutes_since_clear or 0) * 60 * gbps * 1e9
    # mlxlink gives no count of bits. The rate that it prints shows whether this one is right.
    counted = bits and errors is not None and rate / 4 <= errors / bits <= rate * 4
    return Signal(
        serial=identity.cable(None, None, module.serial).get(identity.CABLE.serial),
        temperature_c=module.temperature_c or None,
        temperature_alarm_c=module.alarm_c,
        light_dbm=min(lit(module.rx_power_dbm or ()), default=None),
        light_alarm_dbm=module.rx_low_alarm_dbm,
        raw_ber=rate,
        bit_errors=errors if counted else None,
        bits=bits if counted else None,
        link_downs=report.link_downs,
    )


def ber_unread(metric: str, obstacle: Obstacle, mode: BerMode) -> Result:
    """Only `require` insists on a port that has none to read."""
    problem = obstacle.problem.nonblocking()
    if isinstance(obstacle, NoSignal) and mode != "require":
        return Result(metric=metric, status="skipped", reason=f"there is none to read: {problem.summary}")
    summary = f"{problem.summary} Bit errors were not read."
    declinable = None if mode == "require" else BER
    return Result.of(metric, problem.having(summary=summary, declinable=declinable))


def ber_skipped(mode: BerMode) -> list[Result]:
    return [rounds.declined(BER, "the step has `ber: skip`")] if mode == "skip" else []


def _not_given(port: Port) -> Problem:
    summary, remedy = f"mlxlink gives no BER for {port}.", "Read its output in the evidence."
    return fault(causes.TOOL_FAILED, [port], summary, remedy, "error")


def rate_text(ber: float) -> str:
    return f"{ber:.0e}".replace("e-0", "e-") if ber else "0"


_DAY_S = 86400
# Provisional. For each family, how many a day pass, and how many more than that only warn.
_A_DAY = {"flaps": (0, 2), "corruption": (10, 1000), "overheating": (0, 2)}
# Firmware, the driver and the network's configuration each take a link down as a node starts, and it may start twice.
_FLAPS_OF_COMING_UP = 10


@dataclass(frozen=True)
class Interval:
    """From a port's last reading to its first in this run."""

    last: LastReading
    growth: Mapping[str, int]
    """At the least: a counter that was cleared may have grown more."""
    disturbance: str | None
    """What is known to have taken the link down."""
    evidence: tuple[int, ...] = ()


def interval(last: LastReading, counters: Mapping[str, int], restarted: list[str], *, apply: bool) -> Interval:
    """`restarted` are the nodes at either end of the cable that have."""
    then = {name: count for name, count in last.counters.items() if name in counters}
    cleared = {name for name, count in then.items() if counters[name] < count}
    known = {
        f"{' and '.join(restarted)} restarted": restarted,
        "its counters were cleared": cleared,
        "railcheck changed or drilled the link": last.changed or apply,
        "a repair was called for": last.repaired,
    }
    disturbance = next((words for words, holds in known.items() if holds), None)
    growth = {name: counters[name] - (0 if name in cleared else count) for name, count in then.items()}
    return Interval(last, growth, disturbance)


def judge_interval(
    since: Interval, family: str, names: tuple[str, ...], *, went_down: bool
) -> tuple[Result, str] | None:
    """The result, and in words what grew. None for a family that users' own jobs can move, such as drops."""
    if since.last.repaired and family != "flaps":  # The fault went on counting until it was mended.
        return None
    if family == "corruption" and (went_down or since.disturbance):
        # A link that trains shows symbol errors, but damages no frames.
        names = tuple(name for name in names if "crc" in name or name == "port_rcv_errors")
    deltas = {name: since.growth[name] for name in names if name in since.growth}
    if family not in _A_DAY or not deltas:
        return None
    most, days = max(deltas.values()), max(since.last.age_s / _DAY_S, 1)
    passes, warns = (round(count * days) for count in _A_DAY[family])
    if since.disturbance and family == "flaps":
        passes = _FLAPS_OF_COMING_UP
    may_fail = since.last.strict and not since.disturbance
    status: Status = "pass" if most <= passes else "fail" if most > warns and may_fail else "warn"
    when = f"since run {since.last.run_id}" + (f", after which {since.disturbance}" if since.disturbance else "")
    limit = Limit(max=passes, basis="between runs")
    result = Result(metric=f"{family} {BETWEEN_RUNS}", status=status, value=most, limit=limit, reason=when)
    return result, ", ".join(f"{name} +{delta}" for name, delta in deltas.items() if delta)


@dataclass(frozen=True)
class Family:
    """Counters that mean the same thing, under the names that different drivers give them."""

    metric: str
    names: tuple[str, ...]
    status: Status
    cause: Cause
    meaning: str
    remedy: str | None = None
    """None for the swap test."""
    infiniband_remedy: str | None = None


# Bits that FEC corrected and pause frames are left out: both grow on a healthy link.
FAMILIES = (
    Family(
        "flaps",
        ("link_down_events_phy", "link_downed", "link_error_recovery", "carrier_down_count"),
        "fail",
        causes.LINK_FLAP,
        "went down and came back",
    ),
    Family(
        "corruption",
        (
            *("rx_crc_errors_phy", "rx_symbol_err_phy", "rx_pcs_symbol_err_phy", "symbol_error", "port_rcv_errors"),
            *("local_link_integrity_errors", "rx_icrc_encapsulated", "netdev_rx_crc_errors"),
        ),
        "fail",
        causes.DIRTY_OPTIC_BER,
        "received damaged data",
        CLEAN,
    ),
    Family(
        "overheating",
        ("module_high_temp",),
        "fail",
        causes.MODULE_OVERHEAT,
        "overheated",
        "Check the airflow over that cage. If it happens again, change the cable.",
    ),
    Family(
        "drops",
        (
            *("rx_discards_phy", "tx_discards_phy", "port_xmit_discards", "out_of_sequence", "packet_seq_err"),
            *("local_ack_timeout_err", "out_of_seq_request", "rcvd_seq_err"),
        ),
        "warn",
        causes.PACKET_LOSS,
        "dropped or resent packets",
        "Check that PFC and ECN agree along the path, and that RoCE traffic is in the lossless class.",
        "InfiniBand drops only what has waited too long or has no route: look for a stalled or flapping link nearby.",
    ),
)
# The InfiniBand error counters are narrow, and stop at their largest value until they are cleared.
_STOPS_AT = {
    "link_downed": 0xFF,
    "link_error_recovery": 0xFF,
    "local_link_integrity_errors": 0xF,
    **dict.fromkeys(("symbol_error", "port_rcv_errors", "port_xmit_discards"), 0xFFFF),
}
_ESSENTIAL = ("flaps", "corruption")
_NO_GROWTH = Limit(max=0, basis="no growth during the run")


@dataclass(frozen=True)
class Snapshot:
    counters: counters.Counters
    boot_id: str
    time_s: float
    evidence: tuple[int, ...]
    sees_cage: bool = True
    """False for a virtual function whose physical one's counters could not be asked for."""


@dataclass(frozen=True)
class CountersReading:
    before: Snapshot
    after: Snapshot
    since_last_run: Interval | None = None
    address: Address | Obstacle | None = None
    """None for a port that was never seen to have one."""
    signal: Sequence[MlxlinkReport | Obstacle] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    """The port's, from the earlier steps."""


LAST_READINGS = RunState(dict[str, LastReading])
FIRST_SNAPSHOTS = RunState(dict[Port, Snapshot | Obstacle])
_INTERVALS = RunState(dict[Port, Interval | None])
"""From the run's first readings. None once a `counters` step has taken it."""


def judge_growth(fabric: Fabric, port: Port, before: Snapshot, after: Snapshot) -> list[Result]:
    shared = before.counters.keys() & after.counters.keys()
    stuck = {name for name in shared if before.counters[name] == after.counters[name] == _STOPS_AT.get(name)}
    growth = {name: after.counters[name] - before.counters[name] for name in shared - stuck}
    watched = [(family, {name: growth[name] for name in family.names if name in growth}) for family in FAMILIES]
    if before.boot_id != after.boot_id:
        return [_unmeasured("counters", (port.node,), causes.COUNTERS_RESET, f"{port.node} restarted during the run.")]
    if any(delta < 0 for _, deltas in watched for delta in deltas.values()):
        return [_unmeasured("counters", (port.name,), causes.COUNTERS_RESET, f"The counters of {port} were cleared.")]
    if once := sorted(_watched(before).keys() ^ _watched(after).keys()):
        summary = f"{port} showed its counter {once[0]} in only one of two readings."
        return [_unmeasured("counters", (port.name,), causes.TOOL_FAILED, summary)]
    results = [
        _judge_family(fabric, port, family, deltas, after.time_s - before.time_s)
        for family, deltas in watched
        if deltas or family.metric in _ESSENTIAL
    ]
    if not after.sees_cage:
        unseen = Result(
            metric="corruption", status="skipped", reason="a virtual function need not see its cable's errors"
        )
        results = [unseen if each.metric == "corruption" and each.status != "fail" else each for each in results]
    # Ethernet has wide counters beside these. On InfiniBand the worst links are the ones whose counters have stopped.
    blind = [name for family in FAMILIES if family.metric in _ESSENTIAL for name in family.names if name in stuck]
    if fabric.infiniband and blind and not any(result.status == "fail" for result in results):
        return [_saturated(port, blind)]
    return results


def _saturated(port: Port, names: list[str]) -> Result:
    summary = f"{port} can count no more in {' and '.join(names)}, so new errors would go unseen."
    remedy = (
        f"Suspect its cable. Clear the counters with `sudo perfquery -R -C {shlex.quote(port.device)} -P "
        f"{port.number}` on {port.node}, then run again."
    )
    return Result.of("counters", fault(causes.COUNTERS_FULL, [port], summary, remedy, "error"))


def _judge_family(fabric: Fabric, port: Port, family: Family, deltas: dict[str, int], window_s: float) -> Result:
    if not deltas:
        summary = f"{port} has no counter of {family.metric}, or only one that is stuck at its largest value."
        return _unmeasured(family.metric, (port.name,), causes.TOOL_FAILED, summary)
    most = max(deltas.values())
    result = Result(metric=family.metric, status="pass", value=most, limit=_NO_GROWTH, reason=f"in {window_s:.0f} s")
    grown = ", ".join(f"{name} +{delta}" for name, delta in deltas.items() if delta)
    return result.showing(_problem(fabric, port, family, f"during the run ({grown})") if grown else None)


def _problem(fabric: Fabric, port: Port, family: Family, when: str) -> Problem:
    summary = f"{port} {family.meaning} {when}."
    remedy = (
        (fabric.infiniband and family.infiniband_remedy)
        or family.remedy
        or f"Reseat the cable at both ends. {swap_test(fabric, port)}"
    )
    return fault(family.cause, fabric.topology.cable(port), summary, remedy, family.status)


def judge_since_last_run(fabric: Fabric, port: Port, since: Interval, *, sees_cage: bool) -> list[Result]:
    results = list[Result]()
    for family in FAMILIES:
        went_down = any(result.value for result in results[:1])
        if found := judge_interval(since, family.metric, family.names, went_down=went_down):
            result, grown = found
            if result.status != "pass":
                problem = _problem(fabric, port, family, f"{result.reason} ({grown})")
                remedy = f"If somebody has worked on this link since, run again. Otherwise: {problem.next}"
                result = result.showing(problem.having(status=result.status, next=remedy))
            if grown or family.metric == "flaps" or (family.metric == "corruption" and sees_cage):
                results.append(result.having(evidence=since.evidence))
    return results


def _intervals(context: Context, firsts: Mapping[Port, Snapshot]) -> Iterator[tuple[Port, Interval]]:
    stored = LAST_READINGS.of(context.nodes)
    last = {port: stored[port.name] for port in firsts if port.name in stored}
    restarted = {port.node for port in last if last[port].boot not in (None, firsts[port].boot_id)}
    for port, then in last.items():
        ends = sorted({end.node for end in context.fabric.topology.cable(port)} & restarted)
        since = interval(then, firsts[port].counters, ends, apply=context.apply)
        yield port, replace(since, evidence=firsts[port].evidence)


def _unmeasured(metric: str, parts: tuple[str, ...], cause: Cause, summary: str) -> Result:
    remedy = "Find out why from `dmesg` and the port's counters on the node, then run again."
    return Result.of(metric, fault(cause, parts, summary, remedy, "error"))


def _watched(taken: Snapshot) -> dict[str, int]:
    return {name: taken.counters[name] for family in FAMILIES for name in family.names if name in taken.counters}


async def snapshot(session: Session, port: Port) -> Snapshot:
    found = await counters.read(session, port)
    identity = await host.identity(session, port.node)
    physical = await pci.physical_functions(session, port)
    sees_cage = not physical.virtual or bool(physical.netdevs and not session.fabric.infiniband)
    return Snapshot(found, identity.boot_id, asyncio.get_running_loop().time(), tuple(session.evidence), sees_cage)


class Counters(Check):
    """Flaps and errors, as growth since the run first touched the port or last changed it, and since the last run.

    It also reads each link's bit error rate with mlxlink, and confirms that each port still has its address.
    """

    name = "counters"
    metric = "flaps"
    traits = ("counters",)

    min_seconds: int = Field(5, ge=0, le=86400, description="Wait until the counters have been watched this long.")
    ber: BerMode = Field(
        "try",
        description="A rate that cannot be read leaves the run incomplete. `try` skips a port that has none, such as "
        "a virtual machine's, and `require` does not. `skip` declines it, and never calls mlxlink or sudo.",
    )

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(
            tools=(*(["ip"] if fabric.addressed else []), *([] if fabric.infiniband else ["ethtool"])),
            root=self.ber == "require",
            tries_mlxlink=self.ber != "skip",
        )

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        return ber_skipped(self.ber)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return dict.fromkeys(_ESSENTIAL, _NO_GROWTH)

    async def begin(self, context: Context) -> list[Totals]:
        ports, nodes, looker = context.fabric.ports, context.fabric.nodes, context.nodes.session()
        if self.ber != "skip":  # If sudo asks for a password, it does so while somebody is still watching.
            await asyncio.gather(*(attempt(mlxlink.usable(looker, node.name)) for node in nodes))
        if context.fabric.addressed:  # Seen now, an address that goes later is known to have been there.
            await asyncio.gather(*(attempt(_addresses(looker, node.name)) for node in nodes))
        taken = await asyncio.gather(*(attempt(snapshot(context.nodes.session(), port)) for port in ports))
        FIRST_SNAPSHOTS.of(context.nodes).update(zip(ports, taken, strict=True))
        firsts = {port: first for port, first in zip(ports, taken, strict=True) if isinstance(first, Snapshot)}
        for port, since in _intervals(context, firsts):
            _INTERVALS.of(context.nodes).setdefault(port, since)
        # From these, a run that resumes this one sees errors that this one did not live to judge.
        return [Totals(port.name, _watched(first)) for port, first in firsts.items()]

    def subjects(self, fabric: Fabric) -> Sequence[Port]:
        return fabric.ports

    async def collector(self, context: Context) -> Collect[CountersReading]:
        firsts, intervals = FIRST_SNAPSHOTS.of(context.nodes), _INTERVALS.of(context.nodes)
        began_s = (first.time_s for first in firsts.values() if isinstance(first, Snapshot))
        now_s = asyncio.get_running_loop().time()
        await asyncio.sleep(max(began_s, default=-self.min_seconds) + self.min_seconds - now_s)
        addresses = await per_node(context, _addresses) if context.fabric.addressed else None

        async def address(session: Session, port: Port) -> Address | Obstacle | None:
            had_one = port.name in network.SEEN_ADDRESSES.of(context.nodes)
            return addresses.of(session, port.node)[port] if addresses and had_one else None

        async def collect(session: Session, port: Port) -> CountersReading:
            if isinstance(before := firsts[port], Obstacle):
                raise before
            session.evidence += before.evidence
            after = await snapshot(session, port)
            since, intervals[port] = intervals.get(port), None
            planes = [] if self.ber == "skip" else await mlxlink.read(session, port)
            facts = context.facts_seen().get(port.name, {})
            return CountersReading(before, after, since, await attempt(address(session, port)), planes, facts)

        return collect

    def judge(self, fabric: Fabric, port: Port, seen: CountersReading) -> Iterator[Observation]:
        yield Totals(port.name, _watched(seen.after))
        yield from judge_growth(fabric, port, seen.before, seen.after)
        facts = identity.known(seen.facts)
        learned = {name: value for name, value in mlxlink.cable_facts(seen.signal).items() if name not in facts}
        facts |= learned
        if learned:
            yield Facts(port.name, learned)
        if since := seen.since_last_run:
            if new := next((each for each in identity.COMPONENTS if each.swapped(since.last.serials, facts)), None):
                reason = f"its {new.hardware} was replaced after run {since.last.run_id}"
                yield Result(metric=f"flaps {BETWEEN_RUNS}", status="skipped", reason=reason)
            else:
                yield from judge_since_last_run(fabric, port, since, sees_cage=seen.before.sees_cage)
        if seen.address:
            yield judged("address", seen.address, lambda address: passed("address", f"still {address}"))
        if seen.signal:
            yield judge_ber(fabric, port, seen.signal, self.ber)
            planes = tuple(signal(plane, fabric.link_gbps / len(seen.signal)) for plane in seen.signal)
            if any(each != Signal() for each in planes):
                yield Signals(port.name, planes)


async def _addresses(session: Session, node: str) -> dict[Port, Address | Obstacle]:
    return await network.addresses(session, node, session.fabric.node(node).ports)
