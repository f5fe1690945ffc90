"""Runs playbooks on a simulated fabric, in this process."""

import asyncio
import dataclasses
import functools
import gzip
from pathlib import Path

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.engine import rails
from orchestrator.engine.plan import make_plan
from orchestrator.engine.runner import Runner
from orchestrator.probes.nodes import Nodes
from orchestrator.record.causes import CAUSES
from orchestrator.record.run import Simulation
from orchestrator.spec.load import load_fabric, load_playbook
from orchestrator.spec.machine import load_machine
from orchestrator.store.runs import Runs

STATIONS = "platform: dgx-station-gb300\nnodes: [station-a, station-b]\n"


class Rig:
    """A simulated fabric that keeps its state from one run to the next."""

    def __init__(self, directory, inventory, faults, machine=None, **simulator):
        self.directory = directory
        (directory / "fabric.yaml").write_text(inventory)
        self.fabric = load_fabric(directory / "fabric.yaml", CATALOG)
        self.runs = Runs(directory / "runs")
        self.simulation = Simulation(faults=faults, seed=simulator.get("seed", 0), machine=machine)
        built = sim.build(self.fabric, machine and load_machine(machine))
        self.transport = sim.Simulator(built, [sim.parse_fault(f, built) for f in faults], **simulator)

    @functools.cached_property
    def found(self):
        """The fabric with its rails' devices, for tests that go around the runner."""
        return self.wait(rails.find(Nodes(self.fabric, self.transport, lambda _: None))).fabric

    def wait(self, work):
        with asyncio.Runner(loop_factory=sim.virtual_loop) as runner:
            return runner.run(work)

    def runner(self, playbook="acceptance", steps=None, listener=None, baseline=None, operator=None, **options):
        """`playbook` is a shipped name, or a list of steps as YAML mappings without their numbers."""
        if not isinstance(playbook, str):
            lines = [f"  - {{number: {number}, {step}}}\n" for number, step in enumerate(playbook, 1)]
            playbook = str(self.directory / "playbook.yaml")
            (self.directory / "playbook.yaml").write_text("steps:\n" + "".join(lines))
        plan = make_plan(self.fabric, load_playbook(playbook, CATALOG), steps, **options)
        plan = dataclasses.replace(plan, operator=operator or plan.operator)
        return Runner(plan, self.transport, self.runs.create(self.fabric), listener, self.simulation, baseline)

    def run(self, *args, **options):
        record = self.wait(self.runner(*args, **options).run())
        assert [finding.summary for finding in record.findings if finding.cause == "internal-error"] == []
        assert {finding.cause for finding in record.findings} <= CAUSES.keys()
        return record


def stored_text(directory="runs"):
    """All that the files in there hold, decompressed."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    assert paths
    contents = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths)
    return "\n".join(content.decode() for content in contents)
