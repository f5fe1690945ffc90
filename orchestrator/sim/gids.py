"""A simulated RoCE port's table of GIDs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv6Address

GID_SLOTS = 16
FIRST_IPV4_GID = 2
_EMPTY = dict.fromkeys(map(str, range(GID_SLOTS)), bytes(16).hex(":", 2))


@dataclass(frozen=True)
class Gid:
    value: IPv6Address
    version: int

    @cached_property
    def ipv4(self) -> IPv4Address | None:
        return self.value.ipv4_mapped

    @cached_property
    def decimal(self) -> str:
        """As perftest writes it."""
        return ":".join(f"{byte:02}" for byte in self.value.packed)


class GidTable(dict[int, Gid]):
    """The filled slots. It is never changed: a port whose addresses change gets another."""

    @cached_property
    def values_shown(self) -> Mapping[str, str]:
        return _EMPTY | {str(slot): gid.value.packed.hex(":", 2) for slot, gid in self.items()}

    @cached_property
    def types_shown(self) -> Mapping[str, str]:
        """An empty slot's cannot be read."""
        return {str(slot): "RoCE v2" if gid.version == 2 else "IB/RoCE v1" for slot, gid in self.items()}


@lru_cache(maxsize=256)
def shown(slots: tuple[int, ...], text: str) -> Mapping[str, str]:
    return dict.fromkeys(map(str, slots), text)


def roce_gids(link_local: str, first_slot: int, addresses: Iterable[IPv4Address]) -> GidTable:
    """Each address takes two slots, RoCE v1 and then v2."""
    values = {0: IPv6Address(link_local)}
    for slot, address in zip(range(first_slot, GID_SLOTS, 2), addresses, strict=False):
        values[slot] = IPv6Address(0xFFFF << 32 | int(address))
    return GidTable({slot + version - 1: Gid(value, version) for slot, value in values.items() for version in (1, 2)})
