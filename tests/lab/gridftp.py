"""Debian's GridFTP server, on loopback, with the lab's host certificate and grid-mapfile."""

import socket

from tests.lab.daemon import Daemon
from tests.lab.needs import need_programs
from tests.lab.network import free_port


class GridFtp(Daemon):
    def __init__(self, credentials):
        need_programs("globus-gridftp-server")
        self.credentials = credentials
        self.port = free_port()
        self.url = f"gsiftp://localhost:{self.port}"

    def configure(self):
        (self.folder / "gridftp.conf").write_text(
            f"port {self.port}\ncontrol_interface 127.0.0.1\ndata_interface 127.0.0.1\ndisable_usage_stats 1\n"
            f"$X509_USER_CERT {self.credentials.host_cert}\n$X509_USER_KEY {self.credentials.host_key}\n"
            f"$X509_CERT_DIR {self.credentials.ca_dir}\n$GRIDMAP {self.credentials.grid_mapfile}\n"
        )

    def command(self):
        return ["globus-gridftp-server", "-c", self.folder / "gridftp.conf"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
