"""The local files that were saved from a job. Such a copy is not fetched again, and a newer one may replace it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Copy(NamedTuple):
    source: str  # which file of the job's it is
    version: str  # which version of that file
    stamp: str  # identifies the local file as it was written


class Copies:
    """A journal with a line for each saved file, so that a command which is killed loses none of it.

    If it cannot be read or written, files are only fetched again.
    """

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lines: dict[str, str] = {}  # A line takes far less memory than what it holds.
        with suppress(OSError), journal.open(errors="replace") as lines:
            for line in lines:
                key, _, copy = line.rstrip("\n").partition("\t")
                self._lines[key] = copy

    def at(self, path: Path) -> Copy | None:
        """Return what was last saved at the path. The file may have changed since."""
        try:
            return Copy(*json.loads(self._lines[_key(path)]))
        except (KeyError, ValueError, TypeError):
            return None

    def jobs(self) -> set[str]:
        """Return the ids of the jobs and tasks that have a copy here."""
        sources = ((key, re.search("/jobs/([^/]+)/files/", text)) for key, text in self._lines.items())
        return {source[1] for key, source in sources if source and os.path.lexists(_path(key))}

    def add(self, path: Path, copy: Copy) -> None:
        key, text = _key(path), json.dumps(copy)
        self._lines[key] = text
        with suppress(OSError):
            self._journal.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self._journal.open("a") as lines:
                lines.write(f"{key}\t{text}\n")


def _key(path: Path) -> str:
    return json.dumps(os.path.abspath(path))


def _path(key: str) -> str:
    try:
        return str(json.loads(key))
    except ValueError:
        return ""  # A line may have been cut short.
