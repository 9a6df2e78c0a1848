"""What the site itself puts into a job's ad: who submitted the job, and the site's policy for it."""

from collections.abc import Mapping

from jobmanagers.condor.expressions import string
from jobmanagers.condor.options.accounting_groups import with_group
from jobmanagers.condor.options.commands import refusal
from jobmanagers.description import AttributeValue, JobDescription

_TOKEN_CLAIMS = ("Issuer", "Subject", "Groups", "Scopes", "Id")


def identity_attributes(job: JobDescription) -> dict[str, str]:
    """Return the attributes that say whose job it is, for its submit description."""
    return {name: string(value) for name, value in _identity(job).items() if value}


def expected_attributes(job: JobDescription) -> dict[str, str]:
    """Return what the job's ad will say of its owner, with what the schedd reads from the proxy and what is absent."""
    own = _identity(job)
    from_proxy = {
        "x509userproxysubject": "GridgateIdentity",
        "x509UserProxyVOName": "GridgateVO",
        "x509UserProxyFirstFQAN": "GridgateFQAN",
    }
    values = own | {name: own.get(same) if job.proxy else None for name, same in from_proxy.items()}
    return {name: string(value) if value else "undefined" for name, value in values.items()}


def _identity(job: JobDescription) -> dict[str, str | None]:
    """Pools' policies, APEL and Gratia know all of these names but the first three."""
    if not (submitter := job.submitter):
        return {}
    claims = dict(submitter.token)
    return {
        "GridgateIdentity": submitter.identity,
        "GridgateVO": submitter.vo,
        "GridgateFQAN": next(iter(submitter.fqans), None),
        "NordugridQueue": submitter.queue,
        **{f"orig_AuthToken{claim}": claims.get(claim) for claim in _TOKEN_CLAIMS},
    }


def with_policy(requested: Mapping[str, str], job: JobDescription) -> dict[str, str]:
    """Return the request's `condorsubmit` pairs with the site's. Raises `JobError` if both set the same thing."""
    pairs = {f"+{name}": _literal(value) for name, value in job.attributes}
    if job.priority is not None:
        pairs["priority"] = str(job.priority)
    # A command and its attribute are spelled alike, as concurrency_limits and ConcurrencyLimits are.
    taken = {_plain(key) for key in pairs} | ({"jobprio"} if "priority" in pairs else set())
    for key in requested:
        if _plain(key) in taken:
            raise refusal(key, "the site sets this for your VO or queue, and a request cannot change it")
    # The back end has checked that a group which the request names is the site's, or a subgroup of it.
    return with_group(requested, job.accounting_group) | pairs


def _literal(value: AttributeValue) -> str:
    return string(value) if isinstance(value, str) else repr(value).lower()


def _plain(key: str) -> str:
    return key.lower().replace("_", "").removeprefix("+")
