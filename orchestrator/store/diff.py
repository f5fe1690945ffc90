"""What changed from one baseline or run to another, and whether that is a regression."""

from collections.abc import Callable

from orchestrator.record.run import ConfigChange, Verdict
from orchestrator.spec.fabric import Frozen
from orchestrator.store import comparison, frames
from orchestrator.store.baseline import Baseline, BaselineHead
from orchestrator.store.baselines import Series
from orchestrator.store.comparison import Difference
from orchestrator.store.runs import Runs


class Diff(Frozen):
    """`fail` if something has regressed, and `incomplete` if too little can be compared. A run has version 0."""

    verdict: Verdict
    simulated: bool
    old: BaselineHead
    new: BaselineHead
    measurements: tuple[Difference, ...]
    config_changes: tuple[ConfigChange, ...]


def between(series: Callable[[], Series], runs: Runs, old_name: str, new_name: str) -> Diff:
    """A name is a version, `latest` or a run id. Two runs need no series, so it is asked for only when it is needed."""

    def load(name: str) -> Baseline:
        is_run_id = "-" in name
        return frames.make_baseline([runs.find(name).record()]) if is_run_id else series().load(name)

    old, new = load(old_name), load(new_name)
    differences = comparison.differences(old, new)
    states = {difference.state for difference in differences}
    # A part can be gone from a sound run by design. From one that did not pass, it may be the very fault.
    unmeasured = states <= {"missing", "new"} or ("missing" in states and bool(new.marks))
    return Diff(
        verdict="fail" if "regressed" in states else "incomplete" if unmeasured else "pass",
        simulated=new.simulated,
        old=old.head(),
        new=new.head(),
        measurements=tuple(differences),
        config_changes=tuple(comparison.config_changes(old, new.configuration, new.counters)),
    )
