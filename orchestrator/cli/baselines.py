"""`baseline save`, `list`, `show` and `diff`."""

import getpass
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import output
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import INVENTORY
from orchestrator.record.run import Verdict
from orchestrator.spec.load import load_fabric
from orchestrator.store import comparison, frames
from orchestrator.store.baseline import Baseline
from orchestrator.store.baselines import Series, all_series
from orchestrator.store.runs import Runs
from orchestrator.views import baselines as views

_BULKY = {"measurements", "configuration", "counters"}


def choose(root: Path, inventory: Path | None, fabric: str | None, sim: bool) -> Series:
    """The series that is meant: the only one, or the inventory's, and a real one before its simulation."""
    stored = [series for series in all_series(root) if series.simulated or not sim]
    if not (fabric or inventory) and len({series.fabric for series in stored}) > 1 and INVENTORY.exists():
        inventory = INVENTORY
    name = fabric or (load_fabric(inventory, CATALOG).name if inventory else None)
    fitting = [series for series in stored if name in (None, series.fabric)]
    if not fitting:
        which = f"{'simulated ' if sim else ''}baseline{f' of {name}' if name else ''}"
        raise Refusal("no-such-baseline", f"There is no {which} in {root}. `railcheck baseline save RUN` makes one.")
    if len({series.fabric for series in fitting}) > 1:
        raise Refusal("bad-usage", f"{root} has baselines of {', '.join(map(str, fitting))}. Choose with --fabric.")
    return fitting[0]


def save(root: Path, runs_dir: Path, names: Sequence[str], why: str, by: str | None, force: bool, as_json: bool) -> int:
    records = [run.record() for run in dict.fromkeys(map(Runs(runs_dir).find, names))]
    if not force and (objections := frames.objections(records)):
        message = f"This cannot be a baseline: {'; '.join(objections)}. --force saves it anyway, marked as such."
        raise Refusal("unfit-run", message)
    draft = frames.make_baseline(records, saved_by=by or getpass.getuser(), why=why)
    series = Series(root, draft.fabric, draft.simulated)
    saved = series.save(draft)
    path = series.path(saved.version)
    output.answer({**saved.model_dump(exclude=_BULKY), "path": path}, views.saved(saved, path), as_json=as_json)
    return 0


def list_all(root: Path, as_json: bool) -> int:
    found = [series.load(str(version)) for series in all_series(root) for version in series.versions()]
    document = {"baselines": [baseline.model_dump(exclude=_BULKY) for baseline in found]}
    output.answer(document, views.listing(found), as_json=as_json)
    return 0


def show(series: Series, version: str, as_json: bool) -> int:
    baseline = series.load(version)
    output.answer(baseline, views.detail(baseline), as_json=as_json)
    return 0


def diff(series: Callable[[], Series], runs_dir: Path, old_name: str, new_name: str, as_json: bool) -> int:
    def load(name: str) -> Baseline:
        is_run_id = "-" in name
        return frames.make_baseline([Runs(runs_dir).find(name).record()]) if is_run_id else series().load(name)

    old, new = load(old_name), load(new_name)
    differences = comparison.differences(old, new)
    changes = comparison.config_changes(old, new.configuration, new.counters)
    states = {difference.state for difference in differences}
    verdict: Verdict = "fail" if "regressed" in states else "incomplete" if states <= {"missing", "new"} else "pass"
    document = {
        "verdict": verdict,
        "simulated": new.simulated,
        "old": old.model_dump(exclude=_BULKY),
        "new": new.model_dump(exclude=_BULKY),
        "measurements": differences,
        "config_changes": changes,
    }
    output.answer(document, views.diff(old, new, differences, changes, verdict), as_json=as_json)
    return EXIT[verdict]
