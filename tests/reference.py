"""Writes the reference tables in docs/ from the code: python -m tests.reference"""

import inspect
import json
import re
from pathlib import Path

from orchestrator.checks.catalog import CATALOG, CHECKS
from orchestrator.diagnosis.causes import CAUSES
from orchestrator.spec.load import load_playbook

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = re.compile(r"(<!-- from the code: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def checks():
    order = [step.check for step in load_playbook("nightly", CATALOG).steps]
    for name in dict.fromkeys([*order, *CHECKS]):
        yield f"### {name}\n\n{inspect.cleandoc(CHECKS[name].__doc__)}\n"
        if fields := CHECKS[name].model_fields:
            yield "| `with` | Default | |\n|---|---|---|"
            yield from (f"| `{key}` | `{json.dumps(f.default)}` | {f.description} |" for key, f in fields.items())
            yield ""


def causes():
    yield "| Cause | Meaning |\n|---|---|"
    yield from (f"| `{name}` | {cause.meaning} |" for name, cause in CAUSES.items())


def refreshed(text):
    tables = {"checks": checks, "causes": causes}
    return _GENERATED.sub(lambda found: found[1] + "\n".join(tables[found[2]]()) + "\n" + found[3], text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
