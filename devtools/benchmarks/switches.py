"""Seeded small clusters whose switches can be read, and single faults on their uplinks, spines and settings.

Run by itself, it gives the simulated time that reading 48 switches of 64 ports adds to a run.
"""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import sim
from orchestrator.launch.request import Request
from orchestrator.launch.run import Launch

SYSTEMS = ("cumulus", "eos", "sonic", "infiniband")
MATRIX = "matrix.yaml"
TRIALS_PER_CLUSTER = 8
_LOSSES = (5, 8, 12, 25, 50, 90)
# Each kind with where it can be, and the values that it is tried with. A bad signal that FEC repairs only warns.
_FAULTS = (
    ("link-down", "uplink", [None]),
    ("wrong-link-speed", "uplink", [None, "100G", "1X", "2X"]),
    ("dirty-optic-ber", "uplink", [None, "far"]),
    ("link-flap", "uplink", [None]),
    ("slow-uplink", "uplink", [f"{loss}%" for loss in _LOSSES]),
    ("cables-swapped", "uplink", [None]),
    ("bgp-down", "uplink", [None]),
    ("fec-mismatch", "uplink", [None]),
    ("mtu-switch-blackhole", "uplink", [None, "4200"]),
    ("mtu-switch-blackhole", "switch", [None]),
    ("switch-down", "spine", [None]),
    ("bad-leaf-spine", "spine", [f"{loss}%" for loss in _LOSSES]),
    ("wrong-roce-mode", "switch", ["lossy", "priority", "trust"]),
    ("firmware-skew", "switch", [None]),
)


def inventory(dice, number):
    """A third have two leaves to a rail, and a quarter state their ports. The last leaf may be part-filled."""
    system, groups, per_leaf = SYSTEMS[number % len(SYSTEMS)], dice.choice([2, 3, 4]), dice.choice([2, 3, 4])
    spines, each = dice.choice([(2, 1), (2, 2), (2, 2), (3, 1), (4, 1)])
    nodes, rails = groups * per_leaf - dice.choice([0, 0, 1]), dice.choice([1, 1, 2])
    lines = ["platform: generic", f"nodes: n[1-{nodes}]", f"rails: {rails}", "speed: 400 Gb/s"]
    lines += ["gpus: 2"] if rails == 2 and dice.random() < 0.5 else []
    if system == "infiniband":
        lines += ["link_layer: infiniband"]
    else:
        lines += ["subnet: 10.1.0.0/16", "roce: {trust: dscp, pfc: [3], tos: 106}"]
        lines += [*dice.choice([[], ["routed: leaf"]]), f"settings: {{firmware: {{matrix: {MATRIX}}}}}"]
    keys = [f"oversubscription: {max(1, per_leaf / (spines * each)):.3f}".replace("1.333", "1.334")]
    keys += [] if system == "infiniband" else [f"os: {system}"]
    if dice.random() < 0.25:
        keys.append(f"wiring: {{{', '.join(_wiring(nodes, per_leaf, rails, spines, each))}}}")
    else:
        keys += [f"nodes_per_leaf: {per_leaf}", f"uplinks: {spines * each}", f"spines: {spines}"]
    return "".join(f"{line}\n" for line in (*lines, f"switches: {{{', '.join(keys)}}}"))


def _wiring(nodes, per_leaf, rails, spines, each):
    """As sites do it: the uplinks are on the high ports, in one block for each spine."""
    leaves = [(first, rail) for first in range(1, nodes + 1, per_leaf) for rail in range(rails)]
    for place, (first, rail) in enumerate(leaves):
        ports = {n - first + 1: f"n{n}:rail{rail}" for n in range(first, min(first + per_leaf, nodes + 1))}
        ports |= {33 + n: f"s{n // each + 1}:{place * each + n % each + 1}" for n in range(spines * each)}
        yield f"l{place + 1}: {ports}"


@dataclass(frozen=True)
class Planted:
    kind: str
    places: tuple[str, ...]
    """Exactly the parts that the first finding has to name."""
    value: str | None
    peerless = False

    def faults(self, healthy):
        return (f"{self.kind}@{self.places[0]}" + (f"={self.value}" if self.value else ""),)


def plant(dice, fabric):
    topology = fabric.topology
    links = {link.part: link for link in topology.uplinks()}
    places = {"uplink": list(links), "spine": topology.spines, "switch": topology.switches}
    while True:
        kind, where, values = dice.choice(_FAULTS)
        part, value = dice.choice(places[where]), dice.choice(values)
        if kind == "cables-swapped":
            value = dice.choice([other for other in links if _shows(links[part], links[other])])
        # InfiniBand gives no version in band, and the MTU of a leaf's only port is that port's.
        lone = kind == "mtu-switch-blackhole" and any(
            leaf.name == part and leaf.downlinks == 1 for leaf in topology.leaves
        )
        if not (lone or (kind == "firmware-skew" and fabric.infiniband)):
            planted = Planted(kind, (part, value) if kind == "cables-swapped" else (part,), value)
            with suppress(sim.FaultError):
                sim.parse_fault(*planted.faults(None), fabric)
                return planted


def _shows(one, other):
    """Where no port is stated, a swap is a fault only if it changes how many cables join two switches."""
    differ = [near.device != far.device for near, far in zip(one.ends, other.ends, strict=True)]
    return one is not other if one.ends[1].label else all(differ)


def reading_s(system):
    """Both readings. As in the shipped playbooks, the first is taken beside that of `counters`."""
    rails = "link_layer: infiniband" if system == "infiniband" else "link_layer: ethernet\nsubnet: 10.0.0.0/8"
    login = "" if system == "infiniband" else f", os: {system}"
    design = f"switches: {{nodes_per_leaf: 32, uplinks: 32, spines: 16{login}}}"
    steps = ("link", "counters", "switch")
    with tempfile.TemporaryDirectory() as name:
        home, took_s = Path(name), []
        (home / "fabric.yaml").write_text(f"platform: hgx-h100\nnodes: n[1-128]\n{rails}\n{design}\n")
        for checks in (steps[:-1], steps):
            lines = (f"  - {{number: {n}, title: {check}, check: {check}}}\n" for n, check in enumerate(checks, 1))
            (home / "playbook.yaml").write_text("steps:\n" + "".join(lines))
            places = {"inventory": home / "fabric.yaml", "runs_dir": home / "runs", "baselines_dir": home / "baselines"}
            record = Launch(Request(sim=True, playbook=str(home / "playbook.yaml"), **places)).run()
            took_s.append(record.duration_s)
    assert (record.verdict, sum(switch.read for switch in record.switches)) == ("pass", 48), record.findings[:1]
    return took_s[1] - took_s[0]


if __name__ == "__main__":
    for each in SYSTEMS:
        print(f"{each}: {reading_s(each):.1f} s", flush=True)
