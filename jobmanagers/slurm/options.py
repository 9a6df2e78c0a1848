"""HTCondor's submit commands in a job for Slurm. Submit files, DRMAA and HTCondor's grid universe all send some."""

import re
from dataclasses import replace

from jobmanagers.condor.options import commands
from jobmanagers.condor.options.commands import Universe, job_universe, refusal, submit_pairs
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError

# fmt: off
# These change nothing for a job that runs in the head node's files, or only label it.
_IGNORED = frozenset({
    "should_transfer_files", "when_to_transfer_output", "transfer_output_files", "preserve_relative_paths",
    "stream_input", "stream_output", "stream_error", "request_disk", "image_size", "notification", "batch_name",
    "description", "job_lease_duration", "deferral_window", "deferral_prep_time", "universe",
})
# fmt: on
_INSTEAD = {
    "requirements": "(platform=...) or (software=...)",
    "accounting_group": "(project=...)",
    "+projectname": "(project=...)",
}


def absorb(job: JobDescription) -> JobDescription:
    """Move the commands that Slurm can honour into the job's own fields. Raises `JobError` for any other."""
    if job.job_type is JobType.CONDOR:
        raise JobError(Cause.UNSUPPORTED, "job_type condor needs HTCondor, and this queue has Slurm", "job_type")
    if not job.placement.condor_submit:
        return job
    job, universe = commands.absorb(job), job_universe(job)
    if not universe.is_native:
        raise refusal(
            "universe", f"only HTCondor has the {universe} universe, and this queue has Slurm", Cause.UNSUPPORTED
        )
    if universe is Universe.PARALLEL:
        job = replace(job, job_type=JobType.MPI)
    for key, value in submit_pairs(job).items():
        job = _with_command(job, key, value)
    return replace(job, placement=replace(job.placement, condor_submit=()))


def _with_command(job: JobDescription, key: str, value: str) -> JobDescription:
    match key, value.lower():
        case "transfer_executable", "true" | "false" as flag:
            return replace(job, machine_has_executable=flag == "false")
        case "hold", "true" | "false" as flag:
            return replace(job, starts_held=flag == "true")
        case "deferral_time", _ if re.fullmatch(r"[0-9]{1,10}", value):
            return replace(job, start_time=int(value))
        case "priority", _ if re.fullmatch(r"-?[0-9]{1,6}", value):
            return replace(job, priority=int(value))
        case _ if key in _IGNORED:
            return job
    advice = f"; use {_INSTEAD[key.lower()]}" if key.lower() in _INSTEAD else ""
    raise refusal(key, f"only HTCondor can honour {value[:60]!r}, and this queue has Slurm{advice}", Cause.UNSUPPORTED)
