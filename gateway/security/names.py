"""Distinguished names in the grid's form: /O=Example/CN=Ada Lovelace."""

import re
import string
from functools import lru_cache

from cryptography import x509
from cryptography.x509.oid import NameOID

_LABELS = {
    NameOID.COMMON_NAME: "CN",
    NameOID.COUNTRY_NAME: "C",
    NameOID.DOMAIN_COMPONENT: "DC",
    NameOID.LOCALITY_NAME: "L",
    NameOID.ORGANIZATION_NAME: "O",
    NameOID.ORGANIZATIONAL_UNIT_NAME: "OU",
    NameOID.STATE_OR_PROVINCE_NAME: "ST",
    NameOID.STREET_ADDRESS: "STREET",
    NameOID.USER_ID: "UID",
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
# Each way to write a label, in lower case, and the form in which it is compared.
_SPELLINGS = {
    **{label.lower(): label.lower() for label in _LABELS.values()},
    **{oid.dotted_string: label.lower() for oid, label in _LABELS.items()},
    "e": "emailaddress",
    "email": "emailaddress",
    "userid": "uid",
    "mail": "0.9.2342.19200300.100.1.3",
    "postaladdress": "2.5.4.16",
    "telephonenumber": "2.5.4.20",
    "role": "2.5.4.72",
    "jurisdictionl": "1.3.6.1.4.1.311.60.2.1.1",
    "jurisdictionst": "1.3.6.1.4.1.311.60.2.1.2",
    "jurisdictionc": "1.3.6.1.4.1.311.60.2.1.3",
}
_KNOWN_LABEL = "|".join([*filter(str.isalpha, _SPELLINGS), r"\d+(?:\.\d+)+"])
_LABEL = re.compile(r"(?<=[/+])[\w.]+(?==)|(?<=\+ )[\w.]+(?==)")
_PART_SEPARATOR = re.compile(r"/(?=[\w.]+=)")
# Globus prints spaces around the plus sign, and OpenSSL does not.
_VALUE_SEPARATOR = re.compile(rf" ?\+ ?(?=(?:{_KNOWN_LABEL})=)", re.IGNORECASE)
_COMMA_ATTRIBUTE = re.compile(
    r'\s*(?:OID\.)?([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"\s*|((?:[^,+;"\\]|\\.)*))(?:[,+;](?!\s*$)|$)', re.IGNORECASE
)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

LEGACY_PROXY_ENDINGS = ("/CN=proxy", "/CN=limited proxy")


def subject_text(name: x509.Name) -> str:
    """Write a name as OpenSSL does. A part with two values is `/CN=a+UID=b`."""
    return "".join("/" + "+".join(map(_attribute_text, part)) for part in name.rdns)


def flat_text(name: x509.Name) -> str:
    """Write a name as OpenSSL did before 1.1.1. A part with two values is `/CN=a/UID=b`."""
    return "".join(f"/{_attribute_text(attribute)}" for attribute in name)


def _attribute_text(attribute: x509.NameAttribute[str | bytes]) -> str:
    return f"{_LABELS.get(attribute.oid, attribute.oid.dotted_string)}={attribute.value!s}"


def is_ambiguous(name: x509.Name) -> bool:
    """Return whether a value contains a separator and a label, so that the name prints like a different name.

    A host's `CN=host/ce.example.org` is not ambiguous.
    """
    values = [str(attribute.value) for attribute in name]
    return any(_PART_SEPARATOR.search(value) or _VALUE_SEPARATOR.search(value) for value in values)


@lru_cache(maxsize=4096)
def comparable(subject: str) -> str:
    """Return the form in which two spellings of a name are equal.

    Globus ignores the case of ASCII letters, versions of OpenSSL disagree on some labels, and the values within one
    part have no order.
    """
    parts = _PART_SEPARATOR.split(with_usual_labels(subject).translate(_ASCII_LOWER))
    return "/".join("+".join(sorted(_VALUE_SEPARATOR.split(part))) for part in parts)


def with_usual_labels(text: str) -> str:
    """Replace labels such as `Email` by the ones that `comparable` uses, and leave the rest of the text as it is."""
    return _LABEL.sub(lambda label: _SPELLINGS.get(label[0].lower(), label[0]), text)


def attributes(subject: str) -> list[str]:
    """Split a name into its `label=value` pieces."""
    return [piece for part in _PART_SEPARATOR.split(subject)[1:] for piece in _VALUE_SEPARATOR.split(part)]


def has_wildcard(subject: str) -> bool:
    """Return whether an admin meant a `*` as a wildcard. A certificate for several hosts has CN=*.example.org."""
    return bool(re.search(r"(?<!=)\*|\*(?!\.\w)", subject))


def check_name(subject: str) -> None:
    """Raise ValueError, with the reason, if an admin has written a name that no certificate can have."""
    if not re.match(r"/[\w.]+=", subject):
        raise ValueError(f"{subject} is not a name of the form /O=Site/CN=Subject")
    if re.search("[\0\N{REPLACEMENT CHARACTER}]", subject):
        raise ValueError("the escaped bytes are not UTF-8; type the letters themselves")
    if has_wildcard(subject):
        raise ValueError("wildcards are not supported; give each name in full")
    if subject.endswith(LEGACY_PROXY_ENDINGS):
        raise ValueError("this is the name of a proxy; give the name of its owner")
    if subject.endswith("/"):
        raise ValueError("a name does not end with a slash")
    for attribute in attributes(subject):
        label, _, value = attribute.partition("=")
        if not re.fullmatch(_KNOWN_LABEL, label, re.IGNORECASE):
            raise ValueError(f"{label}= is not a known part of a name")
        if not value:
            raise ValueError(f"{label}= has no value")


def from_commas(text: str) -> str:
    """Rewrite `CN=Ada,O=Lab` (RFC 2253) or `O = Lab, CN = Ada` (OpenSSL) with slashes, in the order given.

    Raises ValueError if the text is neither.
    """
    subject, position = "", 0
    while position < len(text):
        attribute = _COMMA_ATTRIBUTE.match(text, position)
        if attribute is None:
            raise ValueError(f"{text} is not a name such as /O=Site/CN=Subject or CN=Subject,O=Site")
        label, quoted, bare = attribute.groups(default="")
        if re.fullmatch(r"#(?:0c|13|14|16)[0-7][0-9a-f](?:[0-9a-f]{2})+\s*", bare, re.IGNORECASE):
            # RFC 2253 gives the value of a label that it does not know as DER: a type, a length and the text.
            value = bytes.fromhex(bare[5:]).decode(errors="replace")
        elif bare.startswith("#"):
            raise ValueError(f"the value of {label} cannot be decoded; type it as text")
        else:
            value = unescape(quoted or bare, hex_prefix="x?")
        subject += f"/{label}={value}"
        position = attribute.end()
    return subject


def unescape(text: str, hex_prefix: str = "x") -> str:
    r"""Undo escapes. OpenSSL prints each byte of an accented letter as \xC3; other backslashes quote a character."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]

    pattern = rf"\\(?:{hex_prefix}([0-9A-Fa-f]{{2}})|(.))".encode()
    return re.sub(pattern, byte, text.encode()).decode(errors="replace")
