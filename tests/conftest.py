"""The lab as fixtures. Session fixtures are shared, so a test that stops, hangs or reconfigures one starts its own."""

import signal
from contextlib import ExitStack

import pytest

from tests.lab import Credentials, Gate, Gateway, Gram5, GramClient, Pool, shared_folder
from tests.lab.daemon import Daemon
from tests.lab.gram5 import pool_for_gram5
from tests.lab.local_gateway import LocalGateway
from tests.lab.needs import IN_CI, NOT_OURS
from tests.lab.pki import QuickCredentials
from tests.lab.reactor_thread import ReactorUse, running_reactor
from tests.lab.slurm import Slurm

pytest.register_assert_rewrite("tests.jobmanagers.contract")

LOG_LINES_SHOWN = 60


def pytest_configure():
    """Keep the programs that tests start from inheriting ignored or blocked signals.

    A shell's `&` ignores SIGINT and SIGQUIT, and nohup ignores SIGHUP. A handler, unlike that, is not inherited.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """Run the slow folders first, so that the workers end together."""
    items.sort(key=lambda item: {"soak", "peers", "system"}.isdisjoint(item.nodeid.split("/")))


@pytest.fixture(scope="session")
def quick_credentials(tmp_path_factory):
    return QuickCredentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture(scope="session")
def reactor_thread():
    with running_reactor():
        yield


@pytest.fixture
def reactor_use(reactor_thread):
    with ReactorUse() as use:
        yield use


@pytest.fixture
def local_gateway(reactor_use, quick_credentials, monkeypatch):
    """A whole gateway in this process, for this test alone."""
    monkeypatch.setattr("gateway.security.delegation.STOCK", 1)  # A full stock of keys takes longer than most tests.
    with LocalGateway(quick_credentials) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def credentials():
    with shared_folder("credentials") as folder:
        yield Credentials(folder)


@pytest.fixture
def alice(credentials):
    return credentials.alice


@pytest.fixture
def bob(credentials):
    return credentials.bob


@pytest.fixture
def workdir():
    """Like `tmp_path`, but jobs of any account can read and write it."""
    with shared_folder("work", mode=0o777) as folder:
        yield folder


@pytest.fixture(scope="session")
def pool():
    with Pool() as pool:
        yield pool


@pytest.fixture(scope="session")
def gateway(credentials, pool):
    with Gateway(credentials, pool) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def fork_gateway(credentials):
    with Gateway(credentials) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def slurm():
    with Slurm() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def slurm_gateway(credentials, slurm):
    """A site whose only setting for its batch system is slurm.config."""
    with Gateway(credentials, settings=slurm.gateway_settings()) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def gram5(credentials):
    with pool_for_gram5() as pool, Gram5(credentials, pool) as gram5:
        yield gram5


@pytest.fixture(params=["gridgate", "gram5"])
def gram(request, alice):
    """Alice's Globus tools, pointed at each of the two servers in turn."""
    fixture = {"gridgate": "gateway", "gram5": "gram5", "slurm": "slurm_gateway"}[request.param]
    return GramClient(alice, request.getfixturevalue(fixture))


@pytest.fixture
def gate(workdir):
    """Keeps a job running until the test opens it, or ends."""
    return Gate(workdir)


@pytest.fixture
def start():
    """Start a server for this test alone: `start(Gateway(credentials))`, `start(Pool([MACHINES["mac"]]))`."""
    with ExitStack() as servers:
        yield servers.enter_context


def _fail_a_skip_in_ci(report):
    """CI has every peer, so a skip there would only hide a broken lab."""
    if IN_CI and report.skipped and not report.longrepr[-1].endswith(NOT_OURS):
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed and call.when == "call":
        for server in Daemon.running:
            report.sections.append((f"{server.name} log", "\n".join(server.log().splitlines()[-LOG_LINES_SHOWN:])))
    return _fail_a_skip_in_ci(report)
