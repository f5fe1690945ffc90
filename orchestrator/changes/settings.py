"""How each setting is read and written. To undo a change is to write the value from before it."""

import asyncio

from orchestrator.changes import netplan
from orchestrator.probes import ethtool, network, qos
from orchestrator.probes.answers import Answer, Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, fault
from orchestrator.record.run import Change
from orchestrator.transport.requests import Write
from parsers.iproute import IpInterface

_READ_BACK_RETRIES = 4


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
        case "netplan":
            return await netplan.read(session, port.node, change.netdev)
        case "dscp":
            dscp = int(str(change.after).partition(",")[0])
            priorities = await qos.priorities(session, port)
            # Without DSCP trust there is no map, and an entry would switch that trust on.
            return f"{dscp},{priorities[dscp]}" if priorities else change.before
        case "pause":
            return await ethtool.pause(session, port)
        case "trust" | "pfc" | "tos":
            return await qos.read(session, port, change.setting)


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
    new_file = change.setting == "netplan" and value == change.after
    if new_file and (why := await netplan.objection(session, change.port.node, str(value))):
        await write(session, change, change.before)
        raise Rejected(_failed(change, f"{why}, so {netplan.path(change.netdev)} is as it was"))
    for _ in range(_READ_BACK_RETRIES):
        if await current(session, change) == value:
            return
        await asyncio.sleep(0.5)
    raise Obstacle(_failed(change, f"{answer.tool} reported success, but the setting did not change"))


async def _send(session: Session, change: Change, value: str | None) -> Answer:
    node, netdev = change.port.node, change.netdev
    argv: tuple[str, ...]
    match change.setting:
        case "managed":
            argv = ("nmcli", "device", "set", netdev, "managed", str(value))
        case "netplan" if value is not None:
            return await session.ask(node, Write(netplan.path(netdev), value))
        case "netplan":
            argv = ("rm", "-f", "--", netplan.path(netdev))
        case "state" | "mtu" | "address" | "vlan" | "vrf" | "vrf-table":
            argv = ("ip", *_ip_arguments(change, value, session.fabric.mtu))
        case "trust":
            argv = ("mlnx_qos", "-i", netdev, "--trust", str(value))
        case "dscp":
            argv = ("mlnx_qos", "-i", netdev, "--dscp2prio", f"set,{value}")
        case "pause":
            argv = ("ethtool", "-A", netdev, *str(value).split())
        case "pfc":
            flags = ("1" if str(priority) in str(value).split(",") else "0" for priority in range(8))
            argv = ("mlnx_qos", "-i", netdev, "--pfc", ",".join(flags))
        case "tos":
            argv = (*qos.tos_command(change.port), "-t", str(value))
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
