"""What the gateway tells the information provider about itself."""

from collections.abc import Mapping
from dataclasses import dataclass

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
    """Where a request that names no platform goes. Empty, it goes to the site's default target."""
    default_memory_mib: int | None = None


@dataclass(frozen=True)
class Site:
    hostname: str
    gram_port: int = 2119
    https_port: int = 8443
    queues: tuple[Queue, ...] = ()
    """The first is the one that a request gets if it names none."""
    fork_enabled: bool = True

    @property
    def default_queue(self) -> Queue:
        return self.queues[0] if self.queues else Queue("default")

    @property
    def url(self) -> str:
        """Of the HTTPS door."""
        return f"https://{self.hostname}:{self.https_port}"

    def contact(self, job_manager: str) -> str:
        """The GRAM contact string of `fork` or `condor`."""
        return f"{self.hostname}:{self.gram_port}/jobmanager-{job_manager}"


@dataclass(frozen=True)
class DefaultTarget:
    """The machines that a request with no overrides goes to, in HTCondor's spellings."""

    opsys: tuple[str, ...]
    arch: tuple[str, ...]
    filesystem_domain: str | None
    """None is any domain."""

    def suits(self, ad: Mapping[str, object]) -> bool:
        """Whether a machine has the right system and architecture, wherever its files are."""
        return self.has_system(ad) and self.has_arch(ad)

    def has_system(self, ad: Mapping[str, object]) -> bool:
        return _among(str(ad.get("OpSys")), self.opsys)

    def has_arch(self, ad: Mapping[str, object]) -> bool:
        return _among(str(ad.get("Arch")), self.arch)


@dataclass(frozen=True)
class TargetOverrides:
    """Where a site's default target differs from machines like its head node, and where no job may go."""

    opsys: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    filesystem_domain: str | None = None
    any_filesystem_domain: bool = False
    requirements: str = ""
    """The site's clause, which holds for every job."""

    def applied_to(self, head_node: HeadNode) -> DefaultTarget:
        domain = None if self.any_filesystem_domain else self.filesystem_domain or head_node.filesystem_domain
        return DefaultTarget(self.opsys or (head_node.opsys,), self.arch or (head_node.arch,), domain)


def _among(value: str, values: tuple[str, ...]) -> bool:
    """Ignores case, as `==` does in ClassAds."""
    return value.lower() in (each.lower() for each in values)
