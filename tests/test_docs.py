import re
import shlex

import pytest
from typer.main import get_command

from orchestrator.cli.app import app
from tests.reference import DOCS, refreshed

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pages
def test_reference_tables_match_the_code(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text), "run `make docs`"


@pages
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", [*PAGES, *sorted(DOCS.glob("examples/nightly*"))], ids=lambda page: page.name)
def test_the_commands_shown_exist_with_those_options(page):
    shown = re.findall(
        r"(?:^ *(?:\$ |- run: )?|`|/bin/)railcheck ([a-z][^`#|\n]*)", page.read_text(encoding="utf-8"), re.M
    )
    for line in shown:
        command, words = get_command(app), shlex.split(line.rstrip("\\"))
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        options = {word.strip("[]").partition("=")[0] for word in words if word.lstrip("[").startswith("--")}
        if options:
            assert options <= {"--help", *(name for option in command.params for name in option.opts)}, line
