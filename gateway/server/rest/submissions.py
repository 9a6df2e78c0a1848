"""Submitting a job, for both HTTPS interfaces."""

from dataclasses import dataclass, replace
from functools import partial

from gateway.config import Config
from gateway.languages.descriptions import Description, split_descriptions
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.session_files import with_files
from gateway.model.documents import Language
from gateway.model.request import JobRequest
from gateway.security.access import Caller
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.context import job_context
from gateway.server.jobs.intake import Draft, Intake, JobMayExist, audit_refusal
from gateway.server.jobs.job import FrontEnd, Job
from gateway.server.rest.delegations import DelegationStore, is_proxy
from gateway.server.rest.reader import Reader
from jobmanagers.faults import Cause, Fault, JobError


@dataclass(frozen=True)
class SubmitOptions:
    """What is said of a job outside its description. The description's own queue and delegation come first."""

    key: str | None = None
    name: str | None = None
    queue: str | None = None
    delegation: str | None = None
    hold: bool = False
    uploads: tuple[str, ...] = ()
    executables: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rejection:
    fault: Fault
    definite: bool = True  # no earlier request with the same key made this job either


class RestSubmissions:
    def __init__(
        self, config: Config, host: HostCredential, intake: Intake, reader: Reader, delegations: DelegationStore
    ) -> None:
        self._config = config
        self._host = host
        self._intake = intake
        self._reader = reader
        self._delegations = delegations

    async def split(self, data: bytes, language: Language | None, most: int) -> list[Description]:
        return await self._reader.read(len(data), lambda: split_descriptions(data, language, most))

    def check_size(self, jobs: int) -> None:
        if jobs > (most := self._config.limits.bulk_submissions):
            raise JobError(Cause.LIMIT, f"the request submits more jobs than the limit of {most}")

    async def submit(self, caller: Caller, description: Description, options: SubmitOptions) -> Job | Rejection:
        async def read(job_id: str) -> Draft:
            symbols = gram_symbols(self._config, self._host.subject, caller.identity, job_id)
            context = job_context(job_id, caller.account, self._config)
            reading = await self._reader.read(len(description.source), lambda: description.read(context, symbols))
            delegation = reading.delegation or options.delegation
            request = _on_terms(reading.request, options, has_proxy=is_proxy(delegation))
            get_proxy = partial(self._delegations.proxy, caller.identity, delegation)
            return Draft(request, FrontEnd.REST, get_proxy, delegation=delegation, on_hold=options.hold)

        try:
            job = await self._intake.submit(caller, description.source, read, options.key)
            if job.request.dry_run:
                raise JobError(Cause.NEVER_STARTED, f"this was a dry run; the queue {job.queue} would take the job")
        except JobError as error:
            return refused(caller, error)
        return job


def _on_terms(request: JobRequest, terms: SubmitOptions, *, has_proxy: bool) -> JobRequest:
    job = request.description
    if not has_proxy:
        environment = tuple(pair for pair in job.head_node_environment if pair[0] != "X509_USER_PROXY")
        job = replace(job, proxy=None, head_node_environment=environment)
    request = replace(request, description=job, queue=request.queue or terms.queue, name=terms.name or request.name)
    if request.staging.uploads or request.staging.results:
        if terms.uploads or terms.executables or terms.outputs:
            raise JobError(Cause.BAD_VALUE, "the description lists its own files, so name the others there too")
        return request
    return with_files(request, terms.uploads, terms.executables, terms.outputs)


def refused(caller: Caller, error: JobError) -> Rejection:
    audit_refusal(caller, error.fault)
    return Rejection(error.fault, definite=not isinstance(error, JobMayExist))
