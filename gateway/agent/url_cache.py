"""Keeps what HTTP servers give in the owner's store. Each use first asks the server, with the job's own credential."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from gateway.agent import local_files
from gateway.agent.input_store import InputStore
from gateway.agent.stores import Stores
from gateway.model.checksums import file_sha256
from gateway.net.http_exchange import FileVersion, ServerRefused
from infoprovider.support.waits import Signal

Download = Callable[[FileVersion | None], Awaitable[FileVersion | None]]
"""Downloads a URL, unless it still has the given version. Returns that same object, or else the new version."""


class _Entry(msgspec.Struct, frozen=True):
    version: FileVersion
    digest: str


class UrlCache:
    """The cache of all of an account's owners. A failure of the store fails no job, which then downloads its file."""

    def __init__(self, stores: Stores, max_bytes: int) -> None:
        self._stores = stores
        self._max_bytes = max_bytes
        self._first_fetches: dict[tuple[str, str], Signal] = {}  # by store and URL

    async def fetch(self, folder: str, url: str, path: str, checksum: str | None, download: Download) -> None:
        """Put the URL's present content at `path`, and verify it. Raises OSError."""
        fetch = _Fetch(self._stores, folder, f"{hashlib.sha256(url.encode()).hexdigest()}.url", path)
        # Of many jobs that start together, one downloads the file, and the others then find it in the store.
        if first := self._first_fetches.get((folder, url)):
            await first.wait()
            await fetch.run(checksum, download, self._max_bytes)
            return
        self._first_fetches[folder, url] = Signal()
        try:
            await fetch.run(checksum, download, self._max_bytes)
        finally:
            self._first_fetches.pop((folder, url)).fire()


@dataclass(frozen=True)
class _Fetch:
    """One use of the entry `name` in the store at `folder`, for the file that a job gets at `path`."""

    stores: Stores
    folder: str
    name: str
    path: str

    async def run(self, checksum: str | None, download: Download, max_bytes: int) -> None:
        entry = await self.stores.use(self.folder, self._read_entry) if os.path.isdir(self.folder) else None
        version = await download(entry.version if entry else None)
        if entry and version is entry.version:
            with suppress(OSError):
                await self._copy_out(entry)
                await local_files.verify(self.path, checksum)
                return
            version = await download(None)
        await local_files.verify(self.path, checksum)
        if version and os.path.getsize(self.path) <= max_bytes:
            with suppress(OSError):
                await self._keep(version)

    def _read_entry(self, store: InputStore) -> _Entry | None:
        with suppress(OSError, msgspec.DecodeError):
            entry = msgspec.json.decode(store.path(self.name).read_bytes(), type=_Entry)
            if store.path(entry.digest).exists():
                return entry
        return None

    async def _copy_out(self, entry: _Entry) -> None:
        await self.stores.copy(partial(local_files.clone, Path(self.folder, entry.digest), self.path))
        await self.stores.use(self.folder, partial(self._note_use, entry))

    def _note_use(self, entry: _Entry, store: InputStore) -> None:
        # This check comes after the copy, so that it also finds a change that was made meanwhile.
        if not store.has(entry.digest):
            raise ServerRefused("the stored file is damaged")
        store.touch(entry.digest)
        store.path(self.name).write_bytes(msgspec.json.encode(entry))

    async def _keep(self, version: FileVersion) -> None:
        draft = Path(self.folder, f"{secrets.token_hex(8)}.part")

        def start(store: InputStore) -> None:
            store.make()
            if shutil.disk_usage(store.folder).free < 2 * os.path.getsize(self.path):
                raise OSError("the disk has too little room")
            draft.touch(0o600)

        def copy() -> str:
            local_files.clone(self.path, draft)
            local_files.sync([draft])
            return file_sha256(draft)

        def finish(digest: str, store: InputStore) -> None:
            if not store.has(digest):
                store.add(draft, digest)
            self._note_use(_Entry(version, digest), store)

        try:
            await self.stores.use(self.folder, start)
            await self.stores.use(self.folder, partial(finish, await self.stores.copy(copy)))
        finally:
            draft.unlink(missing_ok=True)
