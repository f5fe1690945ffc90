"""The main job over IPv6, on a VLAN and inside a VRF. A third cable is the guests' management network."""

import json

import pytest

from tests.lab.prerequisites import require
from tests.lab.rdma.command import ANY_SPEED, Railcheck, findings, results
from tests.lab.rdma.lab import PROGRAMS, Lab
from tests.lab.rdma.test_acceptance import UP_TO_ROCE, state

A, B = "station-a", "station-b"
# Every guest has the same address on QEMU's user network, so logins are forwarded to one that its peer can reach.
MANAGEMENT = """rdma link delete mlx5_2; ip address add {0}/24 dev eth3; ip link set eth3 up
nft 'add table ip nat; add chain ip nat in {{ type nat hook prerouting priority -100; }}'
nft add rule ip nat in iifname eth0 tcp dport 22 dnat to {0}"""
# Soft-RoCE drops whatever arrives by a VRF, since it knows no RDMA device for the VRF's own interface. A ConnectX takes
# its packets before the kernel routes them. This stands in for that, by way of a VLAN that has the same GID.
PAST_THE_VRF = """ip link add link {0} name past-{0} up type vlan id 4000; ip address add {1} dev past-{0} {3}
ip -{4} rule add pref 32765 table local; ip -{4} rule del pref 0; tc qdisc add dev {0} ingress
tc filter add dev {0} ingress protocol {2} flower ip_proto udp dst_port 4791 \
action mirred ingress redirect dev past-{0}"""


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    require(PROGRAMS)
    with Lab(tmp_path_factory.mktemp("rail-networks"), rails=3) as lab:
        yield lab


@pytest.fixture
def lab(guests):
    guests.reset()
    guests.on_all(lambda node: "ip -br link show type vrf | while read -r name _; do ip link del $name; done")
    guests.on_all(lambda node: "set -e; " + MANAGEMENT.format(guests.address(node, 2)))
    return guests


def design(lab, directory, *rails, subnet="fd02::/48"):
    railcheck = Railcheck(lab, directory)
    listed = ", ".join(f"{{device: {lab.device(n)}, {keys}}}" for n, keys in enumerate(rails))
    head = lab.inventory().partition("rails:")[0]
    railcheck.inventory.write_text(f"{head}subnet: {subnet}\nrails: [{listed}]\nspeed: 400 Gb/s\n{ANY_SPEED}")
    return railcheck


def passes_as_drafted(lab, railcheck):
    """Gives the draft."""
    railcheck("init", A, B, "--ssh-config", lab.ssh_config, "--force")
    drafted = railcheck.inventory.read_text()
    railcheck.inventory.write_text(drafted + ANY_SPEED)
    record = railcheck("run")
    assert (record["verdict"], record["simulated"], record["pending_changes"]) == ("pass", False, [])
    for check in ("write-bw", "write-lat"):
        assert [result["status"] for result in results(record, check)] == ["pass"] * 4
    assert [result["value"] for result in results(record, "jumbo-ping")] == [0] * 4
    return drafted


def test_ipv6_with_and_without_a_vlan(lab, tmp_path):
    railcheck, fresh = design(lab, tmp_path, "", "vlan: 101"), state(lab)
    lab.pose_as_systemd()
    applied = railcheck("run", "--apply", "--persist", *UP_TO_ROCE)
    assert findings(applied) == [] and "fd02:0:0:1::2/64" in state(lab)[B][1]["eth2.101"][2]
    assert "VLAN=eth2.101" in lab.sh(B, "netplan generate; cat /run/systemd/network/*eth2.network").split()

    drafted = passes_as_drafted(lab, railcheck)
    assert '{device: mlx5_1, subnet: "fd02:0:0:1::/64", vlan: 101}' in drafted
    railcheck.inventory.write_text(drafted.replace("vlan: 101", "vlan: 102"))
    assert findings(railcheck("run", *UP_TO_ROCE, exits=1)) == [("wrong-vlan", [f"{A}:rail1", f"{B}:rail1"])]

    railcheck("revert", applied["run_id"])
    assert state(lab) == fresh


@pytest.mark.parametrize("subnet", ["fd02::/48", "10.1.0.0/23"])
def test_inside_a_vrf(lab, tmp_path, subnet):
    railcheck, fresh = design(lab, tmp_path, "vrf: rail0", "vrf: rail1", subnet=subnet), state(lab)
    lab.pose_as_systemd()
    applied = railcheck("run", "--apply", "--persist", *UP_TO_ROCE)
    assert findings(applied) == [] and json.loads(lab.sh(B, "ip -j link show eth2"))[0]["master"] == "rail1"
    assert "VRF=rail1" in lab.sh(B, "netplan generate; cat /run/systemd/network/*eth2.network").split()

    family = ("ipv6", "nodad", 6) if ":" in subnet else ("ip", "", 4)
    for change in (change for change in applied["changes"] if change["setting"] == "address"):
        shim = PAST_THE_VRF.format(change["netdev"], change["after"].partition("/")[0], *family)
        lab.sh(change["port"]["node"], shim)
    drafted = passes_as_drafted(lab, railcheck)
    assert "vrf: rail0}" in drafted and "vrf: rail1}" in drafted
    railcheck.inventory.write_text(drafted.replace(", vrf: rail0", ""))
    assert findings(railcheck("run", *UP_TO_ROCE, exits=1)) == [("wrong-vrf", [f"{A}:rail0", f"{B}:rail0"])]

    lab.on_all(lambda node: "ip link del past-eth1; ip link del past-eth2")
    railcheck("revert", applied["run_id"])
    assert state(lab) == fresh
