"""What commands really print, and what users really write, against the published schemas."""

import ast
import functools
import json
import re
import signal
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.main import get_command

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import reference
from orchestrator.cli.app import app
from orchestrator.launch import transports
from orchestrator.spec.load import load_fabric, load_playbook
from orchestrator.spec.problems import SpecError
from orchestrator.spec.shipped import shipped
from orchestrator.store.runs import Run
from parsers.registry import TOOLS
from tests.parsers.logs import CORPUS, SAMPLES, manifest
from tests.rig import STATIONS

ROOT = Path(__file__).parents[2]
SLOW = "--fault slow-path@station-a:rail0=50%"
# In order, in one directory: the command, its exit status and its schema. {N} is the id of the Nth run.
SESSION = [
    ("runs", 0, "runs"),
    ("baseline list", 0, "baseline-list"),
    ("init station-a station-b -o seen.yaml", 0, "init"),
    ("init a b --sim --machine dgx-spark -o sparks.yaml", 0, "init"),
    ("capture station-a", 0, "capture"),
    ("machines", 0, "machines"),
    ("plan", 0, "plan"),
    ("plan --steps 5 --persist", 0, "plan"),
    ("cables", 0, "cables"),
    ("cables --sim --watch --until-right", 0, "cables"),
    ("cables --sim --watch --timeout 0.1 --fault node-unreachable@station-b", 3, "cables"),
    ("run --sim --apply --fault unconfigured@station-a", 0, "record"),
    ("revert latest", 0, "revert"),
    ("revert --all", 0, "revert-all"),
    ("tools copy programs", 3, "tools-copy"),
    ("baseline save latest", 0, "baseline-save"),
    ("baseline list", 0, "baseline-list"),
    ("baseline show 1", 0, "baseline"),
    (f"run --sim --baseline 1 {SLOW}", 1, "record"),
    ("baseline diff 1 1", 0, "baseline-diff"),
    ("baseline diff 1 {1}", 1, "baseline-diff"),
    ("baseline save latest", 2, "error"),
    ("show latest", 0, "record"),
    ("show latest --summary", 0, "summary"),
    ("show latest 8", 0, "step"),
    ("show latest 8.1", 0, "result"),
    ("show latest 99", 2, "error"),
    ("report latest --format md", 0, "report"),
    ("report latest -o page.html", 0, "report"),
    ("report latest --part station-a:rail0", 0, "report-part"),
    ("report latest --part station-a -o part.zip", 0, "report-part"),
    ("history", 0, "history"),
    ("run --resume latest --summary", 0, "summary"),
    ("run --sim --steps 3", 0, "record"),
    ("run --replay latest", 0, "record"),
    ("run handover --sim --steps 3,9 --confirm 3", 0, "record"),
    ("matrix latest", 0, "matrix-draft"),
    ("demo --fault node-unreachable@station-b", 3, "record"),
    ("runs", 0, "runs"),
    ("prune --older-than 0 --keep 1 --dry-run", 0, "prune"),
    ("notify --test -i hooked.yaml", 3, "notify"),
    ("example", 0, "examples"),
    ("example sixteen-nodes", 0, "example"),
    ("faults", 0, "faults"),
    ("schema", 0, "schemas"),
    ("schema recrod", 2, "error"),
    ("parse perftest-bw write.log", 0, "parse"),
    ("parse perftest-bw write.log -i fabric.yaml", 1, "parse"),
    ("parse nccl-tests write.log", 2, "error"),
    ("plan -i write.log", 2, "error"),
    ("run --no-such-option", 2, "error"),
]


@functools.cache
def validator(name):
    return Draft202012Validator(reference.published(name))


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        elif any("--json" in parameter.opts for parameter in command.params):
            yield " ".join((*path, name))


def test_every_command_with_json_and_every_schema_has_a_case():
    answered = [f"{line} " for line, _, name in SESSION if name != "error"]
    found = list(commands(get_command(app)))
    assert "baseline diff" in found
    assert [command for command in found if not any(line.startswith(f"{command} ") for line in answered)] == []
    assert reference.OUTPUTS.keys() - {name for *_, name in SESSION} == {"event"}  # See test_events.py.


def test_every_commands_output_fits_its_schema(railcheck, monkeypatch):
    Path("fabric.yaml").write_text(STATIONS)
    Path("hooked.yaml").write_text(STATIONS + "notify: $RAILCHECK_NO_SUCH_VARIABLE\n")
    Path("write.log").write_bytes((SAMPLES / "perftest-bw/lab-healthy-client.txt").read_bytes())
    Path("programs").mkdir()
    Path("programs/nvbandwidth").write_text("#!/bin/sh\n")
    monkeypatch.setattr(transports, "over_ssh", lambda *_: sim.Simulator(load_fabric(Path("fabric.yaml"), CATALOG), []))
    for line, exit_status, name in SESSION:
        outcome = railcheck(*line.format(*sorted(path.name for path in Path().glob("runs/*"))).split(), "--json")
        assert outcome.exit_status == exit_status, f"{line}: {outcome.stdout[:500]}"
        validator(name).validate(outcome.json)
        assert not validator(name).is_valid({**outcome.json, "unknown": 1})
        assert not validator(name).is_valid({})
    validator("baseline").validate(json.loads(next(Path("baselines").rglob("0001.json")).read_text()))
    validator("record").validate(json.loads(next(Path("runs").rglob("record.json")).read_text()))


@pytest.mark.parametrize(("flag", "name"), [("--json", "record"), ("--summary", "summary")])
def test_an_interrupted_run_and_a_killed_one_fit(railcheck, monkeypatch, flag, name):
    Path("fabric.yaml").write_text(STATIONS)
    add_event = Run.add_event

    def interrupting(run, event):
        add_event(run, event)
        if event.event == "step-started" and event.step == 1:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Run, "add_event", interrupting)
    outcome = railcheck("run", "--sim", flag)
    assert (outcome.exit_status, outcome.json["findings"][0]["cause"]) == (143, "interrupted")
    validator(name).validate(outcome.json)
    [directory] = Path("runs").iterdir()
    (directory / "record.json").unlink()
    events = directory / "events.jsonl"
    events.write_text("".join(events.read_text().splitlines(keepends=True)[:-1]))
    killed = railcheck("show", "latest", flag).json
    assert killed["findings"][0]["cause"] == "unfinished"
    validator(name).validate(killed)


@pytest.mark.parametrize("tool", TOOLS)
def test_every_parsed_log_fits(railcheck, tool):
    real = [CORPUS / entry["file"] for entry in manifest() if entry["file"].startswith(f"{tool}/")]
    outcomes = [railcheck("parse", tool, path, "--json") for path in [*(SAMPLES / tool).glob("*.txt"), *real]]
    assert 0 in [outcome.exit_status for outcome in outcomes]
    for outcome in outcomes:
        validator("error" if outcome.exit_status == 2 else "parse").validate(outcome.json)


def test_each_listed_schema_is_printed_and_is_a_valid_schema(railcheck):
    for entry in railcheck("schema", "--json").json["schemas"]:
        Draft202012Validator.check_schema(railcheck("schema", entry["name"]).json)
    assert "inventory" in railcheck("schema").stdout


def readings(text):
    """As editors read it, with numbers and booleans, and as railcheck does, with every scalar as text."""
    # The second loader cannot merge mappings.
    for loader in (yaml.CSafeLoader,) if "<<" in text else (yaml.CSafeLoader, yaml.CBaseLoader):
        yield json.loads(json.dumps(yaml.load(text, loader), default=str))


@pytest.mark.parametrize(
    ("kind", "name"),
    [("example", "inventory"), ("platform", "platform"), ("playbook", "playbook"), ("machine", "machine")],
)
def test_the_shipped_files_fit(kind, name):
    assert shipped(kind)
    for path in shipped(kind).values():
        for data in readings(path.read_text(encoding="utf-8")):
            validator(name).validate(data)


@pytest.mark.parametrize(
    ("name", "text", "good"),
    [
        ("inventory", "nodes: gpu[01-04]\nspeed: 400G", True),
        ("inventory", "nodes: [01, no, {name: 7, host: b.example, port: 2222}]\nname: 2027", True),
        ("inventory", "nodes: [a, b]\nrails: [mlx5_0, {device: mlx5_1, subnet: 10.0.0.0/24}]\nmtu: '4200'", True),
        ("inventory", "nodes: a\nroce: none\ngpus: 2\nshared_subnet: yes", True),
        ("inventory", "nodes: a\nroce: {trust: DSCP, pfc: 3, tos: ~}\ngpus: {acs: off, model: null}", True),
        ("inventory", "nodes: a\nnccl: {env: {NCCL_IB_TC: 106, X: 28.40}}\ntools: {prefix: [nice, -n, 5]}", True),
        ("inventory", "nodes: a\nlimits: {write-bw: {min: 90%}, nccl: {all_reduce: {min: 80 GB/s}}}", True),
        ("inventory", "nodes: a\nwaivers: [{part: a, check: link, reason: on order, expires: 2027-02-01}]", True),
        ("inventory", "nodes: a\nsettings: {write-bw: {seconds: 5}, Write_Lat: {}, storage: {max_loss: 5%}}", True),
        ("inventory", "nodes: a\nsettings: {write-bw: {secnods: 5}}", False),
        ("inventory", "nodes: a\nsettings: {lnik: {}}", False),
        ("inventory", "speed: 400G", False),
        ("inventory", "nodes: a\nsped: 400G", False),
        ("inventory", "nodes: a\nmtu: jumbo", False),
        ("inventory", "nodes: a\nroce: {trust: vlan}", False),
        ("inventory", "nodes: a\nwaivers: [{part: a, check: link}]", False),
        ("playbook", "steps: [{number: 1, check: Link}, {number: 2, check: write-bw, needs: 1}]", True),
        ("playbook", "time_limit: 30 min\nsteps: [{number: 1, check: write-bw, with: {seconds: 5}}]", True),
        ("playbook", "steps: [{number: 1, check: write-bw, with: {secnods: 5}}]", False),
        ("playbook", "steps: [{number: 1, check: lnik}]", False),
        ("playbook", "steps: [{check: link}]", False),
    ],
)
def test_the_schema_and_the_loader_agree(tmp_path, name, text, good):
    text = f"platform: dgx-station-gb300\n{text}" if name == "inventory" else text
    path = tmp_path / "file.yaml"
    path.write_text(text)
    load = functools.partial(load_fabric, path) if name == "inventory" else functools.partial(load_playbook, str(path))
    if good:
        load(CATALOG)
    else:
        with pytest.raises(SpecError):
            load(CATALOG)
    assert [validator(name).is_valid(data) for data in readings(text)] == [good] * 2


def test_the_page_for_agents_lists_the_error_codes_of_the_source():
    in_source = {
        node.args[0].value
        for path in (ROOT / "orchestrator").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("Refusal", "StoreError"))
        and isinstance(node.args[0], ast.Constant)
    }
    section = (
        (ROOT / "docs/reference/json.md").read_text(encoding="utf-8").partition("## Errors")[2].partition("\n## ")[0]
    )
    assert set(re.findall(r"^\| `([a-z-]+)` \|", section, re.MULTILINE)) == in_source
