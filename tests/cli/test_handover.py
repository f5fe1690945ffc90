"""The shipped `handover` playbook."""

from pathlib import Path

from orchestrator.checks.catalog import CATALOG
from orchestrator.spec.load import example, load_playbook
from orchestrator.store.runs import Runs
from orchestrator.views import layers


def test_it_has_every_layer_and_all_that_cluster_does():
    handover, cluster = (load_playbook(name, CATALOG).steps for name in ("handover", "cluster"))
    assert {step.layer for step in handover} == {None, *layers.TITLES}
    own = [(step.check, step.settings) for step in handover]
    assert [step.title for step in cluster if (step.check, step.settings) not in own] == []


def test_the_example_passes_once_confirmed_and_covers_every_layer(railcheck):
    args = ("run", "handover", "--sim", "-i", example("sixteen-nodes"), "--allow-drills", "--confirm", 3, "--summary")
    outcome = railcheck(*args)
    assert (outcome.exit_status, outcome.json["findings"]) == (0, [])
    record = Runs(Path("runs")).find("latest").record()
    assert [layer.verdict for layer in layers.layers(record)] == ["pass"] * 8
    assert railcheck("report", "latest").stdout.count('id="layer-') == 8


def test_only_a_liquid_cooled_platform_asks_about_leaks(railcheck):
    def asked(inventory):
        steps = railcheck("plan", "handover", "-i", example(inventory), "--json").json["steps"]
        return [step["number"] for step in steps if step["check"] == "manual" and not step["skipped"]]

    assert (asked("sixteen-nodes"), asked("two-nvl72-racks")) == ([3], [3, 4, 5, 6])
