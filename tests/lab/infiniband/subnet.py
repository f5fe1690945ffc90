"""An InfiniBand subnet on ibsim, with the real opensm and infiniband-diags, and nodes that are reached over SSH.

ibsim carries management packets and no data. A node's sysfs is written here, from what ibstat says of its port.
"""

import re
from shlex import quote

from tests.lab.namespaces import wait_until

PROGRAMS = ("ibsim", "ibsim-run", "opensm", "iblinkinfo", "ss")
TOOLS = ("iblinkinfo", "ibqueryerrors", "sminfo", "smpquery", "ibstat", "opensm")
LEAVES = {"leaf1": ("n1", "n2"), "leaf2": ("n3", "n4")}
SPINES = ("spine1", "spine2")
NODES = tuple(node for own in LEAVES.values() for node in own)
FIRST_UPLINK_PORT = 5
_PORT = 7070


def topology(rates):
    """`rates` has the links that are not 4xHDR, by their leaf and its port."""
    ports = {name: {} for name in (*LEAVES, *SPINES, *NODES)}
    for place, (leaf, nodes) in enumerate(LEAVES.items(), 1):
        far_ends = {number: (node, 1) for number, node in enumerate(nodes, 1)}
        far_ends |= {number: (spine, place) for number, spine in enumerate(SPINES, FIRST_UPLINK_PORT)}
        for number, (far, far_number) in far_ends.items():
            rate = rates.get((leaf, number), "4xHDR")
            ports[leaf][number], ports[far][far_number] = (far, far_number, rate), (leaf, number, rate)
    text = ""
    for name, own in ports.items():
        text += f'Hca 1 "{name}"\n' if name in NODES else f'Switch 8 "{name}" # "MF0;{name}:MQM8700/U1"\n'
        lid = "lid 0 lmc 0 " * (name in NODES)
        text += "".join(f'[{n}] "{far}"[{to}] # {lid}"x" lid 0 {rate}\n' for n, (far, to, rate) in own.items()) + "\n"
    return text


# Returns once ibsim has shown its next prompt.
_CONSOLE = """#!/bin/sh
prompts() { grep -o 'sim>' /tmp/ibsim.log | wc -l; }
before=$(prompts)
echo "$1" >/tmp/console
while [ "$(prompts)" = "$before" ]; do sleep 0.01; done
"""


class Subnet:
    """ibsim and opensm run on the first node, where `/opt/console COMMAND` changes the subnet."""

    def __init__(self, network):
        self.network = network
        self.nodes = [network.add_host(name) for name in NODES]
        self._server = self.nodes[0]
        self._server.write("/opt/console", _CONSOLE, "755")
        for node in self.nodes:
            env = f"SIM_HOST={node.name} IBSIM_SERVER_NAME={self._server.address} IBSIM_SERVER_PORT={_PORT}"
            for tool in TOOLS:
                script = f'#!/bin/sh\ncd /tmp\nexec env {env} ibsim-run /opt/real/{tool} "$@"\n'
                node.write(f"/opt/{tool}", script, "755")
                node.sh(f"mkdir -p /opt/real; cp /usr/sbin/{tool} /opt/real; mount --bind /opt/{tool} /usr/sbin/{tool}")

    def start(self, rates=None, *, manager=True):
        """Anew, since ibsim takes a link's width and speed only from its file."""
        self._stop("opensm")
        self._stop("ibsim")
        self._server.write("/opt/topology", topology(rates or {}))
        self._server.sh(
            "rm -rf /tmp/console /tmp/sm; mkfifo -m 666 /tmp/console; mkdir /tmp/sm;"
            f" ibsim -s -r -l {_PORT} /opt/topology <>/tmp/console >/tmp/ibsim.log 2>&1 & echo $! >/tmp/ibsim.pid"
        )
        assert wait_until(lambda: f":{_PORT} " in self._server.sh("ss -uln"))
        if manager:
            self._server.sh(
                "OSM_CACHE_DIR=/tmp/sm OSM_TMP_DIR=/tmp/sm /opt/opensm -R ftree -d 2 -f /tmp/sm/log"
                " </dev/null >/dev/null 2>&1 & echo $! >/tmp/opensm.pid"
            )
            assert wait_until(lambda: "SUBNET UP" in self._server.sh("cat /tmp/sm/log 2>&1 || true"))
        for node in self.nodes:
            said = dict(re.findall(r"\t(\w[\w ]*): (.*)", node.sh("/opt/ibstat")))
            guid = bytes.fromhex(said["Port GUID"].removeprefix("0x")).hex(":", 2)
            files = {"gids/0": f"fe80:0000:0000:0000:{guid}", "rate": "200 Gb/sec (4X HDR)"}
            files |= {"sm_lid": hex(int(said["SM lid"])), "pkeys/0": "0xffff"}
            files |= {} if said["State"] == "Active" else {"state": "2: INIT"}
            node.show_rdma_port("ibsim0")
            for name, text in files.items():
                node.write(f"/sys/class/infiniband/ibsim0/ports/1/{name}", f"{text}\n")

    def stop_manager(self):
        self._stop("opensm")

    def _stop(self, program):
        self._server.sh(
            f"[ -e /tmp/{program}.pid ] || exit 0; pid=$(cat /tmp/{program}.pid); rm /tmp/{program}.pid;"
            " kill -KILL $pid; while ps -o stat= -p $pid | grep -qv Z; do sleep 0.01; done"
        )

    def console(self, command):
        self._server.sh(f"/opt/console {quote(command)}")
