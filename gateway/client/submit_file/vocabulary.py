"""The names of HTCondor's submit commands. Any other name in a submit file is a variable of the user's own."""

import re
from collections.abc import Mapping
from functools import lru_cache

from gateway.client.submit_file.sources import Command
from jobmanagers.condor.options.commands import ALLOWED, FOR_THE_SITE_TO_ALLOW, GROUP_KEYS
from jobmanagers.faults import did_you_mean

# fmt: off
_OF_THE_CLIENT = {
    "executable", "shell", "arguments", "environment", "getenv", "initialdir", "input", "output", "error", "log",
    "x509userproxy", "allowed_execute_duration", "allowed_job_duration", "max_materialize", "output_directory",
    "transfer_common_input", "project_name",
}
# These tune condor_submit or its own schedd, and change nothing that a job does.
NO_EFFECT = {
    "copy_to_spool", "skip_filechecks", "leave_in_queue", "max_idle", "materialize_max_idle", "keep_claim_idle",
    "job_ad_information_attrs", "submit_event_notes", "submit_event_user_notes", "ulog_execute_attrs", "dagman_log",
    "delegate_job_gsi_credentials_lifetime", "allow_arguments_v1", "allow_environment_v1", "container_is_common",
    "buffer_size", "buffer_block_size", "batch_id", "jobset", "interactive_executable", "interactive_args",
    "+wantdocker",
}
NO_GROWTH = "a request cannot grow later, because the site checks it against its limits"
_NO_MAIL = "the site sends no mail to you; `gridgate wait` tells you when a job has ended"
# The job is still of use without these, but its owner should know.
LEFT_OUT = {
    "notify_user": _NO_MAIL, "email_attributes": _NO_MAIL,
    "run_as_owner": "the site chooses the job's account",
    "+sendcredential": "Kerberos tickets do not go to the site; for a grid proxy, use use_x509userproxy",
    "manifest": "no manifest is made", "manifest_dir": "no manifest is made",
    "log_xml": "the log is written as plain text",
    "skip_if_dataflow": "the job runs even if its outputs are up to date",
    **dict.fromkeys(("periodic_hold_reason", "periodic_hold_subcode"), "the gateway words the reasons for holds"),
    **dict.fromkeys(("retry_request_memory", "retry_request_memory_max", "retry_request_memory_increase",
                     "retry_request_disk"), NO_GROWTH),
}
REFUSED = {
    "grid_resource": "the job goes to the site that --ce names; remove this line and `universe = grid`",
    "remote_initialdir": "to run in a folder of the site's, use RSL with (directory=...)",
    "noop_job": "leave the job out of the `queue` statement",
}
_OTHERS = re.compile(
    r"(request|require)_[a-z]\w+|\w+_oauth_(permissions|resource|options)(_\w+)?|\w+_container_port|tool_daemon_\w+"
    r"|checkpoint_destination|want_io_proxy|want_job_networking|primary_unix_group|on_evict_checks"
    r"|docker_send_credentials|mount_under_scratch|(aws|s3|gs)_(access_key_id|secret_access_key)_file|aws_region"
)
_COMMANDS = {*ALLOWED, *GROUP_KEYS, *FOR_THE_SITE_TO_ALLOW, *_OF_THE_CLIENT, *NO_EFFECT, *LEFT_OUT, *REFUSED}
# HTCondor also takes most commands by the names of the attributes that they set.
_ALIASES = {name.replace("_", ""): name for name in _COMMANDS if name.count("_") and name[:4] != "gpus"} | {
    "cmd": "executable", "args": "arguments", "arguments2": "arguments", "env": "environment",
    "environment2": "environment", "get_env": "getenv", "initial_dir": "initialdir", "iwd": "initialdir",
    "job_iwd": "initialdir", "stdin": "input", "stdout": "output", "stderr": "error", "userlog": "log",
    "jobbatchname": "batch_name", "prio": "priority", "jobprio": "priority", "preferences": "rank",
    "node_count": "machine_count", "nodecount": "machine_count", "jobmaxretries": "max_retries",
    "jobuniverse": "universe", "core_size": "coresize", "use_scitoken": "use_scitokens",
    "+transferoutput": "transfer_output_files", "+requestcpus": "request_cpus",
    "+requestmemory": "request_memory", "+requestgpus": "request_gpus", "+requirements": "requirements",
    "+dockerimage": "docker_image", "+containerimage": "container_image", "+transferinput": "transfer_input_files",
    "+transferoutputremaps": "transfer_output_remaps", "+niceuser": "nice_user",
}
# fmt: on
# These are likely names for variables, and their commands' attributes have other names.
_NOT_ALIASES = {"batchname", "batchid", "maxretries", "maxidle", "retryuntil", "outputdirectory", "projectname"}
_MISTAKES = {"request_cpu", "request_gpu"}  # HTCondor does not take these for resources of the pool's own.


@lru_cache(maxsize=1024)
def standard_name(key: str) -> str | None:
    """Return the command or the +attribute that a name in lower case stands for, or None for any other name."""
    if key in _NOT_ALIASES or key in _MISTAKES:
        return None
    if key in _ALIASES:
        return _ALIASES[key]
    return key if key in _COMMANDS or key.startswith("+") or _OTHERS.fullmatch(key) else None


def by_standard_name(commands: Mapping[str, Command]) -> dict[str, Command]:
    """Rename the commands. As in HTCondor, an attribute wins over a command, and a command over its alias."""
    ordered = sorted(commands, key=lambda key: (key.startswith("+"), standard_name(key) == key))
    return {standard_name(key) or key: commands[key] for key in ordered}


def suggestion(name: str) -> str:
    """Return "; did you mean X?" if the name is like a command's."""
    return did_you_mean(name, _COMMANDS)
