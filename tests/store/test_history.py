import random

import pandas as pd
import pytest

from orchestrator.store.history import decay


def course(seed, nights, loss):
    noise = random.Random(seed)
    return pd.Series([400 * (1 - loss * night / (nights - 1)) * noise.gauss(1, 0.01) for night in range(nights)])


def test_noise_alone_is_not_decay():
    assert [seed for seed in range(200) if decay(course(seed, 30, 0), "Gb/s")] == []


@pytest.mark.parametrize("seed", range(10))
def test_a_slow_loss_is_seen_with_its_size(seed):
    assert decay(course(seed, 30, 0.06), "Gb/s") == pytest.approx(0.06, abs=0.02)


def test_the_direction_of_worse_follows_the_unit():
    rising = course(0, 30, -0.2)
    assert decay(rising, "Gb/s") is None
    assert decay(rising, "us") == pytest.approx(0.2, abs=0.03)


def test_a_few_runs_show_no_trend():
    assert decay(course(0, 6, 0.3), "Gb/s") is None
