"""Receives a delegated proxy: the gateway makes a key, and the client signs a certificate for it.

A key takes about 50 ms to make, which is most of the time that GRAM5 spends on a job. So keys are made in advance, and
some proxies are shared. When a client certificate delegates a limited proxy that lasts as long as the certificate
itself, its later jobs that delegate the same kind get that first proxy. Someone who steals the proxy from one of those
jobs gains nothing from the others.

The gateway cannot know what a client will sign until it has signed. So a client that has a shared proxy is offered a
relay key: a key for that client alone, which no job ever gets. If the client signs any other kind of proxy, the gateway
uses the relay key to delegate that proxy on to a new key.
"""

import os
from collections import defaultdict
from dataclasses import dataclass, replace

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from twisted.internet.defer import DeferredQueue
from twisted.internet.threads import deferToThread

from gateway.security import proxies
from gateway.security.proxies import UNREADABLE, Chain, Credential, Policy, PrivateKey, expiry, proxy_policy
from gateway.security.trust import Identity, Trust
from infoprovider.support.background import in_background
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError

STOCK = 32  # keys that are made in advance
MAX_WAITING = 512  # delegations of one identity that wait for a key
_MAX_CLIENTS = 1024
KEY_THREADS = min(4, os.cpu_count() or 1)  # while a client waits for a key; otherwise one


@dataclass(frozen=True)
class KeyOffer:
    """A new key, with the certificate request that the client is asked to sign."""

    key: PrivateKey
    request: x509.CertificateSigningRequest
    shared: Credential | None = None  # for a relay key, the proxy that its client's jobs share

    @classmethod
    def new(cls) -> "KeyOffer":
        key = proxies.new_key()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "proxy")])
        return cls(key, x509.CertificateSigningRequestBuilder(name).sign(key, hashes.SHA256()))

    def credential(self, chain: Chain, subject: str, trust: Trust) -> Credential:
        """Join the key with the chain that the client sent.

        Raises `JobError` unless that is `subject`'s proxy for it.
        """
        identity = trust.identify(chain)
        is_subjects_proxy = identity.subject == subject and proxy_policy(chain[0]) is not None
        if not is_subjects_proxy or chain[0].public_key() != self.key.public_key():
            problem = "the delegated certificate is not a proxy of the caller's for the key offered"
            raise JobError(Cause.NOT_AUTHORISED, problem)
        return Credential(identity.chain, self.key)


class Delegations:
    """Offers keys to clients, and accepts the proxies that they sign."""

    def __init__(self) -> None:
        self._stock: DeferredQueue[KeyOffer] = DeferredQueue()
        self._keys_in_progress = 0
        self._locks: defaultdict[str, Lock] = defaultdict(Lock)
        self._decoy: KeyOffer | None = None
        self._shared_proxies: dict[x509.Certificate, Credential] = {}  # these two are by client certificate
        self._relay_offers: dict[x509.Certificate, KeyOffer] = {}
        self._restock()

    async def new_offer(self, identity: str) -> KeyOffer:
        """Return a new key.

        Each identity has one place in the queue for keys, so a busy one cannot starve the others.
        """
        if len(self._locks[identity].waiting) >= MAX_WAITING:
            raise JobError(Cause.UNAVAILABLE, f"{MAX_WAITING} delegations of {identity} already wait for a key")
        async with self._locks[identity]:
            offer = self._stock.get()
            self._restock()
            return await offer

    async def decoy(self) -> KeyOffer:
        """Return the one key that is offered to all callers who will be refused. A proxy for it is never accepted."""
        if self._decoy is None:
            offer = await self.new_offer("strangers")
            self._decoy = self._decoy or offer
        return self._decoy

    async def offer(self, client: Identity) -> KeyOffer:
        """Return the key to offer to a GSI client: its relay key if it has a shared proxy, or else a new key."""
        certificate = client.chain[0]
        if relay_offer := self._relay_offers.get(certificate):
            return relay_offer
        offer = await self.new_offer(client.subject)
        if shared := self._shared_proxies.get(certificate):
            return self._relay_offers.setdefault(certificate, replace(offer, shared=shared))
        return offer

    async def accept(self, offer: KeyOffer, signed: x509.Certificate, client: Identity, trust: Trust) -> Credential:
        """Return the job's proxy after a GSI delegation, where the client signs with its TLS certificate.

        Raises `JobError` if `signed` is not the client's proxy for the offered key.
        """
        if offer is self._decoy:
            raise JobError(Cause.UNAVAILABLE, "you were let in only a moment ago; submit again")
        if offer.shared and _is_shareable(signed, offer, client):
            return offer.shared
        received = offer.credential((signed, *client.chain), client.subject, trust)
        if offer.shared:
            new_offer = await self.new_offer(client.subject)
            relayed = received.sign_proxy(new_offer.key.public_key(), proxy_policy(signed) or Policy.LIMITED)
            return new_offer.credential((relayed, *received.chain), client.subject, trust)
        # A relay key makes a chain longer, so a client whose chain has a length limit cannot have one.
        if _is_shareable(signed, offer, client) and not any(map(proxies.limits_path, received.chain)):
            if len(self._shared_proxies) >= _MAX_CLIENTS:
                self._shared_proxies, self._relay_offers = {}, {}
            self._shared_proxies.setdefault(client.chain[0], received)
        return received

    def _restock(self) -> None:
        """Start making keys, unless the stock is full or enough are being made."""
        threads = KEY_THREADS if self._stock.waiting else 1
        missing = STOCK - len(self._stock.pending)
        for _ in range(min(threads, missing) - self._keys_in_progress):
            in_background(self._make_key())

    async def _make_key(self) -> None:
        self._keys_in_progress += 1
        try:
            # cryptography releases the GIL while it looks for primes.
            offer = await deferToThread(KeyOffer.new)
        finally:
            self._keys_in_progress -= 1
        self._stock.put(offer)
        self._restock()


def _is_shareable(signed: x509.Certificate, offer: KeyOffer, client: Identity) -> bool:
    """Return whether `signed` is the client's limited proxy for the offered key, and lasts as long as its chain."""
    try:
        signed.verify_directly_issued_by(client.chain[0])
        is_limited = proxy_policy(signed) is Policy.LIMITED
        return is_limited and signed.public_key() == offer.key.public_key() and expiry([signed]) >= expiry(client.chain)
    except (*UNREADABLE, InvalidSignature):
        return False
