"""Listing a job's directory a page at a time. What cannot be fetched is listed too, with the reason."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import closing
from urllib.parse import quote

import msgspec

from gateway.agent import inputs
from gateway.agent.beneath import open_parent, resolve
from gateway.agent.folders import Cursor
from gateway.agent.messages import MAX_PATH_LENGTH, Entry, ListFiles, Page
from jobmanagers.faults import JobError

_PAGE_BYTES = 4 << 20  # of paths


def list_page(question: ListFiles) -> Page:
    """Return the next page of entries, in sorted order, after the path `question.after`."""
    entries: list[Entry] = []
    size = 0
    with closing(_Walk(question).entries()) as walk:
        for entry in walk:
            if len(entries) >= question.limit or size > _PAGE_BYTES:
                return Page(entries, is_last=False)
            entries.append(entry)
            size += len(entry.path)
    return Page(entries, is_last=True)


class _Walk:
    """A depth-first walk of the path that a `ListFiles` names."""

    def __init__(self, question: ListFiles) -> None:
        self._question = question
        self._root = question.root
        self._inputs = inputs.input_stamps(question.root)

    def entries(self) -> Generator[Entry, None, None]:
        question = self._question
        resolved = resolve(self._root, question.path)
        with open_parent(self._root, resolved) as (folder, name), closing(Cursor(folder)) as cursor:
            top = self._describe_top(os.lstat(name, dir_fd=folder))
            names = []
            if top.is_folder and question.depth != 0:
                names = cursor.enter(name)
                top = _mark_if_empty(top, names)
            if question.after is None:
                yield top
            yield from self._walk_below(cursor, names)

    def _describe_top(self, status: os.stat_result) -> Entry:
        path = self._question.path
        if stat.S_ISDIR(status.st_mode) and os.path.islink(os.path.join(os.fsencode(self._root), path)):
            return self._describe_link(path)
        return self._describe(path, status)

    def _walk_below(self, cursor: Cursor, names: list[bytes]) -> Iterator[Entry]:
        """Yield the entries below the cursor's folder, which holds `names`. Skip those that were on earlier pages."""
        question = self._question
        last_listed = (question.after or b"").split(b"/")
        # Each level is a folder's path, and the names in it that are still to be visited.
        levels = [(question.path, iter(names))]
        while levels:
            folder, remaining = levels[-1]
            name = next(remaining, None)
            if name is None:
                levels.pop()
                if levels:
                    cursor.leave()
                continue
            path = os.path.join(folder, name)
            parts = path.split(b"/")
            is_new = parts > last_listed
            # A folder from an earlier page is entered only if that page ended inside it.
            if not is_new and parts != last_listed[: len(parts)]:
                continue
            try:
                entry = self._describe_child(cursor.fd, name, path)
                if entry.is_folder and len(levels) != question.depth:
                    children = cursor.enter(name)
                    entry = _mark_if_empty(entry, children)
                    levels.append((path, iter(children)))
            except FileNotFoundError:
                continue  # The job has just removed it.
            except OSError as error:
                entry = Entry(path, problem=error.strerror or str(error), unreadable=True)
            if is_new:
                yield entry

    def _describe_child(self, folder: int, name: bytes, path: bytes) -> Entry:
        if len(quote(path)) > MAX_PATH_LENGTH:
            return Entry(path, problem="its path is too long for a request; pack it into an archive", unreadable=True)
        status = os.lstat(name, dir_fd=folder)
        if not stat.S_ISLNK(status.st_mode):
            return self._describe(path, status)
        try:
            # The kernel gives up on a long chain of links far sooner than `resolve` would.
            os.stat(name, dir_fd=folder)
        except OSError as error:
            return Entry(path, problem=f"it is a link that leads nowhere: {error.strerror}")
        return self._describe_link(path)

    def _describe_link(self, path: bytes) -> Entry:
        """Describe the file that a link leads to, or say why the link cannot be fetched."""
        try:
            with open_parent(self._root, resolve(self._root, path)) as (folder, name):
                status = os.lstat(name, dir_fd=folder)
        except JobError:
            return Entry(path, problem="it is a link that leads out of the job's directory")
        if stat.S_ISDIR(status.st_mode):
            # To follow it could make the walk endless.
            return Entry(path, problem="it is a link to a folder")
        return self._describe(path, status)

    def _describe(self, path: bytes, status: os.stat_result) -> Entry:
        is_folder = stat.S_ISDIR(status.st_mode)
        if not is_folder and not stat.S_ISREG(status.st_mode):
            return Entry(path, problem="it is not a plain file")
        executable = bool(status.st_mode & stat.S_IXUSR)
        is_input = inputs.stamp(path, status) in self._inputs
        return Entry(path, is_folder, status.st_size, status.st_mtime, executable, is_input, etag=inputs.etag(status))


def _mark_if_empty(entry: Entry, names: list[bytes]) -> Entry:
    return msgspec.structs.replace(entry, is_empty_folder=not names)
