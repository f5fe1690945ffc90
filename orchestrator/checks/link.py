import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.changes import pending
from orchestrator.checks.base import Check, Context, Requires, each
from orchestrator.probes import counters, ethtool, host, network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.changes import Change
from orchestrator.record.results import Limit, Problem, Result, amount
from orchestrator.spec.fabric import Fabric, Port

# A 400G link with auto-negotiation and training can take well over ten seconds to come up.
_TRAIN_S = 30
_ACTIVATE_S = 3


@dataclass(frozen=True)
class State:
    port: Port
    switched_on: bool
    carrier: bool
    rdma_state: str
    speed_gbps: float | None
    down_reason: str | None = None


def _speed_limit(fabric: Fabric) -> Limit:
    return Limit(min=fabric.speed_gbps, basis="the design's speed", reference=fabric.speed_gbps)


def judge(fabric: Fabric, near: State, far: State | None) -> Result:
    """`far` is the other end of a direct cable, where that could be read."""
    port = near.port
    if not near.switched_on:
        return Result.of("speed", _problem("unconfigured", [port], f"{port} has not been brought up.", network.APPLY))
    if not near.carrier:
        if fabric.direct and not (far and far.switched_on):
            return Result(
                metric="speed", status="blocked", reason="it has no link, and its far end is not up or cannot be read"
            )
        return Result.of("speed", _down(fabric, [near, *([far] if far else [])]))
    if near.rdma_state != "ACTIVE":
        summary = f"{port} has a link, but its RDMA port is {near.rdma_state}."
        return Result.of("speed", _problem("link-down", [port], summary, "Read `dmesg` there for driver errors."))
    if not near.speed_gbps:
        unknown = _problem("tool-failed", [port], f"{port} does not report its speed.", "Run `ethtool` on it by hand.")
        return Result.of("speed", unknown.model_copy(update={"status": "error"}))
    result = Result(metric="speed", status="pass", value=near.speed_gbps, unit="Gb/s", limit=_speed_limit(fabric))
    return result.showing(_wrong_speed(fabric, port, near.speed_gbps))


def _problem(cause: str, ports: Sequence[Port], summary: str, remedy: str) -> Problem:
    return Problem(status="fail", cause=cause, parts=tuple(port.name for port in ports), summary=summary, next=remedy)


def _cable(ends: Sequence[Port]) -> str:
    return f"between {ends[0]} and {ends[1]}" if len(ends) == 2 else f"at {ends[0]}"


def _down(fabric: Fabric, states: Sequence[State]) -> Problem:
    ends = fabric.cable(states[0].port)
    reasons = {state.port: state.down_reason for state in states if state.down_reason}
    if hot := [str(port) for port in ends if "overheat" in reasons.get(port, "").lower()]:
        summary = f"The link {_cable(ends)} is down: the module in {' and '.join(hot)} has overheated."
        remedy = "Let it cool and check the airflow over that cage. If it comes back, change the cable."
        return _problem("module-overheat", ends, summary, remedy)
    said = "".join(f' On {port.node}, ethtool says "{reasons[port]}".' for port in ends if port in reasons)
    remedy = (
        "Reseat the cable at both ends. If it stays down, try it on another rail and see whether the fault follows."
    )
    if "cable issue" in said.lower() or "eeprom" in said.lower():
        remedy = "The NIC rejects this cable. Reseat it, then replace it with one that the NIC's maker supports."
    return _problem("link-down", ends, f"There is no link {_cable(ends)}.{said}", remedy)


def _wrong_speed(fabric: Fabric, port: Port, speed_gbps: float) -> Problem | None:
    if speed_gbps == fabric.speed_gbps:
        return None
    ends, design = fabric.cable(port), amount(fabric.speed_gbps, "Gb/s")
    summary = f"The link {_cable(ends)} runs at {amount(speed_gbps, 'Gb/s')}; the design is {design}."
    if speed_gbps > fabric.speed_gbps:
        remedy = "Correct `speed` in the inventory: limits derived from it are too easy for this link."
        return _problem("wrong-link-speed", ends, summary, remedy).model_copy(update={"status": "warn"})
    remedy = f"Check that the cable is rated for {design}, and that neither end is forced to a lower speed."
    return _problem("wrong-link-speed", ends, summary, remedy)


async def read(session: Session, port: Port) -> State:
    await rdma.require_port(session, port)
    entry, link, rdma_state = await asyncio.gather(
        network.interface(session, port), ethtool.link(session, port), rdma.state(session, port)
    )
    speed_gbps = link.speed_mbps / 1000 if link.speed_mbps else None
    return State(port, entry.up, bool(link.link_detected), rdma_state, speed_gbps, link.down_reason)


class Link(Check):
    """Each port is Ethernet, has a link, and trained at the design's speed. A link that is down gives its reason."""

    name = "link"
    unit = "Gb/s"

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ethtool"))

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return {"speed": _speed_limit(fabric)}

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        return ["up, and not managed by NetworkManager unless one of its profiles gives the rail's address"]

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        return await pending.link(session, port)

    async def settle(self, session: Session, port: Port) -> None:
        for _ in range(_TRAIN_S):
            if (await network.interface(session, port)).carrier:
                break
            await asyncio.sleep(1)
        else:
            return
        for _ in range(_ACTIVATE_S):
            if await rdma.state(session, port) == "ACTIVE":
                break
            await asyncio.sleep(1)

    async def run(self, context: Context) -> None:
        fabric = context.fabric

        async def test(session: Session, port: Port) -> list[Result]:
            others = [end for end in fabric.cable(port) if end != port and not context.blocker(end)]
            near, *far = await asyncio.gather(*(attempt(read(session, end)) for end in (port, *others)))
            if isinstance(near, Obstacle):
                raise near
            await _note(context, port)
            return [judge(fabric, near, next((end for end in far if isinstance(end, State)), None))]

        await each(context, "speed", fabric.ports, test)


async def _note(context: Context, port: Port) -> None:
    session = context.nodes.session()
    # Reading a module takes root, which a run that needs it for nothing else does not ask for.
    has_root = context.apply or any(check.requires(context.fabric).root for check in context.checks)
    cable = [ethtool.cable_facts(session, port)] if has_root or await host.is_root(session, port.node) else []
    losses, noted = await asyncio.gather(
        counters.carrier_losses(session, port), asyncio.gather(rdma.facts(session, port), *cable)
    )
    context.totals(port.name, losses)
    for facts in noted:
        context.note(port.name, {"netdev": await rdma.netdev(session, port), **facts})
