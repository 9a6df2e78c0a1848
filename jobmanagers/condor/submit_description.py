"""A job and its plan as the lines of a submit description, in which the user's text stays text."""

import os
import re
from collections.abc import Iterable

import htcondor2

from jobmanagers.condor.commands import Universe, refusal, universe
from jobmanagers.condor.expressions import is_plain, string
from jobmanagers.condor.planner import Plan
from jobmanagers.condor.requirements import Transfer
from jobmanagers.condor.streams import stream_parts
from jobmanagers.description import JobDescription, JobType, Pairs
from jobmanagers.faults import Cause, JobError

JOB_ID = "GridgateJobId"
CHOOSY = "GridgateChoosy"  # true while the job keeps to the machines that it should try first
CHECKPOINT_EXIT_CODE = 85
LIMIT_SUBCODES = {"max_cpu_time": 9001, "max_memory": 9002}  # marks a hold as the gateway's own
# The schedd works this out once it has matched the job to a machine.
_IS_AWAY = '"$$([(TARGET.FileSystemDomain == MY.FileSystemDomain) is true])" == "false"'

Lines = dict[str, str]


def submit_description(job_id: str, job: JobDescription, plan: Plan, log: str, preference: str = "") -> str:
    requirements = plan.requirements + (f" && (MY.{CHOOSY} is false || {preference})" if preference else "")
    theirs = {re.sub(r"^\+", "MY.", key): value for key, value in plan.passed_on.items()}
    if job.job_type is JobType.CONDOR:
        theirs.setdefault("checkpoint_exit_code", str(CHECKPOINT_EXIT_CODE))
    theirs |= _carried_files(job, plan) | _limits(job, theirs.get("periodic_hold"))
    lines = {
        "universe": plan.universe.value,
        **_program(job, plan),
        **_surroundings(job, plan),
        **_streams(job, plan),
        **_size(job, plan),
        "should_transfer_files": plan.transfer.value,
        **{key: _as_typed(key, value) for key, value in ({"requirements": requirements} | theirs).items()},
        **({f"MY.{CHOOSY}": "true"} if preference else {}),
        f"MY.{JOB_ID}": string(job_id),
        "log": _plain(log),
        "job_ad_information_attrs": "RemoteHost, ExitCode, ExitBySignal, ExitSignal",
        # The gateway has checked the files, and HTCondor's way to check an output is to empty it.
        "skip_filechecks": "true",
    }
    return "".join(f"{key} = {value}\n" for key, value in lines.items()) + f"queue {queued_copies(job)}\n"


def queued_copies(job: JobDescription) -> int:
    """The nodes of a parallel job are one entry in the queue."""
    return 1 if universe(job) is Universe.PARALLEL else job.count


def job_constraint(job_id: str) -> str:
    return f"{JOB_ID} == {string(job_id)}"


def _program(job: JobDescription, plan: Plan) -> Lines:
    executable = job.executable_path if plan.sends_executable else job.executable
    lines = _path("executable", "Cmd", executable, "/bin/sh") | _path("initialdir", "Iwd", job.directory, "/")
    if job.arguments:
        lines |= _words("arguments", "Arguments", _quoted(job.arguments))
    return lines


def _surroundings(job: JobDescription, plan: Plan) -> Lines:
    """At home a job has the head node's paths, its proxy's among them. Elsewhere HTCondor brings it the proxy."""
    at_home, away = _variables(job.head_node_environment + job.environment), _variables(job.environment)
    if plan.stays_home:
        return _words("environment", "Environment", at_home)
    lines = {"MY.Environment": f"{_IS_AWAY} ? {string(away)} : {string(at_home)}"}
    if job.proxy:
        lines["MY.x509userproxy"] = f"{_IS_AWAY} ? {string(job.proxy)} : undefined"
    if plan.transfer is Transfer.IF_NEEDED:
        # Left to itself a starter goes by its own configuration, which need not be what its machine advertises.
        lines["MY.ShouldTransferFiles"] = f'{_IS_AWAY} ? "YES" : "IF_NEEDED"'
    return lines


def _streams(job: JobDescription, plan: Plan) -> Lines:
    lines = _path("input", "In", job.stdin, "/bin/sh")
    parts = stream_parts(job)
    number = "$(Node)" if plan.universe is Universe.PARALLEL else "$(Process)"
    for command, path in (("output", job.stdout), ("error", job.stderr)):
        lines[command] = _plain(parts[path]) + number if path in parts else path
    return lines


def _size(job: JobDescription, plan: Plan) -> Lines:
    resources = job.resources
    asked = {"request_cpus": resources.cores, "request_memory": resources.memory, "request_gpus": resources.gpus}
    lines = {command: str(amount) for command, amount in asked.items() if amount}
    if resources.whole_machine:
        # A startd rounds a request up to 128 MiB, which must still fit.
        lines["request_cpus"] = f"TARGET.Cpus ?: {resources.cores}"
        lines["request_memory"] = f"(TARGET.Memory / 128 * 128) ?: {resources.memory or 128}"
    if plan.universe is Universe.PARALLEL:
        lines |= {"machine_count": str(job.count), "MY.ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    return lines


def _limits(job: JobDescription, their_hold: str | None) -> Lines:
    resources = job.resources
    # Not allowed_execute_duration: that starts again at each checkpoint, and 23.9 was seen to overlook it.
    lines = {"allowed_job_duration": str(resources.wall_time)} if resources.wall_time else {}
    tests = {}
    if resources.cpu_time:
        tests[LIMIT_SUBCODES["max_cpu_time"]] = f"(RemoteUserCpu + RemoteSysCpu > {resources.cpu_time}) is true"
    if resources.max_memory:
        tests[LIMIT_SUBCODES["max_memory"]] = f"(MemoryUsage > {resources.max_memory}) is true"
    if tests:
        lines["periodic_hold"] = " || ".join([*tests.values(), *([f"({their_hold})"] if their_hold else [])])
        lines["periodic_hold_subcode"] = "".join(f"{test} ? {code} : " for code, test in tests.items()) + "0"
    return lines


def _carried_files(job: JobDescription, plan: Plan) -> Lines:
    """Staged files follow the job to a machine that does not share the head node's, and keep their places."""
    if plan.transfer is Transfer.NO:
        return {}
    theirs, inputs = plan.passed_on, _names(job, job.inputs)
    # The streams have other names on the machine, and come back by themselves.
    streams = _names(job, (job.stdout, job.stderr))
    outputs = [name for name in _names(job, job.outputs) if not os.path.isabs(name) and name not in streams]
    # People name a folder without its slash too, and seldom give one an extension.
    may_be_folders = [name for name in outputs if "/" in name or "." not in name]
    in_folders = may_be_folders or any(path.endswith("/") for path in job.outputs)
    lines = {}
    if inputs:
        lines["transfer_input_files"] = _file_list(theirs.get("transfer_input_files"), inputs)
    # By itself HTCondor brings back every new file, but no folder, and it is no fault if one is missing.
    if outputs and ("transfer_output_files" in theirs or in_folders):
        lines["transfer_output_files"] = _file_list(theirs.get("transfer_output_files"), outputs)
    if any("/" in name and not os.path.isabs(name) for name in (*inputs, *outputs)):
        lines["preserve_relative_paths"] = theirs.get("preserve_relative_paths", "true")
    return lines


def _names(job: JobDescription, paths: Iterable[str]) -> list[str]:
    """Relative for what is in the job's directory, absolute for the rest."""
    inside = os.path.join(os.path.normpath(job.directory), "")
    return list(dict.fromkeys(os.path.normpath(path).removeprefix(inside) for path in paths))


def _file_list(theirs: str | None, names: list[str]) -> str:
    for name in names:
        if "," in name or not is_plain(name):
            raise JobError(Cause.UNSUPPORTED, f"HTCondor cannot transfer a file named {name!r}; rename it")
    return ", ".join([theirs, *names] if theirs else names)


def _path(command: str, attribute: str, path: str, stand_in: str) -> Lines:
    """No escape gets every path through a submit command, so an awkward one is set as the job's attribute."""
    return {command: path} if is_plain(path) else {command: stand_in, f"MY.{attribute}": string(path)}


def _words(command: str, attribute: str, words: str) -> Lines:
    return {command: f'"{words}"'} if is_plain(words) else {command: '"stand=in"', f"MY.{attribute}": string(words)}


def _quoted(words: Iterable[str]) -> str:
    return " ".join(word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'" for word in words)


def _variables(environment: Pairs) -> str:
    return _quoted(f"{name}={value}" for name, value in dict(environment).items())


def _plain(path: str) -> str:
    if not is_plain(path):
        raise JobError(Cause.UNAVAILABLE, f"HTCondor cannot use the path {path!r}; the site's admin must move it")
    return path


def _as_typed(key: str, value: str) -> str:
    """Hides what would be a macro. HTCondor's own reading of the line then shows whether that was enough."""
    escaped = re.sub(r"(?<!\$)\$(?=\w*\()", "$(DOLLAR)", value)
    if not value.isprintable() or value.endswith("\\") or ("$" in value and _expanded(escaped) != value):
        raise refusal(key, f"{value[:200]!r} cannot be passed to HTCondor as it is typed")
    return escaped


def _expanded(value: str) -> str:
    return str(htcondor2.Submit({"value": value}).expand("value"))
