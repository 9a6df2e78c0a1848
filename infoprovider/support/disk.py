"""Making a write outlast a power cut."""

import os
from pathlib import Path


def sync(*paths: str | Path) -> None:
    """Wait until files are on the disk, one after another. For a folder, that means the names in it. This blocks."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
