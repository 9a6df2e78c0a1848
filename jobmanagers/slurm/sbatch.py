"""Submits a job with sbatch. Each option is one word, and none has any text of the user's but the allowed project."""

import json
import math
import re
import time

from infoprovider.errors import PoolError
from infoprovider.slurm.commands import CommandFailed, run
from jobmanagers.batch.system import SchedulerBusy, SchedulerNotFound, SchedulerUnreachable
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError, using_file
from jobmanagers.slurm import folder
from jobmanagers.slurm.placement import Target, ranks_per_node
from jobmanagers.slurm.queue import job_name
from jobmanagers.slurm.settings import SlurmSettings

# Without these, Slurm would run a job again after a node's failure, and give it the gateway's resource limits.
_ALWAYS = ("--parsable", "--ignore-pbs", "--no-requeue", "--propagate=NONE", "--open-mode=append", "--chdir=/")
_MAX_COMMENT_LENGTH = 1024
_NOT_RUNNING = re.compile(r"connect failure")
_NO_ANSWER = re.compile(
    r"Unable to contact|timed out|Zero Bytes|Communication|Connection|authentication|munge|standby mode|"
    r"Unexpected message|Unable to establish|resolve|configuration file",
    re.IGNORECASE,
)
_NO_ROOM = re.compile(
    r"MaxSubmit|GrpSubmit|temporarily unavailable|Unable to create job record|inactive or drain|submissions disabled|"
    r"Required node not available"
)


def submit(settings: SlurmSettings, job_id: str, job: JobDescription, target: Target) -> tuple[str, list[str]]:
    """Return the job's id in Slurm, and the options that it asks with. Blocks, and raises as `BatchSystem.submit`."""
    platforms = target.platforms
    if not job.task:  # Only a task's command can depend on its platform, so any one serves.
        platforms = dict(list(platforms.items())[:1])
    size = _size(job, target)
    # srun takes the rest from the job's allocation.
    ranks = [option for option in size if option.startswith(("--ntasks=", "--cpus-per-task="))]
    srun = [f"{settings.bin_dir}/srun", "--export=ALL", *ranks] if job.job_type is JobType.MPI else []
    with using_file("the job's folder", job.spool):
        folder.write_job(job, platforms, srun)
    home, copies = str(folder.folder_of(job)), folder.copies(job)
    request = [*_place(target), *size, *_policy(settings, job)]
    options = [
        *_ALWAYS,
        *request,
        f"--job-name={job_name(job_id, job.run_id)}",
        f"--comment={_comment(job)}",
        f"--export-file={home}/environment",
        f"--output={home.replace('%', '%%')}/log.{'%a' if copies > 1 else 0}",
    ]
    # The wrapper takes the last platform for any other node, so it needs no list of that one's nodes.
    *choices, _ = (word for platform, nodes in platforms.items() for word in (platform.name, nodes))
    script = [str(folder.WRAPPER), home, str(settings.bin_dir), str(copies), *choices]
    try:
        return _sbatch(settings, *options, *script), request
    except JobError:
        folder.forbid_start(job)  # Slurm has too many messages to be sure that this one means "no".
        raise


def _sbatch(settings: SlurmSettings, *arguments: str) -> str:
    try:
        answer = run(settings, "sbatch", *arguments)
    except CommandFailed as error:
        answer = str(error).replace("sbatch: error: ", "")
        if _NO_ROOM.search(answer):
            raise SchedulerBusy(f"Slurm takes no more jobs just now: {answer}") from None
        if _NO_ANSWER.search(answer):
            kind = SchedulerNotFound if _NOT_RUNNING.search(answer) else SchedulerUnreachable
            raise kind(f"Slurm does not answer: {answer}") from None
        if "Invalid job array specification" in answer:
            message = "count is more than this cluster's MaxArraySize allows; submit an array of tasks instead"
            raise JobError(Cause.BAD_VALUE, message, "count") from None
    except PoolError as error:
        raise SchedulerUnreachable(f"Slurm does not answer: {error}") from None
    else:
        if found := re.search(r"^([0-9]+)(;.*)?$", answer, re.MULTILINE):
            return found[1]
    raise JobError(Cause.SCHEDULER, f"Slurm refused the job: {answer[:1000]}")


def _place(target: Target) -> list[str]:
    options = [f"--partition={','.join(target.partitions)}"]
    if target.excluded:
        options.append(f"--exclude={','.join(group.names for group in target.excluded)}")
    return options


def _size(job: JobDescription, target: Target) -> list[str]:
    needs = job.resources
    memory = needs.memory
    if needs.default_memory_limit and not memory:
        # Slurm's own default may be a whole node's memory.
        per_core = min(group.memory_mib // group.cores for group in target.nodes)
        memory = min(needs.default_memory_limit, needs.cores * per_core)
    amounts: dict[str, object]
    if job.job_type is JobType.MPI and not (job.ranks or needs.whole_machine):
        amounts = {"ntasks": job.count, "cpus-per-task": needs.cores, "gpus-per-task": needs.gpus}
        amounts["mem-per-cpu"] = math.ceil(memory / needs.cores)
    else:
        nodes = job.count // folder.copies(job)
        per_node = ranks_per_node(job)
        per_task = max(needs.cores // per_node, 1)
        amounts = {"nodes": nodes, "ntasks": job.ranks or nodes, "cpus-per-task": per_task, "mem": memory}
        if needs.gpus:
            amounts["gres"] = f"gpu:{needs.gpus}"
        if per_node > 1:  # Slurm would fill the first node, and leave one rank for each of the others.
            amounts["mincpus"] = per_node * per_task
        if needs.whole_machine:  # "0" is all the memory. A number of cores would confine each rank to so many.
            amounts |= {"mem": "0", "cpus-per-task": None}
    amounts["time"] = math.ceil((needs.wall_time or 0) / 60)
    if folder.copies(job) > 1:
        amounts["array"] = f"0-{job.count - 1}"
    options = [f"--{name}={amount}" for name, amount in amounts.items() if amount]
    return [*options, "--exclusive"] if needs.whole_machine else options


def _policy(settings: SlurmSettings, job: JobDescription) -> list[str]:
    project = job.project if job.project in settings.projects else None
    delay = max(int((job.start_time or 0) - time.time()) + 1, 0)
    values = {
        "account": project or job.account or job.accounting_group,
        "qos": job.qos,
        "nice": max(-(job.priority or 0), 0),  # Only an admin may raise a job's priority.
        "begin": delay and f"now+{delay}",
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return [*options, "--hold"] if job.starts_held else options


def _comment(job: JobDescription) -> str:
    """Return whose job it is, and the site's attributes, as JSON. What does not fit is left out."""
    fields: dict[str, object] = {}
    if who := job.submitter:
        fields = {"identity": who.identity, "vo": who.vo, "fqan": next(iter(who.fqans), None), "queue": who.queue}
    fields = {name: value for name, value in fields.items() if value} | dict(job.attributes)
    while len(comment := json.dumps(fields, separators=(",", ":"))) > _MAX_COMMENT_LENGTH:
        fields.popitem()
    return comment
