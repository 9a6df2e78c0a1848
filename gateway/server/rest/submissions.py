"""Submitting a job, for both the API and ARC's interface."""

from dataclasses import dataclass, replace
from functools import partial

from gateway.config import Config
from gateway.languages.descriptions import Description, split_descriptions
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.session_files import with_files
from gateway.model.documents import Language, NewJob
from gateway.model.request import JobRequest
from gateway.security.access import Caller
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.context import job_context
from gateway.server.jobs.intake import Draft, Intake
from gateway.server.jobs.job import FrontEnd, Job
from gateway.server.rest.delegations import DelegationStore, is_proxy
from gateway.server.rest.reader import Reader
from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class RestSubmissions:
    """Parses job descriptions and passes them to the intake."""

    config: Config
    host: HostCredential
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

    async def submit(self, caller: Caller, description: Description, options: NewJob, queue: str | None = None) -> Job:
        """Submit one job. A refusal raises `JobError`, which the calling code must audit.

        `options` and `queue` are the settings given outside the description. If the description names a queue or a
        delegation, that one is used.
        """

        async def read(job_id: str) -> Draft:
            symbols = gram_symbols(self.config, self.host.subject, caller.identity, job_id)
            context = job_context(job_id, caller.account, self.config)
            reading = await self.reader.read(len(description.source), lambda: description.read(context, symbols))
            delegation = reading.delegation or options.delegation
            request = _apply_options(reading.request, options, queue, has_proxy=is_proxy(delegation))
            get_proxy = partial(self.delegations.proxy, caller.identity, delegation)
            return Draft(request, FrontEnd.REST, get_proxy, delegation=delegation, on_hold=options.hold)

        job = await self.intake.submit(caller, description.source, read, options.key)
        if job.request.dry_run:
            raise JobError(Cause.NEVER_STARTED, f"this was a dry run; the queue {job.queue} would take the job")
        return job


def _apply_options(request: JobRequest, options: NewJob, queue: str | None, *, has_proxy: bool) -> JobRequest:
    """Return the request with the options applied. A job with no proxy does not get X509_USER_PROXY."""
    job = request.description
    if not has_proxy:
        environment = tuple(pair for pair in job.head_node_environment if pair[0] != "X509_USER_PROXY")
        job = replace(job, proxy=None, head_node_environment=environment)
    request = replace(request, description=job, queue=request.queue or queue, name=options.name or request.name)
    if request.staging.uploads or request.staging.results:
        if options.uploads or options.executables or options.outputs:
            raise JobError(Cause.BAD_VALUE, "the description lists its own files, so name the others there too")
        return request
    return with_files(request, options.uploads, options.executables, options.outputs)
