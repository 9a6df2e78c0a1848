"""A listening port as a service."""

from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IProtocolFactory

from gateway.launcher.link import Launcher
from infoprovider.support.services import AsyncService


class Listener(AsyncService):
    """The launcher keeps the socket open after this stops, so that clients only wait during a restart."""

    def __init__(self, launcher: Launcher, number: int, factory: IProtocolFactory) -> None:
        self._launcher = launcher
        self._number = number
        self._factory = factory

    async def start(self) -> None:
        self._port = await self._launcher.listen(self._number, self._factory)

    async def stop(self) -> None:
        await maybeDeferred(self._port.stopListening)
