"""What only an inventory has: nodes, switches, waivers, Slurm or Kubernetes, and the way to log in."""

import os
import socket
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from math import ceil, lcm
from pathlib import Path
from typing import Any

from orchestrator.spec import membership
from orchestrator.spec.design import Design, check_devices, label_of, with_devices
from orchestrator.spec.document import Document, Where
from orchestrator.spec.fabric import Fabric, Ssh, SwitchLogin, Waiver
from orchestrator.spec.kubernetes import Kubernetes
from orchestrator.spec.membership import largest
from orchestrator.spec.names import MAX_NODES, expand_addresses, expand_names, expand_nodes
from orchestrator.spec.playbook import Catalog
from orchestrator.spec.problems import BadValue, SpecError, nearest, quoted, unknown
from orchestrator.spec.schema import WAIVER_KEYS, InventoryFile, NodeEntry, SshEntry, SwitchesEntry
from orchestrator.spec.secrets import Hider
from orchestrator.spec.shipped import local_path
from orchestrator.spec.slurm import THIS_MACHINE, hostlist
from orchestrator.spec.switch_wiring import oversubscribed
from orchestrator.spec.units import parse_figure, ratio_text
from orchestrator.spec.values import Device
from orchestrator.topology.model import Node, Port
from orchestrator.topology.wiring import Switching

FEWEST_STAND_INS = 8
LOGIN_KEYS = ("os", "ssh", "hosts")


def read_nodes(
    file: InventoryFile, design: Design, document: Document, found: Sequence[str] | None
) -> tuple[tuple[Node, ...], set[str]]:
    """All of them, and the names of those that are absent."""
    entries = file.nodes
    if looked_up(file):
        names = _stand_in_names(file, design) if found is None else found
        entries = tuple(NodeEntry(name=name) for name in names)
    elif not entries and not file.slurm and all(map(document.intact, ("nodes", "slurm", "kubernetes"))):
        remedy = "List them, like `nodes: [station-a, station-b]`" + ", or give a `selector`" * bool(file.kubernetes)
        document.report(("nodes",), "the inventory has no nodes", remedy)
    nodes: list[Node] = []
    listed_at: dict[str, int] = {}
    ports_of = cache(partial(_port_fields, design))
    for index, entry in enumerate(entries):
        if entry.devices is not None:
            _check_own_devices(entry.devices, entry.name, ("nodes", index, "devices"), design, document)
        with document.reporting("nodes", index):
            for node in _expand(entry, file.ssh, ports_of(entry.devices), MAX_NODES - len(nodes)):
                # Neither DNS nor every file system tells names apart by letter case.
                if (key := node.name.lower()) in listed_at:
                    first = document.line(("nodes", listed_at[key]))
                    raise BadValue(f"duplicate node {node.name!r}, first on line {first}", "List each node once")
                if node.local and (here := next((each.name for each in nodes if each.local), None)):
                    remedy = "Keep `local` for the one that railcheck runs on"
                    raise BadValue(f"both {here} and {node.name} are marked `local`", remedy)
                listed_at[key] = index
                nodes.append(node)
    if document.intact("nodes") and (looked_up(file) or any(entry.devices is None for entry in entries)):
        check_devices(design, document)
    return tuple(nodes), {node.name for node in nodes if entries[listed_at[node.name.lower()]].absent}


def with_topology_conf(file: InventoryFile, design: Design, document: Document, absent: Collection[str]) -> Design:
    if file.topology_conf and design.intact("nodes"):
        with document.reporting("topology_conf"):
            path = local_path(file.topology_conf, document.path.parent)
            try:
                return design.having(nodes=membership.from_topology_conf(path, design.fabric, absent))
            except SpecError as error:
                document.problems += error.problems
                raise BadValue(f"{quoted(file.topology_conf)} cannot be used", "Correct it, or its path") from None
    return design


def with_groups(file: InventoryFile, design: Design, document: Document, absent: Collection[str]) -> Design:
    # The file's names are not those of a partition's stand-ins.
    unknown = file.topology_conf and design.fabric.pending
    if not unknown and all(map(design.intact, ("nodes", "gpus", "switches", "topology_conf", "nodes_per_rack"))):
        with document.reporting("nodes"):
            return design.having(nodes=membership.assign(design.fabric, absent))
    return design


def check_absent(fabric: Fabric, absent: Collection[str], document: Document) -> None:
    if absent and len(absent) == len(fabric.nodes):
        document.report(("nodes",), "every node is absent", "Leave at least one to test")
    elif absent and any(e.device in absent for link in fabric.topology.links if link.between_nodes for e in link.ends):
        cause = f"{quoted(hostlist(sorted(absent)))} is absent, so the cables to it from other nodes cannot be tested"
        document.report(("nodes",), cause, "Describe the nodes and cables that are left; for one node, set `rails: []`")


def looked_up(file: InventoryFile) -> bool:
    """Whether the nodes are whichever a partition has, or a selector matches, when the run starts."""
    return not file.nodes and bool(
        (file.slurm and file.slurm.partition) or (file.kubernetes and file.kubernetes.selector)
    )


def _stand_in_names(file: InventoryFile, design: Design) -> list[str]:
    """For what contacts nothing."""
    scheduler, whole = file.slurm or file.kubernetes, lcm(design.fabric.nodes_per_unit, design.fabric.gpus.nvlink_nodes)
    count = (scheduler and scheduler.count) or ceil(FEWEST_STAND_INS / whole) * whole
    stem = (file.slurm and file.slurm.partition) or "node"
    return [f"{stem}{number:0{len(str(count))}}" for number in range(1, count + 1)]


def with_kubernetes(file: InventoryFile, design: Design, document: Document, found: Sequence[str] | None) -> Design:
    if not (entry := file.kubernetes):
        return design
    document.require(("namespace", "image"), "kubernetes")
    with document.reporting("kubernetes"):
        if file.slurm or any(node.local for node in file.nodes):
            raise BadValue(f"pods do not go with `{'slurm' if file.slurm else 'local'}`", "Keep one of them")
        if (file.topology or file.links) and not file.nodes:
            raise BadValue("a selector does not say which node is cabled to which", "List the nodes under `nodes`")
        if file.nodes and entry.count:
            raise BadValue("`count` is for nodes that come from a selector", "Remove it, or remove `nodes`")
    settings = Kubernetes(
        **entry.model_dump(include={"selector", "count", "context"}),
        namespace=entry.namespace or "",
        image=entry.image or "",
        start_timeout_s=entry.start_timeout,
        stand_ins=not file.nodes and found is None,
    )
    if entry.pod:
        with document.reporting("kubernetes", "pod"):
            settings = settings.with_pod(local_path(entry.pod, document.path.parent))
    return design.having(kubernetes=settings)


def with_slurm(file: InventoryFile, design: Design, document: Document, found: Sequence[str] | None) -> Design:
    if file.slurm and document.intact("nodes") and document.intact("slurm"):
        with document.reporting("slurm"):
            stand_ins, secrets = not file.nodes and found is None, dict(design.fabric.secrets)
            slurm = file.slurm.read(file.ssh.user, file.ssh.port, listed=bool(file.nodes), stand_ins=stand_ins)
            hidden = {
                tool: Hider(f"slurm.{tool}", document.saved, secrets).slurm_options(getattr(slurm, tool))
                for tool in ("salloc", "srun")
            }
            return design.having(slurm=slurm.model_copy(update=hidden), secrets=secrets)
    return design


def ports_on(design: Design, node: str) -> tuple[Port, ...]:
    """With the design's devices and labels."""
    return tuple(Port(node=node, **fields) for fields in _port_fields(design, None))


def _port_fields(design: Design, devices: Sequence[Device] | None) -> list[dict[str, Any]]:
    """What the ports of the nodes with these devices have in common. None is the design's devices."""
    planes, cages = design.fabric.planes, dict(enumerate(design.fabric.cages))
    rails = design.rails if devices is None else with_devices(design.rails, devices, planes)
    return [
        {
            "rail": number,
            "plane": plane if planes > 1 else None,
            "index": number * planes + plane,
            "device": device.name,
            "number": device.number,
            "label": label_of(device, design.rails) or rail.label or (None if device.name else cages.get(number)),
        }
        for number, rail in enumerate(rails)
        for plane, device in enumerate(rail.device[:planes] or (Device("", 1),) * planes)
    ]


def _check_own_devices(devices: Sequence[Device], name: str, where: Where, design: Design, document: Document) -> None:
    rails, planes = len(design.rails), design.fabric.planes
    if len(devices) == rails * planes:
        if twice := [device for device, count in Counter(devices).items() if count > 1]:
            remedy = "Give each rail a device, or a port, of its own"
            document.report(where, f"{quoted(name)} has {twice[0]} twice", remedy)
    elif design.rails_counted and design.intact("planes"):
        cause = f"the number of devices of {quoted(name)} is {len(devices)}, and that of rails is {rails}"
        if planes == 1:
            document.report(where, cause, "List one device for each rail, in rail order")
        else:
            document.report(where, f"{cause}, in {planes} planes", f"List {rails * planes}: by rail, then by plane")


def _expand(entry: NodeEntry, ssh: SshEntry, alike: list[dict[str, Any]], room: int) -> Iterator[Node]:
    named = expand_nodes(entry.name, room)
    hosts = [name for _, name in named] if entry.host is None else expand_addresses(entry.host)
    if len(hosts) != len(named):
        cause = f"the names {quoted(entry.name)} and the hosts {quoted(entry.host)} differ in number"
        raise BadValue(cause, "Give one host for each name")
    for (user, name), host in zip(named, hosts, strict=True):
        if user and entry.user and user != entry.user:
            raise BadValue(f"{name} has two users, {user} and {entry.user}", "Keep one of them")
        if entry.local and (user or entry.user or entry.port):
            cause = f"{name} is `local`, so its tools run as whoever runs railcheck, with no SSH user or port"
            raise BadValue(cause, "Remove those, or `local`")
        ports = tuple(Port(node=name, **fields) for fields in alike)
        yield Node(
            name=name,
            # A stored run has to say where it was made, for `revert`.
            host=socket.gethostname() if entry.local and entry.host in (None, THIS_MACHINE) else host,
            user=user or entry.user or ssh.user,
            ssh_port=entry.port or ssh.port,
            local=entry.local,
            ports=ports,
            rack=entry.rack,
            unit=entry.unit,
            leaf=f"leaf{entry.leaf}" if entry.leaf and entry.leaf.isdecimal() else entry.leaf,
            nvlink_domain=entry.nvlink_domain,
            platform=entry.platform,
        )


def read_ssh(entry: SshEntry, document: Document, *within: str) -> Ssh:
    paths: dict[str, Path] = {}
    for key in ("config", "key", "known_hosts"):
        if (text := getattr(entry, key)) is None:
            continue
        with document.reporting(*within, "ssh", key):
            path = paths[key] = local_path(text, document.path.parent).absolute()
            # Unlike Path's methods, these answer no for a path that is too long or cannot be entered.
            if os.path.isdir(path) or not (os.path.exists(path) or key == "known_hosts"):  # noqa: PTH110, PTH112
                remedy = "Correct the path; a relative one starts at the inventory's directory"
                raise BadValue(f"the ssh {key} {quoted(text)} is not a file", remedy)
    return Ssh(**paths, transport=entry.transport or "asyncssh")


def with_switch_login(file: InventoryFile, design: Design, document: Document) -> Design:
    entry, fabric = file.switches, design.fabric
    if not (entry and (written := [key for key in LOGIN_KEYS if document.has("switches", key)])):
        return design
    if fabric.infiniband:
        cause = "InfiniBand switches are read in band, from a node, and need no login"
        document.report(("switches", written[0]), cause, f"Remove `{written[0]}`")
    elif "os" not in written and document.intact("switches", "os"):
        cause = f"`{written[0]}` is given, and switches are logged in to only where `os` says what they run"
        document.report(("switches", written[0]), cause, "Add `os`: cumulus, eos or sonic")
    if not entry.os:
        return design
    names = {name.lower(): name for name in fabric.topology.switches}
    hosts, reached = dict[str, str](), dict[str, str]()
    for key, value in entry.hosts.items() if all(map(design.intact, _ARITHMETIC_RESTS_ON)) else ():
        with document.reporting("switches", "hosts", key):
            switches, addresses = expand_names(key, "switches", MAX_NODES), expand_addresses(value)
            if len(switches) != len(addresses):
                cause = f"the names {quoted(key)} and the hosts {quoted(value)} differ in number"
                raise BadValue(cause, "Give one host for each name")
            for name, address in zip(switches, addresses, strict=True):
                if name.lower() not in names and not fabric.pending:
                    raise unknown("switch", name, names.values())
                if (name := names.get(name.lower(), name)) in hosts:
                    raise BadValue(f"{name} is given two hosts", "Keep one of them")
                if (other := reached.setdefault(address.lower(), name)) != name:
                    raise BadValue(f"{other} and {name} have the same host", "Give each switch its own")
                hosts[name] = address
    own = read_ssh(entry.ssh, document, "switches")
    ssh = fabric.ssh.having(**{key: value for key, value in own if getattr(entry.ssh, key)})
    login = SwitchLogin(os=entry.os, ssh=ssh, user=entry.ssh.user, port=entry.ssh.port, hosts=hosts)
    return design.having(switch_login=login)


Contradiction = tuple[str, str, str]
"""The key under `switches` to point at, the cause and the remedy."""

_ARITHMETIC_RESTS_ON = ("switches", "nodes", "rails", "planes", "halves", "speed", "topology_conf")
# A ratio such as 5:3 is written 1.67 as often as not.
_ROUNDING = 0.005


def with_switches(file: InventoryFile, design: Design, document: Document) -> Design:
    fabric = design.fabric
    stated = largest(fabric.nodes, "leaf")
    if (entry := file.switches or (SwitchesEntry() if stated else None)) is None:
        return design
    in_racks = fabric.gpus.nvlink_nodes > 1 and any(node.rack or node.nvlink_domain for node in fabric.nodes)
    per_rack = fabric.gpus.nvlink_nodes if in_racks and entry.spines else 0
    nodes_per_leaf = entry.nodes_per_leaf or max(stated, per_rack) or len(fabric.nodes) or 1
    switching = Switching(
        **{key: value for key, value in entry if key not in ("nodes_per_leaf", "uplink_speed", "wiring", *LOGIN_KEYS)},
        nodes_per_leaf=nodes_per_leaf,
        uplink_gbps=(entry.uplink_speed or fabric.link_gbps) if entry.uplinks else 0,
    )
    # Units that the inventory does not speak of give way to the leaves that it does.
    unit = nodes_per_leaf if _splits_units(fabric, switching) and not document.has("nodes_per_unit") else None
    return design.having(switching=switching, nodes_per_unit=unit or fabric.nodes_per_unit)


def check_switches(file: InventoryFile, design: Design, document: Document) -> None:
    if not all(map(design.intact, _ARITHMETIC_RESTS_ON)):
        return
    fabric = design.fabric
    if fabric.routed and fabric.topology.switchless and fabric.addressed:
        cause = "the rails are routed, and two nodes without `switches` are cabled to each other"
        document.report(("routed",), cause, "Add `switches: {}`, or remove `routed`")
    # Stand-ins for a partition of unknown size say nothing about how many switches there are.
    counted = not fabric.pending or fabric.pending.count
    found: list[Contradiction] = []
    if fabric.switching and fabric.switching.wiring:
        found = list(_in_the_wiring(fabric, fabric.switching))
    elif fabric.switching:
        found = list(_in_the_keys(file.switches or SwitchesEntry(), fabric, fabric.switching))
        if counted and not found:
            found = [*_in_the_sums(fabric, fabric.switching), *_in_the_counts_of_names(fabric, fabric.switching)]
    for key, cause, remedy in found or _in_the_names(fabric):
        document.report(("switches", key) if file.switches else ("nodes",), cause, remedy)


def _splits_units(fabric: Fabric, design: Switching) -> bool:
    if any(node.leaf or node.unit for node in fabric.nodes):
        return False
    return len(fabric.nodes) > design.nodes_per_leaf and design.nodes_per_leaf % fabric.nodes_per_unit != 0


def _in_the_keys(entry: SwitchesEntry, fabric: Fabric, design: Switching) -> Iterator[Contradiction]:
    if not fabric.rails:
        yield "", "there are switches, and no rails to cable to them", "List `rails`, or remove `switches`"
    elif design.rails_per_leaf > fabric.rails:
        cause = f"a leaf is to take {design.rails_per_leaf} rails, and a node has {fabric.rails}"
        yield "rails_per_leaf", cause, f"Make it at most {fabric.rails}"
    if _splits_units(fabric, design):
        cause = f"leaves of {design.nodes_per_leaf} nodes would split units of {fabric.nodes_per_unit}"
        yield "nodes_per_leaf", cause, f"Make it a multiple of {fabric.nodes_per_unit}, or correct `nodes_per_unit`"
    if design.uplinks and not design.spines:
        yield (
            "uplinks",
            "the leaves have uplinks, and there is no spine for them to go to",
            "Give the number of `spines`",
        )
    elif design.spines and not design.uplinks:
        yield "spines", "there are spines, and the leaves have no uplinks", "Give the number of `uplinks` of each leaf"
    elif not design.spines:
        for key in sorted(entry.model_fields_set & {"uplink_speed", "spine_ports", "spine_names"}):
            yield key, f"`{key}` is given, and there are no spines", "Give `uplinks` and `spines`, or remove it"
    elif design.uplinks % design.spines:
        cause = f"a leaf's {design.uplinks} uplinks do not divide evenly over {design.spines} spines"
        enough = ceil(design.uplinks / design.spines) * design.spines
        yield "uplinks", cause, f"Make them a multiple of {design.spines}, such as {enough}, or correct `spines`"


def _in_the_sums(fabric: Fabric, design: Switching) -> Iterator[Contradiction]:
    if not fabric.topology.leaves:
        return
    fullest = max(fabric.topology.leaves, key=lambda leaf: leaf.downlinks)
    downlinks, groups = fullest.downlinks, len(fabric.topology.leaf_groups)
    if groups > 1 and not design.spines:
        cause = f"{len(fabric.nodes)} nodes take {groups} leaves on each rail, and no spine joins them"
        under = " under `switches`" if any(node.leaf for node in fabric.nodes) else ""
        yield (
            "nodes_per_leaf",
            cause,
            f"Give `uplinks` and `spines`{under}, or put all {len(fabric.nodes)} nodes on one leaf",
        )
    if design.leaf_ports and (used := downlinks + design.uplinks) > design.leaf_ports:
        cause = f"a leaf has {design.leaf_ports} ports and needs {used}: {downlinks} down and {design.uplinks} up"
        yield "leaf_ports", cause, "Put fewer nodes, rails or uplinks on a leaf; with breakouts, count each as a port"
    if not design.spines:
        return
    leaves, each = (
        sum(leaf.spines[0] == fullest.spines[0] for leaf in fabric.topology.leaves),
        design.uplinks // design.spines,
    )
    if design.spine_ports and leaves * each > design.spine_ports:
        cause = f"a spine has {design.spine_ports} ports and needs {leaves * each}: {each} for each of {leaves} leaves"
        fitting = (n for n in range(design.spines, design.uplinks + 1) if not design.uplinks % n)
        enough = next((n for n in fitting if leaves * design.uplinks <= n * design.spine_ports), None)
        yield (
            "spine_ports",
            cause,
            f"Use {enough} spines" if enough else "Use larger spines, or fewer and larger leaves",
        )
    down_gbps = downlinks * fabric.link_gbps
    if (ratio := down_gbps / fullest.capacity_gbps) > design.oversubscription + _ROUNDING:
        cause = (
            f"a leaf has {downlinks} x {fabric.link_gbps:g} Gb/s down and {design.uplinks} x {design.uplink_gbps:g} "
            f"Gb/s up, which is {ratio_text(ratio)}, and the design accepts {ratio_text(design.oversubscription)}"
        )
        enough = ceil(down_gbps / design.oversubscription / design.uplink_gbps / design.spines) * design.spines
        remedy = f'Give each leaf {enough} uplinks, or accept it with `oversubscription: "{ratio_text(ratio)}"`'
        yield "uplinks", cause, remedy


def _in_the_wiring(fabric: Fabric, design: Switching) -> Iterator[Contradiction]:
    ratio, said = max(oversubscribed(fabric), key=lambda each: each[0], default=(0, ""))
    if ratio > design.oversubscription + _ROUNDING:
        cause = f"{said}, which is {ratio_text(ratio)}, and the design accepts {ratio_text(design.oversubscription)}"
        yield "wiring", cause, f'List the other uplinks, or accept it with `oversubscription: "{ratio_text(ratio)}"`'


def _in_the_counts_of_names(fabric: Fabric, design: Switching) -> Iterator[Contradiction]:
    if design.leaf_names and len(design.leaf_names) != len(fabric.topology.leaves):
        cause = (
            f"the number of leaf names is {len(design.leaf_names)}, and that of leaves is {len(fabric.topology.leaves)}"
        )
        yield "leaf_names", cause, "Name every leaf: by plane, then group of nodes, then rail"
    if design.spine_names and len(design.spine_names) != (spines := len(fabric.topology.spines)):
        cause = f"the number of spine names is {len(design.spine_names)}, and that of spines is {spines}"
        yield "spine_names", cause, f"Name every spine: {design.spines} for each plane"


def _in_the_names(fabric: Fabric) -> Iterator[Contradiction]:
    """A finding's part could otherwise be either of two things."""
    taken = Counter(node.name.lower() for node in fabric.nodes)
    nodes = set(taken)
    for key, names in (
        ("leaf_names", [leaf.name for leaf in fabric.topology.leaves]),
        ("spine_names", fabric.topology.spines),
    ):
        taken.update(name.lower() for name in names)
        if twice := next((name for name in names if taken[name.lower()] > 1), None):
            both = "a node and a switch" if twice.lower() in nodes else "two switches"
            yield (
                key,
                f"{twice!r} is the name of {both}",
                f"Give each a name of its own, with `switches: {{{key}: ...}}`",
            )


# Their figure is a number of events, also in a check that measures bandwidth.
_COUNTED = ("link-flap", "dirty-optic-ber", "module-overheat")


def read_waivers(file: InventoryFile, design: Design, document: Document, catalog: Catalog) -> tuple[Waiver, ...]:
    if not file.waivers:
        return ()
    names = {node.name.lower(): node.name for node in design.fabric.nodes}
    switches = _switch_parts(design.fabric)
    # A partition's nodes come and go, and a waiver may outlast its node's stay.
    all_known = design.intact("nodes") and document.intact("switches") and not looked_up(file)
    waivers = []
    for index, entry in enumerate(file.waivers):
        document.require(WAIVER_KEYS, "waivers", index)
        with document.reporting("waivers", index, "check"):
            if entry.check is not None and entry.check not in catalog:
                raise unknown("check", entry.check, catalog)
        shape, down_to = catalog.get(entry.check or ""), None
        with document.reporting("waivers", index, "cause"):
            if entry.cause and shape and shape.causes and entry.cause not in shape.causes:
                raise unknown("cause", entry.cause, shape.causes)
        with document.reporting("waivers", index, "down_to"):
            if entry.down_to is not None and shape:
                counted = entry.cause in _COUNTED
                down_to = parse_figure(
                    entry.down_to, None if counted else shape.limit.unit if shape.limit else shape.unit
                )
        if entry.part is None:
            continue
        with document.reporting("waivers", index, "part"):
            node = entry.part.lower().partition(":")[0]
            if node in names:
                part = _on_node(entry.part, names[node], design)
            elif entry.part.lower() in switches or not all_known:
                part = switches.get(entry.part.lower(), entry.part)
            else:
                raise _no_such_part(entry.part, names | switches)
            if entry.check and entry.reason and entry.expires:
                waivers.append(Waiver.model_validate(dict(entry, part=part, down_to=down_to)))
    return tuple(waivers)


def _switch_parts(fabric: Fabric) -> dict[str, str]:
    leaves = fabric.topology.leaves
    parts = [
        *fabric.topology.switches,
        *(leaf.uplinks_name for leaf in leaves if leaf.uplinks),
        *(link.part for link in fabric.topology.uplinks()),
    ]
    return {part.lower(): part for part in parts}


def _no_such_part(text: str, known: dict[str, str]) -> BadValue:
    guess = nearest(text, known) or nearest(text.partition(":")[0], known)
    forms = "Write NODE, NODE:railN, NODE:railN.P, NODE:gpuN, SWITCH or LEAF:uplinks"
    cause = f"the part {quoted(text)} is on no node or switch of this inventory"
    return BadValue(cause, f"Did you mean {known[guess]!r}?" if guess else forms)


def _on_node(text: str, node: str, design: Design) -> str:
    """The part as findings spell it."""
    _, colon, piece = text.lower().partition(":")
    planes = design.fabric.planes
    rails = [f"rail{n}" for n in range(len(design.rails))]
    pieces = rails + [f"gpu{n}" for n in range(design.fabric.gpus.count)]
    split = [f"{rail}.{plane}" for rail in rails for plane in range(planes) if planes > 1]
    counted = design.intact("gpus") if piece.startswith("gpu") else design.rails_counted and design.intact("planes")
    if colon and counted and piece not in pieces + split:
        remedy = f"Name the node alone, or one of: {', '.join(pieces)}"
        raise BadValue(
            f"there is no part {quoted(text)}", f"{remedy}; or a plane, {split[0]} to {split[-1]}" if split else remedy
        )
    return node + colon + piece
