import signal

import pytest
from hypothesis import settings
from twisted.internet.defer import Deferred
from twisted.internet.pollreactor import PollReactor
from twisted.python.failure import Failure

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def reactor():
    return PollReactor()


@pytest.fixture
def run(reactor):
    """Runs one coroutine on the test's own reactor, and returns its result."""

    def run(coroutine):
        outcome = []

        def begin():
            work = Deferred.fromCoroutine(coroutine).addTimeout(60, reactor)
            work.addBoth(outcome.append).addBoth(lambda _: reactor.stop())

        reactor.callWhenRunning(begin)
        reactor.run()
        if isinstance(outcome[0], Failure):
            outcome[0].raiseException()
        return outcome[0]

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
