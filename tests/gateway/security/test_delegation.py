"""A key may serve again only if a proxy stolen from a job gains nothing by that."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from gateway.security import delegation, proxies
from gateway.security.delegation import MAX_WAITING, STOCK, Delegations, KeyOffer
from gateway.security.trust import Trust
from jobmanagers.faults import JobError
from tests.lab.pki import FULL, INDEPENDENT, LIMITED, Holder

LONGER = (-1, 2)  # than the client's own certificate lasts
SHORTER = (-1, 0.5)


class Site:
    """Delegations whose keys are made when the test says so."""

    def __init__(self, ca_dir, monkeypatch):
        self.root = Holder.root()
        self.root.install(ca_dir)
        self.trust, self.orders = Trust(ca_dir), []
        monkeypatch.setattr(proxies, "new_key", lambda: ec.generate_private_key(ec.SECP256R1()))
        monkeypatch.setattr(delegation, "deferToThread", lambda _: self.orders.append(Deferred()) or self.orders[-1])
        self.delegations = Delegations()

    def make_keys(self, limit=STOCK):
        for _ in range(limit):
            if self.orders:
                self.orders.pop().callback(KeyOffer.new())

    def ask(self, client):
        """A list that gets the offer, or the failure, when it comes."""
        answers = []
        Deferred.fromCoroutine(self.delegations.offer(self.trust.identify(client.chain))).addBoth(answers.append)
        return answers

    def offer(self, client):
        self.make_keys()
        return self.ask(client)[0]

    def accept(self, client, offer, signed):
        self.make_keys()
        answers = []
        accepting = self.delegations.accept(offer, signed.certificate, self.trust.identify(client.chain), self.trust)
        Deferred.fromCoroutine(accepting).addBoth(answers.append)
        return answers[0].raiseException() if isinstance(answers[0], Failure) else answers[0]

    def delegate(self, client, policy=LIMITED, days=LONGER):
        offer = self.offer(client)
        return self.accept(client, offer, client.proxy(policy, key=offer.key.public_key(), days=days))


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


@pytest.fixture
def ada(site):
    return site.root.person("O=Lab,CN=Ada").proxy()


@pytest.fixture
def bob(site):
    return site.root.person("O=Lab,CN=Bob").proxy()


def test_a_client_s_jobs_share_its_limited_proxy(site, ada):
    first = site.delegate(ada)
    assert site.delegate(ada) is site.delegate(ada) is first


def test_a_key_that_a_job_has_is_never_offered_again(site, ada):
    first = site.delegate(ada)
    assert site.offer(ada).key is site.offer(ada).key is not first.key


def test_a_key_never_serves_another_client_certificate_even_of_the_same_person(site, ada, bob):
    clients = [ada, ada.proxy(), site.root.person("O=Lab,CN=Ada").proxy(), bob]
    assert len({site.delegate(client).key for client in clients * 2}) == len(clients)
    assert len({site.offer(client).key for client in clients}) == len(clients)


@pytest.mark.parametrize(("policy", "days"), [(FULL, LONGER), (LIMITED, SHORTER)], ids=["full", "short"])
def test_the_key_of_a_full_or_a_short_proxy_never_serves_again(site, ada, policy, days):
    assert (
        len({site.delegate(ada, policy, days).key, site.delegate(ada, policy, days).key, site.delegate(ada).key}) == 3
    )


@pytest.mark.parametrize(("policy", "days"), [(FULL, LONGER), (LIMITED, SHORTER)], ids=["full", "short"])
def test_another_kind_of_proxy_amid_limited_ones_gets_a_key_of_its_own(site, ada, policy, days):
    usual = site.delegate(ada)
    offer = site.offer(ada)
    signed = ada.proxy(policy, key=offer.key.public_key(), days=days)

    one, another = site.accept(ada, offer, signed), site.accept(ada, offer, signed)

    assert len({usual.key, offer.key, one.key, another.key}) == 4
    assert site.trust.identify(one.chain).limited is (policy is LIMITED)
    assert one.expires == site.trust.identify(signed.chain).valid_until
    assert site.delegate(ada) is usual


@pytest.mark.parametrize("used", [False, True], ids=["new key", "used key"])
def test_only_the_caller_s_proxy_for_the_key_offered_is_accepted(site, ada, bob, used):
    if used:
        site.delegate(ada)
    offer = site.offer(ada)
    key = offer.key.public_key()
    own_certificate = site.root.person("O=Lab,CN=Ada", key=key)
    for signed in (bob.proxy(LIMITED, key=key), ada.proxy(LIMITED), ada.proxy(INDEPENDENT, key=key), own_certificate):
        with pytest.raises(JobError):
            site.accept(ada, offer, signed)


def test_a_renewal_must_be_the_owner_s(site, ada, bob):
    offer = site.offer(ada)
    with pytest.raises(JobError, match="not a proxy of the caller's"):
        offer.credential(bob.proxy(key=offer.key.public_key()).chain, "/O=Lab/CN=Ada", site.trust)


def test_refused_callers_share_one_key_for_which_nothing_is_accepted(site, ada):
    offers = []
    for _ in range(2):
        Deferred.fromCoroutine(site.delegations.decoy()).addCallback(offers.append)
    site.make_keys()
    assert offers[0] is offers[1]
    with pytest.raises(JobError, match="submit again"):
        site.accept(ada, offers[0], ada.proxy(key=offers[0].key.public_key()))


def test_one_identity_s_queue_for_keys_is_bounded_and_does_not_hold_up_another(site, ada, bob):
    *_, one_too_many = (site.ask(ada) for _ in range(MAX_WAITING + 2))
    assert "already wait for a key" in one_too_many[0].getErrorMessage()
    bobs = site.ask(bob)
    site.make_keys(2)
    assert isinstance(bobs[0], KeyOffer)


def test_several_keys_are_made_at_once_only_while_a_client_waits(site, ada, monkeypatch):
    monkeypatch.setattr(delegation, "KEY_THREADS", 3)
    assert len(site.orders) == 1
    answers = site.ask(ada)
    assert len(site.orders) == 3
    site.make_keys(3)
    assert isinstance(answers[0], KeyOffer)
    assert len(site.orders) == 1
    site.make_keys(2 * STOCK)
    assert not site.orders
