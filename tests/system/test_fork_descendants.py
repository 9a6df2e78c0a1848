"""A job's end, suspension, limits and usage cover every process that it starts. These tests run the real supervisor."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from jobmanagers.fork import supervisor
from tests.lab import wait_until

# Ways for a command to leave its parent, its process group or its session.
ESCAPES = {
    "setsid": "setsid {} &",
    "job control": "set -m; {} & set +m;",
    "timeout": "timeout 30 {} &",
    "daemon": "(env -i setsid --fork {});",
}
TICKER = "sh -c 'for n in $(seq 1000); do echo >>ticks; sleep 0.02; done'"


def python(code):
    return f"{sys.executable} -Sc {shlex.quote('import os, signal, time; ' + code)}"


def hog(mebibytes, seconds):
    return python(f"held = b'x' * ({mebibytes} << 20); time.sleep({seconds})")


def spin(seconds):
    return python(f"\nwhile time.process_time() < {seconds}: pass")


# One process at a time, under a new pid and in a new session as often as it can.
HOPPER = python("""end = time.time() + 20
signal.signal(signal.SIGTERM, signal.SIG_IGN)
ticks = os.open('ticks', os.O_WRONLY | os.O_APPEND | os.O_CREAT)
while time.time() < end and not os.fork():
    os.setsid()
    os.write(ticks, b'.')
os._exit(0)""")


class Job:
    """A bash script under a supervisor. All its processes inherit a lock, which shows whether any is left."""

    def __init__(self, spawner, folder, script, count=1, **limits):
        self.folder = folder
        order = supervisor.JobSpec(
            id="job",
            control=f"{folder}/control",
            record=f"{folder}/record",
            argv=["/bin/bash", "-c", f"exec 9>>lock; flock --shared 9; echo $PPID >supervisor; {script}"],
            environment={"PATH": os.defpath},
            directory=str(folder),
            stdin=os.devnull,
            stdout=f"{folder}/output",
            stderr=f"{folder}/output",
            count=count,
            **dict.fromkeys(["wall_time", "cpu_time", "memory"]) | limits,
        )
        print(json.dumps(order), file=spawner.stdin)
        assert spawner.stdout.readline() == "job\n"

    def send(self, command):
        with open(self.folder / "control", "r+b", buffering=0) as control:
            control.write(command)

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def await_file(self, name):
        return wait_until(lambda: self.read(name), name)

    def supervisor(self):
        return psutil.Process(int(self.await_file("supervisor")))

    def is_ticking(self):
        before = self.read("ticks")
        time.sleep(0.3)
        return self.read("ticks") != before

    def result(self):
        """Wait for the record, and check that nothing of the job is left by then."""
        record = json.loads(wait_until(lambda: self.read("record").strip(), "the job's end", timeout=15))
        with open(self.folder / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return record


@pytest.fixture(scope="module")
def spawner():
    command = [sys.executable, "-I", "-S", supervisor.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        yield process


@pytest.fixture
def run(spawner, tmp_path):
    yield lambda script, **options: Job(spawner, tmp_path, script, **options)
    with open(tmp_path / "control", "r+b", buffering=0) as control:
        control.write(supervisor.CANCEL)


@pytest.mark.parametrize("escape", ESCAPES)
def test_what_a_job_leaves_behind_ends_with_it(run, escape):
    record = run(ESCAPES[escape].format(TICKER) + "until [ -e ticks ]; do sleep 0.02; done; exit 3").result()
    assert (record["status"], record.get("ended_by")) == (3, None)


@pytest.mark.parametrize(
    "command", [*(each.format(TICKER) for each in ESCAPES.values()), f"{HOPPER};"], ids=[*ESCAPES, "hopper"]
)
def test_suspend_resume_and_cancel_reach_every_process(run, command):
    job = run(f"{command} sleep 20")
    job.await_file("ticks")
    job.send(supervisor.SUSPEND)
    wait_until(lambda: not job.is_ticking(), "the job to stop", timeout=10)
    job.send(supervisor.RESUME)
    wait_until(job.is_ticking, "the job to go on", timeout=10)
    job.send(supervisor.CANCEL)
    assert job.result()["ended_by"] == "cancel"


def test_a_shell_with_job_control_does_not_notice_a_suspension(run):
    job = run(f"set -m; {TICKER}; echo went on >noticed")
    job.await_file("ticks")
    job.send(supervisor.SUSPEND)
    wait_until(lambda: not job.is_ticking(), "the job to stop", timeout=10)
    job.send(supervisor.RESUME)
    wait_until(job.is_ticking, "the job to go on", timeout=10)
    assert job.read("noticed") == ""


def test_a_suspended_daemon_may_clean_up_when_its_job_is_cancelled(run):
    daemon = "trap 'sleep 0.2; echo saved; exit' TERM; for n in $(seq 1000); do echo >>ticks; sleep 0.02; done"
    job = run(f"setsid --fork bash -c {shlex.quote(daemon)} 2>/dev/null; sleep 20")
    job.await_file("ticks")
    job.send(supervisor.SUSPEND + supervisor.CANCEL)
    assert job.result()["ended_by"] == "cancel"
    assert job.read("output") == "saved\n"


def test_the_wall_time_limit_ends_a_daemon_that_ignores_sigterm(run):
    assert run("trap '' TERM; setsid --fork sleep 20; sleep 20", wall_time=1).result()["ended_by"] == "wall_time"


@pytest.mark.parametrize("start", ["{} &", "setsid --fork {};"])
def test_the_memory_limit_is_for_all_processes_together(run, start):
    record = run(start.format(hog(70, 20)) * 8 + "sleep 20", memory=100).result()
    assert record["ended_by"] == "memory"
    assert record["memory"] >= 100


def test_shared_memory_counts_towards_the_limit(run):
    code = (
        "import mmap; held = mmap.mmap(-1, 150 << 20); [held.write(b'x' * 2**20) for _ in range(150)]; time.sleep(20)"
    )
    assert run(python(code), memory=100).result()["ended_by"] == "memory"


def test_the_peak_is_that_of_all_processes_together(run):
    child = python("held = b'x' * (50 << 20); print(flush=True); time.sleep(20)")
    record = run(f"setsid --fork {child};" * 4 + "until [ $(wc -l <output) = 4 ]; do sleep 0.1; done; sleep 1").result()
    assert 200 <= record["memory"] < 260


@pytest.mark.parametrize(
    "work",
    [
        "\nfor _ in range(8):\n if not os.fork(): break\ntime.sleep(1)",
        "\nfor n in range(150):\n if not os.fork(): time.sleep(n % 10 / 50); os._exit(0)",
        "import subprocess\nfor _ in range(500): subprocess.run('true')",
        "import mmap; file = open('big', 'w+b'); file.truncate(200 << 20)\n"
        "mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); mapped[::4096]; time.sleep(0.5)",
    ],
    ids=["forked workers", "workers that come and go", "vfork", "a mapped file"],
)
def test_shared_pages_do_not_end_an_honest_job(run, work):
    record = run(python(f"held = b'x' * (100 << 20); {work}"), memory=180).result()
    assert (record["status"], record.get("ended_by")) == (0, None)


def test_each_copy_has_limits_of_its_own(run):
    script = f"setsid --fork {hog(60, 20)}; setsid --fork {spin(0.45)} | cat; sleep 0.3"
    record = run(script, count=3, memory=100, cpu_time=1).result()
    assert (record["status"], record.get("ended_by")) == (0, None)
    assert 60 <= record["memory"] < 100
    assert record["cpu_time"] >= 3 * 0.45


def test_one_copy_cannot_use_the_memory_of_the_others(run):
    script = f"if mkdir first; then for n in 1 2; do setsid --fork {hog(70, 20)}; done; fi; sleep 20"
    assert run(script, count=3, memory=100).result()["ended_by"] == "memory"


@pytest.mark.parametrize(
    "script",
    [
        f"setsid --fork {spin(0.6)};" * 3 + "sleep 20",
        f"for n in $(seq 60); do {spin(0.05)}; done",
        f"for n in $(seq 60); do setsid --fork {spin(0.05)} | cat; done",
        python("""signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(8):
    if not os.fork():
        while time.process_time() < 0.5: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass"""),
    ],
    ids=["daemons", "short-lived children", "short-lived orphans", "children that nobody waits for"],
)
def test_the_cpu_limit_is_for_all_processes_together(run, script):
    record = run(script, cpu_time=1).result()
    assert record["ended_by"] == "cpu_time"
    assert record["cpu_time"] >= 1


def test_a_cancelled_job_keeps_the_usage_of_its_daemons(run):
    daemon = python(
        "held = b'x' * (50 << 20)\nwhile time.process_time() < 0.4: pass\nprint(flush=True); time.sleep(20)"
    )
    job = run(f"setsid --fork {daemon}; sleep 20")
    job.await_file("output")
    job.send(supervisor.CANCEL)
    record = job.result()
    assert 0.4 <= record["cpu_time"] < 0.8
    assert 50 <= record["memory"] < 80


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_supervisor_that_is_told_to_end_ends_its_job_and_says_why(run, name):
    job = run(f"setsid --fork {TICKER}; trap 'exit 0' TERM; sleep 20")
    job.await_file("ticks")
    job.supervisor().send_signal(signal.Signals[name])
    assert job.result()["ended_by"] == name


@pytest.mark.parametrize("name", ["USR1", "ALRM", "TSTP", "RTMIN", "STOP"])
def test_a_job_that_signals_its_parent_keeps_its_exit_code(run, name):
    assert run(f"kill -{name} $PPID; sleep 0.1; exit 6").result()["status"] == 6


def test_a_copy_that_signals_its_process_group_reaches_no_other(run):
    script = """
        if mkdir first 2>/dev/null; then
            until [ -e second ]; do sleep 0.02; done; trap '' TERM; kill 0; touch signalled
        else
            touch second; until [ -e signalled ]; do sleep 0.02; done
        fi"""
    assert run(script, count=2).result()["status"] == 0


def test_a_process_may_have_any_name(run):
    code = r"open('/proc/self/comm', 'wb', 0).write(b'a) Z 1\n\xff'); held = b'x' * (70 << 20); time.sleep(20)"
    assert run(f"{python(code)} & {python(code)}", memory=100).result()["ended_by"] == "memory"


def test_a_process_whose_first_thread_has_ended_is_still_measured(run):
    code = """import ctypes, mmap, threading
def fill():
    time.sleep(0.2); held = mmap.mmap(-1, 150 << 20); [held.write(b'x' * 2**20) for _ in range(150)]; time.sleep(20)
threading.Thread(target=fill).start()
ctypes.CDLL(None).pthread_exit(0)"""
    assert run(python(code), memory=100).result()["ended_by"] == "memory"
