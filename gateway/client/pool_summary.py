"""Fetching a summary from a running gateway."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection

import msgspec

from gateway.client.https import Address, explain, find_ca_dir, tls_context
from infoprovider.errors import PoolError
from infoprovider.formats import summary_json
from infoprovider.formats.catalog import FORMATS
from infoprovider.quoting import printable
from infoprovider.summary import PoolSummary

_TIMEOUT_SECONDS = 20


def fetch_summary(gateway: str) -> PoolSummary:
    """`gateway` is https://HOST:PORT, or HOST[:PORT]."""
    ca_dir = find_ca_dir()
    try:
        address = Address.parse(gateway)
        link = HTTPSConnection(address.host, address.port, timeout=_TIMEOUT_SECONDS, context=tls_context(ca_dir))
        with closing(link):
            link.request("GET", FORMATS["json"].path)
            reply = link.getresponse()
            if reply.status == HTTPStatus.OK:
                return summary_json.parse(reply.read())
            explained = reply.headers.get_content_type() == "text/plain"
            cause = reply.read(500).decode(errors="replace").strip() if explained else f"{reply.status} {reply.reason}"
    except msgspec.DecodeError as error:
        cause = f"its answer is not a pool summary: {error}"
    except (OSError, HTTPException, ValueError) as error:
        cause = explain(error, ca_dir)
    raise PoolError(printable(f"{gateway}: {cause}"))
