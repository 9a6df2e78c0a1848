"""The README's first command, and the gateway as it is installed by someone who has no checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.lab import (
    GRIDGATE,
    IS_ROOT,
    OLD,
    Gateway,
    GramClient,
    need,
    need_programs,
    shared_folder,
    shell,
    succeeded,
    wait_until,
)
from tests.lab.issuer import Issuer
from tests.lab.lowest import lowest_versions
from tests.lab.rest import Rest

CHECKOUT = Path(__file__).parents[2]
NO_POOL = {name: value for name, value in os.environ.items() if name not in ("CONDOR_CONFIG", "PYTHONPATH")}
AS_A_USER = {"user": "gridalice", "extra_groups": []} if IS_ROOT else {}


def run(*command, env=NO_POOL, **options):
    return succeeded(subprocess.run(command, capture_output=True, text=True, env=env, **{"cwd": "/"} | options)).stdout


def assert_is_the_demo(output):
    words = " ".join(output.split())
    assert "State DONE, exit code 0" in words
    assert "Output Hello from" in words
    assert 'requirements = (OpSys == "WINNT51") && (Arch == "INTEL") should_transfer_files = YES' in words
    assert "Matches 1 machine: windowsxp-i386" in words


@pytest.fixture(scope="module")
def repository():
    """The files that git knows of, as they stand, committed elsewhere."""
    need_programs("git")
    need((CHECKOUT / ".git").exists(), "needs a git checkout")
    with shared_folder("install") as folder:
        copy = folder / "gridgate"
        names = run("git", "-c", "safe.directory=*", "ls-files", "-zco", "--exclude-standard", cwd=CHECKOUT)
        for name in filter(lambda name: (CHECKOUT / name).is_file(), names.split("\0")):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
        for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            run("git", *words, cwd=copy)
        yield copy


@pytest.fixture(scope="module")
def venv(repository):
    need(find_spec("ensurepip"), "needs python3-venv, which tests/run installs as root")
    run(sys.executable, "-m", "venv", folder := repository.parent / "venv")
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_demo_for_any_user(repository, venv, source):
    package = f"git+file://{repository}"
    if source == "wheel":
        run(venv / "pip", "wheel", "--no-deps", "--wheel-dir", repository.parent, repository)
        (package,) = repository.parent.glob("gridgate-*.whl")
    run(venv / "pip", "uninstall", "--yes", "gridgate")
    run(venv / "pip", "install", "--no-compile", package)

    output = run(venv / "gridgate", "demo", **AS_A_USER)

    assert_is_the_demo(output)
    assert "bundled recording" in " ".join(output.split())


def install_lowest(repository, name):
    """Make an environment with the lowest versions that pyproject.toml allows, and return its folder of programs."""
    need(find_spec("ensurepip"), "needs python3-venv, which tests/run installs as root")
    folder = repository.parent / name
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", repository, *lowest_versions())
    return folder / "bin"


@pytest.fixture(scope="module")
def lowest(repository, credentials, pool):
    programs = install_lowest(repository, "lowest")
    with Issuer(credentials) as issuer:
        settings = {"tokens": issuer.settings(account=credentials.alice.account)}
        with Gateway(credentials, pool, settings, program=programs / "gridgate") as gateway:
            gateway.issuer = issuer
            yield gateway


@pytest.mark.parametrize("service", ["fork", "condor"])
def test_with_the_lowest_versions_globus_runs_a_job(lowest, alice, service):
    assert GramClient(alice, lowest).output(shell("echo hello"), service=service) == "hello\n"


def test_with_an_openssl_that_sends_tickets_globus_is_served_over_tls_1_2(repository, start, credentials, alice, gate):
    # This wheel stands in for a build of cryptography that is linked to a system's OpenSSL 3.
    programs = install_lowest(repository, "tickets")
    run(programs / "pip", "install", "--no-deps", "cryptography<51")
    gateway = start(Gateway(credentials, program=programs / "gridgate"))
    gram = GramClient(alice, gateway)

    job = gram.submit(shell(gate.wait))
    gram.await_state(job, "ACTIVE")
    succeeded(alice.run("globusrun", "-refresh-proxy", job))
    succeeded(alice.run("globusrun", "-kill", job))
    assert gateway.log().count("The GRAM port speaks only TLS 1.2") == 1


def test_with_the_lowest_versions_gridgate_runs_a_job_with_a_token(lowest, alice, tmp_path):
    (tmp_path / "in").write_text("hello")
    environment = alice.environment | {"BEARER_TOKEN": lowest.issuer.token(), "X509_USER_PROXY": "/nowhere"}
    words = ["run", "--ce", lowest.url, "--platform", "macos", "-i", "in", "-o", "out", "--", "/bin/cp", "in", "out"]
    succeeded(alice.run(lowest.program, *words, env=environment, cwd=tmp_path))
    assert (tmp_path / "out").read_text() == "hello"


def test_with_the_lowest_versions_arc_runs_a_job(lowest, alice, tmp_path):
    def arc(*command):
        return succeeded(alice.run(*command, cwd=tmp_path, env=alice.environment | {"HOME": str(tmp_path)})).stdout

    xrsl = "&(executable=/bin/echo)(arguments=hello)(stdout=out)"
    job = arc("arcsub", "-C", f"{lowest.url}/arex", "-T", "arcrest", "-e", xrsl).split()[-1]
    with Rest(lowest, alice) as rest:
        rest.wait(job.rpartition("/")[2], "done")
    assert arc("arccat", job).split()[-1] == "hello"


def test_with_the_lowest_versions_the_pool_summary_and_the_demo_work(lowest, pool):
    assert_is_the_demo(run(lowest.program, "demo", env=pool.environment))
    with Rest(lowest) as rest:
        assert b"windowsxp-i386" in rest.get("/").expect(200).body


def test_the_demo_uses_a_live_pool_if_there_is_one(pool):
    output = run(GRIDGATE, "demo", env=pool.environment)
    assert_is_the_demo(output)
    assert "live HTCondor pool that" in output


def test_given_htcondor_the_demo_runs_a_campaign_on_a_pool_of_its_own_and_leaves_nothing():
    need((OLD / ".complete").exists(), "needs HTCondor, which tests/run unpacks")
    with shared_folder("demo", mode=0o777) as folder:
        mark = {"TMPDIR": str(folder), "HOME": str(folder)}
        output = run(GRIDGATE, "demo", "--htcondor", OLD / "usr", env=NO_POOL | mark, **AS_A_USER)

        def survivors():
            every = psutil.process_iter(["environ"], ad_value={})
            return [each for each in every if str(folder) in str(each.info["environ"])]

        wait_until(lambda: not survivors(), "the demo's processes to end")
        assert not list(folder.iterdir())
    assert_is_the_demo(output)
    assert "only advertised" in " ".join(output.split())
    assert "built sim.macos14-arm64 on mac.example" in output
    assert len(re.findall(r"task \d ran the build for \S+ on \w+.example", output)) == 8


def test_the_demo_falls_back_on_its_recording_if_the_pool_is_down(tmp_path):
    (tmp_path / "condor_config").write_text("COLLECTOR_HOST = 127.0.0.1:1\n")
    output = run(GRIDGATE, "demo", env=NO_POOL | {"CONDOR_CONFIG": str(tmp_path / "condor_config")})
    assert "bundled recording" in " ".join(output.split())


def test_a_fork_only_gateway_never_loads_htcondor():
    modules = "gateway.server.__main__, gateway.agent.agent, gateway.launcher.launcher, gateway.cli.commands.serve"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").split()
    assert "gateway.server.gram.front_end" in loaded
    assert not [name for name in loaded if name.startswith(("htcondor", "classad"))]
