"""Faults that the switches show."""

RAIL = "platform: generic\nrails: 1\nspeed: 400 Gb/s\n"
ETHERNET = f"{RAIL}subnet: 10.1.0.0/16\nroce: {{trust: dscp, pfc: [3], tos: 106}}\n"
SIX = f"{ETHERNET}nodes: [a, b, c, d, e, f]\nswitches: {{nodes_per_leaf: 2, uplinks: 2, spines: 2, os: cumulus}}\n"
TWO_LEAVES = "nodes: [a, b, c, d, e, f, g, h]\nswitches: {nodes_per_leaf: 4, uplinks: 4, spines: 2"
INFINIBAND = f"{RAIL}link_layer: infiniband\n{TWO_LEAVES}}}\n"
INCOMPLETE = {"switch-unread"}

TABLES = {
    "ethernet-switches": (
        SIX,
        [
            ("link-down@leaf1:uplink0", "leaf1:uplink0"),
            # Cumulus gives no FEC for a port that is down.
            ("fec-mismatch@leaf0:uplink1", "leaf0:uplink1", "link-down"),
            ("bgp-down@leaf2:uplink1", "leaf2:uplink1"),
            ("mtu-switch-blackhole@leaf2:uplink0", "leaf2:uplink0"),
            ("slow-uplink@leaf1:uplink1=8%", "leaf1:uplink1"),
            ("cables-swapped@leaf0:uplink0", "leaf0:uplink0 leaf1:uplink1"),
            ("dirty-optic-ber@c:rail0=far", "c:rail0"),
            ("bad-leaf-spine@spine1", "spine1"),
            ("switch-down@spine0", "spine0"),
            ("switch-unreachable@spine0", "spine0", "switch-unread"),
            ("wrong-roce-mode@leaf1=trust", "leaf1"),
        ],
        "cluster",
    ),
    "infiniband-switches": (
        INFINIBAND,
        [
            ("wrong-link-speed@leaf1:uplink2=1X", "leaf1:uplink2"),
            ("dirty-optic-ber@leaf0:uplink3=far", "leaf0:uplink3"),
            ("link-flap@leaf0:uplink0", "leaf0:uplink0"),
            ("slow-uplink@leaf0:uplink1", "leaf0:uplink1"),
            ("oversubscription@leaf1:uplinks", "leaf1:uplink0 leaf1:uplink1", "link-down"),
            ("switch-down@spine1", "spine1"),
        ],
        "cluster",
    ),
    # Each leaf has one cable to a spine, so every flow of one takes another, and only waits tell them apart.
    "in-series": (
        f"{RAIL}link_layer: infiniband\nnodes: [a, b, c, d]\nswitches: {{nodes_per_leaf: 2, uplinks: 2, spines: 2}}\n",
        [
            ("slow-uplink@leaf1:uplink0=12%", "leaf1:uplink0"),
            ("bad-leaf-spine@spine1", "spine1"),
            # That leaves no spine with cables to both leaves.
            ("cables-swapped@leaf1:uplink1=leaf0:uplink0", "leaf0:uplink0 leaf1:uplink1"),
        ],
        "cluster",
    ),
}
# A dead node keeps no Ethernet switch from being read, and the next node can ask InfiniBand's.
ATTENDED = {"switch"}
