"""Stock Globus clients cannot tell gridgate from GRAM5: jobs that outlive the client that sent them."""

import re
from dataclasses import replace

import pytest

from tests.lab import shell, succeeded, wait_until
from tests.lab.gram_client import all_services, all_services_on_gridgate
from tests.lab.needs import need_in_jobs

JOB_CONTACT = re.compile(r"https://[^/:]+:\d+/\d+/\d+/")


def helper_job(gram, tool, *arguments):
    """Run one of the tools that work by sending a job, which calls Globus programs on the head node."""
    # Without -r they would call port 2119. It names the default service, whichever one ran the job.
    return gram.user.run(tool, "-r", gram.server.contact(), *arguments)


def get_output(gram, job, *options):
    return helper_job(gram, "globus-job-get-output", *options, job)


def clean(gram, job):
    return helper_job(gram, "globus-job-clean", "-force", job)


@pytest.mark.parametrize("mode", ["-b", "-F"])
def test_a_batch_job_is_active_and_then_done(gram, gate, mode):
    job = gram.submit(shell(gate.wait), mode)
    assert JOB_CONTACT.fullmatch(job)
    gram.await_state(job, "ACTIVE")
    gate.open()
    gram.await_state(job, "DONE")


@all_services
def test_kill_ends_a_running_job(gram, gate, service):
    job = gram.submit(shell(gate.wait), service=service)
    gate.await_job()
    # GRAM5 does not notice that a condor job has started.
    gram.await_state(job, gram.differs(gridgate="ACTIVE", gram5="ACTIVE" if service == "fork" else "PENDING"))

    succeeded(gram.user.run("globusrun", "-kill", job))

    gate.await_empty()
    # GRAM5 forgets a job as it ends, and the client reads an unknown job as DONE.
    gram.await_state(job, gram.differs(gridgate="FAILED", gram5="DONE"))


def test_a_condor_job_that_waits_is_pending_and_can_be_cancelled(gram):
    # Machines could run this job, so there is no ground to refuse it, but not for an hour.
    rsl = '&(executable=/bin/true)(condorsubmit=(requirements "time() > QDate + 3600")("+LabMark" 1))'
    job = gram.submit(rsl, service="condor")

    def queued():
        return gram.server.pool.ads("condor_q", "-allusers", "-constraint", "LabMark == 1")

    assert len(wait_until(queued)) == 1
    assert gram.status(job) == "PENDING"
    succeeded(gram.user.run("globus-job-cancel", "-force", job))
    wait_until(lambda: not queued(), "the job to leave the queue")


def test_a_held_condor_job_shows_as_suspended(gram, gate):
    job = gram.submit(shell(gate.wait) + '(condorsubmit=("+LabMark" 2))', service="condor")
    gate.await_job()
    gram.server.pool.run("condor_hold", "-constraint", "LabMark == 2", account=gram.user.account)
    gate.await_empty()
    gram.await_state(job, gram.differs(gridgate="SUSPENDED", gram5="PENDING"))
    succeeded(gram.user.run("globusrun", "-kill", job))


def test_another_identity_in_the_same_account_cannot_touch_a_job(gram, credentials, gate):
    job = gram.submit(shell(gate.wait))
    gate.await_job()
    assert credentials.carol.run("globusrun", "-kill", job).returncode != 0
    assert replace(gram, user=credentials.carol).status(job) != "ACTIVE"
    assert gram.status(job) == "ACTIVE"


def test_a_batch_submitter_learns_of_a_missing_executable(gram):
    need_in_jobs("globus-gass-cache")
    submitted = gram.user.run("globus-job-submit", gram.server.contact(), "/no/such/program")
    assert ("error code 5)" in submitted.stdout + submitted.stderr) is gram.differs(gridgate=True, gram5=False)
    assert gram.globusrun("-F", "&(executable=/no/such/program)").returncode == gram.differs(gridgate=5, gram5=0)


@all_services_on_gridgate
def test_a_submitted_jobs_output_is_kept_until_it_is_cleaned(gram, service):
    need_in_jobs("globus-gass-cache")
    job = gram.job_submit("/bin/sh", "-c", "echo one; echo two; echo complaint >&2", service=service)
    gram.await_state(job, "DONE")
    assert gram.user.run("globus-job-status", job).stdout.splitlines()[0] == "DONE"

    assert succeeded(get_output(gram, job)).stdout == "one\ntwo\n"
    assert succeeded(get_output(gram, job, "-err")).stdout == "complaint\n"
    succeeded(clean(gram, job))
    assert get_output(gram, job).returncode == 1


def test_a_running_jobs_output_can_be_read_and_outlives_a_cancel(gram, gate):
    need_in_jobs("globus-gass-cache")
    job = gram.job_submit("/bin/sh", "-c", f"echo one; echo two; {gate.wait}")
    gate.await_job()
    assert succeeded(get_output(gram, job, "-tail", "1")).stdout == "two\n"

    succeeded(gram.user.run("globus-job-cancel", "-force", job))

    gate.await_empty()
    assert succeeded(get_output(gram, job)).stdout == "one\ntwo\n"
    succeeded(clean(gram, job))


def test_cleaning_a_running_job_ends_it(gram, gate):
    need_in_jobs("globus-gass-cache")
    job = gram.job_submit("/bin/sh", "-c", gate.wait)
    gate.await_job()
    succeeded(clean(gram, job))
    gate.await_empty()


def test_a_running_job_gets_a_renewed_proxy(gram, gate, workdir):
    job = gram.submit(shell(f"{gate.wait}; cat $X509_USER_PROXY") + f"(stdout={workdir}/proxy)")
    gate.await_job()

    succeeded(gram.user.with_proxy("-valid", "48:00").run("globusrun", "-y", job))

    gate.open()
    gram.await_state(job, "DONE")
    (seconds_left,) = gram.user.proxy_info((workdir / "proxy").read_text(), "-timeleft")
    assert int(seconds_left) > 47 * 3600


def test_globusrun_commits_both_phases(gram):
    assert gram.output("&(executable=/bin/echo)(arguments=committed)(two_phase=30)") == "committed\n"


def test_a_two_phase_batch_job_runs_although_globusrun_reports_the_wait_for_its_commit(gram, gate):
    assert gram.globusrun("-b", shell(gate.wait) + "(two_phase=30)").returncode == 110
    gate.await_job()


def abandon(gram, gate, workdir, relations):
    """Start a job whose output goes to globusrun, and crash that client while the job runs. Return its contact."""
    script = f"echo $GLOBUS_GRAM_JOB_CONTACT >contact; echo before; {gate.wait}; echo after"
    rsl = f"{shell(script)}(directory={workdir}){relations}"
    with gram.user.start("globusrun", "-w", "-r", gram.server.contact(), rsl):
        gate.await_job()
    return (workdir / "contact").read_text().strip()


def test_a_stopped_job_runs_on_and_a_restart_collects_its_output(gram, gate, workdir):
    job = abandon(gram, gate, workdir, "(save_state=yes)")
    succeeded(gram.user.run("globusrun", "-stop-manager", job))
    assert gate.is_occupied()
    gate.open()
    assert gram.output(f"&(restart={job})") == "before\nafter\n"


def test_a_restart_delivers_the_files_of_a_job_whose_client_had_gone(gram, gate, workdir, tmp_path):
    job = abandon(gram, gate, workdir, f"(two_phase=30)(file_stage_out=(contact $(GLOBUSRUN_GASS_URL){tmp_path}/copy))")
    gate.open()
    gram.await_state(job, "FAILED")
    assert gram.output(f"&(restart={job})") == "before\nafter\n"
    assert (tmp_path / "copy").read_text().strip() == job


def test_restarting_an_unknown_job_is_refused(gram):
    assert gram.globusrun("&(restart=https://localhost:1/1/2/)").returncode == 121
