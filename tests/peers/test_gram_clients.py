"""Stock Globus clients cannot tell gridgate from GRAM5: who gets in, globusrun and globus-job-run.

Every test of the test_gram_clients* files runs against both servers, so GRAM5 is the oracle. `gram.differs` marks the
intended differences.
"""

import re
import signal
from dataclasses import replace

import pytest

from tests.lab import shell, succeeded, wait_until
from tests.lab.gram_client import all_services, all_services_on_gridgate
from tests.lab.needs import need_in_jobs

WHOAMI = "&(executable=/usr/bin/whoami)"


@pytest.mark.parametrize("service", [None, "fork", "condor"])
def test_a_mapped_user_can_ping_each_service(gram, service):
    assert "GRAM Authentication test successful" in succeeded(gram.globusrun("-a", service=service)).stdout


def test_a_contact_may_name_the_hosts_subject_but_no_other(gram, credentials):
    def ping(subject):
        return gram.user.run("globusrun", "-a", "-r", f"{gram.server.contact('fork')}:{subject}")

    assert ping(credentials.host_subject).returncode == 0
    assert "do not match" in ping("/O=Lab/CN=elsewhere").stdout


def test_swifts_request_for_copies_on_several_hosts_runs_them_all(gram):
    rsl = "&(executable=/bin/echo)(arguments=ran)(jobtype=multiple)(count=2)(hostcount=2)"
    assert succeeded(gram.globusrun("-o", rsl, service="fork")).stdout == "ran\nran\n"


@pytest.mark.parametrize("service", ["fork-poll", "fork-seg"])
def test_fork_also_has_the_names_of_gram5s_packages(fork_gateway, alice, service):
    assert succeeded(alice.run("globus-job-run", fork_gateway.contact(service), "/bin/echo", "ran")).stdout == "ran\n"


def test_an_unknown_service_is_refused(gram):
    assert "failed to find the requested service" in gram.globusrun("-a", service="pbs").stdout
    assert gram.globusrun(WHOAMI, service="pbs").returncode == 93


def test_the_server_tells_its_version(gram):
    report = succeeded(gram.globusrun("-j")).stdout
    assert re.search(r"^Toolkit version: \S", report, re.MULTILINE)
    assert re.search(r"^Job Manager version: \S", report, re.MULTILINE)


@pytest.mark.parametrize(
    ("caller", "codes"),
    [
        pytest.param(lambda lab: lab.unmapped, {7}, id="unmapped"),
        pytest.param(lambda lab: lab.alice.with_limited_proxy(), {7}, id="limited proxy"),
        # Which of these the client reports depends on the step at which it notices the TLS alert.
        pytest.param(lambda lab: lab.untrusted, {7, 10, 12}, id="untrusted CA"),
        pytest.param(lambda lab: lab.alice.with_expired_proxy(), {254}, id="expired proxy"),
    ],
)
def test_a_caller_without_rights_runs_nothing(gram, credentials, workdir, caller, codes):
    stranger = replace(gram, user=caller(credentials))
    assert stranger.globusrun("-a").returncode != 0
    assert stranger.globusrun(shell(f"touch {workdir}/ran")).returncode in codes
    assert not (workdir / "ran").exists()


def test_a_proxy_about_to_expire_starts_no_job(gram):
    hurried = replace(gram, user=gram.user.with_proxy("-valid", "0:05"))
    assert hurried.globusrun(WHOAMI).returncode == 131


def test_each_user_runs_in_their_own_account(gram, bob):
    assert gram.output(WHOAMI) == f"{gram.user.account}\n"
    assert replace(gram, user=bob).output(WHOAMI) == f"{bob.account}\n"


def test_a_request_may_name_its_own_account_but_no_other(gram, bob):
    assert gram.output(f"{WHOAMI}(username={gram.user.account})") == f"{gram.user.account}\n"
    assert gram.globusrun(f"{WHOAMI}(username={bob.account})").returncode == 7


@all_services
def test_job_run_passes_arguments_environment_directory_and_stdin(gram, workdir, service):
    (workdir / "input").write_text("from stdin\n")
    script = 'whoami; pwd; echo "$COLOUR"; cat; printf "[%s]" "$@"; echo complaint >&2'
    options = ["-dir", workdir, "-env", "COLOUR=deep blue", "-stdin", "input"]
    arguments = ["two words", "it's", "*", "a=b;c"]

    job = succeeded(gram.job_run(*options, "/bin/sh", "-c", script, "sh", *arguments, service=service))

    printed = "".join(f"[{argument}]" for argument in arguments)
    assert job.stdout.splitlines() == [gram.user.account, str(workdir), "deep blue", "from stdin", printed]
    assert job.stderr == "complaint\n"


@all_services_on_gridgate
def test_job_run_stages_its_executable_and_stdin_and_merges_the_output_of_each_copy(gram, tmp_path, service):
    (tmp_path / "shout").write_text("#!/bin/sh\ntr a-z A-Z\n")
    (tmp_path / "input").write_text("hello\n")
    job = gram.job_run("-np", "3", "-stdin", "-s", "input", "-s", "shout", service=service, cwd=tmp_path)
    assert succeeded(job).stdout == "HELLO\n" * 3


def test_job_run_stages_output_to_the_clients_files(gram, tmp_path):
    streams = ["-stdout", "-s", "out", "-stderr", "-s", "err"]
    job = succeeded(gram.job_run(*streams, "/bin/sh", "-c", "echo result; echo complaint >&2", cwd=tmp_path))
    assert (job.stdout, job.stderr) == ("", "")
    assert (tmp_path / "out").read_text() == "result\n"
    assert (tmp_path / "err").read_text() == "complaint\n"


def test_output_arrives_byte_for_byte(gram, workdir):
    content = bytes(range(256)) * 4096
    (workdir / "data").write_bytes(content)
    assert succeeded(gram.job_run("/bin/cat", workdir / "data", text=False)).stdout == content


def test_a_job_of_type_single_runs_once_whatever_its_count(gram):
    assert gram.output("&(executable=/bin/echo)(arguments=once)(count=3)(job_type=single)") == "once\n"


def test_globusrun_reads_a_request_from_a_file_and_reports_states_and_exit_code(gram, tmp_path):
    (tmp_path / "job.rsl").write_text(shell("exit 3") + "\n(* a failing program is still DONE *)\n")
    report = succeeded(gram.globusrun("-f", tmp_path / "job.rsl")).stdout
    assert re.findall(r"JOB_STATE_(\w+)", report)[-1] == "DONE"
    assert "exit code: 3" in report


def test_a_job_killed_by_a_signal_has_failed(gram):
    job = gram.globusrun(shell("kill -KILL $$"))
    assert re.findall(r"JOB_STATE_(\w+)", job.stdout)[-1] == "FAILED"
    # GRAM5 gives such a failure no code, so globusrun exits as if all were well.
    assert (job.returncode != 0) is gram.differs(gridgate=True, gram5=False)


@pytest.mark.parametrize(("flags", "kind"), [([], "limited"), (["-D"], "impersonation")], ids=["limited", "full"])
def test_a_job_gets_the_proxy_that_was_delegated(gram, flags, kind):
    proxy = gram.output(shell("cat $X509_USER_PROXY"), *flags)
    assert gram.user.proxy_info(proxy, "-identity", "-type") == [gram.user.subject, f"RFC 3820 compliant {kind} proxy"]


def test_a_proxy_that_allows_one_more_below_it_can_delegate_either_kind(gram):
    need_in_jobs("grid-proxy-info")
    gram = replace(gram, user=gram.user.with_proxy("-path-length", "1"))
    kinds = [gram.output(shell("grid-proxy-info -type"), *flags).split()[3] for flags in ([], ["-D"])]
    assert kinds == ["limited", "impersonation"]


def test_a_full_proxy_amid_limited_ones_can_itself_start_a_job(gram, workdir):
    gram.output("&(executable=/bin/true)")
    (workdir / "proxy").touch(mode=0o600)
    (workdir / "proxy").write_text(gram.output(shell("cat $X509_USER_PROXY"), "-D"))
    assert replace(gram, user=replace(gram.user, proxy=workdir / "proxy")).output(shell("echo ran")) == "ran\n"


@all_services
def test_a_dry_run_succeeds_and_runs_nothing(gram, workdir, service):
    report = succeeded(gram.globusrun("-dryrun", shell(f"touch {workdir}/ran"), service=service)).stderr
    assert "Dryrun successful" in report
    assert not (workdir / "ran").exists()


def interrupt(gram, gate, *arguments):
    """Press Ctrl-C in globusrun once its job is at the gate, and return its exit code."""
    # Tests that a shell started in the background would otherwise pass on an ignored SIGINT.
    with gram.user.start("env", "--default-signal=INT", "globusrun", "-r", gram.server.contact(), *arguments) as client:
        gate.await_job()
        client.send_signal(signal.SIGINT)
        return client.wait(60)


def test_interrupting_globusrun_cancels_the_job(gram, gate):
    assert interrupt(gram, gate, shell(gate.wait)) == 8
    gate.await_empty()


def test_a_job_outlives_a_globusrun_told_not_to_cancel(gram, gate, workdir):
    interrupt(gram, gate, "-n", shell(f"{gate.wait}; touch {workdir}/finished"))
    gate.open()
    assert wait_until((workdir / "finished").exists)


def test_output_reaches_job_run_while_the_job_runs(gram, gate, tmp_path):
    output = tmp_path / "output"
    command = ["globus-job-run", gram.server.contact(), "/bin/sh", "-c", f"echo early; {gate.wait}; echo late"]
    with output.open("w") as stdout, gram.user.start(*command, stdout=stdout) as client:
        gate.await_job()
        so_far = gram.differs(gridgate="early\n", gram5="")
        wait_until(lambda: output.read_text() == so_far, f"the output to be {so_far!r}")
        gate.open()
        assert client.wait(60) == 0
    assert output.read_text() == "early\nlate\n"
