"""The local files that are sent with a job, and the rules for their names."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from jobmanagers.faults import Cause, JobError, using_file

PathName = str | os.PathLike[str]

PLACEHOLDER = ".gridgate-empty"
"""The file that is sent in an empty folder, because a gateway accepts only files."""

_MAX_PATH_LENGTH = 1024  # characters that a gateway accepts
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/")


class InputFiles:
    """The files to send, by their names in the job's directory. Relative paths start from `folder`."""

    def __init__(self, folder: Path, files: Mapping[str, Path] = {}) -> None:
        self.folder = folder
        self.files = dict(files)

    def is_in_folder(self, path: PathName) -> bool:
        """Return whether the path leads to something that exists in the folder or below it."""
        real = os.path.realpath(self.folder / path)
        return real.startswith(os.path.realpath(self.folder) + os.sep) and os.path.exists(real)

    def add(self, path: PathName, name: str | None = None) -> str:
        """Add a file or a whole folder, and return its name in the job's directory.

        By default that is `name_of` the path.
        """
        if name is None:
            name = self.name_of(path)
        for inner, source in _walk(name, self.folder / path):
            if not self.files.setdefault(inner, source).samefile(source):
                raise JobError(Cause.BAD_VALUE, f"{self.files[inner]} and {source} would both be the job's {inner}")
        return name

    def add_empty(self, name: str) -> None:
        self.files.setdefault(name, Path(os.devnull))

    def name_of(self, path: PathName) -> str:
        """Return the path inside `folder`. For something outside, return the last part of its path."""
        absolute, top = Path(os.path.abspath(self.folder / path)), os.path.abspath(self.folder)
        return absolute.relative_to(top).as_posix() if absolute.is_relative_to(top) else absolute.name


def _walk(name: str, source: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the local path of each file in `source`, after checking that it can be read."""
    if len(name) > _MAX_PATH_LENGTH:
        raise JobError(Cause.LIMIT, f"input {name[:200]}... has too long a path; pack its folder into an archive")
    with using_file("input", source):
        source.stat()
        if source.is_dir():
            if not (entries := sorted(source.iterdir())):
                yield PurePosixPath(name, PLACEHOLDER).as_posix(), Path(os.devnull)
            for entry in entries:
                yield from _walk(PurePosixPath(name, entry.name).as_posix(), entry)
        elif source.is_file():
            source.open("rb").close()
            yield name, source
        else:
            raise JobError(Cause.UNUSABLE_FILE, f"input {source} is neither a file nor a folder")


def is_absolute(path: str) -> bool:
    """Return whether the path is absolute on Unix or on Windows."""
    return path.startswith(("/", "\\")) or path[1:3] in (":\\", ":/")


def is_installed(path: str) -> bool:
    """Return whether the path is in a system folder, where each machine has its own programs."""
    return path.startswith(_SYSTEM_FOLDERS)


def inner_path(name: str) -> str:
    """Return a relative path in its simplest form. Raises `JobError` if it could lead out of its folder."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name:
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!a} is not a path inside the job's directory")
    return path.as_posix()


def check_utf8(text: str) -> None:
    """Raise `JobError` for text that a gateway cannot be sent, such as a file's name in Latin-1."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        around = text[max(error.start - 40, 0) : error.start + 40]
        raise JobError(Cause.BAD_VALUE, f"{around!a} is not UTF-8 text") from None
