"""The wording that every view shares, and which few of many to show."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from orchestrator.lists import grouped
from orchestrator.record.deferrals import oldest
from orchestrator.record.results import Finding, Result, amount, node_of, severity
from orchestrator.record.run import Delivery, Record, Stall, StepRecord, fit_for_a_job
from orchestrator.spec.fabric import DECLINABLE, Declinable
from orchestrator.spec.kubernetes import Kubernetes
from orchestrator.spec.secrets import holds_mark
from orchestrator.spec.slurm import by_number, hostlist
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part
from orchestrator.views import ranges
from orchestrator.views.layers import layers

# Control characters, and those that reorder or break lines. Tabs and newlines are dealt with apart.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, *, lines: bool = False) -> str:
    """Text from a node or a file, unable to move a cursor or, unless `lines`, to start a line of its own."""
    text = _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text if lines else re.sub(r"[\t\n]", " ", text)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def device(port: Port) -> str:
    """With the port's number, where it is not the device's first."""
    return port.device if port.number == 1 else f"{port.device}:{port.number}"


def step_state(step: StepRecord) -> str:
    """One dead node blocks a little of every step, which is not to read as if none of them had run."""
    held = step.status == "blocked" or (step.status == "pass" and any(result.in_use for result in step.results))
    partly = held and any(result.status in ("pass", "warn") for result in step.results)
    return "partial" if partly else step.status


def declined(names: Sequence[Declinable]) -> str:
    return f"DECLINED: {', '.join(f'{name} ({DECLINABLE[name]})' for name in names)}."


def absent(nodes: Sequence[str]) -> str:
    return f"ABSENT, and not tested: {hostlist(nodes)}."


def narrowed(steps: str, nodes: Sequence[str], partners: Sequence[str]) -> str:
    if not nodes:
        return f"NARROWED to steps {steps} and those that they need."
    against = f", tested against {hostlist(partners)}," if partners else ""
    return f"NARROWED to {hostlist(nodes)}{against} in steps {steps}. It says nothing of the other nodes."


_STALLS_SHOWN = 3


def starting_pods(pods: Kubernetes) -> str:
    return (
        f"Starting pods of {pods.image}, and waiting up to {duration(pods.start_timeout_s)} for its pull. "
        f"`kubectl get pods -n {pods.namespace}` shows them."
    )


def waiting(summary: str) -> str:
    return f"STALL: {summary} Logging in again, for up to a minute."


def stall(seen: Stall) -> str:
    where = "" if seen.step is None else f" in step {seen.step}"
    outcome = f"went on without {hostlist(seen.lost)}" if seen.lost else "repeated what was cut off"
    return f"STALL{where}: {seen.summary} The run waited {duration(seen.waited_s)}, and {outcome}."


def _not_persisted(record: Record) -> list[str]:
    tried = record.invocation and record.invocation.persist
    advice = "Run again, with every step, once the findings are mended." if tried else "`--apply --persist` keeps it."
    ports = record.not_persisted
    return [f"NOT PERSISTED: a restart will undo what --apply set on {ranges.brief(ports)}. {advice}"] if ports else []


def _named(names: Iterable[str]) -> str:
    return hostlist(sorted(set(names), key=by_number))


def not_tested(record: Record) -> list[str]:
    """What jobs were in the way of, each node with the day of its oldest measurement."""
    lasts, busy = oldest(record.deferred), set(record.in_use)

    def dated(nodes: Iterable[str]) -> str:
        days = grouped((f"{last.began:%Y-%m-%d}" if (last := lasts.get(node)) else "", node) for node in nodes)
        said = {day: f"last measured {day}" if day else "no recent measurement" for day in days}
        return "; ".join(f"{_named(days[day])} ({said[day]})" for day in sorted(days))

    parts = [(each, part) for each in record.deferred for part in each.parts]
    leaves = [node_of(part) for _, part in parts if Part(part).kind == "uplinks"]
    crowds = [(each.test, node_of(part)) for each, part in parts if Part(part).is_port and node_of(part) not in lasts]
    lines = {
        "as they are in use": dated(node for node in lasts if node in busy),
        "between nodes, for want of an idle partner": dated(node for node in lasts if node not in busy),
        f"by {' and '.join(dict(crowds))}, for want of idle neighbours": _named(node for _, node in crowds),
        "under a full load, as jobs use them": leaves and f"the uplinks of {_named(leaves)}",
    }
    return [f"NOT TESTED {why}: {what}." for why, what in lines.items() if what]


def caveats(record: Record) -> list[str]:
    """What a reader must know before trusting the verdict."""
    return [note for notes in caveats_by_kind(record).values() for note in notes]


def caveats_by_kind(record: Record) -> dict[str, list[str]]:
    return dict(grouped(_caveats(record)))


def _caveats(record: Record) -> Iterator[tuple[str, str]]:
    if record.simulated:
        faults = record.simulation.faults if record.simulation else ()
        yield "simulated", "SIMULATED: no hardware was measured." + (f" Faults: {', '.join(faults)}." if faults else "")
    if record.replay_of:
        yield "replay", f"REPLAY of {record.replay_of}: its raw output was judged again, and no node was contacted."
    if record.declined:
        yield "declined", declined(record.declined)
    yield from (("not-persisted", note) for note in _not_persisted(record))
    if record.absent:
        yield "absent", absent(record.absent)
    yield from (("busy", note) for note in not_tested(record))
    if record.narrowed:
        yield "narrowed", narrowed(record.narrowed, record.nodes, record.partners)
    elif record.finished:
        for layer in (layer for layer in layers(record) if layer.steps and layer.verdict == "not covered"):
            why = next((result.reason for step in layer.steps for result in step.results), "it was skipped")
            yield "layers", f"NOT COVERED: layer {layer.number}, {layer.title}: {why.rstrip('.')}."
    if earlier := record.resumed_from:
        carried = sum(bool(result.carried_from) for _, result in record.results())
        yield "resumed", f"RESUMED from {earlier}: {carried} measurements were carried over, not taken again."
    yield from (("stalls", stall(each)) for each in record.stalls[:_STALLS_SHOWN])
    if more := record.stalls[_STALLS_SHOWN:]:
        yield "stalls", f"STALL: and {len(more)} more."
    if record.baseline and record.baseline.marks:
        yield "baseline", f"FORCED baseline {record.baseline.version}: {'; '.join(record.baseline.marks)}."
    for waiver in record.waivers:
        state = "EXPIRED WAIVER" if waiver.expires < record.started.date() else "WAIVER"
        what = f"{waiver.check}{f' ({waiver.cause})' if waiver.cause else ''} on {waiver.part}"
        bound = f", down to {waiver.down_to}" if waiver.down_to else ""
        yield "waivers", f"{state} of {what}{bound}, until {waiver.expires}: {waiver.reason}"
    yield from (("untested", f"UNTESTED: {what}") for what in record.untested)


def delivery(outcome: Delivery) -> str:
    if outcome.error:
        return f"notify {'sent a message, but' if outcome.sent else 'FAILED:'} {outcome.error}."
    return "notify: a message was delivered." if outcome.sent else "notify: there is nothing new to tell."


def missing_evidence(commands: int) -> str:
    return f"MISSING EVIDENCE: the run's evidence.jsonl has lost {count(commands, 'command')} that results rest on."


def figure(result: Result) -> str:
    """A result's value against its limit, or else what was seen."""
    if result.value is None:
        return result.reason
    tries = f", attempts {', '.join(amount(value, None) for value in result.attempts)}" if result.attempts else ""
    limit = f"; limit {result.limit.describe(result.unit)}" if result.limit else ""
    carried = f"; carried from {result.carried_from}" if result.carried_from else ""
    others = "".join(
        f"; {c.against} {amount(c.expected, None)} ({result.value / c.expected - 1:+.1%})" for c in result.comparisons
    )
    choice = f"; {result.reason}" if "algorithm" in result.parameters and not result.problem else ""
    waived = "; waived" if result.waiver else ""
    return f"{amount(result.value, result.unit)}{choice}{tries}{limit}{others}{waived}{carried}"


def headline(step: StepRecord) -> str:
    """A step's results in a few words."""
    if not step.results:
        return "not run"
    counts = Counter(result.status for result in sorted(step.results, key=lambda result: severity(result.status)))
    if counts.keys() <= {"skipped", "blocked"} or step.results[0].confirmation:
        return step.results[0].reason
    tally = ", ".join(f"{number} {status}" for status, number in counts.items())
    by_unit = grouped((r.unit, r) for r in step.results if r.value is not None and r.unit not in (None, "%"))
    ranges = ", ".join(f"{_range(measured)} {unit}" for unit, measured in by_unit.items())
    return f"{tally}: {ranges}" if ranges else tally


def _range(measured: list[Result]) -> str:
    # Parts and their sum do not make a range.
    values = [result.value or 0 for result in [r for r in measured if r.metric == "total"] or measured]
    low, high = amount(min(values), None), amount(max(values), None)
    return low if low == high else f"{low} to {high}"


def _shell_value(value: str) -> str:
    """zsh takes a leading = for the name of a program."""
    return f"'{value}'" if value.startswith("=") and shlex.quote(value) == value else shlex.quote(value)


def nccl_exports(record: Record) -> list[str]:
    """Shell lines that give a job the environment that was proved. What differs between nodes is listed by node."""
    # A run of an earlier release holds the whole environment of the test.
    given = [{each for each in env.items() if fit_for_a_job(each[0])} for env in record.nccl_env.values()]
    secret = {(name, value) for env in given for name, value in env if holds_mark(value)}
    settings = [env - secret for env in given]
    common = set.intersection(*settings) if settings else set()
    lines = [f"export {name}={_shell_value(value)}" for name, value in sorted(common)]
    lines += [f"# {name} is hidden: set it as the inventory does." for name, _ in sorted(secret)]
    hostnames = [record.facts[node]["hostname"] for node in record.nccl_env]
    sharing = Counter(hostnames)
    for hostname, node, env in zip(hostnames, record.nccl_env, settings, strict=True):
        if own := sorted(env - common):
            exports = " ".join(f"{name}={_shell_value(value)}" for name, value in own)
            # A shell cannot tell apart nodes that share a hostname.
            where = f"# On {node}:" if sharing[hostname] > 1 else f'[ "$(hostname)" != {shlex.quote(hostname)} ] ||'
            lines.append(f"{where} export {exports}")
    return lines


T = TypeVar("T")


def round_robin(items: Iterable[T], kind: Callable[[T], Hashable]) -> list[T]:
    """One of each kind before a second of any, and otherwise in their order."""
    seen: Counter[Hashable] = Counter()

    def turn(item: T) -> int:
        seen[its := kind(item)] += 1
        return seen[its]

    return sorted(items, key=turn)


def by_finding(record: Record, results: Iterable[Result]) -> list[Result]:
    """The findings take turns, so that a bad leaf's hundred paths do not hide one bad port's."""
    finding_of = {result: index for index, finding in enumerate(record.findings) for result in finding.results}
    return round_robin(results, lambda result: finding_of.get(result.id))


def varied(findings: Sequence[Finding]) -> list[Finding]:
    """One of each cause before a second of any, so that a hundred dead links do not hide one unreachable node."""
    worst_first = sorted(findings, key=lambda finding: severity(finding.status))
    mixed = round_robin(worst_first, lambda finding: (finding.cause, finding.status))
    return sorted(mixed, key=lambda finding: finding.status == "warn")
