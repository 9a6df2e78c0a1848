"""Campaigns from the command line, against a gateway with no pool. test_client_pool.py has the mixed pool."""

import json
import os
import pty
import signal
from contextlib import suppress
from uuid import uuid4

import pytest

from tests.lab import GRIDGATE, succeeded, wait_until


def texts(folder, pattern):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.glob(pattern)}


def test_run_names_the_failed_tasks_and_keeps_the_array_for_a_rerun(gridgate, left, workdir, tmp_path):
    script = f"""echo {{task}} | tee -a {workdir}/runs
        test -e {workdir}/ok || case {{task}} in
            [2-4]) echo "no luck" >&2; echo bad >out/{{task}}.txt; exit 3;;
            6|8) exit 0;;
        esac
        echo good >out/{{task}}.txt"""
    name = uuid4().hex
    done = gridgate("run", "--array", "1-9%4", "--name", name, "-o", "out/{task}.txt", "sh", "-c", script)
    (job,) = left()
    assert (done.returncode, done.stdout.split()) == (3, list("123456789"))
    for report in (done.stderr, gridgate("wait", job).stderr, gridgate("why", job[:6]).stdout):
        assert "3 tasks (2-4) failed" in report
        assert ": exit code 3\n      task 2 said: no luck\n" in report
        assert "2 tasks (6,8) failed" in report
        assert "out/{task}.txt: No such file" in report
    (row,) = gridgate("jobs", "--name", f"{name[:9]}*", "--state", "failed").stdout.splitlines()[1:]
    assert row.startswith(f"{job[:8]}\tfailed\t")
    assert row.endswith("\t4 succeeded, 5 failed")
    failed = json.loads(gridgate("jobs", "--json", "--state", "failed", job).stdout)
    assert [task["task"] for task in failed] == [2, 3, 4, 6, 8]
    assert "\nFiles expire\t20" in gridgate("status", job).stdout
    assert gridgate("output", "--stderr", f"{job[:5]}.3").stdout == "no luck\n"
    assert gridgate("output", job).stdout == done.stdout

    first = (tmp_path / "out/1.txt").stat()
    (workdir / "ok").touch()
    succeeded(gridgate("rerun", job))
    succeeded(gridgate("attach", job))
    assert texts(tmp_path, "**/*.txt") == {f"out/{number}.txt": "good\n" for number in range(1, 10)}
    assert sorted((workdir / "runs").read_text().split()) == list("12233445667889")
    assert ((tmp_path / "out/1.txt").stat().st_ino, left()) == (first.st_ino, set())


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGKILL])
def test_a_run_that_detaches_or_dies_is_taken_up_from_any_shell(alice, options, gridgate, gate, left, tmp_path, number):
    script = f"[ {{task}} != 1 ] || {{ {gate.wait}; }}; echo {{task}} >r{{task}}"
    with alice.start(GRIDGATE, "run", "--array", "1-3", "-o", "r{task}", "sh", "-c", script, **options) as run:
        wait_until(lambda: len(texts(tmp_path, "r?")) == 2, "the results of the tasks that have ended")
        run.send_signal(number)
        run.wait(60)
    (job,) = left()
    elsewhere = {"cwd": "/usr", "env": alice.environment}
    assert "only 2 of its 3 tasks" in succeeded(gridgate("get", job[:8], **elsewhere)).stderr
    gate.open()
    succeeded(gridgate("wait", job, **elsewhere))
    assert succeeded(gridgate("get", "--remove", job, **elsewhere)).stdout == f"{tmp_path}/r1\n"
    assert (texts(tmp_path, "*"), left()) == ({"r1": "1\n", "r2": "2\n", "r3": "3\n"}, set())


def test_get_takes_a_task_or_some_paths_and_gathers_outputs_on_another_machine(gridgate, options, tmp_path):
    words = ["--array", "1-2", "-o", "out/{task}", "sh", "-c", "echo {task} | tee log >out/{task}"]
    job = succeeded(gridgate("run", "--detach", *words)).stdout.strip()
    succeeded(gridgate("wait", job))
    assert sorted(gridgate("get", f"{job[:8]}.2").stdout.split()) == [f"job-{job[:8]}/2/log", "out/2"]
    partial = gridgate("get", "--remove", "--to", "some", job, "out/{task}")
    assert (sorted(partial.stdout.split()), "log of task" in partial.stderr) == (["some/out/1", "some/out/2"], True)
    forgetful = options["env"] | {"XDG_STATE_HOME": str(tmp_path / "state")}
    written = succeeded(gridgate("get", "--remove", "--to", "all", job, env=forgetful)).stdout
    assert sorted(written.split()) == ["all/1/log", "all/2/log", "all/out/1", "all/out/2"]


def test_a_terminal_gets_a_bar_that_gives_way_to_output(alice, options, gate):
    screen, terminal = pty.openpty()
    words = ["run", "--array", "1-2", "sh", "-c", f"[ {{task}} = 1 ] || {{ {gate.wait}; }}; echo said {{task}}"]
    with alice.start(GRIDGATE, *words, **options, stdout=terminal, stderr=terminal), open(screen, "rb", 0) as reader:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while piece := reader.read(4096):
                shown += piece
                if b"[##########..........] 1/2 tasks: 1 succeeded, 1 running" in shown:
                    gate.open()
    lines = [line.rpartition("\r")[2].replace("\x1b[K", "") for line in shown.decode().split("\r\n")]
    assert lines[1:3] == ["said 1", "said 2"]
    assert lines[3].endswith(": 2 succeeded")


def test_a_job_takes_an_earlier_ones_results_and_can_be_held_and_retried(gridgate, gate, workdir):
    parts = ["--array", "1-3", "-o", "part/{task}", "sh", "-c", f"{gate.wait}; echo {{task}} >part/{{task}}"]
    first = succeeded(gridgate("submit", *parts)).stdout.strip()
    once_unlucky = f"mkdir {workdir}/tried 2>/dev/null && exit 1; cat part/*"
    words = ["--input-from", f"{first[:8]}:part", "--retries", "1", "--disk", "1M", "sh", "-c", once_unlucky]
    second = succeeded(gridgate("submit", *words)).stdout.strip()
    third = succeeded(gridgate("submit", "--after", second[:8], "false")).stdout.strip()
    succeeded(gridgate("hold", second))
    gate.open()
    succeeded(gridgate("wait", first))
    assert gridgate("wait", "--timeout", "0.3s", second).returncode == 124
    succeeded(gridgate("release", second))
    assert gridgate("wait", third).returncode == 1
    assert gridgate("output", second).stdout == "1\n2\n3\n"


def test_a_site_with_no_pool_has_one_platform(gridgate, tmp_path):
    build = "printf '#!/bin/sh\\necho $GRIDGATE_PLATFORM $1' >sim.{platform}"
    words = ["--each-platform", "-o", "sim.{platform}", "sh", "-c", build + "; chmod +x sim.*"]
    job = succeeded(gridgate("submit", *words)).stdout.strip()
    at_the_site = succeeded(gridgate("run", "--input-from", f"{job}:sim.{{platform}}", "./sim.{platform}", "there"))
    succeeded(gridgate("attach", job))
    (program,) = tmp_path.iterdir()
    assert at_the_site.stdout == f"{program.name[4:]} there\n"
    program.chmod(0o644)
    assert succeeded(gridgate("run", "./sim.{platform}", "{task}")).stdout == f"{program.name[4:]} 1\n"
    assert (
        succeeded(gridgate("run", "--platform", "any", "echo", "{platform}", "{task}")).stdout == "{platform} {task}\n"
    )
