"""The keys that a token issuer signs with, read from a file or by discovery. They are cached, and may rotate."""

import time
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt
import msgspec
from jwt.utils import base64url_decode, base64url_encode
from twisted.internet.threads import deferToThread
from twisted.logger import Logger
from twisted.python.filepath import FilePath

from gateway.settings.security import IssuerSettings
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock, shielded, with_timeout
from jobmanagers.faults import Cause, JobError

Fetch = Callable[[str], Awaitable[bytes]]  # raises OSError, or `JobError` for an untrusted server
log = Logger()

RETRY_SECONDS = 10  # anyone can name an unknown key, so this bounds how often the issuer is asked
REFRESH_WAIT_SECONDS = 2  # how long a caller waits for a routine refresh
KEEP_SECONDS = 2 * 24 * 3600  # the WLCG profile's advice for keys that cannot be refreshed
_COORDINATE_BYTES = {"P-256": 32, "P-384": 48, "P-521": 66}


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class IssuerKeys:
    """The cached keys of one issuer. Those that come by discovery are also saved in `folder`, to outlast a restart."""

    def __init__(
        self, clock: Clock, issuer: IssuerSettings, refresh_seconds: float, fetch: Fetch, folder: Path | None
    ) -> None:
        self._clock = clock
        self._issuer = issuer
        self._refresh_seconds = min(refresh_seconds, RETRY_SECONDS) if issuer.keys_file else refresh_seconds
        self._fetch = fetch
        self._keys: list[jwt.PyJWK] = []
        self._read_at = self._tried_at = self._due_at = float("-inf")
        self._problem = ""
        self._reading = Lock()
        self._saved: Path | None = None
        if folder and not issuer.keys_file:
            self._saved = folder / f"{sha256(issuer.url.encode()).hexdigest()[:32]}.json"

    async def keys(self, key_id: str | None) -> list[jwt.PyJWK]:
        """Return the keys with this id. They are read again if it is unknown or they are old. Raises `JobError`."""
        if self._saved and not self._keys and not self._problem:
            await self._restore(self._saved)
        if not self._find(key_id):
            await self._refresh()
        elif self._clock.seconds() >= self._due_at and not self._reading.is_taken:
            # A slow issuer keeps one caller waiting briefly. After that, all callers use the cached keys.
            await with_timeout(self._clock, REFRESH_WAIT_SECONDS, shielded(in_background(self._refresh())))
        if keys := self._find(key_id):
            return keys
        if self._problem:
            raise JobError(Cause.UNAVAILABLE, f"the keys of {self._issuer.url} cannot be read: {self._problem}")
        raise JobError(Cause.NOT_AUTHORISED, f"the token is signed with a key that {self._issuer.url} does not publish")

    def _find(self, key_id: str | None) -> list[jwt.PyJWK]:
        """Return the cached keys with this id, unless the cache is too old. A token with no id may use any key."""
        if self._clock.seconds() - self._read_at > max(KEEP_SECONDS, self._refresh_seconds):
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _refresh(self) -> None:
        """Read the keys again, unless that was tried recently. After a failure the old keys are kept."""
        retry_seconds = min(RETRY_SECONDS, self._refresh_seconds)
        async with self._reading:
            if self._clock.seconds() - self._tried_at < retry_seconds:
                return
            try:
                document = await read_key_set(self._issuer, self._fetch)
                self._keys = signing_keys(document)
            except (OSError, ValueError, JobError) as error:
                self._problem, self._due_at = str(error), self._clock.seconds() + retry_seconds
                log.warn("The keys of {url} cannot be read: {error}", url=self._issuer.url, error=error)
            else:
                self._read_at, self._problem = self._clock.seconds(), ""
                self._due_at = self._read_at + self._refresh_seconds
                if self._saved:
                    await deferToThread(_save, self._saved, document)
            self._tried_at = self._clock.seconds()

    async def _restore(self, path: Path) -> None:
        """Take the keys that an earlier run saved. They are due for a refresh, because one may have been withdrawn."""
        with suppress(OSError, ValueError):
            document, saved_at = await deferToThread(lambda: (path.read_bytes(), path.stat().st_mtime))
            if self._read_at == float("-inf"):
                self._keys = signing_keys(document)
                self._read_at = self._clock.seconds() - max(0, time.time() - saved_at)


def _save(path: Path, document: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        FilePath(str(path)).setContent(document)
    except OSError as error:
        log.warn("An issuer's keys cannot be saved for the next start: {error}", error=error)


async def read_key_set(issuer: IssuerSettings, fetch: Fetch) -> bytes:
    """Return the issuer's JWK set, from its `keys_file` or by discovery. Raises OSError, ValueError or `JobError`."""
    if issuer.keys_file:
        return await deferToThread(issuer.keys_file.read_bytes)
    return await fetch(await _discover(issuer.url.rstrip("/"), fetch))


async def _discover(issuer: str, fetch: Fetch) -> str:
    """Return the URL of the issuer's keys, from the first of the usual places that has its metadata."""
    parts = urlsplit(issuer)
    places = [
        f"{issuer}/.well-known/openid-configuration",  # OpenID Connect
        f"https://{parts.netloc}/.well-known/openid-configuration{parts.path}",  # the WLCG profile
        f"https://{parts.netloc}/.well-known/oauth-authorization-server{parts.path}",  # RFC 8414
    ]
    problems = []
    for url in dict.fromkeys(places):
        try:
            found = msgspec.json.decode((await fetch(url)).removeprefix(BOM_UTF8), type=_Discovery)
            if found.issuer.rstrip("/") != issuer or not found.jwks_uri.startswith("https://"):
                raise ValueError("it is another issuer's, or names keys that are not on https")
            return found.jwks_uri
        except ConnectionError:
            raise  # The other places are on the same host.
        except (OSError, ValueError) as error:
            problems.append(f"{url}: {error}")
    raise ValueError("; ".join(problems))


def signing_keys(document: bytes) -> list[jwt.PyJWK]:
    """Return the public signing keys in a JWK set. Raises ValueError if the document is not a JWK set.

    A faulty key is skipped, and so is a key whose secret part has been published.
    """
    keys = []
    for key in msgspec.json.decode(document.removeprefix(BOM_UTF8), type=_KeySet).keys:
        if key.get("kty") not in ("RSA", "EC") or key.get("use", "sig") != "sig":
            continue
        try:
            if "d" in key:
                raise ValueError("its secret part is published")
            # The key's type decides which algorithms it may use.
            keys.append(jwt.PyJWK(key | _full_coordinates(key) | {"alg": None}))
        except (jwt.PyJWTError, ValueError, TypeError, KeyError, OverflowError) as error:
            log.warn("The token key {id!r} cannot be used: {error!r}", id=key.get("kid"), error=error)
    return keys


def _full_coordinates(key: dict[str, Any]) -> dict[str, str]:
    """Return an EC key's coordinates at the length of its curve. scitokens drops leading zeros, and Java adds one."""
    if key["kty"] != "EC":
        return {}
    size = _COORDINATE_BYTES[key["crv"]]
    numbers = {name: int.from_bytes(base64url_decode(key[name])) for name in "xy"}
    return {name: base64url_encode(number.to_bytes(size)).decode() for name, number in numbers.items()}
