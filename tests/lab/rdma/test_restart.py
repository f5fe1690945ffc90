"""--persist over real reboots, under Debian's systemd, netplan and NetworkManager.

mlnx_qos, cma_roce_tos and `ethtool -A` are stand-ins; see scripts/systemd. Each of the four ports is kept another way:

| | rail0 | rail1 |
| station-a, netplan | no definition; systemd-networkd | the site's, rendered by NetworkManager |
| station-b, NetworkManager alone | no profile | the site's, in another subnet |
"""

import json

import pytest

from tests.lab.prerequisites import require
from tests.lab.rdma.command import Railcheck, eventually, findings
from tests.lab.rdma.lab import PROGRAMS, SystemdLab

A, B = "station-a", "station-b"
DESIGN = """\
roce: {trust: dscp, pfc: [3], tos: 106}
limits: {write-bw: {min: 0.000001 Gb/s}, write-lat: {max: 5000 ms}}
settings: {write-bw: {queue_pairs: 1, size_bytes: 4096}, write-lat: {iterations: 20}}
"""
SITE = {
    A: """umask 77; echo 'network: {ethernets: {eth0: {addresses: [10.0.2.15/24]},
        eth2: {renderer: NetworkManager, addresses: [10.7.0.1/24]}}}' >/etc/netplan/50-site.yaml && netplan generate &&
        systemctl start systemd-networkd && nmcli connection reload && nmcli connection up netplan-eth2""",
    B: """rm /usr/sbin/netplan && nmcli connection add type ethernet con-name "site's rail" ifname eth2 \\
        ipv4.method manual ipv4.addresses 10.7.0.2/24 && nmcli connection up "site's rail" """,
}
FILES = """find /etc/netplan /etc/NetworkManager/system-connections -type f -exec grep -Hv ^timestamp= {} + | sort
find /etc/systemd/system | sort"""
LIVE = """for n in 0 1; do mlnx_qos -i eth$((n + 1)) | grep 'trust\\|enabled'; ethtool -a eth$((n + 1))
cma_roce_tos -d mlx5_$n -p 1; done"""
OURS = """find /etc /run /var/lib/NetworkManager /tmp -iname '*railcheck*'; systemctl list-units --all | grep railcheck
grep -rils 'railcheck\\|192.168.10' /etc/netplan /etc/NetworkManager /run/NetworkManager /run/systemd/network; true"""


@pytest.fixture
def lab(tmp_path_factory):
    require(PROGRAMS)
    with SystemdLab(tmp_path_factory.mktemp("systemd-lab")) as lab:
        yield lab


def addresses(lab, node):
    entries = json.loads(lab.sh(node, "ip -j address show"))
    return {
        entry["ifname"]: (entry["mtu"], sorted(a["local"] for a in entry["addr_info"] if a["scope"] == "global"))
        for entry in entries
    }


def live(lab):
    return [(addresses(lab, node), lab.sh(node, LIVE)) for node in lab.nodes]


def files(lab):
    return lab.on_all(lambda node: FILES)


def virtio(rail, verb):
    """As if the driver of that rail's card were unloaded or loaded."""
    device = f"$(basename /sys/bus/pci/devices/0000:00:1{rail}.0/virtio*)"
    return f"echo {device} >/sys/bus/virtio/drivers/virtio_net/{verb}"


def test_what_was_persisted_comes_back_and_what_was_reverted_does_not(lab, tmp_path):
    railcheck = Railcheck(lab, tmp_path)
    railcheck.inventory.write_text(lab.inventory() + DESIGN)
    lab.on_all(SITE.get)
    fresh = live(lab), files(lab)

    # Figures under emulation follow the host's load. A baseline of slowed rails is one that any night can meet.
    for rail in lab.rails:
        lab.slow_rail(rail)
    applied = railcheck("run", "--apply", "--persist")
    for rail in lab.rails:
        lab.mend_rail(rail)
    assert (applied["findings"], applied["not_persisted"]) == ([], [])
    assert {c["netdev"] for c in applied["changes"] if c["setting"] == "managed"} == {"eth1"}
    railcheck("baseline", "save", "latest")
    set_up = live(lab)
    assert set_up[1][0]["eth2"] == (9000, ["10.7.0.2", lab.address(B, 1)])

    lab.restart()
    assert lab.on_all(lambda node: "systemctl is-system-running") == ["running\n"] * 2
    assert eventually(lambda: live(lab) == set_up, 60), live(lab)
    nightly = railcheck("run", "nightly", "--baseline", "latest")
    assert (nightly["verdict"], findings(nightly)) == ("pass", [])
    assert {c["part"] for c in nightly["baseline"]["config_changes"] if c["name"] == "boot"} == {A, B}
    assert railcheck("run", "--steps", "5,6", "--apply", "--persist")["changes"] == []

    # A port that is missing holds nothing up, and gets its settings whenever it comes.
    lab.sh(A, f"rdma link delete mlx5_0 && {virtio(0, 'unbind')}")
    lab.sh(A, "systemctl restart railcheck-roce-eth1 systemd-networkd-wait-online", timeout_s=60)
    lab.sh(A, f"{virtio(0, 'bind')} && sh /lab/rails.sh")
    assert eventually(lambda: live(lab) == set_up, 60), live(lab)

    assert railcheck("revert", "--all")["reverted"]
    assert files(lab) == fresh[1]
    assert live(lab) == fresh[0]
    lab.restart()
    assert eventually(lambda: (live(lab), files(lab)) == fresh, 60), live(lab)
    assert lab.on_all(lambda node: OURS) == ["", ""]
