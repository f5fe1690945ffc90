import pytest

from devtools.benchmarks.nightly import trial
from orchestrator.store.history import make_baseline
from tests.rig import STATIONS

WRITE = ["check: access", "check: write-bw"]
RAILS = "rails: [{device: mlx5_0, subnet: 10.0.0.0/24}, {device: mlx5_1, subnet: 10.0.1.0/24}]\n"


def cluster(nodes, extra=""):
    return f"nodes: [{', '.join(nodes)}]\n{RAILS}{extra}"


def accepted(rig, playbook=WRITE, *faults, **options):
    return make_baseline([rig(*faults, seed=seed, **options).run(playbook) for seed in range(1, 4)])


def summary(record):
    return record.verdict, [(finding.status, finding.cause, set(finding.parts)) for finding in record.findings]


def test_noise_is_quiet_and_a_small_loss_is_caught():
    tally = trial(0, nights=8, lossy_nights=3)
    assert (tally["false alarms"], tally["caught"]) == (0, 3)


def test_a_loss_above_the_floor_is_measured_afresh_and_then_reported(rig):
    record = rig("slow-path@station-a:rail0=6%").run(WRITE, baseline=accepted(rig))
    assert summary(record) == ("fail", [("fail", "regression", {"station-a:rail0", "station-b:rail0"})])
    slow, *others = sorted(record.steps[1].results, key=lambda result: result.value)
    assert slow.subject == "station-a:rail0->station-b:rail0"
    assert len(slow.attempts) == 5
    assert slow.value == pytest.approx(sum(slow.attempts[1:]) / 4)
    assert slow.value > slow.limit.min
    assert slow.comparisons[0].loss == pytest.approx(0.06, abs=0.005)
    assert [(result.status, result.attempts) for result in others] == [("pass", ())] * 3


def test_a_single_bad_sample_is_recorded_and_not_reported(rig):
    baseline, subject = accepted(rig), rig("slow-path@station-a:rail0=6%")
    healthy = rig().transport

    def mend(event):
        if event.event == "result" and event.step == 2:
            subject.transport.__dict__.update(healthy.__dict__)

    runner = subject.runner(WRITE, listener=mend, baseline=baseline)
    record = subject.wait(runner.run())
    first = record.steps[1].results[0]
    assert summary(record) == ("pass", [])
    assert first.attempts[0] < 0.95 * min(first.attempts[1:])


def test_a_gain_is_no_regression(rig):
    baseline = accepted(rig, WRITE, "slow-path@station-a:rail0=8%")
    assert summary(rig().run(WRITE, baseline=baseline)) == ("pass", [])


def test_more_latency_is_worse_and_less_is_not(rig):
    steps = ["check: write-lat"]
    baseline = accepted(rig, steps)

    def scaled(factor):
        entries = [
            m.model_copy(update={"mean": m.mean * factor, "samples": (m.mean * factor,)}) for m in baseline.measurements
        ]
        return baseline.model_copy(update={"measurements": tuple(entries)})

    assert {finding.cause for finding in rig().run(steps, baseline=scaled(0.8)).findings} == {"regression"}
    assert summary(rig().run(steps, baseline=scaled(1.3))) == ("pass", [])


def test_below_the_floor_stays_below_limit(rig):
    record = rig("slow-path@station-a:rail0=40%").run(WRITE, baseline=accepted(rig))
    assert [finding.cause for finding in record.findings] == ["below-limit"]


def test_partners_may_rotate(rig):
    baseline = accepted(rig, inventory=cluster("abcd"))
    record = rig("slow-path@c:rail1=5%", inventory=cluster("acbd")).run(WRITE, baseline=baseline)
    assert record.baseline.compared >= 8 and record.baseline.uncompared == 0
    assert [(finding.cause, "c:rail1" in finding.parts) for finding in record.findings] == [("regression", True)]


@pytest.mark.parametrize(
    ("playbook", "nodes"),
    [(["check: write-bw, with: {size_bytes: 1048576}"], "abc"), (["check: link"], "abc"), (WRITE, "ab")],
    ids=["other parameters", "no benchmark", "another kind of hop"],
)
def test_nothing_comparable_is_incomplete(rig, playbook, nodes):
    record = rig(inventory=cluster(nodes)).run(playbook, baseline=accepted(rig, inventory=cluster("abc")))
    assert (record.verdict, record.findings[0].cause) == ("incomplete", "not-comparable")


def test_missing_and_new_ports_are_reported(rig):
    record = rig(inventory=cluster("abce")).run(WRITE, baseline=accepted(rig, inventory=cluster("abcd")))
    assert summary(record) == (
        "pass",
        [("warn", "baseline-missing", {"d:rail0", "d:rail1"}), ("warn", "baseline-new", {"e:rail0", "e:rail1"})],
    )


def test_what_a_waiver_kept_out_of_the_baseline_is_no_news_until_the_waiver_goes(rig):
    fault = "slow-path@c:rail0=30%"
    waiver = 'waivers: [{part: "c:rail0", check: write-bw, reason: on order, expires: 2099-01-01}]\n'
    baseline = make_baseline([rig(fault, inventory=cluster("abcd", waiver)).run(WRITE)])
    waived = rig(fault, inventory=cluster("acbd", waiver)).run(WRITE, baseline=baseline)
    assert summary(waived) == ("pass", [("warn", "below-limit", {"c:rail0"})])
    (grown,) = rig(inventory=cluster("abcde", waiver)).run(WRITE, baseline=baseline).findings
    assert (grown.cause, {"e:rail0", "e:rail1"} <= set(grown.parts)) == ("baseline-new", True)
    (mended,) = rig(inventory=cluster("abcd")).run(WRITE, baseline=baseline).findings
    assert (mended.cause, "c:rail0" in mended.parts) == ("baseline-new", True)


def test_a_dead_node_is_one_finding_with_a_baseline_too(rig):
    record = rig("node-unreachable@station-b").run("nightly", baseline=make_baseline([rig().run()]))
    assert summary(record) == ("incomplete", [("error", "node-unreachable", {"station-b"})])


def test_a_collective_that_has_lost_a_node_is_not_a_new_measurement(rig):
    steps = ["check: link", "check: nccl, needs: 1, with: {collectives: [all_reduce], scopes: [all]}"]
    three = STATIONS.replace("station-b", "station-b, station-c")
    record = rig("node-unreachable@station-c", inventory=three).run(
        steps, baseline=make_baseline([rig(inventory=three).run(steps)])
    )
    assert summary(record) == ("incomplete", [("error", "node-unreachable", {"station-c"})])


def test_host_memory_below_its_peers_warns_if_accepted_so_and_fails_if_new(rig):
    fault, nodes = "slow-path@f:rail0=7%", cluster("abcdef", "gpus: 2\n")
    nodes += "limits: {write-bw: {min: 40%}}\n"
    as_accepted = rig(fault, inventory=nodes).run(WRITE, baseline=accepted(rig, WRITE, fault, inventory=nodes))
    assert [(finding.status, finding.cause) for finding in as_accepted.findings] == [("warn", "below-fleet")]
    as_new = rig(fault, inventory=nodes).run(WRITE, baseline=accepted(rig, inventory=nodes.replace(", f]", "]")))
    assert (as_new.findings[0].cause, "f:rail0" in as_new.findings[0].parts) == ("regression", True)


def test_configuration_changes_stand_beside_the_regression_on_the_same_node(rig):
    baseline = accepted(rig, inventory=cluster("abcd"))
    for node in "ac":
        baseline.configuration[node]["kernel"] = "5.15.0-old"
    record = rig("slow-path@a:rail0=6%", inventory=cluster("abcd")).run(WRITE, baseline=baseline)
    assert record.findings[0].config_changes == (f"a kernel: 5.15.0-old -> {record.facts['a']['kernel']}",)
    assert [change.part for change in record.baseline.config_changes] == ["a", "c"]


def test_acceptance_and_nightly_measure_the_same_things(rig):
    record = rig(seed=9).run("nightly", baseline=make_baseline([rig().run()]))
    assert summary(record) == ("pass", [])
    assert (record.baseline.compared, record.baseline.uncompared) == (27, 0)


def test_gpus_that_left_the_inventory_are_missed_and_steps_left_out_are_not(rig):
    baseline = make_baseline([rig().run()])
    record = rig(inventory=STATIONS + "gpus: 0\n").run("nightly", baseline=baseline)
    assert summary(record) == ("pass", [("warn", "baseline-missing", {"station-a:gpu0", "station-b:gpu0"})])
    assert summary(rig().run("nightly", steps="9", baseline=baseline)) == ("pass", [])
