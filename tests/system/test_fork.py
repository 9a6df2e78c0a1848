"""Jobs on the head node, sent by Globus's own client."""

import os
import signal
import socket
import sys

import psutil
import pytest

from tests.lab import IS_ROOT, Gate, Gateway, GramClient, need_root, shell, succeeded, wait_until
from tests.lab.needs import need_in_jobs


@pytest.fixture
def client(alice, fork_gateway):
    return GramClient(alice, fork_gateway)


def ended(client, job):
    wait_until(lambda: client.status(job) in ("DONE", "FAILED"), "the job to end")
    return client.server.job(job)


@pytest.mark.parametrize("service", ["fork", "condor"])
def test_two_users_run_in_their_own_accounts(alice, bob, gateway, service):
    need_root("two accounts")
    for user in (alice, bob):
        client = GramClient(user, gateway)
        succeeded(client.globusrun("-a", service=service))
        assert succeeded(client.job_run("/usr/bin/id", "-un", service=service)).stdout == f"{user.account}\n"


@pytest.mark.parametrize("service", ["fork", "condor"])
def test_two_users_follow_and_kill_their_own_batch_jobs(alice, bob, gateway, service):
    need_root("two accounts")
    clients = [GramClient(user, gateway) for user in (alice, bob)]
    jobs = [client.submit("&(executable=/bin/sleep)(arguments=100)", service=service) for client in clients]
    for client, job in zip(clients, jobs, strict=True):
        client.await_state(job, "ACTIVE")

    succeeded(alice.run("globusrun", "-kill", jobs[0]))

    clients[0].await_state(jobs[0], "FAILED")
    assert clients[1].status(jobs[1]) == "ACTIVE"
    succeeded(bob.run("globusrun", "-kill", jobs[1]))
    clients[1].await_state(jobs[1], "FAILED")


def test_without_htcondor_there_is_no_condor_service(client):
    assert client.globusrun("&(executable=/bin/true)", service="condor").returncode == 93


@pytest.mark.parametrize("service", ["fork", "condor"])
def test_a_row_of_nines_is_no_time_limit(alice, gateway, service):
    request = shell("sleep 1; echo ran") + "(max_wall_time=999999999)(max_cpu_time=999999999)"
    assert GramClient(alice, gateway).output(request, service=service) == "ran\n"


def test_a_site_can_make_condor_its_default_service(start, credentials, alice, pool):
    gateway = start(Gateway(credentials, pool, {"gateway": {"default_service": "condor"}}))
    assert GramClient(alice, gateway).output(shell("echo $BATCH_SYSTEM"), service=None) == "HTCondor\n"


def test_a_job_leads_its_own_process_group_and_ignores_no_signal(client):
    output = client.output(shell("cut -d' ' -f1,5 /proc/$$/stat; exec grep -E 'SigIgn|SigBlk' /proc/$$/status"))
    pid, group, _, blocked, _, ignored = output.split()
    assert pid == group
    standard_signals = (1 << 31) - 1  # the C library keeps some of those above to itself
    assert (int(blocked, 16) | int(ignored, 16)) & standard_signals == 0


def test_the_exit_code_of_several_copies_is_that_of_one_that_failed(client, workdir):
    job = client.submit(shell(f"mkdir {workdir}/first || exit 0; exit 7") + "(count=3)")
    assert ended(client, job)["exit_code"] == 7


def test_death_by_a_signal_is_not_mistaken_for_an_exit_code(client):
    killed, exited = (ended(client, client.submit(shell(script), "-F")) for script in ("kill -9 $$", "exit 137"))
    assert (killed["state"], killed["exit_code"]) == ("failed", None)
    assert "SIGKILL" in killed["why"]
    assert (exited["state"], exited["exit_code"]) == ("done", 137)


def test_what_a_job_leaves_running_ends_with_it(client):
    stray = int(client.output(shell("sleep 100 >/dev/null 2>&1 & echo $!")))
    wait_until(lambda: not psutil.pid_exists(stray) or psutil.Process(stray).status() == "zombie", "the stray to end")


def test_a_daemon_ends_with_the_job_that_started_it(client, gate, workdir):
    (workdir / "wait").touch()
    job = client.submit(shell(f"setsid --fork {gate.wait}; while [ -e {workdir}/wait ]; do sleep 0.05; done"))
    gate.await_job()
    (workdir / "wait").unlink()
    assert ended(client, job)["exit_code"] == 0
    assert not gate.is_occupied()


def test_a_job_whose_processes_together_pass_the_memory_limit_fails_and_keeps_its_output(client, workdir):
    hog = f"setsid {sys.executable} -Sc 'import time; held = bytes([1]) * (70 << 20); time.sleep(20)'"
    script = f"echo started; for n in 1 2 3 4 5 6 7 8; do {hog} & done; wait"
    job = ended(client, client.submit(shell(script) + f"(max_memory=100)(stdout={workdir}/out)"))
    assert job["state"] == "failed"
    assert "100 MiB of memory" in job["why"]
    assert (workdir / "out").read_text() == "started\n"


@pytest.mark.parametrize(("number", "why"), [(signal.SIGTERM, "got SIGTERM"), (signal.SIGKILL, "cannot be known")])
def test_a_job_does_not_outlive_its_supervisor(client, gate, workdir, number, why):
    job = client.submit(shell(f"echo $PPID >{workdir}/supervisor; env -i setsid --fork {gate.wait}; {gate.wait}"))
    gate.await_job()
    psutil.Process(int((workdir / "supervisor").read_text())).send_signal(number)
    assert why in ended(client, job)["why"]
    wait_until(lambda: not gate.is_occupied(), "the job's processes to end", timeout=10)


def test_a_job_whose_supervisor_was_killed_while_the_gateway_was_down_is_ended_and_no_other(
    start, credentials, alice, gate, workdir
):
    client = GramClient(alice, start(Gateway(credentials)))
    (workdir / "other").mkdir()
    other_gate = Gate(workdir / "other")
    other = client.submit(shell(f"{other_gate.wait}; exit 4"))
    job = client.submit(shell(f"echo $PPID >{workdir}/supervisor; {gate.wait}"))
    gate.await_job()
    client.server.kill()
    psutil.Process(int((workdir / "supervisor").read_text())).kill()
    client.server.start()

    assert "cannot be known" in ended(client, job)["why"]
    wait_until(lambda: not gate.is_occupied(), "the job's processes to end", timeout=10)
    other_gate.open()
    assert ended(client, other)["exit_code"] == 4


@pytest.mark.parametrize("how", ["the agent is killed", "the gateway is stopped"])
def test_a_transfer_does_not_outlive_its_agent(start, credentials, alice, how):
    need_in_jobs("globus-url-copy")
    client = GramClient(alice, start(Gateway(credentials)))
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        url = f"gsiftp://127.0.0.1:{silent_server.getsockname()[1]}/input"
        client.submit(f"&(executable=/bin/true)(file_stage_in=({url} $(HOME)/never-fetched))", "-F")
        silent_server.settimeout(60)
        connection, _ = silent_server.accept()
        with connection:
            if how == "the agent is killed":
                client.server.processes("gateway.agent")[0].kill()
            else:
                client.server.stop()
            connection.settimeout(10)
            assert connection.recv(1) == b""


def test_a_job_that_ignores_sigterm_is_still_cancelled(client, gate):
    job = client.submit(shell(f"trap '' TERM; {gate.wait}"))
    gate.await_job()
    succeeded(client.user.run("globusrun", "-kill", job))
    gate.await_empty()
    assert ended(client, job)["state"] == "cancelled"


def test_memory_past_the_limit_is_refused_to_the_job(client):
    def allocate(mebibytes):
        rsl = f"&(executable={sys.executable})(arguments=-Sc 'bytearray({mebibytes} << 20)')(max_memory=100)"
        return client.globusrun("-o", rsl).stderr

    assert allocate(20) == ""
    assert "MemoryError" in allocate(300)


def test_a_script_with_no_first_line_is_run_by_the_shell(client, workdir):
    (workdir / "script").write_text('echo "hello $1"\n')
    (workdir / "script").chmod(0o755)
    assert client.output(f"&(executable={workdir}/script)(arguments=there)") == "hello there\n"


def test_a_script_saved_with_crlf_fails_with_the_reason(client, workdir):
    (workdir / "script").write_bytes(b"#!/bin/sh\r\necho hello\r\n")
    (workdir / "script").chmod(0o755)
    result = client.globusrun(f"&(executable={workdir}/script)")
    assert result.returncode == 17
    assert r"/bin/sh\r" in result.stderr


def test_a_fifo_as_standard_input_does_not_hang_the_job(client, workdir):
    os.mkfifo(workdir / "fifo", 0o644)
    assert client.output(f"&(executable=/bin/echo)(arguments=ran)(stdin={workdir}/fifo)") == "ran\n"


@pytest.mark.parametrize("attribute", ["(platform=macos)", "(xcount=2)", "(condorsubmit=(priority 1))", "(gpus=1)"])
def test_what_needs_a_pool_is_refused_by_name(client, attribute):
    result = client.globusrun(f"&(executable=/bin/true){attribute}")
    assert result.returncode == 1
    assert "on the head node, and this site has no pool" in result.stderr


def test_time_limits_end_a_job_and_say_so(start, credentials, alice):
    # RSL counts in minutes, so a queue's limits in seconds keep this short.
    queues = {"fork": {"max_wall_seconds": 1}, "busy": {"manager": "fork", "max_cpu_seconds": 1}}
    client = GramClient(alice, start(Gateway(credentials, settings={"queues": queues})))
    sleeper = client.submit(shell("sleep 100"))
    spinner = client.submit(shell("while :; do :; done") + "(queue=busy)")
    assert "1 s of wall time" in ended(client, sleeper)["why"]
    assert "1 s of CPU time" in ended(client, spinner)["why"]


def test_jobs_over_the_cap_wait_their_turn(start, credentials, alice, workdir):
    client = GramClient(alice, start(Gateway(credentials, settings={"fork": {"max_running": 4}})))
    (workdir / "running").mkdir(mode=0o777)
    (workdir / "running").chmod(0o777)
    script = "touch running/$$; ls running | wc -l >>seen; until [ -e go ]; do sleep 0.05; done; rm running/$$"
    jobs = [client.submit(shell(script) + f"(directory={workdir})", "-F") for _ in range(50)]
    wait_until(lambda: len(list((workdir / "running").iterdir())) == 4, "four jobs to run")
    assert client.status(jobs[4]) == "PENDING"
    assert "runs 4 jobs at a time" in client.server.job(jobs[4])["why"]

    (workdir / "go").touch()

    wait_until(lambda: len(client.server.events("job.ended")) == 50, "all jobs to end")
    seen = [int(count) for count in (workdir / "seen").read_text().split()]
    assert len(seen) == 50
    assert max(seen) == 4


def test_a_busy_user_does_not_starve_another(start, credentials, alice, gate, workdir):
    gateway = start(Gateway(credentials, settings={"fork": {"max_running": 1}}))
    order = workdir / "order"
    order.touch()
    order.chmod(0o666)
    busy, other = GramClient(alice, gateway), GramClient(credentials.bob if IS_ROOT else credentials.carol, gateway)
    busy.submit(shell(gate.wait))
    for _ in range(5):
        busy.submit(shell(f"echo busy >>{order}"), "-F")
    other.submit(shell(f"echo other >>{order}"), "-F")

    gate.open()

    wait_until(lambda: len(order.read_text().split()) == 6, "all jobs to run")
    assert order.read_text().split().index("other") <= 1
