"""The user's credentials and trusted authorities. Files are read at each use, so a renewed one is picked up."""

import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jobmanagers.faults import Cause, JobError, using_file

_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750


@dataclass(frozen=True)
class Proxy:
    """An X.509 proxy. `path` is a PEM file with a certificate, its key and its chain."""

    path: Path

    def __str__(self) -> str:
        return f"the proxy {self.path}"

    def present(self, context: ssl.SSLContext) -> None:
        """Make a TLS context authenticate with this proxy. Raises `JobError` if the file cannot be used."""
        with using_file("the proxy", self.path):
            try:
                context.load_cert_chain(self.path, password="")
            except ssl.SSLError:
                raise self.unusable() from None

    def pem(self) -> bytes:
        """Return the file's content. Raises `JobError`."""
        with using_file("the proxy", self.path):
            return self.path.read_bytes()

    def unusable(self) -> JobError:
        """Return the error for a file that is not a proxy."""
        message = f"{self} is not a certificate with its key; make one with `gridgate proxy`"
        return JobError(Cause.NOT_AUTHORISED, message)


@dataclass(frozen=True)
class Token:
    """A bearer token. `text` is the token itself, and is never shown in a message."""

    text: str = field(repr=False)

    def __str__(self) -> str:
        return "the bearer token"

    def read(self) -> str:
        """Return the token. Raises `JobError` if it is empty or malformed."""
        return _checked_token(self.text, self)


@dataclass(frozen=True)
class TokenFile:
    """A bearer token in the file at `path`, which is read again for each call."""

    path: Path

    def __str__(self) -> str:
        return f"the token in {self.path}"

    def read(self) -> str:
        """Return the token. Raises `JobError` if the file cannot be read, or the token is empty or malformed."""
        with using_file("the token file", self.path):
            return _checked_token(self.path.read_text("utf-8-sig", "replace"), self)


Identity = Proxy | Token | TokenFile


def find_identity() -> Identity:
    """Return the user's token, found by WLCG's rules, or else their proxy. Raises `JobError` if there is neither.

    A credential that the environment names wins over one that is only in its default place.
    """
    if token := os.environ.get("BEARER_TOKEN", "").strip():
        return Token(token)
    named = os.environ.get("BEARER_TOKEN_FILE")
    if named and not _is_blank(Path(named)):
        return TokenFile(Path(named))
    if not os.environ.get("X509_USER_PROXY"):
        for folder in filter(None, [os.environ.get("XDG_RUNTIME_DIR"), "/tmp"]):
            if _is_own(path := Path(folder, f"bt_u{os.getuid()}")) and not _is_blank(path):
                return TokenFile(path)
    if proxy := find_proxy():
        return proxy
    message = "there is no proxy or token: make a proxy with `gridgate proxy`, or set BEARER_TOKEN_FILE"
    if named:
        message = f"BEARER_TOKEN_FILE names {named}, which is empty, and there is no other token or proxy"
    raise JobError(Cause.NOT_AUTHORISED, message)


def find_proxy() -> Proxy | None:
    """Return the proxy that X509_USER_PROXY names, or else the user's own in /tmp, if there is one."""
    return Proxy(proxy_path()) if os.environ.get("X509_USER_PROXY") or _is_own(proxy_path()) else None


def proxy_path() -> Path:
    return Path(os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}")


def find_ca_dir() -> str:
    """Return the folder of trusted certificate authorities, found as other grid tools find it."""
    own = os.path.expanduser("~/.globus/certificates")
    default = own if os.path.isdir(own) else "/etc/grid-security/certificates"
    return os.environ.get("X509_CERT_DIR") or default


def _is_own(path: Path) -> bool:
    """Return whether this is a file of the user's that is not empty.

    Anyone can put a credential in /tmp, and would then own the jobs that were submitted with it.
    """
    return os.path.isfile(path) and path.lstat().st_uid == os.getuid() and path.stat().st_size > 0


def _is_blank(path: Path) -> bool:
    """Return whether this is a file with nothing but white space. One that cannot be read is reported when used."""
    with suppress(OSError):
        return path.is_file() and not path.read_text("utf-8-sig", "replace").strip()
    return False


def _checked_token(text: str, source: Identity) -> str:
    if not _TOKEN.fullmatch(token := text.strip()):
        raise JobError(Cause.NOT_AUTHORISED, f"{source} is empty, or has characters that no token has")
    return token
