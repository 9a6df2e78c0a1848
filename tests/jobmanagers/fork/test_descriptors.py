"""The fork manager in an agent that has no descriptor to spare for a while."""

import errno
import os

import pytest
from twisted.internet import reactor

from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause
from jobmanagers.fork import manager
from tests.lab import wait_until
from tests.lab.reactor_thread import in_reactor


@pytest.fixture
def fork(reactor_use, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "_RETRY_SECONDS", 0.01)
    fork = manager.ForkManager(reactor, tmp_path, lambda job, status: fork.outcomes.update({job: status.outcome}))
    fork.outcomes = {}
    in_reactor(fork.startService)
    yield fork
    in_reactor(fork.stopService)


@pytest.mark.parametrize(("owner", "name"), [(reactor, "spawnProcess"), (os, "open")])
def test_jobs_wait_for_a_descriptor_and_can_be_cancelled_meanwhile(fork, tmp_path, monkeypatch, owner, name):
    refused = []

    def refuse(*arguments, **_):
        refused.append(arguments)
        raise OSError(errno.EMFILE, "Too many open files")

    def job(script):
        return JobDescription("/bin/sh", str(tmp_path), str(tmp_path), arguments=("-c", script))

    with monkeypatch.context() as shortage:
        shortage.setattr(owner, name, refuse)
        in_reactor(fork.submit, "ends", job("echo >>runs; exit 3"))
        in_reactor(fork.submit, "cancelled", job("sleep 60"))
        wait_until(lambda: len(refused) > 10, "some tries")
        in_reactor(fork.cancel, "cancelled", job("sleep 60"))
    wait_until(lambda: fork.outcomes.get("ends") and fork.outcomes.get("cancelled"), "both ends")
    assert (fork.outcomes["ends"].exit_code, fork.outcomes["cancelled"].fault.cause) == (3, Cause.CANCELLED)
    assert (tmp_path / "runs").read_text() == "\n"
