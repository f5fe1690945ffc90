"""Large runs are compressed, and every run has an index."""

import errno
import gzip
import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest

from orchestrator.store import files, index, runs
from tests.rig import STATIONS

RUN = ("run", "--sim", "--steps", "8")


@pytest.fixture
def run(railcheck, monkeypatch):
    monkeypatch.setattr(runs, "_COMPRESS_OVER_BYTES", 0)
    Path("fabric.yaml").write_text(STATIONS)
    railcheck(*RUN)
    return runs.Runs(Path("runs")).find("latest")


def test_a_compressed_run_is_read_as_a_plain_one_is(railcheck, run):
    names = ["events.jsonl.gz", "evidence.jsonl.gz", "fabric.json", "index.jsonl.gz", "record.json.gz"]
    assert sorted(path.name for path in run.directory.iterdir()) == names
    assert {path.stat().st_mode & 0o777 for path in run.directory.iterdir()} == {0o600}
    commands = ["show latest --json", "show latest 8.1 --json", "report latest", "history --json", "runs --json"]

    def answers():
        return [railcheck(*command.split()).stdout for command in commands], list(run.follow(lambda: False))

    compressed = answers()
    assert json.loads(compressed[0][1])["evidence"]
    assert railcheck("run", "--replay", run.directory, "--runs-dir", "replays", "--json").json["verdict"] == "pass"
    for path in run.directory.glob("[er]*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert answers() == compressed


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"text", bytes.swapcase])
@pytest.mark.parametrize(("name", "command"), [("record.json.gz", "show"), ("evidence.jsonl.gz", "report")])
def test_a_damaged_archive_is_named(railcheck, run, damage, name, command):
    path = run.directory / name
    path.write_bytes(damage(path.read_bytes()))
    error = railcheck(command, "latest", "--json").json["error"]
    assert error["code"] == "damaged-file" and name in error["message"]


@pytest.mark.parametrize("content", [None, b"", b"text", gzip.compress(b'{"version": 2}\n')], ids=range(4))
def test_an_index_that_is_missing_or_damaged_is_made_again(railcheck, run, content):
    path, history = run.directory / "index.jsonl.gz", railcheck("history", "--json").json
    whole = path.read_bytes()
    path.unlink() if content is None else path.write_bytes(content)
    assert railcheck("history", "--json").json == history
    assert path.read_bytes() == whole


def test_the_index_of_a_run_that_goes_on_follows_its_events(run):
    events = list(run.follow(lambda: False))
    going = runs.Runs(Path("runs")).create(run.fabric())
    going.add_event(events[0])
    assert (going.entry().verdict, going.rows()) == ("incomplete", [])
    for event in events[1:]:
        going.add_event(event)
    assert (going.entry().verdict, going.rows()) == ("pass", run.rows())


def test_a_full_disk_leaves_the_run_plain_and_readable(railcheck, monkeypatch):
    replace = files.replace

    def full(path, *rest):
        if path.suffix == ".gz":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(path, *rest)

    monkeypatch.setattr(runs, "_COMPRESS_OVER_BYTES", 0)
    monkeypatch.setattr(files, "replace", full)
    Path("fabric.yaml").write_text(STATIONS)
    assert railcheck(*RUN).exit_status == 0
    assert not list(Path("runs").glob("*/*.gz"))
    assert railcheck("history", "--json").json["trends"]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("station-a:rail0", {"station-a:rail0"}),
        ("station-a", {"station-a:rail0", "station-a:rail1"}),
        ("station", set()),
    ],
)
def test_rows_are_those_of_the_part_or_its_node(run, part, expected):
    assert {row.part for row in run.rows(part)} == expected


@pytest.mark.parametrize("what", ["entry", "gauges", "rows"])
def test_a_flipped_bit_in_an_index_gives_no_wrong_figure(railcheck, what):
    Path("fabric.yaml").write_text(STATIONS)
    railcheck("run", "--sim")
    whole = next(Path("runs").glob("*/index.jsonl.gz")).read_bytes()
    right = index.decode(whole, what, None)
    assert getattr(right, what)
    for at in range(0, len(whole), 3):
        with suppress(*files.DAMAGE):
            assert index.decode(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :], what, None) == right


@pytest.fixture
def applied(railcheck):
    Path("fabric.yaml").write_text(STATIONS)
    railcheck("run", "--sim", "--apply", "--steps", "7", "--fault", "unconfigured@station-a")
    run = runs.Runs(Path("runs")).find("latest")
    assert run.changes_in_place()
    return run


def test_a_run_that_its_owner_has_gzipped_keeps_its_changes(railcheck, applied):
    changes = applied.changes_in_place()
    for path in list(applied.directory.glob("*.json*")):
        if path.suffix != ".gz":
            files.compress(path)
    assert runs.Runs(Path("runs")).prunable(datetime.max, keep=0) == []
    assert len(railcheck("revert", "latest", "--json").json["changes"]) == len(changes)
    assert applied.changes_in_place() == []
    assert (applied.directory / "changes.jsonl").read_text().count('"making"') == len(changes)
