"""Verifies the signatures that `cryptography` has no method for: VOMS's, and SHA-1 on a revocation list."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa


def has_signed(signer: x509.Certificate, data: bytes, signature: bytes, digest: hashes.HashAlgorithm) -> bool:
    """Return whether the certificate's key made this signature. Only an RSA or an EC key can have."""
    key = signer.public_key()
    try:
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, data, padding.PKCS1v15(), digest)
        elif isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, data, ec.ECDSA(digest))
        else:
            return False
    except InvalidSignature:
        return False
    return True
