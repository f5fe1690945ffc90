"""The journals of `tools copy`. They are kept beside the runs, and are none: a copy has no verdict."""

from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from orchestrator.frozen import Frozen
from orchestrator.record.copies import Copy
from orchestrator.spec.fabric import Fabric
from orchestrator.store import files
from orchestrator.store.files import StoreError
from orchestrator.store.runs import Run, Runs


class _Entry(Frozen):
    action: Literal["making", "undone"]
    files: Copy


class CopyJournal:
    def __init__(self, run: Run) -> None:
        self.id, self.fabric, self._path = run.id, run.fabric, run.directory / "copies.jsonl"
        self.runs_dir = run.directory.parent.parent

    def note(self, action: Literal["making", "undone"], copy: Copy) -> None:
        files.append_durably(self._path, _Entry(action=action, files=copy))

    def reopen(self) -> None:
        """Before adding to one that may have been killed as it wrote."""
        if files.stored(self._path).exists():
            files.drop_torn_line(self._path)

    def in_place(self) -> list[Copy]:
        entries = files.read_lines(self._path, TypeAdapter(_Entry))
        latest = {entry.files.node: entry for entry in entries}
        return [entry.files for entry in latest.values() if entry.action == "making"]

    def count_in_place(self) -> int | None:
        """Of files. None where the journal cannot be read."""
        try:
            return sum(len(copy.files) for copy in self.in_place())
        except (StoreError, OSError):
            return None


def create(runs_dir: Path, fabric: Fabric) -> CopyJournal:
    runs_dir.mkdir(0o700, parents=True, exist_ok=True)
    return CopyJournal(Runs(runs_dir / "copies").create(fabric))


def journals(runs_dir: Path, fabric: str | None = None) -> list[CopyJournal]:
    """Oldest first."""
    return list(map(CopyJournal, Runs(runs_dir / "copies", fabric).all()))
