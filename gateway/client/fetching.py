"""Saving many files of jobs, each in the first place that is free. One that fails does not stop the rest."""

import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

from gateway.client.batches import in_batches
from gateway.client.client import Client
from gateway.client.copies import Copy
from gateway.client.input_files import inner_path
from gateway.client.saving import Place, make_folder, save, stamp_at
from gateway.model.documents import MAX_CONTENTS, MAX_CONTENTS_BYTES, FileRecord, Skipped
from jobmanagers.faults import Cause, JobError

_MAX_NAMED = 10  # files that are named in warnings, of each kind


class Troubles:
    """What went wrong with single files, to be reported at the end."""

    def __init__(self) -> None:
        self.diverted: list[str] = []
        self._skipped: list[str] = []
        self.faults: list[JobError] = []
        self._warnings_left = 4 * _MAX_NAMED  # An array's tasks may be reported on in thousands of batches.

    def defer(self, error: JobError) -> None:
        """Keep an error about one file. Raise any other at once."""
        if error.fault.cause is not Cause.UNUSABLE_FILE:
            raise error
        self.faults.append(error)

    def skip(self, job_id: str, skipped: Iterable[Skipped], required: Collection[str]) -> None:
        """Note what cannot be fetched. A link or special file is an error only if it is `required`."""
        for each in skipped:
            message = f"{each.path[:200]} of job {job_id} is not fetched: {each.reason}"
            if each.unreadable or each.path in required:
                self.faults.append(JobError(Cause.UNUSABLE_FILE, message))
            else:
                self._skipped.append(message)

    def report(self, client: Client) -> None:
        """Warn about all that is new, and raise the first error."""
        faults = self.faults
        for messages in (self.diverted, self._skipped, [str(fault) for fault in faults[1:]]):
            if len(messages) > _MAX_NAMED:
                messages[_MAX_NAMED:] = [f"the same goes for {len(messages) - _MAX_NAMED} more"]
            for message in messages[: self._warnings_left]:
                self._warnings_left -= 1
                client.warn(message if self._warnings_left else "no more files are named")
        self.diverted, self._skipped, self.faults = [], [], []
        if faults:
            raise faults[0]


class Fetch:
    """Saves one job's files. `ended_at` tells the files of one run of the job from those of another."""

    def __init__(self, client: Client, job_id: str, ended_at: float | None, own_folder: Path, troubles: Troubles):
        self._client = client
        self._job_id = job_id
        self._copies = client.receipts.copies(job_id)
        self._ended_at = ended_at
        self._own_folder = own_folder
        self._troubles = troubles
        self._moved = self._total = 0  # bytes
        self.unchanged: list[Path] = []

    def files(self, wanted: Sequence[tuple[FileRecord, Place]]) -> list[Path | None]:
        """Save each file in its place, or in the job's own folder if that is taken. A path is None after a failure."""
        self._moved, self._total, paths = 0, sum(file.size for file, _ in wanted), []
        for batch in in_batches(wanted, MAX_CONTENTS, lambda each: each[0].size, MAX_CONTENTS_BYTES):
            missing = (file for file, place in batch if not self._was_saved(file, place))
            fetched = self._client.small_files(self._job_id, missing)
            for file, place in batch:
                paths.append(self._file(fetched.get(file.url, file), place))
                self._moved += file.size
        if self._total:
            self._count(0)
        return paths

    def _count(self, moved: int) -> None:
        self._client.total_progress(min(self._moved + moved, self._total), self._total)

    def _file(self, file: FileRecord, wanted: Place) -> Path | None:
        try:
            place = next(each for each in self._places(wanted, local_name(file)) if self._save(file, each))
        except JobError as error:
            self._troubles.defer(error)
            return None
        if place is not wanted:
            self._troubles.diverted.append(
                f"{wanted.path} is kept as it is, and the job's {file.path} is in {place.path}"
            )
        return place.path

    def folder(self, name: str, wanted: Place) -> None:
        """Make an empty folder at `wanted`, or in the job's own folder if that is taken."""
        try:
            any(map(make_folder, self._places(wanted, inner_path(name))))
        except JobError as error:
            self._troubles.defer(error)

    def earlier_copy(self, file: FileRecord, place: Place) -> Copy | None:
        """Return the copy of this file that was saved in the place, if it is still there unchanged."""
        copy = self._copies.at(place.path)
        return copy if copy and copy.source == file.url and copy.stamp == stamp_at(place.path) else None

    def _was_saved(self, file: FileRecord, wanted: Place) -> bool:
        places = (wanted, Place(self._own_folder, file.path))
        return any(self._is_current(file, self.earlier_copy(file, place)) for place in places)

    def _save(self, file: FileRecord, place: Place) -> bool:
        """Save the file unless it is there already. Return False if something that must be kept is in the way."""
        copy = self.earlier_copy(file, place)
        if self._is_current(file, copy):
            self.unchanged.append(place.path)
            return True
        stamp = save(self._client, file, place, copy.stamp if copy else None, self._count)
        if stamp:
            self._copies.add(place.path, Copy(file.url, self._version(file), stamp))
        return stamp is not None

    def _version(self, file: FileRecord) -> str:
        return f"{file.size} {file.modified} {self._ended_at}"

    def _is_current(self, file: FileRecord, copy: Copy | None) -> bool:
        return copy is not None and copy.version == self._version(file)

    def _places(self, wanted: Place, name: str) -> Iterator[Place]:
        """Yield the places to try, in order and without end."""
        yield wanted
        yield Place(self._own_folder, name)
        for number in itertools.count(2):
            yield Place(Path(f"{self._own_folder}.{number}"), name)


def local_name(file: FileRecord) -> str:
    """Return the file's path with the bytes that the job gave it. macOS takes only UTF-8, so there it has escapes."""
    raw = unquote_to_bytes(file.url.partition("/files/")[2])
    if sys.platform != "darwin" and raw.decode(errors="backslashreplace") == file.path:
        return inner_path(os.fsdecode(raw))
    return inner_path(file.path)
