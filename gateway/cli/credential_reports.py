"""Telling the user about their credential: what it is, and whether it will last as long as a job."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from gateway.cli.terminal import clock, note, print_fields
from gateway.client import Cause, JobError, Proxy, Request, TokenFile
from gateway.client.credentials import Identity, find_identity, find_proxy
from gateway.client.lifetimes import expires_at, token_claims


def print_credential(identity: Identity) -> None:
    """Print whose credential it is, and how long it lasts. Raises `JobError` if it is unreadable or has expired."""
    fields = _proxy_fields(identity) if isinstance(identity, Proxy) else _token_fields(identity.read())
    end = expires_at(identity)
    left = math.inf if end is None else end - time.time()
    source = identity.path if isinstance(identity, Proxy | TokenFile) else "$BEARER_TOKEN"
    time_left = _duration(left) if 0 < left < math.inf else None
    print_fields({"From": source, **fields, "Expires": clock(end) or "it does not say", "Time left": time_left})
    if left <= 0:
        remedy = "; `gridgate proxy` makes a new one" if isinstance(identity, Proxy) else ""
        raise JobError(Cause.PROXY_EXPIRED, f"{identity} has expired{remedy}")


def warn_of_expiry(requests: Sequence[Request], seconds: float) -> None:
    """Warn if the user's credential, or the proxy that the jobs got, expires within a time limit of so long."""
    effects = {find_identity(): "The job will go on, but you will need a new one to follow it or fetch its files"}
    if any(each.delegate for each in requests) and (proxy := find_proxy()):
        effects[proxy] = "The job's own proxy expires with it, and a transfer that needs it will then fail"
    for identity, effect in effects.items():
        with suppress(JobError):  # The jobs are submitted, so nothing here may fail the command.
            if (end := expires_at(identity)) and (left := end - time.time()) < seconds:
                when = f"{identity} expires in {_duration(left)}, before the job's time limit of {_duration(seconds)}"
                longer = f"; `gridgate proxy --valid {int(seconds // 3600) + 12}h` makes a longer one"
                note(f"{when}. {effect}{longer if isinstance(identity, Proxy) else ''}")


def _duration(seconds: float) -> str:
    """Write a time as the options take it, such as 1h30m."""
    hours, minutes = divmod(int(max(seconds, 0) // 60), 60)
    amounts = zip((*divmod(hours, 24), minutes), "dhm", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in amounts if amount) or f"{max(seconds, 0):.0f}s"


def _token_fields(token: str) -> dict[str, object]:
    claims = token_claims(token)
    titles = {"Subject": "sub", "Issuer": "iss", "Audience": "aud", "Scopes": "scope", "Groups": "wlcg.groups"}
    fields: dict[str, object] = {"Kind": "token"}
    for title, claim in titles.items():
        value = claims.get(claim)
        fields[title] = " ".join(map(str, value)) if isinstance(value, list) else value
    return fields


def _proxy_fields(proxy: Proxy) -> dict[str, object]:
    from gateway.security.attribute_certificates import read_extension, voms_extension
    from gateway.security.names import subject_text
    from gateway.security.proxies import UNREADABLE, Credential, Policy, proxy_policy

    try:
        chain = Credential.from_pem(proxy.pem()).chain
        signed = [each for each in chain if proxy_policy(each)]
        kind = "proxy" if signed else "certificate"
        if Policy.LIMITED in map(proxy_policy, signed):
            kind = "limited proxy, which cannot submit jobs"
        extension = voms_extension(chain)
        attributes = [fqan for each in read_extension(extension) for fqan in each.fqans] if extension else []
        subject = subject_text(signed[-1].issuer if signed else chain[0].subject)
    except UNREADABLE:
        raise proxy.unusable() from None
    return {"Kind": kind, "Subject": subject, "VO attributes": "\n".join(attributes)}
