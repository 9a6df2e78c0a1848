"""The files of a job's directory, as its owner reads and writes them from afar. These calls wait for the disk."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import assert_never

from gateway.agent import messages, workspace
from gateway.agent.messages import Entry, FileQuestion, Piece
from jobmanagers.faults import Cause, JobError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LONGEST_FOLDER = 4096  # as PATH_MAX; every entry of a listing repeats its folder's path


def answer(question: messages.SessionQuestion) -> Piece | list[Entry] | None:
    match question:
        case messages.ReadFile():
            with _explained(question):
                return _read(question)
        case messages.ListFiles():
            with _explained(question):
                return _list(question)
        case messages.WriteFile():
            with _explained(question):
                _write(question)
        case messages.RemoveFile():
            with _explained(question):
                _remove(question)
        case messages.DropDraft(draft):
            with suppress(FileNotFoundError):
                os.unlink(draft)
        case _:
            assert_never(question)
    return None


def _read(question: messages.ReadFile) -> Piece:
    try:
        with _parent(question.root, _resolved(question)) as (folder, name):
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
        return Piece(os.pread(file, size, question.offset) if size > 0 else b"", status.st_size)
    finally:
        os.close(file)


def _write(question: messages.WriteFile) -> None:
    if not question.offset:
        workspace.make_folder(os.path.dirname(question.root))
        workspace.make_folder(question.root)
    if shutil.disk_usage(question.root).free < question.room:
        raise OSError(errno.ENOSPC, "the site's disk has no room for it")
    with open(question.draft, "r+b" if question.offset else "xb") as draft:
        draft.seek(question.offset)
        draft.write(question.data)
        if not question.last:
            return
        draft.flush()
        os.fchmod(draft.fileno(), 0o700 if question.executable else 0o600)
        os.fsync(draft.fileno())
    with _parent(question.root, _resolved(question), make=True) as (folder, name):
        os.replace(question.draft, name, dst_dir_fd=folder)
        os.fsync(folder)


def _remove(question: messages.RemoveFile) -> None:
    """A link itself is removed, never what it names."""
    above, name = os.path.split(question.path)
    with _parent(question.root, [*_resolved(FileQuestion(question.root, above)), name]) as (folder, _):
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)


def _list(question: messages.ListFiles) -> list[Entry]:
    """The path itself comes first. A job's directory is made when it is first needed, and until then is empty."""
    if not (question.path or os.path.lexists(question.root)):
        return [Entry(b"", True, 0, time.time(), True)]
    entries = list(islice(_walk(question), question.most + 2))
    if len(entries) > question.most + 1:
        raise JobError(Cause.LIMIT, f"the folder has more than {question.most} entries, the most that are listed")
    return entries


def _walk(question: messages.ListFiles) -> Iterator[Entry]:
    yield (top := _entry(question.root, question.path))
    unread = [(top.path, 1)] if top.is_folder and question.depth != 0 else []
    while unread:
        path, depth = unread.pop()
        if len(path) > _LONGEST_FOLDER:
            raise JobError(Cause.LIMIT, f"a folder's path is longer than the limit of {_LONGEST_FOLDER} bytes")
        for entry in _children(question.root, path):
            yield entry
            unread += [(entry.path, depth + 1)] if entry.is_folder and depth != question.depth else []


def _children(root: str, path: bytes) -> Iterator[Entry]:
    """What has just gone, is locked, leads outside or is no file cannot be fetched, so it is not offered."""
    with (
        suppress(FileNotFoundError, PermissionError),
        _parent(root, [*_resolved(FileQuestion(root, path)), b"."]) as (folder, _),
    ):
        for name in sorted(map(os.fsencode, os.listdir(folder))):
            with suppress(OSError, JobError):
                # The kernel gives up on a long chain of links far sooner than `_resolved` would.
                status, child = os.stat(name, dir_fd=folder), os.path.join(path, name)
                is_link = stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode)
                entry = _entry(root, child) if is_link else _described(child, status)
                # A link to a folder could make a walk endless.
                if not (is_link and entry.is_folder):
                    yield entry


def _entry(root: str, path: bytes) -> Entry:
    with _parent(root, _resolved(FileQuestion(root, path))) as (folder, name):
        return _described(path, os.lstat(name, dir_fd=folder))


def _described(path: bytes, status: os.stat_result) -> Entry:
    is_folder = stat.S_ISDIR(status.st_mode)
    if not (is_folder or stat.S_ISREG(status.st_mode)):
        raise OSError(errno.EINVAL, "not a plain file")
    return Entry(path, is_folder, status.st_size, status.st_mtime, bool(status.st_mode & stat.S_IXUSR))


def _resolved(question: FileQuestion) -> list[bytes]:
    """The names that lead from the root to the path, with no link among them."""
    above, name = os.path.split(os.fsencode(question.root))
    root = os.path.join(os.path.realpath(above), name)
    try:
        real = os.path.realpath(os.path.join(root, question.path))
    except RecursionError:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
    if os.path.commonpath([root, real]) != root:
        raise JobError(Cause.NOT_AUTHORISED, f"{_shown(question)} leads out of the job's directory")
    return os.path.relpath(real, root).split(b"/")


@contextmanager
def _parent(root: str, names: list[bytes], *, make: bool = False) -> Iterator[tuple[int, bytes]]:
    """The open folder that holds the last name. No link is followed, so one made since `_resolved` is of no use."""
    folder = os.open(root, _FOLDER)
    try:
        for name in names[:-1]:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            above, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(above)
        yield folder, names[-1]
    finally:
        os.close(folder)


@contextmanager
def _explained(question: FileQuestion) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = Cause.UNAVAILABLE if error.errno in (errno.ENOSPC, errno.EDQUOT) else Cause.UNUSABLE_FILE
        raise JobError(cause, f"{_shown(question)}: {error.strerror}") from None


def _shown(question: FileQuestion) -> str:
    return question.path.decode(errors="replace")[:200] or "the job's directory"
