"""Applies the site's policy for a job's queue and VO, and records who submitted the job."""

from gateway.config import Config
from gateway.security.access import Caller
from gateway.server.jobs.runtimes import with_site_runtimes
from gateway.settings.policy import PolicySettings
from infoprovider.support.values import replace
from jobmanagers.description import JobDescription, Submitter
from jobmanagers.faults import Cause, JobError


def with_policy(job: JobDescription, queue: str, vo: str | None, config: Config) -> JobDescription:
    """Return the job as the site wants it run. Where the queue and the VO set the same thing, the VO's value counts."""
    policies = [policy for policy in (config.queues[queue], config.vo_policy(vo)) if policy]
    for policy in policies:
        job = _applied(job, policy, config)
    if job.placement.software and config.queues[queue].runs_on_head_node:
        message = f"your jobs need {job.placement.software[0].name}, so they cannot run on the head node"
        raise JobError(Cause.UNSUPPORTED, message, "queue")
    priorities = [policy.priority for policy in policies if policy.priority is not None]
    if priorities:
        # ARC's priority is how a pilot factory orders its own jobs, so it is added to the site's.
        job = replace(job, priority=priorities[-1] + (job.priority or 0))
    return job


def _applied(job: JobDescription, policy: PolicySettings, config: Config) -> JobDescription:
    job = with_site_runtimes(job, policy.runtimes, config.runtimes)
    if policy.partition or policy.account or policy.qos:
        partition, account = policy.partition or job.partition, policy.account or job.account
        job = replace(job, partition=partition, account=account, qos=policy.qos or job.qos)
    if not (policy.accounting_group or policy.attributes or policy.environment or policy.wrapper):
        return job
    replaced = {name.lower() for name in policy.attributes}
    return replace(
        job,
        accounting_group=policy.accounting_group or job.accounting_group,
        attributes=(*(pair for pair in job.attributes if pair[0].lower() not in replaced), *policy.attributes.items()),
        environment=(*job.environment, *policy.environment.items()),
        wrappers=(*job.wrappers, str(policy.wrapper)) if policy.wrapper else job.wrappers,
    )


def submitter(caller: Caller, queue: str) -> Submitter:
    """Describe the caller for the batch system."""
    known = Submitter(caller.identity, queue, caller.vo, caller.fqans)
    if token := caller.token:
        claims = {
            "Issuer": token.issuer,
            "Subject": token.subject,
            "Groups": ",".join(token.groups),
            "Scopes": ",".join(token.scopes),
            "Id": token.id,
        }
        return replace(known, token=tuple((name, value) for name, value in claims.items() if value))
    return known
