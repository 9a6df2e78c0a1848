import signal

import pytest
from hypothesis import settings
from twisted.internet.defer import Deferred
from twisted.internet.pollreactor import PollReactor
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThreadPool
from twisted.python.failure import Failure

from infoprovider.condor.source import condor_source
from infoprovider.model.site import TargetOverrides
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import SITE
from tests.infoprovider.collectors import Collector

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


@pytest.fixture
def collector(start):
    return start(Collector())


@pytest.fixture
def monitored(reactor, run):
    """Runs `test(monitor, until)`, where `await until(probe)` waits for the probe to give something true."""

    async def until(probe):
        while not (result := await deferToThreadPool(reactor, reactor.getThreadPool(), probe)):
            await deferLater(reactor, 0.05)
        return result

    def monitored(config, test, **settings):
        monitor = PoolMonitor(
            reactor,
            InfoSettings(refresh_seconds=0.1, **settings),
            config and condor_source(config, TargetOverrides()),
            SITE,
        )

        async def session():
            monitor.startService()
            try:
                return await test(monitor, until)
            finally:
                await monitor.stopService()

        return run(session())

    return monitored
