"""`example`: the shipped inventories, for those who have no checkout."""

import shlex
from itertools import takewhile
from pathlib import Path

from orchestrator.cli import output
from orchestrator.launch.errors import Refusal
from orchestrator.spec.problems import unknown
from orchestrator.spec.shipped import shipped
from orchestrator.store import files
from orchestrator.views import terminal
from orchestrator.views.documents import CopiedExample, Example, ExampleList


def list_all(as_json: bool) -> int:
    found = tuple(Example(name=name, describes=_heading(path)) for name, path in shipped("example").items())
    table = terminal.grid((example.name, example.describes) for example in found)
    usage = terminal.text("Copy one here with `railcheck example NAME`.")
    output.answer(ExampleList(examples=found), [table, terminal.text(""), usage], as_json=as_json)
    return 0


def copy(name: str, directory: Path, force: bool, as_json: bool) -> int:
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
    document = CopiedExample(name=inventory.stem, describes=_heading(inventory), files=tuple(targets), next=then)
    advice = f"Wrote {' and '.join(map(str, targets))}. Its nodes are made up, so try it on the simulator: `{then}`."
    output.answer(document, [terminal.text(advice)], as_json=as_json)
    return 0


def _heading(path: Path) -> str:
    comment = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    return " ".join(line.lstrip("# ") for line in comment)
