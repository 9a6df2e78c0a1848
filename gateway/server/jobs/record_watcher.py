"""Watches the accounts' folders of records with inotify. Their users can write anything there.

Twisted's own `INotify` stops watching every folder when one is deleted, and does not tell of lost events.
"""

import ctypes
import os
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from twisted.internet import inotify
from twisted.internet.abstract import FileDescriptor
from twisted.logger import Logger

from infoprovider.support.reactor import Reactor

log = Logger()

_LIBC = ctypes.CDLL(None, use_errno=True)
_EVENT = struct.Struct("iIII")  # the watch, the mask, a cookie, and the length of the name that follows
_MASK = inotify.IN_MODIFY | inotify.IN_DELETE | inotify.IN_ONLYDIR | inotify.IN_DONT_FOLLOW
_END_BYTES = 8192

Folder = tuple[str, str]  # an account and a job manager


class RecordWatcher(FileDescriptor):
    def __init__(
        self, reactor: Reactor, changed: Callable[[Folder, str], None], lost_events: Callable[[], None]
    ) -> None:
        """`changed` is called with the id of each job whose record changes."""
        super().__init__(reactor)
        self._changed = changed
        self._lost_events = lost_events
        self._descriptor = -1
        self._watches: dict[int, Folder] = {}
        self.paths: dict[Folder, Path] = {}

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        if self._descriptor >= 0:
            self.stopReading()
            os.close(self._descriptor)

    def add(self, folder: Folder, path: Path) -> None:
        if self._descriptor < 0:
            self._descriptor = _LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.paths[folder] = path
        if (watch := _LIBC.inotify_add_watch(self._descriptor, os.fsencode(path), _MASK)) < 0:
            problem = os.strerror(ctypes.get_errno())
            log.warn("{path} cannot be watched, so its jobs' news comes late: {problem}", path=path, problem=problem)
        else:
            self._watches[watch] = folder
            self.startReading()

    def doRead(self) -> None:
        events, position, changed = os.read(self._descriptor, 1 << 16), 0, {}
        while position < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, position)
            position += _EVENT.size + length
            name = events[position - length : position].rstrip(b"\0").decode(errors="replace")
            if mask & inotify.IN_Q_OVERFLOW:
                self._lost_events()
            elif mask & inotify.IN_IGNORED:  # The folder was deleted. It is watched anew with its next job.
                del self.paths[self._watches.pop(watch)]
            elif name.endswith(".log"):
                changed[self._watches[watch], name.removesuffix(".log")] = True
        for folder, job_id in changed:
            with log.failuresHandled("The news of a job was not passed on"):
                self._changed(folder, job_id)

    def read_end(self, folder: Folder, job_id: str) -> bytes:
        """Return the last bytes of a record, or none if it is not a file that can be read."""
        # A link could lead to the server's own files, or to a file server that hangs.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError, KeyError), ExitStack() as opened:
            opened.callback(os.close, parent := os.open(self.paths[folder], flags))
            opened.callback(os.close, record := os.open(f"{job_id}.log", flags, dir_fd=parent))
            return os.pread(record, _END_BYTES, max(os.fstat(record).st_size - _END_BYTES, 0))
        return b""
