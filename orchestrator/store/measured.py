"""When each part was last measured, by the indexes of the runs before this one."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from orchestrator.record.deferrals import LastMeasured
from orchestrator.record.results import within
from orchestrator.spec.fabric import Fabric
from orchestrator.store.files import StoreError
from orchestrator.store.index import Entry
from orchestrator.store.runs import Run, Runs

Devices = dict[str, tuple[str, int | None] | None]
"""The nodes, each with its host, and the switches."""


def _devices(fabric: Fabric) -> Devices:
    return dict.fromkeys(fabric.topology.switches) | {node.name: (node.host, node.ssh_port) for node in fabric.nodes}


class _Parts:
    def __init__(self, parts: tuple[str, ...]) -> None:
        self._own, self._holders = set(parts), {whole for part in parts for whole in within(part)}

    def overlap(self, part: str) -> bool:
        return part in self._holders or not self._own.isdisjoint(within(part))


@dataclass
class _Earlier:
    run: Run
    entry: Entry

    @cached_property
    def devices(self) -> Devices:
        with suppress(StoreError, OSError):
            return _devices(self.run.fabric())
        return {}

    @cached_property
    def still_failed(self) -> dict[tuple[str, str], LastMeasured | None]:
        return {(each.test, part): each.last for each in self.entry.still_failed for part in each.parts}

    @cached_property
    def tests(self) -> dict[str, tuple[set[str], _Parts, _Parts]]:
        found = ((c.tests, (set(c.nodes), _Parts(c.failed), _Parts(c.missed))) for c in self.entry.coverage)
        return {test: own for tests, own in found for test in tests}

    def last(self, test: str, part: str, *, in_a_node: bool) -> LastMeasured | None:
        """As far as this run knew when it ended."""
        if test in self.tests:
            nodes, failed, missed = self.tests[test]
            passed = not failed.overlap(part)
            if not passed or (not missed.overlap(part) and (within(part)[-1] in nodes or not in_a_node)):
                return LastMeasured(run_id=self.run.id, began=self.entry.started, age_s=0, passed=passed)
        return self.still_failed.get((test, part))


class Measured:
    """Of this fabric, on these hosts. A simulated run counts only for another, and a replay for none."""

    def __init__(self, run: Run, fabric: Fabric, now: datetime, back_s: float, *, simulated: bool) -> None:
        self._now, self._earlier = now, list[_Earlier]()
        self._devices = _devices(fabric)
        for other in (each for each in reversed(Runs(run.directory.parent).all()) if each.id < run.id):
            # A run that cannot be read must not stand in the way of the next.
            with suppress(StoreError, OSError):
                entry = other.entry()
                if (entry.fabric, entry.simulated, entry.replay_of) == (fabric.name, simulated, None):
                    self._earlier.append(_Earlier(other, entry))
                if (now - entry.started).total_seconds() > back_s:
                    break

    def last(self, test: str, part: str) -> LastMeasured | None:
        whole = within(part)[-1]
        host = self._devices.get(whole)
        for earlier in self._earlier:
            last = earlier.last(test, part, in_a_node=bool(host))
            # A run of a few nodes says nothing of the switches that they are not on.
            if last and (whole, host) in earlier.devices.items():
                return last.having(age_s=max(0, round((self._now - last.began).total_seconds())))
        return None
