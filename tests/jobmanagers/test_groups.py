"""How `BatchManager` submits and removes jobs in groups, on a made-up scheduler that can take them so."""

import os

import pytest
from twisted.internet.defer import Deferred, DeferredList

from jobmanagers.batch.line import Line
from jobmanagers.batch.manager import BatchManager
from jobmanagers.batch.system import SchedulerBusy, SchedulerUnreachable, Submitted
from jobmanagers.faults import Cause, JobError
from tests.jobmanagers.contract import CANCELLED, Driver
from tests.jobmanagers.toy_batch import ToySystem
from tests.lab import wait_until
from tests.lab.reactor_thread import in_reactor


class Scheduler:
    """What outlives a manager. A test may replace `before` and `after`, which are awaited around each submission."""

    def __init__(self):
        self.jobs, self.submitted, self.removed, self.looked_up = [], [], [], []

    async def before(self, job_ids):
        pass

    async def after(self, job_ids):
        pass


class GroupingSystem(ToySystem):
    def __init__(self, scheduler):
        super().__init__(scheduler.jobs)
        self._calls_seen = scheduler

    def kind(self, rendered):
        return "odd" if rendered.job.id.startswith("odd") else "any"

    async def submit_group(self, group):
        job_ids = [rendered.job.id for rendered in group]
        assert all(rendered.job.record.exists() for rendered in group)
        await self._calls_seen.before(job_ids)
        for rendered in group:
            await self.submit(rendered.job, rendered.text)
        self._calls_seen.submitted.append(job_ids)
        await self._calls_seen.after(job_ids)
        return Submitted()

    async def read_history(self, jobs):
        self._calls_seen.looked_up.append(len(jobs))
        return await super().read_history(jobs)

    async def remove_group(self, jobs, reason):
        self._calls_seen.removed.append([job.id for job in jobs])
        return await super().remove_group(jobs, reason)


class Pause:
    """Keeps the first call that awaits it in flight."""

    def __init__(self):
        self.reached, self._over = False, Deferred()

    async def __call__(self, _job_ids):
        if not self.reached:
            self.reached = True
            await self._over

    def end(self):
        in_reactor(lambda: self._over.callback(None))


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    yield scheduler
    for job in scheduler.jobs:
        if job.is_in_queue:
            job.remove()


@pytest.fixture
def driver(reactor_use, scheduler, tmp_path):
    driver = Driver(lambda context: BatchManager(context, GroupingSystem(scheduler), 0.01), tmp_path)
    driver.start()
    yield driver
    driver.stop()


def submit_together(driver, count, script="exit 3"):
    jobs = [driver.describe(script) for _ in range(count)]
    driver.call_for_each(jobs, "submit")
    return jobs


def ids(jobs):
    return [job.id for job in jobs]


def each_ran_once(driver, jobs):
    return {(driver.outcome(job).exit_code, driver.runs(job)) for job in jobs} == {(3, 1)}


def test_a_lone_job_goes_at_once_and_those_that_wait_for_it_go_together_with_one_sync(driver, scheduler, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda folder: syncs.append(os.listdir(folder)))
    scheduler.before = pause = Pause()
    first = driver.submit("exit 3")
    wait_until(lambda: pause.reached)
    others = [driver.submit("exit 3") for _ in range(5)]
    pause.end()
    assert each_ran_once(driver, [first, *others])
    assert scheduler.submitted == [[first.id], ids(others)]
    assert [len(records) for records in syncs] == [1, 6]


def test_the_jobs_of_a_lost_queue_are_looked_up_in_the_history_together(driver, scheduler):
    jobs = [driver.describe("true") for _ in range(100)]
    driver.call_for_each(jobs, "follow")
    assert {driver.outcome(job).fault.cause for job in jobs} == {Cause.LOST}
    assert scheduler.looked_up == [100]


def test_only_jobs_of_one_kind_go_together(driver, scheduler):
    jobs = [driver.describe("exit 3", f"{kind}{number}") for number in range(2) for kind in ("odd", "even")]
    driver.call_for_each(jobs, "submit")
    assert each_ran_once(driver, jobs)
    assert scheduler.submitted == [["odd0", "odd1"], ["even0", "even1"]]


def test_a_job_that_is_refused_fails_alone(driver, scheduler):
    jobs = [driver.describe("exit 3") for _ in range(12)]
    bad = jobs[7]

    async def refuse(job_ids):
        if bad.id in job_ids:
            raise JobError(Cause.SCHEDULER, "no such partition")

    scheduler.before = refuse
    driver.call_for_each(jobs, "submit")
    assert (driver.outcome(bad).fault.message, driver.runs(bad)) == ("no such partition", 0)
    assert each_ran_once(driver, [job for job in jobs if job is not bad])


def test_a_full_queue_takes_the_first_jobs_and_the_others_can_be_cancelled_without_it(driver, scheduler):
    async def limit(job_ids):
        if len(scheduler.jobs) + len(job_ids) > 5:
            raise SchedulerBusy("the queue is full")

    scheduler.before = limit
    jobs = submit_together(driver, 12, "exec sleep 60")
    wait_until(lambda: in_reactor(driver.manager.explain, jobs[-1].id, None) == "the queue is full")
    assert [job_id for group in scheduler.submitted for job_id in group] == ids(jobs[:5])
    driver.call_for_each(jobs[6:], "cancel")
    assert ({driver.outcome(job).fault.cause for job in jobs[6:]}, scheduler.removed) == ({Cause.CANCELLED}, [])


@pytest.mark.parametrize("moment", ["before", "after"])
def test_each_job_of_a_group_that_times_out_runs_once(driver, scheduler, moment):
    async def time_out_once(_job_ids):
        delattr(scheduler, moment)
        raise SchedulerUnreachable("no answer")

    setattr(scheduler, moment, time_out_once)
    assert each_ran_once(driver, submit_together(driver, 6))
    assert driver.outages == ["no answer", ""]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_each_job_of_a_group_runs_once_if_the_manager_ends_in_the_middle(driver, scheduler, moment):
    setattr(scheduler, moment, pause := Pause())
    jobs = submit_together(driver, 6)
    wait_until(lambda: pause.reached)
    driver.stop()
    driver.start()
    driver.call_for_each(jobs, "submit")
    assert each_ran_once(driver, jobs)


def test_a_job_that_is_cancelled_in_flight_is_removed_after_its_group_has_arrived(driver, scheduler, gate):
    scheduler.before = pause = Pause()
    cancelled, *others = submit_together(driver, 3, f"{gate.wait}; exit 3")
    wait_until(lambda: pause.reached)
    driver.call(cancelled, "cancel")
    in_reactor(driver.manager.reconcile)
    assert not driver.reports[cancelled.id]
    pause.end()
    assert driver.outcome(cancelled).fault.cause in CANCELLED
    gate.open()
    assert each_ran_once(driver, others)
    assert (len(scheduler.submitted), scheduler.removed) == (1, [[cancelled.id]])


def test_cancels_go_together_and_a_job_that_has_ended_keeps_its_exit_code(driver, scheduler):
    ended = driver.submit("exit 3")
    driver.outcome(ended)
    running = submit_together(driver, 3, "exec sleep 60")
    wait_until(lambda: len(scheduler.jobs) == 4)
    driver.reports.clear()
    driver.call_for_each([ended, *running], "cancel")
    assert {driver.outcome(job).fault.cause for job in running} == {Cause.REMOVED}
    assert (driver.outcome(ended).exit_code, scheduler.removed) == (3, [ids([ended, *running])])


def test_an_unforeseen_error_goes_to_the_first_in_line_and_the_others_are_still_served():
    start = Deferred()

    async def serve():
        await start
        (request,) = line.next_group()
        line.answer(request, 1 / request)

    line = Line(serve)
    answers = DeferredList([Deferred.fromCoroutine(line.join(each, kind=each)) for each in (0, 2)], consumeErrors=True)
    start.callback(None)
    (_, failure), (_, half) = answers.result
    assert (failure.type, half) == (ZeroDivisionError, 0.5)


def test_only_a_job_that_was_never_sent_is_withdrawn(driver, scheduler):
    scheduler.before = pause = Pause()
    in_flight = driver.submit("exit 3")
    wait_until(lambda: pause.reached)
    withdrawn, kept = submit_together(driver, 2)
    assert [in_reactor(lambda job=job: driver.manager.withdraw(job.id)) for job in (in_flight, withdrawn)] == [
        False,
        True,
    ]
    pause.end()
    assert each_ran_once(driver, [in_flight, kept])
    assert scheduler.submitted == [[in_flight.id], [kept.id]]
