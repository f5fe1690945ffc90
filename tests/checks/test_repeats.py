import pytest

from orchestrator.diagnosis import limits
from orchestrator.diagnosis.rounds import second_attempt
from orchestrator.probes import replay_key
from orchestrator.record.results import Limit, Problem, Result
from orchestrator.sim.world import World

STATIONS = "platform: dgx-station-gb300\nnodes: [a, b]\n"
STORAGE = STATIONS + "settings: {storage: {directory: /mnt/scratch, jobs: 2, per_job: 14 GB/s}}\n"
LEAVES = "platform: hgx-h100\nnodes: [a, b, c, d]\n"
LEAVES += "switches: {nodes_per_leaf: 2, uplinks: 2, uplink_speed: 400 Gb/s, spines: 1}\n"
RACK = "platform: gb200-nvl72\nnodes: [a, b]\n"


def attempt(value):
    measured = Result(metric="bandwidth", status="pass", value=value, unit="Gb/s", evidence=(int(value),))
    return limits.judge(measured, Limit(min=360, basis="90% of 400 Gb/s"), ["a:rail0"], "It is", "Look.")


@pytest.mark.parametrize(("first", "remedy"), [(359, "little to spare"), (270, "only at times")])
def test_a_pass_at_the_second_attempt_says_how_far_off_the_first_was(first, remedy):
    assert remedy in second_attempt(attempt(first), attempt(391)).problem.next


@pytest.mark.parametrize(("second", "status", "cause"), [(391, "warn", "marginal"), (351, "fail", "below-limit")])
def test_the_second_attempt_decides_and_both_are_kept(second, status, cause):
    result = second_attempt(attempt(350), attempt(second))
    assert (result.status, result.problem.cause, result.value) == (status, cause, second)
    assert (result.attempts, result.evidence) == ((350, second), (350, second))


@pytest.mark.parametrize("status", ["error", "fail"])
def test_one_low_figure_fails_only_if_its_retest_without_a_figure_does(status):
    result = second_attempt(attempt(350), Result(metric="bandwidth", status=status, reason="It hung."))
    assert (result.status, result.value, "It hung." in result.reason) == (status, 350, status == "error")


def test_a_retest_that_a_recording_lacks_is_no_exception():
    lacking = Problem(status="error", cause="not-recorded", parts=("a",), summary="No answer.", next="Record.")
    assert second_attempt(attempt(350), Result.of("bandwidth", lacking)).status == "error"


def test_a_loss_that_was_already_repeated_outlasts_a_retest_that_breaks():
    twice = second_attempt(attempt(350), attempt(351))
    assert second_attempt(twice, Result(metric="bandwidth", status="error")).status == "fail"


def test_a_job_that_started_meanwhile_voids_the_first_attempt():
    busy = Problem(status="blocked", cause="gpu-busy", parts=("a:gpu0",), summary="It is in use.", next="Wait.")
    assert second_attempt(attempt(200), Result.of("bandwidth", busy)).status == "blocked"


@pytest.mark.parametrize("loss", ["16%", "50%"])
def test_only_the_path_that_missed_has_two_attempts(rig, loss):
    results = rig(f"slow-path@station-a:rail0={loss}").run(["check: write-bw"]).steps[0].results
    assert [(result.status, len(result.attempts)) for result in results] == [("fail", 2), *[("pass", 0)] * 3]


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize(
    ("inventory", "step", "tool"),
    [
        pytest.param(inventory, step, tool, id=f"{step.partition(',')[0]}-{inventory.split()[1]}")
        for inventory, step, tool in [
            *((STATIONS, step, "") for step in ("write-bw", "write-lat", "gpudirect-bw", "all-rails", "nvbandwidth")),
            *((LEAVES, step, "") for step in ("write-lat", "gpudirect-bw", "all-rails", "load", "incast")),
            (STATIONS, "nccl, with: {collectives: [all_reduce]}", ""),
            (LEAVES, "nccl, with: {collectives: [all_reduce]}", ""),
            (LEAVES, "nvbandwidth", "nvbandwidth b device_to_device"),
            (RACK, "nvlink", ""),
            (STORAGE, "storage", "fio"),
        ]
    ],
)
def test_one_low_sample_does_not_fail_and_a_lasting_one_does(rig, monkeypatch, inventory, step, tool, lasting):
    """The first thing to be measured gets a quarter of its due: in its first round, or in all."""
    honest_rng, first = World.rng, []

    def rng(world, subject):
        first.extend([(subject, replay_key.current())] * (not first and subject.startswith(tool)))
        rolled = honest_rng(world, subject)
        rolled.low = bool(first) and first[0][0] == subject and (lasting or first[0][1] == replay_key.current())
        return rolled

    monkeypatch.setattr(World, "rng", rng)
    monkeypatch.setattr(World, "jitter", lambda _, rolled: (4 if "lat" in step else 0.25) if rolled.low else 1)
    record = rig(inventory=inventory).run([f"check: {step}"])
    if lasting:
        assert record.verdict == "fail"
    else:
        assert (record.verdict, {finding.cause for finding in record.findings}) == ("pass", {"marginal"})


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
def test_the_sum_of_the_rails_is_measured_again_too(rig, monkeypatch, lasting):
    rounds = {}  # One for each direction, and then the repeats.
    monkeypatch.setattr(
        World, "jitter", lambda *_: 0.9 if lasting or rounds.setdefault(replay_key.current(), len(rounds)) < 1 else 1
    )
    limited = STATIONS + "limits: {all-rails: {rail: {min: 300 Gb/s}, total: {min: 750 Gb/s}}}\n"
    assert rig(inventory=limited).run(["check: all-rails"]).verdict == ("fail" if lasting else "pass")


def test_a_path_that_is_low_only_in_another_path_s_retest_does_not_fail(rig, monkeypatch):
    """A retest of all-rails loads every rail of its nodes, and so measures sound paths again."""
    honest_rng, taken = World.rng, []

    def rng(world, subject):
        taken.append(subject)
        rolled = honest_rng(world, subject)
        rolled.low = taken.count(subject) == {each: n for n, each in enumerate(taken[:2], 1)}.get(subject)
        return rolled

    monkeypatch.setattr(World, "rng", rng)
    monkeypatch.setattr(World, "jitter", lambda _, rolled: 0.5 if rolled.low else 1)
    record = rig(inventory="platform: hgx-h100\nnodes: [a, b]\nswitches: {nodes_per_leaf: 2}\n").run(
        ["check: all-rails"]
    )
    assert (record.verdict, sum(bool(result.attempts) for _, result in record.results())) == ("pass", 2)
