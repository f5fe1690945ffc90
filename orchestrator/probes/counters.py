"""A port's counters, from the driver, the RDMA stack and the kernel's own statistics."""

import asyncio
from typing import Literal

from orchestrator.probes import ethtool, host, rdma
from orchestrator.probes.nodes import Session
from orchestrator.spec.fabric import Port

Counters = dict[str, int]
Direction = Literal["sent", "received"]

# With the bytes in one count, best first. Only the first is taken at the cage: traffic that loops back inside the
# NIC moves the second too. Hardware RDMA bypasses the last, which serves software devices.
_TRAFFIC: dict[Direction, tuple[tuple[str, int], ...]] = {
    "sent": (("tx_bytes_phy", 1), ("port_xmit_data", 4), ("netdev_tx_bytes", 1)),
    "received": (("rx_bytes_phy", 1), ("port_rcv_data", 4), ("netdev_rx_bytes", 1)),
}
_STATISTICS = ("tx_bytes", "rx_bytes", "rx_crc_errors")


async def read(session: Session, port: Port) -> Counters:
    """Every counter that the port has. One that it lacks is absent, never zero."""
    rdma_dir, net_dir = rdma.port_dir(port), f"/sys/class/net/{await rdma.netdev(session, port)}"
    files, driver = await asyncio.gather(
        host.read(
            session,
            port.node,
            f"{rdma_dir}/counters/*",
            f"{rdma_dir}/hw_counters/*",
            f"{net_dir}/carrier_down_count",
            *(f"{net_dir}/statistics/{name}" for name in _STATISTICS),
        ),
        ethtool.statistics(session, port),
    )
    return driver | {
        ("netdev_" if "/statistics/" in path else "") + path.rpartition("/")[2]: int(text)
        for path, text in files.items()
        if text.isdecimal()
    }


async def carrier_losses(session: Session, port: Port) -> Counters:
    """The one counter that shows a cable was pulled, which is cheaper to read than all of them."""
    found = await host.read(session, port.node, f"/sys/class/net/{await rdma.netdev(session, port)}/carrier_down_count")
    return {path.rpartition("/")[2]: int(text) for path, text in found.items() if text.isdecimal()}


def bytes_moved(before: Counters, after: Counters, direction: Direction) -> int | None:
    """None where the port has no counter for it."""
    for name, bytes_each in _TRAFFIC[direction]:
        if name in before and name in after:
            return (after[name] - before[name]) * bytes_each
    return None
