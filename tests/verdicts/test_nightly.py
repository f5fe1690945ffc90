"""Every shipped playbook sees every fault of the fabric, and a baseline keeps its edge."""

import json
from pathlib import Path

import pytest

PAIR = "platform: dgx-station-gb300\nnodes: [a, b]\n"
LEAVES = """
platform: generic
nodes: n[01-16]
rails: [{device: mlx5_0, subnet: 10.1.0.0/24}]
speed: 400 Gb/s
switches: {nodes_per_leaf: 4, uplinks: 4, spines: 2}
"""
SERVERS = """
platform: hgx-h100
link_layer: infiniband
nodes: [g1, g2, g3, g4, g5, g6]
switches: {nodes_per_leaf: 2, rails_per_leaf: 8, uplinks: 16, spines: 2}
"""


@pytest.fixture
def run(railcheck):
    def record(inventory, *args):
        Path("fabric.yaml").write_text(inventory)
        return railcheck("run", "--sim", "--json", *args).json

    return record


def found(record, statuses=("fail", "error", "blocked", "warn")):
    return [(each["cause"], each["parts"]) for each in record["findings"] if each["status"] in statuses]


@pytest.mark.parametrize("playbook", ["nightly", "acceptance"])
@pytest.mark.parametrize(
    ("inventory", "fault", "cause", "parts"),
    [
        (LEAVES, "oversubscription@leaf0:uplinks=75%", "oversubscription", ["leaf0:uplinks"]),
        (LEAVES, "slow-uplink@leaf1:uplinks", "slow-uplink", ["leaf1:uplinks"]),
        (LEAVES, "ecmp-collision@leaf2:uplinks", "ecmp-collision", ["leaf2:uplinks"]),
        (LEAVES, "pfc-ecn-mismatch@leaf0", "pfc-ecn-mismatch", ["leaf0"]),
        (LEAVES, "bad-leaf-spine@spine1=100%", "oversubscription", ["spine0", "spine1"]),
        (SERVERS, "nvlink-down@g3:gpu1", "nvlink-down", ["g3:gpu1"]),
        (SERVERS, "nvlink-slow@g3:gpu1=50%", "nvlink-slow", ["g3:gpu1"]),
        (SERVERS, "oversubscription@leaf0:uplinks=75%", "oversubscription", ["leaf0:uplinks"]),
    ],
    ids=lambda value: value if "@" in value else "",
)
def test_a_fault_is_the_one_finding_that_cluster_gives(run, playbook, inventory, fault, cause, parts):
    record = run(inventory, playbook, "--fault", fault)
    if record["switches"] and cause == "oversubscription":
        cause, parts = "link-down", [f"leaf0:uplink{n}" for n in range(12)]
    assert (record["verdict"], found(record)) == ("fail", [(cause, parts)])


def test_a_flap_under_the_appended_load_is_seen_the_same_night(run):
    record = run(LEAVES, "nightly", "--fault", "flap-under-load@n03:rail0=36")
    before, after = (step["status"] for step in record["steps"] if step["check"] == "counters")
    assert (before, after, found(record)[0]) == ("pass", "fail", ("link-flap", ["n03:rail0"]))


def test_a_pair_has_no_steps_for_switches(railcheck):
    Path("fabric.yaml").write_text(PAIR)
    assert [step["number"] for step in railcheck("plan", "--json").json["steps"]] == [*range(1, 16), 20]


@pytest.mark.parametrize("inventory", [PAIR, LEAVES, SERVERS], ids=["pair", "leaves", "servers"])
def test_an_acceptance_baseline_fits_the_night(run, railcheck, inventory):
    accepted = run(inventory)
    railcheck("baseline", "save", "latest")
    night = run(inventory, "nightly", "--baseline", "1", "--seed", "1")
    benchmarks = sum(bool(result["parameters"]) for step in accepted["steps"] for result in step["results"])
    assert (night["verdict"], found(night), night["baseline"]["compared"]) == ("pass", [], benchmarks)


def test_the_night_takes_its_parameters_from_a_sites_own_acceptance(run, railcheck):
    Path("ours.yaml").write_text("steps: [{number: 1, check: write-bw, with: {size_bytes: 1048576}}]")
    Path("tower.yaml").write_text("base: dgx-station-gb300\nplaybook: ./ours.yaml\n")
    inventory = "platform: ./tower.yaml\nnodes: [a, b]\n"
    run(inventory)
    railcheck("baseline", "save", "latest")
    use = run(inventory, "nightly", "--steps", "9", "--baseline", "1")["baseline"]
    assert (use["compared"], use["uncompared"]) == (4, 0)


def test_a_loss_that_clears_when_the_fabric_is_quiet_fails_without_the_load_check(run):
    record = run(LEAVES, "nightly", "--steps", "9", "--fault", "oversubscription@leaf0:uplinks=75%")
    assert (record["verdict"], found(record)) == ("fail", [("below-limit", ["leaf0:uplinks"])])
    assert "while the fabric was quiet" in record["findings"][0]["summary"]


def test_missing_uplinks_under_a_baseline_are_one_finding(run, railcheck):
    run(LEAVES)
    railcheck("baseline", "save", "latest")
    record = run(LEAVES, "nightly", "--baseline", "1", "--fault", "oversubscription@leaf0:uplinks=75%")
    assert (record["verdict"], found(record)) == ("fail", [("oversubscription", ["leaf0:uplinks"])])


SLOW = ("--fault", "nccl-slow@a=12%")


@pytest.fixture
def nccl(run):
    Path("nccl.yaml").write_text("steps: [{number: 1, check: nccl}]")
    return lambda *args: run(PAIR, "nccl.yaml", *args)


@pytest.mark.parametrize(("healthy", "slow"), [(4, 1), (3, 2), (1, 1), (3, 0)])
def test_a_baseline_names_its_outliers_and_is_not_blunted_by_them(nccl, railcheck, healthy, slow):
    outliers = [nccl("--seed", seed, *SLOW)["run_id"] for seed in range(slow)]
    others = [nccl("--seed", 10 + seed)["run_id"] for seed in range(healthy)]
    saved = railcheck("baseline", "save", *outliers, *others, "--json").json
    assert [outlier["run_id"] for outlier in saved["outliers"]] == outliers
    assert railcheck("baseline", "save", *outliers, *others).stdout.count("OUTLIER") == slow
    assert [cause for cause, _ in found(nccl("--baseline", "1", *SLOW))] == ["regression"]
    assert found(nccl("--baseline", "1", "--seed", "99")) == []


def test_a_baseline_that_was_stored_with_its_outlier_resists_it_too(nccl, railcheck):
    railcheck("baseline", "save", *(nccl("--seed", seed)["run_id"] for seed in range(4)))
    path = Path("baselines/fabric/simulated/0001.json")
    stored = json.loads(path.read_text())
    del stored["outliers"]
    for each in stored["measurements"]:
        each["samples"].append(0.88 * each["mean"])
        each["mean"] = sum(each["samples"]) / 5
    path.write_text(json.dumps(stored))
    assert [cause for cause, _ in found(nccl("--baseline", "1", *SLOW))] == ["regression"]


def test_a_replaced_node_is_compared_with_its_like(run, railcheck):
    run(SERVERS)
    railcheck("baseline", "save", "latest")
    replaced = (SERVERS.replace("g3", "g7"), "nightly", "--baseline", "1")
    assert [cause for cause, _ in found(run(*replaced))] == ["baseline-missing", "baseline-new"]
    assert found(run(*replaced, "--fault", "slow-path@g7:rail2=4%"), ["fail"]) == [("regression", ["g7:rail2"])]


def test_a_lost_gpu_is_one_finding_under_a_baseline_too(run, railcheck):
    run(PAIR)
    railcheck("baseline", "save", "latest")
    assert found(run(PAIR, "nightly", "--baseline", "1", "--fault", "gpu-lost@b:gpu0")) == [("gpu-count", ["b"])]


def test_suspect_nodes_are_measured_again_side_by_side(railcheck):
    Path("fabric.yaml").write_text("platform: hgx-h100\nnodes: n[1-4]\n")
    Path("copies.yaml").write_text("steps: [{number: 1, check: nvbandwidth}]")
    healthy = railcheck("run", "copies.yaml", "--sim", "--json").json
    railcheck("baseline", "save", "latest")
    faults = (f"--fault=nvlink-degraded@n{n}:gpu0=4%" for n in range(1, 5))
    slowed = railcheck("run", "copies.yaml", "--sim", "--json", "--baseline", "latest", *faults).json
    assert "regression" in {finding["cause"] for finding in slowed["findings"]}
    assert slowed["duration_s"] < 7 * healthy["duration_s"]


def test_nightly_compares_with_the_latest_baseline_unless_told_not_to(railcheck, run):
    slow = ("--fault", "slow-path@a:rail0=6%", "--steps", "9")
    assert run(PAIR, "nightly", *slow)["baseline"] is None
    run(PAIR)
    railcheck("baseline", "save", "latest")
    record = run(PAIR, "nightly", *slow)
    assert (record["baseline"]["version"], [cause for cause, _ in found(record)]) == (1, ["regression"])
    for other in (("nightly", *slow, "--baseline", "none"), ("--resume", "latest"), ("nightly", "--steps", "16"), ()):
        record = run(PAIR, *other)
        assert (record["verdict"], record["baseline"]) == ("pass", None)


def test_the_replay_of_a_regression_is_no_pass(railcheck, run):
    run(PAIR)
    railcheck("baseline", "save", "latest")
    healthy = run(PAIR, "nightly", "--steps", "9")["run_id"]
    night = run(PAIR, "nightly", "--fault", "slow-path@a:rail0=6%", "--steps", "9")
    replay = ("run", "--json", "--replay")
    assert found(railcheck(*replay, night["run_id"]).json) == found(night) != []
    assert railcheck(*replay, night["run_id"], "--baseline", "none").exit_status == 0
    Path("baselines").rename("elsewhere")
    assert railcheck(*replay, night["run_id"]).exit_status == 2
    assert railcheck(*replay, night["run_id"], "--baselines-dir", "elsewhere").exit_status == 1
    assert railcheck(*replay, healthy).exit_status == 0


def test_a_replay_finds_the_baseline_where_its_run_did(railcheck, run):
    run(PAIR)
    railcheck("baseline", "save", "latest", "--baselines-dir", "elsewhere")
    night = run(PAIR, "nightly", "--fault", "slow-path@a:rail0=6%", "--steps", "9", "--baselines-dir", "elsewhere")
    assert found(railcheck("run", "--json", "--replay", night["run_id"]).json) == found(night) != []


def test_nightly_takes_no_baseline_where_the_chosen_step_has_no_figure_in_the_baseline(railcheck, run):
    server = "platform: hgx-h100\nrails: []\nnodes: [a]\n"
    run(server)
    assert railcheck("baseline", "save", "latest").exit_status == 0
    steps = {step["check"]: step["number"] for step in railcheck("plan", "nightly", "--json").json["steps"]}
    record = run(server, "nightly", "--steps", steps["nvlink"])
    assert (record["verdict"], record["baseline"]) == ("pass", None)
