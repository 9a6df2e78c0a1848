"""The summary as GLUE 2.0 entities, which the XML and the LDIF both spell out.

Attributes and links are listed in the order that the XML schema demands.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from hashlib import sha256
from importlib.metadata import version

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
    kind: EntityType
    id: str
    name: str
    parent: "Entity | None" = None
    links: Sequence["Entity"] = ()
    """Besides the parent."""
    inherited: Attributes = field(default_factory=dict)
    """The attributes of the base class."""
    own: Attributes = field(default_factory=dict)
    other_info: Mapping[str, object] = field(default_factory=dict)

    def other_info_lines(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.other_info.items()]


def values(attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Each value under its name. What is not known is left out, never made up."""
    for name, value in attributes.items():
        for each in [value] if isinstance(value, str | int) else value or ():
            yield name, str(each)


def entities(summary: PoolSummary) -> list[Entity]:
    """Parents come before their children."""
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
    """The state of the pool's queues. While the schedd is away they are `queueing`: they take jobs, and start none."""
    if summary.serving_state is ServingState.PRODUCTION and Daemon.SCHEDD in summary.unreachable:
        return "queueing"
    return summary.serving_state.value


def _child(parent: Entity, kind: EntityType, *name_parts: str) -> tuple[EntityType, str, str, Entity]:
    """The first fields of an entity: its kind, ID, name and parent."""
    path = ":".join([parent.id.split(":", 3)[3], *map(_id_part, name_parts)])
    return kind, f"urn:ogf:{kind.glue_class}:{path}", " ".join(name_parts), parent


def _id_part(text: str, longest: int = 32) -> str:
    """The schema allows an ID few characters, and slapd allows it little length. Other text gives a digest."""
    return text if re.fullmatch(rf"[A-Za-z0-9_.-]{{1,{longest}}}", text) else sha256(text.encode()).hexdigest()[:16]


def _head_node(summary: PoolSummary, service: Entity, https: Entity) -> Iterator[Entity]:
    """It has a manager of its own, so that no reader takes it for part of the pool."""
    head = summary.head_node
    yield (endpoint := _endpoint(summary, service, "fork", summary.serving_state.value, problem=None))
    yield (manager := _manager(service, "fork", head.cores))
    yield (
        environment := Entity(
            *_child(manager, EntityType.ENVIRONMENT, "head-node"),
            own=_hardware(summary, head.platform, head.cores, head.memory_mib, {"TotalInstances": 1}),
        )
    )
    links = [endpoint, https, environment]
    yield Entity(*_child(service, EntityType.SHARE, "fork"), links, own={"ServingState": summary.serving_state.value})


def _pool(summary: PoolSummary, service: Entity, https: Entity) -> Iterator[Entity]:
    yield (endpoint := _endpoint(summary, service, "condor", pool_serving_state(summary), summary.problem))
    yield (manager := _manager(service, "condor", summary.cores.total))
    for platform in summary.platforms:
        environments = [_environment(summary, manager, platform, each) for each in platform.memory_classes]
        yield from environments
        for queue in summary.site.queues or (Queue(""),):
            yield _share(summary, service, [endpoint, https, *environments], platform, queue)
        for software in platform.software:
            yield Entity(
                *_child(
                    manager, EntityType.APPLICATION, platform.name, software.name, *filter(None, [software.version])
                ),
                environments,
                own={"AppName": software.name, "AppVersion": software.version},
                other_info={"Machines": software.machines},
            )


def _endpoint(
    summary: PoolSummary, service: Entity, job_manager: str, serving_state: str, problem: str | None
) -> Entity:
    return Entity(
        *_child(service, EntityType.ENDPOINT, job_manager),
        inherited={
            "URL": f"gram://{summary.site.contact(job_manager)}",
            "Capability": _JOB_EXECUTION,
            "InterfaceName": "org.globus.gram",
            "ImplementationName": "gridgate",
            "ImplementationVersion": _VERSION,
            "QualityLevel": "production",
            "HealthState": "warning" if problem else "ok",
            "HealthStateInfo": problem,
            "ServingState": serving_state,
        },
        own={"JobDescription": "globus:rsl"},
    )


def _https_endpoint(summary: PoolSummary, service: Entity) -> Entity:
    """ARC's broker passes over any endpoint that is not `ok`, and jobs still run while the collector cannot be read."""
    problem = summary.problem if Daemon.SCHEDD in summary.unreachable else None
    endpoint = _endpoint(summary, service, "https", pool_serving_state(summary), problem)
    own_facts = {
        "URL": f"{summary.site.url}/arex",
        "Capability": ["executionmanagement.jobcreation", _JOB_EXECUTION, "executionmanagement.jobmanager"],
        "InterfaceName": ARC_REST,
        "HealthStateInfo": summary.problem,
    }
    languages = {"JobDescription": ["emies:adl", "nordugrid:xrsl", "globus:rsl"]}
    return replace(endpoint, inherited={**endpoint.inherited, **own_facts}, own=languages)


def _manager(service: Entity, product: str, cores: int) -> Entity:
    totals = {"TotalLogicalCPUs": cores, "TotalSlots": cores}
    return Entity(*_child(service, EntityType.MANAGER, product), inherited={"ProductName": product}, own=totals)


def _environment(summary: PoolSummary, manager: Entity, platform: PlatformSummary, machines: MemoryClass) -> Entity:
    """GLUE gives cores and memory for one instance, so each size of machine is an environment."""
    instances = {
        "TotalInstances": machines.machines,
        "UsedInstances": machines.full_machines,
        "UnavailableInstances": machines.unavailable_machines,
    }
    return Entity(
        *_child(
            manager, EntityType.ENVIRONMENT, platform.name, f"{machines.cores}c-{machines.memory_mib}m-{machines.gpus}g"
        ),
        own=_hardware(summary, platform.platform, machines.cores, machines.memory_mib, instances),
        other_info={"GridgatePlatform": platform.name, "GPUs": machines.gpus, "RSL": platform.recipe},
    )


def _hardware(summary: PoolSummary, platform: Platform, cores: int, memory: int, instances: Attributes) -> Attributes:
    return {
        "Platform": _PLATFORMS.get(platform.arch, platform.arch),
        **instances,
        "LogicalCPUs": cores,
        "MainMemorySize": memory,
        "OSFamily": _OS_FAMILIES.get(platform.os_family, platform.os_family),
        "OSName": platform.release or None if platform.os_family == "windows" else platform.os_name,
        "OSVersion": platform.os_version or None,
        "ConnectivityIn": _BOOLEANS[summary.inbound_network],
        "ConnectivityOut": _BOOLEANS[summary.outbound_network],
    }


def _share(
    summary: PoolSummary, service: Entity, links: list[Entity], platform: PlatformSummary, queue: Queue
) -> Entity:
    """GLUE has free slots only on a share, so each platform has its own in every queue."""
    return Entity(
        *_child(service, EntityType.SHARE, platform.name, *filter(None, [queue.name])),
        links,
        own=_share_figures(summary, queue, [platform], platform.jobs, platform.cores),
        other_info={
            "GridgatePlatform": platform.name,
            "RSL": platform.recipe,
            "ReachedByDefault": _BOOLEANS[platform.in_queue(queue).default_machines > 0],
            "FreeGPUs": platform.gpus.free,
        },
    )


def queue_share(summary: PoolSummary, service: Entity, queue: Queue) -> Entity:
    """A queue over the whole pool, for readers that take a share for a queue."""
    figures = _share_figures(summary, queue, summary.platforms, summary.jobs, summary.cores)
    return Entity(*_child(service, EntityType.SHARE, queue.name), own=figures)


def _share_figures(
    summary: PoolSummary, queue: Queue, platforms: Sequence[PlatformSummary], jobs: Jobs, cores: Usage
) -> Attributes:
    largest = [platform.largest_job(queue) for platform in platforms]
    return {
        "MappingQueue": queue.name or None,
        "MaxWallTime": queue.max_wall_seconds,
        "MaxCPUTime": queue.max_cpu_seconds,
        "MaxSlotsPerJob": max((each.cores for each in largest), default=None),
        "MaxMainMemory": max((each.memory_mib for each in largest), default=None),
        "ServingState": pool_serving_state(summary),
        "TotalJobs": jobs.total,
        "RunningJobs": jobs.running,
        "WaitingJobs": jobs.waiting,
        "FreeSlots": cores.free,
        "UsedSlots": cores.busy,
    }


def _policies(summary: PoolSummary, subjects: list[Entity]) -> Iterator[Entity]:
    kinds = {EntityType.ENDPOINT: EntityType.ACCESS_POLICY, EntityType.SHARE: EntityType.MAPPING_POLICY}
    rules = {"Scheme": "org.glite.standard", "Rule": [f"VO:{vo}" for vo in summary.vos]}
    for subject in subjects:
        if summary.vos and subject.kind in kinds:
            yield Entity(*_child(subject, kinds[subject.kind], "vos"), inherited=rules)
