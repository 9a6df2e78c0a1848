"""An authority's revocation lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from gateway.security.ca_files import read_ca_file
from gateway.security.proxies import UNREADABLE
from gateway.security.signatures import has_signed

_SHA1_SIGNATURES = (x509.SignatureAlgorithmOID.RSA_WITH_SHA1, x509.SignatureAlgorithmOID.ECDSA_WITH_SHA1)


@dataclass(frozen=True)
class Revocations:
    """What all the revocation lists of one authority say together."""

    serials: frozenset[int] = frozenset()
    valid_until: float = float("inf")
    problem: str = ""  # why the list cannot be relied on
    named_in: str = ""  # the file that says that the authority publishes a list, if one does


def read_revocations(paths: Sequence[Path], authority: x509.Certificate, named_in: str) -> Revocations:
    """Read an authority's revocation lists.

    A list that another key signed may belong to another authority with the same name. So it is a problem only if there
    is no valid list.
    """
    expiry_times: list[float] = []
    serials: set[int] = set()
    unreadable = unsigned = ""
    for path in paths:
        try:
            crl = x509.load_pem_x509_crl(read_ca_file(path))
            if crl.signature_algorithm_oid == x509.SignatureAlgorithmOID.RSA_WITH_MD5:
                unsigned = f"is signed with MD5, which can be forged ({path.name})"
            elif _is_signed_by(crl, authority):
                expiry_times.append(crl.next_update_utc.timestamp() if crl.next_update_utc else float("inf"))
                serials |= {entry.serial_number for entry in crl}
            else:
                unsigned = f"is not signed by it ({path.name})"
        except UNREADABLE:
            unreadable = f"cannot be read from {path.name}"
    if unreadable or expiry_times:
        problem = unreadable
    elif named_in and not paths:
        problem = f"is missing, though {named_in} names one: run fetch-crl"
    else:
        problem = unsigned
    return Revocations(frozenset(serials), max(expiry_times, default=float("inf")), problem, named_in)


def _is_signed_by(crl: x509.CertificateRevocationList, authority: x509.Certificate) -> bool:
    # Some authorities still sign their lists with SHA-1, and is_signature_valid calls every such signature false.
    if crl.signature_algorithm_oid in _SHA1_SIGNATURES:
        return has_signed(authority, crl.tbs_certlist_bytes, crl.signature, hashes.SHA1())
    return crl.is_signature_valid(authority.public_key())  # type: ignore[arg-type]
