"""A site with two schedds. The tests share it, and run in order."""

import json
import shutil
from collections import Counter

import pytest

from tests.lab import MACHINES, Gateway, Pool, wait_until
from tests.lab.rest import Rest
from tests.lab.user import succeeded

# As in the admin guide.
SECOND_SCHEDD = {
    "SECOND": "$(SCHEDD)",
    "SECOND_ARGS": "-local-name SECOND",
    "SECOND_ENVIRONMENT": '"_CONDOR_SPOOL=$(LOCAL_DIR)/spool-second"',
    "SECOND.SCHEDD_NAME": "second@$(FULL_HOSTNAME)",
    "SECOND.SCHEDD_ADDRESS_FILE": "$(LOCAL_DIR)/spool-second/.schedd_address",
    "SECOND.SCHEDD_DAEMON_AD_FILE": "$(LOCAL_DIR)/spool-second/.schedd_classad",
    "SECOND.SCHEDD_LOG": "$(LOG)/SchedLog.second",
}
WAITS = "&(executable=/bin/true)(condorsubmit=(requirements 'time() < 0'))"
NAMES = {"default": "schedd@localhost", "second": "second@localhost"}


class TwoSchedds(Pool):
    def __init__(self):
        super().__init__([MACHINES["linux-a"]], ("COLLECTOR", "NEGOTIATOR", "SCHEDD", "SECOND"), SECOND_SCHEDD)

    def configure(self):
        super().configure()
        spool, first = self.folder / "spool-second", (self.folder / "spool").stat()
        spool.mkdir()
        shutil.chown(spool, first.st_uid, first.st_gid)

    def is_ready(self):
        return super().is_ready() and len(self.ads("condor_status", "-schedd")) == 2

    def second(self):
        (process,) = (child for child in self.children() if "SECOND" in child.cmdline())
        return process

    def queued(self, schedd):
        """The gateway's ids of the jobs in a schedd's queue."""
        return self.run("condor_q", "-allusers", "-name", NAMES[schedd], "-af", "GridgateJobId").split()


@pytest.fixture(scope="module")
def site(credentials):
    with TwoSchedds() as pool:
        second = {"address_file": pool.folder / "spool-second/.schedd_address"}
        settings = {
            "condor": {"scarce_wait_seconds": 0, "reconcile_seconds": 1, "schedds": {"second": second}},
            "info": {"refresh_seconds": 0.5, "timeout_seconds": 3},
            "queues": {"far": {"schedds": ["second"]}},
        }
        with Gateway(credentials, pool, settings) as gateway:
            yield gateway


@pytest.fixture
def rest(site, alice):
    with Rest(site, alice) as rest:
        wait_until(lambda: rest.get("/info/summary.json").status == 200 and not unreachable(rest), "the pool")
        yield rest
        ids = [job["id"] for job in rest.get("/api/jobs").json["jobs"]]
        rest.order("cancel", *ids)
        for id in ids:
            rest.wait(id)


def schedd_of(rest, id):
    return rest.wait(id, "queued")["schedd"] or "default"


def unreachable(rest):
    return rest.get("/health").json["unreachable"]


def reload(site):
    site.configure()
    return site.gridgate("admin", "reload")


def test_a_burst_is_shared_and_an_array_counts_as_its_tasks(site, rest):
    array = rest.submit(WAITS, array={"tasks": "1-6"})
    assert schedd_of(rest, array) == "default"
    results = rest.request("POST", "/api/jobs", {"jobs": [{"description": WAITS}] * 10}).json["results"]
    schedds = {each["id"]: schedd_of(rest, each["id"]) for each in results}
    assert Counter(schedds.values()) == {"default": 2, "second": 8}
    assert sorted(site.pool.queued("second")) == sorted(id for id in schedds if schedds[id] == "second")
    wait_until(lambda: rest.get("/info/summary.json").json["jobs"]["waiting"] == 16, "the summary to count both queues")

    # Each schedd has a cluster 2.
    refused = site.gridgate("admin", "cancel", "2")
    assert "several schedds have a job 2" in refused.stderr
    assert schedds[site.job("second#2")["id"]] == "second"
    traces = json.loads(succeeded(site.gridgate("admin", "trace", "default#2", "--json")).stdout)
    assert {trace["schedd"] for trace in traces} == {None}


def test_jobs_that_a_hung_schedd_never_got_go_to_another(site, rest):
    near, far = rest.submit(WAITS, array={"tasks": "1-9"}), rest.submit(f"{WAITS}(queue=far)")
    assert (schedd_of(rest, near), schedd_of(rest, far)) == ("default", "second")
    site.pool.second().suspend()
    try:
        # The gateway does not know yet, and the second schedd has the fewest jobs.
        moved = [rest.submit(WAITS), rest.submit(WAITS, array={"tasks": "1-2"})]
        bound = rest.submit(f"{WAITS}(queue=far)")
        assert [rest.job(id)["schedd"] for id in moved] == ["second", "second"]
        assert [schedd_of(rest, id) for id in moved] == ["default", "default"]
        assert (rest.get("/health").json["status"], unreachable(rest)) == ("degraded", ["schedd:second"])
        assert rest.get("/info/summary.json").json["serving_state"] == "production"
        assert (rest.job(near)["stale"], rest.job(far)["stale"]) == (None, "HTCondor's schedd second does not answer")
        assert rest.job(bound)["state"] == "submitting"
    finally:
        site.pool.second().resume()
    assert schedd_of(rest, bound) == "second"
    assert sorted(site.pool.queued("second")) == sorted([far, bound])
    wait_until(lambda: not unreachable(rest))


def test_each_job_runs_once_though_a_schedd_and_the_gateway_are_killed(site, rest, workdir):
    def submit(name):
        return rest.submit(f'&(executable=/bin/sh)(arguments=-c "echo {name} >>{workdir}/runs")')

    far = rest.submit('&(executable=/bin/sh)(arguments=-c "exit 3")(queue=far)(condorsubmit=(hold true))')
    rest.wait(far, "held")
    site.pool.second().kill()
    site.pool.run("condor_off", "-subsystem", "SECOND")  # or the master would start it again in 10 s
    ids = [submit(name) for name in "abcd"]
    site.kill()
    site.start()
    assert {(job["exit_code"], job["schedd"]) for job in map(rest.wait, ids)} == {(0, None)}
    wait_until(lambda: rest.job(far)["stale"], "the job to be marked stale")
    site.pool.run("condor_on", "-subsystem", "SECOND")
    wait_until(lambda: not unreachable(rest))
    rest.order("release", far)
    assert rest.wait(far)["exit_code"] == 3
    assert sorted((workdir / "runs").read_text().split()) == list("abcd")


def test_a_schedd_is_drained_before_it_is_removed_and_can_be_added_again(site, rest):
    schedds = site.settings["condor"]["schedds"]
    kept, _ = rest.submit(f"{WAITS}(queue=far)"), rest.submit(WAITS, array={"tasks": "1-9"})
    assert schedd_of(rest, kept) == "second"
    del site.settings["queues"]
    second = schedds.pop("second")
    assert "the schedd second still has 1 job" in reload(site).stderr
    schedds["second"] = second | {"draining": True}
    succeeded(reload(site))
    assert schedd_of(rest, rest.submit(WAITS)) == "default"
    rest.order("cancel", kept)
    rest.wait(kept)
    del schedds["second"]
    succeeded(reload(site))
    assert schedd_of(rest, rest.submit(WAITS)) == "default"
    schedds["second"] = second
    succeeded(reload(site))
    assert schedd_of(rest, rest.submit(WAITS)) == "second"
    assert "Traceback" not in site.log()
