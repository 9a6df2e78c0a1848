"""A schedd that is down or hung, event logs that are damaged, and a queue that is long."""

import os
import time
from contextlib import contextmanager

import pytest

from tests.lab import MACHINES, Gate, Gateway, GramClient, Pool, shared_folder, wait_until
from tests.lab.gram_wire import GramWire
from tests.lab.pool_user import PoolUser
from tests.lab.rest import Rest

NOT_YET = "(condorsubmit=(requirements 'time() < 0'))"

DRY_RUN = 41


@pytest.fixture(scope="module")
def user(credentials):
    settings = {"condor": {"reconcile_seconds": 1, "timeout_seconds": 4, "scarce_wait_seconds": 0}}
    with (
        Pool([MACHINES["linux-a"]]) as pool,
        Gateway(credentials, pool, settings) as gateway,
        shared_folder("work", mode=0o777) as folder,
    ):
        yield PoolUser(GramClient(credentials.alice, gateway), folder)


def event_log(job):
    (log,) = job.gram.server.state_dir.rglob(f"{job.id}.log")
    return log


def cut_in_an_event(log):
    os.truncate(log, log.stat().st_size - 30)


DAMAGE = {
    "deleted": os.unlink,
    "emptied": lambda log: os.truncate(log, 0),
    "cut in an event": cut_in_an_event,
    "overwritten": lambda log: log.write_bytes(b"\xff\0 rubbish\n...\n" * 500),
}


def test_a_job_whose_log_is_damaged_ends_with_its_true_exit_code(user, gate):
    jobs = {name: user.submit(script=f"{gate.wait}; exit 3") for name in DAMAGE}
    for name, job in jobs.items():
        job.reach("running")
        DAMAGE[name](event_log(job))
    # By the time that another job has run, the gateway has seen the damage.
    user.submit().reach("done")
    assert {name: job.show()["state"] for name, job in jobs.items()} == dict.fromkeys(DAMAGE, "running")
    gate.open()
    assert {name: job.reach("done")["exit_code"] for name, job in jobs.items()} == dict.fromkeys(DAMAGE, 3)


def test_a_job_that_left_no_trace_fails_and_is_not_run_again(user, workdir):
    gate, gateway = Gate(workdir), user.gram.server
    job = user.submit(script=f"echo ran >>{workdir}/runs; {gate.wait}")
    job.reach("running")
    log = event_log(job)
    gateway.stop()
    gate.open()
    wait_until(lambda: job.ads("condor_history") and not job.ads(), "the job to end")
    log.unlink()
    os.truncate(gateway.pool.folder / "spool/history", 0)
    gateway.start()
    job.reach("failed", why="cannot be known")
    assert (workdir / "runs").read_text() == "ran\n"


@contextmanager
def stopped_schedd(pool):
    (schedd,) = wait_until(lambda: [child for child in pool.children() if "schedd" in child.name()], "the schedd")
    pool.run("condor_off", "-fast", "-daemon", "schedd")
    wait_until(lambda: not schedd.is_running(), "the schedd to stop")
    try:
        yield
    finally:
        pool.run("condor_on", "-daemon", "schedd")


@pytest.mark.parametrize("outage", [stopped_schedd, lambda pool: pool.hung("schedd")], ids=["down", "hung"])
def test_jobs_keep_their_states_while_the_schedd_is_away_and_new_ones_wait_for_it(user, outage):
    waiting, unwanted = user.submit(NOT_YET), user.submit(NOT_YET)
    unwanted.reach("queued")
    with outage(user.gram.server.pool):
        new = user.submit()
        waiting.reach("queued", why="schedd cannot be asked")
        new.reach("submitting", why="schedd cannot be asked")
        assert user.gram.status(waiting.contact) == user.gram.status(new.contact) == "PENDING"
        assert user.gram.output("&(executable=/bin/echo)(arguments=fork)") == "fork\n"
    assert new.machine() == "linux-a"
    assert len(wait_until(lambda: new.ads("condor_history"))) == 1
    waiting.reach("queued", why="excludes 1 machine")
    for job in (waiting, unwanted):
        job.cancel()
        job.reach("cancelled")


def test_a_batch_submitter_does_not_wait_for_a_hung_schedd(user):
    with user.gram.server.pool.hung("schedd"):
        contact = user.gram.submit("&(executable=/bin/true)", mode="-b", service="condor")
        assert user.gram.status(contact) == "PENDING"
    user.gram.await_state(contact, "DONE")


def test_a_machine_that_is_away_when_the_gateway_restarts_is_still_expected(start, credentials, alice, pool, user):
    gateway = start(Gateway(credentials, pool))
    request = "&(executable=/bin/true)(platform=macos14-arm64)(condorsubmit=(transfer_executable false))(dry_run=yes)"
    assert GramWire(alice, gateway).request(request, "condor")["status"] == DRY_RUN
    gateway.pool = user.gram.server.pool
    gateway.configure()
    gateway.restart()

    assert GramWire(alice, gateway).request(request, "condor")["status"] == DRY_RUN
    assert GramWire(alice, user.gram.server).request(request, "condor")["status"] != DRY_RUN


def test_jobs_that_were_never_sent_are_cancelled_while_the_schedd_is_down(start, credentials, alice):
    pool = start(Pool([MACHINES["linux-a"]]))
    rest = start(Rest(start(Gateway(credentials, pool)), alice))
    with stopped_schedd(pool):
        job_ids = [rest.submit("&(executable=/bin/true)") for _ in range(3)]
        wait_until(lambda: rest.job(job_ids[0]).get("stale"), "the gateway to miss the schedd")
        rest.order("cancel", *job_ids)
        assert [rest.wait(job_id)["state"] for job_id in job_ids] == ["cancelled"] * 3


def test_asking_why_a_job_waits_reveals_a_hung_schedd(start, credentials, alice):
    pool = start(Pool([MACHINES["linux-a"]]))
    gateway = start(Gateway(credentials, pool, {"condor": {"timeout_seconds": 4}}))
    rest = start(Rest(gateway, alice))
    rest.wait(job_id := rest.submit(f"&(executable=/bin/true){NOT_YET}"), "queued")
    with pool.hung("schedd"):
        assert "schedd cannot be asked" in gateway.job(job_id)["why"]
        assert "schedd cannot be asked" in rest.job(job_id)["stale"]


def test_each_of_many_jobs_enters_the_queue_once_whatever_is_killed_meanwhile(start, credentials, alice, workdir):
    pool = start(Pool([MACHINES["linux-a"]], daemons=["COLLECTOR", "SCHEDD"], settings={"MASTER_BACKOFF_CONSTANT": 1}))
    gateway = start(Gateway(credentials, pool, {"gateway": {"spool_dir": workdir / "{account}"}}))
    rest = start(Rest(gateway, alice))
    job_ids = [rest.wait(rest.submit("&(executable=/bin/true)"), "queued")["id"]]
    victims = {
        "worker": lambda: gateway.processes("gateway.agent")[0].children(),
        "agent": lambda: gateway.processes("gateway.agent"),
        "schedd": lambda: [child for child in pool.children() if "schedd" in child.name()],
    }
    for find_victim in victims.values():
        (victim,) = find_victim()
        jobs = [{"description": f"&(executable=/bin/true)(arguments={number})"} for number in range(200)]
        results = rest.request("POST", "/api/jobs", {"jobs": jobs}).json["results"]
        # A record is made just before the job's group is sent.
        while not any(gateway.state_dir.glob(f"accounts/*/condor/{results[-1]['id']}.log")):
            time.sleep(0.001)
        victim.kill()
        job_ids += [result["id"] for result in results]
        rest.wait(job_ids[-1], "queued")
    batch_ids = {job_id: rest.wait(job_id, "queued")["batch_id"] for job_id in job_ids}
    ads = pool.run("condor_q", "-allusers", "-af:j", "GridgateJobId").splitlines()
    assert sorted(ads) == sorted(f"{batch_id} {job_id}" for job_id, batch_id in batch_ids.items())


def test_jobs_and_arrays_that_the_schedd_has_lost_end_at_the_first_listing(start, credentials, alice, bob):
    pool = start(Pool([MACHINES["linux-a"]], daemons=["COLLECTOR", "SCHEDD"]))
    gateway = start(Gateway(credentials, pool, {"condor": {"reconcile_seconds": 600, "scarce_wait_seconds": 0}}))
    rest, other = (start(Rest(gateway, user)) for user in (alice, bob))
    job = other.wait(other.submit("&(executable=/bin/true)"), "queued")["id"]
    array = rest.submit("&(executable=/bin/true)", array={"tasks": "1-3"})
    wait_until(lambda: len(list(gateway.state_dir.rglob(f"{array}.*.log"))) == 3, "the tasks to enter the queue")
    gateway.stop()
    pool.stop()
    (pool.folder / "spool/job_queue.log").unlink()
    pool.start()
    gateway.start()
    wait_until(lambda: {job, array} <= {event["job"] for event in gateway.events("job.ended")}, "the ends", timeout=30)
    assert other.job(job)["failure"]["cause"] == rest.job(f"{array}.2")["failure"]["cause"] == "lost"
