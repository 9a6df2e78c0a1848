"""Options win over what a file says."""

import click
import pytest
from click.testing import CliRunner

from gateway.cli.job_options import JobOptions, job_options
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import read_request
from gateway.model.context import JobContext
from gateway.model.request import Spool
from jobmanagers.condor.options.commands import absorb
from jobmanagers.faults import JobError

SUBMIT_FILE = """executable = /bin/true
request_cpus = 8
RequestMemory = 100
request_gpus = 2
allowed_execute_duration = 60
input = old
environment = "A=file B=file"
priority = 5
queue
"""
RSL = """&(rsl_substitution=(N 8))(executable=/bin/true)(arguments='it"s' $(HOME)/x $(NO a # b))(stdin=old)
 (xcount=$(N))(&(Max_Memory=9000)(GPUS=2))(maxtime=1)(queue=long)(condoros=LINUX)(condorarch=INTEL)(platform=linux)
 (environment=(A file)(B file))(condorsubmit=(Request_Memory 100)(priority 5))
"""
OPTIONS = "--cores 2 --memory 2G --gpus 0 --time 1h --queue short --platform macos --stdin new -e A=option"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the request as a gateway reads it."""
    monkeypatch.chdir(tmp_path)
    for name in ("old", "new"):
        (tmp_path / name).touch()

    def read(text, options):
        made = []
        command = click.command(job_options(lambda **given: made.extend(JobOptions(**given).requests())))
        CliRunner().invoke(command, f"-f - {options}", text, catch_exceptions=False)
        context = JobContext("1", "/home", Spool("/spool"), {"LOGNAME": "a", "GLOBUS_LOCATION": "/usr"})
        return read_request([parse(made[0].rsl)], context, {})

    return read


@pytest.mark.parametrize("text", [SUBMIT_FILE, RSL], ids=["submit file", "RSL"])
def test_each_option_replaces_what_the_file_says_and_the_rest_stays(read, text):
    request = read(text, OPTIONS)
    job = absorb(request.description)
    assert (job.resources.cores, job.resources.memory, job.resources.gpus, job.resources.wall_time) == (
        2,
        2048,
        0,
        3600,
    )
    assert (job.placement.platforms, job.placement.opsys, job.placement.arch) == (("macos",), (), ())
    assert (request.queue, job.stdin, dict(job.environment)) == ("short", "/home/new", {"A": "option", "B": "file"})
    assert dict(job.placement.condor_submit)["priority"] == "5"
    assert job.arguments == read(text, "").description.arguments


def test_an_error_keeps_its_line_when_an_option_replaces_part_of_the_file(read):
    with pytest.raises(JobError, match=r"line 3.*unknown attribute"):
        read("&(executable=/bin/true)\n(cores=3)\n(colour=red)", "--cores 2")


def test_a_queue_replaces_a_universe_that_means_the_head_node(read):
    request = read("executable = /bin/true\nuniverse = local\nqueue", "--queue condor")
    assert "universe" not in dict(request.description.placement.condor_submit)
