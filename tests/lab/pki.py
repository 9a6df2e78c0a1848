"""Certificates with whatever fault a test wants. They owe nothing to the code under test, and are quick to make."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from OpenSSL.crypto import X509

from tests.lab.user import User

# The DER of proxy policy languages.
FULL = bytes.fromhex("06082b06010505071501")
INDEPENDENT = bytes.fromhex("06082b06010505071502")
LIMITED = bytes.fromhex("060b2b060104019b5001010109")
UNKNOWN = bytes.fromhex("06032a0304")

VOMS = "1.3.6.1.4.1.8005.100.100"
_LABELS = {"emailAddress": x509.NameOID.EMAIL_ADDRESS}


@cache
def key_for(_role, bits=2048):
    """Keys are slow to make, so each role has one."""
    return rsa.generate_private_key(65537, bits)


def name(text):
    """From RFC 4514's form, but in the grid's order: "O=Lab,CN=Ada"."""
    return x509.Name(reversed(x509.Name.from_rfc4514_string(text, _LABELS).rdns))


def in_days(days):
    return datetime.now(UTC) + timedelta(days)


@dataclass(frozen=True)
class Holder:
    """A key, and its chain without the root, unless this is a root."""

    chain: tuple
    key: rsa.RSAPrivateKey | None

    @classmethod
    def root(cls, subject="O=Lab,CN=Root", key=None, **terms):
        key = key or key_for("root")
        return cls((_sign(name(subject), key, name(subject), key.public_key(), _AUTHORITY, **terms),), key)

    @property
    def certificate(self):
        return self.chain[0]

    def authority(self, subject, **terms):
        return self._issue(name(subject), key_for("intermediate"), _AUTHORITY, **terms)

    def person(self, subject, key=None, extensions=(), **terms):
        return self._issue(name(subject), key or key_for("person"), [_END_ENTITY, *extensions], **terms)

    def proxy(self, policy=FULL, path_length=None, subject=None, key=None, extensions=(), **terms):
        """`key` may be a public one."""
        length = b"" if path_length is None else bytes([2, 1, path_length])
        info = _sequence(length + _sequence(policy))
        extension = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), info)
        last = name(f"CN={len(self.chain)}").rdns
        own = name(subject) if subject else x509.Name([*self.certificate.subject.rdns, *last])
        return self._issue(own, key or key_for(len(self.chain)), [extension, *extensions], **terms)

    def crl(self, *revoked, days=1):
        entries = [x509.RevokedCertificateBuilder(each.certificate.serial_number, in_days(-1)) for each in revoked]
        builder = x509.CertificateRevocationListBuilder(
            self.certificate.subject, in_days(-9), in_days(days), [], [each.build() for each in entries]
        )
        return builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def install(self, ca_dir, signs='"/O=Lab/*"', stem=None):
        """Has a CA folder trust this authority, and returns the file of its certificate."""
        path = ca_dir / f"{stem or format(X509.from_cryptography(self.certificate).subject_name_hash(), '08x')}.0"
        path.write_bytes(self.certificate.public_bytes(Encoding.PEM))
        subject = "".join(f"/{part.rfc4514_attribute_name}={part.value}" for part in self.certificate.subject)
        policy = f"access_id_CA X509 '{subject}'\npos_rights globus CA:sign\ncond_subjects globus '{signs}'\n"
        path.with_suffix(".signing_policy").write_text(policy)
        return path

    @property
    def pem(self):
        first, *rest = (each.public_bytes(Encoding.PEM) for each in self.chain)
        key = self.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        return b"".join([first, key, *rest])

    def as_user(self, folder, ca_dir):
        path = folder / f"{self.certificate.serial_number:x}.pem"
        path.touch(0o600)
        path.write_bytes(self.pem)
        return User(self.certificate.subject.rfc4514_string(), None, path, path, path, ca_dir)

    def _issue(self, subject, key, extensions, **terms):
        private = key if isinstance(key, rsa.RSAPrivateKey) else None
        public = private.public_key() if private else key
        certificate = _sign(self.certificate.subject, self.key, subject, public, extensions, **terms)
        return Holder((certificate, *(each for each in self.chain if each.issuer != each.subject)), private)


class QuickCredentials:
    """A CA folder, a host's certificate and key in one file, and two users with proxies. No other program is needed."""

    def __init__(self, folder):
        self.ca_dir = folder / "certificates"
        self.ca_dir.mkdir()
        root = Holder.root()
        root.install(self.ca_dir)
        host = root.person("O=Lab,CN=localhost", extensions=[x509.SubjectAlternativeName([x509.DNSName("localhost")])])
        self.host_pem = host.as_user(folder, self.ca_dir).cert

        def user(common_name):
            proxy = root.person(f"O=Lab,CN={common_name}").proxy()
            return replace(proxy.as_user(folder, self.ca_dir), subject=f"/O=Lab/CN={common_name}")

        self.ada, self.ben = user("Ada"), user("Ben")


_AUTHORITY = [x509.BasicConstraints(ca=True, path_length=None)]
_END_ENTITY = x509.BasicConstraints(ca=False, path_length=None)


def _sign(issuer, signing_key, subject, public_key, extensions, days=(-1, 1)):
    builder = x509.CertificateBuilder(issuer, subject, public_key, x509.random_serial_number(), *map(in_days, days))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=not extension.oid.dotted_string.startswith(VOMS))
    return builder.sign(signing_key, hashes.SHA256())


def _sequence(content):
    return bytes([0x30, len(content)]) + content
