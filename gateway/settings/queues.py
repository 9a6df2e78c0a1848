"""The tables `[queues.NAME]`."""

from collections.abc import Mapping

from msgspec.structs import replace

from gateway.settings.policy import PolicySettings
from gateway.settings.runtimes import RuntimeSettings
from gateway.settings.table import Positive
from jobmanagers.backend import Backend
from jobmanagers.backends import BACKENDS


class QueueSettings(PolicySettings, frozen=True):
    """One table `[queues.NAME]`."""

    manager: str | None = None
    """The back end's name. Default: the queue's own name if that is one, or else the site's batch system."""
    schedds: tuple[str, ...] = ()
    """The schedds that take its jobs. Default: all."""
    users: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    """If `users` or `groups` is set, only a caller who is in one of them may use the queue."""
    default_platform: tuple[str, ...] = ()
    default_memory_mib: Positive | None = None
    default_wall_seconds: Positive | None = None
    max_wall_seconds: Positive | None = None
    max_cpu_seconds: Positive | None = None
    max_cores: Positive | None = None
    max_memory_mib: Positive | None = None
    max_count: Positive | None = None

    @property
    def runs_on_head_node(self) -> bool:
        return BACKENDS[str(self.manager)].runs_on_head_node

    @property
    def is_restricted(self) -> bool:
        return self.users is not None or self.groups is not None


def completed_queues(
    queues: dict[str, QueueSettings], runtimes: Mapping[str, RuntimeSettings], backends: Mapping[str, Backend]
) -> dict[str, QueueSettings]:
    """Return the queues that take jobs, each with its manager. Raises ValueError.

    Every enabled back end has a queue of its own name.
    """
    enabled = [name for name, backend in backends.items() if backend.is_enabled]
    if not enabled:
        raise ValueError(
            "fork.enabled is false and there is no pool, so no job could run: set condor.config or slurm.config"
        )
    batch_system = next(name for name in (*enabled, *backends) if not backends[name].runs_on_head_node)
    completed = {}
    for name, queue in (dict.fromkeys(enabled, QueueSettings()) | queues).items():
        if name in backends and queue.manager not in (None, name):
            raise ValueError(f"queues.{name} always has the {name} job manager")
        manager = queue.manager or (name if name in backends else batch_system)
        if manager not in backends:
            raise ValueError(f"queues.{name}.manager must be {' or '.join(backends)}, not {manager!r}")
        queue = replace(queue, manager=manager)
        _check_defaults(name, queue)
        _check_schedds(name, queue, backends[manager])
        queue.check(f"queues.{name}", runtimes, backends)
        if queue.runs_on_head_node and any(runtimes[runtime].attribute for runtime in queue.runtimes):
            raise ValueError(f"queues.{name}.runtimes: one is tied to machines, and the queue runs on the head node")
        if manager in enabled:
            completed[name] = queue
        elif not queue.runs_on_head_node:
            raise ValueError(f"queues.{name} is a {manager} queue, but there is no pool: set {manager}.config")
    return completed


def _check_defaults(name: str, queue: QueueSettings) -> None:
    if queue.runs_on_head_node and queue.default_platform:
        raise ValueError(f"queues.{name}.default_platform cannot apply, because the queue runs jobs on the head node")
    for key, default, limit in (
        ("wall_seconds", queue.default_wall_seconds, queue.max_wall_seconds),
        ("memory_mib", queue.default_memory_mib, queue.max_memory_mib),
    ):
        if default and limit and default > limit:
            raise ValueError(f"queues.{name}.default_{key} is more than its max_{key}, so a plain job would be refused")


def _check_schedds(name: str, queue: QueueSettings, backend: Backend) -> None:
    known = backend.instances()
    for schedd in queue.schedds:
        if schedd not in known:
            raise ValueError(
                f"queues.{name}.schedds: {queue.manager} has no schedd {schedd!r}, only {', '.join(known)}"
            )
    if not backend.open_instances(queue.schedds):
        raise ValueError(
            f"every schedd of the queue {name} is draining; give it another, or use `gridgate admin drain`"
        )
