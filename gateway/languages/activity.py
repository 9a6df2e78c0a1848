"""A job as ARC's two languages, xRSL and ADL, describe it, and its conversion to a job request."""

import os
import re
from dataclasses import dataclass

from gateway.languages.arc_urls import Remote
from gateway.languages.notes import Notes
from gateway.languages.session_files import arc_path, inside, with_files
from gateway.model.context import JobContext
from gateway.model.request import JobRequest, Staging
from infoprovider.model.platforms import ARCHITECTURES, normal_arch
from infoprovider.support.values import replace
from jobmanagers.description import JobDescription, JobType, Pairs, Placement, Resources, Software
from jobmanagers.faults import Cause, JobError

_NORMAL_PRIORITY = 50  # of ARC's 1 to 100


@dataclass(frozen=True)
class File:
    """An input or output, by its name in the job's directory. With no `remote`, the client transfers it itself."""

    name: str
    remote: Remote | None = None

    @property
    def relative_name(self) -> str:
        """The name without a first slash, which in ARC stands for the job's directory."""
        return self.name.lstrip("/")

    @property
    def is_list(self) -> bool:
        """Whether this output is a list of further outputs, which the job writes."""
        return self.relative_name.startswith("@")


@dataclass(frozen=True, kw_only=True)
class Activity:
    """A job that was read from xRSL or ADL."""

    executable: str
    arguments: tuple[str, ...] = ()
    environment: Pairs = ()
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    inputs: tuple[File, ...] = ()
    executables: tuple[str, ...] = ()
    outputs: tuple[File, ...] = ()
    log_folder: str | None = None
    resources: Resources = Resources()
    platforms: tuple[str, ...] = ()
    software: tuple[Software, ...] = ()
    name: str | None = None
    queue: str | None = None
    priority: int | None = None
    reruns: int | None = None
    delegation: str | None = None
    dry_run: bool = False
    notes: Notes

    def request(self, context: JobContext) -> JobRequest:
        """Convert this to a request for a job that runs in its session directory. Raises `JobError`."""
        session = context.spool.session
        staging = self._staging(session)
        request = JobRequest(
            self._description(context, staging),
            staging,
            self.name,
            self.queue,
            dry_run=self.dry_run,
            log_folder=inside(session, self.log_folder) if self.log_folder else None,
            reruns=self.reruns,
            notes=tuple(self.notes),
        )
        uploads = [file.relative_name for file in self.inputs if not file.remote]
        programs = [file.relative_name for file in self.inputs if file.remote and file.remote.is_executable]
        staying = [file for file in self.outputs if not (file.remote or file.is_list)]
        paths = {file.relative_name: os.path.normpath(arc_path(session, file.name)) for file in staying}
        # The job does not have to make these two folders, so they are not among its results.
        keep = tuple(path for path in paths.values() if path in (session, request.log_folder))
        downloads = [name for name, path in paths.items() if path not in keep]
        request = with_files(request, uploads, [*self.executables, *programs], downloads)
        return replace(request, staging=replace(request.staging, keep=keep))

    def delegation_id(self) -> str | None:
        """Return the job's delegation. ARC names one for the job, and EMI-ES one for each URL."""
        of_files = (file.remote.delegation for file in (*self.inputs, *self.outputs) if file.remote)
        named = list(dict.fromkeys(filter(None, (self.delegation, *of_files))))
        if len(named) > 1:
            message = f"a job has one delegation at this site, and this names both {named[0][:40]} and {named[1][:40]}"
            raise JobError(Cause.UNSUPPORTED, message, "delegationid")
        return next(iter(named), None)

    def _staging(self, session: str) -> Staging:
        fetch = (file.remote.fetch(inside(session, file.relative_name)) for file in self.inputs if file.remote)
        deliver, lists = [], []
        for file in self.outputs:
            if file.is_list:
                lists.append(inside(session, file.relative_name[1:].lstrip("/")))
                if file.remote:
                    deliver.append(file.remote.deliver(lists[-1]))
            elif file.remote:
                deliver.append(file.remote.deliver(arc_path(session, file.name)))
        return Staging(tuple(fetch), tuple(deliver), output_lists=tuple(lists))

    def _description(self, context: JobContext, staging: Staging) -> JobDescription:
        session = context.spool.session

        def stream(name: str | None) -> str:
            return inside(session, name) if name and name != os.devnull else os.devnull

        for name, _ in self.environment:
            if not re.fullmatch(r"[^=\s]+", name):
                raise JobError(Cause.BAD_VALUE, f"{name[:60]!r} cannot name an environment variable", "environment")
        stdout, stderr = stream(self.stdout), stream(self.stderr)
        return JobDescription(
            executable=self.executable,
            directory=session,
            spool=context.spool.folder,
            arguments=self.arguments,
            environment=(*self.environment, *_identifying_variables(context)),
            head_node_environment=(*context.environment.items(), ("X509_USER_PROXY", context.spool.proxy)),
            stdin=stream(self.stdin),
            stdout=stdout,
            stderr=stderr,
            inputs=tuple(transfer.destination for transfer in staging.fetch),
            outputs=tuple(transfer.source for transfer in staging.deliver if transfer.source not in (stdout, stderr)),
            proxy=context.spool.proxy,
            job_type=JobType.SINGLE,
            resources=self.resources,
            placement=Placement(self.platforms, self.software),
            shell="/bin/bash",  # as in ARC. DIRAC sends such a script, with its site's own commands
            priority=min(self.priority, 100) - _NORMAL_PRIORITY if self.priority else None,
            # An absolute path is a path on the machine that runs the job.
            machine_has_executable=os.path.isabs(self.executable),
        )


def _identifying_variables(context: JobContext) -> Pairs:
    """Return the variables from which a pilot learns its own id, so that it can report it to its factory."""
    return (
        ("GRID_GLOBAL_JOBID", context.job_id),
        ("GRID_GLOBAL_JOBURL", f"https://{context.host}:{context.https_port}/arex/{context.job_id}"),
        ("GRID_GLOBAL_JOBHOST", context.host),
        ("GRID_GLOBAL_JOBINTERFACE", "org.nordugrid.arcrest"),
    )


def platforms(system: str | None, version: str | None, arch: str | None) -> tuple[str, ...]:
    """Convert GLUE's names of a system and an architecture to the form of `(platform=...)`. Empty if none is given."""
    release = re.sub(r"^macosx", "macos", re.sub(r"[\s-]", "", f"{system or ''}{version or ''}").lower())
    # Any other text is kept as it is. HTCondor's job router sends a whole platform name as the architecture.
    if arch and normal_arch(arch) in ARCHITECTURES:
        arch = normal_arch(arch)
    platform = "-".join(filter(None, [release, arch]))
    return (platform,) if platform else ()


def cores(slots: int | None, per_host: int | None, notes: Notes) -> int:
    """Return a job's cores. As in ARC with HTCondor behind it, they are all on one machine."""
    if slots and per_host and per_host < slots:
        notes.add(f"all {slots} cores are on one machine, though the description asks for {per_host} on each")
    return slots or per_host or 1


def memory(mib_per_core: int | None, cores: int) -> int | None:
    """Return the MiB of memory that a job asks for, or None if it asks for 1 MiB or less.

    HTCondor sends 1 MiB for a job that names no amount. If that were reserved, it would become a limit in the pool.
    """
    return cores * mib_per_core if mib_per_core and mib_per_core > 1 else None
