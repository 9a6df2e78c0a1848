"""Fetching a job's files. Their names come from the gateway, so a name alone never allows a file to be replaced."""

import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote_to_bytes

from gateway.client.client import Client
from gateway.client.input_files import PLACEHOLDER, PathName, inner_path
from gateway.client.receipts import Receipt
from gateway.client.request import STDERR, STDOUT, Request
from gateway.client.saving import Place, make_folder, save
from gateway.client.submit_file.user_log import append_events
from gateway.model.documents import FileList, FileRecord, JobRecord, Skipped
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import ENDED, State

SHORT_ID_LENGTH = 8
_MAX_NAMED = 10  # files that are named in warnings, of each kind


@dataclass(frozen=True)
class Collected:
    """What `collect` did.

    Attributes:
        asked: The files that were saved where the request says.
        others: The other files that were saved.
        others_folder: The folder for files that the request names no place for.
        skipped: What could not be fetched, such as links. It is still only at the gateway.
    """

    asked: list[Path]
    others: list[Path]
    others_folder: Path
    skipped: list[Skipped] = field(default_factory=list)


def collect(
    client: Client,
    job: str | JobRecord,
    request: Request | None = None,
    *,
    to: PathName | None = None,
    only: Iterable[str] = (),
    inputs: bool = False,
    streams: bool = False,
) -> Collected:
    """Save a job's results where its request says, and its other new files in a folder of their own.

    Args:
        client: The client of the job's gateway.
        job: The job's id or its record.
        request: Says where the results go. By default, this machine's receipt for the job says so.
        to: A folder to use in place of both the folder of the submission and the job's own folder.
        only: Fetch only these files and folders of the job's directory.
        inputs: Also fetch the inputs that the job has not changed.
        streams: Also fetch stdout and stderr if the request names no file for them.

    Returns:
        The paths that were written, in `.asked` and `.others`, and what was `.skipped`.

    Raises:
        JobError: A call to the gateway failed, or a file could not be read or written. One bad file does not stop the
            others from being saved.
    """
    if isinstance(job, str):
        job = client.statuses([job])[0]
    receipt = _receipt(client, job, request)
    layout = _Layout(job, receipt, None if to is None else Path(to))
    fetch = _Fetch(client, job.id, layout.own_folder, receipt.early_copies)
    only = list(map(inner_path, only))
    listing = _listing(client, job.id, only) if job.has_directory else FileList([])
    asked, others = [], []
    for file in listing.files:
        name = _local_name(file)
        is_wanted = only or layout.is_declared(name) or _is_result(file, inputs=inputs, streams=streams)
        if not is_wanted or name.rpartition("/")[2] == PLACEHOLDER:
            continue
        place, is_asked = layout.place(name)
        if place and (path := fetch.file(file, place)):
            if is_asked and path == place.path:
                asked.append(path)
            else:
                others.append(path)
    for name in listing.empty_folders:
        if place := layout.place(inner_path(name), is_folder=True)[0]:
            fetch.folder(name, place)
    if job.state not in ENDED:
        client.receipts.save(job.id, replace(receipt, early_copies=receipt.early_copies | fetch.stamps))
    elif receipt.log and not only:
        append_events(layout.local(receipt.log), job, receipt.process)
        client.receipts.save(job.id, replace(receipt, log=None))
    fetch.finish(listing.skipped, required={*receipt.results, *only})
    return Collected(asked, others, layout.others_folder, listing.skipped)


def download_all(client: Client, job_id: str, folder: PathName, only: Iterable[str] = ()) -> list[Path]:
    """Copy a job's directory, with its inputs, and return the paths that were written.

    No local file is replaced. If a name is taken, the job's file goes into a folder `job-ID` inside `folder`.

    Args:
        client: The client of the job's gateway.
        job_id: The job.
        folder: Where to put the copy. It is made if it is missing.
        only: Copy only these files and folders of the job's directory.

    Raises:
        JobError: As for `collect`.
    """
    only = list(map(inner_path, only))
    listing = _listing(client, job_id, only)
    fetch = _Fetch(client, job_id, Path(folder, job_folder(job_id)), {})
    paths = [fetch.file(file, Place(Path(folder), _local_name(file))) for file in listing.files]
    for name in listing.empty_folders:
        fetch.folder(name, Place(Path(folder), inner_path(name)))
    fetch.finish(listing.skipped, required=only)
    return [path for path in paths if path]


def results_besides(client: Client, job_id: str, paths: Iterable[str]) -> list[str]:
    """Return the names of the job's results that are not among these files and folders."""
    listing, given = client.listing(job_id), {inner_path(each) for each in paths}
    names = [_local_name(file) for file in listing.files if _is_result(file, inputs=False, streams=True)]
    names += [each.path for each in listing.skipped]
    return [name for name in names if not _enclosing(name, given)]


def job_folder(job_id: str) -> Path:
    """Return the name of the local folder for a job's other files."""
    return Path("job-" + "".join(filter(str.isalnum, job_id[:SHORT_ID_LENGTH])))


class _Layout:
    """Decides where each of a job's files is saved on this machine."""

    def __init__(self, job: JobRecord, receipt: Receipt, to: Path | None) -> None:
        self._receipt = receipt
        self._to = to
        self._new_files_to = self.local(receipt.new_files_to) if receipt.new_files_to else None
        self.own_folder = (to or self._new_files_to or Path()) / job_folder(job.id)
        self.others_folder = to or self.own_folder
        # What a cancelled or unfinished job has written may be partial, and so replaces nothing.
        self._replace_older_than = receipt.made_at if job.state in (State.DONE, State.FAILED) else 0

    def is_declared(self, name: str) -> bool:
        return _enclosing(name, self._receipt.results) is not None

    def place(self, name: str, *, is_folder: bool = False) -> tuple[Place | None, bool]:
        """Return the place, and whether the request asks for it. None is for a file that it sends to /dev/null."""
        if declared := _enclosing(name, self._receipt.results):
            return self._declared_place(self._receipt.results[declared], name[len(declared) + 1 :], is_folder), True
        is_plain = not is_folder and "/" not in name and not name.startswith(".") and name not in (STDOUT, STDERR)
        if self._new_files_to and is_plain:
            return Place(self._new_files_to, name), True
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
        is_named = real == Path(os.path.realpath(named)) and not is_broad
        older_than = self._replace_older_than if is_named else 0
        if inner:
            return Place(target, inner, older_than)
        # A link that the user named as the place for a result is written through, not replaced.
        if target.is_symlink():
            target = real
        return Place(target.parent, target.name or ".", older_than, is_declared_file=not is_folder)


class _Fetch:
    """Saves a job's files. One that fails does not stop the rest: `finish` raises its error."""

    def __init__(self, client: Client, job_id: str, own_folder: Path, early_copies: dict[str, str]) -> None:
        self._client = client
        self._job_id = job_id
        self._own_folder = own_folder
        self._early_copies = early_copies
        self._faults: list[JobError] = []
        self._diverted: list[str] = []
        self.stamps: dict[str, str] = {}

    def file(self, file: FileRecord, wanted: Place) -> Path | None:
        """Save a file at `wanted`, or in the job's own folder if that is taken. Return its path, or None on failure."""
        try:
            for place in self._places(wanted, _local_name(file)):
                stamp = save(self._client, file, place, self._early_copies.get(file.url))
                if stamp is not None:
                    break
        except JobError as error:
            self._defer(error)
            return None
        self.stamps[file.url] = stamp or ""
        if place is not wanted:
            self._diverted.append(f"{wanted.path} is kept as it is, and the job's {file.path} is in {place.path}")
        return place.path

    def folder(self, name: str, wanted: Place) -> None:
        """Make an empty folder at `wanted`, or in the job's own folder if that is taken."""
        try:
            for place in self._places(wanted, inner_path(name)):
                if make_folder(place):
                    break
        except JobError as error:
            self._defer(error)

    def finish(self, skipped: list[Skipped], required: Collection[str]) -> None:
        """Report all that went wrong. A link or special file is an error only if it is `required`."""
        warnings = []
        for each in skipped:
            message = f"{each.path[:200]} of job {self._job_id} is not fetched: {each.reason}"
            if each.unreadable or each.path in required:
                self._faults.append(JobError(Cause.UNUSABLE_FILE, message))
            else:
                warnings.append(message)
        self._warn(self._diverted)
        self._warn(warnings)
        self._warn([str(fault) for fault in self._faults[1:]])
        if self._faults:
            raise self._faults[0]

    def _places(self, wanted: Place, name: str) -> Iterator[Place]:
        """Yield the places to try, in order and without end."""
        yield wanted
        yield Place(self._own_folder, name)
        for number in itertools.count(2):
            yield Place(Path(f"{self._own_folder}.{number}"), name)

    def _defer(self, error: JobError) -> None:
        """Keep an error about one file for `finish`. Raise any other at once."""
        if error.fault.cause is not Cause.UNUSABLE_FILE:
            raise error
        self._faults.append(error)

    def _warn(self, messages: list[str]) -> None:
        for message in messages[:_MAX_NAMED]:
            self._client.warn(message)
        if len(messages) > _MAX_NAMED:
            self._client.warn(f"the same goes for {len(messages) - _MAX_NAMED} more")


def _receipt(client: Client, job: JobRecord, request: Request | None) -> Receipt:
    """Return the saved receipt, with the places that `request` gives if there is one."""
    kept = client.receipts.load(job)
    if request is None:
        return kept or Receipt(job.submitted_at)
    given = Receipt.of(request, job)
    if kept is None:
        return given
    return replace(given, made_at=kept.made_at, log=kept.log, early_copies=kept.early_copies)


def _listing(client: Client, job_id: str, only: list[str]) -> FileList:
    """List the job's directory, or `only` some paths in it."""
    if not only:
        return client.listing(job_id)
    paths = list(dict.fromkeys(only))
    joined = FileList([], [], [])
    for path in paths:
        if not _enclosing(path.rpartition("/")[0], paths):
            listing = client.listing(job_id, path)
            # An older gateway lists everything, whatever path it is asked about.
            joined.files.extend(file for file in listing.files if _enclosing(_local_name(file), [path]))
            joined.empty_folders.extend(listing.empty_folders)
            joined.skipped.extend(listing.skipped)
    return joined


def _is_result(file: FileRecord, *, inputs: bool, streams: bool) -> bool:
    if file.path in (STDOUT, STDERR):
        return streams and file.size > 0
    return inputs or not file.input


def _local_name(file: FileRecord) -> str:
    """Return the file's path with the bytes that the job gave it. macOS takes only UTF-8, so there it has escapes."""
    raw = unquote_to_bytes(file.url.partition("/files/")[2])
    if sys.platform != "darwin" and raw.decode(errors="backslashreplace") == file.path:
        return inner_path(os.fsdecode(raw))
    return inner_path(file.path)


def _enclosing(name: str, candidates: Collection[str]) -> str | None:
    """Return the path itself or the nearest folder that holds it, if one is among the candidates."""
    while name and name not in candidates:
        name = name.rpartition("/")[0]
    return name or None


def _within(path: str, folder: str) -> Path | None:
    """Return the path relative to the folder, or None if it is not inside it."""
    if Path(path).is_relative_to(folder) and ".." not in Path(path).parts:
        return Path(path).relative_to(folder)
    return None
