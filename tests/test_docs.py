"""The manual against the code, as far as that takes no run. tests/lab/test_manual.py runs its commands."""

import json
import re
from functools import cache
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from devtools.reference import DOCS, command_tree, refreshed
from orchestrator.checks.catalog import CATALOG
from orchestrator.checks.firmware.matrix import Matrix, load_matrix
from orchestrator.cli.app import app
from orchestrator.record.causes import CAUSES
from orchestrator.spec.load import load_fabric, load_platform, load_playbook
from orchestrator.spec.machine import Machine
from orchestrator.spec.schema import InventoryFile, PlatformFile, PlaybookFile
from tests.manual import PAGES, Line, blocks, every_page, lines, path_of, prose

OWN_OPTIONS = {
    "--help",
    *(name for option in get_command(app).params for name in (*option.opts, *option.secondary_opts)),
}
OTHER_TOOLS_OPTIONS = {
    *("--use_cuda_bus_id", "--use_cuda_dmabuf", "--use_data_direct", "--tclass", "--pkey_index"),  # perftest
    *("--user", "--userns", "--stop-timeout", "--gpus"),  # Docker and Podman
    "--gres",  # Slurm
    *("--switch", "--most-nodes", "--healthy", "--noisy"),  # devtools/benchmarks
}


def options_of(*commands):
    return {
        name for command in commands for option in command.params for name in (*option.opts, *option.secondary_opts)
    }


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parse(line):
    """As the command line does, without running the command."""
    if line.command:
        command_tree()[line.command].make_context(line.command, line.words[len(line.command.split()) :])
    else:
        assert set(line.words) <= OWN_OPTIONS, line.text


def load(text, folder):
    """As the kind of file that it is. A fragment of a playbook or an inventory is made whole first."""
    content, path = yaml.safe_load(text), folder / "shown.yaml"
    if isinstance(content, list):
        text, content = f"steps:\n{text}", {"steps": content}
    path.write_text(text, encoding="utf-8")
    if "steps" in content:
        load_playbook(str(path), CATALOG)
    elif "base" in content:
        load_platform(str(path), CATALOG)
    elif "nic_firmware" in content:
        load_matrix(path)
    elif "scrape_configs" not in content:
        rest = {"platform": "dgx-station-gb300"} | (
            {} if "slurm" in content else {"nodes": "[station-a, station-b, station-c]"}
        )
        text += "".join(f"{key}: {value}\n" for key, value in rest.items() if key not in content)
        for name in re.findall(r"(?:matrix|schedule): ([\w.]+)", text):
            (folder / name).touch()
        path.write_text(text, encoding="utf-8")
        load_fabric(path, CATALOG)


@every_page
def test_reference_tables_match_the_code(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text), "run `make docs`"


@pytest.mark.parametrize("page", [*PAGES, DOCS.parent / "CHANGELOG.md"], ids=path_of)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    contents = prose(PAGES[0]).partition("## Documentation")[2]
    assert [page for page in map(path_of, PAGES[1:]) if f"({page})" not in contents] == []


@every_page
def test_commands_in_blocks_parse(page):
    assert lines(prose(page).replace("\nrailcheck", "\n")) == [], "an indented block would not be run: fence it"
    for block in blocks(page):
        for line in lines(block.text):
            parse(line)


@pytest.mark.parametrize("name", ["nightly.service", "nightly-ci.yml"])
def test_commands_in_examples_parse(name):
    shown = lines((DOCS / "examples" / name).read_text(encoding="utf-8"))
    assert "run" in [line.command for line in shown]
    for line in shown:
        parse(line)


@every_page
def test_commands_and_options_in_prose_exist(page):
    known = options_of(*command_tree().values()) | OWN_OPTIONS
    for span in spans(page):
        options = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", span))
        line = Line(span.removeprefix("railcheck "))
        if span.startswith("--"):
            assert options <= known | OTHER_TOOLS_OPTIONS, span
        elif options and line.command:
            assert options <= options_of(command_tree()[line.command]) | {"--help"}, span
        elif re.match(r"railcheck [a-z]", span):
            assert line.command, span


@every_page
def test_files_in_blocks_load(page, tmp_path):
    for block in blocks(page):
        if block.language == "yaml":
            load(block.text, tmp_path)
        elif block.language == "python":
            compile(block.text, page.name, "exec")
        elif block.language == "json" and (content := json.loads(block.text)).get("command") == "railcheck":
            parse(Line(" ".join(content["args"])))


@every_page
def test_files_and_modules_that_are_named_exist(page):
    for span in spans(page):
        if module := re.match(r"python -m (tests\S+)", span):
            path = Path(DOCS.parent, *module[1].split("."))
            assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), span
        elif re.fullmatch(r"(orchestrator|parsers|playbooks|tests)/[\w./-]*", span):
            assert (DOCS.parent / span).exists(), span


def test_remedies_are_for_causes_that_exist():
    section = prose(DOCS / "findings.md").partition("## Common remedies")[2].partition("\n## ")[0]
    named = {cause for cell in re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE) for cause in cell.split(", ")}
    assert named
    assert {cause.strip("`") for cause in named} <= CAUSES.keys()


@pytest.mark.parametrize("model", [InventoryFile, PlatformFile, PlaybookFile, Matrix, Machine])
def test_every_key_of_a_file_is_described(model):
    schema = model.model_json_schema()
    keys = {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}
    rows = re.findall(r"^\| `(?:\S+\.)?(\w+)` \| \S", prose(DOCS / "reference/keys.md"), re.MULTILINE)
    assert keys - set(rows) == set()


def test_pages_that_the_source_and_the_examples_name_exist():
    folders = ("orchestrator", "playbooks", "devtools", "docs/examples")
    files = [path for folder in folders for path in (DOCS.parent / folder).rglob("*.*") if path.suffix != ".pyc"]
    texts = (path.read_text(encoding="utf-8") for path in files if path.is_file())
    named = {page for text in texts for page in re.findall(r"(?<!/)\bdocs/[\w/-]+\.md", text)}
    assert named
    assert named <= set(map(path_of, PAGES))
