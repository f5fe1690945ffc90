"""Faults of rails that are IPv6, on a VLAN or in a VRF."""

from tests.faults.ports import ETHERNET, STEPS


def rails(*keys):
    return f"rails: [{', '.join('{' + ', '.join(keys).format(n=n) + '}' for n in (0, 1))}]\n"


VRF, VLAN = "vrf: rail{n}", "vlan: 10{n}"
PAIR, FOUR = (f"platform: generic\nnodes: [{names}]\n" for names in ("a, b", "a, b, c, d"))
IPV4, IPV6 = "subnet: 10.0.0.0/16\n", "subnet: fd02::/48\n"
LEAVES = "switches: {nodes_per_leaf: 2, uplinks: 2, uplink_speed: 400 Gb/s, spines: 1}\n"
SPECTRUM_X = f"{FOUR}{IPV6}{LEAVES}routed: link\n{rails(VRF)}"

_ROWS = {
    "plain": (
        ETHERNET,
        [
            ("wrong-vrf@b:rail0", "b:rail0"),
            ("wrong-vlan@c:rail1", "c:rail1"),
            ("duplicate-address@b:rail0", "a:rail0 b:rail0"),
        ],
    ),
    "ipv6": (
        f"{PAIR}{IPV6}rails: 2\n",
        [
            ("ipv6-disabled@a:rail1", "a:rail1"),
            ("duplicate-address@b:rail0", "a:rail0 b:rail0"),
            ("gid-wrong-type@b:rail1", "b:rail1"),
            ("router-advertisement@a", ""),
            ("mtu-switch-blackhole@a:rail1=8990", "a:rail1 b:rail1"),
            ("unconfigured@b", "b:rail0 b:rail1"),
        ],
    ),
    "vlan-in-vrf": (
        FOUR + IPV4 + rails(VLAN, VRF),
        [
            ("wrong-vlan@b:rail0", "b:rail0"),
            ("wrong-vrf@c", "c:rail0 c:rail1"),
            ("gid-wrong-type@d:rail1", "d:rail1"),
            ("mtu-host-mismatch@b:rail0", "b:rail0"),
            ("unconfigured@b:rail1", "b:rail1"),
        ],
    ),
    "spectrum-x": (SPECTRUM_X, [("route-missing@c:rail1", "c:rail1"), ("wrong-vrf@a:rail0", "a:rail0")]),
}
TABLES = {f"networks-{name}": (inventory, rows, STEPS) for name, (inventory, rows) in _ROWS.items()}
TABLES["networks-cabling"] = (SPECTRUM_X, [("cables-swapped@a:rail0=b:rail0", "a:rail0 b:rail0")], ["check: cabling"])
