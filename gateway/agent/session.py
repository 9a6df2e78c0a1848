"""Reads and writes the files of a job's directory for its remote owner. These calls block on the disk."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import assert_never

from gateway.agent import inputs, local_files, messages, workspace
from gateway.agent.beneath import open_parent, resolve, shown
from gateway.agent.listing import list_page
from gateway.agent.messages import NO_ROOM, Entry, FileQuestion, Page, Piece
from jobmanagers.faults import Cause, JobError

_STORAGE_ERRORS = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN)


def answer(question: messages.SessionQuestion) -> object:
    """Carry out one file operation, and return its result if it has one. Raises `JobError`."""
    if isinstance(question, messages.DropDraft):
        with storage_errors(question.draft), suppress(FileNotFoundError):
            os.unlink(question.draft)
        return None
    with _as_job_errors(question):
        match question:
            case messages.ReadFile():
                return _read(question)
            case messages.ReadSmallFiles():
                return _read_small_files(question)
            case messages.ListFiles():
                return _list(question)
            case messages.WriteFile():
                _write(question)
            case messages.RemoveFile():
                _remove(question)
            case _:
                assert_never(question)
    return None


def _read(question: messages.ReadFile, *, all_or_nothing: bool = False) -> Piece:
    try:
        with open_parent(question.root, resolve(question.root, question.path)) as (folder, name):
            # To open a FIFO would otherwise wait for ever.
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        if question.missing_is_empty:
            return Piece(b"", 0)
        raise
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a plain file")
        size = min(question.size, status.st_size - question.offset)
        if all_or_nothing and size < status.st_size:
            size = 0
        return Piece(os.pread(file, size, question.offset) if size > 0 else b"", status.st_size, inputs.etag(status))
    finally:
        os.close(file)


def _read_small_files(question: messages.ReadSmallFiles) -> dict[bytes, Piece]:
    pieces, room = {}, question.size
    for path in question.paths:
        with suppress(OSError, JobError):  # The owner then asks for this file alone, and is told what is wrong.
            piece = _read(messages.ReadFile(question.root, path, question.root_was_made, 0, room), all_or_nothing=True)
            room -= len(piece.data)
            if len(piece.data) == piece.file_size:
                pieces[path] = piece
    return pieces


def _write(question: messages.WriteFile) -> None:
    """Write one piece of an upload to its draft file. After the last piece, move the draft into place."""
    make_room(question.root, question.room)
    if question.draft:
        _write_draft(question, Path(question.draft))
        return
    draft = local_files.new_draft(question.root)
    try:
        _write_draft(question, draft)
    finally:
        draft.unlink(missing_ok=True)


def _write_draft(question: messages.WriteFile, path: Path) -> None:
    with open(path, "r+b" if question.offset else "xb") as draft:
        draft.seek(question.offset)
        draft.write(question.data)
        if not question.last:
            return
        draft.flush()
        inputs.finish_draft(draft.fileno(), is_executable=question.executable)
        os.fsync(draft.fileno())
    move_in(question.root, {question.path: path})


def make_room(root: str, room: int) -> None:
    """Make the job's directory if it is missing. Raises OSError unless its disk has `room` bytes free."""
    if not os.path.isdir(root):
        workspace.make_folder(os.path.dirname(root))
        workspace.make_folder(root)
    if shutil.disk_usage(root).free < room:
        raise OSError(errno.ENOSPC, "the site's disk has no room for it")


def move_in(root: str, drafts: Mapping[bytes, Path]) -> None:
    """Move drafts to their paths in the job's directory, as its inputs. Their names are on the disk afterwards."""
    inputs.record_inputs(root, {path: draft.stat() for path, draft in drafts.items()})
    for path, draft in drafts.items():
        with storage_errors(shown(path)), open_parent(root, resolve(root, path), make=True) as (folder, name):
            os.replace(draft, name, dst_dir_fd=folder)
    local_files.sync({os.path.join(root, os.fsdecode(os.path.dirname(path))) for path in drafts})


def _remove(question: messages.RemoveFile) -> None:
    """Remove a file or an empty folder. For a link, remove the link and never its target."""
    above, name = os.path.split(question.path)
    with open_parent(question.root, [*resolve(question.root, above), name]) as (folder, _):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.rmdir(name, dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)


def _list(question: messages.ListFiles) -> Page:
    """List a page of files. A job's directory is made when it is first needed, and is listed as empty until then."""
    if not (question.root_was_made or question.path or os.path.lexists(question.root)):
        return Page([Entry(b"", is_folder=True, modified=time.time())], is_last=True)
    return list_page(question)


@contextmanager
def _as_job_errors(question: FileQuestion) -> Iterator[None]:
    """Like `storage_errors`, but first check that the job's directory is there, if it must be."""
    if question.root_was_made:
        try:
            os.lstat(question.root)
        except OSError as error:
            raise _storage_error(question.root, error) from None
    with storage_errors(shown(question.path)):
        yield


@contextmanager
def storage_errors(name: str) -> Iterator[None]:
    """Turn an OSError into a `JobError`. A failure of the site's storage gets the cause TRANSFER."""
    try:
        yield
    except OSError as error:
        if error.errno in _STORAGE_ERRORS:
            raise _storage_error(name, error) from None
        if local_files.is_disk_full(error):
            raise JobError(Cause.UNAVAILABLE, f"{name}: {error.strerror}", NO_ROOM) from None
        raise JobError(Cause.UNUSABLE_FILE, f"{name}: {error.strerror}") from None


def _storage_error(path: str, error: OSError) -> JobError:
    advice = "try again later, or tell the site's admin"
    return JobError(Cause.TRANSFER, f"the job's files cannot be reached ({path}: {error.strerror}); {advice}")
