"""Small jobs keep off linux-big, which has four times the memory of linux-a and is 2% faster."""

import subprocess
from dataclasses import replace

from tests.lab import GRIDGATE, MACHINES, Gateway, GramClient, Pool, succeeded, wait_until
from tests.lab.pool_user import WHERE, PoolUser

# Without its GPU, only its memory sets it apart.
TWO_MACHINES = [MACHINES["linux-a"], replace(MACHINES["linux-big"], gpus=0)]
SMALL = "(min_memory=500)(condorsubmit=(rank Mips))"


def pool_user(start, credentials, workdir, machines, scarce_wait_seconds):
    settings = {"condor": {"scarce_wait_seconds": scarce_wait_seconds}, "info": {"refresh_seconds": 1}}
    gateway = start(Gateway(credentials, start(Pool(machines)), settings))
    return PoolUser(GramClient(credentials.alice, gateway), workdir)


def test_small_jobs_leave_the_big_machine_free_for_a_big_one(start, credentials, workdir, gate):
    user = pool_user(start, credentials, workdir, TWO_MACHINES, 3600)
    small = [user.submit(SMALL, gate.wait) for _ in range(6)]
    assert [job.reach("running")["host"] for job in small] == ["linux-a.example"] * 6
    assert user.submit("(min_memory=32768)(cores=4)").machine() == "linux-big"
    user.submit("(cores=3)").reach("queued", why="once it has waited 3600 s it may take a scarcer")


def test_a_small_job_takes_the_big_machine_once_it_has_waited(start, credentials, workdir, gate):
    user = pool_user(start, credentials, workdir, TWO_MACHINES, 3)
    full = user.submit("(cores=8)", gate.wait)
    assert full.reach("running")["host"] == "linux-a.example"
    job = user.submit(SMALL, WHERE)
    assert job.machine() == "linux-big"
    (ad,) = wait_until(lambda: job.ads("condor_history"))
    assert ad["GridgateChoosy"] is False


def test_the_printed_negotiator_settings_do_the_same_for_local_users(start, alice, workdir, gate):
    slow = replace(MACHINES["linux-far"], domain="site.example", mips=9000)
    pool = start(Pool([*TWO_MACHINES, slow], daemons=["COLLECTOR", "SCHEDD"]))
    command = [GRIDGATE, "rank", "--pool", pool.collector]
    settings = succeeded(subprocess.run(command, env=pool.environment, capture_output=True, text=True)).stdout
    with pool.config.open("a") as config:
        config.write(f"{settings}DAEMON_LIST = $(DAEMON_LIST) NEGOTIATOR\n")
    pool.run("condor_reconfig")
    (workdir / "job").write_text(f"#!/bin/sh\n{gate.wait}\n")
    (workdir / "job").chmod(0o755)

    def machines_of(lines, count):
        cluster = pool.submit(f"executable = job\n{lines}\nqueue {count}", alice.account, workdir)

        def hosts():
            running = pool.run("condor_q", str(cluster), "-run", "-af", "RemoteHost").split()
            return len(running) == count and [host.rpartition("@")[2] for host in running]

        return wait_until(hosts, "the jobs to start")

    assert machines_of("request_memory = 500\nrank = Mips", 6) == ["linux-a.example"] * 6
    assert machines_of("request_memory = 500", 1) == ["linux-far.example"]
    assert machines_of("request_memory = 32768\nrequest_cpus = 4", 1) == ["linux-big.example"]
