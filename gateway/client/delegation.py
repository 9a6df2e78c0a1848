"""Delegating a proxy to a gateway, for jobs that act in the user's name. This module is slow to import."""

from http.client import HTTPResponse
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.client.connection import Call, Connection
from gateway.client.credentials import Proxy
from gateway.security.proxies import Credential, Policy
from jobmanagers.faults import Cause, JobError

_DELEGATIONS = "/arex/rest/1.0/delegations"


def delegate(connection: Connection, proxy: Proxy) -> str:
    """Delegate a proxy and return the delegation's id. The new proxy is limited, so it cannot submit other jobs."""
    location, request = connection.send(
        Call("POST", f"{_DELEGATIONS}?action=new"), lambda reply: (reply.headers.get("Location", ""), reply.read())
    )
    try:
        signer = Credential.from_pem(proxy.pem())
        signed = signer.sign_proxy(x509.load_pem_x509_csr(request).public_key(), Policy.LIMITED)
    except ValueError as error:
        raise JobError(Cause.NOT_AUTHORISED, f"cannot delegate {proxy}: {error}") from None
    chain = b"".join(each.public_bytes(Encoding.PEM) for each in (signed, *signer.chain))
    delegation = location.rpartition("/")[2]
    connection.send(Call("PUT", f"{_DELEGATIONS}/{quote(delegation)}", lambda: chain), HTTPResponse.read)
    return delegation
