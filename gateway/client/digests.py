"""The SHA-256 of local files. That of a large file is remembered, so that a later command need not read the file."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gateway.client.transfers import PIECE_BYTES
from gateway.model.checksums import file_version

_MIN_REMEMBERED_BYTES = 16 << 20
_SETTLED_SECONDS = 2  # A change sooner than this after the last one may leave a file's times as they are.
_KEEP_SECONDS = 30 * 24 * 3600


def measure(path: Path, *, afresh: bool = False) -> tuple[int, str]:
    """Return a file's size and SHA-256. With `afresh`, read it in any case. Raises OSError."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < _MIN_REMEMBERED_BYTES:
            return status.st_size, _sha256(file, status.st_size)
        note = _folder() / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
        with suppress(OSError, ValueError):
            version, digest = note.read_text().split()
            if version == file_version(status) and len(bytes.fromhex(digest)) == 32 and not afresh:
                return status.st_size, digest
        is_settled = status.st_ctime < time.time() - _SETTLED_SECONDS
        digest = _sha256(file, status.st_size)
    if is_settled:
        with suppress(OSError):
            _remember(note, f"{file_version(status)} {digest}")
    return status.st_size, digest


def _sha256(file: BinaryIO, size: int) -> str:
    """Hash the first `size` bytes, which are those that get sent even if the file grows."""
    hashed = hashlib.sha256()
    while piece := file.read(min(PIECE_BYTES, size - file.tell())):
        hashed.update(piece)
    return hashed.hexdigest()


def _remember(note: Path, text: str) -> None:
    note.parent.mkdir(0o700, parents=True, exist_ok=True)
    note.write_text(text)
    for other in note.parent.iterdir():
        if other.stat().st_mtime < time.time() - _KEEP_SECONDS:
            other.unlink()


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gridgate", "digests")
