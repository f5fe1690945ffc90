"""Faults of a NIC's name, its link layer, and what a subnet manager gives it."""

import itertools

from orchestrator.sim.faults.kind import PATH, PORT, Fault, Kind, Site, SwitchSite, on_ports, require
from orchestrator.sim.faults.rails import on_cables
from orchestrator.sim.ports import DEFAULT_PKEY, FULL_MEMBER, RDMA_MTUS, Module, RailPort, Segment
from orchestrator.spec.fabric import Fabric

STORAGE_GBPS = 100
OTHER_TENANT_PKEY = 0x0BAD


def _one_of(fault: Fault, *values: str) -> None:
    require(fault.value in (None, *values), f"the value must be {' or '.join(values)}, not {fault.value!r}")


def _needs_infiniband(fault: Fault, fabric: Fabric) -> None:
    require(fabric.infiniband, "it takes InfiniBand, and these rails are Ethernet")


def _check_left_out(fault: Fault, fabric: Fabric) -> None:
    _needs_infiniband(fault, fabric)
    _one_of(fault, "pkey", "sm")


def _needs_a_larger_mtu(fault: Fault, fabric: Fabric) -> None:
    _needs_infiniband(fault, fabric)
    require(fabric.infiniband and fabric.infiniband.rdma_mtu > RDMA_MTUS[0], "the design's MTU is the smallest")


def _needs_a_peer(fault: Fault, fabric: Fabric) -> None:
    _one_of(fault, "storage", "missing")
    require(len(fabric.nodes) > 1, "it takes another node to differ from")


def _leave_out(site: Site) -> None:
    if site.value == "sm":
        on_cables(has_manager=False)(site)
    else:
        on_ports(pkeys=(DEFAULT_PKEY, FULL_MEMBER | OTHER_TENANT_PKEY))(site)


def _leave_out_switch(site: SwitchSite) -> None:
    for host in site.world.hosts.values():
        _leave_out(Site(site.world, host, [p for p in host.ports if p.switch is site.switch], [], site.value or "sm"))


def _halve_mtu(site: Site) -> None:
    for port in site.ports:
        port.ib_mtu = max(RDMA_MTUS[0], port.ib_mtu // 2)


def _change_layer(site: Site) -> None:
    on_cables(infiniband=not site.world.fabric.infiniband, wrong_layer=True)(site)


def _renumber(site: Site) -> None:
    host, first = site.host, site.ports[0]
    moved = list(dict.fromkeys(port.device for port in host.ports[first.design.lane :]))
    unused = next(name for n in itertools.count() if not host.rdma_ports(name := f"mlx5_{n}"))
    names = dict(itertools.pairwise([*moved, unused]))
    for port in host.ports:
        port.device = names.get(port.device, port.device)
    if site.value != "missing":
        _add_storage_nic(first, moved[0])


def _add_storage_nic(displaced: RailPort, device: str) -> None:
    host = displaced.host
    card = host.tree.alone("nic", displaced.function.numa_node, displaced.function.speed_gts)
    port = RailPort(
        host,
        f"enP{card.domain}p{card.bus}s0np0",
        max(each.index for each in host.interfaces.values()) + len(host.ports) + 1,
        Segment(switched=True),
        speed_gbps=STORAGE_GBPS,
        design=displaced.design,
        switch=None,
        switch_port=0,
        rail=displaced.rail,
        device=device,
        number=1,
        function=card,
        module=Module(f"MT2311{host.index:04X}{card.domain:02X}"),
        top_speed_gbps=STORAGE_GBPS,
        trust="pcp",
        pfc=frozenset(),
        tos=0,
    )
    port.halves = [port]
    host.interfaces[port.name] = port.segment.members[host] = port
    host.storage_ports.append(port)


KINDS = (
    Kind(
        "hca-set-differs",
        PORT,
        "From this rail on, or from the first, each of the node's devices has the next one's name.",
        "hca-set-differs@station-b",
        _renumber,
        "`storage` (default) where a storage NIC has the name left over, or `missing`",
        _needs_a_peer,
    ),
    Kind(
        "wrong-link-layer",
        PORT,
        "The port is set to InfiniBand in an Ethernet design, or the reverse, and so has no link.",
        "wrong-link-layer@station-a:rail0",
        _change_layer,
    ),
    Kind(
        "ib-sm-or-pkey",
        PATH,
        "An InfiniBand port is in the wrong partition, or no subnet manager has activated it.",
        "ib-sm-or-pkey@gpu01:rail0",
        _leave_out,
        "`pkey` (default on a node) or `sm` (default on a switch)",
        _check_left_out,
        _leave_out_switch,
    ),
    Kind(
        "ib-mtu-low",
        PATH,
        "An InfiniBand port has half the design's RDMA MTU.",
        "ib-mtu-low@gpu01:rail0",
        _halve_mtu,
        check=_needs_a_larger_mtu,
    ),
)
