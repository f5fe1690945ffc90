"""Runs and evidence as terminal text. Nothing here is ever read as markup."""

import errno
import itertools
import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from orchestrator.record.changes import Change, Undoing
from orchestrator.record.results import Evidence, Finding, Result, Status, Suspect, amount, severity
from orchestrator.record.run import Record, StepRecord
from orchestrator.spec.slurm import by_number
from orchestrator.views import ranges, words

Lines = Iterator[RenderableType]

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "error": "magenta", "incomplete": "magenta"}
_PARTS_SHOWN = 8
_FINDINGS_OF_A_CAUSE = 3
_FINDINGS_SHOWN = 20
_LINES_SHOWN = 32
_EXPORT_CHARACTERS = 1200
_RESULTS_SHOWN = 200
_PIPE_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with status 1, which here means that the fabric is wrong."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def console(*, stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _PIPE_WIDTH
    return made


def show(lines: Iterable[RenderableType], *, stderr: bool = False) -> None:
    """Plain lines are left for the terminal to fold, so that a command in one can be copied whole."""
    out = console(stderr=stderr)
    for line in lines:
        with out.capture() as captured:
            out.print(line, soft_wrap=isinstance(line, Text))
        out.file.write("".join(f"{row.rstrip(' ')}\n" for row in captured.get().splitlines()))
    out.file.flush()


def text(content: str, style: str = "") -> Text:
    return Text(words.printable(content), style)


def status(word: str) -> Text:
    return Text(word.upper(), _STYLES.get(word, "dim"))


def grid(rows: Iterable[Sequence[RenderableType | str]], *, indent: int = 0) -> RenderableType:
    """Aligned columns, of which only the last is folded."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        while len(table.columns) < len(row):
            table.add_column(no_wrap=len(table.columns) < len(row) - 1, overflow="fold")
        table.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return Padding(table, (0, 0, 0, indent), expand=False)


def indented(content: str) -> RenderableType:
    return Padding(text(content), (0, 0, 0, 6), expand=False)


def heading(record: Record) -> Lines:
    yield text(f"Run {record.run_id}: {record.playbook} on {record.fabric} ({record.platform})", "bold")
    yield from (text(note, "yellow") for note in words.caveats(record))


def step_row(step: StepRecord) -> tuple[str, Text, str, str]:
    return f"{step.number:>2}", status(step.status), step.title, words.headline(step)


def summary(record: Record, *, full: bool = False) -> Lines:
    yield from heading(record)
    yield Text()
    yield grid(map(step_row, record.steps))
    yield from _changes(f"Changed (`railcheck revert {record.run_id}` undoes this):", record.changes, full=full)
    if full:
        yield from _changes(
            "--apply refused this:" if record.apply else "--apply would do this:", record.pending_changes, full=True
        )
    yield from _findings(record, full=full)
    if record.drain:
        yield Text()
        yield text(f"Suggested to drain ({len(record.drain)}; railcheck drains nothing):", "bold")
        yield text(f"  {ranges.ranged(record.drain)}")
    if use := record.baseline:
        yield Text()
        yield text(f"Compared {use.compared} measurements with baseline {use.version}.")
        shown = use.config_changes if full else use.config_changes[:_PARTS_SHOWN]
        yield from (text(f"  {change}") for change in shown)
        if more := len(use.config_changes) - len(shown):
            yield text(f"  and {more} more changes, which `railcheck show {record.run_id}` lists")
    if exports := words.nccl_exports(record):
        yield Text()
        yield text("NCCL passed with this environment:", "bold")
        # Some of the lines would be worse than none, since they are there to be copied.
        if full or sum(map(len, exports)) <= _EXPORT_CHARACTERS:
            yield from (text(f"  {line}") for line in exports)
        else:
            yield text(
                f"  It differs from node to node. `railcheck show {record.run_id}` gives its {len(exports)} lines."
            )
    yield Text()
    took = f"{words.duration(record.duration_s)}{' of simulated time' if record.simulated else ''}"
    yield Text.assemble("Verdict: ", status(record.verdict), f" in {took}" if record.finished else "")


def _changes(title: str, changes: Sequence[Change], *, full: bool) -> Lines:
    if not changes:
        return
    yield Text()
    yield text(title, "bold")
    if full or len(changes) <= _LINES_SHOWN:
        ordered = sorted(changes, key=lambda change: by_number(change.port.name))
        yield Text("\n".join(words.printable(f"  {change}") for change in ordered))
        return
    alike: dict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in changes:
        alike[change.setting, bool(change.refused)].append(change)
    for (setting, refused), some in alike.items():
        ports = ranges.brief(dict.fromkeys(change.port.name for change in some))
        yield text(f"  {setting}{' refused' if refused else ''} on {ports}, such as {some[0]}")
    yield text(f"  `railcheck show` lists all {len(changes)}.")


def _findings(record: Record, *, full: bool) -> Lines:
    """The first few of each cause in detail, and the rest as one line a cause."""
    shown: Counter[tuple[str, str]] = Counter()
    rest: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    few = full or len(record.findings) <= _PARTS_SHOWN
    for finding in record.findings:
        kind = finding.status, finding.cause
        if few or (shown[kind] < _FINDINGS_OF_A_CAUSE and shown.total() < _FINDINGS_SHOWN):
            shown[kind] += 1
            yield Text()
            yield from finding_detail(record, finding)
        else:
            rest[kind].append(finding)
    if rest:
        yield Text()
        yield text(f"More findings, which `railcheck show {record.run_id}` gives in full:", "bold")
        parts = {kind: dict.fromkeys(part for each in some for part in each.parts) for kind, some in rest.items()}
        rows = ((status(kind[0]), f"{len(rest[kind])} x {kind[1]}", ranges.brief(parts[kind])) for kind in rest)
        yield grid(rows, indent=2)


def finding_detail(record: Record, finding: Finding) -> Lines:
    word = status(finding.status)
    word.pad_right(max(5 - len(word), 0))
    yield Text.assemble(word, " ", text(finding.cause, "bold"), "   ", text(ranges.brief(finding.parts)))
    yield indented(finding.summary)
    for test, alike in itertools.groupby(finding.suspects[:_PARTS_SHOWN], key=lambda suspect: suspect.test):
        yield indented(f"Suspect: {'; or '.join(_suspect(finding, suspect) for suspect in alike)}. To confirm: {test}.")
    if finding.config_changes:
        yield indented(f"Changed since the baseline: {'; '.join(finding.config_changes[:_PARTS_SHOWN])}.")
    if finding.results:
        yield text(f"      Evidence: railcheck show {record.run_id} {finding.results[0]}")
    yield indented(f"Next: {finding.next}")
    if finding.command:
        yield text(f"      Then: {finding.command}")


def _suspect(finding: Finding, suspect: Suspect) -> str:
    cause = "" if suspect.cause == finding.cause and len(suspect.parts) == 1 else f"{suspect.cause} on "
    return cause + ranges.brief(suspect.parts)


def step_detail(record: Record, step: StepRecord) -> Lines:
    yield from heading(record)
    yield Text.assemble(f"Step {step.number}: ", text(step.title), "  ", status(step.status))
    yield Text()
    results = step.results
    if len(results) > _RESULTS_SHOWN:
        yield grid(_tallies(results))
        yield Text()
        results = _most_telling(results)
        yield text(f"Problems, then the results nearest their limits. `--json` has all {len(step.results)}.", "bold")
    yield grid((r.id, status(r.status), r.subject, r.metric, words.figure(r)) for r in results)


def _tallies(results: Sequence[Result]) -> Iterator[tuple[Text, str, str]]:
    alike: dict[tuple[Status, str, str | None], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: severity(result.status)):
        alike[result.status, result.metric, result.unit].append(result)
    for (word, metric, unit), some in alike.items():
        if values := [result.value for result in some if result.value is not None]:
            low, middle = (amount(figure(values), None) for figure in (min, statistics.median))
            said = f"{low} to {amount(max(values), unit)}, median {middle}"
        else:
            said = ranges.brief(dict.fromkeys(part for result in some for part in result.parts))
        yield status(word), f"{len(some)} x {metric}", said


def _most_telling(results: Sequence[Result]) -> list[Result]:
    """Those that show a problem, and then the few that came nearest to their limits."""

    def margin(result: Result) -> float:
        limit, value = result.limit, result.value
        if limit and value is not None and (bound := limit.min or limit.max):
            return (value - bound) / bound * (1 if limit.min else -1)
        return math.inf

    problems = sorted((r for r in results if r.problem), key=lambda result: (severity(result.status), margin(result)))
    nearest = sorted((result for result in results if not result.problem), key=margin)
    return [*problems, *nearest[:_PARTS_SHOWN]][:_RESULTS_SHOWN]


def result_detail(record: Record, result: Result, evidence: Sequence[Evidence]) -> Lines:
    yield from heading(record)
    yield Text.assemble(f"Result {result.id}: ", text(f"{result.subject} {result.metric}  "), status(result.status))
    yield from (text(line) for line in dict.fromkeys([words.figure(result), result.reason]) if line)
    if result.limit:
        yield text(f"Source of the limit: {result.limit.source}")
    for entry in evidence:
        ending = f"exit {entry.exit_status}" if entry.ending == "exited" else entry.ending
        yield Text()
        yield text(f"{entry.node}$ {entry.command}", "bold")
        for stream, style in ((entry.stdout, ""), (entry.stderr, "yellow")):
            if stream:
                yield Text(words.printable(stream.rstrip("\n"), lines=True), style)
        yield text(f"[{ending}, {entry.duration_s:g} s]", "dim")


def run_list(records: Sequence[Record]) -> Lines:
    def row(record: Record) -> tuple[str, Text, str, str, str]:
        marks = {"simulated": record.simulated, "narrowed": record.narrowed, "changed nodes": record.changes}
        marks[f"replay of {record.replay_of}"] = record.replay_of
        notes = [*(mark for mark, holds in marks.items() if holds), *(finding.cause for finding in record.findings[:3])]
        return record.run_id, status(record.verdict), record.fabric, record.playbook, ", ".join(notes)

    yield grid(map(row, records)) if records else text("There are no runs yet.")


def undoings(run_id: str, done: Sequence[Undoing], *, simulated: bool) -> Lines:
    yield text(f"Reverting run {run_id}{' (SIMULATED)' if simulated else ''}", "bold")
    styles = {"undone": "green", "failed": "bold red"}
    yield grid((text(u.outcome, styles.get(u.outcome, "dim")), f"{u.change} {u.reason}") for u in done)
    if not done:
        yield text("It has no changes still in place.")
