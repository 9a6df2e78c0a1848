"""The `[info]` table of gridgate.toml."""

from typing import Annotated

import msgspec
from msgspec import Meta

Seconds = Annotated[float, Meta(gt=0)]
AttributeName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]


class InfoSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    site_name: Name | None = None
    """Default: the gateway's host name."""
    vos: tuple[Name, ...] = ()
    """The virtual organisations that the site says it serves. Publishing one authorises nobody."""
    refresh_seconds: Seconds = 30
    timeout_seconds: Seconds = 20
    """How long a collector or schedd may take to answer."""
    empty_grace_seconds: Annotated[float, Meta(ge=0)] = 600
    """How long a pool that has vanished is put down to a collector that restarted and has not heard from it yet."""
    constraint: str | None = None
    """A ClassAd expression: only slots that satisfy it belong to the site."""
    software: dict[Name, AttributeName] = {}
    """For each package, the startd attribute that holds its version, or true."""
    min_free_memory_mib: Annotated[int, Meta(ge=1)] = 128
    """The idle cores of a partitionable slot with less memory left are unavailable."""
    whole_machine_attribute: AttributeName = "CAN_RUN_WHOLE_MACHINE"
    """True in a slot that offers again the cores of its startd's other slots."""
    unmarked_whole_machine_slots: bool = False
    """Take a static slot with all of its host's detected cores for such a slot too."""
    central_collectors: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    advertise_seconds: Seconds = 120
    outbound_network: bool | None = None
    inbound_network: bool | None = None
    """Whether the workers can reach, and be reached from, outside the site. No ad says; GLUE asks."""
