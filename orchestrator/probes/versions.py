"""The versions of what is installed on a node, flashed on its parts, and running on its switches."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestrator.probes import discovery, ethtool, gpus, host, image, mlxlink, nccl, rdma
from orchestrator.probes.answers import Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.probes.prefix import wrapped
from orchestrator.record import causes
from orchestrator.record import versions as items
from orchestrator.record.results import Problem
from orchestrator.record.run import Facts
from orchestrator.record.versions import Item
from orchestrator.topology.model import Node, Port
from orchestrator.transport.requests import Command
from parsers import versions

_NIC_MODULE = "/sys/module/mlx5_core"


@dataclass(frozen=True)
class NotSeen:
    item: Item
    part: str
    why: str
    remedy: str
    obstacle: Problem | None = None


@dataclass
class VersionSurvey:
    facts: Facts = field(default_factory=lambda: defaultdict(dict))
    not_seen: list[NotSeen] = field(default_factory=list)

    def keep(self, item: Item, part: str, version: str | None, why_not: str) -> None:
        if version:
            self.facts[part][item.fact] = version
        else:
            self.not_seen.append(NotSeen(item, part, why_not, "Read the step's evidence."))

    async def trying(self, work: Awaitable[None], part: str, *wanted: Item) -> None:
        """One tool's trouble is not to cost the other versions."""
        try:
            await work
        except Obstacle as obstacle:
            problem = obstacle.problem
            self.not_seen += (
                NotSeen(item, part, problem.summary.rstrip("."), problem.next, problem) for item in wanted
            )


async def survey(session: Session, node: Node) -> VersionSurvey:
    """Raises Obstacle only for a node that does not answer."""
    found, fabric, name = VersionSurvey(), session.fabric, node.name
    found.facts[name][items.KERNEL.fact] = (await host.identity(session, name)).kernel
    work = []
    if node.ports:
        work.append(found.trying(_nic_driver(session, name, found), name, items.NIC_DRIVER))
        work.append(found.trying(_rdma_core(session, name, found), name, items.RDMA_CORE))
    for port in node.ports:
        work.append(found.trying(_nic(session, port, found), port.name, items.NIC_PSID, items.NIC_FIRMWARE))
        work.append(found.trying(_cable(session, port, found), port.name, items.CABLE_PART, items.CABLE_FIRMWARE))
        if fabric.topology.leaf(port):
            work.append(found.trying(_switch(session, port, found), port.name, items.SWITCH_SOFTWARE))
    if fabric.gpus.count:
        work.append(found.trying(_gpus(session, name, found), name, items.GPU_DRIVER, items.GPU_VBIOS))
        work.append(found.trying(_nccl(session, name, found), name, items.NCCL))
    await asyncio.gather(*work)
    return found


async def _nic_driver(session: Session, node: str, found: VersionSurvey) -> None:
    """Only a module that was built apart from the kernel, as OFED's is, has a version."""
    version, state = f"{_NIC_MODULE}/version", f"{_NIC_MODULE}/initstate"
    files = await host.read(session, node, version, state)
    inbox = "inbox" if state in files else None
    found.keep(items.NIC_DRIVER, node, files.get(version, inbox), "the module mlx5_core is not loaded")


async def _nic(session: Session, port: Port, found: VersionSurvey) -> None:
    facts = await rdma.facts(session, port)
    for item in (items.NIC_PSID, items.NIC_FIRMWARE):
        found.keep(item, port.name, facts.get(item.fact), "the RDMA device is missing, or sysfs does not give it")


async def _cable(session: Session, port: Port, found: VersionSurvey) -> None:
    """mlxlink comes first: only a recent ethtool gives a transceiver's firmware, and none serves InfiniBand."""
    try:
        module = await mlxlink.transceiver(session, port)
        part, firmware = module.part_number, module.firmware
    except Obstacle as obstacle:
        if session.fabric.infiniband or obstacle.problem.cause == causes.NO_SUDO:
            raise
        eeprom = await ethtool.transceiver(session, port)
        part, firmware = eeprom.part_number, eeprom.firmware
    found.keep(items.CABLE_PART, port.name, part, "no transceiver gives a part number")
    found.keep(items.CABLE_FIRMWARE, port.name, part and (firmware or items.NO_FIRMWARE), "no transceiver answers")


async def _switch(session: Session, port: Port, found: VersionSurvey) -> None:
    item, remedy = items.SWITCH_SOFTWARE, "Check the switches in a `manual` step."
    if session.fabric.infiniband:
        found.not_seen.append(NotSeen(item, port.name, "InfiniBand has no LLDP", remedy))
    elif isinstance(far := await discovery.neighbour(session, port), discovery.Unseen):
        found.not_seen.append(NotSeen(item, port.name, far.why, far.remedy))
    elif version := versions.switch_version(far.description or ""):
        found.facts[port.name] |= {items.SWITCH: far.switch, item.fact: version}
    else:
        found.not_seen.append(NotSeen(item, port.name, "the switch announces no version by LLDP", remedy))


async def _gpus(session: Session, node: str, found: VersionSurvey) -> None:
    own = await gpus.compute(session, node)
    found.keep(items.GPU_DRIVER, node, own[0].driver, "nvidia-smi does not give it")
    for gpu in own:
        found.facts[gpu.name]["model"] = gpu.model
        found.keep(items.GPU_VBIOS, gpu.name, gpu.vbios, "nvidia-smi does not give it")


async def _rdma_core(session: Session, node: str, found: VersionSurvey) -> None:
    program = await _located(session, node, "ibv_devinfo")
    path = await _library(partial(_output, session, node, (), None), program, "libibverbs.so.1")
    why_not = "ibv_devinfo loads no libibverbs whose file name gives its release"
    found.keep(items.RDMA_CORE, node, versions.rdma_core_release(path), why_not)


async def _nccl(session: Session, node: str, found: VersionSurvey) -> None:
    prefix, tool = session.fabric.tools.prefix, nccl.program("all_reduce")
    if prefix and session.program(tool) == tool:
        remedy = f"Give the full path of {tool} under `tools` in the inventory."
        found.not_seen.append(NotSeen(items.NCCL, node, f"where {tool} is in the container is not known", remedy))
        return
    if container := await image.holding(session, node, tool):
        program = container.programs[tool]
    else:
        program = session.program(tool) if prefix else await _located(session, node, tool)
    run = partial(_output, session, node, prefix, container)
    path = await _library(run, program, "libnccl.so.2")
    if not path and (real := program.replace("/.railcheck/bin/", "/.railcheck/lib/")) != program:
        # `tools copy` starts a program that came with libraries through a script.
        path = await _library(run, real, "libnccl.so.2", "env", f"LD_LIBRARY_PATH={real.rpartition('/')[0]}")
    if not (release := versions.nccl_release(path)) and path:
        # In a Python wheel the file is only libnccl.so.2.
        release = versions.nccl_release(await run("grep", "-aoE", "-m1", r"NCCL version [0-9]+\.[0-9]+\.[0-9]+", path))
    found.keep(items.NCCL, node, release, f"{tool} loads no libnccl that gives its release")


async def _located(session: Session, node: str, tool: str) -> str:
    if path := (await host.locate(session, node, tool)).get(tool):
        return path
    raise Obstacle(tool_missing(node, tool))


async def _output(
    session: Session, node: str, prefix: Sequence[str], container: image.Container | None, *argv: str
) -> str:
    """Of a command that is run as the benchmarks are."""
    env = session.fabric.tools.env
    command = container.running(Command(argv, env=env)) if container else Command(wrapped(prefix, env, *argv))
    return (await session.ask(node, command)).ran(argv[0]).output.stdout


async def _library(run: Callable[..., Awaitable[str]], program: str, name: str, *before: str) -> str:
    """The real path of the copy that a benchmark would load, which the package manager need not know of, or none."""
    linked = versions.parse_ldd(await run(*before, "ldd", program))
    return (await run("readlink", "-f", linked[name])).removesuffix("\n") if name in linked else ""
