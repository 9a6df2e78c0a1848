"""Clients of the gateway that runs in the test's own process. Ada and Ben share an account."""

import pytest

from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, Listener
from tests.lab.rest import Rest


@pytest.fixture
def wire(local_gateway, quick_credentials):
    """Ada's GRAM client."""
    return GramWire(quick_credentials.ada, local_gateway)


@pytest.fixture
def listener(quick_credentials):
    """Takes Ada's GRAM callbacks."""
    with Listener(quick_credentials.ada) as listener:
        yield listener


@pytest.fixture
def rest(local_gateway, quick_credentials):
    """Ada's HTTPS client."""
    with Rest(local_gateway, quick_credentials.ada) as rest:
        yield rest


@pytest.fixture
def gass(quick_credentials):
    """Ada's file server."""
    with FileServer.of_user(quick_credentials.ada) as server:
        yield server
