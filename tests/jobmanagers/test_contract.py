"""The job managers' contract, on those that need no other program. tests/peers runs it on the others."""

import pytest

from jobmanagers.backends import BACKENDS
from jobmanagers.batch.manager import BatchManager
from jobmanagers.batch.system import SchedulerBusy, SchedulerUnreachable
from jobmanagers.faults import Cause, JobError
from jobmanagers.fork.backend import ForkBackend, ForkSettings
from jobmanagers.manager import Action
from jobmanagers.states import State
from tests.jobmanagers.contract import Contract
from tests.jobmanagers.toy_batch import ToySystem
from tests.lab import wait_until
from tests.lab.reactor_thread import in_reactor
from tests.peers import condor_contract, test_slurm_contract


def test_every_back_end_runs_the_contract():
    suites = TestFork, condor_contract.TestCondor, test_slurm_contract.TestSlurm
    assert {suite.backend for suite in suites} == set(BACKENDS)


class TestFork(Contract):
    backend = "fork"

    @pytest.fixture
    def create_manager(self):
        return ForkBackend(ForkSettings()).create_manager


class TestBatchManager(Contract):
    """On a made-up scheduler. It also has the failures that a real one cannot be told to have."""

    @pytest.fixture
    def scheduler(self):
        jobs = []
        yield jobs
        for job in jobs:
            if job.is_in_queue:
                job.remove()

    @pytest.fixture
    def create_manager(self, scheduler):
        return lambda context: BatchManager(context, ToySystem(scheduler), reconcile_seconds=0.01)

    def test_a_submit_whose_answer_is_lost_is_not_repeated(self, driver, scheduler, monkeypatch):
        submit = ToySystem.submit

        async def submit_and_time_out(system, job, text):
            await submit(system, job, text)
            raise SchedulerUnreachable("no answer")

        monkeypatch.setattr(ToySystem, "submit", submit_and_time_out)
        assert driver.outcome(driver.submit("exit 3")).exit_code == 3
        assert (len(scheduler), driver.outages) == (1, ["no answer", ""])

    def test_a_job_that_is_reported_suspended_is_resumed_though_the_queue_lags(self, driver, running, monkeypatch):
        driver.control(running, Action.SUSPEND)
        driver.await_state(running, State.SUSPENDED)
        act, asked = ToySystem.act, []

        async def refuse_twice(system, job, action):
            asked.append(action)
            return len(asked) > 2 and await act(system, job, action)

        monkeypatch.setattr(ToySystem, "act", refuse_twice)
        with pytest.raises(JobError):
            driver.control(running, Action.RELEASE)
        assert asked == [Action.RELEASE]
        driver.control(running, Action.RESUME)
        driver.await_state(running, State.RUNNING)

    def test_after_a_crash_a_job_with_a_record_is_looked_for_once(self, driver, monkeypatch):
        find, looked_for = ToySystem.find, []

        async def note_and_find(system, job):
            looked_for.append(job.id)
            return await find(system, job)

        monkeypatch.setattr(ToySystem, "find", note_and_find)
        job = driver.describe("exit 3")
        (driver.records / f"{job.id}.log").touch()
        driver.call(job, "submit")
        assert (driver.outcome(job).exit_code, looked_for) == (3, [job.id])

    def test_a_job_is_not_lost_while_the_scheduler_does_not_answer(self, driver, gate, running, monkeypatch):
        async def time_out(*_):
            raise SchedulerUnreachable("no answer")

        with monkeypatch.context() as patch:
            patch.setattr(ToySystem, "list_queue", time_out)
            wait_until(lambda: driver.outages)
            gate.open()
            gate.await_empty()
        assert (driver.outcome(running).exit_code, driver.outages) == (3, ["no answer", ""])

    def test_a_job_for_which_there_is_no_room_says_so_and_goes_in_when_another_ends(
        self, driver, gate, running, monkeypatch
    ):
        async def refuse_for_now(*_):
            raise SchedulerBusy("the queue is full")

        with monkeypatch.context() as patch:
            patch.setattr(ToySystem, "submit", refuse_for_now)
            job = driver.submit("exit 4")
            wait_until(lambda: in_reactor(driver.manager.explain, job.id, job.description) == "the queue is full")
        gate.open()
        assert driver.outcome(job).exit_code == 4

    def test_a_job_that_the_scheduler_refuses_fails_with_its_reason(self, driver, monkeypatch):
        async def refuse(*_):
            raise JobError(Cause.SCHEDULER, "no such partition")

        monkeypatch.setattr(ToySystem, "submit", refuse)
        assert driver.outcome(driver.submit("true")).fault.message == "no such partition"
