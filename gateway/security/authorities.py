"""A hashed folder of certificate authorities, with the signing policy and revocation list of each."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509

from gateway.security.names import comparable, subject_text, unescape


@dataclass(frozen=True)
class Revocations:
    serials: frozenset[int] = frozenset()
    valid_until: float = float("inf")
    problem: str = ""  # why the list cannot be relied on


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    namespaces: tuple[str, ...] | None  # patterns for the subjects that it may sign; None if it has no policy
    revocations: Revocations

    def objection(self, issued: x509.Certificate, now: float, *, direct: bool) -> str:
        """Any reason to distrust a certificate that it signed, directly or through an intermediate."""
        subject, name = subject_text(issued.subject), subject_text(self.certificate.subject)
        if self.namespaces is not None and not any(fnmatchcase(comparable(subject), p) for p in self.namespaces):
            return f"the signing policy of {name} does not let it sign {subject}"
        if problem := self.revocation_problem(now):
            return problem
        revoked = direct and issued.serial_number in self.revocations.serials
        return f"the certificate of {subject} is revoked" if revoked else ""

    def revocation_problem(self, now: float) -> str:
        name, until = subject_text(self.certificate.subject), self.revocations.valid_until
        if until < now:
            return f"the revocation list of {name} ran out on {datetime.fromtimestamp(until, UTC):%F}: run fetch-crl"
        return self.revocations.problem and f"the revocation list of {name} {self.revocations.problem}"


def read_authorities(folder: Path) -> Iterator[Authority]:
    """One for each `<hash>.<n>` file. A file that holds no certificate names no authority."""
    for path in sorted(folder.iterdir()):
        if re.fullmatch(r"[0-9a-f]{8}\.\d+", path.name):
            try:
                certificate = x509.load_pem_x509_certificate(path.read_bytes())
            except (OSError, ValueError):
                continue
            namespaces = _namespaces(path.with_suffix(".signing_policy"), certificate)
            yield Authority(
                certificate, namespaces, _revocations(path.with_suffix(f".r{path.suffix[1:]}"), certificate)
            )


def _namespaces(path: Path, authority: x509.Certificate) -> tuple[str, ...] | None:
    """A policy that cannot be read allows nothing."""
    if not path.exists():
        return None
    patterns: list[str] = []
    applies = False
    try:
        words = shlex.split(path.read_text(encoding="utf-8-sig"), comments=True)
        for keyword, _, value in zip(words[::3], words[1::3], words[2::3], strict=True):
            if keyword.lower() == "access_id_ca":
                applies = comparable(unescape(value)) == comparable(subject_text(authority.subject))
            elif keyword.lower() == "cond_subjects" and applies:
                patterns += re.findall(r'"([^"]*)"', value) or [value]
    except (OSError, ValueError):
        return ()
    return tuple(comparable(unescape(pattern)).replace("[", "[[]") for pattern in patterns)


def _revocations(path: Path, authority: x509.Certificate) -> Revocations:
    if not path.exists():
        return Revocations()
    try:
        crl = x509.load_pem_x509_crl(path.read_bytes())
    except (OSError, ValueError):
        return Revocations(problem=f"cannot be read from {path.name}")
    if not crl.is_signature_valid(authority.public_key()):  # type: ignore[arg-type]
        return Revocations(problem="is not signed by it")
    until = crl.next_update_utc.timestamp() if crl.next_update_utc else float("inf")
    return Revocations(frozenset(entry.serial_number for entry in crl), until)
