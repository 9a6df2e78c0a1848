"""The types of Twisted's reactor, as this project uses it."""

from twisted.internet import interfaces

Clock = interfaces.IReactorTime
"""For code that only sets timers. A test can pass `twisted.internet.task.Clock`."""


class Reactor(
    interfaces.IReactorTime,
    interfaces.IReactorCore,
    interfaces.IReactorTCP,
    interfaces.IReactorUNIX,
    interfaces.IReactorSocket,
    interfaces.IReactorFDSet,
    interfaces.IReactorProcess,
    interfaces.IReactorThreads,
):
    """All that the reactor offers on Linux. Twisted has no one interface for it."""
