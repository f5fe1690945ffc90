"""Addresses and subnets of either family."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network, ip_interface

Address = IPv4Address | IPv6Address
Cidr = IPv4Interface | IPv6Interface
"""An address with its prefix length, as an interface holds it."""
Subnet = IPv4Network | IPv6Network

HEADER_BYTES = {4: 20, 6: 40}
LINK_PREFIX = {4: 24, 6: 64}
"""What one link is usually given."""


def host_bits(subnet: Subnet) -> int:
    return subnet.max_prefixlen - subnet.prefixlen


def with_prefix(address: Address, prefix: int) -> Cidr:
    return ip_interface(f"{address}/{prefix}")


def within(inner: Subnet, outer: Subnet) -> bool:
    return inner.prefixlen >= outer.prefixlen and inner.network_address in outer


def covering(subnets: Sequence[Subnet]) -> Subnet:
    """The smallest block that holds all of these, which are of one family."""
    block = subnets[0]
    for subnet in subnets:
        while block.prefixlen and not within(subnet, block):
            block = block.supernet()
    return block
