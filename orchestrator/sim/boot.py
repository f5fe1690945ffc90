"""A node's restart: it forgets what commands have set, and starts from its files."""

import asyncio
from contextlib import suppress
from ipaddress import ip_address, ip_interface, ip_network

from orchestrator.sim import sysfs
from orchestrator.sim.faults.addressing import DHCP_TIMEOUT_S
from orchestrator.sim.hosts import Host
from orchestrator.sim.ports import Interface, RailPort, Vlan
from orchestrator.sim.process import Exit, Process
from orchestrator.sim.tools import managers, systemd
from orchestrator.sim.tools.roce import FlowControl
from orchestrator.sim.world import World

DOWNTIME_S = 120.0


async def restart(world: World, host: Host) -> None:
    ports = [port for port in host.ports if port.name in host.interfaces]
    host.reachable, host.vrfs = False, {}
    for port in ports:
        _forget(world, port)
    await world.clock.sleep(DOWNTIME_S)
    host.boots += 1
    sysfs.forget(host)
    for port in host.ports:
        port.counts.clear()
        port.earlier_flaps = 0
    for port in ports:
        _configure(world, port, managers.start(host, port, DHCP_TIMEOUT_S))
    await asyncio.gather(*(_start(world, host, unit) for unit in systemd.enabled_units(host)))
    # Nobody logs in before the links have trained.
    await world.clock.sleep(DOWNTIME_S)
    host.reachable = True


def _forget(world: World, port: RailPort) -> None:
    world.network.set_admin(port, False)
    world.network.flush_addresses(port)
    port.mtu, port.vlan, port.vrf, port.tos = 2044 if port.infiniband else 1500, None, None, 0
    # Whoever made a virtual function sets its physical one up again.
    if not port.physical_function:
        port.trust, port.pfc = "pcp", frozenset()
        vars(port.state(FlowControl)).update(vars(FlowControl()))


def _configure(world: World, port: Interface, config: managers.Config | None) -> None:
    if port.managed:
        world.network.set_admin(port, True)
    if config is None:
        return
    port.mtu = config.mtu or port.mtu
    if config.vlan:
        port.vlan = Vlan(*config.vlan, config.vlan_mtu or port.mtu)
    if config.vrf:
        port.vrf, port.host.vrfs[config.vrf[0]] = config.vrf
    for address in config.addresses:
        world.network.add_address(port, ip_interface(address))
    port.gateways |= {ip_network(to): ip_address(via) for to, via in config.routes}


async def _start(world: World, host: Host, unit: str) -> None:
    with suppress(Exit):
        await systemd.start(Process(world, host, True, {}, next(host.pids)), unit)
