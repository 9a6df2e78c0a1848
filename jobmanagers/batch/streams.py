"""Copies of a job cannot share a file, so each writes a part of stdout and stderr. The parts are joined at the end."""

import shutil
from collections.abc import Mapping
from contextlib import suppress

from jobmanagers.description import JobDescription
from jobmanagers.faults import using_file


def join_copies(job: JobDescription, parts: Mapping[str, str]) -> None:
    """Join the parts in the order of the copies. Blocks on the disk.

    `parts` gives, for each stream's file, the path to which a copy has appended its number.
    """
    for path, stem in parts.items():
        with using_file("stdout" if path == job.stdout else "stderr", path), open(path, "wb") as whole:
            for number in range(job.count):
                with suppress(FileNotFoundError), open(f"{stem}{number}", "rb") as part:
                    shutil.copyfileobj(part, whole)
