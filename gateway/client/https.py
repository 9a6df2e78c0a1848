"""Reaching a gateway over HTTPS: its address, the authorities to trust, and what went wrong, in words."""

import os
import ssl
from dataclasses import dataclass
from http.client import BadStatusLine, HTTPSConnection, RemoteDisconnected
from urllib.parse import urlsplit

USUAL_PORT = 8443


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, gateway: str) -> "Address":
        """From https://HOST:PORT, or HOST[:PORT]. Raises ValueError."""
        has_scheme = "://" in gateway
        parts = urlsplit(gateway.strip() if has_scheme else f"https://{gateway.strip()}")
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme != "https" or not host.isprintable() or host.split() != [host]:
            raise ValueError("expected https://HOST:PORT")
        return cls(host, parts.port or (HTTPSConnection.default_port if has_scheme else USUAL_PORT))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self}"


def find_ca_dir() -> str:
    """Where the grid's tools look for authorities."""
    own = os.path.expanduser("~/.globus/certificates")
    return os.environ.get("X509_CERT_DIR") or (own if os.path.isdir(own) else "/etc/grid-security/certificates")


def tls_context(ca_dir: str) -> ssl.SSLContext:
    """Trusts the system's authorities beside those in `ca_dir`."""
    context = ssl.create_default_context()
    context.load_verify_locations(capath=ca_dir)
    return context


def is_not_http(error: Exception) -> bool:
    """Whether the server answered in another protocol, as it would again."""
    return isinstance(error, BadStatusLine) and not isinstance(error, RemoteDisconnected)


def explain(error: Exception, ca_dir: str) -> str:
    if is_not_http(error):
        # GSI follows its handshake with a zero byte.
        port = "this is a GRAM port, for Globus's tools" if str(error).startswith("\0") else "it does not speak HTTP"
        return f"{port}; name the gateway's HTTPS port, which is usually {USUAL_PORT}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message} (X509_CERT_DIR is {ca_dir})"
    if isinstance(error, ssl.SSLError) and error.reason:
        return f"TLS failed: {error.reason.lower().replace('_', ' ')}"
    return getattr(error, "strerror", None) or str(error)
