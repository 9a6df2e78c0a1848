"""The life cycle's rules, at the moments that real processes reach only by chance."""

from dataclasses import replace

import pytest
from twisted.internet.task import Clock

from gateway.agent.messages import Reported, Staged, Withdrawn
from gateway.config import Config, ForkSettings
from gateway.model.request import JobRequest, Staging, Transfer
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.restarts import Restart
from gateway.server.jobs.store import JobStore
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import Holder, Outcome, Status
from jobmanagers.states import ENDED, TRANSITIONS, State

FETCHING = Staging(fetch=(Transfer("stdin", "http://localhost/in", "/in"),))
NO_FILE = Fault(Cause.TRANSFER, "no such file")
YEAR = 365 * 24 * 3600


class SlowDisk:
    """Saves when the test says so."""

    def __init__(self):
        self.actions = []

    def once_saved(self, action, urgent=True):
        self.actions.append(action)

    def write(self, *_):
        pass

    def save(self):
        while self.actions:
            self.actions.pop(0)()


class Site:
    def __init__(self):
        self.clock, self.troubles = Clock(), {}
        self.disk, self.orders, self.jobs = SlowDisk(), [], {}
        self.lifecycle = Lifecycle(
            self.clock.seconds, Config(fork=ForkSettings(max_running=1)), JobStore(self.disk), self
        )
        self.lifecycle.subscribe(lambda _, job: self.jobs.update({job.id: job}))

    def note_job(self, job):
        pass

    def tell(self, _account, order):
        self.orders.append((order.job_id, order.state))

    def accept(self, job_id, manager="fork", **terms):
        request = JobRequest(JobDescription("/bin/true", "/", "/spool"), **terms)
        return self.lifecycle.accept(Job(job_id, "/CN=Ada", "ada", manager, manager, request, ("",), 0))

    def hear(self, news, account="ada"):
        self.lifecycle.on_report(account, news)
        self.disk.save()
        return self.jobs[news.job_id]


def exited(job_id, code):
    return Reported(job_id, Status(State.FINISHING, outcome=Outcome(code)))


@pytest.fixture
def site():
    return Site()


def test_every_state_can_be_reached_and_can_reach_an_end():
    def reachable(start):
        found = {start}
        while more := {after for state in found for after in TRANSITIONS[state]} - found:
            found |= more
        return found

    assert reachable(State.ACCEPTED) == set(State)
    assert all(reachable(state) & ENDED for state in State)


def test_nothing_follows_from_a_job_until_it_is_saved(site):
    site.accept("one")
    assert (site.orders, site.jobs) == ([], {})
    site.disk.save()
    assert site.orders == [("one", State.SUBMITTING)]


def test_a_job_that_could_not_be_saved_never_runs_and_frees_its_turn(site):
    site.lifecycle.withdraw(site.accept("unsaved"))
    site.accept("next")
    site.disk.save()
    assert site.orders == [("next", State.SUBMITTING)]


def test_an_agents_word_counts_only_for_its_own_accounts_jobs(site):
    site.accept("one")
    assert site.hear(exited("one", 0), account="other").state is State.SUBMITTING


def test_an_agent_cannot_move_a_job_past_its_turn(site):
    site.accept("first")
    site.accept("second")
    assert site.hear(Reported("second", Status(State.RUNNING))).state is State.READY
    assert site.hear(Staged("second", State.READY, 0, None)).state is State.READY


def test_a_job_that_ends_just_before_its_cancel_keeps_its_exit_code(site):
    site.lifecycle.cancel(site.accept("one"))
    job = site.hear(exited("one", 3))
    assert (job.state, job.outcome.exit_code, job.fault) == (State.DONE, 3, None)


def test_a_job_cancelled_while_fetching_does_not_start_when_the_files_come(site):
    site.lifecycle.cancel(site.accept("one", staging=FETCHING))
    job = site.hear(Staged("one", State.PREPARING, 0, None))
    assert (job.state, job.fault.cause) == (State.CANCELLED, Cause.CANCELLED)
    assert ("one", State.SUBMITTING) not in site.orders


def test_news_of_an_earlier_attempt_is_ignored_after_a_restart(site):
    site.accept("one", staging=FETCHING)
    failed = site.hear(Staged("one", State.PREPARING, 0, NO_FILE))
    site.lifecycle.restart(failed, failed, Restart.RUN)
    assert site.hear(Staged("one", State.PREPARING, 0, None)).state is State.PREPARING
    assert site.hear(Staged("one", State.PREPARING, 1, None)).state is State.SUBMITTING


def test_an_outdated_record_is_never_saved(site):
    outdated = site.accept("one")
    site.hear(exited("one", 0))
    with pytest.raises(RuntimeError, match="outdated"):
        site.lifecycle.renew(outdated, "a proxy", None)


def test_the_agent_hears_when_the_admin_ends_a_job_in_mid_transfer(site):
    site.lifecycle.cancel(site.accept("one", staging=FETCHING), Fault(Cause.REMOVED, "by the admin"))
    site.disk.save()
    assert site.orders[-1] == ("one", State.FAILED)


def test_an_owners_hold_ends_when_anyone_releases_the_job(site):
    site.accept("one")
    site.lifecycle.hold(site.hear(Reported("one", Status(State.HELD))), on_hold=True)
    assert not site.hear(Reported("one", Status(State.QUEUED))).on_hold


def test_an_agent_cannot_fill_the_store(site):
    site.accept("one")
    job = site.hear(Reported("one", Status(State.RUNNING, reason="x" * 1_000_000)))
    assert (job.state, job.status.reason) == (State.FAILED, "")


def pass_time(site, seconds):
    site.clock.advance(seconds)
    site.disk.save()
    for job in list(site.jobs.values()):
        if not job.has_ended and job.deadline is not None and job.deadline <= site.clock.seconds():
            site.lifecycle.time_out(job)
    site.disk.save()


def test_progress_on_one_upload_keeps_its_whole_sweep_waiting(site):
    for job_id in "ab":
        site.accept(job_id, staging=Staging(uploads=("/big",)))
    for _ in range(5):
        pass_time(site, 3000)
        site.lifecycle.note_upload_progress(site.jobs["a"])
    assert [job.state for job in site.jobs.values()] == [State.ACCEPTED] * 2
    pass_time(site, 3601)
    assert [job.fault.message for job in site.jobs.values()] == ["/big was not uploaded in time"] * 2
    with pytest.raises(JobError, match="the job is failed, so it takes no more files"):
        site.lifecycle.note_uploads(site.jobs["a"], ["/big"])


def test_uploads_for_much_later_jobs_do_not_keep_an_abandoned_one(site):
    abandoned = site.accept("old", staging=Staging(uploads=("/big",)))
    pass_time(site, 3000)
    site.lifecycle.note_upload_progress(replace(abandoned, id="new", submitted_at=3000))
    pass_time(site, 601)
    assert site.jobs["old"].state is State.FAILED


def test_output_that_could_not_be_delivered_is_kept_even_if_the_job_had_failed(site):
    site.accept("a", staging=Staging(deliver=(Transfer("stdout", "/spool/stdout", "http://localhost/out"),)))
    site.hear(Reported("a", Status(State.FINISHING, outcome=Outcome(fault=Fault(Cause.LIMIT, "too long")))))
    job = site.hear(Staged("a", State.FINISHING, 0, NO_FILE))
    assert (job.fault.cause, job.deadline) == (Cause.LIMIT, Config().gateway.retention_seconds)


def test_a_held_job_takes_no_free_slot_until_it_is_released(site):
    site.accept("first")
    site.lifecycle.hold(site.accept("held"), on_hold=True)
    site.hear(exited("first", 0))
    assert ("held", State.SUBMITTING) not in site.orders
    site.lifecycle.hold(site.jobs["held"], on_hold=False)
    site.disk.save()
    assert site.orders[-1] == ("held", State.SUBMITTING)


@pytest.mark.parametrize("manager", ["fork", "condor"])
def test_a_job_that_is_held_during_stage_in_does_not_start_when_its_files_come(site, manager):
    site.lifecycle.hold(site.accept("one", manager, staging=FETCHING), on_hold=True)
    assert site.hear(Staged("one", State.PREPARING, 0, None)).state is State.READY


@pytest.mark.parametrize(
    ("held_by", "times_out"), [(Holder.OWNER, False), (Holder.ADMIN, False), (Holder.SYSTEM, True)]
)
def test_only_a_hold_by_the_batch_system_itself_times_out(site, held_by, times_out):
    site.accept("one", "condor")
    site.hear(Reported("one", Status(State.HELD, held_by=held_by)))
    pass_time(site, YEAR)
    assert bool(site.jobs["one"].fault) == times_out


def test_a_hold_by_the_batch_system_no_longer_times_out_once_the_owner_holds_the_job_too(site):
    site.accept("one", "condor")
    site.lifecycle.hold(site.hear(Reported("one", Status(State.HELD, held_by=Holder.SYSTEM))), on_hold=True)
    pass_time(site, YEAR)
    assert (site.jobs["one"].state, site.jobs["one"].fault) == (State.HELD, None)


def test_a_running_job_that_is_evicted_is_queued_again(site):
    site.accept("one", "condor")
    site.hear(Reported("one", Status(State.RUNNING)))
    assert site.hear(Reported("one", Status(State.QUEUED, "it was evicted"))).state is State.QUEUED


def test_a_recalled_job_moves_only_when_its_present_run_is_withdrawn(site):
    managers = iter(["condor.a", "condor.b", "condor.c"])
    site.lifecycle.choose_manager = lambda _: next(managers)
    job = site.accept("job", "condor")
    withdrawn = Withdrawn("job", job.request.description.run_id)
    job = site.hear(withdrawn)
    assert job.manager == "condor.a"
    site.lifecycle.recall(job)
    job = site.hear(withdrawn)
    assert (job.manager, job.state, job.recalled) == ("condor.b", State.SUBMITTING, False)
    site.lifecycle.recall(job)
    assert site.hear(withdrawn).manager == "condor.b"
