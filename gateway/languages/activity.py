"""A job as ARC's two languages, xRSL and ADL, describe it, and its conversion to a job request."""

import os
import re
from dataclasses import dataclass

from gateway.languages.session_files import inside, with_files
from gateway.model.context import JobContext
from gateway.model.request import JobRequest, Staging, Transfer, is_url
from infoprovider.model.platforms import ARCHITECTURES, normal_arch
from jobmanagers.description import JobDescription, JobType, Pairs, Placement, Resources, Software
from jobmanagers.faults import Cause, JobError

_ALWAYS_GRANTED = "ENV/PROXY"  # asks ARC to give the job its proxy; here every job gets it


@dataclass(frozen=True, kw_only=True)
class Activity:
    """A job that was read from xRSL or ADL.

    `inputs` and `outputs` are pairs of a name in the job's directory and a URL. The URL is empty if the client
    transfers the file itself.
    """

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
        """Convert this to a request for a job that runs in its session directory. Raises `JobError`."""
        session = context.spool.session

        def stream(name: str | None) -> str:
            return inside(session, name) if name and name != os.devnull else os.devnull

        for name, _ in self.environment:
            if not re.fullmatch(r"[^=\s]+", name):
                raise JobError(Cause.BAD_VALUE, f"{name[:60]!r} cannot name an environment variable", "environment")
        fetch = [Transfer("file_stage_in", _remote(url), inside(session, name)) for name, url in self.inputs if url]
        deliver = [Transfer("file_stage_out", inside(session, name), _remote(url)) for name, url in self.outputs if url]
        stdout, stderr = stream(self.stdout), stream(self.stderr)
        description = JobDescription(
            executable=self.executable,
            directory=session,
            spool=context.spool.folder,
            arguments=self.arguments,
            environment=self.environment,
            head_node_environment=(*context.environment.items(), ("X509_USER_PROXY", context.spool.proxy)),
            stdin=stream(self.stdin),
            stdout=stdout,
            stderr=stderr,
            inputs=tuple(transfer.destination for transfer in fetch),
            outputs=tuple(transfer.source for transfer in deliver if transfer.source not in (stdout, stderr)),
            proxy=context.spool.proxy,
            job_type=JobType.SINGLE,
            resources=self.resources,
            placement=Placement(self.platforms, self.software),
            # An absolute path is a path on the machine that runs the job.
            machine_has_executable=os.path.isabs(self.executable),
        )
        staging = Staging(tuple(fetch), tuple(deliver))
        request = JobRequest(description, staging, self.name, self.queue, dry_run=self.dry_run)
        # The whole directory is kept, so "/" and a list that the job writes ("@file") ask for nothing more.
        kept = [name for name, url in self.outputs if not url and name not in ("/", self.log_folder) and name[0] != "@"]
        return with_files(request, [name for name, url in self.inputs if not url], self.executables, kept)


def software(environment: str, version: str | None = None, test: str = "==") -> tuple[Software, ...]:
    """Return the software that a runtime environment asks for.

    As in ARC, the version in its name starts at the first dash before a digit.
    """
    if environment.upper() == _ALWAYS_GRANTED:
        return ()
    name, *versions = [environment, version] if version else re.split(r"-(?=[0-9])", environment, maxsplit=1)
    return (Software(name, tuple((test, number) for number in versions)),)


def platforms(system: str | None, version: str | None, arch: str | None) -> tuple[str, ...]:
    """Convert GLUE's names of a system and an architecture to the form of `(platform=...)`. Empty if none is given."""
    release = re.sub(r"^macosx", "macos", re.sub(r"[\s-]", "", f"{system or ''}{version or ''}").lower())
    # Any other text is kept as it is. HTCondor's job router sends a whole platform name as the architecture.
    if arch and normal_arch(arch) in ARCHITECTURES:
        arch = normal_arch(arch)
    platform = "-".join(filter(None, [release, arch]))
    return (platform,) if platform else ()


def memory(mib: int | None) -> int | None:
    """Return the MiB of memory that a job asks for, or None if it asks for 1 MiB or less.

    HTCondor sends 1 MiB for a job that names no amount. If that were reserved, it would become a limit in the pool.
    """
    return mib if mib and mib > 1 else None


def _remote(url: str) -> str:
    """Return the URL unchanged. Raises `JobError` unless it names a file on another host."""
    if not is_url(url) or url.lower().startswith("file:"):
        raise JobError(Cause.BAD_VALUE, f"{url[:200]!r} is not the URL of a file on another host")
    return url
