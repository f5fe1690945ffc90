"""The `access` and `preflight` checks."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.checks.base import (
    Check,
    Collect,
    Context,
    Facts,
    Observation,
    Requires,
    judged,
    passed,
    per_node,
)
from orchestrator.checks.gpus import gpu_readiness
from orchestrator.diagnosis.rounds import T
from orchestrator.probes import host, image, mlxlink, network, perftest, rdma, serials
from orchestrator.probes.answers import Obstacle, attempt, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Result, amount, fault
from orchestrator.record.run import BOOT
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Node, Port


class Access(Check):
    """Logs in to every node."""

    name = "access"
    metric = "login"
    uses_rails = False

    async def collect(self, session: Session, node: Node) -> host.HostIdentity:
        return await host.identity(session, node.name)

    def judge(self, fabric: Fabric, node: Node, seen: host.HostIdentity) -> Iterator[Observation]:
        yield Facts(node.name, {"hostname": seen.hostname, "kernel": seen.kernel, BOOT: seen.boot_id})
        yield passed("login", f"{seen.hostname}, Linux {seen.kernel}")


_ALL_RDMA = Requires(locked_memory=True)


@dataclass(frozen=True)
class Readiness:
    """What one node has. None is what no step needs, and so was not asked."""

    needed: Sequence[str]
    found: Sequence[str]
    aliases: Sequence[str] | Obstacle
    """All the nodes of the inventory that are this machine."""
    login_rails: Sequence[Port] | Obstacle | None = None
    sudo: str | Obstacle | None = None
    memlock_bytes: float | Obstacle | None = None
    perftest: str | Obstacle | None = None
    gpudirect: str | Obstacle | None = None
    in_image: Sequence[str] | Obstacle | None = None
    """Those of the needed tools that the image has."""
    limited: Requires = _ALL_RDMA
    """What the login's limit on locked memory holds for."""
    serials: Sequence[Facts] = ()


def uses_root(context: Context) -> bool:
    """Whether the run asks for root anyway. What is merely nice to know is no reason to."""
    return context.apply or any(check.requires(context.fabric).root for check in context.checks)


def tries_mlxlink(context: Context) -> bool:
    return any(check.requires(context.fabric).tries_mlxlink for check in context.checks)


def judge_tools(node: str, found: Sequence[str], needed: Iterable[str]) -> list[Result]:
    missing = [
        Result.of(f"tool {tool}", tool_missing(node, tool).model_copy(update={"blocks": Requires((tool,)).tags}))
        for tool in needed
        if tool not in found
    ]
    return missing or [passed("tools", ", ".join(found) or "none needed")]


def judge_image(fabric: Fabric, node: str, seen: Readiness) -> Iterator[Observation]:
    """The tools, of the node and of the image. An image that cannot be run is not made up for by the node's."""
    held = seen.in_image or ()
    if isinstance(held, Obstacle):
        own = set(seen.found).intersection(image.PERFTEST)
        unknown = tuple(tool for tool in seen.needed if tool in image.may_hold(fabric) and tool not in own)
        yield Result.of("image", held.problem.model_copy(update={"blocks": Requires(unknown).tags}))
        yield from judge_tools(node, seen.found, (tool for tool in seen.needed if tool not in unknown))
        return
    yield from judge_tools(node, list(dict.fromkeys((*seen.found, *held))), seen.needed)
    if seen.in_image is not None:
        yield Facts(node, {"image": str(fabric.tools.image)})
        yield passed("image", f"{fabric.tools.image} has {', '.join(held) or 'none of the tools'}")


def judge_memlock(node: str, limit_bytes: float, *, local: bool = False, limited: Requires = _ALL_RDMA) -> Result:
    if not limited.tags:
        return passed("locked memory", "unlimited in docker's containers")
    if limit_bytes == math.inf:
        return passed("locked memory", "unlimited")
    if limit_bytes >= host.MEMLOCK_MIB * 2**20:
        return passed("locked memory", f"{limit_bytes // 2**20:.0f} MiB")
    summary = (
        f"A login to {node} may lock only {amount(limit_bytes / 2**20, 'MiB')} of memory; RDMA jobs need "
        f"at least {host.MEMLOCK_MIB} MiB."
    )
    remedy = "Put the line `* - memlock unlimited` in /etc/security/limits.d/rdma.conf there."
    if local:
        remedy += " Then log in again: tools inherit railcheck's own limit. A service needs `LimitMEMLOCK=infinity`."
    problem = fault(causes.MEMLOCK_LOW, (node,), summary, remedy, blocks=limited.tags)
    return Result.of("locked memory", problem)


def judge_names(names: Sequence[str]) -> Result:
    """`names` are all the nodes of the inventory that turned out to be one machine."""
    if len(names) == 1:
        return passed("identity", "no other node is this machine")
    summary = f"{' and '.join(names)} are the same machine."
    remedy = "Correct their `host` in the inventory, or their entries in your ssh config or DNS."
    return Result.of("identity", fault(causes.DUPLICATE_NODE, names, summary, remedy, "error"))


def judge_login(node: str, rails: Sequence[Port], *, local: bool = False) -> Result:
    """`rails` are the node's ports that the login depends on."""
    if not rails:
        return passed("login", "none: railcheck runs here" if local else "by a network of its own")
    login, whose = ("An SSH login to or from", "each other") if local else ("The SSH login to", "the")
    summary = f"{login} {node} rides on {' and '.join(port.rail_name for port in rails)}."
    remedy = (
        f"Set {whose} node's `host` to its management address. Load can stall this login and a fault of that rail "
        "cuts it off; --apply and drills leave the port alone."
    )
    return Result.of("login", fault(causes.SSH_ON_RAIL, rails, summary, remedy, "warn"))


class Preflight(Check):
    """Lists everything that the run's other steps need and a node lacks: tools, suitable builds, sudo, locked memory.

    What is lacking blocks only the steps that need it. Two names for one machine is an error. A login that rides on
    a compute rail is a warning. It records the serials of chassis, GPUs and NICs.
    """

    name = "preflight"
    metric = "tools"
    uses_rails = False

    async def collector(self, context: Context) -> Collect[Readiness]:
        needs, needs_root = [check.requires(context.fabric) for check in context.checks], uses_root(context)
        tools = [tool for need in needs for tool in (*need.tools, *need.partly)]
        tools = list(dict.fromkeys(tools))
        locks, machines = any(need.locked_memory for need in needs), defaultdict(list)
        for name, machine in (await per_node(context, host.machine_id)).read().items():
            machines[machine].append(name)

        async def aliases(session: Session, node: str) -> list[str]:
            return machines.get(await host.machine_id(session, node), [node])

        async def in_image(session: Session, node: str) -> list[str]:
            programs = (await image.container(session, node)).programs
            return [tool for tool in tools if tool in programs]

        needs_gpus, reads_signal = any(check.uses_gpus for check in context.checks), tries_mlxlink(context)

        async def identities(node: Node, seen: Readiness) -> list[Facts]:
            session, name = context.nodes.session(), node.name
            root = isinstance(seen.sudo, str) or (
                reads_signal and not needs_root and isinstance(await attempt(mlxlink.usable(session, name)), str)
            )
            root = root or await attempt(host.is_root(session, name)) is True
            asked = [serials.chassis(session, name, root=root), serials.nics(session, node, root=root)]
            hung = isinstance(seen.gpudirect, Obstacle) and seen.gpudirect.problem.cause == causes.TOOL_HANGS
            if needs_gpus and context.fabric.gpus.count and not hung:
                asked.append(serials.of_gpus(session, name))
            return [Facts(part, own) for found in await asyncio.gather(*asked) for part, own in found.items()]

        async def collect(session: Session, node: Node) -> Readiness:
            async def ask(needed: object, probe: Callable[[Session, str], Awaitable[T]]) -> T | Obstacle | None:
                return await attempt(probe(session, node.name)) if needed else None

            found = list(await host.locate(session, node.name, *tools)) if tools else []
            held = await ask(not set(tools).isdisjoint(image.may_hold(context.fabric)), in_image)
            has_perftest = "ib_write_bw" in found or (isinstance(held, list) and "ib_write_bw" in held)
            readings = await asyncio.gather(
                attempt(aliases(session, node.name)),
                ask(node.ports, _login_rails),
                ask(needs_root, _sudo),
                ask(locks, host.lockable_bytes),
                ask(has_perftest, partial(perftest.version, tool="ib_write_bw")),
                ask(any(need.gpu_perftest for need in needs), gpu_readiness.means),
            )
            limited = await ask(locks, partial(_limited, needs=needs))
            seen = Readiness(tools, found, *readings, held, limited if isinstance(limited, Requires) else _ALL_RDMA)
            return replace(seen, serials=await identities(node, seen))

        return collect

    def judge(self, fabric: Fabric, node: Node, seen: Readiness) -> Iterator[Observation]:
        yield from seen.serials
        yield from judge_image(fabric, node.name, seen)
        yield judged("identity", seen.aliases, judge_names)
        if isinstance(rails := seen.login_rails, Obstacle):
            yield Result(metric="login", status="skipped", reason=f"its network is unknown: {rails.problem.summary}")
        elif rails is not None:
            yield judge_login(node.name, rails, local=node.local)
        yield from _has("sudo", seen.sudo, Requires())
        if seen.memlock_bytes is not None:
            memlock = partial(judge_memlock, node.name, local=node.local, limited=seen.limited)
            yield judged("locked memory", seen.memlock_bytes, memlock)
        if isinstance(seen.perftest, str):
            yield Facts(node.name, {"perftest": seen.perftest})
        yield from _has("perftest", seen.perftest, Requires(), "version ")
        yield from _has("gpudirect", seen.gpudirect, Requires(gpu_perftest=True))


def _has(metric: str, seen: str | Obstacle | None, blocks: Requires, before: str = "") -> Iterator[Result]:
    if isinstance(seen, Obstacle):
        yield Result.of(metric, seen.problem.model_copy(update={"blocks": blocks.tags}))
    elif seen is not None:
        yield passed(metric, before + seen)


async def _login_rails(session: Session, node: str) -> list[Port]:
    used, names = await asyncio.gather(network.carrying_ssh(session, node), rdma.netdevs(session, node))
    return [port for port, name in names.items() if name in used]


async def _limited(session: Session, node: str, needs: Sequence[Requires]) -> Requires:
    """Under docker, a login's low limit holds only for the programs that the node runs itself."""
    if not await image.lifts_low_memlock(session, node):
        return _ALL_RDMA
    tools = {tool for need in needs if need.locked_memory for tool in need.tools}
    if tools.intersection(image.NCCL_TESTS).difference((await image.container(session, node)).programs):
        return _ALL_RDMA
    own = [
        tool for tool in image.PERFTEST if tool in tools and not await perftest.container(session, node, tool, False)
    ]
    on_gpu = any(need.gpu_perftest for need in needs)
    return Requires(
        tuple(own), gpu_perftest=on_gpu and not await perftest.container(session, node, "ib_write_bw", True)
    )


async def _sudo(session: Session, node: str) -> str:
    (await session.run(node, "true", sudo=True)).text()
    return "allowed"
