"""No result is lost and no file of the user's is replaced, however a job's files are fetched."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from gateway.client import Client, JobError, Proxy, Request, command
from tests.lab import GRIDGATE, succeeded, wait_until


def write_job(folder, script, commands):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "job.sub").write_text(f"executable = job.sh\narguments = $(Process)\n{commands}\n")


def finished(gridgate, *words):
    """Submit jobs, and return their ids once they have ended."""
    jobs = succeeded(gridgate("submit", *words)).stdout.split()
    gridgate("wait", *jobs)
    return jobs


def texts(folder, pattern):
    return sorted(each.read_text() for each in folder.glob(pattern))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT])
def test_results_come_back_as_jobs_end_and_an_interruption_loses_none(alice, options, gate, left, tmp_path, number):
    script = f"echo said $1; echo made $1 >result.$1; [ $1 != 0 ] || {{ {gate.wait}; }}"
    write_job(tmp_path, script, "queue 3")
    with alice.start(GRIDGATE, "run", "-f", "job.sub", **options) as run:
        assert run.stdout.readline() == "said 0\n"
        gate.await_job()
        wait_until(lambda: len(list(tmp_path.glob("result.*"))) == 2, "the finished jobs' results")
        run.send_signal(number)
        assert run.wait(60) == 128 + number
        said = run.stderr.read()
    assert texts(tmp_path, "result.*") == ["made 0\n", "made 1\n", "made 2\n"]
    assert texts(tmp_path, "job-*/[12]/gridgate.out") == ["said 1\n", "said 2\n"]
    assert ("not shown is in job-" in said, left()) == (True, set())


def test_a_closed_pipe_cancels_the_job_and_keeps_its_files(alice, options, left, tmp_path):
    script = "$0 run sh -c 'echo kept >file; while echo y; do sleep 0.1; done' | head -1"
    assert alice.run("sh", "-c", script, GRIDGATE, **options).stdout == "y\n"
    assert (texts(tmp_path, "job-*/*"), left()) == (["kept\n"], set())


def test_a_submission_that_fails_midway_keeps_a_job_that_has_results(alice, fork_gateway, left, tmp_path, caplog):
    def fail_once_the_first_has_ended(*_):
        wait_until(lambda: any(job.ended_at for job in client.statuses(list(left()))), "the first job to end")
        raise JobError(None, "the disk broke")

    (tmp_path / "in").write_text("x")
    requests = [command(["echo", "result"]), Request(executable="/bin/true", uploads={"in": tmp_path / "in"})]
    client = Client(fork_gateway.url, Proxy(alice.proxy), ca_dir=alice.ca_dir, progress=fail_once_the_first_has_ended)
    with client, pytest.raises(JobError, match="the disk broke"):
        client.submit_all(requests)
    (kept,) = left()
    assert (b"".join(client.output(kept)), kept in caplog.text) == (b"result\n", True)


@pytest.mark.parametrize("where", ["--to", "elsewhere"])
def test_get_does_what_run_would_have(gridgate, left, tmp_path, where):
    commands = 'initialdir = work\noutput = o.$(Process)\nlog = log\ntransfer_output_remaps = "r = kept/r.$(Process)"'
    write_job(tmp_path, "echo said $1; echo made $1 >r; touch new.$1", f"{commands}\nqueue 2")
    (work := tmp_path / "work").mkdir()
    (work / "o.0").write_text("from an earlier run")
    jobs = finished(gridgate, "-f", "job.sub")
    (tmp_path / "job.sh").write_text("edited")
    for job in jobs:
        if where == "--to":
            succeeded(gridgate("get", "--remove", "--to", ".", job))
        else:
            succeeded(gridgate("get", "--remove", job, cwd=work))
    files = {str(each.relative_to(work)) for each in tmp_path.glob("*/**/*") if each.is_file()}
    assert files == {"o.0", "o.1", "kept/r.0", "kept/r.1", "new.0", "new.1", "log"}
    assert texts(work, "o.*") + texts(work, "kept/*") == ["said 0\n", "said 1\n", "made 0\n", "made 1\n"]
    assert ((tmp_path / "job.sh").read_text(), (work / "log").read_text().count("Job terminated")) == ("edited", 2)
    assert not left()


def test_get_on_another_machine_replaces_nothing_and_leaves_inputs(gridgate, options, tmp_path, tmp_path_factory):
    write_job(tmp_path, "echo theirs >result", "transfer_output_files = result\nqueue")
    (job,) = finished(gridgate, "-f", "job.sub")
    for name in ("job.sh", "result"):
        (tmp_path / name).write_text("mine")
    forgetful = options["env"] | {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}
    for _ in range(2):
        done = succeeded(gridgate("get", "--to", ".", job, env=forgetful))
    assert (texts(tmp_path, "job.sh") + texts(tmp_path, "result"), "result" in done.stderr) == (["mine"] * 2, True)
    assert texts(tmp_path, "job-*/*") == ["theirs\n"]
    assert "copy/job.sh" in gridgate("get", "--inputs", "--to", "copy", job, env=forgetful).stdout


def test_jobs_that_name_the_same_output_do_not_replace_each_others(gridgate, tmp_path):
    write_job(tmp_path, "echo $1 >result", "transfer_output_files = result\nqueue 3")
    (tmp_path / "result").write_text("from an earlier run")
    assert "job-" in succeeded(gridgate("run", "-f", "job.sub")).stderr
    assert texts(tmp_path, "**/result") == ["0\n", "1\n", "2\n"]


@pytest.mark.parametrize("commands", ["queue", "transfer_output_files = out/\nqueue"])
def test_a_file_that_the_request_does_not_name_replaces_none_here(gridgate, tmp_path, commands):
    write_job(tmp_path, "mkdir out; echo theirs | tee notes out/notes", commands)
    (tmp_path / "notes").write_text("mine")
    assert "notes" in succeeded(gridgate("run", "-f", "job.sub")).stderr
    assert ((tmp_path / "notes").read_text(), texts(tmp_path, "job-*/**/notes")) == ("mine", ["theirs\n"] * 2)


def test_a_name_that_is_not_utf8_keeps_its_bytes_and_replaces_nothing(gridgate, tmp_path):
    succeeded(gridgate("run", "--", "sh", "-c", r"""echo odd >"$(printf "x\377")"; echo plain >'x\xff' """))
    files = {os.fsencode(path.name): path.read_text() for path in tmp_path.glob("job-*/*")}
    assert files == {b"x\xff": "odd\n", rb"x\xff": "plain\n"}


def test_a_later_get_brings_its_own_copy_of_a_running_jobs_file_up_to_date(gridgate, gate, tmp_path):
    job = succeeded(gridgate("submit", "sh", "-c", f"echo early >r; {gate.wait}; echo late >r")).stdout.strip()
    gate.await_job()
    succeeded(gridgate("get", "--to", ".", job))
    gate.open()
    gridgate("wait", job)
    succeeded(gridgate("get", "--remove", "--to", ".", job))
    assert texts(tmp_path, "**/r") == ["late\n"]


@pytest.mark.parametrize(
    ("script", "code"),
    [("mkdir odd; touch odd/f; chmod 0 odd", 125), ("echo x >odd; chmod 0 odd", 125), ("ln -s /etc odd", 0)],
)
def test_a_job_stays_while_something_of_it_is_not_fetched(gridgate, left, tmp_path, script, code):
    done = gridgate("run", "sh", "-c", f"echo kept >plain; mkdir empty; {script}")
    (job,) = left()
    assert (done.returncode, "odd" in done.stderr, job in done.stderr) == (code, True, True), done.stderr
    assert sorted(each.name for each in tmp_path.glob("job-*/*") if each.name != "odd") == ["empty", "plain"]
    assert (gridgate("get", "--remove", job).returncode, left()) == (1, {job})
    succeeded(gridgate("get", "--remove", "--discard", job, "plain"))
    assert not left()


def test_a_declared_output_that_cannot_be_fetched_is_a_failure(gridgate, left):
    done = gridgate("run", "-o", "latest", "sh", "-c", "mkdir 1; ln -s 1 latest")
    assert (done.returncode, "link to a folder" in done.stderr, len(left())) == (125, True, 1)


def test_get_removes_no_job_whose_other_results_it_was_not_asked_for(gridgate, left):
    (job,) = finished(gridgate, "touch", "a", "b")
    done = gridgate("get", "--remove", job, "a")
    assert (done.returncode, "--discard" in done.stderr, left()) == (1, True, {job})
    succeeded(gridgate("get", "--remove", job, "a", "b"))


def test_get_fails_and_keeps_the_job_while_its_files_are_away(gridgate, left):
    (job,) = finished(gridgate, "pwd")
    spool = Path(gridgate("output", job).stdout.strip()).parent
    away = spool.rename(f"{spool}.away")
    done = gridgate("get", "--remove", job)
    assert (done.returncode, "cannot be reached" in done.stderr, left()) == (1, True, {job})
    away.rename(spool)
    assert "gridgate.out" in succeeded(gridgate("get", "--remove", job)).stdout


def test_run_fetches_more_files_than_a_page_holds_and_folders_1200_deep(gridgate, left, tmp_path):
    dig = "import os\nfor _ in range(1200): os.mkdir('level'); os.chdir('level')\nopen('f', 'w').write('deep')"
    try:
        succeeded(gridgate("run", "sh", "-c", f'seq 10001 | xargs touch; /usr/bin/python3 -c "{dig}"'))
        (folder,) = tmp_path.iterdir()
        found = subprocess.run(["find", folder / "level", "-type", "f", "-printf", "%d %s"], capture_output=True)
        assert (len(os.listdir(folder)), found.stdout, left()) == (10_002, b"1200 4", set())
    finally:
        subprocess.run(["rm", "-rf", *tmp_path.iterdir()])  # too deep for pytest
