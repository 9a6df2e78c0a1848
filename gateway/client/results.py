"""Bringing a job's files here. The names come from the gateway, so none of them may choose where it lands."""

import filecmp
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from gateway.client.client import Client
from gateway.client.request import PLACEHOLDER, STDERR, STDOUT, PathName, Request, inner_path
from gateway.web.documents import FileRecord
from jobmanagers.faults import Cause, JobError, using_file

SHORT_ID_LENGTH = 8
_WORTH_COMPARING = 16 << 20  # bytes


@dataclass(frozen=True)
class Collected:
    asked: list[Path]
    others: list[Path]
    others_folder: Path


def download_all(client: Client, job_id: str, folder: PathName, only: Iterable[str] = ()) -> list[Path]:
    """Copies the job's directory, or `only` some files and folders of it, into `folder`."""
    files, wanted = client.files(job_id), {inner_path(each) for each in only}
    if missing := wanted - {part for file in files for part in _lineage(file.path)}:
        raise JobError(Cause.UNUSABLE_FILE, f"job {job_id} has no file {min(missing)}")
    chosen = [file for file in files if not wanted or not wanted.isdisjoint(_lineage(file.path))]
    return _fetch(client, [(file, _inside(Path(folder), file.path)) for file in chosen])


def collect(client: Client, job_id: str, request: Request) -> Collected:
    """Puts a job's results where its request wants them, and whatever else it made into a folder of its own."""
    asked, others = [], []
    started = cache(lambda: client.status(job_id).started_at)
    others_folder = (request.new_files_to or Path()) / job_folder(job_id)
    for file in () if request.names_directory else client.files(job_id):
        if PurePosixPath(file.path).name == PLACEHOLDER:
            continue
        if named := next((part for part in _lineage(file.path) if part in request.results), None):
            target, rest = request.results[named], file.path[len(named) + 1 :]
            asked.append((file, _inside(target, rest) if rest else _followed(target)))
        elif file.path in (STDOUT, STDERR):
            continue
        elif source := request.uploads.get(file.path):
            if _was_changed(client, file, source, started()):
                others.append((file, _inside(others_folder, file.path)))
        elif request.new_files_to and "/" not in file.path and not file.path.startswith("."):
            asked.append((file, _inside(request.new_files_to, file.path)))
        else:
            others.append((file, _inside(others_folder, file.path)))
    written = _fetch(client, asked + others)
    return Collected(written[: len(asked)], written[len(asked) :], others_folder)


def job_folder(job_id: str) -> Path:
    return Path("job-" + "".join(filter(str.isalnum, job_id[:SHORT_ID_LENGTH])))


def _was_changed(client: Client, file: FileRecord, source: Path, started_at: float | None) -> bool:
    """Whether the job wrote to one of its inputs. HTCondor gives the time of its start to the second."""
    if started_at is None:
        return False
    if file.modified > started_at + 1 or not os.path.isfile(source) or source.stat().st_size != file.size:
        return True
    if file.modified < started_at - 1 or file.size > _WORTH_COMPARING:
        return False
    # So near the start, its time may be that of the upload or of a quick job's change.
    with using_file("input", source), tempfile.TemporaryDirectory() as folder:
        client.download(file, copy := Path(folder, "copy"))
        return not filecmp.cmp(source, copy, shallow=False)


def _lineage(name: str) -> list[str]:
    """The path, and then each folder that holds it."""
    path = PurePosixPath(inner_path(name))
    return [each.as_posix() for each in (path, *path.parents[:-1])]


def _followed(target: Path) -> Path:
    """A link that the user named as the place for a result is written through, not replaced."""
    return Path(os.path.realpath(target)) if os.path.islink(target) else target


def _inside(folder: Path, name: str) -> Path:
    target = folder / inner_path(name)
    if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
        raise JobError(Cause.UNUSABLE_FILE, f"{name!a} would be written through a link that leads out of {folder}")
    return target


def _fetch(client: Client, plan: list[tuple[FileRecord, Path]]) -> list[Path]:
    """One file that cannot be had does not keep back the rest; its fault is raised after them."""
    faults = []
    for file, target in plan:
        try:
            client.download(file, target)
        except JobError as error:
            if error.fault.cause is not Cause.UNUSABLE_FILE:
                raise
            faults.append(error)
    if faults:
        raise faults[0]
    return [target for _, target in plan]
