"""Distinguished names in the grid's form: /O=Example/CN=Ada Lovelace."""

import re

from cryptography import x509
from cryptography.x509.oid import NameOID

_LABELS = {
    NameOID.EMAIL_ADDRESS: "emailAddress",
    NameOID.SERIAL_NUMBER: "serialNumber",
    NameOID.GIVEN_NAME: "GN",
    NameOID.SURNAME: "SN",
    NameOID.TITLE: "title",
    NameOID.POSTAL_CODE: "postalCode",
    NameOID.DN_QUALIFIER: "dnQualifier",
    NameOID.ORGANIZATION_IDENTIFIER: "organizationIdentifier",
    NameOID.UNSTRUCTURED_NAME: "unstructuredName",
}
_OLD_LABELS = {"/e=": "/emailaddress=", "/email=": "/emailaddress=", "/userid=": "/uid="}


def subject_text(name: x509.Name) -> str:
    return "".join(f"/{_LABELS.get(part.oid, part.rfc4514_attribute_name)}={part.value!s}" for part in name)


def comparable(subject: str) -> str:
    """Globus ignores the case of ASCII letters, and versions of OpenSSL disagree on some labels."""
    lower = subject.encode().lower().decode()
    return re.sub("|".join(_OLD_LABELS), lambda label: _OLD_LABELS[label[0]], lower)


def unescape(text: str) -> str:
    r"""OpenSSL prints each byte of an accented letter as \xC3; before anything else, a backslash only protects it."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]

    return re.sub(rb"\\(?:x([0-9A-Fa-f]{2})|(.))", byte, text.encode()).decode(errors="replace")
