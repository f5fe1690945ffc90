"""Drafting an inventory: looking at the nodes, or at what somebody saved of them."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.checks.catalog import CATALOG
from orchestrator.engine import survey_wiring
from orchestrator.engine.draft import SeenLinks, draft, draft_of_dump, trace, with_rails
from orchestrator.engine.draft_wiring import SeenWiring
from orchestrator.engine.stalls import Stalls
from orchestrator.engine.survey import SeenNode, matching_platform, survey
from orchestrator.launch import transports
from orchestrator.launch.errors import EXIT, Refusal
from orchestrator.launch.request import Request
from orchestrator.launch.run import selected_nodes
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes
from orchestrator.spec.fabric import Fabric, Ssh, SwitchLogin, SwitchOs
from orchestrator.spec.kubernetes import Kubernetes, check_namespace, check_selector
from orchestrator.spec.load import bare_fabric, load_platform
from orchestrator.spec.names import check_user, is_this_machine
from orchestrator.spec.problems import BadValue, InputProblem, SpecError
from orchestrator.spec.shipped import is_path, shipped
from orchestrator.spec.slurm import THIS_MACHINE
from orchestrator.topology.model import Node
from orchestrator.views import ranges, words
from parsers import subnet
from parsers.text import NotThisTool

_FALLBACK, _SIMULATED = "generic", "dgx-station-gb300"
_PROBLEMS_SHOWN = 8
_MOST_DUMP_CHARACTERS = 64 * 2**20


class Draft(NamedTuple):
    platform: str
    text: str


def from_nodes(
    hosts: Sequence[str],
    platform_name: str | None,
    ssh: Ssh,
    switch_login: SwitchLogin | None,
    pod_options: Mapping[str, str | None],
    request: Request,
    frontend: transports.Frontend,
) -> Draft:
    """`request` says how to reach the nodes."""
    transports.refuse_without_simulator(request)
    platform = load_platform(platform_name, CATALOG) if platform_name else None
    access = _access(ssh)
    if given := {key: value for key, value in pod_options.items() if value is not None}:
        access["kubernetes"] = given
        fabric = _in_pods(hosts, given, simulated=request.sim)
        fabric = fabric.having(gpus=platform.gpus) if platform and not request.sim else fabric
    elif hosts:
        fabric = named_hosts(hosts, ssh, simulated=request.sim)
    else:
        raise Refusal("bad-usage", "Name the nodes, like `railcheck init gpu[01-16]`.")
    fabric = fabric.having(switch_login=switch_login)
    if request.sim:
        transport = transports.simulated_unconfigured(fabric, platform or load_platform(_SIMULATED, CATALOG), request)
    else:
        transport = transports.over_ssh(fabric, request.accept_new_host_keys, frontend.prompter)
        if fabric.kubernetes:
            frontend.note(words.starting_pods(fabric.kubernetes))
    nodes = Nodes(fabric, Stalls(transport), keep=lambda _: None)

    async def survey_once() -> tuple[list[SeenNode], Fabric, SeenLinks | None, SeenWiring | None]:
        try:
            seen = await survey_all(nodes)
            known = platform or platform_of(seen)
            links = await trace(nodes, known, seen)
            railed = with_rails(known, seen).having(switch_login=switch_login)
            return seen, known, links, None if links else await survey_wiring.look(nodes, railed)
        finally:
            await nodes.close()

    seen, platform, links, wiring = frontend.finish(survey_once(), virtual_time=request.sim)
    return Draft(platform.platform, draft(seen, _named(platform_name, platform), platform, access, links, wiring))


def from_dump(dump: Path, hosts: Sequence[str], platform_name: str | None, ssh: Ssh) -> Draft:
    platform = load_platform(platform_name or _FALLBACK, CATALOG)
    wanted = bare_fabric(hosts, ssh).nodes
    try:
        wiring = survey_wiring.from_dump(_sockets(dump), platform, wanted)
    except BadValue as bad:
        raise SpecError([InputProblem(str(dump), None, bad.cause, bad.remedy)]) from None
    return Draft(platform.platform, draft_of_dump(wiring, _named(platform_name, platform), platform, _access(ssh)))


def _sockets(dump: Path) -> Sequence[subnet.Socket]:
    remedy = "Save all that `sudo ibnetdiscover` prints, as UTF-8"
    try:
        with dump.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(_MOST_DUMP_CHARACTERS + 1)
    except OSError as error:
        raise BadValue(f"cannot read the file: {error.strerror}", "Check the path") from None
    if len(text) > _MOST_DUMP_CHARACTERS:
        raise BadValue(
            f"the file is larger than {_MOST_DUMP_CHARACTERS // 2**20} MiB", "Check that it is the right file"
        )
    try:
        found = subnet.parse_links(text)
    except NotThisTool as error:
        raise BadValue(str(error), remedy) from None
    if found.error:
        raise BadValue(found.error, remedy)
    return found.sockets


def _access(ssh: Ssh) -> dict[str, dict[str, str]]:
    return {"ssh": given} if (given := ssh.model_dump(mode="json", exclude_defaults=True)) else {}


def _named(given: str | None, platform: Fabric) -> str:
    return str(Path(given).absolute()) if given and is_path(given) else platform.platform


def _in_pods(hosts: Sequence[str], given: Mapping[str, str], *, simulated: bool) -> Fabric:
    if not {"namespace", "image"} <= given.keys() or not (hosts or ("selector" in given and not simulated)):
        remedy = "the nodes' names" if simulated else "the nodes' names or --selector"
        raise Refusal("bad-usage", f"For Kubernetes, give --namespace, --image, and {remedy}.")
    try:
        settings = Kubernetes(
            namespace=check_namespace(given["namespace"]),
            image=given["image"],
            selector=check_selector(given["selector"]) if "selector" in given else None,
            context=given.get("context"),
        )
        settings = settings.with_pod(Path(given["pod"])) if "pod" in given else settings
    except BadValue as bad:
        raise SpecError([bad.on_command_line()]) from None
    return bare_fabric(hosts or selected_nodes(settings), Ssh()).having(kubernetes=settings)


def switch_login_of(system: SwitchOs | None, user: str | None, ssh: Ssh) -> SwitchLogin | None:
    if user and not system:
        raise Refusal("bad-usage", "--switch-user needs --switch-os.")
    try:
        return system and SwitchLogin(os=system, ssh=ssh, user=user and check_user(user))
    except BadValue as bad:
        raise SpecError([bad.on_command_line()]) from None


def named_hosts(hosts: Sequence[str], ssh: Ssh, *, simulated: bool = False) -> Fabric:
    fabric = bare_fabric(hosts, ssh)
    if simulated:
        return fabric
    nodes = tuple(map(_local_if_here, fabric.nodes))
    if len(here := [given.name for given, node in zip(fabric.nodes, nodes, strict=True) if node.local]) > 1:
        raise Refusal("bad-usage", f"{' and '.join(here)} are the same machine. Name it once.")
    return fabric.having(nodes=nodes)


def _local_if_here(node: Node) -> Node:
    """USER@HOST asks for a login."""
    if node.user or not (node.name == THIS_MACHINE or is_this_machine(node.name)):
        return node
    host = socket.gethostname()
    return Node(name=host.partition(".")[0] if node.name == THIS_MACHINE else node.name, host=host, local=True)


def platform_of(seen: Sequence[SeenNode]) -> Fabric:
    platforms = [load_platform(name, CATALOG) for name in shipped("platform")]
    return matching_platform(platforms, seen) or load_platform(_FALLBACK, CATALOG)


async def survey_all(nodes: Nodes) -> list[SeenNode]:
    """All of them or none. An inventory that left a node out would accept the fabric without it."""
    found = await survey(nodes)
    if problems := [node.problem for node in found if isinstance(node, Obstacle)]:
        lines = [f"{problem.summary} {problem.next}" for problem in problems[:_PROBLEMS_SHOWN]]
        if others := [part for problem in problems[_PROBLEMS_SHOWN:] for part in problem.parts]:
            lines.append(f"Nor could these be seen: {ranges.brief(others)}.")
        lines.append("Nothing was written.")
        raise Refusal(problems[0].cause, "\n".join(lines), EXIT["incomplete"])
    seen = [node for node in found if not isinstance(node, Obstacle)]
    if not any(node.ports or node.gpus or node.unlisted_gpus for node in seen):
        message = "These nodes show no RDMA port and no GPU. Check that the drivers are loaded."
        raise Refusal("nothing-to-test", message, EXIT["incomplete"])
    return seen
