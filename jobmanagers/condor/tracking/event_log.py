"""A job's event log, read as it grows.

The bindings' reader needs a file kept open for each job, and loses its position at an event that is half written. So
the position is kept here, and the bindings are given only whole events to parse.
"""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import htcondor2
from twisted.application.service import Service
from twisted.internet import inotify
from twisted.python.filepath import FilePath

from infoprovider.support.reactor import Reactor

_END = b"\n...\n"
_START = re.compile(rb"^\d{3} \(\d+\.\d+\.\d+\) ", re.MULTILINE)
_LIBC = ctypes.CDLL(None)  # Some builds of Python lack os.memfd_create.


class LogWatcher(Service):
    """Calls `changed` with a job's id whenever its log in the folder grows or is deleted."""

    def __init__(self, reactor: Reactor, folder: Path, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._notifier = inotify.INotify(reactor)
        self._notifier.watch(FilePath(folder), inotify.IN_MODIFY | inotify.IN_DELETE, callbacks=[self._notified])

    def startService(self) -> None:
        super().startService()
        self._notifier.startReading()

    def stopService(self) -> None:
        super().stopService()
        self._notifier.loseConnection()

    def _notified(self, _watch: object, path: FilePath[bytes], _mask: int) -> None:
        self._changed(path.basename().decode(errors="replace").removesuffix(".log"))


class EventLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode, self._offset = 0, 0
        self.damaged = False  # it may lack events

    def read_new(self) -> Iterator[Any]:
        """Yield the events since the last call, or all of them if the file was replaced or cut short."""
        try:
            *records, _unfinished = self._unread().split(_END)
        except OSError:
            self._offset, self.damaged = 0, True
            return
        self._offset += sum(len(record) + len(_END) for record in records)
        texts = []
        for record in records:
            # Any text before the last start of an event was left by a writer that died.
            start = max((found.start() for found in _START.finditer(record)), default=None)
            self.damaged |= start != 0
            if start is not None:
                texts.append(record[start:] + _END)
        # To open a reader costs more than to read an event. But a reader stops at an event that it cannot parse.
        events = _parse(b"".join(texts)) if texts else []
        if len(events) != len(texts):
            self.damaged = True
            events = [event for text in texts for event in _parse(text)]
        yield from events

    def _unread(self) -> bytes:
        with self._path.open("rb") as file:
            found = os.fstat(file.fileno())
            if self._offset and (found.st_ino != self._inode or found.st_size < self._offset):
                self._offset, self.damaged = 0, True
            self._inode = found.st_ino
            file.seek(self._offset)
            return file.read()


def _parse(text: bytes) -> list[Any]:
    with open(_LIBC.memfd_create(b"event", 0), "wb", buffering=0) as file:
        file.write(text.decode(errors="replace").encode())
        try:
            with htcondor2.JobEventLog(f"/proc/self/fd/{file.fileno()}") as reader:
                return list(reader.events(0))
        except htcondor2.HTCondorException:
            return []
