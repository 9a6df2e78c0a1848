from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.model.request import JobRequest
from gateway.server.jobs.fork_slots import ForkSlots
from gateway.server.jobs.job import Job
from jobmanagers.description import JobDescription
from jobmanagers.states import State

REQUEST = JobRequest(JobDescription("/bin/true", "/", "/spool"))


def waiting(places, job_id, owner, **fields):
    job = Job(job_id, owner, "account", "fork", "fork", REQUEST, ("",), 0, state=State.READY, **fields)
    places.note(job)
    return job


def test_a_free_place_goes_to_the_owner_with_the_fewest_running():
    places = ForkSlots(2, ["fork"])
    first, *_ = (waiting(places, name, "busy") for name in ("a", "b", "c"))
    places.note(replace(first, state=State.RUNNING))
    waiting(places, "late", "other")
    assert places.next_job() == "late"


def test_a_job_on_hold_takes_no_turn():
    places = ForkSlots(1, ["fork"])
    waiting(places, "held", "owner", on_hold=True)
    assert places.next_job() is None


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 4), st.lists(st.sampled_from("abc"), max_size=30), st.randoms())
def test_every_job_gets_one_turn_in_its_owners_order_and_within_the_cap(cap, owners, random):
    places = ForkSlots(cap, ["fork"])
    jobs = {str(number): waiting(places, str(number), owner) for number, owner in enumerate(owners)}
    started, running = [], []
    while True:
        while job_id := places.next_job():
            places.note(replace(jobs[job_id], state=State.SUBMITTING))
            started.append(job_id)
            running.append(job_id)
        assert len(running) == min(cap, len(running) + len(jobs) - len(started))
        if not running:
            break
        places.note(replace(jobs[running.pop(random.randrange(len(running)))], state=State.DONE))
    assert sorted(started, key=lambda job_id: jobs[job_id].owner) == sorted(jobs, key=lambda job_id: jobs[job_id].owner)


def test_one_owner_cannot_take_every_place_of_a_large_head_node():
    places = ForkSlots(32, ["fork"])
    jobs = {str(number): waiting(places, str(number), "busy") for number in range(40)}
    while job_id := places.next_job():
        places.note(replace(jobs.pop(job_id), state=State.RUNNING))
    waiting(places, "late", "other")
    assert (len(jobs), places.next_job()) == (10, "late")
