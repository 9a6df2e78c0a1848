"""Requests from an HTCondor submit file. Its files are here, so they are sent, and its results come back."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from gateway.client.input_files import InputFiles, PathName, inner_path, is_absolute, is_installed
from gateway.client.request import STDERR, STDOUT, Needs, Request
from gateway.client.submit_file.macros import split_arguments, split_environment
from gateway.client.submit_file.statements import Command, queued_jobs
from jobmanagers.condor.options.commands import ALLOWED
from jobmanagers.faults import Cause, JobError

Value = TypeVar("Value")

CLUSTERS = 10**9

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
# HTCondor also takes some commands by the names of the attributes that they set.
_ALIASES = {
    "args": "arguments", "env": "environment", "initial_dir": "initialdir", "iwd": "initialdir", "stdin": "input",
    "stdout": "output", "stderr": "error", "userlog": "log", "requestcpus": "request_cpus",
    "requestmemory": "request_memory", "requestdisk": "request_disk", "requestgpus": "request_gpus",
    "jobbatchname": "batch_name", "shouldtransferfiles": "should_transfer_files",
    "whentotransferoutput": "when_to_transfer_output", "transferinputfiles": "transfer_input_files",
    "transferoutputfiles": "transfer_output_files",
}  # fmt: skip
# HTCondor's commands that a gateway does not allow by default. They are still sent, for it to refuse or apply.
_OTHER_COMMANDS = re.compile(
    r"(request|require|retry_request|cron|periodic|transfer|container|docker|noop|dont_encrypt|use_oauth)_\w+"
    r"|accounting_group_user|notify_user|email_attributes|output_(destination|directory)|checkpoint_destination"
    r"|x509userproxy|use_scitokens?|scitokens_file|max_(idle|materialize)|materialize_max_idle|allowed_job_duration"
    r"|leave_in_queue|grid_resource|remote_initialdir|run_as_owner|keep_claim_idle|kill_sig_timeout|want_io_proxy"
    r"|log_xml|manifest(_dir)?|skip_if_dataflow|node_count|prio|shell|jobset|project_name|primary_unix_group"
)


def from_submit_file(text: str, folder: PathName = ".", cluster: int | None = None) -> list[Request]:
    """Return a request for command job that an HTCondor submit file queues.

    Args:
        text: The content of the submit file.
        folder: Where relative paths start.
        cluster: The value of $(Cluster). By default, it differs from one call to the next.

    Raises:
        JobError: The file is malformed, it uses something that is not supported, or an input cannot be read.
    """
    # HTCondor has not numbered the jobs yet, so the clock stands in for $(Cluster).
    cluster = time.time_ns() // 10**6 % CLUSTERS if cluster is None else cluster
    jobs = queued_jobs(text, Path(folder), cluster)
    return [_Job(commands, Path(folder)).request(number) for number, commands in enumerate(jobs)]


class _Job:
    """Reads the commands of one job that the client must carry out. The rest go to the gateway, which checks them."""

    def __init__(self, commands: dict[str, Command], folder: Path) -> None:
        given = {key: command for key, command in commands.items() if command.value}
        # As in HTCondor, a command's own name wins over its alias.
        self._left = {_ALIASES[key]: command for key, command in given.items() if key in _ALIASES}
        self._left |= {key: command for key, command in given.items() if key not in _ALIASES}
        self._folder = folder
        self._sent = InputFiles(folder / self._take("initialdir", str, "."))
        self._results: dict[str, Path] = {}
        self._remapped: set[str] = set()  # names in transfer_output_remaps that are not outputs, such as streams
        self._stream_names: dict[str, str] = {}  # for command local path, the name in the job's directory
        self._keeps_paths = self._take("preserve_relative_paths", _truth, False)

    def request(self, process: int) -> Request:
        """Return the job's request. `process` is its number among the jobs of the file."""
        home = self._sent.folder
        if "universe" in self._left and self._left["universe"].value.lower() == "vanilla":
            del self._left["universe"]
        for key in ("transfer_input", "transfer_output", "transfer_error"):
            self._take(key, _must_be_true, None)
        # As in HTCondor, if the outputs are listed then no other file is saved beside them.
        new_files_to = None if "transfer_output_files" in self._left else home
        if "executable" not in self._left:
            raise JobError(Cause.MISSING_ATTRIBUTE, "there is no `executable` before `queue`")
        is_sent: bool | None = self._take("transfer_executable", _truth, None)
        executable, is_sent = self._take("executable", lambda path: self._executable(path, is_sent), ("", is_sent))
        # The order matters: a stream's name must differ from those of the inputs and outputs.
        return Request(
            executable=executable,
            transfer_executable=is_sent,
            arguments=self._take("arguments", split_arguments, []),
            stage_in=self._take("transfer_input_files", self._add_inputs, {}),
            stdin=self._take("input", self._add_stdin, None),
            environment=self._environment(),
            outputs=self._outputs(),
            stdout=self._stream("output", "stdout", STDOUT),
            stderr=self._stream("error", "stderr", STDERR),
            uploads=self._sent.files,
            results=self._results,
            new_files_to=new_files_to,
            needs=Needs(wall_seconds=self._take("allowed_execute_duration", _seconds, None)),
            log=self._take("log", lambda name: None if name == os.devnull else home / name, None),
            process=process,
            name=self._take("batch_name", lambda text: text.strip('"'), None),
            hold=self._take("hold", _truth, False),
            delegate=self._take("use_x509userproxy", _truth, False),
            condor_submit=self._other_commands(),  # last, because it is whatever has not been taken
        )

    def _other_commands(self) -> dict[str, str]:
        """Return the commands that are left for the gateway. A `+Attribute` keeps its spelling."""
        others = {}
        for key, command in self._left.items():
            name = command.name if key[0] == "+" else key
            # A line that is used as a macro is left out, unless it is a command too.
            if not command.is_macro or name in ALLOWED or name[0] == "+" or _OTHER_COMMANDS.fullmatch(name):
                others[name] = command.value
        return others

    def _take(self, key: str, read: Callable[[str], Value], default: Value) -> Value:
        """Remove a command from those that are left, and return what `read` makes of its value."""
        if (command := self._left.pop(key, None)) is None:
            return default
        try:
            if "$$(" in command.value:
                raise ValueError("$$() is not supported here")
            return read(command.value)
        except (ValueError, JobError) as error:
            raise command.error(error) from None

    def _executable(self, path: str, is_sent: bool | None) -> tuple[str, bool | None]:
        """Return the executable's name for the gateway, and the `transfer_executable` that it must be given."""
        in_image = bool(self._left.keys() & {"container_image", "docker_image"})
        # This machine may be a laptop, whose /bin/echo would not run at the site.
        seems_on_machine = is_installed(path) or (in_image and is_absolute(path))
        if is_sent is False or (is_sent is None and seems_on_machine):
            return path, False
        name = self._sent.add((self._folder / path).absolute(), PurePosixPath(path).name)
        return name, True if in_image else None

    def _environment(self) -> dict[str, str]:
        passed_on: dict[str, str] = self._take("getenv", _own_variables, {})
        return {**passed_on, **self._take("environment", split_environment, {})}

    def _add_inputs(self, names: str) -> dict[str, str]:
        """Add the local files to those that are sent. Return the URLs, command with its name in the job's directory."""
        urls = {}
        for name in _file_list(names):
            if "://" in name:
                urls[name] = PurePosixPath(name).name
            else:
                self._sent.add(name, self._name(name))
        return urls

    def _add_stdin(self, path: str) -> str | None:
        return None if path == os.devnull else self._sent.add(path, self._name(path))

    def _outputs(self) -> list[str]:
        """Return the outputs that the job must make, and note where command is saved here."""

        def declare(names: str) -> list[str]:
            for name in _file_list(names):
                self._results[inner_path(name)] = self._sent.folder / self._name(name)
            return _file_list(names)

        def remap(text: str) -> None:
            for entry in filter(str.strip, re.split(r"(?<!\\);", text.strip('"'))):
                parts = [*re.split(r"(?<!\\)=", entry, maxsplit=1), ""]  # An entry with no "=" gets an empty target.
                name, target = (re.sub(r"\\([;=])", r"\1", part.strip()) for part in parts[:2])
                if not target or "://" in target:
                    raise ValueError(f"expected NAME = PATH, not {entry.strip()!r}")
                # A remap may name an output by the last part of its path.
                name = next((output for output in outputs if PurePosixPath(output).name == name), name)
                self._results[inner_path(name)] = self._sent.folder / target

        outputs: list[str] = self._take("transfer_output_files", declare, [])
        self._take("transfer_output_remaps", remap, None)
        self._remapped = self._results.keys() - set(map(inner_path, outputs))
        return outputs

    def _stream(self, key: str, stream: str, default: str) -> str:
        """Return the name of stdout or stderr in the job's directory, and note where it is saved here."""
        path = self._take(key, str, "")
        if path in ("", os.devnull):
            return path or default
        if path not in self._stream_names:
            name = PurePosixPath(path).name
            target = self._results.pop(path) if path in self._remapped else self._sent.folder / path
            if name in self._results or name in self._sent.files:
                name = f"{stream}-{name}"
            self._stream_names[path], self._results[name] = name, target
        return self._stream_names[path]

    def _name(self, path: str) -> str:
        """Return HTCondor's name for a file after a transfer. A final slash means the content of a folder."""
        if self._keeps_paths and not is_absolute(path):
            return inner_path(path)
        return "" if path.endswith("/") else PurePosixPath(path).name


def _must_be_true(text: str) -> None:
    if not _truth(text):
        raise ValueError("false is not supported: the job's streams are always files of this machine")


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"expected true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def _seconds(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"expected a number of seconds, not {text!r}")
    return int(text)


def _own_variables(names: str) -> dict[str, str]:
    """Return the variables of this process that `getenv` names."""
    if _TRUTHS.get(names.lower()) or "*" in names or "!" in names:
        raise ValueError("this machine's environment would be wrong there; list the variables that the job needs")
    return {name: os.environ[name] for name in names.replace(",", " ").split() if name in os.environ}


def _file_list(names: str) -> list[str]:
    return [name.strip() for name in names.strip('"').split(",") if name.strip()]
