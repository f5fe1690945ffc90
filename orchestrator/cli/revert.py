"""`revert`."""

from pathlib import Path

from orchestrator.cli import interactive, output
from orchestrator.launch import reverting
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.store.runs import Runs
from orchestrator.views.documents import Reverted, RevertedAll
from orchestrator.views.runs import remaining, undoings


def revert(runs_dir: Path, name: str | None, every: bool, accept_new_host_keys: bool, as_json: bool) -> int:
    if every == (name is not None):
        raise Refusal("bad-usage", "Give a run's id, `latest` or --all. `railcheck runs` shows what is in place.")
    done: Reverted | RevertedAll
    if name is None:
        done = reverting.revert_all(Runs(runs_dir), accept_new_host_keys, interactive.frontend())
        lines = [line for run in done.runs for line in undoings(run)]
    else:
        done = reverting.revert(Runs(runs_dir), name, accept_new_host_keys, interactive.frontend())
        lines = [*undoings(done)]
    output.answer(done, [*lines, *remaining(done.remaining)], as_json=as_json)
    return EXIT["pass" if done.reverted else "incomplete"]
