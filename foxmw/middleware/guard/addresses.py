"""Which IP addresses belong to the public internet."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from foxmw.urls import Address

_NAT64 = ip_network("64:ff9b::/96")
# Special-purpose ranges that some supported Pythons take for global.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "fec0::/10", "3fff::/20")))


def unwrap(address: Address) -> Address:
    """The IPv4 address that a mapped, NAT64 or 6to4 address leads to; any other as it is."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return IPv4Address(address.packed[-4:])
        return address.ipv4_mapped or address.sixtofour or address
    return address


@lru_cache(maxsize=1024)
def is_public(address: Address) -> bool:
    address = unwrap(address)
    if address.is_multicast or address.is_reserved or any(address in network for network in _SPECIAL):
        return False
    return address.is_global
