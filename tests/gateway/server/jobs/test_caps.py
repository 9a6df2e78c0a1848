from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config import Config
from gateway.model.request import JobRequest
from gateway.server.jobs.caps import Caps
from gateway.server.jobs.job import Job
from gateway.settings.policy import PolicySettings
from gateway.settings.queues import QueueSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from jobmanagers.fork.backend import ForkSettings
from jobmanagers.states import State

REQUEST = JobRequest(JobDescription("/bin/true", "/", "/spool"))


def fork_slots(count):
    return Caps(Config(fork=ForkSettings(max_running=count)), {})


def waiting(caps, job_id, owner, **fields):
    job = Job(job_id, owner, "account", "fork", "fork", REQUEST, ("",), 0, state=State.READY, **fields)
    caps.note(job)
    return job


def test_a_free_slot_goes_to_the_owner_with_the_fewest_running():
    caps = fork_slots(2)
    first, *_ = (waiting(caps, name, "busy") for name in ("a", "b", "c"))
    caps.note(replace(first, state=State.RUNNING))
    waiting(caps, "late", "other")
    assert caps.next_job() == "late"


def test_a_job_on_hold_takes_no_turn():
    caps = fork_slots(1)
    waiting(caps, "held", "owner", on_hold=True)
    assert caps.next_job() is None


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 4), st.lists(st.sampled_from("abc"), max_size=30), st.randoms())
def test_every_job_gets_one_turn_in_its_owners_order_and_within_the_cap(cap, owners, random):
    caps = fork_slots(cap)
    jobs = {str(number): waiting(caps, str(number), owner) for number, owner in enumerate(owners)}
    started, running = [], []
    while True:
        while job_id := caps.next_job():
            caps.note(replace(jobs[job_id], state=State.SUBMITTING))
            started.append(job_id)
            running.append(job_id)
        assert len(running) == min(cap, len(running) + len(jobs) - len(started))
        if not running:
            break
        caps.note(replace(jobs[running.pop(random.randrange(len(running)))], state=State.DONE))
    assert sorted(started, key=lambda job_id: jobs[job_id].owner) == sorted(jobs, key=lambda job_id: jobs[job_id].owner)


def test_one_owner_cannot_take_every_slot_of_a_large_head_node():
    caps = fork_slots(32)
    jobs = {str(number): waiting(caps, str(number), "busy") for number in range(40)}
    while job_id := caps.next_job():
        caps.note(replace(jobs.pop(job_id), state=State.RUNNING))
    waiting(caps, "late", "other")
    assert (len(jobs), caps.next_job()) == (10, "late")


def pool_job(id, queue="condor", vo=None, copies=1):
    request = JobRequest(replace(REQUEST.description, count=copies))
    return Job(str(id), f"owner {id}", "account", queue, "condor", request, ("",), 0, vo=vo, state=State.READY)


@settings(derandomize=True, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["CMS", "cms", None]), st.integers(1, 2))), st.randoms()
)
def test_the_copies_of_a_vo_and_of_a_queue_stay_within_their_caps_and_all_get_their_turn(shapes, random):
    caps = Caps(Config(vos={"cms": PolicySettings(max_running=3)}, queues={"a": QueueSettings(max_running=2)}), {})
    left, running = {str(id): pool_job(id, *shape) for id, shape in enumerate(shapes)}, []
    for job in left.values():
        caps.note(job)
    while left:
        while job_id := caps.next_job():
            running.append(left.pop(job_id))
            caps.note(replace(running[-1], state=State.QUEUED))
        assert sum(job.request.description.count for job in running if job.vo) <= 3
        assert sum(job.request.description.count for job in running if job.queue == "a") <= 2
        assert all(job.vo or job.queue == "a" for job in left.values())
        caps.note(replace(running.pop(random.randrange(len(running))), state=State.FINISHING))


def test_a_vo_with_its_most_waiting_jobs_is_refused_until_one_runs():
    caps = Caps(Config(vos={"cms": PolicySettings(max_waiting=2, max_running=5)}), {})
    first, second = pool_job(1, vo="cms"), pool_job(2, vo="cms")
    caps.note(replace(first, state=State.QUEUED))
    caps.note(second)
    with pytest.raises(JobError, match="the VO cms may have 2 waiting jobs"):
        caps.check_room(pool_job(3, vo="CMS"))
    caps.check_room(pool_job(3, vo="atlas"))
    caps.note(replace(first, state=State.RUNNING))
    caps.check_room(pool_job(3, vo="cms"))
    with pytest.raises(JobError, match="has 6 copies, and the VO cms may run 5"):
        caps.check_room(pool_job(3, vo="cms", copies=6))
