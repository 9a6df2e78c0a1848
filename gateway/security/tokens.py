"""Verifies bearer tokens: WLCG's, SciTokens and EGI Check-in's. No refusal quotes the token."""

import time
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import jwt
import msgspec

from gateway.security.principal import TokenClaims, format_time
from gateway.security.token_keys import Fetch, IssuerKeys
from gateway.settings.security import IssuerSettings, TokenSettings
from infoprovider.support.reactor import Clock
from jobmanagers.faults import Cause, JobError

LEEWAY_SECONDS = 60
MAX_CACHED = 4096
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")
_ANY_SITE = frozenset({"ANY", "https://wlcg.cern.ch/jwt/v1/any"})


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
        self._issuers = {issuer.url: issuer for issuer in settings.issuers}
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
        for_any_site = _accepted_audiences(claims, self._issuers[claims.iss], self.settings) <= _ANY_SITE
        if claims.wlcg_version.partition(".")[0] != "1":
            raise _refusal(f"is of version {claims.wlcg_version[:20]!r} of the WLCG profile, and only 1 is understood")
        if not claims.sub or not claims.sub.isprintable():
            raise _refusal("has an empty or unprintable subject")
        groups = (*claims.groups, *_as_list(claims.eduperson_entitlement), *_as_list(claims.entitlements))
        scopes = " ".join([*_as_list(claims.scope), *_as_list(claims.scp)]).split()
        if not all(text.isprintable() for text in (*groups, *scopes, claims.jti or "")):
            raise _refusal("has an unprintable group, scope or id")
        groups = tuple(dict.fromkeys(groups))
        kept = TokenClaims(claims.iss, claims.sub, groups, tuple(scopes), claims.jti, for_any_site)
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


def _accepted_audiences(claims: _Claims, issuer: IssuerSettings, settings: TokenSettings) -> set[str]:
    """Return those of the token's audiences that the site accepts. Raises `JobError` if there are none.

    A token with no audience counts as ANY, but only if the issuer's own settings list that.
    """
    if not claims.aud and "ANY" in issuer.audiences:
        return {"ANY"}
    accepted, named = issuer.audiences or settings.audiences, _as_list(claims.aud or [])
    # A pilot factory may copy the audience from its address of the site, which can be ARC's endpoint.
    endpoints = [audience.rstrip("/").removesuffix("/arex") for audience in named]
    if found := {*named, *endpoints}.intersection(accepted):
        return found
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
