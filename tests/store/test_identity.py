"""Serials in the record, and parts that have been swapped since a baseline or the last run."""

import os
from dataclasses import astuple
from pathlib import Path

import pytest

from orchestrator.record import identity
from orchestrator.record.run import Record
from orchestrator.store.comparison import config_changes
from orchestrator.store.history import make_baseline
from parsers import nvidia_smi, pcie
from tests.faults.small import STATIONS

CORPUS = os.environ.get("RAILCHECK_CORPUS")
H100 = "platform: hgx-h100\nlink_layer: infiniband\nnodes: [a, b]\n"
READ = ["check: access", "check: preflight", "check: link", "check: counters", "check: gpu-health"]
MEASURED = [*READ, "check: write-lat"]


def serials(record, part):
    return {name: value for name, value in record.facts[part].items() if name.endswith("serial")}


@pytest.mark.parametrize("inventory", [STATIONS, H100], ids=["ethernet", "infiniband"])
def test_every_piece_has_its_serial_and_part_number_even_behind_a_link_that_is_too_slow(rig, inventory):
    facts = rig("wrong-link-speed@a:rail1", inventory=inventory).run(steps="1-3,15,20").facts
    assert identity.UNKNOWN not in {value for own in facts.values() for value in own.values()}
    assert facts["a"].keys() >= {"chassis serial", "chassis model", "mainboard serial"}
    assert facts["a:gpu0"].keys() >= {"gpu serial", "gpu uuid", "board part", "gpu part", "board id", "module id"}
    for port in ("a:rail0", "a:rail1"):
        assert facts[port].keys() >= {"nic serial", "nic part", "nic guid", "cable serial", "cable part"}


@pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")
@pytest.mark.parametrize(
    ("file", "label"),
    [
        ("machines/nvidia-smi-query/gb200.xml", ("1650000000001", "900-2G548-A801-000", "2941-892-A1", "0x2900", "2")),
        (
            "gpu-health/nvidia-smi-xml/a100-sxm4-v12.xml",
            ("0000000000009", "692-2G506-0212-002", "20B2-895-A1", "0x100", "4"),
        ),
    ],
)
def test_a_real_gpus_label(file, label):
    assert astuple(nvidia_smi.parse_gpus(Path(CORPUS, file).read_text()).gpus[0].label) == label


@pytest.mark.skipif(not CORPUS, reason="RAILCHECK_CORPUS is not set")
def test_a_real_nics_product_data():
    lines = Path(CORPUS, "lspci/h100-cx7-behind-pex-switch.txt").read_text().splitlines()
    grepped = "".join(f"0000:1a:00.0:{line}\n" for line in lines if "N] " in line)
    assert pcie.parse_grepped_vpd(grepped) == {"0000:1a:00.0": {"PN": "MCX75310AAS-NEAT", "SN": "MT2340J88735"}}
    assert pcie.parse_grepped_vpd(grepped[: grepped.index("J88735")]) == {"0000:1a:00.0": {"PN": "MCX75310AAS-NEAT"}}


def test_a_virtual_function_has_its_cards_serial(rig):
    inventory = "platform: gb300-nvl72\nnodes: [a, b]\n"
    record = rig(inventory=inventory, machine="gb300-roce").run(READ)
    assert record.facts["a:rail0"]["nic serial"].startswith("MT")
    assert serials(record, "a:gpu0") == serials(record, "a:gpu1") != serials(record, "a:gpu2")


@pytest.mark.parametrize(
    ("fault", "unread"),
    [
        ("no-sudo@a", {"chassis serial", "nic serial", "cable serial"}),
        ("tool-missing@a=lspci", {"nic serial"}),
        ("tool-hangs@a=lspci", {"nic serial"}),
    ],
)
def test_a_serial_that_cannot_be_read_is_unknown_and_no_change(rig, fault, unread):
    inventory = H100 + "decline: [ber, kernel-log]\n"
    baseline = make_baseline([rig(inventory=inventory).run(MEASURED)])
    record = rig(fault, inventory=inventory).run(MEASURED, baseline=baseline)
    assert (record.verdict, record.findings, record.baseline.config_changes) == ("pass", [], ())
    assert {name for own in record.facts.values() for name, value in own.items() if value == "unknown"} == unread


@pytest.mark.parametrize(
    "text",
    [
        "To be filled by O.E.M.",
        "Default string",
        "0123456789",
        "System Serial Number",
        "N/A",
        " ",
        "0000:0000:0000:0000",
    ],
)
def test_a_placeholder_is_no_serial(text):
    assert identity.CHASSIS.read({"chassis serial": text}) == {"chassis serial": "unknown"}


@pytest.mark.parametrize(
    ("faults", "part", "fact", "words"),
    [
        (["part-replaced@a:gpu0"], "a:gpu0", "gpu serial", "a:gpu0"),
        (["part-replaced@a"], "a", "chassis serial", "a"),
        (["part-replaced@b:rail1"], "a:rail1", "cable serial", "the cable of a:rail1, b:rail1"),
        (
            ["part-replaced@a:rail0=nic", "firmware-skew@a:rail0"],
            "a:rail0",
            "nic serial",
            "the NIC of a:rail0, a:rail1",
        ),
    ],
)
def test_a_swap_is_one_change(rig, faults, part, fact, words):
    first = rig(inventory=STATIONS).run(MEASURED)
    record = rig(*faults, inventory=STATIONS).run(MEASURED, baseline=make_baseline([first]))
    old, new = (each.facts[part][fact] for each in (first, record))
    assert list(map(str, record.baseline.config_changes)) == [f"{words} was replaced ({old} -> {new})"]
    assert record.verdict == "pass"


def test_the_uuid_that_topology_notes_is_no_second_change(rig):
    steps = [*MEASURED, "check: topology"]
    first = rig(inventory=STATIONS).run(steps)
    record = rig("part-replaced@a:gpu0", inventory=STATIONS).run(steps, baseline=make_baseline([first]))
    assert first.facts["a:gpu0"]["uuid"] != record.facts["a:gpu0"]["uuid"]
    assert [change.name for change in record.baseline.config_changes] == ["GPU replaced"]


def test_a_finding_and_a_diff_say_where_a_gpu_came_from(rig, railcheck):
    first = rig(inventory=H100).run(MEASURED)
    faults = "part-replaced@a:gpu3=b:gpu5", "ecc-uncorrected@a:gpu3"
    record = rig(*faults, inventory=H100).run(MEASURED, baseline=make_baseline([first]))
    old, new = (first.facts[part]["gpu serial"] for part in ("a:gpu3", "b:gpu5"))
    said = f"a:gpu3 was replaced ({old} -> {new}, moved from b:gpu5)"
    assert [finding.config_changes for finding in record.findings] == [(said,)]
    assert said in railcheck("baseline", "diff", first.run_id, record.run_id).stdout


def test_a_gpu_without_a_serial_goes_by_its_uuid():
    before, now = ({"a:gpu0": {"gpu serial": "unknown", "gpu uuid": uuid}} for uuid in ("GPU-1", "GPU-2"))
    assert list(map(str, identity.replacements(before, now))) == ["a:gpu0 was replaced (GPU-1 -> GPU-2)"]


def test_a_baseline_of_several_runs_keeps_nothing_of_a_piece_that_is_gone():
    before = {"nic serial": "MT1", "nic guid": "1", "cable serial": "C1"}
    now = {"nic serial": "unknown", "nic guid": "2", "cable serial": "unknown"}
    assert identity.updated(before, now) == now | {"cable serial": "C1"}


def test_an_uplinks_cable_is_in_the_baseline(rig):
    inventory = "platform: hgx-h100\nnodes: n[1-4]\nswitches: {nodes_per_leaf: 2, uplinks: 2, spines: 1, os: eos}\n"
    record = rig(inventory=inventory).run([*READ[:3], "check: write-lat", "check: switch, with: {most_loads: 0}"])
    cable = record.cables[0]
    record.cables[0] = cable.having(ends=tuple(end.having(serial="NEW") for end in cable.ends))
    baseline = make_baseline([Record(**dict(record) | {"cables": [cable]})])
    (change,) = config_changes(baseline, identity.facts_of(record), {})
    assert str(change) == f"the cable of {cable.part} was replaced ({cable.ends[0].serial} -> NEW)"


@pytest.mark.parametrize("inventory", [STATIONS, H100], ids=["ethernet", "infiniband"])
@pytest.mark.parametrize("piece", ["cable", "nic"])
def test_a_new_parts_counters_are_not_compared_with_the_old_ones(rig, inventory, piece):
    rig(inventory=inventory).run(READ)
    record = rig(f"part-replaced@a:rail0={piece}", inventory=inventory).run(READ)
    since = {r.subject: r for _, r in record.results() if r.metric == "flaps since last run"}
    assert (since["a:rail0"].status, since["b:rail1"].status) == ("skipped", "pass")
    assert f"its {piece} was replaced" in since["a:rail0"].reason.lower()
