"""Reading RSL as GRAM does: with the variables that it defines, and later amendments laid over the request."""

from collections.abc import Callable
from dataclasses import replace

from gateway.config import Config
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import read_request
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.rsl.tree import Specification
from gateway.model.request import JobRequest
from gateway.security.accounts import Account
from gateway.server.jobs.context import job_context
from gateway.server.jobs.job import FrontEnd, Job
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError

_MAX_AMENDMENTS = 16


class RequestReader:
    def __init__(self, config: Config, host_subject: Callable[[], str], contact: Callable[[str, str], str]) -> None:
        """`contact` gives the job contact for an identity and a job id."""
        self._config = config
        self._host_subject = host_subject
        self._contact = contact

    def read(
        self,
        trees: list[Specification],
        job_id: str,
        owner: str,
        account: Account,
        under_way: JobDescription | None = None,
    ) -> JobRequest:
        symbols = gram_symbols(self._config, self._host_subject(), owner, job_id, self._contact(owner, job_id))
        return read_request(trees, job_context(job_id, account, self._config), symbols, under_way)

    def amended(self, job: Job, account: Account, text: str) -> Job:
        """The job as a restart or a stdio update would have it. What is to run stays as it was."""
        if job.front_end is not FrontEnd.GRAM:
            raise JobError(Cause.WRONG_STATE, "this job came over HTTPS, so RSL cannot amend it")
        original, *earlier = job.source
        source = (original, *(each for each in earlier if not _sets(each) <= _sets(text)), text)
        if len(source) > 1 + _MAX_AMENDMENTS:
            raise JobError(Cause.LIMIT, f"a job may have {_MAX_AMENDMENTS} amendments that each set something else")
        request = self.read([parse(each) for each in source], job.id, job.owner, account, job.request.description)
        return replace(job, source=source, request=replace(job.request, staging=request.staging))


def _sets(amendment: str) -> set[object]:
    """Its attributes and variables. A later amendment that sets them all leaves nothing of it."""
    given = list(relations(parse(amendment)))
    pairs = (pair for each in given if each.key == "rslsubstitution" for pair in each.values if isinstance(pair, tuple))
    return {*(each.key for each in given), *(pair[:1] for pair in pairs)}
