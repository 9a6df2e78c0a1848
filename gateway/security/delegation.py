"""Receiving a proxy: the gateway makes a key, and the client signs a certificate for it.

A key takes some 50 ms to make, which is most of what GRAM5 spends on a job. So keys are made ahead of time, and in a
rush one serves again where that gives a stolen proxy nothing more: only for the same client certificate, and only once
its proxy is limited and lasts as long as that certificate does.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from twisted.internet.defer import DeferredQueue
from twisted.internet.threads import deferToThread

from gateway.security.proxies import Chain, Credential, Policy, PrivateKey, expiry, new_key, proxy_policy
from gateway.security.trust import Identity, Trust
from infoprovider.background import in_background
from jobmanagers.faults import Cause, JobError

STOCK = 32
RUSH_SECONDS = 2  # a rush is as many delegations as the stock holds, within this time
_MOST_CLIENTS = 1024


@dataclass(frozen=True)
class Offer:
    key: PrivateKey
    request: x509.CertificateSigningRequest
    earlier: Credential | None = None  # the proxy that this key already has

    @classmethod
    def new(cls) -> "Offer":
        key = new_key()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "proxy")])
        return cls(key, x509.CertificateSigningRequestBuilder(name).sign(key, hashes.SHA256()))

    def credential(self, chain: Chain, subject: str, trust: Trust) -> Credential:
        """The key with the chain that was sent for it, if that is a proxy of the subject's."""
        identity = trust.identify(chain)
        if identity.subject != subject or len(identity.chain) == 1 or chain[0].public_key() != self.key.public_key():
            raise _not_the_callers()
        return Credential(identity.chain, self.key)


class Delegations:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._stock: DeferredQueue[Offer] = DeferredQueue()
        self._decoy: Offer | None = None
        self._making = False
        self._recent: deque[float] = deque([0] * STOCK, STOCK)
        self._reusable: dict[x509.Certificate, Offer | None] = {}  # None for a client that delegates in full
        self._restock()

    async def fresh(self) -> Offer:
        offer = self._stock.get()
        self._restock()
        return await offer

    async def decoy(self) -> Offer:
        """For a caller who is to be refused. What they sign for it is never accepted."""
        self._decoy = self._decoy or await self.fresh()
        return self._decoy

    async def offer(self, client: Identity) -> Offer:
        now = self._reactor.seconds()
        self._recent.append(now)
        rush = now - self._recent[0] < RUSH_SECONDS or not self._stock.pending
        return (rush and self._reusable.get(client.chain[0])) or await self.fresh()

    def accept(self, offer: Offer, certificate: x509.Certificate, client: Identity, trust: Trust) -> Credential:
        """For GSI, where the client signs with the certificate that it connected with."""
        if offer is self._decoy:
            raise JobError(Cause.UNAVAILABLE, "you were let in only a moment ago; submit again")
        if offer.earlier:
            return self._accept_again(offer.earlier, certificate, client)
        credential = offer.credential((certificate, *client.chain), client.subject, trust)
        if len(self._reusable) >= _MOST_CLIENTS:
            self._reusable.clear()
        if proxy_policy(certificate) is Policy.FULL:
            self._reusable[client.chain[0]] = None
        elif credential.expires == expiry(client.chain):
            self._reusable.setdefault(client.chain[0], Offer(offer.key, offer.request, credential))
        return credential

    def _accept_again(self, earlier: Credential, certificate: x509.Certificate, client: Identity) -> Credential:
        """The new certificate is dropped for the earlier one, so it must be that one's equal."""
        try:
            certificate.verify_directly_issued_by(client.chain[0])
            policy = proxy_policy(certificate)
        except (ValueError, TypeError, InvalidSignature):
            raise _not_the_callers() from None
        if policy is None or certificate.public_key() != earlier.key.public_key():
            raise _not_the_callers()
        if policy is Policy.FULL or expiry([certificate]) < earlier.expires:
            self._reusable[client.chain[0]] = None
            raise JobError(Cause.UNAVAILABLE, "this proxy differs from those that you just delegated; submit again")
        return earlier

    def _restock(self) -> None:
        async def make() -> None:
            try:
                while len(self._stock.pending) < STOCK:
                    # cryptography lets go of the GIL while it looks for primes.
                    self._stock.put(await deferToThread(Offer.new))
            finally:
                self._making = False

        if not self._making:
            self._making = True
            in_background(make())


def _not_the_callers() -> JobError:
    return JobError(
        Cause.NOT_AUTHORISED, "the delegated certificate is not a proxy of the caller's for the key offered"
    )
