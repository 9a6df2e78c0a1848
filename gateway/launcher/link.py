"""The server's end of its socket to the launcher."""

import os
import signal
import socket
from collections.abc import Callable
from typing import Any
from typing import Protocol as Interface
from weakref import WeakSet

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IFileDescriptorReceiver, IListeningPort
from twisted.internet.protocol import Protocol, ServerFactory, connectionDone
from twisted.protocols.basic import LineOnlyReceiver
from twisted.python.failure import Failure
from zope.interface import implementer

from gateway.config import Config
from gateway.launcher.launcher import LauncherAnswer, LauncherRequest
from gateway.model.encoding import decode, encode
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock, shielded
from jobmanagers.faults import Cause, JobError


def adopt(reactor: Reactor, descriptor: int, protocol: Protocol) -> None:
    """Connect a protocol to one end of a socket pair, and take over the descriptor."""
    os.set_blocking(descriptor, False)
    factory = ServerFactory.forProtocol(lambda: protocol)
    reactor.adoptStreamConnection(descriptor, socket.AF_UNIX, factory)  # type: ignore[arg-type]
    os.close(descriptor)


def adopt_standard_input(reactor: Reactor, protocol: Protocol) -> None:
    """Connect a protocol to the socket that the launcher gave as standard input, so that no child inherits it."""
    adopt(reactor, os.dup(0), protocol)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def on_sighup(reactor: Reactor, reload: Callable[[], object]) -> None:
    """Call `reload` in the reactor at each SIGHUP. The launcher blocked the signal, so an earlier one arrives now."""
    signal.signal(signal.SIGHUP, lambda *_: reactor.callFromThread(reload))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


class Launcher(Interface):
    """What the server needs from the launcher. Each call raises `JobError` if it cannot be done."""

    async def listen(self, port: int, factory: Any) -> IListeningPort:
        """Listen on the port, or with 0 on any free contact port."""

    async def close(self, port: IListeningPort) -> None:
        """Close a contact port permanently."""

    async def host_credential(self) -> bytes:
        """Return the host's certificate and key, in PEM."""

    async def start_agent(self, account: str, channel: Protocol, log: Protocol) -> None:
        """Start the account's agent in place of any earlier one, and connect the two protocols to it."""

    async def end_agent(self, account: str) -> None:
        """Kill the account's agent, if it has one."""

    async def read_settings(self) -> Config:
        """Read the settings file again, and return what it says. Nothing changes until `keep_settings`."""

    async def keep_settings(self) -> None:
        """Make the launcher use the settings that it last read, also for the next server. It may refuse."""


@implementer(IFileDescriptorReceiver)
class LauncherLink(LineOnlyReceiver):
    """The real `Launcher`: it sends each call to the launcher's process. `lost` fires if the socket closes."""

    delimiter = b"\n"
    MAX_LENGTH = 1 << 24

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._lock = Lock()
        self._descriptors: list[int] = []
        self._ports: WeakSet[Any] = WeakSet()
        self._is_accepting = True
        self._line: Deferred[bytes] = Deferred()
        self.lost: Deferred[None] = Deferred()

    async def config(self) -> Config:
        """Return the settings, which the launcher sends first."""
        return decode(await self._line, Config)

    async def listen(self, port: int, factory: Any) -> IListeningPort:
        _, (descriptor,) = await self._ask(LauncherRequest("listen", port))
        with socket.socket(fileno=descriptor) as listener:
            listener.setblocking(False)
            adopted = self._reactor.adoptStreamPort(descriptor, listener.family, factory)
        self._ports.add(adopted)
        if not self._is_accepting:
            self.stop_accepting()
        return adopted

    def stop_accepting(self) -> None:
        """Accept no more connections on any port. Callers wait in the kernel's queue for the next server."""
        self._is_accepting = False
        for port in self._ports:
            if port.connected:
                port.stopReading()

    async def close(self, port: Any) -> None:
        number = port.getHost().port
        await port.stopListening()
        await self._ask(LauncherRequest("close", number))

    async def host_credential(self) -> bytes:
        _, (cert, key) = await self._ask(LauncherRequest("host_credential"))
        with open(cert, "rb") as cert_file, open(key, "rb") as key_file:
            return cert_file.read() + b"\n" + key_file.read()

    async def start_agent(self, account: str, channel: Protocol, log: Protocol) -> None:
        _, descriptors = await self._ask(LauncherRequest("agent", account=account))
        for descriptor, protocol in zip(descriptors, (channel, log), strict=True):
            adopt(self._reactor, descriptor, protocol)

    async def end_agent(self, account: str) -> None:
        await self._ask(LauncherRequest("end_agent", account=account))

    async def read_settings(self) -> Config:
        answer, _ = await self._ask(LauncherRequest("read_settings"))
        assert answer.settings
        return answer.settings

    async def keep_settings(self) -> None:
        await self._ask(LauncherRequest("keep_settings"))

    async def say_ready(self) -> None:
        await self._ask(LauncherRequest("ready"))

    async def say_alive(self) -> None:
        """Tell the launcher that the server does not hang."""
        await self._ask(LauncherRequest("alive"))

    async def _ask(self, request: LauncherRequest) -> tuple[LauncherAnswer, list[int]]:
        """Send one request, and return its answer and the file descriptors that come with it."""

        async def exchange() -> tuple[LauncherAnswer, list[int]]:
            self._line, self._descriptors = Deferred(), []
            self.sendLine(encode(request))
            answer = decode(await self._line, LauncherAnswer)
            if answer.error:
                raise JobError(Cause.UNAVAILABLE, answer.error)
            return answer, self._descriptors

        # The exchange goes on even if its caller gives up. Otherwise the next caller would get this answer.
        return await shielded(self._lock.run(exchange))

    def fileDescriptorReceived(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptors.append(descriptor)

    def lineReceived(self, line: bytes) -> None:
        self._line.callback(line)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.lost.callback(None)
