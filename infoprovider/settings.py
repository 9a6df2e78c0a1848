"""The `[info]` table of gridgate.toml."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Seconds = Annotated[float, Meta(gt=0)]
Score = Annotated[float, Meta(gt=0, lt=1e9)]
AttributeName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
Support = Annotated[str, Meta(pattern=r"^(https://\S+|[^\s@:]+@[^\s@]+)\Z")]
RuntimeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+/-]*\Z")]


class BenchmarkSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The table `[info.benchmark]`: the speed of one core, as the site has measured it."""

    name: Literal["HEPscore23", "HEPSPEC", "Si2k"] = "HEPscore23"
    per_core: Score | None = None
    """The score of a machine whose platform has none of its own."""
    platforms: dict[str, Score] = {}
    """The score of each platform, by its published name."""

    def score(self, platform: str | None) -> float | None:
        """Return the score of a platform's cores, or None if the site has given none."""
        return self.platforms.get(platform or "", self.per_core)


class InfoSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the site publishes about itself, and how often and how its pool is read."""

    site_name: Name | None = None
    """Default: the gateway's host name."""
    support: Support | None = None
    """The e-mail address or https:// page at which people ask for access."""
    vos: tuple[Name, ...] | None = None
    """The virtual organisations that the site advertises; by default, the token issuers'. This gives nobody access."""
    benchmark: BenchmarkSettings = BenchmarkSettings()
    refresh_seconds: Seconds = 30
    timeout_seconds: Seconds = 20
    """How long a collector or schedd may take to answer."""
    empty_grace_seconds: Annotated[float, Meta(ge=0)] = 600
    """If the collector suddenly lists no machines, keep the last summary this long. It may have just restarted."""
    constraint: str | None = None
    """A ClassAd expression: only slots that satisfy it belong to the site."""
    software: dict[RuntimeName, AttributeName] = {}
    """For each package, the startd attribute that holds its version, or true."""
    min_free_memory_mib: Annotated[int, Meta(ge=1)] = 128
    """The idle cores of a partitionable slot with less memory left are unavailable."""
    whole_machine_attribute: AttributeName = "CAN_RUN_WHOLE_MACHINE"
    """The attribute that is true in a slot which offers the same cores as its startd's other slots."""
    unmarked_whole_machine_slots: bool = False
    """Also treat a static slot as a whole-machine slot if it has all of its host's detected cores."""
    central_collectors: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    advertise_seconds: Seconds = 120
    outbound_network: bool | None = None
    inbound_network: bool | None = None
    """Whether worker nodes can connect out of the site, and be reached from outside. GLUE asks, and no ad says."""
    physical_cpus: Annotated[int, Meta(ge=1)] | None = None
    """How many processors (sockets) the worker nodes have in all. Only GLUE asks."""
    swap_mib: Annotated[int, Meta(ge=0)] | None = None
    """The swap space of each worker node. GLUE's virtual memory is the main memory and this."""
