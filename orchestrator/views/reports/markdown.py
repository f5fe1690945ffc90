"""A run as Markdown, short enough to paste in a ticket."""

import re
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.record import identity
from orchestrator.record.results import Finding
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.views import layers, words
from orchestrator.views.ranges import brief, fold
from orchestrator.views.reports import opening, results
from orchestrator.views.reports.results import account, worst_first

_MOST_ROWS = 40
_MOST_SUSPECTS = 16
# An underscore inside a word is not emphasis. A bare address would become a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render(record: Record, fabric: Fabric, missing_evidence: int = 0, sha256: str | None = None) -> str:
    """`sha256` is the stored record's, where there is one."""
    first = opening.opening(record, fabric, missing_evidence)
    return "\n".join([*_opening(record, first), *_details(record, fabric), *_ending(record, sha256)]) + "\n"


def _text(text: str) -> str:
    """Safe anywhere but at the start of a line."""
    return _MARKUP.sub(r"\\\g<0>", words.printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    return ["", f"## {title}", "", f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines] if lines else []


def _left_out(items: Sequence[object]) -> list[str]:
    more = len(items) - _MOST_ROWS
    return ["", f"And {more} more, which `railcheck show` has."] if more > 0 else []


def _opening(record: Record, first: opening.Opening) -> Iterator[str]:
    yield f"# {record.verdict.upper()}: {_text(record.playbook)} on {_text(record.fabric)}"
    yield from ("", first.meaning)
    for note in first.banners:
        yield from ("", f"> {_text(note)}")
    yield ""
    yield from (f"- **{name}:** {_text(text)}" for name, text in first.facts.items())
    rows = (
        (r.status.upper(), r.title, r.scope, "; ".join(filter(None, (r.measured, r.regression))), r.limit, r.ideal)
        for r in first.headlines
    )
    yield from _table("Headline figures", ("Status", "Figure", "Over", "Measured", "Limit", "Of line rate"), rows)
    if any(row.provisional for row in first.headlines):
        yield from ("", _text(opening.PROVISIONAL))
    lines = ((line.finding.status.upper(), line.parts, line.text) for line in first.findings)
    yield from _table("Findings", ("Status", "Part", "Seen"), lines) or ("", "## Findings", "", "None.")
    if more := len(record.findings) - len(first.findings):
        yield from ("", f"And {more} more, below.")
    if record.drain:
        yield from ("", f"Suggested to take out of service: {_text(fold(record.drain))}.")
    covered = ", ".join(f"{each.done:,} of {each.of:,} {each.what}" for each in first.extents)
    yield from ("", "## What was covered", "", f"{covered}.", "", "## What was not", "")
    yield from [f"- {_text(text)}" for text in first.exceptions] or [opening.NO_EXCEPTIONS]
    # What had to be cut to fit a sheet.
    if cut := [note for note in words.caveats(record) if not any(note in t for t in first.banners + first.exceptions)]:
        yield from ("", "In full:", "", *(f"- {_text(note)}" for note in cut))


def _ending(record: Record, sha256: str | None) -> Iterator[str]:
    yield from ("", "## Signatures", "")
    if not sha256:
        yield opening.UNSIGNABLE
        return
    yield from (_text(opening.statement(record)), "", f"| | {' | '.join(opening.SIGNERS)} |", "|---|---|---|")
    yield from (f"| {blank} | | |" for blank in opening.BLANKS)
    yield from ("", f"SHA-256 of the record: `{sha256}`", "", "To check it, in the directory of runs:", "")
    yield f"    {words.printable(opening.hash_command(record))}"


def _details(record: Record, fabric: Fabric) -> Iterator[str]:
    if record.findings:
        yield from ("", "## Findings in full")
    facts = identity.facts_of(record)
    for finding in record.findings[:_MOST_ROWS]:
        yield from _finding(record, finding)
        yield from (f"- **{label}:** {_text(text)}" for label, text in results.hardware(record, facts, finding))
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
    about = f"{brief(finding.parts) or 'The run'}: {finding.status.upper()} {finding.cause}"
    yield from ("", f"### {_text(about)}", "")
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
    def seen(each: results.MetricSeries) -> str:
        before = each.regression or (each.baseline and f"baseline {each.baseline}")
        return f"{each.range}; {before}" if before else each.range

    series = (
        (str(s.step.number), s.status.upper(), f"{s.step.check} {s.metric}", str(len(s.results)), seen(s), s.bound)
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
