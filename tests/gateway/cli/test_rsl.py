import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.lab import GRIDGATE, free_port, succeeded

WINDOWS = r"""&(executable=job.exe)( condorsubmit = (universe vanilla)(requirements
'OpSys==\"WINNT51\" && Arch==\"INTEL\"')(should_transfer_files
YES)(when_to_transfer_output ON_EXIT) )"""


@pytest.fixture
def rsl(tmp_path):
    """Runs the command on a machine with no HTCondor configuration, with the request on standard input."""

    def rsl(request, *options, config=None, file="-"):
        if config is not None:
            (tmp_path / "gridgate.toml").write_text(config)
            options = (*options, "--config", "gridgate.toml")
        environment = os.environ | {"CONDOR_CONFIG": str(tmp_path / "none")}
        command = [GRIDGATE, "rsl", *options, file]
        return subprocess.run(command, input=request, capture_output=True, text=True, cwd=tmp_path, env=environment)

    return rsl


def error(result):
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr.removeprefix("Error: ").removesuffix("\n")


def requirements(result):
    return next(line for line in succeeded(result).stdout.splitlines() if line.startswith("requirements"))


def test_a_file_as_notepad_saves_it_is_ok(rsl, tmp_path):
    (tmp_path / "job.rsl").write_text("\ufeff&(executable=/bin/date)\r\n (count=2)\r\n")
    assert succeeded(rsl("", file="job.rsl")).stdout == "job.rsl: ok\n"


def test_an_error_is_one_line_with_the_file_the_place_and_a_suggestion(rsl):
    expected = "<stdin>: line 2, column 2: unknown attribute 'cuont'; did you mean count?"
    assert error(rsl("&(executable=x)\n(cuont=2)")) == expected


def test_a_bad_expression_is_found_without_a_pool(rsl):
    assert "requirements: 'a ==' is not" in error(rsl('&(executable=x)(condorsubmit=(requirements "a =="))'))


def test_each_job_of_a_multi_request_is_checked(rsl):
    assert "submitted by itself" in succeeded(rsl("+(&(executable=a))(&(executable=b))")).stdout
    assert "column 36: count must be" in error(rsl("+(&(executable=a))(&(executable=b)(count=0))"))


def test_the_submit_description_is_shown_without_a_pool_or_a_config(rsl):
    assert 'OpSys == "WINNT51") && (Arch == "INTEL"' in requirements(rsl(WINDOWS, "--submit"))


def test_a_fork_job_has_no_submit_description(rsl):
    assert "runs on the head node" in succeeded(rsl("&(executable=x)(queue=fork)", "--submit")).stdout


def test_a_site_with_no_pool_holds_a_request_to_fork_s_limits(rsl):
    assert "the queue fork allows 128" in error(rsl("&(executable=x)(count=500)", config=""))


def test_the_site_s_defaults_are_in_the_submit_description(rsl):
    assert '"macOS"' in requirements(rsl("&(executable=x)", "--submit", config='condor.default_opsys = ["macOS"]'))


def test_a_pool_that_cannot_be_asked_refuses_nothing(rsl, tmp_path):
    (tmp_path / "condor_config").write_text(f"COLLECTOR_HOST = 127.0.0.1:{free_port()}\n")
    result = succeeded(rsl(WINDOWS, config='condor.config = "condor_config"'))
    assert result.stdout == "<stdin>: ok\n"
    assert "not compared with the pool's machines" in result.stderr


def test_a_restart_is_checked_as_one(rsl):
    corpus = (Path(__file__).parents[1] / "languages/rsl/requests.jsonl").read_text().splitlines()
    (condor_g,) = (case["rsl"] for case in map(json.loads, corpus) if case["name"] == "condorg-restart")
    for request in ("&(restart=https://host:1/1/2/)", condor_g):
        assert "ok, as a restart" in succeeded(rsl(request)).stdout
    assert "must be a job contact" in error(rsl("&(restart=yes)"))
    assert "count" in error(rsl("&(restart=https://host:1/1/2/)(count=2)"))
