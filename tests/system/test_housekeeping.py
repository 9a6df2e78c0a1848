"""A gateway that is full, or has been running for long."""

import shutil
import subprocess

import pytest

from tests.lab import Gateway, need_root, shell, wait_until
from tests.lab.folders import small_disk
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)"
UNKNOWN_JOB = 156


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(8 << 20))


@pytest.mark.parametrize("min_free_mib", [1, 0], ids=["seen-coming", "found-by-writing"])
def test_a_full_disk_refuses_new_jobs_and_keeps_the_old(start, credentials, alice, workdir, gate, min_free_mib):
    need_root("a small disk")
    disk = start(small_disk(workdir / "disk"))
    settings = {"gateway": {"state_dir": disk}, "limits": {"min_free_mib": min_free_mib}}
    wire = GramWire(alice, start(Gateway(credentials, settings=settings)))
    old = wire.submit(shell(f"{gate.wait}; exit 9"))
    gate.await_job()
    wire.await_state(old, State.ACTIVE)
    fill(disk)

    wait_until(lambda: wire.request(TRUE)["status"], "the store to use up the room that its files have")
    refusal = wire.request(shell(f"touch {workdir}/ran"))
    assert refusal["status"] == 3
    assert str(disk) in refusal["gt3-failure-message"]
    gate.open()
    assert wire.await_state(old, State.DONE)["exit-code"] == 9

    (disk / "filler").unlink()
    new = wait_until(lambda: wire.request(TRUE).fields.get("job-manager-url"), "a job to be taken")
    wire.await_state(new, State.DONE)
    wire.server.kill()
    wire.server.start()
    assert wire.query(old, "status")["exit-code"] == 9
    assert not (workdir / "ran").exists()


def test_a_fork_job_waits_for_room_for_its_record(start, credentials, alice):
    need_root("a small disk")
    gateway = start(Gateway(credentials))
    wire = GramWire(alice, gateway)
    wire.await_state(wire.submit(TRUE), State.DONE)
    disk = start(small_disk(gateway.state_dir / "accounts/gridalice/fork"))
    shutil.chown(disk, "gridalice")
    fill(disk)
    with Rest(gateway, alice) as rest:
        job, unwanted = (rest.script("exit 9", "(queue=fork)") for _ in range(2))
        wait_until(lambda: f"{unwanted} must wait" in gateway.log(), "an attempt to start")
        rest.order("cancel", unwanted)
        assert rest.wait(unwanted)["state"] == "cancelled"
        (disk / "filler").unlink()
        assert rest.wait(job)["exit_code"] == 9


def test_finished_jobs_and_their_files_expire_but_live_ones_never_do(start, credentials, alice, gate):
    gateway = start(Gateway(credentials, settings={"gateway": {"retention_seconds": 2}}))
    wire = GramWire(alice, gateway)
    live = wire.submit(shell(gate.wait))
    # Nobody fetches this one's output, so it is kept for a restart until its expiration.
    kept = wire.submit(f"{TRUE}(file_stage_out=(/no/such/file /dev/null))(expiration=1)")
    finished = [kept, *(wire.submit(TRUE) for _ in range(20))]

    for job in finished:
        wait_until(lambda: wire.query(job, "status")["failure-code"] == UNKNOWN_JOB, "it to expire")  # noqa: B023

    assert wire.query(live, "status")["status"] == State.ACTIVE
    live_id, spool = gateway.job(live)["id"], gateway.job(live)["files"].rpartition("/")[0]
    ended = {event["job"] for event in gateway.events("job.ended")}
    assert len(ended) == len(finished)
    assert not [job_id for job_id in ended if subprocess.run(["test", "-e", f"{spool}/{job_id}"]).returncode == 0]
    assert {path.stem for path in gateway.state_dir.glob("accounts/*/fork/*")} == {live_id}


def test_finished_jobs_do_not_count_against_an_identitys_limit(start, credentials, alice, gate):
    wire = GramWire(alice, start(Gateway(credentials, settings={"limits": {"jobs_per_identity": 2}})))
    for _ in range(4):
        wire.await_state(wire.submit(TRUE), State.DONE)
    for _ in range(2):
        wire.submit(shell(gate.wait))
    assert "2 unfinished jobs" in wire.request(TRUE)["gt3-failure-message"]


def test_the_last_of_five_thousand_stored_jobs_is_known_at_once_after_a_restart(start, credentials, alice):
    gateway = start(Gateway(credentials))
    wire, rest = GramWire(alice, gateway), start(Rest(gateway, alice))
    for _ in range(5):
        results = rest.request("POST", "/api/jobs", {"jobs": [{"description": TRUE, "hold": True}] * 1000}).json
    contact = wire.submit(f"{TRUE}(two_phase=100)")
    gateway.kill()
    gateway.start()
    assert wire.query(contact, "status")["status"] == State.UNSUBMITTED
    assert rest.job(results["results"][-1]["id"])["on_hold"]
