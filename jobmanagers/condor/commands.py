"""Which `condorsubmit` pairs a request may hold, and those of them that the gateway itself must understand."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import StrEnum, auto

from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError, did_you_mean


class Universe(StrEnum):
    VANILLA = auto()
    JAVA = auto()
    PARALLEL = auto()
    CONTAINER = auto()
    DOCKER = auto()
    LOCAL = auto()
    SCHEDULER = auto()


_INSTEAD_OF_UNIVERSE = {
    "standard": "HTCondor has dropped it; use (job_type=condor) with a program that saves its own checkpoints",
    "pvm": "HTCondor has dropped it; use (job_type=mpi), which runs in the parallel universe",
    "mpi": "use (job_type=mpi), which runs in the parallel universe",
    "vm": "use the container universe",
    "grid": "submit to the other site directly",
}

# fmt: off
_EXPRESSIONS = frozenset({
    "requirements", "rank", "require_gpus", "periodic_hold", "periodic_release", "periodic_remove", "on_exit_hold",
    "on_exit_hold_reason", "on_exit_hold_subcode", "on_exit_remove", "retry_until", "deferral_time",
    "concurrency_limits_expr", "job_max_vacate_time", "max_job_retirement_time", "next_job_start_delay",
})
FILE_TRANSFER = frozenset({
    "when_to_transfer_output", "transfer_input_files", "transfer_output_files", "transfer_output_remaps",
    "transfer_checkpoint_files", "preserve_relative_paths", "jar_files",
})
_OTHERS = frozenset({
    "universe", "should_transfer_files", "transfer_executable", "transfer_input", "transfer_output", "transfer_error",
    "max_transfer_input_mb", "max_transfer_output_mb", "stream_input", "stream_output", "stream_error",
    "encrypt_input_files", "encrypt_output_files", "encrypt_execute_directory", "request_cpus", "request_memory",
    "request_gpus", "request_disk", "machine_count", "gpus_minimum_capability", "gpus_maximum_capability",
    "gpus_minimum_memory", "gpus_minimum_runtime", "cuda_version", "priority", "nice_user", "accounting_group",
    "concurrency_limits", "batch_name", "description", "notification", "hold", "max_retries", "success_exit_code",
    "checkpoint_exit_code", "erase_output_and_error_on_restart", "kill_sig", "remove_kill_sig", "hold_kill_sig",
    "want_graceful_removal", "job_lease_duration", "deferral_window", "deferral_prep_time", "image_size", "coresize",
    "stack_size", "load_profile", "job_machine_attrs", "java_vm_args", "java_vm_arguments",
    "container_image", "container_target_dir", "transfer_container", "docker_image", "docker_pull_policy",
})
ALLOWED = _EXPRESSIONS | FILE_TRANSFER | _OTHERS
# These would take the job out of the gateway's hands, so not even a site can allow them.
_INSTEAD_OF_COMMAND = {
    "executable": "executable", "arguments": "arguments", "args": "arguments", "environment": "environment",
    "env": "environment", "getenv": "environment", "initialdir": "directory", "initial_dir": "directory",
    "iwd": "directory", "input": "stdin", "output": "stdout", "error": "stderr", "queue": "count",
    "allowed_execute_duration": "max_wall_time", "allowed_job_duration": "max_wall_time",
    "log": "", "log_xml": "", "leave_in_queue": "", "x509userproxy": "", "job_ad_information_attrs": "",
    "grid_resource": "", "noop_job": "", "max_materialize": "", "max_idle": "", "include": "",
}
# Real commands, which are not to be taken for slips of the pen.
_FOR_THE_SITE_TO_ALLOW = frozenset({
    "accounting_group_user", "notify_user", "email_attributes", "run_as_owner", "output_destination", "copy_to_spool",
    "periodic_hold_reason", "periodic_hold_subcode", "periodic_vacate", "transfer_plugins", "dont_encrypt_input_files",
    "dont_encrypt_output_files", "docker_network_type", "docker_override_entrypoint", "container_service_names",
    "job_machine_attrs_history_length", "kill_sig_timeout", "keep_claim_idle", "use_oauth_services", "use_scitokens",
    "scitokens_file", "cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week", "cron_window",
    "cron_prep_time", "match_list_length", "public_input_files", "use_x509userproxy",
})
# fmt: on
_SO_ANYWAY = {("use_x509userproxy", "true"), ("getenv", "false")}
_OWN_ATTRIBUTES = re.compile(
    r"gridgate.*|owner|user|osuser|ntdomain|x509.*|authtoken.*|cmd|args|arguments|env|environment|iwd|in|out|err"
    r"|userlog.*|ulog.*|dagman.*|job(universe|status|materialize.*)|clusterid|procid|globaljobid|qdate"
    r"|leavejobinqueue|isnoopjob|noopjob.*|periodic.*|onexit.*|allowed(job|execute)duration|request(cpus|memory|gpus)"
    r"|(min|max)hosts|gridresource|managed.*|shouldtransferfiles|filesystemdomain|exit(code|signal|bysignal)"
    r"|remote(usercpu|syscpu)|memoryusage|residentsetsize|remotehost|jobadinformationattrs|shadowbday"
    r"|transferexecutable|wantparallelscheduling|scheduler|match_.*"
    # An attribute with the name of a scope would stand in for the machine, in the site's clause too.
    r"|my|target|other|self|parent|root|toplevel|currenttime"
)
# With these a running job can edit its own ad, and so its requirements and limits.
_CHIRP = re.compile(r"want_io_proxy|\+want(ioproxy|remoteupdates)")
_OTHER_PEOPLE = re.compile(r"acctgroupuser|accountinggroup|runasowner|notifyuser|submitter.*")
_MEBIBYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def refusal(key: str, problem: str, cause: Cause = Cause.BAD_VALUE) -> JobError:
    return JobError(cause, f"condorsubmit {key}: {problem}", "condor_submit")


def commands(job: JobDescription) -> dict[str, str]:
    """The pairs by name: a command in lower case, an attribute as `+Name`. A later pair overrides an earlier one."""
    given = {_name(key): value.strip() for key, value in job.placement.condor_submit}
    return {key: value for key, value in given.items() if (key, value.lower()) not in _SO_ANYWAY}


def flag(given: Mapping[str, str], key: str, *, default: bool) -> bool:
    """HTCondor would take an expression too, which the gateway could not follow."""
    word = given.get(key, str(default)).lower()
    if word not in ("true", "false"):
        raise refusal(key, f"{given[key]!r} is not true or false")
    return word == "true"


def is_expression(key: str) -> bool:
    return key.startswith("+") or key in _EXPRESSIONS


def check_allowed(key: str, value: str, account: str, site_allows: Collection[str]) -> None:
    if not re.fullmatch(r"\+?[A-Za-z][A-Za-z0-9_]*", key):
        raise refusal(repr(key), "this is not the name of a submit command or an attribute")
    if key in _INSTEAD_OF_COMMAND:
        instead = _INSTEAD_OF_COMMAND[key]
        raise refusal(key, f"use the RSL attribute {instead}" if instead else "the gateway keeps this to itself")
    name = key.lower()
    if key.startswith("+") and _OWN_ATTRIBUTES.fullmatch(name[1:]):
        raise refusal(key, "this attribute is reserved; use the submit command or RSL attribute that sets it")
    if name in {_name(allowed).lower() for allowed in site_allows}:
        return
    if name == "+accountinggroup" and re.fullmatch(rf'\\?"[\w.-]+\.{re.escape(account)}\\?"', value):
        return
    if _CHIRP.fullmatch(name):
        raise refusal(key, "this lets a job change its own requirements and limits; the site may allow it")
    if key.startswith("+"):
        if _OTHER_PEOPLE.fullmatch(name[1:]):
            raise refusal(key, f"this could pass the job off as another user's than {account}; the site may allow it")
    elif key not in ALLOWED:
        look_alike = "" if key in _FOR_THE_SITE_TO_ALLOW else did_you_mean(key, ALLOWED)
        remedy = look_alike or "; its admin can add one to condor.allow_submit"
        raise refusal(key, f"not a submit command that this site allows{remedy}")


def universe(job: JobDescription) -> Universe:
    given = commands(job)
    implied = Universe.CONTAINER if "container_image" in given else Universe.VANILLA
    name = given.get("universe", Universe.DOCKER if "docker_image" in given else implied).lower()
    if name not in tuple(Universe):
        instead = _INSTEAD_OF_UNIVERSE.get(name, f"use one of {', '.join(Universe)}")
        raise refusal("universe", f"{name!r} is not offered: {instead}", Cause.UNSUPPORTED)
    if job.job_type is JobType.MPI and name not in (Universe.VANILLA, Universe.PARALLEL):
        raise refusal("universe", f"job_type mpi runs in the parallel universe, not in {name}")
    return Universe.PARALLEL if job.job_type is JobType.MPI else Universe(name)


def absorb(job: JobDescription) -> JobDescription:
    """Moves what the pairs say of a job's size into the description, where the site's limits apply to it."""
    given = commands(job)
    if not job.placement.condor_submit:
        return job
    if "machine_count" in given and universe(job) is not Universe.PARALLEL:
        raise refusal("machine_count", "this is for the parallel universe; use count for copies, or cores")
    resources = replace(
        job.resources,
        cores=_number(given, "request_cpus", least=1) or job.resources.cores,
        gpus=_number(given, "request_gpus", least=0) or job.resources.gpus,
        min_memory=_memory(given) or job.resources.min_memory,
    )
    count = _number(given, "machine_count", least=1) or job.count
    placement = replace(job.placement, condor_submit=tuple(given.items()))
    return replace(job, resources=resources, count=count, placement=placement)


def _name(key: str) -> str:
    key = re.sub(r"^my\.", "+", key.strip(), flags=re.IGNORECASE)
    # As an attribute it would replace the site's own clause too.
    return key if key.startswith("+") and key.lower() != "+requirements" else key.lower().removeprefix("+")


def _number(given: dict[str, str], key: str, least: int) -> int | None:
    if (text := given.pop(key, None)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise refusal(key, f"{text!r} is not a whole number of at least {least}")
    return int(text)


def _memory(given: dict[str, str]) -> int | None:
    if (text := given.pop("request_memory", None)) is None:
        return None
    size = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *(?:([kmgt])i?b?)?", text.lower())
    if not size:
        raise refusal("request_memory", f"{text!r} is not a size such as 2048 or 2GB")
    return math.ceil(float(size[1]) * _MEBIBYTES[size[2] or ""])
