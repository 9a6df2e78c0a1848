"""Render a job and its plan as a submit description, in which the user's text never acts as a macro or a command.

Some values depend on the machine that the job gets. The schedd fills in each `$$([...])` after it has made the match.
Until then those tests are false, so that condor_q shows the job's own program.
"""

import os
import re
from collections.abc import Iterable

import htcondor2

from jobmanagers.condor.expressions import is_plain, string
from jobmanagers.condor.options.commands import ENTRYPOINT, Universe, job_universe, refusal
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.options.site_attributes import identity_attributes
from jobmanagers.condor.placement import needs
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.submit import file_transfer, wrapper
from jobmanagers.condor.submit.arrays import ARRAY_ID
from jobmanagers.condor.submit.scratch_names import check_scratch_names
from jobmanagers.condor.submit.streams import stream_parts
from jobmanagers.condor.tracking.holds import LIMIT_SUBCODES
from jobmanagers.condor.tracking.usage import USAGE_ATTRIBUTES, USAGE_LINES, with_machine_attributes
from jobmanagers.description import JobDescription, Pairs
from jobmanagers.faults import Cause, JobError

JOB_ID = "GridgateJobId"
RUN_ID = "GridgateRunId"
WAITS_FOR_PREFERRED = "GridgateChoosy"  # true while the job waits for the machines that it should try first
KEEP_CLAIM_SECONDS = 5  # how long a machine waits for the next job of a chain, or task of a throttled array

_AWAY = "GridgateAway"  # true if the job cannot use the head node's files on its machine
_MATCHED = "GridgateMatched"
_ON_UNIX = "GridgateOnUnix"
_UNIX_PATH = "/usr/local/bin:/usr/bin:/bin"
_SCRATCH_FOLDER = "#CoNdOrScRaTcHdIr#"  # HTCondor replaces this in a job's environment
_LOGGED_ATTRIBUTES = ("ExitCode", "ExitBySignal", "ExitSignal", *USAGE_ATTRIBUTES)
# A pool can demand units, with SUBMIT_REQUEST_MISSING_UNITS. These are the ones that HTCondor would assume.
_UNITS = {"request_memory": "MB", "request_disk": "KB", "gpus_minimum_memory": "MB"}

Lines = dict[str, str]


def check_values(job: JobDescription, plan: Plan) -> None:
    """Raise `JobError` unless HTCondor will read every file name and value exactly as the request gives it."""
    for names in file_transfer.file_lists(job, plan).values():
        for name in names:
            if not file_transfer.can_be_listed(name):
                raise JobError(Cause.UNSUPPORTED, f"HTCondor cannot transfer a file named {name!r}; rename it")
    if plan.transfer is not TransferMode.NO:
        check_scratch_names(job, plan)
    for stem in stream_parts(job).values():
        check_site_path(stem)
    for key, value in _requested_lines(job, plan).items():
        # Escaping is not always enough, so ask HTCondor how it reads the escaped value.
        if not value.isprintable() or value.endswith("\\") or ("$" in value and _read_back(value) != value):
            raise refusal(key, f"{value[:200]!r} cannot be passed to HTCondor as it is typed")


def submit_description(job_id: str, job: JobDescription, plan: Plan, log: str) -> str:
    """Render the job for condor_submit. `plan` comes from `Admission.check`, so nothing in the request is refused here.

    Raises `JobError` only if HTCondor cannot use the path `log`, which the site chose.
    """
    check_site_path(log)
    lines = {
        "universe": plan.options.universe.value,
        **_program(job, plan),
        **_environment(job, plan),
        **_identity(job, plan),
        **_streams(job, plan),
        **_size(job, plan),
        **_transfer(job, plan),
        **{key: _escape_macros(value) for key, value in _requested_lines(job, plan).items()},
        f"MY.{JOB_ID}": string(job_id),
        **USAGE_LINES,
        "log": log,
        "log_xml": "false",
        "job_ad_information_attrs": ", ".join(_LOGGED_ATTRIBUTES),
        # The gateway has checked the files, and HTCondor would check an output file by emptying it.
        "skip_filechecks": "true",
    }
    if job.task and job.task.is_throttled:
        lines.setdefault("keep_claim_idle", str(KEEP_CLAIM_SECONDS))
    if job.run_id:
        lines[f"MY.{RUN_ID}"] = string(job.run_id)
    lines = with_machine_attributes(lines)
    for command, unit in _UNITS.items():
        if re.fullmatch(r"[0-9.]+", lines.get(command, "")):
            lines[command] += unit
    return "".join(f"{key} = {value}\n" for key, value in lines.items()) + f"queue {queued_copies(job)}\n"


def _requested_lines(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines that hold the request's own text, not yet escaped: requirements, options and file lists."""
    lines = {"requirements": plan.requirements}
    if plan.preference:
        lines["requirements"] += f" && (MY.{WAITS_FOR_PREFERRED} is false || {plan.preference})"
        lines[f"MY.{WAITS_FOR_PREFERRED}"] = "true"
    lines |= {re.sub(r"^\+", "MY.", key): value for key, value in plan.options.passed_on.items()}
    for command, names in file_transfer.file_lists(job, plan).items():
        lines[command] = ", ".join([lines[command], *names] if lines.get(command) else names)
    if plan.transfer is not TransferMode.NO and file_transfer.preserves_paths(job, plan.options):
        lines["preserve_relative_paths"] = "true"
    return lines | _limits(job, lines.get("periodic_hold"))


def _escape_macros(value: str) -> str:
    """Escape each `$` that condor_submit would take for the start of a macro."""
    return re.sub(r"(?<!\$)\$(?=\w*\()", "$(DOLLAR)", value)


def _read_back(value: str) -> str:
    return str(htcondor2.Submit({"value": _escape_macros(value)}).expand("value"))


def check_site_path(path: str) -> None:
    """Raise `JobError` if a path that the site chose, such as an event log's, cannot stand in a submit command."""
    if not is_plain(path):
        raise JobError(Cause.UNAVAILABLE, f"HTCondor cannot use the path {path!r}; the site's admin must move it")


def queued_copies(job: JobDescription) -> int:
    """Return how many entries the job has in HTCondor's queue. All nodes of a parallel job are one entry."""
    return 1 if job_universe(job) is Universe.PARALLEL else job.count


def job_constraint(job_id: str, job: JobDescription) -> str:
    """Return the constraint that selects this run of the job. The id alone repeats after a restart or a reused key."""
    is_this_run = f"({RUN_ID} ?: {string('')}) == {string(job.run_id)}"
    if job.array:
        return f"{ARRAY_ID} == {string(job_id)} && {is_this_run}"
    # The ad of an array's cluster has the id of its first task. To remove that ad would stop the whole array.
    return f"{JOB_ID} == {string(job_id)} && {is_this_run}" + (" && ProcId >= 0" if job.task else "")


def _once_matched(test: str) -> str:
    """Return an expression that is false until the job is matched, and then has the value of `test` on that machine."""
    escaped = test.replace('"', r"\"")
    return f'"$$([{escaped}])" == "true"'


def _in_scratch_folder(plan: Plan) -> str:
    """Return the expression that is true if the job runs in a scratch folder, with its files transferred."""
    return "true" if plan.transfer is TransferMode.YES else _AWAY


def _program(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines for the executable, directory and arguments. Where needed, the wrapper is the executable."""
    executable = job.executable_path if plan.options.sends_executable else job.executable
    if executable == ENTRYPOINT and plan.options.universe.is_container:
        executable = ""
    lines = _path("executable", "Cmd", executable, "/bin/sh") | _path("initialdir", "Iwd", job.directory, "/")
    if job.arguments:
        lines |= _words("arguments", "Arguments", _quoted(job.arguments))
    if not wrapper.needs_wrapper(job, plan):
        return lines
    script = string(file_transfer.wrapper_path(job))
    if plan.transfer is TransferMode.NO:
        return lines | {"MY.Cmd": script}
    wrapped = _ON_UNIX if wrapper.is_needed_everywhere(job, plan) else f"{_in_scratch_folder(plan)} && {_ON_UNIX}"
    lines["MY.Cmd"] = f"{wrapped} ? {script} : {string(executable)}"
    if not plan.options.sends_executable:
        lines["MY.TransferExecutable"] = wrapped
    return lines


def _environment(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines for the environment. A machine that shares the head node's files gets the head node's paths."""
    shared = _variables(job.head_node_environment + job.environment)
    if plan.transfer is TransferMode.NO:
        return _words("environment", "Environment", shared)
    # A container has its own PATH, and on Windows HTCondor gives the job the machine's PATH.
    on_unix = on_windows = job.environment
    if not plan.options.universe.is_container and "+singularityimage" not in map(str.lower, plan.options.passed_on):
        on_unix = (("PATH", _UNIX_PATH), *job.environment)
        on_windows = (("HOME", _SCRATCH_FOLDER), *job.environment)
    away = f"{_ON_UNIX} ? {string(_variables(on_unix))} : {string(_variables(on_windows))}"
    return {"MY.Environment": f"{_AWAY} ? ({away}) : {string(shared)}"}


def _identity(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines that say whose job it is, and that name its proxy.

    The schedd reads the proxy at submission, for attributes such as x509userproxysubject, and HTCondor transfers it.
    A machine that shares the head node's files is not told of it. Its starter would insist on delegating the proxy,
    which fails with some builds of OpenSSL.
    """
    lines = {f"MY.{name}": value for name, value in identity_attributes(job).items()}
    if proxy := file_transfer.proxy_path(job, plan):
        lines[f"MY.{_MATCHED}"] = _once_matched("true")
        lines["MY.x509userproxy"] = f"({_MATCHED} is true && {_AWAY} isnt true) ? undefined : {string(proxy)}"
    return lines


def _streams(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines for stdin, stdout and stderr."""
    lines = _path("input", "In", job.stdin, "/bin/sh")
    parts = stream_parts(job)
    number = "$(Node)" if plan.options.universe is Universe.PARALLEL else "$(Process)"
    if job.writes_beside_spool:
        number = ""
    for command, attribute, path in (("output", "StreamOut", job.stdout), ("error", "StreamErr", job.stderr)):
        lines[command] = parts[path] + number if path in parts else path
        # Streamed output survives if the job is killed. But two streams to one file would overwrite each other.
        can_stream = path != os.devnull and job.stdout != job.stderr and plan.transfer is not TransferMode.NO
        # On Unix only the wrapper keeps HTCondor from dropping the end of a stream.
        can_stream = can_stream and plan.options.universe.is_native
        if can_stream and {f"stream_{command}", f"transfer_{command}"}.isdisjoint(plan.options.passed_on):
            lines[f"MY.{attribute}"] = _in_scratch_folder(plan)
    return lines


def _transfer(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines that say whether files are transferred, and how the scratch folder comes back."""
    lines = {"should_transfer_files": plan.transfer.value}
    if plan.transfer is TransferMode.NO:
        return lines
    # Other lines use these two attributes to adapt to the machine that the job gets.
    lines[f"MY.{_AWAY}"] = _once_matched(f"({plan.shares_files}) isnt true")
    lines[f"MY.{_ON_UNIX}"] = _once_matched(needs.ON_UNIX)
    if plan.transfer is TransferMode.IF_NEEDED:
        # Otherwise the starter decides, and it looks only at the file system domain, in its own configuration.
        lines["MY.ShouldTransferFiles"] = f'{_AWAY} ? "YES" : "IF_NEEDED"'
    if not file_transfer.returns_everything(plan.options):
        return lines
    # By itself HTCondor would bring back no folder.
    lines["MY.TransferOutput"] = '"."'
    lines["MY.TransferOutputRemaps"] = string(file_transfer.remap_to_spool(job))
    if plan.options.passed_on.get("when_to_transfer_output", "ON_EXIT").upper() == "ON_EXIT":
        # With these the files also come back from a job that is cancelled or exceeds a limit.
        lines |= {"MY.WhenToTransferOutput": '"ON_EXIT_OR_EVICT"', "MY.SpoolOnEvict": "false"}
        # Without the command, HTCondor takes the first copy's attribute for it, and refuses the second copy.
        lines["when_to_transfer_output"] = "ON_EXIT"
    return lines


def _size(job: JobDescription, plan: Plan) -> Lines:
    """Return the lines that request cores, memory, GPUs, disk and nodes."""
    resources = job.resources
    memory = resources.memory or plan.default_memory
    asked = {
        "request_cpus": resources.cores,
        "request_memory": memory,
        "request_gpus": resources.gpus,
        "request_disk": (resources.disk or 0) * 1024,
    }
    lines = {command: str(amount) for command, amount in asked.items() if amount}
    if resources.whole_machine:
        # A startd rounds a request up to 128 MiB, which must still fit.
        lines["request_cpus"] = f"TARGET.Cpus ?: {resources.cores}"
        lines["request_memory"] = f"(TARGET.Memory / 128 * 128) ?: {resources.memory or 128}"
    if plan.options.universe is Universe.PARALLEL:
        lines |= {"machine_count": str(job.count), "MY.ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    return lines


def _limits(job: JobDescription, requested_hold: str | None) -> Lines:
    """Return the lines that hold a job when it exceeds a limit. `requested_hold` is the request's `periodic_hold`."""
    resources = job.resources
    # Not allowed_execute_duration: that starts again at each checkpoint, and HTCondor 23.9 was seen to ignore it.
    lines = {"allowed_job_duration": str(resources.wall_time)} if resources.wall_time else {}
    tests = {}
    if resources.cpu_time:
        tests[LIMIT_SUBCODES["max_cpu_time"]] = f"(RemoteUserCpu + RemoteSysCpu > {resources.cpu_time}) is true"
    if resources.max_memory:
        tests[LIMIT_SUBCODES["max_memory"]] = f"(MemoryUsage > {resources.max_memory}) is true"
    if tests:
        lines["periodic_hold"] = " || ".join(tests.values()) + (f" || ({requested_hold})" if requested_hold else "")
        lines["periodic_hold_subcode"] = "".join(f"{test} ? {code} : " for code, test in tests.items()) + "0"
    return lines


def _path(command: str, attribute: str, path: str, placeholder: str) -> Lines:
    """Return the lines for a path.

    No escape gets every path through a submit command, so a path that is not plain is set as the job's attribute.
    """
    return {command: path} if is_plain(path) else {command: placeholder, f"MY.{attribute}": string(path)}


def _words(command: str, attribute: str, words: str) -> Lines:
    """Return the lines for the arguments or the environment, in the same way as `_path`."""
    return {command: f'"{words}"'} if is_plain(words) else {command: '"stand=in"', f"MY.{attribute}": string(words)}


def _quoted(words: Iterable[str]) -> str:
    """Join the words in HTCondor's syntax for arguments and environments."""
    return " ".join(word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'" for word in words)


def _variables(environment: Pairs) -> str:
    return _quoted(f"{name}={value}" for name, value in dict(environment).items())
