"""Fixtures for the test_pool_* files, which test the information provider against real daemons."""

import pytest
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThreadPool

from infoprovider.condor.source import condor_source
from infoprovider.model.site import TargetOverrides
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import SITE
from tests.infoprovider.conftest import reactor, run
from tests.peers.collectors import Collector

__all__ = ["reactor", "run"]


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
