"""From a job template to a request."""

import os
import socket
from dataclasses import replace
from pathlib import Path

from gateway.client import Needs, Request
from gateway.client.input_files import is_installed
from gateway.client.request import SEARCH_PROGRAM, program
from gateway.client.rsl_writer import variable
from gateway.client.user_rsl import UserRsl
from gateway.drmaa import errors
from gateway.drmaa.const import PLACEHOLDER_HD, PLACEHOLDER_INCR, PLACEHOLDER_WD, JobSubmissionState
from gateway.drmaa.start_time import start_time
from gateway.drmaa.template import JobTemplate
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.tree import Concatenation, Text, Variable
from jobmanagers.faults import JobError

# In DRMAA a job may start at any time after its start time. HTCondor allows only this many seconds of delay.
_ANY_DELAY = str(2**31 - 1)


def request_for(template: JobTemplate, index: int | None = None, site: str = "") -> Request:
    """Return the request that a template describes.

    `index` is the job's number in a bulk job, and `site` is the gateway's host. Raises a `DrmaaException` for a bad
    attribute, and `JobError` for a file that cannot be sent.
    """
    if not isinstance(template, JobTemplate) or template.is_deleted:
        raise errors.InvalidJobTemplateException("this is not a job template, or it has been deleted")
    if not template.remoteCommand:
        raise errors.InvalidAttributeValueException("remoteCommand is not set")
    if template.email and not template.blockEmail:
        raise errors.UnsupportedAttributeException("email is not supported: no mail is sent; set blockEmail to go on")
    native = _parse_native(template.nativeSpecification)
    # In DRMAA a working directory is the site's, and so is every path, unless files are to be transferred.
    if template.workingDirectory and not template.transferFiles:
        request = _Job(template, index, [site]).with_site_paths()
    else:
        request = _Job(template, index, []).with_local_paths(_platforms(native))
    if "directory" in native and (request.results or request.uploads):
        message = "no files can travel with (directory=...) in nativeSpecification; use workingDirectory"
        raise errors.ConflictingAttributeValuesException(message)
    time_limit = min(filter(None, [template.hardWallclockTimeLimit, template.hardRunDurationLimit]), default=None)
    return replace(
        request,
        environment=template.jobEnvironment,
        needs=Needs(wall_seconds=time_limit, queue=template.jobCategory),
        condor_submit=_deferral(template.startTime),
        user_rsl=native,
        name=template.jobName or None,
        hold=template.jobSubmissionState == JobSubmissionState.HOLD_STATE,
    )


class _Job:
    """The command and paths of one job of a template. Its paths may name this machine, or one of `hosts`."""

    def __init__(self, template: JobTemplate, index: int | None, hosts: list[str]) -> None:
        self._index = index
        self._directory = self._numbered(template.workingDirectory)
        self._words = [self._numbered(each) for each in (template.remoteCommand, *template.args)]
        error_path = template.outputPath if template.joinFiles else template.errorPath
        paths = {"stdin": template.inputPath, "stdout": template.outputPath, "stderr": error_path}
        self._streams = {name: self._numbered(_path_of(path, hosts)) for name, path in paths.items() if path}

    def with_local_paths(self, platforms: list[str]) -> Request:
        """Return a request for a job that gets a directory of its own, and whose files are transferred."""
        folder = Path(self._directory.replace(PLACEHOLDER_HD, str(Path.home()))).absolute()

        def here(path: str) -> str:
            return path.replace(PLACEHOLDER_HD, str(Path.home())).replace(PLACEHOLDER_WD, str(folder))

        request = program([here(self._words[0]), *self._words[1:]], platforms, folder)
        names: dict[Path, str] = {}  # Two streams that go to one file share a name in the job's directory.
        streams = {}
        for stream, path in self._streams.items():
            target = folder / here(path)
            if target == Path(os.devnull):
                continue
            if stream == "stdin":
                request = request.having(stdin=target, folder=folder)
            elif target.is_dir():
                raise errors.InvalidAttributeValueException(f"{stream} is to go to {target}, which is a folder")
            else:
                streams[stream] = names.setdefault(target, f"drmaa.{stream}")
        request = replace(request, stdout=streams.get("stdout"), stderr=streams.get("stderr"))
        return replace(request, results={name: target for target, name in names.items()}, new_files_to=folder)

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

    def _numbered(self, text: str) -> str:
        """Return the text with the job's index in place of PARAMETRIC_INDEX."""
        if PLACEHOLDER_INCR in text and self._index is None:
            raise errors.InvalidAttributeValueException(f"PARAMETRIC_INDEX in {text!r} is for runBulkJobs only")
        return text.replace(PLACEHOLDER_INCR, str(self._index))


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
    first, *rest = path.replace(PLACEHOLDER_WD, ".").split(PLACEHOLDER_HD)
    parts: list[str | Variable] = [first]
    for piece in rest:
        parts += [variable("HOME"), piece]
    return Concatenation(tuple(parts))


def _parse_native(text: str) -> UserRsl:
    try:
        return UserRsl.parse(text, comes_last=True) if text.strip() else UserRsl()
    except JobError as error:
        message = f"nativeSpecification is RSL, such as (cores=4)(platform=macos): {error}"
        raise errors.InvalidAttributeFormatException(message) from None


def _platforms(native: UserRsl) -> list[str]:
    given = [relation for relation in relations(native.tree) if relation.key in ("platform", "condoros")]
    return [str(value) for relation in given for value in relation.values]


def _deferral(start: str) -> dict[str, str]:
    """Return the HTCondor commands that keep a job from starting before a DRMAA start time."""
    if not start:
        return {}
    return {"deferral_time": str(int(start_time(start).timestamp())), "deferral_window": _ANY_DELAY}
