"""Seeded random clusters, and random faults in them."""

import random
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.engine.plan import make_plan
from orchestrator.record.results import node_of, touch, within
from orchestrator.spec.load import load_playbook

# Sizes and their weights. A run costs in proportion to its size, so the large ones are few.
SIZES = {4: 32, 8: 25, 16: 25, 32: 11, 64: 4, 128: 3}
# Each with the speed of a rail, and the planes that it can be split into.
PLATFORMS = {
    "hgx-h100": (400, [1]),
    "hgx-b200": (400, [1]),
    "hgx-b300": (800, [1, 1, 2]),
    "rtx-pro-8": (400, [1]),
    "gb200-nvl72": (400, [1]),
    "gb300-nvl72": (800, [1, 1, 2]),
    "dgx-spark": (200, [None]),
}
# A sound fabric can have these, they only warn, or they play a person's part in a drill.
HARMLESS = {"gid-index-drift", "firmware-skew", "ssh-on-rail", "clock-skew", "lldp-silent", "pulled"}
# The faults that only a hand-over step can show, and that step.
_STORAGE = "check: storage, with: {{directory: /mnt/scratch, jobs: {nodes}, per_job: 7 GB/s}}"
_SOAK = "check: soak, with: {{seconds: 600}}"
FURTHER_STEPS = {
    "slow-storage": _STORAGE,
    "storage-shares-fabric": _STORAGE,
    "storage-not-mounted": _STORAGE,
    "thermal-decay": _SOAK,
    "flap-under-load": _SOAK,
    "link-stays-down": "check: drill, with: {{port: '{port}'}}",
}


def inventory(dice, sizes):
    size = dice.choices(list(sizes), list(sizes.values()))[0]
    nodes = size + (dice.choice([0, 0, 0, 1, -1]) if 4 < size < 128 else 0)
    platform = dice.choice(list(PLATFORMS))
    speed, splits = PLATFORMS[platform]
    planes = dice.choice(splits)
    lines = [f"platform: {platform}", f"nodes: n[1-{nodes}]", *([f"planes: {planes}"] if planes else [])]
    network = dice.choice(["flat", "flat", "routed", "infiniband"]) if planes else "flat"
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
    text: str
    part: str
    also: tuple[str, ...] = ()
    """Parts that the fault has changed too, or that nothing seen from a host can tell from it."""

    def named_by(self, parts):
        """Some of the parts are the faulty one or lie in it, and none is beside the point."""
        return any(self.part in within(part) for part in parts) and all(self.touches(part) for part in parts)

    def touches(self, part):
        return any(touch(part, own) for own in (self.part, *self.also))


def _place(dice, fabric, form):
    node, leaf = dice.choice(fabric.nodes), dice.choice(fabric.leaves)
    port = dice.choice(node.ports)
    return {
        "NODE": node.name,
        "NODE:railN": f"{node.name}:rail{port.rail}" if fabric.halves or dice.random() < 0.5 else port.name,
        "NODE:gpuN": f"{node.name}:gpu{dice.randrange(fabric.gpus.count)}",
        "SWITCH": leaf.name,
        "SWITCH:uplinks": leaf.uplinks_name,
        "SPINE": dice.choice(leaf.spines or ["none"]),
    }[form]


def _also(fabric, kind, part):
    if part in fabric.spines:
        return next(leaf.spines for leaf in fabric.leaves if part in leaf.spines)
    if kind in ("rails-crossed", "same-subnet-arp-flux"):
        return (node_of(part),)
    if kind == "allocation-lost":
        return tuple(node.name for node in fabric.nodes)
    if kind == "mtu-1500-everywhere":
        return tuple(node.name + part.removeprefix(node_of(part)) for node in fabric.nodes)
    return ()


def _checks(fabric):
    return make_plan(fabric, load_playbook("cluster", CATALOG)).checks


def _swap(dice, fabric):
    """Two cables of different leaves. Two plugs of one switch that change places do no harm."""
    ours = dice.choice(fabric.ports)
    others = [port for port in fabric.lanes[ours.lane] if fabric.leaf(port) is not fabric.leaf(ours)]
    if not others:
        return None
    one, other = (within(port.name)[fabric.halves] for port in (ours, dice.choice(others)))
    return Planted(f"cables-swapped@{one}={other}", one, (other,))


def plant(dice, fabric, kind):
    """That kind of fault in a random place, with a random loss if it has one. None if this fabric cannot have it."""
    if kind.id == "cables-swapped":
        return _swap(dice, fabric)
    if kind.id == "no-sudo" and not any(check.requires(fabric).root for check in _checks(fabric)):
        return None
    forms = ["SWITCH:uplinks"] if kind.parts[0] == "SWITCH:uplinks" else kind.parts
    # That fault renames every device from its rail on.
    part = _place(dice, fabric, "NODE" if kind.id == "hca-set-differs" else dice.choice(forms))
    percent = dice.choice([12, 100, dice.randint(12, 100), dice.randint(12, 100)])
    for value in [f"={percent}%", "=99%"] if "%" in (kind.value or "") else [""]:
        with suppress(sim.FaultError):
            sim.parse_fault(text := f"{kind.id}@{part}{value}", fabric)
            return Planted(text, part, _also(fabric, kind.id, part))
    return None


def playbook(fabric, planted):
    """The cluster playbook, with any further step that these faults take."""
    steps = dict.fromkeys(
        FURTHER_STEPS[kind].format(
            nodes=len(fabric.nodes), port=next((p.name for p in fabric.ports if each.part in within(p.name)), "")
        )
        for each in planted
        if (kind := each.text.partition("@")[0]) in FURTHER_STEPS
    )
    further = "".join(f"  - {{number: {100 + n}, needs: [11], {step}}}\n" for n, step in enumerate(steps))
    return files("playbooks").joinpath("cluster.yaml").read_text(encoding="utf-8") + further


def dice_for(*words):
    return random.Random("/".join(map(str, words)))
