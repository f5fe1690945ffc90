"""A few of the seeded fault trials, on small clusters. tests/benchmarks/trials.py runs them all."""

import pytest

from tests.benchmarks import trials

SMALL = {4: 2, 8: 1}


@pytest.mark.parametrize(
    ("series", "seed"),
    [(name, seed) for name, count in (("single", 8), ("triple", 2), ("healthy", 2)) for seed in range(count)],
)
def test_trial(series, seed):
    outcome = trials.trial(series, seed, SMALL)
    assert not trials.missed(series, outcome), str(outcome)
