"""GLUE 2.0 as ARC's clients read it: each entity inside its parent, and a share for each queue."""

from collections.abc import Iterator, Mapping
from typing import Any

from infoprovider.formats.glue2 import ARC_REST, Entity, EntityType, entities, queue_share
from infoprovider.formats.glue2_xml import NAMESPACE
from infoprovider.model.summary import Health, PoolSummary

Tree = Mapping[str, Any]  # by element name: text, a tree, or a list of either; None for what is not known


def tree(summary: PoolSummary) -> Tree:
    """The content of `InfoRoot`.

    ARC's broker picks a share at random for a job that names no queue, and reads only the first manager. So where there
    is a pool the head node is left out, lest such jobs land on it.
    """
    service, *others = entities(summary)
    has_pool = summary.health is not Health.NO_POOL
    (endpoint,) = (each for each in others if each.inherited.get("InterfaceName") == ARC_REST)
    managers = [each for each in others if each.kind is EntityType.MANAGER]
    own_shares = [queue_share(summary, service, queue) for queue in summary.site.queues]
    shares = own_shares if has_pool else [each for each in others if each.kind is EntityType.SHARE]

    def children(kind: EntityType) -> Iterator[Entity]:
        return (each for each in others if each.kind is kind and each.parent in managers[-1:])

    defaults = {platform.name for platform in summary.platforms if platform.reached_by_default}
    environments = sorted(
        children(EntityType.ENVIRONMENT), key=lambda e: e.other_info.get("GridgatePlatform") not in defaults
    )
    nested = {
        **_fields(service),
        "ComputingEndpoint": _fields(endpoint),
        "ComputingShare": [_fields(each) for each in shares],
    }
    if managers:
        nested["ComputingManager"] = {
            **_fields(managers[-1]),
            "ExecutionEnvironments": {"ExecutionEnvironment": [_fields(each) for each in environments]},
            "ApplicationEnvironments": {
                "ApplicationEnvironment": [*map(_fields, children(EntityType.APPLICATION)), {"AppName": "ENV/PROXY"}]
            },
        }
    domain = {"ID": summary.site_name, "Name": summary.site_name, "Services": {"ComputingService": nested}}
    return {f"{{{NAMESPACE}}}Domains": {"AdminDomain": domain}}


def _fields(entity: Entity) -> Tree:
    return {
        "ID": entity.id,
        "Name": entity.name,
        "OtherInfo": entity.other_info_lines(),
        **entity.inherited,
        **entity.own,
    }
