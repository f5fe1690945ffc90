"""Seeded random clusters, and random faults in them."""

import random
import statistics
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.engine.plan import make_plan
from orchestrator.record.results import node_of, within
from orchestrator.spec.load import load_playbook
from orchestrator.topology.parts import Part

# Sizes and their weights. A run costs in proportion to its size, so within each class the larger ones are fewer.
SMALL = {2: 10, 4: 30, 8: 25, 16: 25, 32: 10}
LARGE = {64: 80, 96: 8, 128: 12}
# Each with the speed of a rail, and the planes that it can be split into.
PLATFORMS = {
    "hgx-h100": (400, [1]),
    "hgx-b200": (400, [1]),
    "hgx-b300": (800, [1, 1, 2]),
    "rtx-pro-8": (400, [1]),
    "gb200-nvl72": (400, [1]),
    "gb300-nvl72": (800, [1, 1, 2]),
    "dgx-spark": (200, [None]),
    "dgx-station-gb300": (400, [None]),
}
TOWERS = ("dgx-station-gb300", "dgx-station-gb300", "dgx-spark", "rtx-pro-8")
TRAYS_IN_A_RACK = 18
# A sound fabric can have these, they only warn, or they play a person's part in a drill.
HARMLESS = {"gid-index-drift", "firmware-skew", "ssh-on-rail", "clock-skew", "lldp-silent", "pulled"}
HARMLESS |= {"router-advertisement", "part-replaced"}
# Rails are found whatever their names, and nothing bounces a link without --apply.
HARMLESS |= {"hca-set-differs", "slow-retrain"}
# Only the switches show these, and `switches.py` draws them.
HARMLESS |= {"switch-down", "switch-unreachable", "bgp-down", "fec-mismatch", "wrong-roce-mode"}
# A night passes without such a node, which the first run has measured, and has to list it.
JOBS = {"gpu-busy", "slurm-node-taken"}
# The faults that only a hand-over step can show, and that step.
_STORAGE = "check: storage, with: {{directory: /mnt/scratch, jobs: {nodes}, per_job: 7 GB/s}}"
_SOAK = "check: soak"
FURTHER_STEPS = {
    "slow-storage": _STORAGE,
    "storage-shares-fabric": _STORAGE,
    "storage-not-mounted": _STORAGE,
    "thermal-decay": _SOAK,
    "flap-under-load": _SOAK,
    "gpu-slow": "check: gpu-diag",
    "dcgm-stopped": "check: gpu-diag",
    "command-failed": "check: command, with: {{run: date}}",
    "link-stays-down": "check: drill, with: {{port: '{port}'}}",
}
# The kinds that can be on every node or leaf at once. Those with a loss have the checks that measure what they slow.
_RDMA = ("write-bw", "gpudirect-bw", "all-rails")
EVERYWHERE = {
    "slow-path": _RDMA,
    "bad-leaf-spine": _RDMA,
    "nccl-slow": ("nccl",),
    "nvlink-degraded": ("nvlink", "nvbandwidth"),
    "pfc-ecn-mismatch": ("incast",),
    **dict.fromkeys(("acs-redirect", "gdr-missing", "pcie-gen4", "wrong-link-speed", "nccl-socket-fallback"), ()),
}
# From before the run or from its middle. The shortest run takes over a minute.
_GPU_FAULTS = {
    "xid": ("79", "79,20s", "79,50s", "119", "149,40s"),
    **dict.fromkeys(("ecc-uncorrected", "row-remap-failed"), (None, "40s")),
    "gpu-throttled": (None, "20s", "50s"),
}
_WHOLE_NODE = ("rails-crossed", "same-subnet-arp-flux")
SMALLEST_LOSS, SMALLEST_SHARED_LOSS = 5, 10
# Healthy GPUs differ more than healthy links.
SMALLEST_STRAGGLER = 7


def inventory(dice, sizes):
    size = dice.choices(list(sizes), list(sizes.values()))[0]
    nodes = size + (dice.choice([0, 0, 0, 1, -1]) if 4 < size < 64 else 0)
    platform = dice.choice(TOWERS if size == 2 else [name for name in PLATFORMS if name != TOWERS[0]])
    if platform.endswith("nvl72") and nodes > TRAYS_IN_A_RACK:
        nodes = round(nodes / TRAYS_IN_A_RACK) * TRAYS_IN_A_RACK
    speed, splits = PLATFORMS[platform]
    planes = dice.choice(splits)
    lines = [f"platform: {platform}", f"nodes: n[1-{nodes}]", *([f"planes: {planes}"] if planes else [])]
    network = dice.choice(["flat", "flat", "routed", "infiniband"]) if planes and nodes > 2 else "flat"
    if size >= 16:
        per_leaf, ratio = size // 4, dice.choice([1, 1, 2])
        lines += [
            f"switches: {{nodes_per_leaf: {per_leaf}, uplinks: {per_leaf // ratio}, spines: 2, "
            f"uplink_speed: {speed // (planes or 1)} Gb/s, oversubscription: {ratio}}}",
        ]
    lines += {"flat": [], "routed": ["routed: leaf"], "infiniband": ["link_layer: infiniband"]}[network]
    lines += ["slurm: {partition: batch}"] if dice.random() < 0.2 else []
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Planted:
    kind: str
    places: tuple[str, ...]
    """One, or all of their kind."""
    percent: float | None = None
    peerless: bool = False
    """Nothing like it is left healthy, and `percent` is how far under the lowest healthy figure it ends."""
    also: tuple[str, ...] = ()
    """Parts that the fault has changed too, or that nothing seen from a host can tell from it."""
    value: str | None = None
    """Where it is no loss."""

    @property
    def part(self):
        """A GPU that is gone has no number any more, so its node stands for it."""
        return node_of(self.places[0]) if self.kind in ("gpu-count", "gpu-lost") else self.places[0]

    def faults(self, healthy):
        """As `--fault` takes them. `healthy` is a run of the same cluster without them."""
        value = f"={self.also[0]}" if self.kind == "cables-swapped" else f"={self.value}" if self.value else ""
        if self.percent is not None:
            left = 1 - self.percent / 100
            left *= _lowest_healthy(healthy, self.kind) if self.peerless else 1
            value = f"={min(100 - 100 * left, self.percent if self.percent == 100 else 99):.3g}%"
        return tuple(f"{self.kind}@{place}{value}" for place in self.places)

    def named_by(self, parts):
        """Some of the parts are the faulty one or lie in it, and none is beside the point."""
        return any(self.part in within(part) for part in parts) and all(self.touches(part) for part in parts)

    def touches(self, part):
        return any(Part(part).overlaps(own) for own in (self.part, *self.also))


def _lowest_healthy(record, kind):
    """As a share of what this cluster gives, in the measurement where the two are closest.

    Where no healthy figure is known, the floor has to stand for it.
    """
    known, floors = defaultdict(list), defaultdict(list)
    for step, result in record.results():
        slowed = kind != "nvlink-degraded" or result.metric in ("device_to_device", "between_nodes")
        if step.check in EVERYWHERE[kind] and slowed and result.value and result.limit and result.limit.min:
            like = step.check, result.metric, result.parameters.get("nodes")
            (known if result.limit.healthy else floors)[like] += [
                (result.limit.healthy or result.limit.min) / result.value
            ]
    return min(1, max(map(statistics.median, (known or floors).values())))


def _place(dice, fabric, form):
    node, leaf = dice.choice(fabric.nodes), dice.choice(fabric.topology.leaves or [None])
    port = dice.choice(node.ports)
    return {
        "NODE": node.name,
        "NODE:railN": f"{node.name}:rail{port.rail}" if fabric.halves or dice.random() < 0.5 else port.name,
        "NODE:gpuN": f"{node.name}:gpu{dice.randrange(fabric.gpus.count)}",
        "SWITCH": leaf.name if leaf else "none",
        "SWITCH:uplinks": leaf.uplinks_name if leaf else "none",
        "SPINE": dice.choice((leaf and leaf.spines) or ["none"]),
    }[form]


def _also(fabric, kind, part):
    if fabric.topology.switchless:
        # A cable has two ends, and there is no third node to tell them apart.
        ends = (end.name for port in fabric.ports if part in within(port.name) for end in fabric.topology.cable(port))
        # A tower's rails are on one card.
        return tuple(map(node_of, ends) if kind in (*_WHOLE_NODE, "device-missing") or ":" not in part else ends)
    if part in fabric.topology.spines:
        return next(leaf.spines for leaf in fabric.topology.leaves if part in leaf.spines)
    if kind in _WHOLE_NODE:
        return (node_of(part),)
    if kind in ("pcie-downtrain", "wrong-numa") and Part(part).kind == "plane":
        return (Part(part).parent,)  # The planes are ports of one NIC.
    if kind == "allocation-lost":
        return tuple(node.name for node in fabric.nodes)
    if kind in ("mtu-1500-everywhere", "duplicate-address"):
        return tuple(node.name + part.removeprefix(node_of(part)) for node in fabric.nodes)
    return ()


def _checks(fabric):
    return make_plan(fabric, load_playbook(fabric.playbook, CATALOG)).checks


def _swap(dice, fabric):
    """Two cables of different leaves. Two plugs of one switch that change places do no harm."""
    ours = dice.choice(fabric.ports)
    others = [
        port for port in fabric.topology.network(ours) if fabric.topology.leaf(port) is not fabric.topology.leaf(ours)
    ]
    if not others:
        return None
    one, other = (within(port.name)[fabric.halves] for port in (ours, dice.choice(others)))
    return Planted("cables-swapped", (one,), also=(other,))


def plant(dice, fabric, kind):
    """That kind of fault in a random place, with a random loss if it has one. None if this fabric cannot have it."""
    if kind.id == "cables-swapped":
        return _swap(dice, fabric)
    if kind.id == "no-sudo" and not any(check.requires(fabric).root for check in _checks(fabric)):
        return None
    forms = ["SWITCH:uplinks"] if kind.parts[0] == "SWITCH:uplinks" else kind.parts
    forms = [form for form in forms if form != "SWITCH:uplinkN" and (form != "SPINE" or kind.id == "bad-leaf-spine")]
    part = _place(dice, fabric, dice.choice(forms))
    if kind.id in _GPU_FAULTS:
        planted = _with_a_loss(dice, fabric, kind, (part,), peerless=False)
        return planted and replace(planted, also=(), value=dice.choice(_GPU_FAULTS[kind.id]))
    peerless = kind.id in EVERYWHERE and has_loss(kind) and _has_no_peer(fabric, kind.id, part)
    return _with_a_loss(dice, fabric, kind, (part,), peerless)


def plant_everywhere(dice, fabric, kind):
    places = [node.name for node in fabric.nodes]
    if kind.id == "nvlink-degraded":
        places = [f"{node}:gpu{n}" for node in places for n in range(fabric.gpus.count)]
    elif kind.id in ("bad-leaf-spine", "pfc-ecn-mismatch"):
        places = [leaf.name for leaf in fabric.topology.leaves]
    return _with_a_loss(dice, fabric, kind, tuple(places), peerless=True) if places else None


def has_loss(kind):
    return "%" in (kind.value or "")


def _has_no_peer(fabric, kind, part):
    if kind == "nccl-slow":
        return fabric.topology.switchless and fabric.gpus.count == 1
    whole_pair = fabric.topology.switchless and kind == "slow-path" and (":" not in part or fabric.rails == 1)
    return whole_pair or [part] == [leaf.name for leaf in fabric.topology.leaves]


def _with_a_loss(dice, fabric, kind, places, peerless):
    """A quarter of the losses are the smallest that has to be caught, and a quarter little more than that."""
    least = SMALLEST_SHARED_LOSS if peerless else SMALLEST_STRAGGLER if kind.id == "gpu-slow" else SMALLEST_LOSS
    drawn = dice.choice([least, dice.randint(least, least + 7), dice.randint(least, 100), dice.choice([50, 100])])
    for percent in [drawn, 99] if has_loss(kind) else [None]:
        with suppress(sim.FaultError):
            sim.parse_fault(f"{kind.id}@{places[0]}" + (f"={percent}%" if percent else ""), fabric)
            return Planted(kind.id, places, percent, peerless and bool(percent), _also(fabric, kind.id, places[0]))
    return None


def playbook(fabric, planted):
    """The acceptance playbook, with any further step that these faults take."""
    steps = dict.fromkeys(
        FURTHER_STEPS[each.kind].format(
            nodes=len(fabric.nodes), port=next((p.name for p in fabric.ports if each.part in within(p.name)), "")
        )
        for each in planted
        if each.kind in FURTHER_STEPS
    )
    further = "".join(f"  - {{number: {100 + n}, needs: [11], {step}}}\n" for n, step in enumerate(steps))
    return files("playbooks").joinpath(f"{fabric.playbook}.yaml").read_text(encoding="utf-8") + further


def dice_for(*words):
    return random.Random("/".join(map(str, words)))
