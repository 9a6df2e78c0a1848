"""A user's long-lived certificate and key, in PEM or as a browser exports them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.serialization import pkcs12

from gateway.security.proxies import Credential, PrivateKey
from jobmanagers.faults import Cause, JobError, using_file


def load_certificate(cert: Path, key: Path, pass_phrase: Callable[[], bytes]) -> Credential:
    """Load a certificate and its key. `pass_phrase` is called only if the key is encrypted. Raises `JobError`.

    A .p12 or .pfx file holds its own key, so `key` is then not used.
    """
    with using_file("the certificate", cert):
        content = cert.read_bytes()
    if cert.suffix.lower() in (".p12", ".pfx"):
        with suppress(ValueError):
            return _from_pkcs12(content, None)
        try:
            return _from_pkcs12(content, pass_phrase())
        except ValueError:
            raise JobError(Cause.NOT_AUTHORISED, f"{cert}: the pass phrase is wrong, or it holds no key") from None
    with using_file("the key", key):
        secret = key.read_bytes()
    is_locked = b"ENCRYPTED" in secret
    try:
        return Credential.from_pem(content + b"\n" + secret, pass_phrase() if is_locked else None)
    except ValueError:
        hint = "the pass phrase is wrong, or " if is_locked else ""
        raise JobError(Cause.NOT_AUTHORISED, f"{hint}{cert} and {key} are not a PEM certificate and its key") from None


def _from_pkcs12(content: bytes, pass_phrase: bytes | None) -> Credential:
    key, certificate, _authorities = pkcs12.load_key_and_certificates(content, pass_phrase)
    if not isinstance(key, PrivateKey) or not certificate:
        raise ValueError("no key")
    return Credential((certificate,), key)
