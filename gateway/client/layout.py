"""Where each of a job's files is saved on this machine."""

import os
from collections.abc import Collection
from pathlib import Path

from gateway.client.patterns import covers, fixed_folder, is_glob
from gateway.client.receipts import Receipt
from gateway.client.request import STDERR, STDOUT
from gateway.client.saving import Place
from gateway.model.documents import JobRecord
from jobmanagers.states import State

SHORT_ID_LENGTH = 8


def job_folder(job_id: str) -> Path:
    """Return the local folder for a job's other files: `job-ID`, or for a task `job-ID/NUMBER`."""
    whole, _, task = job_id.lstrip("./").partition(".")
    return Path("job-" + "".join(filter(str.isalnum, whole[:SHORT_ID_LENGTH])), "".join(filter(str.isdigit, task)))


class Layout:
    """Decides the place of each file of a job. `among_tasks` says that other tasks' files go to `to` as well."""

    def __init__(self, job: JobRecord, receipt: Receipt, to: Path | None, *, among_tasks: bool) -> None:
        self._receipt = receipt
        self._to = to
        self._globs = [name for name, path in receipt.results.items() if is_glob(name) and path.endswith(f"/{name}")]
        self._new_files_to = self.local(receipt.new_files_to) if receipt.new_files_to else None
        self.own_folder = (to or self._new_files_to or Path()) / job_folder(job.id)
        self.others_folder = to or self.own_folder
        # With no receipt, the tasks' outputs still come together, as they would in the folder of the submission.
        self._gathered: list[str] = []
        if among_tasks:
            self.others_folder = to / str(job.task) if to else self.own_folder
            self._gathered = [] if receipt.folder else [name.rstrip("/") for name in job.outputs]
        # What a cancelled or unfinished job has written may be partial, and so replaces nothing.
        self._replace_older_than = receipt.made_at if job.state in (State.DONE, State.FAILED) else 0

    def is_declared(self, name: str) -> bool:
        return enclosing(name, self._receipt.results) is not None

    def place(self, name: str, *, is_folder: bool = False) -> tuple[Place | None, bool]:
        """Return the place, and whether the request asks for it. None is for a file that it sends to /dev/null."""
        if declared := enclosing(name, self._receipt.results):
            return self._declared_place(self._receipt.results[declared], name[len(declared) + 1 :], is_folder), True
        if name in (STDOUT, STDERR):
            return Place(self.others_folder, name), False
        for pattern in self._globs:
            if covers(pattern, name):
                return self._matched_place(pattern, name), True
        if self._new_files_to and not is_folder and "/" not in name and not name.startswith("."):
            return Place(self._new_files_to, name), True
        if enclosing(name, self._gathered) or any(covers(pattern, name) for pattern in self._gathered):
            return Place(self.others_folder.parent, name), False
        return Place(self.others_folder, name), False

    def local(self, path: str) -> Path:
        """Return a path from the receipt: moved into the folder `to`, or else relative to the current folder."""
        if self._to and self._receipt.folder and (inner := _within(path, self._receipt.folder)):
            return self._to / inner
        return _within(path, os.getcwd()) or Path(path)

    def _declared_place(self, named: str, inner: str, is_folder: bool) -> Place | None:
        """Return the place for a result that the request sends to `named`, or for the path `inner` inside it."""
        if named == os.devnull:
            return None
        target = self.local(named)
        real = Path(os.path.realpath(target))
        # `transfer_output_files = out/` sends results to the folder of the submission. That names no file to replace.
        is_broad = Path(self._receipt.folder or "/").is_relative_to(real)
        older_than = 0 if is_broad else self._may_replace(named)
        if inner:
            return Place(target, inner, older_than)
        # A link that the user named as the place for a result is written through, not replaced.
        if target.is_symlink():
            target = real
        return Place(target.parent, target.name or ".", older_than, is_declared_file=not is_folder)

    def _matched_place(self, pattern: str, name: str) -> Place:
        """Return the place for a file that a glob matches. Only the glob's fixed folder is the user's choice."""
        fixed = fixed_folder(pattern)
        folder = self._receipt.results[pattern].removesuffix(pattern) + fixed
        return Place(self.local(folder), name.removeprefix(fixed).lstrip("/"), self._may_replace(folder))

    def _may_replace(self, named: str) -> float:
        """Return the time before which a file there may be replaced. It is 0 if `to` has moved the path elsewhere."""
        is_moved = self._to and os.path.realpath(self.local(named)) != os.path.realpath(named)
        return 0 if is_moved else self._replace_older_than


def enclosing(name: str, candidates: Collection[str]) -> str | None:
    """Return the path itself or the nearest folder that holds it, if one is among the candidates."""
    while name and name not in candidates:
        name = name.rpartition("/")[0]
    return name or None


def _within(path: str, folder: str) -> Path | None:
    """Return the path relative to the folder, or None if it is not inside it."""
    if Path(path).is_relative_to(folder) and ".." not in Path(path).parts:
        return Path(path).relative_to(folder)
    return None
