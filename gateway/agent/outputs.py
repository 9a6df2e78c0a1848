"""Chooses the outputs to deliver when a job has ended, and the files to keep. These calls block on the disk."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from gateway.agent.folders import remove_tree
from gateway.languages.arc_urls import read_remote
from gateway.languages.notes import Notes
from gateway.languages.session_files import inside_or_folder
from gateway.model.request import OUTPUT_LIST, STREAMS, Ending, JobRequest, Spool, Transfer, is_url
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError, using_file

_MAX_LIST_BYTES = 4 << 20
_WORD = re.compile(r"(?:\\.|[^\s\\])+")  # a backslash protects the character after it


@dataclass(frozen=True)
class Delivery:
    """What stage-out does for one job."""

    transfers: list[Transfer]  # each from one file to another
    kept: list[str]  # what stays in the job's directory, if it keeps only its results


def plan_delivery(request: JobRequest, ending: Ending, fault: Fault | None) -> Delivery:
    """Choose the transfers, with those that the job has listed itself. Raises `JobError`."""
    job, staging = request.description, request.staging
    transfers = [each for each in staging.deliver if ending in each.when or each.attribute in STREAMS]
    # An output that is not delivered after this ending is left for the client to fetch.
    kept = [each.source for each in staging.deliver if ending not in each.when]
    kept += [job.stdout, job.stderr, *staging.results, *staging.output_lists, *(staging.keep or ())]
    if ending is Ending.FAILURE and (fault or request.reruns):
        kept += staging.uploads  # A restart needs them.
    # Deliver what a failed job has left, but do not count a missing file as a further fault.
    may_lack_files = fault or (ending is Ending.FAILURE and staging.keeps_only_results)
    for path in staging.output_lists:
        if os.path.exists(path) or not may_lack_files:
            listed, listed_to_keep = _read_output_list(path, job.directory)
            transfers += listed
            kept += listed_to_keep
    if transfers and _was_delivered(job):
        return Delivery([], kept)
    if may_lack_files:
        transfers = [transfer for transfer in transfers if os.path.exists(transfer.source)]
    return Delivery(_single_files(transfers), kept)


def tidy(request: JobRequest, delivery: Delivery, *, delivered: bool) -> None:
    """If the job keeps only its results, delete its other files. An output that may not have arrived is kept."""
    job = request.description
    if not request.staging.keeps_only_results:
        return
    undelivered = [transfer.source for transfer in delivery.transfers if transfer.optional or not delivered]
    if not delivered:
        undelivered += request.staging.uploads
    elif delivery.transfers:
        # After a crash, stage-out is repeated, and must not take the deleted outputs for missing ones.
        with using_file("the job's file", Spool(job.spool).delivered), open(Spool(job.spool).delivered, "w") as mark:
            mark.write(job.run_id)
            mark.flush()
            os.fsync(mark.fileno())
    _delete_all_but(job.directory, [*delivery.kept, *undelivered])


def tidy_early(request: JobRequest, ending: Ending) -> bool:
    """Do the stage-out of a job that has exited and delivers nothing. Return False if its directory is not there."""
    if not os.path.isdir(request.description.directory):
        return False
    tidy(request, plan_delivery(request, ending, None), delivered=True)
    return True


def _was_delivered(job: JobDescription) -> bool:
    with suppress(OSError, ValueError):
        return Path(Spool(job.spool).delivered).read_text() == job.run_id
    return False


def _read_output_list(path: str, session: str) -> tuple[list[Transfer], list[str]]:
    """Return the transfers that a list asks for, and the paths that it keeps in the job's directory.

    Each line is a name, and then a URL or nothing. Raises `JobError`.
    """
    name = os.path.relpath(path, session)
    if not os.path.isfile(path) or os.path.getsize(path) > _MAX_LIST_BYTES:
        problem = f"the job has not written its list of outputs, {name}, as a file of at most 4 MiB"
        raise JobError(Cause.UNUSABLE_FILE, problem, OUTPUT_LIST)
    with using_file("the list of outputs", name), open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_MAX_LIST_BYTES).split("\n")
    transfers, kept = [], []
    for number, line in enumerate(lines, 1):
        words = [re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(line)]
        try:
            if len(words) > 2:
                raise JobError(Cause.BAD_VALUE, "a line is a name and a URL; put a backslash before a space in either")
            if len(words) == 2:
                # The job chose these itself, so they are delivered however it has ended.
                remote = replace(read_remote(words[1], (), Notes()), when=tuple(Ending))
                transfers.append(remote.deliver(_listed_path(session, words[0])))
            elif words:
                kept.append(_listed_path(session, words[0]))
        except JobError as error:
            raise JobError(Cause.BAD_VALUE, f"{name}, line {number}: {error}", OUTPUT_LIST) from None
    return transfers, kept


def _listed_path(session: str, name: str) -> str:
    """Return the path of a name in a list. As in ARC, a first slash stands for the job's directory."""
    return inside_or_folder(session, name.lstrip("/")) if name.strip("/") else f"{session}/"


def _single_files(transfers: Iterable[Transfer]) -> list[Transfer]:
    """Replace each transfer of a folder, or to a folder, by transfers from one file to another."""
    single = []
    for transfer in transfers:
        source, folder = transfer.source, transfer.destination.rstrip("/")
        if source.endswith("/") and is_url(folder) and os.path.isdir(source):
            for path in _plain_files(source):
                single.append(replace(transfer, source=path, destination=_below(folder, os.path.relpath(path, source))))
        elif transfer.destination.endswith("/") and is_url(folder):
            single.append(replace(transfer, destination=_below(folder, os.path.basename(source))))
        else:
            single.append(transfer)
    return single


def _below(folder: str, name: str) -> str:
    return f"{folder}/{quote(os.fsencode(name))}"


def _plain_files(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise JobError(Cause.UNUSABLE_FILE, f"the output {error.filename}: {error.strerror}", "file_stage_out")

    for parent, _, names in os.walk(folder, onerror=refuse):
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(names)))


def _delete_all_but(session: str, paths: Iterable[str]) -> None:
    """Delete everything in the job's directory except these paths, and what their links lead to."""
    if os.path.islink(session):
        return
    top = os.path.realpath(session)
    kept = _with_link_targets(top, (os.path.join(top, os.path.relpath(path, session)) for path in paths))
    parents = {str(parent) for path in kept for parent in Path(path).parents}
    folders = [] if top in kept else [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in list(entries):
                if entry.path not in kept and entry.path not in parents:
                    with suppress(OSError):
                        remove_tree(entry.path)
                elif entry.path not in kept and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _with_link_targets(top: str, paths: Iterable[str]) -> set[str]:
    """Return the paths, with every path below `top` that a link in them, or under them, needs."""
    kept: set[str] = set()
    pending = list(paths)
    while pending:
        path = os.path.normpath(pending.pop())
        if path in kept or not f"{path}/".startswith(f"{top}/"):
            continue
        kept.add(path)
        with suppress(OSError):
            if link := next((each for each in (*reversed(Path(path).parents), Path(path)) if each.is_symlink()), None):
                pending.append(os.path.join(link.parent, os.readlink(link), os.path.relpath(path, link)))
                pending.append(os.path.realpath(path))
            elif os.path.isdir(path):
                with os.scandir(path) as entries:
                    pending += [entry.path for entry in entries if entry.is_symlink() or entry.is_dir()]
    return kept
