"""What a caller has proved about themselves, with a certificate or with a token."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TokenClaims:
    """The claims of a verified token that a job keeps. The token itself is not kept."""

    issuer: str
    subject: str
    groups: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    id: str | None = None  # its jti

    @property
    def identity(self) -> str:
        return f"{self.issuer},{self.subject}"
