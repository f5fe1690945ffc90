"""The forecast, on series whose truth is known."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.diagnosis import wear
from orchestrator.record.gauges import Gauge, Signal
from orchestrator.record.run import Record

START = datetime(2026, 1, 1, 2, tzinfo=UTC)
BITS_A_DAY = 400e9 * 86400


def dated(gauges, days=None):
    return [(START + timedelta(day), gauge) for day, gauge in zip(days or range(999), gauges, strict=False)]


def day_of(found):
    return (found.due - START.date()).days


def light(values, **more):
    return [Gauge("a:rail0", "", "light", value, -10, **more) for value in values]


def fading(nights, **more):
    """It reaches the alarm on day 40."""
    return light((2 - 0.3 * night for night in nights), **more)


def ber(rates, *, quiet_days=300):
    errors, bits = 1e-10 * quiet_days * BITS_A_DAY, quiet_days * BITS_A_DAY
    for rate in rates:
        errors, bits = errors + rate * BITS_A_DAY, bits + BITS_A_DAY
        yield Gauge("a:rail0", "", "raw BER", float(f"{errors / bits:.0e}"), 1e-5, bit_errors=round(errors), bits=bits)


def test_fading_light_is_dated_however_the_nights_are_spaced():
    for days in (range(20), [0, 1, 2, 9, 10, 11, 12, 13, 20, 21, 22, 23]):
        assert day_of(wear.forecast(dated(fading(days), days))) == pytest.approx(40, abs=2)


def test_the_sentence_has_the_evidence_and_the_date():
    assert str(wear.forecast(dated(light(2 - 0.6 * night for night in range(8))))) == (
        "a:rail0 receives ever less light: 1.7 dBm on 2026-01-01, 0.5 dBm on 2026-01-03, -0.7 dBm on 2026-01-05, "
        "-1.9 dBm on 2026-01-07. At this rate it reaches its alarm at -10 dBm around 2026-01-22."
    )


@pytest.mark.parametrize("shape", ["flat", "step", "two steps", "spike", "slow"])
def test_noise_steps_spikes_and_a_distant_limit_give_no_warning(shape):
    dice = random.Random(shape)
    losses = {
        "flat": lambda night: 0,
        "step": lambda night: 4 * (night > 20),
        "two steps": lambda night: 2 * (night > 15) + 2 * (night > 28),
        "spike": lambda night: 9 * (night in (20, 21)),
        "slow": lambda night: 0.02 * night,
    }
    readings = dated(light(dice.gauss(-3, 0.1) - losses[shape](night) for night in range(45)))
    assert [count for count in range(1, 46) if wear.forecast(readings[:count])] == []


def test_a_rise_that_the_printed_average_hides_is_seen():
    course = list(ber(10 ** (-10 + night / 10) for night in range(20)))
    assert course[-1].value == 2e-10
    assert day_of(wear.forecast(dated(course))) == pytest.approx(50, abs=2)


def test_a_sudden_high_rate_needs_no_trend():
    course = list(ber([1e-10] * 5 + [5e-5] * 3))
    assert course[-1].value < 1e-6
    assert wear.forecast(dated(course[:-1])) is None
    assert str(wear.forecast(dated(course))).endswith("5e-5 on 2026-01-08. That is past the limit of 1e-5.")


def test_a_cleared_counter_is_counted_from_zero():
    course = [*ber([1e-9] * 2), *ber([3e-9] * 2, quiet_days=0)]
    assert wear.own_values(course)[1:] == pytest.approx([1e-9, 3e-9, 3e-9])


@pytest.mark.parametrize(
    ("tonight", "stays"),
    [
        (light([-4], piece="new"), False),
        (light([-4]), True),  # Its serial could not be read.
        (light([-4], piece="old", training="restarted"), True),
        (light([2], piece="old", training="cleaned"), False),
        (light([-7], piece="old", training="flapped"), True),
        (light([2, 2], piece="old"), False),
    ],
)
def test_a_repair_ends_a_warning_and_a_restart_does_not(tonight, stays):
    assert bool(wear.forecast(dated([*fading(range(20), piece="old"), *tonight]), standing=True)) == stays


def warmed(own_c, room_c):
    for night in range(30):
        heat = {rail: 50 + room_c * night + (0 if rail else own_c * night) for rail in range(4)}
        signals = {f"a:rail{n}": (Signal(temperature_c=c, temperature_alarm_c=80),) for n, c in heat.items()}
        yield START + timedelta(night), wear.gauges(Record.model_construct(signals=signals))


def test_temperature_is_compared_with_like_transceivers():
    assert wear.forecasts(warmed(0, 0.6)) == []
    assert [(each.part, day_of(each)) for each in wear.forecasts(warmed(0.6, 0))] == [("a:rail0", 51)]


@pytest.mark.parametrize(
    ("metric", "counts", "outlook"),
    [
        ("uncorrected rows", [5] * 9, None),
        ("uncorrected rows", [0, 0, 3, 3, 3], None),
        ("uncorrected rows", [0, 0, 1, 1, 1, 2], "once one bank has 8 rows, which could be so around 2026-01-18."),
        ("uncorrected rows", [7, 8, 9], "which could be so now."),
        ("corrected rows", [0, 1, 2, 2], None),
        ("corrected rows", [0, 1, 2, 3], "NVIDIA sets no limit on these."),
    ],
)
def test_rows_have_to_keep_coming(metric, counts, outlook):
    limit = 8 if metric == "uncorrected rows" else None
    found = wear.forecast(dated(Gauge("a:gpu0", "", metric, count, limit) for count in counts))
    assert str(found).endswith(outlook) if outlook else found is None


def test_a_part_that_was_not_read_keeps_its_warning_and_one_that_is_now_copper_does_not():
    nights = [(time, [gauge]) for time, gauge in dated(fading(range(20)))]
    assert wear.forecasts([*nights, (START + timedelta(20), [])])
    assert not wear.forecasts([*nights, (START + timedelta(20), list(ber([1e-10])))])
