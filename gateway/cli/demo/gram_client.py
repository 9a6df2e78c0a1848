"""A small GRAM client for the demo, which must work without Globus's tools."""

from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.net.stream import Stream, connect
from gateway.net.tls import TlsContext
from gateway.security.proxies import Credential, Policy
from gateway.security.trust import Trust
from gateway.server.gram import gsi, wire
from infoprovider.support.reactor import Reactor

_SECONDS = 30


class GramClient:
    """Submits a job over GRAM and asks for its status. Its methods raise OSError or `JobError`."""

    def __init__(self, reactor: Reactor, proxy: Credential, trust: Trust) -> None:
        self._reactor = reactor
        self._proxy = proxy
        self._trust = trust
        self._tls_context = TlsContext(proxy)

    async def submit(self, host: str, port: int, service: str, rsl: str) -> str:
        """Delegate a proxy, submit the job, and return its contact."""
        stream = await connect(self._reactor, host, port, _SECONDS, self._tls_context)
        self._trust.check_server(await stream.handshake(), host)
        if gsi.ends_with_nul(stream):
            await stream.read(1)
        stream.write(gsi.DELEGATE)
        key = x509.load_der_x509_csr(await gsi.read_der(stream)).public_key()
        stream.write(self._proxy.sign_proxy(key, Policy.LIMITED).public_bytes(Encoding.DER))
        body = wire.body({"job-state-mask": 0}, {"callback-url": "", "rsl": rsl})
        answer = await _ask(stream, wire.request(host, f"/{service}", body))
        if "job-manager-url" not in answer:
            raise OSError(f"GRAM error {answer['status']}: {answer.get('gt3-failure-message')}")
        return answer["job-manager-url"]

    async def status(self, contact: str) -> dict[str, str]:
        """Return the fields of the gateway's reply to a status request."""
        url = urlsplit(contact)
        stream = await connect(self._reactor, url.hostname or "", url.port or 0, _SECONDS, self._tls_context)
        if self._trust.identify(await stream.handshake()).subject != self._trust.identify(self._proxy.chain).subject:
            raise OSError(f"{contact} does not show your own identity")
        return await _ask(stream, wire.request(url.hostname or "", url.path, wire.body({}, {"": "status"})))


async def _ask(stream: Stream, request: bytes) -> dict[str, str]:
    stream.write(request)
    start, body = await wire.read_message(stream)
    stream.close()
    if start.split()[1] != "200":
        raise OSError(f"the gateway answers {start}")
    return {name: value.decode() for name, value in wire.parse_body(body).items()}
