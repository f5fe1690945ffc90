import asyncio
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from orchestrator.checks.base import Benchmark, Context, Requires, tested
from orchestrator.checks.perftest.runs import no_path
from orchestrator.checks.ports.addressing import wrong_mtu
from orchestrator.diagnosis import limits, schedule
from orchestrator.diagnosis.retests import PathRetests
from orchestrator.diagnosis.rounds import Path, Procedure, parts_of
from orchestrator.probes import network, ping
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Limit, Problem, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.ip import Address
from orchestrator.topology.model import Port

_NO_LOSS = Limit(max=0, basis="no loss")


def judge_loss(fabric: Fabric, path: Path, losses: list[float]) -> Result:
    """`losses` holds one attempt in %, or two where the first lost some packets."""
    attempts = tuple(losses) if len(losses) > 1 else ()
    result = Result(metric="loss", status="pass", value=losses[-1], unit="%", limit=_NO_LOSS, attempts=attempts)
    if not any(losses):
        return result
    return result.showing(
        Problem(
            status="fail" if losses[-1] else "warn",
            cause=causes.PACKET_LOSS,
            parts=parts_of(path),
            summary=f"Pings from {path.source} to {path.target} lost {', then '.join(f'{n:.0f}%' for n in losses)}.",
            next=limits.swap_test(fabric, path.source),
            undecided=True,
        )
    )


def too_big(fabric: Fabric, path: Path, largest_bytes: int | None) -> Problem:
    """Every full-size packet was lost, though both hosts have the design's MTU."""
    if largest_bytes is None:
        return no_path(fabric, path, "No ping gets")
    remedy = f"Raise the MTU of the switch ports on this path to {fabric.mtu} or more."
    if fabric.topology.far_end(path.source):
        remedy = f"A plain cable cannot do that: look for a switch between them, and raise its MTU to {fabric.mtu}."
    return Problem(
        status="fail",
        cause=causes.MTU_SWITCH_BLACKHOLE,
        parts=parts_of(path),
        summary=f"The largest packet that gets from {path.source} to {path.target} is {largest_bytes} bytes, though "
        f"both have MTU {fabric.mtu}.",
        next=f"{remedy} Set a port's speed first: on some switches that resets its MTU.",
        undecided=True,
    )


@dataclass(frozen=True)
class _End:
    address: Address | Obstacle
    evidence: Sequence[int]

    def ready(self) -> Address:
        if isinstance(self.address, Obstacle):
            raise self.address
        return self.address


async def _look(session: Session, node: str, ports: Sequence[Port]) -> dict[Port, _End]:
    fabric = session.fabric
    try:
        found, entries = await asyncio.gather(
            network.addresses(session, node, ports), network.rail_interfaces(session, node)
        )
    except Obstacle as obstacle:
        return dict.fromkeys(ports, _End(obstacle, session.evidence))
    for port, address in found.items():
        # A jumbo ping can pass towards a port with a small MTU, which accepts the packet and fragments its reply.
        small = isinstance(address, Address) and port in entries and entries[port].mtu < fabric.mtu
        if small and (problem := wrong_mtu(fabric, port, entries[port].mtu)):
            found[port] = Obstacle(problem)
    return {port: _End(address, session.evidence) for port, address in found.items()}


class JumboPing(Benchmark):
    """Full-size pings that may not be fragmented, bound to the port, in both directions.

    Where they are lost, it finds the largest size that passes.
    """

    name = "jumbo-ping"
    unit = "%"

    count: int = Field(5, ge=1, le=1000, description="Pings per path.")

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (None if fabric.addressed else "the rails carry no IP")

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ping"))

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return {"loss": _NO_LOSS}

    def estimate_s(self, fabric: Fabric) -> float:
        return 1 + self.count * ping.INTERVAL_S

    def procedure(self, context: Context) -> Procedure[None]:
        field = schedule.field(context, "loss")
        yield from field.left_out
        # Pings are too light to disturb each other, so all the rounds go at once.
        paths = [path for paths in schedule.pairwise(field) for path in paths]
        yield from (yield from PathRetests(context, noisy=False).run([paths])).values()

    async def measure(self, context: Context, paths: Sequence[Path], metric: str) -> list[Result]:
        ports: dict[str, dict[Port, None]] = defaultdict(dict)
        for port in (end for path in paths for end in (path.source, path.target)):
            ports[port.node][port] = None
        looks = await asyncio.gather(*(_look(context.nodes.session(), node, list(own)) for node, own in ports.items()))
        test = functools.partial(self._test, {port: end for look in looks for port, end in look.items()})
        return await tested(context, "loss", paths, test)

    async def _test(self, ends: dict[Port, _End], session: Session, path: Path) -> list[Result]:
        fabric, ports = session.fabric, (path.source, path.target)
        session.evidence += [evidence for port in ports for evidence in ends[port].evidence]
        _, target = (ends[port].ready() for port in ports)

        async def loss() -> float:
            received = (await ping.send(session, path.source, target, fabric.mtu, self.count)).received or 0
            if received < self.count:  # An address that has gone meanwhile is the cause, not the path.
                await asyncio.gather(*(network.address(session, port) for port in ports))
            return 100 * (1 - received / self.count)

        losses = [await loss()]
        if losses[0]:
            losses.append(await loss())
        result = judge_loss(fabric, path, losses)
        if min(losses) < 100:
            return [result]
        largest_bytes = await ping.largest_packet(session, path.source, target, fabric.mtu)
        return [result.showing(too_big(fabric, path, largest_bytes))]
