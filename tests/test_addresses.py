from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.middleware.guard import is_public, unwrap

NOT_ROUTABLE = """
0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.255.255.254 169.254.1.1 172.16.0.1 172.31.255.255 192.0.0.100 192.0.2.1
192.88.99.1 192.168.0.1 198.18.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 ::8.8.8.8 ::ffff:0:8.8.8.8 64:ff9b:1::1 100::1 2001::1 2001:db8::1 3fff::1 5f00::1 fc00::1 fe80::1 fe80::1%eth0
fec0::1 ff0e::1
"""


@pytest.mark.parametrize("address", NOT_ROUTABLE.split())
def test_special_ranges_are_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["1.1.1.1", "100.63.255.255", "100.128.0.0", "172.32.0.0", "2606:4700::1"])
def test_their_neighbours_are(address):
    assert is_public(ip_address(address))


@given(st.ip_addresses(v=4))
def test_a_wrapped_address_is_judged_as_the_one_inside(address):
    number = int(address)
    for wrapped in (0xFFFF << 32 | number, 0x64FF9B << 96 | number, 0x2002 << 112 | number << 80):
        assert unwrap(IPv6Address(wrapped)) == address and is_public(IPv6Address(wrapped)) == is_public(address)
