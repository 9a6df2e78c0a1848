"""A job before it is submitted: what to run, what it needs, which files to send, and where its results go."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec

from gateway.client import windows
from gateway.client.arrays import TaskFiles, has_placeholder, new_array, on_each_platform
from gateway.client.input_files import InputFiles, PathName, check_utf8, inner_path, is_absolute, is_installed
from gateway.client.rsl_writer import GENERATED, Keyword, relation_text
from gateway.client.user_rsl import UserRsl
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import Boolean, Relation, Text, Value
from gateway.model.documents import EarlierResult, NewArray, NewJob
from jobmanagers.faults import Cause, JobError

STDOUT, STDERR = "gridgate.out", "gridgate.err"
"""Where a job's output goes if its owner names no file."""

SEARCH_PROGRAM = "/usr/bin/env"
"""Finds a program in PATH, which no job manager does. Windows has no `env`, and gets a batch file instead."""

# For each field of `Needs`, the RSL attributes that ask for the same thing.
_ATTRIBUTES_OF_NEED = {
    "platforms": ("platform", "condor_os", "condor_arch"),
    "cores": ("cores", "xcount"),
    "gpus": ("gpus",),
    "memory_mib": ("min_memory", "max_memory"),
    "wall_seconds": ("max_wall_time", "max_time"),
    "queue": ("queue",),
    "disk_mib": ("disk",),
}
_NEED_OF_COMMAND = {
    "request_cpus": "cores",
    "request_gpus": "gpus",
    "request_memory": "memory_mib",
    "request_disk": "disk_mib",
}


@dataclass(frozen=True)
class Needs:
    """What a job needs of its machine. The site decides whatever is left out.

    Attributes:
        platforms: Names such as `macos` or `linux-arm64`, or `any`. Any one of them will do.
        software: Names such as `matlab` or `matlab>=9.1`. All of them are needed.
        cores: The number of cores, all on one machine.
        gpus: The number of GPUs.
        memory_mib: The memory to set aside.
        wall_seconds: How long the job may run. It is rounded up to whole minutes.
        queue: One of the site's queues.
        disk_mib: The disk space for its files.
    """

    platforms: Sequence[str] = ()
    software: Sequence[str] = ()
    cores: int | None = None
    gpus: int | None = None
    memory_mib: int | None = None
    wall_seconds: float | None = None
    queue: str | None = None
    disk_mib: int | None = None


class Wording(msgspec.Struct, frozen=True):
    """How the user wrote a request, so that messages about it can use the same terms."""

    language: Literal["options", "submit", "rsl"] | None = None  # only on the command line
    file: str = ""  # the submit file, or the file of RSL
    options: tuple[str, ...] = ()  # those that were given, such as --memory
    paths: dict[str, str] = {}  # for the program's name in the job, the user's own path; only in a receipt


@dataclass(frozen=True, kw_only=True)
class Request:
    """A job to submit. Make one with `command`, `from_rsl` or `from_submit_file`.

    Change it with `having` and `needing`, and set these attributes with `dataclasses.replace`.

    Attributes:
        name: A label for `gridgate jobs`.
        hold: Whether the job waits for `Order.RELEASE` before it starts.
        delegate: Whether the job gets a limited proxy of yours.
        key: Makes a repeat harmless: the same key gives the same job. By default, each submission has a new one.
        array: Makes the job an array of tasks.
        after: The ids of jobs that must succeed before this one starts.
        earlier_results: Files of earlier jobs that this one gets as inputs, without a trip through this machine.
        retries: How many times the job, or each task, is run again if it fails.
    """

    name: str | None = None
    hold: bool = False
    delegate: bool = False
    key: str | None = None
    array: NewArray | None = None
    after: Sequence[str] = ()
    earlier_results: Sequence[EarlierResult] = ()
    retries: int = 0

    # What the gateway gets as RSL. A path may hold a variable of the site's, such as $(HOME).
    executable: Text | None = None
    arguments: Sequence[str] = ()
    transfer_executable: bool | None = None  # False for a program that is already on the machine
    directory: Text | None = None  # a folder of the site's to run in; then no files are transferred
    stdin: Text | None = None
    stdout: Text | None = None
    stderr: Text | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    needs: Needs = Needs()
    memory_is_limit: bool = False  # the job may not use more memory than it asks for
    stage_in: Mapping[str, str] = field(default_factory=dict)  # for each URL, a name in the job's directory
    condor_submit: Mapping[str, str] = field(default_factory=dict)
    user_rsl: UserRsl = field(default_factory=UserRsl)  # what the user wrote as RSL; the fields above add to it

    # Its files, by their paths in the job's directory.
    uploads: Mapping[str, Path] = field(default_factory=dict)
    scripts: Mapping[str, bytes] = field(default_factory=dict)  # programs that the client wrote, to upload too
    outputs: Sequence[str] = ()  # the job fails if it does not make these
    results: Mapping[str, Path] = field(default_factory=dict)  # where each is saved on this machine
    new_files_to: Path | None = None  # the folder for the other files that the job makes, as in HTCondor
    log: Path | None = None  # the event log that an HTCondor submit file asks for
    process: int = 0  # its number among the jobs of a submit file
    lines: Mapping[str, str] = field(default_factory=dict, compare=False)  # where a submit file has each command
    wording: Wording = field(default_factory=Wording, compare=False)
    gpu_choices: Mapping[str, str] = field(default_factory=dict)  # commands that are sent only if `needs` has GPUs
    # An array's variables that only `results`, `new_files_to` and `log` use. They are not sent, so any value will do.
    local_variables: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def having(
        self,
        *,
        inputs: Iterable[PathName] = (),
        outputs: Iterable[str] = (),
        stdin: PathName | None = None,
        environment: Mapping[str, str] = {},
        folder: PathName = ".",
    ) -> "Request":
        """Return the request with more files and variables.

        In an array, paths may have placeholders, and each task starts with the folders that its outputs go into.

        Args:
            inputs: Files and folders to send with the job.
            outputs: Files, folders and globs that the job must make. `collect` saves them in `folder`.
            stdin: A file to send as the job's standard input, in place of any other.
            environment: Variables to set. They win over those that the request has.
            folder: Where relative paths start.

        Raises:
            JobError: An input cannot be read, two inputs have one name, or an output is outside the job's directory.
        """
        outputs = _as_list(outputs)
        results = {inner_path(name): Path(folder, name) for name in outputs}
        request, _ = self._sending(_as_list(inputs), Path(folder), outputs=results)
        if stdin == "":
            raise JobError(Cause.BAD_VALUE, "the path of stdin is empty")
        if stdin is not None:
            request, (name,) = request._sending([os.fspath(stdin)], Path(folder))
            request = replace(request, stdin=name, user_rsl=self.user_rsl.without(["stdin"]))
        return replace(
            request,
            environment={**self.environment, **environment},
            outputs=(*self.outputs, *outputs),
            results={**self.results, **results},
        )

    def _sending(self, paths: Sequence[str], folder: Path, outputs: Iterable[str] = ()) -> tuple["Request", list[str]]:
        """Return the request with these inputs, and their names in the job's directory."""
        if not all(paths):  # A shell's unset variable would otherwise send the whole folder.
            raise JobError(Cause.BAD_VALUE, "an input's path is empty; to send the whole folder, write .")
        sent = InputFiles(folder, self.uploads)
        if self.array is None:
            names = [sent.add(path) for path in paths]
            return replace(self, uploads=sent.files), names
        files = TaskFiles(sent, self.array, self.needs.platforms, list(self.scripts))
        names = [files.add(path) for path in paths]
        for output in outputs:
            files.add_folder_of(output)
        needs = replace(self.needs, platforms=files.platforms)
        return replace(self, uploads=sent.files, array=files.array, needs=needs), names

    def needing(self, needs: Needs) -> "Request":
        """Return the request with each need that `needs` gives in place of its own. Software is added to its own."""
        values = vars(needs) | {"platforms": _as_list(needs.platforms) or None}
        given = {name: values[name] for name in _ATTRIBUTES_OF_NEED if values[name] is not None}

        def is_replaced(pair: Value) -> bool:
            command, value = _condor_command(pair)
            if command == "universe" and value.lower() in ("local", "scheduler"):
                return "queue" in given  # These universes mean the fork queue.
            return _NEED_OF_COMMAND.get(command) in given

        attributes = [attribute for name in given for attribute in _ATTRIBUTES_OF_NEED[name]]
        return replace(
            self,
            needs=replace(self.needs, **given, software=[*self.needs.software, *_as_list(needs.software)]),
            memory_is_limit=self.memory_is_limit or ("memory_mib" in given and "max_memory" in self.user_rsl),
            condor_submit=dict(pair for pair in self.condor_submit.items() if not is_replaced(pair)),
            user_rsl=self.user_rsl.without(attributes, is_replaced),
        )

    def only_on(self, platforms: Collection[str]) -> "Request":
        """Return an array that has a task on each platform, without the tasks of any other platform than these."""
        kept = [name for name in self.needs.platforms if name in platforms]
        if not (self.array and kept):
            return self
        return replace(self, array=on_each_platform(self.array, kept), needs=replace(self.needs, platforms=kept))

    @property
    def sent_program(self) -> str | None:
        """The program's name among the uploads, unless it is on the machine or differs between tasks."""
        name = self.executable
        if name == windows.SCRIPT and self.scripts:
            name = windows.decode(self.arguments[0]).removeprefix("./")
        return name if isinstance(name, str) and name in self.uploads else None

    @property
    def time_limit(self) -> float:
        """The seconds of wall time that it asks for, or 0."""
        for relation in relations(self.user_rsl.tree):
            match relation.key, relation.values:
                case "maxwalltime" | "maxtime", (str(minutes),) if minutes.strip().isdecimal():
                    return 60 * float(minutes)
        return self.needs.wall_seconds or 0

    def has_condor_command(self, command: str) -> bool:
        """Return whether the request gives this HTCondor command, which is named in lower case."""
        given = relations(substitute(self.tree(), self.user_rsl.site_symbols()))
        pairs = [pair for relation in given if relation.key == "condorsubmit" for pair in relation.values]
        return command in dict(map(_condor_command, pairs))

    def tree(self) -> Boolean:
        """Return the request as an RSL tree, to read it as a gateway would."""
        own, written = self._relations(), self.user_rsl.tree
        return Boolean("&", (*own, written) if self.user_rsl.comes_last else (written, *own), GENERATED)

    @property
    def rsl(self) -> str:
        """The RSL that is sent.

        A gateway refuses a key that it has seen with other text. So do not change the order or spelling without need.
        """
        own = "".join(map(relation_text, self._relations()))
        return f"&{own}({self.user_rsl.text})" if self.user_rsl.comes_last else self.user_rsl.text + own

    def document(self, delegation: str | None) -> NewJob:
        """Return what is posted to the gateway. `delegation` is the id of the proxy, if one has been delegated."""
        rsl = self.rsl
        earlier = (each.path for each in self.earlier_results)
        for text in (rsl, self.name or "", self.key or "", *self.uploads, *self.outputs, *earlier):
            check_utf8(text)
        return NewJob(
            rsl,
            name=self.name,
            uploads=(*self.uploads, *self.scripts),
            executables=self._executables(),
            outputs=tuple(self.outputs),
            key=self.key or os.urandom(16).hex(),
            hold=self.hold,
            delegation=delegation if self.delegate else None,
            array=self.array,
            after=tuple(_as_list(self.after)),
            earlier_results=tuple(self.earlier_results),
            retries=self.retries,
        )

    def _executables(self) -> tuple[str, ...]:
        """Return the uploads that are executable here, and those that a program with a placeholder stands for."""
        program = self.executable if self.array and isinstance(self.executable, str) else ""
        builds = re.compile(".+".join(map(re.escape, re.split(r"\{\w+}", program))))
        return tuple(name for name, path in self.uploads.items() if builds.fullmatch(name) or os.access(path, os.X_OK))

    def _relations(self) -> list[Relation]:
        """Return an RSL relation for each field that is set."""
        needs = self.needs
        transfer = (Keyword("transfer_executable"), Keyword(str(self.transfer_executable).lower()))
        minutes = int(-(-(needs.wall_seconds or 0) // 60))  # rounded up
        attributes: list[tuple[str, Iterable[Value | None]]] = [
            ("directory", [self.directory]),
            ("executable", [self.executable]),
            ("arguments", self.arguments),
            ("condor_submit", [] if self.transfer_executable is None else [transfer]),
            ("file_stage_in", self.stage_in.items()),
            ("stdout", [self.stdout]),
            ("stderr", [self.stderr]),
            ("max_memory", _number(needs.memory_mib) if self.memory_is_limit else []),
            ("platform", needs.platforms),
            ("software", needs.software),
            ("cores", _number(needs.cores)),
            ("gpus", _number(needs.gpus)),
            ("min_memory", _number(needs.memory_mib)),
            ("disk", _number(needs.disk_mib)),
            ("max_wall_time", _number(minutes)),
            ("queue", [needs.queue or None]),
            ("stdin", [self.stdin]),
            ("environment", self.environment.items()),
            ("condor_submit", self.condor_submit.items()),
            ("condor_submit", self.gpu_choices.items() if needs.gpus else []),
        ]
        given = [(name, tuple(value for value in values if value is not None)) for name, values in attributes]
        return [Relation(Keyword(name), "=", values, GENERATED) for name, values in given if values]


def command(
    words: Sequence[PathName],
    needs: Needs = Needs(),
    folder: PathName = ".",
    *,
    array: str | None = None,
    each_platform: bool = False,
    earlier_results: Sequence[EarlierResult] = (),
) -> Request:
    """Return a request that runs a command, by the rules of `gridgate run`.

    Args:
        words: The program and its arguments. A program such as `./analyse` is sent with the job. A plain name such as
            `hostname`, or an absolute path outside `folder`, is a program on the machine that runs the job.
        needs: What the job needs of its machine.
        folder: Where relative paths start.
        array: Makes it an array of these tasks, such as `1-200`, or `1-200%10` to run at most ten at once.
        each_platform: Makes it an array with one task on each of `needs.platforms`.
        earlier_results: Files of earlier jobs that it gets as inputs. The program may be one of them.

    With `each_platform`, or with `{platform}` in the program or an input, the platforms must be published names, as
    `Client.platforms` returns them. Those that have no such file are left out.

    Raises:
        JobError: `words` is empty or is one string, the program cannot be read, or Windows could not take the command.
    """
    if isinstance(words, str) or not words or not words[0]:
        raise JobError(Cause.MISSING_ATTRIBUTE, "a command is a list of words, the first of which is its program")
    plain_words, platforms = _as_list(words), _as_list(needs.platforms)
    tasks = new_array(array, platforms if each_platform else None)
    if tasks is None and has_placeholder(plain_words[0]):
        tasks = NewArray("1")
    request = program(plain_words, platforms, Path(folder), Request(array=tasks, earlier_results=earlier_results))
    return replace(request, stdout=STDOUT, stderr=STDERR).needing(replace(needs, platforms=request.needs.platforms))


def program(words: Sequence[str], platforms: Sequence[str], folder: Path, base: Request | None = None) -> Request:
    """Return `base`, or an empty request, with only what starts a command on these platforms added."""
    name, *arguments = words
    request = replace(base or Request(), needs=Needs(platforms))
    for_windows = any(map(windows.is_windows, platforms))
    if "/" not in name and "\\" not in name:
        if for_windows:
            return _through_script(words, request)
        name, arguments = SEARCH_PROGRAM, [name, *arguments]
    is_on_machine = is_absolute(name) and (is_installed(name) or not _is_in_folder(name, folder, request.array))
    if is_earlier_result(name, request.earlier_results):
        name = inner_path(name)
    elif not is_on_machine:
        request, (name,) = request._sending([name], folder)
    if (for_windows or not platforms) and windows.needs_script(words):
        return _through_script([name if is_on_machine else f"./{name}", *arguments], request)
    return replace(request, executable=name, arguments=arguments, transfer_executable=False if is_on_machine else None)


def is_earlier_result(path: str, results: Iterable[EarlierResult]) -> bool:
    """Return whether the job gets this path from an earlier job."""
    return any(PurePosixPath(path).is_relative_to(result.path) for result in results)


def _is_in_folder(path: str, folder: Path, array: NewArray | None) -> bool:
    if array and has_placeholder(path):
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    return InputFiles(folder).is_in_folder(path)


def _through_script(words: Sequence[str], request: Request) -> Request:
    array = request.array
    scripts = {windows.SCRIPT: windows.script(words, in_array=bool(array))}
    arguments = [windows.encode(word, in_array=bool(array)) for word in words]
    if array and array.inputs is not None:
        array = msgspec.structs.replace(array, inputs=(*array.inputs, windows.SCRIPT))
    return replace(request, executable=windows.SCRIPT, arguments=arguments, scripts=scripts, array=array)


def _condor_command(pair: Value) -> tuple[str, str]:
    """Return the command of a `condor_submit` pair in lower case, and its value. What is not plain text is empty."""
    match pair:
        case (str(command), value):
            return command.strip().lower(), value if isinstance(value, str) else ""
    return "", ""


def _number(value: int | None) -> list[str]:
    return [str(value)] if value else []


def _as_list(values: Iterable[PathName]) -> list[str]:
    """Return the values as strings. A single string is one value, not a list of its letters."""
    return [values] if isinstance(values, str) else [os.fspath(value) for value in values]
