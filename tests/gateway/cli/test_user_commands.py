"""What the user's commands do without a gateway. tests/system/test_client_commands.py has the rest."""

import io
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import gateway.cli
from gateway.cli import SECTIONS, main
from gateway.cli.quantities import DURATION, SIZE
from gateway.cli.terminal import Screen
from tests.lab import GRIDGATE, succeeded


@pytest.mark.parametrize("words", [[], *([name] for name in [*SECTIONS["Jobs"], "proxy", "sites"])])
def test_help_has_an_example_and_loads_nothing_slow(words):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = succeeded(subprocess.run([GRIDGATE, *words, "--help"], env=environment, capture_output=True, text=True))
    assert f"  gridgate {''.join(words)}" in done.stdout
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"twisted", "htcondor2", "classad2", "cryptography", "OpenSSL", "rich", "lxml"}


def test_every_command_is_listed():
    modules = Path(gateway.cli.__file__).parent.glob("commands/*.py")
    assert {each.stem for each in modules if "\ndef command(" in each.read_text()} == set(gateway.cli.COMMANDS)


def test_sizes_and_durations_need_their_units():
    assert [SIZE(each) for each in ("4G", "500 mb", "1.5GiB")] == [4096, 500, 1536]
    assert [DURATION(each) for each in ("2h", "1h30m", "90 Min")] == [7200, 5400, 5400]
    for kind, text in [(SIZE, "4"), (SIZE, "-1G"), (SIZE, "4X"), (DURATION, "1:30"), (DURATION, "0s"), (DURATION, "")]:
        with pytest.raises(click.BadParameter, match="with its unit"):
            kind(text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "date"], "--ce URL, or set GRIDGATE_CE"),
        (["stauts"], "No such command 'stauts'. Did you mean 'status'?"),
        (["rm", "5d41"], "Did you mean 'cancel'?"),
        (["run", "--stdin", "/", "cat"], "is a directory"),
        (["run"], "give either a command"),
        (["run", "./nowhere"], "nowhere: No such file"),
        (["run", "-i", "", "date"], "an input's path is empty"),
        (["run", "--stdin", "", "cat"], "the path of stdin is empty"),
        (["run", "-o", "../x", "date"], "not a path inside"),
        (["submit", "--ce", "localhost", "--collector", "localhost", "date"], "only one of"),
        (["jobs", "--ce", "http://localhost"], "expected https://HOST:PORT"),
        (["submit", "-f", __file__], "test_user_commands.py: line 1: expected"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(words, message):
    result = CliRunner().invoke(main, words, env={"GRIDGATE_CE": None, "GRIDGATE_COLLECTOR": None})
    assert result.exit_code
    assert message in result.stderr


@pytest.mark.parametrize(
    ("option", "variable", "asked"),
    [
        ([], None, "https://ce.test:8443"),
        ([], "other.test:9", "https://ce.test:8443"),
        ([], "CE.test:9", "CE.test:9"),
        (["--ce", "alias.test"], None, "alias.test"),
    ],
)
def test_a_job_contact_is_asked_about_at_its_own_host(option, variable, asked, monkeypatch):
    monkeypatch.setattr("gateway.cli.job_names.connect", sys.exit)
    result = CliRunner().invoke(main, ["why", *option, "https://ce.test:50000/1/2/"], env={"GRIDGATE_CE": variable})
    assert result.output == f"{asked}\n"


@pytest.mark.parametrize(
    "words",
    [
        ["status", "0123456789abcdef.\udcff"],
        ["cancel", "\udcff" * 16],
        ["submit", "--input-from", "0123456789abcdef:\udcff", "true"],
        ["submit", "echo", "long " * 100, "\udcff"],
    ],
)
def test_text_that_is_not_utf8_is_shown_in_the_error(gridgate, lab, words):
    said = gridgate(words[0], "--ce", "lab", *words[1:]).stderr
    assert r"\udcff" in said
    assert "is not UTF-8 text" in said


def test_a_result_is_taken_from_a_job_whose_name_has_its_site(gridgate, lab, local_gateway):
    job = gridgate("submit", "--ce", "lab", "-o", "1:a", "sh", "-c", "echo made > 1:a").stdout.strip()
    for name in (f"{job}@lab:./1:a", f"{job}@localhost:{local_gateway.https_port}:1:a"):
        later = gridgate("submit", "--ce", "lab", "--input-from", name, "cat", "1:a")
        assert (later.stderr, gridgate("output", "--follow", later.stdout.strip()).stdout) == ("", "made\n")
    for name in (f"{job}@lab:8443", f"{job}@[::1]:8443"):
        assert "is not JOB:PATH" in gridgate("submit", "--ce", "lab", "--input-from", name, "true").stderr


def test_wait_keeps_the_order_of_jobs_at_several_gateways(gridgate, lab, local_gateway):
    jobs = [gridgate("submit", "--ce", "lab", "sh", "-c", f"exit {code}").stdout.strip() for code in (0, 3, 4)]
    result = gridgate("wait", "--ce", "lab", jobs[0], f"{jobs[1]}@localhost:{local_gateway.https_port}", jobs[2])
    assert [row.split()[2] for row in result.stdout.splitlines()[1:]] == ["0", "3", "4"]
    assert result.exit_code == 3


def test_any_limit_lists_an_arrays_tasks(gridgate, lab):
    array = gridgate("submit", "--ce", "lab", "--array", "1-2", "true").stdout.strip()
    assert len(gridgate("jobs", "--limit", "9" * 30, array).stdout.splitlines()) == 3


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_gets_only_text_and_colours_and_a_pipe_every_byte(is_terminal):
    stream = io.TextIOWrapper(io.BytesIO())
    stream.isatty = lambda: is_terminal
    screen, written = Screen(stream), "\x1b[31mré\x1b[0m\x1b]52;c;x\x07\x1b[2J\x9b\n".encode()
    for byte in written:
        screen.write(bytes([byte]))
    tamed = "\x1b[31mré\x1b[0m\ufffd]52;c;x\ufffd\ufffd[2J\ufffd\n".encode()
    assert stream.buffer.getvalue() == (tamed if is_terminal else written)
