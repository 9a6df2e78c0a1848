"""The `condorsubmit` keys that a request may use, and the pairs that decide a job's size and universe.

The server and the client import this module, so it must not load HTCondor's bindings.
"""

import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import StrEnum, auto

from infoprovider.model.platform_names import ANY_PLATFORM
from jobmanagers.condor.options import reserved
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError, did_you_mean


class Universe(StrEnum):
    """The HTCondor universes that a request may name. The gateway runs `local` and `scheduler` jobs as fork jobs."""

    VANILLA = auto()
    JAVA = auto()
    PARALLEL = auto()
    CONTAINER = auto()
    DOCKER = auto()
    LOCAL = auto()
    SCHEDULER = auto()

    @property
    def is_container(self) -> bool:
        return self in (Universe.CONTAINER, Universe.DOCKER)

    @property
    def is_native(self) -> bool:
        """Whether the machine's operating system starts the program itself, with no JVM or container."""
        return self in (Universe.VANILLA, Universe.PARALLEL)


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
# With these the gateway would lose control of the job, so not even a site can allow them.
# Each has the RSL attribute to use instead, if there is one.
_INSTEAD_OF_COMMAND = {
    "executable": "executable", "arguments": "arguments", "args": "arguments", "environment": "environment",
    "env": "environment", "getenv": "environment", "initialdir": "directory", "initial_dir": "directory",
    "iwd": "directory", "input": "stdin", "output": "stdout", "error": "stderr", "queue": "count",
    "allowed_execute_duration": "max_wall_time", "allowed_job_duration": "max_wall_time",
    "log": "", "log_xml": "", "leave_in_queue": "", "x509userproxy": "", "job_ad_information_attrs": "",
    "grid_resource": "", "noop_job": "", "max_materialize": "", "max_idle": "", "include": "",
}
# Real commands that a site may allow. Their refusal must not suggest that they are typing mistakes.
FOR_THE_SITE_TO_ALLOW = frozenset({
    "notify_user", "email_attributes", "run_as_owner", "output_destination", "copy_to_spool",
    "periodic_hold_reason", "periodic_hold_subcode", "periodic_vacate", "transfer_plugins", "dont_encrypt_input_files",
    "dont_encrypt_output_files", "docker_network_type", "docker_override_entrypoint", "container_service_names",
    "job_machine_attrs_history_length", "kill_sig_timeout", "keep_claim_idle", "use_oauth_services", "use_scitokens",
    "scitokens_file", "cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week", "cron_window",
    "cron_prep_time", "match_list_length", "public_input_files", "use_x509userproxy",
})
# fmt: on
GPU_PROPERTY = re.compile(r"require_gpus|gpus_m\w+|\+requiregpus", re.IGNORECASE)
ONLY_IN_UNIVERSES = {
    **dict.fromkeys(("jar_files", "java_vm_args", "java_vm_arguments"), (Universe.JAVA,)),
    **dict.fromkeys(("container_target_dir", "transfer_container"), (Universe.CONTAINER, Universe.DOCKER)),
    "docker_pull_policy": (Universe.DOCKER, Universe.CONTAINER),
}
# These ask for what the gateway does in any case, so they are dropped.
_REDUNDANT_PAIRS = {("use_x509userproxy", "true"), ("getenv", "false")}
# accounting_groups.py checks the values of these.
GROUP_KEYS = ("accounting_group", "+accountinggroup", "+acctgroup", "accounting_group_user")
ENTRYPOINT = "ENTRYPOINT"  # as a container job's executable: the program that its image starts
# With these a running job can edit its own ad, and so its requirements and limits.
_CHIRP = re.compile(r"want_io_proxy|\+want(ioproxy|remoteupdates)")
_MEBIBYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def refusal(key: str, problem: str, cause: Cause = Cause.BAD_VALUE) -> JobError:
    """Return the error that refuses one `condorsubmit` pair."""
    return JobError(cause, f"condorsubmit {key}: {problem}", "condor_submit")


def submit_pairs(job: JobDescription) -> dict[str, str]:
    """Return the job's pairs, with standard spellings of the keys. A later pair overrides an earlier one."""
    given = {_name(key): value.strip() for key, value in job.placement.condor_submit}
    return {key: value for key, value in given.items() if (key, value.lower()) not in _REDUNDANT_PAIRS}


def is_expression(key: str) -> bool:
    """Tell whether the key's value is a ClassAd expression."""
    return key.startswith("+") or key in _EXPRESSIONS


def allowed_by_site(names: Collection[str]) -> set[str]:
    """Return the names of `condor.allow_submit` in lower case. Raises `JobError` for one that no site can allow."""
    for name in names:
        check_possible(_name(name))
    return {_name(name).lower() for name in names}


def check_allowed(key: str, site_allows: Collection[str]) -> None:
    """Raise `JobError` unless a request may use the key at this site. `site_allows` comes from `allowed_by_site`."""
    check_possible(key)
    name = key.lower()
    if name in site_allows or name in GROUP_KEYS:
        return
    remedy = "; the site's admin can add it to condor.allow_submit"
    if _CHIRP.fullmatch(name):
        raise refusal(key, f"this lets a job change its own requirements and limits{remedy}")
    if key.startswith("+"):
        if reserved.has_meaning_to_htcondor(key[1:]):
            raise refusal(key, f"this attribute is reserved, because HTCondor itself defines it{remedy}")
    elif key not in ALLOWED:
        suggestion = "" if key in FOR_THE_SITE_TO_ALLOW else did_you_mean(key, ALLOWED)
        raise refusal(key, f"not a submit command that this site allows{suggestion or remedy}")


def check_possible(key: str) -> None:
    """Raise `JobError` for a key that no site can allow."""
    if not re.fullmatch(r"\+?[A-Za-z][A-Za-z0-9_]*", key):
        raise refusal(repr(key), "this is not the name of a submit command or an attribute")
    if instead := _INSTEAD_OF_COMMAND.get(key):
        raise refusal(key, f"use the RSL attribute {instead}")
    if key in _INSTEAD_OF_COMMAND:
        raise refusal(key, "the gateway sets this command, and a request cannot change it")
    if key.startswith("+") and reserved.is_gateway_only(key[1:]):
        raise refusal(key, "this attribute is reserved; use the submit command or RSL attribute that sets it")


def job_universe(job: JobDescription) -> Universe:
    """Return the universe that the job's type and pairs select. Raises `JobError` if it is not offered."""
    if not job.placement.condor_submit:
        return Universe.PARALLEL if job.job_type is JobType.MPI else Universe.VANILLA
    given = submit_pairs(job)
    implied = Universe.CONTAINER if "container_image" in given else Universe.VANILLA
    if "docker_image" in given:
        implied = Universe.DOCKER
    name = given.get("universe", implied).lower()
    if name not in tuple(Universe):
        instead = _INSTEAD_OF_UNIVERSE.get(name, f"use one of {', '.join(Universe)}")
        raise refusal("universe", f"{name!r} is not offered: {instead}", Cause.UNSUPPORTED)
    if job.job_type is JobType.MPI and name not in (Universe.VANILLA, Universe.PARALLEL):
        raise refusal("universe", f"job_type mpi runs in the parallel universe, not in {name}")
    return Universe.PARALLEL if job.job_type is JobType.MPI else Universe(name)


def absorb(job: JobDescription) -> JobDescription:
    """Move the pairs that give a job's size into the description's own fields, where the site's limits apply.

    This also decides whether the executable is one that each machine has. `transfer_executable` overrides that.
    """
    if _names_systems_own_program(job):
        job = replace(job, machine_has_executable=True)
    if not job.placement.condor_submit:
        return job
    given = submit_pairs(job)
    if "machine_count" in given and job_universe(job) is not Universe.PARALLEL:
        raise refusal("machine_count", "this is for the parallel universe; use count for copies, or cores")
    asked = job.resources
    cores = _agreed("request_cpus", _pop_number(given, "request_cpus", minimum=1), "cores", asked.cores, default=1)
    gpus = _agreed("request_gpus", _pop_number(given, "request_gpus", minimum=0), "gpus", asked.gpus, default=0)
    memory = _agreed("request_memory", _pop_memory(given), "min_memory", asked.min_memory or 0, default=0)
    count = _agreed("machine_count", _pop_number(given, "machine_count", minimum=1), "count", job.count, default=1)
    if asked.max_memory and memory > asked.max_memory:
        raise refusal("request_memory", f"{memory} MiB is more than the request's max_memory, {asked.max_memory}")
    _refuse_unused(given, job_universe(job), gpus)
    resources = replace(asked, cores=cores, gpus=gpus, min_memory=memory or None)
    placement = replace(job.placement, condor_submit=tuple(given.items()))
    return replace(job, resources=resources, count=count, placement=placement)


def _names_systems_own_program(job: JobDescription) -> bool:
    """Tell whether the request names its platforms, and a program that their system provides.

    That is one in /bin on Unix, or a path with a drive letter on Windows. The head node's copy would not run there.
    """
    platforms = [name.lower() for name in job.placement.platforms]
    if not platforms or ANY_PLATFORM in platforms:
        return False
    on_windows = [name.startswith("win") for name in platforms]
    if re.match(r"[A-Za-z]:[\\/]", job.executable):
        return all(on_windows)
    return os.path.dirname(job.executable) == "/bin" and not any(on_windows)


def _agreed(key: str, amount: int | None, attribute: str, asked: int, *, default: int) -> int:
    """Return the amount from a submit command or from the matching RSL attribute. If both give one, they must agree."""
    if amount is None:
        return asked
    if asked not in (default, amount):
        raise refusal(key, f"this asks for {amount}, but the request's {attribute} asks for {asked}; give only one")
    return amount


def _refuse_unused(given: Mapping[str, str], chosen: Universe, gpus: int) -> None:
    """Refuse a pair that HTCondor would silently ignore for this job."""
    for key in given:
        if GPU_PROPERTY.fullmatch(key) and not gpus:
            raise refusal(key, "this chooses among GPUs, but the job asks for none; add (gpus=1)")
        needed = ONLY_IN_UNIVERSES.get(key)
        if needed and chosen not in needed:
            raise refusal(key, f"this is for the {needed[0]} universe, and the job is in the {chosen} universe")


def _name(key: str) -> str:
    """Return a key's standard spelling: a command in lower case, and an attribute as `+Name`."""
    key = re.sub(r"^my\.", "+", key.strip(), flags=re.IGNORECASE)
    # +Requirements is read as the command. As an attribute it would replace the site's requirements too.
    if key.startswith("+") and key.lower() != "+requirements":
        return key
    return key.lower().removeprefix("+")


def _pop_number(given: dict[str, str], key: str, minimum: int) -> int | None:
    if (text := given.pop(key, None)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < minimum:
        raise refusal(key, f"{text!r} is not a whole number of at least {minimum}")
    return int(text)


def _pop_memory(given: dict[str, str]) -> int | None:
    """Remove `request_memory` from the pairs, and return it in MiB."""
    if (text := given.pop("request_memory", None)) is None:
        return None
    if (size := mebibytes(text)) is None:
        raise refusal("request_memory", f"{text!r} is not a size such as 2048 or 2GB")
    return size


def mebibytes(text: str) -> int | None:
    """Return a size such as 2048 or 2GB in MiB, or None if the text is not a size."""
    size = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?|\.[0-9]+) *(?:([kmgt])i?b?)?", text.lower())
    return math.ceil(float(size[1]) * _MEBIBYTES[size[2] or ""]) if size else None
