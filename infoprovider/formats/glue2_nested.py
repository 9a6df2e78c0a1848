"""GLUE 2.0 as ARC's clients read it: each entity inside its parent, and a share for each queue."""

from collections.abc import Mapping
from typing import Any

from infoprovider.formats.glue2 import ARC_REST, Entity, EntityType, entities, queue_share
from infoprovider.formats.glue2_xml import NAMESPACE
from infoprovider.model.summary import Health, PoolSummary

Tree = Mapping[str, Any]  # by element name: text, a tree, or a list of either; None for what is not known


def tree(summary: PoolSummary) -> Tree:
    """Return the content of `InfoRoot`.

    ARC's broker picks a share at random for a job that names no queue, and reads only the first manager. So if there is
    a pool, the head node is left out, to keep such jobs off it.
    """
    service, *others = entities(summary)
    (endpoint,) = (entity for entity in others if entity.inherited.get("InterfaceName") == ARC_REST)
    if summary.health is Health.NO_POOL:
        shares = [entity for entity in others if entity.kind is EntityType.SHARE]
    else:
        shares = [queue_share(summary, service, queue) for queue in summary.site.queues]
    nested: dict[str, object] = {
        **service.attributes(),
        "ComputingEndpoint": endpoint.attributes(),
        "ComputingShare": [share.attributes() for share in shares],
    }
    managers = [entity for entity in others if entity.kind is EntityType.MANAGER]
    if managers:
        nested["ComputingManager"] = _manager(summary, managers[-1], others)  # The pool's comes after fork's.
    domain = {"ID": summary.site_name, "Name": summary.site_name, "Services": {"ComputingService": nested}}
    return {f"{{{NAMESPACE}}}Domains": {"AdminDomain": domain}}


def _manager(summary: PoolSummary, manager: Entity, found: list[Entity]) -> Tree:
    """Return a manager with its environments and software. Platforms that are reached by default come first."""
    children = [entity for entity in found if entity.parent is manager]
    defaults = {platform.name for platform in summary.platforms if platform.reached_by_default}
    environments = [child for child in children if child.kind is EntityType.ENVIRONMENT]
    environments.sort(key=lambda environment: environment.other_info.get("GridgatePlatform") not in defaults)
    applications = [child.attributes() for child in children if child.kind is EntityType.APPLICATION]
    return {
        **manager.attributes(),
        "ExecutionEnvironments": {"ExecutionEnvironment": [environment.attributes() for environment in environments]},
        "ApplicationEnvironments": {"ApplicationEnvironment": [*applications, {"AppName": "ENV/PROXY"}]},
    }
