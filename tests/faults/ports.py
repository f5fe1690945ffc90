"""Faults of one port, on each kind of rail. They run the steps that look at ports, which is where they must show."""

STEPS = [
    "title: Reach, check: access",
    "title: Tools, check: preflight, needs: [1]",
    "title: Links, check: link, needs: [2]",
    "title: Addresses, check: addressing, needs: [3]",
    "title: RoCE, check: roce, needs: [4]",
    "title: Pings, check: jumbo-ping, needs: [5]",
    "title: Errors, check: counters, needs: [3], with: {min_seconds: 20}",
]
_FOUR, _PAIR = (f"platform: generic\nnodes: [{names}]\n" for names in ("a, b, c, d", "a, b"))
_TWO_RAILS = "rails: [{device: mlx5_0, subnet: 10.0.0.0/16}, {device: mlx5_1, subnet: 10.1.0.0/16}]\n"
_LEAVES = "switches: {nodes_per_leaf: 2, uplinks: 2, uplink_speed: 400 Gb/s, spines: 1}\n"
_BARE_RAILS = "link_layer: infiniband\nrails: [{device: mlx5_0}, {device: mlx5_1}]\n"

ETHERNET = _FOUR + _TWO_RAILS
INFINIBAND = _FOUR + _BARE_RAILS + _LEAVES
INFINIBAND_PAIR = _PAIR + _BARE_RAILS
IPOIB = f"{ETHERNET}link_layer: infiniband\ninfiniband: {{pkey: 0x12}}\n"
BY_LEAF, BY_LINK = (f"{ETHERNET}{_LEAVES}routed: {unit}\n" for unit in ("leaf", "link"))
PLANES = (
    f"{_FOUR}speed: 800 Gb/s\nplanes: 2\n"
    "rails: [{device: [mlx5_0, mlx5_1], subnet: 10.0.0.0/16}, {device: [mlx5_2, mlx5_3], subnet: 10.1.0.0/16}]\n"
)
SPARKS = "platform: dgx-spark\nnodes: [a, b]\n"
_SPARK_CABLE = "a:rail0.0 a:rail0.1 b:rail0.0 b:rail0.1"

WARNINGS = {"ssh-on-rail"}
_ROWS = {
    "ethernet": (
        ETHERNET,
        [
            ("hca-set-differs@b", "b"),
            ("hca-set-differs@a:rail1=missing", "a"),
            ("wrong-link-layer@c:rail1", "c:rail1"),
            ("dirty-optic-ber@b:rail1=repaired", "b:rail1"),
            ("ssh-on-rail@d:rail1", "d:rail1"),
        ],
    ),
    "infiniband": (
        INFINIBAND,
        [
            ("ib-sm-or-pkey@b:rail0", "b:rail0"),
            ("ib-sm-or-pkey@b:rail0=sm", "b:rail0"),
            ("ib-sm-or-pkey@leaf1", "leaf1"),
            ("ib-mtu-low@c:rail1", "c:rail1"),
            ("link-down@a:rail1", "a:rail1"),
            ("module-overheat@d:rail0", "d:rail0"),
            ("wrong-link-speed@b:rail0=2X", "b:rail0"),
            ("wrong-link-layer@c:rail1", "c:rail1"),
            ("link-flap@c:rail0", "c:rail0"),
            ("dirty-optic-ber@b:rail1", "b:rail1"),
            ("hca-set-differs@d:rail1", "d"),
        ],
    ),
    "infiniband-pair": (
        INFINIBAND_PAIR,
        [
            ("ib-sm-or-pkey@a:rail0=sm", "a:rail0 b:rail0"),
            ("wrong-link-layer@b:rail1", "b:rail1"),
            ("hca-set-differs@a", "a"),
        ],
    ),
    "ipoib": (
        IPOIB,
        [
            ("ib-sm-or-pkey@b:rail0", "b:rail0"),
            ("unconfigured@b", "b:rail0 b:rail1"),
            ("mtu-host-mismatch@b:rail0", "b:rail0"),
            ("address-wiped@b:rail1", "b:rail1"),
        ],
    ),
    "routed-by-leaf": (
        BY_LEAF,
        [
            ("route-missing@c:rail1", "c:rail1"),
            ("same-subnet-arp-flux@a:rail0", "a:rail0 a:rail1"),
            ("address-wiped@b:rail1", "b:rail1"),
        ],
    ),
    "routed-by-link": (BY_LINK, [("route-missing@a", "a:rail0 a:rail1"), ("mtu-switch-blackhole@a:rail1", "a:rail1")]),
    "planes": (
        PLANES,
        [
            ("link-down@a:rail1.1", "a:rail1.1"),
            ("wrong-link-speed@b:rail0.1", "b:rail0.1"),
            ("mtu-1500-everywhere@a:rail1.0", "a:rail1.0 b:rail1.0 c:rail1.0 d:rail1.0"),
            ("hca-set-differs@c:rail1", "c"),
        ],
    ),
    "halves": (
        SPARKS,
        [
            ("link-down@a:rail0.1", _SPARK_CABLE),
            ("wrong-link-speed@b:rail0", _SPARK_CABLE),
            ("dirty-optic-ber@b:rail0.0", _SPARK_CABLE),
            ("unconfigured@b:rail0.1", "b:rail0.1"),
        ],
    ),
}
TABLES = {f"ports-{name}": (inventory, rows, STEPS) for name, (inventory, rows) in _ROWS.items()}
