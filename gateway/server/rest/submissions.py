"""Submitting a job, for both the API and ARC's interface."""

from dataclasses import dataclass
from functools import partial

from gateway.config import Config
from gateway.languages.descriptions import Description, split_descriptions
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.session_files import with_files
from gateway.model.documents import Language, NewArray, NewJob
from gateway.model.request import JobRequest, Spool
from gateway.security.access import Caller
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.context import job_context
from gateway.server.jobs.intake import Draft, Intake
from gateway.server.jobs.job import FrontEnd, Job
from gateway.server.jobs.queues import queue_of_share
from gateway.server.jobs.store import JobStore
from gateway.server.rest.campaigns import earlier_ids, terms_of, with_array, with_earlier_jobs
from gateway.server.rest.delegations import Delegation, DelegationStore
from gateway.server.rest.reader import Reader
from infoprovider.support.values import replace
from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class ArcOptions:
    """Marks a job that comes through ARC's interface. Any other keeps all its files, whatever its language."""

    queue: str | None


@dataclass(frozen=True)
class RestSubmissions:
    """Parses job descriptions and passes them to the intake."""

    config: Config
    host: HostCredential
    store: JobStore
    intake: Intake
    reader: Reader
    delegations: DelegationStore

    async def split(self, data: bytes, language: Language | None, limit: int | None = None) -> list[Description]:
        """Split a text into job descriptions. Stop after one more than `limit`, by default the site's limit."""
        count = limit or self.config.limits.bulk_submissions
        return await self.reader.read(len(data), lambda: split_descriptions(data, language, count))

    def check_size(self, jobs: int) -> None:
        """Raise `JobError` if a request submits too many jobs."""
        limit = self.config.limits.bulk_submissions
        if jobs > limit:
            raise JobError(Cause.LIMIT, f"the request submits more jobs than the limit of {limit}")

    async def submit(
        self, caller: Caller, description: Description, options: NewJob, arc: ArcOptions | None = None
    ) -> Job:
        """Submit one job. A refusal raises `JobError`, which the calling code must audit.

        `options` and `arc` are the settings given outside the description. If the description names a queue or a
        delegation, that one is used.
        """

        async def read(job_id: str) -> Draft:
            symbols = gram_symbols(self.config, self.host.subject, caller.identity, job_id)
            context = job_context(job_id, caller.account, self.config)
            reading = await self.reader.read(len(description.source), lambda: description.read(context, symbols))
            request, id = reading.request, reading.delegation or options.delegation or None
            if arc:
                vos = filter(None, (caller.vo, *(self.config.info.vos or ())))
                request = replace(request, queue=queue_of_share(request.queue or arc.queue, vos, self.config.queues))
            else:
                request = replace(request, staging=replace(request.staging, keep=None))
            request = _with_credential(request, self.delegations.find(caller.identity, id) if id else None)
            get_proxy = partial(self.delegations.credential, caller.identity, id)
            request, after = _with_options(request, options), earlier_ids(options)
            if options.array:
                request = await self.reader.read(_size(options.array), partial(with_array, request, options.array))
            if after:
                request = with_earlier_jobs(request, options, caller, await self.store.get_many(after))
            return Draft(request, FrontEnd.REST, get_proxy, delegation=id, on_hold=options.hold, after=after)

        job = await self.intake.submit(caller, description.source, read, options.key, terms_of(options))
        if job.request.dry_run:
            raise JobError(Cause.NEVER_STARTED, f"this was a dry run; the queue {job.queue} would take the job")
        return job


def _with_credential(request: JobRequest, delegation: Delegation | None) -> JobRequest:
    """Return the request with the files of its delegation. A job with no proxy does not get X509_USER_PROXY."""
    if delegation and not delegation.is_token:
        return request
    job = request.description
    environment = tuple(pair for pair in job.head_node_environment if pair[0] != "X509_USER_PROXY")
    token = Spool(job.spool).token if delegation else None
    return replace(request, description=replace(job, proxy=None, token=token, head_node_environment=environment))


def _with_options(request: JobRequest, options: NewJob) -> JobRequest:
    """Return the request with the name and the files that are given beside its description."""
    if options.name or options.retries:
        request = replace(request, name=options.name or request.name, retries=options.retries)
    if request.staging.uploads or request.staging.results:
        if options.uploads or options.executables or options.outputs:
            raise JobError(Cause.BAD_VALUE, "the description lists its own files, so name the others there too")
        return request
    return with_files(request, options.uploads, options.executables, options.outputs, is_array=bool(options.array))


def _size(array: NewArray) -> int:
    """Return roughly how much there is to check."""
    return len(array.tasks) + sum(map(len, array.variables.values()))
