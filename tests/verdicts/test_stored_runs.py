"""A run's files are private, a full disk loses nothing and leaves no earlier pass standing, and a loss is reported."""

import errno
import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.store import files
from orchestrator.store.latest import LatestRuns
from orchestrator.store.runs import Runs
from orchestrator.views import metrics
from tests.verdicts.lasting import PAIR

RUN = ("run", "--sim", "--steps", "1-3")
WATCHED = (*RUN, "--prom", "out/m.prom", "--junit", "out/j.xml", "--json")


@pytest.fixture(autouse=True)
def inventory(railcheck):
    Path("fabric.yaml").write_text(PAIR)
    Path("out").mkdir()


@pytest.fixture
def fill(monkeypatch):
    """fill("runs", 100) leaves room for 100 more bytes under that directory."""
    room = {}

    class OnSmallDisk(io.FileIO):
        def write(self, data):
            disk = next((name for name in room if Path(self.name).resolve().is_relative_to(Path(name).resolve())), None)
            if disk:
                if not room[disk]:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                data = data[: room[disk]]
                room[disk] -= len(data)
            return super().write(data)

    monkeypatch.setattr(files.io, "FileIO", OnSmallDisk)
    return room.__setitem__


@pytest.fixture(params=[0o000, 0o077])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def modes():
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode) & 0o777) for path in Path("runs").rglob("*")}


def verdict(text):
    (family,) = (each for each in text_string_to_metric_families(text) if each.name == "railcheck_verdict")
    (word,) = (sample.labels["verdict"] for sample in family.samples if sample.value)
    return word


def served():
    return verdict(metrics.exposition(metrics.Exporter(LatestRuns(Runs(Path("runs")))).collect()))


@pytest.mark.parametrize("made_before", [False, True])
def test_a_run_is_private_whatever_the_umask(railcheck, umask, made_before):
    if made_before:
        Path("runs").mkdir()
    railcheck(*RUN, "--apply", "--fault", "unconfigured@b")
    assert len(list(Path("runs").rglob("*.json*"))) == 6
    assert modes() == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize(("mode", "expected"), [(0o2775, (0o770, 0o660)), (0o2750, (0o750, 0o640))])
def test_a_directory_that_is_shared_on_purpose_shares_its_runs_with_its_group(railcheck, umask, mode, expected):
    Path("runs").mkdir()
    Path("runs").chmod(mode)
    railcheck(*RUN)
    assert modes() == set(zip((True, False), expected, strict=True))


def test_a_file_that_is_replaced_keeps_its_mode(railcheck):
    railcheck(*RUN)
    Path("h.html").touch(0o600)
    railcheck("report", "latest", "-o", "h.html")
    assert stat.S_IMODE(Path("h.html").stat().st_mode) == 0o600


@pytest.mark.parametrize("share", [0, "fabric", 0.3, 0.95])
def test_a_disk_that_fills_leaves_no_pass_standing_and_costs_no_run(railcheck, fill, share):
    good = railcheck(*WATCHED).json["run_id"]
    assert verdict(Path("out/m.prom").read_text()) == served() == "pass"
    sizes = {path.stem: path.stat().st_size for path in Path("runs", good).iterdir()}
    fill("runs", sizes["fabric"] + 10 if share == "fabric" else int(share * sum(sizes.values())))
    for _ in range(2):
        assert railcheck(*WATCHED, "--fault", "link-down@a:rail0").json["error"]["code"] == "io-error"
        assert verdict(Path("out/m.prom").read_text()) == served() == "incomplete"
        assert JUnitXml.fromfile("out/j.xml").errors == 1
    listed = railcheck("runs", "--json")
    assert (len(listed.json["runs"]), listed.stderr) == (len(list(Path("runs").glob("2*"))), "")
    assert railcheck("show", "latest").exit_status == 0

    for number, run in enumerate(sorted(Path("runs").glob("2*"))):
        run.rename(f"runs/2020010{number + 1}-000000-0000")
    assert railcheck("prune", "--older-than", 1, "--keep", 1, "--json").json["runs"] == []
    fill("runs", 10**9)
    railcheck(*WATCHED)
    assert verdict(Path("out/m.prom").read_text()) == served() == "pass"


def test_files_that_cannot_be_rewritten_are_removed(railcheck, fill):
    railcheck(*WATCHED)
    fill("out", 0)
    assert railcheck(*WATCHED, "--fault", "link-down@a:rail0").exit_status == 3
    assert list(Path("out").iterdir()) == []
    assert railcheck("show", "latest", "--json").json["verdict"] == "fail"


def test_a_run_that_cannot_start_replaces_the_junit_file(railcheck):
    railcheck(*WATCHED)
    assert railcheck(*WATCHED, "--baseline", "7").exit_status == 2
    assert JUnitXml.fromfile("out/j.xml").errors == 1
    assert "no baseline" in Path("out/j.xml").read_text()


def test_a_killed_run_leaves_no_pass_standing(railcheck):
    railcheck(*WATCHED)
    command = [sys.executable, "-m", "orchestrator", *WATCHED[:-1], "--events", "--pace", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as going:
        try:
            assert b"run-started" in going.stdout.readline()
            assert served() == "pass"
        finally:
            going.kill()
    assert served() == "incomplete"
    left = Path("out/m.prom").read_text()
    assert ("railcheck_verdict" in left, "railcheck_last_run_timestamp_seconds" in left) == (False, True)
    assert JUnitXml.fromfile("out/j.xml").errors == 1
    railcheck(*WATCHED)
    assert verdict(Path("out/m.prom").read_text()) == served() == "pass"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("nodes: [a, b")])
@pytest.mark.parametrize(("playbook", "elsewhere"), [("nightly", "incomplete"), ("acceptance", "pass")])
def test_a_refused_inventory_leaves_no_pass_standing(railcheck, spoil, playbook, elsewhere):
    railcheck(*WATCHED, playbook)
    spoil(Path("fabric.yaml"))
    assert railcheck(*WATCHED, playbook).exit_status == 2
    assert (verdict(Path("out/m.prom").read_text()), served()) == ("incomplete", elsewhere)
    Path("fabric.yaml").write_text(PAIR)
    railcheck(*WATCHED, playbook)
    assert verdict(Path("out/m.prom").read_text()) == served() == "pass"


def test_neither_an_empty_run_nor_another_fabrics_takes_a_runs_place(railcheck):
    Path("other.yaml").write_text(PAIR)
    ids = [railcheck(*RUN, "-i", name, "--json").json["run_id"] for name in ("fabric.yaml",) * 2 + ("other.yaml",)]
    for number, name in enumerate(ids):
        Path("runs", name).rename(f"runs/2020010{number + 1}-000000-0000")
    Path("runs/20200109-000000-0000").mkdir()
    assert railcheck("show", "latest", "--json").json["run_id"] == ids[-1]
    assert railcheck("prune", "--older-than", 1, "--keep", 1, "--json").json["runs"] == ["20200101-000000-0000"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text(""), lambda path: os.truncate(path, 900)])
def test_missing_evidence_is_reported_as_missing(railcheck, damage):
    run = railcheck("run", "--sim", "--steps", "8", "--json").json["run_id"]
    assert railcheck("report", run, "--json").json["missing_evidence"] == 0
    damage(Path("runs", run, "evidence.jsonl"))
    shown = railcheck("show", run, "8.1").stdout
    assert ("MISSING EVIDENCE" in shown, "No command was run" in shown) == (True, False)
    detail = railcheck("show", run, "8.1", "--json").json
    assert detail["missing_evidence"] == len(detail["result"]["evidence"]) - len(detail["evidence"]) > 0
    for kind in ("html", "md"):
        report = railcheck("report", run, "--format", kind, "--json")
        assert report.json["missing_evidence"]
        assert "MISSING EVIDENCE" in report.json["text"] and "MISSING EVIDENCE" in report.stderr
    replay = railcheck("run", "--replay", run, "--json").json
    assert (replay["verdict"], "Evidence is missing" in replay["findings"][0]["next"]) == ("incomplete", True)
    resumed = railcheck("run", "--resume", run, "--json").json
    assert not [result for step in resumed["steps"] for result in step["results"] if result["carried_from"]]


@pytest.mark.parametrize("command", [("report", "latest"), ("run", "--resume", "latest"), ("revert", "latest")])
def test_a_missing_design_is_named(railcheck, command):
    run = railcheck(*RUN, "--apply", "--fault", "unconfigured@b", "--json").json["run_id"]
    Path("runs", run, "fabric.json").unlink()
    error = railcheck(*command, "--json").json["error"]
    assert (error["code"], "fabric.json is missing" in error["message"]) == ("damaged-file", True)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("baselines/**/0001.json", ("baseline", "show", "1")),
        ("runs/*/record.json", ("show", "latest")),
        ("runs/*/fabric.json", ("report", "latest")),
        ("runs/*/evidence.jsonl", ("report", "latest")),
    ],
)
def test_a_deeply_nested_file_is_called_damaged(railcheck, pattern, command):
    railcheck("run", "--sim", "--steps", "8")
    railcheck("baseline", "save", "latest", "--force")
    next(Path().glob(pattern)).write_text("[" * 200_000 + "\n")
    assert railcheck(*command, "--json").json["error"]["code"] == "damaged-file"
