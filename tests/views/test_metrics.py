from datetime import UTC, date, datetime
from itertools import permutations
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.record.results import Comparison, Finding, Limit, Result
from orchestrator.record.run import BaselineUse, Record, StepRecord
from orchestrator.spec.fabric import Waiver
from orchestrator.views.metrics import HELP, render
from tests.faults.uplinks import SIX

BANDWIDTH = "bandwidth_bytes_per_second"
FLOOR = Limit(min=360, basis="90%")


def run(*steps, day=1, **fields):
    """Each step is a list of results."""
    usual = {
        "fabric": "pod",
        "playbook": "nightly",
        "simulated": False,
        "started": datetime(2026, 1, day, tzinfo=UTC),
        "finished": datetime(2026, 1, day, 1, tzinfo=UTC),
        "steps": [StepRecord(number=n, title="", check="write-bw", results=s) for n, s in enumerate(steps, 1)],
    }
    return Record(run_id=f"day{day}", platform="generic", railcheck_version="1", **usual | fields)


def path(value, source="a:rail0", target="b:rail0", **fields):
    usual = {"metric": "bandwidth", "status": "pass", "unit": "Gb/s", "limit": FLOOR}
    return Result(subject=f"{source}->{target}", parts=(source, target), value=value, **usual | fields)


class Scrape:
    def __init__(self, *records):
        self.samples = [s for family in text_string_to_metric_families(render(records)) for s in family.samples]
        self.series = {(sample.name, *sorted(sample.labels.items())) for sample in self.samples}
        assert len(self.series) == len(self.samples)

    def by(self, name, *keys, **where):
        """The values of the matching series by some of their labels, which must tell them apart."""
        found = [s for s in self.samples if s.name == f"railcheck_{name}" and where.items() <= s.labels.items()]
        table = {" ".join(sample.labels.get(key, "-") for key in keys): sample.value for sample in found}
        assert len(table) == len(found)
        return table

    def one(self, name, **where):
        return self.by(name, **where)[""]


@pytest.mark.parametrize(
    ("unit", "stem", "suffix", "expected"),
    [
        ("Gb/s", "bandwidth", "bytes_per_second", 1e9),
        ("GB/s", "bandwidth", "bytes_per_second", 8e9),
        ("us", "latency", "seconds", 8e-6),
        ("%", "result", "ratio", 0.08),
        (None, "result", "value", 8),
        ("GT/s", "result", "value", 8),
    ],
)
def test_value_limit_and_baseline_are_in_base_units(unit, stem, suffix, expected):
    baseline = Comparison(against="baseline", expected=16, loss=0.5, tolerance=0.02)
    scrape = Scrape(run([path(8, unit=unit, limit=Limit(min=4, basis=""), comparisons=(baseline,))]))
    assert scrape.one(f"{stem}_{suffix}", node="a") == expected
    assert scrape.one(f"{stem}_limit_{suffix}", node="a", bound="min") == expected / 2
    assert scrape.one(f"{stem}_expected_{suffix}", node="a", against="baseline") == expected * 2


@pytest.mark.parametrize("device", ["rail", "gpu"])
def test_a_part_has_its_worst_path_in_each_direction(device):
    a, b, c = (f"{node}:{device}1" for node in "abc")
    scrape = Scrape(run([path(392, a, b), path(368, a, c), path(384, b, c)]))
    assert scrape.by(BANDWIDTH, "node", device, "direction") == {
        f"a {device}1 send": 46e9,
        f"b {device}1 send": 48e9,
        f"b {device}1 receive": 49e9,
        f"c {device}1 receive": 46e9,
    }


@pytest.mark.parametrize("limit", [None, Limit(max=5, basis="")])
def test_the_worst_latency_is_the_highest(limit):
    paths = [path(value, target=f"n{value}:rail0", unit="us", limit=limit) for value in (2, 4, 3)]
    assert Scrape(run(paths)).one("latency_seconds", node="a") == 4e-6


def test_a_path_outside_its_limit_is_not_hidden_by_a_slower_one_inside_its_own():
    scrape = Scrape(run([path(160, target="c:rail0", limit=Limit(min=80, basis="")), path(320)]))
    assert scrape.one(BANDWIDTH, node="a") == 40e9
    assert scrape.one("bandwidth_limit_bytes_per_second", node="a") == 45e9


def test_a_regression_is_not_hidden_by_a_slower_path():
    def against(expected, loss):
        return (Comparison(against="baseline", expected=expected, loss=loss, tolerance=0.02),)

    paths = [path(380, comparisons=against(400, 0.05)), path(370, target="c:rail0", comparisons=against(370, 0))]
    scrape = Scrape(run(paths))
    assert scrape.one("regression_loss_ratio", node="a") == 0.05
    assert scrape.one("regression_tolerance_ratio", node="a") == 0.02


def test_series_are_the_same_whoever_the_partners_are_and_however_many():
    ports = [f"n{index}:rail0" for index in range(8)]
    rings = [list(zip(ports, ports[shift:] + ports[:shift], strict=True)) for shift in (1, 3)]
    first, second, every_pair = (
        Scrape(run([path(390, *pair) for pair in pairs])).series for pairs in (*rings, permutations(ports, 2))
    )
    assert first == second == every_pair


def test_nodes_and_groups_are_named_without_their_partners():
    parts = ("a:rail0", "b:rail0")
    sums = [Result(subject=s, parts=parts, metric="total", status="pass", value=1, unit="GB/s") for s in ("a", "all")]
    assert Scrape(run(sums)).by(BANDWIDTH, "node", "rail", "group").keys() == {"a - -", "- - all"}


def test_two_steps_with_one_check_keep_their_own_series():
    assert Scrape(run([path(392)], [path(368)])).by(BANDWIDTH, "step", node="a") == {"1": 49e9, "2": 46e9}


@pytest.mark.parametrize("value", [None, float("nan")])
def test_what_was_not_measured_is_absent_though_an_earlier_run_had_it(value):
    scrape = Scrape(run([path(value, status="error")], day=2), run([path(392)], counters={"a:rail0": {"crc": 1}}))
    assert scrape.by(BANDWIDTH) == scrape.by("port_errors_total") == {}
    assert scrape.by("results", "node", "status") == {"a error": 1, "b error": 1}


def test_a_measured_zero_is_kept():
    assert Scrape(run([path(0, status="fail")])).one(BANDWIDTH, node="a") == 0


def test_the_run_as_a_whole():
    findings = [Finding(cause=c, status="fail", parts=(), summary="", next="") for c in ("flap", "regression", "flap")]
    baseline = BaselineUse(version=3, missing=("c:rail0",))
    counters = {"a:rail1.0": {"symbol_error": 7}}
    scrape = Scrape(run([], verdict="fail", duration_s=90, findings=findings, baseline=baseline, counters=counters))
    assert scrape.by("verdict", "verdict") == {"pass": 0, "fail": 1, "incomplete": 0}
    assert scrape.one("last_run_timestamp_seconds") == 1767229200
    assert scrape.one("last_run_duration_seconds") == 90
    assert [status for status, on in scrape.by("step_status", "status").items() if on] == ["blocked"]
    assert scrape.by("findings", "cause") == {"flap": 2, "regression": 1}
    assert scrape.one("baseline_version", forced="false") == 3
    assert scrape.by("baseline_differences", "kind") == {"missing": 1, "new": 0, "config": 0}
    assert scrape.by("port_errors_total", "node", "rail", "counter") == {"a rail1.0 symbol_error": 7}


def test_no_narrowed_simulated_or_unfinished_run_replaces_a_real_one():
    records = [
        run(day=1, narrowed="1"),
        run(day=2, verdict="fail"),
        run(day=3, narrowed="1-2"),
        run(day=4, narrowed="3"),
        run(day=5, simulated=True),
        run(day=6, finished=None),
    ]
    shown = Scrape(*records).by("run_info", "run_id", "simulated", "narrowed", "steps")
    assert shown.keys() == {"day2 false false -", "day4 false true 3", "day5 true false -"}
    assert Scrape(*records[:2]).by("run_info", "run_id").keys() == {"day2"}


def test_a_waiver_holds_to_the_end_of_its_last_day():
    def waiver(part, expires):
        return Waiver(part=part, check="write-bw", reason=f"until {expires.year}", expires=expires)

    renewed = waiver("a:rail0", date(2026, 1, 31))
    waivers = (renewed, waiver("a:rail0", date(2025, 1, 1)), waiver("b", date.max))
    scrape = Scrape(run([path(200, status="warn", waiver=renewed)], waivers=waivers))
    assert scrape.by("waiver_expiry_timestamp_seconds", "part", "reason") == {
        "a:rail0 until 2026": datetime(2026, 2, 1, tzinfo=UTC).timestamp(),
        "b until 9999": 253402300800,
    }
    assert scrape.by("waived_results", "part") == {"a:rail0": 1, "b": 0}


@pytest.mark.parametrize(
    ("text", "shown"),
    [('x"} 1\nrailcheck_verdict{a="\\', 'x"} 1 railcheck_verdict{a="\\'), ("é\x1b[2J\r", "é\\x1b[2J\\r")],
)
def test_text_stays_text(text, shown):
    scrape = Scrape(run(fabric=text, counters={"a:rail0": {text: 1}}))
    assert scrape.one("port_errors_total", fabric=shown, counter=shown) == 1
    assert len(scrape.by("verdict", "verdict")) == 3


def test_a_simulated_fabric_has_every_port_and_gpu(rig):
    server = rig(inventory="name: server\nplatform: dgx-station-gb300\nnodes: [a]\ngpus: {count: 4}\n").run()
    scrape = Scrape(server, rig().run())
    pairs = scrape.by(BANDWIDTH, "gpu", "direction", metric="device_to_device")
    assert pairs.keys() == {f"gpu{index} -" for index in range(4)}
    rails = scrape.by(BANDWIDTH, "node", "rail", "direction", check="gpudirect-bw")
    assert len(rails) == 8
    assert all(45e9 < value < 50e9 for value in rails.values())
    assert {sample.labels["simulated"] for sample in scrape.samples} == {"true"}


def test_the_manual_names_every_metric():
    manual = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text(encoding="utf-8")
    assert [name for name in HELP if f"`{name}`" not in manual] == []


def test_switches_and_uplinks_are_not_labelled_as_nodes(rig):
    record = rig(inventory=SIX).run(["check: link", "check: switch"])
    parts = Scrape(record).by("results", "node", "rail", "switch", "uplink", check="switch", status="pass")
    assert parts.keys() >= {"a rail0 - -", "- - leaf0 uplink1", "- - spine0 -"}
    assert {key.split()[0] for key in parts} == {*"abcdef-"}
