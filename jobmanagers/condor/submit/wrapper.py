"""Write the shell script that starts a job on a Unix machine. wrapper.sh says what it does there."""

import glob
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from infoprovider.support.values import replace
from jobmanagers.binaries import is_bare_script
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.submit.arrays import marks_as_glob, shell_words
from jobmanagers.condor.submit.file_transfer import (
    PROGRAM_LINK,
    RETURNED,
    program_on_machine,
    proxy_link,
    proxy_path,
    returns_everything,
    sent_files,
    wrapper_path,
)
from jobmanagers.description import JobDescription
from jobmanagers.faults import using_file
from jobmanagers.start_script import start_command
from jobmanagers.tasks import beside_spool

_BODY = Path(__file__).with_suffix(".sh").read_text()
_FEW_FILES, _SMALL_BYTES = 8, 1 << 20
_SET_BY_HTCONDOR = ("HOME", "TMPDIR", "TMP", "TEMP", "X509_USER_PROXY")  # HTCondor overrides the job's own values


def is_needed_everywhere(job: JobDescription, plan: Plan) -> bool:
    """Tell whether the job needs the wrapper even on a machine that shares its files. Blocks on the disk."""
    if (
        job.scripts
        or job.wrappers
        or job.manager_copies_inputs
        or any(name in _SET_BY_HTCONDOR for name, _ in job.environment)
    ):
        return True
    return plan.options.sends_executable and is_bare_script(job.executable_path)


def needs_wrapper(job: JobDescription, plan: Plan) -> bool:
    """Tell whether the job starts through the wrapper. Java and container jobs never do: a shell cannot start them."""
    is_transferred = plan.transfer is not TransferMode.NO
    return plan.options.universe.is_native and (is_transferred or is_needed_everywhere(job, plan))


def write_wrapper(job: JobDescription, plan: Plan) -> None:
    """Write the wrapper into the job's spool, with the links to the program and the proxy. Blocks on the disk."""
    path, link = Path(wrapper_path(job)), Path(job.spool, PROGRAM_LINK)
    with using_file("the job's file", path):
        path.write_text(wrapper_text(job, plan))
        path.chmod(0o700)
        if program_on_machine(job, plan.options) == PROGRAM_LINK:
            link.unlink(missing_ok=True)
            link.symlink_to(job.executable_path)
        if job.proxy and proxy_path(job, plan) == proxy_link(job):
            with suppress(FileExistsError):
                os.symlink(job.proxy, proxy_link(job))


def wrapper_text(job: JobDescription, plan: Plan) -> str:
    """Return the script: a few lines for this job, and then wrapper.sh."""
    program = os.path.join(os.curdir, program_on_machine(job, plan.options))
    pairs = plan.options.passed_on
    # HTCondor keeps the files of such a job after an eviction, and starts the job again with them.
    resumes = "checkpoint_exit_code" in pairs or pairs.get("when_to_transfer_output", "").upper() == "ON_EXIT_OR_EVICT"
    everything = returns_everything(plan.options)
    variables = {
        "gridgate_returns_everything": "yes" if everything else "",
        "gridgate_sent_program": program if plan.options.sends_executable else "",
        # A job that resumes finds its own earlier results among its inputs.
        "gridgate_drop_inputs": "yes" if everything and not resumes and not _has_small_inputs(job) else "",
        "gridgate_checkpoint_code": pairs.get("checkpoint_exit_code", ""),
    }
    before = [*_set_variables(job), *start_command(job, is_local_file=plan.options.sends_executable)]
    lines = [
        "#!/bin/sh",
        'if ! [ . -ef "$_CONDOR_SCRATCH_DIR" ]; then',
        *_without_transfer(job, plan, before, resumes=resumes),
        "fi",
        f'set -- {shell_words([*before, program])} "$@"',
        *(f"{name}={shell_words([value])}" for name, value in variables.items()),
    ]
    return "\n".join([*lines, _BODY])


def _without_transfer(job: JobDescription, plan: Plan, before: list[str], *, resumes: bool) -> list[str]:
    """Return the lines that start the job where it sees the head node's files. A task first copies its inputs."""
    if not (job.task and job.manager_copies_inputs):
        return [f'exec {shell_words([*before, job.executable_path])} "$@"']
    directory = job.spool + job.directory.removeprefix(job.task.array_spool)
    program, by_folder = job.executable_path, {directory: list[str]()}
    for name, path in dict(sent_files(replace(job, stdin=os.devnull), plan.options)).items():
        if path.is_relative_to(job.directory):
            by_folder.setdefault(os.path.dirname(f"{directory}/{name}"), []).append(str(path))
            if path == Path(job.executable_path):
                program = f"{directory}/{name}"
    steps = [["mkdir", "-p", *by_folder]]
    steps += [["cp", "-RLpf", *paths, folder] for folder, paths in by_folder.items() if paths]
    # As on any other machine, a task that starts again finds nothing of its earlier run.
    stale = [beside_spool(job, RETURNED), *([] if resumes else [directory])]
    lines = [f"[ ! -e {path} ] || command -p rm -rf {path}" for path in (shell_words([each]) for each in stale)]
    lines += [f"command -p {shell_words(step)} || exit 127" for step in steps]
    lines.append(f"cd {shell_words([directory])} || exit 127")
    if program != job.executable_path:
        lines.append(f"[ -x {shell_words([program])} ] || command -p chmod +x {shell_words([program])}")
    return [*lines, f'exec {shell_words([*before, program])} "$@"']


def _has_small_inputs(job: JobDescription) -> bool:
    """Tell whether it costs less to have a task's inputs come back than to find out which of them are unchanged.

    Only an array's inputs are sure to be the same when they are compared on the head node.
    """
    if not job.manager_copies_inputs or len(job.inputs) > _FEW_FILES:
        return False
    candidates = (os.stat(path) for name in job.inputs for path in glob.iglob(marks_as_glob(name), include_hidden=True))
    return all(stat.S_ISREG(found.st_mode) and found.st_size <= _SMALL_BYTES for found in candidates)


def _set_variables(job: JobDescription) -> list[str]:
    """Return the start of a command that sets the variables which HTCondor overrides or a shell drops."""
    assignments = [
        f"{name}={value}"
        for name, value in dict(job.environment).items()
        if name in _SET_BY_HTCONDOR or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
    ]
    if not assignments:
        return []
    # env would take a program with = in its name for one more variable, so nice stands between them.
    return ["/usr/bin/env", "--", *assignments, "/usr/bin/nice", "-n", "0"]
