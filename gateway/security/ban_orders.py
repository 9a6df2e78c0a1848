"""The bans that `gridgate admin ban` has made. Unlike those in a ban file, they also stop running jobs."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gateway.config import Config
from infoprovider.support import disk


@dataclass(frozen=True)
class BanOrder:
    """One ban by the admin's command."""

    name: str  # a subject, an authority, an FQAN pattern, ISSUER or ISSUER,SUBJECT
    banned_at: float
    reason: str = ""


def orders_path(config: Config) -> Path:
    return config.gateway.own_dir / "bans.json"


def read_orders(config: Config) -> list[BanOrder]:
    """Return the bans, oldest first. Raises OSError."""
    path = orders_path(config)
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[BanOrder])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise OSError(errno.EINVAL, str(error), str(path)) from None


def write_orders(config: Config, orders: list[BanOrder]) -> None:
    """Replace the bans. They are on the disk when this returns. Raises OSError."""
    path = orders_path(config)
    with open(path.with_suffix(".new"), "wb") as new:
        new.write(msgspec.json.format(msgspec.json.encode(orders)))
        new.flush()
        os.fsync(new.fileno())
    os.replace(new.name, path)
    disk.sync(path.parent)  # or a power cut could bring back the earlier file
