"""When a credential expires. Nothing is verified here: this is only for telling its owner."""

import base64
import calendar
import json
import re
from contextlib import suppress

from gateway.client.credentials import Identity, Proxy

_CERTIFICATE = rb"-----BEGIN CERTIFICATE-----(.*?)-----END"
# A period of validity in DER: a sequence of two times. Certificates have one, and so do VOMS attributes.
_VALIDITY = rb"\x30[\x1e\x20\x22](?:\x17\x0d\d{12}|\x18\x0f\d{14})Z(?:\x17\x0d(\d{12})|\x18\x0f(\d{14}))Z"
_LAST_TIME = 253402214400  # in the year 9999


def expires_at(identity: Identity) -> float | None:
    """Return when the credential, or the first part of it, expires. None if it does not say. Raises `JobError`."""
    if not isinstance(identity, Proxy):
        end = token_claims(identity.read()).get("exp")
        return end if isinstance(end, int | float) and 0 <= end < _LAST_TIME else None
    # To import a library that parses certificates would slow down every submission.
    with suppress(ValueError):
        der = b"".join(map(base64.b64decode, re.findall(_CERTIFICATE, identity.pem(), re.DOTALL)))
        end = min(long or b"20" + short for short, long in re.findall(_VALIDITY, der))
        return calendar.timegm((int(end[:4]), *(int(end[at : at + 2]) for at in range(4, 14, 2))))
    return None


def token_claims(token: str) -> dict[str, object]:
    """Return what a JSON Web Token says. Any other token says nothing."""
    with suppress(ValueError, IndexError, RecursionError):
        if isinstance(claims := json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")), dict):
            return claims
    return {}
