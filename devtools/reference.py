"""Writes the reference tables in docs/reference/ from the code: python -m devtools.reference

A page asks for one with `<!-- from the code: NAME -->` and `<!-- end -->`, each on its own line.
"""

import inspect
import json
import re
from collections import Counter
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Literal, get_args, get_origin

from typer.core import TyperOption
from typer.main import get_command

from orchestrator.checks.catalog import CATALOG, CHECKS
from orchestrator.checks.firmware.matrix import Matrix
from orchestrator.cli.app import app
from orchestrator.record.causes import CAUSES
from orchestrator.sim import KINDS
from orchestrator.spec.fabric import DECLINABLE
from orchestrator.spec.load import load_platform, load_playbook
from orchestrator.spec.machine import Machine, load_machine
from orchestrator.spec.schema import DesignFile, InventoryFile, LimitEntry, PlatformFile, PlaybookFile
from orchestrator.spec.shipped import shipped
from parsers.registry import TOOLS

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = re.compile(r"(<!-- from the code: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# An option that this many commands take is described once, above them.
_SHARED_BY = 4


def _table(titles, rows):
    def line(cells):
        return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(titles), "|---" * len(titles) + "|", *map(line, rows), ""])


def _codes(names):
    return ", ".join(f"`{name}`" for name in names)


@cache
def command_tree():
    """Every command that can be run, by its words."""

    def under(group, words):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from under(command, (*words, name))
            else:
                yield " ".join((*words, name)), command

    return dict(under(get_command(app), ()))


def _is_option(param):
    return isinstance(param, TyperOption)


def _described(param):
    """How an option or argument is written, and what it does."""
    if not _is_option(param):
        return (param.metavar or param.name.upper()).strip("[].") + "..." * (param.nargs < 0), param.help or ""
    kind = param.type_descriptor.annotation
    choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else None
    value = "" if param.is_flag else f" {param.metavar or choices or param.name.upper()}"
    default = f" Default: `{param.default}`." if param.default and not param.is_flag else ""
    return ", ".join(sorted(param.opts + param.secondary_opts, key=len)) + value, (param.help or "") + default


def commands():
    uses = Counter(_described(p) for command in command_tree().values() for p in command.params if _is_option(p))
    shared = {written: text for (written, text), count in uses.items() if count >= _SHARED_BY}
    yield _table(("Shared option", ""), ((f"`{written}`", text) for written, text in shared.items()))
    for name, command in command_tree().items():
        arguments = [p for p in command.params if not _is_option(p)]
        usage = [_described(p)[0] if p.required else f"[{_described(p)[0]}]" for p in arguments]
        also = [p.opts[0] for p in command.params if _described(p) in shared.items()]
        yield f"### {name}\n\n`{' '.join(['railcheck', name, *usage])}`: {inspect.cleandoc(command.help)}"
        yield f"Shared options: {_codes(also)}.\n" if also else ""
        if own := [row for row in map(_described, command.params) if row not in shared.items()]:
            yield _table(("", ""), ((f"`{written}`", text) for written, text in own))


def _default(field):
    if field.is_required():
        return "Required"
    return "" if field.default is None else f"`{json.dumps(field.default)}`"


def checks():
    order = [step.check for playbook in ("cluster", "handover") for step in load_playbook(playbook, CATALOG).steps]
    for name in dict.fromkeys([*order, *CHECKS]):
        yield f"### {name}\n\n{inspect.cleandoc(CHECKS[name].__doc__)}\n"
        if fields := CHECKS[name].model_fields:
            rows = ((f"`{field.alias or key}`", _default(field), field.description) for key, field in fields.items())
            yield _table(("`with`", "Default", ""), rows)


def _forms(shape, definitions, path):
    """Each form that a value may take, with the path of the keys inside it."""
    if "$ref" in shape:
        yield from _forms(definitions[shape["$ref"].rpartition("/")[2]], definitions, path)
    elif "items" in shape:
        yield from _forms(shape["items"], definitions, f"{path}[]")
    elif "properties" in shape or "anyOf" not in shape:
        yield shape, path
    else:
        for each in shape["anyOf"]:
            yield from _forms(each, definitions, path)


def _key_rows(properties, definitions, prefix=""):
    for key, shape in properties.items():
        forms = list(_forms(shape, definitions, prefix + key))
        words = dict.fromkeys(word for form, _ in forms for word in form.get("enum", ()))
        choices = f" Takes {_codes(words)}." if any(word not in shape["description"] for word in words) else ""
        # A default that is not written as it is stored, such as a duration, is given by the description.
        default = None if "Default" in shape["description"] else shape.get("default")
        stated = f" Default: `{json.dumps(default)}`." if default and not isinstance(default, dict) else ""
        yield f"`{prefix}{key}`", shape["description"] + choices + stated
        # Where one item may stand for a list of them, the list comes last.
        for form, path in [(form, path) for form, path in forms if "properties" in form][-1:]:
            yield from _key_rows(form["properties"], definitions, f"{path}.")


def keys(model, but=()):
    schema = model.model_json_schema()
    own = {key: shape for key, shape in schema["properties"].items() if key not in but}
    yield _table(("Key", ""), _key_rows(own, schema.get("$defs", {})))


def causes():
    yield _table(("Cause", "Meaning"), ((f"`{name}`", cause.meaning) for name, cause in sorted(CAUSES.items())))


def declinable():
    yield _table(
        ("Name", "The run may pass without"), ((f"`{name}`", text) for name, text in sorted(DECLINABLE.items()))
    )


def faults():
    rows = (
        (f"`{kind.id}`", _codes(kind.parts), kind.description + (f" Value: {kind.value}." if kind.value else ""))
        for kind in sorted(KINDS, key=lambda kind: kind.id)
    )
    yield _table(("Kind", "Part", "What it does"), rows)


def tools():
    yield f"TOOL is one of {_codes(TOOLS)}."


def examples():
    def comment(path):
        lines = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
        return " ".join(line.removeprefix("# ") for line in lines)

    rows = (
        (f"[{name}](../../playbooks/examples/{path.name})", comment(path)) for name, path in shipped("example").items()
    )
    yield _table(("Example", ""), rows)


def machines():
    rows = (
        (f"[{name}](../../playbooks/machines/{path.name})", load_machine(name).description)
        for name, path in shipped("machine").items()
    )
    yield _table(("Machine", ""), rows)


@cache
def _platforms():
    return {name: load_platform(name, CATALOG) for name in shipped("platform")}


def platforms():
    def row(name, design):
        gpus, rails = design.gpus, f"{design.rails} x {design.speed_gbps:g}G" + ", in halves" * design.halves
        domain = f", {gpus.nvlink_nodes} nodes to a domain" if gpus.nvlink_nodes > 1 else ""
        return (
            f"[{name}](../../playbooks/platforms/{name}.yaml)",
            f"{gpus.count} x {gpus.model}" if gpus.count else "As listed",
            rails if design.rails else "As listed",
            f"{gpus.nvlinks} x {gpus.nvlink_gbytes_s:g} GB/s{domain}" if gpus.nvlinks else "",
            _codes(gpus.gpudirect) or "None",
            f"`{design.playbook}`",
        )

    titles = ("Platform", "GPUs in a node", "Rails", "NVLinks of a GPU", "GPUDirect", "Playbook")
    yield _table(titles, (row(*entry) for entry in _platforms().items()))


def limit_keys():
    rows = (
        (f"`{name}`", f"`{shape.bound}`", shape.unit, "Yes" if shape.shares else "No", _codes(shape.metrics))
        for name, check in sorted(CHECKS.items())
        if (shape := check.limit_shape)
    )
    yield _table(("Check", "Bound", "Unit", "Takes a share", "Metrics"), rows)


def _jobs(case):
    words = (
        case.collective and f"`{case.collective}`",
        case.from_nodes > 1 and f"from {case.from_nodes} nodes",
        case.from_rails and f"from {case.from_rails} rails",
        case.gpus_per_node and f"{case.gpus_per_node} GPU a node",
        case.algorithm,
    )
    return ", ".join(filter(None, words))


def limits():
    sources, users = {}, {}
    for name, design in _platforms().items():
        gpus = design.gpus
        # A platform that leaves its GPUs to the inventory may need any limit.
        lacks = {"nvlink": not gpus.nvlinks, "gpudirect": not gpus.gpudirect, "device_to_device": gpus.count == 1}
        for key, limit in design.limits.items():
            if not (gpus.count and any(lacks[part] for part in lacks if part in key)):
                users.setdefault((key, limit), []).append(name)

    def figures(limit):
        bound = f"{limit.min or getattr(limit, 'max', None) or ''}{'†' * limit.provisional}"
        source = f"[{sources.setdefault(limit.source, len(sources) + 1)}]" if limit.source else ""
        return bound, str(limit.healthy or ""), source

    rows = []
    for (key, limit), names in sorted(users.items(), key=lambda item: item[0][0]):
        rows.append((f"`{key}`", ", ".join(names), *figures(limit)))
        rows += [("", f"... {_jobs(case)}", *figures(case)) for case in limit.cases]
    yield _table(("Limit", "Platforms, and particular jobs", "Bound", "Healthy", "Source"), rows)
    yield from (f"{number}. {source}" for source, number in sources.items())


TABLES = {
    table.__name__: table
    for table in (
        commands,
        checks,
        causes,
        declinable,
        faults,
        tools,
        examples,
        machines,
        platforms,
        limit_keys,
        limits,
    )
} | {
    "inventory_keys": partial(keys, InventoryFile, but=DesignFile.model_fields),
    "design_keys": partial(keys, DesignFile),
    "limit_entry_keys": partial(keys, LimitEntry),
    "platform_keys": partial(keys, PlatformFile, but=DesignFile.model_fields),
    "playbook_keys": partial(keys, PlaybookFile),
    "matrix_keys": partial(keys, Matrix),
    "machine_keys": partial(keys, Machine),
}


def refreshed(text):
    return _GENERATED.sub(lambda found: found[1] + "\n".join(TABLES[found[2]]()) + "\n" + found[3], text)


if __name__ == "__main__":
    for page in DOCS.glob("reference/*.md"):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
