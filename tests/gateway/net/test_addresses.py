"""Which addresses count as the head node's own. Nothing here connects to any."""

import pytest

from gateway.net.addresses import AddressRefused, check_host, is_allowed

LOCAL = ["127.0.0.1", "127.8.9.1", "0.0.0.0", "169.254.1.1", "::1", "::", "fe80::1%eth0", "::ffff:169.254.1.1"]


@pytest.mark.parametrize("address", LOCAL)
def test_a_loopback_or_link_local_address_must_be_listed(address):
    assert not is_allowed(address, ["192.0.2.1"])
    assert is_allowed(address, None)


@pytest.mark.parametrize("address", ["192.0.2.1", "10.1.2.3", "2001:db8::1"])
def test_any_other_address_is_allowed(address):
    assert is_allowed(address, [])


def test_a_listed_address_or_network_opens_only_itself():
    allowed = ["127.0.0.2", "169.254.7.0/24"]
    assert all(is_allowed(address, allowed) for address in ("127.0.0.2", "::ffff:127.0.0.2", "169.254.7.9"))
    assert not any(is_allowed(address, allowed) for address in ("127.0.0.1", "169.254.8.9", "::1"))


def test_a_name_is_refused_early_only_if_it_is_localhost():
    check_host("store.example.org", [])
    check_host("localhost", ["127.0.0.1"])
    with pytest.raises(AddressRefused, match=r"security\.local_addresses"):
        check_host("LocalHost.", [])
