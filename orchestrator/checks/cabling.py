import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.changes import pending
from orchestrator.checks.base import Check, Context, Requires, each, passed
from orchestrator.probes import network, ping
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.changes import Change
from orchestrator.record.results import Problem, Result
from orchestrator.spec.fabric import Fabric, Port

_METRIC = "far end"
_DUPLICATE_DETECTION_S = 4


def judge(fabric: Fabric, port: Port, heard: Sequence[Port], strangers: Sequence[str]) -> Result:
    """`heard` are the fabric's ports that answered on this one, and `strangers` the addresses of anyone else."""
    if not heard:
        why = f"only {', '.join(strangers[:3])} answered" if strangers else "nothing answered a link-local ping"
        return _unknown(port, why, "The check needs IPv6 link-local addresses at both ends; --apply can add them.")
    if _one_segment([port, *heard]):
        if any(other.rail == port.rail for other in heard):
            return _unknown(port, "it shares a switch or VLAN with other rails", "Give each rail its own VLAN.")
    elif all(other.rail == port.rail for other in heard):
        return passed(_METRIC, str(heard[0]) if fabric.direct else f"the switch of rail{port.rail}")
    return _direct(fabric, port, heard[0]) if fabric.direct else _switched(port, heard)


def far_end(fabric: Fabric, port: Port, heard: Sequence[Port]) -> str | None:
    """Where the cable leads, if that is certain: `NODE:railN`, or `switch of railN`."""
    if fabric.direct:
        return heard[0].name if len(heard) == 1 else None
    if not heard or _one_segment([port, *heard]):
        return None
    rail, count = Counter(other.rail for other in (port, *heard)).most_common(1)[0]
    return f"switch of rail{rail}" if 2 * count > len(heard) + 1 else None


def _one_segment(ports: Sequence[Port]) -> bool:
    """Whether most of the nodes on a segment are there with several ports."""
    ports_per_node = Counter(port.node for port in ports)
    return 2 * sum(count > 1 for count in ports_per_node.values()) > len(ports_per_node)


def _unknown(port: Port, why: str, remedy: str) -> Result:
    problem = Problem(
        status="warn",
        cause="cabling-unknown",
        parts=(port.name,),
        summary=f"The far end of {port} could not be learned: {why}.",
        next=f"Later steps will show whether traffic gets through. {remedy}",
    )
    return Result.of(_METRIC, problem)


def _direct(fabric: Fabric, port: Port, far: Port) -> Result:
    first, second = sorted((port, far), key=fabric.ports.index)
    meant = next(end for end in fabric.cable(first) if end != first)
    remedy = f"Swap the two plugs at {second.node}, so that like ports are joined, then run again."
    if first.node == second.node:
        remedy = f"Run that cable to {meant} instead, then run again."
    problem = Problem(
        status="fail",
        cause="rails-crossed",
        parts=tuple(end.name for end in fabric.ports if end.rail in (port.rail, far.rail)),
        summary=f"{first} is cabled to {second}" + (", on the same node." if first.node == second.node else "."),
        next=remedy,
    )
    return Result.of(_METRIC, problem)


def _switched(port: Port, heard: Sequence[Port]) -> Result:
    """A switch is taken to be that of the rail to which most of its ports belong."""
    rails = Counter(other.rail for other in (port, *heard))
    rival, rivals = next((rail, count) for rail, count in rails.most_common() if rail != port.rail)
    if rails[port.rail] > rivals:
        return passed(_METRIC, f"the switch of rail{port.rail}")
    example = next(other for other in heard if other.rail == rival)
    tied = rails[port.rail] == rivals
    problem = Problem(
        status="fail",
        cause="rails-crossed",
        parts=(port.name, example.name) if tied else (port.name,),
        summary=f"{port}, of rail{port.rail}, is on the same switch as {example}, of rail{rival}.",
        next="Trace both cables: as many ports say one rail as the other."
        if tied
        else f"Move the cable of {port} to the switch of rail{port.rail}.",
    )
    return Result.of(_METRIC, problem)


class Cabling(Check):
    """Learns what is really at the far end of each port, before any address exists, and names a wrong cable's ends.

    It asks by IPv6 link-local multicast. Where nothing answers, it warns and blocks nothing.
    """

    name = "cabling"

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or ("a single node has no far end to find" if len(fabric.nodes) == 1 else None)

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ping"))

    def estimate_s(self, fabric: Fabric) -> float:
        return 2

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        return ["with a link-local address, where IPv6 is on"]

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        return await pending.link_local(session, port)

    async def run(self, context: Context) -> None:
        owners = await _owners(context)

        async def test(session: Session, port: Port) -> list[Result]:
            answers = await ping.far_ends(session, port)
            known = {address: owners.get(mac or address) for address, mac in answers.items()}
            heard = list(dict.fromkeys(other for other in known.values() if other and other != port))
            strangers = [answers[address] or address for address, other in known.items() if not other]
            others = [end for end in context.fabric.cable(port) if end != port]
            if not heard and (reason := next(filter(None, map(context.blocker, others)), None)):
                return [Result(metric=_METRIC, status="blocked", reason=reason)]
            if far := far_end(context.fabric, port, heard):
                context.note(port.name, {"far end": far})
            for end in others if not heard else ():
                if isinstance(seen := await attempt(network.interface(session, end)), Obstacle):
                    return [Result(metric=_METRIC, status="blocked", reason=seen.problem.summary)]
            return [judge(context.fabric, port, heard, strangers)]

        await each(context, _METRIC, context.fabric.ports, test)


async def _owners(context: Context) -> Mapping[str, Port]:
    """The port behind each MAC and link-local address, once those addresses are ready for use."""
    session, ports = context.nodes.session(), context.fabric.ports

    async def names(port: Port) -> list[str]:
        for _ in range(2 * _DUPLICATE_DETECTION_S):
            entry = await network.interface(session, port)
            if not (entry.carrier and any(address.tentative for address in network.link_locals(entry))):
                break
            await asyncio.sleep(0.5)
        return [entry.mac or "", *(address.cidr.partition("/")[0] for address in network.link_locals(entry))]

    found = await asyncio.gather(*(attempt(names(port)) for port in ports))
    claims = [
        (name, port) for port, own in zip(ports, found, strict=True) if not isinstance(own, Obstacle) for name in own
    ]
    claimed = Counter(name for name, _ in claims)
    return {name: port for name, port in claims if claimed[name] == 1}
