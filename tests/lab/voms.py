"""A VO's server, as far as a site sees it: an .lsc file, and attribute certificates with whatever fault a test wants.

It writes the DER by hand. tests/peers/test_voms_proxies.py has the VOMS library judge what it makes.
"""

import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.serialization import Encoding

from tests.lab.pki import VOMS, key_for

SEQUENCE, SET, OCTETS = 0x30, 0x31, 0x04
_ALGORITHMS = {"sha256": "1.2.840.113549.1.1.11", "sha224": "1.2.840.113549.1.1.14"}


def der(tag, *parts):
    content = b"".join(parts)
    size = len(content).to_bytes((len(content).bit_length() + 7) // 8 or 1)
    return bytes([tag, *([0x80 + len(size)] if len(content) > 127 else [])]) + size + content


def oid(dotted):
    first, second, *rest = map(int, dotted.split("."))
    content = b""
    for number in (40 * first + second, *rest):
        shifts = range((max(number.bit_length(), 1) - 1) // 7 * 7, -1, -7)
        content += bytes(number >> shift & 0x7F | (0x80 if shift else 0) for shift in shifts)
    return der(6, content)


def integer(number):
    return der(2, number.to_bytes(number.bit_length() // 8 + 1))


def extension(dotted, value, critical=False):
    return der(SEQUENCE, oid(dotted), der(1, b"\xff") if critical else b"", der(OCTETS, value))


def targets(host):
    return extension(
        "2.5.29.55", der(SEQUENCE, der(SEQUENCE, der(SEQUENCE, der(0xA0, der(0x86, host.encode()))))), True
    )


def proxy_extension(*certificates):
    value = der(SEQUENCE, der(SEQUENCE, *certificates))
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(f"{VOMS}.5"), value)


def slashed(name):
    return "".join(f"/{part.rfc4514_attribute_name}={part.value}" for part in name)


class Vo:
    """`authority` is the `Holder` that signs its server's certificate."""

    def __init__(self, authority, name="lab", host=None):
        self.name, self.host = name, host or f"voms.{name}.example"
        self.server = authority.person(f"O=Lab,CN={self.host}", key_for("voms"))

    def install(self, voms_dir):
        """Has a site know this server, and returns its .lsc file."""
        path = voms_dir / self.name / f"{self.host}.lsc"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{slashed(each.subject)}\n{slashed(each.issuer)}\n" for each in self.server.chain))
        return path

    def proxy(self, person, *fqans, **terms):
        """A proxy of a `Holder`, with these FQANs."""
        return person.proxy(extensions=[proxy_extension(self.certificate(person, *fqans, **terms))])

    def certificate(self, person, *fqans, seconds=(-60, 43200), extensions=(), key=None, vo=None, hash=hashes.SHA256):
        """An attribute certificate. `seconds` are its start and its end, from now."""
        holder, signer = person.chain[-1], self.server.certificate
        algorithm = der(SEQUENCE, oid(_ALGORITHMS[hash.name]), der(5))
        dates = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + each)).encode() for each in seconds)
        uri = der(0xA0, der(0x86, f"{vo or self.name}://{self.host}:15000".encode()))
        granted = der(SEQUENCE, uri, der(SEQUENCE, *(der(OCTETS, fqan.encode()) for fqan in fqans)))
        chain = der(SEQUENCE, der(SEQUENCE, *(each.public_bytes(Encoding.DER) for each in self.server.chain)))
        key_id = der(SEQUENCE, der(0x80, x509.SubjectKeyIdentifier.from_public_key(signer.public_key()).digest))
        usual = extension(f"{VOMS}.10", chain), extension("2.5.29.56", der(5)), extension("2.5.29.35", key_id)
        body = der(
            SEQUENCE,
            integer(1),
            der(SEQUENCE, der(0xA0, _names(holder.subject), integer(holder.serial_number))),
            der(0xA0, _names(signer.subject)),
            algorithm,
            integer(1),
            der(SEQUENCE, *(der(0x18, date) for date in dates)),
            der(SEQUENCE, der(SEQUENCE, oid(f"{VOMS}.4"), der(SET, granted))),
            der(SEQUENCE, *usual, *extensions),
        )
        signature = (key or self.server.key).sign(body, padding.PKCS1v15(), hash())
        return der(SEQUENCE, body, algorithm, der(3, b"\0", signature))


def _names(name):
    return der(SEQUENCE, der(0xA4, name.public_bytes()))
