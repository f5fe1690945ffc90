import asyncio
from collections.abc import Sequence

from orchestrator.checks import limits
from orchestrator.checks.base import Check, Context, Group, Requires, each, guarded, passed, tested
from orchestrator.probes import gpus, pci
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.gpus import Gpu
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Problem, Result, Suspect
from orchestrator.spec.fabric import Fabric, Node, Port
from parsers.rdma_topo import Check as DataDirect

_RESEAT = "Restart the node. If it stays so, reseat the card and check the slot's settings in the BIOS."
_RDMA_TOPO = (
    "Run `sudo rdma_topo write-grub-acs` there and restart it. Do not turn ACS off: this path needs some of it."
)
# nvbandwidth does not use the way between GPU and NIC.
_NETWORK_CHECKS = ("gpudirect-bw", "all-rails", "nccl")


def judge_nic(fabric: Fabric, port: Port, place: pci.Place) -> Result:
    """A link that trained low fails if the rail no longer fits through it. One that is narrow by design passes."""
    low = [hop for hop in place.hops if hop.trained.rate_gbps < hop.possible.rate_gbps]
    starved = [hop for hop in low if hop.trained.rate_gbps < _needed_gbps(fabric, place, hop)]
    doubtful = [hop for hop in low if not _host_uplink(fabric, place, hop)]
    if not (starved or doubtful):
        return _trained(port.name, str(port), place)
    hop = min(starved or doubtful, key=lambda hop: hop.trained.rate_gbps)
    problem = _downtrained(port.name, str(port), hop.address, hop.trained, hop.possible)
    return Result.of("pcie", problem.model_copy(update={"status": "fail"}) if starved else problem)


def _needed_gbps(fabric: Fabric, place: pci.Place, hop: pci.Hop) -> float:
    """The NIC's own link carries the whole rail. Those above it carry at least the traffic of host memory."""
    if hop is place.hops[0]:
        return fabric.speed_gbps
    floor = limits.of_line_rate(fabric, "write-bw", "rail")
    return floor.min if floor and floor.min else 0


def _host_uplink(fabric: Fabric, place: pci.Place, hop: pci.Hop) -> bool:
    """With Data Direct, GPU traffic stays inside the NIC's own switch, and a board may wire its uplink narrow."""
    return "data-direct" in fabric.gpus.gpudirect and len(place.hops) > 1 and hop is place.hops[-1]


def judge_gpu(fabric: Fabric, gpu: Gpu, place: pci.Place) -> Result:
    """Only width counts, since an idle GPU lowers its speed."""
    for hop in place.hops:
        if hop.trained.width < hop.possible.width and not _host_uplink(fabric, place, hop):
            widths = f"x{hop.trained.width}", f"x{hop.possible.width}"
            return Result.of("pcie", _downtrained(gpu.name, str(gpu), hop.address, *widths))
    return _trained(gpu.name, str(gpu), place)


def _trained(part: str, called: str, place: pci.Place) -> Result:
    if place.hops:
        return passed("pcie", f"{place.address} at {place.hops[0].trained}")
    summary = f"The PCIe link of {called} cannot be seen, as is usual in a virtual machine."
    return Result.of(
        "pcie",
        Problem(status="warn", cause="pcie-unknown", parts=(part,), summary=summary, next="Check it on the host."),
    )


def _downtrained(part: str, called: str, address: str, trained: pci.Link | str, possible: pci.Link | str) -> Problem:
    link = f"The PCIe link of {called}" if address in called else f"The PCIe link at {address}, on the way to {called},"
    summary = f"{link} trained at {trained}, though both of its ends can do {possible}."
    return Problem(status="warn", cause="pcie-downtrain", parts=(part,), summary=summary, next=_RESEAT)


def judge_pairing(port: Port, nic: pci.Place, gpu: Gpu, place: pci.Place) -> Result:
    """Distance alone only warns: some healthy machines are built so. It explains the loss if one is then measured."""
    if nic.numa_node is None or place.numa_node is None or nic.numa_node == place.numa_node:
        return passed("gpu", f"GPU {gpu.number} ({gpu.address})")
    problem = Problem(
        status="warn",
        cause="wrong-numa",
        parts=(port.name,),
        summary=f"{port} is on NUMA node {nic.numa_node}, and the nearest GPU, {gpu.address}, "
        f"is on node {place.numa_node}.",
        next="Move the NIC to a slot on the GPU's socket.",
    )
    return Result.of("gpu", problem)


def judge_data_direct(node: str, check: DataDirect) -> Result:
    if not (check.failed or check.no_topology):
        return passed("acs", "rdma_topo check passes")
    causes = ["data-direct-acs", "acs-redirect"]
    if check.failed and not any("iommu_group" in line for line in check.failed):
        causes.reverse()
    why = check.failed[-1] if check.failed else "it has no DMA function"
    tests = {
        "data-direct-acs": "a playbook of gpudirect-bw alone cannot register GPU memory (error 524)",
        "acs-redirect": "a playbook of gpudirect-bw alone works, but is slow",
    }
    problem = Problem(
        status="fail",
        cause=causes[0],
        parts=(node,),
        summary=f"{node} is not ready for Data Direct: {why}.",
        next=_RDMA_TOPO if check.failed else "Turn on Data Direct in the NIC's firmware, and power-cycle the node.",
        suspects=tuple(Suspect(cause=cause, parts=(node,), test=tests[cause]) for cause in causes),
        blocks=_NETWORK_CHECKS,
    )
    return Result.of("acs", problem)


def bridges_between(pairs: Sequence[tuple[pci.Place, pci.Place]]) -> list[str]:
    """The bridges that peer-to-peer traffic climbs, for the pairs that share a PCIe switch."""
    bridges: set[str] = set()
    for one, other in pairs:
        if one.shares_switch(other):
            shared = one.shared_with(other)
            bridges.update(one.route[shared:-1], other.route[shared:-1])
    return sorted(bridges)


def judge_acs(node: str, bridges: Sequence[str], redirecting: Sequence[str]) -> Result:
    if not redirecting:
        return passed("acs", f"off on {len(bridges)} bridges" if bridges else "no PCIe switch joins these devices")
    problem = Problem(
        status="fail",
        cause="acs-redirect",
        parts=(node,),
        summary=f"On {node}, ACS sends GPU traffic through the CPU at {', '.join(redirecting[:4])}.",
        next="Turn ACS off in the BIOS. A virtual machine needs it: turn ATS on there, and set `gpus: {acs: any}`.",
        blocks=_NETWORK_CHECKS,
    )
    return Result.of("acs", problem)


class Topology(Check):
    """The GPUs are all there, the PCIe links trained as well as their ends allow, and each rail has a GPU near it.

    ACS and Data Direct are held to the platform's rule.
    """

    name = "topology"
    uses_rails = False
    uses_gpus = True

    def requires(self, fabric: Fabric) -> Requires:
        tool = {"off": ("lspci",), "data-direct": ("rdma_topo",), "any": ()}[_rule(fabric)]
        return Requires(tools=("nvidia-smi",), partly=tool, root=bool(tool))

    async def run(self, context: Context) -> None:
        async def test_node(session: Session, node: Node) -> list[Result]:
            found = await gpus.compute(session, node.name)
            context.note(node.name, {"gpu driver": found[0].driver or "unknown"})
            for results in await asyncio.gather(*(test_gpu(gpu) for gpu in found)):
                context.report(*results)
            acs = [await _acs(session, node, found)] if _rule(context.fabric) != "any" else []
            return [passed("gpus", f"{len(found)} x {found[0].model}"), *acs]

        async def test_gpu(gpu: Gpu) -> list[Result]:
            async def test(session: Session, _: Group) -> list[Result]:
                place = await pci.of_address(session, gpu.node, gpu.address)
                width = {"pcie width": str(place.hops[0].trained.width)} if place.hops else {}
                context.note(gpu.name, {"model": gpu.model, "uuid": gpu.uuid, **width})
                return [judge_gpu(context.fabric, gpu, place)]

            return await tested(context, "pcie", Group(gpu.name, (gpu.name,)), test)

        async def test_port(session: Session, port: Port) -> list[Result]:
            nic = await pci.of_port(session, port)
            context.note(port.name, {"pcie": str(nic.hops[0].trained)} if nic.hops else {})
            return [judge_nic(context.fabric, port, nic), await guarded("gpu", _pairing(session, port, nic))]

        await each(context, "gpus", context.fabric.nodes, test_node)
        await each(context, "pcie", context.fabric.ports, test_port)


def _rule(fabric: Fabric) -> str:
    """Data Direct is a matter between GPU and NIC, so it does not arise without rails."""
    return "any" if fabric.gpus.acs == "data-direct" and not fabric.subnets else fabric.gpus.acs


async def _pairing(session: Session, port: Port, nic: pci.Place) -> Result:
    gpu = await gpus.of_port(session, port)
    return judge_pairing(port, nic, gpu, await pci.of_address(session, port.node, gpu.address))


async def _acs(session: Session, node: Node, found: Sequence[Gpu]) -> Result:
    try:
        if _rule(session.fabric) == "data-direct":
            return judge_data_direct(node.name, await pci.data_direct_check(session, node.name))
        places, nics = await asyncio.gather(
            asyncio.gather(*(pci.of_address(session, node.name, gpu.address) for gpu in found)),
            asyncio.gather(*(pci.of_port(session, port) for port in node.ports)),
        )
        bridges = bridges_between([(gpu, peer) for gpu in places for peer in (*nics, *places) if peer != gpu])
        on = await asyncio.gather(*(pci.redirects(session, node.name, bridge) for bridge in bridges))
        return judge_acs(node.name, bridges, [bridge for bridge, is_on in zip(bridges, on, strict=True) if is_on])
    except Obstacle as obstacle:
        return Result.of("acs", obstacle.problem.only_blocking())
