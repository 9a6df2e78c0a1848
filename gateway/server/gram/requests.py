"""Reading RSL as GRAM does: with GRAM's variables, and with later amendments applied to the request."""

from dataclasses import replace

from gateway.config import Config
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import read_request
from gateway.languages.rsl.symbols import gram_symbols
from gateway.languages.rsl.tree import Specification
from gateway.model.request import JobRequest
from gateway.security.accounts import Account
from gateway.server.gram.contacts import Contacts
from gateway.server.host_credential import HostCredential
from gateway.server.jobs.context import job_context
from gateway.server.jobs.job import FrontEnd, Job
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError

_MAX_AMENDMENTS = 16


class RequestReader:
    """Turns RSL into a job request for this site."""

    def __init__(self, config: Config, host: HostCredential, contacts: Contacts) -> None:
        self._config = config
        self._host = host
        self._contacts = contacts

    def read(
        self, trees: list[Specification], job_id: str, owner: str, account: Account, fixed: JobDescription | None = None
    ) -> JobRequest:
        """Read a request and its amendments. For a job that already exists, `fixed` is its description."""
        symbols = gram_symbols(self._config, self._host.subject, owner, job_id, self._contacts.url(owner, job_id))
        return read_request(trees, job_context(job_id, account, self._config), symbols, fixed)

    def amended(self, job: Job, account: Account, text: str) -> Job:
        """Return the job with the RSL of a restart or a stdio update applied. Only its staging can change."""
        if job.front_end is not FrontEnd.GRAM:
            raise JobError(Cause.WRONG_STATE, "this job came over HTTPS, so RSL cannot amend it")
        original, *earlier = job.source
        # An earlier amendment is dropped if the new one overrides all of it.
        kept = [amendment for amendment in earlier if not _names_set_by(amendment) <= _names_set_by(text)]
        source = (original, *kept, text)
        if len(source) > 1 + _MAX_AMENDMENTS:
            raise JobError(Cause.LIMIT, f"a job may have {_MAX_AMENDMENTS} amendments that each set something else")
        request = self.read([parse(rsl) for rsl in source], job.id, job.owner, account, job.request.description)
        return replace(job, source=source, request=replace(job.request, staging=request.staging))


def _names_set_by(amendment: str) -> set[object]:
    """Return the attributes and the variables that an amendment sets. Each variable is in a tuple of its own."""
    names: set[object] = set()
    for relation in relations(parse(amendment)):
        names.add(relation.key)
        if relation.key == "rslsubstitution":
            names.update(pair[:1] for pair in relation.values if isinstance(pair, tuple))
    return names
