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
from gateway.model.request import EarlierFiles, Spool, has_copied_inputs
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
        found = [name for folder in folders for name in _copy(folder, each.path, session, copied)]
        if not found:
            raise JobError(Cause.UNUSABLE_FILE, f"the job {each.job_id} has left no {each.path}", "earlier_results")


def clear_task(job: JobDescription) -> None:
    """Delete what an earlier run of a task has left."""
    with using_file("the task's folder", job.spool), suppress(FileNotFoundError):
        remove_tree(job.spool)


def copy_task_inputs(job: JobDescription) -> None:
    """Give a task its own copies of its inputs, if it runs where they are."""
    if has_copied_inputs(job) and job.task and job.task.array_directory:
        for path in job.inputs:
            folder, _, name = path.removeprefix(f"{job.directory}/").rpartition(AT_TOP)
            source = os.path.join(job.task.array_directory, folder)
            if path.startswith(f"{job.directory}/") and not _copy(source, name, job.directory, {}):
                raise JobError(Cause.UNUSABLE_FILE, f"the task's input {name} was not sent", "array")


def drop_task_inputs(job: JobDescription) -> None:
    """Delete an ended task's copies of its inputs, unless it has changed them."""
    stamps, outputs = inputs.input_stamps(job.directory), tuple(path.rstrip("/") for path in job.outputs)
    for name in _files(job.directory, [os.curdir]):
        path = os.path.join(job.directory, name)
        with suppress(OSError):
            if inputs.stamp(os.fsencode(name), os.lstat(path)) in stamps and path not in outputs:
                os.unlink(path)
                for folder in Path(name).parents[:-1]:
                    os.rmdir(Path(job.directory, folder))


def _copy(source: str, pattern: str, session: str, copied: dict[str, str]) -> list[str]:
    """Copy the files and folders that match, and record them as inputs. Return the names that matched."""
    names = glob.glob(as_glob(pattern), root_dir=source, include_hidden=True)
    for name in _files(source, names):
        original, target = os.path.join(source, name), os.path.join(session, name)
        with using_file("input", original):
            if (other := copied.setdefault(name, original)) != original and not filecmp.cmp(other, original, False):
                raise JobError(Cause.UNUSABLE_FILE, f"several tasks have left different files named {name}")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(target)
            local_files.clone(original, target)
            shutil.copymode(original, target)
            with open(target, "rb") as file:
                inputs.record_input(session, os.fsencode(name), file.fileno())
    return names


def _files(source: str, names: Iterable[str]) -> Iterator[str]:
    """Yield these names, with the plain files below each folder in its place."""
    for name in names:
        path = os.path.join(source, name)
        below = (os.path.join(folder, file) for folder, _, files in os.walk(path) for file in files)
        yield from (os.path.relpath(file, source) for file in (path, *below) if os.path.isfile(file))
