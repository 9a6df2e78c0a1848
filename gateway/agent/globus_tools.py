"""Finds Globus's own programs, and runs the one for the GASS cache that Globus's clients read."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

from gateway.agent.programs import run_program
from gateway.model.request import CacheEntry
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, JobError, using_file

URL_COPY = "globus-url-copy"
GASS_CACHE = "globus-gass-cache"


def find_program(name: str, environment: Mapping[str, str]) -> str | None:
    """Return the path of a program in `$GLOBUS_LOCATION/bin` or on the PATH, or None."""
    return shutil.which(name, path=f"{environment['GLOBUS_LOCATION']}/bin:{environment['PATH']}")


class GlobusTools:
    """Runs the programs for one job, with that job's proxy and cache."""

    def __init__(
        self, reactor: Reactor, environment: Mapping[str, str], place: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        self._place = place
        self._reactor = reactor
        self._environment = dict(environment)

    def require(self, program: str, needed_by: str, attribute: str) -> str:
        """Return the program's path. If it is not installed, raise `JobError`, saying that `needed_by` needs it."""
        if path := find_program(program, self._environment):
            return path
        raise JobError(Cause.UNSUPPORTED, f"{needed_by} needs {program}, which this site has not installed", attribute)

    async def link_cache_entry(self, entry: CacheEntry) -> None:
        """Link the entry's path into the GASS cache: to a new file if it has a tag, or else to an existing one."""
        if os.path.lexists(entry.path):
            return
        tag_options = ["-t", entry.tag] if entry.tag else []
        try:
            if entry.tag:
                await self._run(GASS_CACHE, "-add", *tag_options, "-n", entry.url, f"file:{os.devnull}")
            cached = await self._run(GASS_CACHE, "-query", *tag_options, entry.url)
        except OSError as error:
            raise JobError(Cause.UNUSABLE_FILE, f"the GASS cache, for {entry.url}: {error}", "gass_cache") from None
        with using_file("gass_cache", entry.path):
            os.symlink(cached, entry.path)

    async def _run(self, program: str, *arguments: str) -> str:
        """Run a program and return its standard output. Raises OSError if it fails."""
        path = self.require(program, "this", "")
        async with self._place():
            return await run_program(self._reactor, [path, *arguments], self._environment)
