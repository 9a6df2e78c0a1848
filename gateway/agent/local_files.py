"""The local end of a transfer. Long work is done in pieces, so that it can be cancelled and holds no thread."""

import errno
import fcntl
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from twisted.internet.threads import deferToThread

from gateway.agent.folders import remove_tree
from gateway.model.checksums import DIGESTS
from gateway.model.request import is_url
from gateway.net.http_exchange import PIECE, ServerRefused
from infoprovider.support import disk

_FICLONE = 0x40049409  # Linux's request for a reflink
_SYNCS_AT_ONCE = 64


def open_plain(path: str) -> BinaryIO:
    """Open a plain file or /dev/null for reading. Anything else is refused: it could block, or have no end."""
    file = open(path, "rb", buffering=0, opener=_open_nonblocking)  # noqa: SIM115
    if path != os.devnull and not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise ServerRefused(f"{path} is not a plain file")
    return file


def create(path: str) -> BinaryIO:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb", opener=_open_nonblocking)


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def clone(source: str | Path, destination: str | Path) -> None:
    """Copy a file. Where the file system has reflinks, that takes no time and no space. This blocks."""
    with open(source, "rb") as original, open(destination, "wb") as new, suppress(OSError):
        fcntl.ioctl(new, _FICLONE, original.fileno())
        return
    shutil.copyfile(source, destination)


def sync(paths: Iterable[str | Path]) -> None:
    """Wait until files or folders are on the disk. Many are done at once, so that they share the disk's commits."""
    paths = list(paths)
    if len(paths) == 1:
        disk.sync(*paths)
        return
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(disk.sync, paths))


def is_replaceable(path: str) -> bool:
    """Return whether a new file may take a path's place: not that of a link, a device or a protected file."""
    if not os.path.lexists(path):
        return True
    is_writable = os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)
    return is_writable and os.path.isfile(path) and not os.path.islink(path)


def draft_name() -> str:
    """Return an unused name for a temporary file in a job's spool."""
    return f"draft-{os.getpid()}-{secrets.token_hex(8)}"


def new_draft(root: str) -> Path:
    """Return an unused path in the spool of the job whose directory is `root`."""
    return Path(root).with_name(draft_name())


def remove_old_drafts(spool: str) -> None:
    """Remove the drafts that an earlier agent was killed over."""
    with suppress(OSError):
        for name in os.listdir(spool):
            if name.startswith("draft-") and not name.startswith(f"draft-{os.getpid()}-"):
                remove_tree(os.path.join(spool, name))


def name_for(*values: object) -> str:
    """Return a short name for these values. It must not change between releases, because spools have such names."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def arrival_folder(spool: str, destination: str) -> str:
    """Return the folder in which a job's file arrives, before it takes the place of `destination`."""
    digest = name_for(spool, destination)
    return os.path.join(spool if is_url(destination) else os.path.dirname(destination), f".arriving-{digest}")


@contextmanager
def temporary_path(folder: str) -> Iterator[str]:
    """Yield an unused path in a new folder. The folder is removed afterwards, with whatever a tool has left in it."""
    shutil.rmtree(folder, ignore_errors=True)  # from an agent that was killed
    os.makedirs(folder)
    try:
        yield os.path.join(folder, "file")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def replace(source: str, destination: str) -> None:
    """Rename a file. If it replaces another, it gets that one's permissions."""
    with suppress(FileNotFoundError):
        shutil.copymode(destination, source)
    try:
        os.replace(source, destination)
    except OSError as error:
        raise OSError(error.errno, error.strerror, destination) from None


async def copy(source: str, destination: str) -> None:
    with open_plain(source) as original:
        if not (os.path.exists(destination) and os.path.samefile(source, destination)):
            with create(destination) as new:
                while await deferToThread(lambda: new.write(original.read(PIECE))):
                    pass


async def verify(path: str, checksum: str | None) -> None:
    """Raise `ServerRefused` if a checksum is given, and the file has another."""
    if checksum is None:
        return
    algorithm = checksum.partition(":")[0]
    digest = DIGESTS[algorithm]()

    def add_piece(offset: int) -> int:
        # The file is open only in the thread, so any number of checks can take turns.
        with open_plain(path) as file:
            piece = os.pread(file.fileno(), PIECE, offset)
        digest.update(piece)
        return len(piece)

    offset = 0
    while size := await deferToThread(add_piece, offset):
        offset += size
    actual = f"{algorithm}:{digest.hexdigest()}"
    if actual != checksum:
        raise ServerRefused(f"its checksum is {actual}, but the request gives {checksum}")
