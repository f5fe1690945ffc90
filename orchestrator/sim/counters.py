"""A ConnectX port's counters, under the names that ethtool and sysfs give them."""

from orchestrator.sim.model import Interface, RailPort
from orchestrator.sim.world import World

UPTIME_S = 3 * 86400.0
"""How long the nodes had been up when they were first contacted."""
BRING_UP_FLAPS = 2
"""A healthy port's lifetime counters are not zero."""
FLAP_PERIOD_S = 4.0
HEALTHY_RAW_BER = 2e-10
DIRTY_RAW_BER = 3e-5
DIRTY_FRAMES_PER_S = 40
LANES = 4

_QUIET_PHY = """rx_in_range_len_errors_phy rx_out_of_range_len_phy rx_oversize_pkts_phy rx_pause_ctrl_phy
    tx_pause_ctrl_phy rx_discards_phy tx_discards_phy tx_errors_phy rx_undersize_pkts_phy rx_fragments_phy
    rx_jabbers_phy rx_pci_signal_integrity tx_pci_signal_integrity outbound_pci_stalled_rd outbound_pci_stalled_wr
    tx_pause_storm_warning_events tx_pause_storm_error_events module_bus_stuck module_bad_shorted"""
_QUIET_PORT = """link_error_recovery port_rcv_remote_physical_errors local_link_integrity_errors
    excessive_buffer_overrun_errors port_rcv_constraint_errors port_xmit_constraint_errors port_xmit_wait
    port_xmit_discards VL15_dropped symbol_error"""
_QUIET_QUEUES = """duplicate_request implied_nak_seq_err np_cnp_sent np_ecn_marked_roce_packets out_of_buffer
    out_of_sequence packet_seq_err req_cqe_flush_error req_remote_access_errors resp_cqe_error resp_cqe_flush_error
    resp_remote_access_errors rnr_nak_retry_err roce_adp_retrans roce_adp_retrans_to roce_slow_restart
    rp_cnp_handled rp_cnp_ignored rx_icrc_encapsulated"""


def link_downs(world: World, interface: Interface) -> int:
    downs = BRING_UP_FLAPS + interface.counts["link_downs"]
    if isinstance(interface, RailPort) and any(
        isinstance(end, RailPort) and end.flapping for end in (interface, interface.far_end)
    ):
        downs += int(interface.linked_s(world.clock.now_s) / FLAP_PERIOD_S)
    return downs


def _damaged_frames(world: World, port: RailPort) -> int:
    return int(port.linked_s(world.clock.now_s) * DIRTY_FRAMES_PER_S) if port.dirty else 0


def netdev_statistics(interface: Interface) -> dict[str, int]:
    """What the kernel carried. RDMA passes it by."""
    names = ("packets", "bytes", "errors", "dropped")
    return {f"{way}_{name}": interface.counts[f"{way}_{name}"] for way in ("rx", "tx") for name in names}


def ethtool_statistics(world: World, port: RailPort) -> dict[str, int]:
    world.traffic.settle_port(port)
    counts, damaged = port.counts, _damaged_frames(world, port)
    values = {name: value for name, value in netdev_statistics(port).items() if name.endswith(("packets", "bytes"))}
    for way in ("rx", "tx"):
        for unit in ("packets", "bytes"):
            kernel, rdma = counts[f"{way}_{unit}"], counts[f"{way}_rdma_{unit}"]
            values[f"{way}_vport_unicast_{unit}"] = kernel
            values[f"{way}_vport_rdma_unicast_{unit}"] = rdma
            values[f"{way}_{unit}_phy"] = kernel + rdma
    bits = int((UPTIME_S + port.linked_s(world.clock.now_s)) * port.speed_gbps * 1e9)
    corrected = int(bits * (DIRTY_RAW_BER if port.dirty else HEALTHY_RAW_BER))
    values |= {
        "rx_crc_errors_phy": damaged,
        "rx_symbol_err_phy": damaged,
        "link_down_events_phy": link_downs(world, port),
        "rx_bits_phy": bits,
        "rx_pcs_symbol_err_phy": 3 * damaged,
        "rx_corrected_bits_phy": corrected,
        **{f"rx_err_lane_{lane}_phy": corrected // LANES for lane in range(LANES)},
    }
    for priority in range(8):
        for way in ("rx", "tx"):
            for unit in ("bytes", "packets"):
                name = f"{way}_prio{priority}_{unit}"
                values[name] = counts[name] + (0 if priority else counts[f"{way}_{unit}"])
            if priority in port.pfc:
                values[f"{way}_prio{priority}_pause"] = values[f"{way}_prio{priority}_pause_duration"] = 0
        values[f"rx_prio{priority}_discards"] = 0
    module = {"module_unplug": int(not port.plugged), "module_high_temp": int(port.overheated)}
    return values | dict.fromkeys(_QUIET_PHY.split(), 0) | module


def port_counters(world: World, port: RailPort) -> dict[str, int]:
    """The `counters` directory. Data is in 4-byte words, and the error counters stick at their maximum."""
    world.traffic.settle_port(port)
    return dict.fromkeys(_QUIET_PORT.split(), 0) | {
        "port_xmit_data": port.counts["tx_rdma_bytes"] // 4,
        "port_rcv_data": port.counts["rx_rdma_bytes"] // 4,
        "port_xmit_packets": port.counts["tx_rdma_packets"],
        "port_rcv_packets": port.counts["rx_rdma_packets"],
        "link_downed": min(link_downs(world, port), 0xFF),
        "port_rcv_errors": min(_damaged_frames(world, port), 0xFFFF),
    }


def queue_counters(port: RailPort) -> dict[str, int]:
    """The `hw_counters` directory."""
    given_up = port.counts["retries_exceeded"]
    return dict.fromkeys(_QUIET_QUEUES.split(), 0) | {
        "lifespan": 10,
        "local_ack_timeout_err": 7 * given_up,
        "req_cqe_error": given_up,
        "req_transport_retries_exceeded": given_up,
    }
