"""Two leaves, two spines and four nodes as namespaces on veths, with real FRR, lldpd and sshd.

The switches route by BGP unnumbered. Their `vtysh` and `ip` are the real ones, and `nv` is nvue_stand_in.py.
"""

import json
import subprocess
from pathlib import Path

from tests.lab.namespaces import wait_until

LEAVES = {"leaf-a": ("n1", "n2"), "leaf-b": ("n3", "n4")}
SPINES = ("spine-a", "spine-b")
UPLINKS = {
    (leaf, f"swp{51 + up}"): (spine, f"swp{1 + down}")
    for down, leaf in enumerate(LEAVES)
    for up, spine in enumerate(SPINES)
}
_LLDPD = "configure system hostname {}\nconfigure lldp tx-interval 1\nconfigure lldp tx-hold 60\n"


class LeafSpine:
    def __init__(self, network):
        self.hosts = network.hosts
        for number, name in enumerate((*LEAVES, *SPINES), 1):
            _start_switch(network.add_host(name), number, ("swp51", "swp52") if name in LEAVES else ("swp1", "swp2"))
        for number, (leaf, nodes) in enumerate(LEAVES.items()):
            for port, name in enumerate(nodes, 1):
                node, net = network.add_host(name), f"10.9.{2 * number + port}"
                self.plug((leaf, f"swp{port}"), (name, "rail0"))
                self.hosts[leaf].sh(f"ip address add {net}.0/31 dev swp{port}")
                node.sh(f"ip address add {net}.1/31 dev rail0; ip route add 10.9.0.0/16 via {net}.0")
                node.show_rdma_port("mlx5_0", "rail0")
                node.sh("mkdir /run/sys; mount -t sysfs none /run/sys; ln -s /run/sys/class/net /sys/class/net")
                node.write("/etc/lldpd.conf", _LLDPD.format(name))
                node.sh("lldpd -I rail0 </dev/null >/dev/null 2>&1")
        self.cables = {}
        self.recable(UPLINKS)

    def plug(self, *ends):
        near, far = ((port, "netns", str(self.hosts[name].pid)) for name, port in ends)
        subprocess.run(["ip", "link", "add", *near, "type", "veth", "peer", *far], check=True)
        for name, port in ends:
            self.hosts[name].sh(f"ip link set {port} mtu {9000 if port == 'rail0' else 9216} up")

    def recable(self, cables):
        """Lay these uplinks in place of the present ones, and wait for LLDP, BGP and its routes."""
        for leaf, port in self.cables:
            self.hosts[leaf].sh(f"ip link delete {port}")
        self.cables = cables
        for ends in cables.items():
            self.plug(*ends)
        assert wait_until(self._converged) and wait_until(self._routed)

    def _routed(self):
        """FRR installs a session's routes some time after it is established."""
        nets = {leaf: f"10.9.{2 * number + 1}.0/31" for number, leaf in enumerate(LEAVES)}
        for (leaf, port), (spine, spine_port) in self.cables.items():
            beside = {other for (other, _), (above, _) in self.cables.items() if above == spine and other != leaf}
            for name, own, to in ((spine, spine_port, leaf), *((leaf, port, other) for other in beside)):
                if f"dev {own} " not in self.hosts[name].sh(f"ip route show {nets[to]}"):
                    return False
        return True

    def _converged(self):
        for (name, port), (far, far_port) in (*self.cables.items(), *(ends[::-1] for ends in self.cables.items())):
            heard = self.hosts[name].sh(f"lldpctl -f keyvalue {port}")
            if f"name={far}\n" not in heard or f"ifname={far_port}\n" not in heard:
                return False
            peers = json.loads(self.hosts[name].sh("vtysh -c 'show bgp summary json'"))["ipv4Unicast"]["peers"]
            if peers[port]["state"] != "Established":
                return False
        return all("swp" in self.hosts[name].sh("lldpctl") for nodes in LEAVES.values() for name in nodes)


def _start_switch(switch, number, peering):
    switch.sh(
        "mount -t tmpfs none /var/tmp; mount -t tmpfs -o mode=755 none /usr/local/bin; install -d -o frr /run/frr;"
        " sed -i 's|secure_path=|&/usr/local/bin:|' /etc/sudoers; cd /proc/sys/net;"
        " for file in ipv4/ip_forward ipv4/fib_multipath_hash_policy ipv6/conf/all/forwarding; do echo 1 >$file; done;"
        " echo 0 >ipv6/conf/default/accept_dad"
    )
    stand_in = "#!/usr/bin/python3 -S\n" + Path(__file__).with_name("nvue_stand_in.py").read_text()
    for program in ("nv", "l1-show"):
        switch.write(f"/usr/local/bin/{program}", stand_in, "755")
    switch.write("/etc/lldpd.conf", _LLDPD.format(switch.name) + "configure lldp portidsubtype ifname\n")
    config = ["frr defaults datacenter", f"router bgp {65000 + number}", f" bgp router-id 10.255.0.{number}"]
    config += [" bgp bestpath as-path multipath-relax"]
    config += [
        f" neighbor {port} {what}" for port in peering for what in ("interface remote-as external", "timers connect 1")
    ]
    switch.write("/etc/frr/bgpd.conf", "\n".join([*config, " address-family ipv4", "  redistribute connected", ""]))
    switch.sh(
        "exec </dev/null >/dev/null 2>&1; cd /usr/lib/frr; ./zebra -d -P 0 -f /dev/null;"
        " ./bgpd -d -P 0 -f /etc/frr/bgpd.conf; lldpd -I 'swp*' -S 'Stand-in for Cumulus Linux version 5.14.0'"
    )
