"""Verifies the VOMS attributes in a proxy, against the servers that the vomsdir names for each VO."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import SignatureAlgorithmOID
from OpenSSL import crypto

from gateway.security.attribute_certificates import AttributeCertificate, read_extension, voms_extension
from gateway.security.fqans import long_form, vo_of
from gateway.security.gridmap import numbered_lines
from gateway.security.names import comparable, subject_text, unescape
from gateway.security.principal import format_time
from gateway.security.proxies import UNREADABLE, proxy_policy
from gateway.security.signatures import has_signed
from gateway.security.trust import Identity, Trust
from jobmanagers.faults import Cause, JobError

LEEWAY_SECONDS = 300  # as in the VOMS library
_MAX_CACHED = 2048
_MAX_CERTIFICATES = 32  # in one proxy, which has one for each VO
_HASHES: dict[x509.ObjectIdentifier, hashes.HashAlgorithm] = {
    SignatureAlgorithmOID.RSA_WITH_SHA256: hashes.SHA256(),
    SignatureAlgorithmOID.RSA_WITH_SHA384: hashes.SHA384(),
    SignatureAlgorithmOID.RSA_WITH_SHA512: hashes.SHA512(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA256: hashes.SHA256(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA384: hashes.SHA384(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA512: hashes.SHA512(),
}

_Names = tuple[str, ...]  # the subject and the issuer of each certificate in a signer's chain, in comparable form


@dataclass(frozen=True)
class Attributes:
    """A proxy's verified attributes, and the time within which they need not be verified again."""

    fqans: tuple[str, ...] = ()  # in the long form, the primary one first
    ignored_vos: tuple[str, ...] = ()  # which the site does not know
    start: float = float("-inf")
    end: float = float("inf")


class VomsDir:
    """The VOs that the site knows: those with an .lsc file. The folder is read once, when this object is made."""

    def __init__(self, folder: Path, trust: Trust, hostname: str) -> None:
        """Read the folder. If it does not exist, no VO is known. Raises OSError."""
        self.folder = folder
        self.problems: list[str] = []
        self._trust = trust
        self._hostname = hostname.lower()
        self._signers: dict[tuple[str, str], list[_Names]] = {}  # by VO and host
        for path in lsc_files(folder):
            signers = self._signers.setdefault((path.parent.name, path.stem.lower()), [])
            try:
                signers += _read_lsc(path)
            except ValueError as error:
                self.problems.append(f"{path}: {error}")
        self.vos = frozenset(vo for vo, _ in self._signers)
        self._cache: dict[tuple[bytes, x509.Certificate], Attributes] = {}

    def knows(self, pattern: str) -> bool:
        """Return whether a pattern of FQANs is for a VO that the site knows."""
        return any(fnmatchcase(vo, vo_of(pattern)) for vo in self.vos)

    def missing_authorities(self) -> Iterator[tuple[str, str]]:
        """Yield the .lsc file and an authority of each server that no installed authority could vouch for."""
        for (vo, host), chains in self._signers.items():
            if chains and all(self._trust.authorities.names.isdisjoint(chain) for chain in chains):
                yield f"{self.folder}/{vo}/{host}.lsc", chains[0][-1]

    def attributes(self, identity: Identity) -> Attributes:
        """Return the attributes in a verified chain. Raises `JobError` if those of a known VO are faulty."""
        extension = voms_extension(identity.chain)
        if extension is None:
            return Attributes()
        now = time.time()
        holder = next(certificate for certificate in identity.chain if not proxy_policy(certificate))
        attributes = self._cache.get((extension, holder))
        if attributes is None or not attributes.start <= now <= attributes.end:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            attributes = self._cache[extension, holder] = self._verify_all(extension, holder, now)
        return attributes

    def _verify_all(self, extension: bytes, holder: x509.Certificate, now: float) -> Attributes:
        try:
            certificates = read_extension(extension)
            if len(certificates) > _MAX_CERTIFICATES:
                raise ValueError("there are too many")
        except UNREADABLE:
            if self.vos:  # They may be meant for one of these.
                raise JobError(Cause.NOT_AUTHORISED, "the proxy's VOMS attributes cannot be read") from None
            return Attributes()
        fqans, ignored, start, end = [], [], Attributes.start, Attributes.end
        known = set(map(str.casefold, self.vos))
        for certificate in certificates:
            # A schedd copies the VO and the FQANs into the job's ad unverified, so neither may name a known VO falsely.
            claimed = [certificate.vo, *map(vo_of, certificate.fqans)]
            if known.isdisjoint(name.strip().casefold() for name in claimed):
                ignored.append(certificate.vo)
                continue
            try:
                signer = self._verify_signer(certificate)
                fqans += self._verify_content(certificate, holder, now)
            except (*UNREADABLE, JobError) as error:
                message = f"the proxy's attributes of the VO {certificate.vo[:100]!r} are refused: {error}"
                raise JobError(Cause.NOT_AUTHORISED, message) from None
            start = max(start, certificate.start - LEEWAY_SECONDS)
            end = min(end, certificate.end + LEEWAY_SECONDS, signer.valid_until)
        return Attributes(tuple(dict.fromkeys(fqans)), tuple(ignored), start, end)

    def _verify_signer(self, certificate: AttributeCertificate) -> Identity:
        """Return the server that signed the certificate. Raises ValueError or `JobError` unless it is the VO's own."""
        chain, lsc = certificate.signer_chain, f"{certificate.vo}/{certificate.server}.lsc"
        signers = self._signers.get((certificate.vo, certificate.server.lower()))
        if signers is None:
            raise ValueError(f"the site does not know that server: its vomsdir has no {lsc[:200]!r}")
        if not chain:
            raise ValueError("their signer's certificate is not included")
        names = [subject_text(name) for link in chain for name in (link.subject, link.issuer)]
        # As in the VOMS library, the file may go on up the chain, as far as the root itself.
        if tuple(map(comparable, names)) not in [signer[: len(names)] for signer in signers]:
            raise ValueError(f"they are signed by {names[0][:200]!r} of {names[1][:200]!r}, which is not in {lsc}")
        try:
            signer = self._trust.identify(chain)
        except (JobError, crypto.Error) as error:
            raise ValueError(f"their signer is not trusted: {error}") from None
        if certificate.issuer_name != chain[0].subject.public_bytes():
            raise ValueError("their issuer is not their signer")
        _check_signature(certificate, chain[0])
        return signer

    def _verify_content(self, certificate: AttributeCertificate, holder: x509.Certificate, now: float) -> list[str]:
        """Return the FQANs in their long form. Raises ValueError unless they are for this holder, host and time."""
        holder_names = holder.subject.public_bytes(), holder.issuer.public_bytes()
        if certificate.holder_serial != holder.serial_number or certificate.holder_name not in holder_names:
            raise ValueError("they were issued for another certificate")
        if now < certificate.start - LEEWAY_SECONDS:
            raise ValueError(f"they are not valid before {format_time(certificate.start)}; check the clocks")
        if now > certificate.end + LEEWAY_SECONDS:
            raise ValueError(f"they expired at {format_time(certificate.end)}; make a new proxy")
        if certificate.targets is not None and self._hostname not in map(str.lower, certificate.targets):
            raise ValueError(f"they are meant only for {', '.join(certificate.targets)[:200]!r}")
        if certificate.other_critical:
            raise ValueError(f"they have the unknown critical extension {certificate.other_critical[0]}")
        fqans = list(map(long_form, certificate.fqans))
        for fqan in fqans:
            if vo_of(fqan) != certificate.vo:
                raise ValueError(f"{fqan} belongs to another VO")
        return fqans


def _check_signature(certificate: AttributeCertificate, signer: x509.Certificate) -> None:
    digest = _HASHES.get(certificate.algorithm)
    if digest is None:
        raise ValueError(f"they are signed with the weak or unknown algorithm {certificate.algorithm.dotted_string}")
    if not has_signed(signer, certificate.signed, certificate.signature, digest):
        raise ValueError("their signature is false")


def lsc_files(folder: Path) -> Iterator[Path]:
    """Yield the .lsc files of every VO. Raises OSError, which `glob` would hide, for a folder that cannot be read."""
    if not os.path.exists(folder):
        return
    for vo_folder in sorted(filter(Path.is_dir, folder.iterdir())):
        yield from sorted(path for path in vo_folder.iterdir() if path.suffix == ".lsc")


def _read_lsc(path: Path) -> list[_Names]:
    """Return each chain that an .lsc file allows. Raises ValueError or OSError."""
    chains: list[list[str]] = [[]]
    for number, line in numbered_lines(path):
        if re.fullmatch(r"-+ *NEXT CHAIN *-+", line):
            chains.append([])
        elif (name := line.removeprefix('"').removesuffix('"')).startswith("/"):
            chains[-1].append(comparable(unescape(name)))
        else:
            raise ValueError(f"line {number} is not a name of the form /O=Site/CN=Subject")
    if not any(chains) or any(len(chain) % 2 for chain in chains):
        raise ValueError("it must have two lines for each certificate: its subject, and then its issuer")
    return [tuple(chain) for chain in chains if chain]
