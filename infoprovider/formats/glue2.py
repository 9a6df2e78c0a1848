"""The summary as GLUE 2.0 entities, from which the XML and LDIF formats are written.

Attributes and links are listed in the order that the XML schema demands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from infoprovider.formats import glue2_shares as shares
from infoprovider.formats.glue2_entity import Attributes, Entity, EntityType, id_part
from infoprovider.formats.glue2_managers import VERSION, head_node_manager, pool_manager
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.site import Queue
from infoprovider.model.summary import Health, PoolSummary

ARC_REST = "org.nordugrid.arcrest"
DIRAC_ENDPOINT = "https-emies"
"""A second name for the HTTPS endpoint. DIRAC takes a share for an ARC-CE's only if its endpoint's ID has `emies`."""

_JOB_EXECUTION = "executionmanagement.jobexecution"


def entities(summary: PoolSummary) -> list[Entity]:
    """Return all the site's entities. The service is first, and parents come before their children."""
    service = Entity(
        EntityType.SERVICE,
        f"urn:ogf:ComputingService:{id_part(summary.site.hostname, longest=64)}:{summary.site.gram_port}",
        summary.site_name,
        inherited={"Capability": _JOB_EXECUTION, "Type": "org.globus.gram", "QualityLevel": "production"},
        own=service_jobs(summary, summary.grid_jobs),
    )
    https = _https_endpoint(summary, service, "https")
    found = [service, https]
    if summary.site.fork_enabled:
        found += _head_node(summary, service, https)
    for pool in summary.pools:
        found += _pool(pool, service, https)
    if summary.vos:
        found += _vo_shares(summary, service, [entity for entity in found if entity.kind is EntityType.ENVIRONMENT])
    return found + list(_policies(summary, found))


def service_jobs(summary: PoolSummary, grid_jobs: GridJobs | None) -> Attributes:
    """Return the service's numbers of jobs: all that the batch system has, and those that are at the gateway."""
    if summary.health is not Health.NO_POOL:
        running, waiting = summary.jobs.running, summary.jobs.waiting
    elif grid_jobs:
        running, waiting = grid_jobs.total.running + grid_jobs.total.suspended, grid_jobs.total.waiting
    else:
        return {}
    counts = {"RunningJobs": running, "WaitingJobs": waiting}
    if grid_jobs:
        counts |= {"StagingJobs": grid_jobs.total.staging, "PreLRMSWaitingJobs": grid_jobs.total.pre_lrms_waiting}
    total = None if waiting is None else sum(filter(None, counts.values()))
    return {"TotalJobs": total, **counts}


def policy(subject: Entity, vos: Sequence[str]) -> Entity:
    """Return the policy that names the VOs of an endpoint or a share. EGI requires one even if there is no VO."""
    kind = EntityType.MAPPING_POLICY if subject.kind is EntityType.SHARE else EntityType.ACCESS_POLICY
    rules = {"Scheme": "org.glite.standard", "Rule": [f"VO:{vo}" for vo in vos] or "NONE"}
    return subject.child(kind, "vos", inherited=rules, vos=vos)


def _head_node(summary: PoolSummary, service: Entity, https: Entity) -> Iterator[Entity]:
    """Yield fork's endpoint and manager, and a share for each queue on the head node."""
    endpoint = _endpoint(summary, service, "fork", summary.serving_state.value, problem=None)
    managed = list(head_node_manager(summary, service))
    yield from (endpoint, *managed)
    links = [endpoint, https, *(entity for entity in managed if entity.kind is EntityType.ENVIRONMENT)]
    for queue in summary.site.head_node_queues:
        yield shares.queue_share(service, queue, shares.head_node_limits(summary, queue), summary.grid_jobs, links)


def _pool(summary: PoolSummary, service: Entity, https: Entity) -> Iterator[Entity]:
    """Yield the pool's endpoint and manager, and a share for each platform in each queue."""
    endpoint = _endpoint(summary, service, summary.manager, shares.pool_serving_state(summary), summary.problem)
    managed = list(pool_manager(summary, service))
    yield from (endpoint, *managed)
    for platform in summary.platforms:
        links = [endpoint, https, *_of_platforms(managed, {platform.name})]
        for queue in summary.site.queues or (Queue(""),):
            if platform.in_queue(queue).has_machines:
                yield shares.platform_share(summary, service, links, platform, queue)


def _of_platforms(environments: Sequence[Entity], names: set[str]) -> list[Entity]:
    return [entity for entity in environments if entity.other_info.get("GridgatePlatform") in names]


def _endpoint(
    summary: PoolSummary, service: Entity, job_manager: str, serving_state: str, problem: str | None
) -> Entity:
    """Return the GRAM endpoint of a job manager."""
    inherited = {
        "URL": f"gram://{summary.site.contact(job_manager)}",
        "Capability": _JOB_EXECUTION,
        "InterfaceName": "org.globus.gram",
        "ImplementationName": "gridgate",
        "ImplementationVersion": VERSION,
        "QualityLevel": "production",
        "HealthState": "warning" if problem else "ok",
        "HealthStateInfo": problem,
        "ServingState": serving_state,
    }
    return service.child(EntityType.ENDPOINT, job_manager, inherited=inherited, own={"JobDescription": "globus:rsl"})


def _https_endpoint(summary: PoolSummary, service: Entity, name: str) -> Entity:
    """Return the endpoint for ARC's clients.

    It stays `ok` while any batch system starts jobs, because ARC's broker skips any endpoint that is not `ok`.
    """
    problem = None if summary.starts_jobs else summary.problem
    endpoint = _endpoint(summary, service, name, shares.pool_serving_state(summary), problem)
    differences = {
        "URL": f"{summary.site.url}/arex",
        "Capability": ["executionmanagement.jobcreation", _JOB_EXECUTION, "executionmanagement.jobmanager"],
        "InterfaceName": ARC_REST,
        "HealthStateInfo": summary.problem,
    }
    languages = {"JobDescription": ["emies:adl", "nordugrid:xrsl", "globus:rsl"]}
    return replace(endpoint, inherited={**endpoint.inherited, **differences}, own=languages)


def _vo_shares(summary: PoolSummary, service: Entity, environments: list[Entity]) -> Iterator[Entity]:
    """Yield each VO's share of each queue, for DIRAC to discover. If there is a pool, the head node has none.

    DIRAC describes a queue by its smallest environment, so a share is linked only to those that its jobs reach by
    default. It has no slots, because the platforms' shares have already counted them.
    """
    endpoint = _https_endpoint(summary, service, DIRAC_ENDPOINT)
    yield endpoint
    offered = []
    for pool in summary.pools:
        own = [each for each in environments if each.parent and each.parent.inherited["ProductName"] == pool.manager]
        for queue in pool.site.queues:
            names = {platform.name for platform in pool.platforms if platform.in_queue(queue).default_machines}
            offered.append((queue, shares.pool_limits(pool, queue), _of_platforms(own, names)))
    if not summary.pools:
        offered = [
            (each, shares.head_node_limits(summary, each), environments) for each in summary.site.head_node_queues
        ]
    for queue, limits, reached in offered:
        for vo in {vo.lower(): vo for vo in summary.vos}.values():
            yield shares.vo_share(service, queue, vo, limits, summary.grid_jobs, [endpoint, *reached])


def _policies(summary: PoolSummary, subjects: list[Entity]) -> Iterator[Entity]:
    """Yield a policy for each endpoint and share."""
    for subject in subjects:
        if subject.kind in (EntityType.ENDPOINT, EntityType.SHARE):
            yield policy(subject, subject.vos or summary.vos)
