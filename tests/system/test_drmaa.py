"""DRMAA programs, against a gateway and its pool."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gateway.drmaa as drmaa
from gateway.client import Client
from gateway.drmaa import JobControlAction, JobState, JobTemplate
from tests.lab import wait_until
from tests.lab.needs import need_root

INDEX = JobTemplate.PARAMETRIC_INDEX


@pytest.fixture
def session(alice, gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("X509_USER_PROXY", str(alice.proxy))
    monkeypatch.setenv("X509_CERT_DIR", str(alice.ca_dir))
    monkeypatch.setenv("GRIDGATE_CE", gateway.url)
    monkeypatch.chdir(tmp_path)
    with drmaa.Session() as session:
        yield session


def shell(script, queue="fork", **attributes):
    return JobTemplate(remoteCommand="sh", args=["-c", script], jobCategory=queue, **attributes)


def reaches(session, job, state):
    wait_until(lambda: session.jobStatus(job) == state, f"the job to be {state}")


def test_a_program_gets_four_cores_on_the_mac(session, tmp_path):
    (tmp_path / "probe").write_text('#!/bin/sh\ngrep -E "^(Cpus|OpSys) " "$_CONDOR_MACHINE_AD"; echo "$1" >&2\n')
    template = session.createJobTemplate()
    template.remoteCommand = f"{tmp_path}/probe"
    template.args = ["two words"]
    template.nativeSpecification = "(cores=4)(platform=macos)"
    template.outputPath = ":probe.out"
    template.joinFiles = True
    info = session.wait(session.runJob(template), drmaa.Session.TIMEOUT_WAIT_FOREVER)
    assert (info.hasExited, info.exitStatus, info.wasAborted, info.hasSignal) == (True, 0, False, False)
    assert float(info.resourceUsage["end_time"]) >= float(info.resourceUsage["start_time"])
    assert (tmp_path / "probe.out").read_text() == 'Cpus = 4\nOpSys = "macOS"\ntwo words\n'


def test_bulk_jobs_have_their_own_paths_and_each_is_reaped_once(session, tmp_path):
    for index in (1, 3, 5, 7):
        (tmp_path / f"in.{index}").write_text(str(index))
    paths = {"inputPath": f":in.{JobTemplate.PARAMETRIC_INDEX}", "outputPath": f":out.{JobTemplate.PARAMETRIC_INDEX}"}
    jobs = session.runBulkJobs(shell("n=$(cat); echo $A$n; exit $n", jobEnvironment={"A": "#"}, **paths), 1, 8, 2)
    with ThreadPoolExecutor(4) as threads:
        infos = list(threads.map(session.wait, [session.JOB_IDS_SESSION_ANY] * 4))
    assert {each.jobId: each.exitStatus for each in infos} == dict(zip(jobs, (1, 3, 5, 7), strict=True))
    assert (tmp_path / "out.5").read_text() == "#5\n"
    for gone in (jobs[0], session.JOB_IDS_SESSION_ANY):
        with pytest.raises(drmaa.InvalidJobException):
            session.wait(gone)


def at_the_gateway(job):
    with Client() as client:
        return client.jobs(prefix=job.partition(".")[0]).jobs


@pytest.mark.parametrize("way", ["each", "any", "synchronize"])
def test_a_bulk_job_is_one_array_which_goes_when_all_of_it_is_reaped(session, tmp_path, way):
    template = shell(f"echo {INDEX} $SGE_TASK_ID; exit $(({INDEX} % 2))", outputPath=f":out.{INDEX}")
    jobs = session.runBulkJobs(template, 2, 182, 3)
    (array,) = at_the_gateway(jobs[0])
    assert jobs == [f"{array.id}.{index}" for index in range(2, 183, 3)]
    if way == "synchronize":
        session.synchronize(jobs)
        assert len(list(tmp_path.glob("out.*"))) == len(jobs)
    infos = [session.wait(session.JOB_IDS_SESSION_ANY if way == "any" else job) for job in jobs]
    assert {each.jobId: each.exitStatus for each in infos} == {job: int(job[-1]) % 2 for job in jobs}
    assert (tmp_path / "out.11").read_text() == "11 11\n"
    wait_until(lambda: not at_the_gateway(jobs[0]), "the array to go")


@pytest.mark.parametrize("queue", ["fork", "condor"])
def test_each_job_of_a_bulk_job_has_its_own_state_and_control(session, gate, queue):
    quick, ended, paused = session.runBulkJobs(shell(f"[ {INDEX} = 1 ] || {{ {gate.wait}; }}", queue), 1, 3, 1)
    assert session.wait(quick).exitStatus == 0
    for ask in (session.wait, session.jobStatus, lambda job: session.control(job, JobControlAction.TERMINATE)):
        for unknown in (quick, f"{quick}9"):
            with pytest.raises(drmaa.InvalidJobException):
                ask(unknown)
    reaches(session, paused, JobState.RUNNING)
    session.control(ended, JobControlAction.TERMINATE)
    assert not session.wait(ended).hasExited
    for named in (paused, session.JOB_IDS_SESSION_ALL):
        for action, state in [("suspend", JobState.USER_SUSPENDED), ("resume", JobState.RUNNING)]:
            session.control(named, action)
            reaches(session, paused, state)
    with pytest.raises(drmaa.ExitTimeoutException):
        session.wait(paused, 0.1)
    session.exit()
    session.initialize()
    with pytest.raises(drmaa.InvalidJobException):
        session.wait(quick)
    gate.open()
    assert session.wait(paused).exitStatus == 0


def test_a_bulk_job_that_starts_on_hold_can_be_released_one_by_one(session):
    first, second = session.runBulkJobs(shell("true", jobSubmissionState=drmaa.SUBMISSION_STATE_HOLD), 1, 2, 1)
    session.control(second, JobControlAction.RELEASE)
    assert session.wait(second).hasExited
    assert session.jobStatus(first) == JobState.USER_ON_HOLD
    session.control(session.JOB_IDS_SESSION_ALL, JobControlAction.TERMINATE)
    assert session.wait(first).wasAborted


def test_a_bulk_job_gets_text_that_looks_like_a_placeholder_as_it_is(session, tmp_path):
    session.synchronize(session.runBulkJobs(shell(f"echo {{task}} {INDEX}", outputPath=f":o{INDEX}"), 1, 2, 1))
    assert (tmp_path / "o2").read_text() == "{task} 2\n"


def test_each_job_of_a_bulk_job_gets_the_file_that_its_argument_names(session, tmp_path):
    template = JobTemplate(remoteCommand="cp", args=[f"in.{INDEX}", f"out.{INDEX}"], jobCategory="fork")
    for text in ("first", "again"):
        for index in (1, 2):
            (tmp_path / f"in.{index}").write_text(f"{text} {index}")
        session.synchronize(session.runBulkJobs(template, 1, 2, 1), dispose=True)
        assert [(tmp_path / name).read_text() for name in ("out.1", "out.2")] == [f"{text} 1", f"{text} 2"]


def test_a_result_that_cannot_be_fetched_fails_only_the_wait_for_its_own_job(session):
    first, second = session.runBulkJobs(shell(f"[ {INDEX} = 2 ] || mkdir -m 0 closed"), 1, 2, 1)
    with pytest.raises(drmaa.InternalException, match="closed"):
        session.wait(first)
    assert session.wait(second).exitStatus == 0
    with pytest.raises(drmaa.DrmsExitException, match="closed"):
        session.exit()
    session.initialize()


@pytest.mark.parametrize("queue", ["fork", "condor"])
def test_a_bulk_job_runs_in_the_sites_working_directory(session, workdir, queue):
    template = shell(f"touch made.{INDEX}; pwd", queue, workingDirectory=workdir, outputPath=f":out.{INDEX}")
    session.synchronize(session.runBulkJobs(template, 1, 2, 1), dispose=True)
    assert sorted(path.name for path in workdir.iterdir()) == ["made.1", "made.2", "out.1", "out.2"]
    assert (workdir / "out.2").read_text() == f"{workdir}\n"


@pytest.mark.parametrize("remembers", [True, False])
def test_a_later_session_brings_the_files_back(session, gate, tmp_path, monkeypatch, remembers):
    job = session.runJob(shell(f"{gate.wait}; echo said; echo made >new", outputPath=":out"))
    session.exit()
    gate.open()
    (later := tmp_path / "later").mkdir()
    monkeypatch.chdir(later)
    if not remembers:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-machine"))
    session.initialize()
    assert session.wait(job).exitStatus == 0
    folder, stdout = (tmp_path, "out") if remembers else (later / f"job-{job[:8]}", "drmaa.stdout")
    assert [(folder / name).read_text() for name in (stdout, "new")] == ["said\n", "made\n"]


def test_synchronize_keeps_the_records_unless_told_to_dispose_of_them(session):
    killed, other = session.runJob(shell("kill -TERM $$")), session.runJob(shell("true"))
    session.synchronize([session.JOB_IDS_SESSION_ALL], session.TIMEOUT_WAIT_FOREVER, False)
    assert (session.jobStatus(killed), session.jobStatus(other)) == (JobState.FAILED, JobState.DONE)
    info = session.wait(killed, session.TIMEOUT_NO_WAIT)
    assert (info.hasExited, info.hasSignal, info.terminatedSignal) == (False, True, "SIGTERM")
    session.synchronize([other], dispose=True)
    with pytest.raises(drmaa.InvalidJobException):
        session.jobStatus(other)


@pytest.mark.parametrize("queue", ["fork", "condor"])
def test_a_job_is_released_suspended_resumed_and_terminated(session, gate, queue):
    job = session.runJob(shell(gate.wait, queue, jobSubmissionState=drmaa.JobSubmissionState.HOLD_STATE))
    assert session.jobStatus(job) == JobState.USER_ON_HOLD
    with pytest.raises(drmaa.ExitTimeoutException):
        session.wait(job, session.TIMEOUT_NO_WAIT)
    with pytest.raises(drmaa.SuspendInconsistentStateException):
        session.control(job, JobControlAction.SUSPEND)
    session.control(job, JobControlAction.RELEASE)
    gate.await_job()
    reaches(session, job, JobState.RUNNING)
    session.control(job, JobControlAction.SUSPEND)
    reaches(session, job, JobState.USER_SUSPENDED)
    session.control(job, JobControlAction.RESUME)
    reaches(session, job, JobState.RUNNING)
    session.control(session.JOB_IDS_SESSION_ALL, JobControlAction.TERMINATE)
    reaches(session, job, JobState.FAILED)
    assert not session.wait(job).hasExited


def test_a_job_starts_no_sooner_than_its_start_time(session, tmp_path):
    moment = int(time.time()) + 8
    start_time = time.strftime("%Y/%m/%d %H:%M:%S +00:00", time.gmtime(moment))
    assert session.wait(session.runJob(shell("date +%s", "condor", startTime=start_time, outputPath=":t"))).hasExited
    assert int((tmp_path / "t").read_text()) >= moment


def test_a_job_that_waits_for_its_start_time_can_be_held_and_aborted(session):
    job = session.runJob(shell("true", "condor", startTime="2037/01/01 00:00"))
    session.control(job, JobControlAction.HOLD)
    reaches(session, job, JobState.USER_ON_HOLD)
    session.control(job, JobControlAction.TERMINATE)
    assert session.wait(job).wasAborted


def test_a_working_directory_is_the_sites(session, alice, workdir):
    here = shell("pwd", workingDirectory=workdir, outputPath=f":{JobTemplate.WORKING_DIRECTORY}/here")
    home = shell("pwd", workingDirectory=JobTemplate.HOME_DIRECTORY, outputPath=f":{workdir}/home")
    session.synchronize([session.runJob(here), session.runJob(home)], dispose=True)
    assert [(workdir / name).read_text() for name in ("here", "home")] == [f"{workdir}\n", f"{alice.home}\n"]


@pytest.mark.parametrize("queue", ["fork", "condor"])
def test_a_working_directory_that_the_site_lacks_is_this_machines(session, tmp_path, queue):
    need_root("a folder that the job's account cannot see")
    (tmp_path / "in").write_text("b\na\n")
    template = JobTemplate(remoteCommand="sort", args=["in", "-o", "sorted"], workingDirectory=tmp_path)
    template.jobCategory, template.jobEnvironment = queue, os.environ
    assert session.wait(session.runJob(template)).exitStatus == 0
    assert (tmp_path / "sorted").read_text() == "a\nb\n"
    (tmp_path / "in").write_text("c\n")
    before = (tmp_path / "in").stat()
    assert session.wait(session.runJob(template)).exitStatus == 0
    assert (tmp_path / "sorted").read_text() == "c\n"
    assert (tmp_path / "in").stat().st_ino == before.st_ino
    template.workingDirectory = tmp_path / "nowhere"
    with pytest.raises(drmaa.DeniedByDrmException, match="nowhere"):
        session.runJob(template)


def test_refusals_are_the_standard_errors(session, gateway):
    assert (session.contact, str(drmaa.Session.version)) == (gateway.url, "1.0")
    with pytest.raises(drmaa.AlreadyActiveSessionException):
        session.initialize()
    with pytest.raises(drmaa.DeniedByDrmException, match="no platform amiga"):
        session.runJob(shell("true", "condor", nativeSpecification="(platform=amiga)"))
    with pytest.raises(drmaa.InvalidArgumentException):
        session.runBulkJobs(shell("true"), 2, 1, 1)
    session.deleteJobTemplate(template := shell("true"))
    with pytest.raises(drmaa.InvalidJobTemplateException):
        session.runJob(template)
