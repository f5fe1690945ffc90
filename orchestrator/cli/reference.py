"""`example`, `faults`, `machines` and `schema`: what ships with railcheck, for those who have no checkout."""

import functools
import operator
import shlex
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from orchestrator.checks.catalog import CATALOG
from orchestrator.checks.firmware.matrix import Matrix
from orchestrator.cli import output
from orchestrator.launch.errors import Refusal
from orchestrator.record.cables import Cables
from orchestrator.record.plan import Outline
from orchestrator.record.run import Delivery, Event, Record
from orchestrator.spec.machine import Machine, load_machine
from orchestrator.spec.problems import unknown
from orchestrator.spec.schema import InventoryFile, PlatformFile, PlaybookFile, StepEntry
from orchestrator.spec.shipped import shipped
from orchestrator.spec.steps import partial_model
from orchestrator.store import files
from orchestrator.store.baselines import Baseline
from orchestrator.store.history import Diff, History
from orchestrator.views import documents as d
from orchestrator.views import terminal
from orchestrator.views.logs import log_model
from orchestrator.views.summary import RunSummary
from orchestrator.views.vendor.report import PartReport
from parsers.registry import TOOLS


def list_examples(as_json: bool) -> int:
    found = tuple(d.Example(name=name, describes=_heading(path)) for name, path in shipped("example").items())
    table = terminal.grid((example.name, example.describes) for example in found)
    usage = terminal.text("Copy one here with `railcheck example NAME`.")
    output.answer(d.ExampleList(examples=found), [table, terminal.text(""), usage], as_json=as_json)
    return 0


def copy_example(name: str, directory: Path, force: bool, as_json: bool) -> int:
    known = shipped("example")
    if not (inventory := known.get(name.lower())):
        raise Refusal("bad-usage", str(unknown("example", name, known)))
    if directory.exists() and not directory.is_dir():
        raise Refusal("bad-usage", f"{directory} is not a directory. -o names the one to put the example in.")
    # What belongs to an example, such as its matrix, has the same name in a folder beside it.
    sources = [inventory, *sorted(inventory.parent.glob(f"*/{inventory.name}"))]
    targets = [directory / source.relative_to(inventory.parent) for source in sources]
    for target in targets:
        output.require_new(target, force)
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
        output.require_writable(target)
    for source, target in zip(sources, targets, strict=True):
        files.replace(target, source.read_text(encoding="utf-8"))
    then = f"railcheck run --sim -i {shlex.quote(str(targets[0]))}"
    document = d.CopiedExample(name=inventory.stem, describes=_heading(inventory), files=tuple(targets), next=then)
    advice = f"Wrote {' and '.join(map(str, targets))}. Its nodes are made up, so try it on the simulator: `{then}`."
    output.answer(document, [terminal.text(advice)], as_json=as_json)
    return 0


def _heading(path: Path) -> str:
    comment = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    return " ".join(line.lstrip("# ") for line in comment)


def list_faults(as_json: bool) -> int:
    from orchestrator.sim import KINDS

    rows = [(kind.example, kind.description + (f" Value: {kind.value}." if kind.value else "")) for kind in KINDS]
    usage = terminal.text("Plant one with `railcheck demo --fault KIND@PART`, or `railcheck run --sim --fault ...`.")
    document = d.FaultList(faults=tuple(d.FaultKind.model_validate(kind, from_attributes=True) for kind in KINDS))
    output.answer(document, [terminal.grid(sorted(rows)), terminal.text(""), usage], as_json=as_json)
    return 0


def list_machines(as_json: bool) -> int:
    machines = tuple(
        d.ListedMachine(name=name, description=machine.description, sources=machine.sources, guesses=machine.guesses)
        for name in shipped("machine")
        if (machine := load_machine(name))
    )
    lines = []
    for each in machines:
        lines += [f"{each.name}: {each.description}"]
        lines += [f"    {facts}: {source}" for facts, source in each.sources.items()]
        lines += [f"    Guessed: {' '.join(each.guesses)}", ""]
    lines.append("Try one with `railcheck init a b --sim --machine NAME`, then `railcheck run --sim --machine NAME`.")
    output.answer(d.MachineList(machines=machines), map(terminal.text, lines), as_json=as_json)
    return 0


FILES: dict[str, tuple[type[BaseModel], str]] = {
    "inventory": (InventoryFile, "An inventory file"),
    "platform": (PlatformFile, "A platform file"),
    "playbook": (PlaybookFile, "A playbook file"),
    "machine": (Machine, "A machine file"),
    "matrix": (Matrix, "An approved firmware matrix"),
}
OUTPUTS: dict[str, tuple[Any, str]] = {
    "record": (Record, "`run`, `demo` and `show RUN`, and a run's record.json"),
    "event": (Event | d.FailureEvent, "One line of `--events`, or of a run's events.jsonl"),
    "summary": (RunSummary, "`--summary`"),
    "error": (d.Failure, "Any command that could not do what it was asked"),
    "baseline": (Baseline, "`baseline show`, and a baseline's file"),
    "baseline-save": (d.SavedBaseline, "`baseline save`"),
    "baseline-list": (d.BaselineList, "`baseline list`"),
    "baseline-diff": (Diff, "`baseline diff`"),
    "step": (d.StepDetail, "`show RUN STEP`"),
    "result": (d.ResultDetail, "`show RUN RESULT`"),
    "init": (d.Drafted, "`init`"),
    "capture": (d.Captured, "`capture`"),
    "machines": (d.MachineList, "`machines`"),
    "plan": (Outline, "`plan`"),
    "notify": (Delivery, "`notify`"),
    "cables": (Cables, "`cables`"),
    "revert": (d.Reverted, "`revert`"),
    "revert-all": (d.RevertedAll, "`revert --all`"),
    "tools-copy": (d.CopiedTools, "`tools copy`"),
    "runs": (d.RunList, "`runs`"),
    "report": (d.WrittenReport, "`report`"),
    "report-part": (PartReport, "`report --part`"),
    "matrix-draft": (d.DraftedMatrix, "`matrix`"),
    "history": (History, "`history`"),
    "prune": (d.Pruned, "`prune`"),
    "examples": (d.ExampleList, "`example` without a name"),
    "example": (d.CopiedExample, "`example NAME`"),
    "faults": (d.FaultList, "`faults`"),
    "parse": (functools.reduce(operator.or_, map(log_model, TOOLS)), "`parse`"),
    "schemas": (d.SchemaList, "`schema` without a name"),
}


class _AsWritten(GenerateJsonSchema):
    """railcheck reads every scalar as text. An editor's YAML reader gives `01`, `28.40` and `off` other types."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().int_schema(schema), "type": ["integer", "string"], "pattern": "^[0-9]+$"}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().float_schema(schema), "type": ["number", "string"], "pattern": "^[0-9.eE+-]+$"}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"type": "boolean"}, _any_case(["true", "false", "yes", "no", "on", "off"])]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        words = schema["expected"]
        retyped = [value for word, value in (("off", False), ("none", None)) if word in words]
        synonyms = ["null", "~"] if "none" in words else []
        return {"anyOf": [{"enum": [*words, *retyped]}, _any_case([*words, *synonyms])]}


def _any_case(words: list[str]) -> JsonSchemaValue:
    """JSON Schema's patterns have no flag for this."""
    spelled = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}


def _with_settings(model: type[BaseModel]) -> tuple[JsonSchemaValue, dict[str, JsonSchemaValue]]:
    """A file's schema, and by check a reference into it. The file's model leaves the settings to the catalog."""
    settings = {name: partial_model(shape.settings) for name, shape in CATALOG.items()}
    models = [model, *settings.values()]
    refs, body = models_json_schema([(each, "validation") for each in models], schema_generator=_AsWritten)
    by_check = {name: refs[each, "validation"] for name, each in settings.items()}
    return {**body["$defs"].pop(model.__name__), **body}, by_check


def _playbook_schema() -> JsonSchemaValue:
    body, by_check = _with_settings(PlaybookFile)
    step = body["$defs"][StepEntry.__name__]
    step["properties"]["check"]["anyOf"] = [{"enum": list(CATALOG)}, _any_case(list(CATALOG))]
    step["allOf"] = [
        {"if": {"properties": {"check": _any_case([name])}}, "then": {"properties": {"with": ref}}}
        for name, ref in by_check.items()
    ]
    return body


def _design_schema(model: type[BaseModel]) -> JsonSchemaValue:
    body, by_check = _with_settings(model)
    respelled = {_any_case([name])["pattern"].replace("-", "[-_ ]"): ref for name, ref in by_check.items()}
    body["properties"]["settings"].update(properties=by_check, patternProperties=respelled, additionalProperties=False)
    return body


def published(name: str) -> dict[str, Any]:
    if name == "playbook":
        body = _playbook_schema()
    elif name in ("inventory", "platform"):
        body = _design_schema(FILES[name][0])
    elif name in FILES:
        body = FILES[name][0].model_json_schema(schema_generator=_AsWritten)
    elif name in OUTPUTS:
        body = d.output_schema(OUTPUTS[name][0])
    else:
        raise Refusal("bad-usage", str(unknown("schema", name, FILES | OUTPUTS)))
    return {"$schema": GenerateJsonSchema.schema_dialect, **body}


def schema(name: str | None, as_json: bool) -> int:
    if name is not None:
        output.answer(RootModel[dict[str, Any]](published(name)), (), as_json=True)
        return 0
    rows = [(name, describes) for name, (_, describes) in (FILES | OUTPUTS).items()]
    document = d.SchemaList(schemas=tuple(d.SchemaEntry(name=name, describes=describes) for name, describes in rows))
    output.answer(document, [terminal.grid(rows)], as_json=as_json)
    return 0
