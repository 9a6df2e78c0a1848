"""Each client on a site that has only `[slurm] config`. The Globus tools' scenarios are in test_gram_clients*.py."""

import re
import sys

import pytest

from tests.lab import GRIDGATE, succeeded
from tests.lab.rest import Rest

DRMAA = """
import drmaa
with drmaa.Session() as session:
    template = drmaa.JobTemplate(remoteCommand="/bin/sh", args=["-c", "exit $0", drmaa.JobTemplate.PARAMETRIC_INDEX])
    template.nativeSpecification = "--cpus-per-task=2 --mem=300 --time=5"
    print([session.wait(job).exitStatus for job in session.runBulkJobs(template, 1, 3, 1)])
"""
SUBMIT_FILE = """
executable = copy
arguments = $(Process)
transfer_input_files = data
transfer_output_files = copy.$(Process)
should_transfer_files = YES
when_to_transfer_output = ON_EXIT
request_memory = 200MB
request_disk = 1GB
output = out.$(Process)
log = log
queue 2
"""


@pytest.fixture
def run(alice, slurm_gateway, tmp_path):
    environment = alice.environment | {"GRIDGATE_CE": slurm_gateway.url, "HOME": str(tmp_path)}
    return lambda *command: succeeded(alice.run(*command, cwd=tmp_path, env=environment)).stdout


def test_a_campaign_builds_on_each_platform_and_gives_each_task_the_build_of_its_node(run, tmp_path):
    build = 'printf "#!/bin/sh\\necho {platform} \\$GRIDGATE_PLATFORM \\$SLURMD_NODENAME >out/\\$1" >sim.{platform}'
    run(GRIDGATE, "run", "--each-platform", "-o", "sim.{platform}", "--", "sh", "-c", build)
    assert len(list(tmp_path.glob("sim.*"))) == 2
    run(GRIDGATE, "run", "--array", "1-12", "--cores", "2", "-o", "out/{task}", "--", "./sim.{platform}", "{task}")
    results = [path.read_text().split() for path in (tmp_path / "out").iterdir()]
    assert len(results) == 12
    assert all(built == named and built.endswith("arm64") == (node == "arm") for built, named, node in results)
    assert len({built for built, _, _ in results}) == 2


def test_a_job_starts_after_another_and_takes_its_result(run, tmp_path):
    first = run(GRIDGATE, "submit", "-o", "made", "--", "sh", "-c", "sleep 1; echo made >made").strip()
    second = run(GRIDGATE, "submit", "--input-from", f"{first}:made", "--", "cat", "made").strip()
    run(GRIDGATE, "wait", second)
    assert run(GRIDGATE, "output", second) == "made\n"
    assert re.search(r"Batch id\s+\d+", run(GRIDGATE, "status", second))


def test_a_submit_file_and_drmaa_work(run, tmp_path):
    (tmp_path / "copy").write_text("#!/bin/sh\ncp data copy.$1; echo $SLURM_MEM_PER_NODE\n")
    (tmp_path / "data").write_text("data")
    (tmp_path / "job.sub").write_text(SUBMIT_FILE)
    run(GRIDGATE, "run", "--file", "job.sub")
    assert [(tmp_path / name).read_text() for name in ("copy.0", "copy.1", "out.1")] == ["data", "data", "200\n"]
    assert run(sys.executable, "-c", DRMAA) == "[1, 2, 3]\n"


def test_arcs_clients_find_the_queue_and_run_a_job(run, alice, slurm_gateway, tmp_path):
    (tmp_path / "run.sh").write_text('echo "$SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE"; grid-proxy-info -identity >who\n')
    xrsl = '&(executable="run.sh")(count=2)(countpernode=2)(memory=200)(outputfiles=(who ""))(stdout=out)'
    job = re.search(r"jobid: (\S+)", run("arcsub", "-C", f"{slurm_gateway.url}/arex", "-T", "arcrest", "-e", xrsl))[1]
    with Rest(slurm_gateway, alice) as rest:
        rest.wait(job.rpartition("/")[2])
    assert "Queue: slurm" in run("arcstat", "-l", job)
    run("arcget", job)
    results = tmp_path / job.rpartition("/")[2]
    assert [(results / name).read_text() for name in ("out", "who")] == ["2 400\n", f"{alice.subject}\n"]
