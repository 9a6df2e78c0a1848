"""A job as ARC's two languages describe it, and from that to a job request."""

import os
import re
from dataclasses import dataclass

from gateway.languages.session_files import inside, with_files
from gateway.model.context import JobContext
from gateway.model.request import JobRequest, Staging, Transfer, is_url
from jobmanagers.description import JobDescription, JobType, Pairs, Placement, Resources, Software
from jobmanagers.faults import Cause, JobError

_ALWAYS_GRANTED = "ENV/PROXY"  # has ARC give the job its proxy, which here every job gets


@dataclass(frozen=True, kw_only=True)
class Activity:
    """Files are named as in the job's directory, each with its URL, or with none if the client moves it."""

    executable: str
    arguments: tuple[str, ...] = ()
    environment: Pairs = ()
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    inputs: Pairs = ()
    executables: tuple[str, ...] = ()
    outputs: Pairs = ()
    log_folder: str | None = None
    resources: Resources = Resources()
    platforms: tuple[str, ...] = ()
    software: tuple[Software, ...] = ()
    name: str | None = None
    queue: str | None = None
    delegation: str | None = None
    dry_run: bool = False

    def request(self, context: JobContext) -> JobRequest:
        session = context.spool.session

        def stream(name: str | None) -> str:
            return inside(session, name) if name and name != os.devnull else os.devnull

        for name in (name for name, _ in self.environment if not re.fullmatch(r"[^=\s]+", name)):
            raise JobError(Cause.BAD_VALUE, f"{name[:60]!r} cannot name an environment variable", "environment")
        fetch = tuple(
            Transfer("file_stage_in", _remote(url), inside(session, name)) for name, url in self.inputs if url
        )
        deliver = tuple(
            Transfer("file_stage_out", inside(session, name), _remote(url)) for name, url in self.outputs if url
        )
        streams = stream(self.stdout), stream(self.stderr)
        # An absolute path is one on whichever machine runs the job.
        in_place = os.path.isabs(self.executable)
        description = JobDescription(
            executable=self.executable,
            directory=session,
            spool=context.spool.folder,
            arguments=self.arguments,
            environment=self.environment,
            head_node_environment=(*context.environment.items(), ("X509_USER_PROXY", context.spool.proxy)),
            stdin=stream(self.stdin),
            stdout=streams[0],
            stderr=streams[1],
            inputs=tuple(each.destination for each in fetch),
            outputs=tuple(each.source for each in deliver if each.source not in streams),
            proxy=context.spool.proxy,
            job_type=JobType.SINGLE,
            resources=self.resources,
            placement=Placement(self.platforms, self.software),
            machine_has_executable=in_place,
        )
        request = JobRequest(description, Staging(fetch, deliver), self.name, self.queue, dry_run=self.dry_run)
        # The whole directory is kept, so "/" and a list that the job writes ("@file") ask for nothing more.
        kept = [name for name, url in self.outputs if not url and name not in ("/", self.log_folder) and name[0] != "@"]
        return with_files(request, [name for name, url in self.inputs if not url], self.executables, kept)


def software(environment: str, version: str | None = None, test: str = "==") -> tuple[Software, ...]:
    """What a runtime environment asks for. As in ARC, its version starts at the first dash before a digit."""
    if environment.upper() == _ALWAYS_GRANTED:
        return ()
    name, *versions = [environment, version] if version else re.split(r"-(?=[0-9])", environment, maxsplit=1)
    return (Software(name, tuple((test, each) for each in versions)),)


def platforms(system: str | None, version: str | None, arch: str | None) -> tuple[str, ...]:
    """In the spelling of `(platform=...)`, from GLUE's."""
    release = re.sub(r"^macosx", "macos", re.sub(r"[\s-]", "", f"{system or ''}{version or ''}").lower())
    arch = {"amd64": "x86_64", "aarch64": "arm64", "i686": "i386"}.get((arch or "").lower(), arch)
    return tuple(filter(None, ["-".join(filter(None, [release, arch]))]))


def memory(mib: int | None) -> int | None:
    """HTCondor sends 1 MiB for a job that does not say. Set aside as such, that would become a limit in the pool."""
    return mib if mib and mib > 1 else None


def _remote(url: str) -> str:
    if not is_url(url) or url.lower().startswith("file:"):
        raise JobError(Cause.BAD_VALUE, f"{url[:200]!r} is not the URL of a file on another host")
    return url
