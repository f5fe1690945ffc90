"""One round of perftest. Each path gets a valid figure that is yet to be judged, or the reason why it has none."""

import asyncio
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from orchestrator.checks.base import Requires, about
from orchestrator.checks.gpus import gpu_readiness
from orchestrator.diagnosis.rounds import Path, parts_of
from orchestrator.probes import gpus, network, perftest, ping, rdma
from orchestrator.probes.answers import GET_CUDA_PERFTEST, Answer, Obstacle, attempt
from orchestrator.probes.counters import Direction
from orchestrator.probes.nodes import Nodes, RunState, Session
from orchestrator.probes.perftest import GpuBuffer, PerftestOptions, PerftestRun, Words
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Problem, Result, Status, Suspect, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from parsers.perftest import (
    BandwidthRow,
    LatencyRow,
    PerftestLog,
    _find_failure,
    parse_bandwidth,
    parse_latency,
    shows_gpu_memory,
)


def no_path(fabric: Fabric, path: Path, what: str) -> Problem:
    """`what` starts the sentence, as in "No ping gets"."""
    ends, vlan = parts_of(path), fabric.topology.leaf(path.source) and fabric.vlan(path.source)
    tests = {
        causes.CABLES_SWAPPED: fabric.routed == "link" and "whether each cable is in the switch port with its subnet",
        causes.RAILS_CROSSED: "the cabling check, or the labels on the cable",
        causes.LINK_DOWN: "the link check",
        causes.WRONG_VLAN: vlan and f"whether both switch ports carry VLAN {vlan} tagged",
        causes.FIREWALL_BLOCKS_CONTROL: "`sudo nft list ruleset` on both nodes",
        causes.MTU_SWITCH_BLACKHOLE: fabric.topology.leaf(path.source) and "jumbo-ping",
    }
    return Problem(
        status="fail",
        cause=causes.NO_PATH,
        parts=ends,
        summary=f"{what} from {path.source} to {path.target}.",
        next="Run the link, cabling and jumbo-ping checks; where they cannot tell, trace the cable by hand.",
        suspects=tuple(
            Suspect(cause=cause, parts=ends, test=test) for cause, test in tests.items() if isinstance(test, str)
        ),
        undecided=True,
    )


Row = TypeVar("Row", BandwidthRow, LatencyRow)


class Silent(Exception):
    """The client could not connect or never ended. Why, only more questions can tell."""


def _obstacle(status: Status, cause: Cause, parts: tuple[str, ...], summary: str, remedy: str) -> Obstacle:
    undecided = len(parts) > 1
    return Obstacle(fault(cause, parts, summary, remedy, status, undecided=undecided))


def valid_row(run: PerftestRun, parse: Callable[[str], PerftestLog[Row]], size_bytes: int) -> Row:
    """The run's one row of results. Raises `Silent`, or the obstacle that best explains why there is none to trust."""
    if obstacle := run.obstacle:
        raise obstacle
    server, client, tool = run.server, run.client, run.test.tool
    assert server, "only an obstacle keeps a server from starting"
    # When one end fails, the other has only a vague complaint, so look for a cause at each end first.
    ended_well = server.output.ok and client and client.output.ok
    if not ended_well or (run.test.gpu_options and not shows_gpu_memory(server.output.stdout)):
        _own_failure(run, run.target, server, parse)
    if client is None:
        raise server.hang(tool) if server.output.exit_status is None else server.unreadable(server.error_text, tool)
    _own_failure(run, run.source, client, parse)
    if server.output.ending == "deadline" and not client.output.ok:
        raise server.unreadable("its server ran out of time while other nodes were waited for", tool)
    if client.output.ending == "deadline":
        raise Silent
    log = client.parsed(parse, client.ran(tool).combined, tool)
    # Where TCP takes another way, a dead rail first shows when the kernel cannot resolve the peer's GID.
    fabric = run.sender.session.fabric
    if log.failure == "connect" or (fabric.addressed and not fabric.tcp_on_rails and _unresolved(run)):
        raise Silent
    _right_path(run, client, log)
    if log.failure in ("retry-exceeded", "completion"):
        raise Obstacle(no_path(run.sender.session.fabric, Path(run.source, run.target), "RDMA writes do not get"))
    if log.error or not client.output.ok or [row.size_bytes for row in log.rows] != [size_bytes]:
        raise client.unreadable(log.error or f"it did not end with one row for {size_bytes} bytes", tool)
    return log.rows[0]


def _unresolved(run: PerftestRun) -> bool:
    failures = (
        _find_failure(end.combined.splitlines()) for end in (run.client, run.server) if end and not end.output.ok
    )
    return any(failure and failure[0] == "gid" for failure in failures)


def _own_failure(run: PerftestRun, port: Port, answer: Answer, parse: Callable[[str], PerftestLog[Row]]) -> None:
    """Raise what went wrong at this end by its own account."""
    if answer.output.ending not in ("exited", "missing"):
        return
    tool, on_gpu = run.test.tool, bool(run.test.gpu_options)
    log = answer.parsed(parse, answer.ran(tool).combined, tool)
    if not log.error:
        if on_gpu and not log.gpu_memory:
            raise answer.unreadable("it shows no sign of a buffer in GPU memory", tool)
        return
    said = f"{tool} on {port.node} says: {log.error}"
    if log.failure == "memory-registration" and not on_gpu:
        raise _obstacle("fail", causes.MEMLOCK_LOW, (port.node,), said, "Lift the locked-memory limit; see preflight.")
    if log.failure == "memory-registration" and "error=524" in answer.combined:
        raise _obstacle("fail", causes.DATA_DIRECT_ACS, (port.node,), said, "Run `sudo rdma_topo check` there.")
    if log.failure == "memory-registration" or (log.failure == "cuda" and "DMA-BUF" in log.error):
        remedy = "Use NVIDIA's open kernel modules, which have DMA-BUF, or run `sudo modprobe nvidia-peermem` there."
        raise _obstacle(
            "fail", causes.GDR_MISSING, (port.node,), f"{said.rstrip('.')}; the NIC cannot reach GPU memory.", remedy
        )
    if log.failure == "cuda":
        raise _cuda_failure(port.node, log.error, said)
    if log.failure == "port-down" and log.error.endswith("Init"):
        summary = f"No subnet manager had configured {port} when {tool} started."
        raise _obstacle("fail", causes.IB_SM_OR_PKEY, (port.name,), summary, "Run the link check.")
    if log.failure == "port-down":
        ends = tuple(end.name for end in run.sender.session.fabric.topology.cable(port))
        raise _obstacle("fail", causes.LINK_DOWN, ends, f"{port} was down when {tool} started.", "Run the link check.")
    if log.failure == "mismatch":
        nodes = (run.source.node, run.target.node)
        raise _obstacle("fail", causes.VERSION_SKEW, nodes, said, "Install the same perftest on both nodes.")
    if log.failure in ("no-device", "listen", "usage", "clock"):
        busy = "it could not time the CPU's cycles, as on a busy host: " if log.failure == "clock" else ""
        raise answer.unreadable(busy + log.error, tool)


def _cuda_failure(node: str, error: str, said: str) -> Obstacle:
    if not error.startswith(("cuInit", "cuDeviceGetByPCIBusId")):
        blocks = Requires(gpu_perftest=True).tags
        return Obstacle(fault(causes.PERFTEST_UNSUITABLE, (node,), said, GET_CUDA_PERFTEST, "error", blocks=blocks))
    remedy = "CUDA could not open the GPU. Check that this login, and any container that it runs in, may use it."
    return _obstacle("error", causes.TOOL_FAILED, (node,), said, remedy)


def untimed(run: PerftestRun) -> bool:
    """Whether the client failed only to time the CPU's cycles, which it seldom does twice."""
    failure = _find_failure(run.client.combined.splitlines()) if run.client else None
    return bool(failure and failure[0] == "clock")


def _right_path(run: PerftestRun, client: Answer, log: PerftestLog[Row]) -> None:
    fabric = run.sender.session.fabric
    wanted = fabric.infiniband.rdma_mtu if fabric.infiniband else rdma.mtu_for(fabric.mtu)
    if log.mtu_bytes and log.mtu_bytes < wanted:
        summary = f"RDMA from {run.source} to {run.target} ran at MTU {log.mtu_bytes}, not {wanted}."
        remedy = "Run the addressing check."
        if fabric.infiniband:
            remedy = "Compare active_mtu in `ibv_devinfo` at both ends. The subnet manager sets it."
        raise _obstacle("fail", causes.MTU_HOST_MISMATCH, (run.source.name, run.target.name), summary, remedy)
    if not log.error and not (log.device == run.source.device and log.mtu_bytes and log.bidirectional is False):
        raise client.unreadable(f"its banner does not show a one-way test on {run.source.device}", run.test.tool)


def off_the_wire(payload_bytes: Mapping[PerftestRun, int]) -> Iterator[tuple[PerftestRun, Obstacle]]:
    """The runs whose bytes a port's counters did not see. A port that several share must have seen them all."""
    totals: dict[tuple[str, int, Direction], int] = defaultdict(int)
    for run, payload in payload_bytes.items():
        totals[run.source.node, run.source.index, "sent"] += payload
        totals[run.target.node, run.target.index, "received"] += payload
    for run in payload_bytes:
        ways: tuple[Direction, ...] = ("sent", "received")
        for ends, port, direction in zip((run.sender, run.receiver), (run.source, run.target), ways, strict=True):
            total, moved = totals[port.node, port.index, direction], ends.moved_bytes(port, direction)
            # Half is enough: some NICs update these counters only now and then.
            if moved is None or moved < total / 2:
                saw = "it has no byte counter" if moved is None else f"its counters saw {moved}"
                summary = f"{run.test.tool} reports {total} bytes through {port}, but {saw}."
                remedy = (
                    "The traffic took another way, or stayed inside the NIC. Check the node's `devices` and routes."
                )
                yield run, _obstacle("error", causes.WIRE_SILENT, (port.name,), summary, remedy)
                break


async def explain(session: Session, run: PerftestRun) -> Problem:
    assert run.client, "a client that never ran is not silent"
    fabric, source, target = session.fabric, run.source, run.target
    if fabric.addressed and not await ping.passes(session, source, run.target_address):
        return no_path(fabric, Path(source, target), "Nothing gets")
    if _unresolved(run):
        return run.client.unreadable("its queue pairs could not be connected, though pings pass", run.test.tool).problem
    if run.unanswered or run.client.output.ending != "deadline":
        return await _out_of_reach(session, run) or _refused(session, run)
    if run.never_called:
        return run.client.hang(run.test.tool).problem
    summary = f"{run.test.tool} from {source} to {target} connected, but did not finish and was stopped."
    remedy = "Run the commands in the evidence by hand; read `dmesg`."
    return fault(causes.TOOL_HANGS, (source.node, target.node), summary, remedy, "error", undecided=True)


async def _out_of_reach(session: Session, run: PerftestRun) -> Problem | None:
    """Why the nodes cannot connect by their login addresses, where that is no firewall's doing."""
    own, theirs, nodes = run.sender.management, run.receiver.management, (run.source.node, run.target.node)
    if not (own and theirs):
        return None
    why = f"both log in at {own}" if own == theirs else None
    for node, address in zip(nodes, (own, theirs), strict=True):
        entries = (await network.detailed_interfaces(session, node)).values()
        if vrf := next((each.vrf for each in entries if address in (held.ip for held in network.cidrs(each))), None):
            why = f"{node} has its login address, {address}, in the VRF {vrf}"
    if not why:
        return None
    summary = f"{run.test.tool} cannot set up between {' and '.join(nodes)} over the management network: {why}."
    remedy = "Log in at addresses by which the nodes reach each other. If those are in a VRF, run sshd inside it."
    return fault(causes.TOOL_FAILED, nodes, summary, remedy, "error", undecided=True)


def _refused(session: Session, run: PerftestRun) -> Problem:
    fabric, node, caller = session.fabric, run.target.node, run.source.node
    if fabric.tcp_on_rails:
        listens = f"answers pings and listens on TCP port {run.tcp_port}"
        callers = ", ".join(dict.fromkeys(map(str, fabric.subnets)))
    else:
        listens = f"listens on TCP port {run.tcp_port} of its login address, {run.server_address}"
        callers = "the other nodes' management addresses"
    return Problem(
        status="fail",
        cause=causes.FIREWALL_BLOCKS_CONTROL,
        parts=(node,),
        summary=f"{node} {listens}, but {caller} cannot connect.",
        next=f"Allow TCP from {callers} in the firewall of {node}. NCCL needs that too.",
        suspects=tuple(
            Suspect(cause=causes.FIREWALL_BLOCKS_CONTROL, parts=(name,), test=f"`sudo nft list ruleset` on {name}")
            for name in (node, caller)
        ),
    )


@dataclass
class Hangs:
    """The results that showed a hang earlier in this run. Each further try would cost a whole round its timeout."""

    of_node: dict[str, Result] = field(default_factory=dict)
    of_pair: dict[str, dict[str, Result]] = field(default_factory=lambda: defaultdict(dict))
    """Those that could be either node's, by each node and then by the other."""

    def earlier(self, path: Path) -> Result | None:
        source, target = path.source.node, path.target.node
        return self.of_node.get(source) or self.of_node.get(target) or self.of_pair[source].get(target)

    def note(self, results: Sequence[Result]) -> list[Result]:
        """The results, with a pair's hang put down to the one of them that has also hung with another partner."""
        hung = [(n, r, r.problem) for n, r in enumerate(results) if r.problem and r.problem.cause == causes.TOOL_HANGS]
        for _, result, problem in hung:
            if len(problem.parts) == 2:
                one, other = problem.parts
                self.of_pair[one][other] = self.of_pair[other][one] = result
        noted = list(results)
        for place, result, problem in hung:
            nodes = [node for node in problem.parts if len(problem.parts) == 1 or len(self.of_pair[node]) > 1]
            if len(nodes) == 1:
                noted[place] = result.showing(problem.having(parts=(*nodes,), undecided=False))
                self.of_node.setdefault(nodes[0], noted[place])
        return noted


_BY_MEMORY = RunState(dict[str, Hangs])


def known_hangs(nodes: Nodes, memory: str) -> Hangs:
    """A node whose GPUs hang can still be tested from host memory."""
    return _BY_MEMORY.of(nodes).setdefault(memory, Hangs())


BANDWIDTH_TOOL, LATENCY_TOOL = "ib_write_bw", "ib_write_lat"
Memory = Literal["host", "gpu"]
# A round trip that takes longer than this is a hang.
_SLOWEST_ROUND_TRIP_S = 0.01
# Programs that are started together end about this far apart on a busy node.
_USUAL_STAGGER_S = 1
_TRIES_TO_OVERLAP = 3
_MARGINS_S = RunState(dict[str, int])
"""By kind of memory, the warm-up that the nodes have turned out to need."""
_GPU_BUFFERS = RunState(dict[str, dict[int, GpuBuffer]])


@dataclass(frozen=True)
class Writes:
    seconds: int
    size_bytes: int
    queue_pairs: int
    memory: Memory


@dataclass(frozen=True)
class _Reading(Generic[Row]):
    """How a result is had from a tool's output."""

    metric: str
    memory: Memory
    size_bytes: int
    parse: Callable[[str], PerftestLog[Row]]
    figures: Callable[[Row], dict[str, Any]]
    """The fields of the result, or none where the row lacks what they need."""


async def bandwidth(nodes: Nodes, paths: Sequence[Path], writes: Writes) -> list[Result]:
    """All the paths at once. A port may send on one and receive on several.

    Pairs take different times to set up, on GPUs by seconds, and perftest cannot make them wait for each other. It does
    leave a margin at each end unmeasured. While that is wider than the stagger, every figure is taken under the whole
    load; where it is not, the round is run again with a wider one, which later rounds keep. It is also run
    again for a client that could not time itself.
    """

    def figures(row: BandwidthRow) -> dict[str, Any]:
        return {"value": row.average_gbps, "unit": "Gb/s", "parameters": vars(writes)}

    reading = _Reading("bandwidth", writes.memory, writes.size_bytes, parse_bandwidth, figures)
    margins_s, results = _MARGINS_S.of(nodes), dict[int, Result]()
    left = list(range(len(paths)))
    for tries_left in reversed(range(_TRIES_TO_OVERLAP)):
        margin_s = max(writes.seconds // 4, margins_s.get(writes.memory, 0))
        taken, took_s, unclocked = await _round(nodes, [paths[n] for n in left], _timed(writes, margin_s), reading)
        for place, result in zip(left, taken, strict=True):
            results[place] = _citing(result, results[place]) if place in results else result
        stagger_s = max(took_s.values(), default=0) - min(took_s.values(), default=0)
        if stagger_s > max(margin_s, _USUAL_STAGGER_S):
            margins_s[writes.memory] = math.ceil(1.5 * stagger_s)
        elif not (unclocked and tries_left):
            break
        left = [left[n] for n in sorted([*took_s, *(unclocked if tries_left else ())])]
    else:
        usual_s = statistics.median_low(took_s.values())
        for place, own_s in zip(left, took_s.values(), strict=True):
            if abs(own_s - usual_s) > margin_s / 2:
                result = about(paths[place], Result.of("bandwidth", _staggered(paths[place], own_s - usual_s)))
                results[place] = _citing(result, results[place])
    return list(results.values())


def _citing(result: Result, earlier: Result) -> Result:
    return result.having(evidence=tuple(sorted({*earlier.evidence, *result.evidence})))


def _timed(writes: Writes, margin_s: int) -> PerftestOptions:
    wider_s = margin_s - writes.seconds // 4
    seconds = writes.seconds + 2 * wider_s
    options: Words = ("-s", str(writes.size_bytes), "-q", str(writes.queue_pairs), "-D", str(seconds))
    options += (*(("-f", str(margin_s)) if wider_s else ()), "--report_gbits")
    return PerftestOptions(BANDWIDTH_TOOL, options, seconds, _gpu_options if writes.memory == "gpu" else None)


async def _gpu_options(session: Session, ports: Sequence[Port]) -> Mapping[int, GpuBuffer]:
    """Which GPU a port uses is learned once, but a job can take the GPUs at any time."""
    node = ports[0].node
    known = _GPU_BUFFERS.of(session.nodes).setdefault(node, {})
    if new := [port for port in ports if port.index not in known]:
        found = await asyncio.gather(*(gpu_readiness.perftest_options(session, port) for port in new))
        known.update(zip((port.index for port in new), found, strict=True))
    else:
        await gpus.unused(session, node)
    return known


def _staggered(path: Path, later_s: float) -> Problem:
    summary = (
        f"{BANDWIDTH_TOOL} from {path.source} to {path.target} ran {abs(later_s):.0f} s "
        f"{'after' if later_s > 0 else 'before'} the rest of its round, so it was not measured under their load."
    )
    remedy = "Look on both nodes for what slows a program's start, such as GPUs without persistence mode."
    return fault(causes.TOOL_FAILED, (path.source.node, path.target.node), summary, remedy, "error", undecided=True)


async def latency(nodes: Nodes, paths: Sequence[Path], size_bytes: int, iterations: int) -> list[Result]:
    def figures(row: LatencyRow) -> dict[str, Any]:
        reason = f"99th percentile {row.p99_us:g} us" if row.p99_us else ""
        parameters = {"memory": "host", "size_bytes": size_bytes}
        found = {"value": row.average_us, "unit": "us", "reason": reason, "parameters": parameters}
        return found if row.average_us else {}

    test = PerftestOptions(
        LATENCY_TOOL, ("-s", str(size_bytes), "-n", str(iterations)), iterations * _SLOWEST_ROUND_TRIP_S
    )
    reading = _Reading("latency", "host", size_bytes, parse_latency, figures)
    results, _, unclocked = await _round(nodes, paths, test, reading)
    if unclocked:
        again, _, _ = await _round(nodes, [paths[place] for place in unclocked], test, reading)
        for place, result in zip(unclocked, again, strict=True):
            results[place] = _citing(result, results[place])
    return results


async def _round(
    nodes: Nodes, paths: Sequence[Path], test: PerftestOptions, reading: _Reading[Row]
) -> tuple[list[Result], dict[int, float], list[int]]:
    """A result for each path; by place, how long each client took that gave a figure; the places of untimed ones."""
    hangs = known_hangs(nodes, reading.memory)
    earlier = [hangs.earlier(path) for path in paths]
    tried = {place: path for place, path in enumerate(paths) if not earlier[place]}
    runs = await perftest.run_round(nodes, test, [(path.source, path.target) for path in tried.values()])
    sessions = {run: run.session() for run in runs}
    rows, problems = await _validated(sessions, reading)
    results, took_s = [], {}
    for (place, path), run in zip(tried.items(), runs, strict=True):
        if run in problems:
            results.append(about(path, Result.of(reading.metric, problems[run]), sessions[run]))
            continue
        assert run.client, "a row comes from a client"
        took_s[place] = run.client.output.duration_s
        parts, evidence = (path.source.name, path.target.name), tuple(sorted(set(sessions[run].evidence)))
        fields = {"subject": path.name, "parts": parts, "evidence": evidence, **reading.figures(rows[run])}
        results.append(Result(metric=reading.metric, status="pass", **fields))
    fresh = iter(hangs.note(results))
    results = [
        about(path, hang.having(metric=reading.metric)) if hang else next(fresh)
        for path, hang in zip(paths, earlier, strict=True)
    ]
    return results, took_s, [place for place, run in zip(tried, runs, strict=True) if run in problems and untimed(run)]


async def _validated(
    sessions: Mapping[PerftestRun, Session], reading: _Reading[Row]
) -> tuple[dict[PerftestRun, Row], dict[PerftestRun, Problem]]:
    rows: dict[PerftestRun, Row] = {}
    problems, silent = {}, []
    for run in sessions:
        try:
            rows[run] = valid_row(run, reading.parse, reading.size_bytes)
            if run.client and not reading.figures(rows[run]):
                raise run.client.unreadable(f"it shows no average {reading.metric}", run.test.tool)
        except Obstacle as obstacle:
            problems[run] = obstacle.problem
        except Silent:
            silent.append(run)
    for run, unseen in off_the_wire({run: row.iterations * reading.size_bytes for run, row in rows.items()}):
        problems[run] = unseen.problem
    explained = await asyncio.gather(*(attempt(explain(sessions[run], run)) for run in silent))
    for run, why in zip(silent, explained, strict=True):
        problems[run] = why.problem if isinstance(why, Obstacle) else why
    return rows, problems
