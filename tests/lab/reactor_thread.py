"""Twisted's reactor in a thread, so that a test can use plain blocking clients on services in its own process."""

from contextlib import contextmanager
from threading import Thread

from twisted.internet import reactor
from twisted.internet.defer import maybeDeferred
from twisted.internet.process import reapAllProcesses
from twisted.internet.task import LoopingCall
from twisted.internet.threads import blockingCallFromThread
from twisted.logger import formatEvent, globalLogPublisher

from tests.lab.waiting import wait_until


@contextmanager
def running_reactor():
    """Run the global reactor, which the source's `deferToThread` uses. A process can do this only once."""
    thread = Thread(target=reactor.run, kwargs={"installSignalHandlers": False}, daemon=True)
    thread.start()
    yield
    reactor.callFromThread(reactor.stop)
    thread.join(30)


def in_reactor(function, *arguments):
    """Call a function or a coroutine function in the reactor's thread, and return its result."""
    return blockingCallFromThread(reactor, maybeDeferred, function, *arguments)


class ReactorUse:
    """One test's use of the reactor. The test fails if it logs a failure, or leaves anything in the reactor."""

    def __enter__(self):
        self._failures = []
        globalLogPublisher.addObserver(self._note_failure)
        # Only the main thread can handle SIGCHLD.
        self._reaper = LoopingCall(reapAllProcesses)
        in_reactor(self._start_reaping)
        self._earlier = in_reactor(self._contents)
        return self

    def __exit__(self, *_):
        try:
            self.await_idle()
        finally:
            in_reactor(self._reaper.stop)
            globalLogPublisher.removeObserver(self._note_failure)
        assert not self._failures, "\n".join(self._failures)

    def leftovers(self):
        """Return the timers, ports, connections and pipes that the test has added to the reactor."""
        return in_reactor(self._contents) - self._earlier

    def await_idle(self):
        try:
            wait_until(lambda: not self.leftovers(), timeout=10)
        except TimeoutError:
            raise AssertionError(f"left in the reactor: {list(map(str, self.leftovers()))}") from None

    def _start_reaping(self):
        self._reaper.start(0.02)

    def _contents(self):
        return {*reactor.getDelayedCalls(), *reactor.getReaders(), *reactor.getWriters()} - {self._reaper.call}

    def _note_failure(self, event):
        if failure := event.get("log_failure"):
            self._failures.append(f"{formatEvent(event)}\n{failure.getTraceback()}")
