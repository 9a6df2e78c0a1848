"""Distinguished names in the grid's form: /O=Example/CN=Ada Lovelace."""

import re
import string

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
    NameOID.BUSINESS_CATEGORY: "businessCategory",
    NameOID.GENERATION_QUALIFIER: "generationQualifier",
    NameOID.INITIALS: "initials",
    NameOID.PSEUDONYM: "pseudonym",
    x509.ObjectIdentifier("2.5.4.13"): "description",
    x509.ObjectIdentifier("2.5.4.41"): "name",
}
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_OLD_LABELS = {"/e=": "/emailaddress=", "/email=": "/emailaddress=", "/userid=": "/uid="}


def subject_text(name: x509.Name) -> str:
    return "".join(f"/{_LABELS.get(part.oid, part.rfc4514_attribute_name)}={part.value!s}" for part in name)


def is_ambiguous(name: x509.Name) -> bool:
    """Whether its text is also that of a name with other parts. A host's `CN=host/ce.example.org` is not."""
    return any(re.search(r"/[\w.]+=", str(part.value)) for part in name)


def comparable(subject: str) -> str:
    """Globus ignores the case of ASCII letters, and versions of OpenSSL disagree on some labels."""
    lower = subject.translate(_ASCII_LOWER)
    return re.sub("|".join(_OLD_LABELS), lambda label: _OLD_LABELS[label[0]], lower)


def unescape(text: str) -> str:
    r"""OpenSSL prints each byte of an accented letter as \xC3; before anything else, a backslash only protects it."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]

    return re.sub(rb"\\(?:x([0-9A-Fa-f]{2})|(.))", byte, text.encode()).decode(errors="replace")
