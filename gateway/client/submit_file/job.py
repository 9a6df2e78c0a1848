"""The request for one job of a submit file, or for an array. Its files are sent, and its results come back."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from gateway.client.credentials import proxy_path
from gateway.client.input_files import inner_path, is_absolute, is_installed
from gateway.client.request import STDERR, STDOUT, Needs, Request
from gateway.client.submit_file.expressions import number
from gateway.client.submit_file.inputs import Inputs
from gateway.client.submit_file.macros import NODE
from gateway.client.submit_file.own_environment import own_variables
from gateway.client.submit_file.passed_on import passed_on, take_idle_gpu_choices
from gateway.client.submit_file.placeholders import NotAnArray, check_braces
from gateway.client.submit_file.sources import Command
from gateway.client.submit_file.statements import truth
from gateway.client.submit_file.words import split_arguments, split_environment
from gateway.client.user_rsl import UserRsl
from gateway.languages.rsl.tree import quote
from gateway.model.documents import NewArray
from jobmanagers.arrays import placeholders
from jobmanagers.condor.options.commands import ENTRYPOINT
from jobmanagers.faults import Cause, JobError

Value = TypeVar("Value")

_MAX_RETRIES = 100  # that the gateway makes itself
_EVERYTHING = {".", "./"}  # as an output
_DECIDE_RETRIES = {"success_exit_code", "retry_until", "on_exit_remove", "on_exit_hold"}
_ONLY_AT_MATCH = (
    "of the machine's attributes, only $$(OpSys) and $$(Arch) can be used, in the program, its arguments, environment "
    "and inputs; a job can read any attribute from the files that $_CONDOR_MACHINE_AD and $_CONDOR_JOB_AD name"
)


@dataclass(frozen=True)
class Origin:
    """What all the jobs of one file share."""

    folder: Path
    warn: Callable[[str], None]
    walked: dict[tuple[str, str], dict[str, Path]] = field(default_factory=dict)
    own_variables: Callable[[str], tuple[dict[str, str], str]] = field(default_factory=lambda: cache(own_variables))

    @cached_property
    def absolute_folder(self) -> str:
        return str(self.folder.absolute())


class Job:
    """Reads the commands that the client must carry out. The rest go to the gateway, which checks them."""

    def __init__(self, commands: Mapping[str, Command], origin: Origin, array: NewArray | None = None) -> None:
        self._left = {key: command for key, command in commands.items() if command.value.strip()}
        for key in self._left.keys() & {"container_image", "docker_image"}:
            self._left[key] = replace(self._left[key], value=self._left[key].value.strip().strip('"'))
        self._origin = origin
        self._array = array
        if array and placeholders(origin.absolute_folder):
            raise NotAnArray(f"the folder {origin.absolute_folder} has braces in its name")
        self._home = self._take("initialdir", origin.folder.joinpath, origin.folder)
        self._results_home = self._take("output_directory", self._home.joinpath, self._home)
        self._inputs = Inputs(array, origin.walked)
        self._urls: dict[str, str] = {}  # for each one that is an input, its name in the job's directory
        self._results: dict[str, Path] = {}
        self._stage_out: dict[str, str] = {}
        self._outputs: list[str] = []
        self._stream_names: dict[str, str] = {}  # for each local path, the name in the job's directory
        self._keeps_paths = self._take("preserve_relative_paths", truth, False)

    def request(self, process: int) -> Request:
        """Return the request. `process` is the job's number in the file. Raises `JobError` or `NotAnArray`."""
        # As in HTCondor, if the outputs are listed then no other file is saved beside them.
        listed = self._left.get("transfer_output_files")
        wants_all = listed is None or not _EVERYTHING.isdisjoint(_file_list(listed.value))
        for key in self._left.keys() & {"transfer_input", "transfer_output", "transfer_error"}:
            self._take(key, _must_be_true if key.removeprefix("transfer_") in self._left else str, None)
        executable, is_sent, arguments = self._program()
        self._take("transfer_input_files", self._add_inputs, None)
        self._take("transfer_common_input", self._add_inputs, None)
        stdin = self._take("input", self._add_stdin, None)
        self._send_and_rename("jar_files", _file_list)
        self._send_and_rename("container_image", lambda image: [image] if self._is_own_image(image) else [])
        self._take("transfer_output_files", self._add_outputs, None)
        if self._outputs:
            self._take("output_destination", self._send_outputs_to, None)
        self._take("transfer_output_remaps", self._remap, None)
        # The streams come after the other files, because their names must differ from those.
        stdout, stderr = self._stream("output", "stdout", STDOUT), self._stream("error", "stderr", STDERR)
        limits = [self._take(f"allowed_{key}_duration", _whole, 0) for key in ("execute", "job")]
        stage_out = "".join(f"({quote(name)} {quote(url)})" for name, url in self._stage_out.items())
        return Request(
            executable=executable,
            transfer_executable=is_sent,
            arguments=arguments,
            stage_in=self._urls,
            stdin=stdin,
            environment=self._environment(),
            outputs=self._outputs,
            stdout=stdout,
            stderr=stderr,
            uploads=self._inputs.files,
            results=self._results,
            new_files_to=self._results_home if wants_all else None,
            user_rsl=UserRsl.parse(f"&(file_stage_out={stage_out})") if stage_out else UserRsl(),
            needs=Needs(wall_seconds=min(filter(None, limits), default=None)),
            log=self._take("log", lambda name: None if name == os.devnull else self._home / name, None),
            process=process,
            name=self._take("batch_name", lambda text: text.strip('"'), None),
            hold=self._take("hold", truth, False),
            delegate=self._wants_proxy(),
            retries=self._retries(),
            array=self._finished_array(),
            # These are last, because they are whatever has not been taken.
            lines={key: command.says("") for key, command in self._left.items()},
            gpu_choices=take_idle_gpu_choices(self._left, self._origin.warn),
            condor_submit=passed_on(self._left, self._inputs.requirements, self._origin.warn),
        )

    def _take(self, key: str, read: Callable[[str], Value], default: Value) -> Value:
        """Remove a command from those that are left, and return what `read` makes of its value."""
        if (command := self._left.pop(key, None)) is None:
            return default
        try:
            if "$$(" in command.value:
                raise ValueError(_ONLY_AT_MATCH)
            return read(command.value.strip())
        except (ValueError, JobError) as error:
            raise command.error(error) from None

    def _program(self) -> tuple[str, bool | None, list[str]]:
        """Return the executable's name for the gateway, the `transfer_executable` to give it, and the arguments."""
        is_sent: bool | None = self._take("transfer_executable", _is_not_false, None)
        in_image = bool(self._left.keys() & {"container_image", "docker_image"})
        if shell := self._take("shell", str, ""):
            self._left.pop("executable", None)
            self._left.pop("arguments", None)
            return "/bin/sh", False, ["-c", shell]
        if "executable" not in self._left and not in_image:
            raise JobError(Cause.MISSING_ATTRIBUTE, "there is no `executable` or `shell` before `queue`")

        def program(path: str) -> tuple[str, bool | None]:
            # This machine may be a laptop, whose /bin/echo would not run at the site.
            is_elsewhere = is_installed(path) or path.startswith("/cvmfs/") or (in_image and is_absolute(path))
            if is_sent is False or (is_sent is None and is_elsewhere):
                return path, False
            name = self._inputs.add(os.path.join(self._origin.absolute_folder, path), os.path.basename(path))
            return name, True if in_image else None

        of_image: tuple[str, bool | None] = ENTRYPOINT, False
        executable, transfer = self._take("executable", program, of_image)
        return executable, transfer, self._take("arguments", split_arguments, [])

    def _environment(self) -> dict[str, str]:
        inherited: dict[str, str] = {}
        if command := self._left.pop("getenv", None):
            inherited, report = self._origin.own_variables(command.value.strip())
            if self._array:
                check_braces(command, " ".join(inherited.values()))
            if report:
                self._origin.warn(command.says(report))
        given: dict[str, str] = self._take("environment", split_environment, {})
        if self._array and placeholders(" ".join(given)):
            raise NotAnArray("the names of the jobs' environment variables differ")
        return inherited | given

    def _wants_proxy(self) -> bool:
        command = self._left.pop("x509userproxy", None)
        if command and os.path.realpath(self._home / command.value) != os.path.realpath(proxy_path()):
            self._origin.warn(
                command.says(f"the job's proxy is made from {proxy_path()}; X509_USER_PROXY names another")
            )
        return self._take("use_x509userproxy", truth, False) or command is not None

    def _retries(self) -> int:
        """Take `max_retries`, unless the job has rules for it that only HTCondor can apply."""
        if "max_retries" not in self._left or self._left.keys() & _DECIDE_RETRIES:
            return 0
        command = self._left["max_retries"]
        if (retries := self._take("max_retries", _whole, 0)) <= _MAX_RETRIES:
            return retries
        self._left["max_retries"] = command
        return 0

    def _finished_array(self) -> NewArray | None:
        throttle = self._take("max_materialize", _whole, 0)
        if not self._array:
            return None
        inputs = tuple(dict.fromkeys(self._inputs.names)) if self._inputs.differ else None
        return msgspec.structs.replace(self._array, throttle=min(throttle, 1 << 30) or None, inputs=inputs)

    def _add_inputs(self, names: str) -> None:
        for path in _file_list(names):
            if "://" not in path:
                self._add_input(path)
            elif self._array and placeholders(path):
                raise NotAnArray(f"the URL {path} differs between the jobs")
            else:
                self._urls[path] = os.path.basename(path.partition("?")[0].rstrip("/"))

    def _add_input(self, path: str) -> str:
        if NODE in path:
            raise ValueError("all nodes get the same inputs; send every file, and give $(Node) as an argument")
        return self._inputs.add(os.path.join(self._home, path), self._name(path))

    def _add_stdin(self, path: str) -> str | None:
        return None if path == os.devnull else self._add_input(path)

    def _send_and_rename(self, key: str, local_files: Callable[[str], list[str]]) -> None:
        """Send the local files that a command for the gateway names, and give it their names in the job's directory."""
        command = self._left.get(key)
        if command and (paths := local_files(command.value.strip())):
            paths = [path.rstrip("/") for path in paths]
            self._take(key, lambda _: self._add_inputs(",".join(paths)), None)
            self._left[key] = replace(command, value=", ".join(map(self._name, paths)))

    def _is_own_image(self, image: str) -> bool:
        is_sent = "transfer_container" not in self._left or _is_not_false(self._left["transfer_container"].value)
        return is_sent and "://" not in image and not image.startswith("/cvmfs/") and os.path.exists(self._home / image)

    def _add_outputs(self, names: str) -> None:
        self._outputs = [name for name in _file_list(names) if name not in _EVERYTHING]
        for name in self._outputs:
            self._results[inner_path(name)] = self._results_home / self._name(name)

    def _send_outputs_to(self, url: str) -> None:
        for name in map(inner_path, self._outputs):
            self._stage_out[name], self._results[name] = f"{url.rstrip('/')}/{self._name(name)}", Path(os.devnull)

    def _remap(self, text: str) -> None:
        for entry in filter(str.strip, re.split(r"(?<!\\);", text.strip('"'))):
            parts = [*re.split(r"(?<!\\)=", entry, maxsplit=1), ""]  # An entry with no "=" gets an empty target.
            name, target = (re.sub(r"\\([;=])", r"\1", part.strip()) for part in parts[:2])
            if not target:
                raise ValueError(f"expected NAME = PATH, not {entry.strip()!r}")
            # A remap may name an output by the last part of its path.
            name = inner_path(next((each for each in self._outputs if os.path.basename(each) == name), name))
            if "://" in target:
                self._stage_out[name], self._results[name] = target, Path(os.devnull)
            else:
                self._results[name] = self._home / target

    def _stream(self, key: str, stream: str, default: str) -> str:
        """Return the name of stdout or stderr in the job's directory, and note where it is saved here."""
        path = self._take(key, str, "").replace(NODE, "0")  # The gateway joins the output of a parallel job's nodes.
        if path in ("", "/dev/stdout", "/dev/stderr"):
            return default
        if path == os.devnull:
            return path
        if path not in self._stream_names:
            name = os.path.basename(path.rstrip("/"))
            is_remapped = path in self._results and (path == name or path not in self._outputs)
            target = self._results.pop(path) if is_remapped else self._home / path
            if is_remapped and path in self._outputs:
                self._outputs.remove(path)
            if self._is_taken(name):
                name = f"{stream}-{name}"
            self._stream_names[path], self._results[name] = name, target
        return self._stream_names[path]

    def _is_taken(self, name: str) -> bool:
        """Tell whether another of the job's files has the name, or may have it in some task."""
        others = [*self._results, *self._inputs.files, *self._urls.values()]
        others += map(os.path.basename, self._inputs.names) if self._array else self._inputs.names
        if not self._array or name in others:
            return name in others
        pattern = re.escape(name).replace(r"\{task\}", "[0-9]+")
        pattern = re.sub(r"\\\{.*\\\}", "[^/]+", pattern)
        return any(map(re.compile(pattern).fullmatch, self._inputs.files))

    def _name(self, path: str) -> str:
        """Return HTCondor's name for a file after a transfer. A final slash means the content of a folder."""
        if self._keeps_paths and not is_absolute(path) and ".." not in path.split("/"):
            return inner_path(path)
        name = os.path.basename(path)
        return "" if name == "." else name


def _must_be_true(text: str) -> None:
    if not truth(text):
        raise ValueError("false is not supported, since the file is on this machine; for one at the site, use RSL")


def _is_not_false(text: str) -> bool:
    """Read `transfer_executable`, of which HTCondor looks only at the first letter."""
    return not text.lower().startswith(("f", "no", "0"))


def _whole(text: str) -> int:
    return max(0, math.ceil(number(text)))


def _file_list(names: str) -> list[str]:
    return [name.strip() for name in re.split("[,\n]", names.strip('"')) if name.strip()]
