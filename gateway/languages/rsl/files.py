"""The files that an RSL request names: where each is while the job runs, and what must be moved before and after."""

import hashlib
import os

from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.tree import Value
from gateway.model.request import STREAMS, CacheEntry, Spool, Staging, Transfer, is_url, locate
from jobmanagers.faults import Cause, JobError

_CACHE = "x-gass-cache://"
MAX_FILES = 10_000  # that one request names


class RequestFiles:
    """Collects the transfers of one request. Call `input` and `streams` first, and `staging` last."""

    def __init__(self, given: Attributes, directory: str, spool: Spool) -> None:
        self._given = given
        self._directory = directory
        self._spool = spool
        self._file_count = 0
        self._fetch: list[Transfer] = []
        self._deliver: list[Transfer] = []
        self._cache_entries: list[CacheEntry] = []

    def input(self, attribute: str, location: str) -> str:
        """Return the local path of the executable or standard input. For a URL, add a stage-in to the spool."""
        if not is_url(path := locate(location, self._directory)):
            return path
        self._fetch.append(Transfer(attribute, path, self._spool.file(attribute)))
        return self._fetch[-1].destination

    def streams(self, written_to: dict[str, str]) -> dict[str, str]:
        """Return the file that each output stream is written to, and add the transfers to its destinations.

        A job that has already been submitted keeps its files, which are given in `written_to`.
        """
        wanted = {stream: self._destinations(stream) for stream in STREAMS}
        # Two uploads to one place would leave only the second, so streams with equal destinations share a file.
        merged = wanted["stderr"] == wanted["stdout"]
        paths = {}
        for stream, destinations in wanted.items():
            direct = len(destinations) == 1 and not is_url(destinations[0])
            spooled = self._spool.file("stdout" if merged else stream)
            paths[stream] = written_to.get(stream) or (destinations[0] if direct else spooled)
        share_file = merged and paths["stderr"] == paths["stdout"]
        for stream in ["stdout"] if share_file else STREAMS:
            copies = [destination for destination in wanted[stream] if destination not in (paths[stream], os.devnull)]
            self._deliver += [Transfer(stream, paths[stream], destination) for destination in copies]
        return paths

    def staging(self, scratch: str | None, gass_cache: str | None) -> Staging:
        """Read the staging attributes, and return all that has been collected."""
        given = self._given
        for attribute in ("file_stage_in", "file_stage_in_shared"):
            for source, destination in given.pairs(attribute, "(URL path)"):
                self._fetch.append(Transfer(attribute, self._resolve(source), self._local_path(attribute, destination)))
        for source, destination in given.pairs("file_stage_out", "(path URL)"):
            self._deliver.append(Transfer("file_stage_out", self._resolve(source), self._resolve(destination)))
        return Staging(
            fetch=tuple(self._fetch),
            deliver=tuple(self._deliver),
            clean_up=tuple(self._local_path("file_clean_up", path) for path in given.words("file_clean_up")),
            scratch=scratch,
            gass_cache=gass_cache,
            cache_entries=tuple(dict.fromkeys(self._cache_entries)),
            remote_io_url=given.text("remote_io_url"),
            executables=tuple(transfer.destination for transfer in self._fetch if transfer.attribute == "executable"),
        )

    def _destinations(self, stream: str) -> list[str]:
        """Return the absolute paths and URLs that a stream goes to. The default is /dev/null."""

        def location_and_tag(words: Value) -> tuple[str, str]:
            match words:
                case (str(location),):
                    return location, ""
                case (str(location), str(tag)) if location.startswith(_CACHE):
                    return location, tag
            raise self._given.wrong_shape(stream, "a file or URL, or several, each in brackets")

        values = self._given.values(stream)
        if not all(isinstance(value, tuple) for value in values):
            values = (values,)  # One destination needs no brackets.
        locations = [location_and_tag(value) for value in values]
        return [self._resolve(location, tag) for location, tag in locations] or [os.devnull]

    def _local_path(self, attribute: str, location: str) -> str:
        """Like `_resolve`, but raise `JobError` for a remote URL."""
        if is_url(path := self._resolve(location)):
            raise self._given.wrong_shape(attribute, f"a path at the site, not the URL {location[:200]}")
        return path

    def _resolve(self, location: str, tag: str = "") -> str:
        """Return the absolute path or remote URL for a location. A GASS cache URL gets a file in the spool."""
        self._file_count += 1
        if self._file_count > MAX_FILES:
            raise JobError(Cause.BAD_VALUE, f"the request names more than {MAX_FILES} files")
        if not location.startswith(_CACHE):
            return locate(location, self._directory)
        name = hashlib.sha256(location.encode()).hexdigest()[:16]
        self._cache_entries.append(CacheEntry(location, self._spool.file(f"cached-{name}"), tag))
        return self._cache_entries[-1].path
