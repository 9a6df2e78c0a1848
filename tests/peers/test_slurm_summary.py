"""The summary of a real Slurm cluster, from a gateway and from the commands."""

import json
import os
import subprocess
import tomllib

import pytest

from tests.lab import GRIDGATE, Gateway, wait_until
from tests.lab.rest import Rest
from tests.lab.slurm import FEATURES, QUICK, Slurm
from tests.lab.user import succeeded

CORES = {
    "debian12-x86_64": {"total": 16, "busy": 2, "free": 0, "unavailable": 14},
    "almalinux9-x86_64": {"total": 8, "busy": 1, "free": 7, "unavailable": 0},
    "almalinux9-arm64": {"total": 4, "busy": 0, "free": 4, "unavailable": 0},
}


@pytest.fixture(scope="module")
def cluster():
    """Node a1 has no memory left, a2 is drained, one GPU is in use, three jobs wait for a1 and one is held."""
    with Slurm(settings={"PreemptMode": "OFF", "PreemptType": "preempt/none", **QUICK}) as slurm:
        odd = "x\nNodeName=evil Arch=z State=IDLE"
        slurm.run("scontrol", "update", "nodename=a2", "state=drain", f"reason={odd}", f"comment={odd}")
        sbatch = "sbatch", "--output=/dev/null", "--wrap=sleep 600"
        slurm.run(*sbatch, "--nodelist=a1", "--cpus-per-task=2", "--mem=16384")
        slurm.run(*sbatch, "--gpus=1")
        wait_until(lambda: slurm.jobs("state") == [["RUNNING"]] * 2, "the jobs to start")
        slurm.run(*sbatch, "--exclude=arm,big,gpu", "--array=1-3", "--begin=now+600")
        slurm.run(*sbatch, "--hold")
        yield slurm


@pytest.fixture(scope="module")
def site(credentials, pool, cluster):
    settings = cluster.gateway_settings(features=FEATURES | {"el9": {"release": "almalinux9", "software": {"R": True}}})
    settings |= {
        "queues": {"quick": {"manager": "slurm", "partition": "short"}},
        "runtimes": {"r": {"environment": {"R_HOME": "/opt/R"}}},
        "info": {"refresh_seconds": 0.3, "timeout_seconds": 2},
    }
    with Gateway(credentials, pool, settings) as gateway:
        yield gateway


@pytest.fixture
def rest(site, alice):
    with Rest(site, alice) as client:
        yield client


def gridgate(*arguments, text=None, **environment):
    command = [GRIDGATE, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, input=text, capture_output=True, text=True)


def summary_when(rest, test):
    def probe():
        reply = rest.get("/info/summary.json")
        return reply.status == 200 and test(reply.json) and reply.json

    return wait_until(probe, "the summary")


def by_platform(summary, key):
    return {platform["name"]: platform[key] for platform in summary["platforms"]}


def test_a_gateway_publishes_the_cluster_beside_its_pool(rest):
    summary = summary_when(rest, lambda summary: summary["health"] == "ok")
    pool, slurm = summary["batch_systems"]
    assert (pool["manager"], slurm["manager"], summary["machines"]) == ("condor", "slurm", pool["machines"] + 5)
    assert by_platform(slurm, "cores") == CORES
    assert (slurm["jobs"], slurm["gpus"]["busy"]) == ({"running": 2, "waiting": 3}, 1)
    assert [tuple(jobs.values()) for jobs in by_platform(slurm, "jobs").values()] == [(1, 3), (1, 0), (0, 0)]
    assert list(by_platform(slurm, "reached_by_default").values()) == [True, True, False]
    assert [(each["max_wall_seconds"], each["default_wall_seconds"]) for each in slurm["site"]["queues"]] == [
        (86400, 3600),
        (1800, 1800),
    ]
    assert slurm["batch_version"][0].isdigit()


def test_a_features_software_chooses_the_node_and_can_have_variables(rest):
    job = rest.script("echo $SLURMD_NODENAME $R_HOME", '(queue=slurm)(software="matlab>=24" R)')
    rest.wait(job)
    assert rest.file(job, "out") == b"big /opt/R\n"
    refusal = rest.try_submit('&(executable=/bin/true)(queue=slurm)(software="matlab>=25")')["error"]
    assert "has the software matlab>=25" in refusal["message"]


def test_each_platform_means_those_of_the_jobs_queue(site, alice):
    command = GRIDGATE, "submit", "--ce", site.url, "--queue", "quick", "--each-platform", "--", "true"
    job = succeeded(alice.run(*command)).stdout.strip()
    tasks = json.loads(succeeded(alice.run(GRIDGATE, "jobs", "--ce", site.url, "--json", job)).stdout)
    succeeded(alice.run(GRIDGATE, "cancel", "--ce", site.url, job))
    assert len(tasks) == 1


def test_info_asks_the_local_cluster_or_reads_what_scontrol_printed(cluster, tmp_path):
    settings = tmp_path / "gridgate.toml"
    environment = {"SLURM_CONF": str(cluster.config), "CONDOR_CONFIG": "/none"}
    succeeded(gridgate("init", "--site", tmp_path, **environment))
    assert tomllib.loads(settings.read_text())["slurm"]["config"] == str(cluster.config)
    settings.write_text(settings.read_text() + 'features = {el9.release = "almalinux9", deb12.release = "debian12"}\n')
    saved = tmp_path / "nodes.txt"
    saved.write_text("\n" + cluster.run("scontrol", "show", "nodes"), encoding="utf-8-sig", newline="\r\n")

    def info(*options, text=None):
        return json.loads(succeeded(gridgate("info", "--format=json", *options, text=text, **environment)).stdout)

    oneliner = cluster.run("scontrol", "--oneliner", "show", "nodes")
    for options in ((), ("--ads", saved), ("--ads", "/dev/stdin")):
        assert by_platform(info("--config", settings, *options, text=oneliner), "cores") == CORES
    assert list(by_platform(info(), "cores")) == ["linux-unversioned-x86_64", "linux-unversioned-arm64"]


def test_rsl_checks_a_request_against_the_cluster(site):
    def check(rsl):
        return gridgate(
            "rsl", "--submit", "--config", site.config, "-", text=f"&(executable=/bin/true)(queue=slurm){rsl}"
        )

    assert succeeded(check("(platform=arm64)")).stdout.endswith("main, and may run on:\n# almalinux9-arm64: arm\n")
    assert "the job asks for 9 cores" in check("(xcount=9)").stderr


def test_an_outage_is_reported_in_slurms_words_and_does_not_hide_the_pool(rest, cluster):
    with cluster.hung():
        summary = summary_when(rest, lambda summary: summary["health"] == "degraded")
        assert (summary["unreachable"], summary["problem"][:18]) == (["slurmctld"], "Slurm's controller")
        pool, slurm = summary["batch_systems"]
        assert (pool["health"], slurm["health"], slurm["machines"]) == ("ok", "degraded", 5)
        summary_when(rest, lambda later: later["batch_systems"][0]["taken_at"] > pool["taken_at"])
    summary_when(rest, lambda summary: summary["health"] == "ok")
