"""Which of an earlier run's measurements still hold.

Only rounds of pairs are carried over, and only once a short round of the same pairs has confirmed them: a switch, a
GPU or a cable can get slower without a trace in anything that a node reports. All else runs again.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property

from orchestrator.checks.base import Check
from orchestrator.engine.replay import Recording
from orchestrator.probes import replay_key
from orchestrator.probes.nodes import Nodes
from orchestrator.record.identity import UNKNOWN
from orchestrator.record.results import Evidence, Result, amount, loss, node_of, within
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.store.runs import Run
from orchestrator.topology.parts import Part

# An edit to these cannot change what a part measures. Nodes, subnets and limits are compared piece by piece.
_IRRELEVANT_KEYS = {
    "name",
    "platform",
    "playbook",
    "omitted",
    "selected",
    "ssh",
    "waivers",
    "declined",
    "nodes",
    "subnets",
    "limits",
    "nccl_env",
    "settings",
    "slurm",
}
_CONFIRMATION = "confirmation"
# Well under the 5% that fails a part among its peers, so that noise cannot hide such a loss.
_CONFIRMED_WITHIN = 0.02
_ShortRound = Callable[[], Awaitable[Sequence[Result]]]


class ResumedRun:
    """The run that is being resumed, as it was stored."""

    def __init__(self, run: Run) -> None:
        self.record = run.record()
        self.fabric = run.fabric()
        self.rounds: dict[tuple[str, str], list[Result]] = defaultdict(list)
        """By step and round."""
        for step in self.record.steps:
            key = _step_key(self.record, step.number)
            for result in step.results:
                if result.round:
                    self.rounds[key, result.round].append(result)
        # Read now: doing it in mid-run could hold up the heartbeats.
        cited = {number for results in self.rounds.values() for result in results for number in result.evidence}
        self._evidence = {entry.id: entry for entry in run.evidence(cited)}
        # What has lost its evidence is measured again.
        for results in self.rounds.values():
            if any(number not in self._evidence for result in results for number in result.evidence):
                results.clear()

    def evidence(self, result: Result) -> list[Evidence]:
        """Without that of a short round: each run takes its own."""
        entries = (self._evidence[number] for number in result.evidence)
        return [entry for entry in entries if not entry.scene.endswith(_CONFIRMATION)]


class ResumeCache:
    """Decides what one run takes from an earlier one. `now` is its record, which grows as it goes."""

    def __init__(self, earlier: ResumedRun, fabric: Fabric, now: Record) -> None:
        self.earlier = earlier
        self._fabric, self._now = fabric, now
        self._ports = {port.name: port for port in fabric.ports}
        self._edited: dict[int, bool] = {}
        """By step."""
        self._contradicted: set[int] = set()
        """The steps in which a short round has disagreed. More of them would only add to the time."""

    async def results(
        self, nodes: Nodes, check: Check, number: int, round_name: str, confirm: _ShortRound
    ) -> list[Result]:
        """A round's earlier results, with their evidence, if `confirm`, a short round, shows that they hold."""
        earlier, confirmed = self.earlier, await self._confirmed(check, number, round_name, confirm)
        cited = {entry.id: entry for result, _ in confirmed for entry in earlier.evidence(result)}
        adopted = {old: nodes.adopt(entry) for old, entry in sorted(cited.items())}
        return [
            result.having(
                carried_from=result.carried_from or earlier.record.run_id,
                reason=f"confirmed by a short round, at {amount(now.value or 0, now.unit)}",
                evidence=(*(adopted[old] for old in result.evidence if old in adopted), *now.evidence),
                comparisons=(),
            )
            for result, now in confirmed
        ]

    async def _confirmed(
        self, check: Check, number: int, round_name: str, confirm: _ShortRound
    ) -> list[tuple[Result, Result]]:
        """Each result of a round that may be carried over, with the fresh one that confirms it."""
        results = () if number in self._contradicted else self._still_good(check, number, round_name)
        name = f"{replay_key.current()}/{round_name}/{_CONFIRMATION}"
        if not self._confirms(results, name):
            return []
        with replay_key.scope(name):
            fresh = {result.subject: result for result in await confirm()}
        if fresh.keys() == {old.subject for old in results} and all(
            _agrees(old, fresh[old.subject]) for old in results
        ):
            return [(old, fresh[old.subject]) for old in results]
        self._contradicted.update([number] if results else [])
        return []

    def _confirms(self, results: Sequence[Result], key: str) -> bool:
        return bool(results)

    def _still_good(self, check: Check, number: int, round_name: str) -> Sequence[Result]:
        """A round's results if all of them passed and nothing has touched their parts since; otherwise none."""
        results = self.earlier.rounds.get((_step_key(self._now, number), round_name), [])
        # A figure that a quiet retest has replaced is no longer that of its round.
        whole = all(result.status == "pass" and (result.parameters or not result.attempts) for result in results)
        # The waiver that lowered a limit may have gone since, or its fault.
        whole = whole and not any(result.limit and result.limit.waived_share < 1 for result in results)
        if number not in self._edited:
            self._edited[number] = self._design(self._fabric, check) != self._design(self.earlier.fabric, check)
        if not whole or self._edited[number]:
            return []
        parts = {name for result in results for part in result.parts for name in within(part)}
        parts |= {
            end.name for part in parts if part in self._ports for end in self._fabric.topology.cable(self._ports[part])
        }
        parts |= {Part.gpu(node, n) for node in set(map(node_of, parts)) for n in range(self._fabric.gpus.count)}
        return results if parts.isdisjoint(self._redesigned) and self._undisturbed(results, parts) else []

    def _undisturbed(self, results: Sequence[Result], parts: set[str]) -> bool:
        """`parts` are the results' own, with the far ends of their cables and the GPUs of their nodes."""
        before, now = self.earlier.record, self._now
        return (
            parts.isdisjoint(self._mended)
            and parts.isdisjoint(change.port.name for change in now.changes)
            and _same(before.facts, now.facts, parts)
            # A cable that was moved, even back to where it was, has counted one more loss of carrier.
            and _same(before.counters, now.counters, parts)
        )

    def _design(self, of: Fabric, check: Check) -> object:
        """All in the inventory that bears on this check, whichever the parts."""
        # A check with no limit of its own may borrow another's, which only the check knows.
        derived = check.limits(self._fabric.having(limits=of.limits))
        written = {name: limit for name, limit in of.limits.items() if name.partition(".")[0] == check.name}
        bounds = [{name: (each.min, each.max) for name, each in limits.items()} for limits in (derived, written)]
        return of.model_dump(exclude=_IRRELEVANT_KEYS), bounds, of.topology.switchless

    @cached_property
    def _mended(self) -> set[str]:
        """Every port and GPU that a fix was called for on."""
        failed = {part for each in self.earlier.record.findings if each.status == "fail" for part in each.parts}
        # Whoever has worked on a switch may have changed any path through it.
        boxes = set(map(node_of, failed))
        leaves = (leaf for leaf in self._fabric.topology.leaves if not boxes.isdisjoint((leaf.name, *leaf.above)))
        return {part for part in failed if Part(part).kind != "device"} | {
            port.name for leaf in leaves for port in leaf.ports
        }

    @cached_property
    def _redesigned(self) -> set[str]:
        old, new = self.earlier.fabric, self._fabric
        hosts = {node.name: (node.host, node.ssh_port) for node in old.nodes}
        ports = {(port, old.subnets[port.index]) for port in old.ports}
        return {
            *(node.name for node in new.nodes if hosts.get(node.name) != (node.host, node.ssh_port)),
            *(port.name for port in new.ports if (port, new.subnets[port.index]) not in ports),
        }


class ReplayedResumeCache(ResumeCache):
    """In the replay of a resumed run, which is `earlier` here, what it carried over is carried over once more.

    Such a round comes with only the evidence that its results cite. So it is judged anew only if that could end
    otherwise: after an edit, or by another release.
    """

    def __init__(self, recording: Recording, fabric: Fabric, now: Record) -> None:
        super().__init__(ResumedRun(recording.stored), fabric, now)
        self._recording = recording

    def _confirms(self, results: Sequence[Result], key: str) -> bool:
        """Also where that carried nothing, since later rounds build on what it learned of the nodes."""
        return self._recording.has(key)

    def _undisturbed(self, results: Sequence[Result], parts: set[str]) -> bool:
        same_release = self.earlier.record.railcheck_version == self._now.railcheck_version
        return same_release and all(result.carried_from for result in results)


def _agrees(old: Result, now: Result) -> bool:
    """A figure that has grown is out of date too: beside fresh ones, it could fail a part that has been mended."""
    if now.status != "pass" or not (old.value and now.value):
        return False
    return abs(loss(now.value, old.value, old.unit)) <= _CONFIRMED_WITHIN


def _step_key(record: Record, number: int) -> str:
    """A step is known by what it does and how many like it came before, so that renumbering loses nothing."""
    step = record.step(number)
    twins = [other.number for other in record.steps if (other.check, other.settings) == (step.check, step.settings)]
    return f"{step.check} {sorted(step.settings.items())} {twins.index(number)}"


def _same(before: Mapping[str, Mapping[str, object]], now: Mapping[str, Mapping[str, object]], parts: set[str]) -> bool:
    """In all that both runs know of these parts."""
    return all(
        before.get(part, {}).get(name, value) in (value, UNKNOWN) or value == UNKNOWN
        for part in parts
        for name, value in now.get(part, {}).items()
    )
