"""Whether a perftest run measured what was meant. Its exit status says little: it exits 0 having moved nothing."""

from collections.abc import Callable
from typing import TypeVar

from orchestrator.checks.base import Path, parts_of
from orchestrator.checks.dead_path import no_path
from orchestrator.probes import ping, rdma
from orchestrator.probes.answers import Answer, Obstacle
from orchestrator.probes.perftest import Run
from orchestrator.probes.remedies import BUILD_IT
from orchestrator.record.results import Problem, Status, Suspect
from orchestrator.spec.fabric import Port
from parsers.perftest import BandwidthRow, LatencyRow, Log

Row = TypeVar("Row", BandwidthRow, LatencyRow)


def _obstacle(status: Status, cause: str, parts: tuple[str, ...], summary: str, remedy: str) -> Obstacle:
    undecided = len(parts) > 1
    return Obstacle(Problem(status=status, cause=cause, parts=parts, summary=summary, next=remedy, undecided=undecided))


async def valid_row(run: Run, parse: Callable[[str], Log[Row]], size_bytes: int) -> Row:
    """The run's one row of results, or the obstacle that best explains why there is none to trust."""
    job, client = run.job, run.client
    path = Path(job.source, job.target)
    # When one end fails, the other has only a vague complaint, so look for a cause at each end first.
    for port, answer in ((job.target, run.server), (job.source, client)):
        if answer and answer.output.ending in ("exited", "missing"):
            _own_failure(run, port, answer, parse)
    if client is None:
        if run.server.output.exit_status is None:
            raise run.server.hang(job.tool)
        raise run.server.unreadable(run.server.complaint, job.tool)
    if client.output.ending == "deadline":
        raise await _silence(run, path)
    log = client.parsed(parse, client.ran(job.tool).everything, job.tool)
    if log.failure == "connect":
        raise await _refused(run, path)
    _right_path(run, path, log)
    if log.failure in ("retry-exceeded", "completion"):
        raise Obstacle(no_path(job.session.fabric, path, "RDMA writes do not get"))
    if log.error or not client.output.ok or [row.size_bytes for row in log.rows] != [size_bytes]:
        raise client.unreadable(log.error or f"it did not end with one row for {size_bytes} bytes", job.tool)
    _crossed_the_wire(run, path, log.rows[0].iterations * size_bytes)
    return log.rows[0]


def _own_failure(run: Run, port: Port, answer: Answer, parse: Callable[[str], Log[Row]]) -> None:
    """Raise what went wrong at this end by its own account."""
    tool, on_gpu = run.job.tool, bool(run.job.source_memory)
    log = answer.parsed(parse, answer.ran(tool).everything, tool)
    said = f"{tool} on {port.node} says: {log.error}"
    if log.failure == "memory-registration" and not on_gpu:
        raise _obstacle("fail", "memlock-low", (port.node,), said, "Lift the locked-memory limit; see preflight.")
    if log.failure == "memory-registration" and "524" in answer.everything:
        raise _obstacle("fail", "data-direct-acs", (port.node,), said, "Run `sudo rdma_topo check` there.")
    if log.failure == "memory-registration" or (log.failure == "cuda" and "DMA-BUF" in str(log.error)):
        remedy = "Use NVIDIA's open kernel modules, which have DMA-BUF, or run `sudo modprobe nvidia-peermem` there."
        raise _obstacle(
            "fail", "gdr-missing", (port.node,), f"{said.rstrip('.')}; the NIC cannot reach GPU memory.", remedy
        )
    if log.failure == "cuda":
        raise _obstacle("error", "perftest-unsuitable", (port.node,), said, BUILD_IT.format("perftest"))
    if log.failure == "port-down":
        ends = tuple(end.name for end in run.job.session.fabric.cable(port))
        raise _obstacle("fail", "link-down", ends, f"{port} was down when {tool} started.", "Run the link check.")
    if log.failure == "mismatch":
        nodes = (run.job.source.node, run.job.target.node)
        raise _obstacle("fail", "version-skew", nodes, said, "Install the same perftest on both nodes.")
    if log.failure in ("no-device", "listen", "usage"):
        raise answer.unreadable(str(log.error), tool)
    if on_gpu and not log.error and not log.gpu_memory:
        raise answer.unreadable("it shows no sign of a buffer on the GPU", tool)


async def _silence(run: Run, path: Path) -> Obstacle:
    job = run.job
    if run.unanswered or not await ping.passes(job.session, path.source, run.target_address):
        return await _refused(run, path)
    nodes = (path.source.node, path.target.node)
    summary = f"{job.tool} from {path.source} to {path.target} did not finish and was stopped, though pings pass."
    return _obstacle("error", "tool-hangs", nodes, summary, "Run the commands in the evidence by hand; read `dmesg`.")


async def _refused(run: Run, path: Path) -> Obstacle:
    session = run.job.session
    if not await ping.passes(session, path.source, run.target_address):
        return Obstacle(no_path(session.fabric, path, "Nothing gets"))
    node = path.target.node
    subnets = ", ".join(dict.fromkeys(map(str, session.fabric.subnets)))
    problem = Problem(
        status="fail",
        cause="firewall-blocks-control",
        parts=(node,),
        summary=f"{node} answers pings and listens on TCP port {run.tcp_port}, but {path.source.node} cannot connect.",
        next=f"Allow TCP from {subnets} in the firewall of {node}. NCCL needs that too.",
        suspects=tuple(
            Suspect(cause="firewall-blocks-control", parts=(name,), test=f"`sudo nft list ruleset` on {name}")
            for name in (node, path.source.node)
        ),
    )
    return Obstacle(problem)


def _right_path(run: Run, path: Path, log: Log[Row]) -> None:
    assert run.client is not None
    wanted = rdma.mtu_for(run.job.session.fabric.mtu)
    if log.mtu_bytes and log.mtu_bytes < wanted:
        summary = f"RDMA from {path.source} to {path.target} ran at MTU {log.mtu_bytes}, not {wanted}."
        raise _obstacle("fail", "mtu-host-mismatch", parts_of(path), summary, "Run the addressing check.")
    if not log.error and not (log.device == path.source.device and log.mtu_bytes and log.bidirectional is False):
        raise run.client.unreadable(f"its banner does not show a one-way test on {path.source.device}", run.job.tool)


def _crossed_the_wire(run: Run, path: Path, payload_bytes: int) -> None:
    for port, moved in ((path.source, run.sent_bytes), (path.target, run.received_bytes)):
        # Half is enough: some NICs update these counters only now and then.
        if moved is None or moved < payload_bytes / 2:
            saw = "it has no byte counter" if moved is None else f"its counters saw {moved}"
            summary = f"{run.job.tool} reports {payload_bytes} bytes through {port}, but {saw}."
            remedy = "The traffic took another way, or stayed inside the NIC. Check the node's `devices` and routes."
            raise _obstacle("error", "wire-silent", (port.name,), summary, remedy)
