"""What was last delivered about each series of runs. It is kept beside the runs, and outlasts `prune`."""

import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from orchestrator.frozen import Frozen
from orchestrator.record.causes import UNFINISHED
from orchestrator.record.notices import Fault, Outcome, Series
from orchestrator.store import files
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Runs

_PREFIX = ".notified-"


class Ledger(Frozen):
    latest: Outcome
    delivered: Outcome | None = None
    warned: dict[str, datetime] = {}
    """The forecasts that were delivered, each with when it was last made."""
    error: str | None = None
    """Why the hook did not work the last time."""


def _path(runs: Runs, series: Series) -> Path:
    key = series.model_dump_json(include=set(Series.model_fields))
    return runs.directory / f"{_PREFIX}{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def _read(path: Path) -> Ledger | None:
    """A damaged one costs a message that is sent again."""
    with suppress(StoreError, OSError):
        return files.read(path, Ledger, 1)
    return None


def ledgers(runs: Runs) -> list[Ledger]:
    return [ledger for path in sorted(runs.directory.glob(f"{_PREFIX}*.json")) if (ledger := _read(path))]


def ledger_for(runs: Runs, now: Outcome) -> Ledger:
    path = _path(runs, now)
    ledger = (_read(path) or Ledger(latest=now)).having(latest=now)
    with suppress(OSError):
        if path.with_suffix(".unstored").exists():
            fault = Fault(cause=UNFINISHED, status="error", summary="A run could not be stored.")
            return ledger.having(delivered=now.having(verdict="incomplete", faults=(fault,)))
    return ledger


def keep(runs: Runs, ledger: Ledger) -> None:
    """On a full disk an empty file still says that somebody waits to hear of a recovery."""
    path = _path(runs, ledger.latest)
    try:
        runs.directory.mkdir(0o700, parents=True, exist_ok=True)
        files.replace(path, ledger.model_dump_json(), files.mode_within(runs.directory))
        path.with_suffix(".unstored").unlink(missing_ok=True)
    except OSError:
        if ledger.delivered and ledger.delivered.verdict != "pass":
            path.with_suffix(".unstored").touch()
        raise
