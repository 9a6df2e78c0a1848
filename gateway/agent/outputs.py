"""Chooses the outputs to deliver when a job has ended, and the files to keep. These calls block on the disk."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from gateway.agent.session_cleaning import delete
from gateway.agent.storage_tools import url_below
from gateway.languages.arc_urls import read_remote
from gateway.languages.notes import Notes
from gateway.languages.session_files import arc_path
from gateway.model.request import OUTPUT_LIST, STREAMS, Ending, JobRequest, Spool, Transfer, is_url
from gateway.model.url_secrets import hide_url_secrets
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault, JobError, using_file

_MAX_LIST_BYTES = 4 << 20
_WORD = re.compile(r"(?:\\.|[^\s\\])+")  # a backslash protects the character after it


@dataclass(frozen=True)
class Delivery:
    """What stage-out does for one job."""

    transfers: list[Transfer]  # each from one file to another
    kept: list[str]  # what stays in the job's directory, if it keeps only its results
    sources: list[str]  # the files and folders that the transfers come from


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
        return Delivery([], kept, [])
    if may_lack_files:
        transfers = [transfer for transfer in transfers if os.path.exists(transfer.source)]
    single, left_out = _single_files(transfers, job.directory)
    if request.has_session:
        _check_destinations(single, request)
    return Delivery(single, kept + left_out, [transfer.source for transfer in transfers])


def tidy(request: JobRequest, delivery: Delivery, *, delivered: bool) -> None:
    """If the job keeps only its results, delete its other files. An output that may not have arrived is kept."""
    job = request.description
    if not request.staging.keeps_only_results:
        return
    undelivered = [transfer.source for transfer in delivery.transfers if transfer.optional]
    if not delivered:
        undelivered = [*delivery.sources, *request.staging.uploads]
    elif delivery.transfers:
        # After a crash, stage-out is repeated, and must not take the deleted outputs for missing ones.
        with using_file("the job's file", Spool(job.spool).delivered), open(Spool(job.spool).delivered, "w") as mark:
            mark.write(job.run_id)
            mark.flush()
            os.fsync(mark.fileno())
    delete(job.directory, [job.directory], keep=[*delivery.kept, *undelivered])


def delete_leftovers(request: JobRequest) -> None:
    """Before a job runs again, delete what its last run left to be delivered, so that the two are not mixed."""
    staging = request.staging
    leftovers = [*(transfer.source for transfer in staging.deliver), *staging.output_lists]
    delete(request.description.directory, leftovers, keep=[*staging.uploads, *staging.results])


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
                transfers.append(remote.deliver(arc_path(session, words[0])))
            elif words:
                kept.append(arc_path(session, words[0]))
        except JobError as error:
            raise JobError(Cause.BAD_VALUE, f"{name}, line {number}: {error}", OUTPUT_LIST) from None
    return transfers, kept


def _single_files(transfers: Iterable[Transfer], directory: str) -> tuple[list[Transfer], list[str]]:
    """Replace each transfer of a folder, or to a folder, by transfers from one file to another.

    Also return what is in those folders and cannot be delivered, such as a link to a folder outside `directory`.
    """
    single, left_out = [], []
    for transfer in transfers:
        source, url = transfer.source, transfer.destination
        if source.endswith("/") and is_url(url) and os.path.isdir(source):
            for path in _files_below(source, os.path.realpath(directory)):
                if os.path.isfile(path):
                    destination = url_below(url, os.path.relpath(path, source))
                    single.append(replace(transfer, source=path, destination=destination))
                else:
                    left_out.append(path)
        elif is_url(url) and url.partition("?")[0].endswith("/"):
            single.append(replace(transfer, destination=url_below(url, os.path.basename(source))))
        else:
            single.append(transfer)
    return single, left_out


def _files_below(folder: str, top: str) -> Iterator[str]:
    """Yield all but the folders. A link to a folder below `top` is followed, once, unless it leads back to itself."""

    def refuse(error: OSError) -> None:
        raise JobError(Cause.UNUSABLE_FILE, f"the output {error.filename}: {error.strerror}", "file_stage_out")

    followed = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        for name in [name for name in folders if os.path.islink(os.path.join(parent, name))]:
            link = Path(os.path.realpath(parent), name)
            if link in followed or link.is_relative_to(link.resolve()) or not link.resolve().is_relative_to(top):
                folders.remove(name)
                names.append(name)
            followed.add(link)
        yield from (os.path.join(parent, name) for name in sorted(names))


def _check_destinations(transfers: Iterable[Transfer], request: JobRequest) -> None:
    """Raise `JobError` if one output would replace another."""
    sources: dict[str, str] = {}
    for transfer in transfers:
        if transfer.attribute in STREAMS or not is_url(transfer.destination):
            continue
        earlier = sources.setdefault(unquote(transfer.destination), transfer.source)
        if earlier != transfer.source:
            both = f"{request.relative_name(earlier)} and {request.relative_name(transfer.source)}"
            message = f"the outputs {both} would both be delivered to {hide_url_secrets(transfer.destination)}"
            raise JobError(Cause.BAD_VALUE, f"{message}, so nothing was delivered", transfer.attribute)
