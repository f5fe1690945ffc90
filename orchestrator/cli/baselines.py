"""`baseline save`, `list`, `show` and `diff`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import output
from orchestrator.launch import baselines
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import INVENTORY
from orchestrator.spec.load import load_fabric
from orchestrator.store.baselines import Series, all_series
from orchestrator.store.diff import between
from orchestrator.store.runs import Runs
from orchestrator.views import baselines as views
from orchestrator.views.documents import BaselineList, SavedBaseline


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
    saved, path = baselines.save(root, runs_dir, names, why, by, force=force)
    output.answer(SavedBaseline(**dict(saved.head()), path=path), views.saved(saved, path), as_json=as_json)
    return 0


def list_all(root: Path, as_json: bool) -> int:
    found = [series.load(str(version)) for series in all_series(root) for version in series.versions()]
    document = BaselineList(baselines=tuple(baseline.head() for baseline in found))
    output.answer(document, views.listing(found), as_json=as_json)
    return 0


def show(series: Series, version: str, as_json: bool) -> int:
    baseline = series.load(version)
    output.answer(baseline, views.detail(baseline), as_json=as_json)
    return 0


def diff(series: Callable[[], Series], runs_dir: Path, old_name: str, new_name: str, as_json: bool) -> int:
    found = between(series, Runs(runs_dir), old_name, new_name)
    output.answer(found, views.diff(found), as_json=as_json)
    return EXIT[found.verdict]
