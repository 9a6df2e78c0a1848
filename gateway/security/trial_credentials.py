"""Credentials for trying the gateway out: an authority whose key is thrown away, a host, and one user with a proxy."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.security.ca_files import hashed_stem
from gateway.security.names import subject_text
from gateway.security.proxies import CLOCK_SKEW, Credential, key_pem, new_key

LIFETIME = timedelta(days=30)
_ORGANISATION = "gridgate trial"


@dataclass(frozen=True)
class TrialFiles:
    """Where the trial credentials are."""

    folder: Path
    ca_dir: Path
    proxy: Path


def write_trial_credentials(folder: Path, hostname: str, account: str) -> TrialFiles:
    """Write a new authority, host and user into `folder`, with a grid-mapfile that maps the user to `account`."""
    files = TrialFiles(folder, ca_dir=folder / "certificates", proxy=folder / "proxy.pem")
    authority = _issue("Trial authority", None)
    names = [x509.DNSName(name) for name in dict.fromkeys([hostname, "localhost"])]
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    host = _issue(hostname, authority, x509.SubjectAlternativeName([*names, loopback]))
    user = _issue("Trial user", authority)

    files.ca_dir.mkdir(parents=True, exist_ok=True)
    stem = files.ca_dir / hashed_stem(authority.chain[0])
    stem.with_suffix(".0").write_bytes(authority.chain[0].public_bytes(Encoding.PEM))
    stem.with_suffix(".signing_policy").write_text(
        f"access_id_CA X509 '{subject_text(authority.chain[0].subject)}'\n"
        "pos_rights globus CA:sign\n"
        f"cond_subjects globus '\"/O={_ORGANISATION}/*\"'\n"
    )
    for name, credential in (("host", host), ("user", user)):
        (folder / f"{name}cert.pem").write_bytes(credential.chain[0].public_bytes(Encoding.PEM))
        _write_secret(folder / f"{name}key.pem", key_pem(credential.key))
    _write_secret(files.proxy, user.new_proxy(LIFETIME).pem.encode())
    (folder / "grid-mapfile").write_text(f'"{subject_text(user.chain[0].subject)}" {account}\n')
    return files


def _issue(name: str, authority: Credential | None, *extensions: x509.ExtensionType) -> Credential:
    """Make a key and a certificate that `authority` signs. With no authority, make a self-signed authority."""
    key, now, is_authority = new_key(), datetime.now(UTC), authority is None
    subject = x509.Name.from_rfc4514_string(f"CN={name[:64]},O={_ORGANISATION}")
    usage = x509.KeyUsage(
        digital_signature=True,
        key_encipherment=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer, signing_key = (authority.chain[0].subject, authority.key) if authority else (subject, key)
    serial = x509.random_serial_number()
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - CLOCK_SKEW, now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Credential((builder.sign(signing_key, hashes.SHA256()),), key)


def _write_secret(path: Path, content: bytes) -> None:
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(content)
