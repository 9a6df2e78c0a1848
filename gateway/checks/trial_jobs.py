"""Find out whether the pool's machines can really use an account's files, by running small jobs on them.

This runs in `pool_probe`, as that account.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import htcondor2
from msgspec.structs import replace as replace_fields

from gateway.checks.site import Finding, ok, problem, warning
from gateway.config import Config
from gateway.security.accounts import Account, spool_dir
from infoprovider.condor.collector import condor_head_node
from infoprovider.condor.failover import ask_collectors
from infoprovider.formats import wording
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.expressions import string
from jobmanagers.condor.schedd.config import read_schedd_config
from jobmanagers.condor.submit.description import job_constraint, submit_description
from jobmanagers.condor.tracking.progress import Progress
from jobmanagers.description import JobDescription, Placement, Resources
from jobmanagers.pool_view import PoolView
from jobmanagers.states import State

WAIT_SECONDS = 75  # a stock negotiator may take a minute
_MAX_MACHINES = 8
_JOB_ID = "gridgate-check"
_HAS_ROOM = 'State == "Unclaimed" && Cpus >= 1 && Memory >= 128 && Offline isnt true'


def try_shared_files(schedd: htcondor2.Schedd, account: Account, config: Config) -> Iterator[Finding]:
    if config.condor.always_transfer:
        return
    machines = _idle_machines_at_home(config)
    if not machines:
        return
    parent = spool_dir(account, config) if config.gateway.user else Path(account.home)
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gridgate-check-", dir=parent, ignore_cleanup_errors=True) as folder:
        job = JobDescription("/bin/sh", folder, folder, ("-c", ":"), resources=Resources(min_memory=128), run_id=folder)
        try:
            trials = {machine: _submit(schedd, job, machine, account, config) for machine in machines}
            deadline = time.monotonic() + WAIT_SECONDS
            while time.monotonic() < deadline and any(map(_is_under_way, trials.values())):
                time.sleep(0.2)
        finally:
            schedd.act(htcondor2.JobAction.Remove, job_constraint(_JOB_ID, job))
    yield _finding(trials, account)


def _idle_machines_at_home(config: Config) -> list[str]:
    """Name some machines that claim to share the head node's files and accounts."""
    tests = [
        f"FileSystemDomain == {string(condor_head_node().filesystem_domain)}",
        f"UidDomain == {string(read_schedd_config().uid_domain)}",
        f"Arch == {string(condor_head_node().arch)} && OpSys == {string(condor_head_node().opsys)}",
        f"({config.info.constraint or 'true'})",
        _HAS_ROOM,
    ]

    def query(collector: str) -> list[str]:
        ads = htcondor2.Collector(collector).query(htcondor2.AdType.Startd, " && ".join(tests), ["Machine"])
        return sorted({ad["Machine"] for ad in ads})

    names = ask_collectors(query, config.info.timeout_seconds)
    # Machines with neighbouring names tend to be alike, so the sample is spread over the list.
    return names[:: len(names) // _MAX_MACHINES + 1]


def _submit(schedd: htcondor2.Schedd, job: JobDescription, machine: str, account: Account, config: Config) -> Progress:
    head_node = condor_head_node()
    pairs = (("requirements", f"Machine == {string(machine)}"), ("should_transfer_files", "NO"))
    job = replace(job, placement=Placement(opsys=(head_node.opsys,), arch=(head_node.arch,), condor_submit=pairs))
    # The site's clause might keep the job waiting, and says nothing about files.
    settings = replace_fields(config.condor, requirements="")
    admission = Admission(settings, {}, head_node, account.name, PoolView, read_schedd_config())
    log = Path(tempfile.mkstemp(dir=job.spool)[1])
    plan = admission.check(job, time.time(), files_ready=False)
    description = htcondor2.Submit(submit_description(_JOB_ID, job, plan, str(log)))
    description.issue_credentials()
    schedd.submit(description)
    return Progress(log, job)


def _is_under_way(trial: Progress) -> bool:
    trial.read_log()
    return trial.status is None or trial.status.state in (State.QUEUED, State.RUNNING)


def _finding(trials: dict[str, Progress], account: Account) -> Finding:
    statuses = {machine: trial.status for machine, trial in trials.items() if trial.status}
    for machine, status in statuses.items():
        if status.state is State.HELD:
            text = f"a trial job of {account.name} cannot use its files on {machine}. {status.reason}"
            return problem(text, "set condor.always_transfer = true, or share the accounts' homes with the machines")
    ran = [status for status in statuses.values() if status.outcome and status.outcome.exit_code == 0]
    if not ran:
        text = f"no trial job ran within {WAIT_SECONDS} s, so it is not known whether the machines see the homes"
        return warning(text, "check again when the pool has room; if they do not, set condor.always_transfer = true")
    return ok(f"a trial job of {account.name} ran in its own files on {wording.count(len(ran), 'machine')}")
