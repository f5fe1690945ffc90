"""Which of an earlier run's measurements still hold.

Only benchmarks are carried over. The steps that read state take seconds, and are how a fix, or anything else that
has happened to a part since, comes to be seen.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from orchestrator.record.results import Evidence, Result, node_of, within
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.store.runs import Run

# An edit to these cannot change what a part measures. Nodes, subnets and limits are compared piece by piece.
_BESIDE_THE_POINT = {
    "name",
    "platform",
    "playbook",
    "ssh",
    "waivers",
    "nodes",
    "subnets",
    "limits",
    "nccl_env",
    "settings",
    "slurm",
}

Value = TypeVar("Value")


class Earlier:
    def __init__(self, run: Run) -> None:
        self.record = run.record()
        self._fabric = run.fabric()
        self._rounds: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for step, result in self.record.results():
            if result.round:
                self._rounds[_step_key(self.record, step.number), result.round].append(result)
        # Read now: doing it in mid-run could hold up the heartbeats.
        cited = {number for results in self._rounds.values() for result in results for number in result.evidence}
        self._evidence = {entry.id: entry for entry in run.evidence(cited)}

    def still_good(self, fabric: Fabric, now: Record, number: int, round_name: str) -> Sequence[Result]:
        """A round's results if all of them passed and nothing has touched their parts since; otherwise none."""
        results = self._rounds.get((_step_key(now, number), round_name), [])
        # A figure that a quiet retest has replaced is no longer that of its round.
        whole = all(result.status == "pass" and (result.parameters or not result.attempts) for result in results)
        if not whole or self._edited(fabric, now.step(number).check):
            return []
        parts = {name for result in results for part in result.parts for name in within(part)}
        return [] if parts & self._touched(fabric, now) else results

    def forget(self, run_ids: Collection[str]) -> None:
        """Carry nothing that these runs measured. A baseline's own samples cannot show a regression from it."""
        for results in self._rounds.values():
            if any((result.carried_from or self.record.run_id) in run_ids for result in results):
                results.clear()

    def evidence(self, result: Result) -> list[Evidence]:
        return [self._evidence[number] for number in result.evidence if number in self._evidence]

    def _edited(self, fabric: Fabric, check: str) -> bool:
        def design(of: Fabric) -> object:
            limits = {name: (limit.min, limit.max) for name, limit in of.limits.items() if name.split(".")[0] == check}
            return of.model_dump(exclude=_BESIDE_THE_POINT), limits, of.direct, check == "nccl" and of.nccl_env

        return design(fabric) != design(self._fabric)

    def _touched(self, fabric: Fabric, now: Record) -> set[str]:
        """Every part that a fix was called for on, or that is not as it was, with the far end of its cable."""
        before = self.record
        parts = {
            *(part for finding in before.findings if finding.status == "fail" for part in finding.parts if ":" in part),
            *(change.port.name for change in now.changes),
            *_differing(before.facts, now.facts),
            # A cable that was moved, even back to where it was, has counted one more loss of carrier.
            *_differing(before.counters, now.counters),
            *self._redesigned(fabric),
        }
        parts |= {node_of(part) for part in parts if ":gpu" in part}
        # Whoever has worked on a switch may have changed any path through it.
        mended = {node_of(part) for finding in before.findings if finding.status == "fail" for part in finding.parts}
        leaves = (leaf for leaf in fabric.leaves if not mended.isdisjoint((leaf.name, *leaf.spines)))
        parts |= {port.name for leaf in leaves for port in leaf.ports}
        return parts | {end.name for port in fabric.ports if port.name in parts for end in fabric.cable(port)}

    def _redesigned(self, fabric: Fabric) -> Iterable[str]:
        hosts = {node.name: (node.host, node.ssh_port) for node in self._fabric.nodes}
        ports = {(port, self._fabric.subnets[port.lane]) for port in self._fabric.ports}
        yield from (node.name for node in fabric.nodes if hosts.get(node.name) != (node.host, node.ssh_port))
        yield from (port.name for port in fabric.ports if (port, fabric.subnets[port.lane]) not in ports)


def _step_key(record: Record, number: int) -> str:
    """A step is known by what it does and how many like it came before, so that renumbering loses nothing."""
    step = record.step(number)
    twins = [other.number for other in record.steps if (other.check, other.settings) == (step.check, step.settings)]
    return f"{step.check} {sorted(step.settings.items())} {twins.index(number)}"


def _differing(before: dict[str, dict[str, Value]], now: dict[str, dict[str, Value]]) -> Iterable[str]:
    return (
        part
        for part, values in now.items()
        if any(before.get(part, {}).get(name, value) != value for name, value in values.items())
    )
