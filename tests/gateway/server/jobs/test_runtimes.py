"""Which runtime environment a job gets, and what it does to the job."""

import subprocess
from dataclasses import replace

import pytest

from gateway.config import ConfigError, load
from gateway.languages.descriptions import split_descriptions
from gateway.model.context import JobContext
from gateway.model.request import Spool
from gateway.server.jobs.queues import queue_of_share, route
from infoprovider.model.versions import compare_versions
from jobmanagers.faults import JobError
from jobmanagers.manager import Outcome
from jobmanagers.start_script import start_command, with_script_failure

SETTINGS = """
[condor]
enabled = false
[info]
software = { matlab = "MATLAB_VERSION" }
[runtimes."ENV/GLITE"]
[runtimes."APPS/A-B-1.9"]
[runtimes."APPS/A-B-1.10"]
[runtimes."APPS/A-B-2.0"]
environment = { COLOUR = "site's" }
[runtimes."ENV/SETUP"]
script = "setup.sh"
[queues.prepared]
manager = "fork"
runtimes = ["ENV/SETUP"]
"""


@pytest.fixture
def site(tmp_path):
    def site(script="true", settings=SETTINGS):
        (tmp_path / "setup.sh").write_bytes(script.encode())
        (tmp_path / "setup.sh").chmod(0o644)
        (tmp_path / "gridgate.toml").write_text(settings)
        return load(tmp_path / "gridgate.toml")

    return site


def routed(config, xrsl):
    (description,) = split_descriptions(f"&(executable=/bin/sh){xrsl}".encode(), None, 1)
    context = JobContext("1", "/", Spool("/spool"), {"LOGNAME": "ada", "GLOBUS_LOCATION": "/usr"})
    return route(description.read(context, {}).request, None, config, config.backends()).request.description


@pytest.mark.parametrize(
    ("xrsl", "names"),
    [
        ("(runtimeenvironment=ENV/GLITE)(runtimeenvironment=env/proxy)", ["ENV/GLITE", "ENV/PROXY"]),
        ("(runtimeenvironment=ENV/GLITE)(runtimeenvironment=ENV/GLITE)", ["ENV/GLITE"]),
        ("(runtimeenvironment=APPS/A-B-1.9)", ["APPS/A-B-1.9"]),
        ("(runtimeenvironment=APPS/A-B)", ["APPS/A-B-2.0"]),
        ("(runtimeenvironment>=APPS/A-B-1.9)(runtimeenvironment<APPS/A-B-2)", ["APPS/A-B-1.10"]),
        ("(runtimeenvironment=APPS/A-B-1.9)(runtimeenvironment=APPS/A-B-1.10)" * 2, ["APPS/A-B-1.9", "APPS/A-B-1.10"]),
        ("(runtimeenvironment>=APPS/A-B-1)(runtimeenvironment=APPS/A-B-1.9)", ["APPS/A-B-1.9"]),
        ('(software=APPS/A-B-1.9 "ENV/GLITE")', ["APPS/A-B-1.9", "ENV/GLITE"]),
        ("(queue=prepared)(runtimeenvironment=ENV/GLITE)", ["ENV/GLITE", "ENV/SETUP"]),
        ("(queue=prepared)(runtimeenvironment=ENV/SETUP)", ["ENV/SETUP"]),
    ],
)
def test_a_job_gets_the_newest_that_suits_it_and_then_those_of_its_queue(site, xrsl, names):
    job = routed(site(), xrsl)
    assert (list(job.runtimes), job.placement.software) == (names, ())


@pytest.mark.parametrize("name", ["ENV/GLIT", "APPS/A-B-3", "ENV/GLITE-1"])
def test_an_unknown_one_is_refused_with_the_names_on_offer(site, name):
    with pytest.raises(JobError, match=r"which has matlab, ENV/GLITE, APPS/A-B-1.9, .*ENV/PROXY"):
        routed(site(), f"(runtimeenvironment={name})")


def test_one_that_is_tied_to_machines_is_left_to_the_pool_and_both_settings_mean_the_same(site):
    with pytest.raises(JobError, match="cannot be honoured on the head node"):
        routed(site(), "(runtimeenvironment=matlab)")
    config = site(settings='[runtimes.matlab]\nattribute = "MATLAB_VERSION"')
    assert (config.info.software, config.site().runtimes) == ({"matlab": "MATLAB_VERSION"}, ("ENV/PROXY",))


@pytest.mark.parametrize(
    ("left", "operator", "right", "result"),
    [
        ("1.10", ">", "1.9", True),
        ("1.0.1", ">", "1.0", True),
        ("1.0.0", ">=", "1.0", False),
        ("1-2", "<", "1.3", True),
        ("1.b", ">", "1.a", False),
        ("2.b", ">", "1.a", True),
        ("", "<", "1", True),
        ("01", "!=", "1", True),
    ],
)
def test_versions_compare_as_in_arc(left, operator, right, result):
    assert compare_versions(left, operator, right) is result


def run(job, command, folder="/usr"):
    argv = [*start_command(job), "/bin/sh", "-c", command]
    return subprocess.run(argv, env=dict(job.environment), input="typed", capture_output=True, text=True, cwd=folder)


def test_a_script_gets_arcs_stage_and_the_options_as_text_and_leaves_the_job_its_folder_and_input(site):
    script = '\ufeff# site\r\n[[ $1 == 1 ]] && export GOT="$2|$RUNTIME_JOB_DIR"\r\ncat; cd /; return 0\r\nexit 9\r\n'
    xrsl = """(runtimeenvironment=ENV/SETUP "'$(exit 7) `x`")(runtimeenvironment=APPS/A-B)(environment=(COLOUR own))"""
    done = run(routed(site(script), xrsl), 'echo "$GOT|$COLOUR|$(pwd)|$(cat)"; exit 3')
    assert (done.returncode, done.stdout, done.stderr) == (3, "'$(exit 7) `x`|/usr|site's|/usr|typed\n", "")


def test_a_script_that_fails_or_has_gone_keeps_the_job_from_starting(site, tmp_path):
    job = routed(site("(exit 4)"), "(queue=prepared)")
    done = run(job, "echo started", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "ENV/SETUP returned 4" in done.stderr
    (tmp_path / "setup.sh").unlink()
    with pytest.raises(JobError, match=r"ENV/SETUP is broken.*setup\.sh: No such file"):
        start_command(job)


@pytest.mark.parametrize(
    ("script", "code"),
    [("exit 0", 0), ("exit 3", 3), ("false; exit", 1), ("trap : EXIT; PATH=; exit 0", 0), ("set -u; : $UNSET", 1)],
)
def test_a_script_that_ends_the_shell_fails_the_job_with_its_name(site, tmp_path, script, code):
    job = replace(routed(site(script), "(queue=prepared)"), directory=str(tmp_path))
    done = run(job, "echo started", tmp_path)
    outcome = with_script_failure(job, Outcome(exit_code=done.returncode))
    assert (done.stdout, outcome.exit_code) == ("", None)
    assert f"ENV/SETUP exited with {code}" in outcome.fault.message


def test_an_exit_in_a_subshell_or_of_the_job_is_no_fault_of_the_script(site, tmp_path):
    job = replace(routed(site("set -a; (exit 2) || A=$(exit 0)"), "(queue=prepared)"), directory=str(tmp_path))
    done = run(job, "echo started; exit 1", tmp_path)
    assert (done.stdout, done.stderr, with_script_failure(job, Outcome(exit_code=1)).fault) == ("started\n", "", None)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('[runtimes."A B"]', "only letters"),
        ('[runtimes.a]\nscript = "absent"', r'runtimes."a".script: .*absent: No such file'),
        ('[runtimes.a]\nenvironment = {"A B" = "c"}', "runtimes"),
        ('[runtimes.MATLAB]\n[info]\nsoftware = {matlab = "V"}', "offered twice"),
        ('[queues.fork]\nruntimes = ["ENV/PROXI"]', "did you mean ENV/PROXY"),
        ('[runtimes.a]\nattribute = "A"\n[queues.fork]\nruntimes = ["a"]', "tied to machines"),
    ],
)
def test_wrong_settings_are_refused_by_name(site, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        site(settings=settings)


def test_the_name_of_a_vos_share_stands_for_its_queue():
    queues = ["main", "main_cms"]
    names = [queue_of_share(name, ["LHCb", "cms"], queues) for name in ("main_lhcb", "main_cms", "main_x", None)]
    assert names == ["main", "main_cms", "main_x", None]
