"""Load inventories, platforms and playbooks. Whatever is wrong with one is raised together, as a SpecError."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.spec import links, switch_wiring
from orchestrator.spec.design import Design, check_complete, check_rails, overlay
from orchestrator.spec.document import Document, Where, raise_problems
from orchestrator.spec.fabric import Fabric, NodePlatform, Ssh
from orchestrator.spec.inventory import (
    check_absent,
    check_switches,
    ports_on,
    read_nodes,
    read_ssh,
    read_waivers,
    with_groups,
    with_kubernetes,
    with_slurm,
    with_switch_login,
    with_switches,
    with_topology_conf,
)
from orchestrator.spec.names import MAX_NODES, expand_hosts, expand_nodes, safe_name
from orchestrator.spec.playbook import Catalog, Playbook
from orchestrator.spec.problems import BadValue, SpecError, quoted
from orchestrator.spec.schema import InventoryFile, PlatformFile, PlaybookFile
from orchestrator.spec.secrets import Secret
from orchestrator.spec.shipped import is_path, local_path, locate, locate_argument
from orchestrator.spec.steps import read_steps
from orchestrator.topology.model import Node

MAX_PLATFORM_LAYERS = 8
# What nodes have to have in common to exchange traffic and run one collective.
_SHARED: dict[str, Callable[[Fabric], object]] = {
    "the number of rails": lambda fabric: fabric.rails,
    "how the rails are split": lambda fabric: (fabric.planes, fabric.halves),
    "the rails' speed": lambda fabric: fabric.speed_gbps,
    "the link layer": lambda fabric: bool(fabric.infiniband),
    "the number of GPUs": lambda fabric: fabric.gpus.count,
    "how NICs reach GPU memory": lambda fabric: set(fabric.gpus.gpudirect),
    "the size of an NVLink domain": lambda fabric: fabric.gpus.nvlink_nodes,
}


def load_fabric(path: Path, catalog: Catalog, found: Sequence[str] | None = None) -> Fabric:
    """An inventory with a partition or a selector and no `nodes` has those `found` by it: until then, stand-ins."""
    document = Document(path)
    file = document.root(InventoryFile)
    design = overlay(_inherit(file.platform, ("platform",), (document,), catalog), file, document, catalog)
    cables = links.read_cables(file, document)
    design = links.with_cables(file, design, cables, document)
    nodes, absent = read_nodes(file, design, document, found)
    if links.key(document) and not (design.fabric.cables and document.intact("nodes")):
        raise_problems(design.documents)  # What follows would take the nodes to be on switches.
    design = design.having(name=file.name or safe_name(path.stem), nodes=nodes, ssh=read_ssh(file.ssh, document))
    design = with_kubernetes(file, design, document, found)
    design = with_topology_conf(file, with_slurm(file, design, document, found), document, absent)
    if not switch_wiring.is_written(document):
        design = with_switches(file, design, document)
    elif not (design := switch_wiring.with_wiring(file, design, document)).fabric.switching:
        raise_problems(design.documents)  # What follows would take each rail to have one switch.
    design = with_switch_login(file, with_groups(file, design, document, absent), document)
    design = _with_own_platforms(file, design, document, catalog)
    design = design.having(
        waivers=read_waivers(file, design, document, catalog), declined=tuple(dict.fromkeys(file.decline))
    )
    _check_own_rails(design, document)
    check_complete(design, document)
    check_switches(file, design, document)
    check_absent(design.fabric, absent, document)
    raise_problems(design.documents)
    if design.switched_playbook and len(nodes) > 1 and design.fabric.topology.leaves:
        design = design.having(playbook=design.switched_playbook)
    return design.fabric.keeping({node.name for node in nodes} - absent, absent)


def _with_own_platforms(file: InventoryFile, design: Design, document: Document, catalog: Catalog) -> Design:
    """The inventory's keys of the design are laid over a node's own platform, as over the fabric's."""
    platforms: dict[str, NodePlatform] = {}
    names: dict[str | None, str | None] = {None: None, file.platform: None}
    designs: dict[str | None, Design] = {}
    for index, entry in enumerate(file.nodes):
        if entry.platform is None or entry.platform in names:
            continue
        where = ("nodes", index, "platform")
        names[entry.platform] = None
        own = overlay(_inherit(entry.platform, where, (document,), catalog), file, document, catalog)
        own = links.with_cables(file, own, design.fabric.cables, document)
        if not (document.intact(*where) and design.intact("platform")):
            continue
        fabric = own.fabric
        document.problems += (problem for other in own.documents[:-1] for problem in other.problems)
        if unlike := [what for what, get in _SHARED.items() if get(fabric) != get(design.fabric)]:
            cause = f"{fabric.platform} and the fabric's platform, {design.fabric.platform}, differ in {unlike[0]}"
            document.report(where, cause, "Give these nodes an inventory of their own")
            continue
        made = NodePlatform(**{key: getattr(fabric, key) for key in NodePlatform.model_fields})
        if platforms.setdefault(fabric.platform, made) != made:
            document.report(where, f"two platforms are called {fabric.platform}", "Rename one of the files")
        names[entry.platform] = fabric.platform
        designs[entry.platform] = own
    if not (design.intact("nodes") and any(node.platform for node in design.fabric.nodes)):
        return design
    listing_devices = {name for e in file.nodes if e.devices is not None for _, name in expand_nodes(e.name, MAX_NODES)}

    def on_own(node: Node) -> Node:
        own = None if node.name in listing_devices else designs.get(node.platform)
        return node.having(platform=names.get(node.platform), ports=ports_on(own, node.name) if own else node.ports)

    return design.having(nodes=tuple(map(on_own, design.fabric.nodes)), platforms=platforms)


def load_platform(name_or_path: str, catalog: Catalog) -> Fabric:
    """The platform's design, with no nodes."""
    design = _platform((Document(locate_argument("platform", name_or_path)),), catalog)
    raise_problems(design.documents)
    return design.fabric


def load_playbook(name_or_path: str, catalog: Catalog) -> Playbook:
    document = Document(locate_argument("playbook", name_or_path))
    file = document.root(PlaybookFile)
    secrets: dict[str, Secret] = {}
    steps = read_steps(file, document, catalog, secrets)
    raise_problems([document])
    return Playbook(
        name=file.name or safe_name(document.path.stem),
        steps=steps,
        secrets=secrets,
        unattended=bool(file.unattended),
        time_limit_s=file.time_limit,
        like_acceptance=bool(file.like_acceptance),
        optional=frozenset(entry.number for entry in file.steps if entry.optional and entry.number is not None),
        file=str(document.path),
        lines={
            entry.number: document.line(("steps", n)) for n, entry in enumerate(file.steps) if entry.number is not None
        },
    )


def bare_fabric(hosts: Iterable[str], ssh: Ssh) -> Fabric:
    """Nodes named on the command line, with no design yet: enough to log in and look."""
    logins = [host.rpartition("@") for host in expand_hosts(hosts)]
    nodes = tuple(Node(name=name, host=name, user=user or None) for user, _, name in logins)
    return Fabric(name="unknown", platform="unknown", playbook="unknown", nodes=nodes, ssh=ssh)


def example(name: str) -> Path:
    """The path of a shipped inventory."""
    return locate_argument("example", name)


def _platform(chain: tuple[Document, ...], catalog: Catalog) -> Design:
    """The design of the last file in a chain, in which each file names the next."""
    document = chain[-1]
    file = document.root(PlatformFile)
    below = Design() if file.base is None else _inherit(file.base, ("base",), chain, catalog)
    name = safe_name(document.path.stem)
    bases = (below.fabric.platform, *below.fabric.bases) if below.documents else ()
    design = overlay(below, file, document, catalog).having(name=name, platform=name, bases=bases)
    if file.playbook:
        with document.reporting("playbook"):
            design = replace(design.having(playbook=_playbook(file.playbook, document)), switched_playbook=None)
    if file.switched_playbook:
        with document.reporting("switched_playbook"):
            design = replace(design, switched_playbook=_playbook(file.switched_playbook, document))
    _check_own_rails(design, document)
    return design


def _playbook(name_or_path: str, document: Document) -> str:
    return str(local_path(name_or_path, document.path.parent).absolute()) if is_path(name_or_path) else name_or_path


def _inherit(name_or_path: str, where: Where, chain: tuple[Document, ...], catalog: Catalog) -> Design:
    """The platform that the chain's last file names at `where`; an empty design if it cannot be read."""
    document = chain[-1]
    with document.reporting(*where):
        if len(chain) > MAX_PLATFORM_LAYERS:
            cause = f"platforms inherit in a circle, or through more than {MAX_PLATFORM_LAYERS} files"
            raise BadValue(cause, "End the chain with a platform that has no `base`")
        path = locate("platform", name_or_path, document.path.parent)
        try:
            return _platform((*chain, Document(path)), catalog)
        except SpecError as error:
            document.problems += error.problems
            raise BadValue(f"the platform {quoted(name_or_path)} cannot be used", "Correct it, or its path") from None
    return Design()


def _check_own_rails(design: Design, document: Document) -> None:
    # Rails that a file inherits unchanged were checked in the file that wrote them.
    if any(map(document.has, ("rails", "subnet", "shared_subnet", "planes"))):
        check_rails(design, document)
