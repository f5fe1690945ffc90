from datetime import date

import pytest

from orchestrator.spec.playbook import LimitShape
from orchestrator.spec.problems import BadValue
from orchestrator.spec.units import parse_date, parse_duration_s, parse_limit, parse_speed_gbps

BITS, BYTES, TIME = LimitShape("min", "Gb/s"), LimitShape("min", "GB/s"), LimitShape("max", "us", shares=False)


@pytest.mark.parametrize(
    "text", ["400G", "400g", "400 Gb/s", "400gbps", "400 gb/s", "400 GBPS", "400GbE", "400000 Mb/s", "0.4 Tbit/s"]
)
def test_speeds(text):
    assert parse_speed_gbps(text) == 400


@pytest.mark.parametrize("text", ["400", "400 GB/s", "0G", "-400G", "fast", "4e2G", "400 us", "inf G"])
def test_refused_speeds(text):
    with pytest.raises(BadValue):
        parse_speed_gbps(text)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("90%", BITS, "90%"),
        ("100 %", BYTES, "100%"),
        ("25 GB/s", BITS, "200 Gb/s"),
        ("200gbps", BITS, "200 Gb/s"),
        ("200 GBIT/S", BITS, "200 Gb/s"),
        ("50 Mb/s", BITS, "0.05 Gb/s"),
        ("1000 MiB/s", BITS, "8.38861 Gb/s"),
        ("400 Gb/s", BYTES, "50 GB/s"),
        ("80 GBps", BYTES, "80 GB/s"),
        ("80 gbytes/s", BYTES, "80 GB/s"),
        ("1500ns", TIME, "1.5 us"),
        (".5 MS", TIME, "500 us"),
        ("5\N{NO-BREAK SPACE}\N{MICRO SIGN}s", TIME, "5 us"),
    ],
)
def test_limits(text, shape, expected):
    assert str(parse_limit(text, shape)) == expected


@pytest.mark.parametrize(
    ("text", "shape", "words"),
    [
        ("200", BITS, "no unit"),
        ("200 gb/s", BITS, "bits or bytes"),
        ("200 GB/S", BITS, "bits or bytes"),
        ("200 GBPS", BYTES, "bits or bytes"),
        ("200G", BYTES, "bits or bytes"),
        ("0%", BITS, "zero"),
        ("100.1%", BITS, "more than the whole"),
        ("90%", TIME, "is a share"),
        ("5 us", BITS, "does not convert"),
        ("5 Gb/s", TIME, "does not convert"),
        ("1,500 us", TIME, "a point for decimals"),
        ("1 500 us", TIME, "no separator for thousands"),
    ],
)
def test_refused_limits(text, shape, words):
    with pytest.raises(BadValue, match=words):
        parse_limit(text, shape)


@pytest.mark.parametrize(
    "text",
    [
        "2027-02-21",
        "2027/2/21",
        "20270221",
        "2027-02-21T00:00:00Z",
        "21.02.2027",
        "2/21/2027",
        "21-FEB-2027",
        "February 21st, 2027",
    ],
)
def test_dates(text):
    assert parse_date(text) == date(2027, 2, 21)


@pytest.mark.parametrize(
    ("text", "words"),
    [("01/02/2027", "Write 2027-01-02 or 2027-02-01"), ("2027-02-30", "not a date"), ("21/02/27", "not a date")],
)
def test_refused_dates(text, words):
    with pytest.raises(BadValue, match=words):
        parse_date(text)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30 Min", 1800), ("1.5 hrs", 5400), ("2 days", 172_800)])
def test_a_length_of_time(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["30", "5 ms", "1:30", "2 weeks"])
def test_what_is_no_length_of_time(text):
    with pytest.raises(BadValue):
        parse_duration_s(text)
