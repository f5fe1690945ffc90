"""How each setting is read and written. To undo a change is to write the value from before it."""

import asyncio

from orchestrator.changes import netplan, profiles, unit
from orchestrator.changes.boot import read_file
from orchestrator.probes import ethtool, host, network, qos, systemd
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, fault
from orchestrator.record.run import Change
from orchestrator.transport.requests import Write
from parsers.iproute import IpInterface

_READ_BACK_RETRIES = 4
FILES = {"netplan": netplan.path, "unit": unit.path}
"""The settings that are a file's text, each with its path for an interface."""


class Rejected(Obstacle):
    """The node turned a change down, so it cannot take effect later."""


async def current(session: Session, change: Change) -> str | None:
    """The setting as it is now, spelt as the change spells it."""
    port = change.port
    match change.setting:
        case "managed":
            return "no" if await network.manager_state(session, port.node, change.netdev) == "unmanaged" else "yes"
        case "state" | "mtu" | "address" | "vlan" | "vrf" | "vrf-table":
            if change.upper:
                entry = (await network.detailed_interfaces(session, port.node)).get(change.upper)
            else:
                entry = await network.interface(session, port)
            return _of_interface(change, entry) if entry else None
        case "netplan" | "unit":
            return await read_file(session, port.node, FILES[change.setting](change.netdev))
        case "enabled":
            return await enabled(session, port.node, change.netdev)
        case "profile":
            return await profiles.current(session, port.node, str(change.profile), str(change.after))
        case "dscp":
            dscp = int(str(change.after).partition(",")[0])
            priorities = await qos.priorities(session, port)
            # Without DSCP trust there is no map, and an entry would switch that trust on.
            return f"{dscp},{priorities[dscp]}" if priorities else change.before
        case "pause":
            return await ethtool.pause(session, port)
        case "trust" | "pfc" | "tos":
            return await qos.read(session, port, change.setting)


async def enabled(session: Session, node: str, netdev: str) -> str:
    """Of the port's unit."""
    found = await host.resolve_whole(session, node, *unit.links(netdev))
    return "yes" if len(found) == len(unit.links(netdev)) else "no"


def _of_interface(change: Change, entry: IpInterface) -> str | None:
    held = any(address.cidr == change.after for address in entry.addresses)
    value = {
        "state": "up" if entry.up else "down",
        "mtu": entry.mtu,
        "address": change.after if held else None,
        "vlan": entry.vlan if entry.parent == change.netdev else None,
        "vrf": entry.master,
        "vrf-table": entry.table,
    }[change.setting]
    return None if value is None else str(value)


async def write(session: Session, change: Change, value: str | None) -> None:
    """Give the setting this value, and read it back: these tools can exit 0 and do nothing."""
    answer = await _send(session, change, value)
    # A request is sent again after a stall, and `ip addr` and some versions of ethtool fail the second time.
    if not answer.ran().output.ok and await attempt(current(session, change)) != value:
        raise Rejected(_failed(change, answer.error_text))
    await _follow_up(session, change, value)
    for _ in range(_READ_BACK_RETRIES):
        if await current(session, change) == value:
            return
        await asyncio.sleep(0.5)
    raise Obstacle(_failed(change, f"{answer.tool} reported success, but the setting did not change"))


async def _follow_up(session: Session, change: Change, value: str | None) -> None:
    node = change.port.node
    if change.setting == "netplan" and value != change.after:
        await netplan.withdraw(session, node, str(change.after))
    if change.setting == "unit":
        name = unit.name(change.netdev)
        if value is None:
            await session.run(node, "systemctl", "stop", name, sudo=True)
            await session.run(node, "systemctl", "reset-failed", name, sudo=True)
        else:
            await session.run(node, "chmod", "644", unit.path(change.netdev), sudo=True)
        # A reload can cost running containers their GPUs, and a new unit needs none before the next boot.
        if await systemd.needs_reload(session, node, name):
            await session.run(node, "systemctl", "daemon-reload", sudo=True)


async def _send(session: Session, change: Change, value: str | None) -> Answer:
    node, netdev = change.port.node, change.netdev
    argv: tuple[str, ...]
    match change.setting:
        case "managed":
            argv = ("nmcli", "device", "set", netdev, "managed", str(value))
        case "netplan" | "unit" if value is not None:
            return await session.ask(node, Write(FILES[change.setting](netdev), value))
        case "netplan" | "unit":
            argv = ("rm", "-f", "--", FILES[change.setting](netdev))
        case "enabled":
            argv = ("systemctl", "--no-reload", "disable" if value == "no" else "enable", unit.name(netdev))
        case "profile":
            argv = profiles.command(str(change.profile), value, new=change.before is None)
        case "state" | "mtu" | "address" | "vlan" | "vrf" | "vrf-table":
            argv = ("ip", *_ip_arguments(change, value, session.fabric.mtu))
        case "trust" | "dscp" | "pause" | "pfc" | "tos":
            argv = qos.command(change.port, netdev, change.setting, str(value))
    return await session.run(node, *argv, sudo=True)


def _ip_arguments(change: Change, value: str | None, mtu: int) -> tuple[str, ...]:
    name = change.upper or change.netdev
    match change.setting, value:
        case "address", _:
            return "addr", "add" if value else "del", str(change.after), "dev", name
        case "vlan" | "vrf-table", None:
            return "link", "del", "dev", name
        case "vlan", str(vlan):
            return "link", "add", "link", change.netdev, "name", name, "mtu", str(mtu), "up", "type", "vlan", "id", vlan
        case "vrf-table", str(table):
            return "link", "add", "name", name, "up", "type", "vrf", "table", table
        case "vrf", _:
            return "link", "set", "dev", name, *(("master", value) if value else ("nomaster",))
        case "mtu", _:
            return "link", "set", "dev", name, "mtu", str(value)
        case _:
            return "link", "set", "dev", name, str(value)


def _failed(change: Change, why: str) -> Problem:
    summary = f"The {change.setting} setting of {change.port} could not be changed: {why}."
    remedy = "Put right what the evidence shows, and run again. `railcheck runs` shows what there is to revert."
    return fault(causes.CHANGE_FAILED, (change.port.name,), summary, remedy, "error")
