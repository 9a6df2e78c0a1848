"""Creates and removes a job's folders and small files, such as its proxy."""

import os
from contextlib import suppress
from pathlib import Path

from gateway.agent import local_files
from gateway.agent.folders import remove_tree
from gateway.model.request import JobRequest, Spool, is_proxy
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, using_file


def make_folder(folder: str) -> None:
    """Make a private folder of the spool, if it does not exist. Raises `JobError`."""
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        message = f"the spool folder {folder} cannot be made: {error.strerror}; the site's admin must fix that"
        raise JobError(Cause.UNAVAILABLE, message) from error


def make(request: JobRequest, proxy: str | None) -> None:
    """Make all the folders and files that a job needs before stage-in. This is safe to repeat."""
    staging = request.staging
    make_folder(request.description.spool)
    local_files.remove_old_drafts(request.description.spool)
    if request.has_session:
        _make_session(request.description)
    if proxy:
        write_proxy(request.description.spool, proxy)
    write_remote_io_url(request)
    if staging.scratch:
        with using_file("scratch_dir", staging.scratch):
            Path(staging.scratch).mkdir(mode=0o700, exist_ok=True)
    if staging.gass_cache:
        with using_file("gass_cache", staging.gass_cache):
            os.makedirs(os.path.join(staging.gass_cache, "local"), exist_ok=True)


def _make_session(job: JobDescription) -> None:
    """Make the session directory, and the folders in it for stdout and stderr, which the owner cannot make."""
    make_folder(job.directory)
    for attribute, path in (("stdout", job.stdout), ("stderr", job.stderr)):
        if os.path.dirname(os.path.normpath(path)).startswith(f"{job.directory}/"):
            with using_file(attribute, path):
                os.makedirs(os.path.dirname(path), exist_ok=True)


def write_proxy(spool: str, proxy: str) -> None:
    """Write a job's delegated proxy, or its token."""
    make_folder(spool)
    replace_file(Spool(spool).proxy if is_proxy(proxy) else Spool(spool).token, proxy.encode())


def write_remote_io_url(request: JobRequest) -> None:
    """Write the request's `remote_io_url` to the file that the job reads it from. A failure is ignored."""
    if url := request.staging.remote_io_url:
        with suppress(JobError):
            replace_file(Spool(request.description.spool).remote_io_url, f"{url}\n".encode())


def replace_file(path: str, content: bytes) -> None:
    """Replace a file atomically. A running job sees the old content or the new, and no other account sees either."""
    with using_file("the job's file", path):
        with open(f"{path}.new", "wb", opener=local_files.open_private) as new:
            new.write(content)
        os.replace(new.name, path)


def remove_unfinished_transfers(request: JobRequest) -> None:
    """Remove the partial files that a killed agent has left beside a job's inputs and outputs."""
    for transfer in (*request.staging.fetch, *request.staging.deliver):
        with suppress(OSError):
            remove_tree(local_files.arrival_folder(request.description.spool, transfer.destination))


def remove(request: JobRequest) -> None:
    """Remove a job's files. Raises `JobError` if its spool may still be there, as when the home is not mounted."""
    remove_unfinished_transfers(request)
    for path in request.staging.clean_up:
        with suppress(OSError):
            os.unlink(path)
    spool = Spool(request.description.spool)
    # Remove the credential first, so that it goes even if some other file cannot be removed.
    for path in (spool.proxy, spool.token):
        with suppress(OSError):
            os.unlink(path)
    # A task's spool is inside that of its array, which may never have had one, or may just have gone.
    expected = (FileNotFoundError,) if request.description.task else ()
    with using_file("cannot remove", spool.folder), suppress(*expected):
        remove_tree(spool.folder)
    if scratch := request.staging.scratch:
        # The request chose the folder above it, which may never have existed.
        with using_file("cannot remove", scratch), suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            remove_tree(scratch)
