"""Verifies certificate chains. TLS only proves that a peer holds its key; whom to believe is decided here."""

import ssl
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from OpenSSL.crypto import X509, Error, X509Store, X509StoreContext, X509StoreContextError, X509StoreFlags
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address
from twisted.internet.abstract import isIPAddress, isIPv6Address

from gateway.security.authorities import read_authorities
from gateway.security.names import is_ambiguous, subject_text
from gateway.security.proxies import UNREADABLE, Chain, Policy, expiry, proxy_policy
from jobmanagers.faults import Cause, JobError

LEAST_RSA_BITS = 2048
_BROKEN_HASHES = ("md5", "sha1")
_LEGACY_PROXIES = ("/CN=proxy", "/CN=limited proxy")
_MOST_REMEMBERED = 2048


@dataclass(frozen=True)
class CertificateId:
    """Names a certificate as a revocation list does."""

    issuer: str
    serial: str  # in hexadecimal, since it may be too long for a JSON number

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "CertificateId":
        return cls(subject_text(certificate.issuer), f"{certificate.serial_number:X}")


@dataclass(frozen=True)
class Identity:
    subject: str  # of the person or host behind any proxies
    chain: Chain  # without the authorities that are installed
    limited: bool
    valid_until: float
    certificates: tuple[CertificateId, ...]  # the holder's and the intermediates', but not the proxies'


class Trust:
    """The CA folder as it was when this was made. Making one reads every file in it."""

    def __init__(self, ca_dir: Path) -> None:
        self.authorities = {authority.certificate: authority for authority in read_authorities(ca_dir)}
        self._store = self._new_store()
        self._store.set_flags(X509StoreFlags.ALLOW_PROXY_CERTS)
        self._known: dict[Chain, Identity] = {}

    def identify(self, chain: Chain) -> Identity:
        """Raises `JobError` with the reason for any doubt."""
        now = time.time()
        if (identity := self._known.get(chain)) is None or identity.valid_until < now:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            try:
                identity = self._known[chain] = self._identify(chain, now)
            except UNREADABLE as error:
                raise JobError(Cause.NOT_AUTHORISED, str(error)) from None
        return identity

    def check_server(self, chain: Chain, host: str) -> None:
        """A file server may have its certificate from a grid authority, or from one that the system trusts."""
        try:
            self._check_issuers(_verified(self._web_store, chain), time.time())
            by_address = isIPAddress(host) or isIPv6Address(host)
            (verify_certificate_ip_address if by_address else verify_certificate_hostname)(chain[0], host)
        except UNREADABLE as error:
            raise JobError(Cause.NOT_AUTHORISED, str(error)) from None
        except (VerificationError, CertificateError):
            raise JobError(Cause.NOT_AUTHORISED, f"the server's certificate is not for {host}") from None

    def is_revoked(self, certificate: CertificateId) -> bool:
        """Return whether a list that its issuer signed names this certificate, even if the list has expired."""
        serial = int(certificate.serial, 16)
        return any(
            serial in authority.revocations.serials
            and subject_text(authority.certificate.subject) == certificate.issuer
            for authority in self.authorities.values()
        )

    def _identify(self, chain: Chain, now: float) -> Identity:
        if any(subject_text(each.subject).endswith(_LEGACY_PROXIES) and not proxy_policy(each) for each in chain):
            raise ValueError("this proxy is of the kind before RFC 3820; make another with -rfc")
        # OpenSSL checks dates, signatures, and that each proxy has its signer's name and obeys its path length.
        verified = _verified(self._store, chain)
        policies = [policy for certificate in verified if (policy := proxy_policy(certificate))]
        valid_until = min(expiry(verified), self._check_issuers(verified[len(policies) :], now))
        holder = verified[len(policies)]
        if holder in self.authorities:
            raise ValueError(f"{subject_text(holder.subject)} is an authority, not a caller")
        if is_ambiguous(holder.subject):
            raise ValueError(f"one part of {subject_text(holder.subject)} poses as two")
        own = tuple(certificate for certificate in verified if certificate not in self.authorities)
        for certificate in own:
            _check_strength(certificate)
        certificates = tuple(map(CertificateId.of, verified[len(policies) : -1]))
        return Identity(subject_text(holder.subject), own, Policy.LIMITED in policies, valid_until, certificates)

    def _check_issuers(self, verified: Chain, now: float) -> float:
        """Returns when the first of the revocation lists runs out."""
        valid_until = float("inf")
        for position, (issued, issuer) in enumerate(pairwise(verified), 1):
            # An intermediate that came with the chain is bound by the policy of the installed authority above it.
            authority = next(filter(None, map(self.authorities.get, verified[position:])), None)
            if authority:
                if objection := authority.objection(issued, now, direct=issuer == authority.certificate):
                    raise ValueError(objection)
                valid_until = min(valid_until, authority.revocations.valid_until)
        return valid_until

    def _new_store(self) -> X509Store:
        store = X509Store()
        for certificate in self.authorities:
            store.add_cert(X509.from_cryptography(certificate))
        return store

    @cached_property
    def _web_store(self) -> X509Store:
        store, system = self._new_store(), ssl.get_default_verify_paths()
        if system.cafile or system.capath:
            store.load_locations(system.cafile, system.capath)
        return store


def _verified(store: X509Store, chain: Chain) -> Chain:
    if not chain:
        raise ValueError("no certificate was shown")
    try:
        leaf, *others = map(X509.from_cryptography, chain)
        return tuple(each.to_cryptography() for each in X509StoreContext(store, leaf, others).get_verified_chain())
    except X509StoreContextError as error:
        raise ValueError(f"{subject_text(error.certificate.to_cryptography().subject)}: {error}") from None
    except Error as error:
        raise ValueError(f"a certificate cannot be read: {error}") from None


def _check_strength(certificate: x509.Certificate) -> None:
    """OpenSSL asks this only of what it is to show in TLS, as a job contact shows its owner's chain."""
    name, key, digest = (
        subject_text(certificate.subject),
        certificate.public_key(),
        certificate.signature_hash_algorithm,
    )
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < LEAST_RSA_BITS:
        raise ValueError(f"{name} has a key of {key.key_size} bits, and the least is {LEAST_RSA_BITS}")
    if digest and digest.name in _BROKEN_HASHES:
        raise ValueError(f"{name} is signed with {digest.name}, which can be forged")
