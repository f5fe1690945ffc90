"""Nights on a fleet with jobs on it."""

import dataclasses
import itertools
import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from orchestrator.probes import counters, ping
from orchestrator.store.files import opened
from orchestrator.store.runs import Run, Runs
from orchestrator.views import words

TOWERS = "name: lab\nplatform: dgx-station-gb300\nnodes: [a, b]\n"
THREE = "name: lab\nplatform: dgx-station-gb300\nrails: 1\nnodes: [a, b, c]\nswitches: {nodes_per_leaf: 3}\n"
LEAVES = (
    "name: lab\nplatform: dgx-station-gb300\nrails: 1\nnodes: [a, b, c, d, e, f]\n"
    "switches: {nodes_per_leaf: 3, uplinks: 3, spines: 1, os: cumulus}\n"
)
QUICK = "settings: {nccl: {collectives: [all_reduce]}}\n"


@pytest.fixture
def night(railcheck):
    def run(inventory, *faults, options=()):
        Path("fabric.yaml").write_text(inventory if "settings" in inventory else inventory + QUICK)
        given = [word for fault in faults for word in ("--fault", fault)]
        railcheck("run", "nightly", "--sim", *given, *options)
        return latest().record()

    return run


def latest():
    return Runs(Path("runs")).find("latest")


def rewrite(run, change):
    with opened(run.record_file) as file:
        record = json.load(file)
    run.record_file.unlink()
    (run.directory / "record.json").write_text(json.dumps(record | change(record)))


def age(days):
    """Make every stored run so much older."""
    for run in Runs(Path("runs")).all():
        rewrite(run, lambda old: {"started": str(datetime.fromisoformat(old["started"]) - timedelta(days))})
        (run.directory / "index.jsonl.gz").unlink()


def outcome(record):
    return record.verdict, [(finding.cause, finding.parts) for finding in record.findings]


def notes(record):
    return [note for note in words.caveats(record) if note.startswith("NOT TESTED")]


def paths(record, check):
    return {r.subject for step, r in record.results() if step.check == check and r.is_path and r.value}


def test_a_busy_tower_and_its_partner_are_excused_until_they_are_overdue(night, railcheck, monkeypatch):
    first = night(TOWERS)
    railcheck("baseline", "save", "latest")
    age(6)
    day = f"{first.started - timedelta(6):%Y-%m-%d}"
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.store.latest._records", lambda *_: iter(()))
        latest().entry()
        patch.setattr(Run, "record", lambda _: pytest.fail("an old record was read"))
        assert railcheck("run", "nightly", "--sim", "--fault", "gpu-busy@b", "--json").exit_status == 0
    done = railcheck("run", "nightly", "--sim", "--fault", "gpu-busy@b", "--prom", "m.prom")
    record = latest().record()
    assert (done.exit_status, outcome(record), record.baseline.missing) == (0, ("pass", []), ())
    assert notes(record) == [
        f"NOT TESTED as they are in use: b (last measured {day}).",
        f"NOT TESTED between nodes, for want of an idle partner: a (last measured {day}).",
    ]
    (oldest,) = (line for line in Path("m.prom").read_text().splitlines() if "oldest_measurement_age_seconds{" in line)
    assert float(oldest.split()[-1]) == pytest.approx(6 * 86400, abs=3600)
    assert railcheck("baseline", "save", "latest", "--json").json["error"]["code"] == "unfit-run"
    diff = railcheck("baseline", "diff", "1", record.run_id, "--json").json
    assert (diff["verdict"], {each["state"] for each in diff["measurements"]}) == ("pass", {"same", "untested"})
    assert railcheck("run", "--resume", record.run_id, "--fault", "gpu-busy@b").exit_status == 0

    age(2)
    late = night(TOWERS, "gpu-busy@b")
    assert outcome(late) == ("incomplete", [("gpu-busy", ("a", "b"))])
    assert "has gone unmeasured there for 8.0 days, where 7 are allowed" in late.findings[0].summary
    longer = TOWERS + "settings: {idle: {excuse_days: 9}, nccl: {collectives: [all_reduce]}}\n"
    assert night(longer, "gpu-busy@b").verdict == "pass"

    shutil.rmtree(Path("runs", first.run_id))
    for recorded in (record, late):
        replayed = railcheck("run", "--replay", recorded.run_id, "--json").json
        assert replayed["verdict"] == recorded.verdict


@pytest.mark.parametrize(
    "change", [{"simulated": False}, {"replay_of": "20260101-000000-0000"}, {"fabric": "other"}, "hosts", "carried"]
)
def test_only_a_measurement_of_this_fabric_excuses(night, change):
    def carried(record):
        for result in (result for step in record["steps"] for result in step["results"]):
            result["carried_from"] = "20260101-000000-0000"
        return {}

    steps = ("--steps", "9")
    night(TOWERS.replace("[a, b]", "[a, {name: b, host: spare}]") if change == "hosts" else TOWERS, options=steps)
    if change != "hosts":
        rewrite(latest(), carried if change == "carried" else lambda _: change)
    record = night(TOWERS, "gpu-busy@b", options=steps)
    assert record.verdict == "incomplete"
    assert "no recent run has measured write-bw there" in record.findings[0].summary


def test_being_busy_hides_neither_the_last_failure_nor_a_fault_of_tonight(night, railcheck):
    assert night(TOWERS).verdict == "pass"
    assert railcheck("run", "--sim", "--fault", "gpu-busy@b").exit_status == 3
    assert night(TOWERS + "settings: {idle: {excuse_days: 0}}", "gpu-busy@b").verdict == "incomplete"
    for fault in ("link-flap@b:rail0", "xid@b:gpu0=79"):
        verdict, found = outcome(night(TOWERS, "gpu-busy@b", fault))
        assert (verdict, [cause for cause, _ in found]) == ("fail", [fault.partition("@")[0]])
    failed = night(TOWERS, "slow-path@b:rail0=50%")
    record = night(TOWERS, "gpu-busy@b")
    assert (failed.verdict, record.verdict) == ("fail", "incomplete")
    assert f"write-bw last failed there, in run {failed.run_id}" in record.findings[0].summary


@pytest.mark.parametrize(("more", "fault"), [("", "gpu-busy@b"), ("slurm: {partition: gpu}\n", "slurm-node-taken@b")])
def test_the_idle_nodes_are_paired_among_themselves(night, railcheck, more, fault):
    assert outcome(night(THREE + more)) == ("pass", [])
    record = night(THREE + more, fault)
    assert (outcome(record), record.in_use) == (("pass", []), ["b"])
    assert paths(record, "write-bw") == {"a:rail0->c:rail0", "c:rail0->a:rail0"}
    assert notes(record)[1:] == ["NOT TESTED by incast, for want of idle neighbours: a,c."]
    assert railcheck("run", "--replay", "latest").exit_status == 0


def test_a_night_on_which_slurm_has_given_away_every_node(night):
    inventory, taken = THREE + "slurm: {partition: gpu}\n", [f"slurm-node-taken@{node}" for node in "abc"]
    assert outcome(night(inventory, *taken)) == ("incomplete", [("node-busy", ("a", "b", "c"))])
    night(inventory)
    assert outcome(night(inventory, *taken)) == ("pass", [])


def test_loads_keep_off_the_uplinks_that_jobs_use(night):
    night(LEAVES)
    record = night(LEAVES, "gpu-busy@a", "gpu-busy@d")
    assert outcome(record) == ("pass", [])
    inside = {f"{one}:rail0->{other}:rail0" for one, other in ("bc", "cb", "ef", "fe")}
    assert paths(record, "write-bw") == paths(record, "load") == inside
    assert "as jobs use them: the uplinks of" in notes(record)[-1]


def test_a_node_alone_on_its_leaf_crosses_them_and_is_not_blamed_for_what_it_meets_there(night):
    busy, steps = ("gpu-busy@a", "gpu-busy@b", "gpu-busy@d"), ("--steps", "9")
    night(LEAVES)
    assert "c" not in night(LEAVES, *busy, options=steps).put_off
    # To the nodes, this is what a job on the uplinks is.
    crowded = night(LEAVES, *busy, "bad-leaf-spine@spine0")
    assert (outcome(crowded), "c" in crowded.put_off) == (("pass", []), True)
    assert night(LEAVES, *busy, "slow-path@e:rail0=50%", options=steps).verdict == "fail"


def test_a_miss_on_those_uplinks_brings_no_more_load(night):
    busy = ("gpu-busy@a", "gpu-busy@b", "gpu-busy@d")
    assert night(LEAVES, *busy, "bad-leaf-spine@spine0").duration_s < 1.1 * night(LEAVES, *busy).duration_s


def test_uplinks_that_failed_are_not_excused_by_the_jobs_on_them(night):
    night(LEAVES)
    assert night(LEAVES, "bad-leaf-spine@spine0").verdict == "fail"
    assert night(LEAVES, "gpu-busy@a", "gpu-busy@d").verdict == "incomplete"
    night(LEAVES)
    assert night(LEAVES, "gpu-busy@a", "gpu-busy@d").verdict == "pass"


def failed(record):
    return {part for each in record.deferred if each.last and not each.last.passed for part in each.parts}


def test_a_failure_outlasts_time_and_the_run_that_found_it(night):
    def busy():
        return night(LEAVES, "gpu-busy@a", "gpu-busy@d", options=("--steps", "9"))

    found = night(LEAVES, "bad-leaf-spine@spine0", options=("--steps", "9"))
    for _ in range(2):
        age(40)
        busy()
    shutil.rmtree(Path("runs", found.run_id))
    record = busy()
    assert failed(record) >= {"leaf0:uplinks", "leaf1:uplinks"}
    assert {each.last.run_id for each in record.deferred if each.last} == {found.run_id}


@pytest.mark.parametrize("nodes", ["abc", "def"])
def test_a_night_that_could_not_cross_the_uplinks_does_not_clear_them(night, nodes):
    steps = ("--steps", "9")
    night(LEAVES, "bad-leaf-spine@spine0", options=steps)
    assert failed(night(LEAVES, *(f"gpu-busy@{node}" for node in nodes), options=steps)) >= {"leaf0:uplinks"}
    assert failed(night(LEAVES, "gpu-busy@a", "gpu-busy@d", options=steps)) >= {"leaf0:uplinks", "leaf1:uplinks"}


def test_a_run_on_other_leaves_does_not_clear_them(night):
    inventory, steps = LEAVES.replace("e, f]", "e, f, g, h, i]"), ("--steps", "9")
    fault = "bad-leaf-spine@leaf2:uplinks"
    night(inventory, fault, options=steps)
    assert night(inventory, fault, options=(*steps, "--nodes", "a,b")).verdict == "pass"
    assert "leaf2:uplinks" in failed(night(inventory, "gpu-busy@a", "gpu-busy@g", options=steps))


@pytest.mark.parametrize("busy", [True, False])
def test_pings_and_packets_that_a_job_costs_its_node_are_no_fault(rig, monkeypatch, busy):
    send, read, drops = ping.send, counters.read, itertools.count()

    async def lossy(*args):
        return dataclasses.replace(await send(*args), received=4)

    async def dropping(*args):
        return {**await read(*args), "out_of_sequence": next(drops)}

    towers = rig()
    towers.run("nightly", "9")
    if busy:
        towers = rig("gpu-busy@station-b")
    with monkeypatch.context() as patch:
        patch.setattr(counters, "read", dropping)
        results = towers.run("nightly", "8,16").step(16).results
    seen = {each.status for each in results if each.metric == "drops" and each.subject == "station-b:rail0"}
    assert seen == {"skipped" if busy else "warn"}
    monkeypatch.setattr(ping, "send", lossy)
    assert towers.run("nightly", "9").verdict == ("pass" if busy else "fail")


def test_infiniband_switches_are_read_when_every_node_is_busy(night):
    night(fabric := LEAVES.replace(", os: cumulus", "") + "link_layer: infiniband\n")
    busy = [f"gpu-busy@{node}" for node in "abcdef"]
    assert outcome(night(fabric, *busy)) == ("pass", [])
    assert outcome(night(fabric, *busy, "link-down@leaf0:uplink1")) == ("fail", [("link-down", ("leaf0:uplink1",))])
