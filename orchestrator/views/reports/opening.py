"""What a signer reads first and signs last. The page and the Markdown share it, and it is cut to fit one sheet."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.lists import grouped
from orchestrator.record.figures import Figure
from orchestrator.record.results import Finding, Result, amount, node_of
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.views import blame, words
from orchestrator.views.headline import State, measured, unmeasured
from orchestrator.views.ranges import brief, fold, ranged
from orchestrator.views.reports.results import regression, size_text, span

MOST_FINDINGS = 8
# A Letter sheet, which is shorter than A4, in the widest usual font. Headings and coverage take the fixed part.
_SHEET_PX, _FIXED_PX, _LINE_PX, _ROW_GAP_PX, _COLUMNS = 920, 420, 14.2, 4, 110
# In characters.
_NAME, _PARTS, _LINE, _BANNER, _ALL_EXCEPTIONS = 60, 44, 160, 200, 1200
_SENTENCE_END, _SHORT_SENTENCE = re.compile(r"(?<=\.) "), 50
_MOST_OF_A_KIND = 3
_HOPS = {"switch": "within leaves", "spine": "across spines", "core": "across cores"}
_MEMORY = {"gpu": "GPU memory", "host": "host memory"}
SIGNERS = ("Tested by", "Accepted by")
BLANKS = ("Name", "Organisation", "Date", "Signature")
UNSIGNABLE = "The run has not finished and has no record yet, so there is nothing to sign."
PROVISIONAL = "* Provisional: no measurement on such hardware is behind this limit."
NO_EXCEPTIONS = "Nothing in this playbook was declined, waived, skipped or left untested."


@dataclass(frozen=True)
class Headline:
    title: str
    status: State = "blocked"
    scope: str = ""
    measured: str = "no figure"
    limit: str = ""
    ideal: str = ""
    """The lowest figure as a share of line rate, or of the most that the collective could reach."""
    shares: tuple[float, float] | None = None
    """That share, and the limit's."""
    regression: str = ""
    provisional: bool = False


@dataclass(frozen=True)
class Line:
    finding: Finding
    parts: str
    text: str


@dataclass(frozen=True)
class Extent:
    done: int
    of: int
    what: str


@dataclass(frozen=True)
class Opening:
    name: str
    meaning: str
    """Of the verdict."""
    banners: list[str]
    """The caveats that change what the verdict is about."""
    facts: dict[str, str]
    headlines: list[Headline]
    findings: list[Line]
    extents: list[Extent]
    exceptions: list[str]
    drain: str

    @property
    def scale(self) -> float:
        """What it is printed at to stay on one sheet. Under 1 only where much is wrong."""
        scales = (percent / 100 for percent in range(100, 50, -2))
        return next((scale for scale in scales if self._height_px(_COLUMNS / scale) * scale <= _SHEET_PX), 0.5)

    def _height_px(self, columns: float) -> float:
        beside_parts = columns - 8 - max((len(line.parts) for line in self.findings), default=0)
        widths = [(self.name * 2, columns / 3), *((line.text, beside_parts) for line in self.findings)]
        widths += ((text, columns - 10) for text in (*self.banners, *self.facts.values()))
        widths += ((text, columns) for text in (*self.exceptions, self.drain))
        lines = sum(math.ceil(len(text) / width) for text, width in widths)
        lines += sum(1 + bool(row.regression) for row in self.headlines)
        return _FIXED_PX + _LINE_PX * lines + _ROW_GAP_PX * (len(self.headlines) + len(self.findings))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1].rstrip()}…"


def lead_and_rest(finding: Finding) -> tuple[str, str]:
    """A summary opens with what is wrong, in a sentence or two short ones. The others say how that was seen."""
    end = _SENTENCE_END.search(finding.summary, _SHORT_SENTENCE)
    return (finding.summary[: end.start()], finding.summary[end.end() :]) if end else (finding.summary, "")


def _line(finding: Finding) -> Line:
    """Serials and the bases of limits, which are in brackets, give way to what is wrong."""
    lead = lead_and_rest(finding)[0]
    text = lead if len(lead) <= _LINE // 2 else re.sub(r" \([^()]*\)", "", lead)
    return Line(finding, clipped(fold(finding.parts), _PARTS) or "The run", clipped(text, _LINE))


def opening(record: Record, fabric: Fabric, missing_evidence: int) -> Opening:
    caveats = words.caveats_by_kind(record)
    banners = [clipped(note, _BANNER) for kind in ("simulated", "replay", "narrowed") for note in caveats.pop(kind, ())]
    if len(record.waivers) > 1:
        caveats["waivers"] = [_waivers(record)]
    lost = [words.missing_evidence(missing_evidence)] if missing_evidence else []
    kinds = [notes for notes in (_not_measured(record), lost, *caveats.values()) if notes]
    return Opening(
        name=clipped(record.fabric, _NAME),
        meaning=_meaning(record, exceptions=bool(kinds)),
        banners=banners,
        facts={name: clipped(text, _BANNER) for name, text in _facts(record, fabric)},
        headlines=list(_headlines(record)),
        findings=list(map(_line, words.varied(record.findings)[:MOST_FINDINGS])),
        extents=[each for each in _extents(record, fabric) if each.of],
        exceptions=_exceptions([*kinds, _skipped(record)]),
        drain=f"Suggested to take out of service: {clipped(brief(record.drain), _NAME)}." if record.drain else "",
    )


def _meaning(record: Record, *, exceptions: bool) -> str:
    counts = Counter(finding.status for finding in record.findings)
    if record.verdict == "fail":
        found = words.count(counts["fail"], "fault was", "faults were") if counts["fail"] else "A fault was"
        return f"{found} found. This run does not accept the fabric."
    if record.verdict == "incomplete":
        return "Something could not be measured. This run does not accept the fabric."
    notes = [words.count(counts["warn"], "warning")] * bool(counts["warn"]) + ["the exceptions"] * exceptions
    said = "Nothing failed" if counts["warn"] else "Everything that was measured is within its limits"
    return f"{said}. Read {' and '.join(notes)} below." if notes else f"{said}."


def _facts(record: Record, tested: Fabric) -> Iterator[tuple[str, str]]:
    fabric = tested.as_designed
    topology, nodes = fabric.topology, len(fabric.nodes)
    models = Counter(own["model"] for part, own in record.facts.items() if "model" in own and part != node_of(part))
    gpus = (
        words.count(nodes * fabric.gpus.count, "GPU")
        + " in all" * (nodes > 1)
        + (f" ({', '.join(models)})" if models else "")
    )
    names = ranged(node.name for node in fabric.nodes)
    yield "Nodes", f"{nodes} \N{MULTIPLICATION SIGN} {record.platform}, {gpus}: {names}"
    rails = [f"{fabric.rails} \N{MULTIPLICATION SIGN} {amount(fabric.speed_gbps, 'Gb/s')} a node"]
    rails += [f"each in {fabric.planes} {'PCIe halves' if fabric.halves else 'planes'}"] if fabric.planes > 1 else []
    rails += ["InfiniBand" if fabric.infiniband else f"RoCE, MTU {fabric.mtu}"]
    rails += [f"routed by {fabric.routed}"] if fabric.routed else []
    yield "Rails", ", ".join(rails) + ", with no switch" * topology.switchless if fabric.rails else "none"
    if topology.leaves:
        tiers = [words.count(len(topology.leaves), "leaf", "leaves")]
        tiers += [words.count(len(own), n) for own, n in ((topology.spines, "spine"), (topology.cores, "core")) if own]
        if fabric.switching and topology.spines:
            tiers.append(f"oversubscription at most {fabric.switching.oversubscription:g}:1")
        yield "Switches", ", ".join(tiers)
    took = f"took {words.duration(record.duration_s)}{' of simulated time' * record.simulated}"
    yield "Tested", f"{record.started:%Y-%m-%d %H:%M %Z}, {took if record.finished else 'not finished'}"
    how = ["with --apply"] * record.apply + ["with drills"] * bool(record.invocation and record.invocation.allow_drills)
    how = how or ["read-only"]
    how += [f"against baseline {record.baseline.version}"] if record.baseline else []
    yield "Run", f"{record.run_id}: {record.playbook}, {', '.join(how)}; railcheck {record.railcheck_version}"


def _headlines(record: Record) -> Iterator[Headline]:
    found = measured(record)
    for title, state, figure, _ in found.values():
        assert figure
        own = [
            result
            for step, result in record.results()
            if (step.check, result.metric, result.parameters) == (figure.check, figure.metric, figure.parameters)
        ]
        limit, bound, ideal, shares = figure.limit, "none", "", None
        if limit:
            bound = f"≤ {amount(limit.max or 0, None)}" if limit.min is None else f"≥ {amount(limit.min, None)}"
            bound += "*" * limit.provisional
        if limit and limit.reference and limit.min is not None:
            shares = figure.low / limit.reference, limit.min / limit.reference
            ideal = f"{shares[0]:.0%} of {amount(limit.reference, None)}"
        taken = span((figure.low, figure.high), figure.unit)
        scope, guessed = _scope(figure, own[0]), bool(limit and limit.provisional)
        yield Headline(title, state, scope, taken, bound, ideal, shares, regression(own), guessed)
    yield from map(Headline, unmeasured(record, found))


def _scope(figure: Figure, example: Result) -> str:
    given = figure.parameters
    if "nodes" in given:
        jobs = f"{figure.count} \N{MULTIPLICATION SIGN} " * (figure.count > 1) + f"{given['nodes']} nodes"
        jobs = f"{words.count(figure.count, 'node')} alone" if given["nodes"] == 1 else jobs
        size = size_text(int(given["size_bytes"])) if "size_bytes" in given else ""
        return ", ".join(filter(None, (jobs, size, clipped(str(given.get("algorithm", "")), _PARTS))))
    what = "path" if example.is_path else "node" if figure.check == "all-rails" else "GPU"
    counted = f"{words.count(figure.count, what)} {_HOPS.get(str(given.get('hop')), '')}".strip()
    return ", ".join(filter(None, (counted, _MEMORY.get(str(given.get("memory"))))))


def _extents(record: Record, tested: Fabric) -> Iterator[Extent]:
    """Out of the whole design, so that absent nodes and a narrowed run show."""
    fabric = tested.as_designed
    # A switch or a person can vouch for a node that never answered.
    answers = (r for step, r in record.results() if "switches" not in step.traits and not r.confirmation)
    reached = {node_of(part) for result in answers if result.status == "pass" for part in result.parts}
    loaded = {p for _, r in record.results() if r.value and r.is_path and r.unit == "Gb/s" for p in r.parts}
    yield Extent(sum(node.name in reached for node in fabric.nodes), len(fabric.nodes), "nodes reached")
    yield Extent(sum(port.name in loaded for port in fabric.ports), len(fabric.ports), "ports loaded")
    yield Extent(len(record.gpus), len(fabric.nodes) * fabric.gpus.count, "GPUs' health read")
    switches = {*fabric.topology.switches, *(each.name for each in record.switches)}
    yield Extent(sum(each.read for each in record.switches), len(switches), "switches read")
    uplinks = blame.uplinks(record, fabric.topology)
    yield Extent(sum(bool(each.seen and each.seen.loaded) for each in uplinks), len(uplinks), "uplinks seen loaded")


def _not_measured(record: Record) -> list[str]:
    open_ended = [step for step in record.steps if step.status == "blocked" and not step.results]
    missed = [result for _, result in record.results() if result.status in ("error", "blocked")]
    said = [words.count(len(open_ended), "step")] * bool(open_ended)
    if missed:
        nodes = brief(list(dict.fromkeys(part for r in missed if r.problem for part in r.problem.parts)))
        steps = words.count(len({result.step for result in missed}), "step")
        said.append(f"{words.count(len(missed), 'result')} in {steps}, blocked or in error")
        said[-1] += f"; the errors are on {nodes}" if nodes else ""
    return [f"NOT MEASURED: {', and '.join(said)}."] if said else []


def _waivers(record: Record) -> str:
    by_check = grouped((waiver.check, waiver.part) for waiver in record.waivers)
    return f"{len(record.waivers)} WAIVERS: {'; '.join(f'{check} on {fold(own)}' for check, own in by_check.items())}."


def _skipped(record: Record) -> list[str]:
    """What is declined or untested is already said."""
    steps = (step for step in record.steps if step.status == "skipped")
    titles = [step.title for step in steps if not any(r.declined or r.untested for r in step.results)]
    return [f"SKIPPED steps: {'; '.join(titles)}."] if titles else []


def _exceptions(kinds: Sequence[list[str]]) -> list[str]:
    """Some of each kind, so that many of one cannot hide another. The short ones leave their room to the long."""
    more = {notes[_MOST_OF_A_KIND - 1]: len(notes[_MOST_OF_A_KIND:]) for notes in kinds if notes[_MOST_OF_A_KIND:]}
    shown = dict.fromkeys((note for notes in kinds for note in notes[:_MOST_OF_A_KIND]), "")
    room = _ALL_EXCEPTIONS
    for done, note in enumerate(sorted(shown, key=len)):
        shown[note] = clipped(note, room // (len(shown) - done))
        room -= len(shown[note])
    return [text + (f" And {more[note]} more of this kind." if note in more else "") for note, text in shown.items()]


def statement(record: Record) -> str:
    """What a signature says."""
    what = f"Run {record.run_id} of {record.fabric} has the verdict {record.verdict.upper()}."
    if record.simulated:
        return f"{what} It was simulated, so a signature accepts no hardware."
    if record.verdict != "pass":
        return f"{what} A signature records that result, and does not accept the fabric."
    if record.replay_of:
        return f"{what} It is a replay, so it accepts nothing: sign the report of run {record.replay_of}."
    extent = "only what it was narrowed to" if record.narrowed else "the fabric as this run measured it"
    return f"{what} A signature accepts {extent}, with the warnings and exceptions in this report."


def hash_command(record: Record) -> str:
    """gzip finds the file with or without .gz, and passes a plain one through."""
    return f"gzip -cdf {shlex.quote(f'{record.run_id}/record.json')} | sha256sum"
