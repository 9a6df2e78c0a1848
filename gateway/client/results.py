"""Fetching a job's files. Their names come from the gateway, so a name alone never allows a file to be replaced."""

import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateway.client.client import Client
from gateway.client.copies import Copy
from gateway.client.fetching import Fetch, Troubles, local_name
from gateway.client.input_files import PLACEHOLDER, PathName, inner_path
from gateway.client.layout import Layout, enclosing, job_folder
from gateway.client.receipts import Receipt
from gateway.client.request import STDERR, STDOUT, Request
from gateway.client.saving import Place
from gateway.client.submit_file.user_log import append_events
from gateway.client.tasks import ENDED_TASKS
from gateway.model.documents import FileList, FileRecord, JobRecord, Skipped
from jobmanagers.arrays import PLATFORM, TASK, fill, task_id
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import ENDED


@dataclass(frozen=True)
class Collected:
    """What `collect` did.

    Attributes:
        asked: The files that were saved where the request says.
        others: The other files that were saved.
        others_folder: The folder for files that the request names no place for. It has placeholders if an
            array's tasks have a folder each, as with `initialdir = run$(Process)`.
        skipped: What could not be fetched, such as links. It is still only at the gateway.
        unchanged: Those of the files that an earlier call had saved, and that were not fetched again.
    """

    asked: list[Path]
    others: list[Path]
    others_folder: Path
    skipped: list[Skipped] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)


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

    For an array, do so for each task that has ended. A file that is here from an earlier call is not fetched again.

    Args:
        client: The client of the job's gateway.
        job: The id or the record of a job, an array or a task.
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
    collector = Collector(client, job, request, to=to, only=only, inputs=inputs, streams=streams)
    collector.add_all()
    return collector.finish()


class Collector:
    """Saves the results of a job, or of an array's tasks as they are added. The arguments are those of `collect`."""

    def __init__(
        self,
        client: Client,
        job: JobRecord,
        request: Request | None = None,
        *,
        to: PathName | None = None,
        only: Iterable[str] = (),
        inputs: bool = False,
        streams: bool = False,
    ) -> None:
        self._client = client
        self._job = job
        self._receipt = _receipt(client, job, request)
        self._to = None if to is None else Path(to)
        self._only = list(map(inner_path, only))
        self._inputs = inputs
        self._streams = streams
        self._troubles = Troubles()
        folder = Layout(job, self._receipt, self._to, among_tasks=False).others_folder
        self._collected = Collected([], [], folder)
        self.left_out: str | None = None  # a task's result that `only` does not cover

    def add_all(self, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Save the files of the job, or of all the array's tasks that have ended. `progress` counts those tasks."""
        client, job = self._client, self._job
        if job.tasks is None:
            self.add(job, _listing(client, job.id, self._only) if job.has_directory else FileList([]))
            return
        if job.has_expired:
            raise JobError(Cause.UNUSABLE_FILE, "the job's files have expired")
        if self._inputs and job.has_directory:
            self.add(job, client.listing(job.id))
        known = client.receipts.copies(job.id).jobs()
        ended = list(client.tasks(job.id).numbers(*ENDED_TASKS))
        done = itertools.count(1)
        # Small files come with their listing, but not those of a task whose files are probably here.
        for is_known in (True, False):
            numbers = (number for number in ended if (task_id(job.id, number) in known) == is_known)
            for task, listing in client.task_files(job.id, numbers, contents=not is_known):
                self.add(task, listing)
                progress(next(done), len(ended))
        if self._only and not (self._collected.asked or self._collected.others):
            self._troubles.defer(JobError(Cause.UNUSABLE_FILE, f"no task that has ended has {self._only[0]}"))

    def add(self, job: JobRecord, listing: FileList | JobError) -> None:
        """Save the files of the job or of one task. `listing` is an error if they cannot be reached."""
        if isinstance(listing, JobError):
            self._troubles.defer(listing)
            return
        receipt = self._receipt.for_job(job) if job.tasks is None else Receipt(job.submitted_at)
        among_tasks = job.id != self._job.id
        layout = Layout(job, receipt, self._to, among_tasks=among_tasks)
        fetch = Fetch(self._client, job.id, job.ended_at, layout.own_folder, self._troubles)
        if self._only and self._job.tasks is not None:
            listing = self._chosen(job, listing)
        self._add_files(listing.files, layout, fetch)
        for name in listing.empty_folders:
            if place := layout.place(inner_path(name), is_folder=True)[0]:
                fetch.folder(name, place)
        if receipt.log and job.state in ENDED and not self._only:
            self._log(job, layout.local(receipt.log), receipt.process)
        self._troubles.skip(job.id, listing.skipped, required={*receipt.results, *self._only})
        self._collected.skipped.extend(listing.skipped)
        self._collected.unchanged.extend(fetch.unchanged)

    def finish(self) -> Collected:
        """Warn about all that went wrong and raise the first error, or else return what was saved.

        More tasks may be added afterwards, and the next call is about only those.
        """
        collected, self._collected = self._collected, Collected([], [], self._collected.others_folder)
        self._troubles.report(self._client)
        return collected

    def _add_files(self, files: Iterable[FileRecord], layout: Layout, fetch: Fetch) -> None:
        wanted, asked = [], set()
        for file in files:
            name = local_name(file)
            # An unchanged input is fetched only if it may be one of the outputs that the job must make.
            is_declared = layout.is_declared(name) and (self._job.outputs or not file.input)
            is_wanted = self._only or is_declared or _is_result(file, self._inputs, self._streams)
            if not (is_wanted or name in (STDOUT, STDERR)) or name.rpartition("/")[2] == PLACEHOLDER:
                continue
            place, is_asked = layout.place(name)
            # A stream that was saved from an earlier run of the job must not stay as if it were this run's.
            if place and (is_wanted or fetch.earlier_copy(file, place)):
                wanted.append((file, place))
                if is_asked:
                    asked.add(place.path)
        for path in filter(None, fetch.files(wanted)):
            saved = self._collected.asked if path in asked else self._collected.others
            saved.append(path)

    def _chosen(self, task: JobRecord, listing: FileList) -> FileList:
        """Return the part of a task's listing that `only` names."""
        values = {TASK: str(task.task), PLATFORM: task.platform or ""}
        paths = {fill(path, values) for path in self._only}
        files = []
        for file in listing.files:
            if enclosing(local_name(file), paths):
                files.append(file)
            elif _is_result(file, inputs=False, streams=True):
                self.left_out = f"{file.path} of task {task.task}"
        return FileList(files, [name for name in listing.empty_folders if enclosing(name, paths)], listing.skipped)

    def _log(self, job: JobRecord, log: Path, process: int) -> None:
        """Append the job's events to its log, once for each time that it has ended."""
        copies, entry = self._client.receipts.copies(job.id), Path(os.sep, "events", job.id)
        if copies.at(entry) != (written := Copy(job.id, str(job.ended_at), "")):
            append_events(log, job, process, self._client.explain(job))
            copies.add(entry, written)


def download_all(client: Client, job_id: str, folder: PathName, only: Iterable[str] = ()) -> list[Path]:
    """Copy a job's directory, with its inputs, and return the paths that were written.

    No file of yours is replaced. If a name is taken, the job's file goes into a folder `job-ID` inside `folder`.

    Args:
        client: The client of the job's gateway.
        job_id: The job.
        folder: Where to put the copy. It is made if it is missing.
        only: Copy only these files and folders of the job's directory.

    Raises:
        JobError: As for `collect`.
    """
    only = list(map(inner_path, only))
    listing, troubles = _listing(client, job_id, only), Troubles()
    fetch = Fetch(client, job_id, None, Path(folder, job_folder(job_id)), troubles)
    paths = fetch.files([(file, Place(Path(folder), local_name(file))) for file in listing.files])
    for name in listing.empty_folders:
        fetch.folder(name, Place(Path(folder), inner_path(name)))
    troubles.skip(job_id, listing.skipped, required=only)
    troubles.report(client)
    return [path for path in paths if path]


def results_besides(client: Client, job_id: str, paths: Iterable[str]) -> list[str]:
    """Return the names of the job's results that are not among these files and folders."""
    listing, given = client.listing(job_id), {inner_path(each) for each in paths}
    names = [local_name(file) for file in listing.files if _is_result(file, inputs=False, streams=True)]
    names += [each.path for each in listing.skipped]
    return [name for name in names if not enclosing(name, given)]


def _receipt(client: Client, job: JobRecord, request: Request | None) -> Receipt:
    """Return the saved receipt, with the places that `request` gives if there is one."""
    kept = client.receipts.load(job)
    if request is None:
        return kept or Receipt(job.submitted_at)
    given = Receipt.of(request, job).for_job(job)
    return given if kept is None else replace(given, made_at=kept.made_at, log=kept.log)


def _listing(client: Client, job_id: str, only: list[str]) -> FileList:
    """List the job's directory, or `only` some paths in it."""
    if not only:
        return client.listing(job_id)
    paths = list(dict.fromkeys(only))
    joined = FileList([], [], [])
    for path in paths:
        if not enclosing(path.rpartition("/")[0], paths):
            listing = client.listing(job_id, path)
            joined.files.extend(listing.files)
            joined.empty_folders.extend(listing.empty_folders)
            joined.skipped.extend(listing.skipped)
    return joined


def _is_result(file: FileRecord, inputs: bool, streams: bool) -> bool:
    if file.path in (STDOUT, STDERR):
        return streams and file.size > 0
    return inputs or not file.input
