"""Signals, two-phase commit, restart and renewal on the wire, with GRAM5 for the oracle where it is quick."""

from dataclasses import replace
from time import time

import pytest
from cryptography import x509

from tests.lab import free_port, shell, succeeded, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_client import only_gridgate
from tests.lab.gram_wire import Listener, State
from tests.lab.user import openssl

TRUE = "&(executable=/bin/true)"


@pytest.fixture
def listener(alice, start):
    return start(Listener(alice))


@pytest.fixture
def gass(alice, start):
    return start(FileServer.of_user(alice))


def signal(gram, job, words):
    """The error with which the signal is answered."""
    return gram.wire.query(job, f"signal {words}")["failure-code"]


def committed(gram, rsl, listener):
    reply = gram.wire.request(rsl, callback=listener.url)
    assert reply["status"] == 110
    assert signal(gram, reply["job-manager-url"], "5") == 0
    return reply["job-manager-url"]


@only_gridgate
@pytest.mark.parametrize("service", ["fork", "condor"])
def test_signals_suspend_resume_and_cancel_a_running_job(gram, gate, listener, service):
    job = gram.wire.submit(shell(gate.wait), service, callback=listener.url)
    listener.await_state(job, State.ACTIVE)

    assert signal(gram, job, "2 now") == 0
    listener.await_state(job, State.SUSPENDED)
    assert signal(gram, job, "3 now") == 0
    listener.await_state(job, State.ACTIVE, nth=2)
    assert signal(gram, job, "1 now") == 0

    assert listener.await_end(job).codes == (State.FAILED, 8)
    gate.await_empty()


@only_gridgate
def test_a_job_suspended_before_it_starts_waits_to_be_resumed(gram):
    job = gram.wire.submit(f"{TRUE}(two_phase=60)")
    signal(gram, job, "2 now")
    assert gram.wire.query(job, "signal 5").codes == (State.SUSPENDED, 0, 0)
    signal(gram, job, "3 now")
    gram.wire.await_state(job, State.DONE)


def test_a_two_phase_job_waits_for_each_commit(gram, gate, gass, listener, workdir):
    gass.files["/in"] = b"input"
    staging = f"(file_stage_in=({gass.url}/in {workdir}/in))(file_clean_up={workdir}/in)"
    job = gram.wire.submit(f"{shell(gate.wait)}(two_phase=60){staging}", callback=listener.url)
    assert gram.wire.query(job, "status").codes == (State.UNSUBMITTED, 0, 0)
    assert not gass.asked

    assert signal(gram, job, "5") == 0
    listener.await_state(job, State.ACTIVE)
    assert [signal(gram, job, number) for number in (5, 10)] == [0, 94]
    gate.open()
    listener.await_end(job)
    assert (workdir / "in").exists()
    assert signal(gram, job, "10") == 0

    wait_until(lambda: not (workdir / "in").exists(), "the clean-up")
    assert State.UNSUBMITTED not in listener.states(job)


def test_a_job_that_is_not_committed_in_time_fails_unless_its_wait_is_extended(gram, listener, workdir):
    extended = gram.wire.submit(f"{TRUE}(two_phase=3)", callback=listener.url)
    assert signal(gram, extended, "6 60") == 0
    forgotten = gram.wire.submit(shell(f"touch {workdir}/ran") + "(two_phase=3)", callback=listener.url)

    assert listener.await_end(forgotten).codes == (State.FAILED, 111)

    assert signal(gram, extended, "5") == 0
    assert listener.await_end(extended).codes == (State.DONE, 0)
    assert not (workdir / "ran").exists()


@only_gridgate
def test_an_end_that_is_not_committed_is_kept_only_for_a_client_that_listens(gram, listener, workdir):
    def ended(name, rsl="", **terms):
        script = shell(f"touch {workdir}/{name}")
        job = gram.wire.submit(f"{script}(two_phase=3)(file_clean_up={workdir}/{name}){rsl}", **terms)
        signal(gram, job, "5")
        gram.wire.await_state(job, State.DONE)
        return job

    def await_only(*names):
        wait_until(lambda: sorted(path.name for path in workdir.iterdir()) == sorted(names), f"only {names} to be kept")

    late, leaving = ended("late", callback=listener.url), ended("leaving", callback=listener.url)
    ended("expiring", "(expiration=3)", callback=listener.url)
    ended("unheard")

    await_only("late", "leaving")
    assert signal(gram, late, "10") == 0
    await_only("leaving")
    gram.wire.query(leaving, f"unregister {listener.url}")
    await_only()


def test_a_stopped_job_runs_on_and_a_restart_sends_its_files_to_new_urls(gram, gate, gass, listener, start, workdir):
    rsl = shell(f"{gate.wait}; echo out; cat $GLOBUS_REMOTE_IO_URL >result") + (
        f"(rsl_substitution=(BASE {gass.url}/old))(directory={workdir})(two_phase=60)(remote_io_url=$(BASE))"
        "(stdout=$(BASE)/stdout)(file_stage_out=(result $(BASE)/result))"
    )
    job = committed(gram, rsl, listener)
    listener.await_state(job, State.ACTIVE)

    assert signal(gram, job, "9") == 0
    assert listener.await_end(job).codes == (State.FAILED, 130)
    successor = start(Listener(gram.user))
    amendment = f"(rsl_substitution=(BASE {gass.url}/new))(remote_io_url=$(BASE))(stdout={gass.url}/elsewhere)"
    assert committed(gram, f"&(restart={job}){amendment}", successor) == job
    successor.await_state(job, State.ACTIVE)
    gate.open()

    assert successor.await_end(job).codes == (State.DONE, 0)
    assert gass.uploads == {"/elsewhere": [b"out\n"], "/new/result": [f"{gass.url}/new\n".encode()]}


@only_gridgate
def test_a_job_that_ends_while_stopped_delivers_nothing_until_it_is_restarted(gram, gate, gass, listener):
    job = gram.wire.submit(shell(f"{gate.wait}; echo out") + f"(stdout={gass.url}/out)", callback=listener.url)
    gate.await_job()
    signal(gram, job, "9")
    gate.open()
    gate.await_empty()
    assert signal(gram, job, "8 4") == 161
    assert not gass.asked

    assert gram.wire.request(f"&(restart={job})")["status"] == 0

    listener.await_state(job, State.DONE)
    assert gass.uploads == {"/out": [b"out\n"]}


def test_a_restart_of_a_job_that_is_still_managed_adds_its_listener(gram, gate, listener):
    job = gram.wire.submit(shell(gate.wait))
    gram.wire.await_state(job, State.ACTIVE)
    assert gram.wire.submit(f"&(restart={job})", callback=listener.url) == job
    gate.open()
    listener.await_end(job)
    assert listener.states(job) == [State.DONE]


@only_gridgate
def test_a_kept_job_delivers_its_output_again_without_running_again(gram, gass, listener, workdir):
    script = shell(f"echo run >>{workdir}/runs; echo out")
    job = committed(gram, f"{script}(two_phase=60)(stdout={gass.url}/first)", listener)
    listener.await_end(job)

    committed(gram, f"&(restart={job})(stdout={gass.url}/second)(stdout_position=0)", listener)

    assert listener.await_end(job, nth=2).codes == (State.DONE, 0)
    assert gass.uploads == {"/first": [b"out\n"], "/second": [b"out\n"]}
    assert (workdir / "runs").read_text() == "run\n"


@only_gridgate
def test_restarts_mend_a_failed_stage_in_and_then_a_failed_stage_out(gram, gass, listener, workdir):
    gass.files["/right/in"] = b"input"
    gass.tricks["/wrong/out"] = lambda request: request.answer(403)
    rsl = shell("cat in >>out; exit 3") + (
        f"(rsl_substitution=(FROM {gass.url}/wrong)(TO {gass.url}/wrong))(directory={workdir})"
        "(file_stage_in=($(FROM)/in in))(file_stage_out=(out $(TO)/out))"
    )
    job = gram.wire.submit(rsl, callback=listener.url)
    assert listener.await_end(job).codes == (State.FAILED, 135)

    gram.wire.submit(f"&(restart={job})(rsl_substitution=(FROM {gass.url}/right))")
    assert listener.await_end(job, nth=2).codes == (State.FAILED, 155)
    gram.wire.submit(f"&(restart={job})(rsl_substitution=(TO {gass.url}/right))")

    end = listener.await_end(job, nth=3)
    assert (end.codes, end["exit-code"]) == ((State.DONE, 0), 3)
    assert gass.uploads == {"/right/out": [b"input"]}


@only_gridgate
def test_a_restart_cannot_change_what_runs_or_take_anothers_job(gram, credentials, gate):
    job = gram.wire.submit(shell(gate.wait))
    assert gram.wire.request(f"&(restart={job})(executable=/bin/false)")["status"] == 1
    assert replace(gram.wire, user=credentials.carol).request(f"&(restart={job})")["status"] == 121


def test_output_can_be_sent_elsewhere_and_its_size_checked(gram, gate, gass, listener):
    streams = f"(stdout=https://localhost:{free_port()}/gone)(stderr={gass.url}/err)"
    job = committed(gram, shell(f"echo 1234; {gate.wait}; echo 1 >&2") + f"(two_phase=60){streams}", listener)
    listener.await_state(job, State.ACTIVE)

    assert signal(gram, job, "7 &(stdout=") == 48
    assert signal(gram, job, f"7 &(stdout={gass.url}/out)(stdout_position=0)") == 0
    assert signal(gram, job, "8 5 2") == 161
    gate.open()

    assert listener.await_end(job).codes == (State.DONE, 0)
    assert gass.uploads == {"/out": [b"1234\n"], "/err": [b"1\n"]}
    assert [signal(gram, job, f"8 {sizes}") for sizes in ("5 2", "5", "-1 2", "4 2", "5 3")] == [0, 0, 0, 129, 129]
    assert signal(gram, job, f"7 &(stdout={gass.url}/late)") == 94


@only_gridgate
def test_an_update_of_one_stream_outlasts_many_of_the_other(gram, gate, gass, listener):
    job = committed(gram, shell(f"echo 1; {gate.wait}") + f"(two_phase=60)(stdout={gass.url}/old)", listener)
    assert signal(gram, job, f"7 &(stdout={gass.url}/new)") == 0
    assert {signal(gram, job, f"7 &(stderr={gass.url}/err{number})") for number in range(20)} == {0}
    gate.open()

    listener.await_end(job)
    assert gass.uploads.keys() == {"/new", "/err19"}


@only_gridgate
def test_a_renewed_proxy_reaches_waiting_held_and_running_jobs_of_all_services(gram, gate, workdir):
    def submit(name, service, rsl=""):
        script = f"touch {workdir}/{name}; {gate.wait}; cat $X509_USER_PROXY >{workdir}/{name}"
        return gram.wire.submit(shell(script) + rsl, service)

    jobs = {
        "running-fork": submit("running-fork", "fork"),
        "running-condor": submit("running-condor", "condor"),
        "waiting-fork": submit("waiting-fork", "fork", "(two_phase=100)"),
        "held-condor": submit("held-condor", "condor", "(condor_submit=(hold true))"),
    }
    wait_until(lambda: len(list(workdir.glob("running-*"))) == 2, "two jobs to run")
    gram.wire.await_state(jobs["held-condor"], State.SUSPENDED)

    renewer = replace(gram.wire, user=gram.user.with_proxy("-valid", "48:00"))
    assert [renewer.renew(job)["failure-code"] for job in jobs.values()] == [0] * len(jobs)
    assert renewer.renew(f"{jobs['held-condor']}1/")["failure-code"] == 156
    assert signal(gram, jobs["waiting-fork"], "5") == signal(gram, jobs["held-condor"], "3 now") == 0
    gate.open()

    for name, job in jobs.items():
        gram.wire.await_state(job, State.DONE)
        proxy = x509.load_pem_x509_certificate((workdir / name).read_bytes())
        assert proxy.not_valid_after_utc.timestamp() > time() + 47 * 3600


@only_gridgate
def test_a_proxy_that_expires_is_named_as_the_reason_and_a_restart_brings_a_new_one(gram, gate, gass, listener):
    job = gram.wire.submit(shell(f"{gate.wait}; echo out") + f"(stdout={gass.url}/out)", callback=listener.url)
    replace(gram.wire, proxy_seconds=4).renew(job)
    expiry = time() + 4.1
    wait_until(lambda: time() > expiry)
    gate.open()

    end = listener.await_end(job)

    assert end.codes == (State.FAILED, 73)
    assert "proxy has expired" in end["gt3-failure-message"]
    gram.wire.submit(f"&(restart={job})")
    listener.await_state(job, State.DONE)
    assert gass.uploads == {"/out": [b"out\n"]}


def test_a_delegated_proxy_needs_ten_minutes_left(gram):
    assert replace(gram.wire, user=gram.user.with_proxy(), proxy_seconds=500).request(TRUE)["status"] == 131


@only_gridgate
def test_any_new_delegation_reopens_a_contact_whose_proxy_has_expired(gram, credentials, gate, tmp_path):
    carol = replace(gram, user=credentials.carol)
    job = carol.wire.submit(shell(gate.wait))
    # A contact gives up a good proxy for a short one only if that comes from a new certificate.
    request = ["-new", "-key", carol.user.key, "-subj", carol.user.subject, "-addext", "basicConstraints=CA:FALSE"]
    signer = ["-CA", credentials.authority.cert, "-CAkey", credentials.authority.key]
    openssl("req", *request, *signer, "-out", tmp_path / "cert.pem")
    carol = replace(gram, user=replace(carol.user, cert=tmp_path / "cert.pem").with_proxy())
    replace(carol.wire, proxy_seconds=4).renew(job)
    gate.await_job()

    wait_until(lambda: carol.status(job) != "ACTIVE", "the contact's proxy to expire")
    assert carol.status(job) != "DONE"

    succeeded(carol.globusrun("-dryrun", TRUE))
    assert carol.status(job) == "ACTIVE"
    succeeded(carol.user.run("globusrun", "-kill", job))
    gate.await_empty()
