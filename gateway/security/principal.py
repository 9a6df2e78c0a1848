"""What a caller has proved about themselves, with a certificate or with a token."""

from dataclasses import dataclass
from datetime import UTC, datetime

from gateway.security.trust import CertificateId


@dataclass(frozen=True)
class TokenClaims:
    """The claims of a verified token that a job keeps. The token itself is not kept."""

    issuer: str
    subject: str
    groups: tuple[str, ...] = ()  # WLCG groups, and then entitlements
    scopes: tuple[str, ...] = ()
    id: str | None = None  # its jti
    for_any_site: bool = False  # whether its audience does not name this site

    @property
    def identity(self) -> str:
        return f"{self.issuer},{self.subject}"


@dataclass(frozen=True)
class Principal:
    """Someone who is authenticated, but not yet authorised. The site's bans and mappings apply to this."""

    identity: str  # a certificate's subject, or a token's ISSUER,SUBJECT
    certificates: tuple[CertificateId, ...] = ()
    fqans: tuple[str, ...] = ()  # verified VOMS attributes in their long form, the primary one first
    token: TokenClaims | None = None


def format_time(seconds: float) -> str:
    """Write a date from a credential, which may be any number."""
    return f"{datetime.fromtimestamp(min(max(seconds, 0), 1e11), UTC):%Y-%m-%d %H:%M:%S} UTC"
