"""Checks the files that a job names. The agent runs these as the job's account, so it has the job's permissions."""

import errno
import os
import stat

from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, using_file

# Machines that share the head node's files still each have their own programs in these.
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/")


def is_installed(path: str) -> bool:
    """Tell whether the path is in a system folder, where each machine has its own copy."""
    return os.path.normpath(path).startswith(_SYSTEM_FOLDERS)


def crlf_error(path: str) -> JobError:
    message = f"executable {path} has Windows line ends (CRLF), so Unix cannot start it; convert it with dos2unix"
    return JobError(Cause.NOT_EXECUTABLE, message, "executable")


def check_streams(job: JobDescription) -> None:
    """Raise `JobError` unless the job can enter its directory, read its stdin, and write its stdout and stderr."""
    with using_file("directory", job.directory):
        os.stat(os.path.join(job.directory, os.curdir))
    for attribute, path in (("stdout", job.stdout), ("stderr", job.stderr)):
        if not path.startswith(job.spool):
            with using_file(attribute, path):
                _check_writable(path)
    with using_file("stdin", job.stdin):
        _check_access(job.stdin, os.R_OK)


def check_executable(path: str, access: int = os.X_OK) -> None:
    """Raise `JobError` unless the path is a plain file that this account has the given access to."""
    with using_file("executable", path):
        mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode) or not os.access(path, access):
        raise JobError(Cause.NOT_EXECUTABLE, f"executable {path}: not a file that this account may run", "executable")


def check_inputs(job: JobDescription, listed: str) -> None:
    """Raise `JobError` unless each file in `listed`, a value of transfer_input_files, can be read.

    URLs are skipped: HTCondor fetches those on the machine that runs the job.
    """
    for name in map(str.strip, listed.split(",")):
        if name and "://" not in name:
            with using_file("transfer_input_files", path := os.path.join(job.directory, name)):
                _check_access(path, os.R_OK)


def _check_writable(path: str) -> None:
    if os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    _check_access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK)


def _check_access(path: str, access: int) -> None:
    os.stat(path)
    if not os.access(path, access):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
