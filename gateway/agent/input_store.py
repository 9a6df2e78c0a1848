"""One owner's stored inputs: a folder of files that are named by their SHA-256. These calls block on the disk.

| Name           | Holds                                                                                 |
|----------------|---------------------------------------------------------------------------------------|
| DIGEST         | a whole file. Each use makes or removes a link, so its ctime is when it was last used |
| DIGEST.part    | the start of a file whose upload has not finished                                     |
| DIGEST.checked | the version of a large file that last had the right digest                            |
| HASH.url       | which file a URL gave, and how to ask its server whether that has changed             |
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.agent import inputs, local_files
from gateway.agent.messages import TrimStore
from gateway.model.checksums import Digest, file_sha256, file_version

LARGE_BYTES = 1 << 20  # A smaller file is hashed at each use.
_MAX_FILES = 100_000
_PART_SECONDS = 3600  # how long a part is kept at least, which is as long as its job waits for the rest


class InputStore:
    """Keeps files by their content. Only one thread may use it at a time."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self._hashing: dict[str, tuple[str, Digest]] = {}  # the version of each part, and its hash so far

    def make(self) -> None:
        self.folder.parent.mkdir(0o700, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def has(self, digest: str) -> bool:
        """Return whether the store has the whole file, and it is intact. A damaged one is dropped."""
        if not self.path(digest).exists():
            return False
        if not self.is_intact(self.path(digest), digest):
            self.drop(digest)
            return False
        return True

    def is_intact(self, path: Path, digest: str) -> bool:
        """Return whether a file has this digest. A large stored one is read again only after a change."""
        try:
            status = path.stat()
            if self._was_checked(digest, status):
                return True
            if file_sha256(path) != digest:
                return False
        except OSError:
            return False
        self._note_checked(digest, status)
        return True

    @contextmanager
    def changing_links(self, digests: Iterable[str]) -> Iterator[None]:
        """Let the caller link, unlink or chmod stored files. That changes a ctime, but must not cost a new check."""
        checked = {}
        for digest in digests:
            with suppress(FileNotFoundError):
                if self._was_checked(digest, before := self.path(digest).stat()):
                    checked[digest] = before
        yield
        for digest, before in checked.items():
            if (after := self.path(digest).stat()).st_mtime_ns == before.st_mtime_ns:
                self._note_checked(digest, after)

    def touch(self, digest: str) -> None:
        """Record a use of a file that makes no link to it."""
        with self.changing_links([digest]):
            self.path(digest).chmod(self.path(digest).stat().st_mode)

    def part_size(self, digest: str) -> int:
        with suppress(FileNotFoundError):
            return self._part(digest).stat().st_size
        return 0

    def append(self, digest: str, offset: int, data: bytes) -> None:
        """Add to a part, which must reach to `offset`. Bytes that another upload has already added are skipped."""
        with open(self._part(digest), "a+b", opener=local_files.open_private) as part:
            status = os.fstat(part.fileno())
            version, hashed = self._hashing.pop(digest, ("", hashlib.sha256()))
            if version != file_version(status):
                part.seek(0)
                hashed = hashlib.file_digest(part, "sha256")
            new = data[status.st_size - offset :]
            part.write(new)
            part.flush()
            hashed.update(new)
            self._hashing[digest] = file_version(os.fstat(part.fileno())), hashed

    def finish(self, digests: Iterable[str]) -> list[str]:
        """Store the parts that `append` has just completed. Drop and return those that have another digest."""
        good, bad = {}, []
        for digest in digests:
            if self._hashing.pop(digest)[1].hexdigest() == digest:
                good[digest] = self._part(digest)
            else:
                self._part(digest).unlink()
                bad.append(digest)
        local_files.sync(good.values())
        for digest, part in good.items():
            self.add(part, digest)
        return bad

    def add(self, draft: Path, digest: str) -> None:
        """Move a file into the store. It must have this digest, and be on the disk."""
        inputs.backdate(draft)
        draft.replace(self.path(digest))
        self._note_checked(digest, self.path(digest).stat())

    def drop(self, name: str) -> None:
        """Remove a name from the store. A job that has a link to the file keeps it."""
        self._hashing.pop(name.removesuffix(".part"), None)
        self.path(f"{name}.checked").unlink(missing_ok=True)
        self.path(name).unlink(missing_ok=True)

    def trim(self, limits: TrimStore) -> float | None:
        """Drop what is too old, and then the least recently used files until the rest fit.

        Return the seconds until the oldest file is too old, or None if the store is empty and has been removed.
        """
        # If the home is not mounted, this fails, and the store is not taken for empty.
        free = shutil.disk_usage(self.folder.parent.parent).free
        if not self.folder.exists():
            return None
        with os.scandir(self.folder) as entries:
            files = {entry.name: entry.stat() for entry in entries if not entry.name.endswith(".checked")}
        total = sum(status.st_size for status in files.values())
        unlinked = sum(status.st_size for status in files.values() if status.st_nlink == 1)
        now, waits = time.time(), []
        # To drop a file that a job also has frees no space, so those go last.
        for name, status in sorted(files.items(), key=lambda pair: (pair[1].st_nlink > 1, pair[1].st_ctime_ns)):
            age, is_linked = now - status.st_ctime, status.st_nlink > 1
            is_crowding = not is_linked and (limits.disk_is_full or unlinked > free)
            if name.endswith(".part") and age < _PART_SECONDS:
                waits.append(_PART_SECONDS - age)
            elif is_linked and limits.owner_has_jobs:
                waits.append(limits.seconds)
            elif age < limits.seconds and total <= limits.size and len(files) <= _MAX_FILES and not is_crowding:
                waits.append(limits.seconds - age)
            else:
                self.drop(name)
                del files[name]
                total -= status.st_size
                if not is_linked:
                    unlinked -= status.st_size
                    free += status.st_size
        if not waits:
            shutil.rmtree(self.folder)
        return min(waits, default=None)

    def _part(self, digest: str) -> Path:
        return self.path(f"{digest}.part")

    def _was_checked(self, digest: str, status: os.stat_result) -> bool:
        with suppress(FileNotFoundError):
            checked = self.path(f"{digest}.checked")
            return status.st_size >= LARGE_BYTES and checked.read_bytes() == file_version(status).encode()
        return False

    def _note_checked(self, digest: str, status: os.stat_result) -> None:
        with suppress(OSError):
            if status.st_size >= LARGE_BYTES and os.path.samestat(status, self.path(digest).stat()):
                self.path(f"{digest}.checked").write_text(file_version(status))
