"""Jobs sent over HTTPS to the mixed pool."""

import re
import time

import pytest

from tests.lab import GRIDGATE, MACHINES, CentralCollector, Gateway, Pool, succeeded, wait_until
from tests.lab.rest import ARC, Rest

SETTINGS = {"info": {"software": {"matlab": "MATLAB_VERSION"}}, "queues": {"long": {"max_wall_seconds": 48 * 3600}}}
PLACES = {
    "(platform=macos)(cores=4)": ("mac", "RequestCpus = 4"),
    "(platform=windowsxp)": ("winxp", "RequestCpus = 1"),
    '(software="matlab>=9.10")(queue=long)(max_wall_time=90)': ("linux-a", "AllowedJobDuration = 5400"),
    "(gpus=1)(whole_machine=yes)": ("linux-big", "Cpus = 4"),
}


@pytest.fixture(scope="module")
def central():
    with CentralCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def gateway(credentials, pool, central):
    settings = SETTINGS | {"info": SETTINGS["info"] | {"central_collectors": [central.collector]}}
    with Gateway(credentials, pool, settings) as gateway:
        yield gateway


@pytest.fixture
def rest(gateway, alice):
    with Rest(gateway, alice) as rest:
        yield rest


def test_files_go_with_a_job_to_whichever_machine_it_asks_for_and_come_back(rest):
    script = (
        'mkdir tree; cp "data/in 1" tree/copy; cat "$_CONDOR_JOB_AD" "$_CONDOR_MACHINE_AD" >ads; echo hello; exit 3'
    )
    jobs = {rsl: rest.script(script, rsl, {"data/in 1": rsl}, outputs=["tree/", "ads"]) for rsl in PLACES}
    for rsl, (machine, fact) in PLACES.items():
        job = rest.wait(jobs[rsl])
        assert (job["state"], job["exit_code"], job["host"].partition(".")[0]) == ("done", 3, machine), job
        assert (rest.file(job["id"], "tree/copy").decode(), rest.file(job["id"], "out")) == (rsl, b"hello\n")
        assert fact in rest.file(job["id"], "ads").decode().splitlines()
        assert job["requirements"]


def test_a_signal_and_a_missing_output_are_reported_from_near_and_far(rest):
    jobs = [
        (rest.script("kill -KILL $$", place, outputs=["absent"]), rest.script("true", place, outputs=["absent"]))
        for place in ("", "(platform=windows10)")
    ]
    for killed, lacking in jobs:
        assert rest.wait(killed)["signal"] == 9
        job = rest.wait(lacking)
        assert (job["state"], job["exit_code"]) == ("failed", 0)
        assert "absent" in job["failure"]["message"]


def test_every_step_of_a_job_shows_its_own_state(rest, gate):
    id = rest.script(f"echo started; {gate.wait}")
    assert rest.get(f"/api/jobs/{id}/output/stdout?wait=60").body == b"started\n"
    rest.wait(id, "running")
    steps = [
        ("suspend", "suspended", "HELD"),
        ("resume", "running", "RUNNING"),
        ("hold", "held", "HELD"),
        ("release", "running", "RUNNING"),
        ("cancel", "cancelled", "KILLED"),
    ]
    for order, state, arc_state in steps:
        assert "job" in rest.order(order, id)[0]
        rest.wait(id, state)
        assert rest.action("status", id)[0]["state"] == arc_state


def test_an_impossible_job_is_refused_and_one_that_needs_a_busy_machine_says_why_it_waits(rest, gate):
    for rsl, reason in [("(min_memory=1000000)", "GiB excludes"), ("(cores=9)", "9 cores"), ("(queue=x)", "no queue")]:
        refusal = rest.try_submit(f"&(executable=/bin/true){rsl}")
        assert reason in refusal["error"]["message"]
        assert refusal["definite"]
    first = rest.script(gate.wait, "(platform=windowsxp)")
    gate.await_job()
    second = rest.script("true", "(platform=windowsxp)")
    assert rest.wait(second, "queued")["why"]
    assert rest.action("status", second)[0]["state"] == "QUEUING"
    rest.order("clean", second, first)
    gate.await_empty()


def test_many_impossible_jobs_in_one_request_are_each_refused_and_the_pool_is_still_read(rest):
    def taken_at():
        return rest.get("/info/summary.json").json["taken_at"]

    rest.get(f"{ARC}/info").expect(200)
    wait_until(lambda: taken_at() < time.time() - 3, "a reading old enough for a refusal to ask for a new one")
    jobs = [{"description": "&(executable=/bin/true)(cores=999)"}] * 300
    results = rest.request("POST", "/api/jobs", {"jobs": jobs}).expect(200).json["results"]
    assert [result["error"]["cause"] for result in results] == ["no_machine"] * 300
    last = taken_at()
    wait_until(lambda: rest.try_submit(jobs[0]["description"]) and taken_at() > last, "another reading")


def test_the_site_has_a_share_for_each_queue_with_its_limits_in_seconds(rest):
    site = rest.get(f"{ARC}/info").expect(200).json["Domains"]["AdminDomain"]["Services"]["ComputingService"]
    shares = {each["Name"]: (each.get("MaxWallTime"), each["MaxSlotsPerJob"]) for each in site["ComputingShare"]}
    assert (shares["condor"], shares["long"]) == ((None, "8"), ("172800", "8"))


def test_routes_come_from_a_central_collector_as_from_the_gateway_but_not_from_a_malformed_ad(gateway, central, alice):
    wait_until(lambda: central.run("condor_status", "-any", "-af", "GridgateURL").count(gateway.url) == 6, "the ads")
    odd = 'MyType = "GridCluster"\nName = "odd"\nGridgateURL = "https://odd:1 $(SECRET)"\n'
    central.run("condor_advertise", "UPDATE_AD_GENERIC", input=odd)
    wait_until(lambda: "odd" in central.run("condor_status", "-any", "-af", "Name"), "the odd ad")
    collected = succeeded(alice.run(GRIDGATE, "routes", "--pool", central.collector, env=central.environment))
    assert collected.stdout == succeeded(alice.run(GRIDGATE, "routes", "--ce", gateway.url)).stdout
    assert len(re.findall("UNIVERSE grid", collected.stdout)) == 6
    assert "Passing over 'odd'" in collected.stderr


def test_while_the_schedd_hangs_a_job_keeps_its_state_marked_stale(start, credentials, alice, gate):
    pool = start(Pool([MACHINES["linux-a"]]))
    impatient = {"condor": {"timeout_seconds": 3, "reconcile_seconds": 1}}
    rest = start(Rest(start(Gateway(credentials, pool, impatient)), alice))
    id = rest.script(gate.wait)
    rest.wait(id, "running")
    with pool.hung("schedd"):
        assert "schedd" in wait_until(lambda: rest.job(id)["stale"], "the state to be marked")
        (record,) = rest.action("status", id)
        assert (record["state"], "schedd" in record["stale"]) == ("RUNNING", True)
    gate.open()
    assert rest.wait(id)["exit_code"] == 0
