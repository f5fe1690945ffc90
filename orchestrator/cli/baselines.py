"""`baseline save`, `list`, `show` and `diff`, and `history`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.cli import output
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.store import files
from orchestrator.store import history as trends
from orchestrator.store.baselines import BaselineSeries, all_series
from orchestrator.store.runs import Runs
from orchestrator.views import baselines as views
from orchestrator.views.documents import BaselineList, SavedBaseline


def save(root: Path, runs_dir: Path, names: Sequence[str], why: str, by: str | None, force: bool, as_json: bool) -> int:
    from orchestrator.launch import baselines  # It loads every check, which `history` should not wait for.

    saved, path = baselines.save(root, runs_dir, names, why, by, force=force)
    output.answer(SavedBaseline(**dict(saved.head()), path=path), views.saved(saved, path), as_json=as_json)
    return 0


def list_baselines(root: Path, as_json: bool) -> int:
    found = [series.load(str(version)) for series in all_series(root) for version in series.versions()]
    document = BaselineList(baselines=tuple(baseline.head() for baseline in found))
    output.answer(document, views.listing(found), as_json=as_json)
    return 0


def show(series: BaselineSeries, version: str, as_json: bool) -> int:
    baseline = series.load(version)
    output.answer(baseline, views.detail(baseline), as_json=as_json)
    return 0


def diff(series: Callable[[], BaselineSeries], runs_dir: Path, old_name: str, new_name: str, as_json: bool) -> int:
    found = trends.diff_baselines(series, Runs(runs_dir), old_name, new_name)
    output.answer(found, views.diff(found), as_json=as_json)
    return EXIT[found.verdict]


def history(runs_dir: Path, part: str | None, fabric: str | None, sim: bool, csv: str | None, as_json: bool) -> int:
    if csv == "-" and as_json:
        raise Refusal("bad-usage", "--json and `--csv -` both want standard output. Give --csv a file.")
    if csv and csv != "-":
        output.require_writable(Path(csv))
    document = trends.history(Runs(runs_dir), part, fabric, sim=sim, on_damage=output.note)
    if csv:
        table = views.history_csv(document)
        if csv == "-":
            output.as_file(table)
            return 0
        files.replace(Path(csv), table)
    output.answer(document, views.history_lines(document), as_json=as_json)
    return 0
