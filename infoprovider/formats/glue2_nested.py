"""GLUE 2.0 as ARC's clients read it: each entity inside its parent, and shares for queues instead of platforms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infoprovider.formats import glue2_shares as shares
from infoprovider.formats.glue2 import ARC_REST, entities, policy, service_jobs
from infoprovider.formats.glue2_entity import Attributes, Entity, EntityType
from infoprovider.formats.glue2_xml import NAMESPACE
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.model.site import Queue
from infoprovider.model.summary import PoolSummary, Usage

Tree = Mapping[str, Any]  # by element name: text, a tree, or a list of either; None for what is not known


class NestedSite:
    """The site in ARC's form. All but the shares is worked out once, when this is made."""

    def __init__(self, summary: PoolSummary) -> None:
        self.summary = summary
        service, *others = entities(summary)
        self._service = replace(service, own={})
        self._endpoint = next(each.attributes() for each in others if each.inherited.get("InterfaceName") == ARC_REST)
        managers = [entity for entity in others if entity.kind is EntityType.MANAGER]
        if summary.pools:
            managers = managers[-len(summary.pools) :]  # Fork's comes before them.
        self._manager = _manager(summary, managers, others) if managers else None
        self._pool_queues: dict[Queue, Attributes] = {}
        self._head_node_queues: dict[Queue, Attributes] = {}
        self._cores: dict[object, Usage] = {}  # by the queue's name
        for pool in summary.pools:
            for queue in pool.site.queues:
                self._pool_queues[queue] = shares.pool_limits(pool, queue)
                self._cores[queue.name] = Usage.sum(each.cores_in(queue) for each in pool.platforms)
        site = summary.site
        if site.fork_enabled:
            self._head_node_queues = {queue: shares.head_node_limits(summary, queue) for queue in site.head_node_queues}

    def tree(self, jobs: GridJobs, *, for_broker: bool) -> Tree:
        """Return the content of `InfoRoot`, with a share for each queue, and for each VO of `jobs` in each queue.

        ARC's broker picks a share at random for a job that names no queue. So if there is a pool, `for_broker` leaves
        out the head node's queues, to keep such jobs off it.
        """
        queues = self._pool_queues
        if not (for_broker and queues):
            queues = queues | self._head_node_queues
        service = {
            **self._service.attributes(),
            **service_jobs(self.summary, jobs),
            "ComputingEndpoint": self._endpoint,
            "ComputingShare": [self._share_tree(share) for share in self._shares(queues, jobs)],
            "ComputingManager": self._manager,
        }
        name = self.summary.site_name
        domain = {"ID": name, "Name": name, "Services": {"ComputingService": service}}
        return {f"{{{NAMESPACE}}}Domains": {"AdminDomain": domain}}

    def _shares(self, queues: Mapping[Queue, Attributes], jobs: GridJobs) -> list[Entity]:
        """Return the queues' shares, and then the VOs'.

        DIRAC takes the first share whose ID ends in QUEUE_vo. So `long_cms` must come before `verylong_cms`, and before
        a queue of either name. pyarcrest takes the first share that has the queue's name, so no VO's share may have it.
        """
        whole, of_vos = [], []
        for queue, limits in queues.items():
            whole.append(shares.queue_share(self._service, queue, limits, jobs))
            of_vos += [shares.vo_share(self._service, queue, vo, limits, jobs) for vo in jobs.vos]
        endings = tuple(share.name for share in of_vos)
        first = [share for share in whole if not share.name.endswith(endings)]
        last = [share for share in whole if share.name.endswith(endings)]
        taken = {share.name for share in last}
        of_vos.sort(key=lambda share: len(share.name))
        return [*first, *(replace(each, name=each.id) if each.name in taken else each for each in of_vos), *last]

    def _share_tree(self, share: Entity) -> Tree:
        """Return a share's element. To pyarcrest, a share that has a policy is not a queue."""
        mapping = policy(share, share.vos).attributes() if share.vos else None
        cores = self._cores.get(share.own["MappingQueue"])
        slots = shares.slots(cores) if cores else {}
        if share.vos:
            slots = {**slots, "UsedSlots": None}  # The busy cores are not all this VO's.
        return {"ID": share.id, "Name": share.name, "MappingPolicy": mapping, **share.own, **slots}


def _manager(summary: PoolSummary, managers: list[Entity], found: list[Entity]) -> Tree:
    """Return the first manager, with the environments and software of all, because ARC's clients read only one.

    Platforms that are reached by default come first.
    """
    manager = managers[0]
    children = [entity for entity in found if entity.parent in managers]
    defaults = {platform.name for platform in summary.platforms if platform.reached_by_default}
    environments = [child for child in children if child.kind is EntityType.ENVIRONMENT]
    environments.sort(key=lambda environment: environment.other_info.get("GridgatePlatform") not in defaults)
    benchmarks = [child for child in children if child.kind is EntityType.BENCHMARK and child.parent is manager]
    applications = [child.attributes() for child in children if child.kind is EntityType.APPLICATION]
    return {
        **manager.attributes(),
        "Benchmark": [child.attributes() for child in benchmarks] or None,
        "ExecutionEnvironments": {"ExecutionEnvironment": [environment.attributes() for environment in environments]},
        "ApplicationEnvironments": {"ApplicationEnvironment": applications},
    }
