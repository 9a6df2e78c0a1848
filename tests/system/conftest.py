"""Fixtures for the tests of the user's commands."""

import pytest

from gateway.client import Client, Proxy
from tests.lab import GRIDGATE


@pytest.fixture(scope="session", autouse=True)
def receipts(tmp_path_factory):
    """Keeps the client's receipts out of the home of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def options(alice, fork_gateway, tmp_path):
    return {"env": alice.environment | {"GRIDGATE_CE": fork_gateway.url}, "cwd": tmp_path}


@pytest.fixture
def gridgate(alice, options):
    return lambda *words, **more: alice.run(GRIDGATE, *words, **options | more)


@pytest.fixture
def left(alice, fork_gateway):
    """The jobs that this test has left at the gateway."""
    with Client(fork_gateway.url, Proxy(alice.proxy), ca_dir=alice.ca_dir) as client:
        before = {job.id for job in client.jobs(limit=10_000).jobs}
        yield lambda: {job.id for job in client.jobs(limit=10_000).jobs} - before
