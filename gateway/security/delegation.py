"""Receiving a proxy: the gateway makes a key, and the client signs a certificate for it.

A key takes some 50 ms to make, which is most of what GRAM5 spends on a job. So keys are made ahead of time, and a
client certificate that has delegated a limited proxy, for as long as it lasts itself, gets that same proxy for each job
that asks for its equal. A proxy stolen from one of those jobs gains nothing from the others.

What a client will sign is not known until it has signed. So such a client is offered a go-between: a key of its own
that no job ever gets. If it signs anything else for that, the go-between passes it on to a new key.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from twisted.internet.defer import DeferredQueue
from twisted.internet.threads import deferToThread

from gateway.security.proxies import (
    UNREADABLE,
    Chain,
    Credential,
    Policy,
    PrivateKey,
    expiry,
    limits_path,
    new_key,
    proxy_policy,
)
from gateway.security.trust import Identity, Trust
from infoprovider.support.background import in_background
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError

STOCK = 32
MAX_WAITING = 512  # delegations of one identity that wait for a key
_MAX_CLIENTS = 1024


@dataclass(frozen=True)
class KeyOffer:
    key: PrivateKey
    request: x509.CertificateSigningRequest
    usual: Credential | None = None  # for a go-between, the proxy that its client's jobs share

    @classmethod
    def new(cls) -> "KeyOffer":
        key = new_key()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "proxy")])
        return cls(key, x509.CertificateSigningRequestBuilder(name).sign(key, hashes.SHA256()))

    def credential(self, chain: Chain, subject: str, trust: Trust) -> Credential:
        """The key with the chain that was sent for it, if that is a proxy of the subject's."""
        identity = trust.identify(chain)
        is_their_proxy = identity.subject == subject and proxy_policy(chain[0]) is not None
        if not is_their_proxy or chain[0].public_key() != self.key.public_key():
            problem = "the delegated certificate is not a proxy of the caller's for the key offered"
            raise JobError(Cause.NOT_AUTHORISED, problem)
        return Credential(identity.chain, self.key)


class Delegations:
    def __init__(self) -> None:
        self._stock: DeferredQueue[KeyOffer] = DeferredQueue()
        self._making = False
        self._turns: defaultdict[str, Lock] = defaultdict(Lock)
        self._decoy: KeyOffer | None = None
        self._usual: dict[x509.Certificate, Credential] = {}  # these two are by client certificate
        self._go_betweens: dict[x509.Certificate, KeyOffer] = {}
        self._restock()

    async def in_turn(self, identity: str) -> KeyOffer:
        """A new key. Each identity has one place in the line for them, so that a busy one cannot starve the rest."""
        if len(self._turns[identity].waiting) >= MAX_WAITING:
            raise JobError(Cause.UNAVAILABLE, f"{MAX_WAITING} delegations of {identity} already wait for a key")
        async with self._turns[identity]:
            offer = self._stock.get()
            self._restock()
            return await offer

    async def decoy(self) -> KeyOffer:
        """For a caller who is to be refused. What they sign for it is never accepted."""
        if self._decoy is None:
            offer = await self.in_turn("strangers")
            self._decoy = self._decoy or offer
        return self._decoy

    async def offer(self, client: Identity) -> KeyOffer:
        certificate = client.chain[0]
        if go_between := self._go_betweens.get(certificate):
            return go_between
        offer = await self.in_turn(client.subject)
        if usual := self._usual.get(certificate):
            return self._go_betweens.setdefault(certificate, replace(offer, usual=usual))
        return offer

    async def accept(self, offer: KeyOffer, signed: x509.Certificate, client: Identity, trust: Trust) -> Credential:
        """For GSI, where the client signs with the certificate that it connected with."""
        if offer is self._decoy:
            raise JobError(Cause.UNAVAILABLE, "you were let in only a moment ago; submit again")
        if offer.usual and _is_the_usual(signed, offer, client):
            return offer.usual
        received = offer.credential((signed, *client.chain), client.subject, trust)
        if offer.usual:
            own = await self.in_turn(client.subject)
            passed_on = received.sign_proxy(own.key.public_key(), proxy_policy(signed) or Policy.LIMITED)
            return own.credential((passed_on, *received.chain), client.subject, trust)
        # A go-between makes a chain longer, so it is not for a client whose chain may not grow.
        if _is_the_usual(signed, offer, client) and not any(map(limits_path, received.chain)):
            if len(self._usual) >= _MAX_CLIENTS:
                self._usual, self._go_betweens = {}, {}
            self._usual.setdefault(client.chain[0], received)
        return received

    def _restock(self) -> None:
        async def make() -> None:
            try:
                while len(self._stock.pending) < STOCK:
                    # cryptography lets go of the GIL while it looks for primes.
                    self._stock.put(await deferToThread(KeyOffer.new))
            finally:
                self._making = False

        if not self._making:
            self._making = True
            in_background(make())


def _is_the_usual(signed: x509.Certificate, offer: KeyOffer, client: Identity) -> bool:
    """Whether it is the client's limited proxy for the key offered, and lasts as long as the client's own."""
    try:
        signed.verify_directly_issued_by(client.chain[0])
        is_limited = proxy_policy(signed) is Policy.LIMITED
        return is_limited and signed.public_key() == offer.key.public_key() and expiry([signed]) >= expiry(client.chain)
    except (*UNREADABLE, InvalidSignature):
        return False
