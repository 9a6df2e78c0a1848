"""Move what came back from a machine's scratch folder into the job's directory. These calls block on the disk.

Nothing is deleted there, not even an input that the job deleted. It is safe to repeat this after a crash.
"""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jobmanagers.condor.options.parsing import parse_options
from jobmanagers.condor.submit.arrays import as_sent
from jobmanagers.condor.submit.file_transfer import PROXY_LINK, RETURNED, proxy_link, sent_files
from jobmanagers.condor.submit.scratch_names import RESERVED
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, describe_error, using_file
from jobmanagers.tasks import beside_spool

_MAX_PROXY_BYTES = 1 << 20
# wrapper.sh writes these.
_NOT_STARTED = ".gridgate-not-started"
_LISTS_OF_LINKS = ".gridgate-links*"
# Besides the reserved names, HTCondor leaves these in some versions and universes.
_NOT_RESULTS = re.compile(rf"{RESERVED.pattern}|\.condor_.*|condor_exec\.exe|jvm\.(start|end)")


def prepare_folder(job: JobDescription) -> None:
    """Create the empty folder that HTCondor will fill. Files of an earlier run are removed."""
    folder = Path(job.spool, RETURNED)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)


def make_task_spool(task: JobDescription) -> None:
    """Make the folders of an ended task that `writes_beside_spool`, and put what came back into its spool."""
    has_own_directory, came_back = task.directory.startswith(task.spool), beside_spool(task, RETURNED)
    with using_file("the task's folder", task.spool):
        if has_own_directory and os.path.isdir(came_back):
            # Its last run was elsewhere. Anything here is from a run that was evicted from a machine with shared files.
            shutil.rmtree(task.directory, ignore_errors=True)
        os.makedirs(task.directory if has_own_directory else task.spool, 0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            os.rename(came_back, Path(task.spool, RETURNED))


def failed_to_start(job: JobDescription) -> bool:
    """Tell whether the wrapper could not start the job's program."""
    return os.path.exists(Path(job.spool, RETURNED, _NOT_STARTED))


def move_results(job: JobDescription) -> None:
    """Move the returned files into the job's directory, and make the symbolic links that the job made.

    If some cannot be moved, this moves the others and then raises `JobError`.
    """
    returned = Path(job.spool, RETURNED)
    if not os.path.exists(returned):
        return
    mover = _Mover(job)
    with mover.noting_errors():
        mover.move_files(returned)
        for listing in sorted(returned.glob(_LISTS_OF_LINKS), key=os.path.getmtime):
            words = os.fsdecode(listing.read_bytes()).split("\0")
            for name, destination in zip(words[::2], words[1::2], strict=False):
                with mover.noting_errors():
                    mover.make_link(name, destination)
    if mover.errors:
        message = f"some results cannot be moved from {returned} to the job's directory: {mover.errors[0]}"
        raise JobError(Cause.TRANSFER, message, "directory")


class _Mover:
    def __init__(self, job: JobDescription) -> None:
        self._job = job
        self._directory = Path(os.path.normpath(job.directory))
        # Without the wrapper, HTCondor also puts the executable at the top of the scratch folder.
        sent = as_sent(job)
        self._sent_from = Path(os.path.normpath(sent.directory))
        self._sent = {os.path.basename(job.executable): Path(sent.executable_path)}
        self._sent.update(sent_files(sent, parse_options(job)))
        self._replaceable = {*self._sent.values(), *(Path(os.path.normpath(path)) for path in job.outputs)}
        self._streams = {Path(os.path.normpath(path)) for path in (job.stdout, job.stderr)}
        self._proxy_name = PROXY_LINK if os.path.islink(proxy_link(job)) else os.path.basename(job.proxy or "")
        self.errors: list[str] = []

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.errors.append(describe_error(error))

    def move_files(self, returned: Path) -> None:
        """Move each new or changed file, merging folders. Drop the proxy, and inputs that came back unchanged."""
        if (returned / "var/tmp").is_dir():
            # MOUNT_UNDER_SCRATCH and Java leave these empty folders behind a job that has no wrapper.
            for folder in (*returned.glob("tmp/hsperfdata_*"), *map(returned.joinpath, ("tmp", "var/tmp", "var"))):
                with suppress(OSError):
                    folder.rmdir()
        pending = []
        for name in os.listdir(returned):
            if self._is_proxy(returned / name):
                (returned / name).unlink()
            elif not _NOT_RESULTS.fullmatch(name):
                target = self._directory / name
                pending.append((returned / name, target, self._sent.get(name, self._sent_from / name)))
        while pending:
            source, target, original = pending.pop()
            with self.noting_errors():
                if source.is_dir() and (target.is_dir() or (original.is_dir() and not os.path.lexists(target))):
                    pending += [(source / name, target / name, original / name) for name in os.listdir(source)]
                elif source.is_file() and original.is_file() and filecmp.cmp(source, original, shallow=False):
                    source.unlink()
                else:
                    self._move(source, target)

    def make_link(self, name: str, destination: str) -> None:
        """Make a link that the wrapper listed, but only inside the job's directory."""
        link = self._directory / name
        is_inside = link.name != ".." and link.parent.resolve().is_relative_to(self._directory.resolve())
        if is_inside and not (link.is_symlink() and os.readlink(link) == destination):
            self._make_room(link)
            link.symlink_to(destination)

    def _is_proxy(self, path: Path) -> bool:
        """Tell whether this is the job's proxy, and not a result of that name. HTCondor may have delegated it anew."""
        if path.name != self._proxy_name or not path.is_file():
            return False
        with path.open("rb") as file:
            return b"PRIVATE KEY-----" in file.read(_MAX_PROXY_BYTES)

    def _move(self, source: Path, target: Path) -> None:
        if source.is_file() and target in self._streams:
            # The source stays, because after a crash `join_parts` writes the stream again.
            with source.open("rb") as own, target.open("ab") as streamed:
                shutil.copyfileobj(own, streamed)
        elif source.is_file() and target.is_symlink() and self._may_replace(target):
            # Write through the link, as the job would have.
            shutil.copyfile(source, target)
            source.unlink()
        else:
            self._make_room(target)
            shutil.move(source, target)

    def _may_replace(self, path: Path) -> bool:
        """Tell whether the path is a file that was sent with the job, or that the request names as an output."""
        return not path.is_dir() and not self._replaceable.isdisjoint((path, *path.parents))

    def _make_room(self, path: Path) -> None:
        """Free the path for a result. What may not be replaced is renamed, and the job's stderr says so."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if self._may_replace(path):
            path.unlink(missing_ok=True)
        elif os.path.lexists(path):
            names = (f"{path}.~{number}~" for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not os.path.lexists(name)))
            with suppress(OSError), open(self._job.stderr, "ab") as stderr:
                stderr.write(os.fsencode(f"gridgate: the job made a new {path.name}; the earlier one is now {kept}\n"))
