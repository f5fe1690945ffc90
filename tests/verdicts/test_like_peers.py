"""A part that stays 5% below its like peers fails by name, and noise fails nothing. Measurements here have 1% noise."""

from pathlib import Path

import pytest

from orchestrator import sim

PAIR = "platform: dgx-station-gb300\nnodes: [a, b]\n"
SPARKS = "platform: dgx-spark\nnodes: n[1-5]\n"
TRAYS = "platform: gb200-nvl72\nnodes: n[1-4]\n"
GUESSED = "platform: gb300-nvl72\nnodes: n[1-4]\n"
HGX = "platform: hgx-h100\nnodes: n[1-4]\nswitches: {nodes_per_leaf: 2, uplinks: 2, spines: 2}\n"
ONE_RAIL = "platform: generic\nrails: [{device: mlx5_0, subnet: 10.1.0.0/24}]\n"
LEAVES = ONE_RAIL + "nodes: n[1-16]\nswitches: {nodes_per_leaf: 4, uplinks: 4, spines: 2}\n"
PART_FILLED = ONE_RAIL + "nodes: n[1-28]\nswitches: {nodes_per_leaf: 8, uplinks: 4, spines: 2, oversubscription: 2}\n"
WIDE = ONE_RAIL + "nodes: n[1-48]\nswitches: {nodes_per_leaf: 16, uplinks: 16, spines: 2}\n"


@pytest.fixture
def run(railcheck, monkeypatch):
    def outcome(inventory, *faults, args=(), noise=0.01, seed=1):
        Path("fabric.yaml").write_text(inventory)
        monkeypatch.setitem(sim.Simulator.__init__.__kwdefaults__, "noise", noise)
        return railcheck("run", "--sim", "--json", "--seed", seed, *args, *(f"--fault={f}" for f in faults)).json

    return outcome


def found(record):
    return record["verdict"], [(each["cause"], *each["parts"]) for each in record["findings"]]


@pytest.mark.parametrize(
    ("inventory", "fault", "finding"),
    [
        (PAIR, "slow-path@a:rail1=5%", ("below-limit", "a:rail1", "b:rail1")),
        (PAIR, "slow-path@a=20%", ("below-limit", "a:rail0", "a:rail1", "b:rail0", "b:rail1")),
        (TRAYS, "slow-path@n3:rail2=5%", ("below-limit", "n3:rail2")),
        (TRAYS, "slow-path@n3:rail2=7%", ("below-limit", "n3:rail2")),
        (TRAYS, "slow-path@n3=5%", ("below-limit", "n3")),
        (TRAYS, "nvlink-degraded@n2:gpu1=5%", ("below-limit", "n2:gpu1")),
        (HGX, "nvlink-degraded@n2:gpu7=5%", ("below-limit", "n2:gpu7")),
        (TRAYS, "nccl-slow@n2=5%", ("below-limit", "n2")),
        (SPARKS, "slow-path@n4:rail0=5%", ("below-limit", "n4:rail0")),
        (SPARKS, "nccl-slow@n1=5%", ("below-limit", "n1")),
        (SPARKS, "nccl-slow@n5=5%", ("below-limit", "n5")),
        (LEAVES, "bad-leaf-spine@leaf2=5%", ("bad-leaf-spine", "leaf2")),
        (LEAVES, "bad-leaf-spine@leaf2:uplinks=5%", ("bad-leaf-spine", "leaf2:uplinks")),
        (LEAVES, "slow-uplink@leaf1:uplinks=5%", ("slow-uplink", "leaf1:uplinks")),
        (LEAVES, "pfc-ecn-mismatch@leaf1=5%", ("pfc-ecn-mismatch", "leaf1")),
        (PART_FILLED, "oversubscription@leaf3:uplinks=39%", ("oversubscription", "leaf3:uplinks")),
        (PART_FILLED, "oversubscription@leaf3:uplinks=8%", ("oversubscription", "leaf3:uplinks")),
        (PART_FILLED, "oversubscription@leaf1:uplinks=20%", ("oversubscription", "leaf1:uplinks")),
        (WIDE, "oversubscription@leaf2:uplinks=6%", ("oversubscription", "leaf2:uplinks")),
    ],
    ids=lambda value: value if "@" in value else "",
)
def test_a_small_loss_fails_by_name(run, inventory, fault, finding):
    assert found(run(inventory, fault)) == ("fail", [finding])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("inventory", "fault", "finding"),
    [
        (HGX, "slow-path@n3:rail2=9%", ("below-limit", "n3:rail2")),
        (HGX, "bad-leaf-spine@leaf3=9%", ("bad-leaf-spine", "leaf3")),
        (GUESSED, "slow-path@n3:rail2=9%", ("below-limit", "n3:rail2")),
    ],
    ids=["port", "leaf", "provisional floor"],
)
def test_a_loss_that_straddles_the_floor_is_one_finding_on_its_part(run, inventory, fault, finding, seed):
    assert found(run(inventory, fault, seed=seed)) == ("fail", [finding])


def test_the_finding_gives_the_peers_figure_and_the_result_every_sample(run):
    record = run(TRAYS, "slow-path@n3:rail2=7%", noise=0.002)
    (finding,) = record["findings"]
    result = next(r for step in record["steps"] for r in step["results"] if r["id"] == finding["results"][0])
    assert "of like paths" in finding["summary"] and record["drain"] == ["n3"]
    assert len(result["attempts"]) >= 3 and 360 < result["value"] < result["limit"]["min"]


@pytest.mark.parametrize("noise", [0.01, 0.03])
@pytest.mark.parametrize(
    "inventory", [PAIR, SPARKS, TRAYS, LEAVES, PART_FILLED], ids=["pair", "sparks", "trays", "leaves", "part-filled"]
)
def test_noise_fails_nothing(run, inventory, noise):
    assert [run(inventory, noise=noise, seed=seed)["verdict"] for seed in range(3)] == ["pass"] * 3


def test_a_fabric_with_more_uplinks_than_its_design_asks_passes(run):
    switches = "{nodes_per_leaf: 2, uplinks: 2, spines: 2, oversubscription: 2}"
    inventory = f"platform: hgx-h100\nnodes: n[1-5]\nswitches: {switches}\n"
    assert [run(inventory, noise=0.01, seed=seed)["verdict"] for seed in range(3)] == ["pass"] * 3


@pytest.mark.parametrize("fault", ["slow-path@n3:rail2=2%", "nccl-slow@n2=2%", "nvlink-degraded@n2:gpu1=2%"])
def test_a_part_as_close_as_healthy_ones_are_passes(run, fault):
    assert found(run(TRAYS, fault)) == ("pass", [])


def test_peers_that_spread_widely_set_no_bar(run):
    losses = [f"slow-path@n{n}:rail0={n / 3:.1f}%" for n in range(1, 17)]
    assert run(ONE_RAIL + "nodes: n[1-16]\n", *losses)["verdict"] == "pass"


def test_the_loss_that_fails_can_be_set(run):
    lenient = "".join(f"  {check}: {{peer_loss_percent: 9}}\n" for check in ("gpudirect-bw", "all-rails"))
    assert run(f"{PAIR}settings:\n{lenient}", "slow-path@a:rail1=5%", noise=0.002)["verdict"] == "pass"


def test_uplinks_need_carry_no_more_than_the_design_accepts(run):
    accepted = LEAVES.replace("spines: 2", "spines: 2, oversubscription: 2")
    assert found(run(accepted, "oversubscription@leaf1:uplinks=25%")) == ("pass", [])


@pytest.mark.parametrize(
    ("inventory", "fault", "parts"),
    [(TRAYS, "slow-path@n3:rail2=7%", ["n3:rail2"]), (LEAVES, "bad-leaf-spine@leaf2=6%", ["leaf2"])],
    ids=["port", "leaf"],
)
def test_under_a_baseline_a_new_loss_is_a_regression(run, railcheck, inventory, fault, parts):
    run(inventory)
    railcheck("baseline", "save", "latest")
    record = run(inventory, fault, args=("nightly", "--baseline", 1), seed=2)
    assert found(record) == ("fail", [("regression", *parts)])


def test_a_replay_finds_the_same(run, railcheck):
    record = run(TRAYS, "slow-path@n3:rail2=5%", "nccl-slow@n1=5%")
    assert found(railcheck("run", "--replay", record["run_id"], "--json").json) == found(record)


@pytest.mark.parametrize(
    ("platform", "loss"), [("rtx-pro-8", 47), ("rtx-pro-8", 20), ("dgx-spark", 29), ("hgx-h100", 13)]
)
def test_a_loss_on_every_node_is_no_silent_pass(run, platform, loss):
    record = run(f"platform: {platform}\nnodes: [a, b]\n", f"nccl-slow@a={loss}%", f"nccl-slow@b={loss}%", noise=0.002)
    assert found(record) == ("pass", [("below-healthy", "a", "b")])


@pytest.mark.parametrize("loss", [4, 6])
def test_a_gpu_that_regressed_is_not_blamed_on_its_partners_or_on_nccl(run, railcheck, loss):
    run(HGX, noise=0.002)
    railcheck("baseline", "save", "latest")
    record = run(HGX, f"nvlink-degraded@n2:gpu5={loss}%", args=("nightly", "--baseline", 1), noise=0.002)
    assert found(record) == ("fail", [("regression", "n2:gpu5")])


@pytest.mark.parametrize(("fault", "part"), [("slow-path@n3:rail2", "n3:rail2"), ("bad-leaf-spine@leaf3", "leaf3")])
@pytest.mark.parametrize(("loss", "noise"), [(4, 0.002), (5, 0.01)])
def test_a_path_that_regressed_is_not_blamed_again_on_nccl(run, railcheck, fault, part, loss, noise):
    run(HGX, noise=noise)
    railcheck("baseline", "save", "latest")
    record = run(HGX, f"{fault}={loss}%", args=("nightly", "--baseline", 1), noise=noise, seed=2)
    assert found(record) == ("fail", [("regression", part)])


def test_a_small_regression_does_not_hide_a_larger_one_on_its_node(run, railcheck):
    run(HGX, noise=0.002)
    railcheck("baseline", "save", "latest")
    record = run(HGX, "slow-path@n3:rail2=4%", "nccl-slow@n3=15%", args=("nightly", "--baseline", 1), noise=0.002)
    assert sorted(found(record)[1]) == [("regression", "n3"), ("regression", "n3:rail2")]


@pytest.mark.parametrize(("faults", "parts"), [((), []), (["thermal-decay@n3:rail1=5%"], [["n3:rail1"]])])
def test_a_port_that_falls_behind_in_a_soak_fails(run, faults, parts):
    Path("soak.yaml").write_text("steps: [{number: 1, check: soak}]")
    record = run(TRAYS, *faults, args=["soak.yaml"])
    assert (record["verdict"], [each["parts"] for each in record["findings"]]) == ("fail" if faults else "pass", parts)


def test_a_dead_spine_of_sixteen_is_no_silent_pass(run):
    record = run(WIDE.replace("spines: 2", "spines: 16"), "bad-leaf-spine@spine3=100%")
    assert [each["cause"] for each in record["findings"] if "spine3" in each["parts"]] == ["below-healthy"]


@pytest.mark.parametrize("kind", ["bad-leaf-spine", "oversubscription"])
@pytest.mark.parametrize("other", [1, 2, 3])
def test_the_uplinks_of_two_leaves_of_four_are_not_put_down_to_the_spines(run, kind, other):
    uplinks = ["leaf0:uplinks", f"leaf{other}:uplinks"]
    record = run(LEAVES, *(f"{kind}@{part}=50%" for part in uplinks))
    assert sorted(part for each in record["findings"] for part in each["parts"]) == uplinks


@pytest.mark.parametrize("loss", [5, 7, 40])
def test_a_slow_spine_is_not_put_down_to_uplinks(run, loss):
    record = run(LEAVES, f"bad-leaf-spine@spine1={loss}%")
    assert [each["parts"] for each in record["findings"] if each["status"] == "fail"] == [["spine0", "spine1"]]


@pytest.mark.parametrize(("inventory", "count"), [(TRAYS, 4), (SPARKS, 5)], ids=["trays", "sparks"])
def test_a_large_loss_on_every_node_is_one_finding(run, inventory, count):
    nodes = [f"n{n}" for n in range(1, count + 1)]
    record = run(inventory, *(f"nccl-slow@{node}=60%" for node in nodes))
    assert (found(record), record["drain"]) == (("fail", [("below-limit", *nodes)]), [])


@pytest.mark.parametrize(
    ("fault", "part", "check"),
    [("slow-path", "n2:rail1", "gpudirect-bw"), ("nvlink-degraded", "n2:gpu1", "nvlink")],
    ids=["port", "gpu"],
)
def test_one_waiver_covers_a_part_below_its_peers_in_later_steps_too(run, fault, part, check):
    waiver = f'waivers: [{{part: "{part}", check: {check}, reason: on order, expires: 2099-01-01}}]\n'
    assert found(run(TRAYS + waiver, f"{fault}@{part}=7%")) == ("pass", [("below-limit", part)])


@pytest.mark.parametrize("seed", range(4))
def test_a_small_loss_on_a_quarter_of_all_flows_does_not_become_the_usual_spread(run, seed):
    switches = "switches: {nodes_per_leaf: 4, uplinks: 2, spines: 2, uplink_speed: 200 Gb/s, oversubscription: 2}\n"
    Path("load.yaml").write_text("steps: [{number: 1, check: load}]")
    inventory = "platform: dgx-spark\nnodes: n[1-15]\n" + switches
    record = run(inventory, "slow-uplink@leaf0:uplinks=5%", args=["load.yaml"], seed=seed)
    assert found(record) == ("fail", [("slow-uplink", "leaf0:uplinks")])


@pytest.mark.parametrize("noise", [0.002, 0.01])
def test_halves_that_split_their_port_unevenly_pass(run, noise):
    """An owner's guide has 92.57 and 97.28 Gb/s."""
    inventory = "platform: dgx-spark\nnodes: n[1-12]\nswitches: {nodes_per_leaf: 4, uplinks: 4, spines: 2}\n"
    record = run(inventory, *(f"slow-path@n{n}:rail0.0=5%" for n in range(1, 13)), noise=noise)
    assert record["verdict"] == "pass"


def test_a_unit_that_spans_two_racks_is_no_peer_of_one_inside_a_rack(run):
    Path("nccl.yaml").write_text("steps: [{number: 1, check: nccl, with: {collectives: [alltoall], scopes: [unit]}}]")
    inventory = "platform: gb200-nvl72\nnodes: n[1-36]\nswitches: {nodes_per_leaf: 12, uplinks: 12, spines: 2}\n"
    record = run(inventory, args=["nccl.yaml"])
    figures = [result["value"] for result in record["steps"][0]["results"]]
    assert (found(record), min(figures) < 0.6 * max(figures)) == (("pass", []), True)


def test_noisy_halves_fail_no_uplinks(run):
    Path("load.yaml").write_text("steps: [{number: 1, check: load}]")
    inventory = "platform: dgx-spark\nnodes: n[1-64]\nswitches: {nodes_per_leaf: 16, uplinks: 16, spines: 2}\n"
    assert run(inventory, args=["load.yaml"], noise=0.03)["verdict"] == "pass"


def test_rates_far_under_line_rate_that_a_limit_allows_are_not_compared(run):
    inventory = f"{ONE_RAIL}nodes: [a, b, c, d]\nlimits: {{write-bw: {{min: 0.01 Gb/s}}}}\n"
    faults = ("slow-path@switch0=99%", "slow-path@a:rail0=99.3%")
    assert found(run(inventory, *faults, args=("--steps", "8"))) == ("pass", [])


@pytest.mark.parametrize("platform", ["dgx-spark", "dgx-station-gb300"])
@pytest.mark.parametrize(("node", "loss"), [("n1", 5), ("n2", 15), ("n3", 25)])
def test_one_of_three_nodes_on_a_switch_is_compared_with_the_others(run, platform, node, loss):
    record = run(f"platform: {platform}\nnodes: n[1-3]\n", f"nccl-slow@{node}={loss}%")
    assert found(record) == ("fail", [("below-limit", node)])


def only(*checks):
    Path("only.yaml").write_text(f"steps: {[{'number': n + 1, 'check': check} for n, check in enumerate(checks)]}")
    return ["only.yaml"]


def nodes_named(record):
    return [{part.partition(":")[0] for part in each["parts"]} for each in record["findings"]]


SPARK_LEAVES = "platform: dgx-spark\nnodes: n[1-12]\nswitches: {nodes_per_leaf: 4, uplinks: 4, spines: 2}\n"
EIGHT_TRAYS = "platform: gb200-nvl72\nnodes: n[1-8]\nswitches: {nodes_per_leaf: 4, uplinks: 4, spines: 2}\n"


@pytest.mark.parametrize(
    ("inventory", "count", "fault", "checks", "verdict"),
    [
        (EIGHT_TRAYS, 8, "slow-path@n{}=9%", ["gpudirect-bw"], "fail"),
        (EIGHT_TRAYS, 8, "slow-path@n{}=7.6%", ["gpudirect-bw", "all-rails", "load"], "pass"),
        (SPARK_LEAVES, 12, "slow-path@n{}=12%", ["write-bw"], "fail"),
        (SPARK_LEAVES, 12, "slow-path@n{}=11%", ["load"], "fail"),
        (SPARK_LEAVES, 12, "slow-path@n{}=11%", ["incast"], "fail"),
        (SPARK_LEAVES, 12, "slow-path@n{}=9.5%", ["write-bw", "load", "incast"], "pass"),
        (SPARK_LEAVES, 12, "nccl-slow@n{}=30%", ["nccl"], "fail"),
    ],
    ids=lambda value: str(value) if "@" in str(value) or isinstance(value, list) else "",
)
def test_a_loss_everywhere_by_the_floors_margin_is_one_finding(run, inventory, count, fault, checks, verdict):
    record = run(inventory, *(fault.format(n + 1) for n in range(count)), args=only(*checks))
    assert (record["verdict"], list(map(len, nodes_named(record))), record["drain"]) == (verdict, [count], [])


def test_a_loss_everywhere_by_the_baselines_tolerance_is_one_finding(run, railcheck):
    args = only("gpudirect-bw")
    run(EIGHT_TRAYS, args=args)
    railcheck("baseline", "save", "latest", "--force")
    record = run(EIGHT_TRAYS, *(f"slow-path@n{n + 1}=4%" for n in range(8)), args=[*args, "--baseline", 1], seed=2)
    assert (record["verdict"], list(map(len, nodes_named(record))), record["drain"]) == ("fail", [8], [])


def test_a_port_that_stays_just_under_a_floor_that_its_peers_meet_fails(run):
    inventory = ONE_RAIL + "nodes: n[1-16]\nlimits: {write-bw: {min: 96%}}\n"
    record = run(inventory, "slow-path@n3:rail0=3%", args=only("write-bw"), noise=0.004)
    assert found(record) == ("fail", [("below-limit", "n3:rail0")])


def test_a_collapse_on_every_leaf_singles_out_no_port(run):
    inventory = EIGHT_TRAYS.replace("gb200", "gb300")
    record = run(inventory, *(f"pfc-ecn-mismatch@leaf{n}=19%" for n in range(8)), args=only("incast"))
    assert (record["verdict"] != "pass", len(record["findings"]), record["drain"]) == (True, 1, [])


@pytest.mark.parametrize("fault", ["oversubscription@leaf1:uplinks=75%", "bad-leaf-spine@leaf1:uplinks=50%"])
def test_a_fault_in_uplinks_drains_no_node(run, fault):
    record = run(LEAVES, fault)
    assert ([each["parts"] for each in record["findings"]], record["drain"]) == ([["leaf1:uplinks"]], [])


@pytest.mark.parametrize(
    ("inventory", "part", "cause"),
    [
        (PAIR, "b", "below-limit"),
        (PAIR, "b:rail1", "below-limit"),
        (SPARKS, "n2", "pcie-downtrain"),
        ("platform: rtx-pro-8\nnodes: n[1-4]\n", "n2:gpu1", "pcie-downtrain"),
    ],
    ids=["tower", "tower's rail", "halves", "gpu"],
)
def test_a_pcie_link_that_was_held_back_since_the_baseline_is_one_finding(run, railcheck, inventory, part, cause):
    run(inventory)
    railcheck("baseline", "save", "latest")
    record = run(inventory, f"pcie-gen4@{part}", args=("nightly", "--baseline", 1), seed=2)
    assert [each["cause"] for each in record["findings"]] == [cause]


@pytest.mark.parametrize("seed", range(6))
def test_noise_among_a_racks_copies_fails_no_gpu(run, seed):
    record = run("platform: gb200-nvl72\nnodes: n[1-18]\n", args=only("nvlink"), noise=0.03, seed=seed)
    assert found(record) == ("pass", [])


@pytest.mark.parametrize("seed", range(0, 8, 2))
def test_the_luckiest_figures_in_a_baseline_of_one_run_give_no_regression(run, railcheck, seed):
    inventory, args = "platform: hgx-h100\nnodes: n[1-16]\nrails: []\n", only("nvbandwidth")
    run(inventory, args=args, noise=0.015, seed=seed)
    railcheck("baseline", "save", "latest", "--force")
    assert found(run(inventory, args=[*args, "--baseline", 1], seed=seed + 1)) == ("pass", [])


def test_a_few_noisy_groups_fail_none_of_their_number(run):
    inventory = SPARK_LEAVES.replace("1-12", "1-15") + "slurm: {partition: batch}\n"
    assert run(inventory, noise=0.03, seed=78929)["verdict"] == "pass"
