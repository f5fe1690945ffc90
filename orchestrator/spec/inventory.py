"""What only an inventory has: nodes, the way to log in, and waivers."""

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.spec.design import Design
from orchestrator.spec.document import Document
from orchestrator.spec.fabric import Node, Port, Ssh, Waiver
from orchestrator.spec.files import WAIVER_KEYS, InventoryFile, NodeEntry, SshEntry
from orchestrator.spec.names import MAX_NODES, expand_addresses, expand_nodes
from orchestrator.spec.playbook import Catalog
from orchestrator.spec.problems import BadValue, nearest, quoted, unknown
from orchestrator.spec.shipped import local_path
from orchestrator.spec.values import Device


def read_nodes(file: InventoryFile, design: Design, document: Document) -> tuple[Node, ...]:
    if not file.nodes and document.intact("nodes"):
        document.report(("nodes",), "the inventory has no nodes", "List them, like `nodes: [station-a, station-b]`")
    nodes: list[Node] = []
    listed_at: dict[str, int] = {}
    for index, entry in enumerate(file.nodes):
        devices = _devices(entry, index, design, document)
        with document.reporting("nodes", index):
            for node in _expand(entry, file.ssh, devices, MAX_NODES - len(nodes)):
                # Neither DNS nor every file system tells names apart by letter case.
                if (key := node.name.lower()) in listed_at:
                    first = document.line(("nodes", listed_at[key]))
                    raise BadValue(f"duplicate node {node.name!r}, first on line {first}", "List each node once")
                listed_at[key] = index
                nodes.append(node)
    if document.intact("nodes") and any(entry.devices is None for entry in file.nodes):
        for index, rail in enumerate(design.rails):
            if not rail.device and design.intact("rails", index):
                document.report(("rails", index), f"rail{index} has no device", "Add one, like `device: mlx5_0`")
    return tuple(nodes)


def _devices(entry: NodeEntry, index: int, design: Design, document: Document) -> list[tuple[Device, str | None]]:
    """The entry's device on each rail, with its label."""
    if entry.devices is None:
        return [(rail.device, rail.label) for rail in design.rails if rail.device]
    where, node = ("nodes", index, "devices"), quoted(entry.name)
    if len(entry.devices) != len(design.rails) and design.rails_counted and document.intact(*where):
        cause = f"the number of devices of {node} is {len(entry.devices)}, and that of rails is {len(design.rails)}"
        document.report(where, cause, "List one device for each rail, in rail order")
    elif twice := [device for device in entry.devices[: len(design.rails)] if entry.devices.count(device) > 1]:
        document.report(where, f"{node} has {twice[0]} twice", "Give each rail a device, or a port, of its own")
    return [(own, design.label(own) or rail.label) for own, rail in zip(entry.devices, design.rails, strict=False)]


def _expand(entry: NodeEntry, ssh: SshEntry, devices: list[tuple[Device, str | None]], room: int) -> Iterator[Node]:
    named = expand_nodes(entry.name, room)
    hosts = [name for _, name in named] if entry.host is None else expand_addresses(entry.host)
    if len(hosts) != len(named):
        cause = f"the names {quoted(entry.name)} and the hosts {quoted(entry.host)} differ in number"
        raise BadValue(cause, "Give one host for each name")
    for (user, name), host in zip(named, hosts, strict=True):
        if user and entry.user and user != entry.user:
            raise BadValue(f"{name} has two users, {user} and {entry.user}", "Keep one of them")
        ports = tuple(
            Port(node=name, rail=rail, device=device.name, number=device.number, label=label)
            for rail, (device, label) in enumerate(devices)
        )
        yield Node(
            name=name, host=host, user=user or entry.user or ssh.user, ssh_port=entry.port or ssh.port, ports=ports
        )


def read_ssh(entry: SshEntry, document: Document) -> Ssh:
    paths: dict[str, Path] = {}
    for key in ("config", "key", "known_hosts"):
        if (text := getattr(entry, key)) is None:
            continue
        with document.reporting("ssh", key):
            path = paths[key] = local_path(text, document.path.parent).absolute()
            # Unlike Path's methods, these answer no for a path that is too long or cannot be entered.
            if os.path.isdir(path) or not (os.path.exists(path) or key == "known_hosts"):  # noqa: PTH110, PTH112
                remedy = "Correct the path; a relative one starts at the inventory's directory"
                raise BadValue(f"the ssh {key} {quoted(text)} is not a file", remedy)
    return Ssh(**paths, transport=entry.transport or "asyncssh")


def read_waivers(file: InventoryFile, design: Design, document: Document, catalog: Catalog) -> tuple[Waiver, ...]:
    names = {node.name.lower(): node.name for node in design.fabric.nodes}
    waivers = []
    for index, entry in enumerate(file.waivers):
        document.require(WAIVER_KEYS, "waivers", index)
        with document.reporting("waivers", index, "check"):
            if entry.check is not None and entry.check not in catalog:
                raise unknown("check", entry.check, catalog)
        with document.reporting("waivers", index, "part"):
            part = None if entry.part is None else _part(entry.part, names, design)
            if part and entry.check and entry.reason and entry.expires:
                waivers.append(Waiver(part=part, check=entry.check, reason=entry.reason, expires=entry.expires))
    return tuple(waivers)


def _part(text: str, names: dict[str, str], design: Design) -> str:
    """The part as findings spell it."""
    node, colon, piece = text.lower().partition(":")
    if node not in names and design.intact("nodes"):
        guess = nearest(node, names)
        remedy = f"Did you mean {names[guess]!r}?" if guess else "Write NODE, NODE:railN or NODE:gpuN"
        raise BadValue(f"the part {quoted(text)} is on no node of this inventory", remedy)
    pieces = [f"rail{n}" for n in range(len(design.rails))] + [f"gpu{n}" for n in range(design.fabric.gpus.count)]
    counted = design.intact("gpus") if piece.startswith("gpu") else design.rails_counted
    if colon and counted and piece not in pieces:
        raise BadValue(f"there is no part {quoted(text)}", f"Name the node alone, or one of: {', '.join(pieces)}")
    return names.get(node, node) + colon + piece
