"""Reads the attribute certificates (RFC 5755) that VOMS puts in a proxy. Nothing here verifies them."""

from dataclasses import dataclass
from typing import Annotated

from cryptography import x509
from cryptography.hazmat import asn1

from gateway.security.proxies import Chain

_VOMS = "1.3.6.1.4.1.8005.100.100"
_FQANS = x509.ObjectIdentifier(f"{_VOMS}.4")
_PROXY_EXTENSION = x509.ObjectIdentifier(f"{_VOMS}.5")
_SIGNER_CHAIN = x509.ObjectIdentifier(f"{_VOMS}.10")
_TARGETS = x509.ObjectIdentifier("2.5.29.55")
_SEQUENCE, _TARGET_NAME, _DNS_NAME, _URI = b"\x30", b"\xa0", b"\x82", b"\x86"  # tags


@asn1.sequence
class _IssuerSerial:
    names: list[asn1.TLV]
    serial: int


@asn1.sequence
class _Holder:
    certificate: Annotated[_IssuerSerial, asn1.Implicit(0)]


@asn1.sequence
class _Issuer:
    names: list[asn1.TLV]


@asn1.sequence
class _Algorithm:
    id: x509.ObjectIdentifier
    parameters: asn1.Null | None


@asn1.sequence
class _Validity:
    start: asn1.GeneralizedTime
    end: asn1.GeneralizedTime


@asn1.sequence
class _Attribute:
    id: x509.ObjectIdentifier
    values: asn1.SetOf[asn1.TLV]


@asn1.sequence
class _Fqans:
    servers: Annotated[list[asn1.TLV], asn1.Implicit(0)]
    fqans: list[bytes]


@asn1.sequence
class _Extension:
    id: x509.ObjectIdentifier
    critical: bool | None
    value: bytes


@asn1.sequence
class _Body:
    version: int
    holder: _Holder
    issuer: Annotated[_Issuer, asn1.Implicit(0)]
    algorithm: _Algorithm
    serial: int
    validity: _Validity
    attributes: list[_Attribute]
    issuer_id: asn1.BitString | None
    extensions: list[_Extension] | None


@asn1.sequence
class _Signed:
    body: asn1.TLV
    algorithm: _Algorithm
    signature: asn1.BitString


@dataclass(frozen=True)
class AttributeCertificate:
    """What one VOMS server says about the holder of a certificate. Names are in DER."""

    vo: str
    server: str  # its host name
    fqans: tuple[str, ...]
    holder_name: bytes  # the subject or the issuer of the user's certificate: servers differ
    holder_serial: int
    issuer_name: bytes
    start: float
    end: float
    signer_chain: Chain
    targets: tuple[str, ...] | None  # the only hosts that may accept it
    other_critical: tuple[str, ...]  # the ids of critical extensions that are not understood
    signed: bytes
    algorithm: x509.ObjectIdentifier
    signature: bytes


def voms_extension(chain: Chain) -> bytes | None:
    """Return the newest VOMS extension in a chain. Like the VOMS library, this ignores any older one."""
    for certificate in chain:
        for extension in certificate.extensions:
            if extension.oid == _PROXY_EXTENSION:
                return bytes(extension.value.public_bytes())
    return None


def read_extension(der: bytes) -> list[AttributeCertificate]:
    """Return the attribute certificates in a VOMS extension. Raises one of `UNREADABLE`."""
    (signed,) = asn1.decode_der(list[list[_Signed]], der)
    return list(map(_read_certificate, signed))


def _read_certificate(signed: _Signed) -> AttributeCertificate:
    body = signed.body.parse(_Body)
    (attribute,) = (attribute for attribute in body.attributes if attribute.id == _FQANS)
    (granted,) = (value.parse(_Fqans) for value in attribute.values.as_list())
    (uri,), (holder,), (issuer,) = granted.servers, body.holder.certificate.names, body.issuer.names
    vo, _, address = bytes(uri.data).decode().partition("://")
    extensions = {extension.id: extension for extension in body.extensions or ()}
    signers: list[asn1.TLV] = []
    if _SIGNER_CHAIN in extensions:
        (signers,) = asn1.decode_der(list[list[asn1.TLV]], extensions[_SIGNER_CHAIN].value)
    return AttributeCertificate(
        vo=vo,
        server=address.partition(":")[0],
        fqans=tuple(fqan.decode() for fqan in granted.fqans),
        holder_name=bytes(holder.data),
        holder_serial=body.holder.certificate.serial,
        issuer_name=bytes(issuer.data),
        start=body.validity.start.as_datetime().timestamp(),
        end=body.validity.end.as_datetime().timestamp(),
        signer_chain=tuple(x509.load_der_x509_certificate(asn1.encode_der(signer)) for signer in signers),
        targets=_read_targets(extensions[_TARGETS].value) if _TARGETS in extensions else None,
        other_critical=tuple(
            each.id.dotted_string for each in body.extensions or () if each.critical and each.id != _TARGETS
        ),
        signed=asn1.encode_der(signed.body),
        algorithm=signed.algorithm.id,
        signature=signed.signature.as_bytes(),
    )


def _read_targets(der: bytes) -> tuple[str, ...]:
    """Return the host names in a targetInformation extension. VOMS nests them deeper than the RFC does."""
    items = [asn1.decode_der(asn1.TLV, der)]
    for _ in range(3):
        items = [child for item in items for child in _children(item)]
    names = [asn1.decode_der(asn1.TLV, bytes(item.data)) for item in items if item.tag_bytes == _TARGET_NAME]
    return tuple(bytes(name.data).decode() for name in names if name.tag_bytes in (_DNS_NAME, _URI))


def _children(item: asn1.TLV) -> list[asn1.TLV]:
    """Return the members of a sequence, or else the item itself."""
    if item.tag_bytes != _SEQUENCE:
        return [item]
    return asn1.decode_der(list[asn1.TLV], asn1.encode_der(item))
