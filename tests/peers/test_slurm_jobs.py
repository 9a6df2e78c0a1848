"""Jobs on a mixed Slurm cluster: where they run, what they get, and how their ends are told."""

import json
import shutil
from collections import Counter

import pytest

from tests.lab import Gateway, shared_folder, succeeded, wait_until
from tests.lab.pool_user import quoted, write_script
from tests.lab.programs import build
from tests.lab.rest import Rest
from tests.lab.slurm import FEATURES, NODES, Node, Slurm

WHERE = 'echo "$SLURMD_NODENAME"'
TRAPS = [
    *("", " ", ":", "%j %x", "a\nb", "\n#SBATCH --partition=nowhere\n#PBS -q nowhere", "--help", "a,b=c", "ü\\"),
    *("$(touch hacked)", "`touch hacked`", "a[$(touch hacked)]", "'", '"', "*"),
]


@pytest.fixture(scope="module")
def site(credentials, slurm):
    with shared_folder("scripts") as folder:
        (folder / "tool").write_text("export TOOL=loaded")
        (folder / "wrapper").write_text('WRAPPED=yes exec "$@"')
        policy = {"account": "guests", "qos": "low", "priority": -5, "attributes": {"Tier": 2}}
        settings = slurm.gateway_settings(features=FEATURES, projects={"physics": ["gridalice"], "art": ["gridbob"]})
        settings["runtimes"] = {"APPS/TOOL": {"script": folder / "tool"}}
        settings["queues"] = {
            "quick": {"partition": "short", "wrapper": folder / "wrapper", **policy},
            "small": {"max_memory_mib": 500},
        }
        with Gateway(credentials, settings=settings) as gateway:
            yield gateway


@pytest.fixture
def rest(site, alice):
    with Rest(site, alice) as rest:
        yield rest


def output(rest, id):
    job = rest.wait(id)
    assert (job["state"], job["exit_code"]) == ("done", 0), job
    return rest.file(id, "out").decode()


def in_slurm(slurm, id, *columns):
    (row,) = wait_until(lambda: [row for name, *row in slurm.jobs("Name", *columns) if id in name])
    return row


def refusal(rest, relations):
    return rest.try_submit(f"&(executable=/bin/true){relations}")["error"]["message"]


def test_a_job_runs_only_on_nodes_that_suit_it(rest, slurm):
    # By itself Slurm would choose the Arm node.
    assert slurm.run("srun", "sh", "-c", WHERE) == "arm\n"
    places = {
        "": {"a1", "a2"},
        "(platform=linux)": {"a1", "a2"},
        "(platform=arm64)": {"arm"},
        "(condor_arch=aarch64)": {"arm"},
        "(platform=any)(cores=5)": {"a1", "a2"},
        "(platform=almalinux9-x86_64)": {"big", "gpu"},
        '(software="matlab>=24")': {"big"},
        "(min_memory=100000)": {"big"},
        "(gpus=2)": {"gpu"},
    }
    jobs = {relations: rest.script(WHERE, relations) for relations in places}
    for relations, id in jobs.items():
        node = output(rest, id).strip()
        assert node in places[relations], relations
        assert (rest.job(id)["host"], rest.job(id)["queue"]) == (node, "slurm")
    assert rest.job(jobs["(platform=arm64)"])["platform"] == "almalinux9-arm64"


@pytest.mark.parametrize(
    ("relations", "reason"),
    [
        ("(cores=9)", "asks for 9 cores, and the nodes that could take it allow 8 cores"),
        ("(platform=debian12)(gpus=1)", "It would run with (platform=almalinux9-x86_64)"),
        ("(max_wall_time=1441)", "asks for 1,441 minutes, and the nodes that could take it allow 1,440 minutes"),
        ("(queue=quick)(max_wall_time=31)", "allow 30 minutes"),
        ("(platform=windows)", "no node has the platform windows"),
        ("(platform=amiga)", "there is no platform amiga"),
        ('(software="matlab>=25")', "has the software matlab>=25"),
        ("(job_type=mpi)(count=25)", "needs 25 ranks at once, and a partition has room for 24"),
        ("(job_type=mpi)(host_count=5)", "needs 5 nodes at once, and a partition has room for 4"),
        ("(job_type=mpi)(count=20)(host_count=2)(cores=2)", "asks for 10 cores"),
        ("(project=art)", "you may not use the project 'art' here; name physics, or none"),
        ("(job_type=condor)", "job_type condor needs HTCondor"),
        ("(condorsubmit=(requirements true))", "condorsubmit requirements: only HTCondor can honour"),
        ("(condorsubmit=(universe java))", "only HTCondor has the java universe"),
    ],
)
def test_a_job_that_could_never_run_is_refused_at_once(rest, relations, reason):
    assert reason in refusal(rest, relations)


def test_a_partition_that_is_closed_to_the_account_is_refused(site, bob):
    with Rest(site, bob) as rest:
        assert "no partition short with nodes that your account may use" in refusal(rest, "(queue=quick)")


def test_a_program_for_another_architecture_is_refused_or_kept_to_its_nodes(rest, workdir):
    program = build("arm", workdir / "arm")
    message = rest.try_submit(f"&(executable={program})(directory={workdir})")["error"]["message"]
    assert "built for linux on arm64" in message
    assert message.endswith("It would run with (platform=almalinux9-arm64)")
    shutil.copy("/bin/true", workdir / "native")
    job = rest.wait(rest.submit(f"&(executable={workdir}/native)(platform=any)"))
    assert (job["exit_code"], job["host"]) in {(0, "a1"), (0, "a2")}


def test_a_job_gets_the_size_that_it_asks_for(rest, slurm):
    sizes = {
        "(cores=3)(min_memory=700)(max_wall_time=2)": ["3", "1", "700M", "2:00"],
        "(whole_machine=yes)(platform=debian12)": ["8", "1", "0", "1:00:00"],
        "(queue=small)": ["1", "1", "500M", "1:00:00"],
        "(condorsubmit=(request_cpus 2)(request_memory 1GB)(should_transfer_files YES))": ["2", "1", "1G", "1:00:00"],
    }
    jobs = {relations: rest.script("true", relations) for relations in sizes}
    for relations, id in jobs.items():
        output(rest, id)
        assert in_slurm(slurm, id, "NumCPUs", "NumNodes", "MinMemory", "TimeLimit") == sizes[relations]


def test_the_sites_policy_and_the_callers_identity_reach_slurm(rest, slurm, alice):
    script = 'echo "$TOOL $WRAPPED"'
    plain, project = (
        rest.script(script, f"(queue=quick)(software=APPS/TOOL){more}") for more in ("", "(project=physics)")
    )
    assert output(rest, plain) == "loaded yes\n"
    user, partition, account, nice, comment = in_slurm(
        slurm, plain, "UserName", "Partition", "Account", "Nice", "Comment"
    )
    assert (user, partition, account, nice) == ("gridalice", "short", "guests", "5")
    assert json.loads(comment) == {"identity": alice.subject, "queue": "quick", "Tier": 2}
    assert "--qos=low" in rest.job(plain)["requirements"]
    assert in_slurm(slurm, project, "Account") == ["physics"]


def test_the_users_text_stays_text(rest, workdir):
    folder = workdir / "a %j\\ $(b)\n=c"
    folder.mkdir()
    folder.chmod(0o777)
    write_script(folder / "-x=1", 'printf "%s\\0" "$@" "$ODD" "$OPTIND_" "$SBATCH_PARTITION" "$PWD"; cat')
    (folder / "<in").write_text("input")
    odd = "".join(TRAPS)
    variables = "".join(
        f"({name} {quoted(odd)})" for name in ("ODD", "OPTIND", "RANDOM", "BASH_ENV", "SBATCH_PARTITION")
    )
    request = f"&(directory={quoted(folder)})(executable='-x=1')(arguments={' '.join(map(quoted, TRAPS))})"
    job = rest.wait(rest.submit(f"{request}(environment={variables})(stdin='<in')(stdout='%x out')(stderr=err)"))
    assert (job["exit_code"], (folder / "err").read_text()) == (0, "")
    assert (folder / "%x out").read_text().split("\0") == [*TRAPS, odd, "", odd, str(folder), "input"]
    assert sorted(path.name for path in folder.iterdir()) == ["%x out", "-x=1", "<in", "err"]


def test_copies_each_run_once_and_their_output_is_joined(rest):
    id = rest.script('echo "$SLURM_ARRAY_TASK_ID"; exit $((SLURM_ARRAY_TASK_ID == 2))', "(count=4)")
    assert (rest.wait(id)["exit_code"], rest.file(id, "out")) == (1, b"0\n1\n2\n3\n")


def test_an_mpi_job_has_its_ranks_on_several_nodes_and_is_charged_for_all(site, rest):
    script = 'echo "$SLURM_PROCID/$SLURM_NTASKS $SLURMD_NODENAME"; head -c 50M /dev/zero | sha256sum >/dev/null'
    spread, packed = (rest.script(script, f"(job_type=mpi){more}") for more in ("(count=4)(host_count=2)", "(count=9)"))
    for id, count in ((spread, 4), (packed, 9)):
        ranks, nodes = zip(*map(str.split, output(rest, id).splitlines()), strict=True)
        assert sorted(ranks) == [f"{rank}/{count}" for rank in range(count)]
        assert len(set(nodes)) > 1
        assert "arm" not in nodes
        (end,) = (event for event in site.events("job.ended") if event["job"] == id)
        assert end["cores"] == count
        assert end["cpu_seconds"] > 0.02 * count


@pytest.mark.parametrize(
    ("relations", "ranks", "cores"),
    [("(count=8)", [4, 4], "4"), ("(count=5)(cores=7)", [2, 3], "6"), ("(count=6)(whole_machine=yes)", [3, 3], "8")],
)
def test_ranks_and_cores_are_spread_evenly(rest, relations, ranks, cores):
    script = 'echo "$SLURMD_NODENAME $SLURM_JOB_CPUS_PER_NODE"'
    id = rest.script(script, f"(job_type=mpi)(host_count=2)(platform=debian12){relations}")
    assert sorted(Counter(output(rest, id).splitlines()).values()) == ranks
    assert output(rest, id).split()[1] == f"{cores}(x2)"


def test_more_copies_than_slurm_allows_are_refused_with_the_cause(rest):
    assert "MaxArraySize" in rest.wait(rest.script("true", "(count=1002)"))["failure"]["message"]


def test_a_job_keeps_its_own_id_when_it_has_the_variables_of_another_slurm_job(rest, slurm):
    id = rest.script("true", "(environment=(SLURM_ARRAY_JOB_ID 987654))")
    assert [rest.wait(id)["batch_id"]] == in_slurm(slurm, id, "JobID")


def test_each_kind_of_end_is_told_apart(rest, workdir):
    (workdir / "gone").mkdir(0o777)
    hog = "/usr/bin/python3 -c 'import time; x = b\"x\" * 300_000_000; time.sleep(30)'; exit 0"
    jobs = {
        (137, None, None): rest.script("exit 137"),
        (None, 11, "signal"): rest.script("kill -SEGV $$"),
        (None, None, "limit"): rest.script(hog, "(max_memory=100)"),
        (None, None, "not_executable"): rest.submit("&(executable=/usr/bin/absent)"),
        (None, None, "unusable_file"): rest.submit(
            f"&(executable=/bin/true)(directory={workdir}/gone)(condorsubmit=(hold true))"
        ),
    }
    held = jobs[None, None, "unusable_file"]
    rest.wait(held, "held")
    (workdir / "gone").rmdir()
    rest.order("release", held)
    for expected, id in jobs.items():
        job = rest.wait(id)
        assert (job["exit_code"], job["signal"], (job["failure"] or {}).get("cause")) == expected, job
    assert rest.job(held)["failure"]["message"].endswith(f"{workdir}/gone: No such file or directory")


def test_a_job_reports_its_memory_and_cpu_time(rest):
    script = "/usr/bin/python3 -c 'import time; x = b\"x\" * 200_000_000; time.sleep(2.5)'"
    job = rest.wait(rest.script(script))
    assert 190 < job["memory_mib"] < 300
    assert 0 < job["cpu_seconds"] < 2 <= job["wall_seconds"]


def test_a_waiting_job_says_why_and_can_be_held_and_released_but_a_running_one_cannot(rest, slurm, gate):
    first = rest.script(gate.wait, "(platform=arm64)(whole_machine=yes)")
    rest.wait(first, "running")
    assert "cannot hold" in rest.order("hold", first)[0]["error"]["message"]
    second = rest.script("true", "(platform=arm64)")
    wait_until(lambda: "the nodes that suit it are busy" in rest.job(second, "why=true")["why"])
    rest.order("hold", second)
    rest.wait(second, "held")
    gate.open()
    rest.wait(first)
    assert in_slurm(slurm, second, "State", "Reason") == ["PENDING", "JobHeldUser"]
    rest.order("release", second)
    assert rest.wait(second)["exit_code"] == 0


def test_check_tries_the_controller_and_a_job(site):
    report = succeeded(site.gridgate("check")).stdout
    assert "has 5 nodes in 2 partitions" in report
    assert "a trial job of gridalice ran in its own files" in report


def test_a_partition_for_other_accounts_is_avoided_and_a_node_without_memory_is_reported(start, credentials, alice):
    lines = ["PartitionName=condo Nodes=a1 AllowAccounts=rich", "PartitionName=long Nodes=a1"]
    slurm = start(Slurm([NODES["a1"], Node("bare", 1, 1, "deb12", weight=9)], lines=lines))
    site = start(Gateway(credentials, settings=slurm.gateway_settings() | {"queues": {"own": {"partition": "condo"}}}))
    rest = start(Rest(site, alice))
    long, stuck = (rest.script("true", relations) for relations in ("(max_wall_time=2000)", "(queue=own)"))
    assert "--partition=long " in rest.wait(long)["requirements"]
    rest.wait(stuck, "held")
    assert "its partition does not allow its account" in rest.job(stuck, "why=true")["why"]
    assert "Slurm gives bare 1 MiB of memory" in site.gridgate("check").stdout
