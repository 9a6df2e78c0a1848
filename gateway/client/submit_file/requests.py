"""Requests from an HTCondor submit file. Its files are here, so they are sent, and its results come back."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from gateway.client.request import (
    MACHINES_OWN,
    STDERR,
    STDOUT,
    InputFiles,
    PathName,
    Request,
    inner_path,
    is_absolute,
    is_installed,
    pairs,
    relation,
)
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
# HTCondor's commands that a gateway does not allow by default. It must see them, to refuse them or to apply them.
_OTHER_COMMANDS = re.compile(
    r"(request|require|retry_request|cron|periodic|transfer|container|docker|noop|dont_encrypt|use_oauth)_\w+"
    r"|accounting_group_user|notify_user|email_attributes|output_(destination|directory)|checkpoint_destination"
    r"|x509userproxy|use_scitokens?|scitokens_file|max_(idle|materialize)|materialize_max_idle|allowed_job_duration"
    r"|leave_in_queue|grid_resource|remote_initialdir|run_as_owner|keep_claim_idle|kill_sig_timeout|want_io_proxy"
    r"|log_xml|manifest(_dir)?|skip_if_dataflow|node_count|prio|shell|jobset|project_name|primary_unix_group"
)


def from_submit_file(text: str, folder: PathName = ".", cluster: int | None = None) -> list[Request]:
    """One request for each job that the text queues. Relative paths start from `folder`."""
    # A job has no cluster yet, so $(Cluster) is another number that differs from one submission to the next.
    jobs = queued_jobs(text, Path(folder), time.time_ns() // 10**6 % CLUSTERS if cluster is None else cluster)
    return [replace(_Job(commands, Path(folder)).request(), process=number) for number, commands in enumerate(jobs)]


class _Job:
    """Takes the commands that the client must honour. The gateway judges the rest, and refuses by name."""

    def __init__(self, commands: dict[str, Command], folder: Path) -> None:
        given = {key: each for key, each in commands.items() if each.value}
        # As in HTCondor, a command's own name wins over its alias.
        self._left = {_ALIASES[key]: each for key, each in given.items() if key in _ALIASES}
        self._left |= {key: each for key, each in given.items() if key not in _ALIASES}
        self._folder = folder
        self._sent = InputFiles(folder / self._take("initialdir", str, "."))
        self._results: dict[str, Path] = {}
        self._keeps_paths = self._take("preserve_relative_paths", _truth, False)

    def request(self) -> Request:
        home = self._sent.folder
        self._check_universe()
        for key in ("transfer_input", "transfer_output", "transfer_error"):
            self._take(key, _must_be_true, None)
        rsl = "&" + self._program() + self._inputs() + pairs("environment", self._environment())
        # As in HTCondor, a list of outputs is all that may replace files here.
        new_files_to = None if "transfer_output_files" in self._left else home
        outputs = self._outputs()
        rsl += self._streams(outputs)
        rsl += relation("max_wall_time", self._take("allowed_execute_duration", _minutes, []))
        log = self._take("log", lambda name: None if name == os.devnull else home / name, None)
        name, hold = self._take("batch_name", lambda text: text.strip('"'), None), self._take("hold", _truth, False)
        delegate = self._take("use_x509userproxy", _truth, False)
        # An attribute keeps its spelling.
        others = {each.name if key[0] == "+" else key: each for key, each in self._left.items()}
        rsl += pairs("condor_submit", {key: each.value for key, each in others.items() if _is_command(key, each)})
        request = Request(rsl, self._sent.files, outputs, self._results, new_files_to=new_files_to, log=log)
        return replace(request, name=name, hold=hold, delegate=delegate)

    def _take(self, key: str, read: Callable[[str], Value], default: Value) -> Value:
        if (command := self._left.pop(key, None)) is None:
            return default
        try:
            if "$$(" in command.value:
                raise ValueError("$$() is not supported here")
            return read(command.value)
        except (ValueError, JobError) as error:
            raise command.error(error) from None

    def _check_universe(self) -> None:
        if "universe" in self._left and self._left["universe"].value.lower() == "vanilla":
            del self._left["universe"]

    def _program(self) -> str:
        if "executable" not in self._left:
            raise JobError(Cause.MISSING_ATTRIBUTE, "there is no `executable` before `queue`")
        in_image = bool(self._left.keys() & {"container_image", "docker_image"})
        is_sent: bool | None = self._take("transfer_executable", _truth, None)

        def executable(path: str) -> str:
            # This may be a laptop, whose /bin/echo would be of no use there.
            seems_machines_own = is_installed(path) or (in_image and is_absolute(path))
            if is_sent is False or (is_sent is None and seems_machines_own):
                return relation("executable", [path]) + MACHINES_OWN
            name = self._sent.add((self._folder / path).absolute(), PurePosixPath(path).name)
            return relation("executable", [name]) + ("(condor_submit=(transfer_executable true))" if in_image else "")

        rsl = self._take("executable", executable, "")
        return rsl + relation("arguments", self._take("arguments", split_arguments, []))

    def _environment(self) -> dict[str, str]:
        passed_on: dict[str, str] = self._take("getenv", _own_variables, {})
        own: dict[str, str] = self._take("environment", split_environment, {})
        return passed_on | own

    def _inputs(self) -> str:
        def send(names: str) -> dict[str, str]:
            urls = {}
            for name in _file_list(names):
                if "://" in name:
                    urls[name] = PurePosixPath(name).name
                else:
                    self._sent.add(name, self._name(name))
            return urls

        def stdin(name: str) -> list[str]:
            return [] if name == os.devnull else [self._sent.add(name, self._name(name))]

        fetched: dict[str, str] = self._take("transfer_input_files", send, {})
        return pairs("file_stage_in", fetched) + relation("stdin", self._take("input", stdin, []))

    def _outputs(self) -> list[str]:
        def declare(names: str) -> list[str]:
            for name in _file_list(names):
                self._results[inner_path(name)] = self._sent.folder / self._name(name)
            return _file_list(names)

        def remap(text: str) -> None:
            for entry in filter(str.strip, re.split(r"(?<!\\);", text.strip('"'))):
                parts = [*re.split(r"(?<!\\)=", entry, maxsplit=1), ""]
                name, target = (re.sub(r"\\([;=])", r"\1", part.strip()) for part in parts[:2])
                if not target or "://" in target:
                    raise ValueError(f"expected NAME = PATH, not {entry.strip()!r}")
                (name, *_) = [each for each in outputs if PurePosixPath(each).name == name] or [name]
                self._results[inner_path(name)] = self._sent.folder / target

        outputs: list[str] = self._take("transfer_output_files", declare, [])
        self._take("transfer_output_remaps", remap, None)
        return outputs

    def _streams(self, outputs: list[str]) -> str:
        names: dict[str, str] = {}
        remapped = self._results.keys() - set(map(inner_path, outputs))
        rsl = ""
        for key, stream, usual in (("output", "stdout", STDOUT), ("error", "stderr", STDERR)):
            if (path := self._take(key, str, "")) not in ("", os.devnull) and path not in names:
                name, target = PurePosixPath(path).name, self._sent.folder / path
                if path in remapped:
                    target = self._results.pop(path)
                names[path] = f"{stream}-{name}" if name in self._results or name in self._sent.files else name
                self._results[names[path]] = target
            rsl += relation(stream, [names.get(path, path or usual)])
        return rsl

    def _name(self, path: str) -> str:
        """What HTCondor calls a file at the other end of a transfer. A final slash stands for what a folder holds."""
        if self._keeps_paths and not is_absolute(path):
            return inner_path(path)
        return "" if path.endswith("/") else PurePosixPath(path).name


def _is_command(key: str, command: Command) -> bool:
    """A line that another uses as a macro is only that, unless its name is a command's too."""
    return not command.is_macro or key in ALLOWED or key[0] == "+" or bool(_OTHER_COMMANDS.fullmatch(key))


def _must_be_true(text: str) -> None:
    if not _truth(text):
        raise ValueError("false is not supported: the job's streams are always files of this machine")


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"expected true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def _minutes(seconds: str) -> list[int]:
    if not seconds.isdecimal():
        raise ValueError(f"expected a number of seconds, not {seconds!r}")
    return [-(-int(seconds) // 60)]


def _own_variables(names: str) -> dict[str, str]:
    if _TRUTHS.get(names.lower()) or "*" in names or "!" in names:
        raise ValueError("this machine's environment would be wrong there; list the variables that the job needs")
    return {name: os.environ[name] for name in names.replace(",", " ").split() if name in os.environ}


def _file_list(names: str) -> list[str]:
    return [name.strip() for name in names.strip('"').split(",") if name.strip()]
