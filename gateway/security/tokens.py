"""Verifies bearer tokens: WLCG's, SciTokens and EGI Check-in's. No refusal quotes the token."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import jwt
import msgspec

from gateway.security.principal import TokenClaims, format_time
from gateway.security.token_keys import Fetch, IssuerKeys
from gateway.settings.security import TokenSettings
from infoprovider.support.reactor import Clock
from jobmanagers.faults import Cause, JobError

LEEWAY_SECONDS = 60
MAX_CACHED = 4096
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")
_ANY_AUDIENCE = "ANY"


class _Claims(msgspec.Struct):
    iss: str
    sub: str
    exp: float
    aud: str | list[str] | None = None
    nbf: float = 0
    iat: float = 0
    jti: str | None = None
    scope: str | list[str] = ""
    scp: str | list[str] = ""  # the name of `scope` in the first SciTokens
    groups: list[str] = msgspec.field(name="wlcg.groups", default=[])
    eduperson_entitlement: str | list[str] = []
    entitlements: str | list[str] = []  # its name in RFC 9068
    wlcg_version: str = msgspec.field(name="wlcg.ver", default="1.0")


@dataclass(frozen=True)
class _Verified:
    """A token that has passed every check. It stays good until it expires or its key is withdrawn."""

    claims: TokenClaims
    key: jwt.PyJWK
    valid_until: float


class Tokens:
    """Verifies tokens from the issuers that the site trusts. `folder` keeps the issuers' keys across restarts."""

    def __init__(self, clock: Clock, settings: TokenSettings, fetch: Fetch, folder: Path | None) -> None:
        self.settings = settings
        self._audiences = {issuer.url: issuer.audiences or settings.audiences for issuer in settings.issuers}
        self._keys = {
            issuer.url: IssuerKeys(clock, issuer, settings.refresh_seconds, fetch, folder)
            for issuer in settings.issuers
        }
        self._cache: dict[bytes, _Verified] = {}  # by the token's digest, oldest first

    async def verify(self, token: str) -> TokenClaims:
        """Verify a token and return its claims. Raises `JobError` with the reason if any check fails."""
        digest = sha256(token.encode(errors="replace")).digest()
        known = self._cache.get(digest)
        if known and time.time() < known.valid_until:
            # A refresh makes new objects of all keys, so after one the token is verified again.
            current_keys = await self._keys[known.claims.issuer].keys(known.key.key_id)
            if known.key in current_keys:
                return known.claims
        verified = self._cache[digest] = await self._verify(token)
        if len(self._cache) > MAX_CACHED:
            del self._cache[next(iter(self._cache))]
        return verified.claims

    async def _verify(self, token: str) -> _Verified:
        header, claims = _decode_unverified(token)
        if claims.iss not in self._keys:
            raise _refusal(f"is from {claims.iss[:200]!r}, which is not an issuer that this site trusts")
        if header.get("alg") not in _ALGORITHMS:
            raise _refusal("is not signed with RSA or ECDSA")
        key = _signing_key(token, await self._keys[claims.iss].keys(header.get("kid")), claims)
        _check_audience(claims, self._audiences[claims.iss])
        if claims.wlcg_version.partition(".")[0] != "1":
            raise _refusal(f"is of version {claims.wlcg_version[:20]!r} of the WLCG profile, and only 1 is understood")
        if not claims.sub or not claims.sub.isprintable():
            raise _refusal("has an empty or unprintable subject")
        groups = (*claims.groups, *_as_list(claims.eduperson_entitlement), *_as_list(claims.entitlements))
        scopes = " ".join([*_as_list(claims.scope), *_as_list(claims.scp)]).split()
        if not all(text.isprintable() for text in (*groups, *scopes, claims.jti or "")):
            raise _refusal("has an unprintable group, scope or id")
        kept = TokenClaims(claims.iss, claims.sub, tuple(dict.fromkeys(groups)), tuple(scopes), claims.jti)
        return _Verified(kept, key, claims.exp)


def _signing_key(token: str, keys: list[jwt.PyJWK], claims: _Claims) -> jwt.PyJWK:
    """Return the key that signed the token, and check the token's times."""
    for key in keys:
        # A key that does not state its algorithm may sign with any algorithm for its type.
        algorithms = [name for name in _ALGORITHMS if name.startswith("ES") == (key.key_type == "EC")]
        try:
            jwt.decode(token, key.key, algorithms, {"verify_aud": False}, leeway=LEEWAY_SECONDS)
            return key
        except jwt.ExpiredSignatureError:
            raise _refusal(f"expired at {format_time(claims.exp)}; get a new one") from None
        except jwt.ImmatureSignatureError:
            start = format_time(max(claims.nbf, claims.iat))
            raise _refusal(f"is not valid before {start}; check the clocks") from None
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
            continue
        except jwt.PyJWTError as error:
            raise _refusal(f"is malformed: {error}") from None
    raise _refusal(f"has a signature that is not from {claims.iss}")


def _check_audience(claims: _Claims, accepted: Collection[str]) -> None:
    """Raise `JobError` unless the token is meant for this site. One with no audience is meant for any site."""
    for audience in _as_list(claims.aud or _ANY_AUDIENCE):
        # A pilot factory may copy the audience from its address of the site, which can be ARC's endpoint.
        if audience in accepted or audience.rstrip("/").removesuffix("/arex") in accepted:
            return
    if not claims.aud:
        raise _refusal(f"has no audience (`aud`); ask its issuer for the audience {' or '.join(accepted)}")
    raise _refusal(f"is for the audience {claims.aud!r:.200}, not {' or '.join(accepted)}")


def _decode_unverified(token: str) -> tuple[dict[str, Any], _Claims]:
    """Return the token's header and claims, without checking the signature."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
        return parts["header"], msgspec.convert(parts["payload"], _Claims)
    except msgspec.ValidationError as error:
        raise _refusal(f"lacks a claim, or has a bad one: {error}") from None
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise _refusal("is not a JWT") from None


def _as_list(claim: str | list[str]) -> list[str]:
    """Return a claim's values. Issuers write a list of one as a plain string."""
    return [claim] if isinstance(claim, str) else claim


def _refusal(problem: str) -> JobError:
    return JobError(Cause.NOT_AUTHORISED, f"the token {problem}")
