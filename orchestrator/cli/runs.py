"""`runs`, `show` and `prune`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.cli import output
from orchestrator.launch.errors import Refusal
from orchestrator.store import copies
from orchestrator.store.runs import Runs
from orchestrator.views import terminal
from orchestrator.views.documents import ListedRun, Pruned, Remaining, ResultDetail, RunList, StepDetail
from orchestrator.views.runs import result_detail, run_list, run_summary, step_detail
from orchestrator.views.summary import summarise
from orchestrator.views.words import count


def runs(runs_dir: Path, as_json: bool) -> int:
    found = ((entry, run.count_in_place()) for run, entry in Runs(runs_dir).entries(output.note))
    listed = tuple(ListedRun.of(entry, changes_in_place=count) for entry, count in found) if as_json else ()
    counts = ((journal.id, journal.count_in_place()) for journal in copies.journals(runs_dir))
    left = tuple(Remaining(run_id=name, changes=number) for name, number in counts if number != 0)
    output.answer(RunList(runs=listed, copies=left), run_list(found, left), as_json=as_json)
    return 0


def show(runs_dir: Path, name: str, item: str | None, as_json: bool) -> int:
    run = Runs(runs_dir).find(name)
    record = run.record()
    if item is None:
        output.answer(record, run_summary(record, full=True), as_json=as_json)
    elif step := next((step for step in record.steps if str(step.number) == item), None):
        output.answer(StepDetail.of(record, step=step), step_detail(record, step), as_json=as_json)
    elif result := next((result for _, result in record.results() if result.id == item), None):
        evidence = run.evidence(set(result.evidence))
        missing = len(set(result.evidence) - {entry.id for entry in evidence})
        document = ResultDetail.of(record, result=result, evidence=evidence, missing_evidence=missing)
        output.answer(document, result_detail(record, result, evidence), as_json=as_json)
    else:
        message = f"Run {run.id} has no step or result {item!r}. `railcheck show {run.id} STEP` lists a step's results."
        raise Refusal("no-such-result", message)
    return 0


def summary(runs_dir: Path, name: str, item: str | None) -> int:
    if item is not None:
        raise Refusal("bad-usage", "--summary is of a whole run. For one step or result, use --json.")
    output.answer(summarise(Runs(runs_dir).find(name).record(), runs_dir), (), as_json=True)
    return 0


def prune(runs_dir: Path, older_than_days: int, keep: int, dry_run: bool, as_json: bool) -> int:
    old = Runs(runs_dir).prunable(datetime.now(UTC) - timedelta(days=older_than_days), keep)
    for run in () if dry_run else old:
        run.remove()
    lines = [*(run.id for run in old), f"{'Would remove' if dry_run else 'Removed'} {count(len(old), 'run')}."]
    document = Pruned(runs=tuple(run.id for run in old), removed=not dry_run)
    output.answer(document, map(terminal.text, lines), as_json=as_json)
    return 0
