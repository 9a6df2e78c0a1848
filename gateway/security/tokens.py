"""Bearer tokens of the WLCG and SciTokens profiles. Each refusal has its own reason, and none quotes the token."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jwt
import msgspec

from gateway.security.token_keys import Fetch, IssuerKeys
from gateway.settings.security import IssuerSettings, TokenSettings
from infoprovider.support.reactor import Clock
from jobmanagers.faults import Cause, JobError

LEEWAY_SECONDS = 60
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")


class _Claims(msgspec.Struct):
    iss: str
    sub: str
    aud: str | list[str]
    exp: float
    nbf: float = 0
    iat: float = 0
    scope: str = ""
    groups: list[str] = msgspec.field(name="wlcg.groups", default=[])
    wlcg_version: str = msgspec.field(name="wlcg.ver", default="1.0")


@dataclass(frozen=True)
class Bearer:
    """The holder of a verified token."""

    identity: str
    scopes: frozenset[str]
    vo: str | None
    account: str | None  # None if the site maps the token to no account


class Tokens:
    """Verifies tokens from the issuers that the site trusts."""

    def __init__(self, clock: Clock, settings: TokenSettings, fetch: Fetch) -> None:
        self._audiences = settings.audiences
        self._issuers = {
            issuer.url: (issuer, IssuerKeys(clock, issuer, settings.refresh_seconds, fetch))
            for issuer in settings.issuers
        }

    async def verify(self, token: str) -> Bearer:
        """Verify a token and return its bearer. Raises `JobError` with the reason if any check fails."""
        header, claims = _decode_unverified(token)
        if claims.iss not in self._issuers:
            raise _refusal(f"is from {claims.iss[:200]!r}, which is not an issuer that this site trusts")
        if header.get("alg") not in _ALGORITHMS:
            raise _refusal("is not signed with RSA or ECDSA")
        issuer, keys = self._issuers[claims.iss]
        self._check(token, await keys.key(header.get("kid")), claims)
        if claims.wlcg_version.partition(".")[0] != "1":
            raise _refusal(f"is of version {claims.wlcg_version[:20]!r} of the WLCG profile, and only 1 is understood")
        if not claims.sub or not claims.sub.isprintable():
            raise _refusal("has an empty or unprintable subject")
        identity = f"{issuer.url},{claims.sub}"
        return Bearer(identity, frozenset(claims.scope.split()), issuer.vo, _account(issuer, claims))

    def _check(self, token: str, key: jwt.PyJWK, claims: _Claims) -> None:
        """Check the token's signature, times and audience."""
        # A key that does not state its algorithm may sign with any algorithm for its type.
        algorithms = [name for name in _ALGORITHMS if name.startswith("ES") == (key.key_type == "EC")]
        try:
            jwt.decode(token, key.key, algorithms, audience=self._audiences, leeway=LEEWAY_SECONDS)
        except jwt.ExpiredSignatureError:
            raise _refusal(f"expired at {_format_time(claims.exp)}; get a new one") from None
        except jwt.ImmatureSignatureError:
            start = _format_time(max(claims.nbf, claims.iat))
            raise _refusal(f"is not valid before {start}; check the clocks") from None
        except jwt.InvalidAudienceError:
            raise _refusal(f"is for the audience {claims.aud!r:.200}, not {' or '.join(self._audiences)}") from None
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
            raise _refusal(f"has a signature that is not from {claims.iss}") from None
        except jwt.PyJWTError as error:
            raise _refusal(f"is malformed: {error}") from None


def mapping_problems(issuer: IssuerSettings) -> Iterator[str]:
    """Yield what is wrong with each entry of `subjects` and `groups` that can never apply."""
    for subject in issuer.subjects:
        if not subject or not subject.isprintable() or subject != subject.strip():
            yield f"no token has the subject {subject!r}"
        elif subject.startswith(f"{issuer.url},"):
            yield f"the subject {subject!r} must be written without its issuer"
    for group in issuer.groups:
        if not group.startswith("/") or group.endswith("/") or group != group.strip():
            yield f"no token has the group {group!r}; a group is written as /vo or /vo/group"
    for name, account in (*issuer.subjects.items(), *issuer.groups.items()):
        if "*" in name:
            yield f"{name!r} has a wildcard, which is not supported; `account` maps all other tokens"
        if not account:
            yield f"{name!r} is mapped to no account; to shut someone out, use security.ban_file"


def _decode_unverified(token: str) -> tuple[dict[str, Any], _Claims]:
    """Return the token's header and claims, without checking the signature."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
        return parts["header"], msgspec.convert(parts["payload"], _Claims)
    except msgspec.ValidationError as error:
        raise _refusal(f"lacks a claim, or has a bad one: {error}") from None
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise _refusal("is not a JWT") from None


def _account(issuer: IssuerSettings, claims: _Claims) -> str | None:
    """Return the account for the token's subject, or else for its first mapped group, or else the issuer's default."""
    by_group = (account for group, account in issuer.groups.items() if group in claims.groups)
    return issuer.subjects.get(claims.sub) or next(by_group, issuer.account)


def _format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(max(seconds, 0), 1e11), UTC):%Y-%m-%d %H:%M:%S} UTC"


def _refusal(problem: str) -> JobError:
    return JobError(Cause.NOT_AUTHORISED, f"the token {problem}")
