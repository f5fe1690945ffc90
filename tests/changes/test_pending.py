from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.changes.pending import assign

SUBNET = IPv4Network("192.168.100.0/28")


def assigned(held):
    addresses = assign(SUBNET, [last and SUBNET[last] for last in held])
    return [int(address) - int(SUBNET[0]) for address in addresses]


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ([None, None, None], [1, 2, 3]),
        ([9, None], [9, 2]),
        ([None, 1], [2, 1]),
        ([2, None, None], [2, 4, 3]),
        ([5, 5, None], [5, 5, 3]),
        ([14, *[None] * 13], [14, *range(2, 14), 1]),
    ],
)
def test_a_node_keeps_its_address_or_gets_the_nth_or_the_next_free(held, expected):
    assert assigned(held) == expected


@settings(derandomize=True)
@given(st.permutations(range(1, 15)), st.lists(st.booleans(), min_size=1, max_size=14))
def test_no_address_is_given_twice_or_is_unusable(order, holds):
    held = [last if has else None for last, has in zip(order, holds, strict=False)]
    chosen = assigned(held)
    assert len(set(chosen)) == len(held) and set(chosen) <= set(range(1, 15))
    assert all(before in (None, after) for before, after in zip(held, chosen, strict=True))


def test_a_huge_subnet_is_not_listed_whole():
    assert assign(IPv4Network("10.0.0.0/8"), [None]) == [IPv4Address("10.0.0.1")]
