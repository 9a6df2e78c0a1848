"""A connection that is cancelled while it is being made."""

import pytest
from twisted.internet.address import IPv4Address
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.testing import MemoryReactorClock

from gateway.net.stream import connect


class Resolver:
    def __init__(self, answers):
        self.answers = answers

    def resolveHostName(self, receiver, hostName, portNumber=0, *_, **__):
        if self.answers:
            receiver.addressResolved(IPv4Address("TCP", "127.0.0.1", portNumber))
            receiver.resolutionComplete()


@pytest.mark.parametrize("resolved", [False, True], ids=["while resolving", "while connecting"])
def test_a_cancel_is_not_reported_as_a_failure_to_connect(resolved):
    reactor = MemoryReactorClock()
    reactor.installNameResolver(Resolver(resolved))
    failures = []
    attempt = Deferred.fromCoroutine(connect(reactor, "store.example", 80, 20, None)).addErrback(failures.append)
    reactor.advance(0)
    assert len(reactor.tcpClients) == resolved
    attempt.cancel()
    assert [failure.type for failure in failures] == [CancelledError]
    assert all(connector.stoppedConnecting for connector in reactor.connectors)
