"""A supervisor that has finished one job takes the next."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from jobmanagers.fork import handover, supervisor
from tests.lab import wait_until

# The real program, except that a free supervisor waits long enough for a slow test.
PATIENT_SPAWNER = """
from jobmanagers.fork import handover, supervisor
handover._WAIT_SECONDS = 3
supervisor.main()
"""


class Spawner:
    def __init__(self, process, folder):
        self.process, self.folder, self.jobs = process, folder, 0

    def run(self, script, **limits):
        """Run a job to its end. Return its record, its supervisor's pid and the rest of its output."""
        self.jobs += 1
        files = {name: f"{self.folder}/{self.jobs}.{name}" for name in ["control", "record", "stdout", "stderr"]}
        job = {"id": "job", "argv": ["/bin/sh", "-c", f"echo $PPID; {script}"], "environment": {}, "count": 1}
        limits = dict.fromkeys(["wall_time", "cpu_time", "memory"]) | limits
        spec = supervisor.JobSpec(**job, directory="/", stdin=os.devnull, **files, **limits)
        print(json.dumps(spec), file=self.process.stdin)
        assert self.process.stdout.readline() == "job\n"
        record = self.folder / f"{self.jobs}.record"
        wait_until(lambda: record.exists() and record.read_text().strip(), "the job's end")
        pid, _, output = (self.folder / f"{self.jobs}.stdout").read_text().partition("\n")
        return json.loads(record.read_text()), int(pid), output

    def run_and_rest(self, script, **limits):
        """Like `run`, and then wait until the supervisor is free."""
        record, pid, output = self.run(script, **limits)
        wait_until(lambda: is_free(pid), "the supervisor's offer")
        return record, pid, output


def is_free(pid):
    process = psutil.Process(pid)
    sockets = [fd for fd in os.listdir(f"/proc/{pid}/fd") if "socket" in os.path.realpath(f"/proc/{pid}/fd/{fd}")]
    return len(sockets) == 2 and process.status() == psutil.STATUS_SLEEPING


@pytest.fixture
def spawner(tmp_path):
    command = [sys.executable, "-c", PATIENT_SPAWNER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        yield Spawner(process, tmp_path)


def test_the_next_job_has_the_same_supervisor_and_nothing_of_the_last_job(spawner):
    surroundings = "ls /proc/$$/fd; grep -v locks /proc/$$/limits; grep '^Sig[BI]' /proc/self/status"
    _, first_pid, first_output = spawner.run_and_rest(surroundings)
    busy, _, _ = spawner.run_and_rest("sleep 60 & while :; do :; done", wall_time=0.5, memory=500, cpu_time=100)
    record, pid, output = spawner.run(f"{surroundings}; exit 3")
    assert (pid, output) == (first_pid, first_output)
    assert (record["status"], record["ended_by"]) == (3, None)
    assert busy["ended_by"] == "wall_time"
    assert record["cpu_time"] < busy["cpu_time"]


def test_a_supervisor_keeps_no_descriptor_of_its_earlier_jobs(spawner):
    counts = [psutil.Process(spawner.run_and_rest("true")[1]).num_fds() for _ in range(4)]
    assert len(set(counts)) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_a_free_supervisor_does_not_harm_the_next_job(spawner, number):
    _, pid, _ = spawner.run_and_rest("true")
    process = psutil.Process(pid)
    process.send_signal(number)
    wait_until(lambda: not process.is_running() or number == signal.SIGTERM, "the supervisor's end")
    record, _, _ = spawner.run("sleep 0.1; exit 3")
    assert (record["status"], record["ended_by"]) == (3, None)


def test_a_supervisor_that_was_told_to_end_takes_no_other_job(spawner):
    record, first_pid, _ = spawner.run("kill $PPID; sleep 60")
    assert record["ended_by"] == "SIGTERM"
    assert spawner.run("true")[1] != first_pid


def test_a_job_too_long_to_pass_on_gets_a_new_supervisor(spawner):
    _, first_pid, _ = spawner.run_and_rest("true")
    _, pid, output = spawner.run(f"echo {'x' * 100_000}")
    assert pid != first_pid
    assert output == "x" * 100_000 + "\n"


def test_each_job_is_either_taken_or_left_to_the_spawner_even_as_an_offer_runs_out(monkeypatch):
    monkeypatch.setattr(handover, "_WAIT_SECONDS", 0)
    queue = handover.Handover()
    with queue._offers, queue._offering, open(os.devnull) as control, ThreadPoolExecutor(1) as thread:
        for _ in range(200):
            taking, given = thread.submit(queue.take), False
            while not (given or taking.done()):
                given = queue.give(b"job", control.fileno())
            taken = taking.result()
            assert given == (taken is not None)
            if taken:
                os.close(taken[1])
