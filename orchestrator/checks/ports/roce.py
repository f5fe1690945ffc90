from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.changes import pending, persistent
from orchestrator.checks.base import Check, Collect, Context, Requires, judged, passed, per_node
from orchestrator.probes import endpoints, network, qos, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import Result, Status, fault
from orchestrator.record.run import Change
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port

_ALREADY_READ = RunState(dict[Port, tuple[qos.PortQos, list[int]]])


@dataclass(frozen=True)
class RoceReading:
    endpoint: endpoints.Endpoint | Obstacle
    rdma_mtu: int | Obstacle
    qos: qos.PortQos
    pinned: Result | Obstacle | None = None
    """On the GID index that the inventory gives NCCL, if it does."""


def judge_mtu(fabric: Fabric, port: Port, active: int) -> Result:
    wanted = rdma.mtu_for(fabric.mtu)
    if active >= wanted:
        return passed("rdma mtu", str(active))
    summary = f"{port} has RDMA MTU {active}, where MTU {fabric.mtu} should give {wanted}."
    remedy = f"Set its MTU to {fabric.mtu}, which the addressing step does with --apply."
    return Result.of("rdma mtu", fault(causes.MTU_HOST_MISMATCH, [port], summary, remedy))


def judge_pinned(fabric: Fabric, port: Port, index: int, found: Address | None, right: int | None) -> Result:
    if found and found in fabric.topology.subnet(port):
        return passed("nccl gid", f"{found} at index {index}")
    has = f"the GID of {found}" if found else "no RoCE v2 GID"
    summary = f"The inventory sets NCCL_IB_GID_INDEX={index}, where {port} has {has}. Its rail's GID is at {right}."
    remedy = "Take it out of `nccl.env`, and out of your jobs: an index moves, and NCCL 2.21 and later find the GID."
    return Result.of("nccl gid", fault(causes.WRONG_GID_INDEX, [port], summary, remedy, blocks=("collective",)))


async def _pinned(session: Session, port: Port, end: endpoints.Endpoint | Obstacle) -> Result | None:
    index = session.fabric.nccl_env.get("NCCL_IB_GID_INDEX", "")
    if not index.isdecimal() or isinstance(end, Obstacle):
        return None
    found = end.address if int(index) == end.gid_index else await rdma.gid_address(session, port, int(index))
    return judge_pinned(session.fabric, port, int(index), found, end.gid_index)


def judge_qos(port: Port, setting: qos.QosSetting, found: str, wanted: str) -> Result:
    if found == wanted:
        return passed(setting, found)
    summary = f"{port} has {qos.NAMES[setting]} {found}; the design is {wanted}."
    return Result.of(setting, fault(causes.PFC_ECN_MISMATCH, [port], summary, network.APPLY))


def judge_priority(fabric: Fabric, port: Port, found: qos.PortQos) -> Result | None:
    """Whether the design's ToS lands in a priority with PFC. None where another result has the port's trouble."""
    design, dscp = fabric.roce, qos.roce_dscp(fabric.roce)
    if design.trust == found.trust == "pcp" and design.pfc and fabric.vlan(port):
        return passed("priority", f"service level {fabric.service_level}, as the priority in the VLAN tag")
    if dscp is None or not design.pfc or not found.trust or design.trust not in (None, found.trust):
        return None
    if design.trust == "pcp":
        return Result(metric="priority", status="skipped", reason="under PCP trust, the ToS chooses no priority")
    # Under PCP trust the priority is the VLAN tag's or the service level, which the benchmarks leave at 0.
    priority = found.priorities.get(dscp, 0)
    if priority in design.pfc:
        return passed("priority", f"DSCP {dscp} in priority {priority}")
    if found.trust == "pcp":
        summary = f"{port} trusts PCP, so ToS {design.tos} does not put its traffic in a priority with PFC."
        remedy = (
            "Add `trust: dscp` under `roce` and run again with --apply, or `trust: pcp` if VLAN tags give the priority."
        )
    else:
        summary = f"{port} maps ToS {design.tos} (DSCP {dscp}) to priority {priority}, which is to have no PFC."
        remedy = network.APPLY
    status: Status = "warn" if found.trust == "pcp" else "fail"
    return Result.of("priority", fault(causes.PFC_ECN_MISMATCH, [port], summary, remedy, status))


class Roce(Check):
    """Each port has a RoCE v2 GID for its address and the full RDMA MTU.

    DSCP trust, PFC and the ToS are checked where the platform or the inventory asks for them. The ToS must then
    land in a priority with PFC, by the port's DSCP map.
    """

    name = "roce"
    metric = "gid"

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or ("the rails are InfiniBand, which has no RoCE" if fabric.infiniband else None)

    def requires(self, fabric: Fabric) -> Requires:
        wanted = qos.wanted(fabric.roce)
        partly = tuple(dict.fromkeys("cma_roce_tos" if setting == "tos" else "mlnx_qos" for setting in wanted))
        return Requires(tools=("ip", "ibv_devinfo"), partly=partly, root="tos" in wanted)

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        settings = [f"{qos.NAMES[setting]} {value}" for setting, value in qos.wanted(fabric.roce).items()]
        drop = "" if fabric.roce.pfc is None else "; a change of PFC takes the link down until it has retrained"
        kept = ["with those set at boot, by /etc/systemd/system/railcheck-roce-NETDEV.service"] * persist
        return [f"with {', '.join(settings)}{drop}", *kept] if settings else []

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        reader = session if context.apply else context.nodes.session()
        found = await qos.read_wanted(reader, port)
        if not context.apply:  # Nothing will change before it is judged, and these tools are slow.
            _ALREADY_READ.of(context.nodes)[port] = found, reader.evidence
        return await pending.roce(session, port, found)

    async def persistence(self, session: Session, port: Port) -> list[Change] | None:
        return await persistent.roce(session, port)

    def subjects(self, fabric: Fabric) -> Sequence[Port]:
        return fabric.ports

    async def collector(self, context: Context) -> Collect[RoceReading]:
        fabric = context.fabric
        ends = await per_node(context, lambda session, node: endpoints.of_node(session, node, fabric.node(node).ports))

        async def endpoint(session: Session, port: Port) -> endpoints.Endpoint | Obstacle:
            return ends.of(session, port.node)[port]

        async def collect(session: Session, port: Port) -> RoceReading:
            end, mtu = await attempt(endpoint(session, port)), await attempt(rdma.active_mtu(session, port))
            listed = _ALREADY_READ.of(context.nodes).pop(port, None)
            found, evidence = listed or (await qos.read_wanted(session, port), [])
            session.evidence += evidence
            return RoceReading(end, mtu, found, await attempt(_pinned(session, port, end)))

        return collect

    def judge(self, fabric: Fabric, port: Port, seen: RoceReading) -> Iterator[Result]:
        yield judged("gid", seen.endpoint, lambda e: passed("gid", f"RoCE v2 for {e.address} at index {e.gid_index}"))
        if seen.pinned:
            yield judged("nccl gid", seen.pinned, lambda result: result)
        yield judged("rdma mtu", seen.rdma_mtu, partial(judge_mtu, fabric, port))
        results = [_qos(port, key, seen.qos.settings.get(key), value) for key, value in qos.wanted(fabric.roce).items()]
        for result in filter(None, (*results, judge_priority(fabric, port, seen.qos))):
            yield _of_parent(result, seen.qos.parent)


def _qos(port: Port, setting: qos.QosSetting, found: str | Obstacle | None, wanted: str) -> Result:
    if found is None:
        return Result(metric=setting, status="skipped", reason="it is a virtual function, whose host has this setting")
    if isinstance(found, Obstacle):
        # A setting that could not be read leaves the run incomplete, but traffic can still be measured.
        return Result.of(setting, found.problem.nonblocking())
    return judge_qos(port, setting, found, wanted)


def _of_parent(result: Result, parent: str | None) -> Result:
    problem = result.problem
    if not (parent and problem and problem.status == "fail" and result.metric in ("trust", "pfc", "priority")):
        return result
    summary = f"{problem.summary} That is the setting of {parent}, its physical function."
    remedy = "--apply leaves a physical function alone. Set it with mlnx_qos, or correct `roce` in the inventory."
    return result.amended(summary=summary, next=remedy)
