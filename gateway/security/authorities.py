"""A hashed folder of certificate authorities, with the signing policy and revocation list of each."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509

from gateway.security.names import comparable, subject_text, unescape
from gateway.security.proxies import UNREADABLE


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
    """One for each certificate in a `<hash>.<n>` file.

    IGTF installs each under two hashes, and fetch-crl may write its list under either. A reissued authority is
    `<hash>.1`, while its list stays `<hash>.r0`. So all the files under any hash of a name speak for that name.
    """
    certificates: dict[x509.Certificate, None] = {}
    hashes: dict[x509.Name, set[str]] = defaultdict(set)
    beside: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        beside[path.stem].append(path)
        if re.fullmatch(r"[0-9a-f]{8}\.\d+", path.name):
            with suppress(*UNREADABLE):
                certificate = x509.load_pem_x509_certificate(_content(path))
                hashes[certificate.subject].add(path.stem)
                certificates[certificate] = None
    for certificate in certificates:
        paths = [path for stem in sorted(hashes[certificate.subject]) for path in beside[stem]]
        policies = [path for path in paths if path.suffix == ".signing_policy"]
        lists = [path for path in paths if re.fullmatch(r"\.r\d+", path.suffix)]
        yield Authority(certificate, _namespaces(policies, certificate), _revocations(lists, certificate))


def _content(path: Path) -> bytes:
    """A dangling link or a closed file is one authority's fault. Any other error may pass, so it is raised."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ValueError(error.strerror) from None


def _namespaces(paths: list[Path], authority: x509.Certificate) -> tuple[str, ...] | None:
    """A policy that cannot be read allows nothing."""
    try:
        policies = [_content(path).decode("utf-8-sig") for path in paths]
        patterns = [each for policy in policies for each in _allowed(policy, subject_text(authority.subject))]
    except ValueError:
        return ()
    return tuple(dict.fromkeys(pattern.replace("[", "[[]") for pattern in patterns)) if paths else None


def _allowed(policy: str, authority: str) -> Iterator[str]:
    words = shlex.split(policy, comments=True)
    applies = False
    for keyword, _, value in zip(words[::3], words[1::3], words[2::3], strict=True):
        match keyword.lower():
            case "access_id_ca":
                applies = comparable(unescape(value)) == comparable(authority)
            case "cond_subjects":
                patterns = re.findall(r'"([^"]*)"', value) or [value]
                yield from (comparable(unescape(pattern)) for pattern in patterns if applies)
            case "pos_rights":
                pass
            case _:
                raise ValueError(f"{keyword} may be meant to forbid something")


def _revocations(paths: list[Path], authority: x509.Certificate) -> Revocations:
    """A list that another key signed may be that of a namesake, so it counts only where there is no other."""
    ends, serials = [], set()
    for path in paths:
        try:
            crl = x509.load_pem_x509_crl(_content(path))
            if crl.is_signature_valid(authority.public_key()):  # type: ignore[arg-type]
                ends.append(crl.next_update_utc.timestamp() if crl.next_update_utc else float("inf"))
                serials |= {entry.serial_number for entry in crl}
        except UNREADABLE:
            return Revocations(problem=f"cannot be read from {path.name}")
    if paths and not ends:
        return Revocations(problem="is not signed by it")
    return Revocations(frozenset(serials), max(ends, default=float("inf")))
