"""The probes of `gridgate check` for Slurm."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

from infoprovider.errors import PoolError
from infoprovider.formats import wording
from infoprovider.model.cluster import Cluster
from infoprovider.slurm.cluster import read_cluster
from infoprovider.slurm.commands import run
from jobmanagers.backend import ProbeContext
from jobmanagers.batch.system import SchedulerBusy, SchedulerUnreachable
from jobmanagers.description import JobDescription, Resources
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, ok, problem, warning
from jobmanagers.slurm import admission, sbatch
from jobmanagers.slurm.queue import list_jobs
from jobmanagers.slurm.settings import SlurmSettings
from jobmanagers.slurm.states import entries

WAIT_SECONDS = 30
_JOB_ID = "check"


def probe_controller(settings: SlurmSettings) -> Iterator[Finding]:
    try:
        cluster, config = read_cluster(settings), run(settings, "scontrol", "show", "config")
    except PoolError as error:
        yield problem(f"the controller does not answer: {error}", "see whether sinfo works, and whether munge runs")
        return
    nodes = wording.count(sum(group.count for group in cluster.nodes), "node")
    yield ok(f"the controller answers, and has {nodes} in {wording.count(len(cluster.partitions), 'partition')}")
    if unsized := ",".join(group.names for group in cluster.nodes if group.memory_mib == 1):
        text = f"Slurm gives {unsized[:200]} 1 MiB of memory, so no job that asks for memory can run there"
        yield warning(text, "set RealMemory in slurm.conf; `slurmd -C` on a node prints it")
    if re.search(r"^PrivateData += .*\bjobs\b", config, re.MULTILINE):
        text = "PrivateData hides jobs, so each account may have to list its own"
        yield warning(text, "give the gateway's account AdminLevel=Operator in Slurm, so that one query serves all")


def probe_shared_files(settings: SlurmSettings, context: ProbeContext) -> Iterator[Finding]:
    """Run a small job in a new folder of the account's."""
    try:
        context.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="gridgate-check-", dir=context.folder, ignore_cleanup_errors=True
        ) as folder:
            job = JobDescription(
                "/bin/true",
                folder,
                folder,
                (),
                (("PATH", os.defpath),),
                resources=Resources(wall_time=60),
                run_id=str(os.getpid()),
            )
            yield _run_trial(settings, job, read_cluster(settings), context.account)
    except (PoolError, JobError, OSError, SchedulerBusy, SchedulerUnreachable) as error:
        text = f"a trial job of {context.account} could not be submitted: {error}"
        yield warning(text, "if Slurm needs an account or a QOS, set it for the queue, and try `check --run-jobs`")


def _run_trial(settings: SlurmSettings, job: JobDescription, cluster: Cluster, account: str) -> Finding:
    slurm_id, _ = sbatch.submit(settings, _JOB_ID, job, admission.place(job, None, cluster, settings))
    deadline = time.monotonic() + WAIT_SECONDS
    try:
        while time.monotonic() < deadline:
            rows = list_jobs(settings, [account]).get((account, _JOB_ID, job.run_id), [])
            for entry in entries(job, rows, cluster):
                if entry.status and (outcome := entry.status.outcome):
                    if outcome.fault:
                        remedy = "share the accounts' homes with the nodes, or set gateway.spool_dir to a shared folder"
                        return problem(f"a trial job of {account} failed: {outcome.fault.message}", remedy)
                    return ok(f"a trial job of {account} ran in its own files on {entry.status.host}")
            time.sleep(0.2)
    finally:
        with suppress(PoolError):
            run(settings, "scancel", slurm_id)
    text = f"no trial job ran within {WAIT_SECONDS} s, so it is not known whether the nodes see the homes"
    return warning(text, "check again when the cluster has room")
