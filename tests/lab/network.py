"""Loopback ports that several test runs can pick at once."""

import random
import socket

import psutil

# Below the ephemeral range, so that no outgoing connection takes a port between our choice and the server's bind.
_PORTS = range(10_000, 19_000)
_claims = []


def free_port():
    """A port that nothing listens on, and that no other run of the lab will choose while this one lives."""
    for port in random.sample(_PORTS, 100):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0gridgate-lab-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise RuntimeError("no free port on loopback")


def only_loopback():
    return {name for name, interface in psutil.net_if_stats().items() if interface.isup} == {"lo"}
