import asyncio
import functools
import statistics
from collections.abc import Iterator, Sequence

from orchestrator.checks import gpu_readiness, limits, repeats
from orchestrator.checks.base import Check, Context, Group, Requires, about, unblocked
from orchestrator.probes import gpus, nvbandwidth, pci
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.gpus import Gpu
from orchestrator.record.results import Limit, Problem, Result
from orchestrator.spec.fabric import Fabric, Node
from orchestrator.spec.playbook import LimitShape
from parsers.nvbandwidth import Log

TESTS = {
    "host_to_device": "host_to_device_memcpy_ce",
    "device_to_host": "device_to_host_memcpy_ce",
    "device_to_device": "device_to_device_memcpy_write_ce",
}
# Fewer figures than this cannot vouch for each other.
_PEERS = 4
_REMEDY = "Check the GPU's PCIe link while it is busy, and its clocks and throttle reasons, with `nvidia-smi -q`."


def limit(fabric: Fabric, metric: str, places: Sequence[pci.Place] = (), figures: Sequence[float] = ()) -> Limit | None:
    """A share is of what PCIe could carry for the GPUs at `places` at its best, not of what it trained at.

    `figures` are those of the whole matrix. Where most are beyond PCIe, another link carries the copies, and a cell
    that fell back to PCIe must not pass.
    """
    link = pci.slowest(hop.possible for place in places for hop in place.hops)
    if link is None:
        return limits.derive(fabric, Nvbandwidth.name, metric)
    rate, of = link.rate_gbps / 8, f"PCIe {link}"
    if figures and (typical := statistics.median_high(figures)) > rate:
        if len(figures) < _PEERS:
            return limits.derive(fabric, Nvbandwidth.name, metric)
        rate, of = typical, "the median of this node"
    elif len(places) == 2 and not places[0].shares_switch(places[1]):
        rate, of = rate / 2, f"half of {of}, as these GPUs meet only at a CPU"
    return limits.derive(fabric, Nvbandwidth.name, metric, rate, f"{rate:.0f} GB/s, {of}")


def _cells(metric: str, found: Sequence[Gpu]) -> Iterator[tuple[int, int, str, tuple[Gpu, ...]]]:
    """Row, column, subject and GPUs of every cell that must hold a figure."""
    for column, gpu in enumerate(found):
        if metric == "device_to_device":
            yield from ((row, column, f"{o.name}->{gpu.name}", (o, gpu)) for row, o in enumerate(found) if o != gpu)
        else:
            yield 0, column, gpu.name, (gpu,)


def judge(fabric: Fabric, metric: str, log: Log, places: dict[Gpu, pci.Place]) -> list[Result]:
    test = next((test for test in log.tests if test.name == TESTS[metric] and test.status == "passed"), None)
    whole = test is not None and {len(row) for row in test.matrix} == {len(places)}
    figures = [value for cells in (test.matrix if test else ()) for value in cells if value]
    results = []
    for row, column, name, involved in _cells(metric, list(places)):
        parts, called = tuple(gpu.name for gpu in involved), " and ".join(map(str, involved))
        value = test.matrix[row][column] if test and whole and row < len(test.matrix) else None
        if value is None:
            problem = Problem(
                status="error",
                cause="test-waived",
                parts=parts,
                summary=f"nvbandwidth waived {TESTS[metric]}, or gave no figure, for {called}.",
                next="These GPUs have no peer access: see `nvidia-smi topo -p2p w`, ACS and the IOMMU."
                if len(involved) > 1
                else "Read its output in the evidence, and run the same command by hand.",
            )
            result = Result.of(metric, problem)
        else:
            measured = Result(
                metric=metric, status="pass", value=value, unit="GB/s", parameters={"test": TESTS[metric]}
            )
            what = f"{metric.replace('_', ' ').capitalize()} bandwidth of {called} is"
            floor = limit(fabric, metric, [places[gpu] for gpu in involved], figures)
            result = limits.judge(measured, floor, parts, what, _REMEDY)
        results.append(about(Group(name, parts), result))
    return results


class Nvbandwidth(Check):
    """Copies from host to GPU, from GPU to host and, with several GPUs, between each pair. Every cell is judged.

    A waived test is not a pass. Busy GPUs are reported and left alone.
    """

    name = "nvbandwidth"
    limit_shape = LimitShape("min", "GB/s", metrics=tuple(TESTS))
    uses_rails = False
    uses_gpus = True

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("nvidia-smi", *gpu_readiness.on_host(fabric, nvbandwidth.TOOL)))

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(**{metric: limit(fabric, metric) for metric in _metrics(fabric)})

    def estimate_s(self, fabric: Fabric) -> float:
        return 30

    async def run(self, context: Context) -> None:
        nodes = unblocked(context, "host_to_device", context.fabric.nodes)
        await asyncio.gather(
            *(repeats.measure(context, functools.partial(_take, context, node), [node.name]) for node in nodes)
        )


def _metrics(fabric: Fabric) -> list[str]:
    return [metric for metric in TESTS if metric != "device_to_device" or fabric.gpus.count > 1]


async def _take(context: Context, node: Node) -> list[Result]:
    session, metrics = context.nodes.session(), _metrics(context.fabric)
    try:
        found = await gpus.idle(session, node.name)
        located = await asyncio.gather(*(pci.of_address(session, gpu.node, gpu.address) for gpu in found))
        log = await nvbandwidth.run(session, node.name, found, [TESTS[metric] for metric in metrics])
    except Obstacle as obstacle:
        return [about(node, Result.of(metrics[0], obstacle.problem), session)]
    evidence = tuple(sorted(set(session.evidence)))
    results = [
        result
        for metric in metrics
        for result in judge(context.fabric, metric, log, dict(zip(found, located, strict=True)))
    ]
    return [result.model_copy(update={"evidence": evidence}) for result in results]
