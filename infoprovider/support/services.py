"""Twisted services that can wait for something while they start or stop."""

from collections.abc import Callable

from twisted.application.service import MultiService, Service
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from infoprovider.support.background import Work, every
from infoprovider.support.reactor import Clock


class AsyncService(Service):
    """A service whose start and stop are coroutines. Override `start`, `stop` or both."""

    def startService(self) -> Deferred[None]:
        def not_started(failure: Failure) -> Failure:
            self.running = 0  # So `stop` is called only after a `start` that has finished.
            return failure

        super().startService()
        return Deferred.fromCoroutine(self.start()).addErrback(not_started)

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self.stop())

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass


class ServiceTree(MultiService):
    """Starts its children in order, each when the one before has started. Stops them in the reverse order."""

    def __init__(self, *children: Service) -> None:
        super().__init__()
        self._startup: Deferred[None] | None = None
        for child in children:
            child.setServiceParent(self)

    def startService(self) -> Deferred[None]:
        self.running = 1
        self._startup = Deferred.fromCoroutine(self.start())
        return self._startup

    def stopService(self) -> Deferred[None]:
        """Stop the children that have started. A start that has not finished is cancelled."""
        self.running = 0
        if self._startup and not self._startup.called:
            self._startup.cancel()
        return Deferred.fromCoroutine(self.stop())

    async def start(self) -> None:
        for child in list(self):
            await maybeDeferred(child.startService)

    async def stop(self) -> None:
        for child in reversed(list(self)):
            if child.running:
                await maybeDeferred(child.stopService)


class Periodic(Service):
    """Repeats a step while the service runs, with a pause of `seconds` before each. `now` skips the first."""

    def __init__(self, clock: Clock, seconds: float, step: Callable[[], Work], *, now: bool = False) -> None:
        self._clock = clock
        self._seconds = seconds
        self._step = step
        self._now = now

    def startService(self) -> None:
        super().startService()
        self._loop = every(self._clock, self._seconds, self._step, now=self._now)

    def stopService(self) -> None:
        super().stopService()
        self._loop.cancel()
