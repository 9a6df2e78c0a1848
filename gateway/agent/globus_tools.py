"""The two jobs that are left to Globus's own programs: GridFTP, and the GASS cache that its clients look into."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from gateway.model.request import CacheEntry
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, JobError, using_file

URL_COPY = "globus-url-copy"
GASS_CACHE = "globus-gass-cache"


def find_program(name: str, environment: Mapping[str, str]) -> str | None:
    return shutil.which(name, path=f"{environment['GLOBUS_LOCATION']}/bin:{environment['PATH']}")


class GlobusTools:
    """For one job: they run with its proxy and its cache."""

    def __init__(self, reactor: Reactor, environment: Mapping[str, str]) -> None:
        self._reactor = reactor
        self._environment = dict(environment)

    def require(self, program: str, wish: str, attribute: str) -> str:
        if path := find_program(program, self._environment):
            return path
        raise JobError(Cause.UNSUPPORTED, f"{wish} needs {program}, which this site has not installed", attribute)

    async def copy(self, source: str, destination: str) -> None:
        await self._run(URL_COPY, "-stall-timeout", "120", source, destination)

    async def link_cache_entry(self, entry: CacheEntry) -> None:
        """Makes the entry's path lead into the cache: to a new file if it has a tag, else to any that is there."""
        if os.path.lexists(entry.path):
            return
        try:
            if entry.tag:
                await self._run(GASS_CACHE, "-add", "-t", entry.tag, "-n", entry.url, f"file:{os.devnull}")
            cached = await self._run(GASS_CACHE, "-query", *(["-t", entry.tag] if entry.tag else []), entry.url)
        except OSError as error:
            raise JobError(Cause.UNUSABLE_FILE, f"the GASS cache, for {entry.url}: {error}", "gass_cache") from None
        with using_file("gass_cache", entry.path):
            os.symlink(cached, entry.path)

    async def _run(self, program: str, *arguments: str) -> str:
        path = self.require(program, "this", "")
        output = _Output(program)
        self._reactor.spawnProcess(output, path, [path, *arguments], self._environment)
        return await output.result


class _Output(ProcessProtocol):
    """A failure is an OSError with what the program said. Cancelling the result kills the program."""

    transport: Any

    def __init__(self, program: str) -> None:
        self._program = program
        self._said = {1: b"", 2: b""}
        self.result: Deferred[str] = Deferred(lambda _: self.transport.pid and self.transport.signalProcess("KILL"))

    def connectionMade(self) -> None:
        self.transport.closeStdin()

    def childDataReceived(self, childFD: int, data: bytes) -> None:
        self._said[childFD] = (self._said[childFD] + data)[-4096:]

    def processEnded(self, reason: Failure) -> None:
        ending: Any = reason.value
        if self.result.called:
            return
        if ending.exitCode == 0:
            self.result.callback(os.fsdecode(self._said[1]).strip())
        else:
            self.result.errback(OSError(f"{self._program}: {' '.join(self._said[2].decode(errors='replace').split())}"))
