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
    def __init__(self, given: Attributes, directory: str, spool: Spool) -> None:
        self._given = given
        self._directory = directory
        self._spool = spool
        self._named = 0
        self._fetch: list[Transfer] = []
        self._deliver: list[Transfer] = []
        self._cache_entries: list[CacheEntry] = []

    def input(self, attribute: str, location: str) -> str:
        """The executable or standard input, fetched into the spool if it is elsewhere."""
        if not is_url(path := locate(location, self._directory)):
            return path
        self._fetch.append(Transfer(attribute, path, self._spool.file(attribute)))
        return self._fetch[-1].destination

    def streams(self, written_to: dict[str, str]) -> dict[str, str]:
        """The file that each stream is written to. A job under way keeps those that it has, in `written_to`."""
        wanted = {name: [self._place(*each) for each in self._destinations(name)] or [os.devnull] for name in STREAMS}
        # Two uploads to one place would leave only the second, so streams that go the same way share a file.
        merged = wanted["stderr"] == wanted["stdout"]
        paths = {}
        for stream, destinations in wanted.items():
            direct = len(destinations) == 1 and not is_url(destinations[0])
            spooled = self._spool.file("stdout" if merged else stream)
            paths[stream] = written_to.get(stream) or (destinations[0] if direct else spooled)
        for stream in ["stdout"] if merged and paths["stderr"] == paths["stdout"] else STREAMS:
            path = paths[stream]
            self._deliver += [Transfer(stream, path, each) for each in wanted[stream] if each not in (path, os.devnull)]
        return paths

    def staging(self, scratch: str | None, gass_cache: str | None) -> Staging:
        given = self._given
        for attribute in ("file_stage_in", "file_stage_in_shared"):
            for source, destination in given.pairs(attribute, "(URL path)"):
                self._fetch.append(Transfer(attribute, self._place(source), self._local(attribute, destination)))
        for source, destination in given.pairs("file_stage_out", "(path URL)"):
            self._deliver.append(Transfer("file_stage_out", self._place(source), self._place(destination)))
        return Staging(
            fetch=tuple(self._fetch),
            deliver=tuple(self._deliver),
            clean_up=tuple(self._local("file_clean_up", path) for path in given.words("file_clean_up")),
            scratch=scratch,
            gass_cache=gass_cache,
            cache_entries=tuple(dict.fromkeys(self._cache_entries)),
            remote_io_url=given.text("remote_io_url"),
            executables=tuple(each.destination for each in self._fetch if each.attribute == "executable"),
        )

    def _destinations(self, stream: str) -> list[tuple[str, str]]:
        def destination(words: Value) -> tuple[str, str]:
            match words:
                case (str(location),):
                    return location, ""
                case (str(location), str(tag)) if location.startswith(_CACHE):
                    return location, tag
            raise self._given.wrong_shape(stream, "a file or URL, or several, each in brackets")

        values = self._given.values(stream)
        return [destination(each) for each in (values if all(isinstance(v, tuple) for v in values) else [values])]

    def _local(self, attribute: str, location: str) -> str:
        if is_url(path := self._place(location)):
            raise self._given.wrong_shape(attribute, f"a file of the site where it has {location[:200]}")
        return path

    def _place(self, location: str, tag: str = "") -> str:
        self._named += 1
        if self._named > MAX_FILES:
            raise JobError(Cause.BAD_VALUE, f"the request names more than {MAX_FILES} files")
        if not location.startswith(_CACHE):
            return locate(location, self._directory)
        name = hashlib.sha256(location.encode()).hexdigest()[:16]
        self._cache_entries.append(CacheEntry(location, self._spool.file(f"cached-{name}"), tag))
        return self._cache_entries[-1].path
