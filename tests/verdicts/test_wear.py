"""Simulated nights in which a cable fades and a GPU remaps rows."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from orchestrator import sim
from orchestrator.engine import runner
from orchestrator.launch import transports
from orchestrator.sim import switch_ports
from orchestrator.sim.tools.nvidia_smi import GpuHealth

FABRIC = """\
platform: generic
nodes: [a, b]
rails: 1
subnet: 10.9.0.0/24
speed: 400 Gb/s
gpus: {count: 1}
switches: {nodes_per_leaf: 1, uplinks: 1, spines: 1, os: sonic}
"""
NIGHT = """\
unattended: true
steps:
  - {number: 1, check: access}
  - {number: 2, check: link}
  - {number: 3, check: counters}
  - {number: 4, check: gpu-health}
  - {number: 5, check: switch, with: {most_loads: 0}}
"""


@pytest.fixture
def night(railcheck, monkeypatch):
    Path("fabric.yaml").write_text(FABRIC)
    Path("night.yaml").write_text(NIGHT)

    def run(day, *args, loss_db=0.0, rows=0):
        class Calendar(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(day)

        def worn(fabric, how, **_):
            simulator = sim.Simulator(fabric, [sim.parse_fault(fault, fabric) for fault in how.faults])
            simulator._world.hosts["b"].ports[0].transceiver.loss_db = loss_db
            simulator._world.hosts["a"].gpus[0].state(GpuHealth).uncorrected = rows
            return simulator

        monkeypatch.setattr(runner, "datetime", Calendar)
        monkeypatch.setattr(transports, "simulated", worn)
        return railcheck("run", "night.yaml", "--sim", "--json", *args).json

    return run


def test_a_fading_cable_is_named_before_it_fails(night, railcheck):
    records = [night(day, loss_db=0.5 * day) for day in range(8)]
    assert [record["findings"] for record in records[:-1]] == [[]] * 7
    last = records[-1]
    [finding] = last["findings"]
    assert (last["verdict"], last["drain"]) == ("pass", [])
    assert (finding["status"], finding["cause"], finding["parts"]) == ("warn", "cable-degrading", ["b:rail0"])
    assert finding["summary"].endswith("reaches its alarm at -8.9 dBm around 2026-01-22.")

    assert night(7.1, "--steps", "1-3", loss_db=3.5)["findings"] == []
    history = railcheck("history", "b", "--json").json
    assert history["forecasts"] == last["forecasts"]
    light = next(each for each in history["trends"] if (each["metric"], each["parameters"]) == ("light", ""))
    assert [point["value"] for point in light["points"]] == pytest.approx([1.2 - 0.5 * day for day in range(8)])
    assert railcheck("history", "a", "--json").json["forecasts"] == []
    assert finding["summary"] in " ".join(railcheck("history", "b:rail0").stdout.split())

    assert night(8, "--fault", "part-replaced@b:rail0")["findings"] == []
    assert railcheck("history", "b", "--json").json["forecasts"] == []
    assert railcheck("run", "--replay", last["run_id"], "--json").json["findings"] == [finding]


def test_each_cable_is_watched_at_both_ends_and_has_one_finding(night, monkeypatch):
    for day in range(8):
        monkeypatch.setitem(switch_ports.LIGHT_DBM, "clean", 1 - 0.5 * day)
        record = night(day)
    cables = ["a:rail0", "b:rail0", "leaf0:uplink0", "leaf1:uplink0"]
    assert [(each["cause"], *each["parts"]) for each in record["findings"]] == [("cable-degrading", c) for c in cables]
    assert {each["end"] for each in record["forecasts"] if each["part"] == "leaf0:uplink0"} == {"leaf0", "spine0"}
    assert {each["end"] for each in record["forecasts"] if each["part"] == "a:rail0"} == {"", "leaf0"}


def test_a_gpu_that_keeps_remapping_rows(night):
    findings = [night(day, rows=rows)["findings"] for day, rows in enumerate((0, 1, 2))]
    warned = [[(f["status"], *f["parts"]) for f in own if f["cause"] == "gpu-memory-degrading"] for own in findings]
    assert warned == [[], [], [("warn", "a:gpu0")]]
