"""Writes into a directory queue, the `dirq` layout that SSM reads."""

import os
import secrets
import stat
from pathlib import Path

from infoprovider.support import disk


def element_name(microseconds: int) -> str:
    """Return the name for a message of that time. A reader takes messages in the order of their names."""
    seconds, rest = divmod(microseconds, 1_000_000)
    return f"{seconds - seconds % 60:08x}/{seconds:08x}{rest:05x}{secrets.randbelow(16):x}"


def add(queue: Path, name: str, message: str) -> None:
    """Put a whole message on the disk. Repeating this leaves one copy. Raises OSError.

    SSM's account must lock and delete the message, so it and its folder get the permissions of the queue's own folder.
    """
    queue.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(queue.stat().st_mode)
    path = queue / name
    # Here it takes the queue's group. The folder below loses its setgid bit if we are not in that group.
    partial = queue / f"{path.name}.tmp"
    path.parent.mkdir(exist_ok=True)
    if path.parent.stat().st_uid == os.geteuid():
        path.parent.chmod(mode & ~stat.S_ISVTX)
    with partial.open("w", encoding="ascii") as file:
        os.fchmod(file.fileno(), mode & 0o666)
        file.write(message)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    disk.sync(path.parent, queue)
