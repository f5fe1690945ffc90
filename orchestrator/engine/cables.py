"""Takes the `link` and `cabling` checks again and again, read-only and storing nothing, for someone plugging cables."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field

from orchestrator.checks import base
from orchestrator.checks.base import Check, Context
from orchestrator.checks.cabling.check import Cabling
from orchestrator.checks.cabling.placement import switch_of
from orchestrator.checks.ports.link import Link
from orchestrator.diagnosis.rounds import Subject
from orchestrator.engine import rails
from orchestrator.probes.nodes import Nodes
from orchestrator.record import causes
from orchestrator.record.cables import WRONG, CabledPort, Cables, PortState, State
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import Step
from orchestrator.topology.model import Port
from orchestrator.transport.base import AccessCause, NodeUnavailable, Prompter, Serving, Transport
from orchestrator.transport.requests import Command, Output, Request, Server

RETRY_S = 3.0

Connect = Callable[[Prompter | None], Transport]


class _Recalling:
    """Gives a new transport what was typed for the one before. Asked twice, it takes the answer to have been wrong."""

    def __init__(self, prompter: Prompter, secrets: dict[str, str]) -> None:
        self._prompter, self._secrets = prompter, secrets
        self._asked: set[str] = set()

    async def confirm(self, question: str) -> bool:
        return await self._prompter.confirm(question)

    async def secret(self, question: str) -> str:
        if question in self._asked or question not in self._secrets:
            self._secrets[question] = await self._prompter.secret(question)
        self._asked.add(question)
        return self._secrets[question]


class Reconnecting:
    """A lost node fails at once, and is tried in the background, so that waiting for it holds up no other.

    One that refused the login, or whose host key is not trusted, is left alone: trying again could lock the account.
    """

    def __init__(self, connect: Connect, prompter: Prompter | None = None) -> None:
        secrets: dict[str, str] = {}
        self._connect: Callable[[], Transport] = lambda: connect(_Recalling(prompter, secrets) if prompter else None)
        self._first = self._connect()
        self._open = [self._first]
        self._via: dict[str, Transport] = defaultdict(lambda: self._first)
        # Not the exceptions themselves, whose tracebacks grow each time that they are raised.
        self._failed: dict[str, tuple[AccessCause, str, str]] = {}
        self._mending: asyncio.Task[None] | None = None

    @property
    def given_up(self) -> set[str]:
        return {node for node, (cause, *_) in self._failed.items() if cause != causes.NODE_UNREACHABLE}

    async def run(
        self,
        node: str,
        requests: Sequence[Request],
        *,
        together: bool = False,
        on_line: Callable[[str], None] | None = None,
    ) -> list[Output]:
        if node in self._failed:
            raise NodeUnavailable(node, *self._failed[node])
        transport = self._via[node]
        try:
            return await transport.run(node, requests, together=together, on_line=on_line)
        except NodeUnavailable as error:
            if transport is self._via[node]:
                self._note(error)
            raise

    def serve(self, node: str, servers: Sequence[Server]) -> AbstractAsyncContextManager[Serving]:
        return self._via[node].serve(node, servers)

    async def close(self) -> None:
        try:
            if self._mending:
                self._mending.cancel()
                with suppress(asyncio.CancelledError):
                    await self._mending
        finally:
            await asyncio.gather(*(transport.close() for transport in self._open))

    def _note(self, error: NodeUnavailable) -> None:
        self._failed[error.node] = (error.cause, error.summary, error.remedy)
        self._mending = self._mending or asyncio.create_task(self._mend())

    async def _mend(self) -> None:
        while True:
            await asyncio.sleep(RETRY_S)
            if lost := self._failed.keys() - self.given_up:
                self._open.append(fresh := self._connect())
                await asyncio.gather(*(self._try(fresh, node) for node in lost))
                for idle in [each for each in self._open[1:] if each not in self._via.values()]:
                    await idle.close()
                    self._open.remove(idle)

    async def _try(self, transport: Transport, node: str) -> None:
        try:
            await transport.run(node, [Command(("uname",))])
        except NodeUnavailable as error:
            self._note(error)
        else:
            self._via[node] = transport
            del self._failed[node]


PAUSE_S = 0.5

_LINK, _CABLING = Link(), Cabling()


def planned(fabric: Fabric, cabling: Cabling = _CABLING, *, simulated: bool = False) -> Cables:
    def cabled(port: Port) -> CabledPort:
        end, far_end, far_port = fabric.topology.plug(port), None, None
        if far := fabric.topology.far_end(port):
            far_end = far.name
        elif cabling.installed and end in cabling.installed:
            far_end, far_port = cabling.installed[end].switch, cabling.installed[end].port
        elif fabric.switching and (leaf := fabric.topology.leaf(port)):
            far_end = leaf.name
        elif len(fabric.nodes) > 1:
            far_end = switch_of(fabric, port)
        return CabledPort(name=port.name, port=port, planned_far_end=far_end, planned_switch_port=far_port)

    ports = tuple(map(cabled, fabric.ports))
    return Cables(
        fabric=fabric.name, simulated=simulated, speed_gbps=fabric.link_gbps, ports=ports, absent=fabric.absent
    )


@dataclass(frozen=True, kw_only=True)
class _Look(Context):
    """It keeps each port's link and facts, and nothing else."""

    cabling: Cabling
    unproven: dict[str, Result]
    """By port, why it is not known to be a rail."""
    links: dict[str, Result] = field(default_factory=dict)
    facts: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    async def take(self, bring_up: str) -> dict[str, PortState]:
        self.links.update(await self._observe(_LINK) | self.unproven)
        traced = {} if self.cabling.absent(self.fabric) else await self._observe(self.cabling)
        for gap in self.cabling.gaps(self.fabric, handover=False):
            if gap.problem and gap.problem.declinable not in self.fabric.declined:
                traced |= {name: gap for name, result in traced.items() if result.status == "pass"}
        return {name: _sight(link, traced.get(name), self.facts[name], bring_up) for name, link in self.links.items()}

    async def _observe(self, check: Check) -> dict[str, Result]:
        results: dict[str, Result] = {}
        async for seen in check.observe(self):
            if isinstance(seen, Result):
                # A port's first result is its speed, or its far end. The others say nothing of where its cable goes.
                results.setdefault(seen.subject, seen)
            elif isinstance(seen, base.Facts):
                self.facts[seen.part].update(seen.facts)
        return results

    def blocker(self, subject: Subject) -> str | None:
        # Unlike in a run, a link at the wrong speed is still traced: it may be in the wrong cage too.
        link = self.unproven.get(subject.name) or self.links.get(subject.name)
        return link.reason if link and link.value is None else None


def _sight(link: Result, cabling: Result | None, facts: dict[str, str], bring_up: str) -> PortState:
    far_end, switch_port = facts.get("far end"), facts.get("switch port")
    seen = PortState(state="far-end-unknown", speed_gbps=link.value, far_end=far_end, switch_port=switch_port)

    def said(**fields: str) -> PortState:
        return seen.model_copy(update=fields)

    def showing(state: State, problem: Problem, **fields: str) -> PortState:
        # The next look comes by itself.
        remedy = problem.next.replace(", then run again", "")
        return said(**{"state": state, "cause": problem.cause, "summary": problem.summary, "next": remedy, **fields})

    if link.value is None:
        if not link.problem:
            return said(state="no-link", summary=f"{link.subject}: {link.reason}.")
        if link.problem.cause == causes.UNCONFIGURED:
            remedy = "A port that is switched off shows no link, whatever is plugged in. In another terminal, run:"
            return showing("switched-off", link.problem, next=remedy, command=bring_up)
        return showing("no-link" if link.status == "fail" else "unseen", link.problem)
    if cabling and cabling.problem and cabling.status == "fail":
        return showing("wrong-cage", cabling.problem)
    if link.problem and link.status == "fail":
        return showing("wrong-speed", link.problem)
    if not cabling:
        return said(summary="A single node has no far end to find.")
    if cabling.status == "pass" or (cabling.status == "warn" and far_end):
        remark = link.problem or cabling.problem
        return showing("right", remark) if remark else said(state="right")
    if not cabling.problem:
        return said(summary=f"The far end of {link.subject} cannot be learned yet. {cabling.reason}")
    return showing("far-end-unknown", cabling.problem)


def _with(plan: Cables, sights: dict[str, PortState]) -> Cables:
    # A port that has no link because its far end cannot be read has no cause of its own, and is not known to be wrong.
    wrong = any(sight.state in WRONG and sight.cause for sight in sights.values())
    right = all(sight.state == "right" for sight in sights.values())
    ports = tuple(port.having(seen=sights[port.name]) for port in plan.ports)
    return plan.having(ports=ports, verdict="fail" if wrong else "pass" if right else "incomplete")


class Watch:
    """`bring_up` is the command that switches the ports on. `last` is the latest whole look."""

    def __init__(
        self,
        fabric: Fabric,
        transport: Reconnecting,
        bring_up: str,
        cabling: Cabling = _CABLING,
        *,
        simulated: bool = False,
    ) -> None:
        self._fabric, self._transport, self._bring_up, self._cabling = fabric, transport, bring_up, cabling
        unseen = PortState(state="unseen", summary="The first look has not finished.")
        self._found, self._plan = fabric, planned(fabric, cabling, simulated=simulated)
        self.last = _with(self._plan, {port.name: unseen for port in fabric.ports})

    async def run(
        self, listener: Callable[[Cables], None], *, until_right: bool = False, timeout_s: float | None = None
    ) -> None:
        """Until it is cancelled, times out, or has nothing left to wait for."""
        nodes = self._nodes()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while True:
                        look = await self._look(nodes)
                        self.last = _with(self._plan, await look.take(self._bring_up))
                        listener(self.last)
                        if self._over(until_right):
                            return
                        await asyncio.sleep(PAUSE_S)
                        nodes = self._nodes()
        finally:
            await nodes.close()

    async def once(self) -> Cables:
        nodes = self._nodes()
        try:
            look = await self._look(nodes)
            return _with(self._plan, await look.take(self._bring_up))
        finally:
            await nodes.close()

    async def _look(self, nodes: Nodes) -> _Look:
        found = await rails.find(nodes)
        nodes.fabric = found.fabric
        if found.fabric.nodes != self._found.nodes:
            self._found, self._cabling = found.fabric, self._cabling.prepared(found.fabric)
            self._plan = planned(self._found, self._cabling, simulated=self._plan.simulated)
        step, checks = Step(number=0, title="Cables", check=Cabling.name), (_LINK, _CABLING)
        unproven = {port: each for each in found.problems for port in each.parts}
        return _Look(
            fabric=found.fabric, step=step, nodes=nodes, checks=checks, cabling=self._cabling, unproven=unproven
        )

    def _nodes(self) -> Nodes:
        """New for each look, since a node that restarts may name its interfaces anew."""
        return Nodes(self._fabric, self._transport, keep=lambda _: None)

    def _over(self, until_right: bool) -> bool:
        refused = self._transport.given_up
        return self.last.verdict == "pass" or bool(refused) if until_right else len(refused) == len(self._fabric.nodes)
