"""Whether a run of nccl-tests measured what was meant, and if it did not, why."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.probes import mpi, nccl
from orchestrator.probes.answers import GET_NCCL_TESTS, Answer, Obstacle
from orchestrator.probes.nccl import NcclRun, job_wide
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Status, Suspect, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from parsers import nccl_tests

# What Open MPI and NCCL say when they try an interface that does not lead to the other node.
_WRONG_INTERFACE = re.compile(
    r"accepted a TCP connection|received unexpected process identifier|Bootstrap ?: Using \S{0,30}docker"
)
_NO_IMEX = "is available but not working on this system"
# Healthy jobs give these warnings too.
_HARMLESS = re.compile(r"NCCL plugin is not supported on device|ibv_query_port_speed failed")
_HANG_SUSPECTS = {
    causes.MPIRUN_WRONG_INTERFACE: "a two-line MPI program hangs too",
    causes.FIREWALL_BLOCKS_CONTROL: "write-bw fails to connect, or `sudo nft list ruleset` shows a port range",
    causes.VERSION_SKEW: "only some nodes load a network plugin, by the NET/Plugin lines in the evidence",
    causes.TOOL_HANGS: "the command in the evidence hangs on one node alone, or `dmesg` shows an Xid error",
}
# By a sign in NCCL's warning.
_FAILURE_SUSPECTS = {
    r"ibv_reg_mr.*Cannot allocate memory": {causes.MEMLOCK_LOW: "`ulimit -l` is not unlimited where the ranks run"},
    r"dmabuf_mr failed": {
        causes.DATA_DIRECT_ACS: "topology fails",
        causes.GDR_MISSING: "topology passes and gpudirect-bw fails",
    },
    r"Got completion|ibv_modify_qp": {
        causes.MTU_HOST_MISMATCH: "addressing or jumbo-ping fails",
        causes.GID_WRONG_TYPE: "roce fails, or something sets NCCL_IB_GID_INDEX",
        causes.NO_PATH: "write-bw fails too, or the two addresses in the warning are on different rails",
    },
}


def obstacle(
    status: Status,
    cause: Cause,
    parts: Sequence[str],
    summary: str,
    remedy: str,
    suspects: Mapping[Cause, str] | None = None,
) -> Obstacle:
    """`suspects` gives the test for each cause that looks alike. With them, any of the parts may be the one."""
    alike = tuple(Suspect(cause=each, parts=tuple(parts), test=test) for each, test in (suspects or {}).items())
    undecided = suspects is not None and len(parts) > 1
    return Obstacle(fault(cause, parts, summary, remedy, status, suspects=alike, undecided=undecided))


def not_launched(answer: Answer, nodes: Sequence[str], tool: str) -> Obstacle | None:
    """Why the ranks of a job between nodes never met or never ended, if that is what happened."""
    if _WRONG_INTERFACE.search(answer.combined):
        summary = f"The ranks of {tool} tried to meet on an interface that does not join the nodes."
        remedy = "Look for an interface named in OMPI_MCA_ or NCCL_SOCKET_ variables, on the nodes or in the inventory."
        return obstacle("fail", causes.MPIRUN_WRONG_INTERFACE, nodes, summary, remedy, {})
    if answer.output.ending == "deadline":
        summary, remedy = f"{tool} did not finish and was stopped.", "Read how far it got in the evidence."
        return obstacle("error", causes.TOOL_HANGS, nodes, summary, remedy, _HANG_SUSPECTS)
    return None


def whole_table(run: NcclRun) -> nccl_tests.NcclTestRun:
    """The run's one table, or the obstacle that best explains why there is none."""
    tables, tool = run.log.runs if run.log else (), run.tool
    if problem := version_skew(run.versions):
        raise Obstacle(problem)
    _one_job(run, tool, tables)
    _right_values(run, tool, tables)
    if len(tables) == 1 and not tables[0].error and run.answer.output.ok:
        return tables[0]
    if len(run.members) > 1 and (why := not_launched(run.answer, run.nodes, tool)):
        raise why
    try:
        run.answer.ran(tool)
    except Obstacle as unfinished:
        raise job_wide(unfinished, run.nodes) from unfinished
    raise _failure(run, tool)


def version_skew(versions: dict[str, str]) -> Problem | None:
    if not (versions and (odd := mpi.minority(versions))):
        return None
    shown, others = ", ".join(f"{name} has {versions[name]}" for name in odd[:4]), versions.keys() - odd
    usual = f", not {versions[min(others)]}" if others else ""
    summary = f"The nodes run different NCCL versions: {shown}{usual}."
    return obstacle("fail", causes.VERSION_SKEW, odd, summary, "Install the same NCCL on every node.").problem


def _one_job(run: NcclRun, tool: str, tables: Sequence[nccl_tests.NcclTestRun]) -> None:
    alone = {device.host for table in tables if table.ranks == 1 for device in table.devices}
    if len(run.members) > 1 and alone:
        names = [member.node.name for member in run.members if member.hostname in alone] or run.nodes
        summary = f"{tool} ran as separate copies, each believing that it is the only rank."
        remedy = (
            "It was built without MPI or against another MPI than mpirun's, or its container does not pass on the "
            f"PMIX_ variables and /tmp. {GET_NCCL_TESTS}"
        )
        raise obstacle("fail", causes.MPI_SINGLETONS, names, summary, remedy)


def _right_values(run: NcclRun, tool: str, tables: Sequence[nccl_tests.NcclTestRun]) -> None:
    sides = [side for table in tables for row in table.rows for side in (row.out_of_place, row.in_place)]
    if any(table.out_of_bounds for table in tables) or any(side.wrong for side in sides):
        remedy = (
            "Do not use these nodes for jobs. Run `dcgmi diag -r 3` on each, and read `dmesg` for Xid and ECC errors."
        )
        raise obstacle("fail", causes.NCCL_WRONG_VALUES, run.nodes, f"{tool} computed wrong values.", remedy, {})


def _failure(run: NcclRun, tool: str) -> Obstacle:
    """NCCL's warning says more than the error code that nccl-tests prints."""
    warned = {name: w for name, host in run.said.items() for w in reversed(host.warnings) if not _HARMLESS.search(w)}
    if broken := [name for name, host in run.said.items() if any(_NO_IMEX in text for text in host.warnings)]:
        summary = f"NCCL on {', '.join(broken[:4])} cannot share GPU memory over NVLink with other nodes."
        remedy = "Check `nvidia-imex-ctl -N` there, and that this user may open /dev/nvidia-caps-imex-channels."
        return obstacle("fail", causes.NVLINK_DOMAIN_BROKEN, broken, summary, remedy)
    why = (run.log and run.log.error) or mpi.error_text(run.answer)
    parts, suspects = run.nodes, {}
    for sign, tests in _FAILURE_SUSPECTS.items():
        if seen := {name: w for name, host in run.said.items() for w in host.warnings if re.search(sign, w)}:
            # Memory is registered within one node. A lost packet may be the other end's doing.
            warned, suspects, parts = seen, tests, run.nodes if causes.NO_PATH in tests else tuple(seen)
            break
    summary = f"{tool} gave no usable answer: {why.rstrip('.')}."
    if warned and not run.answer.output.ok:
        name, warning = next(iter(warned.items()))
        summary += f" NCCL on {name} warned: {warning[:200].rstrip('.')}."
    failed = obstacle("error", causes.TOOL_FAILED, parts, summary, "Read its output in the evidence.", suspects)
    return failed if parts == run.nodes else Obstacle(failed.problem.having(undecided=False))


# A rail that carried less than this share of the busiest rail's bytes carried only the start-up chatter.
_IDLE_SHARE = 0.01
_REMEDY_UNUSED = "Check that the job can open that device, and what /etc/nccl.conf and the inventory's `nccl` set."


def valid_table(fabric: Fabric, run: nccl.NcclRun, *, every_rail: bool) -> nccl_tests.NcclTestRun:
    """The run's one table, or the obstacle that best explains why there is none to trust."""
    launch = run.launch
    if launch.over == "rails" and run.answer.output.ending == "deadline":
        _over_rdma(run)  # TCP can be too slow to finish.
    table = whole_table(run)
    _right_ranks(run, run.tool, table)
    if any(row.out_of_place.wrong is None for row in table.rows):
        raise run.unreadable("it does not show that the values were checked")
    if launch.over == "nvlink":
        _off_the_wire(run, table.rows[-1].size_bytes)
    if launch.over == "rails" and launch.own_choice:
        # NCCL may leave any rail idle, or take NVLink in their place.
        _over_rdma(run)
        if fabric.gpus.nvlink_nodes == 1:
            _on_the_wire(run, table.rows[-1].size_bytes, every_rail=False)
    elif launch.over == "rails":
        # An InfiniBand port counts TCP over IPoIB as it does RDMA, so there only the log tells them apart.
        silent = [name for name in launch.logged if name not in run.said or not run.said[name].networks]
        if silent and fabric.infiniband:
            raise run.unreadable(f"NCCL's log does not show which network {', '.join(silent[:4])} used")
        _over_rdma(run)
        # In sendrecv only a node's first and last GPU use the network, and they may be far from every NIC.
        capable = fabric.gpus.gpudirect and not any(gpu.geforce for member in run.members for gpu in member.gpus)
        if capable and (launch.collective != "sendrecv" or fabric.gpus.count == 1):
            _with_gpudirect(run)
        _on_the_wire(run, table.rows[-1].size_bytes, every_rail=every_rail)
    return table


def _numbers(address: str) -> tuple[int, ...]:
    """The domain, bus and device of a PCI address, or as many of them as it has."""
    return tuple(int(field, 16) for field in re.findall(r"[0-9a-f]+", address.lower().removeprefix("0x"))[:3])


def _right_ranks(run: nccl.NcclRun, tool: str, table: nccl_tests.NcclTestRun) -> None:
    seen = Counter((device.host, _numbers(device.bus_id)) for device in table.devices)
    # Before 2.14.1 nccl-tests prints only a GPU's bus.
    printed = slice(1, 2) if any(len(address) == 1 for _, address in seen) else slice(3)
    planned = [(m.node.name, (m.hostname, _numbers(gpu.address)[printed])) for m in run.members for gpu in m.gpus]
    absent = Counter(place for _, place in planned) - seen
    if absent or table.ranks != len(planned):
        names = tuple(dict.fromkeys(name for name, place in planned if place in absent)) or run.nodes
        summary = f"{tool} should have run on {len(planned)} given GPUs, and its {table.ranks} ranks were not on them."
        remedy = "Check CUDA_VISIBLE_DEVICES in the inventory's `env`, and that a container keeps the host's name."
        raise obstacle("error", causes.WRONG_RANKS, names, summary, remedy)


def _over_rdma(run: nccl.NcclRun) -> None:
    if on_tcp := [name for name, host in run.said.items() if "Socket" in host.networks]:
        # The others may only have followed a node that found no device.
        blind = [name for name in on_tcp if run.said[name].no_ib_device] or on_tcp
        summary = f"NCCL on {', '.join(blind[:4])} used TCP sockets, not RDMA."
        remedy = "Let the job see /dev/infiniband and libibverbs, and check that nothing sets NCCL_IB_DISABLE."
        raise obstacle("fail", causes.NCCL_SOCKET_FALLBACK, blind, summary, remedy)


def _with_gpudirect(run: nccl.NcclRun) -> None:
    direct = {name for name, host in run.said.items() if host.net_gdrdma_channels}
    if staged := [name for name, host in run.said.items() if host.net_staged_channels and name not in direct]:
        summary = f"NCCL on {', '.join(staged[:4])} copied through host memory: no channel used GPUDirect."
        remedy = "Load the open kernel modules or nvidia-peermem, and check NCCL_NET_GDR_LEVEL and the job's rdma-core."
        raise obstacle("fail", causes.GDR_MISSING, staged, summary, remedy)
    if unknown := [name for name in run.launch.logged if name not in direct]:
        summary = f"NCCL on {', '.join(unknown[:4])} logged no channel through the network with GPUDirect."
        remedy = "Read its `via` lines in the evidence. "
        remedy += "If NVLink joins the nodes, set NCCL_MNNVL_ENABLE to 0 under `nccl: {env: ...}`."
        raise obstacle("error", causes.WIRE_SILENT, unknown, summary, remedy)


def with_data_direct(fabric: Fabric, run: nccl.NcclRun, gbytes_s: float) -> None:
    """For a figure that missed its limit. Without Data Direct, the data goes through a narrow link to the CPU."""
    plain = [name for name, host in run.said.items() if host.ib_ports and not host.data_direct]
    if plain and fabric.gpus.gpudirect == ("data-direct",):
        summary = f"NCCL on {', '.join(plain[:4])} did not use Data Direct, and reached only {gbytes_s:.1f} GB/s."
        remedy = (
            "Give the job, and its container, NCCL 2.27 or later and the host's libmlx5 and libibverbs. "
            "Check that nothing sets NCCL_IB_DATA_DIRECT=0."
        )
        raise obstacle("fail", causes.DATA_DIRECT_UNUSED, plain, summary, remedy)


def _ports(run: nccl.NcclRun) -> list[Port]:
    return [port for member in run.members for port in member.node.ports]


def _not_found(run: nccl.NcclRun, idle: Sequence[Port]) -> list[Port]:
    """The idle ports that NCCL does not list. A list counts only if it names every busy port of its node as we do."""
    listed = {name: host.ib_ports for name, host in run.said.items() if host.ib_ports}
    unlisted = [p for p in _ports(run) if p.node in listed and (p.device, p.number) not in listed[p.node]]
    other_names = {port.node for port in unlisted if port not in idle}
    return [port for port in unlisted if port.node not in other_names]


def _off_the_wire(run: nccl.NcclRun, size_bytes: int) -> None:
    """NCCL falls back to the NICs without a word, for one node that is outside the domain or for all of them."""
    if any(count > size_bytes for count in run.rdma_bytes.values()):
        summary = "NCCL sent its data over the rails, though NVLink should join these nodes."
        remedy = "Run the nvlink check, which reads each GPU's fabric state and partition."
        raise obstacle("fail", causes.NVLINK_DOMAIN_BROKEN, run.nodes, summary, remedy, {})


def _on_the_wire(run: nccl.NcclRun, size_bytes: int, *, every_rail: bool) -> None:
    ports, moved = _ports(run), run.rdma_bytes
    if uncounted := [port for port in ports if port not in moved]:
        summary = f"{uncounted[0]} has no byte counter, so NCCL's traffic cannot be seen there."
        remedy = "Check that this login sees the port's `counters` directory under /sys/class/infiniband."
        raise obstacle("error", causes.WIRE_SILENT, [port.name for port in uncounted], summary, remedy)
    least = _IDLE_SHARE * max(size_bytes, *moved.values())
    idle = [port for port in ports if moved[port] < least]
    busy_nodes = {port.node for port in ports if moved[port] >= least}
    if silent := [name for name in run.nodes if name not in busy_nodes]:
        summary = f"No rail of {', '.join(silent[:4])} counted NCCL's traffic as RDMA."
        remedy = (
            "The ranks found another way to each other, such as NVLink or TCP. Turn it off under `nccl: {env: ...}`."
        )
        raise obstacle("error", causes.WIRE_SILENT, silent, summary, remedy)
    if unseen := _not_found(run, idle):
        summary = f"NCCL did not find {', '.join(map(str, unseen[:4]))}, and sent nothing there."
        raise obstacle("fail", causes.ONE_RAIL_ONLY, [port.name for port in unseen], summary, _REMEDY_UNUSED)
    if idle and every_rail:
        # A port is also idle when the one at its far end is unused.
        summary = f"NCCL sent nothing over {', '.join(map(str, idle[:4]))}."
        suspects = {
            causes.ONE_RAIL_ONLY: "topology passes: look for NCCL_MAX_NCHANNELS or NCCL_NETDEVS_POLICY in the evidence",
            causes.WRONG_NUMA: "topology shows the NIC far from every GPU, so that NCCL passes it over",
        }
        raise obstacle("fail", causes.ONE_RAIL_ONLY, [port.name for port in idle], summary, _REMEDY_UNUSED, suspects)
