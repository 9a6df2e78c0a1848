"""The store's running counts of unfinished jobs."""

import random
from collections import Counter
from dataclasses import replace

from gateway.model.request import JobRequest, Staging
from gateway.server.jobs.job import Job
from gateway.server.jobs.store import JobStore
from infoprovider.model.grid_jobs import GridJobs, JobCounts
from jobmanagers.description import JobDescription
from jobmanagers.states import State
from tests.gateway.server.jobs.test_lifecycle import SlowDisk


def job(id, state, queue="long", vo=None, owner="/CN=Ada", uploads=()):
    request = JobRequest(JobDescription("/bin/true", "/", "/spool"), staging=Staging(uploads=uploads))
    return Job(id, owner, "ada", queue, "condor", request, ("",), 0, vo=vo, state=state)


def store_of(*jobs):
    store = JobStore(SlowDisk())
    for each in jobs:
        store.put(each)
    return store


def test_each_unfinished_job_is_in_exactly_one_category():
    store = store_of(*(job(state, state) for state in State), job("upload", State.ACCEPTED, uploads=("in",)))
    counts = JobCounts(running=1, waiting=2, suspended=1, staging=3, pre_lrms_waiting=3)
    assert store.tally.counts([]) == GridJobs({"long": counts}, {}, held={"long": JobCounts(waiting=1)})


def test_a_vos_name_is_counted_in_any_letter_case():
    tally = store_of(job("a", State.RUNNING, vo="LHCb"), job("b", State.RUNNING, vo="lhcb")).tally
    assert tally.vos() == ["lhcb"]
    assert tally.counts(["LHCB"]).in_share("long", "lhCb") == JobCounts(running=2)


def test_jobs_with_no_vo_count_for_a_vo_only_when_their_owner_asks():
    tally = store_of(job("a", State.QUEUED), job("b", State.RUNNING, vo="cms", owner="/CN=Ben")).tally
    assert tally.counts(["cms"], "/CN=Ada").in_share("long", "cms") == JobCounts(running=1, waiting=1)
    assert tally.counts(["cms"], "/CN=Ben").in_share("long", "cms") == JobCounts(running=1)
    assert tally.counts(["cms"], "/CN=Ada").in_share("long") == JobCounts(running=1, waiting=1)


def test_the_counts_follow_any_changes_and_leave_nothing_behind():
    chance, store, jobs = random.Random(1), store_of(), {}
    for _ in range(2000):
        id = str(chance.randrange(30))
        if chance.random() < 0.1:
            store.delete(jobs.pop(id, job(id, State.DONE)))
        else:
            first = job(id, State.ACCEPTED, chance.choice("ab"), chance.choice([None, "cms", "atlas"]))
            jobs[id] = replace(jobs.get(id, first), state=chance.choice(list(State)))
            store.put(jobs[id])
        counted = store.tally.counts(store.tally.vos()).vos
        totals = {(vo, queue): counts.total for vo, queues in counted.items() for queue, counts in queues.items()}
        assert totals == Counter((each.vo, each.queue) for each in jobs.values() if each.vo and not each.has_ended)
    for each in jobs.values():
        store.delete(each)
    assert (store.tally.vos(), store.tally.counts(["cms"], "/CN=Ada")) == ([], GridJobs({}, {"cms": {}}))
