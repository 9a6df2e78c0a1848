"""Which ports the launcher opens for the server."""

import socket

import pytest

from gateway.launcher.ports import Ports
from gateway.settings.gateway import GatewaySettings


@pytest.fixture
def ports(tmp_path):
    return Ports(GatewaySettings(listen="127.0.0.1", contact_ports=(600, 700), state_dir=tmp_path))


def test_a_job_contact_gets_its_port_back_anywhere_in_a_range_that_needs_root(ports, monkeypatch):
    asked = []
    with socket.socket() as unbound:
        monkeypatch.setattr(socket, "create_server", lambda address, **_: asked.append(address) or unbound)
        ports.listen(650)
    assert asked == [("127.0.0.1", 650)]


@pytest.mark.parametrize("port", [599, 701, 1023, -1, 65536])
def test_a_port_that_is_reserved_or_cannot_exist_is_refused(ports, port):
    with pytest.raises(PermissionError, match=f"port {port} is not one of the gateway's"):
        ports.listen(port)
