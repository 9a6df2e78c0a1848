"""Fixtures for the test_pool_* files, and for the tests that compare gridgate with ARC-CE."""

import pytest
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThreadPool

from infoprovider.condor.source import condor_source
from infoprovider.model.site import TargetOverrides
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import SITE
from tests.infoprovider.conftest import reactor, run
from tests.lab import Gateway, shared_folder
from tests.lab.arc_ce import VO, ArcCe
from tests.lab.arc_client import ArcClient
from tests.lab.issuer import Issuer, SigningKey
from tests.peers.collectors import Collector

__all__ = ["reactor", "run"]

QUEUES = ["main", "long.q"]
LABELS = ["ENV/GLITE", "APPS/HEP/ATLAS-SITE"]
SCRIPTS = {
    "APPS/TOOL-1.2": 'export LOADED="$LOADED tool-1.2"',
    "APPS/TOOL-1.10": 'export LOADED="$LOADED tool-1.10"',
    "APPS/BASE": 'export LOADED="$LOADED base"',
    "APPS/BROKEN": "false",
}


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
            [condor_source(config, TargetOverrides(), {"default": ""})] if config else [],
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


@pytest.fixture(scope="module")
def pilot_issuer(credentials):
    with Issuer(credentials) as issuer:
        issuer.keys = [SigningKey("RS256")]  # ARC-CE 6.17 cannot read the lab's EC keys.
        yield issuer


@pytest.fixture(scope="module", params=["gridgate", "arc"])
def arc_server(request, credentials, pilot_issuer):
    """Each of the two servers in turn, set up alike: the same queues, runtime environments, VO and token issuer."""
    if request.param == "arc":
        runtimes = dict.fromkeys(LABELS, "") | {name: f'[ "$1" != 1 ] || {text}\n' for name, text in SCRIPTS.items()}
        with ArcCe(credentials, issuer=pilot_issuer, queues=QUEUES, runtimes=runtimes, quick=True) as server:
            yield server
        return
    with shared_folder("runtimes") as folder:
        runtimes = {name: {} for name in LABELS}
        for number, (name, text) in enumerate(SCRIPTS.items()):
            (folder / str(number)).write_text(text)
            runtimes[name] = {"script": folder / str(number)}
        settings = {
            "security": {"local_addresses": ["127.0.0.1"]},
            "queues": {name: {} for name in QUEUES},
            "runtimes": runtimes,
            "info": {"vos": [VO]},
            "tokens": pilot_issuer.settings(account=credentials.alice.account, vo=VO),
        }
        with Gateway(credentials, request.getfixturevalue("pool"), settings) as server:
            yield server


@pytest.fixture(scope="module")
def arc(arc_server, credentials):
    """Alice's client of the ARC interface. A test that uses it runs against gridgate, and against ARC-CE."""
    with ArcClient(arc_server, credentials.alice) as client:
        yield client
