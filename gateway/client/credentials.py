"""Who is calling, and whom they trust. Files are read at each use, so a long wait outlives a renewal."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from jobmanagers.faults import Cause, JobError, using_file

_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750


@dataclass(frozen=True)
class Proxy:
    """A file with a certificate, its key and its chain."""

    path: Path

    def __str__(self) -> str:
        return f"the proxy {self.path}"

    def present(self, context: ssl.SSLContext) -> None:
        with using_file("the proxy", self.path):
            try:
                context.load_cert_chain(self.path, password="")
            except ssl.SSLError:
                message = f"{self} is not a certificate with its key; make one with `gridgate proxy`"
                raise JobError(Cause.NOT_AUTHORISED, message) from None


@dataclass(frozen=True)
class Token:
    text: str = field(repr=False)

    def __str__(self) -> str:
        return "the bearer token"

    def read(self) -> str:
        return _checked(self.text, self)


@dataclass(frozen=True)
class TokenFile:
    path: Path

    def __str__(self) -> str:
        return f"the token in {self.path}"

    def read(self) -> str:
        with using_file("the token file", self.path):
            return _checked(self.path.read_text("utf-8-sig", "replace"), self)


Identity = Proxy | Token | TokenFile


def find_identity() -> Identity:
    """Tokens by WLCG's discovery. One that the environment names comes before one that lies in its usual place."""
    if token := os.environ.get("BEARER_TOKEN", "").strip():
        return Token(token)
    if named := os.environ.get("BEARER_TOKEN_FILE"):
        return TokenFile(Path(named))
    if not os.environ.get("X509_USER_PROXY"):
        for folder in filter(None, [os.environ.get("XDG_RUNTIME_DIR"), "/tmp"]):
            if _is_own(path := Path(folder, f"bt_u{os.getuid()}")):
                return TokenFile(path)
    if proxy := find_proxy():
        return proxy
    message = "there is no proxy or token: make a proxy with `gridgate proxy`, or set BEARER_TOKEN_FILE"
    raise JobError(Cause.NOT_AUTHORISED, message)


def find_proxy() -> Proxy | None:
    return Proxy(proxy_path()) if os.environ.get("X509_USER_PROXY") or _is_own(proxy_path()) else None


def proxy_path() -> Path:
    return Path(os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}")


def find_ca_dir() -> str:
    """Where the grid's tools look for authorities."""
    own = os.path.expanduser("~/.globus/certificates")
    return os.environ.get("X509_CERT_DIR") or (own if os.path.isdir(own) else "/etc/grid-security/certificates")


def _is_own(path: Path) -> bool:
    """Anyone can put a file in /tmp, and would then own the jobs that were sent with it."""
    return os.path.isfile(path) and path.lstat().st_uid == os.getuid() and path.stat().st_size > 0


def _checked(text: str, source: Identity) -> str:
    if not _TOKEN.fullmatch(token := text.strip()):
        raise JobError(Cause.NOT_AUTHORISED, f"{source} is empty, or has characters that no token has")
    return token
