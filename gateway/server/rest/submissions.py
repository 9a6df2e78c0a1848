"""Submitting a job, for both HTTPS interfaces."""

from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from gateway.languages.descriptions import Description, descriptions
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.session_files import with_files
from gateway.model.documents import Language
from gateway.model.ids import keyed_job_id, new_job_id
from gateway.model.request import JobRequest
from gateway.security.access import Caller
from gateway.server.jobs.context import job_context
from gateway.server.jobs.intake import note_refusal
from gateway.server.jobs.job import Job
from gateway.server.rest.delegations import DelegationStore, is_proxy
from gateway.server.rest.reader import Reader
from gateway.server.services import Core
from infoprovider.support.waits import Lock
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
    def __init__(self, core: Core, reader: Reader, delegations: DelegationStore) -> None:
        self._core = core
        self._reader = reader
        self._delegations = delegations
        self._in_hand: WeakValueDictionary[str, Lock] = WeakValueDictionary()

    async def split(self, data: bytes, language: Language | None, most: int) -> list[Description]:
        return await self._reader.read(len(data), lambda: descriptions(data, language, most))

    def check_size(self, jobs: int) -> None:
        if jobs > (most := self._core.config.limits.bulk_submissions):
            raise JobError(Cause.LIMIT, f"the request submits more jobs than the limit of {most}")

    async def submit(self, caller: Caller, description: Description, terms: SubmitOptions) -> Job | Rejection:
        if terms.key is None:
            return await self._submit(caller, new_job_id(), description, terms)
        job_id = keyed_job_id(caller.identity, terms.key)
        # A repeat may come while the first is still being checked, and must share its fate.
        async with self._in_hand.setdefault(job_id, Lock()):
            try:
                earlier = await self._core.intake.repeated(job_id, description.source)
            except JobError as error:
                return refused(caller, error, definite=error.fault.cause is not Cause.UNAVAILABLE)
            return earlier or await self._submit(caller, job_id, description, terms)

    async def _submit(
        self, caller: Caller, job_id: str, description: Description, terms: SubmitOptions
    ) -> Job | Rejection:
        config, intake = self._core.config, self._core.intake
        symbols = gram_symbols(config, self._core.host.subject, caller.identity, job_id)
        try:
            context = job_context(job_id, caller.account, config)
            reading = await self._reader.read(len(description.source), lambda: description.read(context, symbols))
            delegation = reading.delegation or terms.delegation
            request = _on_terms(reading.request, terms, has_proxy=is_proxy(delegation))
            job = await intake.check(caller, job_id, request, description.source)
            # This is the last wait: a renewal reaches only the jobs that have been accepted.
            proxy = await self._delegations.proxy(caller.identity, delegation)
            if request.dry_run:
                raise JobError(Cause.NEVER_STARTED, f"this was a dry run; the queue {job.queue} would take the job")
            job = replace(job, door="arc", proxy=proxy, delegation=delegation, on_hold=terms.hold)
            return await intake.accept(job)
        except JobError as error:
            return refused(caller, error)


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


def refused(caller: Caller, error: JobError, *, definite: bool = True) -> Rejection:
    note_refusal(caller, error.fault)
    return Rejection(error.fault, definite)
