"""Faults that take a switched design to tell apart."""

from tests.faults.small import RAILS

LEAVES = "switches: {nodes_per_leaf: 3, uplinks: 3, uplink_speed: 400 Gb/s, spines: 3}\n"
NINE = f"platform: generic\nnodes: [a, b, c, d, e, f, g, h, i]\n{RAILS}{LEAVES}"
THIN = "switches: {nodes_per_leaf: 2, rails_per_leaf: 2, uplinks: 1, spines: 1, oversubscription: 4}\n"
SPARE = "switches: {nodes_per_leaf: 2, uplinks: 4, uplink_speed: 400 Gb/s, spines: 2}\n"
SPARK = "platform: dgx-spark\nnodes: "
ONE_SWITCH = f"platform: generic\nnodes: [a, b, c, d]\n{RAILS}"

TABLES = {
    "leaves": (
        NINE,
        [
            ("slow-path@e:rail1=12%", "e:rail1", "below-limit"),
            ("slow-path@e", "e", "below-limit"),
            ("slow-path@leaf3", "leaf3", "bad-leaf-spine"),
            ("link-down@leaf3", "leaf3"),
            ("bad-leaf-spine@leaf2=12%", "leaf2"),
            ("bad-leaf-spine@leaf2=100%", "leaf2"),
            ("bad-leaf-spine@leaf1:uplinks", "leaf1:uplinks"),
            ("bad-leaf-spine@leaf1:uplinks=100%", "leaf1:uplinks"),
            ("bad-leaf-spine@spine1", "spine0 spine1 spine2", "slow-uplink"),
            ("slow-uplink@leaf4:uplinks=12%", "leaf4:uplinks"),
            ("oversubscription@leaf0:uplinks=30%", "leaf0:uplinks"),
            ("ecmp-collision@leaf5:uplinks", "leaf5:uplinks"),
            ("pfc-ecn-mismatch@leaf1", "leaf1"),
            ("pfc-ecn-mismatch@c:rail0=12%", "c:rail0"),
        ],
        "cluster",
    ),
    # The last node is alone on its leaf, whose one uplink cannot carry both of its rails.
    "thin-uplinks": (
        f"platform: generic\ngpus: 2\nnodes: [a, b, c, d, e]\n{RAILS}nodes_per_unit: 2\n{THIN}",
        [],
        "cluster",
    ),
    # The last node is alone on its leaf, so one load tries few of its four uplinks.
    "spare-uplinks": (
        f"platform: generic\nnodes: [a, b, c, d, e]\nrails: [{{device: mlx5_0, subnet: 192.168.100.0/24}}]\n{SPARE}",
        [("slow-uplink@leaf2:uplinks=12%", "leaf2:uplinks")],
        "cluster",
    ),
    "only-switch": (
        f"{SPARK}[a, b, c]",
        [("mtu-switch-blackhole@switch0", "switch0"), ("bad-leaf-spine@switch0", "switch0", "below-limit")],
        "cluster",
    ),
    "two-throttled": (f"{SPARK}[a, b]", [("spark-tx-throttle@a", "a:rail0")]),
    "three-throttled": (f"{SPARK}[a, b, c]", [("spark-tx-throttle@c:rail0", "c:rail0")], "cluster"),
}
ALONE = [
    ("load", "slow-path@a:rail0", "ib_write_bw", ONE_SWITCH),
    ("incast", "pfc-ecn-mismatch@switch1", "ib_write_bw", ONE_SWITCH),
]
