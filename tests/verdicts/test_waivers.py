"""A waiver covers a cause, on a part, down to a figure, and the later symptoms of that cause."""

from pathlib import Path

import pytest

PAIR = "platform: dgx-station-gb300\nnodes: [a, b]\n"
FOUR = "platform: hgx-b200\nnodes: [a, b, c, d]\n"
CABLE, SLOW_CABLE = "part: 'a:rail1', check: link", "wrong-link-speed@a:rail1"


@pytest.fixture
def run(railcheck):
    def run(fabric, waivers, *faults, only=None, options=()):
        entries = "".join(f"  - {{{waiver}, reason: known, expires: 2999-01-01}}\n" for waiver in waivers)
        Path("fabric.yaml").write_text(fabric + (f"waivers:\n{entries}" if waivers else ""))
        steps = ", ".join(f"{{number: {number}, check: {check}}}" for number, check in enumerate(only or (), 1))
        Path("own.yaml").write_text(f"steps: [{steps}]\n")
        faults = (f"--fault={fault}" for fault in faults)
        return railcheck("run", *(["own.yaml"] if only else []), "--sim", "--json", *faults, *options)

    return run


def found(outcome):
    return [(each["status"], each["cause"], " ".join(each["parts"])) for each in outcome.json["findings"]]


def failed(outcome):
    return {part for each in outcome.json["findings"] if each["status"] == "fail" for part in each["parts"]}


@pytest.mark.parametrize("keys", ["", ", cause: wrong-link-speed, down_to: 200 Gb/s", ", down_to: 50%"])
@pytest.mark.parametrize("end", "ab")
def test_a_waived_link_speed_holds_for_the_cable_and_scales_later_limits(run, keys, end):
    outcome = run(PAIR, [CABLE + keys], f"wrong-link-speed@{end}:rail1")
    assert (outcome.exit_status, found(outcome)) == (0, [("warn", "wrong-link-speed", "a:rail1 b:rail1")])


@pytest.mark.parametrize("fabric", [FOUR, "platform: dgx-spark\nnodes: [a, b]\n"])
def test_so_it_does_on_switches_and_on_a_port_in_halves(run, fabric):
    outcome = run(fabric, ["part: 'a:rail0', check: link"], "wrong-link-speed@a:rail0")
    assert (outcome.exit_status, [each[:2] for each in found(outcome)]) == (0, [("warn", "wrong-link-speed")])


def test_so_it_does_in_a_soak_and_a_drill(run):
    only = ["link", "soak, with: {seconds: 8}", "drill, with: {port: 'a:rail1'}"]
    outcome = run(PAIR, [CABLE], SLOW_CABLE, only=only, options=["--allow-drills"])
    assert (outcome.exit_status, [each[:2] for each in found(outcome)]) == (0, [("warn", "wrong-link-speed")])


def test_a_waived_cable_is_no_regression_from_an_older_baseline(railcheck, run):
    run(PAIR, [])
    assert railcheck("baseline", "save", "latest").exit_status == 0
    assert run(PAIR, [CABLE], SLOW_CABLE, options=["--baseline", 1]).exit_status == 0


@pytest.mark.parametrize(
    ("waiver", "fault", "why"),
    [
        (CABLE, f"{SLOW_CABLE}=100", "as far as 200 Gb/s"),
        (f"{CABLE}, down_to: 300 Gb/s", SLOW_CABLE, "as far as 300 Gb/s"),
        (CABLE, "link-down@a:rail1", "is down"),
        (f"{CABLE}, cause: ib-mtu-low", SLOW_CABLE, "it is for ib-mtu-low"),
        ("part: 'a:rail0', check: write-bw", "slow-path@a:rail0=70%", "no `down_to`"),
        ("part: 'a:rail0', check: counters", "dirty-optic-ber@a:rail0", "`cause: dirty-optic-ber`"),
        ("part: 'a:rail0', check: counters, cause: link-flap, down_to: 0", "link-flap@a:rail0", "as far as 0"),
    ],
)
def test_a_worse_or_another_fault_fails_and_says_why(run, waiver, fault, why):
    outcome = run(PAIR, [waiver], fault, only=["link", "write-bw, needs: 1", "counters"])
    assert outcome.exit_status == 1 and why in " ".join(each["next"] for each in outcome.json["findings"])


@pytest.mark.parametrize(("fault", "status"), [("link-flap@a:rail0", 0), ("dirty-optic-ber@b:rail0", 1)])
def test_a_waiver_for_a_flap_does_not_cover_errors_at_the_other_end(run, fault, status):
    assert run(PAIR, ["part: 'a:rail0', check: counters"], fault, only=["counters"]).exit_status == status


@pytest.mark.parametrize(("loss", "keys", "status"), [(30, "", 0), (99, "", 1), (70, ", down_to: 20 GB/s", 0)])
def test_a_slow_collective_is_covered_down_to_a_figure(run, loss, keys, status):
    waivers = [f"part: {node}, check: nccl{keys}" for node in "ab"]
    only = ["nccl, with: {collectives: [all_reduce]}"]
    assert run(PAIR, waivers, f"nccl-slow@a={loss}%", only=only).exit_status == status


def test_a_waived_slow_port_needs_no_waiver_in_later_steps(run):
    outcome = run(PAIR, ["part: 'a:rail0', check: write-bw"], "slow-path@a:rail0=30%")
    assert (outcome.exit_status, len(found(outcome))) == (0, 1)


@pytest.mark.parametrize(("second", "status"), [((), 0), (("nccl-slow@b=30%",), 1)])
def test_a_waived_nvlink_covers_what_it_costs_and_no_more(run, second, status):
    only = ["nvlink", "nvbandwidth, needs: 1", "nccl, needs: 2, with: {collectives: [all_reduce]}"]
    outcome = run(FOUR, ["part: 'b:gpu1', check: nvlink"], "nvlink-down@b:gpu1", *second, only=only)
    assert outcome.exit_status == status


@pytest.mark.parametrize(
    ("second", "part"),
    [("slow-path@a:rail1=70%", "a:rail1"), ("slow-path@b:rail0=20%", "b:rail0"), ("link-flap@a:rail1", "a:rail1")],
)
def test_a_waived_cable_hides_no_second_fault(run, second, part):
    assert part in failed(run(PAIR, [CABLE], SLOW_CABLE, second))


@pytest.mark.parametrize("partner", "bcd")
def test_a_waived_cable_hides_no_fault_of_its_partners(run, partner):
    outcome = run(FOUR, [CABLE], SLOW_CABLE, f"slow-path@{partner}:rail1=20%", only=["link", "gpudirect-bw"])
    assert failed(outcome) == {f"{partner}:rail1"}


def test_a_waived_cable_hides_no_slow_node_in_a_collective(run):
    only = ["link", "nccl, with: {collectives: [all_reduce], scopes: [all]}"]
    assert failed(run(FOUR, [CABLE], SLOW_CABLE, "nccl-slow@c=35%", only=only)) == {"c"}


def test_a_mended_cable_is_held_to_the_full_limit(run):
    assert run(PAIR, [CABLE], "slow-path@a:rail1=30%", only=["link", "write-bw"]).exit_status == 1


@pytest.mark.parametrize(
    ("keys", "said"),
    [("cause: wrong-speed", "wrong-link-speed"), ("down_to: 200", "no unit"), ("down_to: 3 us", "Gb/s")],
)
def test_a_mistake_in_a_waiver_is_refused(run, keys, said):
    outcome = run(PAIR, [f"{CABLE}, {keys}"])
    assert outcome.exit_status == 2 and said in outcome.json["error"]["message"]


@pytest.mark.parametrize(
    ("part", "second", "blamed"),
    [
        ("a:rail1", None, set()),
        ("a:gpu1", None, set()),
        ("a:rail1", "slow-path@a:rail1=10%", {"a:rail1"}),
        ("a:gpu1", "slow-path@a:rail0=10%", {"a:rail0"}),
    ],
)
def test_a_waived_pcie_link_is_held_to_what_it_can_carry(run, part, second, blamed):
    faults = filter(None, (f"pcie-downtrain@{part}", second))
    outcome = run(FOUR, [f"part: '{part}', check: topology"], *faults, only=["topology", "gpudirect-bw"])
    assert (outcome.exit_status, failed(outcome)) == (int(bool(blamed)), blamed)


@pytest.mark.parametrize(("keys", "status"), [("", 1), (", down_to: 1000", 0)])
def test_a_waiver_covers_many_flaps_only_if_it_gives_their_number(run, keys, status):
    only = ["counters, with: {min_seconds: 600}"]
    assert run(PAIR, [f"part: 'a:rail0', check: counters{keys}"], "link-flap@a:rail0", only=only).exit_status == status


@pytest.mark.parametrize("playbook", ["nightly", "acceptance"])
@pytest.mark.parametrize(
    ("waiver", "fault"),
    [
        ("part: 'g3:gpu1', check: nvlink", "nvlink-down@g3:gpu1"),
        ("part: 'leaf0:uplinks', check: load, down_to: 20%", "oversubscription@leaf0:uplinks=75%"),
    ],
)
def test_a_waiver_covers_the_steps_that_a_playbook_numbers_before_its_check(run, playbook, waiver, fault):
    leaves = "switches: {nodes_per_leaf: 2, rails_per_leaf: 8, uplinks: 16, spines: 2}\n"
    fabric = f"platform: hgx-h100\nlink_layer: infiniband\nnodes: g[1-6]\n{leaves}"
    outcome = run(fabric, [waiver, "part: 'leaf0:uplinks', check: switch"], fault, options=[playbook])
    causes = {fault.partition("@")[0], *["link-down"] * ("uplinks" in fault)}
    assert (outcome.exit_status, {each[:2] for each in found(outcome)}) == (0, {("warn", cause) for cause in causes})


@pytest.mark.parametrize(("waivers", "status"), [([], "fail"), (["part: a, check: topology"], "warn")])
def test_a_narrow_pcie_link_is_one_finding_also_where_it_slows_an_earlier_step(run, waivers, status):
    outcome = run("platform: dgx-spark\nnodes: [a, b]\n", waivers, "pcie-downtrain@a:rail0")
    assert found(outcome) == [(status, "pcie-downtrain", "a:rail0.0 a:rail0.1")]
