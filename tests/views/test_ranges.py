import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.spec.names import expand_names
from orchestrator.views.ranges import brief, fold


@pytest.mark.parametrize(
    ("parts", "folded"),
    [
        (["b:rail1", "a:rail1"], "b:rail1, a:rail1"),
        ([f"gpu{n:02}:rail{rail}" for n in range(32, 0, -1) for rail in range(8)], "gpu[01-32]:rail[0-7]"),
        ([f"a:rail{rail}.{plane}" for rail in range(4) for plane in range(2)], "a:rail[0-3].[0-1]"),
        (["n9", "n10", "leaf3:uplinks", "n1:gpu2", "n1:rail2"], "n[9-10], leaf3:uplinks, n1:gpu2, n1:rail2"),
    ],
)
def test_parts_are_folded(parts, folded):
    assert fold(parts) == folded


NODES = st.sampled_from(["a", "a1", "a2", "a02", "a10", "b.1", "b.2", "r1-t1", "r2-t1", "7"])
PIECES = st.sampled_from(["", ":rail0", ":rail1", ":rail0.0", ":rail0.1", ":rail1.1", ":gpu0", ":uplinks"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sets(st.builds(str.__add__, NODES, PIECES), min_size=1))
def test_folding_neither_loses_nor_adds_a_part(parts):
    assert sorted(expand_names(fold(parts), "parts", 1000)) == sorted(parts)


def test_scattered_parts_are_cut_short_and_counted():
    assert re.fullmatch(r"n\[0,2,.{150,200},\.\.\. \(640 in all\)", brief([f"n{n}" for n in range(0, 1280, 2)]))
