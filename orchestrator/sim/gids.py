"""A simulated RoCE port's table of GIDs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv6Address

GID_SLOTS = 16
FIRST_IPV4_GID = 2


@dataclass(frozen=True)
class Gid:
    value: IPv6Address
    version: int


@lru_cache(maxsize=16384)
def roce_gids(link_local: str, first_slot: int, addresses: tuple[int, ...]) -> Mapping[int, Gid]:
    values = {0: IPv6Address(link_local)}
    for slot, address in zip(range(first_slot, GID_SLOTS, 2), addresses, strict=False):
        values[slot] = IPv6Address(0xFFFF << 32 | address)
    return {slot + version - 1: Gid(value, version) for slot, value in values.items() for version in (1, 2)}
