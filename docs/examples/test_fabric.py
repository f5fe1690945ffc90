"""Tests of an inventory's limits and playbook, with no hardware. Put this beside fabric.yaml and run pytest."""

from pathlib import Path

INVENTORY = Path(__file__).with_name("fabric.yaml")


def test_a_sound_fabric_is_accepted(simulated_fabric):
    assert simulated_fabric(INVENTORY).run().verdict == "pass"


def test_the_limits_catch_a_slow_rail(simulated_fabric):
    record = simulated_fabric(INVENTORY, "slow-path@station-a:rail0=25%").run("acceptance", steps="8")
    assert record.verdict == "fail"
    assert record.findings[0].cause == "below-limit"
    assert "station-a:rail0" in record.findings[0].parts


def test_apply_sets_up_a_new_node(simulated_fabric):
    fabric = simulated_fabric(INVENTORY, "unconfigured@station-b")
    assert fabric.run(steps="7").verdict == "fail"
    assert fabric.run(steps="7", apply=True).verdict == "pass"
