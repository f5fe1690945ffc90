"""Lead time and false warnings of the wear forecast, on simulated years.

python -m devtools.benchmarks.wear [--seed N] [--nodes N]

The series are drawn from the model below, whose figures are assumptions, and are printed as coarsely as mlxlink prints
them. Each night they go through `wear.gauges` and `wear.forecasts`, as a nightly run's do.
"""

import argparse
import math
import random
from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from statistics import median, quantiles

from orchestrator.diagnosis import wear
from orchestrator.record.gauges import ROWS_IN_A_BANK, Signal
from orchestrator.record.run import BOOT, GpuTotals, Record

START = datetime(2026, 1, 1, 2, tzinfo=UTC)
DAYS, PORTS = 365, 8
BITS_A_DAY = 400e9 * 86400
# Each kind of wear, on the scale on which it is modelled: decades of BER, dB of loss, and degrees.
LIMITS = {"raw BER": -5, "light": 9.9, "temperature": 80}


class Wear:
    """It takes a figure from where it was to its limit in 10 to 180 days, along a line or a parabola."""

    def __init__(self, dice, kind):
        self.kind, self.days, self.power = kind, 10 * 18 ** dice.random(), dice.choice((1, 2))
        self.begins = dice.uniform(20, DAYS - self.days - 10)

    def share(self, kind, day):
        return (max(day - self.begins, 0) / self.days) ** self.power if kind == self.kind else 0


class Cable:
    def __init__(self, dice, worn):
        self.dice, self.worn, self.downs = dice, worn, 0
        self.coarse = dice.random() < 0.3  # Some firmware gives light in whole dBm.
        self.replace()
        self.errors, self.bits = 0, 1.0

    def replace(self):
        dice = self.dice
        self.serial, self.drift = f"{dice.getrandbits(40):x}", 0
        self.base = {
            "raw BER": dice.uniform(-12, -6.5),
            "light": dice.uniform(-3, 5),
            "temperature": dice.uniform(45, 66),
        }
        self.train()

    def train(self):
        self.downs, self.tuning = self.downs + 1, self.dice.gauss(0, 0.4)

    def live(self, day, warmth, restarted):
        """One day. Gives the figure of its wear without the noise of a reading."""
        dice = self.dice
        if not self.worn and dice.random() < 0.5 / DAYS:
            self.replace()
        if dice.random() < 2 / DAYS:  # Reseated, or its fibre was moved.
            self.base["light"] = min(self.base["light"] + dice.gauss(0, 0.7), 6)
            self.train()
        if dice.random() < 1 / DAYS:  # The airflow changed.
            self.base["temperature"] = min(self.base["temperature"] + dice.gauss(0, 3), 66)
        if restarted:
            self.train()
        if restarted or dice.random() < 2 / DAYS:
            self.errors, self.bits = 0, 1.0
        self.drift = 0.9 * self.drift + dice.gauss(0, 0.08)
        self.now = {
            kind: base + (LIMITS[kind] - base) * (self.worn.share(kind, day) if self.worn else 0)
            for kind, base in self.base.items()
        }
        self.now["raw BER"] += self.tuning + self.drift + 0.02 * warmth
        self.now["light"] += 0.03 * warmth
        self.now["temperature"] += warmth
        burst = 2 if dice.random() < 0.01 else 0
        self.errors += round(BITS_A_DAY * 10 ** min(dice.gauss(self.now["raw BER"], 0.15) + burst, -3))
        self.bits += BITS_A_DAY

    def read(self):
        return Signal(
            serial=self.serial,
            temperature_c=int(self.dice.gauss(self.now["temperature"], 0.7)),
            temperature_alarm_c=LIMITS["temperature"],
            light_dbm=round(-self.dice.gauss(self.now["light"], 0.1), 0 if self.coarse else 3),
            light_alarm_dbm=-LIMITS["light"],
            raw_ber=float(f"{self.errors / self.bits:.0e}"),
            bit_errors=self.errors,
            bits=self.bits,
            link_downs=self.downs,
        )


class Gpu:
    """A sound one has a row remapped every ten years, and a corrected one every two. A worn one heads for eight."""

    def __init__(self, dice, worn):
        self.dice, self.worn, self.rows = dice, worn, Counter(rows_remapped_uncorrected=0, rows_remapped_corrected=0)

    def live(self, day):
        worn = self.worn and day > self.worn.begins
        self.rows["rows_remapped_uncorrected"] += self.dice.random() < (8 / self.worn.days if worn else 0.1 / DAYS)
        self.rows["rows_remapped_corrected"] += self.dice.random() < 0.5 / DAYS


def year(dice, worn_ones):
    """Of one node. Gives its worn parts, the days on which each part was warned of, and when each reached its limit."""
    kinds = dict(zip(dice.sample(range(PORTS), len(LIMITS)), LIMITS, strict=True)) if worn_ones else {}
    cables = {f"n:rail{n}": Cable(dice, Wear(dice, kinds[n]) if n in kinds else None) for n in range(PORTS)}
    gpus = {f"n:gpu{n}": Gpu(dice, Wear(dice, "rows") if worn_ones and not n else None) for n in range(PORTS)}
    nights, standing, warned, reached = deque(maxlen=wear.READINGS), [], {}, {}
    boot, away, room, season = 0, 0, 0.0, dice.uniform(0, 2 * math.pi)
    for day in range(DAYS):
        room = 0.8 * room + dice.gauss(0, 0.6)
        warmth = 3 * math.sin(season + 2 * math.pi * day / DAYS) + room + (4 if dice.random() < 0.3 else 0)
        restarted = dice.random() < 1 / 30
        boot += restarted
        for part, cable in cables.items():
            cable.live(day, warmth, restarted)
            if cable.worn and cable.now[cable.worn.kind] >= LIMITS[cable.worn.kind] and day > cable.worn.begins:
                reached.setdefault(part, day)
        for part, gpu in gpus.items():
            gpu.live(day)
            if gpu.rows["rows_remapped_uncorrected"] >= ROWS_IN_A_BANK:
                reached.setdefault(part, day)
        away = away - 1 if away else dice.randint(3, 10) if dice.random() < 3 / DAYS else 0
        if away or dice.random() < 0.1:
            continue
        record = Record.model_construct(
            facts={"n": {BOOT: str(boot)}},
            signals={part: (cable.read(),) for part, cable in cables.items()},
            gpus={part: GpuTotals(uuid=part, boot="", kernel_log_s=0, counters=gpu.rows) for part, gpu in gpus.items()},
        )
        # A part that has reached its limit has nothing more to show.
        gauges = [gauge for gauge in wear.gauges(record) if not worn_ones or _watched(gauge, cables | gpus, reached)]
        nights.append((START + timedelta(day, hours=dice.uniform(0, 4)), gauges))
        standing = wear.forecasts(nights, {each.series for each in standing})
        for each in standing:
            warned.setdefault(each.part, {}).setdefault(day, each)
        warned.setdefault("", {})[day] = None
    return {part: each.worn for part, each in (cables | gpus).items() if each.worn}, warned, reached


def _watched(gauge, parts, reached):
    worn = parts[gauge.part].worn
    return worn and gauge.part not in reached and gauge.metric.endswith(worn.kind)


def episodes(days, nights):
    """How often a warning appeared."""
    return sum(now in days and last not in days for last, now in zip((None, *nights), nights, strict=False))


def false_warnings(seed, nodes):
    counts = Counter()
    for node in range(nodes):
        _, warned, _ = year(random.Random(f"sound {seed} {node}"), False)
        nights = list(warned.pop(""))
        for days in warned.values():
            counts[next(iter(days.values())).metric] += episodes(days, nights)
    print(f"False warnings in {nodes * PORTS} sound cable-years and as many GPU-years: {dict(counts)}", flush=True)


def lead_times(seed, nodes):
    cases = {}
    for node in range(nodes):
        worn, warned, reached = year(random.Random(f"worn {seed} {node}"), True)
        for part in worn.keys() & reached.keys():
            days = {day: each for day, each in warned.get(part, {}).items() if worn[part].begins < day < reached[part]}
            first = min(days, default=None)
            due = first and days[first].due
            miss = due and (due - START.date()).days - reached[part]
            case = worn[part].days, first and reached[part] - first, miss, episodes(days, list(warned[""]))
            cases.setdefault(worn[part].kind, []).append(case)
    print("| Wear | Warned, if it takes 10-30 days | If 30-180 | Days ahead: median (tenth) | First date off by |")
    for kind, own in sorted(cases.items()):
        fast, slow = ([lead for days, lead, *_ in own if (days < 30) == quick] for quick in (True, False))
        caught = (f"{sum(map(bool, some))} of {len(some)}" for some in (fast, slow))
        leads, misses = [lead for _, lead, *_ in own if lead], [abs(miss) for *_, miss, _ in own if miss is not None]
        ahead = f"{median(leads):.0f} ({quantiles(leads, n=10)[0]:.0f})"
        print(f"| {kind} | {' | '.join(caught)} | {ahead} | {median(misses):.0f} days |")
    appeared = [count for own in cases.values() for *_, count in own if count]
    print(f"Warnings that went and came back: {sum(count > 1 for count in appeared)} of {len(appeared)}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=3, help="the forecast was tuned on 1 and 2")
    parser.add_argument("--nodes", type=int, default=128, help="sound ones, and twice as many with worn parts")
    asked = parser.parse_args(argv)
    false_warnings(asked.seed, asked.nodes)
    lead_times(asked.seed, 2 * asked.nodes)


if __name__ == "__main__":
    main()
