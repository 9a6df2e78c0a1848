"""Move what came back from a machine's scratch folder into the job's directory. These calls block on the disk.

Afterwards the directory looks as if the job had run in it. It is safe to repeat this after a crash.
"""

import filecmp
import os
import re
import shutil
from pathlib import Path

from jobmanagers.condor.options.parsing import parse_options
from jobmanagers.condor.submit.file_transfer import RETURNED
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, describe_error

# wrapper.sh writes these two.
_NOT_STARTED = ".gridgate-not-started"
_LINKS = ".gridgate-links"
# HTCondor's and the gateway's own files in the scratch folder.
_NOT_RESULTS = re.compile(
    r"_condor_std(out|err)|\.condor_.*|\.chirp\.config|condor_exec\.exe|jvm\.(start|end)"
    r"|\.gridgate(-run|-program|-links|-not-started)?"
)
_LISTS_OF_INPUTS = ("transfer_input_files", "jar_files", "container_image")


def prepare_folder(job: JobDescription) -> None:
    """Create the empty folder that HTCondor will fill. Files of an earlier run are removed."""
    folder = Path(job.spool, RETURNED)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)


def failed_to_start(job: JobDescription) -> bool:
    """Tell whether the wrapper could not start the job's program."""
    return os.path.exists(Path(job.spool, RETURNED, _NOT_STARTED))


def move_results(job: JobDescription) -> None:
    """Move the returned files into the job's directory, and make the symbolic links that the job made."""
    returned = Path(job.spool, RETURNED)
    try:
        if returned.exists():
            _move_files(job, returned)
            _make_links(job, returned / _LINKS)
    except OSError as error:
        message = f"the job's results cannot be moved from {returned} to its directory: {describe_error(error)}"
        raise JobError(Cause.TRANSFER, message, "directory") from error


def _move_files(job: JobDescription, returned: Path) -> None:
    """Move each new or changed file, merging folders. Drop the proxy, and inputs that came back unchanged."""
    sent = _sent_files(job)
    pending = []
    for name in os.listdir(returned):
        if job.proxy and name == os.path.basename(job.proxy):
            (returned / name).unlink()
        elif not _NOT_RESULTS.fullmatch(name):
            target = Path(job.directory, name)
            pending.append((returned / name, target, sent.get(name, target)))
    while pending:
        source, target, original = pending.pop()
        if source.is_dir() and (original.is_dir() or target.is_dir()):
            pending += [(source / name, target / name, original / name) for name in os.listdir(source)]
        elif source.is_file() and original.is_file() and filecmp.cmp(source, original, shallow=False):
            source.unlink()
        else:
            _replace(source, target)


def _sent_files(job: JobDescription) -> dict[str, Path]:
    """Return the files that were sent to the top of the scratch folder, by their names there."""
    given = parse_options(job).passed_on
    listed = [name.strip() for command in _LISTS_OF_INPUTS for name in given.get(command, "").split(",")]
    outside = [path for path in job.inputs if not Path(os.path.normpath(path)).is_relative_to(job.directory)]
    paths = [Path(job.directory, name) for name in (job.executable, job.stdin, *outside, *listed) if name]
    return {path.name: path for path in paths}


def _replace(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.unlink(missing_ok=True)
        shutil.move(source, target)
    elif target.is_symlink() or target.is_dir():
        # Write through a link, as the job would have. If the target is a folder, this raises the right error.
        shutil.copyfile(source, target)
        source.unlink()
    else:
        shutil.move(source, target)


def _make_links(job: JobDescription, listing: Path) -> None:
    """Make the links that the wrapper listed, but only inside the job's directory."""
    if not listing.exists():
        return
    words = os.fsdecode(listing.read_bytes()).split("\0")
    for name, destination in zip(words[::2], words[1::2], strict=False):
        link = Path(job.directory, name)
        if link.parent.resolve().is_relative_to(Path(job.directory).resolve()) and not os.path.lexists(link):
            link.symlink_to(destination)
