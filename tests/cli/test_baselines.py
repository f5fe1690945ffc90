import csv
import io
import os
from pathlib import Path

import pytest

from orchestrator.spec.load import example
from orchestrator.store.files import Appender
from tests.rig import STATIONS

SHIPPED = Path(__file__).parents[2] / "baselines"


@pytest.fixture
def run(railcheck):
    Path("fabric.yaml").write_text(STATIONS)
    Path("short.yaml").write_text("steps: [{number: 1, check: access}, {number: 2, check: write-bw}]\n")
    return lambda *args: railcheck("run", "short.yaml", "--sim", "--json", *args)


def test_the_nightly_playbook_passes_against_the_shipped_baseline(railcheck):
    args = (
        "run",
        "nightly",
        "--sim",
        "-i",
        example("two-stations"),
        "--baselines-dir",
        SHIPPED,
        "--baseline",
        "latest",
    )
    record = railcheck(*args, "--seed", 99, "--json", "--junit", "out.xml", "--prom", "out.prom").json
    assert (record["verdict"], record["findings"], record["baseline"]["uncompared"]) == ("pass", [], 0)
    assert "<testcase" in Path("out.xml").read_text()
    assert "railcheck_" in Path("out.prom").read_text()
    assert railcheck(*args, "--fault", "slow-path@station-a:rail0=4%").exit_status == 1


def test_save_list_show_and_diff(railcheck, run):
    ids = [run("--seed", seed).json["run_id"] for seed in (1, 2)]
    saved = railcheck("baseline", "save", *ids, "latest", "--why", "hand-over", "--by", "ops", "--json").json
    assert (saved["version"], saved["runs"], saved["path"]) == (1, ids, "baselines/fabric/simulated/0001.json")
    run("--fault", "slow-path@station-a:rail0=8%")
    assert "baseline 2 of fabric (SIMULATED)" in railcheck("baseline", "save", "latest").stdout
    assert [entry["why"] for entry in railcheck("baseline", "list", "--json").json["baselines"]] == ["hand-over", ""]
    assert "by ops. hand-over" in railcheck("baseline", "show", "1").stdout
    worse = railcheck("baseline", "diff", "1", "2", "--json")
    regressed = [(m["part"], m["direction"]) for m in worse.json["measurements"] if m["state"] == "regressed"]
    assert (worse.exit_status, regressed) == (1, [("station-a:rail0", "send"), ("station-b:rail0", "receive")])
    better = railcheck("baseline", "diff", "latest", ids[0])
    assert (better.exit_status, "2 improved" in better.stdout) == (0, True)


def test_a_diff_of_unlike_things_is_incomplete(railcheck, run):
    first = run().json["run_id"]
    Path("short.yaml").write_text("steps: [{number: 1, check: write-lat}]\n")
    assert railcheck("baseline", "diff", first, run().json["run_id"]).exit_status == 3


def test_a_run_never_makes_or_moves_a_baseline(railcheck, run):
    run()
    assert not Path("baselines").exists()
    path = Path(railcheck("baseline", "save", "latest", "--json").json["path"])
    before = path.read_bytes()
    assert run("--baseline", "1", "--seed", "5").exit_status == 0
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize(
    ("args", "mark"),
    [
        (["--fault", "slow-path@station-a:rail0=50%"], "failed"),
        (["--fault", "tool-hangs@station-a=ib_write_lat", "--steps", "3"], "was incomplete"),
        (["--steps", "2"], "was narrowed"),
    ],
)
def test_an_unfit_run_is_refused_unless_forced_and_is_then_marked(railcheck, run, args, mark):
    Path("short.yaml").write_text("steps: [{number: 2, check: write-bw}, {number: 3, check: write-lat, needs: [2]}]\n")
    run(*args)
    refused = railcheck("baseline", "save", "latest")
    assert (refused.exit_status, mark in refused.stderr, Path("baselines").exists()) == (2, True, False)
    assert mark in railcheck("baseline", "save", "latest", "--force", "--json").json["marks"][0]
    assert "FORCED" in railcheck("baseline", "list").stdout
    assert "FORCED" in railcheck("run", "short.yaml", "--sim", "--baseline", "1").stdout


def test_several_fabrics_are_told_apart(railcheck, run):
    Path("other.yaml").write_text(STATIONS)
    ids = [run("-i", name).json["run_id"] for name in ("fabric.yaml", "other.yaml")]
    assert railcheck("baseline", "save", *ids, "--force", "--json").json["error"]["code"] == "not-comparable"
    for name in ids:
        railcheck("baseline", "save", name)
    for args, fabric in [((), "fabric"), (("-i", "other.yaml"), "other"), (("--fabric", "other"), "other")]:
        assert railcheck("baseline", "show", "1", *args, "--json").json["fabric"] == fabric
    Path("fabric.yaml").unlink()
    assert "--fabric" in railcheck("baseline", "show", "1").stderr


def test_history_shows_slow_decay_and_exports_every_point(railcheck, run):
    for night in range(1, 11):
        run("--seed", night, "--fault", f"slow-path@station-a:rail0={night * 0.6:.1f}%")
    warnings = [line for line in railcheck("history").stdout.splitlines() if "slow decay" in line]
    assert [line.split()[3:6:2] for line in warnings] == [["station-a:rail0", "send"], ["station-b:rail0", "receive"]]
    rows = list(csv.DictReader(io.StringIO(railcheck("history", "station-a", "--csv", "-").stdout)))
    assert (len(rows), {row["part"] for row in rows}) == (40, {"station-a:rail0", "station-a:rail1"})
    assert {row["simulated"] for row in rows} == {"true"}
    assert railcheck("history", "station-c", "--json").json["error"]["code"] == "no-such-part"


def test_prune_keeps_baselines_the_latest_runs_and_what_revert_needs(railcheck, run):
    applied = railcheck("run", "--sim", "--apply", "--steps", "3", "--fault", "unconfigured@station-a", "--json")
    ids = [applied.json["run_id"], *(run().json["run_id"] for _ in range(3))]
    railcheck("baseline", "save", ids[1])
    aged = [Path("runs", name).rename(Path("runs", f"2020{name[4:]}")).name for name in ids]
    assert railcheck("prune", "--older-than", 30, "--keep", 1, "--dry-run", "--json").json["runs"] == aged[1:3]
    assert len(list(Path("runs").iterdir())) == 4
    assert railcheck("prune", "--older-than", 9000, "--keep", 0, "--json").json["runs"] == []
    railcheck("prune", "--older-than", 30, "--keep", 1)
    assert sorted(path.name for path in Path("runs").iterdir()) == [aged[0], aged[3]]
    assert run("--baseline", "latest").exit_status == 0


def test_a_diff_with_a_run_that_lost_a_rail_is_incomplete(railcheck, run):
    good, broken = run().json["run_id"], run("--fault", "link-down@station-a:rail1").json["run_id"]
    assert railcheck("baseline", "diff", good, broken).exit_status == 3


def test_prune_keeps_a_run_that_is_still_going(railcheck, run):
    old = Path("runs", run().json["run_id"]).rename("runs/20200101-000000-0000")
    (old / "record.json").unlink()
    writer = Appender(old / "events.jsonl")
    assert railcheck("prune", "--older-than", 1, "--keep", 0, "--json").json["runs"] == []
    writer.close()
    assert railcheck("prune", "--older-than", 1, "--keep", 0, "--json").json["runs"] == [old.name]


def test_prune_keeps_a_run_whose_journal_it_cannot_read(railcheck, run):
    old = Path("runs", run().json["run_id"]).rename("runs/20200101-000000-0000")
    (old / "changes.jsonl").write_text("{bad}\n")
    assert railcheck("prune", "--older-than", 1, "--keep", 0, "--json").json["runs"] == []


def test_an_output_file_is_written_through_its_link_and_a_pipe_is_refused(run):
    Path("link.xml").symlink_to("real.xml")
    assert run("--junit", "link.xml").exit_status == 0
    assert (Path("link.xml").is_symlink(), "<testcase" in Path("real.xml").read_text()) == (True, True)
    os.mkfifo("pipe")
    assert (run("--prom", "pipe").exit_status, Path("pipe").is_fifo()) == (2, True)
