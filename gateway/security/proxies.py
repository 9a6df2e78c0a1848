"""RFC 3820 proxy certificates: recognising them, signing them, and the file that holds one with its key."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import cached_property

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

PROXY_CERT_INFO = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14")
CLOCK_SKEW = timedelta(minutes=5)

# cryptography reads the parts of a certificate when they are asked for, and raises any of these for a bad one.
UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)

Chain = tuple[x509.Certificate, ...]  # the holder's certificate first
PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey


class Policy(Enum):
    """The two policies under which a proxy acts for its signer."""

    FULL = x509.ObjectIdentifier("1.3.6.1.5.5.7.21.1")
    LIMITED = x509.ObjectIdentifier("1.3.6.1.4.1.3536.1.1.1.9")  # may move files, but not start jobs


@asn1.sequence
class _ProxyPolicy:
    language: x509.ObjectIdentifier
    policy: bytes | None


@asn1.sequence
class _ProxyCertInfo:
    path_length: int | None
    policy: _ProxyPolicy


def proxy_policy(certificate: x509.Certificate) -> Policy | None:
    """Return a proxy's policy, or None if the certificate is not a proxy. Raises ValueError for an unknown policy."""
    if (info := _proxy_info(certificate)) is None:
        return None
    language = info.policy.language
    if language not in (policy.value for policy in Policy):
        raise ValueError(f"a proxy has the policy {language.dotted_string}, so it does not speak for its signer")
    return Policy(language)


def limits_path(certificate: x509.Certificate) -> bool:
    """Return whether the certificate is a proxy that limits the number of proxies below it."""
    info = _proxy_info(certificate)
    return info is not None and info.path_length is not None


def _proxy_info(certificate: x509.Certificate) -> _ProxyCertInfo | None:
    try:
        extension = certificate.extensions.get_extension_for_oid(PROXY_CERT_INFO)
    except x509.ExtensionNotFound:
        return None
    return asn1.decode_der(_ProxyCertInfo, extension.value.public_bytes())


def new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def expiry(chain: Sequence[x509.Certificate]) -> float:
    """Return the time when the first certificate of the chain to expire does so, in seconds since the epoch."""
    return min(certificate.not_valid_after_utc for certificate in chain).timestamp()


@dataclass(frozen=True)
class Credential:
    """A certificate chain, with the private key of its first certificate."""

    chain: Chain
    key: PrivateKey

    @classmethod
    def from_pem(cls, pem: bytes, password: bytes | None = None) -> "Credential":
        """Read a chain and its key from PEM. Raises ValueError."""
        try:
            chain = tuple(x509.load_pem_x509_certificates(pem))
            # Testing the primes takes 40 ms, and the key is compared with the certificate below.
            key = serialization.load_pem_private_key(pem, password, unsafe_skip_rsa_key_validation=True)
            certified = chain[0].public_key()
        except UNREADABLE as error:
            raise ValueError(str(error)) from None
        if not isinstance(key, PrivateKey) or key.public_key() != certified:
            raise ValueError("the key does not belong to the certificate")
        return cls(chain, key)

    @cached_property
    def pem(self) -> str:
        """The credential as PEM, in the order that Globus needs: certificate, key, the rest of the chain."""
        first, *rest = (certificate.public_bytes(Encoding.PEM) for certificate in self.chain)
        return b"".join([first, key_pem(self.key), *rest]).decode()

    @cached_property
    def expires(self) -> float:
        return expiry(self.chain)

    def sign_proxy(
        self, public_key: CertificatePublicKeyTypes, policy: Policy, lifetime: timedelta | None = None
    ) -> x509.Certificate:
        """Sign a proxy certificate for the key. It expires after `lifetime`, and never later than this credential."""
        signer, serial, now = self.chain[0], secrets.randbits(31) + 1, datetime.now(UTC)
        own_name = x509.RelativeDistinguishedName([x509.NameAttribute(x509.NameOID.COMMON_NAME, str(serial))])
        info = _ProxyCertInfo(path_length=None, policy=_ProxyPolicy(language=policy.value, policy=None))
        end = datetime.fromtimestamp(self.expires, UTC)
        builder = x509.CertificateBuilder(
            issuer_name=signer.subject,
            subject_name=x509.Name([*signer.subject.rdns, own_name]),
            public_key=public_key,
            serial_number=serial,
            not_valid_before=now - CLOCK_SKEW,
            not_valid_after=min(end, now + lifetime) if lifetime else end,
        )
        extension = x509.UnrecognizedExtension(PROXY_CERT_INFO, asn1.encode_der(info))
        return builder.add_extension(extension, critical=True).sign(self.key, hashes.SHA256())

    def new_proxy(self, lifetime: timedelta) -> "Credential":
        """Make a full proxy of this credential, with a new key."""
        key = new_key()
        return Credential((self.sign_proxy(key.public_key(), Policy.FULL, lifetime), *self.chain), key)


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
