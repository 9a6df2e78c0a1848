"""Verifies certificate chains. TLS only proves that a peer holds its key; this module decides whom to trust."""

import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from OpenSSL.crypto import X509, Error, X509Store, X509StoreContext, X509StoreContextError, X509StoreFlags
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address
from twisted.internet.abstract import isIPAddress, isIPv6Address

from gateway.security.authorities import Authorities, SitePolicies
from gateway.security.names import LEGACY_PROXY_ENDINGS, comparable, is_ambiguous, subject_text
from gateway.security.proxies import UNREADABLE, Chain, Policy, expiry, proxy_policy
from jobmanagers.faults import Cause, JobError

MIN_RSA_BITS = 2048
_BROKEN_HASHES = ("md5", "sha1")
_MAX_CACHED = 2048


@dataclass(frozen=True)
class CertificateId:
    """Identifies a certificate as a revocation list does: by its issuer and serial number."""

    issuer: str
    serial: str  # in hexadecimal, since it may be too long for a JSON number

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "CertificateId":
        return cls(subject_text(certificate.issuer), f"{certificate.serial_number:X}")


@dataclass(frozen=True)
class Identity:
    """What a verified certificate chain says about its holder."""

    subject: str  # of the person or host behind any proxies
    chain: Chain  # without the authorities that are installed
    limited: bool  # whether any proxy in the chain is a limited one
    valid_until: float
    certificates: tuple[CertificateId, ...]  # the holder's and the intermediates', but not the proxies'


class Trust:
    """Verifies chains against the authorities in the CA folder. The folder is read once, when this object is made."""

    def __init__(
        self,
        ca_dir: Path,
        signing_policies: SitePolicies | None = None,
        identity_of: Callable[[x509.Name], str] = subject_text,
    ) -> None:
        """Read the CA folder. `signing_policies` is the setting of that name; `identity_of` turns a name into text."""
        self.authorities = Authorities(ca_dir, signing_policies or {})
        self._identity_of = identity_of
        self._store = self._new_store()
        self._store.set_flags(X509StoreFlags.ALLOW_PROXY_CERTS)
        self._cache: dict[Chain, Identity] = {}

    def identify(self, chain: Chain) -> Identity:
        """Verify a caller's chain and return their identity. Raises `JobError` with the reason if any check fails."""
        now = time.time()
        identity = self._cache.get(chain)
        if identity is None or identity.valid_until < now:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            try:
                identity = self._cache[chain] = self._identify(chain, now)
            except UNREADABLE as error:
                raise JobError(Cause.NOT_AUTHORISED, str(error)) from None
        return identity

    def check_server(self, chain: Chain, host: str) -> None:
        """Raise `JobError` unless the chain is for `host`, and is signed by a system authority or a grid one."""
        try:
            self._check_server_chain(chain)
            if isIPAddress(host) or isIPv6Address(host):
                verify_certificate_ip_address(chain[0], host)
            else:
                verify_certificate_hostname(chain[0], host)
        except UNREADABLE as error:
            raise JobError(Cause.NOT_AUTHORISED, str(error)) from None
        except (VerificationError, CertificateError):
            raise JobError(Cause.NOT_AUTHORISED, f"the server's certificate is not for {host}") from None

    def is_revoked(self, certificate: CertificateId) -> bool:
        """Return whether a list that its issuer signed names this certificate, even if the list has expired."""
        serial = int(certificate.serial, 16)
        return any(
            serial in authority.revocations.serials and comparable(authority.name) == comparable(certificate.issuer)
            for authority in self.authorities.installed.values()
        )

    def _identify(self, chain: Chain, now: float) -> Identity:
        for certificate in chain:
            if subject_text(certificate.subject).endswith(LEGACY_PROXY_ENDINGS) and not proxy_policy(certificate):
                raise ValueError("this proxy is of the kind before RFC 3820; make another with -rfc")
        # OpenSSL checks dates, signatures, and that each proxy has its signer's name and obeys its path length.
        verified = _verify_chain(self._store, chain)
        policies = [policy for certificate in verified if (policy := proxy_policy(certificate))]
        without_proxies = verified[len(policies) :]
        valid_until = min(expiry(verified), self.authorities.check_issuers(without_proxies, now))
        holder = without_proxies[0]
        if holder in self.authorities.installed:
            raise ValueError(f"{subject_text(holder.subject)} is an authority, not a caller")
        if is_ambiguous(holder.subject):
            raise ValueError(f"one part of {subject_text(holder.subject)} looks like two parts")
        own = tuple(certificate for certificate in verified if certificate not in self.authorities.installed)
        for certificate in own:
            _check_strength(certificate)
        certificates = tuple(map(CertificateId.of, without_proxies[:-1]))
        return Identity(self._identity_of(holder.subject), own, Policy.LIMITED in policies, valid_until, certificates)

    def _check_server_chain(self, chain: Chain) -> None:
        # The system's store is tried first, without signing policies: IGTF's for web roots allow only grid names.
        try:
            verified = _verify_chain(self._system_store, chain)
        except ValueError:
            self.authorities.check_issuers(_verify_chain(self._server_store, chain), time.time())
            return
        for certificate in verified[:-1]:
            if self.is_revoked(CertificateId.of(certificate)):
                raise ValueError(f"the certificate of {subject_text(certificate.subject)} is revoked")

    def _new_store(self) -> X509Store:
        store = X509Store()
        for certificate in self.authorities.installed:
            store.add_cert(X509.from_cryptography(certificate))
        return store

    @cached_property
    def _server_store(self) -> X509Store:
        """The grid's authorities, in a store that allows no proxies."""
        return self._new_store()

    @cached_property
    def _system_store(self) -> X509Store:
        store, system = X509Store(), ssl.get_default_verify_paths()
        if system.cafile or system.capath:
            store.load_locations(system.cafile, system.capath)
        return store


def _verify_chain(store: X509Store, chain: Chain) -> Chain:
    """Verify a chain with OpenSSL, and return it complete, up to its root. Raises ValueError."""
    if not chain:
        raise ValueError("no certificate was shown")
    try:
        leaf, *others = map(X509.from_cryptography, chain)
        return tuple(link.to_cryptography() for link in X509StoreContext(store, leaf, others).get_verified_chain())
    except X509StoreContextError as error:
        raise ValueError(f"{subject_text(error.certificate.to_cryptography().subject)}: {error}") from None
    except Error as error:
        raise ValueError(f"a certificate cannot be read: {error}") from None


def _check_strength(certificate: x509.Certificate) -> None:
    """Raise ValueError for a short RSA key or a broken hash.

    OpenSSL checks this only for a chain that it presents in TLS. A job contact must present its owner's chain, so a
    weak one is refused here.
    """
    name = subject_text(certificate.subject)
    key = certificate.public_key()
    digest = certificate.signature_hash_algorithm
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < MIN_RSA_BITS:
        raise ValueError(f"{name} has a key of {key.key_size} bits, and the minimum is {MIN_RSA_BITS}")
    if digest and digest.name in _BROKEN_HASHES:
        raise ValueError(f"{name} is signed with {digest.name}, which can be forged")
