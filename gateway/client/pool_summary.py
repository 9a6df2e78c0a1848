"""A gateway's summary of its pool, which anyone may ask for."""

from contextlib import closing

from gateway.client.address import Address
from gateway.client.connection import Call, Connection
from gateway.client.credentials import find_ca_dir
from infoprovider.formats import summary_json
from infoprovider.formats.catalog import FORMATS
from infoprovider.model.summary import PoolSummary


def fetch_summary(gateway: str) -> PoolSummary:
    """Ask a gateway for its pool's summary. This needs no credentials. Raises `JobError`."""
    with closing(Connection(Address.find(gateway), None, find_ca_dir(), patience=0)) as connection:
        return connection.send(Call("GET", FORMATS["json"].path), lambda reply: summary_json.parse(reply.read()))
