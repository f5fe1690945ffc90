"""Whether an nccl-tests run measured what was meant. It exits 0 over TCP, on one rail, and as separate copies."""

import re
from collections import Counter
from collections.abc import Sequence

from orchestrator.probes import nccl
from orchestrator.probes.answers import Obstacle, tool_missing
from orchestrator.probes.nccl import Member
from orchestrator.probes.remedies import BUILD_SCRIPT
from orchestrator.record.results import Problem, Status, Suspect
from orchestrator.spec.fabric import Fabric
from parsers import nccl_debug, nccl_tests
from parsers.errors import NotThisTool

# What Open MPI and NCCL say when they try an interface that does not lead to the other node.
_WRONG_INTERFACE = re.compile(
    r"accepted a TCP connection|received unexpected process identifier|Bootstrap ?: Using \S*docker"
)
# A rail that carried less than this share of the busiest rail's bytes carried only the start-up chatter.
_IDLE_SHARE = 0.01


def _obstacle(status: Status, cause: str, parts: Sequence[str], summary: str, remedy: str) -> Obstacle:
    return Obstacle(Problem(status=status, cause=cause, parts=tuple(parts), summary=summary, next=remedy))


def _names(members: Sequence[Member]) -> tuple[str, ...]:
    return tuple(member.node.name for member in members)


def valid_table(fabric: Fabric, members: Sequence[Member], collective: str, run: nccl.Run) -> nccl_tests.Run:
    """The run's one table, or the obstacle that best explains why there is none to trust."""
    answer, tool = run.answer, nccl.program(collective)
    try:
        hosts = nccl_debug.parse(answer.everything).hosts
    except NotThisTool:
        hosts = {}
    said = {member.node.name: hosts[member.hostname] for member in members if member.hostname in hosts}
    _same_version(said)
    if answer.output.ending == "deadline":
        raise _hang(members, tool, answer.everything)
    if answer.output.exit_status == 127 and len(members) > 1:
        raise Obstacle(tool_missing(members[0].node.name, tool).model_copy(update={"parts": _names(members)}))
    log = answer.parsed(nccl_tests.parse, answer.ran(tool).everything, tool)
    table = _one_table(members, tool, log)
    if table is None or table.error or not answer.output.ok:
        why = (table and table.error) or log.error or answer.complaint
        raise Obstacle(answer.unreadable(why, tool).problem.model_copy(update={"parts": _names(members)}))
    _right_ranks(members, tool, table)
    if table.out_of_bounds is None or any(row.out_of_place.wrong is None for row in table.rows):
        raise answer.unreadable("it does not show that the values were checked", tool)
    if len(members) > 1:
        if silent := [name for name in _names(members) if name not in said or not said[name].networks]:
            raise answer.unreadable(f"NCCL's log does not show which network {', '.join(silent)} used", tool)
        _over_rdma(fabric, said)
        _on_every_rail(members, said, run.wire_bytes, table.rows[-1].size_bytes if table.rows else 0)
    return table


def _same_version(said: dict[str, nccl_debug.Host]) -> None:
    versions = {name: host.nccl_version.partition("+")[0] for name, host in said.items() if host.nccl_version}
    if len(set(versions.values())) > 1:
        (usual, most), (_, next_most) = Counter(versions.values()).most_common(2)
        odd = [name for name, version in versions.items() if version != usual or most == next_most]
        shown = ", ".join(f"{name} has {versions[name]}" for name in odd[:4])
        summary = f"The nodes run different NCCL versions: {shown}" + ("." if most == next_most else f", not {usual}.")
        raise _obstacle("fail", "version-skew", odd, summary, "Install the same NCCL on every node.")


def _hang(members: Sequence[Member], tool: str, text: str) -> Obstacle:
    names = _names(members)
    tests = {
        "tool-hangs": "run the command in the evidence by hand, and read `dmesg` for Xid errors",
        "mpirun-wrong-interface": "a two-line MPI program hangs too; look for if_include in openmpi-mca-params.conf",
        "firewall-blocks-control": "write-bw fails to connect, or `sudo nft list ruleset` shows a port range",
        "version-skew": "the NCCL version lines in the evidence differ, or one node has a network plugin",
    }
    cause = "mpirun-wrong-interface" if _WRONG_INTERFACE.search(text) else "tool-hangs"
    order = sorted(tests, key=lambda other: other != cause) if len(members) > 1 else []
    wrong_interface = cause != "tool-hangs"
    return Obstacle(
        Problem(
            status="fail" if wrong_interface else "error",
            cause=cause,
            parts=names,
            summary=f"{tool} did not finish and was stopped"
            + (": its ranks tried to meet on an interface that does not join the nodes." if wrong_interface else "."),
            next="Look for an interface named in Open MPI's site settings, /etc/nccl.conf or the inventory's `env`."
            if wrong_interface
            else "Run the command in the evidence by hand.",
            suspects=tuple(Suspect(cause=other, parts=names, test=tests[other]) for other in order),
            undecided=len(names) > 1,
        )
    )


def _one_table(members: Sequence[Member], tool: str, log: nccl_tests.Log) -> nccl_tests.Run | None:
    if len(members) > 1 and any(table.ranks == 1 for table in log.runs):
        summary = f"{tool} ran as separate copies, each believing that it is the only rank."
        remedy = f"It was built without MPI, or against another MPI than mpirun's. {BUILD_SCRIPT.format('nccl-tests')}"
        raise _obstacle("fail", "mpi-singletons", _names(members), summary, remedy)
    if len(log.runs) != 1:
        return None
    table = log.runs[0]
    if table.out_of_bounds or any(side.wrong for row in table.rows for side in (row.out_of_place, row.in_place)):
        remedy = (
            "Do not use these nodes for jobs. Run `dcgmi diag -r 3` on each, and read `dmesg` for Xid and ECC errors."
        )
        raise _obstacle("fail", "nccl-wrong-values", _names(members), f"{tool} computed wrong values.", remedy)
    return table


def _right_ranks(members: Sequence[Member], tool: str, table: nccl_tests.Run) -> None:
    # nccl-tests prints a GPU's address without its function, and before 2.14 only its bus.
    expected = Counter((m.hostname, gpu.address.split(":")[1]) for m in members for gpu in m.gpus)
    seen = Counter(
        (d.host, (d.bus_id.split(":")[1:2] or [d.bus_id.removeprefix("0x")])[0].lower()) for d in table.devices
    )
    if table.ranks != expected.total() or seen != expected:
        summary = (
            f"{tool} should have run on {expected.total()} given GPUs, and its {table.ranks} ranks were not on them."
        )
        remedy = "Check CUDA_VISIBLE_DEVICES in the inventory's `env`, and that a container keeps the host's name."
        raise _obstacle("error", "wrong-ranks", _names(members), summary, remedy)


def _over_rdma(fabric: Fabric, said: dict[str, nccl_debug.Host]) -> None:
    if on_tcp := [name for name, host in said.items() if "Socket" in host.networks]:
        # The others may only have followed a node that found no device.
        blind = [name for name in on_tcp if said[name].no_ib_device] or on_tcp
        summary = f"NCCL on {', '.join(blind[:4])} used TCP sockets, not RDMA."
        remedy = "Let the job see /dev/infiniband and libibverbs, and check that nothing sets NCCL_IB_DISABLE."
        raise _obstacle("fail", "nccl-socket-fallback", blind, summary, remedy)
    if fabric.gpus.gpudirect and (staged := [n for n, host in said.items() if not host.net_gdrdma_channels]):
        summary = f"NCCL on {', '.join(staged[:4])} copied through host memory: no channel used GPUDirect."
        remedy = "Load the open kernel modules or nvidia-peermem, and check NCCL_NET_GDR_LEVEL and the job's rdma-core."
        raise _obstacle("fail", "gdr-missing", staged, summary, remedy)


def _on_every_rail(
    members: Sequence[Member], said: dict[str, nccl_debug.Host], wire_bytes: dict[str, int | None], size_bytes: int
) -> None:
    ports = [port for member in members for port in member.node.ports]
    least = _IDLE_SHARE * max(size_bytes, *(moved or 0 for moved in wire_bytes.values()))
    idle = [port for port in ports if (wire_bytes[port.name] or 0) < least]
    if len(idle) == len(ports):
        remedy = "The ranks found another way to each other, such as NVLink. Turn it off under `nccl: {env: ...}`."
        raise _obstacle("error", "wire-silent", _names(members), "No rail's counters saw NCCL's traffic.", remedy)
    if idle:
        # A port is also idle when the one at its far end is unused.
        unseen = [port for port in idle if port.device not in {d.partition(":")[0] for d in said[port.node].ib_devices}]
        culprits = unseen or idle
        summary = f"NCCL {'did not find' if unseen else 'sent nothing over'} {', '.join(map(str, culprits[:4]))}."
        remedy = "Check that the job can open that device, and what /etc/nccl.conf and the inventory's `nccl` set."
        raise _obstacle("fail", "one-rail-only", [port.name for port in culprits], summary, remedy)
