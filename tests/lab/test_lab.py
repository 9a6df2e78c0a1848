"""The lab does what other tests count on, shown with the peers' own tools and no gateway."""

from dataclasses import replace

import pytest

from tests.lab import MACHINES, OLD, Card, Pool, need_programs, need_root, wait_until
from tests.lab.pool_user import WHERE, write_script
from tests.lab.programs import build

LINUX = MACHINES["linux-a"]


def run_to_end(pool, user, folder, description):
    pool.submit(f"log = events\n{description}\nqueue", user.account, folder)
    pool.run("condor_wait", "-wait", "60", folder / "events")


def output_of(pool, user, folder, script, description=""):
    """Run a script with file transfer, and return the words that it prints."""
    write_script(folder / "job", script)
    run_to_end(pool, user, folder, f"executable = job\noutput = out\nshould_transfer_files = yes\n{description}")
    return (folder / "out").read_text().split()


def on(name):
    """The requirements for one machine. Naming these attributes keeps condor_submit from adding the head node's."""
    return f'requirements = Machine == "{name}.example" && Arch != "" && OpSys != ""'


@pytest.fixture(scope="module")
def odd_pool():
    machines = [
        replace(LINUX, name="stranger", uid_domain="elsewhere.example"),
        replace(LINUX, name="homeless", hides_homes=True),
        replace(LINUX, name="small-card", gpus=1, card=Card.GTX_480),
        replace(LINUX, name="large-card", gpus=1, card=Card.A100),
    ]
    with Pool(machines, settings={"MAX_JOBS_PER_OWNER": 3}) as pool:
        yield pool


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


def test_the_pool_runs_a_parallel_job_on_two_nodes(start, alice, workdir):
    pool = start(Pool([MACHINES["linux-far"]]))
    description = """
        universe = parallel
        machine_count = 2
        executable = /usr/bin/printenv
        arguments = _CONDOR_PROCNO _CONDOR_NPROCS
        output = out.$(Node)
        should_transfer_files = yes
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
    """
    run_to_end(pool, alice, workdir, description)
    assert [(workdir / f"out.{node}").read_text().split() for node in (0, 1)] == [["0", "2"], ["1", "2"]]


def test_the_old_release_runs_a_job(start, alice, workdir):
    pool = start(Pool([LINUX], release=OLD))
    assert pool.run("condor_status", "-schedd", "-af", "CondorVersion").startswith("$CondorVersion: 23.9.")
    assert output_of(pool, alice, workdir, WHERE) == ["linux-a"]


def test_a_job_in_another_uid_domain_runs_as_nobody(odd_pool, alice, workdir):
    need_root("other accounts")
    assert output_of(odd_pool, alice, workdir, "id -un", on("stranger")) == ["nobody"]


@pytest.mark.parametrize(
    ("pool_name", "machine", "sees_them"),
    [("pool", "linux-a", True), ("pool", "linux-far", False), ("odd_pool", "homeless", False)],
)
def test_only_some_machines_see_the_homes_and_the_spool(request, alice, workdir, pool_name, machine, sees_them):
    need_root("a mount namespace")
    pool = request.getfixturevalue(pool_name)
    paths = [str(alice.home), str(pool.folder / "spool/job_queue.log")]
    seen = output_of(pool, alice, workdir, f"id -un; ls -d {' '.join(paths)}", on(machine))
    assert seen == [alice.account, *(paths if sees_them else [])]


@pytest.mark.parametrize(
    ("wish", "machine"), [("gpus_minimum_memory = 40GB", "large-card"), ("gpus_maximum_capability = 3", "small-card")]
)
def test_a_job_lands_on_the_card_that_it_asks_for(odd_pool, alice, workdir, wish, machine):
    assert output_of(odd_pool, alice, workdir, WHERE, f"request_gpus = 1\n{wish}") == [machine]


def test_a_schedd_refuses_jobs_past_its_limit(odd_pool, alice, workdir):
    with pytest.raises(RuntimeError, match="MAX_JOBS_PER_OWNER"):
        odd_pool.submit("executable = /bin/true\nqueue 4", alice.account, workdir)


def test_either_of_two_collectors_answers_while_the_other_is_silent(start):
    second = start(Pool([], daemons=["COLLECTOR"]))
    pool = start(Pool([LINUX], daemons=["COLLECTOR"], settings={"QUERY_TIMEOUT": 1}, second_collector=second))
    for each in [pool, second]:
        wait_until(lambda each=each: pool.ads("condor_status", "-pool", each.collector), "the machine's ad")
    for each in [pool, second]:
        with each.hung("collector"):
            assert pool.run("condor_status", "-af", "Machine").split() == [LINUX.hostname]


@pytest.mark.parametrize(("target", "machine"), [("windows", "win10"), ("arm", "linux-arm")])
def test_an_emulated_machine_runs_a_real_program(start, alice, workdir, target, machine):
    pool = start(Pool([MACHINES[machine]], emulate=True))
    program = build(target, workdir / "hello.exe")
    run_to_end(pool, alice, workdir, f"executable = {program}\narguments = one\noutput = out\n{on(machine)}")
    assert (workdir / "out").read_text().split() == [target, "one"]


def test_a_hung_collector_answers_only_once_it_is_released(start):
    collector = start(Pool([], daemons=["COLLECTOR"], settings={"QUERY_TIMEOUT": 1}))
    with collector.hung("collector"):
        assert not collector.is_ready()
    assert collector.is_ready()


def test_special_proxies_are_what_they_claim(alice):
    assert "limited" in alice.with_limited_proxy().run("grid-proxy-info", "-type").stdout
    assert alice.with_expired_proxy().run("grid-proxy-info", "-exists").returncode == 1
