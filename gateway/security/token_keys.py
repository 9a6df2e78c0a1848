"""The keys that a token issuer signs with, read from a file or by OpenID discovery. They are cached, and may rotate."""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

import jwt
import msgspec
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.settings.security import IssuerSettings
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock, shielded, with_timeout
from jobmanagers.faults import Cause, JobError

Fetch = Callable[[str], Awaitable[bytes]]  # raises OSError
log = Logger()

RETRY_SECONDS = 10  # anyone can name an unknown key, so this bounds how often the issuer is asked
REFRESH_WAIT_SECONDS = 2  # how long a caller waits for a routine refresh
KEEP_SECONDS = 2 * 24 * 3600  # the WLCG profile's advice for keys that cannot be refreshed
_MAX_BYTES = 1 << 20


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class IssuerKeys:
    """The cached keys of one issuer."""

    def __init__(self, clock: Clock, issuer: IssuerSettings, refresh_seconds: float, fetch: Fetch) -> None:
        self._clock = clock
        self._issuer = issuer
        self._refresh_seconds = refresh_seconds
        self._fetch = fetch
        self._keys: list[jwt.PyJWK] = []
        self._read_at = self._tried_at = float("-inf")
        self._problem = ""
        self._reading = Lock()

    async def key(self, key_id: str | None) -> jwt.PyJWK:
        """Return the key with this id. The keys are read again if it is unknown or they are old. Raises `JobError`."""
        is_due = self._clock.seconds() - self._read_at >= self._refresh_seconds
        if not self._find(key_id):
            await self._refresh()
        elif is_due and not self._reading.is_taken:
            # A slow issuer keeps one caller waiting briefly. After that, all callers use the cached keys.
            await with_timeout(self._clock, REFRESH_WAIT_SECONDS, shielded(in_background(self._refresh())))
        if key := self._find(key_id):
            return key
        if self._problem:
            raise JobError(Cause.UNAVAILABLE, f"the keys of {self._issuer.url} cannot be read: {self._problem}")
        raise JobError(Cause.NOT_AUTHORISED, f"the token is signed with a key that {self._issuer.url} does not publish")

    def _find(self, key_id: str | None) -> jwt.PyJWK | None:
        """Return the cached key with this id, unless the cache is too old. An issuer's only key needs no id."""
        if self._clock.seconds() - self._read_at > max(KEEP_SECONDS, self._refresh_seconds):
            return None
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _refresh(self) -> None:
        """Read the keys again, unless that was tried recently. After a failure the old keys are kept."""
        async with self._reading:
            if self._clock.seconds() - self._tried_at < min(RETRY_SECONDS, self._refresh_seconds):
                return
            try:
                self._keys = signing_keys(await self._read_key_set())
                self._read_at, self._problem = self._clock.seconds(), ""
            except (OSError, ValueError, JobError) as error:
                self._problem = str(error)
                log.warn("The keys of {url} cannot be read: {error}", url=self._issuer.url, error=error)
            self._tried_at = self._clock.seconds()

    async def _read_key_set(self) -> bytes:
        if self._issuer.keys_file:
            return await deferToThread(self._issuer.keys_file.read_bytes)
        url = self._issuer.url.rstrip("/")
        found = msgspec.json.decode(await self._fetch(f"{url}/.well-known/openid-configuration"), type=_Discovery)
        if found.issuer.rstrip("/") != url or not found.jwks_uri.startswith("https://"):
            raise ValueError("its openid-configuration is another issuer's, or names keys that are not on https")
        return await self._fetch(found.jwks_uri)


def signing_keys(document: bytes) -> list[jwt.PyJWK]:
    """Return the public signing keys in a JWK set. Raises ValueError if the document is not a JWK set.

    A faulty key is skipped, and so is a key whose secret part has been published.
    """
    keys = []
    for key in msgspec.json.decode(document.removeprefix(BOM_UTF8), type=_KeySet).keys:
        if key.get("kty") in ("RSA", "EC") and key.get("use", "sig") == "sig" and "d" not in key:
            with suppress(jwt.PyJWTError, ValueError, TypeError):
                keys.append(jwt.PyJWK(key | {"alg": None}))  # The key's type decides which algorithms it may use.
    return keys


class DownloadBuffer(BytesIO):
    """A destination for a small download. `content` can still be read after it is closed."""

    content = b""

    def write(self, piece: Any) -> int:
        self.content += piece
        if len(self.content) > _MAX_BYTES:
            raise ValueError(f"the document is longer than {_MAX_BYTES} bytes")
        return len(piece)
