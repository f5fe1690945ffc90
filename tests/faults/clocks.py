"""Clocks that disagree. A simulated round trip leaves an offset uncertain by 22 ms."""

from tests.faults.small import FIVE, STATIONS

_STEP = ["check: clock"]

TABLES = {
    "clocks": (
        FIVE,
        [
            ("clock-skew@a", "a"),
            ("clock-skew@c=-1.1s", "c"),
            ("clock-skew@c=0.9s", ""),
            ("clock-skew@d=0.99s", "d", "clock-uncertain"),
            ("clock-skew@d=-1.01s", "d", "clock-uncertain"),
            ("tool-hangs@e=date", "e"),
        ],
        _STEP,
    ),
    "clocks-of-a-pair": (STATIONS, [("clock-skew@a=1.5", "a b"), ("clock-skew@b=1.5", "a b")], _STEP),
    "clocks-with-own-limit": (
        f"{FIVE}settings: {{clock: {{max_offset_ms: 100}}}}\n",
        [("clock-skew@b=0.2", "b")],
        _STEP,
    ),
}
WARNINGS = {"clock-skew", "clock-uncertain"}
ALONE = [("clock", "clock-skew@a", "date", f"{STATIONS}settings: {{clock: {{strict: true}}}}\n")]
