"""A run as Markdown, short enough to paste in a ticket."""

import re
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.record.results import Finding
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.views import layers, words
from orchestrator.views.ranges import brief, fold
from orchestrator.views.reports import results
from orchestrator.views.reports.results import account, worst_first

_MOST_ROWS = 40
_MOST_SUSPECTS = 16
# An underscore inside a word is not emphasis. A bare address would become a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render(record: Record, fabric: Fabric, missing_evidence: int = 0) -> str:
    return "\n".join(_lines(record, fabric, missing_evidence)) + "\n"


def _text(text: str) -> str:
    """Safe anywhere but at the start of a line."""
    return _MARKUP.sub(r"\\\g<0>", words.printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    return ["", f"## {title}", "", f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines] if lines else []


def _left_out(items: Sequence[object]) -> list[str]:
    more = len(items) - _MOST_ROWS
    return ["", f"And {more} more, which `railcheck show` has."] if more > 0 else []


def _lines(record: Record, fabric: Fabric, missing_evidence: int) -> Iterator[str]:
    yield f"# {record.verdict.upper()}: {_text(record.playbook)} on {_text(record.fabric)}"
    yield ""
    when = f"{record.started:%Y-%m-%d %H:%M %Z}"
    yield _text(f"Run {record.run_id}, {when}, platform {record.platform}, railcheck {record.railcheck_version}.")
    for note in words.caveats(record):
        yield from ("", f"> {_text(note)}")
    if missing_evidence:
        yield from ("", f"> {_text(words.missing_evidence(missing_evidence))}")
    if record.findings:
        yield from ("", "## Findings")
    if record.drain:
        yield from ("", f"Suggested to take out of service: {_text(fold(record.drain))}.")
    for finding in record.findings[:_MOST_ROWS]:
        yield from _finding(record, finding)
    yield from _left_out(record.findings)
    yield from _table("Hand-over layers", ("Layer", "Verdict", "Coverage"), _layers(record, fabric))
    steps = ((str(s.number), words.step_state(s).upper(), s.title, words.headline(s)) for s in record.steps)
    yield from _table("Steps", ("Step", "Status", "Title", "Results"), steps)
    yield from _measurements(record)
    yield from _baseline(record)


def _layers(record: Record, fabric: Fabric) -> Iterator[tuple[str, str, str]]:
    for layer in layers.layers(record):
        coverage = " ".join([f"{layer.coverage}.", *layers.notes(layer, record, fabric)])
        yield f"{layer.number}. {layer.title}", layer.verdict.upper(), coverage
        for step in layer.steps:
            yield (
                f"- step {step.number}: {step.title}",
                words.step_state(step),
                "; ".join(layers.coverage(step, fabric)),
            )


def _finding(record: Record, finding: Finding) -> Iterator[str]:
    yield from ("", f"### {finding.status.upper()} {_text(finding.cause)}", "")
    if finding.parts:
        yield f"- **Parts:** {_text(brief(finding.parts))}"
    yield f"- **Seen:** {_text(finding.summary)}"
    for rank, suspect in enumerate(finding.suspects[:_MOST_SUSPECTS], 1):
        about = f"{suspect.cause} on {brief(suspect.parts)}. To confirm: {suspect.test}."
        yield f"- **Suspect {rank}:** {_text(about)}"
    if finding.results:
        yield f"- **Evidence:** {_text(f'railcheck show {record.run_id} {finding.results[0]}')}"
    yield f"- **Next:** {_text(finding.next)}"
    if finding.command:
        yield f"- **Then:** {_text(finding.command)}"


def _measurements(record: Record) -> Iterator[str]:
    series = (
        (str(s.step.number), s.status.upper(), f"{s.step.check} {s.metric}", str(len(s.results)), s.range, s.bound)
        for s in results.series(record)
    )
    yield from _table("Measurements", ("Step", "Worst", "Metric", "Count", "Measured", "Limit"), series)
    measured = (r for _, r in record.results() if r.value is not None and r.status != "pass")
    poor = words.by_finding(record, worst_first(measured))
    rows = ((r.id, r.status.upper(), r.subject, r.metric, ". ".join(account(r))) for r in poor[:_MOST_ROWS])
    yield from _table("Measurements that did not pass", ("Result", "Status", "Subject", "Metric", "Seen"), rows)
    yield from _left_out(poor)


def _baseline(record: Record) -> Iterator[str]:
    if not (use := record.baseline):
        return
    yield from ("", f"## Baseline {use.version}", "", f"- Measurements compared: {use.compared}")
    for label, parts in (("In the baseline, but not measured", use.missing), ("Not in the baseline", use.new)):
        if parts:
            yield f"- {label}: {_text(brief(parts))}"
    changes = ((c.part, c.name, c.before, c.now) for c in use.config_changes[:_MOST_ROWS])
    yield from _table("Configuration changes", ("Part", "Setting", "Baseline", "Now"), changes)
    yield from _left_out(use.config_changes)
