"""The `switch` check."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Self

from pydantic import Field, PrivateAttr

from orchestrator.checks.base import Check, Context, Observation
from orchestrator.checks.firmware.check import Firmware
from orchestrator.checks.switches.judged import Judged
from orchestrator.checks.switches.loads import Loads
from orchestrator.checks.switches.survey import FIRST, askers, read_all, read_counters
from orchestrator.diagnosis import rounds
from orchestrator.diagnosis.rounds import Group
from orchestrator.probes import replay_key
from orchestrator.record.results import Result
from orchestrator.spec.fabric import Fabric
from parsers.switch import Topic

_WATCHED_S = 5


class SwitchCheck(Check):
    """Reads every switch before the run's load and after it, and judges each cable by both of its ends.

    InfiniBand switches are read in band from a node, and Ethernet switches over SSH where `switches.os` is given.
    Uplinks that the run has left idle get a few short loads of their own. Where the nodes have found a leaf's uplinks
    slow and no port's state says why, further loads show which one carries less than its peers.
    """

    name = "switch"
    traits = ("switches",)

    most_loads: int = Field(
        30, ge=0, le=1000, description="How many loads of 2 s it may add. With 0, it only reads the switches."
    )
    without: tuple[Topic, ...] = Field((), description="What the Ethernet switches' release has no command for.")
    _firmware: Firmware = PrivateAttr(default_factory=Firmware)

    @property
    def loads(self) -> bool:
        return self.most_loads > 0

    def absent(self, fabric: Fabric) -> str | None:
        if why := super().absent(fabric) or (None if fabric.topology.leaves else "there is no switch"):
            return why
        return None if fabric.infiniband or fabric.switch_login else "the inventory gives the switches no `os`"

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        if not self.absent(fabric):
            unread = f"The step does without these readings of the switches: {', '.join(self.without)}."
            return [rounds.untested("without", unread)] if self.without else []
        if not fabric.topology.leaves:
            return []
        reason = "The switches were not read, as the inventory has no `switches.os`. Only the nodes tested the fabric."
        return [rounds.untested(self.name, reason)]

    def covers(self, fabric: Fabric) -> Collection[str]:
        return ("idle uplinks",) if fabric.infiniband else ("idle uplinks", "spine software")

    def prepared(self, fabric: Fabric) -> Self:
        ready = self.model_copy()
        if not fabric.infiniband:
            ready._firmware = Firmware.model_validate(fabric.settings.get(Firmware.name, {})).prepared(fabric)
        return ready

    def estimate_s(self, fabric: Fabric) -> float:
        return 30

    async def begin(self, context: Context) -> list[Observation]:
        first = FIRST.of(context.nodes)
        first.counted = await read_counters(context, context.fabric.topology.switches)
        first.time_s = asyncio.get_running_loop().time()
        return []

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        first, fabric = FIRST.of(context.nodes), context.fabric
        if fabric.infiniband and not askers(context):
            yield rounds.blocked(Group("switches", ()), self.name, context.blocker(fabric.topology.plugs[0]) or "")
            return
        await asyncio.sleep(first.time_s + _WATCHED_S - asyncio.get_running_loop().time())
        judged = Judged(context, await read_all(context))
        loads = Loads(context, judged, self.most_loads)
        slow = await loads.trace()
        await loads.fill()
        if loads.done:
            with replay_key.scope(f"{replay_key.current()}/after its loads"):
                judged = Judged(context, await read_all(context))
        judged.blame(slow, loads.evidence)
        firmware = next((check for check in context.checks if isinstance(check, Firmware)), self._firmware)
        for seen in judged.observations(firmware, self.without):
            yield seen
