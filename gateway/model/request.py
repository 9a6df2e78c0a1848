"""A job request, the same for every front end: what to run, which files to transfer, and with which options."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum, auto
from urllib.parse import unquote

from jobmanagers.description import JobDescription

STREAMS = ("stderr", "stdout")  # in the order of delivery
OUTPUT_LIST = "outputfiles"  # the attribute of a fault in a list of outputs that the job wrote
DEFAULT_EXPIRATION = 4 * 3600


@dataclass(frozen=True)
class Spool:
    """The folder of files that the gateway keeps for a job."""

    folder: str

    def file(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @property
    def proxy(self) -> str:
        return self.file("proxy")

    @property
    def token(self) -> str:
        return self.file("token")

    @property
    def session(self) -> str:
        """The session directory, where the owner uploads and downloads files. It is kept until they clean the job."""
        return self.file("session")

    @property
    def delivered(self) -> str:
        """Holds the id of the run whose outputs have all been delivered, so that they may be deleted."""
        return self.file("delivered")

    @property
    def remote_io_url(self) -> str:
        return self.file("remote_io_url")


class Ending(StrEnum):
    """How a job has ended, for choosing which outputs to deliver. An exit code other than 0 is a failure."""

    SUCCESS = auto()
    FAILURE = auto()
    CANCEL = auto()

    @classmethod
    def of_exit(cls, exit_code: int | None) -> "Ending":
        return cls.FAILURE if exit_code else cls.SUCCESS


@dataclass(frozen=True)
class Transfer:
    """One file to copy. Each end is a URL or an absolute path."""

    attribute: str  # the part of the request that asks for it
    source: str
    destination: str
    mirrors: tuple[str, ...] = ()  # other URLs of the same file, tried in order if the source fails
    checksum: str | None = None  # that the file must have, as ALGORITHM:HEX in lower case
    overwrite: bool = True  # whether a file that is already at a destination URL may be replaced
    optional: bool = False  # if the transfer fails, the job does not
    when: tuple[Ending, ...] = (Ending.SUCCESS, Ending.FAILURE)  # the endings after which an output is delivered
    may_be_cached: bool = True  # whether an input may be kept in its owner's store

    @property
    def is_for_terminal(self) -> bool:
        """Whether it sends a stream to globusrun's own stdout or stderr."""
        is_stream = self.attribute in STREAMS and self.destination.startswith("https://")
        return is_stream and self.destination.endswith(("/dev/stdout", "/dev/stderr"))


@dataclass(frozen=True)
class CacheEntry:
    """An x-gass-cache URL, and the file in the spool that represents it."""

    url: str
    path: str
    tag: str = ""  # keeps the entry after the job, in the account's GASS cache


@dataclass(frozen=True)
class EarlierFiles:
    """A file or folder that is copied from the directory of an earlier job, to the same path in this job's."""

    job_id: str
    spool: str  # the earlier job's
    from_tasks: bool  # that job is an array, and the path is gathered from all its tasks
    path: str  # a placeholder in it stands for any text


@dataclass(frozen=True)
class Staging:
    """The files to prepare before a job runs, and to deliver or remove after it."""

    fetch: tuple[Transfer, ...] = ()  # stage-in
    deliver: tuple[Transfer, ...] = ()  # stage-out
    clean_up: tuple[str, ...] = ()
    scratch: str | None = None
    gass_cache: str | None = None
    cache_entries: tuple[CacheEntry, ...] = ()
    remote_io_url: str | None = None
    uploads: tuple[str, ...] = ()  # the job waits until its owner has sent these paths
    executables: tuple[str, ...] = ()  # paths to be made executable once they are there
    results: tuple[str, ...] = ()  # the job fails if it does not leave these paths, unless it follows ARC's rules
    output_lists: tuple[str, ...] = ()  # files in which the job itself lists more outputs
    earlier: tuple[EarlierFiles, ...] = ()  # until they have been copied
    # ARC's rules: at the end, all is deleted but these paths, the results and the streams. With None, all stays.
    keep: tuple[str, ...] | None = None

    @property
    def terminals(self) -> list[Transfer]:
        return [transfer for transfer in self.deliver if transfer.is_for_terminal]

    @property
    def keeps_only_results(self) -> bool:
        return self.keep is not None

    @property
    def only_tidies(self) -> bool:
        """Whether stage-out has files to delete, and none to deliver."""
        return self.keeps_only_results and not (self.deliver or self.output_lists)

    @property
    def needs_stage_out(self) -> bool:
        return bool(self.deliver or self.results or self.output_lists or self.keeps_only_results)


@dataclass(frozen=True)
class JobRequest:
    """A job's description for the job manager, with the parts of the request that the gateway itself handles."""

    description: JobDescription
    staging: Staging = Staging()
    name: str | None = None
    queue: str | None = None
    username: str | None = None
    dry_run: bool = False
    two_phase: int = 0  # seconds to wait for each of the two commits
    expiration: int = DEFAULT_EXPIRATION  # seconds to keep the files of a job that its owner may still restart
    local_addresses: tuple[str, ...] | None = None  # the loopback and link-local addresses open to it; None is all
    log_folder: str | None = None  # where in its directory ARC's clients find its diagnostic files
    reruns: int | None = None  # how many times its owner may restart it, if the description says
    retries: int = 0  # how many times the gateway runs it again if it fails
    notes: tuple[str, ...] = ()  # the parts of the description that have no effect
    input_store: str | None = None  # the folder in which its owner's inputs are kept for later jobs

    @property
    def files_ready(self) -> bool:
        """Whether the job's files can be checked before it is accepted.

        The client of a two-phase job expects errors about files only after its commit.
        """
        return not (self.staging.fetch or self.staging.scratch or self.has_session or self.two_phase)

    @property
    def has_session(self) -> bool:
        """Whether the job runs in a session directory, and not in a directory that its request names."""
        return self.description.directory == Spool(self.description.spool).session

    @property
    def needs_stage_in(self) -> bool:
        # An array's folder and proxy are made at stage-in, because the array itself may never reach a job manager.
        return bool(self.staging.fetch or self.staging.executables or self.staging.earlier or self.description.array)

    @property
    def needs_stage_out(self) -> bool:
        return not self.description.array and (self.staging.needs_stage_out or has_array_inputs(self.description))

    def relative_name(self, path: str) -> str | None:
        """Return a path as the job's owner writes it: relative to the job's directory, or None for /dev/null."""
        return None if path == os.devnull else path.removeprefix(f"{self.description.directory}/")


def has_array_inputs(job: JobDescription) -> bool:
    """Tell whether the job is a task whose directory may get copies of its array's inputs."""
    return bool(job.task and job.task.array_directory and job.inputs)


def is_proxy(credential: str) -> bool:
    """Tell whether a delegated credential is a proxy in PEM, and not a token."""
    return credential.startswith("-----")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


def locate(location: str, directory: str) -> str:
    """Return a remote URL unchanged. Turn a file URL, or a path relative to `directory`, into an absolute path."""
    if local := re.match(r"file:(?://[^/]*)?(/.*)", location, re.DOTALL):
        return unquote(local[1])
    return location if is_url(location) else os.path.join(directory, location)
