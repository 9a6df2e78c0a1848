"""The address of a gateway's HTTPS interface."""

import re
from dataclasses import dataclass
from http.client import HTTPS_PORT
from typing import Self
from urllib.parse import urlsplit

from gateway.client.named_sites import SITE_NAME, named_sites, sites_file
from jobmanagers.faults import Cause, JobError

GATEWAY_VARIABLE = "GRIDGATE_CE"
USUAL_PORT = 8443


@dataclass(frozen=True)
class Address:
    """A gateway's host and HTTPS port."""

    host: str
    port: int

    @classmethod
    def find(cls, gateway: str) -> Self:
        """Return the address of one of the user's named sites, or else do as `parse` does."""
        name = gateway.strip().lower()
        if not re.fullmatch(SITE_NAME, name) or (url := named_sites().get(name)) is None:
            return cls.parse(gateway)
        try:
            return cls.parse(url)
        except JobError as error:
            raise JobError(Cause.BAD_VALUE, f"{sites_file()}: {name}: {error}") from None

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
