"""What commands print under --json, where that is not simply a record, a plan or a baseline."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from orchestrator.frozen import Frozen
from orchestrator.record.copies import CopyOutcome
from orchestrator.record.results import Evidence, Result
from orchestrator.record.run import Record, StepRecord, Undoing, Verdict
from orchestrator.spec.problems import InputProblem
from orchestrator.store.baselines import BaselineHead
from orchestrator.store.index import Entry


def omitted_if_none() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


class _AsPrinted(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        """A field with a default is printed all the same, so a reader may count on it."""
        return field.get("serialization_exclude_if") is None


def output_schema(kind: Any) -> dict[str, Any]:
    return TypeAdapter(kind).json_schema(mode="serialization", schema_generator=_AsPrinted)


class Error(Frozen):
    code: str
    message: str
    problems: tuple[InputProblem, ...] | None = omitted_if_none()


class Failure(Frozen):
    """Why a command could not do what it was asked. `code` does not change between releases."""

    error: Error


class FailureEvent(Failure):
    """The same, as the last line of `--events`."""

    event: Literal["error"] = "error"
    time: datetime


class AboutRun(Frozen):
    """What every part of a run has to say about the whole."""

    run_id: str
    simulated: bool
    replay_of: str | None
    narrowed: str | None

    @classmethod
    def of(cls, record: Record | Entry, **own: object) -> Self:
        """The fields that are not given are the record's."""
        return cls.model_validate({name: getattr(record, name) for name in cls.model_fields.keys() - own} | own)


class ListedRun(AboutRun):
    verdict: Verdict
    fabric: str
    playbook: str
    apply: bool
    started: datetime
    finished: datetime | None
    changes_in_place: int | None
    """How many `revert` has yet to undo. Null if its journal cannot be read."""


class Remaining(Frozen):
    """A run that still has changes in place. Their number is null if its journal cannot be read."""

    run_id: str
    changes: int | None


class RunList(Frozen):
    """The stored runs, oldest first."""

    runs: tuple[ListedRun, ...]
    copies: tuple[Remaining, ...] = ()
    """Each `tools copy` that is still in place."""


class StepDetail(AboutRun):
    """One step's results."""

    step: StepRecord


class ResultDetail(AboutRun):
    """One result, with its commands and their raw output."""

    result: Result
    evidence: tuple[Evidence, ...]
    missing_evidence: int
    """How many of the commands that it cites are no longer in the run's files."""


class WrittenReport(AboutRun):
    """A report: the `path` that it was written to, or else its `text`."""

    verdict: Verdict
    kind: Literal["html", "md", "csv", "junit"]
    missing_evidence: int
    """How many of the commands that its results cite are no longer in the run's files."""
    path: str | None = omitted_if_none()
    text: str | None = omitted_if_none()


class CopiedTools(Frozen):
    """What `tools copy` did. `copied` is true if runs will find the programs on every node."""

    run_id: str
    """For `revert`."""
    copied: bool
    files: dict[str, str]
    """SHA-256, by path under ~/.railcheck."""
    skipped: dict[str, str]
    """Why each of the directory's other files was left out."""
    nodes: tuple[CopyOutcome, ...]
    changes_in_place: int | None


class RevertedRun(Frozen):
    """What became of each of a run's changes. `reverted` is false if any could not be undone."""

    run_id: str
    simulated: bool
    reverted: bool
    changes: tuple[Undoing, ...]
    copies: tuple[CopyOutcome, ...] = ()
    """By node, where what is reverted is a `tools copy`."""


class Reverted(RevertedRun):
    """What became of each of a run's changes, and the runs that still have some in place, newest first."""

    remaining: tuple[Remaining, ...]


class RevertedAll(Frozen):
    """Each run that had changes in place, newest first. `reverted` is true if none remains."""

    reverted: bool
    runs: tuple[RevertedRun, ...]
    remaining: tuple[Remaining, ...]


class Drafted(Frozen):
    """The inventory that was written, and the command to go on with."""

    path: Path
    platform: str
    inventory: str
    next: str


class Captured(Frozen):
    """A machine file's text, and where it was written."""

    path: Path | None
    machine: str


class ListedMachine(Frozen):
    name: str
    description: str
    sources: dict[str, str]
    guesses: tuple[str, ...]


class MachineList(Frozen):
    """The shipped machines."""

    machines: tuple[ListedMachine, ...]


class Pruned(Frozen):
    """The old runs. `removed` is false in a dry run."""

    runs: tuple[str, ...]
    removed: bool


class DraftedMatrix(AboutRun):
    """`left_out` has the keys that the run did not see on every part."""

    path: str | None
    matrix: str
    left_out: tuple[str, ...]


class Example(Frozen):
    name: str
    describes: str


class ExampleList(Frozen):
    """The shipped inventories."""

    examples: tuple[Example, ...]


class CopiedExample(Example):
    """`files` has the inventory, and then the files that it names."""

    files: tuple[Path, ...]
    next: str


class FaultKind(Frozen):
    id: str
    parts: tuple[str, ...]
    value: str | None
    description: str
    example: str


class FaultList(Frozen):
    """The faults that the simulator can plant."""

    faults: tuple[FaultKind, ...]


class SavedBaseline(BaselineHead):
    """The baseline that was saved, without its measurements."""

    path: Path


class BaselineList(Frozen):
    """Every fabric's baselines, without their measurements."""

    baselines: tuple[BaselineHead, ...]


class SchemaEntry(Frozen):
    name: str
    describes: str


class SchemaList(Frozen):
    """The published schemas."""

    schemas: tuple[SchemaEntry, ...]
