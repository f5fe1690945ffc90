"""A few of the seeded fault trials, on small clusters. tests/benchmarks/trials.py runs them all."""

import pytest

from tests.benchmarks import trials

SMALL = {4: 2, 8: 1}


@pytest.mark.parametrize(("series", "seed"), [*(("single", seed) for seed in range(6)), ("triple", 0), ("triple", 1)])
def test_a_planted_fault_is_named_first(series, seed):
    outcome = trials.trial(series, seed, SMALL)
    assert outcome.verdict != "pass" and outcome.first_right, str(outcome)


def test_a_noisy_cluster_passes():
    outcome = trials.trial("healthy", 0, SMALL)
    assert outcome.verdict == "pass", str(outcome)
