"""ARC's own command-line clients."""

import re

import pytest

from tests.lab import Gateway, succeeded
from tests.lab.rest import Rest


class Arc:
    """The clients, run in a folder that also holds their list of jobs."""

    def __init__(self, user, gateway, folder):
        self.user, self.folder, self.endpoint = user, folder, f"{gateway.url}/arex"
        self.rest = Rest(gateway, user)

    def run(self, *command):
        return self.user.run(*command, cwd=self.folder, env=self.user.environment | {"HOME": str(self.folder)})

    def __call__(self, *command):
        return succeeded(self.run(*command)).stdout

    def submit(self, xrsl, *options):
        output = self("arcsub", "-C", self.endpoint, "-T", "arcrest", *options, "-e", xrsl)
        return re.search(r"jobid: (\S+)", output)[1]

    def fork(self, script, more=""):
        xrsl = f"&(executable=/bin/sh)(arguments=-c ^*{script}*)(stdout=out)(queue=fork){more}"
        return self.submit(xrsl, "-Q", "NONE")

    def wait(self, job, *states):
        return self.rest.wait(job.rpartition("/")[2], *states)


@pytest.fixture(scope="module")
def gateway(credentials, pool):
    with Gateway(credentials, pool, {"info": {"software": {"matlab": "MATLAB_VERSION"}}}) as gateway:
        yield gateway


@pytest.fixture
def arc(alice, gateway, tmp_path):
    arc = Arc(alice, gateway, tmp_path)
    with arc.rest:
        yield arc


def test_arcsub_with_several_jobs_is_told_of_its_own_fault(arc):
    several = "+(&(executable=/bin/true))(&(executable=/bin/false))"
    result = arc.run("arcsub", "-d", "INFO", "-C", arc.endpoint, "-T", "arcrest", "-Q", "NONE", "-e", several)
    assert "give arcsub one at a time" in result.stderr


def test_a_job_is_submitted_watched_and_fetched(arc, tmp_path):
    big = bytes(range(256)) * 12_000
    (tmp_path / "big file").write_bytes(big)
    (tmp_path / "run.sh").write_text(
        '#!/bin/sh\necho "hello $1 $COLOUR"; mkdir deep; cp "big file" "deep/a copy"; touch empty\n'
        "grid-proxy-info -identity >identity\n"
    )
    job = arc.submit(
        '&(executable="run.sh")(arguments="wide world")(environment=("COLOUR" "red"))(jobname="first")'
        '(inputfiles=("big file" ""))(outputfiles=("deep/a copy" "")(empty "")(identity ""))'
        '(stdout="out")(stderr="err")(gmlog="log")(walltime="5 minutes")(memory=200)(runtimeenvironment="ENV/PROXY")'
    )
    assert arc.wait(job)["queue"] == "condor"
    status = arc("arcstat", "-l", job)
    for line in ("State: Finished", "Name: first", "Exit Code: 0", "Queue: condor", f"Owner: {arc.user.subject}"):
        assert line in status
    assert "hello wide world red\n" in arc("arccat", job)
    assert "FINISHED" in arc("arccat", "--joblog", job)

    arc("arcget", job)
    results = tmp_path / job.rpartition("/")[2]
    assert (results / "deep/a copy").read_bytes() == big
    assert (results / "empty").read_bytes() == b""
    assert (results / "identity").read_text().strip() == arc.user.subject
    assert {file.name for file in results.iterdir()} == {"deep", "empty", "identity", "out", "err", "log"}
    arc.rest.get(f"/api/jobs/{results.name}").expect(404)


def test_a_failed_job_shows_its_exit_code_and_is_cleaned(arc):
    job = arc.fork("exit 3")
    arc.wait(job)
    status = arc("arcstat", job)
    assert "State: Failed" in status
    assert "Exit Code: 3" in status
    arc("arcclean", job)
    arc.rest.get(f"/api/jobs/{job.rpartition('/')[2]}").expect(404)


def test_a_running_job_is_read_renewed_found_again_and_killed(arc, gate, tmp_path):
    job = arc.fork(f'echo "$X509_USER_PROXY"; {gate.wait}')
    gate.await_job()
    assert "State: Running" in arc("arcstat", job)
    proxy = tmp_path / arc("arccat", job).strip()
    before = proxy.read_text()
    arc("arcrenew", job)
    assert proxy.read_text() != before

    arc("arcsync", "-f", "-c", arc.endpoint, "-j", "found.dat")
    assert job.rpartition("/")[2] in arc("arcstat", "-a", "-j", "found.dat")
    arc("arckill", "-k", job)
    arc.wait(job)
    assert "State: Killed" in arc("arcstat", job)
    gate.await_empty()


def test_arcinfo_shows_the_queue_and_the_pool(arc):
    shown = arc("arcinfo", "-l", "-c", arc.endpoint, "-I", "org.nordugrid.arcrest")
    for line in ("Interface: org.nordugrid.arcrest", "Health state: ok", "Name: condor", "Max slots per job: 8"):
        assert line in shown


def test_a_runtime_environment_picks_the_machine_that_has_it(arc):
    brokered = arc.submit('&(executable="/bin/true")(runtimeenvironment>="matlab-9.10")')
    direct = arc.submit('&(executable="/bin/true")(runtimeenvironment="matlab-9.9")(opsys="macos")', "-Q", "NONE")
    assert "linux-a" in arc.wait(brokered)["host"]
    assert "mac" in arc.wait(direct)["host"]


@pytest.mark.parametrize("script", ["ln -s /etc odd", "mkdir odd; touch odd/file; chmod 0 odd"])
@pytest.mark.parametrize("output", ["odd", "/"])
def test_arcget_keeps_a_job_with_an_output_that_it_cannot_fetch(arc, script, output):
    job = arc.fork(script, f'(outputfiles=("{output}" ""))')
    arc.wait(job)
    assert arc.run("arcget", job).returncode
    assert arc.wait(job)["state"] == "done"
