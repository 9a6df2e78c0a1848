"""The summary as GLUE 2.0 entities, from which the XML and LDIF formats are written.

Attributes and links are listed in the order that the XML schema demands.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from infoprovider.model.platforms import Platform
from infoprovider.model.site import Queue
from infoprovider.model.summary import (
    Daemon,
    Health,
    Jobs,
    MemoryClass,
    PlatformSummary,
    PoolSummary,
    ServingState,
    Usage,
)

Attributes = Mapping[str, str | int | Sequence[str] | None]

ARC_REST = "org.nordugrid.arcrest"

_VERSION = version("gridgate")
_OS_FAMILIES = {"macos": "macosx"}
_PLATFORMS = {"x86_64": "amd64", "ia64": "itanium", "ppc": "powerpc"}
_BOOLEANS = {True: "true", False: "false", None: "undefined"}
_JOB_EXECUTION = "executionmanagement.jobexecution"


class EntityType(Enum):
    """A GLUE class and the class that it extends, in the order of an XML document."""

    SERVICE = "ComputingService", "Service"
    ENDPOINT = "ComputingEndpoint", "Endpoint"
    SHARE = "ComputingShare", "Share"
    MANAGER = "ComputingManager", "Manager"
    ENVIRONMENT = "ExecutionEnvironment", "Resource"
    ACCESS_POLICY = "AccessPolicy", "Policy"
    MAPPING_POLICY = "MappingPolicy", "Policy"
    APPLICATION = "ApplicationEnvironment", "ApplicationEnvironment"

    def __init__(self, glue_class: str, base_class: str) -> None:
        self.glue_class = glue_class
        self.base_class = base_class


@dataclass(frozen=True, eq=False)
class Entity:
    """One GLUE object: a service, an endpoint, a share and so on."""

    kind: EntityType
    id: str
    name: str
    parent: "Entity | None" = None
    links: Sequence["Entity"] = ()
    """The related entities, other than the parent."""
    inherited: Attributes = field(default_factory=dict)
    """The attributes of the base class."""
    own: Attributes = field(default_factory=dict)
    other_info: Mapping[str, object] = field(default_factory=dict)

    def other_info_lines(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.other_info.items()]

    def attributes(self) -> Attributes:
        """Return all the attributes, in the order of an XML element."""
        return {"ID": self.id, "Name": self.name, "OtherInfo": self.other_info_lines(), **self.inherited, **self.own}

    def child(self, kind: EntityType, *name_parts: str, **fields: Any) -> "Entity":
        """Return a new entity under this one. Its name and ID are made from the `name_parts` that are not empty."""
        parts = [part for part in name_parts if part]
        path = ":".join([self.id.split(":", 3)[3], *map(_id_part, parts)])
        return Entity(kind, f"urn:ogf:{kind.glue_class}:{path}", " ".join(parts), self, **fields)


def values(attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Yield a name and a text for each value. An unknown value (None) is left out, never invented."""
    for name, value in attributes.items():
        if isinstance(value, str | int):
            yield name, str(value)
        elif value is not None:
            yield from ((name, item) for item in value)


def entities(summary: PoolSummary) -> list[Entity]:
    """Return all the site's entities. The service is first, and parents come before their children."""
    has_pool, jobs = summary.health is not Health.NO_POOL, summary.jobs
    service = Entity(
        EntityType.SERVICE,
        f"urn:ogf:ComputingService:{_id_part(summary.site.hostname, longest=64)}:{summary.site.gram_port}",
        summary.site_name,
        inherited={"Capability": _JOB_EXECUTION, "Type": "org.globus.gram", "QualityLevel": "production"},
        own={"TotalJobs": jobs.total, "RunningJobs": jobs.running, "WaitingJobs": jobs.waiting} if has_pool else {},
    )
    https = _https_endpoint(summary, service)
    found = [service, https]
    if summary.site.fork_enabled:
        found += _head_node(summary, service, https)
    if has_pool:
        found += _pool(summary, service, https)
    return found + list(_policies(summary, found))


def pool_serving_state(summary: PoolSummary) -> str:
    """Return the state of the pool's queues.

    While the schedd does not answer, it is `queueing`: jobs are accepted, but none starts.
    """
    if summary.serving_state is ServingState.PRODUCTION and Daemon.SCHEDD in summary.unreachable:
        return "queueing"
    return summary.serving_state.value


def _id_part(text: str, longest: int = 32) -> str:
    """Return the text if it can be part of an ID, or else a digest of it.

    The schema allows few characters in an ID, and slapd limits its length.
    """
    return text if re.fullmatch(rf"[A-Za-z0-9_.-]{{1,{longest}}}", text) else sha256(text.encode()).hexdigest()[:16]


def _head_node(summary: PoolSummary, service: Entity, https: Entity) -> list[Entity]:
    """Return the entities for fork. It has its own manager, so that no reader counts the head node in the pool."""
    head, state = summary.head_node, summary.serving_state.value
    endpoint = _endpoint(summary, service, "fork", state, problem=None)
    manager = _manager(service, "fork", head.cores)
    hardware = _hardware(summary, head.platform, head.cores, head.memory_mib, {"TotalInstances": 1})
    environment = manager.child(EntityType.ENVIRONMENT, "head-node", own=hardware)
    share = service.child(EntityType.SHARE, "fork", links=[endpoint, https, environment], own={"ServingState": state})
    return [endpoint, manager, environment, share]


def _pool(summary: PoolSummary, service: Entity, https: Entity) -> Iterator[Entity]:
    """Yield the pool's endpoint and manager, and then each platform's environments, shares and software."""
    endpoint = _endpoint(summary, service, "condor", pool_serving_state(summary), summary.problem)
    manager = _manager(service, "condor", summary.cores.total)
    yield from (endpoint, manager)
    for platform in summary.platforms:
        environments = [_environment(summary, manager, platform, machines) for machines in platform.memory_classes]
        yield from environments
        for queue in summary.site.queues or (Queue(""),):
            yield _share(summary, service, [endpoint, https, *environments], platform, queue)
        for software in platform.software:
            name = (platform.name, software.name, software.version or "")
            own = {"AppName": software.name, "AppVersion": software.version}
            other_info = {"Machines": software.machines}
            yield manager.child(EntityType.APPLICATION, *name, links=environments, own=own, other_info=other_info)


def _endpoint(
    summary: PoolSummary, service: Entity, job_manager: str, serving_state: str, problem: str | None
) -> Entity:
    """Return the GRAM endpoint of a job manager."""
    inherited = {
        "URL": f"gram://{summary.site.contact(job_manager)}",
        "Capability": _JOB_EXECUTION,
        "InterfaceName": "org.globus.gram",
        "ImplementationName": "gridgate",
        "ImplementationVersion": _VERSION,
        "QualityLevel": "production",
        "HealthState": "warning" if problem else "ok",
        "HealthStateInfo": problem,
        "ServingState": serving_state,
    }
    return service.child(EntityType.ENDPOINT, job_manager, inherited=inherited, own={"JobDescription": "globus:rsl"})


def _https_endpoint(summary: PoolSummary, service: Entity) -> Entity:
    """Return the endpoint for ARC's clients.

    It stays `ok` when only the collector fails, because jobs still run and ARC's broker skips any endpoint that is not
    `ok`.
    """
    problem = summary.problem if Daemon.SCHEDD in summary.unreachable else None
    endpoint = _endpoint(summary, service, "https", pool_serving_state(summary), problem)
    differences = {
        "URL": f"{summary.site.url}/arex",
        "Capability": ["executionmanagement.jobcreation", _JOB_EXECUTION, "executionmanagement.jobmanager"],
        "InterfaceName": ARC_REST,
        "HealthStateInfo": summary.problem,
    }
    languages = {"JobDescription": ["emies:adl", "nordugrid:xrsl", "globus:rsl"]}
    return replace(endpoint, inherited={**endpoint.inherited, **differences}, own=languages)


def _manager(service: Entity, product: str, cores: int) -> Entity:
    totals = {"TotalLogicalCPUs": cores, "TotalSlots": cores}
    return service.child(EntityType.MANAGER, product, inherited={"ProductName": product}, own=totals)


def _environment(summary: PoolSummary, manager: Entity, platform: PlatformSummary, machines: MemoryClass) -> Entity:
    """Return the environment of one memory class. GLUE gives cores and memory per machine, so each size needs one."""
    instances = {
        "TotalInstances": machines.machines,
        "UsedInstances": machines.full_machines,
        "UnavailableInstances": machines.unavailable_machines,
    }
    size = f"{machines.cores}c-{machines.memory_mib}m-{machines.gpus}g"
    hardware = _hardware(summary, platform.platform, machines.cores, machines.memory_mib, instances)
    other_info = {"GridgatePlatform": platform.name, "GPUs": machines.gpus, "RSL": platform.recipe}
    return manager.child(EntityType.ENVIRONMENT, platform.name, size, own=hardware, other_info=other_info)


def _hardware(summary: PoolSummary, platform: Platform, cores: int, memory: int, instances: Attributes) -> Attributes:
    """Return the attributes of an execution environment."""
    os_name = platform.release if platform.os_family == "windows" else platform.os_name
    return {
        "Platform": _PLATFORMS.get(platform.arch, platform.arch),
        **instances,
        "LogicalCPUs": cores,
        "MainMemorySize": memory,
        "OSFamily": _OS_FAMILIES.get(platform.os_family, platform.os_family),
        "OSName": os_name or None,
        "OSVersion": platform.os_version or None,
        "ConnectivityIn": _BOOLEANS[summary.inbound_network],
        "ConnectivityOut": _BOOLEANS[summary.outbound_network],
    }


def _share(
    summary: PoolSummary, service: Entity, links: list[Entity], platform: PlatformSummary, queue: Queue
) -> Entity:
    """Return the share of one platform in one queue. Only a share can have free slots, so each platform needs one."""
    figures = _share_figures(summary, queue, [platform], platform.jobs, platform.cores)
    other_info = {
        "GridgatePlatform": platform.name,
        "RSL": platform.recipe,
        "ReachedByDefault": _BOOLEANS[platform.in_queue(queue).default_machines > 0],
        "FreeGPUs": platform.gpus.free,
    }
    return service.child(EntityType.SHARE, platform.name, queue.name, links=links, own=figures, other_info=other_info)


def queue_share(summary: PoolSummary, service: Entity, queue: Queue) -> Entity:
    """Return one share for a queue over the whole pool, for readers that treat a share as a queue."""
    figures = _share_figures(summary, queue, summary.platforms, summary.jobs, summary.cores)
    return service.child(EntityType.SHARE, queue.name, own=figures)


def _share_figures(
    summary: PoolSummary, queue: Queue, platforms: Sequence[PlatformSummary], jobs: Jobs, cores: Usage
) -> Attributes:
    largest = [platform.largest_job(queue) for platform in platforms]
    return {
        "MappingQueue": queue.name or None,
        "MaxWallTime": queue.max_wall_seconds,
        "MaxCPUTime": queue.max_cpu_seconds,
        "MaxSlotsPerJob": max((size.cores for size in largest), default=None),
        "MaxMainMemory": max((size.memory_mib for size in largest), default=None),
        "ServingState": pool_serving_state(summary),
        "TotalJobs": jobs.total,
        "RunningJobs": jobs.running,
        "WaitingJobs": jobs.waiting,
        "FreeSlots": cores.free,
        "UsedSlots": cores.busy,
    }


def _policies(summary: PoolSummary, subjects: list[Entity]) -> Iterator[Entity]:
    """Yield a policy that lists the site's VOs for each endpoint and share, if the site has any VOs."""
    kinds = {EntityType.ENDPOINT: EntityType.ACCESS_POLICY, EntityType.SHARE: EntityType.MAPPING_POLICY}
    rules = {"Scheme": "org.glite.standard", "Rule": [f"VO:{vo}" for vo in summary.vos]}
    for subject in subjects:
        if summary.vos and subject.kind in kinds:
            yield subject.child(kinds[subject.kind], "vos", inherited=rules)
