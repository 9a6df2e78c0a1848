"""A job leaves the same results on every kind of machine, and keeps what it wrote when it is ended."""

import time
from dataclasses import replace

import psutil
import pytest

from tests.lab import MACHINES, Gateway, Pool, need_root, wait_until
from tests.lab.rest import Rest

PLACES = {
    "shared files": "(platform=debian12)",
    "another UID_DOMAIN": "(platform=almalinux9)",
    "a Mac": "(platform=macos)",
    "Windows": "(platform=windows10)",
}
UNIX = ["shared files", "another UID_DOMAIN", "a Mac"]


@pytest.fixture(scope="module")
def rest(credentials):
    need_root("machines that cannot see the homes")
    machines = [MACHINES[name] for name in ("linux-a", "mac", "win10")]
    machines.append(replace(MACHINES["linux-big"], uid_domain="elsewhere.example"))
    settings = {"queues": {"short": {"max_wall_seconds": 9}}}
    with (
        Pool(machines) as pool,
        Gateway(credentials, pool, settings) as gateway,
        Rest(gateway, credentials.alice) as rest,
    ):
        rest.pool = pool
        yield rest


def everywhere(rest, script, rsl="", places=PLACES, **fields):
    return {place: rest.script(script, PLACES[place] + rsl, **fields) for place in places}


def listing(rest, job):
    return rest.get(f"/api/jobs/{job}/files").expect(200).json


def results(rest, job):
    return {each["path"]: rest.file(job, each["path"]) for each in listing(rest, job)["files"] if not each["input"]}


def test_folders_undeclared_files_and_changed_inputs_come_back_from_every_machine(rest):
    script = """
        mkdir -p plots/deep tmp empty; echo 1 >plots/deep/a.png; echo 2 >tmp/kept; echo 3 >sim; echo 4 >build.log
        echo 5 >'odd, name;=$x'; echo 6 >.hidden; echo more >>data/changed; cat data/same; echo oops >&2"""
    jobs = everywhere(rest, script, files={"data/same": "a\n", "data/changed": "b\n"}, outputs=["sim"])
    expected = {"plots/deep/a.png": "1", "tmp/kept": "2", "sim": "3", "build.log": "4", "odd, name;=$x": "5"}
    expected |= {".hidden": "6", "data/changed": "b\nmore", "out": "a", "err": "oops"}
    for place, job in jobs.items():
        assert (rest.wait(job)["state"], rest.job(job)["exit_code"]) == ("done", 0), (place, rest.job(job))
        assert results(rest, job) == {name: f"{text}\n".encode() for name, text in expected.items()}, place
        assert "empty" in listing(rest, job)["empty_folders"]


def test_links_pipes_and_locked_files_do_not_spoil_the_results(rest):
    script = """
        mkdir -p lib locked; echo 1 >lib/a; ln -s lib lib64; ln -s nowhere broken; ln -s lib/a short; mkfifo pipe
        echo 2 >locked/b; chmod 555 locked; echo 3 >$TMPDIR/temporary; echo 4 >/tmp/temporary"""
    for place, job in everywhere(rest, script, places=UNIX).items():
        assert rest.wait(job)["state"] == "done", (place, rest.job(job))
        assert results(rest, job) == {"lib/a": b"1\n", "short": b"1\n", "locked/b": b"2\n", "out": b"", "err": b""}
        assert rest.file(job, "lib64/a") == b"1\n"


@pytest.mark.parametrize("fields", [{}, {"array": {"tasks": "1"}}], ids=["job", "array"])
def test_a_file_named_proxy_and_the_credential_leave_each_other_alone(rest, fields):
    script = 'cat proxy; echo result >proxy; grep -c "BEGIN.*PRIVATE KEY" "$X509_USER_PROXY"'
    jobs = everywhere(rest, script, files={"proxy": "input\n"}, delegation=rest.delegate(), **fields)
    for place, job in jobs.items():
        assert rest.wait(job)["state"] == "done", (place, rest.job(job))
        found = results(rest, f"{job}.1" if fields else job)
        assert found == {"out": b"input\n1\n", "err": b"", "proxy": b"result\n"}, place


def test_a_renewed_proxy_reaches_a_job_that_has_its_own_file_named_proxy(start, credentials):
    # A shadow and its starter wait for each other if one sends a proxy just as the other sends an update.
    timing = {"SHADOW_CHECKPROXY_INTERVAL": 1, "STARTER_INITIAL_UPDATE_INTERVAL": 300, "STARTER_UPDATE_INTERVAL": 300}
    gateway = start(Gateway(credentials, start(Pool([MACHINES["mac"]], settings=timing))))
    rest = start(Rest(gateway, credentials.alice))
    script = """
        first=$(cat "$X509_USER_PROXY"); echo begun
        while [ "$(cat "$X509_USER_PROXY")" = "$first" ]; do sleep 0.2; done; cat proxy"""
    delegation = rest.delegate()
    job = rest.script(script, PLACES["a Mac"], files={"proxy": "input\n"}, delegation=delegation)
    wait_until(lambda: rest.get(f"/api/jobs/{job}/output/stdout").body == b"begun\n", "its output")
    time.sleep(1)  # HTCondor notices a renewal by the file's time, in whole seconds.
    rest.delegate(delegation)
    wait_until(lambda: rest.job(job)["state"] == "done", "the job to see the new proxy")
    assert results(rest, job) == {"out": b"begun\ninput\n", "err": b""}


def test_an_unchanged_input_is_not_sent_back(rest):
    job = rest.wait(rest.script("wc -c <big", PLACES["a Mac"], files={"big": bytes(5_000_000)}))
    (ad,) = wait_until(lambda: rest.pool.ads("condor_history", job["batch_id"]))
    assert ad["BytesRecvd"] + ad["BytesSent"] < 5_100_000
    assert rest.file(job["id"], "out").strip() == b"5000000"


def test_a_job_that_is_cancelled_or_passes_a_limit_keeps_what_it_wrote(rest):
    script = "mkdir part; echo half >part/way; echo trouble >&2; echo begun; exec sleep 100"
    cancelled = everywhere(rest, script)
    over_time = everywhere(rest, script, "(queue=short)")
    for job in cancelled.values():
        wait_until(lambda job=job: rest.get(f"/api/jobs/{job}/output/stdout").body == b"begun\n", "its output")
        rest.order("cancel", job)
    for state, jobs in (("cancelled", cancelled), ("failed", over_time)):
        for place, job in jobs.items():
            assert rest.wait(job)["state"] == state
            assert results(rest, job) == {"out": b"begun\n", "err": b"trouble\n", "part/way": b"half\n"}, place


def test_a_job_that_ignores_the_signal_to_stop_keeps_its_output(rest):
    job = rest.script("trap '' TERM; echo begun; sleep 100", PLACES["a Mac"])
    wait_until(lambda: rest.get(f"/api/jobs/{job}/output/stdout").body, "its output")
    rest.order("cancel", job)
    assert rest.wait(job)["state"] == "cancelled"
    assert rest.file(job, "out") == b"begun\n"


def test_no_output_is_lost_while_htcondor_is_slow_to_read_it(rest, gate, workdir):
    script = f"{gate.wait}; head -c 60000 /dev/zero; head -c 60000 /dev/zero >&2; touch {workdir}/written"
    id = rest.script(script, PLACES["a Mac"])
    gate.await_job()
    daemons = psutil.Process(rest.pool.process.pid).children(recursive=True)
    starter = max((each for each in daemons if each.name() == "condor_starter"), key=psutil.Process.create_time)
    starter.suspend()
    gate.open()
    wait_until((workdir / "written").exists, "the job to end")
    time.sleep(0.5)  # for the wrapper to end too, if it does not wait
    starter.resume()
    rest.wait(id)
    assert (len(rest.file(id, "out")), len(rest.file(id, "err"))) == (60000, 60000)


def test_a_job_can_save_its_work_when_it_is_told_to_stop(rest):
    job = rest.script("trap 'echo saved >state; exit 1' TERM; echo begun; sleep 100 & wait", PLACES["a Mac"])
    wait_until(lambda: rest.get(f"/api/jobs/{job}/output/stdout").body, "its output")
    rest.order("cancel", job)
    rest.wait(job)
    assert rest.file(job, "state") == b"saved\n"


def test_both_streams_to_one_file_keep_every_line(rest):
    files = {"job.sh": "#!/bin/sh\necho one; echo two >&2; echo three\n"}
    jobs = [rest.submit(f"&(executable=job.sh)(stdout=log)(stderr=log){rsl}", files) for rsl in PLACES.values()]
    for job in jobs:
        rest.wait(job)
        assert results(rest, job) == {"log": b"one\ntwo\nthree\n"}


def test_the_guides_build_recipe_has_a_usable_path_and_home_everywhere(rest):
    build = "(arguments=sh -c 'cc sim.c -o sim && ./sim && cd && touch .lab-cache && rm .lab-cache')"
    rsl = f"&(executable=/usr/bin/env){build}(condorsubmit=(transfer_executable false))(stdout=out)(stderr=err)"
    source = {"sim.c": 'int puts(const char *); int main(void) { puts("built"); }'}
    for job in [rest.submit(rsl + PLACES[place], source, outputs=["sim"]) for place in UNIX[1:]]:
        assert rest.wait(job)["exit_code"] == 0, rest.file(job, "err")
        assert rest.file(job, "out") == b"built\n"
        assert results(rest, job).keys() == {"sim", "out", "err"}


def test_the_requests_own_variables_arrive_everywhere(rest):
    variables = "(environment=(HOME /elsewhere)(TMPDIR /mine)(a.b 'c d')(PATH /none))"
    rsl = f"&(executable=/usr/bin/env)(condorsubmit=(transfer_executable false))(stdout=out){variables}"
    for job in [rest.submit(rsl + PLACES[place]) for place in UNIX]:
        assert rest.wait(job)["exit_code"] == 0
        lines = set(rest.file(job, "out").decode().splitlines())
        assert {"HOME=/elsewhere", "TMPDIR=/mine", "a.b=c d", "PATH=/none"} <= lines


@pytest.mark.parametrize(
    ("script", "exit_code", "message"),
    [
        ("exit 137", 137, None),
        ("kill -9 $$", None, "the job was killed by signal 9 (SIGKILL)"),
        # On a Mac this is SIGBUS, and on Linux SIGUSR1.
        ("kill -10 $$", None, "the job was killed by signal 10"),
    ],
)
def test_a_job_ends_in_the_same_way_everywhere(rest, script, exit_code, message):
    for job in everywhere(rest, script, places=UNIX).values():
        ended = rest.wait(job)
        assert (ended["exit_code"], ended["failure"] and ended["failure"]["message"]) == (exit_code, message)


def test_a_program_that_cannot_start_fails_everywhere(rest):
    for job in [rest.submit(f"&(executable=job){PLACES[place]}", {"job": "#!/no/such/shell\n"}) for place in UNIX]:
        ended = rest.wait(job)
        assert (ended["state"], ended["failure"]["cause"], ended["exit_code"]) == ("failed", "not_executable", None)


def test_a_plain_job_runs_on_a_machine_with_another_uid_domain(rest):
    job = rest.script("id -un", "(min_memory=30000)", delegation=rest.delegate())
    assert (rest.wait(job)["state"], rest.job(job)["host"]) == ("done", "linux-big.example")
    assert results(rest, job) == {"out": b"nobody\n", "err": b""}


def test_a_job_that_names_no_memory_gets_its_cores_share_of_the_smallest_machine(rest):
    script = 'grep "^RequestMemory " "$_CONDOR_JOB_AD"'
    jobs = {2048: rest.script(script), 4096: rest.script(script, "(cores=2)(platform=macos)")}
    for memory, job in jobs.items():
        rest.wait(job)
        assert rest.file(job, "out") == f"RequestMemory = {memory}\n".encode()


def test_each_copy_of_a_job_brings_back_its_files(rest):
    script = 'n=$(sed -n "s/^ProcId = //p" $_CONDOR_JOB_AD); echo $n >r$n; ln -s "$PWD/r$n" l$n'
    for place, job in everywhere(rest, script, "(count=2)", places=UNIX).items():
        assert rest.wait(job)["state"] == "done", (place, rest.job(job))
        assert results(rest, job) == {"r0": b"0\n", "l0": b"0\n", "r1": b"1\n", "l1": b"1\n", "out": b"", "err": b""}


def test_a_job_may_rearrange_its_inputs_and_name_its_outputs(rest):
    script = "mv now old; mv new now; ln -sf now/x link; rm -r d; printf 1 >d; echo streamed; echo own >>out"
    files = {"now/x": "old", "new/x": "new", "link": "file", "d/x": "A"}
    rearranges = rest.script(script, PLACES["a Mac"], files=files)
    named = PLACES["a Mac"] + "(condorsubmit=(transfer_output_files 'db, latest'))"
    names = rest.script("printf 3 >run3; ln -s run3 latest", named, files={"db": "A"})
    assert [rest.wait(job)["state"] for job in (rearranges, names)] == ["done", "done"]
    found = [rest.file(rearranges, name) for name in ("now/x", "link", "d", "out")]
    assert found == [b"new", b"new", b"1", b"streamed\nown\n"]
    assert rest.file(names, "latest") == b"3"


def test_a_job_whose_folders_are_too_deep_for_htcondor_fails_and_says_so(rest):
    job = rest.script("mkdir -p $(seq -s/ 140); echo 1 >result", PLACES["a Mac"])
    ended = rest.wait(job, "done", "failed", "held")
    assert ended["state"] == "failed", ended["why"][:300]
    assert "MAX_REMAP_RECURSIONS" in ended["failure"]["message"]
    assert rest.file(job, "result") == b"1\n"
