"""HTCondor as sites configure it. Each pool here has settings that real ones have."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.lab import MACHINES, OLD, Card, Gateway, Pool, need_root, succeeded, wait_until
from tests.lab.guarded_site import GuardedSite
from tests.lab.rest import Rest

LINUX = MACHINES["linux-a"]
NEVER = "(condorsubmit=(requirements '(NumJobMatches ?: 0) < Starts')('+Starts' {}))"


@pytest.fixture
def site(credentials, start):
    def started(pool, settings=None):
        gateway = start(Gateway(credentials, start(pool), settings))
        rest = start(Rest(gateway, credentials.alice))
        rest.gateway, rest.pool = gateway, pool
        return rest

    return started


@pytest.fixture(scope="module")
def strict(credentials):
    """One pool for the tests that can share it."""
    small_card = replace(LINUX, gpus=1, card=Card.GTX_480)
    holds_for_memory = {"WANT_HOLD": "PREEMPT", "PREEMPT": "TARGET.Greedy =?= true", "WANT_SUSPEND": "false"}
    machines = [replace(small_card, settings=holds_for_memory), MACHINES["linux-big"], MACHINES["winxp"]]
    groups = {"physics": [credentials.alice.account], "chemistry": ["gridbob"]}
    settings = {"condor": {"held_seconds": 2, "accounting_groups": groups}}
    with (
        Pool(machines, settings={"SUBMIT_REQUEST_MISSING_UNITS": "error"}) as pool,
        Gateway(credentials, pool, settings) as gateway,
        Rest(gateway, credentials.alice) as rest,
    ):
        rest.gateway, rest.pool = gateway, pool
        yield rest


def output(rest, job):
    assert rest.wait(job)["state"] == "done", rest.job(job)
    return rest.file(job, "out").decode().strip()


def ad_value(name):
    return f"""sed -n 's/^{name} = //p' "$_CONDOR_JOB_AD" """


def await_why(rest, job, words):
    try:
        return wait_until(lambda: words in (why := rest.job(job)["why"]) and why, timeout=30)
    except TimeoutError:
        pytest.fail(f"{words!r} is not in {rest.job(job)}")


def act(rest, command, job, *options):
    rest.pool.run(command, *options, "-constraint", f'GridgateJobId == "{job}"')


def history(rest, job):
    return wait_until(lambda: rest.pool.ads("condor_history", "-constraint", f'GridgateJobId == "{job}"'))[0]


def refusal(rest, relations):
    return rest.try_submit(f"&(executable=/bin/true){relations}")["error"]["message"]


@pytest.mark.parametrize(
    "pairs",
    [
        "(gpus_minimum_memory 40GB)",
        "(gpus_minimum_memory 40000)",
        "(require_gpus 'Capability >= 8')(requirements 'TARGET.GPUs > 0')",
    ],
)
def test_a_job_runs_only_on_a_card_that_fits(strict, pairs):
    # Left to itself, HTCondor prefers the smaller machine.
    job = strict.script("true", f"(gpus=1)(condorsubmit={pairs})")
    assert strict.wait(job)["host"] == "linux-big.example"


def test_sizes_are_written_with_their_units(strict):
    job = strict.script(ad_value("Request\\(Memory\\|Disk\\)"), "(min_memory=256)(condorsubmit=(request_disk 4096))")
    assert sorted(output(strict, job).split()) == ["256", "4096"]


def test_the_default_memory_fits_a_small_machine(strict):
    assert output(strict, strict.script(ad_value("RequestMemory"), "(platform=windowsxp)")) == "1024"


def test_an_accounting_group_is_charged_with_its_user_and_only_if_it_is_the_callers(strict):
    job = strict.script(ad_value("AccountingGroup"), "(condorsubmit=(accounting_group physics.theory))")
    assert output(strict, job) == f'"physics.theory.{strict.gateway.job(job)["account"]}"'
    for pair in ("(accounting_group chemistry)", """('+AcctGroup' '"chemistry"')""", "(accounting_group physicsx)"):
        assert "has not opened the group" in refusal(strict, f"(condorsubmit={pair})")


@pytest.mark.parametrize(
    ("pairs", "deciding"),
    [
        ("(requirements 'HAS_WIDGET == true')(request_disk 1MB)", "the requirement HAS_WIDGET == true"),
        ("""(requirements 'Machine == "elsewhere.example"')(request_cpus 8)""", "the requirement Machine == "),
        ("(request_disk 900TB)", "request_disk 900TB"),
        ("(request_gpus 1)(gpus_minimum_memory 900GB)", "gpus_minimum_memory 900GB"),
    ],
)
def test_why_names_the_clause_that_keeps_a_job_from_every_machine(strict, pairs, deciding):
    job = strict.script("true", f"(condorsubmit={pairs})")
    await_why(strict, job, f"no machine in the pool can run this job: {deciding}")
    strict.order("cancel", job)


def test_why_calls_a_named_machine_busy_only_when_it_is(strict, gate):
    named = """(cores=4)(condorsubmit=(requirements 'Machine == "linux-big.example"'))"""
    first = strict.script(gate.wait, named)
    gate.await_job()
    second = strict.script("true", named)
    await_why(strict, second, "it has 1 suitable machine, too busy to take it now")
    gate.open()
    assert [strict.wait(job)["state"] for job in (first, second)] == ["done", "done"]


def test_an_admins_hold_waits_for_the_admin(strict):
    job = strict.script("echo ran", NEVER.format(0))
    control = strict.script("exec sleep 100", "(condorsubmit=(periodic_hold true))")
    strict.wait(job, "queued")
    act(strict, "condor_hold", job)
    strict.wait(job, "held")
    later = strict.script("exec sleep 100", "(condorsubmit=(periodic_hold true))")
    assert all("not released within 2 s" in strict.wait(each)["why"] for each in (control, later))
    assert "the site's admin holds the job" in strict.order("release", job)[0]["error"]["message"]
    assert strict.job(job)["state"] == "held"
    strict.pool.run("condor_qedit", "-constraint", f'GridgateJobId == "{job}"', "Starts", "1")
    act(strict, "condor_release", job)
    assert output(strict, job) == "ran"


@pytest.mark.parametrize("direction", ["input", "output"])
def test_a_job_over_a_limit_on_transfers_fails_at_once_with_advice(strict, direction):
    rsl = f"(condorsubmit=(should_transfer_files YES)(max_transfer_{direction}_mb 1))"
    job = strict.wait(strict.script("cp big copy", rsl, files={"big": bytes(3 << 20)}))
    assert job["failure"]["cause"] == "limit"
    assert f"raise max_transfer_{direction}_mb" in job["why"]


BUSY_LOOP = "i=0; while :; do i=$((i + 1)); done"


def test_a_cancelled_job_has_htcondors_own_figures(strict):
    job = strict.script(BUSY_LOOP, "(cores=2)")
    constraint = f'GridgateJobId == "{job}" && RemoteUserCpu >= 1'
    wait_until(lambda: strict.pool.ads("condor_q", "-allusers", "-constraint", constraint), "CPU time to be counted")
    strict.order("cancel", job)
    ended, ad = strict.wait(job), history(strict, job)
    assert ended["wall_seconds"] == ad["RemoteWallClockTime"] > 0
    assert ended["cpu_seconds"] == ad["RemoteUserCpu"] + ad["RemoteSysCpu"] > 0
    assert ended["memory_mib"] > 0
    (line,) = wait_until(lambda: [each for each in strict.gateway.events("job.ended") if each["job"] == job])
    assert line["cores"] == 2


def test_an_evicted_job_shows_the_reason_and_its_wait_is_not_wall_time(strict):
    job = strict.script("[ -e ran ] || { touch ran; exec sleep 100; }", NEVER.format(1))
    wait_until(lambda: strict.get(f"/api/jobs/{job}/files/ran").status == 200, "the first run")
    act(strict, "condor_vacate_job", job)
    assert "vacate" in await_why(strict, job, "evicted from").partition("will start again")[0].lower()
    strict.job(job, "wait=4")
    strict.pool.run("condor_qedit", "-constraint", f'GridgateJobId == "{job}"', "Starts", "2")
    ended = strict.wait(job)
    assert abs(ended["wall_seconds"] - history(strict, job)["RemoteWallClockTime"]) <= 1


def test_jobs_wait_while_the_schedd_is_at_its_limit(site, gate):
    rest = site(Pool([LINUX], settings={"MAX_JOBS_PER_OWNER": 2, "MAX_JOBS_SUBMITTED": 3}))
    jobs = [rest.script(f"{gate.wait}; echo ran") for _ in range(5)]
    await_why(rest, jobs[-1], "the schedd's limit MAX_JOBS_PER_OWNER")
    rest.order("cancel", jobs[2])
    assert rest.wait(jobs.pop(2))["state"] == "cancelled"
    too_big = rest.script("true", "(count=3)")
    rest.gateway.restart()
    gate.open()
    assert [output(rest, job) for job in jobs] == ["ran"] * 4
    assert "its 3 copies are more than the schedd's MAX_JOBS_PER_OWNER allows" in rest.wait(too_big)["why"]
    wait_until(lambda: len(rest.pool.ads("condor_history")) == 4, "each job to have run once")


def lose_the_queue(pool):
    pool.stop()
    for path in (pool.folder / "spool").glob("job_queue.log*"):
        path.unlink()
    pool.start()


def test_after_the_schedd_loses_its_queue_no_job_is_taken_for_another(site, gate):
    rest = site(Pool([LINUX]), {"condor": {"reconcile_seconds": 3600}})
    description, held = "&(executable=/bin/true)" + NEVER.format("{}"), NEVER.format(0)
    # Each job is in the queue before the next is sent, so each has a cluster of its own.
    old = [rest.wait(rest.script("true", held), "queued")["id"] for _ in range(2)]
    old_clusters = [rest.wait(job, "queued")["batch_id"] for job in old]
    first = rest.submit(description.format(1), key="again")
    assert rest.wait(first)["exit_code"] == 0
    rest.order("clean", first)
    wait_until(lambda: "error" not in rest.try_submit(description.format(0), key="again"), "the key to be free")
    rest.wait(first, "queued")

    lose_the_queue(rest.pool)
    new = [rest.wait(rest.script(f"{gate.wait}; echo ran"), "running")["id"] for _ in range(2)]
    assert [rest.wait(job, "running")["batch_id"] for job in new] == old_clusters
    assert "error" in rest.order("hold", old[0])[0]
    rest.order("cancel", old[1])
    assert rest.wait(old[1])["state"] == "cancelled"
    assert [ad["JobStatus"] for ad in rest.pool.ads("condor_q", "-allusers")] == [2, 2]
    gate.open()
    assert [output(rest, job) for job in new] == ["ran", "ran"]

    rest.gateway.settings["condor"]["reconcile_seconds"] = 1
    rest.gateway.configure()
    rest.gateway.restart()
    assert rest.wait(first)["failure"]["cause"] == "lost"


def test_check_finds_machines_that_cannot_see_the_homes_and_one_setting_mends_that(site):
    need_root("hiding the homes")
    elsewhere = replace(MACHINES["mac"], uid_domain="elsewhere.example")
    rest = site(Pool([replace(LINUX, hides_homes=True), elsewhere]))
    report = rest.gateway.gridgate("check")
    assert report.returncode == 1
    assert "cannot use its files on linux-a.example" in report.stdout
    assert "To fix: set condor.always_transfer = true" in report.stdout
    assert "such as mac.example, jobs run as nobody" in report.stdout
    await_why(rest, rest.script("true"), "must set condor.always_transfer")

    rest.gateway.settings["condor"] = {"always_transfer": True}
    rest.gateway.configure()
    rest.gateway.restart()
    succeeded(rest.gateway.gridgate("check"))
    job = rest.script('grep -c "BEGIN CERT" "$X509_USER_PROXY" >/dev/null && id -un', delegation=rest.delegate())
    assert output(rest, job) == "gridalice"


def test_a_job_that_only_a_flocked_pool_can_run_goes_there(site, start):
    # The other pool's collector and negotiator must let this schedd in.
    other = Pool([MACHINES["mac"]], daemons=["COLLECTOR", "NEGOTIATOR"], settings={"ALLOW_ADVERTISE_SCHEDD": "*"})
    rest = site(Pool([LINUX], settings={"FLOCK_TO": start(other).collector}))
    job = rest.script("echo ran", "(platform=macos)")
    assert output(rest, job) == "ran"
    assert rest.job(job)["host"] == "mac.example"


def test_a_pools_credd_is_given_the_jobs_credential(site, workdir):
    need_root("a credd")
    store, producer = workdir / "credentials", workdir / "producer"
    store.mkdir(0o700)
    (store / "CREDMON_COMPLETE").touch()
    producer.write_text("#!/bin/sh\necho ticket\n")
    producer.chmod(0o755)
    settings = {"SEC_CREDENTIAL_PRODUCER": producer, "SEC_CREDENTIAL_DIRECTORY_KRB": store}
    rest = site(Pool([], daemons=["COLLECTOR", "SCHEDD", "CREDD"], settings=settings))
    job = rest.script("true")
    # This stands in for the credmon, which turns the stored credential into a ticket cache.
    wait_until((store / "gridalice.cred").exists, "the credd to store the credential")
    shutil.copy(store / "gridalice.cred", store / "gridalice.cc")
    rest.wait(job, "queued")
    assert (store / "gridalice.cc").read_text() == "ticket\n"
    assert [ad["SendCredential"] for ad in rest.pool.ads("condor_q", "-allusers")] == [True]


def test_htcondor_23_works_with_default_settings(site):
    rest = site(Pool([LINUX, MACHINES["mac"]], release=OLD))
    assert "DELEGATE_JOB_GSI_CREDENTIALS = false" in succeeded(rest.gateway.gridgate("check")).stdout
    script = "mkdir plots; echo 1 >plots/a; echo begun; [ -e ends ] || exec sleep 100"
    for where in ("", "(platform=macos)"):
        done, cancelled = rest.script(script, where, files={"ends": ""}), rest.script(script, where)
        wait_until(lambda job=cancelled: rest.get(f"/api/jobs/{job}/output/stdout").body, "its output")
        assert "error" not in rest.order("suspend", rest.wait(cancelled, "running")["id"])[0]
        assert "error" not in rest.order("resume", rest.wait(cancelled, "suspended")["id"])[0]
        rest.order("cancel", cancelled)
        assert [rest.wait(job)["state"] for job in (done, cancelled)] == ["done", "cancelled"]
        assert [rest.file(job, "plots/a") for job in (done, cancelled)] == [b"1\n", b"1\n"]
        assert rest.job(cancelled)["wall_seconds"] == history(rest, cancelled)["RemoteWallClockTime"]
    assert json.loads(rest.get("/health").body)["status"] == "ok"


def test_a_schedd_that_will_not_authenticate_the_gateway_is_trouble_and_fails_no_job(site):
    need_root("a pool that does not run in the job's own account")
    rest = site(Pool([LINUX], release=OLD, settings={"SEC_FS_ENFORCE_CHANNEL_BINDING": "true"}))
    job = rest.script("true")
    wait_until(lambda: rest.get("/health").json["status"] == "degraded", "the trouble to show")
    assert rest.job(job)["state"] == "submitting"
    assert "SEC_FS_ENFORCE_CHANNEL_BINDING" in rest.gateway.gridgate("check").stdout


def test_a_banned_users_running_copy_goes_on_but_no_copy_starts(credentials, start, gate, workdir):
    pool = start(Pool([replace(LINUX, cores=2)]))
    site = start(GuardedSite(credentials, {}, pool))
    rest = start(Rest(site, site.user(site.root.person("O=Lab,CN=Mallory").proxy())))
    starts = workdir / "starts"
    job = rest.script(f"echo x >>{starts}; {gate.wait}; echo ended", "(count=4)")
    wait_until(lambda: starts.exists() and starts.read_text() == "x\nx\n", "two copies to start")
    site.ban_file.write_text('"/O=Lab/CN=Mallory"\n')
    wait_until(lambda: len(pool.ads("condor_q", "-allusers")) == 2, "the waiting copies to go")
    assert [ad["Requirements"] for ad in pool.ads("condor_q", "-allusers")] == [False, False]
    gate.open()
    wait_until(lambda: site.job(job)["ended_at"])
    assert site.job(job)["state"] == "failed"
    assert "banned" in site.job(job)["why"]
    assert starts.read_text() == "x\nx\n"
    assert [ad["ExitCode"] for ad in pool.ads("condor_history", "-constraint", "JobStatus == 4")] == [0, 0]
