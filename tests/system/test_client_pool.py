"""`gridgate run` on machines that share no files with the head node."""

import re
import shutil

import pytest

from tests.lab import GRIDGATE, Gateway, Pool, succeeded
from tests.lab.machines import MACHINES
from tests.lab.programs import build


@pytest.fixture
def on_the_mac(alice, gateway, tmp_path):
    return lambda *words: alice.run(GRIDGATE, "run", "--ce", gateway.url, "--platform", "macos", *words, cwd=tmp_path)


def test_folders_go_there_and_come_back(on_the_mac, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/file").write_text("text")
    succeeded(on_the_mac("-i", "in", "-o", "out", "cp", "-R", "in", "out"))
    assert (tmp_path / "out/deep/file").read_text() == "text"


def test_a_program_that_the_machine_lacks_ends_the_run_with_the_reason(on_the_mac):
    done = on_the_mac("/no/such/program")
    assert done.returncode == 125
    assert "/no/such/program" in done.stderr


AWKWARD = ["a&ver", "%OS%", "two words", "", 'q"&"', "!OS!", "^", "a|b>c", "100%", "%1", "(x)", "end\\", "a,b=c;d"]


def test_words_arrive_as_typed_where_a_job_that_may_go_to_windows_meets_a_unix_shell(on_the_mac):
    done = on_the_mac("--platform", "windows", "printf", r"[%s]\n", "-n", "é+101", *AWKWARD)
    assert succeeded(done).stdout.splitlines() == [f"[{word}]" for word in ("-n", "é+101", *AWKWARD)]


def test_words_arrive_as_typed_under_cmd_exe(start, credentials, alice, tmp_path):
    site = start(Gateway(credentials, start(Pool([MACHINES["win10"]], emulate=True))))
    build("windows", tmp_path / "hello.exe")
    (tmp_path / "first.bat").write_text("@hello.exe %1\r\n@exit /b 3\r\n")

    def run(*words):
        options = ["--ce", site.url, "--platform", "windows", "-i", "hello.exe"]
        done = alice.run(GRIDGATE, "run", *options, "--", *words, cwd=tmp_path)
        return done.returncode, done.stdout.splitlines()

    code, lines = run("echo", *AWKWARD)
    assert (code, lines[-1:]) == (0, [" ".join(AWKWARD)])
    code, lines = run("hello", *AWKWARD)
    assert (code, lines[-len(AWKWARD) - 1 :]) == (0, ["windows", *AWKWARD])
    assert run("./first.bat", "a&ver") == (3, ["windows", "a&ver"])


@pytest.mark.parametrize("tasks", [[], ["--array", "1"]], ids=["job", "task"])
def test_output_comes_while_a_job_runs_on_a_machine_that_shares_no_files(alice, gateway, gate, tmp_path, tasks):
    words = [
        "run",
        "--ce",
        gateway.url,
        "--platform",
        "macos",
        *tasks,
        "sh",
        "-c",
        f"echo early; {gate.wait}; echo late",
    ]
    with alice.start(GRIDGATE, *words, cwd=tmp_path) as run:
        assert run.stdout.readline() == "early\n"
        gate.open()
        assert (run.stdout.read(), run.wait(60)) == ("late\n", 0)


def test_each_platform_is_limited_by_the_jobs_needs_and_windows_gets_the_placeholders(alice, gateway, tmp_path):
    words = ["--each-platform", "--platform", "windows", "--platform", "arm64", "--memory", "2G", "--throttle", "2"]
    done = alice.run(GRIDGATE, "run", "--ce", gateway.url, *words, "echo", "{task} on {platform}", cwd=tmp_path)
    assert succeeded(done).stdout == "1 on macos14-arm64\n2 on ubuntu24-arm64\n3 on windows10-x86_64\n"
    assert "task 3, on windows10-x86_64:" in done.stderr


def test_the_hint_for_a_submit_file_works_when_pasted_into_it(alice, gateway, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy("/bin/true", tmp_path / "bin/sim")

    def run(line):
        (tmp_path / "job.sub").write_text(f"executable = bin/sim\n{line}\nqueue\n")
        return alice.run(GRIDGATE, "run", "--ce", gateway.url, "--file", "job.sub", cwd=tmp_path)

    said = run('requirements = OpSys == "macOS"').stderr
    assert "failed: executable bin/sim was built for linux" in said
    succeeded(run(re.search("It would run with `(.*)`", said)[1]))
