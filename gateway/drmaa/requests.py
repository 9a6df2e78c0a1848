"""From a job template to a request."""

import os
import socket
from dataclasses import replace
from pathlib import Path

from gateway.client import Needs, Request
from gateway.client.request import MACHINES_OWN, SEARCH_PROGRAM, InputFiles, is_installed, pairs, program, relation
from gateway.client.rsl_edits import has_attribute
from gateway.drmaa import errors
from gateway.drmaa.const import PLACEHOLDER_HD, PLACEHOLDER_INCR, PLACEHOLDER_WD, JobSubmissionState
from gateway.drmaa.start_time import start_time
from gateway.drmaa.template import JobTemplate
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.tree import quote
from jobmanagers.faults import JobError

_ANY_DELAY = str(2**31 - 1)  # DRMAA's start time is the earliest, and HTCondor's the only one.


def request_for(template: JobTemplate, index: int | None = None, site: str = "") -> Request:
    """`index` is that of a bulk job, and `site` the gateway's host. Raises `JobError` for an unusable file."""
    if not isinstance(template, JobTemplate) or template.is_deleted:
        raise errors.InvalidJobTemplateException("this is not a job template, or it has been deleted")
    if not template.remoteCommand:
        raise errors.InvalidAttributeValueException("remoteCommand is not set")
    if template.email and not template.blockEmail:
        raise errors.UnsupportedAttributeException("email is not supported: no mail is sent; set blockEmail to go on")
    native, platforms = _native(template.nativeSpecification)
    # In DRMAA a working directory is the site's, and so is every path, unless files are to be transferred.
    is_at_site = template.workingDirectory and not template.transferFiles
    job = _Job(template, index, [site] if is_at_site else [])
    request = job.at_the_site() if is_at_site else job.from_here(platforms)
    if native and has_attribute(native, "directory") and (request.results or request.uploads):
        message = "no files can travel with (directory=...) in nativeSpecification; use workingDirectory"
        raise errors.ConflictingAttributeValuesException(message)
    return replace(
        request,
        rsl=f"&{request.rsl}{pairs('environment', template.jobEnvironment)}{_terms(template)}{native}",
        name=template.jobName or None,
        hold=template.jobSubmissionState == JobSubmissionState.HOLD_STATE,
    )


class _Job:
    def __init__(self, template: JobTemplate, index: int | None, hosts: list[str]) -> None:
        self._index = index
        self._directory = self._numbered(template.workingDirectory)
        self._words = [self._numbered(each) for each in (template.remoteCommand, *template.args)]
        error_path = template.outputPath if template.joinFiles else template.errorPath
        paths = {"stdin": template.inputPath, "stdout": template.outputPath, "stderr": error_path}
        self._streams = {name: self._numbered(_path_of(path, hosts)) for name, path in paths.items() if path}

    def from_here(self, platforms: list[str]) -> Request:
        """The job gets a directory of its own, and its files travel."""
        folder = Path(self._directory.replace(PLACEHOLDER_HD, str(Path.home()))).absolute()

        def here(path: str) -> str:
            return path.replace(PLACEHOLDER_HD, str(Path.home())).replace(PLACEHOLDER_WD, str(folder))

        sent, results = InputFiles(folder), {}
        rsl = program([here(self._words[0]), *self._words[1:]], platforms, sent)
        names: dict[Path, str] = {}
        for stream, path in self._streams.items():
            if (target := folder / here(path)) == Path(os.devnull):
                continue
            if stream == "stdin":
                rsl += relation(stream, [sent.add(target)])
                continue
            if target.is_dir():
                raise errors.InvalidAttributeValueException(f"{stream} is to go to {target}, which is a folder")
            results[names.setdefault(target, f"drmaa.{stream}")] = target
            rsl += relation(stream, [names[target]])
        return Request(rsl, sent.files, results=results, new_files_to=folder, scripts=sent.scripts)

    def at_the_site(self) -> Request:
        name, *arguments = self._words if "/" in self._words[0] else [SEARCH_PROGRAM, *self._words]
        paths = {"directory": self._directory, "executable": name} | self._streams
        rsl = "".join(f"({attribute}={_site_path(path)})" for attribute, path in paths.items())
        rsl += relation("arguments", arguments) + (MACHINES_OWN if is_installed(name) else "")
        return Request(rsl, names_directory=True)

    def _numbered(self, text: str) -> str:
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


def _site_path(path: str) -> str:
    """As an RSL value, whose relative paths already start from the working directory."""
    return " # $(HOME) # ".join(map(quote, path.replace(PLACEHOLDER_WD, ".").split(PLACEHOLDER_HD)))


def _native(text: str) -> tuple[str, list[str]]:
    """Its RSL as terms that can follow others, and the platforms that it names."""
    if not text.strip():
        return "", []
    try:
        given = list(relations(parse(text)))
    except JobError as error:
        message = f"nativeSpecification is RSL, such as (cores=4)(platform=macos): {error}"
        raise errors.InvalidAttributeFormatException(message) from None
    platforms = [str(value) for each in given if each.key in ("platform", "condoros") for value in each.values]
    return f"({text})", platforms


def _terms(template: JobTemplate) -> str:
    limit = min(filter(None, [template.hardWallclockTimeLimit, template.hardRunDurationLimit]), default=None)
    rsl = Needs(wall_seconds=limit, queue=template.jobCategory).rsl()
    if template.startTime:
        moment = str(int(start_time(template.startTime).timestamp()))
        rsl += pairs("condor_submit", {"deferral_time": moment, "deferral_window": _ANY_DELAY})
    return rsl
