"""Messages use the user's own language and file names."""

from pathlib import Path

import pytest

from gateway.cli.hints import reword
from gateway.client.request import Wording
from tests.lab import GRIDGATE, succeeded

TRUE = "executable = /bin/true\ntransfer_executable = false\n"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", ["--cores", "2"], "--cores cannot be honoured on the head node"),
        ("", ["--software", "a>>3"], "--software must be a name"),
        ("", ["--time", "99999999d"], "--time, in minutes, must be"),
        ("", ["--env", "A B=1"], "--env takes NAME=VALUE, and 'A B'"),
        ("", ["--name", "n" * 2000], "the job's name may have at most 1024 characters"),
        (f"{TRUE}request_cpus = 2\nuniverse = local\nqueue", [], "job: line 3: request_cpus: this cannot be"),
        (f"{TRUE}rank = Memory\nqueue", [], "job: line 3: rank: this cannot be honoured"),
        (f"{TRUE}queue", ["--gpus", "1"], "--gpus cannot be honoured"),
        ("&(executable=/bin/true)(gpus=1)", [], "gpus cannot be honoured"),
        ("&(executable=/bin/true)\n(cores=x)", [], "job: line 2, column 2: cores must be"),
        ("&(executable=/bin/true)", ["--cores", "9" * 12], "--cores must be"),
    ],
)
def test_a_refusal_names_what_the_user_wrote(gridgate, lab, text, options, message):
    Path("job").write_text(text)
    result = gridgate("submit", "--ce", "lab", *options, *(["--file", "job"] if text else ["true"]))
    assert result.stderr.startswith(f"Error: {message}")


@pytest.mark.parametrize(
    ("said", "options", "submit"),
    [
        ("with (platform=a-b c-d)", "with --platform a-b --platform c-d", "with --platform a-b --platform c-d"),
        ("more, with (min_memory=SIZE)", "more, with --memory SIZE", "more, with `request_memory = SIZE`"),
        ("use (job_type=mpi)", "use `universe = parallel` in a submit file", "use `universe = parallel`"),
        ("use (project=...)", "use (project=...) in RSL", "use (project=...) in RSL"),
        ("the requirement (cores=4)", "the requirement (cores=4)", "the requirement (cores=4)"),
    ],
)
def test_a_hint_is_in_the_jobs_language(said, options, submit):
    hints = [reword(said, Wording(language), lambda: None) for language in ("options", "submit", "rsl", None)]
    assert hints == [options, submit, said, said]


def test_a_later_command_names_the_users_file_and_json_the_sites(gridgate, lab):
    job = gridgate("submit", "--ce", "lab", "-o", "out/r.txt", "true").stdout.strip()
    for command in ("wait", "why", "status"):
        assert "the declared output out/r.txt: No such file" in gridgate(command, job).output
    assert "/session/out/r.txt" in gridgate("why", "--json", f"{job}@lab").output


def test_other_files_are_named_where_they_are_if_each_task_has_its_own_folder(lab, quick_credentials):
    for name in ("run0", "run1"):
        Path(name).mkdir()
    Path("make").write_text("#!/bin/sh\nmkdir deep; touch deep/file\n")
    Path("job").write_text("executable = make\ninitialdir = run$(Process)\nqueue 2\n")
    said = succeeded(quick_credentials.ada.run(GRIDGATE, "run", "--ce", "lab", "--file", "job")).stderr
    assert Path(said.partition("such as ")[2].splitlines()[0]).is_file()
