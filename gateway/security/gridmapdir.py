"""The gridmapdir, as LCMAPS keeps it: an empty file for each pool account, and for a lease a hard link to that file.

A lease is named after its holder. Other hosts may share the folder, with no lock. All of this blocks on the disk, and
raises OSError.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote_to_bytes

from gateway.security.names import comparable

_MAX_NAME = 200  # of a file name's 255 bytes; the rest is room for a suffix


@dataclass(frozen=True)
class PoolAccount:
    """An account in the gridmapdir, with the file names of its leases. It has none if it is free."""

    name: str
    leases: tuple[str, ...]

    @property
    def holders(self) -> set[str]:
        """The `identity_key` of each holder. There are several only after a mistake, or for a moment in a race."""
        return set(map(_holder_key, self.leases))


def is_pool(name: str) -> bool:
    """Return whether a mapping's account is a pool, such as `.atlas`."""
    return name.startswith(".")


def in_pool(account: str, pool: str) -> bool:
    """Return whether the account is the pool's name followed by digits."""
    number = account.removeprefix(pool[1:])
    return is_pool(pool) and number != account and number.isdigit()


def read_accounts(folder: Path) -> list[PoolAccount]:
    """Return all accounts in the folder, by name."""
    inodes, leases = {}, defaultdict(list)
    with os.scandir(folder) as entries:
        for entry in entries:
            if "%" in entry.name:
                leases[entry.inode()].append(entry.name)
            elif entry.is_file(follow_symlinks=False):
                inodes[entry.name] = entry.inode()
    return [PoolAccount(name, tuple(leases[inode])) for name, inode in sorted(inodes.items())]


def take(folder: Path, account: str, identity: str) -> bool:
    """Lease a free account to the identity. Return False if another process has taken it meanwhile."""
    lease = folder / lease_name(identity)
    try:
        os.link(folder / account, lease)
    except FileExistsError:
        # The identity has an account of another pool. LCMAPS, too, puts what tells them apart after a colon.
        lease = lease.with_name(f"{lease.name}:{account}")
        os.link(folder / account, lease)
    if lease.stat().st_nlink > 2:
        lease.unlink()
        return False
    touch(folder, account)
    return True


def release(folder: Path, account: PoolAccount) -> None:
    for lease in account.leases:
        (folder / lease).unlink(missing_ok=True)


def last_use(folder: Path, account: str) -> float:
    return (folder / account).stat().st_mtime


def touch(folder: Path, account: str) -> None:
    """Record that the account's lease is in use. An account that is already leased works without this."""
    with suppress(OSError):
        os.utime(folder / account)


def lease_name(identity: str) -> str:
    """Return the file name of an identity's lease. A token's subject keeps its case, as percent escapes."""
    text = identity.encode()
    if identity.startswith("/"):
        text = re.sub(rb"[\x80-\xff]", lambda byte: rb"\x%02x" % ord(byte[0]), text).lower()
    name = re.sub(rb"[^a-z0-9]", lambda byte: b"%%%02x" % ord(byte[0]), text).decode()
    if len(name) > _MAX_NAME:
        return f"{name[: _MAX_NAME - 35]}%7e{sha256(name.encode()).hexdigest()[:32]}"
    return name


def holder_of(lease: str) -> str:
    """Return the identity in a lease's file name, as far as that shows it. A subject is in lower case."""
    text = unquote_to_bytes(os.fsencode(lease).partition(b":")[0])
    if text.startswith(b"/"):
        text = re.sub(rb"\\x([89a-f][0-9a-f])", lambda escape: bytes.fromhex(escape[1].decode()), text)
    return text.decode(errors="replace")


@lru_cache(maxsize=4096)
def identity_key(identity: str) -> str:
    """Return a value that is equal for identities that get the same lease."""
    return _holder_key(lease_name(identity))


@lru_cache(maxsize=1 << 16)
def _holder_key(lease: str) -> str:
    holder = holder_of(lease)
    return comparable(holder) if holder.startswith("/") else holder
