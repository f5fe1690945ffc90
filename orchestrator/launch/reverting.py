"""Undoing what runs and `tools copy` left in place."""

from contextlib import nullcontext
from pathlib import Path

from orchestrator.engine import changes as engine
from orchestrator.engine import copies as copying
from orchestrator.launch import transports
from orchestrator.launch.transports import Frontend
from orchestrator.record.run import Undoing
from orchestrator.spec.problems import SpecError
from orchestrator.store import copies, locks
from orchestrator.store.copies import CopyJournal
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Run, Runs
from orchestrator.views.documents import Remaining, Reverted, RevertedAll, RevertedRun


def revert(runs: Runs, name: str, accept_new_host_keys: bool, frontend: Frontend) -> Reverted:
    done = _revert_one(named(runs, name), accept_new_host_keys, frontend)
    return Reverted(**dict(done), remaining=_remaining(runs))


def revert_all(runs: Runs, accept_new_host_keys: bool, frontend: Frontend) -> RevertedAll:
    done = []
    for run in in_place(runs):
        try:
            done.append(_revert_one(run, accept_new_host_keys, frontend))
        except (StoreError, SpecError) as error:
            frontend.note(error)
    left = _remaining(runs)
    return RevertedAll(reverted=not left and all(each.reverted for each in done), runs=tuple(done), remaining=left)


def in_place(runs: Runs) -> list[Run | CopyJournal]:
    """Those with something to undo, newest first."""
    return [run for run in _newest_first(runs) if run.count_in_place() != 0]


def _remaining(runs: Runs) -> tuple[Remaining, ...]:
    return tuple(Remaining(run_id=run.id, changes=run.count_in_place()) for run in in_place(runs))


def _newest_first(runs: Runs) -> list[Run | CopyJournal]:
    every: list[Run | CopyJournal] = [*runs.all(), *copies.journals(runs.directory, runs.fabric)]
    return sorted(every, key=lambda each: each.id, reverse=True)


def named(runs: Runs, name: str) -> Run | CopyJournal:
    found = in_place(runs) if name == "latest" else [run for run in _newest_first(runs) if run.id == name]
    return found[0] if found else runs.to_revert(name)


def _revert_one(run: Run | CopyJournal, accept_new_host_keys: bool, frontend: Frontend) -> RevertedRun:
    if isinstance(run, Run):
        return _revert_run(run, accept_new_host_keys, frontend)
    transport = transports.over_ssh(fabric := run.fabric(), accept_new_host_keys, frontend.prompter)
    with locks.holding(fabric):
        done = frontend.finish(copying.revert(run, transport), virtual_time=False)
    whole = all(each.outcome != "failed" for each in done)
    return RevertedRun(run_id=run.id, simulated=False, reverted=whole, changes=(), copies=tuple(done))


def _revert_run(run: Run, accept_new_host_keys: bool, frontend: Frontend) -> RevertedRun:
    record = run.record()
    if record.changes and not run.has_journal:
        message = f"{run.directory} has lost its changes.jsonl. `railcheck show {run.id}` lists what it changed."
        raise StoreError("damaged-file", message)
    simulation = record.simulation
    if simulation:
        transport = transports.simulated(run.fabric(), simulation, run.changes_in_place())
    else:
        transport = transports.over_ssh(run.fabric(), accept_new_host_keys, frontend.prompter)

    async def work() -> list[Undoing]:
        if simulation:
            await engine.make_again(run, transport)
        return await engine.revert(run, transport)

    inventory = Path(record.invocation.inventory) if record.invocation else None
    with nullcontext() if simulation else locks.holding(run.fabric(), inventory):
        done = frontend.finish(work(), virtual_time=bool(simulation))
    whole = all(undoing.outcome != "failed" for undoing in done)
    return RevertedRun(run_id=run.id, simulated=bool(simulation), reverted=whole, changes=tuple(done))
