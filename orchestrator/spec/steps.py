"""A playbook's steps, checked against each other and against the catalog."""

from orchestrator.spec.document import Document
from orchestrator.spec.files import PlaybookFile, StepEntry
from orchestrator.spec.playbook import Catalog, Step
from orchestrator.spec.problems import unknown


def read_steps(file: PlaybookFile, document: Document, catalog: Catalog) -> tuple[Step, ...]:
    if not file.steps and document.intact("steps"):
        document.report(("steps",), "the playbook has no steps", "List them, like `- {number: 1, check: access}`")
    _check_numbers(file.steps, document)
    steps = []
    for index, entry in enumerate(file.steps):
        if entry.check not in catalog:
            bad = unknown("check", entry.check, catalog)
            document.report(("steps", index, "check"), bad.cause, bad.remedy)
        elif (settings := document.validate(catalog[entry.check].settings, ("steps", index, "with"))) is not None:
            step = Step(
                number=entry.number,
                title=entry.title or entry.check,
                check=entry.check,
                needs=tuple(dict.fromkeys(entry.needs)),
                settings=settings.model_dump(mode="json"),
            )
            steps.append(step)
    return tuple(sorted(steps, key=lambda step: step.number))


def _check_numbers(entries: tuple[StepEntry, ...], document: Document) -> None:
    listed_at: dict[int, int] = {}
    for index, entry in enumerate(entries):
        if (first := listed_at.setdefault(entry.number, index)) != index:
            cause = f"duplicate step number {entry.number}, first on line {document.line(('steps', first, 'number'))}"
            document.report(("steps", index, "number"), cause, "Give each step a number of its own")
    for index, entry in enumerate(entries):
        for position, need in enumerate(entry.needs):
            where = ("steps", index, "needs", position)
            if need not in listed_at:
                if document.complete("steps"):
                    cause = f"step {entry.number} needs step {need}, which does not exist"
                    document.report(where, cause, "Name an earlier step of this playbook")
            elif need >= entry.number:
                cause = f"step {entry.number} needs " + ("itself" if need == entry.number else f"the later step {need}")
                document.report(where, cause, "Name only steps with a lower number")
