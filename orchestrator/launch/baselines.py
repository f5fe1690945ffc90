"""Making a baseline of stored runs."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.launch.errors import Refusal
from orchestrator.launch.login import login_name
from orchestrator.store import frames
from orchestrator.store.baseline import Baseline
from orchestrator.store.baselines import Series
from orchestrator.store.runs import Runs


def save(
    root: Path, runs_dir: Path, names: Sequence[str], why: str, by: str | None = None, *, force: bool = False
) -> tuple[Baseline, Path]:
    records = [run.record() for run in dict.fromkeys(map(Runs(runs_dir).find, names))]
    if replay := next((record for record in records if record.replay_of), None):
        raise Refusal("unfit-run", f"Run {replay.run_id} is a replay, and measured nothing. Save {replay.replay_of}.")
    if not force and (objections := frames.objections(records)):
        message = f"This cannot be a baseline: {'; '.join(objections)}. --force saves it anyway, marked as such."
        raise Refusal("unfit-run", message)
    if not (saved_by := by or login_name()):
        raise Refusal(
            "bad-usage", "This user id has no login name to sign the baseline with. Add --by NAME, or set USER."
        )
    draft = frames.make_baseline(records, saved_by=saved_by, why=why)
    series = Series(root, draft.fabric, draft.simulated)
    saved = series.save(draft)
    return saved, series.path(saved.version)
