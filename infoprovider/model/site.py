"""What the gateway tells the information provider about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from infoprovider.model.platforms import HeadNode


@dataclass(frozen=True)
class Queue:
    """A queue and its limits for one job; None is no limit."""

    name: str
    max_wall_seconds: int | None = None
    max_cpu_seconds: int | None = None
    max_cores: int | None = None
    max_memory_mib: int | None = None
    default_platform: tuple[str, ...] = ()
    """The platforms for a request that names none. If this is empty, the site's default target applies."""
    default_memory_mib: int | None = None
    default_wall_seconds: int | None = None
    manager: str = "condor"
    partition: str | None = None
    max_count: int | None = None
    is_restricted: bool = False
    """Whether it is only for the users or groups that the site lists."""


@dataclass(frozen=True)
class Site:
    """The gateway's address and queues."""

    hostname: str
    gram_port: int = 2119
    https_port: int = 8443
    queues: tuple[Queue, ...] = ()
    """The pool's queues. The first is the default queue."""
    fork_enabled: bool = True
    runtimes: tuple[str, ...] = ()
    """The runtime environments that every machine has, the head node too."""
    head_node_queues: tuple[Queue, ...] = (Queue("fork", manager="fork"),)
    """The queues whose jobs run on the head node, if fork is enabled."""
    retention_seconds: float | None = None
    """How long an ended job's files are kept."""
    takes_tokens: bool = False
    support: str | None = None
    """The e-mail address or web page at which people ask for access."""

    @property
    def default_queue(self) -> Queue:
        return self.queues[0] if self.queues else Queue("default")

    def served_by(self, manager: str) -> "Site":
        """Return the site with only the queues of one batch system."""
        return replace(self, queues=tuple(queue for queue in self.queues if queue.manager == manager))

    @property
    def url(self) -> str:
        """The base URL of the HTTPS front end."""
        return f"https://{self.hostname}:{self.https_port}"

    def contact(self, job_manager: str) -> str:
        """Return the GRAM contact string of a job manager, such as `fork` or `condor`."""
        return f"{self.hostname}:{self.gram_port}/jobmanager-{job_manager}"


@dataclass(frozen=True)
class DefaultTarget:
    """The machines that a request with no overrides goes to, in HTCondor's spellings."""

    opsys: tuple[str, ...]
    arch: tuple[str, ...]
    filesystem_domain: str | None
    """None means any domain."""

    def suits(self, ad: Mapping[str, object]) -> bool:
        """Return whether a machine has the target's system and architecture. Its file system domain is ignored."""
        return self.has_system(ad) and self.has_arch(ad)

    def has_system(self, ad: Mapping[str, object]) -> bool:
        return _among(str(ad.get("OpSys")), self.opsys)

    def has_arch(self, ad: Mapping[str, object]) -> bool:
        return _among(str(ad.get("Arch")), self.arch)


@dataclass(frozen=True)
class TargetOverrides:
    """The site's changes to the default target, which is otherwise the machines that are like the head node."""

    opsys: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    filesystem_domain: str | None = None
    any_filesystem_domain: bool = False
    requirements: str = ""
    """The site's clause: a condition on machines that applies to every job."""

    def applied_to(self, head_node: HeadNode) -> DefaultTarget:
        """Return the default target of a site with this head node."""
        domain: str | None = self.filesystem_domain or head_node.filesystem_domain
        if self.any_filesystem_domain:
            domain = None
        return DefaultTarget(self.opsys or (head_node.opsys,), self.arch or (head_node.arch,), domain)


def _among(value: str, values: tuple[str, ...]) -> bool:
    """Return whether `value` is in `values`, ignoring case as `==` does in ClassAds."""
    return value.lower() in (candidate.lower() for candidate in values)
