"""Keeps the status page's charts across restarts of the gateway."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger

from infoprovider.model.history import UseHistory
from infoprovider.monitor import PoolMonitor
from infoprovider.support.background import every
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Lock, shielded

_SAVE_SECONDS = 300  # the most that a crash loses
log = Logger()


class HistoryFile(AsyncService):
    """Loads the monitor's `use_history`, and saves it at intervals and at the end. Start it before the monitor."""

    def __init__(self, reactor: Reactor, monitor: PoolMonitor, path: Path) -> None:
        self._reactor = reactor
        self._monitor = monitor
        self._path = path
        self._writing = Lock()

    async def start(self) -> None:
        self._monitor.use_history = await deferToThreadPool(self._reactor, self._reactor.getThreadPool(), self._read)
        self._loop = every(self._reactor, _SAVE_SECONDS, self._save)

    async def stop(self) -> None:
        self._loop.cancel()
        await self._save()

    async def _save(self) -> None:
        if histories := dict(self._monitor.use_history):
            threads = self._reactor.getThreadPool()
            # A thread cannot be cancelled, so the last write must wait for one that is under way.
            await shielded(self._writing.run(deferToThreadPool, self._reactor, threads, self._write, histories))

    def _read(self) -> dict[str, UseHistory]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, UseHistory])
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, RecursionError) as error:
            log.warn("The charts start empty, because {path} cannot be read: {error}", path=self._path, error=error)
            return {}

    def _write(self, histories: Mapping[str, UseHistory]) -> None:
        draft = self._path.with_suffix(".new")
        try:
            draft.write_bytes(msgspec.json.encode(histories))
            draft.replace(self._path)
        except OSError as error:
            log.warn("The charts cannot be saved: {error}", error=error)
