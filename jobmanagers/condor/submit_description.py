"""A job and its plan as the lines of a submit description, in which the user's text stays text."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath

import htcondor2

from jobmanagers.condor.commands import Universe, refusal, universe
from jobmanagers.condor.expressions import is_plain, string
from jobmanagers.condor.planner import Plan
from jobmanagers.condor.requirements import Transfer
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
    theirs |= _carried_files(job, plan) | _limits(job, theirs.get("periodic_hold"))
    lines = {
        "universe": plan.universe.value,
        **_program(job, plan),
        **_surroundings(job, plan),
        **_streams(job, plan),
        **_size(job, plan),
        "should_transfer_files": plan.transfer.value,
        **({"checkpoint_exit_code": str(CHECKPOINT_EXIT_CODE)} if job.job_type is JobType.CONDOR else {}),
        **{key: _as_typed(key, value) for key, value in ({"requirements": requirements} | theirs).items()},
        **({f"MY.{CHOOSY}": "true"} if preference else {}),
        f"MY.{JOB_ID}": string(job_id),
        "log": _plain(log),
        "job_ad_information_attrs": "RemoteHost",
        # The gateway has checked the files, and HTCondor's way to check an output is to empty it.
        "skip_filechecks": "true",
    }
    return "".join(f"{key} = {value}\n" for key, value in lines.items()) + f"queue {queued_copies(job)}\n"


def queued_copies(job: JobDescription) -> int:
    """The nodes of a parallel job are one entry in the queue."""
    return 1 if universe(job) is Universe.PARALLEL else job.count


def job_constraint(job_id: str) -> str:
    return f"{JOB_ID} == {string(job_id)}"


def stream_parts(job: JobDescription) -> dict[str, str]:
    """Copies cannot share a file, so each writes its own: for each stream's file, the stem of its parts."""
    streams = {job.stderr: "stderr", job.stdout: "stdout"} if job.count > 1 else {}
    return {path: f"{job.spool}/{name}." for path, name in streams.items() if path != os.devnull}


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
    for command, attribute, path in (("output", "Out", job.stdout), ("error", "Err", job.stderr)):
        if path in parts:
            lines[command] = _plain(parts[path]) + number
        else:
            lines |= _path(command, attribute, path, f"/{command}")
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
    lines = {"allowed_execute_duration": str(resources.wall_time)} if resources.wall_time else {}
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
    """Staged files follow the job to a machine that does not share the head node's."""
    if plan.transfer is Transfer.NO:
        return {}
    lines = {}
    if job.inputs:
        theirs = plan.passed_on.get("transfer_input_files")
        lines["transfer_input_files"] = ", ".join(filter(None, [theirs, _file_list(job, job.inputs)]))
    # By itself HTCondor brings back every new file, but no folder.
    outputs = [path for path in job.outputs if PurePath(path).is_relative_to(job.directory)]
    if any(os.path.dirname(path) != job.directory for path in outputs):
        lines["transfer_output_files"] = plan.passed_on.get("transfer_output_files") or _file_list(job, outputs)
    return lines


def _file_list(job: JobDescription, paths: Iterable[str]) -> str:
    """A path in the job's directory is named by its first part, so that it keeps its place."""
    inside = (PurePath(path) for path in paths)
    names = [p.relative_to(job.directory).parts[0] if p.is_relative_to(job.directory) else str(p) for p in inside]
    for name in names:
        if "," in name or not is_plain(name):
            raise JobError(Cause.UNSUPPORTED, f"HTCondor cannot transfer a file named {name!r}; rename it")
    return ", ".join(dict.fromkeys(names))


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
