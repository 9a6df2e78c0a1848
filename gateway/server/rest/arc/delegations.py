"""ARC's delegation calls: the gateway sends a certificate request, and the caller signs a proxy for its key."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Literal

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.security.access import Access
from gateway.security.delegation import Delegations, KeyOffer
from gateway.security.proxies import UNREADABLE
from gateway.server.audit import audit
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.store import JobStore
from gateway.server.rest.arc import wire
from gateway.server.rest.bulk import Bulk
from gateway.server.rest.delegations import TOKEN, DelegationStore
from gateway.server.rest.exchange import HttpError
from gateway.server.rest.router import Call
from jobmanagers.faults import Cause, Fault, JobError

_PEM = "application/x-pem-file"
_MAX_OFFERS = 256  # unanswered certificate requests for one identity
_MAX_CHAIN_BYTES = 1 << 17


class TypeQuery(msgspec.Struct):
    type: Literal["x509", "jwt"] = "x509"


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
        ids = self.store.ids(call.caller.identity) if call.options(TypeQuery).type == "x509" else []
        await wire.send_records(call, HTTPStatus.OK, "delegation", wire.as_async({"id": id} for id in ids))

    async def new(self, call: Call) -> None:
        id = TOKEN if call.options(TypeQuery).type == "jwt" else secrets.token_hex(8)
        call.exchange.setHeader("Location", f"{call.exchange.path.decode('latin-1').rstrip('/')}/{id}")
        await self._offer(call, id)

    async def renew(self, call: Call) -> None:
        id = call.parts["id"]
        if id != TOKEN:
            self.store.check(call.caller.identity, id)
        await self._offer(call, id)

    async def complete(self, call: Call) -> None:
        """Store the signed proxy. If this renews a delegation, give the new proxy to the jobs that use it."""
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
        self.offers[owner].pop(id, None)
        is_renewal = self.store.has(owner, id)
        await self.store.save(owner, id, proxy)
        audit("proxy.delegated", identity=owner, delegation=id, subject=subject)
        if is_renewal:
            await self._renew_jobs(owner, id, proxy.pem)
        call.exchange.reply(HTTPStatus.OK)

    async def delete(self, call: Call) -> None:
        await self.store.delete(call.caller.identity, call.parts["id"])
        call.exchange.reply(HTTPStatus.OK)

    async def _offer(self, call: Call, id: str) -> None:
        """Reply with a certificate request for a new key. A token needs none."""
        if id == TOKEN:
            call.exchange.reply(HTTPStatus.CREATED)
            return
        offer = await self.delegations.new_offer(call.caller.identity)
        offers = self.offers[call.caller.identity]
        offers[id] = offer
        if len(offers) > _MAX_OFFERS:
            del offers[next(iter(offers))]
        call.exchange.reply(HTTPStatus.CREATED, offer.request.public_bytes(Encoding.PEM), _PEM)

    async def _renew_jobs(self, owner: str, id: str, proxy: str) -> None:
        renew = partial(self.job_control.renew, owner=owner, proxy=proxy)
        job_ids = [job.id for job in self.job_store.live.values() if job.delegation == id and job.owner == owner]
        missed = [
            f"{job_id}: {result.message}"
            async for job_id, result in self.bulk.map(job_ids, renew)
            if isinstance(result, Fault) and result.cause is not Cause.UNKNOWN_JOB
        ]
        if missed:
            raise JobError(Cause.UNAVAILABLE, f"{len(missed)} jobs did not get the new proxy, such as {missed[0]}")
