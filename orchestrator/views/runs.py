"""Runs as terminal text: the summary, a step, a result with its evidence, the list of runs, and what `revert` did."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from orchestrator import lists
from orchestrator.lists import grouped
from orchestrator.record.copies import CopyOutcome
from orchestrator.record.figures import Figure
from orchestrator.record.results import Evidence, Finding, Limit, Result, Status, Suspect, amount, severity
from orchestrator.record.run import Change, Record, StepRecord
from orchestrator.spec.slurm import by_number
from orchestrator.store.index import Entry
from orchestrator.views import ranges, words
from orchestrator.views.documents import CopiedTools, Remaining, RevertedRun
from orchestrator.views.headline import left_out, measured, unmeasured
from orchestrator.views.terminal import Lines, grid, indented, status, text

_PARTS_SHOWN = 8
_FINDINGS_OF_A_CAUSE = 3
_FINDINGS_SHOWN = 20
_LINES_SHOWN = 32
_EXPORT_CHARACTERS = 1200


def heading(record: Record) -> Lines:
    yield text(f"Run {record.run_id}: {record.playbook} on {record.fabric} ({record.platform})", "bold")
    yield from (text(note, "yellow") for note in words.caveats(record))


def coverage(step: StepRecord) -> str:
    """Its state, which is no plain pass where some of it was left out."""
    state, gap = words.step_state(step), next(filter(left_out, step.results), None)
    if gap and state == "skipped":
        return "declined" if gap.declined else "untested"
    return "partial" if gap and state == "pass" else state


def step_row(step: StepRecord) -> tuple[str, Text, str, str]:
    return f"{step.number:>2}", status(coverage(step)), step.title, words.headline(step)


def run_summary(record: Record, *, full: bool = False) -> Lines:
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
    if any(record.nccl_env.values()) and (full or record.verdict == "pass"):
        yield from _nccl_environment(record, full=full)
    yield from _figures(record)
    yield Text()
    took = f"{words.duration(record.duration_s)}{' of simulated time' if record.simulated else ''}"
    yield Text.assemble("Verdict: ", status(record.verdict), f" in {took}" if record.finished else "")


FIGURES = "Figures: the worst of each, against line rate"


def standing(value: float, limit: Limit | None) -> str:
    """Against line rate and the limit."""
    if not limit:
        return "no limit"
    said = [f"{value / limit.reference:.0%} of {amount(limit.reference, None)}"] if limit.reference else []
    said += (f"{word} {amount(at, None)}" for word, at in (("floor", limit.min), ("at most", limit.max)) if at)
    return ", ".join(said)


def spread(figure: Figure) -> str:
    best = figure.low if figure.unit == "us" else figure.high
    return f"{figure.count:,} measured: median {amount(figure.median, None)}, best {amount(best, None)}"


def _figures(record: Record) -> Lines:
    if not (found := measured(record)):
        return
    rows = []
    for each in found.values():
        figure = each.figure
        assert figure
        said = standing(each.worst, figure.limit) + " (provisional)" * bool(figure.limit and figure.limit.provisional)
        rows.append((status(each.state), each.title, amount(each.worst, figure.unit), said))
    yield Text()
    yield text(FIGURES, "bold")
    yield grid([*rows, *(("", title, "not measured", "") for title in unmeasured(record, found))], indent=2)


def _nccl_environment(record: Record, *, full: bool) -> Lines:
    exports = words.nccl_exports(record)
    did = "passed" if record.verdict == "pass" else f"ran on {ranges.brief(record.nccl_env)}"
    yield Text()
    yield text(f"NCCL {did} with this environment:", "bold")
    # Some of the lines would be worse than none, since they are there to be copied.
    if full or sum(map(len, exports)) <= _EXPORT_CHARACTERS:
        yield from (text(f"  {line}") for line in exports)
    else:
        yield text(f"  It differs from node to node. `railcheck show {record.run_id}` gives its {len(exports)} lines.")


def _changes(title: str, changes: Sequence[Change], *, full: bool) -> Lines:
    if not changes:
        return
    yield Text()
    yield text(title, "bold")
    if full or len(changes) <= _LINES_SHOWN:
        ordered = sorted(changes, key=lambda change: by_number(change.port.name))
        yield Text("\n".join(words.printable(f"  {change}") for change in ordered))
        return
    alike = grouped(((change.setting, bool(change.refused)), change) for change in changes)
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


def _in_place(changes: int | None) -> str:
    return "a journal that cannot be read" if changes is None else f"{words.count(changes, 'change')} in place"


def run_list(runs: Iterable[tuple[Entry, int | None]], copies: Iterable[Remaining] = ()) -> Lines:
    """Each with the number of its changes that are in place."""

    def row(entry: Entry, in_place: int | None) -> tuple[str, Text, str, str, str]:
        marks = {"simulated": entry.simulated, "narrowed": entry.narrowed, _in_place(in_place): in_place != 0}
        marks["reverted"] = entry.made_changes and in_place == 0
        marks[f"replay of {entry.replay_of}"] = entry.replay_of
        notes = [*(mark for mark, holds in marks.items() if holds), *entry.causes[:3]]
        return entry.run_id, status(entry.verdict), entry.fabric, entry.playbook, ", ".join(notes)

    rows = list(itertools.starmap(row, runs))
    yield grid(rows) if rows else text("There are no runs yet.")
    yield from (text(f"{copy.run_id}  tools copy, {_in_place(copy.changes)}") for copy in copies)


def remaining(runs: Sequence[Remaining]) -> Lines:
    if not runs:
        yield text("No run has changes still in place.")
        return
    yield text("Still to undo, which `railcheck revert --all` does:", "bold")
    yield grid(((run.run_id, _in_place(run.changes)) for run in runs), indent=2)


def copied_tools(done: CopiedTools) -> Lines:
    yield text(f"For ~/.railcheck on each node: {', '.join(done.files)}", "bold")
    for why, names in grouped((why, name) for name, why in done.skipped.items()).items():
        yield text(f"Left out ({why}): {lists.some(names, _PARTS_SHOWN)}", "dim")
    yield from _copy_outcomes(done.nodes)
    if done.changes_in_place:
        yield text(f"`railcheck revert {done.run_id}` undoes this.")


def _copy_outcomes(outcomes: Iterable[CopyOutcome]) -> Lines:
    alike = grouped(((each.outcome, each.reason), each.node) for each in outcomes)
    yield grid(
        (text(outcome, "bold red" if outcome in ("failed", "unusable") else "green"), f"{ranges.brief(nodes)} {reason}")
        for (outcome, reason), nodes in alike.items()
    )


def undoings(run: RevertedRun) -> Lines:
    done = run.changes
    if run.copies:
        yield text(f"Reverting {run.run_id}, a copy of tools", "bold")
        yield from _copy_outcomes(run.copies)
        return
    yield text(f"Reverting run {run.run_id}{' (SIMULATED)' if run.simulated else ''}", "bold")
    styles = {"undone": "green", "failed": "bold red"}
    listed = [each for each in done if len(done) <= _LINES_SHOWN or each.reason]
    rows: list[tuple[str, str]] = [(each.outcome, f"{each.change} {each.reason}") for each in listed]
    unlisted = (each for each in done if len(done) > _LINES_SHOWN and not each.reason)
    ports = grouped(((each.outcome, each.change.setting), each.change.port.name) for each in unlisted)
    rows += [(outcome, f"{what} on {ranges.brief(dict.fromkeys(some))}") for (outcome, what), some in ports.items()]
    yield grid((text(outcome, styles.get(outcome, "dim")), said) for outcome, said in rows)
    if not done:
        yield text("It has no changes still in place.")


_LISTED_WHOLE = 64
_PROBLEMS_SHOWN = 32
_NEAREST_SHOWN = 8
_BENCHMARK_S = 1


def step_detail(record: Record, step: StepRecord) -> Lines:
    yield from heading(record)
    yield Text.assemble(f"Step {step.number}: ", text(step.title), "  ", status(coverage(step)))
    yield Text()
    results = step.results
    if len(results) > _LISTED_WHOLE:
        yield grid(_tallies(results))
        yield Text()
        results = _most_relevant(record, results)
        yield text(
            f"The worst problems, then the results nearest their limits. `--json` has all {len(step.results)}.", "bold"
        )
    yield grid((r.id, status(r.status), r.subject, r.metric, words.figure(r)) for r in results)


def _tallies(results: Sequence[Result]) -> Iterator[tuple[Text, str, str]]:
    alike: dict[tuple[Status, str, str | None, str], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: severity(result.status)):
        why = result.reason if result.status in ("blocked", "skipped") and not result.problem else ""
        alike[result.status, result.metric, result.unit, why].append(result)
    for (word, metric, unit, why), some in list(alike.items())[:_LISTED_WHOLE]:
        if values := [result.value for result in some if result.value is not None]:
            low, middle = (amount(figure(values), None) for figure in (min, statistics.median))
            said = f"{low} to {amount(max(values), unit)}, median {middle}"
        else:
            said = ranges.brief(dict.fromkeys(part for result in some for part in result.parts))
        yield status(word), f"{len(some)} x {metric}", f"{said}; {why}" if why else said
    if len(alike) > _LISTED_WHOLE:
        yield Text(), "...", ""


def _most_relevant(record: Record, results: Sequence[Result]) -> list[Result]:
    """Those that show a problem, and then the few that came nearest to their limits."""

    def margin(result: Result) -> float:
        limit, value = result.limit, result.value
        if limit and value is not None and (bound := limit.min or limit.max):
            return (value - bound) / bound * (1 if limit.min else -1)
        return math.inf

    problems = sorted((r for r in results if r.problem), key=lambda result: (severity(result.status), margin(result)))
    nearest = sorted((result for result in results if result.status == "pass"), key=margin)
    return [*words.by_finding(record, problems)[:_PROBLEMS_SHOWN], *nearest[:_NEAREST_SHOWN]]


def result_detail(record: Record, result: Result, evidence: Sequence[Evidence]) -> Lines:
    yield from heading(record)
    yield Text.assemble(f"Result {result.id}: ", text(f"{result.subject} {result.metric}  "), status(result.status))
    yield from (text(line) for line in dict.fromkeys([words.figure(result), result.reason]) if line)
    if result.limit:
        yield text(f"Source of the limit: {result.limit.source}")
    if missing := len(set(result.evidence) - {entry.id for entry in evidence}):
        yield text(words.missing_evidence(missing), "yellow")
    elif not evidence:
        yield text("No command was run for this result.", "dim")
    # The benchmark itself comes before the quick reads that prepared it.
    for entry in sorted(evidence, key=lambda entry: entry.duration_s < _BENCHMARK_S):
        ending = f"exit {entry.exit_status}" if entry.ending == "exited" else entry.ending
        yield Text()
        yield text(f"{entry.node}$ {entry.command}", "bold")
        for stream, style in ((entry.stdout, ""), (entry.stderr, "yellow")):
            if stream:
                yield Text(words.printable(stream.rstrip("\n"), lines=True), style)
        yield text(f"[{ending}, {entry.duration_s:g} s]", "dim")
