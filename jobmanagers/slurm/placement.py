"""Chooses the partitions and nodes that a job may have. Slurm itself ignores a node's architecture and system."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from infoprovider.formats import wording
from infoprovider.model.cluster import Cluster, NodeGroup, Partition
from infoprovider.model.platform_names import select_with_arch
from infoprovider.model.platforms import Platform, normal_arch, normal_os_family
from infoprovider.model.versions import compare_versions
from jobmanagers.binaries import Binary
from jobmanagers.description import JobDescription, JobType, Software
from jobmanagers.faults import Cause, JobError, did_you_mean


@dataclass(frozen=True)
class Target:
    """Where a job may run."""

    partitions: tuple[str, ...]
    nodes: tuple[NodeGroup, ...]
    excluded: tuple[NodeGroup, ...]  # the other nodes of those partitions

    @property
    def platforms(self) -> dict[Platform, str]:
        """Each platform with the names of its nodes."""
        platforms = dict.fromkeys(group.platform for group in self.nodes)
        return {each: ",".join(group.names for group in self.nodes if group.platform == each) for each in platforms}


@dataclass(frozen=True)
class _Place:
    """Some nodes, as one partition offers them."""

    partition: Partition
    nodes: NodeGroup

    @property
    def cores(self) -> int:
        return self.partition.allowed_cores(self.nodes.cores)

    @property
    def memory(self) -> int:
        return self.partition.allowed_memory(self.nodes.memory_mib)


class Placer:
    """Places the jobs of one account."""

    def __init__(self, cluster: Cluster, default_arches: Collection[str], unix_groups: Collection[str]) -> None:
        self._cluster = cluster
        self._default_arches = default_arches
        self._unix_groups = unix_groups
        self._present = {group.platform for group in cluster.nodes}

    def place(self, job: JobDescription, binary: Binary | None) -> Target:
        """Return where the job may run. Raises `JobError` if it would wait for ever, or could not start."""
        everywhere = self._places(job)
        wanted, is_wanted = self._wanted_platforms(job)
        places = [place for place in everywhere if is_wanted(place.nodes.platform)]
        if not places:
            message = f"no node has {wanted}; you can use {_platform_names(everywhere, ', ')}"
            raise JobError(Cause.NO_MACHINE, message, "platform")
        try:
            places = _able(places, job, binary)
        except JobError as error:
            raise JobError(
                error.fault.cause, f"{error}{_advice(everywhere, job, binary)}", error.fault.attribute
            ) from None
        return self._target(_preferred(places, job))

    def _places(self, job: JobDescription) -> list[_Place]:
        """Return the places in the queue's partition, or else in all partitions that are open to the account."""
        places = []
        for partition in self._cluster.partitions:
            is_open = not partition.groups or not set(partition.groups).isdisjoint(self._unix_groups)
            if is_open and partition.serves(job.partition):
                places += [
                    _Place(partition, group) for group in self._cluster.nodes if partition.name in group.partitions
                ]
        if not places:
            named = f" {job.partition}" if job.partition else ""
            message = (
                f"Slurm has no partition{named} with nodes that your account may use; please tell the site's admin"
            )
            raise JobError(Cause.NO_MACHINE, message, "queue")
        return places

    def _wanted_platforms(self, job: JobDescription) -> tuple[str, Callable[[Platform], bool]]:
        """Return the platforms that the job asks for, in words and as a test."""
        asked = job.placement
        names = asked.platforms or asked.default_platforms
        systems, arches = set(map(normal_os_family, asked.opsys)), set(map(normal_arch, asked.arch))
        default_arches = arches or set(self._default_arches)
        if names:
            named = {platform for name in names for platform in self._named(name, default_arches)}
        else:
            named = {platform for platform in self._present if platform.arch in default_arches}

        def is_wanted(platform: Platform) -> bool:
            has_system = not systems or platform.os_family in systems
            return platform in named and has_system and (not arches or platform.arch in arches)

        words = " and ".join(" or ".join(each) for each in (names, asked.opsys, asked.arch) if each)
        if not words:
            return f"the default architecture, {' or '.join(sorted(default_arches))}", is_wanted
        return f"the platform {words}", is_wanted

    def _named(self, name: str, default_arches: Collection[str]) -> list[Platform]:
        """Return the platforms that a name selects. A system's family alone keeps the default architecture."""
        if (platforms := select_with_arch(name, self._present, default_arches)) is None:
            offered = sorted(platform.name for platform in self._present)
            message = f"there is no platform {name}; this cluster has {', '.join(offered)}"
            raise JobError(Cause.NO_MACHINE, message + did_you_mean(name, offered), "platform")
        return platforms

    def _target(self, places: list[_Place]) -> Target:
        partitions = tuple(dict.fromkeys(place.partition.name for place in places))
        nodes = tuple(dict.fromkeys(place.nodes for place in places))
        others = (group for group in self._cluster.nodes if group not in nodes)
        return Target(partitions, nodes, tuple(group for group in others if set(group.partitions) & set(partitions)))


def ranks_per_node(job: JobDescription) -> int:
    """Return the most ranks on one node, for an MPI job that names its number of nodes. For other jobs it is 1."""
    return math.ceil((job.ranks or 1) / job.count)


def _able(places: list[_Place], job: JobDescription, binary: Binary | None) -> list[_Place]:
    """Return the places that can run the job. Raises `JobError`, which names the first need that none meets."""
    names, needs = _platform_names(places, ", "), job.resources
    if binary and not (places := [place for place in places if binary.may_run_on(place.nodes.platform)]):
        message = f"executable {job.executable_path} was built for {binary}, but the job is sent to {names}"
        raise JobError(Cause.NOT_EXECUTABLE, message, "executable")
    for wanted in job.placement.software:
        if not (places := [place for place in places if _has_software(place.nodes, wanted)]):
            software = wanted.name + ",".join(map("".join, wanted.versions))
            raise JobError(Cause.NO_MACHINE, f"no node of {names} has the software {software}", "software")
    cores = max(needs.cores, ranks_per_node(job))
    limits: tuple[tuple[str, int, Callable[[_Place], float], Callable[[int], str]], ...] = (
        ("gpus", needs.gpus, lambda place: place.nodes.gpus, lambda amount: wording.count(amount, "GPU")),
        ("xcount", cores, lambda place: place.cores, lambda amount: wording.count(amount, "core")),
        ("min_memory", needs.memory, lambda place: place.memory, wording.memory),
        ("max_wall_time", needs.wall_time or 0, _max_seconds, _minutes),
    )
    for attribute, asked, limit, text in limits:
        largest = max(map(limit, places))
        if not (places := [place for place in places if limit(place) >= asked]):
            message = f"the job asks for {text(asked)}, and the nodes that could take it allow {text(int(largest))}"
            raise JobError(Cause.NO_MACHINE, message, attribute)
    return _with_enough_nodes(places, job)


def _with_enough_nodes(places: list[_Place], job: JobDescription) -> list[_Place]:
    """Return the places where all of an MPI job fits at once, in one partition and on one architecture."""
    if job.job_type is not JobType.MPI:
        able = [place for place in places if place.partition.min_nodes <= 1]
        if not able:
            raise JobError(
                Cause.NO_MACHINE, "the partition takes only jobs of several nodes; use (job_type=mpi)", "queue"
            )
        return able
    rooms = {}
    for key in dict.fromkeys((place.partition, place.nodes.platform.arch) for place in places):
        together = [place for place in places if (place.partition, place.nodes.platform.arch) == key]
        per_node = sorted(
            (_copies_on_node(each, job) for each in together for _ in range(each.nodes.count)), reverse=True
        )
        if not (job.ranks and job.count < key[0].min_nodes):
            rooms[key] = sum(per_node[: key[0].max_nodes])
    fitting = [key for key, room in rooms.items() if room >= job.count]
    if not fitting:
        needed = wording.count(job.count, "node" if job.ranks else "rank")
        room = max(rooms.values(), default=0)
        message = f"the job needs {needed} at once, and a partition has room for {room} of that size"
        raise JobError(Cause.NO_MACHINE, message, "count")
    arch = max(fitting, key=lambda key: (key[0].is_default, rooms[key]))[1]
    return [place for place in places if (place.partition, arch) in fitting and place.nodes.platform.arch == arch]


def _copies_on_node(place: _Place, job: JobDescription) -> int:
    needs = job.resources
    if job.ranks or needs.whole_machine:
        return 1
    memory = math.ceil(needs.memory / needs.cores) * needs.cores  # Slurm is asked for whole MiB for each core.
    pairs = ((place.cores, needs.cores), (place.memory, memory), (place.nodes.gpus, needs.gpus))
    return min(amount // each for amount, each in pairs if each)


def _max_seconds(place: _Place) -> float:
    return place.partition.max_seconds or math.inf


def _minutes(seconds: int) -> str:
    return wording.count(math.ceil(seconds / 60), "minute")


def _has_software(nodes: NodeGroup, wanted: Software) -> bool:
    return any(
        name.lower() == wanted.name.lower()
        and all(version and compare_versions(version, *test) for test in wanted.versions)
        for name, version in nodes.software
    )


def _preferred(places: list[_Place], job: JobDescription) -> list[_Place]:
    """Keep to the default partition, except for the architectures that it cannot offer to this job."""
    # A partition that lists others is the last resort: only slurmdbd knows default accounts and sub-accounts.
    places = [place for place in places if place.partition.is_default or _admits(place.partition, job)] or places
    by_default = {place.nodes.platform.arch for place in places if place.partition.is_default}
    return [place for place in places if place.partition.is_default or place.nodes.platform.arch not in by_default]


def _admits(partition: Partition, job: JobDescription) -> bool:
    accounts = {job.project, job.account or job.accounting_group}
    has_account = not partition.accounts or not accounts.isdisjoint(partition.accounts)
    return has_account and (not partition.qos or job.qos in partition.qos)


def _advice(everywhere: list[_Place], job: JobDescription, binary: Binary | None) -> str:
    try:
        return f". It would run with (platform={_platform_names(_able(everywhere, job, binary), ' ')})"
    except JobError:
        return ""


def _platform_names(places: Iterable[_Place], separator: str) -> str:
    return separator.join(sorted({place.nodes.platform.name for place in places}))
