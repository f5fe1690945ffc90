"""Runs, plans and evidence as terminal text. Nothing here is ever read as markup."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from orchestrator.record.changes import Change, Undoing
from orchestrator.record.plan import Outline
from orchestrator.record.results import Evidence, Finding, Result, Suspect, amount
from orchestrator.record.run import Record, StepRecord
from orchestrator.views import words

Lines = Iterator[RenderableType]

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "error": "magenta", "incomplete": "magenta"}
_PARTS_SHOWN = 8
_PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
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


def _indented(content: str) -> RenderableType:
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
    yield from _changes(f"Changed (`railcheck revert {record.run_id}` undoes this):", record.changes)
    if full:
        yield from _changes(
            "--apply refused this:" if record.apply else "--apply would do this:", record.pending_changes
        )
    for finding in record.findings:
        yield Text()
        yield from finding_detail(record, finding)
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
        yield from (text(f"  {line}") for line in exports)
    yield Text()
    took = f"{words.duration(record.duration_s)}{' of simulated time' if record.simulated else ''}"
    yield Text.assemble("Verdict: ", status(record.verdict), f" in {took}" if record.finished else "")


def _changes(title: str, changes: Sequence[Change]) -> Lines:
    if changes:
        yield Text()
        yield text(title, "bold")
        yield from (text(f"  {change}") for change in sorted(changes, key=lambda change: change.port.name))


def finding_detail(record: Record, finding: Finding) -> Lines:
    more = len(finding.parts) - _PARTS_SHOWN
    parts = ", ".join(finding.parts[:_PARTS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    word = status(finding.status)
    word.pad_right(max(5 - len(word), 0))
    yield Text.assemble(word, " ", text(finding.cause, "bold"), "   ", text(parts))
    yield _indented(finding.summary)
    for test, alike in itertools.groupby(finding.suspects[:_PARTS_SHOWN], key=lambda suspect: suspect.test):
        yield _indented(
            f"Suspect: {'; or '.join(_suspect(finding, suspect) for suspect in alike)}. To confirm: {test}."
        )
    if finding.config_changes:
        yield _indented(f"Changed since the baseline: {'; '.join(finding.config_changes[:_PARTS_SHOWN])}.")
    if finding.results:
        yield text(f"      Evidence: railcheck show {record.run_id} {finding.results[0]}")
    yield _indented(f"Next: {finding.next}")
    if finding.command:
        yield text(f"      Then: {finding.command}")


def _suspect(finding: Finding, suspect: Suspect) -> str:
    cause = "" if suspect.cause == finding.cause and len(suspect.parts) == 1 else f"{suspect.cause} on "
    return cause + ", ".join(suspect.parts[:_PARTS_SHOWN])


def step_detail(record: Record, step: StepRecord) -> Lines:
    yield from heading(record)
    yield Text.assemble(f"Step {step.number}: ", text(step.title), "  ", status(step.status))
    yield Text()
    yield grid((r.id, status(r.status), r.subject, r.metric, words.figure(r)) for r in step.results)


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


def plan(outline: Outline) -> Lines:
    fabric = outline.fabric
    yield text(f"{outline.playbook} on {fabric.name} ({fabric.platform})", "bold")
    if outline.narrowed:
        yield text(f"NARROWED to steps {outline.narrowed} and those that they need.", "yellow")
    names = ", ".join(node.name for node in fabric.nodes[:_PARTS_SHOWN]) + (
        ", ..." * (len(fabric.nodes) > _PARTS_SHOWN)
    )
    yield text(f"Nodes: {len(fabric.nodes)} ({names}); GPUs in each: {fabric.gpus.count}")
    wiring = "cabled directly" if fabric.direct else "one switch"
    for port, subnet in zip(fabric.nodes[0].ports, fabric.subnets, strict=True):
        speed = amount(fabric.speed_gbps, "Gb/s")
        yield text(f"rail{port.rail}: {port.device}, {subnet}, {speed}, MTU {fabric.mtu}, {wiring}")
    yield Text()
    for step in outline.steps:
        needs = f", needs {', '.join(map(str, step.needs))}" if step.needs else ""
        cost = f"skipped: {step.skipped}" if step.skipped else f"about {words.duration(step.estimate_s)}"
        yield Text.assemble(f"{step.number:>2}    ", text(step.title, "bold"), text(f" ({step.check}{needs}), {cost}"))
        yield from (_indented(f"{name}: {limit.describe(step.unit)}") for name, limit in step.limits.items())
        sources = dict.fromkeys(limit.source for limit in step.limits.values() if limit.source != "the design")
        yield from (text(f"      source: {source}", "dim") for source in sources)
        yield from (_indented(f"--apply leaves each port {change}") for change in step.changes)
    yield Text()
    yield text(f"About {words.duration(outline.estimate_s)} in all. No node was contacted.")


def undoings(run_id: str, done: Sequence[Undoing], *, simulated: bool) -> Lines:
    yield text(f"Reverting run {run_id}{' (SIMULATED)' if simulated else ''}", "bold")
    styles = {"undone": "green", "failed": "bold red"}
    yield grid((text(u.outcome, styles.get(u.outcome, "dim")), f"{u.change} {u.reason}") for u in done)
    if not done:
        yield text("It has no changes still in place.")
