import pytest

from tests.lab.rest import Rest


@pytest.fixture
def rest(fork_gateway, alice):
    with Rest(fork_gateway, alice) as rest:
        yield rest
