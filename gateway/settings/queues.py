"""The tables `[queues.NAME]`."""

from gateway.settings.policy import PolicySettings
from gateway.settings.table import Positive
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
