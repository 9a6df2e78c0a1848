"""A job as its owner has it: RSL, the files here that go with it, and where its results are to come back to."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from gateway.client import windows
from gateway.client.rsl_edits import has_attribute, without
from gateway.languages.rsl.tree import quote
from gateway.model.documents import NewJob
from jobmanagers.faults import Cause, JobError, using_file

PathName = str | os.PathLike[str]

STDOUT, STDERR = "gridgate.out", "gridgate.err"
"""Where a job's output goes if its owner names no file."""

PLACEHOLDER = ".gridgate-empty"
"""A gateway takes only files, so this one stands in a folder that has none."""

MACHINES_OWN = "(condor_submit=(transfer_executable false))"

SEARCH_PROGRAM = "/usr/bin/env"
"""Neither job manager searches PATH, so this does. Windows has no `env`, and gets a batch file instead."""

_LONGEST_NAME = 1024  # characters of a path that a gateway takes
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/")


@dataclass(frozen=True)
class Request:
    """`uploads` and `results` give a path here for a path in the job's directory."""

    rsl: str
    uploads: Mapping[str, Path] = field(default_factory=dict)
    outputs: Sequence[str] = ()  # the job fails without these
    results: Mapping[str, Path] = field(default_factory=dict)
    new_files_to: Path | None = None  # the folder for whatever else it makes, as in HTCondor
    names_directory: bool = False  # it runs in a folder of the site's, so no files travel
    log: Path | None = None  # the event log that an HTCondor submit file asks for
    name: str | None = None
    hold: bool = False
    delegate: bool = False
    key: str | None = None  # by default, each submission has a new one
    process: int = 0  # its number among the jobs of a submit file
    scripts: Mapping[str, bytes] = field(default_factory=dict)  # programs that the client wrote, to upload too

    def having(
        self,
        *,
        inputs: Iterable[PathName] = (),
        outputs: Iterable[str] = (),
        stdin: PathName | None = None,
        environment: Mapping[str, str] = {},
        folder: PathName = ".",
    ) -> "Request":
        """With more files, whose paths start from `folder`, and more variables."""
        sent = InputFiles(Path(folder), self.uploads)
        for each in _several(inputs):
            sent.add(each)
        rsl = self.rsl
        if stdin is not None:
            rsl = without(rsl, ["stdin"]) + relation("stdin", [sent.add(stdin)])
        rsl += pairs("environment", environment)
        results = {inner_path(name): Path(folder, name) for name in _several(outputs)}
        outputs = (*self.outputs, *_several(outputs))
        return replace(self, rsl=rsl, uploads=sent.files, outputs=outputs, results={**self.results, **results})

    def needing(self, needs: "Needs") -> "Request":
        """Return the request with these needs in place of its own. Software is added to what it names."""
        attributes, commands = set[str](), set[str]()
        for value, own_attributes, own_commands in [
            (needs.platforms or None, ["platform", "condor_os", "condor_arch"], []),
            (needs.cores, ["cores", "xcount"], ["request_cpus"]),
            (needs.gpus, ["gpus"], ["request_gpus"]),
            (needs.memory_mib, ["min_memory", "max_memory"], ["request_memory"]),
            (needs.wall_seconds, ["max_wall_time", "max_time"], []),
            (needs.queue, ["queue"], []),
        ]:
            if value is not None:
                attributes.update(own_attributes)
                commands.update(own_commands)

        def is_replaced(command: str, value: str) -> bool:
            names_fork = command == "universe" and value.lower() in ("local", "scheduler")
            return command in commands or (names_fork and needs.queue is not None)

        rsl = without(self.rsl, attributes, is_replaced) if attributes else self.rsl
        if needs.memory_mib and has_attribute(self.rsl, "max_memory"):
            rsl += relation("max_memory", [needs.memory_mib])
        return replace(self, rsl=rsl + needs.rsl())

    def document(self, delegation: str | None) -> NewJob:
        for text in (self.rsl, self.name or "", self.key or "", *self.uploads, *self.outputs):
            if text.encode(errors="replace").decode() != text:
                raise JobError(Cause.BAD_VALUE, f"{text[:200]!a} is not UTF-8 text")
        return NewJob(
            self.rsl,
            name=self.name,
            uploads=(*self.uploads, *self.scripts),
            executables=tuple(name for name, path in self.uploads.items() if os.access(path, os.X_OK)),
            outputs=tuple(self.outputs),
            key=self.key or os.urandom(16).hex(),
            hold=self.hold,
            delegation=delegation if self.delegate else None,
        )


@dataclass(frozen=True)
class Needs:
    """What a job asks of its machine. Any one of the `platforms` will do, and all of the `software` is needed."""

    platforms: Sequence[str] = ()
    software: Sequence[str] = ()
    cores: int | None = None
    gpus: int | None = None
    memory_mib: int | None = None
    wall_seconds: float | None = None
    queue: str | None = None

    def rsl(self) -> str:
        minutes = self.wall_seconds and math.ceil(self.wall_seconds / 60)
        single = {"cores": self.cores, "gpus": self.gpus, "min_memory": self.memory_mib, "max_wall_time": minutes}
        return (
            relation("platform", _several(self.platforms))
            + relation("software", _several(self.software))
            + "".join(relation(name, [value]) for name, value in (single | {"queue": self.queue}).items() if value)
        )


def command(words: Sequence[PathName], needs: Needs = Needs(), folder: PathName = ".") -> Request:
    """A command as a shell would take it in `folder`: a program there is sent, and any other is the machine's own."""
    if isinstance(words, str) or not words or not words[0]:
        raise JobError(Cause.MISSING_ATTRIBUTE, "a command is a list of words, the first of which is its program")
    sent = InputFiles(Path(folder))
    rsl = "&" + program([os.fspath(word) for word in words], needs.platforms, sent)
    rsl += relation("stdout", [STDOUT]) + relation("stderr", [STDERR]) + needs.rsl()
    return Request(rsl, sent.files, scripts=sent.scripts)


def program(words: Sequence[str], platforms: Sequence[str], sent: "InputFiles") -> str:
    """The relations that start a command."""
    name, *arguments = words
    for_windows = any(map(windows.is_windows, _several(platforms)))
    if "/" not in name and "\\" not in name:
        if for_windows:
            return _through_script(words, sent)
        name, arguments = SEARCH_PROGRAM, [name, *arguments]
    is_machines_own = is_absolute(name) and (is_installed(name) or not sent.holds(name))
    if for_windows and windows.needs_script(words):
        return _through_script([name if is_machines_own else f"./{sent.add(name)}", *arguments], sent)
    if is_machines_own:
        return _invocation(name, arguments) + MACHINES_OWN
    return _invocation(sent.add(name), arguments)


def _through_script(words: Sequence[str], sent: "InputFiles") -> str:
    sent.scripts[windows.SCRIPT] = windows.script(words)
    return _invocation(windows.SCRIPT, [windows.encode(word) for word in words])


class InputFiles:
    """The files that go with a job, by the names that they have in its directory."""

    def __init__(self, folder: Path, files: Mapping[str, Path] = {}) -> None:
        self.folder = folder
        self.files = dict(files)
        self.scripts: dict[str, bytes] = {}

    def holds(self, path: PathName) -> bool:
        """Whether the path leads to something in the folder or below it."""
        whole = os.path.realpath(self.folder / path)
        return whole.startswith(os.path.realpath(self.folder) + os.sep) and os.path.exists(whole)

    def add(self, path: PathName, name: str | None = None) -> str:
        """Adds a file or a tree and returns its name: by default its path in the folder, or else its last part."""
        whole = Path(os.path.abspath(self.folder / path))
        if name is None:
            top = os.path.abspath(self.folder)
            name = whole.relative_to(top).as_posix() if whole.is_relative_to(top) else whole.name
        for each, source in _tree(name, self.folder / path):
            if not self.files.setdefault(each, source).samefile(source):
                raise JobError(Cause.BAD_VALUE, f"{self.files[each]} and {source} would both be the job's {each}")
        return name


def _tree(name: str, source: Path) -> Iterator[tuple[str, Path]]:
    if len(name) > _LONGEST_NAME:
        raise JobError(Cause.LIMIT, f"input {name[:200]}... has too long a path; pack its folder into an archive")
    with using_file("input", source):
        source.stat()
        if source.is_dir():
            if not (entries := sorted(source.iterdir())):
                yield PurePosixPath(name, PLACEHOLDER).as_posix(), Path(os.devnull)
            for inner in entries:
                yield from _tree(PurePosixPath(name, inner.name).as_posix(), inner)
        elif source.is_file():
            source.open("rb").close()
            yield name, source
        else:
            raise JobError(Cause.UNUSABLE_FILE, f"input {source} is neither a file nor a folder")


def is_absolute(path: str) -> bool:
    """On any platform."""
    return path.startswith(("/", "\\")) or path[1:3] in (":\\", ":/")


def is_installed(path: str) -> bool:
    """Whether it is in a folder where each machine has programs of its own."""
    return path.startswith(_SYSTEM_FOLDERS)


def inner_path(name: str) -> str:
    """The plain spelling of a path that stays inside the folder where it starts."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name:
        raise JobError(Cause.BAD_VALUE, f"{name[:200]!a} is not a path inside the job's directory")
    return path.as_posix()


def relation(attribute: str, values: Iterable[object]) -> str:
    """Nothing, if there are no values."""
    words = " ".join(quote(str(value)) for value in values)
    return f"({attribute}={words})" if words else ""


def pairs(attribute: str, values: Mapping[str, str]) -> str:
    words = "".join(f"({quote(first)} {quote(second)})" for first, second in values.items())
    return f"({attribute}={words})" if words else ""


def _invocation(executable: str, arguments: Sequence[str]) -> str:
    return relation("executable", [executable]) + relation("arguments", arguments)


def _several(values: Iterable[PathName]) -> list[str]:
    """A lone string is one value, not its letters."""
    return [values] if isinstance(values, str) else [os.fspath(each) for each in values]
