import asyncio

import pytest

PAIR = "platform: generic\nnodes: [a, b]\nrails: [{device: mlx5_0, subnet: 192.168.100.0/24}]\n"


def soak(seconds=1800, more=""):
    return [f"check: soak, with: {{seconds: {seconds}, {more}}}"]


def found(record):
    return [(finding.status, finding.cause, " ".join(finding.parts)) for finding in record.findings]


def at(rigged, *changes):
    """Each change is a time, and what the first port's state becomes then."""
    world = rigged.transport._world
    port = world.hosts["a"].ports[0]

    def change(state):
        vars(port.transceiver if "temperature_c" in state else port).update(state)
        world.traffic.refresh(port)

    for time_s, state in changes:
        world.clock.after(time_s, lambda state=state: change(state))
    return rigged


def test_a_module_over_its_alarm_fails_at_any_speed(rig):
    record = at(rig(inventory=PAIR), (700, {"temperature_c": 85})).run(soak())
    assert found(record) == [("fail", "module-overheat", "a:rail0 b:rail0")]


def test_one_narrow_miss_is_a_warning_and_two_are_a_failure(rig):
    def missing(until_s):
        return at(rig(inventory=PAIR), (310, {"send_share": 0.88}), (until_s, {"send_share": 1})).run(soak())

    assert found(missing(600)) == [("warn", "marginal", "a:rail0 b:rail0")]
    assert found(missing(900)) == [("fail", "below-limit", "a:rail0 b:rail0")]


def test_a_longer_soak_gives_no_more_results_and_cites_no_more(rig):
    def size(seconds):
        record = rig("link-flap@a:rail0", inventory=PAIR).run(soak(seconds, "window_seconds: 300"))
        return [len(result.evidence) for _, result in record.results()]

    short, long = size(600), size(6000)
    assert len(short) == len(long) and max(short) >= max(long) - 10


def test_an_interrupted_soak_keeps_what_it_found_and_passes_nothing(rig):
    rigged = rig("flap-under-load@a:rail0=100s", inventory=PAIR)

    async def interrupted():
        running = asyncio.create_task(rigged.runner(soak()).run())
        await asyncio.sleep(700)
        running.cancel()
        return await running

    record = rigged.wait(interrupted())
    assert [finding.cause for finding in record.findings] == ["link-flap", "interrupted"]
    assert {result.status for _, result in record.results()} == {"fail"}


def test_a_soak_with_nothing_to_load_ends_early_and_passes_nothing(rig):
    record = rig("link-down@a:rail0", inventory=PAIR).run(soak(86400))
    assert record.duration_s < 1000
    assert {result.status for _, result in record.results()} == {"fail", "blocked", "skipped"}


def test_without_mlxlink_it_says_what_was_not_read(rig):
    def run(ber):
        return rig("tool-missing@a=mlxlink", inventory=PAIR).run(soak(24, f"ber: {ber}"))

    unread = {(result.subject, result.metric) for _, result in run("try").results() if result.status == "error"}
    assert unread == {("a:rail0", "ber"), ("a:rail0", "temperature")}
    assert found(run("require")) == [("error", "tool-missing", "a")]


def test_a_fabric_that_is_slow_all_over_is_not_held_to_itself(rig):
    two_rails = PAIR.replace("}]", "}, {device: mlx5_1, subnet: 192.168.101.0/24}]")
    assert rig("slow-path@a", "slow-path@b", inventory=two_rails).run(soak(24)).verdict == "fail"


def test_rails_that_host_memory_cannot_feed_are_held_to_their_first_window(rig):
    many = "platform: hgx-h100\nnodes: [a, b]\ngpus: {gpudirect: []}\nlimits: {write-bw: {min: 90%}}\n"
    record = rig(inventory=many).run(["check: write-bw", *soak(8, "ber: skip")])
    assert record.verdict == "pass" and "first window" in record.steps[1].results[-2].limit.basis


def test_a_port_that_heats_up_alone_on_its_leaf_is_not_taken_for_the_uplinks(rig):
    """Noise draws the full load out until the port has begun to slow down, and only the soak reads its module."""
    inventory = (
        "platform: generic\nnodes: n[1-25]\nrails: [{device: mlx5_0, subnet: 10.0.0.0/16}]\n"
        "switches: {nodes_per_leaf: 8, uplinks: 4, spines: 2, oversubscription: 2}\n"
    )
    steps = ["check: write-bw", "check: load", "check: soak, with: {seconds: 420, window_seconds: 150}"]
    record = rig("thermal-decay@n25:rail0=50%", inventory=inventory, seed=17, noise=0.01).run(steps)
    assert "slow-uplink" in {result.problem.cause for _, result in record.results() if result.problem}
    assert [(finding.cause, finding.parts) for finding in record.findings] == [("thermal-decay", ("n25:rail0",))]


@pytest.mark.parametrize(("uplinks", "loss"), [(2, "8%"), (2, "50%"), (4, "50%")])
def test_oversubscribed_uplinks_hide_no_port_that_slows_down(rig, uplinks, loss):
    """With four uplinks the fabric is built better than its owner asks, and half a port's rate meets the design."""
    inventory = (
        "platform: generic\nnodes: n[1-8]\nrails: [{device: mlx5_0, subnet: 10.0.0.0/16}]\n"
        f"switches: {{nodes_per_leaf: 4, uplinks: {uplinks}, spines: 2, oversubscription: 2}}\n"
    )
    healthy = rig(inventory=inventory).run(soak())
    assert healthy.verdict == "pass"
    rates = [result for _, result in healthy.results() if result.metric == "bandwidth"]
    assert {result.limit.reference for result in rates} == {200, 400}
    assert found(rig(f"thermal-decay@n2:rail0={loss}", inventory=inventory).run(soak())) == [
        ("fail", "thermal-decay", "n2:rail0")
    ]
