"""Slow uplinks under plain ECMP, where flows are hashed blindly and collide."""

import random
from collections import Counter

import pytest

from orchestrator.diagnosis.uplinks import Sample, Trace


def traced(seed, slow, leaves=3, uplinks=4, spines=2):
    dice = random.Random(seed)
    ends = {f"l{leaf}:{n}": (f"l{leaf}", f"s{n % spines}") for leaf in range(leaves) for n in range(uplinks)}
    trace = Trace(ends)
    for turn in range(30):
        flows = []
        for leaf, up in ((leaf, dice.randrange(uplinks)) for leaf in range(leaves) for _ in range(uplinks)):
            far = (leaf + 1 + turn % (leaves - 1)) % leaves
            flows.append(((f"l{leaf}:{up}", True), (f"l{far}:{dice.randrange(up % spines, uplinks, spines)}", False)))
        users, carried = Counter(hop for flow in flows for hop in flow), Counter()
        for flow in flows:
            carried.update(dict.fromkeys(flow, min(slow.get(hop[0], 1) / users[hop] for hop in flow)))
        trace.add([Sample(*hop, share) for hop, share in carried.items()], {f"l{n}": uplinks for n in range(leaves)})
        if trace.settled(ends):
            break
    return trace.slow()


def test_collisions_blame_no_cable():
    assert [seed for seed in range(100) if traced(seed, {})] == []


@pytest.mark.parametrize("leaves", [2, 3])
def test_a_slow_cable_is_told_from_those_that_feed_it(leaves):
    found = Counter(tuple(each.cables for each in traced(seed, {"l1:2": 0.9}, leaves)) for seed in range(30))
    assert found[(("l1:2",),)] >= 27
    assert found.keys() <= {(("l1:2",),), ()}


def test_a_slow_spine_is_named_and_not_its_cables():
    (slow,) = traced(0, {f"l{leaf}:{n}": 0.6 for leaf in range(3) for n in (1, 3)})
    assert (slow.spine, slow.undecided) == ("s1", False)


def test_two_cables_that_are_always_in_series_are_both_suspects():
    (slow,) = traced(0, {"l0:1": 0.6}, leaves=2, uplinks=2)
    assert (set(slow.cables), slow.undecided) == ({"l0:1", "l1:1"}, True)


@pytest.mark.parametrize(
    ("shares", "flows"),
    [({(0, True): 0.34, (1, True): 0.33, (2, True): 0.33}, 1), ({(0, True): 1, (1, True): 1, (2, False): 0.004}, 2)],
    ids=["sprayed", "acknowledgements"],
)
def test_an_uplink_that_never_had_a_whole_flow_is_not_slow(shares, flows):
    trace = Trace({f"l0:{n}": ("l0", f"s{n}") for n in range(4)})
    for _ in range(30):
        trace.add([Sample(f"l0:{n}", upwards, share) for (n, upwards), share in shares.items()], {"l0": flows})
    assert trace.slow() == []
