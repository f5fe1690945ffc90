"""`baseline save`, `list`, `show` and `diff`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.cli import output
from orchestrator.launch import baselines
from orchestrator.launch.errors import EXIT
from orchestrator.store.baselines import Series, all_series
from orchestrator.store.diff import between
from orchestrator.store.runs import Runs
from orchestrator.views import baselines as views
from orchestrator.views.documents import BaselineList, SavedBaseline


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
