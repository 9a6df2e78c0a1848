"""A fork job's life as a GRAM client sees it. tests/peers compares the details with GRAM5."""

from dataclasses import replace

from tests.lab import shell
from tests.lab.gram_wire import State

TRUE = "&(executable=/bin/true)"


def signal(wire, job, words):
    """Send a signal, and return the error code of the answer."""
    return wire.query(job, f"signal {words}")["failure-code"]


def test_a_job_runs_and_its_states_reach_both_queries_and_callbacks(wire, listener, gate):
    job = wire.submit(shell(f"{gate.wait}; exit 3"), callback=listener.url)
    listener.await_state(job, State.ACTIVE)
    assert wire.query(job, "status").codes == (State.ACTIVE, 0, 0)
    gate.open()

    end = listener.await_end(job)
    assert (end.codes, end["exit-code"]) == ((State.DONE, 0), 3)
    assert listener.states(job) == [State.ACTIVE, State.DONE]
    assert wire.query(job, "status").codes == (State.DONE, 0, 0)


def test_a_callback_that_is_registered_later_gets_only_the_states_in_its_mask(wire, listener, gate):
    job = wire.submit(shell(gate.wait) + "(two_phase=600)")
    assert wire.query(job, f"register {int(State.DONE)} {listener.url}")["failure-code"] == 0
    signal(wire, job, "5")
    wire.await_state(job, State.ACTIVE)
    gate.open()
    listener.await_end(job)
    assert listener.states(job) == [State.DONE]


def test_a_bad_request_is_refused_with_grams_own_code(wire):
    codes = {"&(executable=": 48, "&(arguments=x)": 81, "&(executable=/nowhere)": 5, f"{TRUE}(colour=red)": 1}
    assert {rsl: wire.request(rsl)["status"] for rsl in codes} == codes


def test_a_running_job_can_be_suspended_resumed_and_cancelled(wire, listener, gate):
    job = wire.submit(shell(gate.wait), callback=listener.url)
    gate.await_job()
    listener.await_state(job, State.ACTIVE)
    assert signal(wire, job, "2 now") == 0
    listener.await_state(job, State.SUSPENDED)
    assert signal(wire, job, "3 now") == 0
    listener.await_state(job, State.ACTIVE, nth=2)

    assert wire.query(job, "cancel")["failure-code"] == 0

    assert listener.await_end(job).codes == (State.FAILED, 8)
    gate.await_empty()


def test_a_two_phase_job_waits_for_its_commit_and_its_end_cannot_be_committed_early(wire, listener, gate):
    reply = wire.request(shell(gate.wait) + "(two_phase=600)", callback=listener.url)
    job = reply["job-manager-url"]
    assert (reply["status"], wire.query(job, "status")["status"]) == (110, State.UNSUBMITTED)

    assert signal(wire, job, "5") == 0
    listener.await_state(job, State.ACTIVE)
    assert signal(wire, job, "10") == 94
    gate.open()
    listener.await_end(job)
    assert signal(wire, job, "10") == 0


def test_a_job_that_is_never_committed_fails(wire, listener):
    job = wire.submit(f"{TRUE}(two_phase=1)", callback=listener.url)
    assert listener.await_end(job).codes == (State.FAILED, 111)
    assert listener.states(job) == [State.FAILED]


def test_a_job_that_is_held_before_its_commit_starts_only_when_it_is_released(wire):
    job = wire.submit(f"{TRUE}(two_phase=600)")
    assert signal(wire, job, "2 now") == signal(wire, job, "5") == 0
    # A job that started later has ended, so the held one has had its chance.
    wire.await_state(wire.submit(TRUE), State.DONE)
    assert wire.query(job, "status")["status"] == State.SUSPENDED
    assert signal(wire, job, "3 now") == 0
    wire.await_state(job, State.DONE)


def test_a_stopped_job_runs_on_and_a_restart_sends_its_output_elsewhere(wire, listener, gass, gate):
    job = wire.submit(shell(f"{gate.wait}; echo out") + f"(stdout={gass.url}/old)", callback=listener.url)
    listener.await_state(job, State.ACTIVE)
    assert signal(wire, job, "9") == 0
    assert listener.await_end(job).codes == (State.FAILED, 130)

    assert wire.submit(f"&(restart={job})(stdout={gass.url}/new)") == job
    gate.open()

    listener.await_state(job, State.DONE)
    assert gass.uploads == {"/new": [b"out\n"]}


def test_another_identity_in_the_same_account_cannot_query_cancel_or_restart_a_job(wire, quick_credentials, gate):
    job = wire.submit(shell(gate.wait))
    wire.await_state(job, State.ACTIVE)
    ben = replace(wire, user=quick_credentials.ben)
    # Ben also names Ada's job at his own contact port, where he is let in.
    own_job = ben.submit(f"{TRUE}(two_phase=600)")
    at_own_port = "/".join(own_job.split("/")[:3] + job.split("/")[3:])

    assert [ben.query(job, command)["failure-code"] for command in ("status", "cancel")] == [162, 162]
    assert [ben.query(at_own_port, command)["failure-code"] for command in ("status", "cancel")] == [156, 156]
    assert ben.request(f"&(restart={job})")["status"] == 121
    assert wire.query(job, "status").codes == (State.ACTIVE, 0, 0)
