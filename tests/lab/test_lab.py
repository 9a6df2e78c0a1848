"""The lab does what other tests count on, shown with the peers' own tools and no gateway."""

import pytest

from tests.lab import MACHINES, Pool, need_programs


def run_to_end(pool, user, folder, description):
    pool.submit(f"log = events\n{description}\nqueue", user.account, folder)
    pool.run("condor_wait", "-wait", "60", folder / "events")


def test_each_machine_advertises_its_own_platform(pool):
    advertised = {(ad["Machine"], ad["OpSys"], ad["Arch"], ad["TotalCpus"]) for ad in pool.ads("condor_status")}
    assert advertised == {(each.hostname, each.system.opsys, each.arch, each.cores) for each in MACHINES.values()}


@pytest.mark.parametrize(
    ("wish", "machine"),
    [
        ("request_gpus = 1", "linux-big"),
        ('requirements = MATLAB_VERSION == "9.9" && Arch == "arm64" && OpSys == "macOS"', "mac"),
    ],
)
def test_a_job_lands_on_the_machine_that_has_what_it_asks_for(pool, alice, workdir, wish, machine):
    run_to_end(pool, alice, workdir, f"executable = /bin/echo\narguments = $$(Machine)\noutput = out\n{wish}")
    assert (workdir / "out").read_text().strip() == MACHINES[machine].hostname


def test_the_pool_runs_a_java_job(pool, alice, workdir):
    need_programs("java")
    # A class that comes with HTCondor, so that no compiler is needed. It prints the JVM's properties.
    program = pool.run("condor_config_val", "RELEASE_DIR").strip() + "/lib/condor/CondorJavaInfo.class"
    run_to_end(
        pool, alice, workdir, f"universe = java\nexecutable = {program}\narguments = CondorJavaInfo old 0\noutput = out"
    )
    assert "JavaVersion" in (workdir / "out").read_text()


def test_the_pool_runs_a_parallel_job_on_two_nodes(pool, alice, workdir):
    description = """
        universe = parallel
        machine_count = 2
        executable = /usr/bin/printenv
        arguments = _CONDOR_PROCNO _CONDOR_NPROCS
        output = out.$(Node)
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
    """
    run_to_end(pool, alice, workdir, description)
    assert [(workdir / f"out.{node}").read_text().split() for node in (0, 1)] == [["0", "2"], ["1", "2"]]


def test_a_hung_collector_answers_only_once_it_is_released(start):
    collector = start(Pool([], daemons=["COLLECTOR"], settings={"QUERY_TIMEOUT": 1}))
    with collector.hung("collector"):
        assert not collector.is_ready()
    assert collector.is_ready()


def test_special_proxies_are_what_they_claim(alice):
    assert "limited" in alice.with_limited_proxy().run("grid-proxy-info", "-type").stdout
    assert alice.with_expired_proxy().run("grid-proxy-info", "-exists").returncode == 1
