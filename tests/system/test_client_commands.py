"""The user's commands, against a gateway with no pool. test_user_guide.py takes them to each platform."""

import json
import os
import pty
import signal
from contextlib import suppress
from uuid import uuid4

import pytest

from gateway.languages.rsl.tree import quote
from tests.lab import GRIDGATE, succeeded
from tests.lab.needs import need_in_jobs


def test_run_is_like_running_here_and_leaves_nothing_behind(gridgate, left, tmp_path):
    files = "mkdir out; cp data/* out; date | tee new > typed"
    script = f'#!/bin/sh\necho "$1 $A $(cat)"; echo oops >&2; {files}; exit 3\n'
    (tmp_path / "hello").write_text(script)
    (tmp_path / "typed").write_text("in")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a b").write_bytes(data := os.urandom(3_000_000))
    done = gridgate("run", "-i", "data", "-o", "out", "--stdin", "typed", "-e", "A=$(B)", "./hello", "--it's")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (3, "--it's $(B) in\n", "oops")
    assert (tmp_path / "out/a b").read_bytes() == data
    assert {each.name for each in tmp_path.glob("job-*/*")} == {"new", "typed"}
    assert not left()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["sh", "-c", "kill -9 $$"], 137, "SIGKILL"),
        (["no-such-program"], 127, "no-such-program"),
        (["-o", "result", "true"], 125, "result: No such file"),
        (["--queue", "nowhere", "true"], 125, "there is no queue 'nowhere'"),
    ],
)
def test_run_says_why_a_job_failed(gridgate, left, words, code, message):
    done = gridgate("run", *words)
    assert (done.returncode, message in done.stderr, left()) == (code, True, set()), done.stderr


def test_run_shows_output_as_it_comes_and_ctrl_c_cancels(alice, options, gate, left):
    with alice.start(GRIDGATE, "run", "--", "sh", "-c", f"echo early; {gate.wait}", **options) as run:
        assert run.stdout.readline() == "early\n"
        gate.await_job()
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    gate.await_empty()
    assert not left()


def test_rsl_may_run_in_a_folder_of_the_sites_and_a_job_may_have_a_proxy(gridgate, workdir):
    need_in_jobs("grid-proxy-info")
    rsl = f"\ufeff& (executable=/bin/sh) (directory={workdir})\r\n(arguments=-c 'pwd; grid-proxy-info -type')"
    said = succeeded(gridgate("run", "--delegate", "-f", "-", input=rsl)).stdout
    assert said == f"{workdir}\nRFC 3820 compliant limited proxy\n"


def test_a_submit_file_gets_its_outputs_and_a_log_that_htcondor_reads(gridgate, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    htcondor2 = pytest.importorskip("htcondor2")
    (tmp_path / "hello").write_text("#!/bin/sh\necho hello $1; exit $1\n")
    (tmp_path / "s").write_text("Executable=hello\nArguments=$(Process)\nOutput=out/$(Process)\nLog=log\nQueue 2\n")
    assert gridgate("run", "-f", "s").returncode == 1
    assert [(tmp_path / "out" / name).read_text() for name in "01"] == ["hello 0\n", "hello 1\n"]
    events = htcondor2.JobEventLog(str(tmp_path / "log")).events(stop_after=0)
    assert sorted((each.proc, each["ReturnValue"]) for each in events if "ReturnValue" in each) == [(0, 0), (1, 1)]


def test_a_submitted_job_is_followed_by_the_start_of_its_id(gridgate, gate, left, tmp_path):
    words = ["submit", "--key", uuid4().hex, "--name", "one\x1b[2J", "sh", "-c", f"echo a; {gate.wait}; echo b | tee r"]
    job = succeeded(gridgate(*words)).stdout.strip()
    assert gridgate(*words).stdout.strip() == job
    short = job[:6].upper()
    gate.await_job()
    assert gridgate("wait", "--timeout", "0.5s", short).returncode == 124
    assert gridgate("why", short).stdout.startswith("running: ")
    assert gridgate("output", short).stdout == "a\n"
    assert "first `gridgate wait`" in gridgate("get", "--remove", short).stderr
    screen, terminal = pty.openpty()
    succeeded(gridgate("jobs", "--unfinished", stdout=terminal))
    os.close(terminal)
    table = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as shown:
        while piece := shown.read(4096):
            table += piece
    assert (job[:8].encode() in table, b"\x1b[2J" in table, b"\t" in table) == (True, False, False)
    gate.open()
    assert gridgate("output", "--follow", short).stdout == "a\nb\n"
    succeeded(gridgate("wait", short))
    assert json.loads(gridgate("status", "--json", short).stdout)[0]["exit_code"] == 0
    assert gridgate("get", "--remove", "--discard", "--to", "here", short, "r").stdout == "here/r\n"
    assert ((tmp_path / "here/r").read_text(), left()) == ("b\n", set())
    assert "`gridgate jobs` lists yours" in gridgate("status", short).stderr


def test_cancel_ends_a_job_and_keeps_its_record(gridgate, gate):
    job = succeeded(gridgate("submit", "sh", "-c", gate.wait)).stdout.strip()
    gate.await_job()
    succeeded(gridgate("cancel", job))
    done = gridgate("wait", job)
    assert done.returncode
    assert "\tcancelled\t" in done.stdout


def test_several_jobs_are_shown_in_the_order_that_they_are_named(gridgate, fork_gateway):
    a, b, c = (succeeded(gridgate("submit", "true")).stdout.strip() for _ in range(3))
    table = succeeded(gridgate("status", c, f"{a}@localhost:{fork_gateway.https_port}", b)).stdout
    assert [row[:8] for row in table.splitlines()[1:]] == [c[:8], a[:8], b[:8]]


def test_when_one_job_of_a_file_is_refused_none_is_left(gridgate, left):
    text = "executable = /bin/true\nqueue\nrequest_gpus = 1\nqueue\n"
    assert gridgate("submit", "-f", "-", input=text).returncode == 1
    assert not left()


def test_an_expired_proxy_is_named_with_the_way_to_a_new_one(alice, options, gridgate):
    environment = options["env"] | {"X509_USER_PROXY": str(alice.with_expired_proxy().proxy)}
    done = gridgate("jobs", env=environment)
    assert "expired" in done.stderr
    assert "`gridgate proxy`" in done.stderr


def test_a_gram_job_contact_names_a_job(alice, fork_gateway, options, gridgate, gate):
    rsl = f"&(executable=/bin/sh)(arguments=-c {quote(gate.wait)})"
    contact = succeeded(alice.run("globusrun", "-q", "-b", "-r", f"localhost:{fork_gateway.gram_port}", rsl)).stdout
    gate.await_job()
    assert gridgate("why", contact).stdout.startswith("running: ")
    succeeded(gridgate("cancel", "--ce", fork_gateway.url, contact))
    assert "\tcancelled\t" in gridgate("wait", contact).stdout


@pytest.mark.parametrize("name", ["info", "jobs"])
def test_the_gram_port_is_named_as_such_at_once(fork_gateway, gridgate, name):
    assert "this is a GRAM port" in gridgate(name, "--ce", f"localhost:{fork_gateway.gram_port}").stderr


def test_run_passes_on_its_standard_input_and_a_full_disk_loses_no_output(gridgate, left):
    with open("/dev/full", "w") as full:
        done = gridgate("run", "--stdin", "-", "tr", "a", "b", input="aa\n", stdout=full)
    (job,) = left()
    assert (done.returncode, job in done.stderr, "Traceback" in done.stderr) == (125, True, False), done.stderr
    assert gridgate("output", "--follow", job).stdout == "bb\n"


@pytest.mark.parametrize(("closed", "shown"), [("<&-", "outerr"), (">&-", "err"), ("2>&-", "out")])
def test_a_stream_that_is_closed_from_the_start_counts_as_dev_null(alice, options, closed, shown):
    script = f"$0 jobs >&- && $0 run --stdin - sh -c 'cat; printf out; printf err >&2; exit 3' {closed}"
    done = alice.run("sh", "-c", script, GRIDGATE, **options)
    assert (done.returncode, done.stdout + done.stderr) == (3, shown)


def test_a_key_repeats_a_submit_file_that_uses_its_cluster_and_any_encoding_can_list_it(gridgate, options):
    words, text = ["submit", "--key", uuid4().hex, "-f", "-"], "executable=/bin/true\nbatch_name=€$(Cluster)\nqueue"
    job = succeeded(gridgate(*words, input=text)).stdout
    assert gridgate(*words, input=text).stdout == job
    assert "\\u20ac" in gridgate("status", job, env=options["env"] | {"PYTHONIOENCODING": "latin-1"}).stdout


def test_a_submit_file_that_lists_its_outputs_replaces_nothing_else(gridgate, tmp_path):
    (tmp_path / "notes").write_text("mine")
    text = "executable=/usr/bin/touch\narguments=result notes\ntransfer_output_files=result\nqueue"
    succeeded(gridgate("run", "-f", "-", input=text))
    assert ((tmp_path / "notes").read_text(), (tmp_path / "result").exists()) == ("mine", True)
    assert [each.name for each in tmp_path.glob("job-*/*")] == ["notes"]


def test_a_result_replaces_no_link_or_special_file_and_one_that_fails_keeps_back_no_other(gridgate, left, tmp_path):
    os.mkfifo(tmp_path / "a")
    (tmp_path / "b").symlink_to("elsewhere")
    done = gridgate("run", "-o", "a", "-o", "b", "sh", "-c", "echo x | tee a b")
    assert (done.returncode, "not a plain file" in done.stderr, len(left())) == (125, True, 1)
    assert ((tmp_path / "a").is_fifo(), (tmp_path / "elsewhere").read_text()) == (True, "x\n")


def test_an_empty_folder_is_sent_and_an_input_that_is_changed_at_once_is_not_lost(gridgate, tmp_path):
    (tmp_path / "plots").mkdir()
    (tmp_path / "list").write_text("b\na\n")
    succeeded(gridgate("run", "-i", "plots", "-o", "plots/", "-i", "list", "sh", "-c", "sort -o list list; :> plots/a"))
    assert [each.name for each in (tmp_path / "plots").iterdir()] == ["a"]
    assert [each.read_text() for each in (tmp_path / "list", *tmp_path.glob("job-*/*"))] == ["b\na\n", "a\nb\n"]
