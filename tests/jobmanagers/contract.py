"""What every `JobManager` must do. To run these tests on a back end, subclass `Contract` as test_contract.py does."""

import signal
from collections import defaultdict
from dataclasses import dataclass, replace
from uuid import uuid4

import pytest
from twisted.internet import reactor

from jobmanagers.backend import ManagerContext
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import Action
from jobmanagers.pool_view import PoolView
from jobmanagers.states import State
from tests.lab import Gate, wait_until
from tests.lab.reactor_thread import in_reactor

# A batch system may say only that the job was removed. The server knows that it asked for that.
CANCELLED = (Cause.CANCELLED, Cause.REMOVED)


@dataclass(frozen=True)
class Job:
    id: str
    description: JobDescription


class Driver:
    """Calls a job manager as an agent does, and keeps its reports."""

    def __init__(self, create_manager, folder):
        self._create_manager = create_manager
        self._folder = folder
        self.records = folder / "records"
        self.records.mkdir()
        self.outages = []

    def start(self):
        """Start a new manager on the same records, with no reports yet."""
        self.reports = reports = defaultdict(list)
        context = ManagerContext(
            reactor=reactor,
            account="",
            records=self.records,
            software={},
            pool=PoolView,
            report=lambda job_id, status: reports[job_id].append(status),
            report_outage=self.outages.append,
        )
        self.manager = in_reactor(self._create_manager, context)
        in_reactor(self.manager.startService)

    def stop(self):
        in_reactor(self.manager.stopService)

    def describe(self, script, job_id=None):
        """Return a job that runs a shell script. `runs` counts how often it starts."""
        job_id = job_id or uuid4().hex[:16]
        folder = self._folder / job_id
        folder.mkdir()
        (folder / "runs").touch()
        program = folder / "job.sh"
        program.write_text(f"#!/bin/sh\necho >>{folder}/runs\n{script}\n")
        program.chmod(0o755)
        environment = (("PATH", "/usr/bin:/bin"),)
        return Job(job_id, JobDescription(str(program), str(folder), str(folder), (), environment, run_id="first"))

    def runs(self, job):
        return (self._folder / job.id / "runs").read_text().count("\n")

    def call(self, job, *methods):
        """Call these methods of the manager, with nothing else happening in between."""

        def call_all():
            for method in methods:
                getattr(self.manager, method)(job.id, job.description)

        in_reactor(call_all)

    def call_for_each(self, jobs, method):
        """Call a method of the manager for all these jobs, with nothing else happening in between."""
        in_reactor(lambda: [getattr(self.manager, method)(job.id, job.description) for job in jobs])

    def submit(self, script):
        job = self.describe(script)
        self.call(job, "submit")
        return job

    def control(self, job, action):
        in_reactor(self.manager.control, job.id, action)

    def was_given(self, job):
        return in_reactor(self.manager.was_given, job.id)

    def await_state(self, job, state):
        """Wait until the latest report has this state, and return that report."""

        def latest():
            return [status for status in self.reports[job.id][-1:] if status.state in (state, State.FINISHING)]

        (status,) = wait_until(latest, f"the job to be {state}")
        assert status.state is state, status
        return status

    def outcome(self, job):
        return self.await_state(job, State.FINISHING).outcome


class Contract:
    """A subclass provides the fixture `create_manager`: a function that takes a `ManagerContext`."""

    backend = None  # the name in BACKENDS
    can_suspend = True

    @pytest.fixture
    def driver(self, reactor_use, create_manager, tmp_path):
        driver = Driver(create_manager, tmp_path)
        driver.start()
        yield driver
        driver.stop()

    @pytest.fixture
    def gate(self, tmp_path):
        gate = Gate(tmp_path)
        yield gate
        gate.open()

    @pytest.fixture
    def running(self, driver, gate):
        """A job that exits with 3 once the gate is opened."""
        job = driver.submit(f"{gate.wait}; exit 3")
        driver.await_state(job, State.RUNNING)
        gate.await_job()
        return job

    def test_each_job_ends_with_its_own_exit_code(self, driver):
        outcomes = [driver.outcome(job) for job in [driver.submit("exit 0"), driver.submit("exit 7")]]
        assert [(outcome.exit_code, outcome.fault) for outcome in outcomes] == [(0, None), (7, None)]

    def test_a_job_that_dies_of_a_signal_has_that_signal_and_no_exit_code(self, driver):
        outcome = driver.outcome(driver.submit("kill -KILL $$"))
        assert (outcome.exit_code, outcome.signal, outcome.fault.cause) == (None, signal.SIGKILL, Cause.SIGNAL)

    def test_the_wall_time_covers_the_jobs_run(self, driver):
        # A batch system may count only whole seconds.
        assert driver.outcome(driver.submit("sleep 1")).wall_time >= 1

    def test_a_missing_executable_is_refused_only_once_the_files_should_be_there(self, driver, tmp_path):
        job = JobDescription(str(tmp_path / "missing"), str(tmp_path), str(tmp_path))
        in_reactor(lambda: driver.manager.check(job, files_ready=False))
        with pytest.raises(JobError, match="missing"):
            in_reactor(lambda: driver.manager.check(job, files_ready=True))

    def test_a_job_runs_once_however_often_and_to_whichever_manager_it_is_submitted(self, driver, gate):
        job = driver.describe(f"{gate.wait}; exit 3")
        driver.call(job, "submit", "submit")
        gate.await_job()
        driver.call(job, "submit")
        driver.stop()
        driver.start()
        driver.call(job, "submit")
        gate.open()
        assert driver.outcome(job).exit_code == 3
        driver.stop()
        driver.start()
        driver.call(job, "submit")
        assert (driver.outcome(job).exit_code, driver.runs(job)) == (3, 1)

    def test_a_job_can_be_cancelled_before_it_is_known_to_have_started(self, driver, gate):
        job = driver.describe(gate.wait)
        driver.call(job, "submit", "cancel")
        assert driver.outcome(job).fault.cause in CANCELLED
        gate.await_empty()

    def test_a_cancel_ends_a_running_job(self, driver, gate, running):
        driver.call(running, "cancel", "cancel")
        assert driver.outcome(running).fault.cause in CANCELLED
        gate.await_empty()

    def test_jobs_that_come_together_are_cancelled_and_end_each_by_itself(self, driver, gate):
        jobs = [driver.describe(f"{gate.wait}; exit {code}") for code in range(4)]
        driver.call_for_each(jobs, "submit")
        wait_until(lambda: all(driver.reports[job.id] for job in jobs), "all jobs to be taken")
        driver.call_for_each(jobs[::2], "cancel")
        assert all(driver.outcome(job).fault.cause in CANCELLED for job in jobs[::2])
        gate.open()
        assert [(driver.outcome(job).exit_code, driver.runs(job)) for job in jobs[1::2]] == [(1, 1), (3, 1)]

    def test_a_new_manager_can_cancel_a_running_job(self, driver, gate, running):
        driver.stop()
        driver.start()
        driver.call(running, "cancel")
        assert driver.outcome(running).fault.cause in CANCELLED
        gate.await_empty()

    def test_a_cancel_after_the_end_reports_the_true_end_again(self, driver):
        job = driver.submit("exit 3")
        driver.outcome(job)
        driver.reports.clear()
        driver.call(job, "cancel")
        outcome = driver.outcome(job)
        assert (outcome.exit_code, outcome.fault) == (3, None)

    def test_a_cancel_of_an_unknown_job_reports_it_as_cancelled(self, driver):
        job = driver.describe("true")
        driver.call(job, "cancel")
        assert (driver.outcome(job).fault.cause, driver.runs(job)) == (Cause.CANCELLED, 0)

    def test_a_new_manager_follows_a_running_job_to_its_end(self, driver, gate, running):
        driver.stop()
        driver.start()
        assert driver.was_given(running)
        driver.call(running, "follow")
        gate.open()
        assert (driver.outcome(running).exit_code, driver.runs(running)) == (3, 1)

    def test_a_new_manager_finds_the_end_of_a_job_that_nobody_followed(self, driver, gate, running):
        driver.stop()
        gate.open()
        gate.await_empty()
        driver.start()
        driver.call(running, "follow")
        assert driver.outcome(running).exit_code == 3

    def test_a_followed_job_that_has_left_no_trace_is_lost_and_is_not_started(self, driver):
        job = driver.describe("true")
        driver.call(job, "follow")
        assert (driver.outcome(job).fault.cause, driver.runs(job)) == (Cause.LOST, 0)

    def test_a_running_job_is_suspended_and_resumed_or_that_is_refused(self, driver, gate, running):
        if self.can_suspend:
            driver.control(running, Action.SUSPEND)
            driver.await_state(running, State.SUSPENDED)
            driver.control(running, Action.RESUME)
            driver.await_state(running, State.RUNNING)
        else:
            with pytest.raises(JobError):
                driver.control(running, Action.SUSPEND)
        gate.open()
        assert (driver.outcome(running).exit_code, driver.runs(running)) == (3, 1)

    def test_a_job_that_has_ended_cannot_be_held_released_suspended_or_resumed(self, driver):
        job = driver.submit("true")
        driver.outcome(job)
        for action in (Action.HOLD, Action.RELEASE, Action.SUSPEND, Action.RESUME):
            with pytest.raises(JobError) as refused:
                driver.control(job, action)
            assert refused.value.fault.cause is Cause.WRONG_STATE

    def test_a_forgotten_job_leaves_no_record_and_its_id_can_run_again(self, driver):
        job = driver.describe("exit 3")
        assert not driver.was_given(job)
        driver.call(job, "submit")
        driver.outcome(job)
        assert driver.was_given(job)

        in_reactor(driver.manager.forget, job.id)
        in_reactor(driver.manager.forget, job.id)

        assert (driver.was_given(job), list(driver.records.iterdir())) == (False, [])
        driver.reports.clear()
        driver.call(Job(job.id, replace(job.description, run_id="second")), "submit")
        assert (driver.outcome(job).exit_code, driver.runs(job)) == (3, 2)
