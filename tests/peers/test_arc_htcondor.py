"""HTCondor's grid universe and job router, on a schedd of their own. Being slow, the jobs all go at once."""

import re
import shutil
import socket

import pytest

from tests.lab import GRIDGATE, Gate, Gateway, shared_folder, succeeded, wait_until
from tests.lab.issuer import Issuer
from tests.lab.needs import need_in_jobs
from tests.lab.pasting import Shell, shown_commands
from tests.lab.rest import Rest
from tests.lab.side_schedd import SideSchedd

COMPLETED, HELD = 4, 5
SCRIPT = """#!/bin/sh
echo "hello $1"; echo oops >&2
{ cat "input"; echo "proxy: $(grid-proxy-info -identity 2>/dev/null)"; } >result
cat "$_CONDOR_MACHINE_AD" "$_CONDOR_JOB_AD" >ads
[ "$1" = waiting ] && sh ./gate.sh
exit 3
"""
COMMON = """
executable = job.sh
transfer_input_files = input, gate.sh
should_transfer_files = YES
output = out
error = err
"""
PLACED = "<Platform>macos14-arm64</Platform><WallTime>5400</WallTime>"
SOFTWARE = {"software": {"matlab": "MATLAB_VERSION"}}
PASTED = ("platform-macos14-arm64", "head-node")
OUTPUTS = "transfer_output_files = result, ads"


class Lab:
    def __init__(self, gateway, issuer, schedd, folder, user):
        self.gateway, self.issuer, self.schedd, self.folder, self.user = gateway, issuer, schedd, folder, user
        self.gate = Gate(folder)
        self.clusters = {}

    def submit(self, name, *lines, token=None):
        folder = self.folder / name
        folder.mkdir()
        files = {
            "job.sh": SCRIPT,
            "input": "from afar\n",
            "gate.sh": self.gate.wait,
            "token": f"{token or self.issuer.token(sub=name)}\n",
            "proxy": self.user.proxy.read_text(),
        }
        for file, text in files.items():
            (folder / file).write_text(text)
            (folder / file).chmod(0o700)
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, self.user.account)
        description = "\n".join([COMMON, f"arguments = {name}", *lines, "queue"])
        self.clusters[name] = self.schedd.submit(description, self.user.account, folder)

    def grid(self, name, *lines, path="", token=None):
        self.submit(
            name, "universe = grid", f"grid_resource = arc {self.gateway.url}{path}", OUTPUTS, *lines, token=token
        )

    def ended(self, name):
        def ad():
            job = self.schedd.job(self.clusters[name])
            return job.get("JobStatus") in (COMPLETED, HELD) and job

        return wait_until(ad, f"the job {name} to end", 100)

    def read(self, name, file):
        return (self.folder / name / file).read_text()

    def jobs_at_the_site(self, name):
        with Rest(self.gateway, token=self.issuer.token(sub=name)) as rest:
            return rest.get("/api/jobs").expect(200).json["jobs"]


@pytest.fixture(scope="module")
def lab(credentials, pool):
    alice = credentials.alice
    with (
        Issuer(credentials) as issuer,
        Gateway(
            credentials, pool, {"info": SOFTWARE, "tokens": issuer.settings(account=alice.account, vo="lab")}
        ) as gateway,
        shared_folder("side", mode=0o777) as folder,
    ):
        ask = [GRIDGATE, "routes", "--ce", gateway.url, "--token-file", f"{folder}/{{owner}}.token"]
        (folder / f"{alice.account}.token").write_text(issuer.token(sub="router"))
        wait_until(lambda: alice.run(*ask).returncode == 0, "the pool to be published")
        with SideSchedd(credentials, succeeded(alice.run(*ask)).stdout) as schedd:
            lab, token = Lab(gateway, issuer, schedd, folder, alice), "scitokens_file = token"
            lab.grid("pilot", token)
            lab.grid("proxy", "x509userproxy = proxy", "request_cpus = 2", "request_memory = 512", path="/arex")
            lab.grid("waiting", token)
            lab.grid("placed", token, "batch_queue = condor", f"arc_resources = {PLACED}", "arc_rte = matlab-9.9")
            lab.grid("impossible", token, "request_memory = 1000000")
            for card in PASTED:
                printed = Shell(alice, folder / card, schedd).paste(shown_commands(gateway, "htcondor")[card])
                lab.clusters[card] = int(re.search(r"cluster (\d+)", printed)[1])
            lab.submit("vanilla", OUTPUTS)
            lab.submit("mac", token, OUTPUTS, 'requirements = OpSys == "macOS" && Arch == "arm64"')
            lab.submit("unlisted", token)
            lab.submit("huge", token, OUTPUTS, "request_cpus = 64")
            yield lab


def test_a_grid_job_with_only_a_token_gets_its_files_and_exit_code_back(lab):
    ad = lab.ended("pilot")
    assert (ad["JobStatus"], ad["ExitCode"]) == (COMPLETED, 3), ad.get("HoldReason")
    assert [lab.read("pilot", file) for file in ("out", "err", "result")] == [
        "hello pilot\n",
        "oops\n",
        "from afar\nproxy: \n",
    ]
    assert "x509userproxy =" not in lab.read("pilot", "ads").lower()
    assert "RequestMemory = 1\n" not in lab.read("pilot", "ads")
    (ended,) = (each for each in lab.gateway.events("job.ended") if each["identity"] == f"{lab.issuer.url},pilot")
    assert ended["vo"] == "lab"
    wait_until(lambda: not lab.jobs_at_the_site("pilot"), "the job to be cleaned")


def test_a_grid_job_with_a_proxy_has_it_and_its_cores_and_memory(lab):
    need_in_jobs("grid-proxy-info")
    ad = lab.ended("proxy")
    assert (ad["JobStatus"], ad["ExitCode"]) == (COMPLETED, 3), ad.get("HoldReason")
    assert f"proxy: {lab.user.subject}" in lab.read("proxy", "result")
    # HTCondor sends its request_memory as the memory for each core.
    assert {"RequestCpus = 2", "RequestMemory = 1024"} <= set(lab.read("proxy", "ads").splitlines())


def test_a_grid_job_asks_for_a_platform_software_and_time(lab):
    assert lab.ended("placed")["JobStatus"] == COMPLETED
    assert {'OpSys = "macOS"', "AllowedJobDuration = 5400"} <= set(lab.read("placed", "ads").splitlines())


def test_a_refused_grid_job_is_held_with_the_sites_reason(lab):
    assert "no machine in the pool can run this job" in lab.ended("impossible")["HoldReason"]


def test_to_remove_a_grid_job_ends_it_at_the_site(lab):
    lab.gate.await_job()
    lab.schedd.run("condor_rm", str(lab.clusters["waiting"]), account=lab.user.account)
    lab.gate.await_empty()
    wait_until(lambda: not lab.jobs_at_the_site("waiting"), "the job to be cleaned")
    wait_until(lambda: not lab.schedd.ads("condor_q", str(lab.clusters["waiting"])), "the job to leave the queue")


@pytest.mark.parametrize(("name", "system", "subject"), [("vanilla", "LINUX", "router"), ("mac", "macOS", "mac")])
def test_the_router_sends_a_vanilla_job_to_the_platform_that_it_requires(lab, name, system, subject):
    ad = lab.ended(name)
    assert (ad["JobUniverse"], ad["JobStatus"], ad["ExitCode"]) == (5, COMPLETED, 3), ad.get("HoldReason")
    assert lab.read(name, "out") == f"hello {name}\n"
    assert lab.read(name, "result").startswith("from afar")
    assert f'OpSys = "{system}"' in lab.read(name, "ads")
    assert f"{lab.issuer.url},{subject}" in [each["identity"] for each in lab.gateway.events("job.ended")]


def test_the_router_leaves_jobs_that_would_lose_their_output_or_never_run(lab):
    lab.ended("vanilla")
    for name in ("unlisted", "huge"):
        ad = lab.schedd.job(lab.clusters[name])
        assert (ad["JobStatus"], ad.get("RoutedToJobId")) == (1, None)


@pytest.mark.parametrize("card", PASTED)
def test_the_status_pages_command_works_when_pasted(lab, card):
    assert lab.ended(card)["JobStatus"] == COMPLETED
    assert lab.read(card, "hostname.out").strip() == socket.gethostname()
