"""Find out whether the pool's machines can really use an account's files, by running small jobs on them."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import htcondor2
from msgspec.structs import replace as replace_fields

from infoprovider.condor.collector import condor_head_node
from infoprovider.condor.failover import ask_collectors, find_schedd
from infoprovider.errors import PoolError
from infoprovider.formats import wording
from infoprovider.settings import InfoSettings
from jobmanagers.backend import ProbeContext
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.checks.daemons import one_line
from jobmanagers.condor.expressions import string
from jobmanagers.condor.schedd.config import read_schedd_config
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit.description import job_constraint, submit_description
from jobmanagers.condor.tracking.progress import LogProgress
from jobmanagers.description import JobDescription, Placement, Resources
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, ok, problem, warning
from jobmanagers.pool_view import PoolView
from jobmanagers.states import State

WAIT_SECONDS = 75  # a stock negotiator may take a minute
_MAX_MACHINES = 8
_JOB_ID = "gridgate-check"
_HAS_ROOM = 'State == "Unclaimed" && Cpus >= 1 && Memory >= 128 && Offline isnt true'


def probe_shared_files(address_file: str, settings: CondorSettings, context: ProbeContext) -> Iterator[Finding]:
    try:
        machines = [] if settings.always_transfer else _idle_machines_at_home(context.info)
        if machines:
            schedd = find_schedd(context.info.timeout_seconds, address_file)
            yield _finding(_run_trials(schedd, machines, settings, context), context.account)
    except (htcondor2.HTCondorException, PoolError, JobError, OSError) as error:
        yield warning(f"a trial job could not be submitted: {one_line(error)}", "see whether condor_submit fails too")


def _run_trials(
    schedd: htcondor2.Schedd, machines: list[str], settings: CondorSettings, context: ProbeContext
) -> dict[str, LogProgress]:
    """Run a job on each machine, in a new folder of the account's, and return how far each got."""
    # The site's clause might keep the job waiting, and says nothing about files.
    settings = replace_fields(settings, requirements="")
    admission = Admission(settings, {}, condor_head_node(), context.account, PoolView, read_schedd_config())
    context.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="gridgate-check-", dir=context.folder, ignore_cleanup_errors=True
    ) as folder:
        job = JobDescription("/bin/sh", folder, folder, ("-c", ":"), resources=Resources(min_memory=128), run_id=folder)
        try:
            trials = {machine: _submit(schedd, admission, job, machine) for machine in machines}
            deadline = time.monotonic() + WAIT_SECONDS
            while time.monotonic() < deadline and any(map(_is_under_way, trials.values())):
                time.sleep(0.2)
        finally:
            schedd.act(htcondor2.JobAction.Remove, job_constraint(_JOB_ID, job))
    return trials


def _idle_machines_at_home(info: InfoSettings) -> list[str]:
    """Name some machines that claim to share the head node's files and accounts."""
    head_node = condor_head_node()
    tests = [
        f"FileSystemDomain == {string(head_node.filesystem_domain)}",
        f"UidDomain == {string(read_schedd_config().uid_domain)}",
        f"Arch == {string(head_node.arch)} && OpSys == {string(head_node.opsys)}",
        f"({info.constraint or 'true'})",
        _HAS_ROOM,
    ]

    def query(collector: str) -> list[str]:
        ads = htcondor2.Collector(collector).query(htcondor2.AdType.Startd, " && ".join(tests), ["Machine"])
        return sorted({ad["Machine"] for ad in ads})

    names = ask_collectors(query, info.timeout_seconds)
    # Machines with neighbouring names tend to be alike, so the sample is spread over the list.
    return names[:: len(names) // _MAX_MACHINES + 1]


def _submit(schedd: htcondor2.Schedd, admission: Admission, job: JobDescription, machine: str) -> LogProgress:
    head_node = condor_head_node()
    pairs = (("requirements", f"Machine == {string(machine)}"), ("should_transfer_files", "NO"))
    job = replace(job, placement=Placement(opsys=(head_node.opsys,), arch=(head_node.arch,), condor_submit=pairs))
    log = Path(tempfile.mkstemp(dir=job.spool)[1])
    plan = admission.check(job, time.time(), files_ready=False)
    description = htcondor2.Submit(submit_description(_JOB_ID, job, plan, str(log)))
    description.issue_credentials()
    schedd.submit(description)
    return LogProgress(log, job)


def _is_under_way(trial: LogProgress) -> bool:
    trial.refresh()
    return trial.status is None or trial.status.state in (State.QUEUED, State.RUNNING)


def _finding(trials: dict[str, LogProgress], account: str) -> Finding:
    statuses = {machine: trial.status for machine, trial in trials.items() if trial.status}
    for machine, status in statuses.items():
        if status.state is State.HELD:
            text = f"a trial job of {account} cannot use its files on {machine}. {status.reason}"
            return problem(text, "set condor.always_transfer = true, or share the accounts' homes with the machines")
    ran = [status for status in statuses.values() if status.outcome and status.outcome.exit_code == 0]
    if not ran:
        text = f"no trial job ran within {WAIT_SECONDS} s, so it is not known whether the machines see the homes"
        return warning(text, "check again when the pool has room; if they do not, set condor.always_transfer = true")
    return ok(f"a trial job of {account} ran in its own files on {wording.count(len(ran), 'machine')}")
