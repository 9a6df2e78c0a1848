"""The shell code that runs the site's scripts on a job's machine, and then becomes the job."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jobmanagers.binaries import is_bare_script, read_header
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError, describe_error

if TYPE_CHECKING:  # Commands that only read the settings start faster without Twisted.
    from jobmanagers.manager import Outcome

_MAX_BYTES = 100_000  # it travels as one argument, and Linux allows 128 KiB

# A script runs in a function, as in ARC, so that it can use `return`. Its first argument is ARC's stage 1.
# If the shell ends before the job has started, the trap says why. `exit` sets it again, in case a script set its own.
_HEAD = """export RUNTIME_JOB_DIR=$PWD
gridgate_directory=$PWD
gridgate_source() {{ local gridgate_text=$1; shift; eval "$gridgate_text"; }}
gridgate_fail() {{
  local message="the job was not started, because the runtime environment $gridgate_runtime $1 $2"
  trap - EXIT
  echo "$message" >|"$gridgate_directory"/{mark}
  echo "$message" >&2
  builtin exit 1
}}
gridgate_watch() {{ trap 'gridgate_fail "exited with" $?' EXIT; }}
exit() {{ local status=${{1:-$?}}; [ "$BASH_SUBSHELL" != 0 ] || gridgate_watch; builtin exit "$status"; }}
"""
_SOURCE = """gridgate_runtime={runtime}
gridgate_watch
gridgate_source {arguments} </dev/null || gridgate_fail returned $?
cd "$gridgate_directory" || exit
"""


def start_command(job: JobDescription, *, is_local_file: bool = True) -> list[str]:
    """Return the words that go before the job's program and arguments. Blocks on the disk, and raises `JobError`.

    `is_local_file` says that the program is the head node's file of that name.
    """
    shell = [job.shell] if is_local_file and is_bare_script(job.executable_path) else []
    wrappers = [word for path in job.wrappers for word in bash_command(_site_script("wrapper", path), path)]
    return [*wrappers, *_source_scripts(job), *shell]


def with_script_failure(job: JobDescription, outcome: "Outcome") -> "Outcome":
    """If one of the site's scripts kept the job from starting, return that fault in place of the exit code."""
    if not job.scripts or outcome.exit_code != 1 or outcome.fault:
        return outcome
    mark = Path(job.directory, _failure_mark(job))
    if not os.path.isfile(mark):
        return outcome
    message = read_header(str(mark)).decode(errors="replace").strip()
    with suppress(OSError):
        mark.unlink()
    return replace(outcome, exit_code=None, fault=Fault(Cause.NOT_EXECUTABLE, message, "software"))


def _failure_mark(job: JobDescription) -> str:
    """Return the name of the file that says why. It comes back with the job's results."""
    return f".gridgate-failed-{job.run_id}"


def _source_scripts(job: JobDescription) -> list[str]:
    if not job.scripts:
        return []
    code = _HEAD.format(mark=_failure_mark(job))
    for script in job.scripts:
        text = _site_script(f"runtime environment {script.runtime}", script.path)
        arguments = shlex.join([text, "1", *script.options])
        code += _SOURCE.format(arguments=arguments, runtime=shlex.quote(script.runtime))
    if len(code.encode()) > _MAX_BYTES:
        raise JobError(Cause.LIMIT, f"the job's runtime environments and their options exceed {_MAX_BYTES} bytes")
    return bash_command(f'{code}trap - EXIT; unset -f exit; exec "$@"', "gridgate")


def bash_command(code: str, name: str) -> list[str]:
    """Return the words that run the code, with `name` as its $0. Any further words are its arguments."""
    # With -p, bash reads no start-up file and no function that the job's environment names.
    return ["/bin/bash", "-p", "-c", code, name]


def _site_script(title: str, path: str) -> str:
    try:
        return read_script(path)
    except ValueError as error:
        raise JobError(Cause.UNAVAILABLE, f"the {title} is broken, and the site's admin must fix it: {error}") from None


def read_script(path: str) -> str:
    """Return a script's text, with Unix line ends. Raises ValueError."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(describe_error(error)) from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    if "\0" in text or len(text.encode()) > _MAX_BYTES:
        raise ValueError(f"{path} is not a script of at most {_MAX_BYTES} bytes")
    return text
