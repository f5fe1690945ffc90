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
    def hosts(self) -> dict[str, tuple[str, int | None]] | None:
        with suppress(StoreError, OSError):
            return {node.name: (node.host, node.ssh_port) for node in self.run.fabric().nodes}
        return None

    @cached_property
    def tests(self) -> dict[str, tuple[set[str], _Parts, _Parts]]:
        found = ((c.tests, (set(c.nodes), _Parts(c.failed), _Parts(c.missed))) for c in self.entry.coverage)
        return {test: own for tests, own in found for test in tests}


class Measured:
    """Of this fabric, on these hosts. A simulated run counts only for another, and a replay for none."""

    def __init__(self, run: Run, fabric: Fabric, now: datetime, back_s: float, *, simulated: bool) -> None:
        self._now, self._earlier = now, list[_Earlier]()
        self._hosts = {node.name: (node.host, node.ssh_port) for node in fabric.nodes}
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
        host = self._hosts.get(whole)
        for earlier in (each for each in self._earlier if test in each.tests):
            nodes, failed, missed = earlier.tests[test]
            measured = failed.overlap(part) or (not missed.overlap(part) and (whole in nodes or not host))
            if measured and (hosts := earlier.hosts) and hosts.get(whole) == host:
                began = earlier.entry.started
                age_s = max(0, round((self._now - began).total_seconds()))
                return LastMeasured(run_id=earlier.run.id, began=began, age_s=age_s, passed=not failed.overlap(part))
        return None
