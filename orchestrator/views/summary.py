"""A run in under 4 KB, however large the fabric and however much is wrong with it."""

import json
import shlex
from collections import Counter
from pathlib import Path
from typing import Literal

from orchestrator.frozen import Frozen
from orchestrator.record.results import Finding, Limit, Status, severity, worst
from orchestrator.record.run import Delivery, Record, StepRecord, Verdict
from orchestrator.spec.fabric import Declinable
from orchestrator.views.documents import AboutRun, omitted_if_none
from orchestrator.views.headline import Headline, State, measured
from orchestrator.views.words import caveats, varied

MAX_BYTES = 4000
_NAME_BYTES = 80
_CAVEAT_BYTES = 160
_PROSE_BYTES = 400
_COMMAND_BYTES = 300
_MOST_PARTS = 4
_MOST_DRAINED = 8
_MOST_CAVEATS = 5
_MOST_STEPS = 24
_MOST_FIGURES_BESIDE_FINDINGS = 2
_CUT = "..."

StepState = Status | Literal["pending"]


class BriefStep(Frozen):
    number: int
    check: str
    status: StepState


class BriefFinding(Frozen):
    cause: str
    status: Status
    parts: tuple[str, ...]
    more_parts: int
    summary: str
    next: str
    command: str | None
    result: str | None


class BriefFigure(Frozen):
    title: str
    status: State
    """`partial` where these passed, and others could not be measured."""
    low: float
    high: float
    unit: str | None
    limit: float | None
    """The least that passes, or for a time the most."""
    ideal: float | None
    """What perfect hardware could give, such as line rate."""


class LeftOut(Frozen):
    caveats: int
    figures: int
    steps: int
    findings: int
    drain: int


class RunSummary(AboutRun):
    """The verdict and the worst findings. Text that was cut ends in `...`; a command is whole, or else null.

    A finding's `result` is the id for `railcheck show RUN ID`. `detail` prints all that was left out.
    """

    finished: bool
    verdict: Verdict
    fabric: str
    playbook: str
    caveats: tuple[str, ...]
    declined: tuple[Declinable, ...]
    figures: tuple[BriefFigure, ...]
    """The headline figures."""
    steps: tuple[BriefStep, ...]
    findings: tuple[BriefFinding, ...]
    drain: tuple[str, ...]
    left_out: LeftOut
    detail: str | None
    notification: Delivery | None = omitted_if_none()


def summarise(record: Record, runs_dir: Path) -> RunSummary:
    place = ["--runs-dir", str(runs_dir)]
    notes = caveats(record)
    steps = [_step(record, step) for step in sorted(record.steps, key=lambda step: severity(step.status))]
    findings = varied(record.findings)
    leading = list(map(_figure, measured(record).values()))

    def holding(counts: Counter[str]) -> RunSummary:
        return RunSummary.of(
            record,
            narrowed=record.narrowed and _cut(record.narrowed, _NAME_BYTES),
            finished=record.finished is not None,
            fabric=_cut(record.fabric, _NAME_BYTES),
            playbook=_cut(record.playbook, _NAME_BYTES),
            caveats=tuple(_cut(note, _CAVEAT_BYTES) for note in notes[: counts["caveats"]]),
            figures=tuple(leading[: counts["figures"]]),
            steps=tuple(sorted(steps[: counts["steps"]], key=lambda step: step.number)),
            findings=tuple(map(_finding, findings[: counts["findings"]])),
            drain=tuple(record.drain[: counts["drain"]]),
            left_out=LeftOut(
                drain=len(record.drain) - counts["drain"],
                caveats=len(notes) - counts["caveats"],
                figures=len(leading) - counts["figures"],
                steps=len(steps) - counts["steps"],
                findings=len(findings) - counts["findings"],
            ),
            detail=_whole(shlex.join(["railcheck", "show", record.run_id, "--json", *place])),
        )

    # The room goes to these in turn, one item at a time.
    claims = [
        ("findings", min(len(findings), 1)),
        ("caveats", min(len(notes), _MOST_CAVEATS)),
        ("figures", min(len(leading), _MOST_FIGURES_BESIDE_FINDINGS) if findings else len(leading)),
        ("steps", min(len(steps), _MOST_STEPS)),
        ("drain", min(len(record.drain), _MOST_DRAINED)),
        ("findings", len(findings)),
        ("figures", len(leading)),
        ("steps", len(steps)),
        ("caveats", len(notes)),
        ("drain", len(record.drain)),
    ]
    counts: Counter[str] = Counter()
    for name, most in claims:
        while counts[name] < most and _printed_bytes(holding(counts + Counter([name]))) < MAX_BYTES:
            counts[name] += 1
    return holding(counts)


def _printed_bytes(summary: RunSummary) -> int:
    return len(json.dumps(summary.model_dump(), indent=1)) + len("\n")


def _step(record: Record, step: StepRecord) -> BriefStep:
    # A step's status is `blocked` until it ends, whatever its results are.
    unended = step.status == "blocked" and (not step.results or worst(r.status for r in step.results) != "blocked")
    status: StepState = "pending" if unended and record.finished is None else step.status
    return BriefStep(number=step.number, check=step.check, status=status)


def _figure(headline: Headline) -> BriefFigure:
    title, state, figure, _ = headline
    assert figure
    limit = figure.limit or Limit(basis="")
    bound = limit.max if limit.min is None else limit.min
    return BriefFigure(
        title=title,
        status=state,
        low=figure.low,
        high=figure.high,
        unit=figure.unit,
        limit=bound and round(bound, 2),
        ideal=limit.reference and round(limit.reference, 2),
    )


def _finding(finding: Finding) -> BriefFinding:
    return BriefFinding(
        cause=finding.cause,
        status=finding.status,
        parts=tuple(_cut(part, _NAME_BYTES) for part in finding.parts[:_MOST_PARTS]),
        more_parts=len(finding.parts[_MOST_PARTS:]),
        summary=_cut(finding.summary, _PROSE_BYTES),
        next=_cut(finding.next, _PROSE_BYTES),
        command=_whole(finding.command),
        result=next(iter(finding.results), None),
    )


def _bytes(text: str) -> int:
    """As JSON in ASCII, where one character can take twelve."""
    return len(json.dumps(text))


def _cut(text: str, most_bytes: int) -> str:
    if _bytes(text) <= most_bytes:
        return text
    text = text[:most_bytes]
    while _bytes(text + _CUT) > most_bytes:
        text = text[:-1]
    return text + _CUT


def _whole(command: str | None) -> str | None:
    """Part of a command would be another command."""
    return command if command and _bytes(command) <= _COMMAND_BYTES else None
