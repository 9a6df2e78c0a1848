"""From a job template to a request."""

import os
import socket
import time
from dataclasses import replace
from pathlib import Path

from gateway.client import Needs, Request
from gateway.client.input_files import inner_path, is_installed
from gateway.client.request import SEARCH_PROGRAM, program
from gateway.client.rsl_writer import variable
from gateway.client.user_rsl import UserRsl
from gateway.drmaa import errors
from gateway.drmaa.const import JobSubmissionState
from gateway.drmaa.native import read_native
from gateway.drmaa.start_time import start_time
from gateway.drmaa.template import JobTemplate
from gateway.drmaa.text import warn
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.tree import Concatenation, Text, Variable

_HOME, _WORKING, _INDEX = JobTemplate.HOME_DIRECTORY, JobTemplate.WORKING_DIRECTORY, JobTemplate.PARAMETRIC_INDEX
# DRMAA has no variable for a bulk job's index, so programs read their batch system's.
_INDEX_VARIABLES = ("SGE_TASK_ID", "SLURM_ARRAY_TASK_ID", "PBS_ARRAYID")
# In DRMAA a job may start at any time after its start time. HTCondor allows only this many seconds of delay.
_ANY_DELAY = str(2**31 - 1)


def check(template: JobTemplate, *, is_bulk: bool) -> None:
    """Raise a `DrmaaException` if the template cannot be run."""
    if not isinstance(template, JobTemplate) or template.is_deleted:
        raise errors.InvalidJobTemplateException("this is not a job template, or it has been deleted")
    if not template.remoteCommand:
        raise errors.InvalidAttributeValueException("remoteCommand is not set")
    for text in texts(template):
        if _INDEX in text and not is_bulk:
            raise errors.InvalidAttributeValueException(f"PARAMETRIC_INDEX in {text!r} is for runBulkJobs only")
    if template.email and not template.blockEmail:
        warn("a job template's email is ignored: the gateway sends no mail")


def texts(template: JobTemplate) -> list[str]:
    """Return the values in which PARAMETRIC_INDEX is replaced."""
    paths = (template.workingDirectory, template.inputPath, template.outputPath, template.errorPath)
    return [template.remoteCommand, *template.args, *template.jobEnvironment.values(), *paths]


def has_site_paths(template: JobTemplate) -> bool:
    """In DRMAA a working directory is the site's, and so is every path, unless files are to be transferred."""
    return bool(template.workingDirectory) and not template.transferFiles


def local_folder(template: JobTemplate, index: str) -> Path:
    """Return the folder of this machine where the job's relative paths start."""
    return Path(template.workingDirectory.replace(_INDEX, index).replace(_HOME, str(Path.home()))).absolute()


def request_for(template: JobTemplate, index: str = "", site: str | None = None) -> Request:
    """Return the request that a template describes.

    `index` is the job's number in a bulk job, or `{task}`. `site` is the gateway's host, if the paths are the site's.
    Raises a `DrmaaException` for a bad attribute, and `JobError` for a file that cannot be sent.
    """
    native = read_native(template.nativeSpecification)
    if site:
        request = _Job(template, index, [site]).with_site_paths()
    else:
        request = _Job(template, index, []).with_local_paths(_platforms(native.rsl))
    if "directory" in native.rsl and (request.results or request.uploads):
        message = "no files can travel with (directory=...) in nativeSpecification; use workingDirectory"
        raise errors.ConflictingAttributeValuesException(message)
    time_limits = [template.hardWallclockTimeLimit, template.hardRunDurationLimit, native.seconds]
    needs = Needs(
        cores=native.cores,
        gpus=native.gpus,
        memory_mib=native.memory_mib,
        wall_seconds=min(filter(None, time_limits), default=None),
        queue=template.jobCategory or native.queue,
    )
    environment = {name: value.replace(_INDEX, index) for name, value in template.jobEnvironment.items()}
    if index:
        environment |= dict.fromkeys(_INDEX_VARIABLES, index)
    return replace(
        request,
        environment=environment,
        needs=needs,
        condor_submit=native.condor_submit | _deferral(template.startTime),
        user_rsl=native.rsl,
        name=template.jobName or native.name or None,
        hold=template.jobSubmissionState == JobSubmissionState.HOLD_STATE,
    )


class _Job:
    """The command and paths of one job of a template. Its paths may name this machine, or one of `hosts`."""

    def __init__(self, template: JobTemplate, index: str, hosts: list[str]) -> None:
        self._template = template
        self._index = index
        self._directory = template.workingDirectory.replace(_INDEX, index)
        self._words = [each.replace(_INDEX, index) for each in (template.remoteCommand, *template.args)]
        error_path = template.outputPath if template.joinFiles else template.errorPath
        paths = {"stdin": template.inputPath, "stdout": template.outputPath, "stderr": error_path}
        self._streams = {name: _path_of(path, hosts).replace(_INDEX, index) for name, path in paths.items() if path}
        # Grid Engine puts the job's id in a log's name. That is not known yet.
        self._log_number = time.time_ns() // 1000

    def with_local_paths(self, platforms: list[str]) -> Request:
        """Return a request for a job that gets a directory of its own, and whose files are transferred."""
        folder = local_folder(self._template, self._index)

        def here(path: str) -> str:
            return path.replace(_HOME, str(Path.home())).replace(_WORKING, str(folder))

        command, *arguments = self._words
        if _HOME in command:
            command = os.path.join(os.curdir, os.path.relpath(here(command), folder))  # so that it is sent
        request = program([here(command), *arguments], platforms, folder)
        # The job may read or write a file that an argument names. It comes back only if it has changed.
        named = {inner_path(each): folder / each for each in arguments if is_file_in(folder, each)}
        request = request.having(inputs=named, folder=folder)
        names: dict[Path, str] = {}  # Two streams that go to one file share a name in the job's directory.
        streams = {}
        for stream, path in self._streams.items():
            target = folder / here(path)
            if target == Path(os.devnull):
                continue
            if stream == "stdin":
                request = request.having(stdin=target, folder=folder)
                continue
            if target.is_dir():
                target /= self._log_name(stream)
            streams[stream] = names.setdefault(target, f"drmaa.{stream}")
        request = replace(request, stdout=streams.get("stdout"), stderr=streams.get("stderr"))
        return replace(request, results=named | {name: target for target, name in names.items()}, new_files_to=folder)

    def with_site_paths(self) -> Request:
        """Return a request for a job that runs in a folder of the site's. No files are transferred."""
        name, *arguments = self._words if "/" in self._words[0] else [SEARCH_PROGRAM, *self._words]
        streams = {stream: _site_path(path) for stream, path in self._streams.items()}
        return Request(
            directory=_site_path(self._directory),
            executable=_site_path(name),
            arguments=arguments,
            transfer_executable=False if is_installed(name) else None,
            stdin=streams.get("stdin"),
            stdout=streams.get("stdout"),
            stderr=streams.get("stderr"),
        )

    def _log_name(self, stream: str) -> str:
        """Return the name of a stream's file, for a path that is a folder: NAME.oNUMBER or NAME.eNUMBER[.INDEX]."""
        name = os.path.basename(self._template.jobName or self._words[0])
        letter = "e" if stream == "stderr" and not self._template.joinFiles else "o"
        return f"{name}.{letter}{self._log_number}.{self._index}".removesuffix(".")


def is_file_in(folder: Path, argument: str) -> bool:
    """Return whether an argument is the relative path of a file in the folder or below it."""
    return not argument.startswith("/") and ".." not in argument.split("/") and os.path.isfile(f"{folder}/{argument}")


def _path_of(location: str, other_hosts: list[str]) -> str:
    """Return the path of [HOST]:PATH. Programs also leave the colon out."""
    host, colon, path = location.partition(":")
    if not colon or "/" in host:
        return location
    here = socket.gethostname()
    if host.lower() not in {each.lower() for each in ("", "localhost", here, here.partition(".")[0], *other_hosts)}:
        message = f"{location!r} names the host {host}, which cannot be reached; start a plain path with a colon"
        raise errors.InvalidAttributeValueException(message)
    return path


def _site_path(path: str) -> Text:
    """Return a path at the site as an RSL value. A relative path already starts from the working directory."""
    first, *rest = path.replace(_WORKING, ".").split(_HOME)
    parts: list[str | Variable] = [first]
    for piece in rest:
        parts += [variable("HOME"), piece]
    return Concatenation(tuple(parts))


def _platforms(native: UserRsl) -> list[str]:
    given = [relation for relation in relations(native.tree) if relation.key in ("platform", "condoros")]
    return [str(value) for relation in given for value in relation.values]


def _deferral(start: str) -> dict[str, str]:
    """Return the HTCondor commands that keep a job from starting before a DRMAA start time."""
    if not start:
        return {}
    return {"deferral_time": str(int(start_time(start).timestamp())), "deferral_window": _ANY_DELAY}
