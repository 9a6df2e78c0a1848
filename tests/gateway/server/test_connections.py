from gateway.server.connections import Connections
from gateway.settings.gateway import LimitSettings


def test_there_is_room_again_once_a_connection_has_closed():
    connections = Connections(LimitSettings(connections=2, connections_per_address=1))
    connections.opened("first", "192.0.2.1")
    assert "limits.connections_per_address" in connections.refusal("192.0.2.1")
    assert not connections.refusal("192.0.2.2")
    connections.opened("second", "192.0.2.2")
    assert "limits.connections allows" in connections.refusal("192.0.2.3")
    connections.closed("first")
    assert not connections.refusal("192.0.2.1")


def test_an_ipv6_network_counts_as_one_address_but_mapped_ipv4_addresses_do_not():
    connections = Connections(LimitSettings(connections_per_address=1))
    for address in ("2001:db8::1", "::ffff:192.0.2.1", "fe80::1%eth0"):
        connections.opened(address, address)
    assert connections.refusal("2001:db8::2")
    assert not connections.refusal("2001:db8:0:1::1")
    assert not connections.refusal("::ffff:192.0.2.2")
