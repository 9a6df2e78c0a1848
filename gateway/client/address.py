"""The address of a gateway's HTTPS interface."""

from dataclasses import dataclass
from http.client import HTTPS_PORT
from typing import Self
from urllib.parse import urlsplit

from jobmanagers.faults import Cause, JobError

GATEWAY_VARIABLE = "GRIDGATE_CE"
USUAL_PORT = 8443


@dataclass(frozen=True)
class Address:
    """A gateway's host and HTTPS port."""

    host: str
    port: int

    @classmethod
    def parse(cls, gateway: str) -> Self:
        """Read https://HOST[:PORT], whose default port is 443, or HOST[:PORT], whose default port is 8443."""
        has_scheme = "://" in gateway
        try:
            parts = urlsplit(gateway.strip() if has_scheme else f"https://{gateway.strip()}")
            host = (parts.hostname or "").encode("idna").decode()
            if parts.scheme != "https" or not host.isprintable() or host.split() != [host]:
                raise ValueError("expected https://HOST:PORT")
            return cls(host, parts.port or (HTTPS_PORT if has_scheme else USUAL_PORT))
        except ValueError as error:
            raise JobError(Cause.BAD_VALUE, f"{gateway!r} is not a gateway's address: {error}") from None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self}"
