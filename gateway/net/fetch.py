"""Downloads a small document, such as a token issuer's keys, into memory."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

from gateway.net.http_client import HttpClient
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain
from gateway.security.token_keys import Fetch
from infoprovider.support.reactor import Reactor

_MAX_BYTES = 1 << 20


def https_fetch(reactor: Reactor, check_server: Callable[[Chain, str], None]) -> Fetch:
    """Return a function that downloads a small document. `check_server` raises `JobError` for an untrusted server."""

    def is_gass_server(chain: Chain, host: str) -> bool:
        check_server(chain, host)
        return False

    client = HttpClient(reactor, TlsContext(None), is_gass_server)

    async def fetch(url: str) -> bytes:
        document = _DownloadBuffer()
        await client.get(url, lambda: document)
        return document.content

    return fetch


class _DownloadBuffer(BytesIO):
    """A destination for a small download. `content` can still be read after it is closed."""

    content = b""

    def write(self, piece: Any) -> int:
        self.content += piece
        if len(self.content) > _MAX_BYTES:
            raise ValueError(f"the document is longer than {_MAX_BYTES} bytes")
        return len(piece)
