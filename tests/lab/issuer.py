"""A token issuer with OpenID discovery. It signs with cryptography alone, not with the gateway's JWT library."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from gateway.security.proxies import key_pem

ALL_SCOPES = "compute.read compute.create compute.modify compute.cancel"
AUDIENCE = "https://ce.lab.example"


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class SigningKey:
    def __init__(self, algorithm="ES256"):
        self.id, self.algorithm = uuid4().hex[:8], algorithm
        is_ec = algorithm == "ES256"
        self._key = ec.generate_private_key(ec.SECP256R1()) if is_ec else rsa.generate_private_key(65537, 2048)

    @classmethod
    def with_leading_zero(cls):
        """An EC key whose x coordinate starts with a zero byte, as 1 in 256 does."""
        return next(key for key in iter(cls, None) if key.x[0] == 0)

    @property
    def x(self):
        return self._key.public_key().public_numbers().x.to_bytes(32)

    @property
    def pem(self):
        return key_pem(self._key)

    @property
    def jwk(self):
        numbers = self._key.public_key().public_numbers()
        if self.algorithm == "ES256":
            x, y = (base64url(each.to_bytes(32)) for each in (numbers.x, numbers.y))
            return {"kid": self.id, "kty": "EC", "crv": "P-256", "x": x, "y": y}
        return {"kid": self.id, "kty": "RSA", "n": base64url(numbers.n.to_bytes(256)), "e": "AQAB"}

    def token(self, issuer, header=None, **claims):
        """A good WLCG token, but for the claims and header fields that are given. One set to None is left out."""
        now = int(time.time())
        usual = {"iss": issuer, "sub": "pilot", "aud": AUDIENCE, "iat": now, "exp": now + 3600, "scope": ALL_SCOPES}
        parts = {"alg": self.algorithm, "kid": self.id} | (header or {}), usual | {"wlcg.ver": "1.0"} | claims
        present = ({name: value for name, value in part.items() if value is not None} for part in parts)
        signed = ".".join(base64url(json.dumps(part).encode()) for part in present)
        return f"{signed}.{base64url(self._signature(signed.encode()))}"

    def _signature(self, data):
        if self.algorithm == "RS256":
            return self._key.sign(data, padding.PKCS1v15(), hashes.SHA256())
        halves = utils.decode_dss_signature(self._key.sign(data, ec.ECDSA(hashes.SHA256())))
        return b"".join(half.to_bytes(32) for half in halves)


class Issuer(ThreadingHTTPServer):
    """Serves while it is entered. It signs with the last of `keys`, and publishes them all.

    Its URL ends in `path`, and its metadata is only at `metadata`. `user_agents` has that header of each request.
    """

    def __init__(self, credentials, path="", metadata="{path}/.well-known/openid-configuration"):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(credentials.host_cert, credentials.host_key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://localhost:{self.server_port}{path}"
        self.path, self.metadata = path, metadata.format(path=path)
        self.user_agents = []
        self.keys = [SigningKey()]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def token(self, **claims):
        return self.keys[-1].token(self.url, **claims)

    def settings(self, **mapping):
        """The `[tokens]` table of a gateway that trusts this issuer."""
        return {"audiences": [AUDIENCE], "issuers": [{"url": self.url, **mapping}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        documents = {
            issuer.metadata: {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"},
            f"{issuer.path}/keys": {"keys": [key.jwk for key in issuer.keys]},
        }
        issuer.user_agents.append(self.headers["User-Agent"])
        path = urlsplit(self.path).path  # ARC-CE sends the whole URL
        if path not in documents:
            self.send_error(404)
            return
        body = json.dumps(documents[path]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
