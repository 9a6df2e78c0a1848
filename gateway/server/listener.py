"""A listening port as a service."""

from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IProtocolFactory

from gateway.launcher.link import Launcher
from infoprovider.support.services import AsyncService


class Listener(AsyncService):
    """Serves one port. The launcher keeps the socket open after a stop, so during a restart clients only wait."""

    def __init__(self, launcher: Launcher, number: int, factory: IProtocolFactory) -> None:
        self._launcher = launcher
        self._number = number
        self._factory = factory

    async def start(self) -> None:
        self._port = await self._launcher.listen(self._number, self._factory)

    async def stop(self) -> None:
        await maybeDeferred(self._port.stopListening)
