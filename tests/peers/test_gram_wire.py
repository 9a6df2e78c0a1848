"""The gatekeeper, queries and callbacks as they are on the wire, with GRAM5 for the oracle where it is quick."""

import re
import socket
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from tests.lab import free_port, shell, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_client import only_gridgate
from tests.lab.gram_wire import EVERY_STATE, Listener, State, job_request, post

TRUE = "&(executable=/bin/true)"


@pytest.fixture
def listener(alice, start):
    return start(Listener(alice))


@pytest.mark.parametrize("tls", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_job_is_accepted_and_its_exit_code_told_over_either_tls(gram, listener, tls):
    reply = replace(gram.wire, tls=tls).request(shell("exit 3"), callback=listener.url)

    end = listener.await_end(reply["job-manager-url"])

    assert re.match("HTTP/1.1 200 .+\r\nContent-Type: application/x-globus-gram\r\nContent-Length: ", reply.head)
    assert list(reply.fields)[:3] == ["protocol-version", "status", "job-manager-url"]
    assert end.head.startswith("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-globus-gram\r\n")
    assert list(end.fields)[:4] == ["protocol-version", "job-manager-url", "status", "failure-code"]
    assert (end.codes, end["exit-code"]) == ((State.DONE, 0), 3)
    assert {"version", "toolkit-version"} <= reply.fields.keys() & end.fields.keys()


def test_a_version_request_needs_no_protocol_version(gram):
    reply = gram.wire.ask_gatekeeper(post("/jobmanager", "command: version"))
    assert reply.fields.keys() == {"protocol-version", "status", "version", "toolkit-version"}
    assert reply["status"] == 0


def test_the_http_status_tells_why_a_caller_is_turned_away(gram, credentials):
    wire = gram.wire
    assert wire.ping().http_status == 200
    assert wire.ping("jobmanager-other").http_status == 404
    assert replace(wire, user=credentials.unmapped).ping().http_status == 403
    assert replace(wire, user=gram.user.with_limited_proxy()).ping().http_status == 403


def test_a_service_may_name_the_callers_account_but_no_other(gram):
    assert gram.wire.request(TRUE, f"fork@{gram.user.account}")["status"] == 0
    assert gram.wire.request(TRUE, "fork@nobody").http_status == 403


def test_a_request_of_another_protocol_version_is_refused(gram):
    request = job_request(TRUE).replace(b"protocol-version: 2", b"protocol-version: 3")
    assert gram.wire.ask_gatekeeper(request)["status"] == 91


@only_gridgate
def test_a_request_without_a_delegation_is_refused(gram):
    assert gram.wire.ask_gatekeeper(job_request(TRUE), delegating=False)["status"] == 29


@pytest.mark.parametrize("rsl", ["", "&(executable=/bin/true", f"+({TRUE})"])
def test_what_globusrun_would_not_send_is_a_syntax_error(gram, rsl):
    assert gram.wire.request(rsl)["status"] == 48


def test_an_oversized_request_is_refused_in_the_job_reply(gram):
    reply = gram.wire.request(f"{TRUE}(arguments={'x' * 64_000})")
    assert reply["status"] == 10
    assert ("limit of 63999" in reply.fields.get("gt3-failure-message", "")) is gram.differs(gridgate=True, gram5=False)


def test_a_dry_run_gives_no_contact(gram):
    reply = gram.wire.request(f"{TRUE}(dry_run=yes)")
    assert reply["status"] == 41
    assert "job-manager-url" not in reply.fields


def test_a_refused_query_says_failed_and_leaves_the_job_alone(gram, gate):
    job = gram.wire.submit(shell(gate.wait))
    gram.wire.await_state(job, State.ACTIVE)
    refusals = {
        "dance": 92,
        "signal 11 now": 108,
        "signal 5": 133,
        "signal 6 10": 133,
        "signal 10": 133,
        "unregister https://localhost:1/": 78,
    }

    answers = {command: gram.wire.query(job, command).codes for command in refusals}

    assert answers == {command: (State.FAILED, code, 0) for command, code in refusals.items()}
    assert gram.wire.query(job, "signal 4 1").codes == (State.ACTIVE, 27, 0)
    assert gram.wire.query(job, "signal 2").http_status == 400
    assert gram.wire.query(job, "status").codes == (State.ACTIVE, 0, 0)


def test_an_unknown_job_has_no_state(gram, gate):
    unknown = f"https://localhost:{urlsplit(gram.wire.submit(shell(gate.wait))).port}/1/2/"
    assert gram.wire.query(unknown, "status").codes == (State.UNKNOWN, 156, 0)
    assert gram.status(unknown) == gram.differs(gridgate="ERROR", gram5="DONE")


@only_gridgate
def test_another_identity_is_told_nothing_of_a_job(gram, credentials, gate):
    job = gram.wire.submit(shell(gate.wait))
    assert replace(gram.wire, user=credentials.carol).query(job, "cancel").codes == (State.FAILED, 162, 0)
    gram.wire.await_state(job, State.ACTIVE)


def test_cancel_is_answered_once_the_job_is_dead_and_a_callback_follows(gram, gate, listener):
    job = gram.wire.submit(shell(gate.wait), callback=listener.url)
    listener.await_state(job, State.ACTIVE)
    assert gram.wire.query(job, "cancel").codes == (State.FAILED, 0, 8)
    assert listener.await_end(job).codes == (State.FAILED, 8)


def test_each_listener_hears_the_states_of_its_mask_from_when_it_registers(gram, gate, start):
    leaving, ends_only, widened, late = (start(Listener(gram.user)) for _ in range(4))
    job = gram.wire.submit(shell(gate.wait), callback=leaving.url)
    leaving.await_state(job, State.ACTIVE)

    for command in [
        f"register {State.FAILED} {ends_only.url}",
        f"register {State.DONE} {widened.url}",
        f"register {State.FAILED} {widened.url}",
        f"register {EVERY_STATE} {late.url}",
        f"unregister {leaving.url}",
    ]:
        assert gram.wire.query(job, command).codes == (State.ACTIVE, 0, 0)
    gate.open()

    widened.await_end(job)
    late.await_end(job)
    assert widened.states(job) == late.states(job) == [State.DONE]
    assert ends_only.states(job) == []
    assert leaving.states(job) == [State.ACTIVE]


def test_callbacks_come_in_the_order_of_the_jobs_life_and_the_last_after_its_output(gram, listener, start, workdir):
    gass = start(FileServer.of_user(gram.user))
    gass.files["/in"] = b"carried"
    staging = f"(file_stage_in=({gass.url}/in file))(file_stage_out=(file {gass.url}/out))"

    job = gram.wire.submit(f"{TRUE}(directory={workdir}){staging}", callback=listener.url)

    listener.await_end(job)
    assert gass.uploads["/out"] == [b"carried"]
    assert listener.states(job) == [State.STAGE_IN, State.ACTIVE, State.STAGE_OUT, State.DONE]


def test_a_failed_transfer_is_described_in_the_extensions(gram, listener, start, workdir):
    source = f"{start(FileServer.of_user(gram.user)).url}/absent"
    job = gram.wire.submit(f"{TRUE}(file_stage_in=({source} {workdir}/in))", callback=listener.url)

    end = listener.await_end(job)

    assert end.codes == (State.FAILED, 135)
    described = [end[f"gt3-failure-{name}"] for name in ("type", "source", "destination")]
    assert described == ["filestagein", source, f"{workdir}/in"]


@only_gridgate
def test_a_job_that_cannot_start_after_its_stage_in_is_never_said_to_be_under_way(gram, listener, workdir):
    staging = f"(file_stage_in=(/etc/passwd {workdir}/in))(stdout=({workdir}/one)({workdir}/two))"
    job = gram.wire.submit(f"&(executable=/no/such/program){staging}", callback=listener.url)
    assert listener.await_end(job).codes == (State.FAILED, 5)
    assert listener.states(job) == [State.STAGE_IN, State.FAILED]


@only_gridgate
def test_exit_codes_signals_and_missing_output_are_told_apart_on_all_services(gram, listener, workdir):
    requests = {
        "exit": shell("exit 3"),
        "signal": shell("kill -KILL $$"),
        "no output": f"{TRUE}(directory={workdir})(file_stage_out=(result {workdir}/copy))",
    }
    services = [
        {case: gram.wire.submit(rsl, service, callback=listener.url) for case, rsl in requests.items()}
        for service in ("fork", "condor")
    ]

    for jobs in services:
        told = {case: listener.await_end(job) for case, job in jobs.items()}
        remembered = {case: gram.wire.query(job, "status") for case, job in jobs.items()}
        for ends in told, remembered:
            assert (ends["exit"]["status"], ends["exit"]["exit-code"]) == (State.DONE, 3)
            assert (ends["signal"]["status"], ends["signal"].codes[-1]) == (State.FAILED, 17)
            assert "signal 9" in ends["signal"]["gt3-failure-message"]
            assert (ends["no output"]["status"], ends["no output"].codes[-1]) == (State.FAILED, 155)
            assert "result" in ends["no output"]["gt3-failure-message"]


@only_gridgate
def test_time_limits_are_in_minutes(gram, pool):
    # gridgate's supervisor ends the job at the limit. The kernel's limit is only for when it is late.
    assert gram.output(shell("ulimit -St") + "(max_cpu_time=90)") == gram.differs(gridgate="5401\n", gram5="5400\n")
    job = gram.wire.submit(f'{TRUE}(max_wall_time=90)(condor_submit=(hold true)("+LabMark" 90))', "condor")
    (ad,) = wait_until(lambda: pool.ads("condor_q", "-allusers", "-constraint", "LabMark == 90"))
    assert ad["AllowedJobDuration"] == 5400
    gram.wire.query(job, "cancel")


@only_gridgate
def test_a_listener_that_is_gone_or_silent_delays_no_other(gram, gate, listener):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job = gram.wire.submit(shell(gate.wait), callback=f"https://localhost:{silent.getsockname()[1]}/")
        for url in f"https://localhost:{free_port()}/", listener.url:
            gram.wire.query(job, f"register {State.DONE} {url}")
        silent.settimeout(60)
        with silent.accept()[0] as unanswered:
            gate.open()

            listener.await_end(job)

            # The gateway is still waiting there: it has sent its hello, and has not hung up.
            assert unanswered.recv(1 << 16)
            with pytest.raises(BlockingIOError):
                unanswered.recv(1, socket.MSG_DONTWAIT)


@only_gridgate
def test_a_listener_of_another_identity_hears_nothing(gram, credentials, start):
    other = start(Listener(credentials.carol))
    gram.wire.submit(TRUE, callback=other.url, mask=State.DONE)
    wait_until(lambda: other.connections_ended, "the gateway to hang up")
    assert other.callbacks == []
