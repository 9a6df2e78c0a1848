"""The checksums that a request may give for a file. One is written as ALGORITHM:HEX, in lower case."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from jobmanagers.faults import Cause, JobError

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Digest(Protocol):
    """Computes a checksum a piece at a time, as the classes of hashlib do."""

    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...


class _Adler32:
    def __init__(self) -> None:
        self._value = zlib.adler32(b"")

    def update(self, data: bytes) -> None:
        self._value = zlib.adler32(data, self._value)

    def hexdigest(self) -> str:
        return f"{self._value:08x}"


class _Cksum:
    """The CRC of POSIX's cksum, which covers the data and then its length. It is zlib's, with the bits reversed."""

    def __init__(self) -> None:
        self._value = 0xFFFFFFFF
        self._length = 0

    def update(self, data: bytes) -> None:
        self._value = zlib.crc32(data.translate(_REVERSED_BITS), self._value)
        self._length += len(data)

    def hexdigest(self) -> str:
        length = self._length.to_bytes(8, "little").rstrip(b"\0")
        value = zlib.crc32(length.translate(_REVERSED_BITS), self._value)
        return value.to_bytes(4, "little").translate(_REVERSED_BITS).hex()


DIGESTS: dict[str, Callable[[], Digest]] = {
    "adler32": _Adler32,
    "cksum": _Cksum,
    "md5": partial(hashlib.md5, usedforsecurity=False),
    "sha1": partial(hashlib.sha1, usedforsecurity=False),
    "sha256": hashlib.sha256,
}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_version(status: os.stat_result) -> str:
    """Return a word that changes with any change to a file, even if its time of modification is set back."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def parse_checksum(algorithm: str, value: str) -> str:
    """Return a checksum as ALGORITHM:HEX. Raises `JobError` for an unknown algorithm or a bad value.

    The value is hexadecimal, also for cksum, as in ARC. Storage systems often leave out its leading zeros.
    """
    name = algorithm.strip().lower()
    if name not in DIGESTS:
        raise JobError(Cause.UNSUPPORTED, f"the checksum type {algorithm!r} is not one of {', '.join(DIGESTS)}")
    digits = len(DIGESTS[name]().hexdigest())
    number = re.fullmatch(f"(?:0x)?([0-9a-f]{{1,{digits}}})", value.strip().lower())
    if not number:
        raise JobError(Cause.BAD_VALUE, f"the {name} checksum {value!r} is not a hexadecimal number of {digits} digits")
    return f"{name}:{number[1].zfill(digits)}"
