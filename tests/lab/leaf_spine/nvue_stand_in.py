"""A stand-in for Cumulus Linux's `nv show` and `l1-show`, for a switch that is a network namespace.

Ports come from the kernel, and neighbours from lldpd. A veth has no ASIC and no module, so the version, the RoCE
settings, the pauses, the serials and the bit error rates are constants.
"""

import json
import re
import socket
import subprocess
import sys


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


LINKS = {link["ifname"]: link for link in json.loads(output("ip", "-j", "link")) if link["ifname"].startswith("swp")}


def interface(name):
    link = LINKS[name]
    state = "up" if link["operstate"] == "UP" else "down"
    said = {"admin-status": "up" if "UP" in link["flags"] else "down", "oper-status": state, "mtu": link["mtu"]}
    if state == "up":
        said["speed"] = f"{int(re.search(r'Speed: ([0-9]+)', output('/usr/sbin/ethtool', name))[1]) // 1000}G"
    return {"link": said, "type": "swp"}


def age_s(heard):
    return sum(int(n) * unit for n, unit in zip(re.findall("[0-9]+", heard["age"]), (86400, 3600, 60, 1), strict=True))


def neighbors():
    found = {name: {"lldp": {"neighbor": {}}} for name in LINKS}
    listed = json.loads(output("sudo", "lldpctl", "-f", "json0"))["lldp"][0].get("interface", ())
    for heard in sorted(listed, key=age_s, reverse=True):
        chassis, port = heard["chassis"][0], heard["port"][0]
        found[heard["name"]]["lldp"]["neighbor"][chassis["name"][0]["value"]] = {
            "age": str(age_s(heard)),
            "chassis": {"system-name": chassis["name"][0]["value"], "system-description": chassis["descr"][0]["value"]},
            "port": {"name": port["id"][0]["value"], "description": port["descr"][0]["value"]},
        }
    return found


NO_PAUSES = {
    "rx-stats": {"rx-pfc-stats": {"pause-packets": 0}},
    "tx-stats": {"tx-pfc-stats": {"pause-packets": 0}, "tx-ecn-stats": {"ecn-marked-packets": 0}},
}
ANSWERS = {
    "interface": lambda: {name: interface(name) for name in LINKS},
    "interface lldp-detail": neighbors,
    "interface qos-roce-counters": lambda: dict.fromkeys(LINKS, NO_PAUSES),
    "system": lambda: {"hostname": socket.gethostname(), "version": {"product-release": "5.14.0"}},
    "platform": lambda: {"product-name": "stand-in"},
    "platform transceiver detail": lambda: {name: {"vendor-sn": f"{socket.gethostname()}-{name}"} for name in LINKS},
    "qos roce": lambda: {
        "mode": "lossless",
        "pfc": {"pfc-priority": 3},
        "trust": {"trust-mode": "pcp,dscp"},
        "congestion-control": {"enabled-tc": "0,3"},
    },
}

if sys.argv[0].endswith("l1-show"):
    for name in LINKS:
        print(f"Port:  {name}", *(f"{k}_ber_coef: 15\n{k}_ber_magnitude: -255" for k in ("raw", "effective")), sep="\n")
else:
    print(json.dumps(ANSWERS[re.fullmatch("show (.+) -o json", " ".join(sys.argv[1:]))[1]]()))
