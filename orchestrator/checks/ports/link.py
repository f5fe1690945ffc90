"""The `link` check."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestrator.changes import pending
from orchestrator.checks.base import (
    Check,
    Collect,
    Context,
    Facts,
    Observation,
    Requires,
    Totals,
    judged,
    passed,
    per_node,
)
from orchestrator.checks.nodes.preflight import tries_mlxlink, uses_root
from orchestrator.probes import counters, ethtool, host, mlxlink, network, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.probes.rdma import PortStatus
from orchestrator.record import causes
from orchestrator.record.identity import CABLE
from orchestrator.record.results import Limit, Problem, Result, amount, fault
from orchestrator.record.run import Change
from orchestrator.spec.fabric import Fabric, Infiniband
from orchestrator.spec.values import Device
from orchestrator.topology.model import Port

# mlxlink's advice is the firmware's free text. These are ethtool's words for the same states.
_OPCODES = {1027: "EEPROM issue", 1029: "cable issue", 1030: "overheat"}


@dataclass(frozen=True)
class State:
    port: Port
    switched_on: bool
    carrier: bool
    rdma_state: str
    speed_gbps: float | None
    down_reason: str | None = None
    """As a clause."""
    infiniband: PortStatus | None = None


@dataclass(frozen=True)
class LinkReading:
    near: State
    far: State | None = None
    pkey_index: int | Obstacle | None = None
    rdma_mtu: int | Obstacle | None = None
    """Both only for an InfiniBand port that is Active, since they are the subnet manager's to set."""
    facts: dict[str, str] = field(default_factory=dict)
    carrier_losses: dict[str, int] = field(default_factory=dict)


def _speed_limit(fabric: Fabric) -> Limit:
    return Limit(min=fabric.link_gbps, basis="the design's speed", reference=fabric.link_gbps)


def judge_speed(fabric: Fabric, near: State, far: State | None) -> Result:
    """`far` is the other end of a direct cable, where that could be read."""
    port = near.port
    if not near.switched_on:
        return Result.of("speed", fault(causes.UNCONFIGURED, [port], f"{port} has not been brought up.", network.APPLY))
    if not near.carrier:
        if fabric.topology.far_end(port) and not (far and far.switched_on):
            reason = f"{port} has no link, and its far end is not up or cannot be read"
            return Result(metric="speed", status="blocked", reason=reason)
        return Result.of("speed", _down(fabric, [near, *([far] if far else [])]))
    if near.rdma_state != "ACTIVE" and not near.infiniband:
        summary = f"{port} has a link, but its RDMA port is {near.rdma_state}."
        return Result.of("speed", fault(causes.LINK_DOWN, [port], summary, "Read `dmesg` there for driver errors."))
    if not near.speed_gbps:
        summary = f"{port} does not report its speed."
        return Result.of("speed", fault(causes.TOOL_FAILED, [port], summary, "Read the evidence.", "error"))
    result = Result(metric="speed", status="pass", value=near.speed_gbps, unit="Gb/s", limit=_speed_limit(fabric))
    return result.showing(_wrong_width(fabric, near) or _wrong_speed(fabric, port, near.speed_gbps))


def _cable(ends: Sequence[Port]) -> str:
    """The halves of a port are one end."""
    return f"at {ends[0]}" if ends[0].node == ends[-1].node else f"between {ends[0]} and {ends[len(ends) // 2]}"


def _down(fabric: Fabric, states: Sequence[State]) -> Problem:
    ends = fabric.topology.cable(states[0].port)
    reasons = {state.port: state.down_reason for state in states if state.down_reason}
    if hot := [str(port) for port in ends if "overheat" in reasons.get(port, "").lower()]:
        summary = f"The link {_cable(ends)} is down: the module in {' and '.join(hot)} has overheated."
        remedy = "Let it cool and check the airflow over that cage. If it comes back, change the cable."
        return fault(causes.MODULE_OVERHEAT, ends, summary, remedy)
    said = "".join(f" On {port.node}, {reasons[port]}." for port in ends if port in reasons)
    remedy = (
        "Reseat the cable at both ends. If it stays down, try it on another rail and see whether the fault follows."
    )
    if "Disabled" in said:
        remedy = "Enable the port with `sudo mlxlink -d DEVICE -a UP`. If it stays down, reseat the cable."
    if "cable issue" in said.lower() or "eeprom" in said.lower():
        remedy = "The NIC rejects this cable. Reseat it, then replace it with one that the NIC's maker supports."
    return fault(causes.LINK_DOWN, ends, f"There is no link {_cable(ends)}.{said}", remedy)


def _wrong_width(fabric: Fabric, state: State) -> Problem | None:
    """The width only explains a low rate. Ports that reach the same rate count their lanes in different ways."""
    width, slow = state.infiniband and state.infiniband.width, (state.speed_gbps or 0) < fabric.link_gbps
    if not (slow and fabric.infiniband and width and width < fabric.infiniband.width):
        return None
    ends, rate = fabric.topology.cable(state.port), amount(state.speed_gbps or 0, "Gb/s")
    summary = f"The link {_cable(ends)} is {width}X wide, at {rate}; the design is {fabric.infiniband.width}X."
    remedy = "Reseat the cable at both ends, and check that the switch port is not split. Then replace the cable."
    return fault(causes.WRONG_LINK_SPEED, ends, summary, remedy)


def _wrong_speed(fabric: Fabric, port: Port, speed_gbps: float) -> Problem | None:
    if speed_gbps == fabric.link_gbps:
        return None
    ends, design = fabric.topology.cable(port), amount(fabric.link_gbps, "Gb/s")
    summary = f"The link {_cable(ends)} runs at {amount(speed_gbps, 'Gb/s')}; the design is {design}."
    if speed_gbps > fabric.link_gbps:
        remedy = "Correct `speed` or `planes` in the inventory: limits derived from it are too easy for this link."
        return fault(causes.WRONG_LINK_SPEED, ends, summary, remedy, "warn")
    remedy = f"Check that the cable is rated for {design}, and that neither end is forced to a lower speed."
    return fault(causes.WRONG_LINK_SPEED, ends, summary, remedy)


def judge_manager(fabric: Fabric, port: Port, status: PortStatus) -> Result:
    """For a port whose physical link is up."""
    if status.state == "ACTIVE":
        return passed("subnet manager", f"at LID {status.manager_lid}")
    summary = f"{port} has a link, but stays in {status.state.title()}: no subnet manager has activated it."
    remedy = (
        "Run `sudo sminfo` on a node. If it finds no manager, start opensm, UFM or the switch's own. If it finds "
        "one, that manager's log says why it left the port out."
    )
    return Result.of("subnet manager", fault(causes.IB_SM_OR_PKEY, fabric.topology.cable(port), summary, remedy))


def judge_mtu(fabric: Fabric, design: Infiniband, port: Port, active: int) -> Result:
    if active >= design.rdma_mtu:
        return passed("rdma mtu", str(active))
    summary = f"{port} has RDMA MTU {active}; the design is {design.rdma_mtu}."
    remedy = "The subnet manager sets it to the most that both ends allow: raise the MTU of the switch port."
    return Result.of("rdma mtu", fault(causes.IB_MTU_LOW, fabric.topology.cable(port), summary, remedy))


async def read(session: Session, port: Port) -> State:
    return await _complete(session, port, await _statuses(session, port.node))


async def _statuses(session: Session, node: str) -> Mapping[tuple[str, int], PortStatus]:
    """An Ethernet port's speed comes from ethtool."""
    return await rdma.port_statuses(session, node, brief=not session.fabric.infiniband)


async def _complete(session: Session, port: Port, statuses: Mapping[tuple[str, int], PortStatus]) -> State:
    status = statuses.get((port.device, port.number))
    if not status or status.layer != rdma.designed_layer(session.fabric):
        await rdma.require_port(session, port)
    if not (status and status.state):
        raise host.unreadable(port.node, f"{rdma.port_dir(port)}/state")
    if session.fabric.infiniband:
        reason = None if status.linked else await _infiniband_reason(session, port, status)
        return State(port, True, status.linked, status.state, status.rate_gbps, reason, status)
    link = await ethtool.link(session, port)
    switched_on = link.link_detected or (await network.interface(session, port)).up
    speed_gbps = link.speed_mbps / 1000 if link.speed_mbps else None
    if speed_gbps and speed_gbps < session.fabric.link_gbps:
        speed_gbps = await ethtool.planes_gbps(session, port) or speed_gbps
    # The link may have come up between the two readings.
    state = await rdma.state(session, port) if link.link_detected and not status.linked else status.state
    reason = link.down_reason and f'ethtool says "{link.down_reason}"'
    return State(port, switched_on, bool(link.link_detected), state, speed_gbps, reason)


async def _infiniband_reason(session: Session, port: Port, status: PortStatus) -> str:
    reason = f"the port is {status.physical}"
    planes = (each for each in await mlxlink.read(session, port) if not isinstance(each, Obstacle))
    report = next((each for each in planes if each.status_opcode), None)
    if not (report and report.status_opcode and report.recommendation):
        return reason
    meaning = _OPCODES.get(report.status_opcode, "")
    return f'{reason} and mlxlink says "{report.recommendation.rstrip(".")}"' + (meaning and f" ({meaning})")


class Link(Check):
    """Each port has the design's link layer and a link that trained at its speed. One that is down gives its reason.

    An InfiniBand port must also be Active, at the design's width and RDMA MTU, and a full member of its partition.
    """

    name = "link"
    metric = "speed"
    traits = ("cables",)
    unit = "Gb/s"

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ibv_devinfo",) if fabric.infiniband else ("ip", "ethtool"))

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return {"speed": _speed_limit(fabric)}

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        # An InfiniBand link trains whatever the state of its IPoIB interface.
        return [] if fabric.infiniband else [pending.describe_link(fabric)]

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        return await pending.link(session, port)

    def subjects(self, fabric: Fabric) -> Sequence[Port]:
        return fabric.ports

    async def collector(self, context: Context) -> Collect[LinkReading]:
        fabric, has_root, reads_signal = context.fabric, uses_root(context), tries_mlxlink(context)
        statuses, known = await asyncio.gather(per_node(context, _statuses), per_node(context, rdma.node_facts))

        async def state(session: Session, port: Port) -> State:
            return await _complete(session, port, statuses.of(session, port.node))

        async def collect(session: Session, port: Port) -> LinkReading:
            near, end = await state(session, port), fabric.topology.far_end(port)
            far = await attempt(state(session, end)) if end and not near.carrier and not context.blocker(end) else None
            index = mtu = None
            if near.infiniband and near.carrier and near.rdma_state == "ACTIVE":
                asked = attempt(_pkey_index(session, port)), attempt(rdma.active_mtu(session, port))
                index, mtu = await asyncio.gather(*asked)
            uncited = context.nodes.session()
            facts = {"device": str(Device(port.device, port.number)), **known.of(uncited, port.node)[port]}
            losses = await counters.carrier_losses(uncited, port)
            if not fabric.infiniband:
                facts = {"netdev": await rdma.netdev(uncited, port), **facts}
                if has_root or await host.is_root(uncited, port.node):
                    facts |= await ethtool.cable_facts(uncited, port)
            far = far if isinstance(far, State) else None
            # `counters` reads the other cables, but a link that fails here blocks it.
            if reads_signal and CABLE.serial not in facts and judge_speed(fabric, near, far).status == "fail":
                facts |= mlxlink.cable_facts(await mlxlink.read(uncited, port))
            return LinkReading(near, far, index, mtu, CABLE.read({}) | facts, losses)

        return collect

    def judge(self, fabric: Fabric, port: Port, seen: LinkReading) -> Iterator[Observation]:
        yield from (Totals(port.name, seen.carrier_losses), Facts(port.name, seen.facts))
        yield judge_speed(fabric, seen.near, seen.far)
        if (design := fabric.infiniband) and seen.near.infiniband and seen.near.carrier:
            yield judge_manager(fabric, port, seen.near.infiniband)
            if seen.pkey_index is not None and seen.rdma_mtu is not None:
                member = f"a full member of 0x{design.pkey:04x}, at index"
                yield judged("partition", seen.pkey_index, lambda index: passed("partition", f"{member} {index}"))
                yield judged("rdma mtu", seen.rdma_mtu, partial(judge_mtu, fabric, design, port))


async def _pkey_index(session: Session, port: Port) -> int | Obstacle:
    return (await rdma.pkey_indexes(session, port.node, [port]))[port]
