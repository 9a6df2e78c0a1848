"""GLUE 2.0 managers, with their machines, software and benchmarks. Attributes are in the XML schema's order."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from infoprovider.formats.glue2_entity import BOOLEANS, Attributes, Entity, EntityType
from infoprovider.formats.glue2_shares import virtual_memory
from infoprovider.model.platforms import Platform
from infoprovider.model.summary import Health, MemoryClass, PlatformSummary, PoolSummary
from infoprovider.model.versions import split_version

VERSION = version("gridgate")

_OS_FAMILIES = {"macos": "macosx"}
_PLATFORMS = {"x86_64": "amd64", "ia64": "itanium", "ppc": "powerpc"}
_BENCHMARKS = {"HEPscore23": "hepscore23", "HEPSPEC": "hep-spec06", "Si2k": "specint2000"}


def head_node_manager(summary: PoolSummary, service: Entity) -> Iterator[Entity]:
    """Yield fork's manager and all that is under it. So no reader counts the head node in the pool."""
    head = summary.head_node
    physical_cpus = summary.physical_cpus if summary.health is Health.NO_POOL else None
    manager = _manager(service, "fork", VERSION, physical_cpus, head.cores)
    hardware = _hardware(summary, head.platform, head.cores, head.memory_mib, {"TotalInstances": 1})
    environment = manager.child(EntityType.ENVIRONMENT, "head-node", own=hardware)
    yield from (manager, environment)
    for subject in (manager, environment):
        yield from _benchmark(summary, subject, summary.benchmark.score(head.platform.name))
    yield from _runtimes(summary, manager, [environment])


def pool_manager(summary: PoolSummary, service: Entity) -> Iterator[Entity]:
    """Yield the pool's manager and all that is under it."""
    manager = _manager(service, summary.manager, summary.batch_version, summary.physical_cpus, summary.cores.total)
    yield manager
    yield from _benchmark(summary, manager, _mean_score(summary))
    all_environments = []
    for platform in summary.platforms:
        environments = [_environment(summary, manager, platform, machines) for machines in platform.memory_classes]
        all_environments += environments
        yield from environments
        for environment in environments:
            yield from _benchmark(summary, environment, summary.benchmark.score(platform.name))
        for software in platform.software:
            name = (platform.name, software.name, software.version or "")
            own = _application(*software.name_and_version)
            other_info = {"Machines": software.machines}
            yield manager.child(EntityType.APPLICATION, *name, links=environments, own=own, other_info=other_info)
    yield from _runtimes(summary, manager, all_environments)


def _manager(service: Entity, product: str, release: str | None, physical_cpus: int | None, cores: int) -> Entity:
    totals = {"TotalPhysicalCPUs": physical_cpus, "TotalLogicalCPUs": cores, "TotalSlots": cores}
    inherited = {"ProductName": product, "ProductVersion": release}
    return service.child(EntityType.MANAGER, product, inherited=inherited, own=totals)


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
        "CPUTimeScalingFactor": 1,  # Time limits are not scaled to a machine's speed.
        "WallTimeScalingFactor": 1,
        "MainMemorySize": memory,
        "VirtualMemorySize": virtual_memory(summary, memory),
        "OSFamily": _OS_FAMILIES.get(platform.os_family, platform.os_family),
        "OSName": os_name or None,
        "OSVersion": platform.os_version or None,
        "ConnectivityIn": BOOLEANS[summary.inbound_network],
        "ConnectivityOut": BOOLEANS[summary.outbound_network],
    }


def _runtimes(summary: PoolSummary, manager: Entity, environments: Sequence[Entity]) -> Iterator[Entity]:
    """Yield the runtime environments that every machine has."""
    for name in summary.site.runtimes:
        yield manager.child(EntityType.APPLICATION, name, links=environments, own=_application(*split_version(name)))


def _application(name: str, release: str | None) -> Attributes:
    return {"AppName": name, "AppVersion": release or None}


def _benchmark(summary: PoolSummary, subject: Entity, score: float | None) -> Iterator[Entity]:
    """Yield the benchmark of one core of a manager or an environment, if the site has given a score."""
    if score is not None:
        name = _BENCHMARKS[summary.benchmark.name]
        yield subject.child(EntityType.BENCHMARK, name, own={"Type": name, "Value": str(round(score, 4))})


def _mean_score(summary: PoolSummary) -> float | None:
    """Return the mean score of the pool's cores, or None if a platform has no score."""
    total = 0.0
    for platform in summary.platforms:
        score = summary.benchmark.score(platform.name)
        if score is None:
            return None
        total += score * platform.cores.total
    return total / summary.cores.total if summary.cores.total else None
