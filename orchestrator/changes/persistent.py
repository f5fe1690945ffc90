"""What would have to be written for a port to come back from a restart as it is now. Working that out alters nothing.

A port that cannot be made to raises an obstacle.
"""

from collections.abc import Mapping
from ipaddress import ip_network

from orchestrator.changes import netplan, profiles, settings, unit
from orchestrator.changes.boot import Setup, declined, left_to, read_file
from orchestrator.changes.pending import needed, vrf_table
from orchestrator.probes import host, network, qos, rdma, systemd
from orchestrator.probes import netplan as netplan_probe
from orchestrator.probes import profiles as profiles_probe
from orchestrator.probes.answers import Obstacle, tool_missing
from orchestrator.probes.nodes import Session
from orchestrator.record.run import Change
from orchestrator.topology.model import Port
from parsers.iproute import IpInterface, parse_table

# A home directory may not be mounted yet at boot, and root should not run what a user can replace.
_SYSTEM_DIRECTORIES = ("/usr/", "/opt/", "/bin/", "/sbin/")
_AT_EACH_BOOT = "Have the node set them at boot in its own way, or run --apply after each restart."


async def addressing(session: Session, port: Port) -> list[Change]:
    node, setup = port.node, await _setup(session, port)
    parent, states = setup.parent, await network.manager_states(session, node)
    device = await netplan_probe.device(session, node, parent.name)
    installed = await host.locate(session, node, "netplan")
    # Some distributions install netplan and leave it empty, and NetworkManager is then the one in charge.
    by_netplan = installed and (not states or await netplan_probe.has_files(session, node))
    everything = await netplan.definitions(session, port) if by_netplan else []
    if not netplan.matching(everything, parent, device):
        if parent.master and not parent.vrf:
            raise declined(port, f"it belongs to {parent.master}")
        if device.networkd_file and "-netplan-" not in device.networkd_file:
            raise left_to(port, device.networkd_file)
        if states and (not by_netplan or await _has_profile(session, node, setup, states)):
            return await _in_profiles(session, port, setup, states)
    if not by_netplan:
        raise declined(port, f"{node} has neither netplan nor a running NetworkManager")
    if not await systemd.booted(session, node):
        raise declined(port, f"{node} does not run systemd, which is what starts netplan")
    before = await read_file(session, node, netplan.path(parent.name))
    after = await netplan.wanted(session, port, setup, everything, device, before)
    if after is None:
        return []
    return await needed(session, port, "netplan", before, after, f"write {netplan.path(parent.name)}", routes=True)


async def _setup(session: Session, port: Port) -> Setup:
    parent, holder = await network.interface(session, port), await network.rail_interface(session, port)
    if not (held := network.held_address(session, port, holder)):
        raise Obstacle(network.address_lacking(session, port))
    table = await vrf_table(session, port) if session.fabric.vrf(port) else None
    routes = await _routes(session, port, holder, table) if session.fabric.routed else ()
    return Setup(parent, holder if holder.vlan else parent, str(held), table, routes)


async def _routes(session: Session, port: Port, entry: IpInterface, table: int | None) -> tuple[tuple[str, str], ...]:
    """Those that were given by hand. A routing daemon, DHCP and a network manager bring their own back."""
    family = f"-{session.fabric.ip_version}"
    answer = await session.run(port.node, "ip", "-j", family, "route", "show", "table", "all", "dev", entry.name)
    routes = []
    for route in (each for each in answer.parsed(parse_table) if each.protocol == "boot"):
        to, options = route.words[0], dict(zip(route.words[1::2], route.words[2::2], strict=False))
        plain = options.keys() <= {"via", "table", "proto", "metric", "pref"} and "via" in options and not route.unsaid
        if not plain or to == "default" or options.get("table", "None") != str(table):
            # Such a route is some script's work, which a network manager that took the port over would undo.
            raise left_to(port, f"whatever gave it the route {' '.join(route.words)}")
        routes.append((str(ip_network(to)), options["via"]))
    return tuple(routes)


async def _has_profile(session: Session, node: str, setup: Setup, states: Mapping[str, str]) -> bool:
    known = await profiles_probe.read(session, node)
    own = ((entry, states.get(entry.name, "")) for entry in (setup.parent, setup.holder))
    return any(state == "connected" or profiles.working(known, entry, state) for entry, state in own)


async def _in_profiles(session: Session, port: Port, setup: Setup, states: Mapping[str, str]) -> list[Change]:
    name = setup.parent.name
    unmanaged = states.get(name, network.UNMANAGED) == network.UNMANAGED
    if unmanaged and not await profiles_probe.released(session, port.node, name):
        raise declined(port, "NetworkManager is configured to leave it alone, and netplan is not in use")
    return [
        change.having(profile=edit.profile)
        for edit in await profiles.edits(session, port, setup)
        for change in await needed(session, port, "profile", edit.before, edit.after, edit.summary, routes=True)
    ]


async def roce(session: Session, port: Port) -> list[Change] | None:
    """None where --apply sets nothing."""
    node, netdev = port.node, await rdma.netdev(session, port)
    commands = _roce_commands(session, port, netdev, await qos.read_wanted(session, port))
    if not commands:
        return None
    if not await systemd.booted(session, node):
        raise declined(port, f"{node} does not run systemd, which would set its RoCE settings", _AT_EACH_BOOT)
    paths = await host.locate(session, node, *dict.fromkeys(argv[0] for argv in commands))
    for tool in (argv[0] for argv in commands):
        if tool not in paths:
            raise Obstacle(tool_missing(node, tool))
        if not paths[tool].startswith(_SYSTEM_DIRECTORIES):
            raise declined(port, f"root would have to run {paths[tool]} at boot", f"Install {tool} under /usr or /opt.")
    starts = [_at_boot(port, netdev, paths[tool], tool, words) for tool, *words in commands]
    link = f"/sys/class/net/{netdev}"
    home = host.content(await host.resolve_whole(session, node, link), node, link)
    before, after = await read_file(session, node, unit.path(netdev)), unit.text(netdev, home, starts)
    if before != after and (why := await systemd.complaint(session, node, unit.name(netdev), after)):
        raise declined(port, f"systemd would not take its unit: {why}", _AT_EACH_BOOT)
    enabled = await settings.enabled(session, node, netdev)
    return [
        *await needed(session, port, "unit", before, after, f"write {unit.path(netdev)}"),
        *await needed(session, port, "enabled", enabled, "yes", f"enable {unit.name(netdev)}"),
    ]


def _at_boot(port: Port, netdev: str, program: str, tool: str, words: list[str]) -> tuple[str, ...]:
    if tool == "cma_roce_tos":
        return unit.tos_command(program, netdev, port.number, words[-1])
    # The dash lets it fail, as some versions of ethtool do when pause is off already.
    return "-" * (tool == "ethtool") + program, *words


def _roce_commands(session: Session, port: Port, netdev: str, found: qos.PortQos) -> list[tuple[str, ...]]:
    """Those of --apply, for a port whose driver has just been loaded. The ToS is last, since it may have to wait."""
    design = session.fabric.roce
    has = {setting: value for setting, value in found.settings.items() if isinstance(value, str)}
    commands = []
    # A virtual function's parent is no rail.
    if found.trust and not found.parent:
        dscp = qos.roce_dscp(design) if found.priorities else None
        if "trust" in has or dscp is not None:
            commands.append(qos.command(port, netdev, "trust", found.trust))
        if dscp is not None and found.priorities[dscp] != qos.default_priority(dscp):
            commands.append(qos.command(port, netdev, "dscp", f"{dscp},{found.priorities[dscp]}"))
        if design.pfc:
            commands.append(qos.command(port, netdev, "pause", qos.NO_PAUSE))
        if "pfc" in has:
            commands.append(qos.command(port, netdev, "pfc", has["pfc"]))
    return [*commands, qos.command(port, netdev, "tos", has["tos"])] if "tos" in has else commands
