"""Copies files between jobs: from an earlier job to a later one, and from an array to its tasks. Blocks on the disk."""

import filecmp
import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.agent import inputs, local_files
from gateway.agent.folders import remove_tree
from gateway.model.request import EarlierFiles, Spool
from jobmanagers.arrays import as_glob
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, using_file
from jobmanagers.tasks import AT_TOP, task_spool


def copy_earlier_files(wanted: Iterable[EarlierFiles], session: str) -> None:
    """Copy files from earlier jobs into a job's directory. Raises `JobError`."""
    for each in wanted:
        spool = glob.escape(each.spool)
        folders = glob.glob(Spool(task_spool(spool, "*") if each.from_tasks else spool).session)
        copied: dict[str, str] = {}
        for folder in folders:
            for name in _files(folder, each.path):
                original = os.path.join(folder, name)
                with using_file("input", original):
                    first = copied.setdefault(name, original)
                    if first == original:
                        _copy(original, os.path.join(session, name))
                        with open(os.path.join(session, name), "rb") as file:
                            inputs.record_input(session, os.fsencode(name), file.fileno())
                    elif not filecmp.cmp(first, original, shallow=False):
                        raise JobError(Cause.UNUSABLE_FILE, f"several tasks have left different files named {name}")
        if not copied:
            raise JobError(Cause.UNUSABLE_FILE, f"the job {each.job_id} has left no {each.path}", "earlier_results")


def clear_task(job: JobDescription) -> None:
    """Delete what an earlier run of a task has left."""
    with using_file("the task's folder", job.spool), suppress(FileNotFoundError):
        remove_tree(job.spool)


def copy_task_inputs(job: JobDescription) -> None:
    """Give a task its own copies of its inputs. Raises `JobError`."""
    for folder, pattern in _task_inputs(job):
        if not (names := list(_files(folder, pattern))):
            raise JobError(Cause.UNUSABLE_FILE, f"the task's input {pattern} was not sent", "array")
        for name in names:
            with using_file("input", name):
                _copy(os.path.join(folder, name), os.path.join(job.directory, name))


def drop_task_inputs(job: JobDescription) -> None:
    """Delete an ended task's unchanged copies of its inputs. It keeps, or gets back, those that are also results."""
    below = (
        os.path.join(folder, name) for folder, folders, files in os.walk(job.directory) for name in folders + files
    )
    targets = (os.path.join(os.path.dirname(path), os.readlink(path)) for path in below if os.path.islink(path))
    results = {Path(os.path.normpath(path)) for path in (*job.outputs, *targets)}
    for folder, pattern in _task_inputs(job):
        for name in _files(folder, pattern):
            original, copy = os.path.join(folder, name), Path(job.directory, name)
            with suppress(OSError):
                if results.isdisjoint((copy, *copy.parents)):
                    _drop_if_unchanged(original, job.directory, name)
                elif not os.path.lexists(copy):
                    _copy(original, str(copy))


def _drop_if_unchanged(original: str, directory: str, name: str) -> None:
    """Delete an unchanged copy, and any folder that is left empty. If it has its original's time, it is not read."""
    if filecmp.cmp(original, Path(directory, name)):
        os.unlink(Path(directory, name))
        for emptied in Path(name).parents[:-1]:
            os.rmdir(Path(directory, emptied))


def _task_inputs(job: JobDescription) -> Iterator[tuple[str, str]]:
    """Yield each input that a task gets from its array: the folder that has it, and its path below that."""
    array_directory = job.task.array_directory if job.task else None
    top = f"{array_directory if job.manager_copies_inputs else job.directory}/"
    for path in job.inputs:
        if array_directory and path.startswith(top):
            folder, _, pattern = path.removeprefix(top).rpartition(AT_TOP)
            yield os.path.join(array_directory, folder), pattern


def _copy(original: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(target)
    local_files.clone(original, target)
    shutil.copystat(original, target)


def _files(source: str, pattern: str) -> Iterator[str]:
    """Yield the plain files in `source` that a path with placeholders stands for, or that are below it."""
    for name in glob.glob(as_glob(pattern), root_dir=source, include_hidden=True):
        path = os.path.join(source, name)
        below = (os.path.join(folder, file) for folder, _, files in os.walk(path) for file in files)
        yield from (os.path.relpath(file, source) for file in (path, *below) if os.path.isfile(file))
