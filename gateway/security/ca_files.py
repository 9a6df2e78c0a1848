"""Finds which files of a hashed CA folder belong to which authority."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.utils import CryptographyDeprecationWarning
from OpenSSL.crypto import X509

from gateway.security.proxies import UNREADABLE

# Several IGTF authorities and web roots have the serial number 0. If cryptography comes to refuse them, their files
# are reported as unreadable.
warnings.filterwarnings("ignore", "Parsed a serial number which wasn't positive", CryptographyDeprecationWarning)

_HASHED_CERTIFICATE = re.compile(r"[0-9a-f]{8}\.\d+")
_OTHER_CERTIFICATE = re.compile(r".+\.(?:pem|crt|cer|der|\d+)")
POLICY_SUFFIXES = (".signing_policy", ".namespaces")


@dataclass(frozen=True)
class CaFiles:
    """The files of a CA folder, sorted by what they are for."""

    by_authority: dict[x509.Certificate, list[Path]]  # all the files that belong to each authority
    unreadable: dict[Path, str]  # `<hash>.<n>` files that give no authority, and why
    unused: dict[Path, str]  # other files that look as if they should have an effect, and why they have none


def find_ca_files(folder: Path) -> CaFiles:
    """List the authority in each `<hash>.<n>` file, with the other files that belong to it.

    IGTF installs each authority under an alias and two hashes, and fetch-crl may write its list under either hash. A
    reissued authority is `<hash>.1`, while its list stays `<hash>.r0`. So a file belongs to an authority if any
    certificate with the authority's name has the same file stem.
    """
    paths = sorted(folder.iterdir())
    certificates: dict[x509.Certificate, None] = {}
    stems: dict[x509.Name, set[str]] = defaultdict(set)
    unreadable, unused = {}, {}
    for path in paths:
        if not _HASHED_CERTIFICATE.fullmatch(path.name):
            continue
        try:
            certificate, *others = x509.load_pem_x509_certificates(read_ca_file(path))
            stems[certificate.subject].add(path.stem)
            certificates[certificate] = None
        except UNREADABLE as error:
            unreadable[path] = f"no certificate can be read from it ({error})"
            continue
        if others:
            unused[path] = "only its first certificate is used; give each a file of its own"
    for path in paths:
        if _OTHER_CERTIFICATE.fullmatch(path.name) and not _HASHED_CERTIFICATE.fullmatch(path.name):
            copy = _certificate_in(path)
            if copy in certificates:
                stems[copy.subject].add(path.stem)
            else:
                unused[path] = "no <hash>.0 has its certificate; if it is an authority in PEM, run openssl rehash"

    by_stem: dict[str, list[Path]] = defaultdict(list)
    used_stems = {stem for group in stems.values() for stem in group}
    for path in paths:
        by_stem[path.stem].append(path)
        is_rule = path.suffix in POLICY_SUFFIXES or is_revocation_list(path) or names_revocation_list(path)
        if is_rule and path.stem not in used_stems:
            unused[path] = f"no installed authority is in {path.stem}.0 or {path.stem}.pem"
        elif path.suffix == ".crl":
            unused[path] = "a revocation list is read only from <hash>.r0"
    by_authority = {}
    for certificate in certificates:
        by_authority[certificate] = [path for stem in sorted(stems[certificate.subject]) for path in by_stem[stem]]
    return CaFiles(by_authority, unreadable, unused)


def hashed_stem(authority: x509.Certificate) -> str:
    """Return the `<hash>` in the names of an authority's files, as `openssl rehash` makes it."""
    return f"{X509.from_cryptography(authority).subject_name_hash():08x}"


def is_revocation_list(path: Path) -> bool:
    return bool(re.fullmatch(r"\.r\d+", path.suffix))


def names_revocation_list(path: Path) -> bool:
    """Return whether this file tells fetch-crl where to get a revocation list. An unreadable one counts as yes."""
    if path.suffix not in (".crl_url", ".info"):
        return False
    try:
        content = read_ca_file(path)
    except ValueError:
        return True
    pattern = rb"^[ \t]*[^#\s]" if path.suffix == ".crl_url" else rb"^[ \t]*crl_url(?:\.\d+)?[ \t]*=[ \t]*\S"
    return bool(re.search(pattern, content, re.MULTILINE | re.IGNORECASE))


def read_ca_file(path: Path) -> bytes:
    """Read a file. Raises ValueError for a fault of this file alone, and OSError for one that may be temporary."""
    try:
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ValueError(error.strerror) from None


def _certificate_in(path: Path) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(read_ca_file(path))
    except UNREADABLE:
        return None
