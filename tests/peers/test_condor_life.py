"""The states of a pool job, its limits, and what a site's rules leave to a request."""

import json
import ssl
from urllib.request import urlopen

import pytest

from tests.lab import MACHINES, Gate, Gateway, GramClient, Pool, shared_folder, wait_until
from tests.lab.pool_user import WHERE, PoolUser

SETTINGS = {
    "condor": {"requirements": 'Machine != "win10.example"', "held_seconds": 25},
    "info": {"refresh_seconds": 1},
    "fork": {"max_running": 1},
    "queues": {
        "condor": {"max_wall_seconds": 48 * 3600},
        "short": {"max_wall_seconds": 3},
        "brief": {"max_cpu_seconds": 1},
        "bobs": {"users": ["gridbob"]},
    },
}


@pytest.fixture(scope="module")
def user(credentials):
    machines = [MACHINES[name] for name in ("linux-a", "mac", "win10")]
    with (
        Pool(machines) as pool,
        Gateway(credentials, pool, SETTINGS) as gateway,
        shared_folder("work", mode=0o777) as folder,
    ):
        yield PoolUser(GramClient(credentials.alice, gateway), folder)


@pytest.fixture(scope="module")
def doomed(user):
    """These take a while to fail, so they run beside the other tests."""
    return {
        "3 s of wall time": [
            user.submit("(queue=short)", "exec sleep 100"),
            user.submit("(queue=short)(job_type=condor)(platform=macos)", "sleep 1; exit 85"),
            user.submit("(queue=short)(count=2)(condorsubmit=(periodic_release true))", "exec sleep 100"),
        ],
        "1 s of CPU time": [user.submit("(queue=brief)", "exec timeout 100 sha1sum /dev/zero")],
        "20 MiB of memory": [user.submit("(max_memory=20)", """exec perl -e '$a = "x" x 5e7; sleep 100'""")],
        "not released within 25 s. HTCondor holds it: The job attribute PeriodicHold": [
            user.submit("(condorsubmit=(periodic_hold true))", "exec sleep 100")
        ],
    }


def condor(command, job, *options):
    job.gram.server.pool.run(command, *options, "-constraint", job.constraint, account=job.gram.user.account)


@pytest.mark.usefixtures("doomed")
def test_each_step_of_a_jobs_life_shows_its_own_state(user, gate):
    # The job may start once after each time that the test lets it.
    job = user.submit("(condorsubmit=(requirements '(NumJobMatches ?: 0) < Starts')('+Starts' 0))", gate.wait)

    def shows(state, gram_state, why):
        job.reach(state, why=why)
        assert user.gram.status(job.contact) == gram_state

    def allow_starts(count):
        pool = user.gram.server.pool
        pool.run("condor_qedit", "-constraint", job.constraint, "Starts", str(count), account=user.gram.user.account)

    shows("queued", "PENDING", "< Starts excludes")
    allow_starts(1)
    shows("running", "ACTIVE", "running on linux-a.example")
    condor("condor_suspend", job)
    shows("suspended", "SUSPENDED", "suspended")
    condor("condor_continue", job)
    shows("running", "ACTIVE", "running on")
    condor("condor_vacate_job", job, "-fast")
    shows("queued", "PENDING", "evicted from linux-a.example")
    condor("condor_hold", job, "-reason", "for a look")
    job.reach("held", why="for a look")
    condor("condor_release", job)
    shows("queued", "PENDING", "< Starts excludes")
    condor("condor_rm", job)
    shows("failed", "FAILED", "removed from HTCondor's queue")


@pytest.mark.parametrize("where", ["", "(platform=macos)"], ids=["at home", "away"])
def test_a_job_that_saves_checkpoints_resumes_after_an_eviction(user, workdir, where):
    gate = Gate(workdir)
    script = f"""
        [ -e saved ] || {{ echo first >>{workdir}/steps; echo 41 >saved; exit 85; }}
        echo resumed >>{workdir}/steps
        {gate.wait} && echo $(($(cat saved) + 1))"""
    job = user.submit(f"(job_type=condor){where}", script)
    gate.await_job()
    condor("condor_vacate_job", job, "-fast")
    wait_until(lambda: (workdir / "steps").read_text().split() == ["first", "resumed", "resumed"], "the job to resume")
    gate.open()
    assert job.output() == "42\n"


def test_a_job_submitted_on_hold_shows_as_held_until_it_is_released(user):
    job = user.submit("(condorsubmit=(hold True))")
    job.reach("held", why="submitted on hold")
    condor("condor_release", job)
    assert job.machine() == "linux-a"


def test_a_job_that_is_retried_ends_with_its_last_exit_code(user):
    job = user.submit("(condorsubmit=(max_retries 1))", "[ -e tried ] || { touch tried; exit 1; }")
    assert job.reach("done")["exit_code"] == 0


def test_wall_time_is_asked_in_minutes_and_enforced_in_seconds(user):
    job = user.submit("(maxWallTime=90)", 'grep ^AllowedJobDuration "$_CONDOR_JOB_AD"')
    assert job.output() == "AllowedJobDuration = 5400\n"
    assert "the queue condor allows 172800" in user.refusal("(maxWallTime=2881)")
    assert "is not open to" in user.refusal("(queue=bobs)")


def test_a_machine_that_the_sites_clause_shuts_out_is_not_published(user, credentials):
    tls = ssl.create_default_context(capath=credentials.ca_dir)
    with urlopen(f"{user.gram.server.url}/info/summary.json", context=tls) as response:
        summary = json.load(response)
    assert {platform["os_family"] for platform in summary["platforms"]} == {"linux", "macos"}
    assert summary["shut_out_machines"] == 1


def test_no_requirements_lift_the_sites_clause(user):
    attempts = [
        """(requirements 'OpSys == "WINDOWS"')""",
        """(requirements 'Machine == "win10.example" && OpSys == "WINDOWS" || false')""",
        """('+Requirements' 'OpSys == "WINDOWS"')""",
        """(MY.requirements 'OpSys == "WINDOWS" ? true : false')""",
        """(requirements "OpSys == ""WINDOWS"" && ('a) || (true' ?: true)")""",
        """(requirements 'OpSys == "WINDOWS" && "$ENV(HOME)\\") || (\\"" != ""')""",
    ]
    jobs = [user.submit(f"(condorsubmit={attempt})") for attempt in attempts]
    # Once a later job has run, the negotiator has been past them.
    assert user.submit("(platform=macos)").machine() == "mac"
    for job in jobs:
        (ad,) = job.ads()
        assert ad["JobStatus"] == 1
        assert "LastMatchTime" not in ad
        job.cancel()
        job.reach("cancelled")


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ("""('+TARGET' '[Machine = "x"]')""", "reserved"),
        ("""('+Machine' '"x"')""", "the site's own requirements use it"),
        ("(requirements 'true) || (true')", "not a ClassAd expression"),
        ("(batch_name 'x\n+Owner = \"gridbob\"')", "cannot be passed to HTCondor"),
        ("""('+Owner' '"gridbob"')""", "reserved"),
        ("(accounting_group_user somebody)", "your jobs here are charged to"),
        ("('+JobUniverse' 12)", "reserved"),
    ],
)
def test_what_would_get_round_the_gateway_is_refused_by_name(user, pair, words):
    assert words in user.refusal(f"(condorsubmit={pair})")


def test_a_job_of_the_local_universe_waits_its_turn_among_fork_jobs(user, gate):
    first = user.submit("(condorsubmit=(universe local))", gate.wait)
    gate.await_job()
    second = user.submit("(condorsubmit=(universe scheduler))", "true")
    second.reach("ready")
    gate.open()
    assert [job.reach("done")["exit_code"] for job in (first, second)] == [0, 0]


def test_a_job_for_a_busy_machine_waits_and_then_runs(user, gate):
    first = user.submit("(platform=macos)(cores=4)", gate.wait)
    gate.await_job()
    second = user.submit("(platform=macos)", WHERE)
    second.reach("queued", why="it has 1 suitable machine, too busy to take it now")
    assert "platform macos excludes" in second.show()["why"]
    gate.open()
    first.reach("done")
    assert second.machine() == "mac"


def test_a_job_past_a_limit_or_held_for_too_long_fails_with_the_reason_and_leaves_the_queue(doomed):
    for reason, jobs in doomed.items():
        for job in jobs:
            job.reach("failed", why=reason)
            wait_until(lambda job=job: not job.ads(), "the job to leave the queue")
