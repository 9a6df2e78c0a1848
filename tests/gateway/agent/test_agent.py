"""What the agent does for a job: stage-in, the run, stage-out and clean-up."""

from tests.lab import shell, wait_until
from tests.lab.gram_wire import State


def test_inputs_are_staged_in_before_the_run_and_results_staged_out_after_it(wire, listener, gass, workdir):
    gass.files |= {"/job": b"#!/bin/sh\ncat - in >result\necho out\n", "/stdin": b"one ", "/in": b"two"}
    job = wire.submit(
        f"&(executable={gass.url}/job)(directory={workdir})(stdin={gass.url}/stdin)(stdout={gass.url}/stdout)"
        f"(file_stage_in=({gass.url}/in in))(file_stage_out=(result {gass.url}/result))(file_clean_up=in)",
        callback=listener.url,
    )
    assert listener.await_end(job).codes == (State.DONE, 0)
    assert listener.states(job) == [State.STAGE_IN, State.ACTIVE, State.STAGE_OUT, State.DONE]
    assert gass.uploads == {"/stdout": [b"out\n"], "/result": [b"one two"]}
    wait_until(lambda: not (workdir / "in").exists(), "the clean-up")


def test_a_failed_stage_in_or_stage_out_can_be_repeated_and_the_job_still_runs_once(wire, listener, gass, workdir):
    gass.tricks["/out"] = lambda request: request.answer(403)
    staging = f"(directory={workdir})(file_stage_in=({gass.url}/in in))(file_stage_out=(out {gass.url}/out))"
    job = wire.submit(shell("cat in >>out") + staging, callback=listener.url)
    assert listener.await_end(job).codes == (State.FAILED, 135)
    assert not (workdir / "out").exists()

    gass.files["/in"] = b"input"
    wire.submit(f"&(restart={job})")
    assert listener.await_end(job, nth=2).codes == (State.FAILED, 155)

    gass.tricks.clear()
    wire.submit(f"&(restart={job})")
    assert listener.await_end(job, nth=3).codes == (State.DONE, 0)
    assert gass.uploads == {"/out": [b"input"]}


def test_a_job_gets_its_environment_and_its_owners_proxy(wire, listener, workdir):
    script = f"echo $COLOUR $GLOBUS_GRAM_JOB_CONTACT >{workdir}/seen; cp $X509_USER_PROXY {workdir}/proxy"
    job = wire.submit(shell(script) + "(environment=(COLOUR red))", callback=listener.url)
    listener.await_end(job)
    assert (workdir / "seen").read_text() == f"red {job}\n"
    assert "BEGIN CERTIFICATE" in (workdir / "proxy").read_text()
