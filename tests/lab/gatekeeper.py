"""The face that gridgate and GRAM5 share, so that one test or benchmark can call either."""

import socket
import ssl

from tests.lab.daemon import Daemon
from tests.lab.network import free_port


class Gatekeeper(Daemon):
    """A GRAM server on localhost. Without a pool it serves fork only."""

    def __init__(self, credentials, pool=None):
        self.credentials = credentials
        self.pool = pool
        self.gram_port = free_port()

    def contact(self, service=None):
        """The resource contact of "fork", "condor" or, without either, the default service."""
        return f"localhost:{self.gram_port}" + (f"/jobmanager-{service}" if service else "")

    def is_ready(self):
        tls = ssl.create_default_context(capath=self.credentials.ca_dir)
        tls.load_cert_chain(self.credentials.alice.proxy)
        try:
            with socket.create_connection(("127.0.0.1", self.gram_port), timeout=5) as connection:
                tls.wrap_socket(connection, server_hostname="localhost").close()
        except OSError:
            return False
        return True
