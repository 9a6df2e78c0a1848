"""ARC's delegation calls: the gateway sends a certificate request, and the caller signs a proxy for its key.

A token is delegated in one step, in a header.
"""

import re
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Literal

import jwt
import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.security.access import Access
from gateway.security.delegation import Delegations, KeyOffer
from gateway.security.proxies import UNREADABLE
from gateway.server.audit import audit
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.job import CredentialUse, Job
from gateway.server.jobs.store import JobStore
from gateway.server.rest.arc import wire
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.delegations import DelegationStore
from gateway.server.rest.exchange import HttpError
from gateway.server.rest.router import Call
from jobmanagers.faults import Cause, Fault, JobError

_PEM = "application/x-pem-file"
_TOKEN_HEADER = "X-Token-Delegation"
_LAST_TIME = 2**32
_MAX_OFFERS = 256  # unanswered certificate requests for one identity
_MAX_CHAIN_BYTES = 1 << 17


class TypeQuery(msgspec.Struct):
    type: Literal["x509", "jwt"] | None = None


@dataclass(frozen=True)
class DelegationCalls:
    """The handlers of ARC's delegation routes."""

    access: Access
    delegations: Delegations
    job_control: JobControl
    job_store: JobStore
    bulk: Bulk
    store: DelegationStore
    offers: defaultdict[str, dict[str, KeyOffer]] = field(default_factory=lambda: defaultdict(dict))  # by owner and id

    async def list(self, call: Call) -> None:
        wanted, known = call.options(TypeQuery).type, self.store.of(call.caller.identity)
        records = [{"id": id, "type": "jwt" if each.is_token else "x509"} for id, each in known.items()]
        chosen = [record for record in records if wanted in (None, record["type"])]
        if b"/1.0/" in call.exchange.path:
            chosen = [{"id": record["id"]} for record in chosen]
        await wire.send_records(call, HTTPStatus.OK, "delegation", wire.as_async(chosen))

    async def new(self, call: Call) -> None:
        id = secrets.token_hex(8)
        call.exchange.setHeader("Location", f"{call.exchange.path.decode('latin-1').rstrip('/')}/{id}")
        if call.options(TypeQuery).type == "jwt":
            await self._save(call, id, *_delegated_token(call))
            call.exchange.reply(HTTPStatus.CREATED)
        else:
            await self._offer(call, id)

    async def renew(self, call: Call) -> None:
        id = call.parts["id"]
        if self.store.find(call.caller.identity, id).is_token:
            await self._save(call, id, *_delegated_token(call))
            call.exchange.reply(HTTPStatus.OK)
        else:
            await self._offer(call, id)

    async def get(self, call: Call) -> None:
        """Reply with a proxy's certificates, and never with its key or with a token."""
        owner, id = call.caller.identity, call.parts["id"]
        if self.store.find(owner, id).is_token:
            # DIRAC asks for every delegation that it finds, and passes over one only after this status.
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, f"the delegation {id} is a token, and stays secret")
        chain = x509.load_pem_x509_certificates((await self.store.read(owner, id)).encode())
        call.exchange.reply(HTTPStatus.OK, b"".join(each.public_bytes(Encoding.PEM) for each in chain), _PEM)

    async def complete(self, call: Call) -> None:
        """Take the signed proxy."""
        owner, id, trust = call.caller.identity, call.parts["id"], self.access.trust
        offer = self.offers[owner].get(id)
        if offer is None:
            message = f"no certificate request of yours is open as {id[:40]}; ask for a new one"
            raise HttpError(HTTPStatus.NOT_FOUND, Cause.BAD_VALUE, message)
        try:
            chain = tuple(x509.load_pem_x509_certificates(await call.exchange.read_all(_MAX_CHAIN_BYTES)))
        except UNREADABLE:
            raise JobError(Cause.SYNTAX, "the body must be the signed proxy and its chain, in PEM") from None
        # A token names no subject, so its bearer may delegate any proxy whose key they hold.
        subject = trust.identify(chain).subject if call.caller.has_token else owner
        proxy = offer.credential(chain, subject, trust)
        self.access.check_delegated(proxy.chain)
        self.offers[owner].pop(id, None)
        await self._save(call, id, proxy.pem, proxy.expires, subject)
        call.exchange.reply(HTTPStatus.OK)

    async def delete(self, call: Call) -> None:
        owner, id = call.caller.identity, call.parts["id"]
        # A client that could not sign a request deletes it.
        was_open = self.offers[owner].pop(id, None) is not None
        if id in self.store.of(owner) or not was_open:
            await self.store.delete(owner, id)
        call.exchange.reply(HTTPStatus.ACCEPTED)

    async def _save(self, call: Call, id: str, credential: str, expires: float, subject: str | None = None) -> None:
        """Store a credential. If this renews a delegation, give it to the jobs that use that one."""
        owner = call.caller.identity
        is_renewal = id in self.store.of(owner)
        await self.store.save(owner, id, credential, expires)
        audit("proxy.delegated" if subject else "token.delegated", identity=owner, delegation=id, subject=subject)
        if is_renewal:
            use = CredentialUse.of(call.caller.principal, call.caller.address, "renew")
            await self._renew_jobs(owner, id, credential, use)

    async def _offer(self, call: Call, id: str) -> None:
        """Reply with a certificate request for a new key."""
        offer = await self.delegations.new_offer(call.caller.identity)
        offers = self.offers[call.caller.identity]
        offers[id] = offer
        if len(offers) > _MAX_OFFERS:
            del offers[next(iter(offers))]
        call.exchange.reply(HTTPStatus.CREATED, offer.request.public_bytes(Encoding.PEM), _PEM)

    async def _renew_jobs(self, owner: str, id: str, proxy: str, use: CredentialUse) -> None:
        async def renew(job_id: str) -> Job:
            self.job_control.note_credential(await self.job_control.find(job_id, owner), use)
            return await self.job_control.renew(job_id, owner, proxy)

        job_ids = [job.id for job in self.job_store.live.values() if job.delegation == id and job.owner == owner]
        missed = [
            f"{job_id}: {result.message}"
            async for job_id, result in self.bulk.map(job_ids, renew)
            if isinstance(result, Fault) and result.cause is not Cause.UNKNOWN_JOB
        ]
        if missed:
            raise JobError(Cause.UNAVAILABLE, f"{len(missed)} jobs did not get the new credential, such as {missed[0]}")


def _delegated_token(call: Call) -> tuple[str, float]:
    """Return the token in the request's header, and when it expires. It is for storage, which verifies it."""
    header = re.fullmatch(r"(?i:bearer +)?([A-Za-z0-9_][\w.~+/=:-]*)", call.exchange.header(_TOKEN_HEADER), re.ASCII)
    if not header:
        raise JobError(Cause.BAD_VALUE, f"to delegate a token, send it in the header {_TOKEN_HEADER}")
    expires = time.time()
    # Some storage takes tokens that are not JWTs.
    with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError, OverflowError):
        expires = min(int(jwt.decode(header[1], options={"verify_signature": False})["exp"]), _LAST_TIME)
    return header[1], max(expires, time.time())
