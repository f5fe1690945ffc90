import pytest

from orchestrator.checks import limits, repeats
from orchestrator.record.results import Limit, Result


def attempt(value):
    measured = Result(metric="bandwidth", status="pass", value=value, unit="Gb/s", evidence=(int(value),))
    return limits.judge(measured, Limit(min=360, basis="90% of 400 Gb/s"), ["a:rail0"], "It is", "Look.")


@pytest.mark.parametrize(("value", "repeated"), [(360, False), (359.9, True), (325, True), (323, False), (0.2, False)])
def test_only_a_near_miss_is_repeated(value, repeated):
    assert repeats.marginal(attempt(value)) is repeated


@pytest.mark.parametrize(("second", "status", "cause"), [(391, "warn", "marginal"), (351, "fail", "below-limit")])
def test_the_second_attempt_decides_and_both_are_kept(second, status, cause):
    result = repeats.second_attempt(attempt(350), attempt(second))
    assert (result.status, result.problem.cause, result.value) == (status, cause, second)
    assert (result.attempts, result.evidence) == ((350, second), (350, second))


def test_a_repeat_that_measures_nothing_leaves_the_failure():
    assert repeats.second_attempt(attempt(350), Result(metric="bandwidth", status="error")).status == "fail"


@pytest.mark.parametrize(("loss", "attempts"), [("16%", 2), ("50%", 0)])
def test_a_run_repeats_the_marginal_path_alone(rig, loss, attempts):
    results = rig(f"slow-path@station-a:rail0={loss}").run(["check: write-bw"]).steps[0].results
    assert [(result.status, len(result.attempts)) for result in results] == [("fail", attempts), *[("pass", 0)] * 3]
