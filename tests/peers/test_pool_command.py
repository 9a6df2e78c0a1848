"""`gridgate info`, run as a user runs it, on each of its sources."""

import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from infoprovider.formats import summary_json
from infoprovider.formats.catalog import FORMATS
from tests.infoprovider.ads import NOW, recorded_summary
from tests.lab import GRIDGATE, MACHINES, Gateway, Pool, free_port, wait_until

JOB = """
executable = /bin/sleep
arguments = 100
transfer_executable = false
should_transfer_files = YES
request_memory = 512
request_disk = 1024
request_cpus = {cores}
requirements = {requirements}
queue {count}
"""
SITE_CONFIG = """
gateway.hostname = "ce.example"
condor = {{config = "{condor_config}", default_filesystem_domain = "*"}}
info.software.matlab = "MATLAB_VERSION"
"""


def info(*arguments, **environment):
    command = [GRIDGATE, "info", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60, check=False
    )


def platforms(*arguments, **environment):
    done = info(*arguments, "--format", "json", **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return {each["name"]: each for each in json.loads(done.stdout)["platforms"]}


def refusal(*arguments, **environment):
    done = info(*arguments, **environment)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def figures(found):
    return {name: (each["machines"], *each["cores"].values(), each["jobs"]["running"]) for name, each in found.items()}


@pytest.fixture
def fake_gateway(credentials):
    """The recording's JSON behind the lab's host certificate."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == FORMATS["json"].path else 404)
            self.end_headers()
            self.wfile.write(summary_json.render(recorded_summary(), NOW))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credentials.host_cert, credentials.host_key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()


def test_a_pool_under_load_gives_the_truth_by_every_route(start, alice, workdir):
    pool = start(Pool())
    config = {"CONDOR_CONFIG": str(pool.config)}
    idle = platforms(**config)
    assert sum(each["cores"]["free"] for each in idle.values()) == sum(each.cores for each in MACHINES.values())
    for name, cores, count, more in [
        ("debian12-x86_64", 3, 1, ""),
        ("windows10-x86_64", 1, 5, ""),
        ("macos14-arm64", 1, 1, " && KFlops < 0"),  # The summary has no KFlops, so it cannot rule the Mac out.
        ("ubuntu24-arm64", 1, 1, " && HasDocker"),  # It does know that nothing has Docker.
    ]:
        job = JOB.format(cores=cores, count=count, requirements=idle[name]["requirements"] + more)
        pool.submit(job, alice.account, workdir)
    truth = {
        # machines; cores in all, busy, free and unavailable; running jobs
        "debian12-x86_64": (2, 10, 3, 7, 0, 1),
        "almalinux9-x86_64": (1, 4, 0, 4, 0, 0),
        "macos14-arm64": (1, 4, 0, 4, 0, 0),
        "ubuntu24-arm64": (1, 2, 0, 2, 0, 0),
        "windows10-x86_64": (1, 2, 2, 0, 0, 2),
        "windowsxp-i386": (1, 1, 0, 1, 0, 0),
    }
    wait_until(lambda: pool.run("condor_status", "-af", "Activity").count("Busy") == 3, "three jobs to run")
    wait_until(lambda: figures(platforms(**config)) == truth, "the collector to hear of them", timeout=20)

    live = platforms(**config)
    waiting = {name: each["jobs"]["waiting"] for name, each in live.items() if each["jobs"]["waiting"]}
    assert waiting == {"windows10-x86_64": 3, "macos14-arm64": 1}
    assert {name: each["default_machines"] for name, each in live.items() if each["reached_by_default"]} == {
        "debian12-x86_64": 1,
        "almalinux9-x86_64": 1,
    }
    assert live["almalinux9-x86_64"]["gpus"]["free"] == 1
    assert figures(platforms("--pool", pool.collector, **config)) == truth
    for form in ("-long", "-json", "-xml"):
        (workdir / "dump").write_text(pool.run("condor_status", form))
        assert figures(platforms("--ads", workdir / "dump")) == truth
    (workdir / "gridgate.toml").write_text(SITE_CONFIG.format(condor_config=pool.config))
    configured = platforms("--config", workdir / "gridgate.toml")
    assert configured["macos14-arm64"]["software"] == [{"name": "matlab", "version": "9.9", "machines": 1}]
    assert configured["debian12-x86_64"]["default_machines"] == 2
    assert alice.account not in info("--format", "html", **config).stdout


def test_a_fork_only_site_shows_its_head_node_and_says_there_is_no_pool(tmp_path):
    (tmp_path / "gridgate.toml").write_text('gateway.hostname = "ce.example"\ncondor.enabled = false')
    output = info("--config", tmp_path / "gridgate.toml").stdout
    assert "There is no batch system" in output
    assert "Head node" in output


def test_a_gateway_is_asked_without_loading_a_reactor_or_the_bindings(fake_gateway, credentials):
    done = info("--ce", fake_gateway, X509_CERT_DIR=str(credentials.ca_dir), PYTHONPROFILEIMPORTTIME="1")
    assert all(each.recipe in done.stdout for each in recorded_summary().platforms)
    assert "gateway.client.pool_summary" in done.stderr
    assert not any(name in done.stderr for name in ("twisted", "htcondor2", "classad2"))


@pytest.mark.parametrize(("options", "start"), [([], "gridgate run --ce https://"), (["--client", "ARC"], "arcsub ")])
def test_the_table_leads_with_a_command_for_each_platform(fake_gateway, credentials, options, start):
    lines = info(
        "--ce", fake_gateway, *options, X509_CERT_DIR=str(credentials.ca_dir), COLUMNS="40"
    ).stdout.splitlines()
    for line, platform in zip(lines[3:], recorded_summary().platforms, strict=False):
        assert start in line
        assert platform.name in line
    assert len(lines) > 9


def test_a_gateway_with_no_summary_yet_says_why(start, credentials):
    site = start(Gateway(credentials, pool := start(Pool([]))))
    pool.stop()
    site.restart()
    assert "No summary of the pool yet" in refusal("--ce", site.url, X509_CERT_DIR=str(credentials.ca_dir))


def test_a_gateway_that_is_not_trusted_is_refused_with_the_way_to_trust_it(fake_gateway, tmp_path):
    assert f"X509_CERT_DIR is {tmp_path}" in refusal("--ce", fake_gateway, X509_CERT_DIR=str(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ads", "nowhere.ads"], "nowhere.ads: No such file"),
        (["--ads", __file__], "test_pool_command.py: no ad has both a Name and Cpus"),
        (["--ce", "127.0.0.1:{port}"], "Connection refused"),
        (["--ce", "ftp://127.0.0.1"], "expected https://HOST:PORT"),
        (["--pool", "127.0.0.1:{port}"], "cannot query the collector at 127.0.0.1"),
        (["--ads", "x", "--pool", "y"], "only one of"),
        (["--config", "nowhere.toml"], "nowhere.toml: No such file"),
        (["--client", "arc", "--ads", "x"], "need a gateway's address"),
        ([], "names no collector"),
    ],
)
def test_a_source_that_cannot_be_read_is_refused_with_its_cause(arguments, cause):
    assert cause in refusal(*(each.format(port=free_port()) for each in arguments), CONDOR_CONFIG="ONLY_ENV")


def test_with_no_source_named_the_users_gateway_is_asked(fake_gateway, credentials):
    found = platforms(GRIDGATE_CE=fake_gateway, X509_CERT_DIR=str(credentials.ca_dir))
    assert found.keys() == {each.name for each in recorded_summary().platforms}
