"""The whole tree of services: it starts, runs jobs, stops, and starts again."""

from tests.lab import shell
from tests.lab.gram_wire import State
from tests.lab.reactor_thread import in_reactor


def test_a_gateway_that_is_stopped_in_the_middle_of_its_work_leaves_nothing_in_the_reactor(
    local_gateway, reactor_use, wire, rest, listener, gass, gate
):
    job = wire.submit(f"{shell(gate.wait)}(stdout={gass.url}/out)", callback=listener.url)
    wire.submit("&(executable=/bin/true)(two_phase=600)")
    listener.await_state(job, State.ACTIVE)
    rest.wait(rest.script(gate.wait), "running")
    assert reactor_use.leftovers()

    local_gateway.stop()

    reactor_use.await_idle()
    assert gate.is_occupied()


def test_jobs_run_on_through_a_restart_and_run_only_once(
    local_gateway, reactor_use, wire, rest, listener, gate, workdir
):
    script = f"echo run >>{workdir}/runs; {gate.wait}; exit 3"
    by_gram, by_rest = wire.submit(shell(script), callback=listener.url), rest.script(script)
    listener.await_state(by_gram, State.ACTIVE)
    rest.wait(by_rest, "running")

    local_gateway.stop()
    reactor_use.await_idle()
    local_gateway.start()

    assert wire.query(by_gram, "status").codes == (State.ACTIVE, 0, 0)
    assert rest.job(by_rest)["state"] == "running"
    gate.open()
    assert listener.await_end(by_gram)["exit-code"] == rest.wait(by_rest)["exit_code"] == 3
    assert (workdir / "runs").read_text() == "run\n" * 2


def test_a_job_that_ends_while_the_gateway_is_stopped_keeps_its_exit_code(local_gateway, reactor_use, rest, gate):
    job = rest.script(f"{gate.wait}; exit 4")
    gate.await_job()
    local_gateway.stop()
    reactor_use.await_idle()
    gate.open()
    gate.await_empty()

    local_gateway.start()

    assert rest.wait(job)["exit_code"] == 4


def test_a_lost_agent_is_replaced_and_its_job_runs_on(local_gateway, rest, gate):
    job = rest.script(f"echo run; {gate.wait}; exit 5")
    rest.wait(job, "running")
    in_reactor(local_gateway.launcher.end_agents)
    gate.open()
    assert (rest.wait(job)["exit_code"], rest.file(job, "out")) == (5, b"run\n")
