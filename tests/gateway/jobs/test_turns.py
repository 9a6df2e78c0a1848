from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.jobs.job import Job
from gateway.jobs.turns import Turns
from gateway.request import JobRequest
from jobmanagers.description import JobDescription
from jobmanagers.states import State

REQUEST = JobRequest(JobDescription("/bin/true", "/", "/spool"))


def waiting(turns, job_id, owner, **fields):
    job = Job(job_id, owner, "account", "fork", "fork", REQUEST, ("",), 0, state=State.READY, **fields)
    turns.note(job)
    return job


def test_a_free_place_goes_to_the_owner_with_the_fewest_running():
    turns = Turns(2)
    first, *_ = (waiting(turns, name, "busy") for name in ("a", "b", "c"))
    turns.note(replace(first, state=State.RUNNING))
    waiting(turns, "late", "other")
    assert turns.next_job() == "late"


def test_a_job_on_hold_takes_no_turn():
    turns = Turns(1)
    waiting(turns, "held", "owner", on_hold=True)
    assert turns.next_job() is None


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 4), st.lists(st.sampled_from("abc"), max_size=30), st.randoms())
def test_every_job_gets_one_turn_in_its_owners_order_and_within_the_cap(places, owners, random):
    turns = Turns(places)
    jobs = {str(number): waiting(turns, str(number), owner) for number, owner in enumerate(owners)}
    started, running = [], []
    while True:
        while job_id := turns.next_job():
            turns.note(replace(jobs[job_id], state=State.SUBMITTING))
            started.append(job_id)
            running.append(job_id)
        assert len(running) == min(places, len(running) + len(jobs) - len(started))
        if not running:
            break
        turns.note(replace(jobs[running.pop(random.randrange(len(running)))], state=State.DONE))
    assert sorted(started, key=lambda job_id: jobs[job_id].owner) == sorted(jobs, key=lambda job_id: jobs[job_id].owner)


def test_one_owner_cannot_take_every_place_of_a_large_head_node():
    turns = Turns(32)
    jobs = {str(number): waiting(turns, str(number), "busy") for number in range(40)}
    while job_id := turns.next_job():
        turns.note(replace(jobs.pop(job_id), state=State.RUNNING))
    waiting(turns, "late", "other")
    assert (len(jobs), turns.next_job()) == (10, "late")
