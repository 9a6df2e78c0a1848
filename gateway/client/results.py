"""Bringing a job's files here. The names come from the gateway, so none of them may choose where it lands."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from gateway.client.client import Client
from gateway.client.request import STDERR, STDOUT, PathName, Request, inner_path
from gateway.web.documents import FileRecord
from jobmanagers.faults import Cause, JobError

SHORT_ID_LENGTH = 8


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
    return _fetch(client, job_id, [(file, _inside(Path(folder), file.path)) for file in chosen])


def collect(client: Client, job_id: str, request: Request) -> Collected:
    """Puts a job's results where its request wants them, and whatever else it made into a folder of its own."""
    asked, others = [], []
    started = cache(lambda: client.status(job_id).started_at)
    others_folder = (request.new_files_to or Path()) / job_folder(job_id)
    for file in () if request.names_directory else client.files(job_id):
        if named := next((part for part in _lineage(file.path) if part in request.results), None):
            target, rest = request.results[named], file.path[len(named) + 1 :]
            asked.append((file, _inside(target, rest) if rest else target))
        elif file.path in (STDOUT, STDERR):
            continue
        elif source := request.uploads.get(file.path):
            if _was_changed(file, source, started()):
                others.append((file, _inside(others_folder, file.path)))
        elif request.new_files_to and "/" not in file.path and not file.path.startswith("."):
            asked.append((file, _inside(request.new_files_to, file.path)))
        else:
            others.append((file, _inside(others_folder, file.path)))
    return Collected(_fetch(client, job_id, asked), _fetch(client, job_id, others), others_folder)


def job_folder(job_id: str) -> Path:
    return Path("job-" + "".join(filter(str.isalnum, job_id[:SHORT_ID_LENGTH])))


def _was_changed(file: FileRecord, source: Path, started_at: float | None) -> bool:
    """Whether the job wrote to one of its inputs. HTCondor gives the time of its start to the second."""
    if started_at is None:
        return False
    return file.modified > started_at + 1 or not os.path.isfile(source) or source.stat().st_size != file.size


def _lineage(name: str) -> list[str]:
    """The path, and then each folder that holds it."""
    path = PurePosixPath(inner_path(name))
    return [each.as_posix() for each in (path, *path.parents[:-1])]


def _inside(folder: Path, name: str) -> Path:
    target = folder / inner_path(name)
    if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
        raise JobError(Cause.UNUSABLE_FILE, f"{name!a} would be written through a link that leads out of {folder}")
    return target


def _fetch(client: Client, job_id: str, plan: list[tuple[FileRecord, Path]]) -> list[Path]:
    for file, target in plan:
        client.download(job_id, file, target)
    return [target for _, target in plan]
