"""Copies the store, whether or not a server is writing to it. `gridgate admin backup` runs this in its own process."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from gateway.config import Config


def store_path(config: Config) -> Path:
    return config.gateway.own_dir / "jobs.sqlite"


def back_up(config: Config, target: Path) -> None:
    """Write the store as it is at one moment. Only its owner can read `target`, which is replaced only by a whole copy.

    Raises OSError or sqlite3.Error.
    """
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
        partial = Path(folder, target.name)
        partial.touch(0o600)
        with closing(sqlite3.connect(store_path(config))) as store, closing(sqlite3.connect(partial)) as copy:
            store.backup(copy)
        os.replace(partial, target)
