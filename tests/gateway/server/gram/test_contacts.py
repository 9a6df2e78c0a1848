"""More identities than there are ports for. Here Ada and Ben must share one."""

import pytest

from tests.lab import shell, wait_until
from tests.lab.gram_wire import GramWire, State
from tests.lab.reactor_thread import in_reactor

TRUE = "&(executable=/bin/true)"


@pytest.fixture
def ben(local_gateway, quick_credentials):
    return GramWire(quick_credentials.ben, local_gateway)


def allow_one_port(monkeypatch):
    monkeypatch.setattr("gateway.server.gram.contacts.max_contact_ports", lambda: 1)


def finish(gateway, wire, job):
    wire.await_state(job, State.DONE)
    wait_until(lambda: not gateway.query("SELECT 1 FROM jobs WHERE live"), "the end to be announced")


def test_an_identity_keeps_its_port_until_its_jobs_have_ended(local_gateway, wire, ben, gate, monkeypatch):
    allow_one_port(monkeypatch)
    job = wire.submit(shell(gate.wait))
    assert "all that the gateway's limit of open files allows" in ben.request(TRUE)["gt3-failure-message"]
    gate.open()
    finish(local_gateway, wire, job)

    finish(local_gateway, ben, ben.submit(TRUE))
    with pytest.raises(ConnectionRefusedError):
        wire.query(job, "status")

    wire.submit(TRUE)
    assert wire.query(job, "status")["status"] == State.DONE


def test_a_store_with_too_many_ports_starts_and_serves_the_unfinished_jobs(local_gateway, wire, ben, gate, monkeypatch):
    def restart():
        local_gateway.stop()
        local_gateway.start()
        return [problem.kind for problem in in_reactor(local_gateway._server.health.problems)]

    job = wire.submit(shell(gate.wait))
    ben.await_state(ben.submit(TRUE), State.DONE)
    wait_until(lambda: len(local_gateway.query("SELECT 1 FROM jobs WHERE live")) == 1, "Ben's job to end")
    with monkeypatch.context() as tight:
        allow_one_port(tight)
        assert restart() == []
        wire.await_state(job, State.ACTIVE)

    ben.submit(shell(gate.wait))
    allow_one_port(monkeypatch)
    assert restart() == ["ports"]
    gate.open()
    wait_until(lambda: not in_reactor(local_gateway._server.health.problems), "both jobs to end")
