"""A request as the gateway takes it from any door: what to run, which files to move, and on what terms."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

from jobmanagers.description import JobDescription

STREAMS = ("stderr", "stdout")  # in the order of delivery
DEFAULT_EXPIRATION = 4 * 3600


@dataclass(frozen=True)
class Spool:
    """The files that the gateway keeps for a job."""

    folder: str

    def file(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @property
    def proxy(self) -> str:
        return self.file("proxy")

    @property
    def session(self) -> str:
        """The directory of a job whose owner sends and fetches its files. It is kept until they clean the job."""
        return self.file("session")

    @property
    def remote_io_url(self) -> str:
        return self.file("remote_io_url")


@dataclass(frozen=True)
class Transfer:
    """Each end is a URL or an absolute path."""

    attribute: str  # the part of the request that asks for it
    source: str
    destination: str


@dataclass(frozen=True)
class CacheEntry:
    """An x-gass-cache URL, and the file in the spool that stands for it."""

    url: str
    path: str
    tag: str = ""  # keeps the entry after the job, in the account's GASS cache


@dataclass(frozen=True)
class Staging:
    fetch: tuple[Transfer, ...] = ()
    deliver: tuple[Transfer, ...] = ()
    clean_up: tuple[str, ...] = ()
    scratch: str | None = None
    gass_cache: str | None = None
    cache_entries: tuple[CacheEntry, ...] = ()
    remote_io_url: str | None = None
    uploads: tuple[str, ...] = ()  # the job waits until its owner has sent these paths
    executables: tuple[str, ...] = ()  # paths to be made executable once they are there
    results: tuple[str, ...] = ()  # paths that the job fails without


@dataclass(frozen=True)
class JobRequest:
    description: JobDescription
    staging: Staging = Staging()
    name: str | None = None
    queue: str | None = None
    username: str | None = None
    dry_run: bool = False
    two_phase: int = 0  # seconds to wait for each of the two commits
    expiration: int = DEFAULT_EXPIRATION  # seconds to keep the files of a job that its owner may yet restart
    local_addresses: tuple[str, ...] | None = None  # the only loopback and link-local ones that its URLs may reach

    @property
    def files_ready(self) -> bool:
        """Whether the job's files can be looked at before it is accepted.

        The client of a two-phase job expects to hear of them only after its commit.
        """
        return not (self.staging.fetch or self.staging.scratch or self.has_session or self.two_phase)

    @property
    def has_session(self) -> bool:
        return self.description.directory == Spool(self.description.spool).session

    def named(self, path: str) -> str | None:
        """A file as the job's owner names it."""
        return None if path == os.devnull else path.removeprefix(f"{self.description.directory}/")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


def locate(location: str, directory: str) -> str:
    """A remote URL as it is; a file URL or any path as an absolute path."""
    if local := re.match(r"file:(?://[^/]*)?(/.*)", location, re.DOTALL):
        return unquote(local[1])
    return location if is_url(location) else os.path.join(directory, location)
