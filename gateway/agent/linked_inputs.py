"""A job's uploads that are hard links to its owner's store. These calls block on the disk.

A job has links while it waits, and its own copies from just before it runs. When it is done, the large copies that it
has not changed become links again. Two lists in its spool say which files are which.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from gateway.agent import inputs, local_files
from gateway.agent.beneath import open_parent, shown
from gateway.agent.input_store import LARGE_BYTES, InputStore
from gateway.agent.session import move_in
from gateway.model.checksums import file_version
from gateway.model.request import Spool
from jobmanagers.faults import Cause, Fault, JobError

_LINKS, _COPIES = "linked-inputs", "copied-inputs"


class Input(NamedTuple):
    """A file in a job's directory that came from the store."""

    path: bytes
    digest: str
    version: str = ""  # of a link, its inode; of a copy, its `file_version`


class LinkedInputs:
    """The links of the job whose directory is `root`. Only `copy` may run while another thread uses the store."""

    def __init__(self, store: InputStore, root: str) -> None:
        self._store = store
        self._root = root
        self._spool = Spool(os.path.dirname(root))

    def exist(self) -> bool:
        return os.path.exists(self._spool.file(_LINKS))

    def link(self, files: list[Input], executables: Iterable[bytes] = ()) -> None:
        """Put files that the store has into the job's directory."""
        if not files:
            return
        inodes = [file._replace(version=str(self._store.path(file.digest).stat().st_ino)) for file in files]
        # The list comes first: a link that is not in it would still be one when the job runs.
        self._add_to_list(_LINKS, inodes)
        drafts, programs = {}, set(executables)
        with self._changing_links(files):
            for file in files:
                stored = self._store.path(file.digest)
                drafts[file.path] = draft = local_files.new_draft(self._root)
                if file.path in programs:
                    stored.chmod(0o700)
                try:
                    os.link(stored, draft)
                except OSError:  # The file system has no hard links, or this file has as many as it allows.
                    _copy(stored, draft, is_executable=file.path in programs)
                    local_files.sync([draft])
            move_in(self._root, drafts)
            for draft in drafts.values():
                draft.unlink(missing_ok=True)  # A rename does nothing if the job has that link already.

    def links(self) -> list[Input]:
        """Return the links that are still in their places."""
        return [file for file in self._read_list(_LINKS) if self._is_link(file)]

    def damage(self, links: Iterable[Input]) -> Fault | None:
        """Return the fault for the first link that no longer has its digest, if there is one."""
        for file in links:
            if not self._store.is_intact(self._path(file), file.digest):
                message = f"the input {shown(file.path)} was damaged at the site after it arrived; submit the job again"
                return Fault(Cause.TRANSFER, message)
        return None

    def copy(self, links: list[Input], executables: Iterable[bytes]) -> dict[Input, Path | None]:
        """Copy each link to a draft. A file gets None if the disk has no room for it."""
        drafts: dict[Input, Path | None] = {}
        programs = set(executables)
        for file in links:
            drafts[file] = draft = local_files.new_draft(self._root)
            try:
                _copy(self._path(file), draft, is_executable=file.path in programs)
            except OSError as error:
                draft.unlink(missing_ok=True)
                drafts[file] = None
                if not local_files.is_disk_full(error):
                    raise
        local_files.sync(filter(None, drafts.values()))
        return drafts

    def use_copies(self, drafts: dict[Input, Path | None]) -> None:
        """Replace the links with the drafts that `copy` made. Raises `JobError` if a file is damaged or has no copy."""
        try:
            if fault := self.damage(drafts):
                raise JobError.of(fault)
            for file in (file for file, draft in drafts.items() if not draft):
                self._take_from_store(file)
            with self._changing_links(drafts):
                move_in(self._root, {file.path: draft for file, draft in drafts.items() if draft})
        finally:
            for draft in filter(None, drafts.values()):
                draft.unlink(missing_ok=True)
        large = [file for file in drafts if self._path(file).stat().st_size >= LARGE_BYTES]
        self._add_to_list(_COPIES, [file._replace(version=self._version(file)) for file in large])
        Path(self._spool.file(_LINKS)).unlink(missing_ok=True)

    def link_again(self) -> None:
        """Replace each unchanged copy with a link, if the store still has the file."""
        unchanged = [file for file in self._read_list(_COPIES) if self._version(file) == file.version]
        stored = [file for file in unchanged if self._store.has(file.digest)]
        self.link([file for file in stored if _mode(self._path(file)) == _mode(self._store.path(file.digest))])

    def unlink(self) -> None:
        """Remove the links, so that the store need not check its files again when the job's directory has gone."""
        links = self.links()
        with self._changing_links(links):
            for file in links:
                with open_parent(self._root, file.path.split(b"/")) as (folder, name):
                    os.unlink(name, dir_fd=folder)

    def _changing_links(self, files: Iterable[Input]) -> AbstractContextManager[None]:
        return self._store.changing_links({file.digest for file in files})

    def _take_from_store(self, file: Input) -> None:
        """Make a link the job's own file without a copy. Raises `JobError` if another job has the file too."""
        path = self._path(file)
        if path.stat().st_nlink == 2:
            self._store.drop(file.digest)
        if path.stat().st_nlink > 1:
            message = f"the site's disk has no room for the job's own copy of {shown(file.path)}; restart the job later"
            raise JobError(Cause.TRANSFER, message)

    def _path(self, file: Input) -> Path:
        return Path(self._root, os.fsdecode(file.path))

    def _is_link(self, file: Input) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._path(file).lstat()
            # The store may have dropped its name for the file, and a spool that was moved has other inodes.
            return str(status.st_ino) == file.version or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1)
        return False

    def _version(self, file: Input) -> str:
        with suppress(FileNotFoundError, NotADirectoryError):
            return file_version(self._path(file).lstat())
        return ""

    def _add_to_list(self, name: str, files: list[Input]) -> None:
        if files:
            with open(self._spool.file(name), "a") as listing:
                # Each line starts with its newline, in case a crash has cut the last one short.
                listing.writelines(f"\n{file.path.hex()} {file.digest} {file.version}" for file in files)
            local_files.sync([listing.name])

    def _read_list(self, name: str) -> list[Input]:
        """Return the last entry for each path."""
        with suppress(FileNotFoundError):
            lines = Path(self._spool.file(name)).read_text(errors="replace").splitlines()
            rows = [row for row in map(str.split, lines) if len(row) == len(Input._fields)]
            return list({path: Input(bytes.fromhex(path), digest, version) for path, digest, version in rows}.values())
        return []


def _copy(source: Path, draft: Path, *, is_executable: bool) -> None:
    local_files.clone(source, draft)
    inputs.finish_draft(draft, is_executable=is_executable)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)
