import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from twisted.internet.defer import CancelledError, Deferred, gatherResults

from infoprovider.support.worker import Worker, WorkerError
from tests.lab import wait_until

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
PARENT = """
import os
from twisted.internet import defer, task
from infoprovider.support.worker import Worker

async def main(reactor):
    worker = Worker(reactor, "echo_worker", str, environment=os.environ, deadline=60)
    pid = await worker.call("pid")
    hang = defer.Deferred.fromCoroutine(worker.call("hang"))
    await task.deferLater(reactor, 0.2)
    print(pid, flush=True)
    await hang

task.react(main)
"""


@pytest.fixture
def with_worker(reactor, run):
    def with_worker(test, **options):
        async def session():
            worker = Worker(reactor, "echo_worker", str, environment=ENVIRONMENT, deadline=30, **options)
            try:
                return await test(worker)
            finally:
                await worker.stop()

        return run(session())

    return with_worker


def test_calls_made_at_once_each_get_their_own_reply(with_worker):
    requests = ["one\ntwo", "é" * 500_000, "three"]
    replies = with_worker(
        lambda worker: gatherResults([Deferred.fromCoroutine(worker.call(each)) for each in requests])
    )
    assert replies == requests


def test_a_refusal_reaches_the_caller_and_the_child_lives_on(with_worker):
    async def test(worker):
        before = await worker.call("pid")
        with pytest.raises(WorkerError, match="no such job"):
            await worker.call("refuse")
        assert await worker.call("pid") == before

    with_worker(test)


@pytest.mark.parametrize(("fault", "deadline", "cause"), [("hang", 0.1, "within 0.1 s"), ("crash", 30, "exit code 3")])
def test_a_lost_child_is_gone_and_replaced(with_worker, fault, deadline, cause):
    async def test(worker):
        before = await worker.call("pid")
        with pytest.raises(WorkerError, match=cause):
            await worker.call(fault, deadline)
        assert await worker.call("pid") != before
        assert not psutil.pid_exists(int(before))

    with_worker(test)


def test_the_reply_to_a_cancelled_call_is_not_given_to_the_next(with_worker):
    async def test(worker):
        first = Deferred.fromCoroutine(worker.call("first"))
        first.cancel()
        with pytest.raises(CancelledError):
            await first
        assert await worker.call("second") == "second"

    with_worker(test)


def test_a_stopped_worker_starts_no_new_child(with_worker):
    async def test(worker):
        pid = await worker.call("pid")
        await worker.stop()
        assert not psutil.pid_exists(int(pid))
        with pytest.raises(WorkerError, match="stopped"):
            await worker.call("pid")

    with_worker(test)


def test_a_stuck_child_dies_with_its_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], env=ENVIRONMENT, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(has_ended, "the child to die", timeout=10)
