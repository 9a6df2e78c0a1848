"""The listening sockets. They outlive the server and the launcher, so that during a restart callers only wait.

That matters most for job contacts: a client that finds one closed assumes that its job is done.
"""

import ipaddress
import os
import random
import socket
from contextlib import suppress

from gateway.launcher import systemd
from gateway.settings.gateway import GatewaySettings
from infoprovider.support.open_files import share_of_open_files

_BACKLOG = 4096
_UNPRIVILEGED_PORTS = range(1024, 65536)  # A job contact keeps such a port, even after the range has changed.
_HANDED_OVER = "GRIDGATE_SOCKETS"  # the variable that lists their descriptors, when the launcher executes itself


def max_contact_ports() -> int:
    return share_of_open_files(1 / 4)


class Ports:
    """Opens and closes the listening sockets, and keeps a copy of each in systemd's file descriptor store."""

    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self._front_end_ports = settings.gram_port, settings.https_port
        self._saved_list = settings.state_dir / "contact-ports"
        self._sockets: dict[int, socket.socket] = {}
        self._unclaimed: set[int] = set()  # the last run's contact ports that the server has not asked for

    def open_all(self) -> None:
        """Open the last run's contact ports, and then the front ends' ports. Use that run's sockets where they fit."""
        contact_ports = []
        with suppress(FileNotFoundError):
            contact_ports = [int(word) for word in self._saved_list.read_bytes().split() if word.isdigit()]
        # The server knows which of too many matter most, and asks for those.
        self._unclaimed = set(contact_ports[-2 * max_contact_ports() :]) - set(self._front_end_ports)
        self._inherit({*self._unclaimed, *self._front_end_ports})
        for port in self._unclaimed:
            with suppress(OSError):
                self._listen(port)
        for port in self._front_end_ports:
            self._listen(port)

    def listen(self, port: int) -> socket.socket:
        """Return the listening socket for a port, and open it if necessary. Port 0 means any free contact port."""
        self._unclaimed.discard(port)
        # The server asks for GRAM's port after all its contact ports. Callers of the others would wait for ever.
        if port == self.settings.gram_port and self._unclaimed:
            for unwanted in self._unclaimed & self._sockets.keys():
                self._close(unwanted)
            self._unclaimed.clear()
            self._save()
        is_new = port not in self._sockets
        listener = self._listen(port)
        if is_new:
            self._save()
        return listener

    def close(self, port: int) -> None:
        self._close(port)
        self._save()

    def hand_over(self) -> None:
        """Leave the sockets to the launcher that this process executes next."""
        for listener in self._sockets.values():
            listener.set_inheritable(True)
        os.environ[_HANDED_OVER] = " ".join(str(listener.fileno()) for listener in self._sockets.values())

    def _listen(self, port: int) -> socket.socket:
        if port in self._sockets:
            return self._sockets[port]
        lowest, highest = self.settings.contact_ports
        if port:
            is_configured = port in self._front_end_ports or lowest <= port <= highest
            if not is_configured and port not in _UNPRIVILEGED_PORTS:
                raise PermissionError(f"port {port} is not one of the gateway's")
            return self._open(port)
        candidates = [port for port in range(lowest, highest + 1) if port not in self._sockets]
        for candidate in random.sample(candidates, len(candidates)):
            with suppress(OSError):
                return self._open(candidate)
        raise OSError(f"every port of gateway.contact_ports, {lowest} to {highest}, is in use")

    def _close(self, port: int) -> None:
        with self._sockets.pop(port) as listener:
            # This frees the port at once, although systemd may take a moment to close its copy.
            listener.shutdown(socket.SHUT_RDWR)
        systemd.notify(f"FDSTOREREMOVE=1\nFDNAME={port}")

    def _save(self) -> None:
        """Save the contact ports, so that the next launcher can open them early.

        A failure does little harm: the server has the ports in its store, and asks for each.
        """
        text = "".join(f"{port}\n" for port in self._sockets if port not in self._front_end_ports)
        draft = self._saved_list.with_suffix(".new")
        with suppress(OSError):
            draft.write_text(text)
            draft.replace(self._saved_list)

    def _inherit(self, wanted: set[int]) -> None:
        """Take the sockets that the last launcher left, and close those that the settings no longer want."""
        for descriptor in (*systemd.take_descriptors(), *map(int, os.environ.pop(_HANDED_OVER, "").split())):
            listener = socket.socket(fileno=descriptor)
            listener.set_inheritable(False)
            address, port, *_ = listener.getsockname()
            self._sockets[port] = listener
            if port not in wanted or ipaddress.ip_address(address) != ipaddress.ip_address(self.settings.listen):
                self._close(port)

    def _open(self, port: int) -> socket.socket:
        address, family = self.settings.listen, self.settings.family
        listener = socket.create_server(
            (address, port), family=family, backlog=_BACKLOG, dualstack_ipv6=address == "::"
        )
        self._sockets[port] = listener
        systemd.notify(f"FDSTORE=1\nFDNAME={port}", listener.fileno())
        return listener
