"""Receiving a proxy: the gateway makes a key, and the client signs a certificate for it.

A key takes some 50 ms to make, which is most of what GRAM5 spends on a job. So keys are made ahead of time, and in a
rush one serves again where that gives a stolen proxy nothing more: only for the same client certificate, and only once
its proxy is limited and lasts as long as that certificate does.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from twisted.internet.defer import DeferredLock, DeferredQueue
from twisted.internet.threads import deferToThread

from gateway.security.proxies import UNREADABLE, Chain, Credential, Policy, PrivateKey, expiry, new_key, proxy_policy
from gateway.security.trust import Identity, Trust
from infoprovider.background import in_background
from jobmanagers.faults import Cause, JobError

STOCK = 32
RUSH_SECONDS = 2  # a client is in a rush if it asks for as many keys as the stock holds within this time
MOST_WAITING = 512  # delegations of one identity that wait for a key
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
        is_their_proxy = identity.subject == subject and proxy_policy(chain[0]) is not None
        if not is_their_proxy or chain[0].public_key() != self.key.public_key():
            raise _not_the_callers()
        return Credential(identity.chain, self.key)


@dataclass
class _History:
    """Of one client certificate."""

    asked: deque[float] = field(default_factory=lambda: deque(maxlen=STOCK))  # by a clock that stops while it waits
    waited: float = 0
    reusable: Offer | None = None
    barred: bool = False  # it has delegated a proxy that no used key may have

    @property
    def in_a_rush(self) -> bool:
        return len(self.asked) == STOCK and self.asked[-1] - self.asked[0] < RUSH_SECONDS

    def bar(self) -> None:
        self.reusable, self.barred = None, True


class Delegations:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._stock: DeferredQueue[Offer] = DeferredQueue()
        self._decoy: Offer | None = None
        self._making = False
        self._histories: dict[x509.Certificate, _History] = {}
        self._turns: defaultdict[str, DeferredLock] = defaultdict(DeferredLock)
        self._restock()

    async def fresh(self) -> Offer:
        offer = self._stock.get()
        self._restock()
        return await offer

    async def decoy(self) -> Offer:
        """For a caller who is to be refused. What they sign for it is never accepted."""
        if self._decoy is None:
            offer = await self.fresh()
            self._decoy = self._decoy or offer
        return self._decoy

    async def in_turn(self, identity: str) -> Offer:
        """A fresh key, once the identity's turn has come."""
        async with self._turn(identity):
            return await self.fresh()

    async def offer(self, client: Identity) -> Offer:
        history = self._history(client)
        history.asked.append(self._reactor.seconds() - history.waited)
        if history.in_a_rush and history.reusable:
            return history.reusable
        async with self._turn(client.subject):
            since = self._reactor.seconds()
            offer = (history.in_a_rush and history.reusable) or await self.fresh()
            history.waited += self._reactor.seconds() - since
        return offer

    def accept(self, offer: Offer, certificate: x509.Certificate, client: Identity, trust: Trust) -> Credential:
        """For GSI, where the client signs with the certificate that it connected with."""
        if offer is self._decoy:
            raise JobError(Cause.UNAVAILABLE, "you were let in only a moment ago; submit again")
        if offer.earlier:
            return self._accept_again(offer.earlier, certificate, client)
        credential = offer.credential((certificate, *client.chain), client.subject, trust)
        history = self._history(client)
        if proxy_policy(certificate) is Policy.FULL:
            history.bar()
        elif credential.expires == expiry(client.chain) and not (history.barred or history.reusable):
            history.reusable = Offer(offer.key, offer.request, credential)
        return credential

    def _accept_again(self, earlier: Credential, certificate: x509.Certificate, client: Identity) -> Credential:
        """The new certificate is dropped for the earlier one, so it must be that one's equal."""
        try:
            certificate.verify_directly_issued_by(client.chain[0])
            policy, key, expires = proxy_policy(certificate), certificate.public_key(), expiry([certificate])
        except (*UNREADABLE, InvalidSignature):
            raise _not_the_callers() from None
        if policy is None or key != earlier.key.public_key():
            raise _not_the_callers()
        if policy is Policy.FULL or expires < earlier.expires:
            self._history(client).bar()
            raise JobError(Cause.UNAVAILABLE, "this proxy differs from those that you just delegated; submit again")
        return earlier

    def _turn(self, identity: str) -> DeferredLock:
        """Each identity has one place in the line for keys, so that a busy one cannot starve the rest."""
        if len(self._turns[identity].waiting) >= MOST_WAITING:
            raise JobError(Cause.UNAVAILABLE, f"{MOST_WAITING} delegations of {identity} already wait for a key")
        return self._turns[identity]

    def _history(self, client: Identity) -> _History:
        if len(self._histories) > _MOST_CLIENTS:
            self._histories.clear()
        return self._histories.setdefault(client.chain[0], _History())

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
