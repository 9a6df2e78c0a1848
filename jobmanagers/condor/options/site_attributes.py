"""What the site itself puts into a job's ad: who submitted the job, and the site's policy for it."""

from collections.abc import Mapping

from jobmanagers.condor.expressions import string
from jobmanagers.condor.options.commands import GROUP_KEYS, refusal
from jobmanagers.description import AttributeValue, JobDescription


def identity_attributes(job: JobDescription) -> dict[str, str]:
    """Return the attributes that say whose job it is. Pools' policies, APEL and Gratia know all but the first three."""
    if not (submitter := job.submitter):
        return {}
    values = {
        "GridgateIdentity": submitter.identity,
        "GridgateVO": submitter.vo,
        "GridgateFQAN": next(iter(submitter.fqans), None),
        "NordugridQueue": submitter.queue,
        **{f"orig_AuthToken{claim}": value for claim, value in submitter.token},
    }
    return {name: string(value) for name, value in values.items() if value}


def proxy_attributes(job: JobDescription) -> dict[str, str]:
    """Return the attributes that the schedd will read from the job's proxy. It lets nobody else set them."""
    if not (job.submitter and job.proxy):
        return {}
    values = {
        "x509userproxysubject": job.submitter.identity,
        "x509UserProxyVOName": job.submitter.vo,
        "x509UserProxyFirstFQAN": next(iter(job.submitter.fqans), None),
    }
    return {name: string(value) for name, value in values.items() if value}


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
    if job.accounting_group and not any(key.lower() in GROUP_KEYS for key in requested):
        pairs["accounting_group"] = job.accounting_group
    return {**requested, **pairs}


def _literal(value: AttributeValue) -> str:
    return string(value) if isinstance(value, str) else repr(value).lower()


def _plain(key: str) -> str:
    return key.lower().replace("_", "").removeprefix("+")
